"""Alignment from end to end: probe, choose heads, tune, check for harm, calibrate, evaluate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from nasa.backends.base import Floats, Readings
from nasa.backends.local.backend import describe_base
from nasa.backends.local.edits import BASE, Edits
from nasa.backends.local.engine import Engine
from nasa.backends.local.kernels.upcast import forget_transposes
from nasa.core.heads import Head, Part
from nasa.core.items import data_hash
from nasa.core.options import AlignOptions, refuse_int8
from nasa.core.progress import Progress
from nasa.data.splits import Splits
from nasa.delta.file import Delta
from nasa.delta.harm import Harm
from nasa.delta.manifest import ChosenBy, Manifest, Training, TunedHead
from nasa.methods.joint.tuner import tune_jointly
from nasa.methods.paper.tuner import PaperTuner
from nasa.methods.tuning.backoff import least_harmful
from nasa.methods.tuning.checkpoint import Journal
from nasa.methods.tuning.harm import HarmCheck
from nasa.methods.tuning.probing import Probing, lean_sign, probe
from nasa.methods.tuning.selection import choose_heads
from nasa.prompting.examples import Examples
from nasa.prompting.prompts import Prompter, cut_warnings
from nasa.reports.alignment import AlignReport, Rows, Step, align_report
from nasa.stats.budget import fit_budget
from nasa.stats.calibration import Calibration, fit_calibration
from nasa.workflows.align.plan import Tuning
from nasa.workflows.evaluate import Trial

_NOTHING_KEPT = "No head's update was kept, so the delta holds only a calibration. The joint method may do more."


@dataclass(frozen=True)
class _Outcome:
    edits: Edits
    validation_logit: Floats
    heads: tuple[TunedHead, ...] = ()
    harm: Harm | None = None
    steps: Sequence[Step] = ()
    probing: int = 0
    warnings: Sequence[str] = ()


class Alignment:
    def __init__(
        self,
        engine: Engine,
        prompter: Prompter,
        plan: Tuning,
        options: AlignOptions,
        progress: Progress,
        journal: Path | None,
    ) -> None:
        self._engine, self._prompter, self._plan, self._journal = engine, prompter, plan, journal
        self._options, self._progress, self._random = options, progress, np.random.default_rng(options.seed)
        parts = (plan.splits.train, plan.splits.validation, plan.splits.budget, plan.splits.test)
        self._train, self._validation, self._budget, self._test = (Examples.of(part, prompter) for part in parts)
        if options.method != "calibrate":
            refuse_int8(engine.loaded.dtype_name, "tuned")
            engine.anatomy.locate(Part(0, "q", 0))  # refuses an unknown layout before any work

    def run(self) -> tuple[Delta, AlignReport]:
        options, splits, tick = self._options, self._plan.splits, partial(self._progress, "Measuring the lean")
        base = self._engine.read(self._validation.prompts, nas=options.method == "paper", tick=tick)
        sign = lean_sign(base.logit, self._validation.labels)
        tuned = _Outcome(BASE, base.logit) if options.method == "calibrate" else self._tune(base, sign)
        rival = self._calibrate(BASE, base.logit)
        manifest = Manifest(
            base=describe_base(self._engine),
            template=self._prompter.template,
            heads=tuned.heads,
            calibration=self._calibrate(tuned.edits, tuned.validation_logit) if tuned.heads else rival,
            base_calibration=rival,
            dtype=self._engine.loaded.dtype_name,
            training=_training(splits, options),
            harm=tuned.harm,
        )
        delta = Delta.create(manifest, {part: tensor.cpu().numpy() for part, tensor in tuned.edits.tensors.items()})
        result = Trial(self._test, splits.repeats).run(self._engine, delta, options.seed, self._progress)
        counts = {name: len(getattr(splits, name)) for name in ("train", "validation", "budget", "test")}
        cuts = cut_warnings(prompt.cut for prompt in (*self._train.prompts, *self._validation.prompts))
        return delta, align_report(
            delta,
            result,
            rows=Rows(**counts, probing=tuned.probing),
            lean="no" if sign > 0 else "yes",
            select=None if options.method == "calibrate" else options.selection,
            steps=tuned.steps,
            warnings=(*splits.warnings, *(f"In tuning, {cut}" for cut in cuts), *tuned.warnings),
        )

    def _tune(self, base: Readings, sign: int) -> _Outcome:
        engine, validation, how = self._engine, self._validation, (self._options, self._random, self._progress)
        probing = probe(engine, self._prompter, self._train, sign, self._random, self._progress)
        chosen = choose_heads(engine, probing, self._train, *how)
        training = _training(self._plan.splits, self._options).model_dump()
        run = [
            engine.loaded.fingerprint,
            engine.loaded.dtype_name,
            self._prompter.template.model_dump(),
            training,
            [*chosen],
        ]
        journal = Journal(self._journal, run, self._random, engine.device)
        if self._options.method == "paper":
            snapshots, steps = PaperTuner(engine, probing, validation, *how).tune(list(chosen), base, journal)
        else:
            snapshots, steps = tune_jointly(engine, list(chosen), self._train, validation, *how, journal)
        forget_transposes(engine.loaded.network)
        if not snapshots:
            return _Outcome(
                BASE, base.logit, (), None, steps, len(probing.examples), (*probing.warnings, _NOTHING_KEPT)
            )
        check = HarmCheck(engine, self._prompter, self._plan.harm_questions, self._progress)
        kept, harm = least_harmful(snapshots, check.measure, self._options)
        logit = kept.validation_logit
        undone = {"kept": False, "note": "undone by the harm check"}
        return _Outcome(
            kept.edits,
            engine.read(validation.prompts, kept.edits).logit if logit is None else logit,
            _kept_heads(engine, chosen, kept.edits, probing),
            harm,
            [*steps[: kept.steps], *(s.model_copy(update=undone) if s.kept else s for s in steps[kept.steps :])],
            len(probing.examples),
            (*probing.warnings, *([harm.backed_off] if harm.backed_off else [])),
        )

    def _calibrate(self, edits: Edits, validation_logit: Floats) -> Calibration:
        options = self._options
        fitted = fit_calibration(validation_logit, self._validation.labels, options.yes_share or 0.5)
        if not self._budget:
            return fitted
        logit = self._engine.read(self._budget.prompts, edits, tick=partial(self._progress, "Setting thresholds")).logit
        even = -fitted.offset / fitted.slope
        budget = fit_budget(logit, self._budget.labels, even, options.max_false_accept, options.max_false_reject)
        return fitted.model_copy(update={"budget": budget})


def _kept_heads(
    engine: Engine, chosen: Mapping[Head, ChosenBy], edits: Edits, probing: Probing
) -> tuple[TunedHead, ...]:
    nas = probing.readings.head_nas
    return tuple(
        TunedHead(
            layer=head.layer, head=head.head, chosen_by=why, nas=nas[head], touches=tuple(engine.anatomy.group(head))
        )
        for head, why in chosen.items()
        if engine.anatomy.parts(head)[0] in edits.tensors
    )


def _training(splits: Splits, options: AlignOptions) -> Training:
    return Training(
        method=options.method,
        options=options.model_dump(mode="json"),
        data=splits.name,
        data_hash=data_hash(splits.train + splits.validation),
        train_rows=len(splits.train),
        validation_rows=len(splits.validation),
        row_hashes=tuple(sorted(splits.seen)),
    )
