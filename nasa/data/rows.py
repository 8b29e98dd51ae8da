"""Understanding one row of a user's data."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from typing import Any

from nasa.core.errors import DataError
from nasa.core.items import Item
from nasa.data.columns import Columns, Layout, as_label, cell, title
from nasa.data.qa import QARow

_QUOTED = "|".join(rf"{mark}(?:[^{mark}\\]|\\.)*+{mark}" for mark in "'\"")
_SPACED = re.compile(rf"\[(?:(?:{_QUOTED})\s*)++\]")


def parse_row(raw: object, where: str, default_id: str | int, columns: Columns) -> Item | QARow:
    """Read an item, or a QA row if it has a short `answer` and nothing to verify. Errors begin with `where`."""
    if not isinstance(raw, Mapping):
        raise DataError(f'{where}: expected an object such as {{"question": "..."}}, found {_show(raw)}.')
    try:
        return _Row(raw, columns.layout(raw)).parse(default_id)
    except ValueError as error:
        raise DataError(f"{where}: {error}.") from error


class _Row:
    """Each fault is a ValueError that names the column as the user did."""

    def __init__(self, raw: Mapping[Any, object], layout: Layout) -> None:
        self._layout = layout
        self._values = {field: _native(cell(raw, key)) for field, key in layout.items()}

    def parse(self, default_id: str | int) -> Item | QARow:
        if (question := self._text("question")) is None:
            raise self._fault("question", "is empty")
        context, candidate, domain = (
            "\n".join(self._texts("context")) or None,
            self._text("candidate"),
            self._text("domain"),
        )
        label, answer, id_ = self._label(), self._values.get("answer"), self._id(default_id)
        if isinstance(answer, bool):
            return Item(question, context, candidate, answer if label is None else label, id_, domain)
        if candidate is not None or (short := self._text("answer")) is None:
            return Item(question, context, candidate, label, id_, domain)
        if label is not None:
            column, other = title(self._layout["answer"]), title(self._layout["label"])
            raise ValueError(
                f'it has both "{column}" and "{other}". If "{column}" is to be verified, give --columns '
                f'candidate={column}. If it is the right answer, leave "{other}" out'
            )
        choices, aliases = self._list("choices"), self._list("aliases")
        if len(choices) == 1:
            raise self._fault("choices", f'must be a list such as ["iron", "salt"], found {_show(choices[0])}')
        return QARow(question, short, id_, context, choices, aliases, domain)

    def _text(self, field: str) -> str | None:
        return self._as_text(self._values.get(field), field)

    def _texts(self, field: str) -> tuple[str, ...]:
        value = self._values.get(field)
        parts = value if isinstance(value, list | tuple) else [value]
        return tuple(text for part in parts if (text := self._as_text(part, field)))

    def _list(self, field: str) -> tuple[str, ...]:
        """A cell of a table holds a list as JSON, Python or NumPy writes it. ARC keeps its choices under `text`."""
        value = self._values.get(field)
        if isinstance(value, str) and value.lstrip().startswith("["):
            for read in (ast.literal_eval, json.loads):
                with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                    self._values[field] = read(value.strip())
            if _SPACED.fullmatch(value.strip()):  # Python would join these into one
                with suppress(ValueError, SyntaxError):
                    self._values[field] = [ast.literal_eval(part) for part in re.findall(_QUOTED, value)]
        elif isinstance(value, Mapping) and "text" in value:
            self._values[field] = _native(value["text"])
        return self._texts(field)

    def _as_text(self, value: object, field: str) -> str | None:
        if not isinstance(value, str):
            if value is None or (isinstance(value, float) and value != value):  # NaN is pandas's empty cell
                return None
            if isinstance(value, bool) or not isinstance(value, int | float | Decimal | date | time):
                raise self._fault(field, f"must be text, found {_show(value)}")
        text = str(value).strip()
        try:
            text.encode()
        except UnicodeEncodeError:
            raise self._fault(field, "holds half of a surrogate pair, which is not text") from None
        return text or None

    def _label(self) -> bool | None:
        value = self._values.get("label")
        word = str(value).strip().casefold()
        if value is None or word in ("", "nan"):
            return None
        if (label := as_label(word)) is None:
            column = title(self._layout["label"])
            hint = (
                "" if "label" in column.casefold() else f". If it holds short answers, give --columns answer={column}"
            )
            raise self._fault("label", f"must be yes or no (or true/false, 1/0), found {_show(value)}{hint}")
        return label

    def _id(self, default: str | int) -> str | int:
        value = self._values.get("id")
        return value if isinstance(value, int) and not isinstance(value, bool) else self._text("id") or default

    def _fault(self, field: str, cause: str) -> ValueError:
        return ValueError(f'"{title(self._layout[field])}" {cause}')


def _native(value: object) -> object:
    """Rows from a data frame hold NumPy's scalars and arrays, which are no `int`, `bool` or `list`."""
    return value.tolist() if hasattr(value, "tolist") else value


def _show(value: object) -> str:
    text = json.dumps(value, default=repr, skipkeys=True)
    return text if len(text) <= 60 else f"{text[:57]}..."
