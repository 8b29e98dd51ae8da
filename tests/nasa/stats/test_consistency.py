import numpy as np

from nasa.stats.consistency import agnostic_heads


def test_only_heads_that_rank_high_on_nearly_every_item_are_query_agnostic():
    nas = np.random.default_rng(0).normal(size=(100, 4, 5))
    nas[:, 1, 2] += 10
    nas[:, 3, 0] += 20
    nas[:50, 0, 0] += 1000
    nas[:, 2, 4] -= 10
    assert agnostic_heads(nas) == [(3, 0), (1, 2)]
    assert agnostic_heads(-nas) == [(2, 4)]
