"""Alignment from end to end: probe, choose heads, tune, calibrate, evaluate."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from nasa.alignment.calibration import fit_calibration
from nasa.alignment.examples import Examples
from nasa.alignment.heads import choose_heads
from nasa.alignment.joint import Tuned, tune_jointly
from nasa.alignment.paper import PaperTuner
from nasa.alignment.probing import Probing, probe
from nasa.data.items import data_hash
from nasa.data.splits import Splits
from nasa.delta.apply import edits_of
from nasa.delta.file import Delta
from nasa.delta.manifest import Base, ChosenBy, Manifest, Training, TunedHead
from nasa.delta.parts import Head, Part
from nasa.engine.edits import BASE
from nasa.engine.engine import Engine
from nasa.engine.prompts import Prompter
from nasa.engine.readings import Readings
from nasa.options import AlignOptions
from nasa.progress import Progress
from nasa.reports.alignment import AlignReport, Rows
from nasa.reports.evaluation import evaluation
from nasa.reports.metrics import bias

_NOTHING_KEPT = "No head's update was kept, so the delta holds only a calibration. The joint method may do more."


def align(
    engine: Engine, prompter: Prompter, splits: Splits, options: AlignOptions, progress: Progress
) -> tuple[Delta, AlignReport]:
    train, validation, test = (Examples.of(part, prompter) for part in (splits.train, splits.validation, splits.test))
    if options.method != "calibrate":
        engine.anatomy.locate(Part(0, "q", 0))  # refuses an unknown layout before any work
    random = np.random.default_rng(options.seed)
    base = engine.read(validation.prompts, nas=True, tick=partial(progress, "Measuring the lean"))
    sign = 1 if (bias(base.logit, validation.labels) or -base.logit.mean()) >= 0 else -1

    tuned, heads, probing = Tuned(BASE, base.logit, ()), tuple[TunedHead, ...](), None
    if options.method != "calibrate":
        probing = probe(engine, prompter, train, sign, random, progress)
        chosen = choose_heads(engine, probing, train, options, random, progress)
        if options.method == "paper":
            tuned = PaperTuner(engine, probing, validation, options, random, progress).tune(list(chosen), base)
        else:
            tuned = tune_jointly(engine, list(chosen), train, validation, options, random, progress)
        heads = _kept_heads(engine, chosen, tuned, probing)
    delta = _assemble(engine, prompter, splits, options, heads, tuned, base, validation)

    before = after = engine.read(test.prompts, nas=True, tick=partial(progress, "Testing the base"))
    if heads:
        after = engine.read(
            test.prompts, edits_of(delta, engine), nas=True, tick=partial(progress, "Testing the delta")
        )
    result = evaluation(test.items, before, after, delta.manifest, repeats=splits.repeats, seed=options.seed)
    warnings = [*probing.warnings, *([] if heads else [_NOTHING_KEPT])] if probing else []
    return delta, AlignReport(
        model=delta.manifest.base.model,
        fingerprint=delta.manifest.base.fingerprint,
        delta=delta.id,
        dtype=delta.manifest.dtype,
        template=prompter.template,
        path=None,
        method=options.method,
        select=options.selection if probing else None,
        lean="no" if sign > 0 else "yes",
        rows=Rows(
            train=len(train),
            validation=len(validation),
            test=len(test),
            probing=len(probing.examples) if probing else 0,
        ),
        heads=heads,
        steps=tuple(tuned.steps),
        calibration=delta.manifest.calibration,
        evaluation=result,
        warnings=(*splits.warnings, *warnings, *result.warnings),
    )


def _kept_heads(
    engine: Engine, chosen: Mapping[Head, ChosenBy], tuned: Tuned, probing: Probing
) -> tuple[TunedHead, ...]:
    nas = probing.readings.nas.mean(axis=0, dtype=np.float64)
    return tuple(
        TunedHead(
            layer=head.layer, head=head.head, chosen_by=why, nas=nas[head], touches=tuple(engine.anatomy.group(head))
        )
        for head, why in chosen.items()
        if engine.anatomy.parts(head)[0] in tuned.edits.tensors
    )


def _assemble(
    engine: Engine,
    prompter: Prompter,
    splits: Splits,
    options: AlignOptions,
    heads: tuple[TunedHead, ...],
    tuned: Tuned,
    base: Readings,
    validation: Examples,
) -> Delta:
    loaded = engine.loaded
    manifest = Manifest(
        base=Base(model=loaded.checkpoint.name, revision=loaded.checkpoint.revision, fingerprint=loaded.fingerprint),
        template=prompter.template,
        heads=heads,
        calibration=fit_calibration(tuned.validation_logit, validation.labels, options.yes_share),
        base_calibration=fit_calibration(base.logit, validation.labels, options.yes_share),
        dtype=loaded.dtype_name,
        training=Training(
            method=options.method,
            options=options.model_dump(mode="json", include=set(AlignOptions.model_fields)),
            data=splits.name,
            data_hash=data_hash(splits.train + splits.validation),
            train_rows=len(splits.train),
            validation_rows=len(splits.validation),
            row_hashes=tuple(sorted(splits.seen)),
        ),
    )
    return Delta.create(manifest, {part: tensor.cpu().numpy() for part, tensor in tuned.edits.tensors.items()})
