"""Reading CSV and TSV files, and finding the header and the rows in any grid of cells."""

import importlib.util
import io
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice
from typing import Any, TextIO

from nasa.core.errors import DataError
from nasa.data.columns import MAX_OTHER_COLUMNS
from nasa.data.labels import MINUS_ONE, Labels, spelling
from nasa.data.names import normalise_name
from nasa.data.readers.state import MAX_COLUMNS, MAX_ROW_CHARACTERS, ReadState, Rows

MAX_HEADER_ROW = 100
"""The number of rows at the top of a table that are searched for its header."""
_MAX_BARE_COLUMNS = 20
_MAX_BARE_LABELS = 3
Cells = Sequence[str]
Grid = Sequence[Cells]
Records = Iterator[tuple[int, Cells]]
"""Rows of cells, each with its number."""
_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"
_HEAD_CHARACTERS = 2**19
"""The most text at the top of a file that is searched for the header."""
_FENCE = re.compile(r"\s*(?:`{3,}|~{3,})\w*\s*")
_OTHER_FORMAT = re.compile(r'(?P<JSON>\[?\{"|[\[{]\s*$)|(?P<YAML>- [a-z_]+: )')
_TOTAL = re.compile(r"\s*((grand |sub-?)?totals?|sum|average|mean):?\s*", re.IGNORECASE)
_AMOUNT = re.compile(r"\W*\d[\d\W]*|=.*")
_MAX_REREAD_LINES = 200_000
# The limit on a cell's length belongs to the `_csv` module object. A private instance of that module reads long cells
# from any thread, and leaves the limit of the host process alone.
_CSV_SPEC: Any = importlib.util.find_spec("_csv")
_csv = importlib.util.module_from_spec(_CSV_SPEC)
_CSV_SPEC.loader.exec_module(_csv)
_csv.field_size_limit(MAX_ROW_CHARACTERS + 1)
_split = partial(_csv.reader, skipinitialspace=True)


@dataclass(order=True)
class Header:
    """A row of a table that may be its header. Of two, the greater is the likelier."""

    fields: int = 0
    """The number of fields that it names."""
    is_wide: bool = False
    opens_with_question: bool = False
    index: int = field(default=0, compare=False)


def delimited_rows(text: TextIO, state: ReadState) -> Rows:
    """Yield the rows of a table, split by the delimiter under which its header names the most fields.

    csv.Sniffer and CleverCSV look for rows of equal width, so they misread title rows and one-column files.
    """
    lines = list(islice(io.StringIO(text.read(_HEAD_CHARACTERS)), MAX_HEADER_ROW))
    if not non_empty(lines):
        return
    delimiters = _DELIMITERS
    if declared := re.fullmatch(r'"?sep=(.)"?[,;\s]*', lines[0], re.IGNORECASE):
        lines[0] = "\n"
        delimiters = declared[1].replace('"', ",")
    grids = {}
    for sep in delimiters:
        # A quoted cell may hold line breaks, but a title's stray quote must not swallow the header.
        by_line = [_grid([line], sep)[0] for line in lines]
        grids[sep] = max(_grid(lines, sep), by_line, key=lambda grid: find_header(grid, state).fields)
    headers = {sep: find_header(grids[sep], state) for sep in grids}
    delimiter = max(headers, key=lambda sep: (headers[sep], -headers[sep].index))
    header = headers[delimiter]

    start = header.index
    bare: Cells = ()
    if not header.fields:
        if other := next(filter(None, map(_OTHER_FORMAT.match, lines)), None):
            raise DataError(
                f"{state.name} looks like {other.lastgroup}, but begins with something else. Remove what comes before "
                "it."
            )
        start = next((n for n, line in enumerate(lines) if line.strip() and not _FENCE.fullmatch(line)), 0)
        delimiter, bare = _bare_table({sep: grids[sep][start:] for sep in grids}, state)
        start += 0 if bare else widest_row(grids[delimiter][start:])

    grid = grids[delimiter]
    fenced = any(map(_FENCE.fullmatch, lines[:start]))
    has_title = any(non_empty(grid[index]) and not _FENCE.fullmatch(lines[index]) for index in range(start))
    if len(bare or grid[start]) == 1:
        delimiter = _NO_DELIMITER  # in a list of questions, a comma is just a comma
    state.delimiter = delimiter
    text.seek(0)
    with suppress(_csv.Error):  # the rows are read again, and the fault is named then
        state.count_ahead((cells for cells in _split(text, delimiter=delimiter) if any(cells)), MAX_HEADER_ROW)
    text.seek(0)
    records = _records(islice(text, start, None), start + 1, delimiter, state, fenced=fenced)
    yield from named_rows(records, bare, state, has_title=has_title)


