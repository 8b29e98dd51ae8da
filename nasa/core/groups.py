"""Groups: items that must stay on one side of a split, such as the right and the wrong answer to one question."""

from collections import Counter
from collections.abc import Collection, Sequence

from nasa.core.items import Item, item_hash

_STOCK_QUESTION = 8
"""A question with more contexts or candidates than this is a stock one, such as "Is this spam?"."""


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
