"""The points of the ROC and reliability curves."""

import numpy as np

from nasa.core.arrays import Bools, Floats
from nasa.core.values import FrozenModel
from nasa.stats.calibration import sigmoid
from nasa.stats.metrics import shares_by_score

_MAX_POINTS = 120


class Bin(FrozenModel):
    probability: float
    """The mean probability of Yes."""
    yes_share: float
    items: int


class Curves(FrozenModel):
    roc: list[tuple[float, float]]
    """The false-accept rate and the recall, at up to 120 thresholds."""
    reliability: list[Bin]
    """By the probability of Yes, in bins 0.1 wide. Empty bins are left out."""


def curves(log_odds: Floats, labels: Bools) -> Curves:
    """Compute the ROC and reliability curves. Both labels must be present."""
    yes, no = (np.append(0, row[0].cumsum()) for row in shares_by_score(log_odds, labels, np.ones((1, len(labels)))))
    kept = np.unique(np.linspace(0, len(yes) - 1, _MAX_POINTS).round().astype(int))
    probability = sigmoid(log_odds)
    bins = np.minimum((probability * 10).astype(int), 9)
    return Curves(
        roc=[(round(no[index], 4), round(yes[index], 4)) for index in kept],
        reliability=[
            Bin(probability=probability[mask].mean(), yes_share=labels[mask].mean(), items=int(mask.sum()))
            for mask in (bins == number for number in np.unique(bins))
        ],
    )
