"""Describing each served name's traffic: whether it has changed, and what its random reviews say of it."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

import numpy as np

from nasa.delta.manifest import Rates
from nasa.schemas.responses import Drift, Period
from nasa.stats.bootstrap import Interval
from nasa.stats.drift import MIN_COUNT, RECENT, is_beyond_chance, moves, split_codes, tally
from nasa.stats.outliers import FALSE_ALARMS
from nasa.stats.ppi import Predicted, exact_share, true_share
from worker.store import Store
from worker.store.database import Row
from worker.store.decisions import DEFAULT_DAYS
from worker.store.reviews import Sample
from worker.store.traffic import BUCKET_SECONDS, count_codes

_POINTS = 48
_MAX_STEADY = 200
_MAX_LABELS = 10_000
_ENOUGH_FOR_PPI = 30
_LEAST_CHANGE = 0.1
"""How far the share that is out of domain must rise, or accuracy fall, from its figure at fitting."""
_NOUNS = {"predicate": "yes/no questions", "choice": "choices", "score": "scores", "any": "questions"}


def drift_of(
    store: Store, model: str | None, days: float, *, with_history: bool = True, most: int = _MAX_STEADY
) -> list[Drift]:
    """Describe one served name, or else all that have drifted and the `most` others that were last used in `days`.

    With the history, an alias that has just moved is listed too, since its labels and its earlier traffic still count.
    """
    step = BUCKET_SECONDS * math.ceil(days * 86_400 / _POINTS / BUCKET_SECONDS)
    since = int((time.time() - days * 86_400) // step * step)
    reviewed = store.reviews.reviewed_names()
    found = []
    unasked = store.traffic.unasked(model) if with_history else ()
    for place, window in enumerate([*store.traffic.windows(model), *unasked]):
        name = window.model
        delta = window.delta
        fitted = Rates.model_validate(window.at_fitting, extra="ignore") if window.at_fitting else None
        recent = split_codes(window.recent)
        latest = store.reviews.latest_labels(name, delta, RECENT) if name in reviewed else ()
        reasons = tuple(_reasons(window, recent, fitted, latest)) if recent else ()
        if recent and not (reasons or model or (place < most and window.seen_at >= since)):
            continue
        labelled = store.decisions.label_count(name)
        periods = store.traffic.periods(since, step, model=name) if with_history else ()
        if not (recent or labelled or periods):
            continue

        labels = store.reviews.latest_labels(name, delta, _MAX_LABELS, since)
        sample = store.reviews.sample(name, delta, since, labels)
        drift = Drift(
            model=name,
            delta=delta,
            drifted=bool(reasons),
            reasons=reasons,
            recent=_rates(count_codes(recent), sample.labels if len(sample.labels) >= MIN_COUNT else ()),
            shares=_shares(window, recent),
            past_shares=_shares(window, split_codes(window.past)),
            at_fitting=fitted,
            labelled=labelled,
            reviewed=len(labels),
            sampled=len(sample.labels),
            true_yes_share=_true_yes_share(store, window, sample, since) if with_history else None,
            history=_history(periods, labels, step),
        )
        found.append(drift)
    return found


def _reasons(window: Row, recent: Sequence[str], fitted: Rates | None, reviewed: Sequence[Row]) -> Iterator[str]:
    flagged = sum(map(str.isupper, recent)) / len(recent)
    usual, items = (
        (fitted.out_of_domain, fitted.items) if fitted and fitted.out_of_domain is not None else (FALSE_ALARMS, RECENT)
    )
    if flagged - usual >= _LEAST_CHANGE and is_beyond_chance(flagged, len(recent), usual, items):
        yield (
            f"{flagged:.0%} of the last {len(recent)} decisions are unlike the training rows, against {usual:.0%} at "
            "fitting."
        )

    for kind, outcome, now, count, before in moves(split_codes(window.past), recent):
        answer = _outcome_name(window, kind, outcome)
        yield f"{now:.0%} of the last {count} {_NOUNS[kind]} got {answer}, against {before:.0%} before."

    if reviewed and fitted and fitted.accuracy is not None:
        right = _accuracy(reviewed)
        count = len(reviewed)
        if fitted.accuracy - right >= _LEAST_CHANGE and is_beyond_chance(right, count, fitted.accuracy, fitted.items):
            yield f"{right:.0%} of the last {count} random reviews were right, and {fitted.accuracy:.0%} at fitting."


def _accuracy(reviewed: Sequence[Row]) -> float:
    return fmean(label.correct for label in reviewed)


def _rates(counts: Mapping[str, int], reviewed: Sequence[Row]) -> Rates:
    total = counts["total"]
    return Rates(
        items=total,
        yes=counts["yes"] / (total - counts["options"]) if counts["yes"] or counts["no"] else None,
        abstained=counts["abstained"] / max(total, 1),
        out_of_domain=counts["flagged"] / total if total else None,
        accuracy=_accuracy(reviewed) if reviewed else None,
        fallback=counts["fallback"] / max(total, 1) or None,
    )


def _shares(window: Row, codes: Sequence[str]) -> dict[str, dict[str, float]]:
    return {
        kind: {_outcome_name(window, kind, outcome): count / counts.total() for outcome, count in counts.items()}
        for kind, counts in tally(codes).items()
    }


def _outcome_name(window: Row, kind: str, outcome: str) -> str:
    """Name an option as the delta does. Options that come with each request are users' text, and go by their place."""
    if not outcome.isdigit():
        return outcome
    number = int(outcome)
    values = window.values if kind == window.type else ()
    return f'"{values[number]}"' if number < len(values) else f"option {number + 1}"


def _history(periods: Sequence[Row], labels: Sequence[Row], step: int) -> Iterator[Period]:
    by_period = defaultdict(list)
    for label in labels:
        by_period[label.decided_at // step * step].append(label)
    for counts in periods:
        reviewed = by_period[counts.period]
        yield Period(start=counts.period, reviewed=len(reviewed), **dict(_rates(counts._asdict(), reviewed)))


def _true_yes_share(store: Store, window: Row, sample: Sample, since: int) -> Interval | None:
    """Estimate the share among all the yes/no questions since a time.

    The sample's missing labels, and traffic from outside the time of the log, could have either answer. The interval is
    widened to allow for both.
    """
    rows = [label for label in sample.labels if label.label in ("true", "false")]
    if len(rows) < MIN_COUNT:
        return None

    unexpired = time.time() - (store.settings.decision_log_days or DEFAULT_DAYS) * 86_400
    first, last = store.reviews.logged_between(window.model, unexpired)
    buckets = store.traffic.periods(since, BUCKET_SECONDS, model=window.model, target=window.target)
    logged = [one for one in buckets if first - BUCKET_SECONDS < one.period <= last]
    rows = [label for label in rows if logged and label.decided_at >= logged[0].period]
    count = len(rows)
    everything, total = (sum(one.total - one.options for one in some) for some in (buckets, logged))
    if count < MIN_COUNT or total < everything / 2 or not total:
        return None

    labels, said = np.array([(label.label == "true", label.said_yes) for label in rows], bool).T
    if count < _ENOUGH_FOR_PPI:
        found = exact_share(labels)
    else:
        rest = max(total - count, 0)
        share = np.clip((sum(one.yes for one in logged) - said.sum()) / max(rest, 1), 0, 1)
        found = true_share(labels, said * 1.0, Predicted(rest, share, share * (1 - share)))
    known = total / everything * count / (count + sample.missing)
    return Interval(value=found.value, low=found.low * known, high=found.high * known + 1 - known)
