"""Keeping training, validation and test rows apart."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from nasa.data.dataset import Dataset, gather, require_both_labels
from nasa.data.items import Item, item_hash
from nasa.errors import DataError

HELD_OUT_SHARE = 0.2
HELD_OUT_MOST = 300
LEAST_OF_EACH_LABEL = 8
_STOCK_QUESTION = 8
"""A question with more contexts or candidates than this is a stock one, such as "Is this spam?"."""


@dataclass(frozen=True)
class Splits:
    train: tuple[Item, ...]
    validation: tuple[Item, ...]
    test: tuple[Item, ...]
    seen: frozenset[str]
    """The group keys of the training and validation rows."""
    repeats: int
    """Rows of a separate test set that were left out because their group is in `seen`."""
    name: str
    warnings: tuple[str, ...]


def _keys(item: Item) -> tuple[str, str, str]:
    """From coarse to fine: the question, with its context, and with its candidate too. Deltas store these.

    The suffixes keep the fine key of a row without a context from matching every row that has its question.
    """
    return item_hash(Item(item.question)), item_hash(Item(item.question, item.context)) + "c", item_hash(item) + "cc"


def group_keys(items: Sequence[Item]) -> list[str]:
    """Key each item by its question, so that its variants stay together. A stock question needs a finer key."""
    keys = [_keys(item) for item in items]
    contexts = Counter(question for question, _ in {key[:2] for key in keys})
    candidates = Counter(with_context for _, with_context, _ in set(keys))
    crowd = max(_STOCK_QUESTION, len(items) // 10)

    def choose(question: str, with_context: str, whole: str) -> str:
        if candidates[with_context] > crowd:
            return whole
        return with_context if contexts[question] > _STOCK_QUESTION else question

    return [choose(*key) for key in keys]


def unseen(items: Sequence[Item], seen: Collection[str]) -> tuple[Item, ...]:
    """The items that repeat no row whose group key is in `seen`."""
    return tuple(item for item in items if not any(key in seen for key in _keys(item)))


def split(data: Dataset, test: Dataset | None, seed: int) -> Splits:
    """Hold out a fifth of `data` for validation, and another fifth for the test unless one is given."""
    require_both_labels(data, "align")
    _require_enough(data)
    if test is None and data.builtin:
        test = gather(None, min(len(data.items), HELD_OUT_MOST))
    keys = group_keys(data.items)
    names = ["validation", "test"] if test is None else ["validation"]
    side = _deal(data.items, keys, names, seed)
    parts = {
        name: tuple(item for item, key in zip(data.items, keys, strict=True) if side[key] == name)
        for name in ["train", *names]
    }
    seen = frozenset(key for key in keys if side[key] != "test")
    if test is not None:
        require_both_labels(test, "test")
        parts["test"] = unseen(test.items, seen)
        if len({item.label for item in parts["test"]}) < 2:
            raise DataError(
                f"{len(test.items) - len(parts['test'])} of the {len(test.items)} test items repeat questions of "
                f"{data.name}, which leaves too few. Test on other rows."
            )
    for name, items in parts.items():
        if len({item.label for item in items}) < 2:
            raise DataError(
                f"Too few distinct questions to align: with repeated questions kept together, "
                f"the {name} rows do not hold both labels. Add different questions."
            )
    repeats = len(test.items) - len(parts["test"]) if test else 0
    warnings = data.warnings + (test.warnings if test else ())
    return Splits(parts["train"], parts["validation"], parts["test"], seen, repeats, data.name, warnings)


def _require_enough(data: Dataset) -> None:
    yes = sum(item.label is True for item in data.items)
    no = len(data.items) - yes
    if min(yes, no) < LEAST_OF_EACH_LABEL:
        raise DataError(
            f"Too few rows to align: {data.name} gives {yes} Yes and {no} No items, and at least "
            f"{LEAST_OF_EACH_LABEL} of each are needed. A few hundred rows work well."
        )


def _deal(items: Sequence[Item], keys: Sequence[str], held_out: Sequence[str], seed: int) -> dict[str, str]:
    """Give each group a side, so that every side has the data's mix of labels and domains."""
    groups: dict[str, list[Item]] = defaultdict(list)
    for item, key in zip(items, keys, strict=True):
        groups[key].append(item)

    def place(key: str) -> tuple[list[bool], str, bytes]:
        labels = sorted({bool(item.label) for item in groups[key]})
        return labels, groups[key][0].domain or "", hashlib.sha256(f"{seed}:{key}".encode()).digest()

    share = min(HELD_OUT_SHARE, HELD_OUT_MOST / len(items))
    shares = {"train": 1 - share * len(held_out)} | dict.fromkeys(held_out, share)
    owed = {(name, label): 0.0 for name in shares for label in (False, True)}
    side = {}
    for key in sorted(groups, key=place):
        counts = Counter(bool(item.label) for item in groups[key])
        for name, label in owed:
            owed[name, label] += shares[name] * counts[label]
        side[key] = max(shares, key=lambda name: sum(owed[name, label] for label in counts))
        for label, count in counts.items():
            owed[side[key], label] -= count
    return side
