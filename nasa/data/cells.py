"""Getting text out of a cell, which may hold a number, a list of passages, or a list written out as text."""

import ast
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from itertools import islice
from typing import Any

from nasa.core.text import printable

Row = Mapping[Any, Any]
Texts = tuple[str, ...]
DECODER = json.JSONDecoder(
    parse_float=lambda text: number if repr(number := float(text)) == text else text,
    strict=False,
)
"""The JSON decoder. A number that Python would write otherwise, such as 1.50, stays as it was typed."""
_MAX_LITERAL_CHARACTERS = 100_000
_QUOTED = "|".join(rf"{quote}(?:[^{quote}\\]++|\\.)*+{quote}" for quote in "'\"")
_QUOTED_LIST = re.compile(rf"\[\s*(?:(?:{_QUOTED})\s*,?\s*)++\]")
_THOUGHTS = ("thinking", "redacted_thinking", "reasoning")
"""The types of a message's blocks that are no part of what it says."""
_TEXT_KEYS = ("text", "content", "page_content", "passage", "contexts")
"""The keys under which an object, such as a retrieved document, keeps its text."""


def get_cell(row: Row, key: object) -> Any:
    return to_python(row.get(key))


def to_python(value: object) -> Any:
    """Convert the NumPy scalars and arrays in a data frame's rows to Python's `int`, `bool` and `list`."""
    return value.tolist() if not isinstance(value, str) and hasattr(value, "tolist") else value


def as_list(value: object) -> Sequence[Any]:
    """Return the entries of a list, or else the value as the only one."""
    return value if isinstance(value, list | tuple) else [value]


def unwrap(value: object) -> object:
    """Return the only entry of a list, or else the value."""
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def as_text(value: object) -> str | None:
    """Return a cell's text, or None if it is empty. Raise ValueError, with the cause, if it holds something else."""
    if not isinstance(value, str):
        if value is None or (isinstance(value, float) and value != value):  # NaN is pandas's empty cell
            return None
        if isinstance(value, bool) or not isinstance(value, int | float | Decimal | date | time):
            raise ValueError(f"must be text, found {excerpt(value)}")
    text = str(value).strip()
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("holds half of a surrogate pair, which is not text") from None
    return text or None


def as_texts(value: object) -> Texts:
    """Return the texts of a cell that holds one or a list of them. Each may be an object that keeps its text."""
    entries = as_list(_inner_text(value))
    said = (entry for entry in entries if not (isinstance(entry, dict) and entry.get("type") in _THOUGHTS))
    return tuple(text for entry in said if (text := as_text(_inner_text(entry))))


def as_passage(value: object) -> str | None:
    """Return the texts of a cell, each on a line of its own."""
    return as_text(value) if isinstance(value, str | None) else "\n".join(as_texts(value)) or None


def _inner_text(value: object) -> object:
    if isinstance(value, str) or not isinstance(value, Mapping):
        return value
    return next((get_cell(value, key) for key in _TEXT_KEYS if key in value), value)


def is_text(value: object) -> bool:
    with suppress(ValueError):
        as_texts(value)
        return True
    return False


def parse_cell(cell: object, starts: str = "[") -> object:
    """Return the list or the object that a cell holds as JSON, Python or NumPy writes it, or else the cell."""
    if not isinstance(cell, str) or not (text := cell.strip()).startswith(tuple(starts)):
        return cell
    with suppress(ValueError, RecursionError):
        return DECODER.decode(text)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if _QUOTED_LIST.fullmatch(text):  # NumPy writes no commas, and Python would join its strings into one
            return [ast.literal_eval(part) if "\\" in part else part[1:-1] for part in re.findall(_QUOTED, text)]
        if len(text) <= _MAX_LITERAL_CHARACTERS:  # a syntax tree takes hundreds of bytes for each value
            return ast.literal_eval(text)
    return cell


def is_written_list(cell: object) -> bool:
    """Return whether a cell is a list of passages that was written out as text."""
    entries = parse_cell(cell) if isinstance(cell, str) else None
    return isinstance(entries, list) and all(isinstance(entry, str | dict) for entry in entries) and is_text(entries)


def excerpt(value: object) -> str:
    """Show the start of a value, for a message."""
    pieces = json.JSONEncoder(default=repr, skipkeys=True, ensure_ascii=False).iterencode(value)
    text = printable("".join(islice(pieces, 61))[:61])
    return text if len(text) <= 60 else f"{text[:57]}..."
