"""Moving a calibration's offset to a new domain, from unlabelled items and their share of Yes."""

from dataclasses import replace
from functools import partial

from nasa.backends.base import Backend, Capability
from nasa.core.items import data_hash
from nasa.core.progress import Progress
from nasa.delta.file import Delta
from nasa.delta.manifest import Manifest, Recentred, Training
from nasa.methods.calibrate import Calibrate
from nasa.methods.registry import AlignOptions
from nasa.prompting.prompts import truncation_warnings
from nasa.reports.alignment import AlignReport, Rows, Side, align_report
from nasa.reports.evaluation import evaluation
from nasa.stats.calibration import Calibration, recentre_calibration
from nasa.workflows.align.plan import RecentrePlan
from nasa.workflows.evaluate import compare_on_unseen
from nasa.workflows.predictor import Predictor

_BUDGET_DROPPED = "The delta's error budget was set on other data and cannot be promised here, so it is left out."


def recentre(
    model: Predictor, plan: RecentrePlan, options: AlignOptions, progress: Progress
) -> tuple[Delta, AlignReport]:
    """The base's threshold is recentred too, so that it stays a fair rival."""
    assert options.yes_share is not None
    backend, parent = model.untuned, model.delta
    old = parent.manifest if parent else _untuned(backend)
    examples = backend.examples([replace(item, label=None) for item in plan.data.items])
    nas = plan.test is None and Capability.NAS in backend.capabilities
    base = tuned = backend.predict(
        examples.prompts, nas=nas, tick=partial(progress, "Reading the new items with the base")
    )
    if old.heads:
        tick = partial(progress, "Reading the new items with the delta")
        tuned = model.backend.predict(examples.prompts, nas=nas, tick=tick)
    changes = {
        "calibration": recentre_calibration(old.calibration, tuned.logit, options.yes_share),
        "base_calibration": recentre_calibration(old.base_calibration, base.logit, options.yes_share),
        "dtype": backend.dtype,
        "recentred": Recentred(
            parent=parent.id if parent else None,
            data=plan.data.name,
            data_hash=data_hash(examples.items),
            items=len(examples),
        ),
    }
    delta = Delta.create(old.model_copy(update=changes), parent.tensors if parent else {})
    if plan.test:
        result = compare_on_unseen(backend, delta, plan.test, options.seed, progress)
    else:
        result = evaluation(examples.items, base, tuned, delta, repeats=0, seed=options.seed)
    rows = Rows(train=0, validation=len(examples), budget=0, test=result.items if plan.test else 0, probing=0)
    warnings = [*plan.data.warnings, *([_BUDGET_DROPPED] if old.calibration.budget else [])]
    warnings += truncation_warnings(prompt.cut for prompt in examples.prompts)
    lean: Side = "yes" if old.calibration.offset > delta.manifest.calibration.offset else "no"
    return delta, align_report(delta, result, rows=rows, lean=lean, select=None, steps=(), warnings=warnings)


def _untuned(backend: Backend) -> Manifest:
    return Manifest(
        base=backend.origin,
        template=backend.template,
        heads=(),
        calibration=Calibration(),
        base_calibration=Calibration(),
        dtype=backend.dtype,
        training=Training(
            method=Calibrate.name,
            options={},
            data="",
            data_hash=data_hash([]),
            train_rows=0,
            validation_rows=0,
            row_hashes=(),
        ),
    )
