"""CSV and TSV."""

import importlib.util
import re
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import Any, TextIO

from nasa.core.errors import DataError
from nasa.data.readers.reading import Reading, Rows
from nasa.data.readers.table import HEADER_DEPTH, Cells, filled, find_header, named_rows, no_header

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"
# The limit on a cell's length belongs to the `_csv` module object. A private instance of that module reads long cells
# from any thread, and leaves the limit of the host process alone.
_CSV_SPEC: Any = importlib.util.find_spec("_csv")
_csv = importlib.util.module_from_spec(_CSV_SPEC)
_CSV_SPEC.loader.exec_module(_csv)
_csv.field_size_limit(2**31 - 1)


def delimited_rows(text: TextIO, reading: Reading) -> Rows:
    """The delimiter is the one under which the header names the most fields."""
    lines, delimiters = list(islice(text, HEADER_DEPTH)), _DELIMITERS
    if stated := re.fullmatch(r'"?sep=(.)"?[,;\s]*', lines[0] if lines else "", re.IGNORECASE):
        lines[0], delimiters = "\n", stated[1].replace('"', ",")
    grids = {
        own: [next(_csv.reader([line], delimiter=own, skipinitialspace=True), []) for line in lines]
        for own in delimiters
    }
    found = {own: find_header(grid, reading) for own, grid in grids.items()}
    delimiter = max(delimiters, key=lambda own: (found[own][0], -found[own][1]))
    (fit, *_), start = found[delimiter]
    if not fit and any(line.startswith('{"') for line in lines):
        raise DataError(f"{reading.name} looks like JSON, but begins with something else. Remove what comes before it.")
    if not fit:
        raise no_header(max(grids.values(), key=lambda grid: max(map(len, grid[:3]), default=0)), reading)
    alone = len(grids[delimiter][start]) == 1  # in a list of questions, a comma is just a comma
    records = _records(chain(lines[start:], text), _NO_DELIMITER if alone else delimiter, start + 1, reading)
    yield from named_rows(grids[delimiter][:start], next(records)[1], records, reading)


class _Doubts:
    """One note for each kind, with its count so far."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._seen: dict[str, tuple[int, int, int]] = {}

    def add(self, doubt: str, number: int) -> None:
        notes = self._reading.notes
        place, first, count = self._seen.get(doubt, (len(notes), number, 0))
        self._seen[doubt] = place, first, count + 1
        notes[place : place + 1] = [f"In {self._reading.name}, {doubt} (rows: {count + 1}, the first is row {first})."]


def _records(lines: Iterator[str], delimiter: str, number: int, reading: Reading) -> Iterator[tuple[int, Cells]]:
    """The header first. A line whose quotes are not CSV's is taken as typed, if that gives the right cells."""
    taken: list[str] = []
    again: deque[str] = deque()

    def feed() -> Iterator[str]:
        while line := again.popleft() if again else next(lines, ""):
            taken.append(line)
            yield line

    split = partial(_csv.reader, delimiter=delimiter, strict=True, skipinitialspace=True)
    width, reader, doubts = 0, split(feed()), _Doubts(reading)
    while True:
        try:
            if (cells := next(reader, None)) is None:
                return
        except _csv.Error as error:
            cells = taken[0].rstrip("\n").split(delimiter)
            if len(cells) != width or ("end of data" in str(error) and delimiter != "\t"):
                raise reading.fault(number, 'a quote is not closed. Inside a quoted cell, write " as ""') from error
            again.extendleft(reversed(taken[1:]))
            reader = split(feed())
        else:
            if len(taken) > 1 and all(line.count(delimiter) == width - 1 for line in taken if line.strip()):
                doubts.add("a quote joins lines that look like rows of their own", number)
        if len(cells) < width and filled(cells):
            doubts.add("there are fewer cells than columns, and the last are taken as empty", number)
        if filled(cells[(width := width or len(cells)) :]):
            cause = f"column {width + 1} is past the header's last. Put quotes around a cell that holds {delimiter!r}"
            raise reading.fault(number, cause)
        yield number, cells
        number += 1
        taken.clear()
