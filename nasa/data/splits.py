"""Splitting a dataset into training, validation, error-budget and test items that share no group."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Literal

from nasa.core.errors import DataError
from nasa.core.items import Item, group_keys, item_hash, row_keys, unseen
from nasa.core.text import option
from nasa.data.dataset import Dataset, load_dataset, require_both_labels
from nasa.data.parsing import Items

HELD_OUT_SHARE = 0.2
MAX_HELD_OUT = 300
_MAX_HELD_OUT_IF_SKEWED = 1500
_BUDGET_SHARE = 0.3
_BUDGET_MULTIPLE = 5
"""The budget split's size as a multiple of its minimum. At this size the threshold uses about half of the budget."""
MIN_PER_LABEL = 8
Testing = Literal["file", "held_out", "cross_validation"]
"""How a result is tested: on a file's rows, on rows that stay held out of the data, or by cross-validation over all the
rows. That falls back on the held-out rows for a method which is too slow to fit many times."""


@dataclass(frozen=True)
class Splits:
    train: Items
    validation: Items
    budget: Items
    """The items that set an error budget's threshold: at most one for each question and label, and none tuned on."""
    test: Items
    seen: frozenset[str]
    """The row keys of all but the test rows."""
    repeats: int
    """The number of rows of a separate test set that were left out because they repeat a row in `seen`."""
    name: str
    warnings: tuple[str, ...]
    testing: Testing
    shards: int = 1
    """The number of even parts of `train` that are read one at a time."""


def split(
    data: Dataset, test: Dataset | None, seed: int, *, tuning: bool = True, budget_needs: Mapping[bool, int] = {}
) -> Splits:
    """Hold out a fifth of `data` for validation, and another fifth for the test unless one is given.

    `budget_needs` says how many items of a label an error budget needs. Without `tuning` there are no training rows,
    and the validation rows serve the budget too.
    """
    require_both_labels(data, "align")
    counts = Counter(bool(item.label) for item in data.items)
    if (rarer := min(counts.values())) < MIN_PER_LABEL:
        raise DataError(
            f"Too few rows to align: {data.name} gives {counts[True]} Yes and {counts[False]} No items, and at least "
            f"{MIN_PER_LABEL} of each are needed. A few hundred rows work well."
        )
    total = counts.total()
    if test is None and data.builtin:
        test = load_dataset(None, min(total, MAX_HELD_OUT))
    keys = dict(zip(data.items, group_keys(data.items), strict=True))
    max_size = min(MAX_HELD_OUT * total / (2 * rarer), _MAX_HELD_OUT_IF_SKEWED)
    size = min(HELD_OUT_SHARE * total, max_size)
    questions = Counter(label for _, label in {(keys[item], item.label) for item in data.items})
    budget_size = total * max(
        (_BUDGET_MULTIPLE * need / questions[label] for label, need in budget_needs.items()), default=0
    )
    take = partial(_stratified_split, keys=keys, seed=seed)
    held_out, rest = take(data.items, 0 if test else size)
    if tuning:
        budget, rest = take(rest, min(budget_size, _BUDGET_SHARE * total))
        validation, train = take(rest, size)
    else:
        validation, _ = take(rest, max(budget_size, 2 * max_size))
        train = ()
        budget = validation if budget_needs else ()
    seen = row_keys((*train, *validation, *budget))
    drawn = sorted(budget, key=lambda item: _draw(seed, item_hash(item)))
    budget = tuple({(keys[item], item.label): item for item in drawn}.values())
    _require_budget(budget, budget_needs, total, tuning=tuning)
    held_out = unseen_test_items(test, seen, "test") if test else held_out
    for name, items in {"train": train if tuning else validation, "validation": validation, "test": held_out}.items():
        if len({item.label for item in items}) < 2:
            if groups := {item.group for item in data.items} - {None}:
                raise DataError(
                    f"Too few groups to align: with each of the {len(groups)} groups kept on one side, the {name} "
                    "rows do not hold both labels. Name a column of finer groups with "
                    f"{option('columns', 'group=COLUMN')}."
                )
            unread = next((one for one in (*data.warnings, *data.notes) if "not used" in one), "")
            raise DataError(
                f"Too few distinct questions to align: with repeated questions kept together, the {name} rows do not "
                f"hold both labels. Add different questions, or name the column that tells the rows apart with "
                f"{option('columns', 'context=COLUMN')}. {unread}".strip()
            )
    repeats, warnings = (len(test.items) - len(held_out), test.warnings) if test else (0, ())
    testing: Testing = "file" if test else "held_out" if budget_needs else "cross_validation"
    return Splits(train, validation, budget, held_out, seen, repeats, data.name, data.warnings + warnings, testing)


def unseen_test_items(test: Dataset, seen: Collection[str], purpose: str) -> Items:
    """Return the items that repeat no row in `seen`. They must hold both labels."""
    require_both_labels(test, purpose)
    items = unseen(test.items, seen)
    if len({item.label for item in items}) < 2:
        raise DataError(
            f"{len(test.items) - len(items)} of the {len(test.items)} items in {test.name} repeat questions that the "
            f"delta is made from, which leaves too few. {purpose.capitalize()} on other rows."
        )
    return items


def _require_budget(budget: Items, needs: Mapping[bool, int], total: int, *, tuning: bool) -> None:
    for label, need in needs.items():
        if (available := sum(item.label is label for item in budget)) < need:
            kind, word = ("false-reject", "Yes") if label else ("false-accept", "No")
            enough = math.ceil(total * (need + 1) / max(available - 1, 1))
            raise DataError(
                f"Too few rows to promise the {kind} budget at 95% confidence: it needs {need} held-out gold-{word} "
                f"questions, and these {total} items spare {available}. Give about {enough} such items, or loosen the "
                f"budget.{' The calibrate method trains on none, so it needs fewer.' if tuning else ''}"
            )


def _stratified_split(items: Items, size: float, keys: Mapping[Item, str], seed: int) -> tuple[Items, Items]:
    """Return about `size` items, in whole groups and with the overall mix of labels and domains, and the rest."""
    counts: dict[str, Counter[bool]] = defaultdict(Counter)
    for item in items:
        counts[keys[item]][bool(item.label)] += 1
    domains = {keys[item]: item.domain or "" for item in reversed(items)}  # a group has that of its first item

    share = size / max(len(items), 1)
    deficit = defaultdict[bool, float](float)
    taken = set()
    for key in sorted(counts, key=lambda key: (sorted(counts[key]), domains[key], _draw(seed, key))):
        group = counts[key]
        for label in group:
            deficit[label] += share * group[label]
        if sum(deficit[label] for label in group) > group.total() / 2:
            taken.add(key)
            for label in group:
                deficit[label] -= group[label]
    return tuple(i for i in items if keys[i] in taken), tuple(i for i in items if keys[i] not in taken)


def _draw(seed: int, key: str) -> bytes:
    """Return a key's place in the random order of a seed."""
    return hashlib.sha256(f"{seed}:{key}".encode()).digest()