def _grid(lines: Sequence[str], delimiter: str) -> Grid:
    """Split lines into cells. A row that spans several lines stands at its first, and the others are empty."""
    grid: list[Cells] = []
    for cells in (reader := _split(lines, delimiter=delimiter)):
        grid += [cells[: MAX_COLUMNS + 1], *[[]] * (reader.line_num - len(grid) - 1)]
    return grid


def _bare_table(grids: Mapping[str, Grid], state: ReadState) -> tuple[str, Cells]:
    """Return the delimiter of a table with no known header, and its columns' names if it begins with data."""
    headers = {sep: header_for_bare_rows(grids[sep], state) for sep in grids}
    delimiter = max(headers, key=lambda sep: (len(headers[sep]) > 1, "label" in headers[sep], len(headers[sep])))
    widest = max(grids, key=lambda sep: max(map(len, grids[sep][:3])))
    # A line that ends in a question mark is one question, unless every line splits into as many cells.
    widths = [len(cells) for cells in grids[widest] if cells]
    splits_evenly = len(widths) > 1 and min(widths) == max(widths) > 1
    return (delimiter, headers[delimiter]) if len(headers[delimiter]) > splits_evenly else (widest, ())


def _records(unread: Iterator[str], first: int, delimiter: str, state: ReadState, *, fenced: bool) -> Records:
    """Yield numbered rows of cells, the header first. A line with invalid quoting is split as typed, if that fits.

    A `fenced` table, which was copied from Markdown, ends at its closing fence.
    """
    row: list[str] = []
    pending = deque[str]()

    def lines() -> Iterator[str]:
        while line := pending.popleft() if pending else next(unread, ""):
            row.append(line)
            yield line

    width = reread = 0
    reader = None
    for number in count(first):
        row.clear()
        reader = reader or _split(lines(), delimiter=delimiter, strict=True)
        fault = ""
        try:
            cells: Cells = next(reader)
        except StopIteration:
            return
        except _csv.Error as error:
            fault = str(error)
        if fault or (len(row) > 1 and _are_rows(row, width, delimiter, number, state)):
            cells = row[0].rstrip("\n").split(delimiter)
            pending.extendleft(reversed(row[1:]))
            reread += len(row) - 1
            reader = None
            state.check(number, sum(map(len, row)), MAX_ROW_CHARACTERS, "characters in one row")
            never_closed = "end of data" in fault and delimiter != "\t"
            if len(cells) != width or never_closed or reread > _MAX_REREAD_LINES + 10 * number:
                raise state.row_error(number, 'a quote is not closed. Inside a quoted cell, write " as ""')

        if len(cells) == 1 and _FENCE.fullmatch(row[0]):
            cells = []
            if fenced:
                if non_empty(islice(lines(), MAX_HEADER_ROW)):
                    state.note(f"The table in {state.name} ends at the fence in row {number}. What follows is skipped.")
                return
        width = width or len(cells)
        if len(cells) < width and non_empty(cells):
            state.warn_of_row("there are fewer cells than columns, and the last are taken as empty", number)
        if non_empty(cells[width:]):
            advice = f"Put quotes around a cell that holds {delimiter!r}"
            raise state.row_error(number, f"column {width + 1} is past the header's last. {advice}")
        yield number, cells


def _are_rows(lines: list[str], width: int, delimiter: str, number: int, state: ReadState) -> bool:
    """Return whether lines that a quote joins are rows of their own: each is as wide as the table, and has a label."""
    typed = [line.split(delimiter) for line in non_empty(lines)]
    if any(len(cells) != width for cells in typed):
        return False
    meaning = state.columns.labels.meaning
    are_rows = width > 1 and any(all(map(meaning, map(spelling, column))) for column in zip(*typed, strict=True))
    problem = "a quote joins lines that look like rows of their own"
    state.warn_of_row(problem + ", so each is read as one" * are_rows, number)
    return are_rows


def find_header(rows: Grid, state: ReadState) -> Header:
    """Return the likeliest header row, which names no fields if there is none.

    A row with one known name is data if a row above it is as wide. A lone word such as "Questions" may be a title.
    """
    best = Header()
    widest = 0
    for index, texts in enumerate(map(non_empty, rows)):
        if fields := state.columns.count_fields(texts):
            one = Header(fields, len(texts) > 1, normalise_name(texts[0]) == "question", index)
            plausible = fields > 1 or widest < max(len(texts), 2) or one.opens_with_question
            if plausible and (fields > best.fields or not best.is_wide):
                best = max(best, one)
        widest = max(widest, len(texts))
    return best


