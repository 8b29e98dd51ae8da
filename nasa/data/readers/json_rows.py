"""Reading JSON Lines, and JSON documents that hold rows."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, TextIO

from nasa.core.errors import DataError
from nasa.data.readers.state import ReadState, Rows

_DECODER = json.JSONDecoder(parse_float=str, strict=False)
"""The JSON decoder, which keeps a number such as 1.50 as it was typed."""
_SEPARATOR = re.compile(r"[\s\ufeff]*")


def json_rows(text: TextIO, state: ReadState) -> Rows:
    first = [line for _, line in islice(_lines(text), 2)]
    text.seek(0)
    opens_with_object = len(first) == 2 and first[0].startswith("{") and not first[0].endswith("[")
    if opens_with_object and any(map(_is_object, first)):
        state.unit = "line"
        yield from ((number, _parse_line(line, number, state)) for number, line in _lines(text))
    else:
        yield from enumerate(
            (row for value in _parse_documents(text.read(), state) for row in _extract_rows(value, state)), 1
        )


def _lines(text: TextIO) -> Iterator[tuple[int, str]]:
    # Files that were joined with `cat` keep a byte order mark on an inner line.
    stripped = (line.lstrip("\ufeff").strip() for line in iter(text.readline, ""))
    return ((number, line) for number, line in enumerate(stripped, 1) if line)


def _is_object(line: str) -> bool:
    try:
        return isinstance(_DECODER.decode(line), dict)
    except (ValueError, RecursionError):
        return False


def _parse_line(line: str, number: int, state: ReadState) -> object:
    try:
        return _DECODER.decode(line)
    except (ValueError, RecursionError) as error:
        raise state.row_error(
            number, f"not valid JSON ({_describe(error)}). Expected one object on each line"
        ) from error


def _parse_documents(text: str, state: ReadState) -> Iterator[object]:
    """Yield each JSON document in the text. There may be several in a row, as jq prints them."""
    offset = 0
    while (space := _SEPARATOR.match(text, offset)) and space.end() < len(text):
        try:
            value, offset = _DECODER.raw_decode(text, space.end())
        except (ValueError, RecursionError) as error:
            line = error.lineno if isinstance(error, json.JSONDecodeError) else text.count("\n", 0, space.end()) + 1
            raise DataError(f"{state.name}, line {line}: not valid JSON ({_describe(error)}).") from error
        yield value


def _describe(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"{error.msg.removesuffix(' at')} at column {error.colno}"
    return str(error)


def _extract_rows(value: Any, state: ReadState) -> list[object]:
    """Return the rows of a list, an object around one list, or a data frame. Anything else is one row."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    lists = [key for key, entry in value.items() if isinstance(entry, list) and entry and isinstance(entry[0], dict)]
    with_questions = [key for key in lists if state.columns.count_fields(value[key][0])]
    if isinstance(value.get("question"), str) or (state.columns.count_fields(value) and not with_questions):
        return _frame_rows(value)
    if isinstance(names := value.get("columns"), list) and isinstance(rows := value.get("data"), list):
        return [dict(zip(map(str, names), row, strict=False)) if isinstance(row, list) else row for row in rows]
    lists = with_questions or lists
    if len(lists) > 1:
        raise DataError(f'{state.name} has rows under both "{lists[0]}" and "{lists[1]}". Save each as a file.')
    if lists:
        return list(value[lists[0]])
    by_id = value and all(isinstance(entry, dict) and state.columns.count_fields(entry) for entry in value.values())
    return [{"id": key} | entry for key, entry in value.items()] if by_id else [value]


def _frame_rows(frame: dict[str, Any]) -> list[object]:
    """Turn a data frame's columns into rows. An object of any other shape is one row."""
    columns = list(frame.values())
    if all(isinstance(column, list) and len(column) == len(columns[0]) for column in columns):
        return [dict(zip(frame, row, strict=True)) for row in zip(*columns, strict=True)]
    if all(isinstance(column, dict) and column.keys() == columns[0].keys() for column in columns):
        return [{name: column[index] for name, column in frame.items()} for index in columns[0]]
    return [frame]
