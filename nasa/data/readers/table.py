"""A grid of cells as rows: finding its header, and naming each cell by its column."""

from collections.abc import Iterable, Sequence

from nasa.core.errors import DataError
from nasa.data.columns import listed, plain_name
from nasa.data.readers.reading import Reading, Rows

HEADER_DEPTH = 100
"""The header is among this many first rows."""
Cells = Sequence[str]


def find_header(rows: Sequence[Cells], reading: Reading) -> tuple[tuple[int, bool, bool], int]:
    """The best row's rank, which begins with how many fields it names, and its index.

    One known word under a row as wide is only a cell. One that stands alone, such as "Questions", may be only a title.
    """
    best, found, widest = (0, False, False), 0, 0
    for index, cells in enumerate(rows):
        own, fit = filled(cells), reading.columns.fit(cells)
        rank = fit, len(own) > 1, fit > 0 and plain_name(own[0]) == "question"
        believable = fit > 1 or widest < max(len(own), 2) or rank[2]
        if fit and believable and (fit > best[0] or (not best[1] and rank > best)):
            best, found = rank, index
        widest = max(widest, len(own))
    return best, found


def no_header(rows: Sequence[Cells], reading: Reading) -> DataError:
    if not (widest := max(map(filled, rows[:10]), key=len, default=[])):
        return DataError(f"There are no rows in {reading.name}.")
    return DataError(
        f'{reading.name} has no header with a "question" column (found: {listed(widest)}). '
        "Add one, or name the column with --columns question=COLUMN."
    )


def filled(cells: Cells) -> list[str]:
    return [cell for cell in cells if cell.strip()]


def named_rows(above: Sequence[Cells], header: Cells, rows: Iterable[tuple[int, Cells]], reading: Reading) -> Rows:
    """A column with no name is left out, with a note if it holds anything."""
    if titles := sum(bool(filled(cells)) for cells in above):
        reading.notes.append(f"The header of {reading.name} is in row {len(above) + 1}. {titles} above it are skipped.")
    names = [name.strip() for name in header]
    if twice := [name for at, name in enumerate(names) if name in names[:at] and reading.columns.knows(name)]:
        raise reading.fault(len(above) + 1, f'two columns are named "{twice[0]}". Rename one')
    noted: set[str] = set()
    for number, cells in rows:
        if not filled(cells):
            continue
        if cells[0].lstrip("\ufeff") == header[0] and list(cells[1:]) == list(header[1:]):
            note = f"{reading.name} repeats its header, which is skipped there"
        else:
            bare = [at for at, cell in enumerate(cells) if cell.strip() and not (at < len(names) and names[at])]
            note = f"Column {bare[0] + 1} of {reading.name} has no name, and is not used" if bare else ""
            yield number, {name: cells[at] if at < len(cells) else "" for at, name in enumerate(names) if name}
        if note and note not in noted:
            noted.add(note)
            reading.notes.append(f"{note} (first in row {number}).")