def header_for_bare_rows(rows: Grid, state: ReadState) -> Cells:
    """Name the columns of a table that begins with data. Return no names if its first row may be a header.

    The columns are named by their numbers, unless it is plain what each holds.
    """
    rows = list(filter(non_empty, rows))
    if not rows or (width := len(rows[0])) > _MAX_BARE_COLUMNS:
        return ()
    numbers = [str(index + 1) for index in range(width)]
    if (named := set(state.columns.mapping.values())) and named.issubset(numbers):
        return numbers

    columns = ([cells[index].strip() for cells in rows if index < len(cells)] for index in range(width))
    kinds = [_kind(cells, state.columns.labels) for cells in columns]
    if kinds.count("label") != 1 and kinds != ["question"]:
        return ()
    if "question" not in kinds:
        if "context" not in kinds:
            return ()
        kinds = ["question" if kind == "context" else kind for kind in kinds]
    names = [kind or number for kind, number in zip(kinds, numbers, strict=True)]
    return names if len(set(names)) == width else numbers


def _kind(cells: Cells, labels: Labels) -> str:
    """Return the field that a column holds from its very first cell on, or "" if that is not plain."""
    first = cells[0]
    is_text = " " in first or not first.isascii()
    if is_text and first.endswith(("?", "\uff1f")):
        return "question"
    words = list(map(spelling, cells))
    known = [bool(labels.meaning(word)) or word == MINUS_ONE for word in words]
    recurs = words[0] in words[1:] and 1 < len(set(words)) <= _MAX_BARE_LABELS and len(first) < 20
    if words[0] and (recurs or (known[0] and sum(known) > 0.9 * len(words))):
        return "label"
    return "context" if is_text else ""


def widest_row(rows: Grid) -> int:
    """Return the index of the row that is the header of a table whose columns have no known names."""
    widths = [len(non_empty(cells)) for cells in rows[:10]]
    return widths.index(max(widths))


def non_empty(cells: Iterable[str]) -> list[str]:
    return list(filter(str.strip, cells))


def named_rows(rows: Records, bare: Cells, state: ReadState, *, has_title: bool) -> Rows:
    """Yield each row keyed by the header, which is the first row unless the table is `bare` of one.

    A column with no name is left out, with a note if it holds anything.
    """
    columns = state.columns
    header_row, header = (1, bare) if bare else next(rows, (1, ()))
    if bare:
        state.note(f"No header was found in {state.name}, so its columns are named {', '.join(bare)}.")
    if has_title:
        state.note(f"The header of {state.name} is in row {header_row}. What stands above it is skipped.")
    names = [name.strip() for name in header]
    named = {place: name for place, name in enumerate(names) if name}
    state.check(header_row, len(named), MAX_COLUMNS, "columns")
    for name, repeats in Counter(names).items():
        if repeats > 1 and columns.is_known(name):
            raise state.row_error(header_row, f'two columns are named "{name}". Rename one')
    columns.add_names(names)

    places = {name: place for place, name in named.items()}
    kept = {name: places[name] for name in columns.looked_at(places)}
    if state.all_columns:
        kept = _every_column(names[: max(named) + 1])
    for number, cells in rows:
        if not (texts := non_empty(cells)):
            continue
        if cells[0].lstrip("\ufeff") == header[0] and cells[1:] == header[1:]:
            state.note(f"{state.name} repeats its header, which is skipped there.")
            continue
        if _TOTAL.fullmatch(texts[0]) and all(map(_AMOUNT.fullmatch, texts[1:])) and 1 < len(texts) < len(named):
            state.note(f"Row {number} of {state.name} holds only sums, so it is skipped.")
            continue
        if len(cells) > len(named):
            for place, cell in enumerate(cells[:MAX_OTHER_COLUMNS]):
                if place not in named and cell.strip():
                    state.note(f"Column {place + 1} of {state.name} has no name, and is not used.")
        yield number, {name: cells[place] if place < len(cells) else "" for name, place in kept.items()}


def _every_column(names: Cells) -> dict[str, int]:
    """Return each column's place by its name. A name that is taken gets the column's number added."""
    places: dict[str, int] = {}
    for place, name in enumerate(names):
        places[f"{name or 'column'}_{place + 1}" if name in places else name] = place
    return places
