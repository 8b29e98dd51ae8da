"""Reading the first table of an Excel workbook."""

import io
import re
import warnings
from collections import defaultdict
from datetime import datetime
from functools import cache
from typing import IO, Any
from zipfile import ZipFile

from openpyxl import load_workbook

from nasa.core.errors import DataError
from nasa.data.readers.state import MAX_COLUMNS, ReadState, Rows
from nasa.data.readers.table import (
    MAX_HEADER_ROW,
    find_header,
    header_for_bare_rows,
    named_rows,
    non_empty,
    widest_row,
)

_OTHER_ZIPS = {
    r"header\.json|_journal/.*": "an Inspect log. Write it as JSON with `inspect log dump FILE`, and give that",
    r"content\.xml": "an OpenDocument file. Save it as xlsx or CSV",
    r"xl/workbook\.bin": "a binary Excel workbook (xlsb). Save it as xlsx or CSV",
    r"Index/Document\.iwa": "a Numbers file. Export it as xlsx or CSV",
    r"word/document\.xml": "a Word document. Copy its table into a spreadsheet",
    r".*": "a zip archive. Unpack it, and give the data file that it holds",
}
"""What a zip file that is no xlsx workbook is, by a name in it."""
_ESCAPE = re.compile(r"_x(00[01][0-9A-F])_")


def workbook_rows(file: IO[bytes], state: ReadState) -> Rows:
    try:
        with ZipFile(file) as archive:
            names = "\n".join(archive.namelist())
            state.check_size(sum(entry.file_size for entry in archive.infolist()), file.seek(0, io.SEEK_END))
        if not re.search(r"(?m)^xl/.*book.*\.xml$", names):
            kind = next(kind for pattern, kind in _OTHER_ZIPS.items() if re.search(f"(?m)^(?:{pattern})$", names))
            raise DataError(f"{state.name} is {kind}.")
        with warnings.catch_warnings(action="ignore"):
            sheets = _sheets(file, state)
    except (DataError, MemoryError):
        raise
    except Exception as error:  # openpyxl raises whatever its parsers do
        raise DataError(f"{state.name} is a damaged xlsx workbook or zip file: {error}.") from error

    if not sheets:
        return
    tops = {title: [rows.get(index + 1, []) for index in range(MAX_HEADER_ROW)] for title, rows in sheets.items()}
    known = {title: min(find_header(tops[title], state).fields, 2) for title in tops}
    title = max(tops, key=lambda title: (known[title], known[title] or len(sheets[title]) > 1))
    rows = sheets.pop(title)
    if sheets:
        state.note(f"Of {state.name}, the sheet {title} is read, and not {', '.join(sheets)}.")
    state.check_rows(len(rows) - MAX_HEADER_ROW)

    top = tops[title]
    header = find_header(top, state)
    bare = () if header.fields else header_for_bare_rows(top, state)
    start = header.index if header.fields or bare else widest_row(top)
    records = (row for row in rows.items() if row[0] > start)
    yield from named_rows(records, bare, state, has_title=any(map(non_empty, top[:start])))


def _sheets(file: IO[bytes], state: ReadState) -> dict[str, dict[int, list[str]]]:
    """Return the rows of text in each sheet that has any, by their numbers. Visible sheets come first.

    A formula gives its stored result, or stays as typed if it has none. A cell that is merged down a column, such as a
    passage beside its questions, stands in each of its rows.
    """
    book: Any = load_workbook(file, keep_links=False)
    stored = cache(lambda: load_workbook(file, keep_links=False, data_only=True))
    sheets: dict[str, dict[int, list[str]]] = defaultdict(dict)
    for sheet in sorted(book.worksheets, key=lambda sheet: sheet.sheet_state != "visible"):
        texts = {}
        for place, typed in sheet._cells.items():  # `iter_rows` would fill every gap up to the last formatted cell
            cell = typed
            if typed.data_type == "f":
                result = stored()[sheet.title].cell(*place)
                cell = typed if (result.value, result.data_type) == (None, "n") else result
            if cell.value not in (None, ""):
                texts[place] = _cell_text(cell)
        filled = {row for row, _ in texts}
        for merged in sheet.merged_cells.ranges:
            texts |= {
                place: texts.get((merged.min_row, merged.min_col), "") for place in merged.left if place[0] in filled
            }
        for (row, column), text in sorted(texts.items()):
            state.check(row, column, MAX_COLUMNS, "columns")
            cells = sheets[sheet.title].setdefault(row, [])
            cells += [*[""] * (column - len(cells) - 1), text]
    return sheets


def _cell_text(cell: Any) -> str:
    """Format a cell's value roughly as Excel shows it."""
    match value := cell.value:
        case str():
            return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), value).replace("\r\n", "\n")
        case bool():
            return str(value).upper()
        case datetime():
            return str(value).removesuffix(" 00:00:00")
        case int() | float():
            if cell.number_format.endswith("%"):
                return f"{100 * value:.12g}%"
            text = str(value) if isinstance(value, int) else f"{value:.15g}"
            is_padded = value > 1 and not cell.number_format.strip("0")
            return text.zfill(len(cell.number_format)) if is_padded else text
    return str(value)
