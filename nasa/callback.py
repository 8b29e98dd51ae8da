"""A callback for transformers' `Trainer`, which measures the bias at each evaluation and can stop the run."""

import logging
import os
from pathlib import Path
from typing import Any, Literal

import torch
from accelerate.utils import broadcast_object_list
from transformers import Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from nasa.core.errors import ModelError
from nasa.core.files import FilePath
from nasa.core.options import DataOptions, GateOptions, parse
from nasa.core.template import Template, choose_template
from nasa.data.dataset import Data, Expected, dataset_for
from nasa.model import load, take_options
from nasa.reports.gate import GateReport
from nasa.reports.results import AnyScoreReport
from nasa.workflows.gate.checks import gate, require_measurable
from nasa.workflows.gate.inputs import read_baseline, require_comparable

_log = logging.getLogger(__name__)
_FIGURES = ("nas", "bias", "auroc", "accuracy")


class BiasCallback(TrainerCallback):
    """Logs `eval_nasa_nas`, `eval_nasa_bias`, `eval_nasa_auroc` and `eval_nasa_accuracy` through the trainer.

    The options are the limits and the reading options of `nasa.gate`. With limits or a `baseline`, which is a score,
    its file or "start", it also logs `eval_nasa_passed`. With `stop`, training ends where the gate fails,
    or the model gives no answers. A change that may be noise does not pass, and does not stop it.
    """

    def __init__(
        self,
        trainer: Trainer,
        data: Data = None,
        *,
        baseline: AnyScoreReport | FilePath | Literal["start"] | None = None,
        stop: bool = False,
        template: Template | FilePath | None = None,
        tokenizer: Any = None,
        **options: object,
    ) -> None:
        self._trainer = trainer
        self._stop = stop
        self._tokenizer = tokenizer or trainer.processing_class
        self._template = choose_template(template, None)
        self._limits = take_options(GateOptions, options)
        self._options = parse(DataOptions, options)
        self._data = dataset_for(data, self._options, expected=Expected(self._template.fields))

        self._gates = bool(stop or baseline or self._limits.limits)
        if self._gates:
            require_measurable(self._limits, self._data, baseline=baseline is not None)
        self._from_start = baseline == "start"
        if isinstance(baseline, str | os.PathLike):
            baseline = None if self._from_start else read_baseline(Path(baseline))
        self._baseline = baseline
        if baseline:
            require_comparable(baseline, self._data, self._template)

        self._step: int | None = None
        self._failed = False
        self._figures: dict[str, float] = {}
        self.report: GateReport | None = None
        """The gate's latest result, on the main process. It is None if the model could not be measured."""

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._step = None
        if self._from_start and state.is_world_process_zero:
            self._baseline = self._score()

    def on_evaluate(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if state.global_step != self._step:  # with several evaluation sets, it is called for each
            self._step = state.global_step
            figures = self._measure() if state.is_world_process_zero else None
            failed = self.report is None or bool(self.report.failed)
            self._figures, self._failed = broadcast_object_list([figures, failed])
            self._trainer.log(dict(self._figures))
        kwargs["metrics"].update(self._figures)  # so that one can be the metric_for_best_model
        control.should_training_stop |= self._stop and self._failed

    def _score(self) -> AnyScoreReport:
        with torch.random.fork_rng():
            model = load(self._trainer.model, tokenizer=self._tokenizer, template=self._template)
            score: AnyScoreReport = model.score(
                self._data, one_order=True, **self._options.model_dump(include={"type", "orders", "seed"})
            )
        return score

    def _measure(self) -> dict[str, float]:
        """A model that gives no answers, as one whose weights have overflowed, does not pass."""
        self.report = None
        figures = {}
        try:
            score = self._score()
            figures = {name: value for name in _FIGURES if (value := getattr(score.metrics, name, None)) is not None}
            if self._gates:
                baseline = self._baseline or (score if self._from_start else None)
                self.report = gate(score, self._data, self._limits, baseline, self._options.seed)
                if not self.report.passed:
                    _log.warning("At step %s: %s", self._step, self.report.summary)
        except ModelError as error:
            _log.warning("At step %s the model could not be measured. %s", self._step, error)
        if self._gates:
            figures["passed"] = float(bool(self.report))
        return {f"eval_nasa_{name}": value for name, value in figures.items()}
