"""Judging a score against limits and a baseline. What cannot be measured raises, and so never passes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import scipy  # loads a submodule on first use

from nasa.core.arrays import Bools
from nasa.core.errors import DataError, EndpointError, ModelError, OptionError
from nasa.core.items import Item, without_labels
from nasa.core.options import GateOptions
from nasa.data.dataset import Dataset
from nasa.reports.gate import Baseline, Check, GateReport, MovedHead
from nasa.reports.results import AnyScoreReport
from nasa.reports.warnings import MANY, NO_ANSWER
from nasa.stats.bootstrap import ALPHA
from nasa.stats.consistency import ranked
from nasa.tasks import TASKS
from nasa.tasks.judging import OTHER_HEADS, Judge
from nasa.workflows.gate.inputs import require_comparable

_OF_SCORE = ("model", "fingerprint", "delta", "dtype", "template", "data", "metrics", "head_nas", "endpoint")
_HEADS_SHOWN = 10
_MIN_UNSEEN = 10
_MIN_NAS_CHANGE = 0.005
_NEED_NO_LABELS = ("max_nas", "max_nas_increase", "max_order_changes")


def require_measurable(limits: GateOptions, data: Dataset, *, baseline: bool) -> None:
    """Refuse limits that cannot be checked with this data and baseline. It needs no model."""
    names = limits.limits
    metrics = TASKS[data.type].metrics
    known = [*metrics.limits, *metrics.changes]
    if not names and not baseline:
        raise OptionError(
            f"There is nothing to check. Give --baseline, or a limit such as --{known[0].replace('_', '-')}."
        )
    if foreign := [name for name in names if name not in known]:
        raise OptionError(f"The limit {foreign[0]} does not apply to a {data.type}. Its limits are {', '.join(known)}.")
    if not baseline and (relative := [name for name in names if name in metrics.changes]):
        raise OptionError(f"The limit {relative[0]} compares with a baseline. Give --baseline.")
    metrics.require_limits(names, data)
    on_labels = [name for name in names if name not in _NEED_NO_LABELS]
    # A baseline brings checks that need labels. Only a limit on the change in NAS gives it another use.
    needs_labels = on_labels or (baseline and limits.max_nas_increase is None)
    if needs_labels and len({item.label for item in data.items} - {None}) < 2:
        what, needs = metrics.needs_labels
        raise DataError(f"To check {on_labels[0] if on_labels else what}, {data.name} needs {needs}.{data.label_hint}")


def gate(
    score: AnyScoreReport, data: Dataset, limits: GateOptions, baseline: AnyScoreReport | None, seed: int
) -> GateReport:
    reports = [score, baseline] if baseline else [score]
    for report in reports:
        require_comparable(report, data, score.template)
    repeats = np.any([[item.repeat for item in report.per_item] for report in reports], axis=0)
    if repeats.any():
        data = _without_repeats(data, repeats)
    require_measurable(limits, data, baseline=baseline is not None)

    counted = int(np.sum(~repeats))
    metrics = TASKS[data.type].metrics
    defaults = {name: limit for name, limit in metrics.changes.items() if limit is not None}
    judge = Judge(defaults | limits.limits, counted, limits.strict, seed, limits.limits)
    _require_settled(reports, data.items, judge)
    checks = _with_guard_check(list(metrics.checks(reports, data.items, judge)), score)
    shapes = {np.shape(report.head_nas) for report in reports if report.head_nas}
    return GateReport(
        **{name: getattr(score, name) for name in _OF_SCORE},
        items=counted,
        passed=all(check.passed for check in checks),
        summary=_summary(checks),
        checks=checks,
        baseline=baseline and Baseline.model_validate(baseline, from_attributes=True),
        moved_heads=moved_heads(baseline.head_nas, score.head_nas) if baseline else (),
        flips=baseline and metrics.flips(data.items, baseline.decisions(), score.decisions()),
        notes=(*score.notes, *[OTHER_HEADS] * (len(shapes) > 1)),
        warnings=(*score.warnings, *(_comparison_warnings(score, baseline) if baseline else ())),
    )


def moved_heads(before: list[list[float]], after: list[list[float]]) -> list[MovedHead]:
    old = np.array(before)
    new = np.array(after)
    if old.shape != new.shape or not old.size:
        return []
    change = abs(new - old)
    return [
        MovedHead(layer=head.layer, head=head.head, before=old[head], after=new[head])
        for head in ranked(change)[:_HEADS_SHOWN]
        if change[head] > _MIN_NAS_CHANGE
    ]


def _without_repeats(data: Dataset, repeats: Bools) -> Dataset:
    """Take the labels off the rows that either delta was made from, and refuse the rest if they are too few."""
    if np.sum(~repeats) < _MIN_UNSEEN:
        raise DataError(
            f"The delta was made from {repeats.sum()} of the {len(repeats)} rows of {data.name}, and they would "
            "flatter it. Gate it on other rows."
        )
    name = f"{data.name}, without the {repeats.sum()} rows that the delta was made from,"
    return replace(data, items=tuple(without_labels(data.items, repeats)), name=name)


def _with_guard_check(checks: list[Check], score: AnyScoreReport) -> list[Check]:
    """Add an undecided check if the guard withheld clearly more than a tenth of the answers.

    The other checks count such an item as its likelier side, or as no error, so they could pass on answers never given.
    A failure may rest on those too, and so becomes undecided.
    """
    flags = np.array([item.out_of_domain for item in score.per_item], bool)
    withheld = np.sum(flags & ~score.decisions().decided)
    if scipy.stats.binom.sf(withheld - 1, score.items, MANY) >= ALPHA:
        return checks
    for place, check in enumerate(checks):
        if not (check.passed or check.name.startswith("max_nas")):
            checks[place] = check.model_copy(update={"undecided": True})
    message = (
        f"The delta abstained on {withheld} of the {score.items} items, as unlike its training rows. Gate it on "
        "rows of its own task, or align it on such rows too."
    )
    share = withheld / score.items
    return [
        *checks,
        Check(name="out_of_domain", passed=False, undecided=True, value=share, limit=MANY, message=message),
    ]


def _summary(checks: Sequence[Check]) -> str:
    failed = [check for check in checks if check.outcome == "failed"]
    undecided = [check for check in checks if check.undecided]
    # Once a check has failed, more rows for another one would not change the verdict.
    unsettled = [check for check in failed or checks if check.too_few_rows]
    if failed:
        doubt = f" Other rows could give another result for {_names(unsettled)}." if unsettled else ""
        return f"The gate failed on {_names(failed)}.{doubt}"

    summary = "The gate passed."
    if undecided:
        summary = f"The gate cannot tell, and has not passed: {_names(undecided)} went past the limit."
    if unsettled:
        summary += f" The rows are too few to tell for {_names(unsettled)}{rows_needed(unsettled)}."
    return summary


def rows_needed(checks: Iterable[Check]) -> str:
    """Return a clause that says how many rows would settle all the checks, or nothing if that is not known."""
    needed = max(check.rows_needed or 0 for check in checks)
    return f": about {needed:,} are needed" if needed else ""


def _names(checks: Sequence[Check]) -> str:
    return ", ".join(check.name for check in checks[:10]) + ", and more" * (len(checks) > 10)


def _comparison_warnings(score: AnyScoreReport, baseline: AnyScoreReport) -> Iterator[str]:
    if score.dtype != baseline.dtype:
        yield f"The baseline ran in {baseline.dtype} and this model in {score.dtype}, which alone moves a few answers."
    if score.endpoint and baseline.endpoint and score.endpoint.api != baseline.endpoint.api:
        yield f"The baseline was asked through {baseline.endpoint.api} and this model through {score.endpoint.api}."
    if (orders := getattr(baseline, "orders", None)) != getattr(score, "orders", None):
        yield f"The baseline ran with --orders {orders} and this model did not, which alone moves a few answers."


def _require_settled(reports: Sequence[AnyScoreReport], items: Sequence[Item], judge: Judge) -> None:
    """Refuse to give a verdict that would be another with the open logits at the ends of their ranges."""
    per_item = [item for report in reports for item in report.per_item]
    bounded = sum(item.bounded for item in per_item)
    unmeasured = sum(item.unmeasured for item in per_item)
    if not bounded and not unmeasured:
        return
    metrics = TASKS[reports[0].type].metrics
    versions = [[report] for report in reports]
    for own, report in zip(versions, reports, strict=True):
        if any(item.bounded or item.unmeasured for item in report.per_item):
            own += [report.model_copy(update={"per_item": moved}) for moved in metrics.extremes(report, items)]
    if len({all(check.passed for check in metrics.checks(case, items, judge)) for case in product(*versions)}) == 1:
        return
    if bounded:
        raise EndpointError(
            f"The gate cannot tell. For {bounded} answers a label word was not among the server's top "
            "log-probabilities, and the verdict depends on where their logits lie. Raise NASA_ENDPOINT_TOP_LOGPROBS if "
            "the server allows more, or use a template whose label words the model says first."
        )
    raise ModelError(
        f"The gate cannot tell. {unmeasured} items got no answer, and the verdict depends on them. "
        + " ".join(warning for report in reports for warning in report.warnings if NO_ANSWER in warning)
    )
