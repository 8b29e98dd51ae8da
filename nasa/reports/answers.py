"""The result of `decide`."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from nasa.alignment.calibration import Calibration, sigmoid
from nasa.engine.readings import Readings
from nasa.reports.metrics import says_yes
from nasa.values import Value


class Answer(Value):
    id: str | int | None
    decision: Literal["yes", "no", "abstain"]
    probability: float
    """The probability of Yes, after calibration where there is one."""
    confidence: float
    """The probability of the side taken."""
    logit: float
    """The log-odds of Yes against No, before calibration."""
    label_mass: float
    """The probability that the model gave to either label word, out of all tokens."""


class Decisions(Value):
    model: str
    delta: str | None
    answers: tuple[Answer, ...]
    warnings: tuple[str, ...]


def answers(ids: Sequence[str | int | None], readings: Readings, calibration: Calibration) -> tuple[Answer, ...]:
    logit = calibration.apply(readings.logit)
    yes, probability, confidence = says_yes(logit), sigmoid(logit), sigmoid(np.abs(logit))
    return tuple(
        Answer(
            id=id_,
            decision="yes" if yes[row] else "no",
            probability=probability[row],
            confidence=confidence[row],
            logit=readings.logit[row],
            label_mass=readings.label_mass[row],
        )
        for row, id_ in enumerate(ids)
    )
