"""Gathering the items of one run from files, rows in memory or the built-in set."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from itertools import chain, islice
from pathlib import Path

from nasa.core.errors import DataError
from nasa.core.files import FilePath
from nasa.core.items import Item, normalise
from nasa.core.options import DataOptions
from nasa.data import builtin
from nasa.data.builtin.pairs import Half
from nasa.data.columns import Columns
from nasa.data.qa import QARow, qa_to_items
from nasa.data.readers import open_rows
from nasa.data.readers.reading import MAX_BYTES, Reading
from nasa.data.rows import parse_row

_POOL_ROWS = 1000
"""Even under a smaller limit, this many rows say what the columns hold, and lend wrong answers to QA rows."""
_OWN_FIELDS = Columns()
_Records = Iterator[tuple[int, object]]


@dataclass(frozen=True)
class Dataset:
    items: tuple[Item, ...]
    name: str
    rows: int
    """A QA row gives two items, so there can be fewer rows than items."""
    warnings: tuple[str, ...] = ()
    builtin: bool = False
    columns: Mapping[str, str] = field(default_factory=dict)
    """For one file, the column that each field was read from."""


Row = Item | Mapping[str, object]
Data = Dataset | FilePath | Row | Iterable[FilePath] | Iterable[Row] | None


def load_dataset(
    data: Data, limit: int | None = None, half: Half = "score", columns: str | None = None, encoding: str | None = None
) -> Dataset:
    """Take a file, several files, a row or rows. With none, take a half of the built-in set."""
    if isinstance(data, Dataset):
        return data
    if data is None:
        items = builtin.builtin_items(half)[:limit]
        return Dataset(items, f"built-in v{builtin.VERSION} ({half} half)", len(items), builtin=True)
    entries: list[object] = [data] if isinstance(data, str | Mapping) or not isinstance(data, Iterable) else list(data)
    paths = [Path(entry) for entry in entries if isinstance(entry, str | os.PathLike)]
    if paths and len(paths) == len(entries):
        return join(read_files(paths, limit, columns, encoding))
    return _collect(enumerate(entries, start=1), Reading("the data", Columns(columns)), limit, named=False)


def dataset_for(data: Data, options: DataOptions, half: Half = "score") -> Dataset:
    """Load `data` with the limit and the columns of a run's options."""
    return load_dataset(data, options.limit, half, options.columns, options.encoding)


def read_files(
    paths: Sequence[Path], limit: int | None, columns: str | None, encoding: str | None = None
) -> list[Dataset]:
    """Each is called by its name, or by its path where two have the same name."""
    names_differ = len({path.name for path in paths}) == len(paths)
    return [read_file(p, limit, p.name if names_differ else str(p), columns, encoding=encoding) for p in paths]


def read_file(
    path: Path,
    limit: int | None = None,
    name: str | None = None,
    columns: str | None = None,
    max_bytes: int = MAX_BYTES,
    encoding: str | None = None,
) -> Dataset:
    """Messages call the file `name`. `columns` is as in `--columns`."""
    try:
        if not path.exists():
            raise DataError(f"The data file {path} does not exist.")
    except OSError as error:
        raise DataError(f"Cannot read the data file {name or path}: {error.strerror}.") from error
    reading = Reading(name or path.name, Columns(columns), max_bytes, encoding)
    with open_rows(path, reading) as records:
        return _collect(records, reading, limit, named=True)


def _collect(records: _Records, reading: Reading, limit: int | None, *, named: bool) -> Dataset:
    name, (sample, rest) = reading.name, _ahead(records)
    reading.columns.learn([raw for _, raw in sample])

    def parse(number: int, raw: object) -> Item | QARow:
        """An item is checked like any row, and keeps the references that no row can hold."""
        where, id_ = f"{name}, {reading.unit} {number}", f"{name}:{number}" if named else number
        if not isinstance(raw, Item):
            return parse_row(raw, where, id_, reading.columns)
        item = parse_row(asdict(raw), where, id_, _OWN_FIELDS)
        return replace(item, references=raw.references) if isinstance(item, Item) else item

    rows = [parse(*record) for record in islice(chain(sample, rest), limit and min(limit, 2**62))]
    if not rows:
        raise DataError(f"There are no rows in {name}.")
    notes, pool = [*reading.notes, *reading.columns.notes(name)], list[Item | QARow]()
    qa = [row for row in rows if isinstance(row, QARow)]
    with suppress(DataError):  # a fault past the limit is no fault of this run
        pool.extend(parse(*record) for record in sample[len(rows) :] if qa)
    pairs = iter(qa_to_items(qa, [row for row in pool if isinstance(row, QARow)]) if qa else ())
    items = tuple(item for row in rows for item in ((row,) if isinstance(row, Item) else islice(pairs, 2)))
    return Dataset(items, name, len(rows), (*notes, *_contradictions(items)), columns=reading.columns.used)


def _ahead(records: _Records) -> tuple[list[tuple[int, object]], _Records]:
    """The first records and the rest. A fault among the first is raised only when it is reached."""
    sample: list[tuple[int, object]] = []

    def failing(error: DataError) -> _Records:
        yield from ()
        raise error

    try:
        sample.extend(islice(records, _POOL_ROWS))
    except DataError as error:
        return sample, failing(error)
    return sample, records


def _contradictions(items: Iterable[Item]) -> list[str]:
    first: dict[int, Item] = {}
    pairs = []
    for item in items:
        if item.label is not None:
            texts = tuple(text and normalise(text) for text in (item.question, item.context, item.candidate))
            if (other := first.setdefault(hash(texts), item)).label != item.label:
                pairs.append(f"{other.id} and {item.id}")
    examples = f"{'; '.join(pairs[:5])}{'; and more' if pairs[5:] else ''}"
    return [f"Duplicates with opposite labels ({len(pairs)}), all of which are kept: {examples}."] if pairs else []


def join(parts: Sequence[Dataset]) -> Dataset:
    if len(parts) == 1:
        return parts[0]
    items = tuple(replace(item, domain=item.domain or part.name) for part in parts for item in part.items)
    warnings = dict.fromkeys([*(warning for part in parts for warning in part.warnings), *_contradictions(items)])
    return Dataset(items, ", ".join(part.name for part in parts), sum(part.rows for part in parts), tuple(warnings))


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
