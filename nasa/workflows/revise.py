"""Changing a delta without fitting it again: a new offset and guard, a new error budget, or a new policy."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from nasa.backends.base import Backend
from nasa.core.errors import DataError, OptionError
from nasa.core.files import FilePath
from nasa.core.items import TaskName, data_hash, row_keys, unseen
from nasa.core.options import FitOptions, parse
from nasa.core.runs import Progress, one_run
from nasa.core.text import option
from nasa.data.dataset import Dataset, require_both_labels
from nasa.data.splits import Splits, split, unseen_test_items
from nasa.delta.file import Delta, seen_rows, write_delta
from nasa.delta.manifest import Manifest, Recentred, Shape, Training
from nasa.methods.base import Calibrate
from nasa.methods.registry import METHODS, AlignOptions
from nasa.predictor import Chunks, Predictor
from nasa.reports.alignment import AlignReport, PolicyReport, Rows
from nasa.reports.evaluation import Evaluation
from nasa.reports.formatting import POLICIES
from nasa.reports.results import AnyAlignReport, AnyEvaluation
from nasa.reports.warnings import delta_warnings, with_remarks
from nasa.stats.calibration import Calibration, abstaining, recentre_calibration
from nasa.tasks import TASKS, chunks_for
from nasa.tasks.base import Evidence
from nasa.tasks.predicate import budget_needs, run_with_base
from nasa.workflows.guard import guard_from_sample, guard_needs
from nasa.workflows.measure import evaluation_of
from nasa.workflows.source import ModelSource

BUDGETS = ("max_false_accept", "max_false_reject", "max_error")
_MIN_ROWS = 20
_BUDGET_DROPPED = "The delta's error budget was set on other data and cannot be promised here, so it is left out."
_NEEDS_ROWS = f"To set {{}}, give at least {_MIN_ROWS} rows that the delta was not made from. They need no labels."
_UNMEASURED = (
    "No labels showed whether the delta can judge these items, and it now answers them with confidence. Label some of "
    "them, or give rows to test on."
)


@one_run()
def revise(
    source: ModelSource, data: Dataset, test: Dataset | None, options: AlignOptions, progress: Progress
) -> tuple[Delta, AnyAlignReport]:
    """Revise the source's delta, or recentre a base. The labels of `data` are used only for a budget or a test."""
    task = TASKS[data.type]
    _require_revisable(data.type)
    options = _inherit_error_budget(options, source.parsed_delta)
    revises = options.recentre or options.out_of_domain or budget_needs(options) or options.abstain_share is not None
    if options.examples or not revises:
        raise OptionError(
            "A delta cannot be tuned further. Align its base without it, recentre it, or give it a new error budget."
        )
    if options.abstain_share and data.builtin:
        raise DataError(_NEEDS_ROWS.format(option("abstain_share")))
    data, splits, test = _plan(data, test, source.parsed_delta, options)

    model = source.load(progress, guard_needs(options), answering=False)
    if model.backend.is_export:
        raise OptionError("A delta cannot be revised through its export. Revise it on its base, and export it again.")
    require_probabilities(base := model.untuned)
    parent = model.delta or _empty_delta(base)
    chunks = chunks_for(model, [replace(item, label=None) for item in data.items], None)
    budget_rows = chunks.like(splits.budget if splits else ())
    guard = parent.guard
    if options.recentre or guard is None:
        guard = guard_from_sample(model.backend, chunks.items, parent.readout, options.seed, progress)
    default = model.policy if parent.guard else METHODS.get(parent.manifest.training.method, Calibrate).out_of_domain
    delta = replace(parent, guard=guard).revised(out_of_domain=options.out_of_domain or default)
    if options.out_of_domain:
        delta = delta.with_options(out_of_domain=options.out_of_domain)
    if options.recentre:
        delta = _recentred(model, delta, chunks, data.name, options, progress)
    if options.abstain_share is not None or (options.recentre and model.calibration.min_confidence):
        delta = _with_abstain_share(model, delta, chunks, options, progress)
    if splits:
        delta = delta.having_seen(splits.seen).revised(dtype=base.dtype, chunk=base.chunk)
    delta, evidence = with_budget(base, delta, budget_rows, options, progress)

    tested = chunks.like(unseen_test_items(test, seen_rows(delta), "evaluate")) if test else chunks
    revised = Predictor(base, delta)
    revised.require_precision()
    repeats = len(test.items) - len(tested.items) if test else 0
    result = evaluation_of(
        task.metrics.compare(revised, tested, progress), delta, options.seed, evidence, repeats=repeats
    )
    assert isinstance(result, Evaluation)

    old = parent.manifest.calibration
    new = delta.manifest.calibration
    warnings = [*data.warnings, *chunks.warnings]
    warnings += [_BUDGET_DROPPED] if old.budget and not new.budget else []
    warnings += [_UNMEASURED] if options.recentre and not test else []
    favours_yes = old.offset > new.offset if options.recentre else result.base.yes_rate > 0.5
    report = AlignReport(
        **report_fields(delta, with_remarks(result, warnings=(test.warnings if test else ()) + tested.warnings)),
        rows=Rows(
            train=0,
            validation=len(data.items),
            budget=len(budget_rows.items),
            test=result.items if test else 0,
            probing=0,
        ),
        select=None,
        lean="yes" if favours_yes else "no",
        heads=delta.manifest.heads,
        steps=(),
        parent=model.delta_id,
        calibration=new,
        recentred=delta.manifest.recentred,
        harm=delta.manifest.harm,
    )
    return delta, with_remarks(report, warnings=warnings)


