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
_NO_TRAINING = Training(
    method=Calibrate.name, options={}, data="", data_hash=data_hash([]), train_rows=0, validation_rows=0, row_hashes=()
)


def recentre(
    model: Predictor, plan: RecentrePlan, options: AlignOptions, progress: Progress
) -> tuple[Delta, AlignReport]:
    """Refit the delta's offset. The base's threshold is recentred too, so that it stays a fair baseline."""
    assert options.yes_share is not None
    backend, parent = model.untuned, model.delta
    old = parent.manifest if parent else _untuned_manifest(backend)
    items = [replace(item, label=None) for item in plan.data.items]
    prompts = backend.encode(items)
    nas = plan.test is None and Capability.NAS in backend.capabilities
    tick = partial(progress, "Reading the new items with the base")
    base = tuned = backend.predict(prompts, nas=nas, tick=tick)
    if old.heads:
        tick = partial(progress, "Reading the new items with the delta")
        tuned = model.backend.predict(prompts, nas=nas, tick=tick)
    record = Recentred(parent=model.delta_id, data=plan.data.name, data_hash=data_hash(items), items=len(items))
    changes = {
        "calibration": recentre_calibration(old.calibration, tuned.logit, options.yes_share),
        "base_calibration": recentre_calibration(old.base_calibration, base.logit, options.yes_share),
        "dtype": backend.dtype,
        "recentred": record,
    }
    delta = Delta.create(old.model_copy(update=changes), parent.tensors if parent else {})
    if plan.test:
        result = compare_on_unseen(backend, delta, plan.test, options.seed, progress)
    else:
        result = evaluation(items, base, tuned, delta, repeats=0, seed=options.seed)
    rows = Rows(train=0, validation=len(items), budget=0, test=result.items if plan.test else 0, probing=0)
    warnings = [*plan.data.warnings, *([_BUDGET_DROPPED] if old.calibration.budget else [])]
    warnings += truncation_warnings(prompt.cut for prompt in prompts)
    side: Side = "yes" if old.calibration.offset > delta.manifest.calibration.offset else "no"
    return delta, align_report(delta, result, rows=rows, lean=side, select=None, steps=(), warnings=warnings)


def _untuned_manifest(backend: Backend) -> Manifest:
    return Manifest(
        base=backend.origin,
        template=backend.template,
        heads=(),
        calibration=Calibration(),
        base_calibration=Calibration(),
        dtype=backend.dtype,
        training=_NO_TRAINING,
    )
