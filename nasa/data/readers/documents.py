"""Reading JSON Lines, and finding the rows in a JSON or YAML document."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, TextIO

import yaml

from nasa.core.errors import DataError
from nasa.core.text import option
from nasa.data.cells import DECODER
from nasa.data.mapping import as_expression
from nasa.data.readers.state import ReadState, Rows

_NOT_SPACE = re.compile(r"[^\s\ufeff]")


class _YamlLoader(yaml.composer.Composer, yaml.CSafeLoader):
    """A loader that leaves `NO` and `007` as they were typed. Python's composer stops at a depth that crashes C's."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def __init__(self, text: TextIO) -> None:
        yaml.CSafeLoader.__init__(self, text)
        yaml.composer.Composer.__init__(self)


def yaml_rows(text: TextIO, state: ReadState) -> Rows:
    try:
        yield from _document_rows(filter(None, yaml.load_all(text, _YamlLoader)), state)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or getattr(error, "reason", error)
        raise DataError(
            f"{state.name}{f', line {mark.line + 1}' if mark else ''}: not valid YAML ({cause})."
        ) from error


def json_rows(text: TextIO, state: ReadState) -> Rows:
    number = 0
    try:
        is_lines = _is_json_lines(text)
        text.seek(0)
        if not is_lines:
            yield from _document_rows(_documents(text.read()), state)
            return
        state.unit = "line"
        state.count_ahead(line for line in text if line.strip())
        for number, line in _lines(text):
            yield number, DECODER.decode(line)
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise DataError(f"{state.name}, line {number or error.lineno}: not valid JSON ({cause}).") from error


def _is_json_lines(text: TextIO) -> bool:
    """Return whether there are two lines, of which one is an object by itself."""
    match [line for _, line in islice(_lines(text), 2)]:
        case [first, second] if first.startswith("{") and not first.endswith("["):
            for line in (first, second):
                with suppress(json.JSONDecodeError):
                    return isinstance(DECODER.decode(line), dict)
    return False


def _lines(text: TextIO) -> Iterator[tuple[int, str]]:
    text.seek(0)
    for number, line in enumerate(text, 1):
        if stripped := line.lstrip("\ufeff").strip():  # files that were joined keep a byte order mark on an inner line
            yield number, stripped


def _documents(text: str) -> Iterator[object]:
    """Yield each document in the text. There may be several in a row, as jq prints them."""
    end = 0
    while start := _NOT_SPACE.search(text, end):
        document, end = DECODER.raw_decode(text, start.start())
        yield document


def _document_rows(documents: Iterable[Any], state: ReadState) -> Rows:
    rows = (row for one in documents for row in _rows_of(one, state))
    yield from enumerate(documents if state.whole_documents else rows, 1)


def _rows_of(document: Any, state: ReadState) -> Iterable[object]:
    """Return the rows of a list, an object around one list, or a data frame. Anything else is one row."""
    if isinstance(document, list):
        state.check_rows(len(document))
        return document
    if not isinstance(document, dict) or not document:
        return [document]

    count_fields = state.columns.count_fields
    lists = [key for key, rows in document.items() if isinstance(rows, list) and rows and isinstance(rows[0], dict)]
    with_questions = [key for key in lists if count_fields(document[key][0])]
    if isinstance(document.get("question"), str) or (count_fields(document) and not with_questions):
        return _frame_rows(document)
    match document:
        case {"columns": list(names), "data": list(rows)}:
            return (dict(zip(map(str, names), row, strict=False)) if isinstance(row, list) else row for row in rows)

    match with_questions or lists:
        case [first, second, *_] as keys:
            choices = " or ".join(option("rows", as_expression(key)) for key in keys[:3])
            raise DataError(f'{state.name} has rows under both "{first}" and "{second}". Choose with {choices}.')
        case [only]:  # the object may hold a passage beside its rows
            shared = {
                key: text
                for key, text in document.items()
                if isinstance(text, str) and (key == "text" or state.columns.field_of(key) == "context")
            }
            return (shared | row if isinstance(row, dict) else row for row in _rows_of(document[only], state))
    if all(isinstance(row, dict) and count_fields(row) for row in document.values()):
        return ({"id": key} | row for key, row in document.items())
    return [document]


def _frame_rows(frame: dict[str, Any]) -> Iterable[object]:
    """Turn a data frame's columns into rows. An object of any other shape is one row."""
    columns = {name: dict(enumerate(one)) if isinstance(one, list) else one for name, one in frame.items()}
    first, *_ = columns.values()
    if not all(isinstance(column, dict) and column.keys() == first.keys() for column in columns.values()):
        return [frame]
    return ({name: columns[name][index] for name in columns} for index in first)
