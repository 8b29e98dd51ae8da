"""Prompts: items as a model is given them, with the tokens that count as an answer and those that they share."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise, takewhile
from operator import eq
from typing import Self

import numpy as np

from nasa.core.arrays import Bools, Floats, Ints
from nasa.core.items import Item
from nasa.core.options import Chunk
from nasa.stats.metrics import labels_of

Ids = tuple[int, ...]
Span = tuple[int, int]
"""The start and the end of some characters in a text."""
Spellings = tuple[Ids, ...]
"""The token sequences that count as one label, such as those of "Compliant" and " compliant"."""
_MAX_RUN = 4


def common_length(first: Sequence[int], second: Sequence[int]) -> int:
    return sum(takewhile(bool, map(eq, first, second)))


def unshared_tokens(prompts: Sequence[Ids]) -> int:
    """Count the tokens of the prompts, with each shared prefix counted once."""
    return sum(len(ids) - common_length(previous, ids) for previous, ids in pairwise([(), *sorted(prompts)]))


@dataclass(frozen=True, eq=False)
class WordTree:
    """The spellings of all labels as a prefix tree. A step is one token after one of the `prefixes`."""

    prefixes: tuple[Ids, ...]
    """Every proper prefix of a spelling, depth first. The first is empty, and stands for the prompt's last token."""
    step_prefixes: list[int]  # [steps]: indices of `prefixes`
    step_tokens: list[int]  # [steps]
    paths: Ints  # [spellings, longest]: indices of steps, padded with the number of steps
    weights: Floats  # [labels, spellings]
    """Each label's probability as a sum over the spellings' probabilities. A spelling that begins with another, as
    "Yes indeed" does with "Yes", counts -1 for the shorter one's label, so that no reply counts twice."""


@lru_cache(256)
def word_tree(labels: tuple[Spellings, ...]) -> WordTree:
    owners = {spelling: label for label, spellings in enumerate(labels) for spelling in spellings}
    steps = sorted({spelling[:length] for spelling in owners for length in range(1, len(spelling) + 1)})
    prefixes = sorted({step[:-1] for step in steps})

    paths = np.full((len(owners), max(map(len, owners))), len(steps))
    weights = np.zeros((len(labels), len(owners)), "f4")
    for column, (spelling, label) in enumerate(owners.items()):
        beginnings = [spelling[:length] for length in range(1, len(spelling) + 1)]
        paths[column, : len(spelling)] = [bisect_left(steps, ids) for ids in beginnings]
        weights[label, column] += 1
        if shorter := [owners[ids] for ids in beginnings[:-1] if ids in owners]:
            weights[shorter[-1], column] -= 1
    step_prefixes = [bisect_left(prefixes, step[:-1]) for step in steps]
    return WordTree(tuple(prefixes), step_prefixes, [step[-1] for step in steps], paths, weights)


@dataclass(frozen=True, slots=True)
class Prompt:
    """An item as a model is given it. A back end that has no tokenizer leaves the token fields empty.

    Positions index `input_ids`. `first_row` is the last token that all items share, where NAS starts.
    """

    id: str | int | None
    text: str
    input_ids: Ids = ()
    yes_position: int = 0
    no_position: int = 0
    first_row: int = 0
    yes_ids: Ids = ()
    no_ids: Ids = ()
    cut: int = 0
    """The number of characters that truncation took off the context's end."""
    spellings: tuple[Spellings, ...] = ()
    """Each label's token sequences, Yes first. It is empty where `yes_ids` and `no_ids` hold them, as single tokens."""
    parts: "tuple[Prompt, ...]" = ()
    """A prompt for each part of a context that was split. The other fields are then those of the first part."""
    chunk: Chunk | None = None
    """Whether any of the `parts`, or all of them, must say Yes."""
    span: Span | None = None
    """The start and end of a part's characters in the context."""
    after_turn: int = 0
    """The number of tokens after the control token that ends the user's turn. It is 0 where there is no such token."""

    def until(self, turn_end: bool) -> Self:
        """Return the prompt whose last token is the one that a read-out reads."""
        if not (turn_end and self.after_turn):
            return self
        return replace(self, input_ids=self.input_ids[: -self.after_turn], after_turn=0)

    @property
    def word_tree(self) -> WordTree:
        return word_tree(self.spellings or tuple(tuple(zip(ids)) for ids in (self.yes_ids, self.no_ids)))

    @property
    def branches(self) -> tuple[Ids, ...]:
        """Return the beginnings of label words that the model must read after the prompt, to score whole words."""
        return self.word_tree.prefixes[1:] if self.spellings else ()


def truncation_warnings(cuts: Iterable[int]) -> tuple[str, ...]:
    if not (lengths := [cut for cut in cuts if cut]):
        return ()
    return (f"{len(lengths)} contexts were cut to fit the model's window, by up to {max(lengths):,} characters.",)


def all_parts(prompts: Sequence[Prompt]) -> list[Prompt]:
    """Return the prompts that a model must run: each part of a split context, and every other prompt as it is."""
    return [part for prompt in prompts for part in prompt.parts or (prompt,)]


def deciding_parts(prompts: Sequence[Prompt], scores: Floats) -> tuple[Ints, Ints]:
    """Return the part that settles each prompt's answer, as an index of `all_parts` and as its number in the prompt.

    `scores` has an entry for each part. With `any` the highest settles the answer, and with `all` the lowest.
    A part that got no answer has NaN, and settles it either way.
    """
    starts = np.cumsum([0, *(len(prompt.parts) or 1 for prompt in prompts)])
    numbers = np.zeros(len(prompts), int)
    for row, prompt in enumerate(prompts):
        if prompt.parts:
            own = scores[starts[row] : starts[row + 1]]
            numbers[row] = own.argmax() if prompt.chunk == "any" else own.argmin()
    return starts[:-1] + numbers, numbers


@dataclass(frozen=True)
class Examples:
    items: Sequence[Item]
    prompts: Sequence[Prompt]

    @property
    def labels(self) -> Bools:
        return labels_of(self.items)

    def __len__(self) -> int:
        return len(self.items)

    def __add__(self, other: Self) -> Self:
        return type(self)([*self.items, *other.items], [*self.prompts, *other.prompts])

    def take(self, rows: Iterable[int]) -> Self:
        rows = list(rows)
        return type(self)([self.items[row] for row in rows], [self.prompts[row] for row in rows])

    def where(self, mask: Bools) -> Self:
        return self.take(np.flatnonzero(mask))

    def sample(self, label: bool, limit: int, rng: np.random.Generator) -> list[int]:
        """Draw up to `limit` random rows that have the label."""
        return [int(row) for row in rng.permutation(np.flatnonzero(self.labels == label))[:limit]]

    def batches(self, size: int, rng: np.random.Generator) -> list[list[int]]:
        """Shuffle the rows into even batches of at most `size`.

        The candidates of one question stay side by side. Its tokens are then computed once, and the gradient comes
        from what sets the right candidate apart.
        """
        groups: dict[object, list[int]] = {}
        for row in rng.permutation(len(self)).tolist():
            groups.setdefault((self.items[row].context, self.items[row].question), []).append(row)
        runs = [rows[start : start + _MAX_RUN] for rows in groups.values() for start in range(0, len(rows), _MAX_RUN)]
        shuffled = [row for index in rng.permutation(len(runs)) for row in runs[index]]
        return [rows.tolist() for rows in np.array_split(shuffled, -(-len(shuffled) // size))]
