"""Scores, which are choices among ordered levels."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from nasa.core.arrays import Floats, Ints
from nasa.core.items import Item
from nasa.reports.answers import AnyAnswer, LevelProbability, ScoreAnswer
from nasa.stats.calibration import ChoiceCalibration, expected_level, fit_ordered
from nasa.tasks.choice import ChoiceBatch, ChoicePool
from nasa.tasks.choice_metrics import ChoiceTaskMetrics


class ScoreBatch(ChoiceBatch):
    def answer_from(self, item: Item, by_option: dict[str, float], **shared: Any) -> AnyAnswer:
        levels = [LevelProbability(value=n, label=one, probability=by_option[one]) for n, one in enumerate(item.levels)]
        return ScoreAnswer(**shared, score=expected_level(np.array(list(by_option.values()))), probabilities=levels)


class ScorePool(ChoicePool):
    """A read-out over fixed levels has one output, which rises with the level."""

    figure = "mae"

    def targets(self, labels: Ints) -> Floats:
        return labels[:, None] * 1.0

    def merits(self, distances: Ints) -> Floats:
        return -distances / len(distances)

    def fit_calibration(self, scores: Floats, labels: Ints) -> ChoiceCalibration:
        if self.values:
            return fit_ordered(scores, labels, len(self.values))
        return super().fit_calibration(scores, labels)


class ScoreMetrics(ChoiceTaskMetrics):
    figure = "mae"
    gain_title = "a fall in mean absolute error of"
    limits: ClassVar = {**ChoiceTaskMetrics.limits, "max_mae": "The mean absolute error"}
    changes: ClassVar = {"max_accuracy_drop": None, "max_mae_increase": 0.05}

    def against_constant(self, items: Sequence[Item], probabilities: Floats, labels: Ints) -> tuple[float, Floats]:
        tops = np.array([len(item.levels) - 1 for item in items])
        score = expected_level(probabilities) / tops
        level = labels / tops
        return float(abs(labels - np.median(labels)).mean()), (score - score.mean()) * (level - level.mean())
