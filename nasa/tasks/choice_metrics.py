"""How choices and scores are scored, evaluated and gated."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import compress
from typing import Any, ClassVar

import numpy as np
import scipy  # loads a submodule on first use

from nasa.backends.base import Backend
from nasa.core.arrays import Bools, Floats, Ints
from nasa.core.errors import DataError, ModelError, PromptError
from nasa.core.items import Item, domain_rows, group_keys, labelled_places, without_labels
from nasa.core.options import ScoreOptions
from nasa.core.runs import Progress, Tick
from nasa.data.dataset import Dataset
from nasa.delta.file import Delta
from nasa.predictor import Chunks, Predictor, take
from nasa.prompting.choices import LETTERED, lettered_item, letters
from nasa.prompting.prompts import Prompt
from nasa.reports.evaluation import ChoiceComparison, ChoiceEvaluation, Figure
from nasa.reports.formatting import FIGURES
from nasa.reports.gate import Check
from nasa.reports.score import ChoiceScoreReport, ScoredChoice
from nasa.reports.warnings import answered_rows, endpoint_use
from nasa.stats import uncertainty
from nasa.stats.bootstrap import Interval, interval, resample
from nasa.stats.calibration import ChoiceArrays, ChoiceCalibration, fit_softmax
from nasa.stats.chance import CROSS_VALIDATION_SPREAD, Chance, judge_chance
from nasa.stats.choice_metrics import (
    ChoiceMetrics,
    PositionBias,
    Shown,
    draw_merits,
    label_indices,
    macro_f1,
    measure_choices,
    measure_positions,
    shared_options,
)
from nasa.stats.uncertainty import Uncertain
from nasa.tasks.base import Evidence, Measured, TaskMetrics, answered_by_all, scored_items
from nasa.tasks.choice import encode_unsplit
from nasa.tasks.judging import CHANGES, Judge, Judgement, judge

_MAX_ITEMS = 200
_MAX_ORDERS = 4
_AT_ONCE = 32


class ChoiceTaskMetrics(TaskMetrics):
    figure: ClassVar[Figure] = "accuracy"
    """The figure that treatments are compared by."""
    gain_title = "accuracy"
    limits: ClassVar[Mapping[str, str]] = {
        "min_accuracy": "Accuracy",
        "min_f1": "Macro F1",
        "max_ece": "ECE",
        "max_order_changes": "With lettered options, the share of answers that change with the order",
    }
    changes: ClassVar[Mapping[str, float | None]] = {"max_accuracy_drop": 0.02}
    needs_labels = ("a change", "different labels")

    def score(
        self,
        model: Predictor,
        chunks: Chunks,
        repeats: Bools,
        options: ScoreOptions,
        progress: Progress,
        /,
        **shared: Any,
    ) -> ChoiceScoreReport:
        items = chunks.items
        outcomes = model.run(chunks, partial(progress, "Scoring"), fall_back=True)
        decisions = outcomes.decisions
        per_item, fields = scored_items(model, items, outcomes, repeats, has_probabilities=model.has_probabilities)
        bias = None
        notes = []
        if not options.one_order:
            try:
                taken = list(compress(items, outcomes.reasons != "refused"))
                bias = position_bias(model.untuned, taken, options.seed, partial(progress, "Measuring position bias"))
            except PromptError as error:
                notes.append(f"The position bias is left out. {error}")

        counted = without_labels(items, repeats | outcomes.unmeasured)
        rows, labelled = labelled_places(counted)
        intervals = {
            name: interval(abs(draw_merits([decisions.take(rows)], labelled, options.seed, name)[0]))
            for name in dict.fromkeys(["accuracy", self.figure])
            if rows
        }
        return ChoiceScoreReport(
            **shared,
            **fields,
            type=items[0].type,
            orders=chunks.orders,
            metrics=measure_choices(counted, decisions),
            intervals=intervals,
            domains={name: _measure(counted, decisions, rows) for name, rows in domain_rows(items).items()},
            position_bias=bias,
            per_item=[
                ScoredChoice(**own, probabilities=shares[: len(item.options)].tolist(), abstained=not decided)
                for own, item, shares, decided in zip(per_item, items, *decisions, strict=True)
            ],
            notes=notes,
        )

    def compare(self, model: Predictor, chunks: Chunks, progress: Progress) -> Measured:
        assert model.question.fit
        served = model.run(chunks, partial(progress, "Testing"), full=True)
        rows, warnings = answered_rows(served.reasons)
        served = take(served, rows)
        treatments = {
            "base": ChoiceCalibration().decide(served.model_score),
            "calibrated": model.question.fit.base_calibration.decide(served.model_score),
            "aligned_calibrated": served.decisions,
        }
        endpoint = endpoint_use(model.backend, served.bounded, served.is_open)
        items = [chunks.items[row] for row in rows]
        return Measured(items, treatments, model.shown_flags(served), endpoint, warnings)

    def draw_merits(self, treatments: Sequence[ChoiceArrays], items: Sequence[Item], seed: int) -> Floats:
        return draw_merits(treatments, items, seed, self.figure)

    def evaluation(
        self, measured: Measured, delta: Delta, evidence: Evidence, seed: int, /, **shared: Any
    ) -> ChoiceEvaluation:
        """Compare the treatments. The base's may cover only the first items, which the gain is then from."""
        items, treatments = measured[:2]
        served = treatments["aligned_calibrated"]
        sample = len(treatments["base"].decided)
        on_sample = [one.take(range(sample)) for one in treatments.values()]
        base, calibrated, aligned = self.draw_merits(on_sample, items[:sample], seed)
        gain = interval(aligned - calibrated)
        figures = (base, calibrated, *self.draw_merits([served], items, seed))
        intervals = {name: interval(abs(values)) for name, values in zip(treatments, figures, strict=True)}

        spread = CROSS_VALIDATION_SPREAD if shared["cross_validated"] else 1
        constant, products = self.against_constant(items, served.probabilities, label_indices(items))
        chance = _chance(items, products, spread, evidence.labelled)
        value = intervals["aligned_calibrated"].value
        figure = f"{FIGURES[self.figure]} {value:.3f}, where the best constant gets {constant:.3f}"
        if not chance.passed:
            judgement = Judgement("tied", chance.summary, chance.rows_needed)
        elif delta.readout:
            judgement = judge(
                gain,
                sample,
                "The read-out",
                cross_validated=shared["cross_validated"],
                figure=self.gain_title,
                rival="the calibrated base",
            )
        else:
            judgement = Judgement("tied", f"The delta calibrates the base: {figure}.")
        no_better = chance.passed and (value >= constant if self.figure == "mae" else value <= constant)
        is_sample = sample < len(items)
        sample_note = f"The base was measured and calibrated on a sample of {sample} of the items."

        def comparison(rows: Sequence[int]) -> ChoiceComparison:
            metrics = {name: _measure(items, one, rows) for name, one in treatments.items()}
            return ChoiceComparison(items=len(rows), **metrics)

        return ChoiceEvaluation(
            **shared,
            **dict(comparison(range(len(items)))),
            **judgement._asdict(),
            type=items[0].type,
            figure=self.figure,
            intervals=intervals,
            base_items=sample if is_sample else None,
            gain=gain,
            constant=constant,
            domains={name: comparison(rows) for name, rows in domain_rows(items).items()},
            usable=chance.passed,
            chance=chance,
            notes=[sample_note] * is_sample,
            warnings=[f"The answers follow the labels, but not well enough to beat a constant: {figure}."] * no_better,
        )

    def figure_of(self, evaluation: ChoiceEvaluation, treatment: str) -> Interval:
        return evaluation.intervals[treatment]

    def can_rank(self, train: Sequence[Item], test: Sequence[Item]) -> bool:
        return bool(shared_options((*train, *test)))

    def targets(self, items: Sequence[Item]) -> Floats:
        return np.asarray(np.eye(len(items[0].options))[label_indices(items)])

    def rival_draws(
        self, known: Floats, train: Sequence[Item], scores: Floats, test: Sequence[Item], seed: int
    ) -> Floats:
        decisions = fit_softmax(known, label_indices(train), offsets=True).decide(scores)
        return np.asarray(abs(self.draw_merits([decisions], test, seed)[0]))

    def against_constant(self, items: Sequence[Item], probabilities: Floats, labels: Ints) -> tuple[float, Floats]:
        """Return what the best constant answer gets, and each item's part in the covariance with the labels."""
        is_label = np.eye(probabilities.shape[1])[labels]
        if shared_options(items):
            shares = is_label.mean(axis=0)
            return float(shares.max()), np.vecdot(probabilities - probabilities.mean(axis=0), is_label - shares)
        guesses = np.array([1 / len(item.options) for item in items])
        return float(guesses.mean()), np.vecdot(probabilities, is_label) - guesses

    def require_limits(self, names: Collection[str], data: Dataset) -> None:
        if "min_f1" in names and not shared_options(data.items):
            raise DataError(f"To check min_f1, every row of {data.name} needs the same options.")

    def checks(self, reports: Sequence[ChoiceScoreReport], items: Sequence[Item], judge: Judge) -> Iterator[Check]:
        labelled, treatments = answered_by_all(reports, items)
        if not labelled and labelled_places(items)[0]:
            raise ModelError("The gate cannot tell, since no labelled item got an answer.")
        for name, title in self.limits.items():
            if name in judge.limits:
                yield judge.absolute(name, _figure(name, reports[0], labelled, treatments[0], judge.seed), title)
        for name in self.changes:
            if len(reports) > 1 and name in judge.limits:
                new, old = abs(draw_merits(treatments, labelled, judge.seed, CHANGES[name][0]))
                yield judge.change(name, new, old, group_keys(labelled))

    def extremes(self, report: ChoiceScoreReport, items: Sequence[Item]) -> Iterator[list[Any]]:
        """The open answers are all right, and then all as far off as they can be."""
        labels = label_indices(items)
        counts = np.array([len(item.options) for item in items])
        for picks in (labels, np.where(2 * labels >= counts, 0, counts - 1)):
            yield [
                one.model_copy(update={"probabilities": np.eye(count)[pick], "unmeasured": False})
                if one.unmeasured or (one.bounded and one.abstained)
                else one
                for one, count, pick in zip(report.per_item, counts, picks, strict=True)
            ]


