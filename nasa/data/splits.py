"""Keeping training, validation and test rows apart."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from nasa.core.errors import DataError
from nasa.core.groups import group_keys, unseen
from nasa.core.items import Item, item_hash
from nasa.data.dataset import Dataset, load_dataset, require_both_labels

HELD_OUT_SHARE = 0.2
HELD_OUT_MOST = 300
_HELD_OUT_MOST_IF_SKEWED = 1500
_BUDGET_SHARE = 0.3
_BUDGET_PLENTY = 5
"""This many times the fewest items that can promise a budget give a threshold that uses about half of it."""
MIN_OF_EACH_LABEL = 8


@dataclass(frozen=True)
class Splits:
    train: tuple[Item, ...]
    validation: tuple[Item, ...]
    budget: tuple[Item, ...]
    """For an error budget: at most one item of each question and label, none of which influenced the tuning."""
    test: tuple[Item, ...]
    seen: frozenset[str]
    """The group keys of all but the test rows."""
    repeats: int
    """Rows of a separate test set that were left out because their group is in `seen`."""
    name: str
    warnings: tuple[str, ...]


def split(
    data: Dataset, test: Dataset | None, seed: int, *, tuning: bool = True, budget_needs: Mapping[bool, int] = {}
) -> Splits:
    """Hold out a fifth of `data` for validation, and another fifth for the test unless one is given.

    `budget_needs` says how many items of a label an error budget needs. Without `tuning` there are no training rows,
    and the validation rows serve the budget too.
    """
    require_both_labels(data, "align")
    counts = _count_labels(data)
    if test is None and data.builtin:
        test = load_dataset(None, min(len(data.items), HELD_OUT_MOST))
    keys, total = dict(zip(data.items, group_keys(data.items), strict=True)), len(data.items)
    most = min(HELD_OUT_MOST * total / (2 * min(counts.values())), _HELD_OUT_MOST_IF_SKEWED)
    size = min(HELD_OUT_SHARE * total, most)
    questions = Counter(label for _, label in {(keys[item], item.label) for item in data.items})
    plenty = total * max((_BUDGET_PLENTY * need / questions[label] for label, need in budget_needs.items()), default=0)
    held_out, rest = _deal(data.items, keys, 0 if test else size, seed)
    if tuning:
        budget, rest = _deal(rest, keys, min(plenty, _BUDGET_SHARE * total), seed)
        validation, train = _deal(rest, keys, size, seed)
    else:
        validation, train = _deal(rest, keys, max(plenty, 2 * most), seed)[0], ()
        budget = validation if budget_needs else ()
    seen = frozenset(keys[item] for item in (*train, *validation, *budget))
    drawn = sorted(budget, key=lambda item: hashlib.sha256(f"{seed}:{item_hash(item)}".encode()).digest())
    budget = tuple({(keys[item], item.label): item for item in drawn}.values())
    _require_budget(budget, budget_needs, total, tuning=tuning)
    held_out = to_test_on(test, seen, "test") if test else held_out
    for name, items in {"train": train if tuning else validation, "validation": validation, "test": held_out}.items():
        if len({item.label for item in items}) < 2:
            raise DataError(
                f"Too few distinct questions to align: with repeated questions kept together, "
                f"the {name} rows do not hold both labels. Add different questions."
            )
    repeats, warnings = (len(test.items) - len(held_out), test.warnings) if test else (0, ())
    return Splits(train, validation, budget, held_out, seen, repeats, data.name, data.warnings + warnings)


def to_test_on(test: Dataset, seen: Collection[str], purpose: str) -> tuple[Item, ...]:
    """The unseen items, which must hold both labels."""
    require_both_labels(test, purpose)
    items = unseen(test.items, seen)
    if len({item.label for item in items}) < 2:
        raise DataError(
            f"{len(test.items) - len(items)} of the {len(test.items)} items in {test.name} repeat questions that the "
            f"delta is made from, which leaves too few. {purpose.capitalize()} on other rows."
        )
    return items


def _require_budget(budget: Sequence[Item], needs: Mapping[bool, int], total: int, *, tuning: bool) -> None:
    for label, need in needs.items():
        if (found := sum(item.label is label for item in budget)) < need:
            kind, word = ("false-reject", "Yes") if label else ("false-accept", "No")
            enough = math.ceil(total * (need + 1) / max(found - 1, 1))
            raise DataError(
                f"Too few rows to promise the {kind} budget at 95% confidence: it needs {need} held-out gold-{word} "
                f"questions, and these {total} items spare {found}. Give about {enough} such items, or loosen the "
                f"budget.{' The calibrate method trains on none, so it needs fewer.' if tuning else ''}"
            )


def _count_labels(data: Dataset) -> Counter[bool]:
    counts = Counter(bool(item.label) for item in data.items)
    if min(counts.values()) < MIN_OF_EACH_LABEL:
        raise DataError(
            f"Too few rows to align: {data.name} gives {counts[True]} Yes and {counts[False]} No items, and at least "
            f"{MIN_OF_EACH_LABEL} of each are needed. A few hundred rows work well."
        )
    return counts


def _deal(
    items: Sequence[Item], keys: Mapping[Item, str], size: float, seed: int
) -> tuple[tuple[Item, ...], tuple[Item, ...]]:
    """About `size` items, in whole groups and with the mix of labels and domains of all; and the others."""
    groups: dict[str, list[Item]] = defaultdict(list)
    for item in items:
        groups[keys[item]].append(item)

    def place(key: str) -> tuple[list[bool], str, bytes]:
        labels = sorted({bool(item.label) for item in groups[key]})
        return labels, groups[key][0].domain or "", hashlib.sha256(f"{seed}:{key}".encode()).digest()

    share, owed, taken = size / max(len(items), 1), {False: 0.0, True: 0.0}, set()
    for key in sorted(groups, key=place):
        counts = Counter(bool(item.label) for item in groups[key])
        for label, count in counts.items():
            owed[label] += share * count
        if sum(owed[label] for label in counts) > counts.total() / 2:
            taken.add(key)
            for label, count in counts.items():
                owed[label] -= count
    return tuple(i for i in items if keys[i] in taken), tuple(i for i in items if keys[i] not in taken)
