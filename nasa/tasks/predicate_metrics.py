"""How yes/no questions are scored, evaluated and gated."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any, ClassVar

import numpy as np

from nasa.backends.base import Capability
from nasa.core.arrays import Bools, Floats
from nasa.core.errors import ModelError, OptionError
from nasa.core.items import Item, domain_rows, group_keys, without_labels
from nasa.core.options import ScoreOptions
from nasa.core.runs import Progress
from nasa.core.text import option
from nasa.delta.file import Delta
from nasa.predictor import Chunks, Predictor
from nasa.reports.evaluation import Comparison, Evaluation, Flip, Flips, HeadNas
from nasa.reports.gate import Check
from nasa.reports.score import NO_NAS, ScoredHead, ScoredItem, ScoreReport, served_decisions
from nasa.reports.warnings import endpoint_use, mass_warnings
from nasa.stats import bootstrap, uncertainty
from nasa.stats.bootstrap import ALPHA, Interval, draw, interval
from nasa.stats.calibration import Calibration, DecisionArrays, logit_range, sigmoid
from nasa.stats.chance import CROSS_VALIDATION_SPREAD, Chance, information, judge_chance, rank_p_value
from nasa.stats.choice_metrics import draw_means
from nasa.stats.consistency import NasTotals, consistent_heads
from nasa.stats.metrics import NEED_PROBABILITIES, Metrics, curves, labels_of, measure
from nasa.stats.uncertainty import Uncertain
from nasa.tasks.base import Evidence, Measured, TaskMetrics, answered_by_all, scored_items
from nasa.tasks.judging import CHANGES, OTHER_HEADS, Judge, judge
from nasa.tasks.predicate import run_with_base

_MAX_HEADS = 30
_MAX_SHOWN = 25
_MAX_SHARE_GAP = 0.15
_DOMAINS_SHOWN = 20


class PredicateMetrics(TaskMetrics):
    limits: ClassVar = {
        "max_bias": "The bias",
        "max_nas": "NAS",
        "min_f1": "F1",
        "min_accuracy": "Accuracy",
        "min_auroc": "AUROC",
        "max_ece": "ECE",
        "max_false_accept": "The share of false accepts",
        "max_false_reject": "The share of false rejects",
    }
    changes: ClassVar = {
        "max_bias_increase": 0.05,
        "max_auroc_drop": 0.02,
        "max_nas_increase": None,
        "max_accuracy_drop": None,
    }
    needs_labels = ("the bias", "items of both labels. Without them only NAS is measured")

    def score(
        self,
        model: Predictor,
        chunks: Chunks,
        repeats: Bools,
        options: ScoreOptions,
        progress: Progress,
        /,
        **shared: Any,
    ) -> ScoreReport:
        items = chunks.items
        template = model.backend.template
        why_no_nas = model.backend.lacks({Capability.NAS})
        swapped = None
        if not (options.one_order or why_no_nas or template.swapped() == template or template.turns):
            swapped = chunks.like(items, model.backend.with_template(template.swapped()))
        totals = None if why_no_nas else NasTotals(len(items))
        outcomes = model.run(chunks, partial(progress, "Scoring"), full=True, nas=totals, fall_back=True)
        is_open = outcomes.bounded & outcomes.is_open
        outcomes = outcomes._replace(reasons=np.where(is_open, "no_label_word", outcomes.reasons))
        has_mass = ~np.isnan(outcomes.label_mass)
        spoken = np.sum(outcomes.bounded & ~has_mass)
        has_probabilities = model.has_probabilities and not spoken
        of_items, fields = scored_items(model, items, outcomes, repeats, has_probabilities=has_probabilities)

        nas = totals and totals.by_item.mean()
        order_balanced_nas = None
        if swapped:
            other = NasTotals(len(items))
            Predictor(swapped.backend).run(
                swapped, partial(progress, "Scoring with the label words swapped"), nas=other
            )
            order_balanced_nas = (other.by_item.mean() + nas) / 2

        per_item = [
            ScoredItem(
                **own,
                logit=(outcomes.decisions.log_odds if own["by_fallback"] else outcomes.details.logit)[row],
                fallback_yes=outcomes.decisions.yes[row] if own["by_fallback"] else None,
                nas=totals and totals.by_item[row],
            )
            for row, own in enumerate(of_items)
        ]
        decisions = served_decisions(per_item, model.calibration, model.policy)
        unmeasured = outcomes.unmeasured
        counted = without_labels(items, repeats | unmeasured)
        samples = bootstrap.draw_labelled(counted, [decisions], options.seed)
        unknown = () if has_probabilities else NEED_PROBABILITIES

        def metrics(rows: list[int]) -> Metrics:
            sides = decisions.yes[rows][~unmeasured[rows]]
            update = dict.fromkeys(unknown) | {"yes_rate": float(sides.mean()) if sides.size else 0.0}
            return _measure(counted, decisions, totals, rows).model_copy(update=update)

        notes = [f"{NO_NAS} {why_no_nas}"] if why_no_nas else []
        if spoken:
            notes.append(f"{spoken} answers came with no probability, so the figures that need one are left out.")
        return ScoreReport(
            **shared,
            **fields,
            nas=nas,
            nas_per_token=totals and totals.by_item.sum() / outcomes.details.tokens.sum(),
            order_balanced_nas=order_balanced_nas,
            heads=_heads(totals, 1) if totals else (),
            positive_heads=_heads(totals, -1) if totals else (),
            head_nas=totals.by_head.tolist() if totals else [],
            label_mass=outcomes.label_mass[has_mass].mean() if has_mass.any() else None,
            reason=model.backend.reason,
            has_probabilities=has_probabilities,
            metrics=metrics(list(range(len(items)))),
            intervals=bootstrap.intervals(samples[0], unknown) if samples else None,
            domains={name: metrics(rows) for name, rows in domain_rows(items).items()},
            calibration=model.calibration,
            out_of_domain=model.policy,
            per_item=per_item,
            notes=notes,
        )

    def compare(self, model: Predictor, chunks: Chunks, progress: Progress) -> Measured:
        assert model.delta
        has_nas = Capability.NAS in model.backend.capabilities
        before, after = (NasTotals(len(chunks.items)) if has_nas else None for _ in range(2))
        items, logit, served, missing = run_with_base(model, chunks, partial(progress, "Testing"), (before, after))
        treatments = {
            "base": Calibration().decide(logit),
            "calibrated": model.delta.manifest.base_calibration.decide(logit),
            "aligned": Calibration().decide(served.details.score),
            "aligned_calibrated": served.decisions,
        }
        nas = (before if before.by_head.ndim else after, after) if before and after else None
        endpoint = endpoint_use(model.backend, served.bounded, logit == 0)
        warnings = (*missing, *mass_warnings(served.label_mass))
        return Measured(items, treatments, model.shown_flags(served), endpoint, warnings, nas)

    def evaluation(
        self, measured: Measured, delta: Delta, evidence: Evidence, seed: int, /, **shared: Any
    ) -> Evaluation:
        """Compare a delta with its base, on items that hold both labels or none."""
        items, treatments = measured[:2]
        manifest = delta.manifest
        overall = _comparison(measured, list(range(len(items))), seed)
        subject = "The read-out" if manifest.readout else "Tuning" if manifest.heads else None
        gain = overall.gain.balanced_accuracy if overall.gain else None
        judgement = judge(gain, len(items), subject, cross_validated=shared["cross_validated"])
        chance = None
        if gain:
            is_fitted = shared["cross_validated"] and manifest.readout is not None
            chance = _chance(items, treatments["aligned"].ranking, evidence, seed, is_fitted=is_fitted)
            if not chance.passed:
                judgement = judgement._replace(summary=chance.summary, rows_needed=chance.rows_needed)

        base_nas, aligned_nas = [one.by_head.tolist() for one in measured.nas] if measured.nas else ([], [])
        shown = ("base", "calibrated", "aligned_calibrated") if gain else ()
        return Evaluation(
            **shared,
            **dict(overall),
            **judgement._asdict(),
            domains={name: _comparison(measured, rows, seed) for name, rows in domain_rows(items).items()},
            yes_share=manifest.calibration.yes_share,
            usable=chance and chance.passed,
            chance=chance,
            head_nas=HeadNas(base=base_nas, aligned=aligned_nas),
            curves={name: curves(treatments[name].log_odds, labels_of(items)) for name in shown},
            flips=self.flips(items, treatments["base"], treatments["aligned_calibrated"]),
            harm=manifest.harm,
            notes=_share_notes(items, manifest.calibration.yes_share),
            warnings=() if manifest.readout else measured.warnings,
        )

    def draw_merits(self, treatments: Sequence[DecisionArrays], items: Sequence[Item], seed: int) -> Floats:
        return draw_means(np.array([one.yes == labels_of(items) for one in treatments], float), items, seed)

    def figure_of(self, evaluation: Evaluation, treatment: str) -> Interval:
        auroc = evaluation.intervals[treatment].auroc
        assert auroc
        return auroc

    def can_rank(self, train: Sequence[Item], test: Sequence[Item]) -> bool:
        return all(len({item.label for item in items}) == 2 for items in (train, test))

    def targets(self, items: Sequence[Item]) -> Floats:
        return np.where(labels_of(items), 1.0, -1.0)

    def rival_draws(
        self, known: Floats, train: Sequence[Item], scores: Floats, test: Sequence[Item], seed: int
    ) -> Floats:
        return np.asarray(bootstrap.draw_aurocs([scores], test, seed)[0])

    def checks(self, reports: Sequence[ScoreReport], items: Sequence[Item], judge: Judge) -> Iterator[Check]:
        score, *baseline = reports
        if {"max_nas", "max_nas_increase"} & judge.limits.keys():
            _require_nas(reports if "max_nas_increase" in judge.limits else [score])
        if not all(report.has_probabilities for report in reports):
            judge = _without_probabilities(judge, score)
        labelled, treatments = answered_by_all(reports, items)
        sides = len({item.label for item in labelled})
        if sides < len({item.label for item in items} - {None}):
            raise ModelError("The gate cannot tell, since no item of one of the labels got an answer.")
        labels = labels_of(labelled)
        groups = group_keys(labelled)

        for name in filter(judge.limits.__contains__, self.limits):
            if name == "max_nas":
                nas = score.nas or 0.0
                limit = judge.limits[name]
                message = f"NAS is {nas:.3f}, and must be at most {limit:g}."
                yield Check(name=name, passed=round(nas, 12) <= limit, value=nas, limit=limit, message=message)
            else:
                yield judge.absolute(name, _figure(name, treatments[0], labels, groups, judge), self.limits[name])

        if baseline and sides == 2:
            new, old = draw(treatments, labels, groups, judge.seed)
            for name, (figure, _, _) in CHANGES.items():
                if name in judge.limits:
                    yield judge.change(name, new[figure], old[figure], groups)
        if baseline and score.nas is not None and (before := baseline[0].nas) is not None:
            rise = score.nas - before
            most = judge.limits.get("max_nas_increase")
            rule = "which is only reported" if most is None else f"and the limit is {most:g}"
            message = f"NAS went from {before:+.1f} to {score.nas:+.1f}, a change of {rise:+.2f}, {rule}."
            yield Check(
                name="max_nas_increase", passed=most is None or rise <= most, value=rise, limit=most, message=message
            )
        by_domain = sorted(_domain_checks(labelled, treatments, judge), key=lambda check: (check.passed, -check.value))
        yield from (check for rank, check in enumerate(by_domain) if rank < _DOMAINS_SHOWN or not check.passed)

    def extremes(self, report: ScoreReport, items: Sequence[Item]) -> Iterator[list[Any]]:
        """The open answers are all towards No, towards Yes, wrong and right."""
        logit = np.array([item.logit for item in report.per_item])
        low, high = logit_range(logit, np.array([item.bounded or item.unmeasured for item in report.per_item]))
        labels = labels_of(items)
        for moved in (low, high, np.where(labels, low, high), np.where(labels, high, low)):
            yield [
                item.model_copy(update={"logit": moved[row], "unmeasured": False})
                for row, item in enumerate(report.per_item)
            ]

    def flips(self, items: Sequence[Item], before: DecisionArrays, after: DecisionArrays) -> Flips:
        old = sigmoid(before.log_odds)
        new = sigmoid(after.log_odds)
        flips = [
            Flip.of(items[row], label=items[row].label, yes=after.yes[row], before=old[row], after=new[row])
            for row in np.flatnonzero(before.yes != after.yes).tolist()
        ]
        flips.sort(key=lambda flip: -abs(flip.after - flip.before))
        broken, fixed, unlabelled = ([flip for flip in flips if flip.right is right] for right in (False, True, None))
        shown = [flip for kind in (broken, fixed, unlabelled) for flip in kind[:_MAX_SHOWN]]
        return Flips(count=len(flips), fixed=len(fixed), broken=len(broken), items=shown)


def _measure(items: Sequence[Item], decisions: DecisionArrays, nas: NasTotals | None, rows: list[int]) -> Metrics:
    return measure([items[row] for row in rows], decisions.take(rows), nas.by_item[rows] if nas else None)


def _heads(totals: NasTotals, sign: int) -> list[ScoredHead]:
    share = totals.top[sign] / len(totals.by_item)
    return [
        ScoredHead(layer=head.layer, head=head.head, nas=totals.by_head[head], consistency=share[head])
        for head in consistent_heads(sign * totals.by_head, share)[:_MAX_HEADS]
    ]


def _comparison(measured: Measured, rows: list[int], seed: int) -> Comparison:
    items, treatments = measured[:2]
    metrics = {
        name: _measure(items, one, measured.nas[name.startswith("aligned")] if measured.nas else None, rows)
        for name, one in treatments.items()
    }
    drawn = bootstrap.draw_labelled([items[row] for row in rows], [one.take(rows) for one in treatments.values()], seed)
    samples = dict(zip(treatments, drawn, strict=False))  # there are none unless the items have both labels
    intervals = {name: bootstrap.intervals(values) for name, values in samples.items()}
    gain = None
    if samples:
        rival = samples["calibrated"]
        gain = bootstrap.intervals(
            {name: values - rival[name] for name, values in samples["aligned_calibrated"].items()}
        )
    return Comparison(items=len(rows), **metrics, intervals=intervals, gain=gain)


def _chance(items: Sequence[Item], scores: Floats, evidence: Evidence, seed: int, *, is_fitted: bool) -> Chance:
    """Test whether the scores follow the labels. If `is_fitted`, each comes from a fit to the other folds' labels."""
    items = [*items, *evidence.items]
    labels = labels_of(items)
    groups = group_keys(items)
    spread = CROSS_VALIDATION_SPREAD if is_fitted or evidence.p_value else 1
    p_value = evidence.p_value or rank_p_value(np.append(scores, evidence.scores), labels, groups, seed, spread)
    return judge_chance(p_value, len(items), information(labels, groups) / spread**2, evidence.labelled or len(items))


