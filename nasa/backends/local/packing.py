"""Packing prompts end to end, so that tokens which prompts share are computed once.

Sorted prompts form a tree in which a token's children are the tokens that follow it. A pack lists the tree
depth first, so token `j` is visible to token `i` exactly when `j <= i < ends[j]`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from nasa.core.arrays import Bools
from nasa.prompting.prefixes import Ids, common_length

_LONG_CONTEXT = 128
_STRETCH = 8
"""Questions on one long context may fill this many budgets, since a new pack would compute it again."""


@dataclass(eq=False)
class Pack:
    members: list[int] = field(default_factory=list)
    """Which of the caller's prompts it holds."""
    shared: list[int] = field(default_factory=list)
    """For each member, how many of its tokens an earlier member brought."""
    lasts: list[int] = field(default_factory=list)
    """For each member, the index of its last token."""
    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)

    def paths(self) -> Bools:  # [members, tokens]
        """Which tokens make up each member."""
        lasts = np.array(self.lasts)[:, None]
        paths: Bools = (np.arange(len(self.tokens)) <= lasts) & (lasts < np.array(self.ends))
        return paths


def pack(prompts: Sequence[Ids], budget: int) -> Iterator[Pack]:
    """Yield packs of about `budget` tokens. A longer prompt is never split."""
    current, path = Pack(), list[int]()
    previous: Ids = ()
    for member in sorted(range(len(prompts)), key=prompts.__getitem__):
        ids = prompts[member]
        shared = common_length(previous, ids)
        room = shared + budget * _STRETCH if shared >= _LONG_CONTEXT else budget
        if current.members and len(current.tokens) + len(ids) - shared > room:
            yield _close(current, path)
            current, path, shared = Pack(), [], 0
        _close(current, path[shared:])
        fresh = range(len(current.tokens), len(current.tokens) + len(ids) - shared)
        path = [*path[:shared], *fresh]
        current.tokens += ids[shared:]
        current.positions += range(shared, len(ids))
        current.ends += [0] * len(fresh)
        current.members.append(member)
        current.shared.append(shared)
        current.lasts.append(path[-1])
        previous = ids
    if current.members:
        yield _close(current, path)


def _close(current: Pack, branch: Sequence[int]) -> Pack:
    for index in branch:
        current.ends[index] = len(current.tokens)
    return current
