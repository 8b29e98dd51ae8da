"""The entry point of the process that reads an upload, `python -m worker.reading`, under limits on memory and time.

It takes a `ReadRequest` on stdin, and writes one JSON object: a preview, a dataset's figures, or an error.
"""

import gc
import json
import os
import resource
import signal
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from nasa.core.errors import DataError, NasaError
from nasa.core.items import Item
from nasa.core.options import Reading
from nasa.core.text import Interface, worded_for
from nasa.core.values import FrozenModel
from nasa.data.columns import Columns
from nasa.data.dataset import RowSource
from nasa.data.doubts import OtherTypeError
from nasa.data.labels import MINUS_ONE
from nasa.data.parsing import SAMPLE_ROWS
from nasa.data.readers.state import FileTooLargeError, TooManyRowsError
from worker.excerpts import shortened, texts_of

MAX_SECONDS = 900
_PREVIEW_ITEMS = 20
_PREVIEW_CHARACTERS = 500


class ReadRequest(FrozenModel):
    path: Path
    name: str
    reading: Reading = Reading()
    remembered: Reading | None = None
    preview: bool = False
    interface: Interface
    max_rows: int
    max_bytes: int

    @property
    def max_memory(self) -> int:
        return 2**29 + 8 * self.max_bytes

    @property
    def opening_seconds(self) -> float:
        """The processor time that the file may take to give its first row. A workbook or a document is parsed whole."""
        return 1.5 + 10 * self.path.stat().st_size / 2**20


def main() -> None:
    request = ReadRequest.model_validate_json(sys.stdin.buffer.read())
    resource.setrlimit(resource.RLIMIT_DATA, (request.max_memory, request.max_memory))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    gc.set_threshold(1_000_000)  # collections would double the time that a large document takes
    timer = partial(signal.setitimer, signal.ITIMER_PROF)  # its signal ends the process, even inside a library
    timer(MAX_SECONDS)
    limits = {"max_rows": request.max_rows, "max_bytes": request.max_bytes}
    settings = limits | {"on_open": partial(timer, request.opening_seconds), "on_row": partial(timer, MAX_SECONDS)}

    try:
        with worded_for(request.interface):
            # An upload may be a test file. A job that takes it as its only data is stricter.
            source = RowSource(request.name, request.path, request.reading, is_shared=not request.preview)
            source = source.like(request.remembered, **settings)
            result = (_preview if request.preview else _figures)(source, settings)
    except (NasaError, MemoryError) as error:
        result = {"raised": type(error).__name__, "message": str(error)}
    print(json.dumps(result), flush=True)
    os._exit(0)  # freeing millions of rows one by one would take seconds


def _figures(source: RowSource, settings: dict[str, Any]) -> dict[str, Any]:
    try:
        data = source.read(**settings)
    except DataError as error:
        if source.reading.type or not isinstance(error.__cause__, OtherTypeError):
            raise
        reading = source.reading.model_copy(update={"type": error.__cause__.type})
        return _figures(replace(source, reading=reading), settings)
    figures = {"rows": data.rows, "items": len(data.items), "columns": data.columns, "warnings": data.warnings}
    return figures | {"reading": source.reading.model_dump()}


def _preview(source: RowSource, settings: dict[str, Any]) -> dict[str, Any]:
    """Read the first rows. A fault of the file is returned as `error`, and one of a limit or an option is raised."""
    state = source.new_state(**settings)
    error = None
    with source.open(state) as rows:
        parser = source.parser(rows, state)
        try:
            items, count = parser.parse(SAMPLE_ROWS)
            if count == SAMPLE_ROWS:
                state.note(f"This preview reads only the first {SAMPLE_ROWS:,} rows.")
        except (FileTooLargeError, TooManyRowsError):
            raise
        except DataError as fault:
            items = parser.first_items(_PREVIEW_ITEMS)
            error = str(fault)
    notes, warnings = ([*state.notes], [*state.warnings.values()]) if error else parser.remarks()
    return {
        "names": list(state.columns.names),
        "columns": state.columns.used,
        "fields": source.reading.fields,
        "labels": _label_meanings(state.columns),
        "items": list(map(_preview_item, items[:_PREVIEW_ITEMS])),
        "notes": notes,
        "warnings": warnings,
        "error": error,
    }


def _label_meanings(columns: Columns) -> dict[str, str | None]:
    """Return the first distinct values of the label column, each with its meaning, or with None if it has none."""
    if columns.options:
        return columns.options.found
    labels = columns.labels
    meanings: dict[str, str | None] = {typed: labels.meaning(word) for word, typed in labels.found.items()}
    if labels.minus_one() == "no":
        meanings[labels.found[MINUS_ONE]] = "no"
    return meanings


def _preview_item(item: Item) -> dict[str, object]:
    starts = {name: shortened(text, _PREVIEW_CHARACTERS) for name, text in texts_of(item).items()}
    options = [option[:_PREVIEW_CHARACTERS] for option in item.levels or item.choices]
    return {"id": item.id, "label": item.label, "texts": starts, "options": options}


if __name__ == "__main__":
    main()
