"""CSV and TSV."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice
from typing import TextIO

from nasa.data.readers.reading import Reading, Rows
from nasa.data.readers.table import HEADER_DEPTH, Cells, filled, find_header, named_rows, no_header

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"
csv.field_size_limit(2**31 - 1)


def delimited_rows(text: TextIO, reading: Reading) -> Rows:
    """The delimiter is the one under which the header names the most fields."""
    lines, delimiters = list(islice(text, HEADER_DEPTH)), _DELIMITERS
    if stated := re.fullmatch(r'"?sep=(.)"?[,;\s]*', lines[0] if lines else "", re.IGNORECASE):
        lines[0], delimiters = "\n", stated[1].replace('"', ",")
    grids = {
        own: [next(csv.reader([line], delimiter=own, skipinitialspace=True), []) for line in lines]
        for own in delimiters
    }
    found = {own: find_header(grid, reading) for own, grid in grids.items()}
    delimiter = max(delimiters, key=lambda own: (found[own][0], -found[own][1]))
    fit, start = found[delimiter]
    if not fit:
        raise no_header(max(grids.values(), key=lambda grid: max(map(len, grid[:3]), default=0)), reading)
    alone = len(grids[delimiter][start]) == 1  # in a list of questions, a comma is just a comma
    records = _records(chain(lines[start:], text), _NO_DELIMITER if alone else delimiter, start + 1, reading)
    yield from named_rows(grids[delimiter][:start], next(records)[1], records, reading)


def _records(lines: Iterator[str], delimiter: str, number: int, reading: Reading) -> Iterator[tuple[int, Cells]]:
    """The header first. A line whose quotes are not CSV's is taken as typed, if that gives the right cells."""
    taken: list[str] = []
    again: deque[str] = deque()

    def feed() -> Iterator[str]:
        while line := again.popleft() if again else next(lines, ""):
            taken.append(line)
            yield line

    width, reader, doubted = 0, csv.reader(feed(), delimiter=delimiter, strict=True, skipinitialspace=True), False
    while True:
        try:
            if (cells := next(reader, None)) is None:
                return
        except csv.Error as error:
            cells = taken[0].rstrip("\n").split(delimiter)
            if len(cells) != width or ("end of data" in str(error) and delimiter != "\t"):
                raise reading.fault(number, 'a quote is not closed. Inside a quoted cell, write " as ""') from error
            again.extendleft(reversed(taken[1:]))
            reader = csv.reader(feed(), delimiter=delimiter, strict=True, skipinitialspace=True)
        else:
            if len(taken) > 1 < width and not doubted and all(line.count(delimiter) == width - 1 for line in taken):
                doubted = True
                reading.notes.append(
                    f"In {reading.name}, a quote in row {number} joins {len(taken)} lines into one row."
                )
        if filled(cells[(width := width or len(cells)) :]):
            cause = f"column {width + 1} is past the header's last. Put quotes around a cell that holds {delimiter!r}"
            raise reading.fault(number, cause)
        yield number, cells
        number += 1
        taken.clear()
