"""Reading the rows of a user's file. Its format and its encoding are told from its content, never from its name."""

import codecs
import gzip
import io
import re
import tempfile
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import IO, TextIO

import chardet

from nasa.core.errors import DataError, OptionError
from nasa.core.text import option, printable
from nasa.data.readers.documents import json_rows, yaml_rows
from nasa.data.readers.state import MAX_BYTES, MAX_DEPTH, ReadState, Rows
from nasa.data.readers.table import delimited_rows

FORMATS = "The formats that can be read are JSON, YAML, CSV, TSV, xlsx, Parquet and Arrow, and gzip of any of them."
_OTHER_FORMATS = {
    rb"\xd0\xcf\x11\xe0": "an old or encrypted Excel file",
    rb"%PDF-": "a PDF",
    rb"BZh\d1AY": "packed with bzip2",
    rb"\xfd7zXZ": "packed with xz",
    rb"\x28\xb5\x2f\xfd": "packed with zstd",
    rb"7z\xbc\xaf|Rar!\x1a|(?s:.{257})ustar[ \0]": "an archive of files",
    rb"SQLite format 3\0": "an SQLite database",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"Obj\x01": "an Avro file",
    rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html)": "XML or HTML",
    rb"version https://git-lfs": "a Git LFS pointer, and not the data",
}
_JSON_START = re.compile(r'[\s\ufeff]*(\{\s*["}]|\[\s*([][{"]|(-?[\d.]+|null|true|false)\s*,))')
_YAML_KEY = r"[\w-]++:(?: .*)?\n"
_YAML_ROW = r" *+-\s++(?:&\S++\s++)?(?:\{|[^\n:,;\t]{1,80}:\s)"
_YAML_OTHER = rf"(?!{_YAML_ROW})(?:{_YAML_KEY}|-?(?: .*)?\n|#.*\n)"
_YAML_START = re.compile(rf"(?: *+(?:#.*)?\n|(?:---|%YAML).*\n)*+(?:{_YAML_KEY}(?:{_YAML_OTHER})*+)?{_YAML_ROW}")
"""The start of a YAML list of mappings, which may follow comments and the keys of a mapping around it."""
_OPENING_FENCE = re.compile(r'(?:[^"\n]*\n){0,20}?(?P<mark>`{3,}|~{3,})\w* *\n')
"""A Markdown fence and the lines above it. After a quote, it could be inside a table's cell."""
_HEAD_CHARACTERS = 2**14
_DETECTED_BYTES = 2**25
_ENCODINGS = (
    "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1250 cp1251 cp1252 cp1253 cp1254 cp1255 cp1256 cp874 "
    "cp932 euc-jp gb18030 big5 cp949"
)
"""The encodings to detect. With rarer ones among them, a short Western file is often taken for one of those."""


def file_rows(path: Path, state: ReadState) -> Rows:
    """Yield the numbered rows of a file or a pipe, which may be gzipped, or of a saved dataset."""
    try:
        with ExitStack() as stack:
            if path.is_dir():
                from nasa.data.readers.arrow import saved_dataset_rows

                rows = saved_dataset_rows(path, state)
            else:
                rows = _by_format(_unpacked(stack.enter_context(path.open("rb")), state, stack), state)
            state.on_open()
            yield from rows
    except FileNotFoundError as error:
        raise DataError(f"The data file {error.filename} does not exist.") from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError(f"{state.name} is a damaged gzip file: {error}.") from error
    except OSError as error:
        raise DataError(f"Cannot read the data file {state.name}: {error.strerror or error}.") from error
    except MemoryError as error:
        raise DataError(f"{state.name} needs more memory to read than the limit allows. Split it.") from error
    except RecursionError as error:
        raise DataError(f"{state.name} has more than the limit of {MAX_DEPTH} levels of nesting.") from error
    except UnicodeError as error:
        place = ""
        if isinstance(error, UnicodeDecodeError):
            place = f' after "{printable(error.object[: error.start].decode(error.encoding, "ignore")[-40:])}"'
        raise DataError(
            f"{state.name} is not valid {str(state.encoding).upper()} text{place}. Save the file as UTF-8, or name its "
            f"encoding with {option('encoding')}."
        ) from error
    except ValueError as error:  # such as a number with thousands of digits
        raise DataError(f"{state.name} cannot be read: {str(error)[:200]}.") from error


