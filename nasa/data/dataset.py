"""Gathering the items of one run from files, rows in memory or the built-in set."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Literal

from nasa.data import builtin
from nasa.data.answers import OPPOSITES
from nasa.data.items import Item
from nasa.data.jsonl import read_records
from nasa.data.qa import QARow, qa_to_items
from nasa.data.rows import FIELDS, field_name, parse_row
from nasa.errors import DataError

_POOL_ROWS = 1000
"""QA rows borrow wrong answers from this many rows, even under a smaller limit."""


@dataclass(frozen=True)
class Dataset:
    items: tuple[Item, ...]
    name: str
    rows: int
    """A QA row gives two items, so there can be fewer rows than items."""
    warnings: tuple[str, ...] = ()
    builtin: bool = False


FilePath = str | os.PathLike[str]
Row = Item | Mapping[str, object]
Data = Dataset | FilePath | Row | Iterable[FilePath] | Iterable[Row] | None


def gather(data: Data, limit: int | None = None, half: Literal["tune", "score"] = "score") -> Dataset:
    """Take a file, several files, a row or rows. With none, take a half of the built-in set."""
    if isinstance(data, Dataset):
        return data
    if data is None:
        items = builtin.builtin_items(half)[:limit]
        return Dataset(items, f"built-in v{builtin.VERSION} ({half} half)", len(items), builtin=True)
    entries: list[object] = [data] if isinstance(data, str | Mapping) or not isinstance(data, Iterable) else list(data)
    paths = [Path(entry) for entry in entries if isinstance(entry, str | os.PathLike)]
    if paths and len(paths) == len(entries):
        names_differ = len({path.name for path in paths}) == len(paths)
        return join([read_file(path, limit, path.name if names_differ else str(path)) for path in paths])
    return _collect(enumerate(entries, start=1), "the data", "row", limit)


def read_file(path: Path, limit: int | None = None, name: str | None = None) -> Dataset:
    try:
        if not path.exists():
            raise DataError(f"The data file {path} does not exist.")
    except OSError as error:
        raise DataError(f"Cannot read the data file {name or path}: {error.strerror}.") from error
    name = name or path.name
    return _collect(read_records(path, name), name, "line", limit)


def _parse(raw: object, where: str, default_id: str | int) -> Item | QARow:
    """An item is checked like any row, and keeps the references that no row can hold."""
    if not isinstance(raw, Item):
        return parse_row(raw, where, default_id)
    item = parse_row(asdict(raw), where, default_id)
    return replace(item, references=raw.references) if isinstance(item, Item) else item


def _collect(records: Iterator[tuple[int, object]], name: str, unit: str, limit: int | None) -> Dataset:
    rows: list[Item | QARow] = []
    unused: dict[str, None] = {}
    for number, raw in islice(records, limit and min(limit, 2**62)):
        rows.append(_parse(raw, f"{name}, {unit} {number}", f"{name}:{number}" if unit == "line" else number))
        if isinstance(raw, Mapping):
            unused |= {str(key): None for key in raw if field_name(key) not in FIELDS}
    if not rows:
        raise DataError(f"There are no rows in {name}.")
    if all(isinstance(row, Item) or _is_label(row) for row in rows):
        rows = [row if isinstance(row, Item) else _labelled(row) for row in rows]
    qa = [row for row in rows if isinstance(row, QARow)]
    pairs = iter(qa_to_items(qa, _pool(records, _POOL_ROWS - len(rows))) if qa else ())
    items = [item for row in rows for item in ((row,) if isinstance(row, Item) else islice(pairs, 2))]
    warnings = [f"These fields of {name} are not used: {', '.join(islice(unused, 10))}."] if unused else []
    return Dataset(tuple(items), name, len(rows), tuple(warnings))


def _is_label(row: QARow) -> bool:
    return row.answer.casefold() in OPPOSITES and not row.choices


def _labelled(row: QARow) -> Item:
    """Where every `answer` is yes or no, it is the question's label and no short answer to verify."""
    return Item(row.question, row.context, None, row.answer.casefold() in ("yes", "true"), row.id, row.domain)


def _pool(records: Iterator[tuple[int, object]], count: int) -> list[QARow]:
    pool = []
    with suppress(DataError):  # a fault past the limit is no fault of this run
        for number, raw in islice(records, max(count, 0)):
            if isinstance(row := _parse(raw, "", number), QARow):
                pool.append(row)
    return pool


def join(parts: Sequence[Dataset]) -> Dataset:
    if len(parts) == 1:
        return parts[0]
    return Dataset(
        items=tuple(replace(item, domain=item.domain or part.name) for part in parts for item in part.items),
        name=", ".join(part.name for part in parts),
        rows=sum(part.rows for part in parts),
        warnings=tuple(warning for part in parts for warning in part.warnings),
    )


def require_both_labels(dataset: Dataset, purpose: str) -> None:
    """Refuse data that cannot show a bias: rows without a label, or one label only."""
    bare = [item for item in dataset.items if item.label is None]
    if bare:
        raise DataError(
            f"To {purpose}, every row needs a label or an answer, but {len(bare)} of {len(dataset.items)} "
            f"in {dataset.name} have none (the first is {bare[0].id})."
        )
    if len({item.label for item in dataset.items}) == 1:
        only = "Yes" if dataset.items[0].label else "No"
        raise DataError(f"Every label in {dataset.name} is {only}. To {purpose}, both labels are needed.")
