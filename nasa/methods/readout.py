"""The readout method: a linear map from the attention heads' outputs to the answer, fitted with no gradients."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from nasa.backends.base import Backend, Capability
from nasa.core.arrays import Floats, Ints
from nasa.core.items import group_keys
from nasa.delta.readout import all_band_layers, band_slice, candidate_bands
from nasa.methods.base import FitInput, Method
from nasa.methods.ridge import STRENGTHS, Blend, RidgeFit, RidgeFitter, as_readout, fit_blend
from nasa.prompting.prompts import all_parts, deciding_parts
from nasa.stats.bootstrap import assign_folds
from nasa.stats.chance import shuffled_p_value, shuffles, unit_columns
from nasa.tasks.base import MAX_POOL, Fitted, Pool
from nasa.tasks.predicate import features_of

_MAX_SHUFFLED_ROWS = 500


class ReadoutMethod(Method):
    name = "readout"
    summary = "fits a linear map from the heads' outputs, and changes no weight"
    needs = frozenset({Capability.HEAD_OUTPUTS})
    reads = "heads"

    def fit(self, inputs: FitInput) -> Fitted:
        if inputs.pool.features is None:
            return fit_in_shards(inputs, inputs.backend, inputs.pool.predictions.logit)
        fitter = PoolReadout(inputs.pool)
        fitted = fitter.fit(np.arange(len(inputs.pool.items)))
        return replace(fitted, p_value=fitter.p_value(fitted.scores))


class PoolReadout:
    """Fits read-outs to the head outputs of a pool, so the model is not run again."""

    def __init__(self, pool: Pool) -> None:
        assert pool.features
        pool.progress("Fitting the read-out", 0, 0)
        self._pool = pool
        self._features = pool.features
        self._layers = all_band_layers(pool.backend.layer_count)
        self._ridge = RidgeFitter(pool.features, self._layers, candidate_bands(pool.backend.layer_count))

    def fit(self, items: Ints) -> Fitted:
        """Fit on some items, and calibrate on their out-of-fold scores."""
        known = np.isin(self._features.owners, items)
        fit = self._ridge.fit(np.flatnonzero(known))
        scores = self._ridge.scores(fit)
        scores[known] = fit.out_of_fold
        weight, offset, scores = self._with_more_rows(fit, scores)
        blend = Blend(1, 0, 0)
        if self._features.prior:
            logit, right = self._features.prior
            blend = fit_blend(scores[known], logit[known], right[known])
            scores = blend.apply(scores, logit)
        scores = self._pool.by_item(scores)
        readout = as_readout(fit, weight, offset, blend)
        return Fitted(self._pool.calibrate(scores, items), scores, len(items), self.fit, readout=readout)

    def _with_more_rows(self, fit: RidgeFit, scores: Floats) -> list[Floats]:
        """Average the fit with one for each further shard. None saw the pool, so its scores stay out of sample."""
        parts = [(len(fit.rows), *self._ridge.weights(fit), scores)]
        own = self._features.heads[:, band_slice(fit.band, self._pool.backend.layer_count)]
        for shard in self._pool.more_features():
            ridge = RidgeFitter(shard, self._layers, [fit.band])
            weight, offset = ridge.weights(ridge.fit(np.arange(len(shard.heads)), [fit.strength]))
            parts.append((len(shard.heads), weight, offset, np.tensordot(own, weight, ((1, 2), (-2, -1))) + offset))
        sizes, *columns = zip(*parts, strict=True)
        return [np.average(column, axis=0, weights=sizes) for column in columns]

    def p_value(self, scores: Floats, *, or_threshold: bool = False) -> float | None:
        """Return how often the best fit to shuffled labels follows them as well as these scores follow the real ones.

        This uses every row and allows for every choice of the fit. With `or_threshold`, the base's logit is one more
        choice. Return None for a pool so large that the plain test of the cross-validated scores is strong enough.
        """
        pool = self._pool
        if not pool.can_shuffle or pool.testing != "cross_validation" or len(scores) > _MAX_SHUFFLED_ROWS:
            return None
        best, of_logit = self._on_shuffled_labels
        correlation = float(unit_columns(scores) @ unit_columns(pool.labels > 0))
        return shuffled_p_value(correlation, np.maximum(best, of_logit) if or_threshold else best)

    @cached_property
    def _on_shuffled_labels(self) -> tuple[Floats, Floats]:
        pool = self._pool
        labels = np.stack(list(shuffles(pool.labels > 0, self._features.groups, pool.options.seed)), axis=1)
        return self._ridge.best_correlations(labels, pool.base), unit_columns(pool.base) @ unit_columns(labels)


def fit_in_shards(inputs: FitInput, backend: Backend, validation_logit: Floats) -> Fitted:
    """Average one ridge fit for each shard of yes/no rows, so that memory does not grow with their number.

    The first shard chooses the band and the strength. Averaging removes noise but not shrinkage, so the strength is
    divided by the number of shards. The validation rows then weigh the model's logit and calibrate the score.
    """
    train = inputs.train
    count = -(-len(train) // MAX_POOL)
    order = assign_folds(group_keys(train.items), train.labels, inputs.options.seed, count).argsort(kind="stable")
    layers = all_band_layers(backend.layer_count)
    bands = candidate_bands(backend.layer_count)
    chosen = None
    weight: Any = 0
    offset: Any = 0
    for number, shard in enumerate(map(train.take, np.array_split(order, count)), 1):
        tick = partial(inputs.progress, f"Reading head outputs, part {number} of {count}")
        heads = backend.head_outputs(shard.prompts, layers, stop_early=True, tick=tick)[1]
        ridge = RidgeFitter(features_of(shard, heads), layers, bands)
        chosen = chosen or ridge.fit(np.arange(len(shard)))
        layers = chosen.band
        bands = [chosen.band]
        fit = ridge.fit(np.arange(len(shard)), [max(chosen.strength / count, STRENGTHS[0])], bands)
        shard_weight, shard_offset = ridge.weights(fit)
        weight += len(shard) / len(train) * shard_weight
        offset += len(shard) / len(train) * shard_offset
        del ridge, heads  # before the next shard's are read

    prompts = inputs.validation.prompts
    parts = all_parts(prompts)
    plain = as_readout(fit, weight, offset, Blend(1, 0, 0))
    projected = np.zeros(len(parts))

    def receive(rows: list[int], heads: Floats) -> None:
        projected[rows] = plain.project(heads)[:, 0]

    is_whole = len(parts) == len(prompts)
    tick = partial(inputs.progress, "Validating the read-out")
    outputs = backend.stream_heads(parts, layers, receive, stop_early=is_whole, tick=tick)
    logit = validation_logit if is_whole else outputs.logit
    deciding = deciding_parts(prompts, projected)[0]
    blend = fit_blend(projected[deciding], logit[deciding], inputs.validation.labels)
    scores = blend.apply(projected, logit)
    return inputs.calibrated(scores[deciding_parts(prompts, scores)[0]], readout=as_readout(fit, weight, offset, blend))