def _measure(items: Sequence[Item], decisions: ChoiceArrays, rows: Iterable[int]) -> ChoiceMetrics:
    """Measure those of the rows that have a decision. The base's may cover only the first items."""
    if not (known := [row for row in rows if row < len(decisions.decided)]):
        return ChoiceMetrics(coverage=1)
    return measure_choices([items[row] for row in known], decisions.take(known))


def _chance(items: Sequence[Item], products: Floats, spread: float, labelled: int | None) -> Chance:
    """Test whether the products' mean is above zero. A group counts once."""
    members = np.unique(group_keys(items), return_inverse=True)[1]
    by_group = np.bincount(members, products) / np.bincount(members)
    count = len(by_group)
    p_value = 1.0
    if count > 1 and by_group.mean() > 1e-9:
        error = spread * scipy.stats.sem(by_group)
        p_value = scipy.stats.t.sf(by_group.mean() / max(error, 1e-12), count - 1)
    return judge_chance(p_value, len(items), count / spread**2, labelled or len(items))


def _figure(
    name: str, score: ChoiceScoreReport, items: Sequence[Item], decisions: ChoiceArrays, seed: int
) -> Uncertain:
    if name == "max_order_changes":
        if (bias := score.position_bias) is None:
            raise DataError(" ".join(["The limit max_order_changes cannot be checked.", *score.notes]))
        return uncertainty.binomial(bias.changes.value, bias.items)
    labels = label_indices(items)
    answers = decisions.probabilities.argmax(axis=1)
    groups = group_keys(items)
    if name == "min_accuracy":
        return uncertainty.share(answers == labels, groups)
    if name == "max_ece":
        return uncertainty.calibration_error(decisions.probabilities.max(axis=1), answers == labels, groups, seed)
    if name == "max_mae":
        return uncertainty.from_interval(interval(-draw_merits([decisions], items, seed, "mae")[0]), groups)
    draws = [macro_f1(labels, answers, row) for weights in resample(groups, None, seed) for row in weights]
    return uncertainty.from_interval(interval(np.array(draws)), groups, top=1)


