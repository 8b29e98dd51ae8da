"""Fitting a read-out by dual ridge regression. Leaving out one group at a time chooses its site and strength."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nasa.core.arrays import Bools, Floats, Ints
from nasa.delta.manifest import ReadoutInfo
from nasa.delta.readout import Readout, Site
from nasa.stats.bootstrap import assign_folds
from nasa.stats.chance import unit_columns
from nasa.stats.outliers import moments
from nasa.tasks.base import Features

_INTERCEPT = 100.0
"""A constant added to a kernel whose diagonal is about 1. It acts as an intercept that is all but unpenalised."""
STRENGTHS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)
_LOGIT_SHARES = np.array([0, 0.2, 0.35, 0.5, 0.65, 0.8])
_MIN_LOGIT_GAIN = 0.01
"""How much the model's own logit must add to the correlation with the labels. Using it costs the early stop."""
_USUAL_STRENGTH = 0.3
_PULL = 0.5
"""What a strength ten times off the usual one must add to the correlation, times the root of the number of rows."""
_TOLERANCE = 0.04
"""The loss in correlation that a cheaper site may have. It is worth about 0.02 in accuracy."""
_MANY_ROWS = 500


@dataclass(frozen=True)
class RidgePath:
    """Fits to one kernel. A row's score is `kernel_row @ dual + intercept`, and is centred on the training rows."""

    dual: Floats  # [rows, strengths], and like the others a last axis of outputs if the targets have one
    intercept: Floats  # [strengths]
    out_of_fold: Floats  # [rows, strengths]
    """Each row's score from the fit that leaves out its whole group."""


def ridge_path(kernel: Floats, targets: Floats, groups: Sequence[str], strengths: Sequence[float]) -> RidgePath:
    """Fit every strength from one eigendecomposition.

    The mean of the training targets is taken off each score. Left in, it would fall whenever a Yes is left out, and a
    strongly penalised fit would seem to rank the rows backwards.
    """
    values, vectors = np.linalg.eigh(kernel.astype(float) + _INTERCEPT)
    inverse = 1 / (values.clip(min=0)[:, None] + np.array(strengths))  # [rows, strengths]
    columns = targets.reshape(len(targets), -1)  # [rows, outputs]
    dual = np.tensordot(vectors, (vectors.T @ columns)[:, None] * inverse[..., None], 1)
    out_of_fold = np.zeros_like(dual)
    _, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    by_group = group_of.argsort(kind="stable")
    for size in np.unique(sizes):
        rows = by_group[sizes[group_of[by_group]] == size].reshape(-1, size)  # [groups, size]
        basis = vectors[rows]
        others = columns.sum(axis=0) - columns[rows].sum(axis=1, keepdims=True)
        for column in range(len(strengths)):
            residual = np.linalg.solve((basis * inverse[:, column]) @ basis.mT, dual[rows, column])
            out_of_fold[rows, column] = columns[rows] - residual - others / max(len(targets) - size, 1)
    out_of_fold = out_of_fold.round(9)  # where nothing can be learnt, rounding errors would follow the labels
    dual, out_of_fold = (array.reshape(*inverse.shape, *targets.shape[1:]) for array in (dual, out_of_fold))
    return RidgePath(dual, _INTERCEPT * dual.sum(axis=0) - targets.mean(axis=0), out_of_fold)


class RidgeFit(NamedTuple):
    site: Site
    strength: float
    weight: Floats  # [layers, width], and first an axis of outputs if the targets have one
    offset: Floats
    scores: Floats
    """Every row's score. None comes from a fit that saw the row's group."""


class Blend(NamedTuple):
    """The weights of a ridge score and of the model's own logit in the final score."""

    ridge: float = 1
    logit: float = 0
    offset: float = 0

    def apply(self, ridge: Floats, logit: Floats) -> Floats:
        return self.ridge * ridge + self.logit * logit + self.offset


