"""What the readers of all formats share."""

from collections.abc import Generator
from dataclasses import dataclass, field

from nasa.core.errors import DataError
from nasa.data.columns import Columns

MAX_BYTES = 2**30
Rows = Generator[tuple[int, object]]
"""Each row with its number, as an editor or a spreadsheet counts."""


class FileTooLargeError(DataError):
    """A file is past the size limit, packed or unpacked."""


@dataclass
class Reading:
    name: str
    """What messages call the file."""
    columns: Columns
    max_bytes: int = MAX_BYTES
    encoding: str | None = None
    unit: str = "row"
    """What the numbers count."""
    notes: list[str] = field(default_factory=list)
    """What was assumed or passed over."""

    def require_small(self, size: int) -> None:
        if size > self.max_bytes:
            raise FileTooLargeError(
                f"{self.name} holds more than the limit of {self.max_bytes:,} bytes, once unpacked. Split it."
            )

    def fault(self, number: int, cause: str) -> DataError:
        return DataError(f"{self.name}, {self.unit} {number}: {cause}.")
