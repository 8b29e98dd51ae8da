"""The `estimate` workflow: the true share of Yes, or of each option, corrected for the judge's own errors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy  # loads a submodule on first use

from nasa.core.arrays import Bools, Floats, Ints
from nasa.core.errors import DataError
from nasa.core.items import domain_rows, unseen
from nasa.core.options import DataOptions
from nasa.core.runs import Progress, one_run
from nasa.data.dataset import Data, Dataset
from nasa.delta.file import seen_rows
from nasa.predictor import causes_of, take
from nasa.reports.answers import UNMEASURED, AnyAnswer
from nasa.reports.estimate import ASSUMPTION, EstimateReport, Share
from nasa.reports.rows import offer_answers
from nasa.reports.warnings import require_measured
from nasa.stats.choice_metrics import shared_options
from nasa.stats.ppi import Predicted, exact_share, labelled_share, true_share
from nasa.workflows.measure import decide
from nasa.workflows.source import ModelSource

_FEW_LABELS = 30
"""The fewest labels with which the corrected interval has been checked."""
_UNLIKE = 0.001


class _Judged(NamedTuple):
    """For each row, the label and the answer (or -1), and each option's probability. For a predicate, 0 is Yes."""

    labels: Ints
    answers: Ints
    probabilities: Floats  # [items, options]


@one_run()
def estimate(source: ModelSource, data: Data, options: DataOptions, progress: Progress) -> EstimateReport:
    dataset = source.dataset(data, options)
    items = dataset.items
    values = shared_options(items)
    if items[0].options and not values:
        raise DataError(f"To estimate the share of each option, every row of {dataset.name} needs the same options.")
    labels, notes = _usable_labels(dataset, source)
    result = decide(source, dataset, options, progress)
    require_measured(*causes_of(result.answers))
    offer_answers(items, result.answers, seen_rows(source.parsed_delta))
    judged = _judged(labels, result.answers, values or (True,))
    _require_random_sample(judged, np.array([item.label is None for item in items]), dataset.name)
    overall = _shares(judged, values)
    return EstimateReport(
        **dict(overall),
        type=dataset.type,
        model=result.model,
        delta=result.delta,
        data=dataset.name,
        domains={name: _shares(take(judged, rows), values) for name, rows in domain_rows(items).items()},
        summary=f"{_headline(overall)} {ASSUMPTION}",
        endpoint=result.endpoint,
        notes=(*result.notes, *notes, *_sample_notes(overall)),
        warnings=result.warnings,
    )


def _usable_labels(data: Dataset, source: ModelSource) -> tuple[list[Any], list[str]]:
    """Return the labels, without those that the delta was fitted on, since its errors on them are too few."""
    items = data.items
    labelled = [item for item in items if item.label is not None]
    fresh = set(unseen(labelled, seen_rows(source.parsed_delta)))
    if not fresh:
        cause = "the delta was made from all of those in" if labelled else "there are none in"
        raise DataError(
            f"An estimate needs labels on a random sample of the rows, and {cause} {data.name}.{data.label_hint}"
        )
    labels = [item.label if item in fresh else None for item in items]
    seen = sum(item not in fresh for item in labelled)
    return labels, [f"The delta was made from {seen} of the labelled rows, so their labels are not used."] * bool(seen)


def _judged(labels: Sequence[Any], answers: Sequence[AnyAnswer], values: Sequence[bool | str]) -> _Judged:
    probabilities = np.array([[shares[value] for value in values] for shares in (one.by_label for one in answers)])
    # A base's probabilities may all lie close together. Stretching them uses no label, and lets them count in full.
    stretched = (probabilities - probabilities.min(axis=0)) / np.maximum(np.ptp(probabilities, axis=0), 1e-12)
    places = {None: -1, False: 1} | {value: place for place, value in enumerate(values)}
    given = [places[None if one.abstain_reason in UNMEASURED else one.likeliest] for one in answers]
    return _Judged(np.array([places[one] for one in labels]), np.array(given), stretched)


def _shares(judged: _Judged, values: Sequence[str]) -> Share:
    if not values:
        return _share(judged, 0)
    options = {value: _share(judged, index) for index, value in enumerate(values)}
    return Share(items=len(judged.labels), labelled=(judged.labels >= 0).sum(), raw=None, options=options)


def _share(judged: _Judged, option: int) -> Share:
    known = judged.labels >= 0
    predicted = judged.probabilities[:, option]
    given = judged.answers[judged.answers >= 0]
    share = Share(items=len(known), labelled=known.sum(), raw=np.mean(given == option) if given.size else None)
    if not known.any():
        return share
    truth: Bools = judged.labels[known] == option
    if len(truth) < _FEW_LABELS:
        result = alone = exact_share(truth)
    else:
        result = true_share(truth, predicted[known], Predicted.of(predicted[~known]))
        alone = labelled_share(truth)
    figures = {"estimate": result.value, "low": result.low, "high": result.high, "labels_only": alone}
    return share.model_copy(update=figures)


def _headline(shares: Share) -> str:
    rows = f"{shares.items:,} items, of which {shares.labelled:,} have labels"
    if shares.options:
        return f"Each option's share is estimated from {rows}."
    return (
        f"The true share of Yes is about {shares.estimate:.1%} (95% interval {shares.low:.1%} to {shares.high:.1%}), "
        f"where the judge says {shares.raw:.1%}. That is from {rows}."
    )


def _sample_notes(shares: Share) -> list[str]:
    if shares.labelled == shares.items:
        return ["Every row has a label, so the judge adds nothing."]
    if shares.labelled < _FEW_LABELS:
        return [f"The estimate is from the {shares.labelled} labels alone. The judge narrows it from {_FEW_LABELS} up."]
    return []


def _require_random_sample(judged: _Judged, unlabelled: Bools, name: str) -> None:
    if not unlabelled.any():
        return
    sample = judged.probabilities[judged.labels >= 0]
    rest = judged.probabilities[unlabelled]
    tests = scipy.stats.ks_2samp(sample, rest, method="asymp")
    if tests.pvalue.min() * len(tests.pvalue) < _UNLIKE:
        raise DataError(
            f"The labelled rows of {name} do not look like a random sample: the judge scores them unlike the others. "
            "An estimate from them would be wrong. Label rows that are drawn at random, and clear the other labels."
        )
