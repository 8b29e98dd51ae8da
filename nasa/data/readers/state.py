"""The settings, the limits and the remarks of reading one file."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field
from itertools import islice

from nasa.core.errors import DataError
from nasa.core.runs import silent
from nasa.data.columns import Columns

MAX_BYTES = 2**30
MAX_ROW_CHARACTERS = 2**24
MAX_COLUMNS = 10_000
MAX_DEPTH = 100
_MAX_GROWTH = 150
"""How many times its size a packed file may unpack to. Real text stays below that, even where its rows repeat."""
Rows = Generator[tuple[int, object]]
"""The rows of a file, each with the number that an editor or a spreadsheet shows for it."""


class FileTooLargeError(DataError):
    """The error for a file that is over the size limit, compressed or not."""


class TooManyRowsError(DataError):
    """The error for a file that has more rows than its reader was told to accept."""


@dataclass
class ReadState:
    name: str
    """The name that messages give the file."""
    columns: Columns
    max_bytes: int = MAX_BYTES
    encoding: str | None = None
    max_rows: int | None = None
    all_columns: bool = False
    """Whether to read every column as it is stored, and not only those that an item may use."""
    whole_documents: bool = False
    """Whether the user says where the rows are, so that a JSON or YAML document is passed on whole."""
    on_open: Callable[[], object] = silent
    on_row: Callable[[], object] = silent
    """These are called when the file's format is known, and when it has given its first row."""
    unit: str = "row"
    """The word that messages put before a row's number: "row" or "line"."""
    delimiter: str = ","
    """What stands between the cells, if the file is a table of text."""
    has_byte_order_mark: bool = False
    size: int = 0
    """The characters and values of the rows so far."""
    notes: dict[str, None] = field(default_factory=dict)
    """What the reader chose or skipped where the choice was plain."""
    warnings: dict[str, str] = field(default_factory=dict)
    """What the user should look at, by the problem."""
    _problem_rows: Counter[str] = field(default_factory=Counter)

    def note(self, text: str) -> None:
        self.notes[text] = None

    def warn(self, text: str) -> None:
        self.warnings[text] = text

    def warn_of_row(self, problem: str, number: int) -> None:
        """Count a row that has a problem. Each problem has one warning, with its count and its last row."""
        self._problem_rows[problem] += 1
        self.warnings[problem] = (
            f"In {self.name}, {problem} (rows: {self._problem_rows[problem]}, such as row {number})."
        )

    def check_size(self, size: int, packed: int = MAX_BYTES) -> None:
        """Check what a file holds, and what it has unpacked to from `packed` bytes."""
        if size > self.max_bytes:
            raise FileTooLargeError(f"{self.name} holds more than the limit of {self.max_bytes:,} bytes. Split it.")
        if size > max(2 * MAX_ROW_CHARACTERS, _MAX_GROWTH * packed):
            raise DataError(f"{self.name} unpacks to more than the limit of {_MAX_GROWTH} times its size.")

    def check_rows(self, count: int) -> None:
        if self.max_rows is not None and count > self.max_rows:
            raise TooManyRowsError(f"{self.name} has more than {self.max_rows:,} rows, which is the limit. Split it.")

    def count_ahead(self, rows: Iterable[object], spare: int = 0) -> None:
        """Refuse too many rows before any is parsed. `spare` of them may be no rows, such as a table's titles."""
        if self.max_rows is not None and any(islice(rows, self.max_rows + spare, None)):
            self.check_rows(self.max_rows + 1)

    def check(self, place: int | str, found: int, limit: int, unit: str) -> None:
        if found > limit:
            raise self.row_error(place, f"there are more than the limit of {limit:,} {unit}")

    def row_error(self, place: int | str, cause: str) -> DataError:
        return DataError(f"{self.name}, {self.unit} {place}: {cause}.")