def _without_probabilities(judge: Judge, score: ScoreReport) -> Judge:
    """Refuse a limit that was set on a figure which needs probabilities, and drop such a default."""
    names = {"max_auroc_drop"} if score.has_probabilities else {"min_auroc", "max_ece", "max_auroc_drop"}
    if asked := names.intersection(judge.asked):
        who = "the baseline" if score.has_probabilities else score.model
        raise OptionError(f"The limit {min(asked)} cannot be checked, since {who} gives no probabilities.")
    return replace(judge, limits={name: limit for name, limit in judge.limits.items() if name not in names})


def _require_nas(reports: Sequence[ScoreReport]) -> None:
    for report in reports:
        if report.nas is None:
            reason = next((text for text in report.notes + report.warnings if text.startswith(NO_NAS)), "")
            raise OptionError(f"A limit on NAS cannot be checked. {reason}")
    if len({np.shape(report.head_nas) for report in reports}) > 1:
        raise OptionError(f"The limit max_nas_increase cannot be checked. {OTHER_HEADS}")


def _domain_checks(items: Sequence[Item], treatments: Sequence[DecisionArrays], overall: Judge) -> Iterator[Check]:
    """Check each domain's bias. The intervals are widened so that all of them hold together (Bonferroni)."""
    labels = labels_of(items)
    keys = group_keys(items)
    domains = {
        name: rows for name, rows in domain_rows(items).items() if 0 < labels[rows].sum() < len(rows) < len(items)
    }
    for name, rows in domains.items():
        judge = replace(overall, domain=name, alpha=ALPHA / len(domains))
        own = [one.take(rows) for one in treatments]
        groups = [keys[row] for row in rows]
        if "max_bias" in judge.limits:
            yield judge.absolute("max_bias", _figure("max_bias", own[0], labels[rows], groups, judge), "The bias")
        if len(own) > 1:
            new, old = draw(own, labels[rows], groups, judge.seed)
            yield judge.change("max_bias_increase", new["bias"], old["bias"], groups)


