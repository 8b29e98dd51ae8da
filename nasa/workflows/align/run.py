"""The `align` workflow: plan the rows, let a method fit a delta, set its error budget, and test it."""

import os
from functools import partial
from pathlib import Path

from nasa.backends.base import Backend, Capability
from nasa.core.files import FilePath, check_writable
from nasa.core.items import data_hash
from nasa.core.progress import Progress
from nasa.data.dataset import Data
from nasa.data.splits import Splits
from nasa.delta.file import Delta, write_delta
from nasa.delta.manifest import Manifest, Training
from nasa.methods.base import FitInput
from nasa.methods.registry import METHODS, AlignOptions
from nasa.prompting.examples import Examples
from nasa.prompting.prompts import truncation_warnings
from nasa.reports.alignment import AlignReport, Rows, align_report
from nasa.stats.budget import fit_budget
from nasa.stats.calibration import Calibration
from nasa.stats.metrics import bias_sign
from nasa.workflows.align.plan import FitPlan, RecentrePlan, plan
from nasa.workflows.align.recentre import recentre
from nasa.workflows.evaluate import compare
from nasa.workflows.source import Loadable


def align(
    source: Loadable,
    data: Data,
    options: AlignOptions,
    progress: Progress,
    *,
    test: Data,
    harm_data: Data,
    out: FilePath,
    journal: FilePath | None = None,
) -> AlignReport:
    check_writable(Path(out))
    rows = plan(data, test, harm_data, options, from_delta=source.delta is not None)
    if isinstance(rows, RecentrePlan):
        delta, report = recentre(source.load(progress), rows, options, progress)
    else:
        backend = source.load(progress, METHODS[options.method].needs).backend
        delta, report = _fit(backend, rows, options, Path(journal) if journal else None, progress)
    write_delta(delta, Path(out))
    return report.model_copy(update={"path": os.fspath(out)})


def _fit(
    backend: Backend, rows: FitPlan, options: AlignOptions, journal: Path | None, progress: Progress
) -> tuple[Delta, AlignReport]:
    method, splits, training = METHODS[options.method], rows.splits, _training_record(rows.splits, options)
    train, validation = backend.examples(splits.train), backend.examples(splits.validation)
    budget, test = backend.examples(splits.budget), backend.examples(splits.test)
    tick = partial(progress, "Measuring the bias")
    base = backend.predict(validation.prompts, nas=Capability.NAS in method.needs, tick=tick)
    inputs = FitInput(backend, train, validation, base, options, training, rows.harm_questions, journal, progress)
    fitted, threshold = method.fit(inputs), inputs.calibrate(base.logit)

    with_budget = partial(_with_budget, budget, options, progress)
    base_calibration = calibration = with_budget(backend, threshold)
    if fitted.tensors or fitted.calibration != threshold:
        calibration = with_budget(backend.with_tensors(fitted.tensors), fitted.calibration)
    manifest = Manifest(
        base=backend.origin,
        template=backend.template,
        heads=fitted.heads,
        calibration=calibration,
        base_calibration=base_calibration,
        dtype=backend.dtype,
        training=training,
        harm=fitted.harm,
    )
    delta = Delta.create(manifest, fitted.tensors)
    truncations = truncation_warnings(prompt.cut for prompt in (*train.prompts, *validation.prompts))
    sizes = {"train": len(train), "validation": len(validation), "budget": len(budget), "test": len(test)}
    return delta, align_report(
        delta,
        compare(backend, delta, test, splits.repeats, options.seed, progress),
        rows=Rows(**sizes, probing=fitted.probing_items),
        lean="no" if bias_sign(base.logit, validation.labels) > 0 else "yes",
        select=fitted.select,
        steps=fitted.steps,
        warnings=(*splits.warnings, *(f"In tuning, {cut}" for cut in truncations), *fitted.warnings),
    )


def _with_budget(
    rows: Examples, options: AlignOptions, progress: Progress, backend: Backend, calibration: Calibration
) -> Calibration:
    """Add the thresholds that keep the error budget in `options`, if it has one."""
    if not rows:
        return calibration
    logit = backend.predict(rows.prompts, tick=partial(progress, "Setting thresholds")).logit
    neutral = -calibration.offset / calibration.slope
    budget = fit_budget(logit, rows.labels, neutral, options.max_false_accept, options.max_false_reject)
    return calibration.model_copy(update={"budget": budget})


def _training_record(splits: Splits, options: AlignOptions) -> Training:
    return Training(
        method=options.method,
        # `encoding` is left out on purpose: these options are hashed into the identity of stored tuning journals.
        options=options.model_dump(mode="json", exclude={"encoding"}),
        data=splits.name,
        data_hash=data_hash(splits.train + splits.validation),
        train_rows=len(splits.train),
        validation_rows=len(splits.validation),
        row_hashes=tuple(sorted(splits.seen)),
    )
