"""Telling items that are unlike a sample, by the mean of their squared standardised features."""

from collections.abc import Sequence

import numpy as np

from nasa.core.arrays import Floats, Ints

FALSE_ALARMS = 0.02
_ENOUGH_FOR_A_QUANTILE = 100
_MAX_OVER_MEDIAN = 2.5


def moments(features: Floats) -> tuple[Floats, Floats]:  # [items, layers, width] -> [layers, width] each
    """Return each feature's mean and scale.

    Each variance is averaged with the mean variance of its layer. That steadies the estimates from a few dozen items,
    and keeps a feature that barely varies from counting as much as one that does.
    """
    variance = np.stack([features[:, layer].var(axis=0) for layer in range(features.shape[1])])
    return features.mean(axis=0), np.sqrt((variance + variance.mean(axis=-1, keepdims=True)) / 2 + 1e-12)


def distance(features: Floats, means: Floats, scales: Floats) -> Floats:  # [items]
    """Return each item's distance from the nearest of some domains. A domain's own items lie at about 1."""
    total = np.zeros((len(means), len(features)))
    for domain, layer in np.ndindex(means.shape[:2]):
        total[domain] += np.square((features[:, layer] - means[domain, layer]) / scales[domain, layer]).mean(axis=1)
    return np.asarray(total.min(axis=0) / means.shape[1])


def domain_moments(features: Floats, domains: Sequence[Ints]) -> tuple[Floats, Floats]:  # [domains, layers, width] each
    means, scales = zip(*(moments(features[rows]) for rows in domains if len(rows)), strict=True)
    return np.stack(means), np.stack(scales)


def out_of_fold_distance(features: Floats, domains: Sequence[Ints], folds: Ints) -> Floats:
    """Return each item's distance from the domains as the other folds show them."""
    distances = np.zeros(len(features))
    for fold in np.unique(folds):
        others = domain_moments(features, [rows[folds[rows] != fold] for rows in domains])
        distances[folds == fold] = distance(features[folds == fold], *others)
    return distances


def alarm_threshold(distances: Floats) -> float:
    """Return the distance that about 2% of new items like these would exceed.

    In a small sample that quantile is the largest distance, which one odd item can push so high that nothing is
    flagged. There it is capped, and a log-normal prediction bound stands under it.
    """
    from scipy.stats import t

    count, quantile = len(distances), float(np.quantile(distances, 1 - FALSE_ALARMS, method="weibull"))
    if count >= _ENOUGH_FOR_A_QUANTILE:
        return quantile
    logs = np.log(distances.clip(min=1e-12))
    bound = np.exp(logs.mean() + t.ppf(1 - FALSE_ALARMS, count - 1) * logs.std(ddof=1) * np.sqrt(1 + 1 / count))
    return max(float(bound), min(quantile, _MAX_OVER_MEDIAN * float(np.median(distances))))
