"""Parquet."""

import json
from contextlib import suppress
from typing import IO, Any

import pyarrow
from pyarrow import parquet

from nasa.core.errors import DataError
from nasa.data.readers.reading import Reading, Rows

_BATCH = 256


def parquet_rows(file: IO[bytes], reading: Reading) -> Rows:
    try:
        table = parquet.ParquetFile(file)
        groups = (table.metadata.row_group(number) for number in range(table.num_row_groups))
        reading.require_small(sum(group.total_byte_size for group in groups))
        size = 0
        for batch in table.iter_batches(_BATCH):  # a value that is stored once may stand in every row
            reading.require_small(size := size + max(batch.nbytes, batch.num_rows))
        yield from _rows(table, reading)
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise DataError(f"{reading.name} is a damaged Parquet file: {str(error).rstrip('. ')}.") from error


def _rows(table: Any, reading: Reading) -> Rows:
    """A column that is not used is not converted, so it cannot fail the file."""
    names, classes, number = table.schema_arrow.names, _classes(table.schema_arrow.metadata or {}), 0
    used = [name for name in names if reading.columns.knows(name)]
    for batch in table.iter_batches(_BATCH):
        for found in batch.select(used).to_pylist() if used else [{}] * batch.num_rows:
            number += 1
            row = dict.fromkeys(names) | {
                name: classes[name].get(own) if name in classes else own for name, own in found.items()
            }
            if not used or any(own is not None for own in found.values()):
                yield number, row


def _classes(metadata: dict[bytes, bytes]) -> dict[str, dict[int, str]]:
    """Hugging Face stores a class as its index in a list, where 0 may well mean yes, and -1 is none."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        features = json.loads(metadata[b"huggingface"])["info"]["features"].items()
        return {
            name: dict(enumerate(own["names"]))
            for name, own in features
            if isinstance(own, dict) and own.get("_type") == "ClassLabel"
        }
    return {}
