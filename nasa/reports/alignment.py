"""The result of `align`."""

from typing import Literal

from nasa.alignment.calibration import Calibration
from nasa.delta.manifest import TunedHead
from nasa.options import Method, Select
from nasa.reports.evaluation import Evaluation
from nasa.reports.score import Subject
from nasa.values import Value


class Step(Value):
    """One epoch, measured on the validation rows."""

    layer: int | None = None
    head: int | None = None
    """Set by the paper method, which tunes one head at a time."""
    epoch: int
    loss: float
    bias: float
    nas: float | None = None
    kept: bool
    note: str


class Rows(Value):
    train: int
    validation: int
    test: int
    probing: int


class AlignReport(Subject):
    delta: str
    """The delta's id."""
    path: str | None
    """Where the delta was written. Null in a job's result: the service stores it under its id."""
    method: Method
    select: Select | None
    lean: Literal["no", "yes"]
    """The side that the base leans to on the validation rows."""
    rows: Rows
    heads: tuple[TunedHead, ...]
    steps: tuple[Step, ...]
    calibration: Calibration
    evaluation: Evaluation
    """Measured on the test rows, which played no part in tuning or calibration."""
    warnings: tuple[str, ...]
