"""Loading the items of one run from files, rows in memory or the built-in set."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from nasa.core.errors import DataError, OptionError
from nasa.core.files import FilePath
from nasa.core.items import QUESTION_TYPES, Item, normalise
from nasa.core.options import DataOptions, Reading, parse
from nasa.core.text import option
from nasa.data import builtin
from nasa.data.builtin.pairs import Half
from nasa.data.columns import Columns
from nasa.data.flattening import Records
from nasa.data.mapping import expression, format_columns, parse_columns, select_rows, with_verdicts
from nasa.data.names import FIELD_OF_NAME, normalise_name
from nasa.data.parsing import Items, RecordParser, with_fields
from nasa.data.readers import file_rows
from nasa.data.readers.state import ReadState, Rows

_OPTIONAL_FIELDS = {"label", "answer", "wrong_answer", "index", "aliases", "id", "domain", "group"}
_MAX_NORMALISED = 100_000
"""The length above which texts are compared as they are, since normalising takes many times their memory."""


@dataclass(frozen=True)
class Dataset:
    items: Items
    name: str
    rows: int
    """The number of rows read. A QA row gives two items, so there can be fewer rows than items."""
    warnings: tuple[str, ...] = ()
    builtin: bool = False
    columns: Mapping[str, str] = field(default_factory=dict)
    """The column that each field was read from. It is empty when files with other columns are joined."""
    notes: tuple[str, ...] = ()
    reading: Mapping[str, str] = field(default_factory=dict)
    """The options `columns`, `labels`, `choices` and `rows` that it was read with."""
    label_hint: str = ""
    """A sentence to end an error about missing labels with."""
    is_judged: bool = False
    """Whether some of the labels are a model's answers."""

    @property
    def type(self) -> str:
        """The type that all the items share. Only `decide` takes a mixture."""
        types = {item.type for item in self.items}
        if len(types) > 1:
            raise DataError(f"{self.name} mixes {' and '.join(sorted(types))} questions. Give one type at a time.")
        return types.pop()


class Expected(NamedTuple):
    """What a model's template and delta expect of a file."""

    fields: Sequence[str] = ()
    """The names in the template's layout, which are read into each item's `fields`."""
    escaped: tuple[str, ...] = ()
    """The names that the template holds in double braces, and so leaves unfilled."""
    remembered: Reading | None = None
    """How the delta's own rows were read."""
    is_shared: bool = False
    """Whether the run's `columns` may be meant for another of its files."""
    verdicts: str | None = None
    """The column that holds the judge's answers, where no model is asked."""


ANY_FILE = Expected()


