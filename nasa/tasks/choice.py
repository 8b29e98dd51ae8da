"""Choices: their prompts and answers, and the pool that a delta for them is fitted to.

An item's first prompt asks the whole question, and its heads' outputs are what a guard and a read-out read. The others
are its checks: for each order of the options, a yes/no prompt about each.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import compress, pairwise
from typing import Any

import numpy as np

from nasa.backends.base import MIN_LABEL_MASS, Backend, Capability, Predictions
from nasa.backends.passes import Pass
from nasa.core.arrays import Bools, Floats, Ints
from nasa.core.errors import DataError, LongContextError, OptionError, PromptError
from nasa.core.items import Item, Orders, group_keys, row_keys
from nasa.core.options import FitOptions, OutOfDomain
from nasa.core.runs import Tick
from nasa.data.dataset import Dataset, require_both_labels
from nasa.data.splits import HELD_OUT_SHARE, Splits, Testing, unseen_test_items
from nasa.delta.file import Delta
from nasa.delta.manifest import ChoiceFit, Question
from nasa.delta.readout import by_site, candidate_sites, layers_of
from nasa.predictor import Batch, Chunks, Encoded, Outcomes, Predictor
from nasa.prompting.choices import check_items, option_orders, summary_item, with_room_for_options
from nasa.prompting.prompts import Prompt, truncation_warnings
from nasa.reports.alignment import ChoiceAlignReport, ChoiceCandidate
from nasa.reports.answers import AnyAnswer, ChoiceAnswer, ChoiceProbability
from nasa.reports.warnings import EndpointUse, answered_rows, endpoint_use
from nasa.stats.bootstrap import assign_folds
from nasa.stats.budget import answers_needed, fit_confidence_budget
from nasa.stats.calibration import Calibration, ChoiceArrays, ChoiceCalibration, fit_softmax, softmax
from nasa.stats.choice_metrics import draw_merits, label_indices, shared_options
from nasa.tasks.base import MAX_POOL, Evidence, Features, Fitted, Measured, Pool, Reads

MIN_ROWS = 20
_MIN_GROUPS = 10
_MAX_TEST = 500
_BUDGET_SHARE = 0.4
_BUDGET_MULTIPLE = 5
_SAMPLE_CHECKS = 1000
_SAMPLE_ROWS_PER_OPTION = 3
"""The base first answers a sample of a read-out's rows: about so many checks, and at least so many rows an option."""
_BASE_ROWS = 300
_BASE_ROWS_PER_OPTION = 15
"""How many rows the base answers in all if the sample leaves doubt. That is enough to calibrate it."""
_Items = tuple[Item, ...]


def encode_unsplit(backend: Backend, item: Item, questions: Sequence[Item]) -> Iterator[Prompt]:
    """Yield the prompts of one item's questions. The parts of a split context could pick different options."""
    try:
        for prompt in backend.encode_lazily(questions):
            if prompt.parts:
                raise PromptError(f"The context of item {item.id} is too long, and a {item.type} cannot be split.")
            yield prompt
    except LongContextError as error:
        raise LongContextError(error.fault, ["truncate"]) from None


def _checks(encoded: Iterable[Encoded]) -> list[Prompt]:
    return [check for one in encoded for check in one.prompts[1:]]


def _by_option(encoded: Sequence[Encoded], values: Floats | Bools, width: int) -> Floats:  # [checks] -> [items, width]
    """Average each option's value over the orders, or give NaN if no check was run.

    An item with fewer options than the widest is padded with -inf.
    """
    scores = np.full((len(encoded), width), -np.inf)
    ends = np.cumsum([len(one.prompts) - 1 for one in encoded])
    for row, own in enumerate(np.split(values, ends[:-1])):
        count = len(encoded[row].item.options)
        scores[row, :count] = own.reshape(-1, count).mean(axis=0) if own.size else np.nan
    return scores


