"""How far a fit may carry: whether its labels can be told from the wording, and how it does on a domain left out."""

from collections.abc import Sequence

import numpy as np

from nasa.core.items import Item, domain_rows, group_keys
from nasa.methods.ridge import correlation, ridge_path
from nasa.reports.alignment import LeftOutDomain, WordingRival
from nasa.reports.results import AnyEvaluation
from nasa.stats.bootstrap import interval
from nasa.stats.words import word_kernel
from nasa.tasks.base import Fitted, Pool, TaskMetrics

_MAX_ROWS = 1000
_STRENGTHS = (0.1, 0.3, 1.0, 3.0)
_CLOSE = 2 / 3
"""The share of the delta's lead over guessing from which the wording comes close."""
_MAX_DOMAINS = 10
_MIN_DOMAIN_ROWS = 10


def wording_rival(metrics: TaskMetrics, pool: Pool, test: Sequence[Item], result: AnyEvaluation) -> WordingRival | None:
    """Fit the read-out's ridge to the words of each field alone, and test the field that best follows the labels.

    A cross-validated result has no other rows than its test's, so each of those is scored by a fit without its group.
    """
    seed = pool.options.seed
    random = np.random.default_rng(seed)
    train = rows = test = _sample(test, random)
    if not result.cross_validated:
        train = _sample(pool.splits.train + pool.splits.validation, random)
        rows = train + test
    if not result.chance or not metrics.can_rank(train, test):
        return None

    targets = metrics.targets(train)
    values = list(map(pool.backend.template.values, rows))
    count = len(train)
    fits = []
    for field in values[0]:
        texts = [row[field] for row in values]
        if len(set(texts[:count])) > 1:
            kernel = word_kernel(texts)[:, :count]
            path = ridge_path(kernel[:count], targets, group_keys(train), _STRENGTHS)
            for column in range(len(_STRENGTHS)):
                # Where no word is shared, what is left of the intercept would follow the labels.
                known = path.out_of_fold[:, column].round(3)
                fresh = kernel[count:] @ path.dual[:, column] + path.intercept[column]
                fits.append((field, known, known if result.cross_validated else fresh))
    if not fits:
        return None

    field, known, scores = max(fits, key=lambda fit: correlation(fit[1], targets - targets.mean(axis=0)))
    rival = interval(metrics.rival_draws(known, train, scores, test, seed))
    guess = getattr(result, "constant", 0.5)
    lead = metrics.figure_of(result, "aligned_calibrated").value - guess
    beats_guessing = min((rival.low - guess) * lead, (rival.high - guess) * lead) > 0
    is_close = result.chance.passed and beats_guessing and (rival.value - guess) / lead >= _CLOSE
    return WordingRival(field=field, figure=rival, items=len(test), is_close=is_close)


def left_out_domains(pool: Pool, fitted: Fitted) -> dict[str, LeftOutDomain]:
    """Fit a read-out again without each of the largest domains, and test it there. This does not run the model."""
    if not (fitted.readout and fitted.refit) or pool.splits.shards > 1:
        return {}
    groups = np.array(group_keys(pool.items))
    largest = sorted(domain_rows(pool.items).items(), key=lambda pair: -len(pair[1]))[:_MAX_DOMAINS]
    results = {}
    for name, own in sorted(largest):
        others = np.flatnonzero(~np.isin(groups, groups[own]))
        if all(
            len(set(groups[rows])) >= _MIN_DOMAIN_ROWS and len(set(pool.labels[rows])) > 1 for rows in (own, others)
        ):
            without = fitted.refit(others)
            if len(without.scores) == len(fitted.scores):
                seen, unseen = (interval(abs(one)) for one in pool.draws([fitted, without], np.array(own)))
                results[name] = LeftOutDomain(items=len(own), with_it=seen, without_it=unseen)
    return results


def _sample(items: Sequence[Item], random: np.random.Generator) -> list[Item]:
    return [items[row] for row in np.sort(random.permutation(len(items))[:_MAX_ROWS])]
