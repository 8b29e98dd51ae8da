"""The running totals of a score. Predictions arrive a chunk at a time, and no item's NAS is kept head by head."""

import numpy as np

from nasa.backends.base import Predictions
from nasa.core.arrays import Floats
from nasa.stats.consistency import consistency


class ScoreAccumulator:
    def __init__(self, items: int) -> None:
        self.logit, self.label_mass, self.nas = np.zeros((3, items))
        self.head_nas: Floats = np.zeros(())  # [layers, heads] once a chunk has been added
        self.top: dict[int, Floats] = dict.fromkeys((1, -1), self.head_nas)
        """For the No side (1) and the Yes side (-1), the number of items on which each head ranks high."""
        self.tokens = 0
        """The number of tokens that NAS was summed over."""

    def add(self, rows: list[int], chunk: Predictions, tokens: int) -> None:
        self.logit[rows], self.label_mass[rows], self.nas[rows] = chunk.logit, chunk.label_mass, chunk.item_nas
        self.head_nas = self.head_nas + chunk.head_nas * (len(rows) / len(self.logit))
        self.top = {sign: top + (consistency(sign * chunk.nas) * len(rows)).round() for sign, top in self.top.items()}
        self.tokens += tokens