def changes_only_policy(parent: Delta, options: AlignOptions, *, has_rows: bool) -> bool:
    """Return whether a revision needs no rows, and was given none that it can measure or fit a guard to."""
    if options.recentre or options.abstain_share or options.max_error or budget_needs(options):
        return False
    is_asked = bool(options.out_of_domain) or options.abstain_share == 0
    return is_asked and not (has_rows and TASKS[parent.manifest.question.type].pool.revisable)


def change_policy(parent: Delta, options: AlignOptions, out: FilePath) -> PolicyReport:
    """Write a copy of a delta with another out-of-domain policy, or with no share to abstain on. No model is run."""
    manifest = parent.manifest
    delta, changes = parent, []
    if policy := options.out_of_domain:
        if not parent.guard and not manifest.base.endpoint:
            raise OptionError(
                f"{parent.id} has no guard, so it flags no item. Give at least 20 items like its training "
                "rows, to which one is then fitted."
            )
        parse(AlignOptions, {"type": manifest.question.type, "out_of_domain": policy})
        delta = delta.revised(out_of_domain=policy).with_options(out_of_domain=policy)
        changes.append(f"Items unlike the training rows now {POLICIES[policy]}.")
    if options.abstain_share == 0:
        _require_revisable(manifest.question.type)
        sure = manifest.calibration.model_copy(update={"min_confidence": 0.0})
        delta = delta.revised(calibration=sure).with_options(abstain_share=None)
        changes.append("The least sure items are now answered.")
    write_delta(delta, Path(out))
    return PolicyReport(
        model=manifest.base.model,
        delta=delta.id,
        parent=parent.id,
        path=os.fspath(out),
        out_of_domain=delta.manifest.out_of_domain,
        summary=f"{' '.join(changes)} All other answers are those of {parent.id}.",
        warnings=delta_warnings(manifest),
    )


def require_probabilities(backend: Backend) -> None:
    if not backend.has_probabilities:
        raise OptionError(
            f"{backend.name} gives no probabilities, so there is nothing to calibrate. It can be scored and gated, and "
            "its true pass rate can be estimated."
        )


def _require_revisable(kind: TaskName) -> None:
    if not TASKS[kind].pool.revisable:
        raise OptionError(
            f"The delta of a {kind} can only be given another {option('out_of_domain')}. Align its base again."
        )


def with_budget(
    base: Backend, delta: Delta, rows: Chunks, options: FitOptions, progress: Progress
) -> tuple[Delta, Evidence]:
    """Set the thresholds that keep the error budget in `options`, if there are rows for it."""
    if not rows.items:
        return delta, Evidence()
    pool = TASKS[delta.manifest.question.type].pool
    delta, evidence = pool.with_budget(Predictor(base, delta), rows, options, partial(progress, "Setting thresholds"))
    return delta.with_options(**options.model_dump(include=set(BUDGETS))), evidence


def report_fields(delta: Delta, result: AnyEvaluation) -> dict[str, Any]:
    """Return the fields that the report of any alignment takes from its delta and its evaluation."""
    manifest = delta.manifest
    of_manifest = {name: getattr(manifest, name) for name in ("dtype", "template", "readout", "out_of_domain")}
    of_result = {name: getattr(result, name) for name in ("model", "delta", "usable", "endpoint", "notes", "warnings")}
    own = {
        "fingerprint": manifest.base.fingerprint,
        "method": manifest.training.method,
        "path": None,
        "evaluation": result,
    }
    return of_manifest | of_result | own


