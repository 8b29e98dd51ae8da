"""The item, which is one question of any type, and the groups and repeats among items."""

import hashlib
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, Field
from pydantic_core import PydanticKnownError

QuestionType = Literal["predicate", "choice", "score"]
Orders = Literal["both", "all", "one"]
QUESTION_TYPES: dict[str, QuestionType] = {name: name for name in get_args(QuestionType)}
"""Each registered type of question, with the one of the three above whose form its rows have."""
MAX_OPTIONS = 255
EMPTY_REPLY = "(empty)"
"""The candidate of an item whose reply is empty. With none, the model would be asked the bare question."""
OPEN_QUESTION = re.compile(r"\W*(?:who|whom|whose|what|which|when|where|why|how)\b", re.IGNORECASE)
"""The start of a question that Yes or No does not answer."""
OPTIONS_FIELD = {"choice": "choices", "score": "levels"}
"""The field of a row or a request that holds each type's options."""
_MAX_VARIANTS = 8
"""The most candidates of one group in a small file. A question with more is a generic one, such as "Is this spam?"."""
_ANSWER_FIELDS = frozenset({"candidate", "answer", "response", "reply", "output", "completion", "prediction"})
"""The fields of a layout that play the part of a candidate."""


def _check_registered(name: str) -> str:
    if name not in QUESTION_TYPES:
        raise PydanticKnownError("literal_error", {"expected": " or ".join(map(repr, QUESTION_TYPES))})
    return name


TaskName = Annotated[str, AfterValidator(_check_registered), Field(json_schema_extra={"enum": [*QUESTION_TYPES]})]


def check_options(options: Sequence[str]) -> None:
    """Raise a `ValueError`, whose message follows a field's name, unless the options can be told apart."""
    if not 2 <= len(options) <= MAX_OPTIONS:
        raise ValueError(f"must hold 2 to {MAX_OPTIONS} options, found {len(options)}")
    seen: set[str] = set()
    for number, option in enumerate(options, 1):
        if not (text := option.strip()):
            raise ValueError(f"has a blank option (number {number})")
        if text in seen:
            raise ValueError(f"holds {text[:60]!r} twice")
        seen.add(text)


@dataclass(frozen=True, slots=True)
class Item:
    """One question. It asks yes or no, unless it has `choices` or `levels`.

    `label` is true for Yes, or else is the right option. `candidate` is a proposed answer to judge.
    """

    question: str
    context: str | None = None
    candidate: str | None = None
    label: bool | str | None = None
    id: str | int | None = None
    domain: str | None = None
    references: tuple[str, ...] = ()
    """The right short answers, for an item made from a QA row."""
    group: str | None = None
    """A name that is shared by items which must stay on one side of every split."""
    fields: tuple[tuple[str, str], ...] = ()
    """The name and the text of each field of a template's layout."""
    choices: tuple[str, ...] = ()
    levels: tuple[str, ...] = ()
    """The levels of a score, from the lowest up."""
    descriptions: tuple[str, ...] = ()
    """What each choice or level means, in their order. It is empty if none has a description."""
    task: str | None = None
    """The type of the question, where it is a registered one that the item's form does not tell."""
    verdict: bool | None = None
    """The answer that a judge has given already. It is no part of what identifies the item."""

    @property
    def type(self) -> str:
        return self.task or self.form

    @property
    def form(self) -> QuestionType:
        return "choice" if self.choices else "score" if self.levels else "predicate"

    @property
    def options(self) -> tuple[str, ...]:
        """The levels in their order, or the choices sorted, so that the order they were given in plays no part."""
        return self.levels or tuple(sorted(self.choices))


