"""The readout method: a linear map from the attention heads' outputs to the answer, fitted with no gradients."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from nasa.backends.base import Backend, Capability
from nasa.backends.passes import read_sites, sites_for
from nasa.core.arrays import Floats, Ints
from nasa.core.items import group_keys
from nasa.methods.base import FitInput, Method
from nasa.methods.ridge import STRENGTHS, Blend, RidgeFit, RidgeFitter, as_readout, correlation, fit_blend, projected
from nasa.prompting.prompts import all_parts, deciding_parts
from nasa.stats.bootstrap import assign_folds
from nasa.stats.chance import shuffled_p_value, shuffles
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
        return fitter.tested(fitter.fit(np.arange(len(inputs.pool.items))))


class PoolReadout:
    """Fits read-outs to the head outputs of a pool, so the model is not run again.

    With `or_threshold`, a threshold may be kept in a read-out's place, and the test against chance allows for that.
    """

    def __init__(self, pool: Pool, *, or_threshold: bool = False) -> None:
        assert pool.features
        pool.progress("Fitting the read-out", 0, 0)
        self._pool = pool
        self._or_threshold = or_threshold
        self._features = pool.features
        self._ridge = RidgeFitter(pool.features)

    def fit(self, items: Ints) -> Fitted:
        """Fit on some items, and calibrate on their out-of-fold scores."""
        known = np.isin(self._features.owners, items)
        fit = self._ridge.fit(np.flatnonzero(known))
        weight, offset, scores = self._with_more_rows(fit, known.sum())
        blend = Blend()
        if self._features.prior and not fit.site.at_turn_end:
            logit, right = self._features.prior
            blend = fit_blend(scores[known], logit[known], right[known])
            scores = blend.apply(scores, logit)
        scores = self._pool.by_item(scores)
        readout = as_readout(fit.site, fit.strength, weight, offset, blend)
        return Fitted(self._pool.calibrate(scores, items), scores, len(items), self.fit, readout=readout)

    def _with_more_rows(self, fit: RidgeFit, size: int) -> list[Floats]:
        """Average the fit with one for each further shard. None saw the pool, so its scores stay out of sample."""
        parts = [(size, fit.weight, fit.offset, fit.scores)]
        for shard in self._pool.more_features():
            rows = np.arange(len(shard.groups))
            weight, offset = RidgeFitter(shard.at(fit.site)).weights(fit.site, fit.strength, rows)
            parts.append((len(rows), weight, offset, projected(self._features.heads[fit.site], weight, offset)))
        sizes, *columns = zip(*parts, strict=True)
        return [np.average(column, axis=0, weights=sizes) for column in columns]

    def tested(self, fitted: Fitted) -> Fitted:
        """Add how often the best fit to shuffled labels follows them as well as this fit follows the real ones.

        This uses every row and allows for every choice of the fit. It is left out for a pool so large that the plain
        test of the cross-validated scores is strong enough.
        """
        pool = self._pool
        if not pool.can_shuffle or pool.testing != "cross_validation" or len(pool.items) > _MAX_SHUFFLED_ROWS:
            return fitted
        p_value = shuffled_p_value(correlation(fitted.scores, pool.labels > 0), self._on_shuffled_labels)
        return replace(fitted, p_value=p_value)

    @cached_property
    def _on_shuffled_labels(self) -> Floats:
        pool = self._pool
        labels = np.column_stack(list(shuffles(pool.labels > 0, self._features.groups, pool.options.seed)))
        return self._ridge.best_correlations(labels, pool.base, or_logit=self._or_threshold)


def fit_in_shards(inputs: FitInput, backend: Backend, validation_logit: Floats) -> Fitted:
    """Average one ridge fit for each shard of yes/no rows, so that memory does not grow with their number.

    The first shard chooses the site and the strength. Averaging removes noise but not shrinkage, so the strength is
    divided by the number of shards. The validation rows then weigh the model's logit and calibrate the score.
    """
    train = inputs.train
    count = -(-len(train) // MAX_POOL)
    order = assign_folds(group_keys(train.items), train.labels, inputs.options.seed, count).argsort(kind="stable")
    sites = sites_for(backend, train.prompts)
    weight: Any = 0
    offset: Any = 0
    for number, shard in enumerate(map(train.take, np.array_split(order, count)), 1):
        tick = partial(inputs.progress, f"Reading head outputs, part {number} of {count}")
        heads = read_sites(backend, shard.prompts, sites, stop_early=True, tick=tick)[1]
        ridge = RidgeFitter(features_of(backend, shard, heads))
        rows = np.arange(len(shard))
        if number == 1:
            site, strength, _ = ridge.choose(rows)
            strength = max(strength / count, STRENGTHS[0])
            sites = [site]
        share = len(shard) / len(train)
        shard_weight, shard_offset = ridge.weights(site, strength, rows)
        weight += share * shard_weight
        offset += share * shard_offset
        del ridge, heads  # before the next shard's are read

    prompts = inputs.validation.prompts
    parts = all_parts(prompts)
    is_whole = len(parts) == len(prompts)
    tick = partial(inputs.progress, "Validating the read-out")
    scores: Floats = np.zeros(len(parts))

    def receive(rows: list[int], heads: Floats) -> None:
        scores[rows] = projected(heads, weight, offset)

    read = [part.until(site.at_turn_end) for part in parts]
    outputs = backend.stream_heads(read, site.layers, receive, stop_early=is_whole or site.at_turn_end, tick=tick)
    blend = Blend()
    if not site.at_turn_end:
        logit = validation_logit if is_whole else outputs.logit
        deciding = deciding_parts(prompts, scores)[0]
        blend = fit_blend(scores[deciding], logit[deciding], inputs.validation.labels)
        scores = blend.apply(scores, logit)
    readout = as_readout(site, strength, weight, offset, blend)
    return inputs.calibrated(scores[deciding_parts(prompts, scores)[0]], readout=readout)
