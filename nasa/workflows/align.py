"""The `align` workflow: plan the rows, read the pool, let the method fit, add the guard and the error budget, test the
result, and write it."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nasa.backends.exported import with_probe_scores
from nasa.checkpoints.locations import model_files
from nasa.core.arrays import Bools
from nasa.core.errors import DataError, UnusableError
from nasa.core.files import FilePath, check_writable, require_apart
from nasa.core.items import Item, data_hash, group_keys, item_hash, row_keys
from nasa.core.options import parse
from nasa.core.runs import Progress, one_run
from nasa.core.text import option
from nasa.data.builtin import short_answer_items
from nasa.data.dataset import Data, Dataset, load_dataset
from nasa.data.splits import Splits, unseen_test_items
from nasa.delta.file import Delta, write_delta
from nasa.delta.manifest import Manifest, Rates, Recipe, Shape, Training
from nasa.delta.readout import Guard, guard_site
from nasa.methods.base import Calibrate, FitInput, fit_threshold
from nasa.methods.registry import METHODS, AlignOptions
from nasa.predictor import Predictor, join
from nasa.reports.alignment import PolicyReport, Rows
from nasa.reports.results import AnyAlignReport, AnyEvaluation
from nasa.reports.warnings import delta_warnings, judge_notes, label_notes, with_remarks
from nasa.stats.bootstrap import assign_folds
from nasa.tasks import TASKS, Task, chunks_for
from nasa.tasks.base import Evidence, Fitted, Measured, Pool, Trial
from nasa.workflows.examples import take_examples, with_examples
from nasa.workflows.guard import fit_guard, guard_from_sample, guard_needs
from nasa.workflows.like import by_recipe, compare_with_old
from nasa.workflows.measure import evaluation_of
from nasa.workflows.revise import (
    change_policy,
    changes_only_policy,
    labelled_rows,
    report_fields,
    require_probabilities,
    revise,
    with_budget,
)
from nasa.workflows.sampling import shuffled
from nasa.workflows.source import ModelSource
from nasa.workflows.transfer import left_out_domains, wording_rival

MAX_HARM_QUESTIONS = 200
_MAX_UNLABELLED = 500
_CLEAR_MARGIN = 3
"""The standard errors by which a read-out must beat the base on a sample, for the sample to be enough."""
_BY_WORDING = (
    "The labels can be told almost as well from the wording of the {} alone, so the figure may not hold for text from "
    "another source."
)
_NOT_OF_RECIPE = {"limit", "encoding", "recentre", "keep_unusable", "recipe_only"}
"""The options that are about one file or one run."""
_NOT_OF_TUNING = {
    "abstain_share",
    "encoding",
    "examples",
    "keep_unusable",
    "labels",
    "recipe_only",
    "rows",
    "out_of_domain",
    "time_limit",
    "tuning_tokens",
    "type",
    "choices",
    "orders",
    "max_error",
}


def align(
    source: ModelSource,
    data: Data,
    options: AlignOptions,
    progress: Progress,
    *,
    test: Data,
    harm_data: Data,
    out: FilePath,
    journal: FilePath | None = None,
) -> AnyAlignReport | PolicyReport:
    check_writable(Path(out))
    old = source.like
    if old and old.parsed_delta:
        options = by_recipe(options, old.parsed_delta.manifest)
    inputs = {"data": data, "test": test, "harm_data": harm_data, "the model": model_files(source.model)}
    require_apart({"out": out, "journal": journal}, inputs | {"like": old and old.delta})
    parent = source.parsed_delta
    if parent and changes_only_policy(parent, options, has_rows=data is not None or test is not None):
        return change_policy(parent, options, out)

    dataset, task = source.read(data, options, "tune")
    if task.name != options.type:  # items in memory bring their own type
        options = parse(AlignOptions, options.model_dump(exclude_unset=True) | {"type": task.name})
    held_out = source.test_set(test, options)
    if parent or options.recentre:
        delta, report = revise(source, dataset, held_out, options, progress)
    else:
        fit = partial(fit_delta, data=dataset, test=held_out, options=options, progress=progress, harm_data=harm_data)
        delta, report, measured = fit(source, journal=journal)
        if old and not options.recipe_only:
            like = compare_with_old(old, measured, lambda base: fit(base, journal=None)[2], options.seed, progress)
            warnings = [like.summary] * (like.rivals is None)
            report = with_remarks(report.model_copy(update={"like": like}), warnings=warnings)
    delta, report = accept(delta, with_remarks(report, dataset.notes + (held_out.notes if held_out else ())), options)
    write_delta(delta, Path(out))
    return report.model_copy(update={"path": os.fspath(out)})


@one_run()
def fit_delta(
    source: ModelSource,
    data: Dataset,
    test: Dataset | None,
    options: AlignOptions,
    progress: Progress,
    harm_data: Data,
    journal: FilePath | None,
) -> tuple[Delta, AnyAlignReport, Measured]:
    task = TASKS[data.type]
    method = METHODS[options.method]
    shown, labelled = take_examples(labelled_rows(data), options.examples, options.seed)
    if shown and test:
        test = replace(test, items=unseen_test_items(test, row_keys(shown), "test"))
    splits = task.pool.split(labelled, test, options, method.reads)
    harm_questions = _harm_questions(harm_data, options.encoding)

    base = source.load(progress, method.needs | guard_needs(options))
    if shown:
        base = Predictor(base.backend.with_template(with_examples(base.backend.template, shown)))
    require_probabilities(backend := base.backend)
    test_rows = chunks_for(base, splits.test, options.orders)
    budget_rows = test_rows.like(splits.budget)
    unlabelled = test_rows.like(_worth_a_label(data, options.seed) if task.pool.revisable else ())
    pool = task.pool(test_rows, splits, options, progress)
    start = time.monotonic()
    pool.read(method.reads, method.needs)
    pool.seconds = time.monotonic() - start

    training = _training_record(splits, options)
    path = Path(journal) if journal else None
    inputs = FitInput(backend, pool, pool.train, pool.validation, options, training, harm_questions, path, progress)
    fitted = method.fit(inputs)
    if pool.is_sample and not _clearly_beats_base(pool, fitted):
        pool.widen()
        fitted = method.fit(inputs)

    guard, flags = _guard(pool, fitted)
    delta = Delta.create(_manifest(pool, training, fitted, data, shown), fitted.tensors, fitted.readout, guard)
    delta, evidence = with_budget(backend, with_probe_scores(backend, delta), budget_rows, options, progress)

    cross_validated = pool.testing == "cross_validation" and fitted.refit is not None
    if cross_validated:
        calibrated = _cross_validate(pool, partial(fit_threshold, pool))
        measured = pool.measured(calibrated, _cross_validate(pool, fitted.refit), flags, delta.manifest.out_of_domain)
        evidence = Evidence(p_value=fitted.p_value)
    else:
        measured = task.metrics.compare(Predictor(backend, delta), test_rows, progress)
        evidence = evidence._replace(labelled=None if splits.testing == "file" else len(labelled.items))
    result = evaluation_of(
        measured, delta, options.seed, evidence, repeats=splits.repeats, cross_validated=cross_validated
    )
    result = with_remarks(result, warnings=test_rows.warnings)
    wording = wording_rival(task.metrics, pool, measured.items, result)
    cautions = [_BY_WORDING.format(wording.field)] if wording and wording.is_close else []
    result = result.model_copy(update={"summary": " ".join([result.summary, *cautions, *judge_notes(test or data)])})

    used = delta.manifest.training
    rows = Rows(
        train=used.train_rows,
        validation=used.validation_rows,
        budget=len(splits.budget),
        test=result.items,
        probing=fitted.probing_items,
    )
    fitted = replace(fitted, trials=[_as_evaluated(trial, task, result, len(pool.base)) for trial in fitted.trials])
    left_out = left_out_domains(pool, fitted)
    shared = report_fields(delta, result)
    report = pool.report(delta, fitted, unlabelled, rows=rows, wording=wording, left_out=left_out, **shared)
    notes = (*label_notes(replace(data, is_judged=False)), *fitted.notes)
    if shown:
        notes += (f"{len(shown)} rows are worked examples in the prompt, so their text is in the delta.",)
    return delta, with_remarks(report, notes, (*splits.warnings, *pool.warnings, *fitted.warnings)), measured


def accept(delta: Delta, report: AnyAlignReport, options: AlignOptions) -> tuple[Delta, AnyAlignReport]:
    """Refuse a result that chance explains, or record in the delta how its test went. That leaves its id as it is."""
    result = report.evaluation
    if report.usable is False and not options.keep_unusable:
        raise UnusableError(
            f"No delta was written. {result.summary} {option('keep_unusable')} writes it all the same.", report
        )
    served = result.aligned_calibrated
    rates = Rates(
        items=result.items,
        yes=getattr(served, "yes_rate", None),
        abstained=1 - served.coverage,
        out_of_domain=None if result.out_of_domain is None else result.out_of_domain / result.items,
        accuracy=served.accuracy,
    )
    stale = delta_warnings(delta.manifest)
    delta = delta.revised(
        at_fitting=rates, unusable=delta.manifest.unusable if report.usable is None else not report.usable
    )
    warnings = (*(warning for warning in report.warnings if warning not in stale), *delta_warnings(delta.manifest))
    return delta, report.model_copy(update={"warnings": warnings})


def _cross_validate(pool: Pool, refit: Any) -> Any:
    """Repeat a whole fit, with its choices and its calibration, once without each fold, and decide on that fold."""
    folds = assign_folds(group_keys(pool.items), pool.labels, pool.options.seed)
    fits = {fold: refit(np.flatnonzero(folds != fold)) for fold in np.unique(folds)}
    folds = folds[: min(len(fitted.scores) for fitted in fits.values())]
    return join([(rows := np.flatnonzero(folds == fold), pool.decide(fits[fold], rows)) for fold in np.unique(folds)])


def _clearly_beats_base(pool: Pool, fitted: Fitted) -> bool:
    rows = np.arange(len(pool.base))
    gains = np.subtract(*pool.draws([fitted, fit_threshold(pool, rows)], rows))
    return bool(gains[0] > _CLEAR_MARGIN * gains.std())


def _as_evaluated(trial: Trial, task: Task, result: AnyEvaluation, base_rows: int) -> Trial:
    """Give a candidate that the evaluation measured the evaluation's figure, so that one verifier has one."""
    if trial.kept:
        return trial._replace(figure=task.metrics.figure_of(result, "aligned_calibrated"), rows=result.items)
    if trial.method == Calibrate.name:
        rows = base_rows if result.cross_validated else result.items
        return trial._replace(figure=task.metrics.figure_of(result, "calibrated"), rows=rows)
    return trial


