"""Fitting a read-out by dual ridge regression. Leaving out one group at a time chooses its band and strength."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nasa.core.arrays import Bools, Floats, Ints
from nasa.delta.manifest import ReadoutInfo
from nasa.delta.readout import Readout
from nasa.stats.chance import unit_columns
from nasa.stats.outliers import moments
from nasa.tasks.base import Features

_INTERCEPT = 100.0
"""A constant added to a kernel whose diagonal is about 1. It acts as an intercept that is all but unpenalised."""
STRENGTHS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)
_LOGIT_SHARES = np.array([0, 0.2, 0.35, 0.5, 0.65, 0.8])
_MIN_LOGIT_GAIN = 0.01
"""How much the model's own logit must add to the correlation with the labels. Using it costs the early stop."""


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


@dataclass(frozen=True)
class RidgeFit:
    band: range
    strength: float
    rows: Ints
    dual: Floats
    intercept: Floats
    out_of_fold: Floats


class Blend(NamedTuple):
    """The weights of a ridge score and of the model's own logit in the final score."""

    ridge: float
    logit: float
    offset: float

    def apply(self, ridge: Floats, logit: Floats) -> Floats:
        return self.ridge * ridge + self.logit * logit + self.offset


class RidgeFitter:
    """One kernel for each band, from which any subset of the rows can be fitted.

    The features are standardised once, over all the rows. That uses no labels, so it leaks none between folds.
    """

    def __init__(self, features: Features, layers: range, bands: Sequence[range]) -> None:
        """Where the targets have an axis of outputs, so do the scores, the weights and the offsets."""
        self._heads = heads = features.heads
        self._layers = layers
        self._targets = features.targets
        self._groups = np.array(features.groups)
        self._mean, self._scale = moments(heads)
        self._kernels = {band: np.zeros((len(heads), len(heads)), "f4") for band in bands}
        for layer in layers:
            standardised = self._standardised(layer)
            gram = standardised @ standardised.T
            for band, kernel in self._kernels.items():
                kernel += gram / (len(band) * heads.shape[2]) if layer in band else 0

    def fit(self, rows: Ints, strengths: Sequence[float] = STRENGTHS, bands: Sequence[range] = ()) -> RidgeFit:
        """Fit on some rows, with the band and the strength whose out-of-fold scores best follow the labels."""
        targets = self._targets[rows]
        fits = []
        for band in bands or self._kernels:
            path = ridge_path(self._kernels[band][np.ix_(rows, rows)], targets, self._groups[rows].tolist(), strengths)
            columns = zip(
                strengths, path.dual.swapaxes(0, 1), path.intercept, path.out_of_fold.swapaxes(0, 1), strict=True
            )
            fits += [RidgeFit(band, strength, rows, *fitted) for strength, *fitted in columns]
        return max(fits, key=lambda fit: correlation(fit.out_of_fold, targets - targets.mean(axis=0)))

    def best_correlations(self, labels: Bools, logit: Floats) -> Floats:  # [rows, labellings] -> [labellings]
        """Fit each labelling, and return the best out-of-fold correlation of any band, strength and blend."""
        targets = unit_columns(labels)
        prior = unit_columns(logit)
        shares = _LOGIT_SHARES[:, None, None]
        of_prior = prior @ targets
        best = np.full(labels.shape[1], -1.0)
        for kernel in self._kernels.values():
            path = ridge_path(kernel, np.where(labels, 1.0, -1.0), self._groups.tolist(), STRENGTHS)
            ridge = unit_columns(path.out_of_fold)  # [rows, strengths, labellings]
            covariance = (1 - shares) * np.einsum("rsl,rl->sl", ridge, targets) + shares * of_prior
            variance = (1 - shares) ** 2 + shares**2 + 2 * shares * (1 - shares) * np.tensordot(prior, ridge, 1)
            best = np.maximum(best, (covariance / np.sqrt(variance.clip(min=1e-12))).max(axis=(0, 1)))
        return best

    def scores(self, fit: RidgeFit) -> Floats:
        return np.asarray(self._kernels[fit.band][:, fit.rows] @ fit.dual + fit.intercept)

    def weights(self, fit: RidgeFit) -> tuple[Floats, Floats]:  # [layers of the band, width]
        """Return the fit as a weight on the raw head outputs, and an offset."""
        part = slice(fit.band.start - self._layers.start, fit.band.stop - self._layers.start)
        summed = np.stack([fit.dual.T @ self._standardised(layer)[fit.rows] for layer in fit.band], axis=-2)
        weight = summed / (self._scale[part].size * self._scale[part])
        return weight, fit.intercept - (weight * self._mean[part]).sum(axis=(-2, -1))

    def _standardised(self, layer: int) -> Floats:  # [rows, width]
        index = layer - self._layers.start
        return np.asarray((self._heads[:, index] - self._mean[index]) / self._scale[index])


def fit_blend(ridge: Floats, logit: Floats, labels: Bools) -> Blend:
    """Weigh the model's own logit as a prior, against out-of-sample ridge scores. The result has a scale of about 1."""
    ridge_scale = ridge.std() or 1.0
    logit_scale = logit.std() or 1.0
    blends = [
        Blend((1 - share) / ridge_scale, share / logit_scale, -share * logit.mean() / logit_scale)
        for share in _LOGIT_SHARES
    ]
    return max(blends, key=lambda one: correlation(one.apply(ridge, logit), labels) - _MIN_LOGIT_GAIN * (one.logit > 0))


def as_readout(fit: RidgeFit, weight: Floats, offset: Floats, blend: Blend) -> Readout:
    info = ReadoutInfo(
        first_layer=fit.band[0],
        last_layer=fit.band[-1],
        offsets=tuple(np.atleast_1d(blend.ridge * offset + blend.offset)),
        logit_weight=blend.logit,
        strength=fit.strength,
    )
    return Readout(info, (blend.ridge * weight.reshape(-1, *weight.shape[-2:])).astype("f4"))


def correlation(scores: Floats, targets: Floats | Bools) -> float:
    varies = np.ptp(scores) and (targets != targets.flat[0]).any()
    return float(np.corrcoef(scores.ravel(), targets.ravel())[0, 1]) if varies else 0.0