def position_bias(backend: Backend, items: Sequence[Item], seed: int, tick: Tick) -> PositionBias:
    """Ask with lettered options, as other servers do, in several orders."""
    rng = np.random.default_rng(seed)
    lettered = backend.with_template(LETTERED)
    sample = [items[row] for row in rng.permutation(len(items))[:_MAX_ITEMS]]
    by_count = defaultdict(list)
    for item in sample:
        by_count[len(item.options)].append((item, _orders(item, rng)))

    shown: list[Shown] = []
    for count, group in by_count.items():
        asking = lettered.with_words(letters(count))
        for start in range(0, len(group), _AT_ONCE):
            some = group[start : start + _AT_ONCE]
            prompts: list[Prompt] = []
            for item, orders in some:
                prompts += encode_unsplit(asking, item, [lettered_item(item, order) for order in orders])
            said = asking.predict(prompts)
            if said.bounded.any() and not np.ptp(said.log_probs, axis=1).all():
                raise PromptError("For some items the endpoint's top log-probabilities do not tell which letter leads.")
            picks = said.log_probs.argmax(axis=1).reshape(len(some), -1)
            shown += [Shown(*one, picked) for one, picked in zip(some, picks, strict=True)]
            tick(len(shown), len(sample))
    return measure_positions(shown)


def _orders(item: Item, rng: np.random.Generator) -> Ints:  # [orders, options]
    """Return levels forwards and backwards, or evenly spaced rotations of choices from a random start."""
    count = len(item.options)
    forwards = np.arange(count)
    if item.levels:
        return np.array([forwards, forwards[::-1]])
    rotations = min(count, _MAX_ORDERS)
    shifts = rng.integers(count) + np.arange(rotations) * count // rotations
    return (shifts[:, None] + forwards) % count
