"""The state and the errors that the readers of all file formats share."""

from collections.abc import Generator
from dataclasses import dataclass, field

from nasa.core.errors import DataError
from nasa.data.columns import Columns

MAX_BYTES = 2**30
Rows = Generator[tuple[int, object]]
"""The rows of a file, each with the number that an editor or a spreadsheet shows for it."""


class FileTooLargeError(DataError):
    """The error for a file that is over the size limit, compressed or not."""


@dataclass
class ReadState:
    """The settings for reading one file, and the notes that are collected on the way."""

    name: str
    """The name that messages give the file."""
    columns: Columns
    max_bytes: int = MAX_BYTES
    encoding: str | None = None
    unit: str = "row"
    """The word that messages put before a row's number: "row" or "line"."""
    notes: list[str] = field(default_factory=list)
    """Warnings about what the reader assumed or skipped."""
    _row_notes: dict[str, tuple[int, int, int]] = field(default_factory=dict, init=False)

    def note_row(self, problem: str, number: int) -> None:
        """Count a row that has a problem. Each problem has one note, with its count and its first row."""
        index, first, count = self._row_notes.get(problem, (len(self.notes), number, 0))
        self._row_notes[problem] = index, first, count + 1
        self.notes[index : index + 1] = [f"In {self.name}, {problem} (rows: {count + 1}, the first is row {first})."]

    def check_size(self, size: int) -> None:
        if size > self.max_bytes:
            raise FileTooLargeError(
                f"{self.name} holds more than the limit of {self.max_bytes:,} bytes, once unpacked. Split it."
            )

    def row_error(self, number: int, cause: str) -> DataError:
        return DataError(f"{self.name}, {self.unit} {number}: {cause}.")
