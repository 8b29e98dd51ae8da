"""Reading Parquet files, including those that Hugging Face datasets write."""

import json
from contextlib import suppress
from typing import IO, Any

import pyarrow
from pyarrow import parquet

from nasa.core.errors import DataError
from nasa.data.readers.state import ReadState, Rows

_BATCH_ROWS = 256


def parquet_rows(file: IO[bytes], state: ReadState) -> Rows:
    try:
        table = parquet.ParquetFile(file)
        groups = (table.metadata.row_group(number) for number in range(table.num_row_groups))
        state.check_size(sum(group.total_byte_size for group in groups))
        size = 0
        for batch in table.iter_batches(_BATCH_ROWS):  # a value that is stored once may stand in every row
            state.check_size(size := size + max(batch.nbytes, batch.num_rows))
        yield from _rows(table, state)
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise DataError(f"{state.name} is a damaged Parquet file: {str(error).rstrip('. ')}.") from error


def _rows(table: Any, state: ReadState) -> Rows:
    """Yield the rows that are not empty. Unused columns are not converted, so they cannot fail the file."""
    names, classes = table.schema_arrow.names, _class_names(table.schema_arrow.metadata or {})
    used = [name for name in names if state.columns.is_known(name)]
    batches = table.iter_batches(_BATCH_ROWS)
    records = (row for batch in batches for row in (batch.select(used).to_pylist() if used else [{}] * batch.num_rows))
    for number, record in enumerate(records, 1):
        if not used or any(value is not None for value in record.values()):
            labels = {name: classes[name].get(value) for name, value in record.items() if name in classes}
            yield number, dict.fromkeys(names) | record | labels


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, dict[int, str]]:
    """Return the class names of each Hugging Face ClassLabel column by index. 0 may mean yes, and -1 is no class."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        features = json.loads(metadata[b"huggingface"])["info"]["features"].items()
        return {
            name: dict(enumerate(feature["names"]))
            for name, feature in features
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
    return {}
