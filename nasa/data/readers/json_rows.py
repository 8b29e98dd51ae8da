"""JSON Lines, and JSON documents that hold rows."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, TextIO

from nasa.core.errors import DataError
from nasa.data.readers.reading import Reading, Rows

_DECODER = json.JSONDecoder(parse_float=str, strict=False)
"""A number such as 1.50 stays as it was typed."""
_BETWEEN = re.compile(r"[\s\ufeff]*")


def json_rows(text: TextIO, reading: Reading) -> Rows:
    first = [line for _, line in islice(_lines(text), 2)]
    text.seek(0)
    if (
        len(first) == 2
        and (_whole(first[0]) or _whole(first[1]))
        and first[0].startswith("{")
        and not first[0].endswith("[")
    ):
        reading.unit = "line"
        yield from ((number, _line(line, number, reading)) for number, line in _lines(text))
    else:
        yield from enumerate((row for value in _values(text.read(), reading) for row in _held(value, reading)), 1)


def _lines(text: TextIO) -> Iterator[tuple[int, str]]:
    # Files that were joined with `cat` keep a byte order mark on an inner line.
    stripped = (line.lstrip("\ufeff").strip() for line in iter(text.readline, ""))
    return ((number, line) for number, line in enumerate(stripped, 1) if line)


def _whole(line: str) -> bool:
    try:
        return isinstance(_DECODER.decode(line), dict)
    except (ValueError, RecursionError):
        return False


def _line(line: str, number: int, reading: Reading) -> object:
    try:
        return _DECODER.decode(line)
    except (ValueError, RecursionError) as error:
        raise reading.fault(number, f"not valid JSON ({_cause(error)}). Expected one object on each line") from error


def _values(text: str, reading: Reading) -> Iterator[object]:
    """One document, or several in a row, as jq prints them."""
    at = 0
    while (space := _BETWEEN.match(text, at)) and space.end() < len(text):
        try:
            value, at = _DECODER.raw_decode(text, space.end())
        except (ValueError, RecursionError) as error:
            line = error.lineno if isinstance(error, json.JSONDecodeError) else text.count("\n", 0, space.end()) + 1
            raise DataError(f"{reading.name}, line {line}: not valid JSON ({_cause(error)}).") from error
        yield value


def _cause(error: Exception) -> str:
    return (
        f"{error.msg.removesuffix(' at')} at column {error.colno}"
        if isinstance(error, json.JSONDecodeError)
        else str(error)
    )


def _held(value: Any, reading: Reading) -> list[object]:
    """The rows of a list, of an object around one list, or of a data frame's columns. Anything else is one row."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    lists = [key for key, own in value.items() if isinstance(own, list) and own and isinstance(own[0], dict)]
    fitting = [key for key in lists if reading.columns.fit(value[key][0])]
    if isinstance(value.get("question"), str) or (reading.columns.fit(value) and not fitting):
        return _transposed(value)
    if isinstance(names := value.get("columns"), list) and isinstance(rows := value.get("data"), list):
        return [dict(zip(map(str, names), row, strict=False)) if isinstance(row, list) else row for row in rows]
    lists = fitting or lists
    if len(lists) > 1:
        raise DataError(f'{reading.name} has rows under both "{lists[0]}" and "{lists[1]}". Save each as a file.')
    if lists:
        return list(value[lists[0]])
    by_id = value and all(isinstance(own, dict) and reading.columns.fit(own) for own in value.values())
    return [{"id": key} | own for key, own in value.items()] if by_id else [value]


def _transposed(frame: dict[str, Any]) -> list[object]:
    columns = list(frame.values())
    if all(isinstance(own, list) and len(own) == len(columns[0]) for own in columns):
        return [dict(zip(frame, row, strict=True)) for row in zip(*columns, strict=True)]
    if all(isinstance(own, dict) and own.keys() == columns[0].keys() for own in columns):
        return [{name: own[index] for name, own in frame.items()} for index in columns[0]]
    return [frame]
