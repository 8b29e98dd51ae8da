"""The result of `align`."""

from collections.abc import Sequence
from typing import Literal

from nasa.core.options import Select
from nasa.core.values import FrozenModel
from nasa.delta.file import Delta
from nasa.delta.manifest import Harm, Recentred, TunedHead
from nasa.methods.base import Step
from nasa.reports.evaluation import Evaluation
from nasa.reports.score import Subject
from nasa.stats.calibration import Calibration

Side = Literal["no", "yes"]


class Rows(FrozenModel):
    train: int
    validation: int
    budget: int
    """The number of items that an error budget's thresholds were set on."""
    test: int
    probing: int


class AlignReport(Subject):
    delta: str
    """The delta's id."""
    path: str | None
    """Where the delta was written. Null in a job's result: the service stores it under its id."""
    method: str
    select: Select | None
    lean: Side
    """The side that the base favours on the validation rows. After recentring, the side that was corrected."""
    rows: Rows
    heads: tuple[TunedHead, ...]
    steps: tuple[Step, ...]
    calibration: Calibration
    recentred: Recentred | None
    harm: Harm | None
    """The result of the harm check. It is null where no head was tuned."""
    evaluation: Evaluation
    """The comparison on the test rows, which played no part in tuning or calibration."""
    warnings: tuple[str, ...]


def align_report(
    delta: Delta,
    evaluation: Evaluation,
    *,
    rows: Rows,
    lean: Side,
    select: Select | None,
    steps: Sequence[Step],
    warnings: Sequence[str],
) -> AlignReport:
    manifest = delta.manifest
    return AlignReport(
        model=manifest.base.model,
        fingerprint=manifest.base.fingerprint,
        delta=delta.id,
        dtype=manifest.dtype,
        template=manifest.template,
        path=None,
        method=manifest.training.method,
        select=select,
        lean=lean,
        rows=rows,
        heads=manifest.heads,
        steps=tuple(steps),
        calibration=manifest.calibration,
        recentred=manifest.recentred,
        harm=manifest.harm,
        evaluation=evaluation,
        warnings=(*warnings, *evaluation.warnings),
    )
