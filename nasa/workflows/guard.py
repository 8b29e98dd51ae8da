"""Fitting a delta's out-of-domain guard to the items that the delta was made for."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from nasa.backends.base import Backend, Capability
from nasa.backends.passes import read_sites
from nasa.core.arrays import Bools, Floats, Ints
from nasa.core.items import Item, domain_rows, group_keys
from nasa.core.options import FitOptions
from nasa.core.runs import Progress
from nasa.delta.manifest import GuardInfo
from nasa.delta.readout import Guard, Readout, guard_site
from nasa.stats.bootstrap import FOLDS, assign_folds
from nasa.stats.outliers import alarm_threshold, domain_moments, out_of_fold_distance
from nasa.workflows.sampling import shuffled

_MIN_DOMAIN_ROWS = 20
_MAX_DOMAINS = 16
_MIN_SAMPLE = 300
_SAMPLE_PER_DOMAIN = 100


def fit_guard(items: Sequence[Item], heads: Floats, layers: range, seed: int) -> tuple[Guard, Bools]:
    """Return the guard, and which of the items it flags when their own fold is left out."""
    groups = group_keys(items)
    groups = groups if len(set(groups)) >= FOLDS else list(map(str, range(len(items))))
    domains = _domains(items)
    folds = assign_folds(groups, np.zeros(len(items), bool), seed)
    distances = out_of_fold_distance(heads, domains, folds)
    info = GuardInfo(first_layer=layers[0], last_layer=layers[-1], threshold=alarm_threshold(distances))
    return Guard(info, *domain_moments(heads, domains)), distances > info.threshold


def guard_from_sample(
    backend: Backend, items: Sequence[Item], readout: Readout | None, seed: int, progress: Progress
) -> Guard | None:
    """Run a sample of the items and fit a guard to it. Return None if the back end shows no head outputs."""
    if Capability.HEAD_OUTPUTS not in backend.capabilities:
        return None
    size = max(_MIN_SAMPLE, _SAMPLE_PER_DOMAIN * len(_domains(items)))
    site = guard_site(backend.layer_count, readout)
    sample = shuffled(items, seed)[:size]
    tick = partial(progress, "Fitting the out-of-domain guard")
    _, heads = read_sites(backend, backend.encode(sample), [site], stop_early=True, tick=tick)
    return fit_guard(sample, heads[site], site.layers, seed)[0]


def _domains(items: Sequence[Item]) -> list[Ints]:
    """Return the rows of each large domain. All other rows count as one more, if there are enough of them."""
    named = sorted(domain_rows(items).values(), key=len, reverse=True)[:_MAX_DOMAINS]
    large = [np.array(rows) for rows in named if len(rows) >= _MIN_DOMAIN_ROWS]
    rest = np.setdiff1d(np.arange(len(items)), [row for rows in large for row in rows])
    return [*large, rest] if len(rest) >= _MIN_DOMAIN_ROWS or not large else large


def guard_needs(options: FitOptions) -> set[Capability]:
    """Return what a back end must offer for the policy that was asked for."""
    return set() if options.out_of_domain in (None, "answer") else {Capability.HEAD_OUTPUTS}
