"""Parsing one row of a user's data into an item or a QA row."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, time
from decimal import Decimal
from typing import Any

from nasa.core.errors import DataError
from nasa.core.items import Item
from nasa.data.columns import Columns, FieldKeys, as_label, display_name, get_cell

_QUOTED = "|".join(rf"{quote}(?:[^{quote}\\]|\\.)*+{quote}" for quote in "'\"")
_NUMPY_LIST = re.compile(rf"\[(?:(?:{_QUOTED})\s*)++\]")


@dataclass(frozen=True, slots=True)
class QARow:
    """A question and its right answer. `aliases` are other ways to give that answer."""

    question: str
    answer: str
    id: str | int | None = None
    context: str | None = None
    choices: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()
    domain: str | None = None


def parse_row(raw: object, where: str, default_id: str | int, columns: Columns) -> Item | QARow:
    """Read an item, or a QA row if it has a short `answer` and nothing to verify. Errors begin with `where`."""
    if not isinstance(raw, Mapping):
        raise DataError(f'{where}: expected an object such as {{"question": "..."}}, found {_preview(raw)}.')
    try:
        return _RowParser(raw, columns.field_keys(raw)).parse(default_id)
    except ValueError as error:
        raise DataError(f"{where}: {error}.") from error


class _RowParser:
    """A parser for one row. It raises ValueError with the column named as the user named it."""

    def __init__(self, raw: Mapping[Any, object], field_keys: FieldKeys) -> None:
        self._field_keys = field_keys
        self._values = {field: _to_python(get_cell(raw, key)) for field, key in field_keys.items()}

    def parse(self, default_id: str | int) -> Item | QARow:
        if (question := self._text("question")) is None:
            raise self._error("question", "is empty")
        context = "\n".join(self._texts("context")) or None
        candidate, domain = self._text("candidate"), self._text("domain")
        label, answer, id_ = self._label(), self._values.get("answer"), self._id(default_id)
        if isinstance(answer, bool):
            return Item(question, context, candidate, answer if label is None else label, id_, domain)
        if candidate is not None or (short_answer := self._text("answer")) is None:
            return Item(question, context, candidate, label, id_, domain)
        if label is not None:
            column, other = display_name(self._field_keys["answer"]), display_name(self._field_keys["label"])
            raise ValueError(
                f'it has both "{column}" and "{other}". If "{column}" is to be verified, give --columns '
                f'candidate={column}. If it is the right answer, leave "{other}" out'
            )
        choices, aliases = self._list("choices"), self._list("aliases")
        if len(choices) == 1:
            raise self._error("choices", f'must be a list such as ["iron", "salt"], found {_preview(choices[0])}')
        return QARow(question, short_answer, id_, context, choices, aliases, domain)

    def _text(self, field: str) -> str | None:
        return self._as_text(self._values.get(field), field)

    def _texts(self, field: str) -> tuple[str, ...]:
        value = self._values.get(field)
        entries = value if isinstance(value, list | tuple) else [value]
        return tuple(text for entry in entries if (text := self._as_text(entry, field)))

    def _list(self, field: str) -> tuple[str, ...]:
        """Read a list, or a cell that holds one as JSON, Python or NumPy writes it. ARC nests it under `text`."""
        value = self._values.get(field)
        if isinstance(value, str) and value.lstrip().startswith("["):
            for read in (ast.literal_eval, json.loads):
                with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                    self._values[field] = read(value.strip())
            if _NUMPY_LIST.fullmatch(value.strip()):  # Python would join these into one
                with suppress(ValueError, SyntaxError):
                    self._values[field] = [ast.literal_eval(part) for part in re.findall(_QUOTED, value)]
        elif isinstance(value, Mapping) and "text" in value:
            self._values[field] = _to_python(value["text"])
        return self._texts(field)

    def _as_text(self, value: object, field: str) -> str | None:
        if not isinstance(value, str):
            if value is None or (isinstance(value, float) and value != value):  # NaN is pandas's empty cell
                return None
            if isinstance(value, bool) or not isinstance(value, int | float | Decimal | date | time):
                raise self._error(field, f"must be text, found {_preview(value)}")
        text = str(value).strip()
        try:
            text.encode()
        except UnicodeEncodeError:
            raise self._error(field, "holds half of a surrogate pair, which is not text") from None
        return text or None

    def _label(self) -> bool | None:
        value = self._values.get("label")
        word = str(value).strip().casefold()
        if value is None or word in ("", "nan"):
            return None
        if (label := as_label(word)) is None:
            column = display_name(self._field_keys["label"])
            hint = f". If it holds short answers, give --columns answer={column}"
            hint = "" if "label" in column.casefold() else hint
            raise self._error("label", f"must be yes or no (or true/false, 1/0), found {_preview(value)}{hint}")
        return label

    def _id(self, default: str | int) -> str | int:
        value = self._values.get("id")
        return value if isinstance(value, int) and not isinstance(value, bool) else self._text("id") or default

    def _error(self, field: str, cause: str) -> ValueError:
        return ValueError(f'"{display_name(self._field_keys[field])}" {cause}')


def _to_python(value: object) -> object:
    """Convert the NumPy scalars and arrays in a data frame's rows to Python's `int`, `bool` and `list`."""
    return value.tolist() if hasattr(value, "tolist") else value


def _preview(value: object) -> str:
    text = json.dumps(value, default=repr, skipkeys=True)
    return text if len(text) <= 60 else f"{text[:57]}..."
