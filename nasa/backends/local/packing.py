"""Packing prompts end to end, so that tokens which prompts share are computed once.

Sorted prompts form a tree in which a token's children are the tokens that follow it. A pack lists the tree
depth first, so token `j` is visible to token `i` exactly when `j <= i < ends[j]`. The beginnings of label words of
several tokens hang from a prompt's last token as further branches.
"""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import ArrayLike

from nasa.core.arrays import Bools
from nasa.prompting.prompts import Ids, Prompt, common_length

_LONG_CONTEXT = 128
_LONG_CONTEXT_BUDGETS = 8
"""Number of token budgets that questions on one long context may fill, since a new pack would compute it again."""
_OPEN = 2**31 - 1
"""The end of a token that all later ones can see."""


class Pack:
    def __init__(self) -> None:
        self.members: list[int] = []
        """The caller's number for each of `prompts`."""
        self.prompts: list[Prompt] = []
        self.shared: list[int] = []
        """The number of each member's leading tokens that an earlier member already added."""
        self.last_indices: list[int] = []
        """The index of each member's last token."""
        self.read_indices: list[list[int]] = []
        """The tokens after which each member's predictions are read: its last, and then those of its branches."""
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self.ends: list[int] = []
        self._path: list[int] = []  # the tokens that lead to the newest one

    def add(self, member: int, prompt: Prompt, shared: int) -> None:
        self._extend(shared, prompt.input_ids[shared:])
        last = self._path[-1]
        start = len(self.tokens)
        for branch in prompt.branches:
            self._extend(len(prompt.input_ids) + len(branch) - 1, branch[-1:])

        self.members.append(member)
        self.prompts.append(prompt)
        self.shared.append(shared)
        self.last_indices.append(last)
        self.read_indices.append([last, *range(start, len(self.tokens))])

    def paths(self, indices: ArrayLike) -> Bools:  # [indices, tokens]
        """Return a mask of the tokens that lead to each of `indices`."""
        last = np.array(indices)[:, None]
        return (np.arange(len(self.tokens)) <= last) & (last < np.array(self.ends))

    def _extend(self, depth: int, ids: Ids) -> None:
        """Add tokens that see only the first `depth` tokens of the current path."""
        start = len(self.tokens)
        for index in self._path[depth:]:
            self.ends[index] = start
        self._path[depth:] = range(start, start + len(ids))
        self.tokens += ids
        self.positions += range(depth, depth + len(ids))
        self.ends += [_OPEN] * len(ids)


def pack(prompts: Mapping[int, Prompt], budget: int) -> Iterator[Pack]:
    """Yield packs of about `budget` tokens. A longer prompt is never split, nor parted from its branches."""
    current = Pack()
    for member, prompt in sorted(prompts.items(), key=lambda pair: pair[1].input_ids):
        shared = 0
        if current.prompts:
            shared = common_length(current.prompts[-1].input_ids, prompt.input_ids)
            limit = shared + budget * _LONG_CONTEXT_BUDGETS if shared >= _LONG_CONTEXT else budget
            if len(current.tokens) + len(prompt.input_ids) - shared > limit:
                yield current
                current = Pack()
                shared = 0
        current.add(member, prompt, shared)
    if prompts:
        yield current


def pack_together(*sequences: Ids) -> Pack:
    return next(pack(dict(enumerate(Prompt(None, "", ids) for ids in sequences)), _OPEN))
