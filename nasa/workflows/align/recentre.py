"""Moving a calibration's offset to a new domain, from unlabelled items and their share of Yes."""

from dataclasses import replace
from functools import partial

from nasa.backends.local.backend import describe_base, edits_of
from nasa.backends.local.edits import BASE
from nasa.backends.local.engine import Engine
from nasa.core.items import data_hash
from nasa.core.options import AlignOptions
from nasa.core.progress import Progress
from nasa.delta.file import Delta
from nasa.delta.manifest import Manifest, Recentred, Training
from nasa.prompting.examples import Examples
from nasa.prompting.prompts import Prompter, cut_warnings
from nasa.reports.alignment import AlignReport, Rows, Side, align_report
from nasa.reports.evaluation import evaluation
from nasa.stats.calibration import Calibration, recentre_calibration
from nasa.workflows.align.plan import Recentring
from nasa.workflows.evaluate import Trial

_BUDGET_DROPPED = "The delta's error budget was set on other data and cannot be promised here, so it is left out."


def recentre(
    engine: Engine,
    prompter: Prompter,
    parent: Delta | None,
    plan: Recentring,
    options: AlignOptions,
    progress: Progress,
) -> tuple[Delta, AlignReport]:
    """The base's threshold is recentred too, so that it stays a fair rival."""
    assert options.yes_share is not None
    old = parent.manifest if parent else _untuned(engine, prompter)
    examples = Examples.of([replace(item, label=None) for item in plan.data.items], prompter)
    read = partial(engine.read, examples.prompts, nas=plan.test is None)
    base = tuned = read(BASE, tick=partial(progress, "Reading the new items with the base"))
    if parent and old.heads:
        tuned = read(edits_of(parent, engine), tick=partial(progress, "Reading the new items with the delta"))
    changes = {
        "calibration": recentre_calibration(old.calibration, tuned.logit, options.yes_share),
        "base_calibration": recentre_calibration(old.base_calibration, base.logit, options.yes_share),
        "dtype": engine.loaded.dtype_name,
        "recentred": Recentred(
            parent=parent.id if parent else None,
            data=plan.data.name,
            data_hash=data_hash(examples.items),
            items=len(examples),
        ),
    }
    delta = Delta.create(old.model_copy(update=changes), parent.tensors if parent else {})
    if plan.test:
        result = Trial.of_unseen(plan.test, delta, prompter).run(engine, delta, options.seed, progress)
    else:
        result = evaluation(examples.items, base, tuned, delta, repeats=0, seed=options.seed)
    rows = Rows(train=0, validation=len(examples), budget=0, test=result.items if plan.test else 0, probing=0)
    warnings = [*plan.data.warnings, *([_BUDGET_DROPPED] if old.calibration.budget else [])]
    warnings += cut_warnings(prompt.cut for prompt in examples.prompts)
    lean: Side = "yes" if old.calibration.offset > delta.manifest.calibration.offset else "no"
    return delta, align_report(delta, result, rows=rows, lean=lean, select=None, steps=(), warnings=warnings)


def _untuned(engine: Engine, prompter: Prompter) -> Manifest:
    return Manifest(
        base=describe_base(engine),
        template=prompter.template,
        heads=(),
        calibration=Calibration(),
        base_calibration=Calibration(),
        dtype=engine.loaded.dtype_name,
        training=Training(
            method="calibrate",
            options={},
            data="",
            data_hash=data_hash([]),
            train_rows=0,
            validation_rows=0,
            row_hashes=(),
        ),
    )
