"""Groups: items that must stay on one side of a split, such as the right and the wrong answer to one question."""

from collections import Counter
from collections.abc import Collection, Sequence

from nasa.core.items import Item, item_hash

_MAX_VARIANTS = 8
"""The most contexts or candidates of one group. A question with more is a generic one, such as "Is this spam?"."""


def _keys(item: Item) -> tuple[str, str, str]:
    """Return hashes of the question, of it with its context, and of both with the candidate. Deltas store these.

    The suffixes keep the fine key of a row without a context from matching every row that has its question.
    """
    return item_hash(Item(item.question)), item_hash(Item(item.question, item.context)) + "c", item_hash(item) + "cc"


def group_keys(items: Sequence[Item]) -> list[str]:
    """Key each item by its question, so that its variants stay together. A generic question needs a finer key."""
    keys = [_keys(item) for item in items]
    contexts = Counter(question for question, _ in {key[:2] for key in keys})
    candidates = Counter(with_context for _, with_context, _ in set(keys))
    max_candidates = max(_MAX_VARIANTS, len(items) // 10)

    def choose(question: str, with_context: str, with_candidate: str) -> str:
        if candidates[with_context] > max_candidates:
            return with_candidate
        return with_context if contexts[question] > _MAX_VARIANTS else question

    return [choose(*key) for key in keys]


def unseen(items: Sequence[Item], seen: Collection[str]) -> tuple[Item, ...]:
    """Return the items that repeat no row whose group key is in `seen`."""
    return tuple(item for item in items if not any(key in seen for key in _keys(item)))
