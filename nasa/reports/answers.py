"""The result of `decide`."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from nasa.core.values import FrozenModel
from nasa.reports.outcomes import Outcomes
from nasa.stats.calibration import sigmoid


class Answer(FrozenModel):
    id: str | int | None
    decision: Literal["yes", "no", "abstain"]
    probability: float
    """The probability of Yes, after calibration where there is one."""
    confidence: float
    """The probability of the side taken, or of the likelier side when abstaining."""
    logit: float
    """The log-odds of Yes against No, or a read-out's score, before calibration."""
    label_mass: float | None
    """The probability that the model gave to either label word, out of all tokens. It is null where a read-out stopped
    the pass early."""
    out_of_domain: bool | None = None
    """Whether the item is unlike the delta's training rows. It is null for a base, and for a delta with no guard."""
    answered_by: Literal["delta", "base"] | None = None
    """Whose answer this is. It is null only in results that an earlier release stored."""


class Decisions(FrozenModel):
    model: str
    delta: str | None
    answers: tuple[Answer, ...]
    warnings: tuple[str, ...]


def answers(ids: Sequence[str | int | None], outcomes: Outcomes) -> tuple[Answer, ...]:
    result, flags = outcomes.decisions, outcomes.out_of_domain
    probability, confidence = sigmoid(result.log_odds), sigmoid(np.where(result.yes, result.log_odds, -result.log_odds))
    return tuple(
        Answer(
            id=id_,
            decision=("yes" if result.yes[row] else "no") if result.decided[row] else "abstain",
            probability=probability[row],
            confidence=confidence[row],
            logit=outcomes.logit[row],
            label_mass=None if np.isnan(outcomes.label_mass[row]) else outcomes.label_mass[row],
            out_of_domain=None if flags is None else bool(flags[row]),
            answered_by="base" if outcomes.by_base[row] else "delta",
        )
        for row, id_ in enumerate(ids)
    )
