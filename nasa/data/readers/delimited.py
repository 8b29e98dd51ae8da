"""Reading CSV and TSV files, including those with title rows or stray quotes."""

import importlib.util
import re
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import Any, TextIO

from nasa.core.errors import DataError
from nasa.data.readers.state import ReadState, Rows
from nasa.data.readers.table import MAX_HEADER_ROW, Cells, find_header, missing_header_error, named_rows, non_empty

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"
# The limit on a cell's length belongs to the `_csv` module object. A private instance of that module reads long cells
# from any thread, and leaves the limit of the host process alone.
_CSV_SPEC: Any = importlib.util.find_spec("_csv")
_csv = importlib.util.module_from_spec(_CSV_SPEC)
_CSV_SPEC.loader.exec_module(_csv)
_csv.field_size_limit(2**31 - 1)


def delimited_rows(text: TextIO, state: ReadState) -> Rows:
    """Yield the rows of a table, split by the delimiter under which its header names the most fields.

    csv.Sniffer and CleverCSV look for rows of equal width, so they misread title rows and one-column files.
    """
    lines, delimiters = list(islice(text, MAX_HEADER_ROW)), _DELIMITERS
    if declared := re.fullmatch(r'"?sep=(.)"?[,;\s]*', lines[0] if lines else "", re.IGNORECASE):
        lines[0], delimiters = "\n", declared[1].replace('"', ",")
    grids: dict[str, list[list[str]]] = {
        sep: [next(_csv.reader([line], delimiter=sep, skipinitialspace=True), []) for line in lines]
        for sep in delimiters
    }
    headers = {sep: find_header(grid, state) for sep, grid in grids.items()}
    delimiter = max(delimiters, key=lambda sep: (headers[sep][0], -headers[sep][1]))
    (field_count, *_), start = headers[delimiter]
    if not field_count and any(line.startswith('{"') for line in lines):
        raise DataError(f"{state.name} looks like JSON, but begins with something else. Remove what comes before it.")
    if not field_count:
        raise missing_header_error(max(grids.values(), key=lambda grid: max(map(len, grid[:3]), default=0)), state)
    one_column = len(grids[delimiter][start]) == 1  # in a list of questions, a comma is just a comma
    records = _records(chain(lines[start:], text), _NO_DELIMITER if one_column else delimiter, start + 1, state)
    yield from named_rows(grids[delimiter][:start], next(records)[1], records, state)


def _records(lines: Iterator[str], delimiter: str, number: int, state: ReadState) -> Iterator[tuple[int, Cells]]:
    """Yield numbered rows of cells, the header first. A line with invalid quoting is split as typed, if that fits."""
    consumed: list[str] = []
    pending: deque[str] = deque()

    def feed_lines() -> Iterator[str]:
        while line := pending.popleft() if pending else next(lines, ""):
            consumed.append(line)
            yield line

    split = partial(_csv.reader, delimiter=delimiter, strict=True, skipinitialspace=True)
    width, reader = 0, split(feed_lines())
    while True:
        try:
            if (cells := next(reader, None)) is None:
                return
        except _csv.Error as error:
            cells = consumed[0].rstrip("\n").split(delimiter)
            if len(cells) != width or ("end of data" in str(error) and delimiter != "\t"):
                raise state.row_error(number, 'a quote is not closed. Inside a quoted cell, write " as ""') from error
            pending.extendleft(reversed(consumed[1:]))
            reader = split(feed_lines())
        else:
            if len(consumed) > 1 and all(line.count(delimiter) == width - 1 for line in consumed if line.strip()):
                state.note_row("a quote joins lines that look like rows of their own", number)
        if len(cells) < width and non_empty(cells):
            state.note_row("there are fewer cells than columns, and the last are taken as empty", number)
        if non_empty(cells[(width := width or len(cells)) :]):
            cause = f"column {width + 1} is past the header's last. Put quotes around a cell that holds {delimiter!r}"
            raise state.row_error(number, cause)
        yield number, cells
        number += 1
        consumed.clear()
