"""The interface of a method: a way to fit the parts of a delta."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from nasa.backends.base import Backend, Capability, Predictions
from nasa.core.arrays import Floats
from nasa.core.items import Item
from nasa.core.options import FitOptions, Select
from nasa.core.progress import Progress
from nasa.core.values import FrozenModel
from nasa.delta.file import Tensors
from nasa.delta.manifest import Harm, Training, TunedHead
from nasa.prompting.examples import Examples
from nasa.stats.calibration import Calibration, fit_calibration


class Step(FrozenModel):
    """One epoch, measured on the validation rows."""

    layer: int | None = None
    head: int | None = None
    """The head that this epoch tuned, with the paper method. It is null where all heads are tuned at once."""
    epoch: int
    loss: float
    bias: float
    nas: float | None = None
    kept: bool
    note: str


@dataclass(frozen=True)
class FitInput:
    """The input of a method. It never holds the test rows, or those that set an error budget."""

    backend: Backend
    train: Examples
    validation: Examples
    base: Predictions
    """The untuned model's predictions on the validation rows, with NAS if the method needs that capability."""
    options: FitOptions
    training: Training
    """The record of the rows and options that the delta will hold."""
    harm_questions: Sequence[Item]
    journal: Path | None
    """A file in which a long fit may save its progress, and from which it may resume."""
    progress: Progress

    def calibrate(self, validation_logit: Floats) -> Calibration:
        return fit_calibration(validation_logit, self.validation.labels, self.options.yes_share or 0.5)


@dataclass(frozen=True)
class Fitted:
    """The parts of a delta that a method fitted, and what the report says of the fit."""

    calibration: Calibration
    tensors: Tensors = field(default_factory=dict)
    heads: tuple[TunedHead, ...] = ()
    harm: Harm | None = None
    select: Select | None = None
    steps: Sequence[Step] = ()
    probing_items: int = 0
    warnings: Sequence[str] = ()


class Method(ABC):
    """A way to fit a delta. Commands import every method to show their help, so only `fit` may import torch."""

    name: ClassVar[str]
    summary: ClassVar[str]
    """What the method does, for the help of `--method`. It follows the name, as in "calibrate tunes no head"."""
    needs: ClassVar[frozenset[Capability]] = frozenset()
    trains: ClassVar[bool] = True
    """Whether the method needs training rows. If not, validation and an error budget get those rows."""

    def check(self, options: FitOptions) -> None:
        """Raise a `ValueError` for options that this method cannot follow."""
        if options.select:
            raise ValueError(f"the method {self.name} tunes no heads, so it takes no select")

    @abstractmethod
    def fit(self, inputs: FitInput) -> Fitted: ...