@dataclass
class RowSource:
    """One file, or rows in memory, and how to read it."""

    name: str
    """The name that messages give it."""
    source: Path | Sequence[object]
    reading: Reading = Reading()  # noqa: RUF009 (it is frozen)
    limit: int | None = None
    """The number of rows to take from its start."""
    is_feedback: bool = False
    """Whether the service wrote it from the decision log. A run's options are about the user's files, and not this."""
    escaped: tuple[str, ...] = ()
    is_shared: bool = False

    def read(self, **settings: Any) -> Dataset:
        """Read the rows into memory. The `settings` are those of a `ReadState`, such as its limits."""
        state = self.new_state(**settings)
        with self.open(state) as rows:
            parser = self.parser(rows, state)
            items, count = parser.parse(self.limit)
        notes, warnings = parser.remarks()
        return Dataset(
            items,
            self.name,
            count,
            warnings=(*warnings, *_conflict_warnings(items)),
            columns=state.columns.used,
            notes=notes,
            reading=self.reading.model_dump(include={"columns", "labels", "choices", "rows"}, exclude_none=True),
            label_hint=state.columns.label_hint,
            is_judged=state.columns.reads_a_judge,
        )

    def like(self, remembered: Reading | None, **settings: Any) -> Self:
        """Return this source with the reading of a delta's own rows, if it has their columns. Its own options win."""
        if not remembered or (isinstance(self.source, Path) and self.source.is_fifo()):
            return self
        fields = self.reading.fields
        own = parse_columns(self.reading.columns, fields)
        theirs = {
            field: name
            for field, name in parse_columns(remembered.columns, fields).items()
            if field not in own and name not in filter(None, own.values())
        }

        reading = remembered.overridden_by(self.reading, fields)
        trial = replace(self, reading=_with_columns(reading, theirs | own))
        state = trial.new_state(**settings)
        with suppress(DataError), trial.open(state) as rows:
            trial.parser(rows, state)
        columns = state.columns
        # A fixed text, such as the one question of the delta's rows, gives way to a file's own column for that field.
        spare = set(map(normalise_name, columns.names)).difference(map(normalise_name, theirs.values()))
        if fixed := {f for f in spare & theirs.keys() if (one := expression(theirs[f])) and not one.roots}:
            return self.like(_with_columns(remembered, theirs, without=fixed), **settings)

        found = columns.used
        if not columns.keys or (
            columns.options and not reading.choices and found.keys().isdisjoint(("choices", "levels"))
        ):
            return self
        lacking = {f for f, name in theirs.items() if name and normalise_name(found.get(f)) != normalise_name(name)}
        if lacking - _OPTIONAL_FIELDS:  # if only the delta knows the question's column, the error names the missing one
            return self if normalise_name(found.get("question", "question")) in FIELD_OF_NAME else trial
        if "label" in lacking:
            reading = reading.model_copy(update={"labels": self.reading.labels})
        return replace(self, reading=_with_columns(reading, theirs | own, without=lacking))

    def new_state(self, **settings: Any) -> ReadState:
        reading = self.reading
        form = QUESTION_TYPES[reading.type or "predicate"]
        columns = Columns(
            reading.columns, reading.labels, reading.fields, form, reading.choices, is_shared=self.is_shared
        )
        return ReadState(self.name, columns, encoding=reading.encoding, whole_documents=bool(reading.rows), **settings)

    @contextmanager
    def open(self, state: ReadState) -> Iterator[Rows]:
        """Open an iterator over the numbered rows."""
        source = self.source
        with closing(
            file_rows(source, state) if isinstance(source, Path) else (x for x in enumerate(source, 1))
        ) as rows:
            yield _selected(self.reading.rows, rows, state) if self.reading.rows else rows

    def parser(self, rows: Records, state: ReadState) -> RecordParser:
        parser = RecordParser(rows, state, named=isinstance(self.source, Path))
        if unfilled := {*map(normalise_name, self.escaped)} & {*map(normalise_name, state.columns.names)}:
            name = min(unfilled)
            raise OptionError(
                f"The template holds {{{{{name}}}}}, which would not be filled, and {self.name} has such a column. "
                f"Write {{{name}}}, in the template's layout."
            )
        return parser


def _with_columns(reading: Reading, mapping: dict[str, str], without: Collection[str] = ()) -> Reading:
    kept = {field: mapping[field] for field in mapping if field not in without}
    return reading.model_copy(update={"columns": format_columns(kept) or None})


def _selected(text: str, records: Rows, state: ReadState) -> Rows:
    """Yield the rows that the option `rows` finds, each under its record's number or else the next free one."""
    last = 0
    for number, record in records:
        try:
            rows = select_rows(text, record)
        except ValueError as error:
            raise state.row_error(number, str(error)) from error
        state.check_rows(len(rows))
        for row in rows:
            yield (last := max(number, last + 1)), row
    if not last:
        raise DataError(f"{option('rows', text)} finds no rows in {state.name}.")


Row = Item | Mapping[str, object]
Data = Dataset | FilePath | Row | Iterable[FilePath] | Iterable[Row] | Iterable[RowSource] | None


def dataset_for(data: Data, options: DataOptions, half: Half = "score", expected: Expected = ANY_FILE) -> Dataset:
    """Load a file, several files, a row or rows. If `data` is None, load one half of the built-in set."""
    if data is None:
        if expected.verdicts:
            raise OptionError(f"Give the file that has the column of {option('verdicts')}.")
        if QUESTION_TYPES[options.type] != "predicate":
            raise DataError(f"The built-in set holds only yes/no questions. Give the data of a {options.type}.")
        chosen = builtin.builtin_items(half)[: options.limit]
        items = tuple(with_fields(item, expected.fields, "The built-in set") for item in chosen)
        data = Dataset(items, f"built-in v{builtin.VERSION} ({half} half)", len(items), builtin=True)
    elif not isinstance(data, Dataset):
        data = join([source.read() for source in find_sources(data, options, expected)])
    return replace(data, items=tuple(with_task(item, options.type) for item in data.items))


def load_dataset(
    data: Data, limit: int | None = None, half: Half = "score", *, fields: Sequence[str] = (), **options: object
) -> Dataset:
    """Call `dataset_for` with the options as keywords."""
    return dataset_for(data, parse(DataOptions, options | {"limit": limit}), half, Expected(fields))


