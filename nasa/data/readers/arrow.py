"""Reading Parquet and Arrow files, and the folders of them that `save_to_disk` writes."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import pyarrow
from pyarrow import ipc, parquet

from nasa.core.errors import DataError
from nasa.data.readers.state import ReadState, Rows

_BATCH_ROWS = 128
_NO_TEXT = re.compile(r"binary|\[ns|list<\w+: (?:float|double|halffloat)")
"""The types of images, embeddings and exact times. They are slow to decode, or cannot be, and hold no text."""


def parquet_rows(file: IO[bytes], state: ReadState) -> Rows:
    with _reporting_damage("Parquet", state):
        table = parquet.ParquetFile(file, pre_buffer=False, buffer_size=2**20)
        state.check_rows(table.metadata.num_rows)
        batches = table.iter_batches(_BATCH_ROWS, columns=_wanted(table.schema_arrow, state), use_threads=False)
        yield from _rows(batches, table.schema_arrow, state)


def arrow_rows(file: IO[bytes], state: ReadState) -> Rows:
    with _reporting_damage("Arrow", state):
        is_stream = file.read(6) != b"ARROW1"
        file.seek(0)
        reader = (ipc.open_stream if is_stream else ipc.open_file)(file, options=ipc.IpcReadOptions(use_threads=False))
        batches = reader if is_stream else map(reader.get_batch, range(reader.num_record_batches))
        wanted = _wanted(reader.schema, state)
        yield from _rows((batch.select(wanted) for batch in batches), reader.schema, state)


def saved_dataset_rows(folder: Path, state: ReadState) -> Rows:
    before = 0
    for path in _saved_files(folder, state):
        number = 0
        with path.open("rb") as file:
            for number, row in arrow_rows(file, state):
                yield before + number, row
        before += number


def _saved_files(folder: Path, state: ReadState) -> list[Path]:
    """Return the Arrow files of a saved dataset, in order."""
    with _reporting_damage("saved dataset's", state):
        if (index := folder / "dataset_dict.json").exists():
            splits = [folder / Path(split).name for split in json.loads(index.read_bytes())["splits"]]
            if len(splits) == 1:
                return _saved_files(splits[0], state)
            raise DataError(f"{state.name} holds several splits. Give one of them: {', '.join(map(str, splits))}.")
        if (index := folder / "state.json").exists():
            return [folder / Path(entry["filename"]).name for entry in json.loads(index.read_bytes())["_data_files"]]
    raise DataError(f"Cannot read the data file {state.name}: it is a folder that save_to_disk did not write.")


@contextmanager
def _reporting_damage(format_: str, state: ReadState) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError, LookupError, TypeError) as error:
        raise DataError(f"{state.name} is a damaged {format_} file: {str(error).rstrip('. ')}.") from error


def _wanted(schema: Any, state: ReadState) -> list[str]:
    state.columns.add_names(schema.names)
    return [
        column.name
        for column in schema
        if state.all_columns or state.columns.is_known(column.name) or not _NO_TEXT.search(str(column.type))
    ]


def _rows(batches: Iterable[Any], schema: Any, state: ReadState) -> Rows:
    classes = {} if state.all_columns else _class_names(schema)
    number = 0
    for batch in batches:
        batch.validate(full=True)
        for start in range(0, batch.num_rows, _BATCH_ROWS):
            for row in batch.slice(start, _BATCH_ROWS).to_pylist():
                number += 1
                if any(value is not None for value in row.values()):
                    yield number, row | {name: names.get(row[name]) for name, names in classes.items() if name in row}


def _class_names(schema: Any) -> dict[str, dict[int, str]]:
    """Return the class names of each Hugging Face ClassLabel column by index. 0 may mean yes, and -1 is no class."""
    classes = {}
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        for name, feature in json.loads(schema.metadata[b"huggingface"])["info"]["features"].items():
            match feature:
                case {"_type": "ClassLabel", "names": names}:
                    classes[name] = dict(enumerate(names))
    return classes