def _figure(name: str, decisions: DecisionArrays, labels: Bools, groups: list[str], judge: Judge) -> Uncertain:
    correct = decisions.yes == labels
    if name == "max_bias":
        return uncertainty.bias(correct, labels, groups, judge.alpha)
    if name == "max_ece":
        confidence = sigmoid(abs(decisions.log_odds))
        return uncertainty.calibration_error(confidence, (decisions.log_odds > 0) == labels, groups, judge.seed)
    if name == "min_accuracy":
        return uncertainty.share(correct, groups)
    if name in ("max_false_accept", "max_false_reject"):
        side = labels == (name == "max_false_reject")
        return uncertainty.share((decisions.decided & ~correct)[side], list(compress(groups, side)))
    (draws,) = draw([decisions], labels, groups, judge.seed)
    return uncertainty.from_interval(interval(draws[name.removeprefix("min_")]), groups, top=1)


def _share_notes(items: Sequence[Item], assumed: float | None) -> list[str]:
    observed = labels_of(items).mean()
    if assumed is None or not observed or abs(observed - assumed) <= _MAX_SHARE_GAP:
        return []
    rounded = f"{observed:.2g}"
    return [
        f"The probabilities assume {assumed:.0%} Yes, and these items have {observed:.0%}. If that is the rate in use, "
        f"align with {option('yes_share', rounded)}: probabilities then fit it, and decisions favour the "
        "commoner side."
    ]
