"""The file in which a job's process, which has no database, hands its items and their answers to the worker."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from nasa.core.text import printable
from nasa.reports.rows import AnsweredItem
from worker.excerpts import shortened, texts_of

MAX_ROWS = 100_000
SEPARATOR = "\x1f"
"""It stands between an item's texts. `printable` takes it out of the texts themselves."""
_MAX_CHARACTERS = 2000
_MAX_OPTION = 150
"""A label and an answer go into an index, whose entries Postgres limits to about 2,700 bytes."""


def write_rows(path: Path, rows: Iterator[AnsweredItem]) -> None:
    """Write the first rows as JSON lines, with the columns of the table `job_rows`."""
    copies = Counter[str]()
    with path.open("w") as file:
        for number, (item, answer, confidence, repeat) in enumerate(islice(rows, MAX_ROWS), 1):
            texts = texts_of(item)
            names = sorted(texts, key=lambda name: (texts[name], name))
            loose_key = _hash([*map(texts.get, names), *item.options])
            key = _hash([loose_key, names]) if len(names) > 1 else loose_key  # one text cannot be swapped
            copies.update({key, loose_key})
            row = {
                "number": number,
                "key": f"{key}{copies[key]}",
                "loose_key": f"{loose_key}{copies[loose_key]}",
                "item_id": None if item.id is None else _shown(str(item.id)),
                "fields": SEPARATOR.join(texts),
                "texts": SEPARATOR.join(map(_shown, texts.values())),
                "label": _option(item.label),
                "answer": _option(answer),
                "confidence": confidence,
                "repeat": repeat,
            }
            print(json.dumps(row), file=file)


def _shown(text: str) -> str:
    return printable(shortened(text, _MAX_CHARACTERS).replace("\t", " ").replace("\r\n", "\n"))


def _option(value: bool | str | None) -> str | None:
    """Return a label or an answer as text. A long one ends in a hash, so that no two become equal."""
    if not isinstance(value, str):
        return {True: "Yes", False: "No", None: None}[value]
    return _shown(value if len(value) <= _MAX_OPTION else f"{value[:_MAX_OPTION]}… ({_hash(value)[:6]})")


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]