class RidgeFitter:
    """One kernel for each site, from which any subset of the rows can be fitted.

    The features are standardised once, over all the rows. That uses no labels, so it leaks none between folds.
    """

    def __init__(self, features: Features) -> None:
        self._features = features
        self._groups = np.array(features.groups)
        self._moments = {site: moments(heads) for site, heads in features.heads.items()}

    @cached_property
    def _kernels(self) -> dict[Site, Floats]:
        return {site: self._kernel(site, np.arange(len(self._groups))) for site in self._features.heads}

    def fit(self, rows: Ints) -> RidgeFit:
        """Fit on some rows. Their own scores leave out a group, or a fold where the heads are weighed by the labels."""
        site, strength, out_of_fold = self.choose(rows)
        heads = self._features.heads[site]
        weight, offset = self.weights(site, strength, rows)
        scores = projected(heads, weight, offset)
        if self._features.head_size:
            count = 10 if len(rows) <= _MANY_ROWS else 5
            folds = assign_folds(self._groups[rows].tolist(), self._features.targets[rows] > 0, 0, count)
            for fold in np.unique(folds):
                own, others = rows[folds == fold], rows[folds != fold]
                scores[own] = projected(heads[own], *self.weights(site, strength, others)) if len(others) else 0
        else:
            scores[rows] = out_of_fold
        return RidgeFit(site, strength, weight, offset, scores)

    def choose(self, rows: Ints) -> tuple[Site, float, Floats]:
        """Return a site and a strength, with their out-of-fold scores. All heads weigh the same here."""
        targets = self._features.targets[rows]
        centred = targets - targets.mean(axis=0)
        usual = self._features.usual
        penalties = bool(usual) * _PULL * abs(np.log10(np.array(STRENGTHS) / _USUAL_STRENGTH)) / math.sqrt(len(rows))
        strengths = {}
        scores = {}
        for site, kernel in self._kernels.items():
            path = ridge_path(kernel[np.ix_(rows, rows)], targets, self._groups[rows].tolist(), STRENGTHS)
            column = np.argmax([correlation(one, centred) for one in path.out_of_fold.swapaxes(0, 1)] - penalties)
            strengths[site] = STRENGTHS[column]
            scores[site] = path.out_of_fold[:, column]

        if usual:
            site = cheapest_site(scores, usual, targets, self._groups[rows])
        else:
            site = max(scores, key=lambda site: correlation(scores[site], centred))
        return site, strengths[site], scores[site]

    def weights(self, site: Site, strength: float, rows: Ints) -> tuple[Floats, Floats]:
        """Return the fit to some rows as a weight on the raw head outputs, and an offset."""
        targets = self._features.targets[rows]
        mean, scale = self._moments[site]
        if size := self._features.head_size:
            shares = np.stack([head_fits(layer, targets, size) for layer in self._standardised(site, rows)])
            shares /= shares.mean()
            kernel = self._kernel(site, rows, shares)
            level = max(float(kernel.diagonal().mean()), 1e-12)
            kernel, shares = kernel / level, shares / level
        else:
            kernel, shares = self._kernels[site][np.ix_(rows, rows)], np.ones(1)

        dual = np.linalg.solve(kernel.astype(float) + _INTERCEPT + strength * np.eye(len(rows)), targets)
        summed = np.stack([dual.T @ layer for layer in self._standardised(site, rows)], axis=-2)
        weight = summed * shares / (scale.size * scale)
        return weight, _INTERCEPT * dual.sum(axis=0) - targets.mean(axis=0) - (weight * mean).sum(axis=(-2, -1))

    def best_correlations(self, labels: Bools, logit: Floats, *, or_logit: bool) -> Floats:  # [labellings]
        """Fit each column of labels, and return the best out-of-fold correlation of any site, strength and blend.

        With `or_logit`, the logit alone is one more choice.
        """
        targets = unit_columns(labels)
        prior = unit_columns(logit)
        shares = _LOGIT_SHARES[:, None, None]
        of_prior = prior @ targets
        best = np.where(or_logit, of_prior, -1)
        for kernel in self._kernels.values():
            path = ridge_path(kernel, np.where(labels, 1.0, -1.0), self._groups.tolist(), STRENGTHS)
            ridge = unit_columns(path.out_of_fold)  # [rows, strengths, labellings]
            covariance = (1 - shares) * np.einsum("rsl,rl->sl", ridge, targets) + shares * of_prior
            variance = (1 - shares) ** 2 + shares**2 + 2 * shares * (1 - shares) * np.tensordot(prior, ridge, 1)
            best = np.maximum(best, (covariance / np.sqrt(variance.clip(min=1e-12))).max(axis=(0, 1)))
        return best

    def _kernel(self, site: Site, rows: Ints, shares: Floats | None = None) -> Floats:
        kernel = np.zeros((len(rows), len(rows)), "f4")
        for index, layer in enumerate(self._standardised(site, rows)):
            scaled = layer if shares is None else layer * np.sqrt(shares[index], dtype="f4")
            kernel += scaled @ scaled.T
        return np.asarray(kernel / self._moments[site][0].size)

    def _standardised(self, site: Site, rows: Ints) -> Iterator[Floats]:  # [rows, width] for each layer
        for index, (mean, scale) in enumerate(zip(*self._moments[site], strict=True)):
            yield (self._features.heads[site][rows, index] - mean) / scale


