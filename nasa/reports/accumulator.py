"""What a score keeps of its readings, which come a chunk at a time: no item's NAS is kept head by head."""

import numpy as np

from nasa.backends.base import Readings
from nasa.stats.consistency import consistency


class Tally:
    def __init__(self, items: int, layers: int, heads: int) -> None:
        self.logit, self.label_mass, self.nas = np.zeros((3, items))
        self.head_nas = np.zeros((layers, heads))
        self.top = {sign: np.zeros((layers, heads)) for sign in (1, -1)}
        """For each side, the items on which each head ranks high."""
        self.tokens = 0
        """Those that NAS was summed over."""

    def add(self, rows: list[int], readings: Readings, tokens: int) -> None:
        self.logit[rows], self.label_mass[rows], self.nas[rows] = readings.logit, readings.label_mass, readings.item_nas
        self.head_nas += readings.head_nas * (len(rows) / len(self.logit))
        for sign, count in self.top.items():
            count += (consistency(sign * readings.nas) * len(rows)).round()
        self.tokens += tokens
