"""Yes/no questions: their prompts and answers, and the pool that a delta for them is fitted to."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import scipy  # loads a submodule on first use

from nasa.backends.base import MIN_LABEL_MASS, Backend, Capability
from nasa.backends.passes import Pass, read_sites, sites_for
from nasa.core.arrays import Bools, Floats, Ints, Texts
from nasa.core.errors import ModelError
from nasa.core.items import Item, Orders, group_keys
from nasa.core.options import FitOptions, OutOfDomain
from nasa.core.runs import Tick
from nasa.data.dataset import Dataset
from nasa.data.splits import Splits, split
from nasa.delta.file import Delta
from nasa.delta.readout import Site, SiteHeads, guard_site, usual_site
from nasa.predictor import Batch, Chunks, Encoded, Outcomes, Predictor, take
from nasa.prompting.prompts import Examples, Prompt, all_parts, deciding_parts, truncation_warnings
from nasa.reports.alignment import AlignReport, Candidate, ReadHead, ToLabel
from nasa.reports.answers import Answer, ContextPart
from nasa.reports.warnings import (
    MANY,
    answered_rows,
    endpoint_use,
    mass_warnings,
)
from nasa.stats.bootstrap import draw_aurocs
from nasa.stats.budget import fit_budget, items_needed
from nasa.stats.calibration import (
    Calibration,
    DecisionArrays,
    apply_policy,
    fit_calibration,
    logit_range,
    sigmoid,
)
from nasa.stats.consistency import NasTotals, ranked
from nasa.stats.metrics import bias_sign, labels_of
from nasa.tasks.base import MAX_POOL, Evidence, Features, Fitted, Measured, Pool, Reads

_TO_LABEL = 20
_TOP_HEADS = 5


class Details(NamedTuple):
    score: Floats
    """The delta's own score before calibration: the read-out's, or else the model's logit."""
    logit: Floats
    """The `score`, with the base's logit in place for the items that the base answered."""
    parts: Ints
    """The number of the part that settled each answer, where a context was split."""
    tokens: Ints
    """The number of tokens that NAS is summed over."""
    texts: Texts
    generated: Ints