def projected(heads: Floats, weight: Floats, offset: Floats) -> Floats:
    """Return scores, rounded so that where nothing can be learnt, no rounding error follows the labels."""
    return np.asarray(np.einsum("ilw,...lw->i...", heads, weight) + offset).round(9)


def head_fits(layer: Floats, targets: Floats, size: int) -> Floats:  # [rows, width] -> [width]
    """Return the square of each head's fit to the labels, for each of its values.

    The fit is the alignment of the head's own kernel with the labels' outer product. The diagonal is left out of
    both, since a row always agrees with itself.
    """
    size = math.gcd(size, layer.shape[1])
    heads = layer.reshape(len(layer), -1, size).swapaxes(0, 1)  # [heads, rows, size]
    centred = (targets - targets.mean()).astype("f4")
    diagonal = np.square(heads).sum(axis=2)
    agreement = np.square(centred @ heads).sum(axis=1) - diagonal @ np.square(centred)
    squares = np.square(heads.mT @ heads).sum(axis=(1, 2)) - np.square(diagonal).sum(axis=1)
    return np.repeat(agreement.clip(min=0) ** 2 / squares.clip(min=1e-6) + 1e-9, size)


def cheapest_site(scores: Mapping[Site, Floats], usual: Site, targets: Floats, groups: NDArray[Any]) -> Site:
    """Return the first site that is shown to be nearly as good as the usual one, or as one that beats it.

    Each site's gain in correlation counts less its standard error, which comes from each group's influence on it.
    """
    labels = unit_columns(targets)
    _, group_of = np.unique(groups, return_inverse=True)

    def influences(site: Site) -> Floats:
        own = unit_columns(scores[site])
        return np.asarray(np.bincount(group_of, own * labels - (own @ labels) * (own**2 + labels**2) / 2))

    gains = {
        site: correlation(own, targets) - np.linalg.norm(influences(site) - influences(usual))
        for site, own in scores.items()
    }
    return next(site for site, gain in gains.items() if gain >= max(gains.values()) - _TOLERANCE)


def fit_blend(ridge: Floats, logit: Floats, labels: Bools) -> Blend:
    """Weigh the model's own logit as a prior, against out-of-sample ridge scores. The result has a scale of about 1."""
    ridge_scale = ridge.std() or 1.0
    logit_scale = logit.std() or 1.0
    blends = [
        Blend((1 - share) / ridge_scale, share / logit_scale, -share * logit.mean() / logit_scale)
        for share in _LOGIT_SHARES
    ]
    return max(blends, key=lambda one: correlation(one.apply(ridge, logit), labels) - _MIN_LOGIT_GAIN * (one.logit > 0))


def as_readout(site: Site, strength: float, weight: Floats, offset: Floats, blend: Blend) -> Readout:
    info = ReadoutInfo(
        first_layer=site.layers[0],
        last_layer=site.layers[-1],
        offsets=tuple(np.atleast_1d(blend.ridge * offset + blend.offset)),
        logit_weight=blend.logit,
        strength=strength,
        at_turn_end=site.at_turn_end,
    )
    return Readout(info, (blend.ridge * weight.reshape(-1, *weight.shape[-2:])).astype("f4"))


def correlation(scores: Floats, targets: Floats | Bools) -> float:
    varies = np.ptp(scores) and (targets != targets.flat[0]).any()
    return float(np.corrcoef(scores.ravel(), targets.ravel())[0, 1]) if varies else 0.0