def normalise(text: str) -> str:
    """Reduce text to what makes it the same question: no case, spacing or closing punctuation."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(" ?.!")


def item_hash(item: Item) -> str:
    """Identify an item by its normalised text. Deltas store these, so the algorithm is part of their format."""
    texts = [normalise(text or "") for text in (item.question, item.context, item.candidate)]
    fields = [(name, normalise(text)) for name, text in sorted(item.fields)]
    return hashlib.sha256(json.dumps([*texts, *fields, *item.options]).encode()).hexdigest()[:16]


def data_hash(items: Iterable[Item]) -> str:
    """Identify the exact texts and labels of some items, in order, whatever their ids."""
    digest = hashlib.sha256()
    for item in items:
        parts = [item.question, item.context, item.candidate, item.label, *sorted(item.fields), *item.options]
        digest.update(json.dumps(parts).encode())
    return digest.hexdigest()


def without_labels(items: Sequence[Item], hidden: Iterable[object]) -> list[Item]:
    """Return the items, with the label taken off each one whose entry in `hidden` is true."""
    return [replace(item, label=None) if hide else item for item, hide in zip(items, hidden, strict=True)]


def domain_rows(items: Sequence[Item]) -> dict[str, list[int]]:
    rows: dict[str, list[int]] = {}
    for row, item in enumerate(items):
        if item.domain:
            rows.setdefault(item.domain, []).append(row)
    return dict(sorted(rows.items()))


def _keys(item: Item) -> tuple[str, str, str]:
    """Return hashes of the question, of it with its context, and of both with the candidate. Deltas store these.

    The suffixes keep the fine key of a row without a context from matching every row that has its question.
    """
    fields = tuple(field for field in item.fields if field[0] not in _ANSWER_FIELDS)
    question = item_hash(Item(item.question, fields=fields))
    with_context = item_hash(Item(item.question, item.context, fields=fields)) if item.context else question
    return question, with_context + "c", item_hash(item) + "cc"


def _named_key(item: Item) -> str | None:
    return None if item.group is None else item_hash(Item("", fields=((item.group, ""),))) + "g"


def group_keys(items: Sequence[Item]) -> list[str]:
    """Key the items so that the answers to one question about one context stay together, as does each named group."""
    keys = [_keys(item) for item in items]
    contexts = Counter(question for question, _ in {key[:2] for key in keys})
    candidates = Counter(with_context for _, with_context, _ in set(keys))
    max_candidates = max(_MAX_VARIANTS, len(items) // 10)

    def choose(question: str, with_context: str, with_candidate: str) -> str:
        if candidates[with_context] > max_candidates:
            return with_candidate
        # Either key would do for a question with one context. Seeded splits and stored journals rest on this one.
        return with_context if contexts[question] > 1 else question

    return _join_named_groups([choose(*key) for key in keys], items)


def _join_named_groups(keys: list[str], items: Sequence[Item]) -> list[str]:
    """Give one key to all items that are linked by their keys or by their groups, whatever the order of the items."""
    parents: dict[str, str] = {}

    def root(key: str) -> str:
        while (parent := parents.get(key, key)) != key:
            parents[key] = parents.get(parent, parent)
            key = parent
        return key

    for key, item in zip(keys, items, strict=True):
        if named := _named_key(item):
            first, second = sorted((root(key), root(named)))
            parents[second] = first
    return list(map(root, keys))


def row_keys(items: Iterable[Item]) -> frozenset[str]:
    """Return the keys by which `unseen` knows a repeat: the same question, context and candidate, or named group.

    The wrong answer that is made for a QA row depends on the rows around it, so such a row repeats with any candidate.
    """
    keys = ((_keys(item)[1 if item.references else 2], _named_key(item)) for item in items)
    return frozenset(key for pair in keys for key in pair if key)


def unseen(items: Sequence[Item], seen: Collection[str]) -> tuple[Item, ...]:
    """Return the items that repeat no row in `seen`. Older deltas hold a row's question alone, which also matches."""
    return tuple(item for item in items if not any(key in seen for key in (*_keys(item), _named_key(item))))


def labelled_places(items: Sequence[Item]) -> tuple[list[int], list[Item]]:
    """Return the places of the items that have a label, and those items."""
    rows = [row for row, item in enumerate(items) if item.label is not None]
    return rows, [items[row] for row in rows]
