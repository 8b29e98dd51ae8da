"""Reading the rows of a user's file. The format is told from the content, never from the name."""

import gzip
import re
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import IO

from nasa.core.errors import DataError
from nasa.data.readers.delimited import delimited_rows
from nasa.data.readers.json_rows import json_rows
from nasa.data.readers.reading import Reading, Rows
from nasa.data.readers.text import as_text

_CHUNK = 2**22
_JSON = re.compile(r'[\s\ufeff]*(\{\s*["}]|\[\s*[][{"])')
_FOREIGN = {
    b"\xd0\xcf\x11\xe0": "an old or encrypted Excel file",
    b"%PDF-": "a PDF",
    b"BZh91AY": "packed with bzip2",
    b"\xfd7zXZ": "packed with xz",
    b"\x28\xb5\x2f\xfd": "packed with zstd",
    b"version https://git-lfs": "a Git LFS pointer, and not the data",
}


@contextmanager
def open_rows(path: Path, reading: Reading) -> Iterator[Rows]:
    try:
        with ExitStack() as stack:
            file: IO[bytes] = stack.enter_context(path.open("rb"))
            if not file.seekable():
                file = stack.enter_context(_copied(file, reading))
            reading.require_small(file.seek(0, 2))
            if _start(file).startswith(b"\x1f\x8b"):
                file = stack.enter_context(_copied(gzip.GzipFile(fileobj=file), reading))
            yield stack.enter_context(closing(_rows(file, reading)))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError(f"{reading.name} is a damaged gzip file: {error}.") from error
    except OSError as error:
        raise DataError(f"Cannot read the data file {reading.name}: {error.strerror or error}.") from error


def _rows(file: IO[bytes], reading: Reading) -> Rows:
    start = _start(file)
    if foreign := next((what for mark, what in _FOREIGN.items() if start.startswith(mark)), None):
        raise DataError(f"{reading.name} is {foreign}. The formats are JSON, CSV, TSV, xlsx and Parquet, and gzip.")
    if start.startswith(b"PK\x03\x04"):
        from nasa.data.readers.workbook import workbook_rows

        return workbook_rows(file, reading)
    if start.startswith(b"PAR1"):
        from nasa.data.readers.parquet import parquet_rows

        return parquet_rows(file, reading)
    text = as_text(file, reading)
    is_json = _JSON.match(text.read(4096))
    text.seek(0)
    return json_rows(text, reading) if is_json else delimited_rows(text, reading)


def _start(file: IO[bytes]) -> bytes:
    file.seek(0)
    start = file.read(32)
    file.seek(0)
    return start


@contextmanager
def _copied(stream: IO[bytes] | gzip.GzipFile, reading: Reading) -> Iterator[IO[bytes]]:
    """Unpacking it all first shows its size, and whether it is whole, before a row is read."""
    with tempfile.TemporaryFile() as copy:
        while chunk := stream.read(_CHUNK):
            copy.write(chunk)
            reading.require_small(copy.tell())
        yield copy