class ChoiceBatch(Batch):
    """A read-out over fixed options needs one prompt for an item. Anything else asks about each option."""

    @classmethod
    def encode(cls, backend: Backend, items: Sequence[Item], orders: Orders) -> Iterator[Encoded]:
        if backend.reason or not backend.has_probabilities:
            raise OptionError("A judge that reasons, or gives no probabilities, answers only yes/no questions.")
        asking = backend.with_template(with_room_for_options(backend.template))
        for item in items:
            yield Encoded(item, tuple(encode_unsplit(asking, item, cls.questions(item, orders))), cls)

    @staticmethod
    def questions(item: Item, orders: Orders) -> list[Item]:
        return [summary_item(item), *check_items(item, orders)]

    def prompts(self) -> list[Prompt]:
        model = self.model
        self.width = max(self.width, *(len(one.item.options) for one in self.encoded))
        self._by_summary = bool(model.readout and model.question.values)
        self._folded = bool(model.backend.is_folded and model.question.values)
        has_summaries = self._by_summary or self._folded or (model.delta and model.delta.guard)
        has_checks = not self._folded and (self.full or not self._by_summary)
        self._summaries = [one.prompts[0] for one in self.encoded if has_summaries]
        return self._summaries + (_checks(self.encoded) if has_checks else [])

    def outcomes(self, done: Pass) -> Outcomes:
        model = self.model
        summaries, checks = map(done.take, np.split(np.arange(len(done.flags)), [len(self._summaries)]))
        values = model.question.values
        base, mass = self._scores(self.encoded, checks.model)
        if self._folded:
            base[:, : len(values)] = summaries.model.log_probs
            mass = summaries.model.label_mass
        flags = self.unlike() | (summaries.flags if self._summaries else False)
        by_base = (flags & (model.policy == "base")) | (model.delta is None)

        probabilities = np.zeros(base.shape)
        decided = np.zeros(len(base), bool)
        if fit := model.question.fit:
            scores = base
            if self._by_summary:
                scores = summaries.projected
            elif model.readout:
                scores = self._by_option(model.readout.score(checks.projected[:, 0], checks.model.logit))
            fitted, decided = fit.calibration.decide(scores[:, : len(values) or None])
            probabilities[:, : fitted.shape[1]] = fitted

        if (missing := by_base & np.isnan(base[:, 0])).any():
            encoded = list(compress(self.encoded, missing))
            base[missing], mass[missing] = self._scores(encoded, model.untuned.predict(_checks(encoded)))
        is_noise = (by_base | self._folded) & (mass < MIN_LABEL_MASS)  # another delta's export gives no reply
        probabilities[by_base] = softmax(np.where(is_noise[:, None] & np.isfinite(base), 0, base)[by_base])
        decided[by_base] = not model.has_budget
        mass[~by_base & bool(model.readout)] = np.nan

        refused = np.zeros(len(base), bool)
        if checks.model.failed.any():
            refused = self._by_option(checks.model.failed).max(axis=1) > 0
        bounded, unknown = self._bounds(checks.model, base)
        bounded &= ~refused
        decided &= ~(is_noise | refused | unknown | (flags & (model.policy == "abstain")))
        reasons = np.where(refused, "refused", self.reasons(decided, is_noise, flags, unknown))
        return Outcomes(ChoiceArrays(probabilities, decided), reasons, base, mass, flags, by_base, bounded, ~decided)

    def answer(self, outcomes: Outcomes, row: int, **shared: Any) -> AnyAnswer:
        item = self.encoded[row].item
        probabilities, decided = outcomes.decisions.take(row)
        by_option = dict(zip(item.options, probabilities.tolist(), strict=False))
        return self.answer_from(item, by_option, **shared, confidence=probabilities.max(), abstained=not decided)

    def answer_from(self, item: Item, by_option: dict[str, float], **shared: Any) -> AnyAnswer:
        probabilities = [ChoiceProbability(value=value, probability=by_option[value]) for value in item.choices]
        return ChoiceAnswer(**shared, choice=max(by_option, key=by_option.__getitem__), probabilities=probabilities)

    def take_over(self, decisions: ChoiceArrays, row: int, answer: AnyAnswer) -> None:
        options = self.encoded[row].item.options
        decisions.probabilities[row, : len(options)] = [answer.by_label[option] for option in options]
        decisions.decided[row] = True

    def _by_option(self, values: Floats | Bools) -> Floats:
        return _by_option(self.encoded, values, self.width)

    def _scores(self, encoded: Sequence[Encoded], checks: Predictions) -> tuple[Floats, Floats]:
        """Return the base's score of each option of some items, and their label mass."""
        mass = _by_option(encoded, checks.label_mass, self.width)
        return _by_option(encoded, checks.logit, self.width), mass.mean(axis=1, where=mass != -np.inf)

    def _bounds(self, checks: Predictions, scores: Floats) -> tuple[Bools, Bools]:  # [items]
        """Return the items for which an endpoint left a label word out, and those of them that this leaves open."""
        if not checks.bounded.any():
            return np.zeros(len(scores), bool), np.zeros(len(scores), bool)
        may_rise = self._by_option(checks.bounded & (checks.logit >= 0)) > 0
        may_fall = self._by_option(checks.bounded & (checks.logit <= 0)) > 0
        is_best = scores == scores.max(axis=1, keepdims=True)
        return (may_rise | may_fall).sum(axis=1) > 0, np.where(is_best, may_fall, may_rise).sum(axis=1) > 0


