"""The interface of a method: a way to fit the parts of a delta."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from nasa.backends.base import Backend, Capability
from nasa.core.arrays import Floats, Ints
from nasa.core.items import Item
from nasa.core.options import FitOptions, OutOfDomain, Select
from nasa.core.runs import Progress
from nasa.delta.manifest import Training
from nasa.prompting.prompts import Examples
from nasa.tasks.base import Fitted, Pool, Reads


@dataclass(frozen=True)
class FitInput:
    """The input of a method. It never holds a test file's rows, or those that set an error budget."""

    backend: Backend
    pool: Pool
    train: Examples
    validation: Examples
    """With `train`, the yes/no rows of a method that runs the model itself."""
    options: FitOptions
    training: Training
    """The record of the rows and options that the delta will hold."""
    harm_questions: Sequence[Item]
    journal: Path | None
    """A file in which a long fit may save its progress, and from which it may resume."""
    progress: Progress

    def calibrated(self, scores: Floats, **parts: Any) -> Fitted:
        """Return a fit that is calibrated on its scores for the validation rows."""
        return Fitted(self.pool.calibrate(scores, np.arange(len(scores))), scores, **parts)


class Selection(NamedTuple):
    """How the heads to tune are chosen."""

    by: Select
    max_heads: int
    only_agnostic: bool
    """Whether to keep to query-agnostic heads, if there are any. If not, the next highest by NAS fill up the count."""


class Method(ABC):
    """A way to fit a delta. Commands import every method to show their help, so only `fit` may import torch."""

    name: ClassVar[str]
    summary: ClassVar[str]
    """What the method does, for the help of `--method`. It follows the name, as in "calibrate tunes no head"."""
    needs: ClassVar[frozenset[Capability]] = frozenset()
    reads: ClassVar[Reads] = "rows"
    """A method that reads only what a pool holds can fit any type of question. One that reads rows fits predicates."""
    out_of_domain: ClassVar[OutOfDomain] = "abstain"
    """The default policy of its deltas for items unlike their training rows."""

    def check(self, options: FitOptions) -> None:
        """Raise a `ValueError` for options that this method cannot follow."""
        if options.select:
            raise ValueError(f"the method {self.name} tunes no heads, so it takes no select")

    @abstractmethod
    def fit(self, inputs: FitInput) -> Fitted: ...


class Calibrate(Method):
    """A fitted threshold on the untuned model, which is what every other method has to beat."""

    name = "calibrate"
    summary = "tunes no head, and fits only a threshold"
    reads = "logits"

    def fit(self, inputs: FitInput) -> Fitted:
        return fit_threshold(inputs.pool, np.arange(len(inputs.validation) or len(inputs.pool.items)))


def fit_threshold(pool: Pool, rows: Ints) -> Fitted:
    rows = rows[rows < len(pool.base)]
    return Fitted(pool.calibrate(pool.base, rows), pool.base, len(rows), partial(fit_threshold, pool))
