"""Reading the records of a JSON Lines file."""

import codecs
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from nasa.errors import DataError

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_records(path: Path, name: str) -> Iterator[tuple[int, object]]:
    """Yield each record with its line number. Errors call the file `name`."""
    try:
        with path.open("rb") as raw:
            start = raw.peek(4)
            encoding = next((codec for mark, codec in _MARKS if start.startswith(mark)), "utf-8")
            yield from _records(io.TextIOWrapper(raw, encoding, errors="surrogateescape"), name)
    except UnicodeError as error:
        raise DataError(f"{name} is not valid {encoding.upper()} text. Save it as UTF-8.") from error
    except OSError as error:
        raise DataError(f"Cannot read the data file {name}: {error.strerror}.") from error


def _records(stream: TextIO, name: str) -> Iterator[tuple[int, object]]:
    for number, line in enumerate(stream, start=1):
        # Files that were joined with `cat` keep a byte order mark on an inner line.
        text = line.lstrip("\ufeff").rstrip()
        if not text:
            continue
        try:
            text.encode()
            yield number, json.loads(text, strict=False)
        except UnicodeEncodeError as error:
            raise DataError(f"{name}, line {number}: not UTF-8 text. Save the file as UTF-8.") from error
        except (ValueError, RecursionError) as error:
            cause = f"{error.msg} at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
            raise DataError(
                f"{name}, line {number}: not valid JSON ({cause}). Expected one JSON object on each line."
            ) from error