class ChoicePool(Pool):
    """The first shard of the training rows. The base's scores cost a prompt for each option and order, so where a
    read-out does without them, only the first items have them."""

    labels: Ints
    figure = "accuracy"
    _endpoint: EndpointUse | None = None

    @staticmethod
    def check(options: FitOptions) -> None:
        if options.out_of_domain == "uncalibrated":
            raise ValueError(
                f"a {options.type} has no uncalibrated answer. Set out_of_domain to abstain, answer or base"
            )
        for name in ("max_false_accept", "max_false_reject", "recentre", "yes_share", "select", "examples"):
            if getattr(options, name):
                advice = ", and its error budget is max_error" * name.startswith("max")
                raise ValueError(f"a {options.type} takes no {name}, which is for yes/no questions{advice}")

    @staticmethod
    def split(data: Dataset, test: Dataset | None, options: FitOptions, reads: Reads) -> Splits:
        require_both_labels(data, "align")
        rest = data.items
        total = len(rest)
        if total < MIN_ROWS or len(set(group_keys(rest))) < _MIN_GROUPS:
            raise DataError(
                f"Too few rows to align: {data.name} gives {total} items, and at least {MIN_ROWS} are needed, in "
                f"{_MIN_GROUPS} groups or distinct questions. A few hundred rows work well."
            )
        values = shared_options(rest)
        per_shard = MAX_POOL if values else max(MAX_POOL * total // sum(len(item.options) for item in rest), MIN_ROWS)
        held_out: _Items = ()
        budget: _Items = ()
        if test is None and (options.max_error or total > per_shard):
            held_out, rest = _take(rest, min(HELD_OUT_SHARE * total, _MAX_TEST), options.seed)
        if options.max_error:
            needed = answers_needed(options.max_error)
            budget, rest = _take(rest, min(_BUDGET_SHARE * total, _BUDGET_MULTIPLE * needed), options.seed)
            budget = tuple(dict(zip(group_keys(budget), budget, strict=True)).values())
            if len(budget) < needed:
                enough = int(1.1 * total * needed / len(budget))
                raise DataError(
                    f"Too few rows to promise the error budget at 95% confidence: it needs {needed} held-out "
                    f"questions, and these {total} items spare {len(budget)}. Give about {enough} items, or loosen "
                    "the budget."
                )
        seen = row_keys((*rest, *budget))
        if test:
            held_out = unseen_test_items(test, seen, "test")
            require_options(values, held_out, test.name)

        shards = -(-len(rest) // per_shard)
        shuffled = [rest[row] for row in np.random.default_rng(options.seed).permutation(len(rest))]
        order = assign_folds(group_keys(shuffled), label_indices(shuffled), options.seed, shards).argsort(kind="stable")
        train = tuple(shuffled[row] for row in order)
        warnings = (*data.warnings, *(test.warnings if test else ()), *_rare_options(values, rest))
        repeats = len(test.items) - len(held_out) if test else 0
        testing: Testing = "file" if test else "held_out" if held_out else "cross_validation"
        return Splits(train, (), budget, held_out, seen, repeats, data.name, warnings, testing, shards)

    def read(self, reads: Reads, needs: Collection[Capability]) -> None:
        train = self.splits.train
        self.items, *later = map(list, np.array_split(np.array(train), self.splits.shards))
        self.values = shared_options((*train, *self.splits.budget, *self.splits.test * (self.splits.testing != "file")))
        self.labels = label_indices(self.items)
        self.testing = self.splits.testing
        self._later = [self.test.like(shard) for shard in later]
        has_heads = Capability.HEAD_OUTPUTS in self.backend.capabilities
        self._reads_heads = has_heads and reads == "heads"

        sample = most = len(self.items)
        if self._reads_heads and self.values:
            sample = most = max(_BASE_ROWS, _BASE_ROWS_PER_OPTION * len(self.values))
            if self.testing == "cross_validation":
                checks = len(self.values) * len(option_orders(train[0], self.test.orders))
                sample = max(_SAMPLE_CHECKS // checks, _SAMPLE_ROWS_PER_OPTION * len(self.values))
        first, self._next, rest = (self.test.like(self.items[a:b]) for a, b in pairwise((0, sample, most, None)))
        self.is_sample = bool(self._next.items)
        self.warnings = [f"In fitting, {cut}" for cut in truncation_warnings(first.cuts + self._next.cuts + rest.cuts)]
        if not has_heads:
            outcomes = Predictor(self.backend).run(first, partial(self.progress, "Reading the rows"))
            rows, warnings = answered_rows(outcomes.reasons)
            self.warnings += warnings
            self.items = [self.items[row] for row in rows]
            self.labels = self.labels[rows]
            self.base = outcomes.model_score[rows]
            self._endpoint = endpoint_use(self.backend, outcomes.bounded, outcomes.is_open)
            return

        self._sites = candidate_sites(self.backend.layer_count)
        summaries, of_options, self.base = self._read(first, "Reading the rows", scored=True)
        others = [self._read(part, "Reading more rows")[0] for part in (self._next, rest) if part.items]
        summaries = np.concatenate([summaries, *others])
        self.heads = by_site(summaries, self._sites)
        if self._reads_heads:
            self.features = self._features(self.items, summaries, of_options, self.base)

    def widen(self) -> None:
        more = Predictor(self.backend).run(self._next, partial(self.progress, "Asking the base about more rows"))
        self.base = np.concatenate([self.base, more.model_score])
        self.is_sample = False

    def more_features(self) -> Iterator[Features]:
        for number, shard in enumerate(self._later, 2):
            summaries, of_options, _ = self._read(shard, f"Reading head outputs, part {number} of {self.splits.shards}")
            yield self._features(shard.items, summaries, of_options)

    def _read(self, chunks: Chunks, stage: str, *, scored: bool = False) -> tuple[Floats, Floats, Floats]:
        """Return the summaries' head outputs, each option's where a read-out needs them, and the base's scores."""
        counts = [len(item.options) for item in chunks.items]
        starts = np.cumsum([len(counts), *counts])
        by_option = self._reads_heads and not self.values
        base = np.zeros((len(counts), max(counts)))
        sums: list[Floats] = []  # one array of [summaries, and then options], once its width is known

        def receive(targets: list[tuple[int, float]], numbers: list[int], heads: Floats) -> None:
            if not sums:
                sums.append(np.zeros((starts[-1 if by_option else 0], *heads.shape[1:]), "f4"))
            for number, outputs in zip(numbers, heads, strict=True):
                if number < len(targets):
                    sums[0][targets[number][0]] += outputs * targets[number][1]

        for rows, encoded, tick in chunks.each(partial(self.progress, stage)):
            targets = [(row, 1.0) for row in rows]
            for row, one in zip(rows, encoded, strict=True) if by_option else ():
                checks = len(one.prompts) - 1
                targets += [(starts[row] + index % counts[row], counts[row] / checks) for index in range(checks)]
            prompts = [one.prompts[0] for one in encoded] + (_checks(encoded) if scored or by_option else [])
            logit = self.backend.stream_heads(
                prompts, layers_of(self._sites), partial(receive, targets), stop_early=not scored, tick=tick
            ).logit
            if scored:
                base[rows] = _by_option(encoded, logit[len(rows) :], max(counts))
        return sums[0][: len(counts)], sums[0][len(counts) :], base

    def _features(
        self, items: Sequence[Item], summaries: Floats, of_options: Floats, base: Floats | None = None
    ) -> Features:
        """Fixed options have a row for each item. Where items have their own, a row says of one option whether it is
        the right one, by its difference from its item's mean."""
        labels = label_indices(items)
        groups = group_keys(items)
        if self.values:
            return Features(by_site(summaries, self._sites), self.targets(labels), groups, np.arange(len(items)))

        counts = np.array([len(item.options) for item in items])
        owners = np.repeat(np.arange(len(items)), counts)
        means = np.add.reduceat(of_options, counts.cumsum() - counts) / counts[:, None, None].astype("f4")
        distances = [np.abs(np.arange(count) - label) for count, label in zip(counts, labels, strict=True)]
        targets = np.concatenate([merit - merit.mean() for merit in map(self.merits, distances)])
        prior = None
        if base is not None:  # the model knows more of each row's options than a few labels teach
            present = np.isfinite(base)
            prior = (base - base.mean(axis=1, where=present, keepdims=True))[present], np.concatenate(distances) == 0
        centred = by_site(of_options - means[owners], self._sites)
        return Features(centred, targets, np.repeat(groups, counts).tolist(), owners, prior)

    def targets(self, labels: Ints) -> Floats:  # [items, outputs]
        return np.asarray(np.eye(len(self.values))[labels])

    def merits(self, distances: Ints) -> Floats:
        """Return what each of an item's own options is worth, from how far it stands from the right one."""
        return np.where(distances, 0.0, 1.0)

    def by_item(self, scores: Floats) -> Floats:
        if self.values:
            return scores
        arranged = self.base.copy()
        arranged[np.isfinite(arranged)] = scores
        return arranged

    def fit_calibration(self, scores: Floats, labels: Ints) -> ChoiceCalibration:
        return fit_softmax(scores, labels, offsets=bool(self.values))

    def draws(self, fits: Sequence[Fitted], rows: Ints) -> Floats:
        decisions = [self.decide(fit, rows) for fit in fits]
        return draw_merits(decisions, [self.items[row] for row in rows], self.options.seed, self.figure)

    def measured(self, calibrated: Any, served: Any, flags: Bools | None, policy: OutOfDomain) -> Measured:
        base = ChoiceCalibration().decide(self.base)
        if policy == "base":  # only the rows that the base answered can be handed to it
            served = served.take(range(len(self.base)))
        count = len(served.decided)
        if flags is not None:
            flags = flags[:count]
            if policy == "base":
                served.probabilities[flags] = base.probabilities[flags]
            if policy != "answer":
                served.decided[flags] = policy == "base"
        treatments = {"base": base, "calibrated": calibrated, "aligned_calibrated": served}
        return Measured(self.items[:count], treatments, flags, self._endpoint)

    def manifest_fields(self, fitted: Fitted, base_calibration: Any) -> dict[str, Any]:
        fit = ChoiceFit(orders=self.test.orders, calibration=fitted.calibration, base_calibration=base_calibration)
        first = self.items[0]
        described = dict(zip(first.levels or first.choices, first.descriptions, strict=False))
        descriptions = tuple(described[value] for value in self.values if described)
        question = Question(type=first.type, values=self.values, descriptions=descriptions, fit=fit)
        return {"calibration": Calibration(), "base_calibration": Calibration(), "question": question}

    @staticmethod
    def with_budget(model: Predictor, rows: Chunks, options: FitOptions, tick: Tick) -> tuple[Delta, Evidence]:
        """Rows that the guard takes from the delta get no answer, so they do not count."""

        def budgeted(
            calibration: ChoiceCalibration, probabilities: Floats, answered: Bools | bool
        ) -> ChoiceCalibration:
            assert options.max_error
            correct = probabilities.argmax(axis=1) == label_indices(rows.items)
            budget = fit_confidence_budget(probabilities.max(axis=1) * answered, correct, options.max_error)
            return calibration.model_copy(update={"budget": budget})

        fit = model.question.fit
        assert model.delta
        assert fit
        served = model.run(rows, tick, full=True)
        fit = ChoiceFit(
            orders=fit.orders,
            calibration=budgeted(
                fit.calibration, served.decisions.probabilities, served.decisions.decided & ~served.by_base
            ),
            base_calibration=budgeted(fit.base_calibration, fit.base_calibration.apply(served.model_score), True),
        )
        return model.delta.revised(question=model.question.model_copy(update={"fit": fit})), Evidence()

    def report(self, delta: Delta, fitted: Fitted, unlabelled: Chunks, /, **shared: Any) -> ChoiceAlignReport:
        question = delta.manifest.question
        assert question.fit
        calibration = question.fit.calibration
        if calibration.budget and not calibration.budget.coverage:
            shared["warnings"] += (
                "No confidence keeps the error budget, so the delta abstains on every item. "
                "Loosen it, or give more rows.",
            )
        return ChoiceAlignReport(
            **shared,
            type=question.type,
            candidates=[ChoiceCandidate.model_validate(trial._asdict(), extra="ignore") for trial in fitted.trials],
            values=question.values,
            orders=question.fit.orders,
            calibration=calibration,
        )


def require_options(values: Sequence[str], items: Sequence[Item], name: str) -> None:
    if other := next((item for item in items if values and item.options != tuple(values)), None):
        raise DataError(
            f"The delta is for the options {', '.join(values)[:200]}, and item {other.id} of {name} has others. "
            "Test it on rows that have the same."
        )


def _take(items: _Items, size: float, seed: int) -> tuple[_Items, _Items]:
    """Return about `size` items, as a random sample of whole groups, and the rest."""
    _, group_of, sizes = np.unique(group_keys(items), return_inverse=True, return_counts=True)
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(sizes))
    count = np.clip(np.searchsorted(sizes[order].cumsum(), size, side="right"), 1, len(sizes) // 2)
    taken = np.isin(group_of, order[:count])
    shuffled = rng.permutation(len(items))
    return tuple(items[row] for row in shuffled if taken[row]), tuple(items[row] for row in shuffled if not taken[row])


def _rare_options(values: tuple[str, ...], items: _Items) -> list[str]:
    counts = Counter(item.label for item in items)
    rare = [value[:40] for value in values if counts[value] < 3]
    shown = ", ".join(rare[:10]) + ", and more" * (len(rare) > 10)
    return [f"These options label fewer than 3 training rows, so the delta will seldom pick them: {shown}."] * bool(
        rare
    )
