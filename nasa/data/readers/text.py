"""Decoding a text file, in the encoding that the user names or that chardet detects."""

import codecs
import io
from typing import IO, TextIO

import chardet

from nasa.core.errors import DataError, OptionError
from nasa.data.readers.state import ReadState

_SAMPLE_BYTES = 2**26
_CHUNK_BYTES = 2**22
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_CODE_PAGES = ("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp874")
_EAST_ASIAN = ("cp932", "euc-jp", "gb18030", "big5", "cp949")
_CANDIDATES = _UNICODE + _CODE_PAGES + _EAST_ASIAN
"""The encodings to detect. With rarer ones among them, a short Western file is often taken for one of those."""


def as_text(file: IO[bytes], state: ReadState) -> TextIO:
    """Open a file as text with line feeds. The whole file is checked first, so that reading it cannot fail."""
    name = state.encoding or _detect_encoding(file, state)
    try:
        # The "utf-8-sig" codec reads UTF-8 with or without a byte order mark.
        text = io.TextIOWrapper(file, "utf-8-sig" if codecs.lookup(name).name == "utf-8" else name)
    except LookupError:
        raise OptionError(f"Unknown encoding {name!r}. Give --encoding a name such as utf-8 or cp1250.") from None
    text.seek(0)
    if line := _first_undecodable_line(file, text.encoding):
        raise DataError(
            f"{state.name}, line {line}: not valid {name.removesuffix('-sig').upper()} text. "
            "Save the file as UTF-8, or name its encoding with --encoding."
        )
    text.seek(0)
    return text


def _detect_encoding(file: IO[bytes], state: ReadState) -> str:
    """Return the file's encoding, and add a note unless it is UTF-8 or has a byte order mark."""
    sample = file.read(_SAMPLE_BYTES) + file.readline(_CHUNK_BYTES)  # ends at a line, so no character is cut
    name = chardet.detect(
        sample, max_bytes=len(sample) + 1, include_encodings=_CANDIDATES, compat_names=False, prefer_superset=False
    )["encoding"]
    if name is None and sample.count(0) > len(sample) // 8:
        raise DataError(f"{state.name} is not text. The formats are JSON, CSV, TSV, xlsx and Parquet, and gzip.")
    if name is None or name == "ascii":  # chardet names no encoding for text with many control characters
        return "utf-8"
    if name not in ("utf-8", "utf-8-sig", "utf-16", "utf-32"):
        state.notes.append(f"{state.name} is not UTF-8, and is read as {name}. --encoding changes that.")
    return name


def _first_undecodable_line(file: IO[bytes], encoding: str) -> int | None:
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    try:
        while chunk := file.read(_CHUNK_BYTES):
            line += decoder.decode(chunk).count("\n")
        decoder.decode(b"", final=True)
    except UnicodeError as error:
        return line + (error.object[: error.start].count(b"\n") if isinstance(error, UnicodeDecodeError) else 0)
    return None