def _unpacked(file: IO[bytes], state: ReadState, stack: ExitStack) -> IO[bytes]:
    """Return a file that can be read again. A pipe or a gzip stream is copied, which shows its size and any damage."""

    def copied(stream: IO[bytes] | gzip.GzipFile, packed: int) -> IO[bytes]:
        copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        while chunk := stream.read(2**20):
            state.check_size(copy.tell() + copy.write(chunk), packed)
        return copy

    if not file.seekable():
        file = copied(file, MAX_BYTES)
    state.check_size(size := file.seek(0, io.SEEK_END))
    return copied(gzip.open(file), size) if _start(file).startswith(b"\x1f\x8b") else file


def _start(file: IO[bytes], size: int = 300) -> bytes:
    file.seek(0)
    start = file.read(size)
    file.seek(0)
    return start


def _by_format(file: IO[bytes], state: ReadState) -> Rows:
    start = _start(file)
    for signature, kind in _OTHER_FORMATS.items():
        if re.match(signature, start):
            raise DataError(f"{state.name} is {kind}. {FORMATS}")
    if start.startswith(b"PK\x03\x04"):  # these libraries are slow to import
        from nasa.data.readers.workbook import workbook_rows

        return workbook_rows(file, state)
    if start.startswith((b"PAR1", b"ARROW1\0", b"\xff\xff\xff\xff")):
        from nasa.data.readers.arrow import arrow_rows, parquet_rows

        return (parquet_rows if start.startswith(b"PAR1") else arrow_rows)(file, state)

    state.has_byte_order_mark = start.startswith(codecs.BOM_UTF8)
    state.encoding = state.encoding or _detect_encoding(_start(file, _DETECTED_BYTES + 4), state)
    try:  # "utf-8-sig" reads UTF-8 with or without a byte order mark
        text = io.TextIOWrapper(file, "utf-8-sig" if codecs.lookup(state.encoding).name == "utf-8" else state.encoding)
    except LookupError:
        raise OptionError(f"Unknown encoding {state.encoding!r}. Give a name such as utf-8 or cp1250.") from None
    head = text.read(_HEAD_CHARACTERS)
    text.seek(0)
    if read := _document_reader(head):
        return read(text, state)
    if (fence := _OPENING_FENCE.match(head)) and (read := _document_reader(head[fence.end() :])):
        inside, _, after = text.read()[fence.end() :].partition(f"\n{fence['mark']}")
        if after.strip():
            state.note(f"The data in {state.name} ends at its closing fence. What follows is skipped.")
        return read(io.StringIO("\n" * fence[0].count("\n") + inside), state)  # blank lines keep the line numbers
    return delimited_rows(text, state)


def _document_reader(head: str) -> Callable[[TextIO, ReadState], Rows] | None:
    return json_rows if _JSON_START.match(head) else yaml_rows if _YAML_START.match(head) else None


def _detect_encoding(data: bytes, state: ReadState) -> str:
    found = chardet.detect(data, max_bytes=_DETECTED_BYTES, include_encodings=_ENCODINGS.split(), compat_names=False)
    name = found["encoding"]  # text with many control characters gets none
    if not name and data.count(0) > len(data) // 8:
        raise DataError(f"{state.name} is not text. {FORMATS}")
    if not name or name in ("ascii", "utf-8", "utf-8-sig"):
        return "utf-8"
    if name in ("utf-16", "utf-32"):
        return name
    # A detector rules UTF-8 out for one bad byte, and a code page would then garble every other letter in the file.
    intact = len(data.decode(errors="ignore")) - len(data.decode("ascii", "ignore"))
    if intact and intact >= data.decode(errors="replace").count("\ufffd"):
        return "utf-8"
    state.warn(f"{state.name} is not UTF-8, and is read as {name}. {option('encoding')} changes that.")
    return name