class PredicateBatch(Batch):
    @classmethod
    def encode(cls, backend: Backend, items: Sequence[Item], orders: Orders) -> Iterator[Encoded]:
        for item, prompt in zip(items, backend.encode_lazily(items), strict=True):
            yield Encoded(item, (prompt,), cls)

    def prompts(self) -> list[Prompt]:
        return all_parts([one.prompts[0] for one in self.encoded])

    def outcomes(self, done: Pass) -> Outcomes:
        """Of a split context, the part whose score settles the answer stands for the whole."""
        model = self.model
        prompts = [one.prompts[0] for one in self.encoded]
        score = model.readout.score(done.projected[:, 0], done.model.logit) if model.readout else done.model.logit
        rows, parts = deciding_parts(prompts, np.where(done.model.failed, np.nan, score))
        score = score[rows]
        own, _, flags = done.take(rows)
        tokens = np.array([len(prompt.input_ids) - prompt.first_row for prompt in all_parts(prompts)])[rows]
        split = np.array([bool(prompt.parts) for prompt in prompts])
        flags |= self.unlike() | (split & bool(model.delta and not model.delta.manifest.chunk))

        by_base = (flags & (model.policy == "base")) | (model.delta is None)
        logit = np.where(by_base, own.logit, score)
        mass = own.label_mass.copy()
        if model.delta and (again := by_base & (split | np.isnan(own.logit) | model.is_tuned)).any():
            flagged = list(compress(prompts, again))
            second = model.untuned.predict(all_parts(flagged))
            rows, parts[again] = deciding_parts(flagged, second.logit)
            logit[again] = second.logit[rows]
            mass[again] = second.label_mass[rows]
        failed = own.failed
        is_noise = (by_base & (mass < MIN_LABEL_MASS)) | failed
        logit[is_noise] = 0
        mass[failed] = np.nan

        bounded = own.bounded & ~failed if own.bounded.size else np.zeros(len(prompts), bool)
        calibrated = score if model.delta else logit
        low, high = map(model.calibration.decide, logit_range(calibrated, bounded))
        decisions = model.calibration.decide(calibrated)._replace(
            decided=low.decided & high.decided & (low.yes == high.yes)
        )
        decisions = apply_policy(decisions, flags, model.policy, logit, model.calibration.budget)
        decisions.decided[is_noise] = False
        reasons = self.reasons(decisions.decided, is_noise, flags, bounded)
        if failed.any():
            reasons = np.where(failed, own.failures, reasons)
            decisions.log_odds[failed] = 0
        details = Details(score, logit, parts, tokens, own.texts, own.generated)
        return Outcomes(decisions, reasons, own.logit, mass, flags, by_base, bounded, logit == 0, details, own.nas)

    def answer(self, outcomes: Outcomes, row: int, **shared: Any) -> Answer:
        log_odds, yes, decided, _ = outcomes.decisions.take(row)
        parts = self.encoded[row].prompts[0].parts
        details = outcomes.details
        index = details.parts[row]
        span = parts and parts[index].span
        text = details.texts[row] if details.texts.size else None
        figures = {
            "probability": sigmoid(log_odds),
            "confidence": sigmoid(log_odds if yes else -log_odds),
            "logit": details.logit[row],
        }
        return Answer(
            **shared,
            **(figures if self.model.backend.has_probabilities else dict.fromkeys(figures)),
            decision=("yes" if yes else "no") if decided else "abstain",
            part=ContextPart(index=index, count=len(parts), start=span[0], end=span[1]) if span else None,
            **{"refusal" if outcomes.reasons[row] == "refused" else "reasoning": text},
            reasoning_tokens=details.generated[row] if details.generated.size else 0,
        )

    def take_over(self, decisions: DecisionArrays, row: int, answer: Answer) -> None:
        log_odds = scipy.special.logit(np.clip(answer.yes_probability, 1e-15, 1 - 1e-15))
        decisions.overwrite(row, log_odds, answer.decision == "yes")


class Compared(NamedTuple):
    """The items that got an answer, with the base's logits and the delta's outcomes."""

    items: list[Item]
    logit: Floats
    served: Outcomes
    warnings: list[str]


def run_with_base(
    model: Predictor, chunks: Chunks, tick: Tick, nas: Sequence[NasTotals | None] = (None, None)
) -> Compared:
    """Run a delta and its base. One pass serves both, unless the delta changes that pass."""
    served = model.run(chunks, tick, full=True, nas=nas[1])
    logit = served.model_score
    # Of a split context, a read-out may pick another part than the base does.
    if model.is_tuned or (model.readout and model.backend.chunk):
        logit = Predictor(model.untuned).run(chunks, tick, nas=nas[0]).model_score
    rows, warnings = answered_rows(served.reasons, served.details.texts)
    _require_logits(served.bounded, served.label_mass)
    return Compared([chunks.items[row] for row in rows], logit[rows], take(served, rows), warnings)


def _require_logits(bounded: Bools, label_mass: Floats) -> None:
    """Stop if many answers were read from the reply's text alone, since no calibration can rest on those."""
    if (count := np.sum(bounded & np.isnan(label_mass))) > MANY * len(bounded):
        raise ModelError(
            f"{count} of {len(bounded)} answers came with no probability, as a JSON boolean does, so a calibration "
            "cannot be fitted or tested on them. Ask for the label word itself, or score the judge with no delta."
        )


def budget_needs(options: FitOptions) -> dict[bool, int]:
    """Return how many held-out items of each label the error budget needs."""
    limits = {False: options.max_false_accept, True: options.max_false_reject}
    return {label: items_needed(limit) for label, limit in limits.items() if limit}


def features_of(backend: Backend, rows: Examples, heads: SiteHeads, logit: Floats | None = None) -> Features:
    prior = None if logit is None else (logit, rows.labels)
    targets = np.where(rows.labels, 1.0, -1.0)
    usual = usual_site(backend.layer_count)
    return Features(heads, targets, group_keys(rows.items), np.arange(len(rows)), prior, backend.head_size, usual)


