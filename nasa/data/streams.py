"""Data that is read a block at a time, and as often as needed, so that a file of any length takes little memory."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from nasa.core.errors import DataError
from nasa.core.items import Item
from nasa.core.options import DataOptions
from nasa.core.template import ITEM_FIELDS
from nasa.data.dataset import Data, Dataset, Expected, RowSource, dataset_for, find_sources, with_task
from nasa.data.readers.state import ReadState, Rows
from nasa.data.writers import PLAIN, TableStyle


@dataclass
class RowStream(RowSource):
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    """The reader's warnings. They and its notes are there once `items` has been read to its end."""
    style: TableStyle = PLAIN
    """How a table of its answers is written. It is known from then on too."""
    _version: object = None

    def items(self) -> Iterator[list[tuple[int, Item]]]:
        """Yield blocks of items, each with the number of the row that it came from."""
        state = self.new_state()
        type_ = self.reading.type or "predicate"
        with self._numbered(state) as rows:
            parser = self.parser(rows, state)
            for block in parser.blocks(self.limit):
                yield [(int(str(place).partition(".")[0]), with_task(item, type_)) for place, item in block]
        self.notes, self.warnings = parser.remarks()
        self.style = TableStyle(state.delimiter == ";", state.has_byte_order_mark)

    def rows(self) -> Iterator[tuple[int, Mapping[Any, object]]]:
        """Yield each row with all its columns, under the numbers that `items` gives."""
        with self._numbered(self.new_state(all_columns=True)) as rows:
            for number, row in rows:
                yield number, row if isinstance(row, Mapping) else _as_row(cast(Item, row))

    @contextmanager
    def _numbered(self, state: ReadState) -> Iterator[Rows]:
        self._require_unchanged()
        try:
            with self.open(state) as rows:
                yield rows
        except DataError:
            self._require_unchanged()
            raise
        self._require_unchanged()

    def _require_unchanged(self) -> None:
        """Stop if the file differs from that of the first reading, since a row's number would then mean another row."""
        if not isinstance(self.source, Path):
            return
        version: object = "unreadable"
        with suppress(OSError):  # the reader names the cause
            status = self.source.stat()
            version = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        self._version = self._version or version
        if version != self._version:
            raise DataError(
                f"{self.name} changed while it was being read, so nothing was written. Run the command again. It keeps "
                "the answers up to the first row that has changed."
            )


@contextmanager
def open_streams(data: Data, options: DataOptions, expected: Expected) -> Iterator[list[RowStream]]:
    if data is None or isinstance(data, Dataset):
        data = dataset_for(data, options, expected=expected).items
    with ExitStack() as stack:
        streams = [RowStream(**vars(source)) for source in find_sources(data, options, expected)]
        for stream in streams:
            if isinstance(pipe := stream.source, Path) and pipe.is_fifo():  # it can be read only once
                copy = stack.enter_context(tempfile.NamedTemporaryFile())
                shutil.copyfileobj(stack.enter_context(pipe.open("rb")), copy)
                copy.flush()
                stream.source = Path(copy.name)
        yield streams


def _as_row(item: Item) -> dict[str, object]:
    names = ("id", *ITEM_FIELDS, "choices", "levels", "label", "domain", "group")
    return {name: value for name in names if (value := getattr(item, name)) not in (None, "", ())} | dict(item.fields)
