"""Excel workbooks."""

import re
import warnings
from collections.abc import Iterator
from datetime import datetime, time
from functools import cache
from itertools import chain, islice
from typing import IO, Any
from zipfile import ZipFile

import openpyxl
from openpyxl.utils import column_index_from_string

from nasa.core.errors import DataError
from nasa.data.readers.reading import Reading, Rows
from nasa.data.readers.table import HEADER_DEPTH, Cells, find_header, named_rows, no_header

Merged = dict[int, list[tuple[int, int]]]
"""By a merged range's first row: its first column, and its last row."""
_MERGE = re.compile(rb'mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')
_ESCAPE = re.compile(r"_x(00[01][0-9A-F])_")


def workbook_rows(file: IO[bytes], reading: Reading) -> Rows:
    try:
        with ZipFile(file) as archive:
            reading.require_small(sum(entry.file_size for entry in archive.infolist()))
        yield from _first_table(_Book(file), reading)
    except DataError:
        raise
    except Exception as error:  # openpyxl raises whatever its parsers do
        raise DataError(f"{reading.name} is damaged, or a zip file that is no xlsx workbook: {error}.") from error


def _first_table(book: "_Book", reading: Reading) -> Rows:
    starts = {name: list(islice(book.rows(name), HEADER_DEPTH)) for name in book.sheets}
    headers = {name: find_header(rows, reading) for name, rows in starts.items()}
    sheet = max(headers, key=lambda name: min(headers[name][0][0], 2))
    if not headers[sheet][0][0]:
        raise no_header(list(chain(*starts.values())), reading)
    if others := [name for name, rows in starts.items() if name != sheet and any(map(any, rows))]:
        reading.notes.append(f"Of {reading.name}, the sheet {sheet} is read, and not {', '.join(others)}.")
    start = headers[sheet][1]
    rows = _unmerged(islice(enumerate(book.rows(sheet), 1), start + 1, None), book.merged(sheet))
    yield from named_rows(starts[sheet][:start], starts[sheet][start], rows, reading)


def _unmerged(rows: Iterator[tuple[int, Cells]], merged: Merged) -> Iterator[tuple[int, Cells]]:
    """A cell that is merged down a column, such as a passage beside its questions, stands in each of its rows."""
    running: dict[int, tuple[int, str]] = {}
    for number, found in rows:
        cells = [*found, *[""] * (max(running, default=-1) + 1 - len(found))]
        for column, (last, text) in running.items() if any(cells) else ():
            cells[column] = text if number <= last else cells[column]
        running |= {column: (last, cells[column]) for column, last in merged.get(number, ()) if column < len(cells)}
        yield number, cells


class _Book:
    def __init__(self, file: IO[bytes]) -> None:
        @cache
        def view(results: bool) -> Any:
            with warnings.catch_warnings(action="ignore"):
                return openpyxl.load_workbook(file, read_only=True, data_only=results, keep_links=False)

        self._view = view
        self.sheets = [
            own.title for own in sorted(view(False).worksheets, key=lambda own: own.sheet_state != "visible")
        ]

    def rows(self, sheet: str) -> Iterator[Cells]:
        """A formula gives its stored result. One that has none is text that began with =, and stays as typed."""
        results = enumerate(self._cells(sheet, results=True))
        for number, cells in enumerate(self._cells(sheet, results=False)):
            if any(cell.data_type == "f" for cell in cells):
                shown = next(own for at, own in results if at == number)
                pairs = zip(cells, shown, strict=True)
                cells = [typed if own.value is None and own.data_type == "n" else own for typed, own in pairs]
            yield [_text(cell) for cell in cells]

    def merged(self, sheet: str) -> Merged:
        """openpyxl gives these only with the whole sheet in memory."""
        found: Merged = {}
        with self._view(False)[sheet]._get_source() as source:
            tail = b""
            while chunk := source.read(2**22):
                for column, first, last in _MERGE.findall(tail := tail[-100:] + chunk):
                    found.setdefault(int(first), []).append((column_index_from_string(column.decode()) - 1, int(last)))
        return found

    def _cells(self, name: str, *, results: bool) -> Iterator[Any]:
        sheet = self._view(results)[name]
        sheet.reset_dimensions()  # some programs state a wrong size, and rows past it would be lost
        yield from sheet.iter_rows()


def _text(cell: Any) -> str:
    """Close to what Excel shows."""
    if (value := cell.value) is None or isinstance(value, str):
        return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), value or "").replace("\r\n", "\n")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime):
        return str(value.date() if value.time() == time() else value)
    if not isinstance(value, int | float):
        return str(value)
    if cell.number_format.endswith("%"):
        return f"{100 * value:.12g}%"
    padded = value > 1 and re.fullmatch(r"0+", cell.number_format)
    return (str(value) if isinstance(value, int) else f"{value:.15g}").zfill(len(padded[0]) if padded else 0)
