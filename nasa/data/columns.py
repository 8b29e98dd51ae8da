"""Which column of a user's data holds which field of an item."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from nasa.core.errors import OptionError
from nasa.core.text import printable

# For each field, the names that it goes by, in ranks. A name of a higher rank wins, and two of one rank are ambiguous.
_NAMES = {
    "question": ("question", "claim statement sentence hypothesis questions", "query prompt problem", "input", "text"),
    "context": ("context", "passage paragraph document premise"),
    "candidate": ("candidate", "candidate_answer proposed_answer"),
    "label": ("label", "gold_label labels is_correct"),
    "answer": ("answer", "answer_key answerkey correct_answer"),
    "choices": ("choices", "options"),
    "aliases": ("aliases",),
    "id": ("id", "qid", "question_id", "ex_id", "uid", "idx"),
    "domain": ("domain",),
}
_GOLD = ("target gold ground_truth", "expected")
"""These hold a label or a short answer, and their values say which."""
_FIELDS = {name: field for field, ranks in (*_NAMES.items(), ("label", _GOLD)) for name in " ".join(ranks).split()}
_MOSTLY = 0.9
_SHOWN = 10
_LABEL = re.compile(r"(yes|y|true|t|1(?:[.,]0+)?)\.?|(?:no|n|false|f|0(?:[.,]0+)?)\.?")
Layout = Mapping[str, Any]
"""For each field, the key of its column."""


def plain_name(key: object) -> str:
    return re.sub(r"[\s_-]+", "_", str(key).strip("\ufeff").strip().casefold())


def as_label(value: object) -> bool | None:
    """None for what is neither yes nor no."""
    found = _LABEL.fullmatch(str(value).strip().casefold())
    return bool(found[1]) if found else None


def parse_columns(text: str | None) -> dict[str, str]:
    """`question=Text,label=Gold` as fields and their columns. A pair may be the other way round."""
    wanted: dict[str, str] = {}
    for pair in re.split(r",(?=[^,=]*=)", text) if text else ():
        field, _, column = (part.strip() for part in pair.partition("="))
        if plain_name(field) not in _NAMES:
            field, column = column, field
        if plain_name(field) not in _NAMES or not column or plain_name(field) in wanted:
            raise OptionError(
                f"Bad columns: {pair!r}. Write FIELD=COLUMN, with commas between and each field once. "
                f"The fields are {', '.join(_NAMES)}."
            )
        wanted[plain_name(field)] = column
    return wanted


def cell(row: Mapping[Any, object], key: object) -> object:
    """A tuple is a path through nested objects."""
    found: object = row
    for step in key if isinstance(key, tuple) else (key,):
        found = found.get(step) if isinstance(found, Mapping) else None
    return found


def title(key: object) -> str:
    return printable(".".join(key) if isinstance(key, tuple) else str(key).strip())


class Columns:
    """The reading of one file's column names. It remembers what it used, to be shown."""

    def __init__(self, wanted: str | None = None) -> None:
        self._wanted = parse_columns(wanted)
        self._layouts: dict[tuple[object, ...], Layout] = {}
        self._answer_is_label = False
        self._absent: set[str] = set()
        """The fields that were asked for, and that no row of the sample has."""
        self.used: dict[str, str] = {}
        self._unused: dict[str, None] = {}

    def fit(self, cells: Iterable[object]) -> int:
        """How many fields a row would give as the header. None, unless the question is among them."""
        fields = _FIELDS | {plain_name(column): field for field, column in self._wanted.items()}
        found = {fields.get(plain_name(own)) for own in cells if own} - {None}
        return len(found) if "question" in found else 0

    def knows(self, key: object) -> bool:
        asked = [part for column in self._wanted.values() for part in (column, column.partition(".")[0])]
        return plain_name(key) in _FIELDS or plain_name(key) in map(plain_name, asked)

    def learn(self, sample: Sequence[object]) -> None:
        """Answers that are nearly all yes or no are labels, so that an odd one out is refused and not misread."""
        rows, answers = [row for row in sample if isinstance(row, Mapping)], []
        self._absent = {
            field for field, column in self._wanted.items() if not any(_has(row, field, column) for row in rows)
        }
        for row in rows:
            with suppress(ValueError):
                layout = self.layout(row)
                if "answer" in layout and (value := cell(row, layout["answer"])) is not None:
                    has_choices = "choices" in layout and str(cell(row, layout["choices"])) not in ("None", "", "[]")
                    answers.append("a choice" if has_choices else str(value).strip().casefold())
        words = [as_label(word) is not None for word in answers if word not in ("", "nan")]
        self._answer_is_label = "answer" not in self._wanted and sum(words) >= _MOSTLY * len(words) > 0
        self._layouts, self.used, self._unused = {}, {}, {}

    def layout(self, row: Mapping[Any, object]) -> Layout:
        """Raises a ValueError that names the fault."""
        if (keys := tuple(row)) not in self._layouts:
            self._layouts[keys] = layout = self._choose(keys)
            self.used = {field: title(key) for field, key in layout.items()} | self.used
            taken = {key[0] if isinstance(key, tuple) else key for key in layout.values()}
            self._unused |= {title(key): None for key in keys if key not in taken}
        return self._layouts[keys]

    def notes(self, name: str) -> list[str]:
        notes = []
        if any(field != plain_name(column) for field, column in self.used.items()):
            pairs = ", ".join(f"{field}={self.used[field]}" for field in _NAMES if field in self.used)
            notes.append(f"The columns of {name} are read as {pairs}. --columns changes that.")
        if self._unused:
            notes.append(f"These fields of {name} are not used: {', '.join(islice(self._unused, _SHOWN))}.")
        return notes

    def _choose(self, keys: Sequence[object]) -> Layout:
        if field := min(self._absent, default=""):
            raise ValueError(f'there is no column "{self._wanted[field]}" for the {field} (found: {listed(keys)})')
        named = {field: _locate(field, column, keys) for field, column in self._wanted.items()}
        layout = {field: key for field, key in named.items() if key is not None}
        free = [key for key in keys if key not in layout.values()]
        for field, ranks in _NAMES.items():
            if field not in layout and (key := _best(field, ranks, free)) is not None:
                layout[field] = key
        if "label" not in layout and (key := _best("label", _GOLD, free)) is not None:
            layout["label" if "answer" in layout else "answer"] = key
        if "question" not in layout:
            raise ValueError(f'no "question" field (found: {listed(keys)}). Name it with --columns question=COLUMN')
        if plain_name(layout.get("label")) == "is_correct" and "answer" in layout:  # it judges the answer
            layout.setdefault("candidate", layout.pop("answer"))
        if "answer" in layout and self._answer_is_label:
            layout.setdefault("label", layout.pop("answer"))
        return layout


def listed(keys: Iterable[object]) -> str:
    return ", ".join(title(key)[:40] for key in islice(keys, 2 * _SHOWN)) or "none"


def _locate(field: str, column: str, keys: Sequence[object]) -> object:
    """One mapping serves all files of a run, so a file that has the field under its own name needs no other."""
    if column in keys:
        return column
    if (key := _best(field, [plain_name(column), field], keys)) is not None:
        return key
    return path if (path := tuple(column.split(".")))[0] in keys else None


def _has(row: Mapping[Any, object], field: str, column: str) -> bool:
    with suppress(ValueError):
        key = _locate(field, column, tuple(row))
        return cell(row, key) is not None if isinstance(key, tuple) else key is not None
    return True  # twice, which is refused when the row is read


def _best(field: str, ranks: Iterable[str], keys: Sequence[object]) -> object:
    for rank in ranks:
        found = [key for key in keys if plain_name(key) in rank.split()]
        if len(found) > 1:
            first, second = (title(key) for key in found[:2])
            raise ValueError(
                f'the columns "{first}" and "{second}" could both be the {field}. Choose with --columns {field}={first}'
            )
        if found:
            return found[0]
    return None
