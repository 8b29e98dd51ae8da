"""Reading the first table of an Excel workbook."""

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
from nasa.data.readers.state import ReadState, Rows
from nasa.data.readers.table import MAX_HEADER_ROW, Cells, find_header, missing_header_error, named_rows

MergedRanges = dict[int, list[tuple[int, int]]]
"""A map from a row to the (first column, last row) of each merged range that starts in it."""
_MERGE = re.compile(rb'mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')
_ESCAPE = re.compile(r"_x(00[01][0-9A-F])_")


def workbook_rows(file: IO[bytes], state: ReadState) -> Rows:
    try:
        with ZipFile(file) as archive:
            state.check_size(sum(entry.file_size for entry in archive.infolist()))
        yield from _first_table(_Workbook(file), state)
    except DataError:
        raise
    except Exception as error:  # openpyxl raises whatever its parsers do
        raise DataError(f"{state.name} is damaged, or a zip file that is no xlsx workbook: {error}.") from error


def _first_table(book: "_Workbook", state: ReadState) -> Rows:
    starts = {name: list(islice(book.rows(name), MAX_HEADER_ROW)) for name in book.sheets}
    headers = {name: find_header(rows, state) for name, rows in starts.items()}
    sheet = max(headers, key=lambda name: min(headers[name][0][0], 2))
    if not headers[sheet][0][0]:
        raise missing_header_error(list(chain(*starts.values())), state)
    if others := [name for name, rows in starts.items() if name != sheet and any(map(any, rows))]:
        state.notes.append(f"Of {state.name}, the sheet {sheet} is read, and not {', '.join(others)}.")
    start = headers[sheet][1]
    rows = _fill_merged(islice(enumerate(book.rows(sheet), 1), start + 1, None), book.merged(sheet))
    yield from named_rows(starts[sheet][:start], starts[sheet][start], rows, state)


def _fill_merged(rows: Iterator[tuple[int, Cells]], merged: MergedRanges) -> Iterator[tuple[int, Cells]]:
    """Copy a cell that is merged down a column, such as a passage beside its questions, into each of its rows."""
    active: dict[int, tuple[int, str]] = {}
    for number, row in rows:
        cells = [*row, *[""] * (max(active, default=-1) + 1 - len(row))]
        for column, (last, text) in active.items() if any(cells) else ():
            cells[column] = text if number <= last else cells[column]
        active |= {column: (last, cells[column]) for column, last in merged.get(number, ()) if column < len(cells)}
        yield number, cells


class _Workbook:
    def __init__(self, file: IO[bytes]) -> None:
        @cache
        def view(results: bool) -> Any:
            with warnings.catch_warnings(action="ignore"):
                return openpyxl.load_workbook(file, read_only=True, data_only=results, keep_links=False)

        self._view = view
        visible_first = sorted(view(False).worksheets, key=lambda sheet: sheet.sheet_state != "visible")
        self.sheets = [sheet.title for sheet in visible_first]

    def rows(self, sheet: str) -> Iterator[Cells]:
        """Yield rows of text. A formula gives its stored result, or stays as typed if it has none."""
        results = enumerate(self._cells(sheet, results=True))
        for number, cells in enumerate(self._cells(sheet, results=False)):
            if any(cell.data_type == "f" for cell in cells):
                shown = next(result for index, result in results if index == number)
                pairs = zip(cells, shown, strict=True)
                cells = [
                    typed if result.value is None and result.data_type == "n" else result for typed, result in pairs
                ]
            yield [_cell_text(cell) for cell in cells]

    def merged(self, sheet: str) -> MergedRanges:
        """Find a sheet's merged ranges in its XML. openpyxl gives them only with the whole sheet in memory."""
        ranges: MergedRanges = {}
        with self._view(False)[sheet]._get_source() as source:
            tail = b""
            while chunk := source.read(2**22):
                for column, first, last in _MERGE.findall(tail := tail[-100:] + chunk):
                    ranges.setdefault(int(first), []).append((column_index_from_string(column.decode()) - 1, int(last)))
        return ranges

    def _cells(self, name: str, *, results: bool) -> Iterator[Any]:
        sheet = self._view(results)[name]
        sheet.reset_dimensions()  # some programs state a wrong size, and rows past it would be lost
        yield from sheet.iter_rows()


def _cell_text(cell: Any) -> str:
    """Format a cell's value roughly as Excel shows it."""
    if (value := cell.value) is None or isinstance(value, str):
        return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), value or "").replace("\r\n", "\n")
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
