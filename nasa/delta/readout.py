"""The two parts of a delta that read the attention heads' outputs, and the sites where they may read them.

Both take `heads`, the outputs of a site's layers at one token of each prompt, as [items, layers, width].
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nasa.core.arrays import Bools, Floats
from nasa.delta.manifest import GuardInfo, ReadoutInfo
from nasa.stats.outliers import distance

_GUARD_DEPTHS = (0.43, 0.71)
_USUAL_DEPTHS = (0.52, 0.71)
_DEPTHS = ((0.43, 0.62), _USUAL_DEPTHS, _GUARD_DEPTHS, (0.62, 0.71), (0.52, 0.81))
"""Each band's start and end, as shares of the model's depth. Earlier and later layers gave worse read-outs."""
_TURN_END_DEPTHS = ((0.25, 0.38), (0.3, 0.5), (0.43, 0.62))
"""The end of the user's turn sums an item up at earlier layers than the last token does."""


class Site(NamedTuple):
    """A band of layers, and the token at which it is read: the prompt's last, or the one that ends the user's turn."""

    layers: range
    at_turn_end: bool = False


SiteHeads = Mapping[Site, Floats]  # [items, the site's layers, width]


def _band(depths: tuple[float, float], layer_count: int) -> range:
    start = min(round(layer_count * depths[0]), layer_count - 1)
    return range(start, max(round(layer_count * depths[1]), start + 1))


def candidate_sites(layer_count: int, turn_end: bool = False) -> list[Site]:
    """Return the sites for a model of this depth, from the one that is cheapest to serve up."""
    early = [Site(_band(depths, layer_count), True) for depths in _TURN_END_DEPTHS if turn_end]
    return list(dict.fromkeys([*early, *(Site(_band(depths, layer_count)) for depths in _DEPTHS)]))


def usual_site(layer_count: int) -> Site:
    """Return the site that does best on most tasks, where the labels are too few to choose one."""
    return Site(_band(_USUAL_DEPTHS, layer_count))


def guard_site(layer_count: int, readout: "Readout | None") -> Site:
    """Return where a guard reads. It takes a read-out's layers, so that one pass serves both.

    It always reads the last token. At the end of the turn, items vary so much that another task's pass for known ones.
    """
    return Site(readout.info.layers if readout else _band(_GUARD_DEPTHS, layer_count))


def layers_of(sites: Collection[Site]) -> range:
    return range(min(site.layers.start for site in sites), max(site.layers.stop for site in sites))


def within(layers: range, outer: range) -> slice:
    return slice(layers.start - outer.start, layers.stop - outer.start)


def by_site(heads: Floats, sites: Collection[Site]) -> SiteHeads:
    """Return each site's view of the outputs of `layers_of(sites)`."""
    return {site: heads[:, within(site.layers, layers_of(sites))] for site in sites}


@dataclass(frozen=True)
class Readout:
    """A linear map from the heads' outputs, and perhaps the model's own logit, to a score that rises with Yes.

    For fixed choices there is an output for each, and for fixed levels one that rises with the level.
    """

    info: ReadoutInfo
    weight: Floats  # [outputs, layers, width]

    @property
    def site(self) -> Site:
        return Site(self.info.layers, self.info.at_turn_end)

    def project(self, heads: Floats) -> Floats:  # [items, outputs]
        """Return the part of the score that comes from the heads."""
        # einsum calls no BLAS, whose threads would compete with the model's in the middle of a pass.
        return np.asarray(np.einsum("ilw,olw->io", heads, self.weight, dtype=float) + self.info.offsets)

    def head_shares(self, heads: Floats, count: int) -> Floats:  # [layers, heads]
        """Return each head's share of the variance of the first output, on some items. The shares add up to 1."""
        total = self.project(heads)[:, 0]
        parts = np.einsum("i,ilw->lw", (total - total.mean()).astype("f4"), heads) * self.weight[0]
        by_head = np.stack([part.sum(axis=1) for part in np.array_split(parts, count, axis=1)], axis=1)
        return np.asarray(by_head / (by_head.sum() or 1))

    def score(self, projected: Floats, logit: Floats) -> Floats:
        return projected + self.info.logit_weight * logit if self.info.logit_weight else projected


@dataclass(frozen=True)
class Guard:
    """A detector of items that are unlike every domain of the delta's training rows."""

    info: GuardInfo
    means: Floats  # [domains, layers, width]
    scales: Floats  # [domains, layers, width]

    def flags(self, heads: Floats) -> Bools:  # [items]
        return distance(heads, self.means, self.scales) > self.info.threshold
