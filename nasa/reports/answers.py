"""The result of `decide`."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from nasa.backends.base import Predictions
from nasa.core.values import FrozenModel
from nasa.stats.calibration import Calibration, sigmoid


class Answer(FrozenModel):
    id: str | int | None
    decision: Literal["yes", "no", "abstain"]
    probability: float
    """The probability of Yes, after calibration where there is one."""
    confidence: float
    """The probability of the side taken, or of the likelier side when abstaining."""
    logit: float
    """The log-odds of Yes against No, before calibration."""
    label_mass: float
    """The probability that the model gave to either label word, out of all tokens."""


class Decisions(FrozenModel):
    model: str
    delta: str | None
    answers: tuple[Answer, ...]
    warnings: tuple[str, ...]


def answers(ids: Sequence[str | int | None], predictions: Predictions, calibration: Calibration) -> tuple[Answer, ...]:
    result = calibration.decide(predictions.logit)
    probability, confidence = sigmoid(result.log_odds), sigmoid(np.where(result.yes, result.log_odds, -result.log_odds))
    return tuple(
        Answer(
            id=id_,
            decision=("yes" if result.yes[row] else "no") if result.decided[row] else "abstain",
            probability=probability[row],
            confidence=confidence[row],
            logit=predictions.logit[row],
            label_mass=predictions.label_mass[row],
        )
        for row, id_ in enumerate(ids)
    )
