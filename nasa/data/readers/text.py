"""Telling a text file's encoding."""

import codecs
import io
import re
from collections.abc import Iterator
from typing import IO, TextIO

from nasa.core.errors import DataError
from nasa.data.readers.reading import Reading

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_CHUNK = 2**22
_OTHER_SCRIPT = re.compile(rb"[\xc0-\xff][\x80-\xff]{4}")
"""Western text has no such run of letters outside ASCII. Cyrillic, Greek or Chinese in their own code pages do."""


def as_text(file: IO[bytes], reading: Reading) -> TextIO:
    """The whole file is checked first, so that reading it cannot fail. Every line ending becomes a line feed."""
    start = file.read(4096)
    encoding = next((codec for mark, codec in _MARKS if start.startswith(mark)), None) or _unmarked(start, reading)
    if line := _first_fault(file, encoding):
        if encoding != "utf-8" or not _is_western(file):
            kind = encoding.removesuffix("-sig").upper() + (" or Windows-1252" if encoding == "utf-8" else "")
            raise DataError(f"{reading.name}, line {line}: not valid {kind} text. Save the file as UTF-8.")
        encoding = "cp1252"
        reading.notes.append(f"{reading.name} is not UTF-8 (see line {line}), so it is read as Windows-1252.")
    file.seek(0)
    return io.TextIOWrapper(file, encoding)


def _unmarked(start: bytes, reading: Reading) -> str:
    """A file begins with names or brackets, and in UTF-16 every other byte of those is zero."""
    even, odd = start[:16:2].count(0), start[1:16:2].count(0)
    if max(even, odd) > len(start[:16]) // 4 and not min(even, odd):
        return "utf-16-be" if even else "utf-16-le"
    if start.count(0) > len(start) // 8:
        raise DataError(f"{reading.name} is not text. The formats are JSON, CSV, TSV, xlsx and Parquet, and gzip.")
    return "utf-8"


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    yield from iter(lambda: file.read(_CHUNK), b"")
    yield b""


def _first_fault(file: IO[bytes], encoding: str) -> int | None:
    """Its line."""
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    for chunk in _chunks(file):
        try:
            line += decoder.decode(chunk, final=not chunk).count("\n")
        except UnicodeDecodeError as error:
            return line + error.object[: error.start].count(b"\n")
    return None


def _is_western(file: IO[bytes]) -> bool:
    """UTF-8 with a few damaged bytes is not, since Windows-1252 would garble all its other letters."""
    in_utf8 = outside = 0
    for chunk in _chunks(file):
        readable = chunk.decode(errors="ignore")
        in_utf8 += len(readable) - len(readable.encode("ascii", "ignore"))
        outside += len(chunk) - len(readable.encode())
        if _OTHER_SCRIPT.search(chunk):
            return False
    return 2 * in_utf8 < outside and not _first_fault(file, "cp1252")