def find_sources(data: object, options: DataOptions, expected: Expected) -> list[RowSource]:
    """Return a source for each file, or one for all the rows. A run's options override those of an upload.

    A file is named by its file name, or by its path if two files share a name.
    """
    entries: list[Any] = [data] if isinstance(data, str | Mapping) or not isinstance(data, Iterable) else list(data)
    if not entries or not all(isinstance(entry, str | os.PathLike | RowSource) for entry in entries):
        sources = [RowSource("the data", entries)]
    elif isinstance(entries[0], RowSource):
        sources = entries
    else:
        paths = list(map(Path, entries))
        names_differ = len({path.name for path in paths if path.name}) == len(paths)
        sources = [RowSource(path.name if names_differ else str(path), path) for path in paths]

    def as_asked(source: RowSource) -> RowSource:
        if source.is_feedback:
            return replace(source, reading=source.reading.overridden_by(DataOptions(), expected.fields))
        reading = source.reading.overridden_by(options, expected.fields)
        columns = with_verdicts(reading.columns, expected.verdicts, expected.fields)
        reading = reading.model_copy(update={"columns": columns})
        is_shared = expected.is_shared or len(sources) > 1
        asked = replace(source, reading=reading, limit=options.limit, escaped=expected.escaped, is_shared=is_shared)
        return asked.like(remembered)

    remembered = expected.remembered
    if remembered and "type" in options.model_fields_set and options.type != (remembered.type or "predicate"):
        remembered = None
    return list(map(as_asked, sources))


def with_task(item: Item, type_: str) -> Item:
    """Mark an item with its type, if that is a registered one whose rows have the form of another."""
    return item if QUESTION_TYPES[type_] == type_ else replace(item, task=type_)


def _conflict_warnings(items: Iterable[Item]) -> list[str]:
    first: dict[int, Item] = {}
    pairs = []
    for item in items:
        if item.label is not None:
            texts = tuple(
                normalise(text) if text and len(text) <= _MAX_NORMALISED else text
                for text in (item.question, item.context, item.candidate, *(text for _, text in item.fields))
            )
            if (other := first.setdefault(hash((texts, item.options)), item)).label != item.label:
                pairs.append(f"{other.id} and {item.id}")
    examples = "; ".join(pairs[:5]) + ("; and more" if pairs[5:] else "")
    kind = "different" if any(item.options for item in first.values()) else "opposite"
    return [f"Duplicates with {kind} labels ({len(pairs)}), all of which are kept: {examples}."] if pairs else []


def join(datasets: Sequence[Dataset]) -> Dataset:
    """Concatenate datasets. An item with no domain gets the name of its dataset as one."""
    if len(datasets) == 1:
        return datasets[0]
    items = tuple(replace(item, domain=item.domain or data.name) for data in datasets for item in data.items)
    warnings = dict.fromkeys([*(warning for data in datasets for warning in data.warnings), *_conflict_warnings(items)])
    first = datasets[0]
    return Dataset(
        items,
        ", ".join(data.name for data in datasets),
        sum(data.rows for data in datasets),
        tuple(warnings),
        columns=first.columns if all(data.columns == first.columns for data in datasets) else {},
        notes=tuple(note for data in datasets for note in data.notes),
        reading=first.reading,
        label_hint=first.label_hint,
        is_judged=any(data.is_judged for data in datasets),
    )


def require_both_labels(dataset: Dataset, purpose: str) -> None:
    """Refuse data that cannot show a bias: rows without a label, or one label only."""
    name = dataset.name
    labels = {item.label for item in dataset.items}
    if labels <= {None}:
        raise DataError(f"To {purpose}, rows need a label or an answer, and {name} has none.{dataset.label_hint}")
    if ids := [item.id for item in dataset.items if item.label is None]:
        raise DataError(
            f"To {purpose}, every row needs a label or an answer, but {len(ids)} of {len(dataset.items)} "
            f"in {name} have none (the first has the id {ids[0]}).{dataset.label_hint}"
        )
    match list(labels):
        case [str(only)]:
            raise DataError(f"Every label in {name} is {only!r}. To {purpose}, different labels are needed.")
        case [only]:
            raise DataError(
                f"Every label in {name} is {'Yes' if only else 'No'}. To {purpose}, both labels are needed."
            )