def labelled_rows(data: Dataset) -> Dataset:
    """Return the rows that have a label. Data with no label is left to be refused whole."""
    return replace(data, items=tuple(item for item in data.items if item.label is not None) or data.items)


def _plan(
    data: Dataset, test: Dataset | None, parent: Delta | None, options: AlignOptions
) -> tuple[Dataset, Splits | None, Dataset | None]:
    """Return the items that stand for the domain, the rows of the error budget, and the test rows."""
    if len(data.items) < _MIN_ROWS:
        raise DataError(
            f"Too few rows to {'recentre' if options.recentre else 'change the delta'}: {data.name} gives "
            f"{len(data.items)} items, and at least {_MIN_ROWS} are needed. A few hundred work well."
        )
    if test:
        require_both_labels(test, "test")
    labelled = labelled_rows(data)
    fresh = unseen(labelled.items, seen_rows(parent))
    has_both = len({item.label for item in fresh}) > 1
    if not (needs := budget_needs(options)):  # nothing is fitted to the labels, so they can test the result
        is_enough = has_both and len(fresh) >= _MIN_ROWS and not data.builtin
        return data, None, test or (Dataset(fresh, data.name, len(fresh)) if is_enough else None)

    require_both_labels(labelled, "set an error budget")
    if not has_both:
        raise DataError(
            f"An error budget needs labelled rows that the delta was not made from. {data.name} has too few."
        )
    name = data.name if len(fresh) == len(labelled.items) else f"{data.name}, without the delta's own rows,"
    splits = split(replace(labelled, items=fresh, name=name), test, options.seed, tuning=False, budget_needs=needs)
    rest = data.items if test else unseen(data.items, row_keys(splits.test))
    return (
        replace(data, items=rest or splits.validation),
        splits,
        test or Dataset(splits.test, data.name, len(splits.test)),
    )


def _inherit_error_budget(options: AlignOptions, parent: Delta | None) -> AlignOptions:
    """Carry over the half of the parent's error budget that a new budget does not mention."""
    budget = parent.manifest.calibration.budget if parent else None
    if not budget or not budget_needs(options):
        return options
    return options.model_copy(update={name: getattr(options, name) or getattr(budget, name) for name in BUDGETS[:2]})


def _recentred(
    model: Predictor, delta: Delta, chunks: Chunks, name: str, options: AlignOptions, progress: Progress
) -> Delta:
    """Refit the delta's offset. The base's threshold is recentred too, so that it stays a fair baseline."""
    assert options.yes_share is not None
    items = chunks.items
    _, logit, served, _ = run_with_base(model, chunks, partial(progress, "Reading the new items"))
    return delta.with_options(yes_share=options.yes_share, **dict.fromkeys(BUDGETS)).revised(
        calibration=recentre_calibration(delta.manifest.calibration, served.details.score, options.yes_share),
        base_calibration=recentre_calibration(delta.manifest.base_calibration, logit, options.yes_share),
        dtype=model.backend.dtype,
        chunk=model.backend.chunk,
        shape=Shape.of(map(model.backend.template.values, items)),
        recentred=Recentred(parent=model.delta_id, data=name, data_hash=data_hash(items), items=len(items)),
    )


def _with_abstain_share(
    model: Predictor, delta: Delta, chunks: Chunks, options: AlignOptions, progress: Progress
) -> Delta:
    """Set the share, or after recentring the delta's own again. It is too sure of the rows that it was fitted to."""
    recipe = delta.manifest.recipe
    share: Any = options.abstain_share
    share = recipe.options.get("abstain_share") if share is None and recipe else share
    if len(fresh := unseen(chunks.items, seen_rows(delta))) < _MIN_ROWS:
        raise DataError(_NEEDS_ROWS.format(option("abstain_share")))
    outcomes = model.run(chunks.like(fresh), partial(progress, "Finding the least sure items"))
    scores = outcomes.details.score[~outcomes.unmeasured]
    calibration = abstaining(delta.manifest.calibration, scores, share)
    return delta.with_options(abstain_share=share or None).revised(calibration=calibration)


def _empty_delta(backend: Backend) -> Delta:
    training = Training(
        method=Calibrate.name,
        options={},
        data="",
        data_hash=data_hash([]),
        train_rows=0,
        validation_rows=0,
        row_hashes=(),
    )
    manifest = Manifest(
        base=backend.origin,
        template=backend.template,
        heads=(),
        calibration=Calibration(),
        base_calibration=Calibration(),
        dtype=backend.dtype,
        reason=backend.reason,
        training=training,
    )
    return Delta.create(manifest, {})
