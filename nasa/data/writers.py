"""Writing rows as CSV, TSV, JSON Lines or Parquet."""

import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from nasa.core.options import TableFormat

Rows = Callable[[], Iterator[Mapping[str, object]]]
"""Gives the rows afresh each time that it is called."""
_ENDINGS: dict[str, TableFormat] = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
}
_FORMULA = re.compile(r"[\t\r]|\s*[=+@\uff1d\uff0b\uff20\uff0d-]")
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|\.\d+)([eE][+-]?\d+)?")
_BATCH_ROWS = 4096


class TableStyle(NamedTuple):
    """What a CSV or TSV file keeps of its input, so that the spreadsheet which saved that can open it."""

    has_semicolons: bool = False
    """A spreadsheet that saves semicolons splits on nothing else."""
    has_byte_order_mark: bool = False
    """Excel reads a table as UTF-8 only after one. A file with semicolons is a spreadsheet's, so it always gets one."""


PLAIN = TableStyle()


def format_of(name: str) -> TableFormat | None:
    return _ENDINGS.get(Path(name).suffix.lower())


def write_table(
    file: BinaryIO, format_: TableFormat, columns: Sequence[str], rows: Rows, style: TableStyle = PLAIN
) -> None:
    if format_ == "parquet":
        _write_parquet(file, columns, rows)
        return
    text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
    if format_ == "jsonl":
        text.writelines(f"{_json(row)}\n" for row in rows())
    else:
        if style.has_semicolons or style.has_byte_order_mark:
            text.write("\ufeff")
        writer = csv.writer(text, delimiter="\t" if format_ == "tsv" else ";" if style.has_semicolons else ",")
        writer.writerow(map(_cell, columns))
        writer.writerows([_cell(row.get(column)) for column in columns] for row in rows())
    text.detach()


def _cell(value: object) -> str:
    """Return a cell's text. An apostrophe goes before whatever a spreadsheet would run as a formula."""
    text = _text(value) or ""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def _text(value: object) -> str | None:
    if value is None:
        return None
    return _json(value) if isinstance(value, bool | list | tuple | Mapping) else str(value)


def _json(value: object) -> str:
    return json.dumps(_plain(value), ensure_ascii=False, default=str)


def _plain(value: Any) -> Any:
    """Return a value as JSON can hold it: with null for NaN, and with text for keys."""
    if isinstance(value, Mapping):
        return {str(key): _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _write_parquet(file: BinaryIO, columns: Sequence[str], rows: Rows) -> None:
    """Write each column in the type that all its values fit, or as text where there is none."""
    import pyarrow
    from pyarrow import parquet

    def batches() -> Iterator[dict[str, list[object]]]:
        remaining = rows()
        while batch := list(islice(remaining, _BATCH_ROWS)):
            yield {column: [row.get(column) for row in batch] for column in columns}

    types = dict.fromkeys(columns, pyarrow.null())
    for batch in batches():
        for column in list(types):
            try:
                schemas = [pyarrow.schema([("", kind)]) for kind in (types[column], pyarrow.array(batch[column]).type)]
                types[column] = pyarrow.unify_schemas(schemas, promote_options="permissive").types[0]
            except (pyarrow.ArrowException, OverflowError, UnicodeError, TypeError):
                del types[column]
    types = {column: kind for column, kind in types.items() if "struct<>" not in str(kind)}  # Parquet has no such type
    schema = pyarrow.schema([(_encodable(column), types.get(column, pyarrow.string())) for column in columns])
    with parquet.ParquetWriter(file, schema) as writer:
        for batch in batches():
            arrays = [
                cells if column in types else [_encodable(_text(cell)) for cell in cells]
                for column, cells in batch.items()
            ]
            writer.write_table(pyarrow.table(arrays, schema=schema))


def _encodable(text: str | None) -> str | None:
    return text and text.encode(errors="backslashreplace").decode()
