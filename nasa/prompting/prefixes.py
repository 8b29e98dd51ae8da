"""Counting the tokens that prompts share at their start, which a back end computes only once."""

from collections.abc import Sequence
from itertools import pairwise

Ids = tuple[int, ...]


def common_length(first: Ids, second: Ids) -> int:
    differing = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))


def unshared_tokens(prompts: Sequence[Ids]) -> int:
    """Count the tokens of the prompts, with each shared prefix counted once."""
    return sum(len(ids) - common_length(previous, ids) for previous, ids in pairwise([(), *sorted(prompts)]))
