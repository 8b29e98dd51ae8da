"""Parquet."""

from typing import IO

import pyarrow
from pyarrow import parquet

from nasa.data.readers.reading import Reading, Rows
from nasa.errors import DataError

_BATCH = 256


def parquet_rows(file: IO[bytes], reading: Reading) -> Rows:
    try:
        table = parquet.ParquetFile(file)
        groups = (table.metadata.row_group(number) for number in range(table.num_row_groups))
        reading.require_small(sum(group.total_byte_size for group in groups))
        size = 0
        for batch in table.iter_batches(_BATCH):  # a value that is stored once may stand in every row
            reading.require_small(size := size + max(batch.nbytes, batch.num_rows))
        rows = (row for batch in table.iter_batches(_BATCH) for row in batch.to_pylist())
        yield from ((number, row) for number, row in enumerate(rows, 1) if any(v is not None for v in row.values()))
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise DataError(f"{reading.name} is a damaged Parquet file: {str(error).rstrip('. ')}.") from error