def _guard(pool: Pool, fitted: Fitted) -> tuple[Guard | None, Bools | None]:
    """Fit the guard, from the pool's head outputs where the delta leaves those as they are. Then flag the pool too."""
    backend = pool.backend
    if pool.heads is None or fitted.tensors:
        items = (pool.validation + pool.train).items
        return guard_from_sample(
            backend.with_tensors(fitted.tensors), items, fitted.readout, pool.options.seed, pool.progress
        ), None
    site = guard_site(backend.layer_count, fitted.readout)
    return fit_guard(pool.items, pool.heads[site], site.layers, pool.options.seed)


def _manifest(pool: Pool, training: Training, fitted: Fitted, data: Dataset, shown: Sequence[Item]) -> Manifest:
    backend = pool.backend
    splits = pool.splits
    options = pool.options
    seen = splits.seen | row_keys([*shown, *pool.items[: fitted.size]])
    record: dict[str, object] = {"method": fitted.method or training.method, "row_hashes": tuple(sorted(seen))}
    if 0 < len(splits.validation) < fitted.size:  # it was fitted on the whole pool, with no rows kept for validation
        record |= {"train_rows": fitted.size, "validation_rows": 0, "data_hash": data_hash(pool.items)}
    threshold = fit_threshold(pool, np.arange(max(fitted.size, len(splits.validation))))
    # A job's file may bring options of its own, from its upload.
    recipe = options.model_dump(mode="json", exclude=_NOT_OF_RECIPE, exclude_none=True) | dict(data.reading)
    return Manifest(
        **pool.manifest_fields(fitted, threshold.calibration),
        base=backend.origin,
        template=backend.template,
        heads=fitted.heads,
        out_of_domain=options.out_of_domain or METHODS[training.method].out_of_domain,
        dtype=backend.dtype,
        reason=backend.reason,
        training=training.model_copy(update=record),
        harm=fitted.harm,
        recipe=Recipe(options=recipe, columns=data.columns, truncate=backend.truncate),
        shape=Shape.of(map(backend.template.values, (*splits.train, *splits.validation, *pool.items))),
    )