class PredicatePool(Pool):
    """The validation rows, and then all the other rows if the method reads no more than the base's pass gives."""

    revisable = True
    can_shuffle = True
    labels: Bools

    @staticmethod
    def check(options: FitOptions) -> None:
        if options.max_error:
            raise ValueError(
                "max_error needs the type choice or score. A predicate takes max_false_accept or max_false_reject"
            )

    @staticmethod
    def split(data: Dataset, test: Dataset | None, options: FitOptions, reads: Reads) -> Splits:
        return split(data, test, options.seed, tuning=reads != "logits", budget_needs=budget_needs(options))

    def read(self, reads: Reads, needs: Collection[Capability]) -> None:
        backend = self.backend
        self.validation = backend.examples(self.splits.validation)
        self.train = self._pick_deciding_chunks(backend.examples(self.splits.train))
        rows = self.validation + self.train
        self.warnings = [f"In tuning, {cut}" for cut in truncation_warnings(prompt.cut for prompt in rows.prompts)]
        self.testing = self.splits.testing
        if self.testing == "cross_validation":
            prompts = {
                row: one.prompts[0]
                for some, encoded, _ in self.test.each()
                for row, one in zip(some, encoded, strict=True)
            }
            rows += Examples(self.test.items, [prompts[row] for row in sorted(prompts)])

        is_split = any(prompt.parts or prompt.span for prompt in rows.prompts)  # a pool holds one prompt for each row
        is_whole = reads != "rows" and len(rows) <= MAX_POOL and not is_split
        if not is_whole:
            rows = self.validation
            self.testing = "file" if self.testing == "file" else "held_out"
        nas = Capability.NAS in (backend.capabilities if is_whole else needs)
        tick = partial(self.progress, "Measuring the bias")
        if is_whole and Capability.HEAD_OUTPUTS in backend.capabilities:
            sites = sites_for(backend, rows.prompts) if reads == "heads" else []
            with_guard = [*sites, *(Site(site.layers) for site in sites), guard_site(backend.layer_count, None)]
            self._all, self.heads = read_sites(backend, rows.prompts, with_guard, nas=nas, tick=tick)
            self.features = features_of(backend, rows, {site: self.heads[site] for site in sites}, self._all.logit)
        else:
            self._all = backend.predict(rows.prompts, nas=nas, tick=tick)
        if (failed := self._all.failed).any():
            answered, warnings = answered_rows(self._all.failures, self._all.texts)
            self.warnings += warnings
            count = len(self.validation)
            if is_whole:
                self.train = self.train.where(~failed[count : count + len(self.train)])
            self.validation = self.validation.where(~failed[:count])
            rows = rows.take(answered)
            self._all = self._all.take(np.array(answered))
        if self._all.bounded.size:
            _require_logits(self._all.bounded, self._all.label_mass)
        self.items = rows.items
        self.labels = rows.labels
        self.base = self._all.logit
        self.predictions = self._all.take(np.arange(len(self.validation)))

    def _pick_deciding_chunks(self, rows: Examples) -> Examples:
        """Replace each split context by the part that settles the base's answer, since a fit takes one prompt a row."""
        if not (long := [prompt for prompt in rows.prompts if prompt.parts]):
            return rows
        parts = all_parts(long)
        logit = self.backend.predict(parts, tick=partial(self.progress, "Choosing a part of each long context")).logit
        chosen = iter(deciding_parts(long, logit)[0])
        return Examples(rows.items, [parts[next(chosen)] if prompt.parts else prompt for prompt in rows.prompts])

    def fit_calibration(self, scores: Floats, labels: Bools) -> Calibration:
        return fit_calibration(scores, labels, self.options.yes_share or 0.5)

    def decide(self, fitted: Fitted, rows: Ints) -> DecisionArrays:
        """The rows are ranked by their scores, as one calibration would rank them. The folds' differ by noise."""
        decisions: DecisionArrays = super().decide(fitted, rows)
        return decisions._replace(ranking=fitted.scores[rows])

    def draws(self, fits: Sequence[Fitted], rows: Ints) -> Floats:
        return draw_aurocs([fit.scores[rows] for fit in fits], [self.items[row] for row in rows], self.options.seed)

    def measured(self, calibrated: Any, served: Any, flags: Bools | None, policy: OutOfDomain) -> Measured:
        treatments = {
            "base": Calibration().decide(self.base),
            "calibrated": calibrated,
            "aligned": Calibration().decide(served.ranking),
            "aligned_calibrated": apply_policy(
                served, flags, policy, self.base if policy == "base" else served.ranking, None
            ),
        }
        nas = None
        if self._all.nas.size:
            nas = NasTotals(len(self.items))
            nas.add(range(len(self.items)), self._all.nas)
        endpoint = endpoint_use(self.backend, self._all.bounded, self.base == 0)
        return Measured(
            self.items, treatments, flags, endpoint, mass_warnings(self._all.label_mass), (nas, nas) if nas else None
        )

    def manifest_fields(self, fitted: Fitted, base_calibration: Any) -> dict[str, Any]:
        scores = fitted.scores[: fitted.size or None]
        return {
            "calibration": fitted.calibration,
            "base_calibration": base_calibration,
            "spread": fitted.calibration.apply(scores).std() if len(scores) else None,
            "chunk": self.backend.chunk,
        }

    @staticmethod
    def with_budget(model: Predictor, rows: Chunks, options: FitOptions, tick: Tick) -> tuple[Delta, Evidence]:
        def budgeted(calibration: Calibration, scores: Floats) -> Calibration:
            neutral = -calibration.offset / calibration.slope
            budget = fit_budget(scores, labels_of(items), neutral, options.max_false_accept, options.max_false_reject)
            return calibration.model_copy(update={"budget": budget})

        assert model.delta
        items, logit, served, _ = run_with_base(model, rows, tick)
        delta = model.delta.revised(
            calibration=budgeted(model.calibration, served.details.score),
            base_calibration=budgeted(model.delta.manifest.base_calibration, logit),
        )
        return delta, Evidence(items, served.details.score)

    def report(self, delta: Delta, fitted: Fitted, unlabelled: Chunks, /, **shared: Any) -> AlignReport:
        to_label = []
        if unlabelled.items:  # those that the delta is least sure of
            outcomes = Predictor(self.backend, delta).run(
                unlabelled, partial(self.progress, "Reading the unlabelled rows")
            )
            log_odds = fitted.calibration.apply(outcomes.details.score)
            to_label = [
                ToLabel.of(unlabelled.items[row], probability=sigmoid(log_odds[row]))
                for row in abs(log_odds).argsort()[:_TO_LABEL]
            ]
        return AlignReport(
            **shared,
            candidates=[Candidate(**dict(zip(Candidate.model_fields, trial, strict=True))) for trial in fitted.trials],
            select=fitted.select,
            lean="no" if bias_sign(self.predictions.logit, self.validation.labels) > 0 else "yes",
            heads=fitted.heads,
            read_heads=self._read_heads(fitted),
            steps=fitted.steps,
            to_label=to_label,
            calibration=delta.manifest.calibration,
            recentred=None,
            harm=fitted.harm,
        )

    def _read_heads(self, fitted: Fitted) -> list[ReadHead]:
        """Return the heads that a read-out of the base relies on most, and those that have the highest NAS."""
        readout = fitted.readout
        if not (readout and self.heads and self._all.nas.size) or fitted.tensors:
            return []
        nas = self._all.head_nas
        shares = np.zeros(nas.shape)
        shares[readout.info.layers] = readout.head_shares(self.heads[readout.site], nas.shape[1])
        heads = [
            ReadHead(layer=head.layer, head=head.head, share=shares[head], nas=nas[head], nas_rank=rank)
            for rank, head in enumerate(ranked(nas), 1)
        ]
        heads.sort(key=lambda one: -one.share)
        return [one for place, one in enumerate(heads, 1) if min(place, one.nas_rank) <= _TOP_HEADS]
