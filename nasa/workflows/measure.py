"""The workflows that run a model over data and change nothing: `decide`, `score` and `evaluate`."""

from collections.abc import Collection, Iterable, Sequence
from functools import partial

import numpy as np

from nasa.core.errors import OptionError
from nasa.core.items import Item, data_hash, unseen
from nasa.core.options import DataOptions, ScoreOptions
from nasa.core.runs import Progress, one_run, skip_weight_packing
from nasa.core.template import template_hash
from nasa.data.dataset import Data, Dataset
from nasa.data.splits import unseen_test_items
from nasa.data.streams import RowStream
from nasa.delta.file import Delta, seen_rows
from nasa.predictor import Predictor, causes_of
from nasa.prompting.prompts import truncation_warnings
from nasa.reports.answers import AnyAnswer, Decisions
from nasa.reports.results import AnyEvaluation, AnyScoreReport
from nasa.reports.rows import offer_decisions
from nasa.reports.warnings import (
    bound_warnings,
    delta_warnings,
    domain_warnings,
    judge_notes,
    label_notes,
    label_warnings,
    repeat_warnings,
    require_measured,
    with_remarks,
)
from nasa.tasks import TASKS, chunks_for
from nasa.tasks.base import Evidence, Measured
from nasa.tasks.choice import require_options
from nasa.workflows.fallback import cascade_of
from nasa.workflows.source import ModelSource


@one_run()
def decide(source: ModelSource, data: Data, options: DataOptions, progress: Progress) -> Decisions:
    """Answer each item, in order. The items may be of several types."""
    dataset = source.dataset(data, options)
    model = load_to_decide(source, dataset.items, progress)
    chunks = chunks_for(model, dataset.items, options.orders)
    answers = model.answer_all(chunks, partial(progress, "Deciding"))
    return summarise_answers(model, answers, [dataset], chunks.cuts).model_copy(update={"answers": tuple(answers)})


def load_to_decide(source: ModelSource, items: Iterable[Item], progress: Progress) -> Predictor:
    with skip_weight_packing(sum(2 * len(item.options) or 1 for item in items)):
        return source.load(progress)


def summarise_answers(
    model: Predictor, answers: Collection[AnyAnswer], files: Sequence[Dataset | RowStream], cuts: list[int]
) -> Decisions:
    """Return the result of deciding some files, without the answers themselves. Refuse a run that got none."""
    require_measured(*causes_of(answers), max_share=1)
    return Decisions(
        model=model.backend.name,
        delta=model.delta_id,
        answers=(),
        endpoint=model.endpoint_use(answers),
        notes=(*(note for file in files for note in file.notes), *model.notes),
        warnings=(
            *model.answer_warnings(answers),
            *(warning for file in files for warning in file.warnings),
            *truncation_warnings(cuts),
        ),
    )


@one_run()
def score(source: ModelSource, data: Data, options: ScoreOptions, progress: Progress) -> AnyScoreReport:
    """Measure a model by the metrics of the data's type."""
    dataset, task = source.read(data, options)
    model = source.load(progress)
    chunks = chunks_for(model, dataset.items, options.orders)
    seen = seen_rows(model.delta)
    repeats = np.array([bool(seen) and not unseen([item], seen) for item in dataset.items])
    report = task.metrics.score(
        model,
        chunks,
        repeats,
        options,
        progress,
        model=model.backend.name,
        fingerprint=model.backend.origin.fingerprint,
        delta=model.delta_id,
        dtype=model.backend.dtype,
        template=model.backend.template,
        data=dataset.name,
        data_hash=data_hash(dataset.items),
        template_hash=template_hash(model.backend.template),
        items=len(dataset.items),
    )
    notes = (*dataset.notes, *label_notes(dataset), *model.notes)
    return with_remarks(report, notes, (*model.warnings, *dataset.warnings, *chunks.warnings, *label_warnings(dataset)))


@one_run()
def evaluate(source: ModelSource, data: Data, options: DataOptions, progress: Progress) -> AnyEvaluation:
    """Compare a delta with its base, on the items that repeat no question which the delta was made from."""
    if (delta := source.parsed_delta) is None:
        raise OptionError("There is no delta to evaluate. Name one, or score the base.")
    dataset, task = source.read(data, options)
    items = unseen_test_items(dataset, seen_rows(delta), "evaluate")
    require_options(delta.manifest.question.values, items, dataset.name)
    model = source.load(progress)
    chunks = chunks_for(model, items, options.orders)
    measured = task.metrics.compare(model, chunks, progress)
    assert model.delta
    result = evaluation_of(measured, model.delta, options.seed, repeats=len(dataset.items) - len(items))
    if model.backend.is_export and (delta.readout or delta.tensors):
        summary = "The endpoint runs the export and not its base, so every figure here is the export's own."
        result = result.model_copy(update={"verdict": "unmeasured", "summary": summary, "rows_needed": None})
    if cascade := cascade_of(model, chunks, options.seed, progress):
        result = result.model_copy(update={"cascade": cascade, "summary": f"{cascade.summary} {result.summary}"})
    return with_remarks(
        result,
        (*dataset.notes, *judge_notes(dataset), *model.notes),
        model.warnings + dataset.warnings + chunks.warnings,
    )


def evaluation_of(
    measured: Measured,
    delta: Delta,
    seed: int,
    evidence: Evidence = Evidence(),  # noqa: B008
    *,
    repeats: int = 0,
    cross_validated: bool = False,
) -> AnyEvaluation:
    """Judge the treatments. `repeats` is the number of test items that were left out as leakage."""
    offer_decisions(measured.items, measured.treatments["aligned_calibrated"], has_confidence=True)
    manifest = delta.manifest
    result = TASKS[manifest.question.type].metrics.evaluation(
        measured,
        delta,
        evidence,
        seed,
        model=manifest.base.model,
        delta=delta.id,
        repeats=repeats,
        cross_validated=cross_validated,
        out_of_domain=None if measured.flags is None else measured.flags.sum(),
        endpoint=measured.endpoint,
    )
    warnings = (
        *repeat_warnings(repeats),
        *delta_warnings(manifest),
        *domain_warnings(measured.flags, manifest.out_of_domain),
        *bound_warnings(measured.endpoint, len(measured.items)),
    )
    return with_remarks(result, warnings=warnings)