def _training_record(splits: Splits, options: AlignOptions) -> Training:
    # Where heads can be tuned, the options identify stored journals, so those that cannot change it are left out.
    shown: dict[str, Any] = {"exclude": _NOT_OF_TUNING} if splits.validation else {"exclude_defaults": True}
    return Training(
        method=options.method,
        options=options.model_dump(mode="json", **shown),
        data=splits.name,
        data_hash=data_hash(splits.train + splits.validation),
        train_rows=len(splits.train),
        validation_rows=len(splits.validation),
        # A journal is known by the rows' groups. The delta stores the rows' own keys in their place.
        row_hashes=tuple(sorted(set(group_keys(splits.train + splits.validation + splits.budget)))),
    )


def _worth_a_label(data: Dataset, seed: int) -> list[Item]:
    """Sample the unlabelled items that are worth a label: one of each group, and no copy of a labelled one.

    Where every labelled item has a candidate, an item without one is an open question, which has no yes/no label.
    """
    labelled = [item for item in data.items if item.label is not None]
    known = set(map(item_hash, labelled))
    verifying = all(item.candidate for item in labelled)
    fresh = [one for one in data.items if item_hash(one) not in known and (one.candidate or not verifying)]
    return shuffled(dict(zip(group_keys(fresh), fresh, strict=True)).values(), seed)[:_MAX_UNLABELLED]


def _harm_questions(data: Data, encoding: str | None) -> tuple[Item, ...]:
    if data is None:
        return tuple(short_answer_items())
    dataset = load_dataset(data, MAX_HARM_QUESTIONS, encoding=encoding)
    questions = tuple(item for item in dataset.items if item.references and item.label is not False)
    if not questions:
        raise DataError(f'The harm check needs rows with a "question" and its "answer", and {dataset.name} has none.')
    return questions[:MAX_HARM_QUESTIONS]
