"""Parsing the records of one source into items, within the limits, and giving the account of how they were read."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import chain, islice, zip_longest

from nasa.core.errors import DataError
from nasa.core.items import EMPTY_REPLY, OPTIONS_FIELD, Item
from nasa.core.template import ITEM_FIELDS
from nasa.data.cells import as_text, excerpt
from nasa.data.columns import MAX_OTHER_COLUMNS, Columns
from nasa.data.doubts import require_plain
from nasa.data.flattening import Place, Record, Records, flatten
from nasa.data.names import TELLS_LABEL, display_name, normalise_name
from nasa.data.qa import qa_to_items
from nasa.data.readers.state import MAX_COLUMNS, MAX_DEPTH, MAX_ROW_CHARACTERS, ReadState
from nasa.data.rows import ParsedRow, QARow, parse_row

Items = tuple[Item, ...]
_Parsed = tuple[Place, ParsedRow]
SAMPLE_ROWS = 1000
"""The number of rows, whatever the limit, that show what the columns hold and supply wrong answers to QA rows."""
_SAMPLE_BYTES = 2**23
_MAX_ROW_VALUES = 1_000_000
_LABEL_WORDS: dict[object, str] = {True: "Yes", False: "No", None: "with no label"}
_LABELS_SHOWN = 12
_NOTES_SHOWN = 50
_ROW_FIELDS = (*ITEM_FIELDS, "label", "id", "domain", "group")


class RecordParser:
    """A parser for the records of one file, which can be run once. With `named`, a row's default id names the file."""

    def __init__(self, records: Records, state: ReadState, *, named: bool) -> None:
        self._state = state
        self._named = named
        self._item_columns = cache(Columns)
        self._read = 0
        self._skipped = 0
        self._labels = Counter[object]()
        self._empty = Counter[str]()

        self._rest = flatten(_within_limits(records, state), state)
        self._sample: list[Record] = []
        try:
            for place, row in islice(self._rest, SAMPLE_ROWS):
                state.check(place, len(row) if isinstance(row, Mapping) else 0, MAX_COLUMNS, "columns")
                self._sample.append((place, row))
                if state.size > _SAMPLE_BYTES:
                    break
        except DataError as error:  # it is raised only if the rows before it are all read
            self._rest = _failing(error)
        state.columns.infer(row for _, row in self._sample)

    def parse(self, limit: int | None) -> tuple[Items, int]:
        """Return the items of the first `limit` rows, and the number of rows that gave any."""
        state = self._state
        labels = state.columns.labels
        rows = list(self._rows(limit))
        match labels.minus_one():
            case "unclear":
                raise DataError(f"{state.name} has the label -1 beside a No. {labels.advice()}")
            case "hidden":
                state.note(f"{state.name} has the label -1, and its rows count as unlabelled.")
            case "no":
                state.note(f"{state.name} has the label -1, and it is read as No.")
        return tuple(item for _, item in self._items(rows, self._read)), len(rows)

    def blocks(self, limit: int | None) -> Iterator[Iterator[tuple[Place, Item]]]:
        """Yield the items of the first `limit` rows with their places, a few at a time.

        QA rows come in one block, since their wrong answers are drawn from all the other rows.
        """
        rows = self._rows(limit)
        while block := list(islice(rows, SAMPLE_ROWS)):
            if any(_qa_rows(block)):
                block += rows
            yield self._items(block, self._read)

    def first_items(self, count: int) -> Items:
        """Return the first items that can be read, without their labels where those have no known meaning."""
        rows = list(islice(self._readable(self._sample), count))
        with suppress(DataError):
            return tuple(item for _, item in self._items(rows, len(rows)))[:count]
        return ()

    def remarks(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Return the account of the rows that have been read, as notes, and the warnings about them."""
        state = self._state
        name = state.name
        used = state.columns.used
        state.notes = dict.fromkeys(islice(state.notes, _NOTES_SHOWN))
        if used and (self._read > 1 or list(used) != list(map(normalise_name, used.values()))):
            state.note(f"The columns of {name} are read as {', '.join(map('='.join, used.items()))}.")
        if self._read > 1:
            state.note(f"The {self._read:,} rows of {name} give these items: {_tally(self._labels)}.")
            if skipped := self._skipped:
                state.note(
                    f"Rows of {name} that are left out, since their labels mean skip or their votes tie: {skipped:,}."
                )
            for field, count in self._empty.items():
                state.note(f"Items of {name} whose {field} is empty: {count:,}.")
        _remark_on_unused(state)
        return tuple(state.notes), tuple(state.warnings.values())

    def _rows(self, limit: int | None) -> Iterator[_Parsed]:
        """Parse the first `limit` records, and yield those that are not skipped."""
        state = self._state
        try:
            require_plain(state.columns)
        except ValueError as error:
            raise DataError(f"{state.name}: {error}") from error
        size = 0
        for place, raw in islice(chain(self._sample, self._rest), limit and min(limit, 2**62)):
            self._read += 1
            state.check_rows(self._read)
            if row := self._row(place, raw):
                item = row.item if isinstance(row, QARow) else row
                state.check_size(size := size + len(item.context or ""))  # nested rows may share one
                yield place, row
            else:
                self._skipped += 1
        if self._skipped == self._read:
            apart = ", apart from those whose labels mean skip" if self._skipped else ""
            raise DataError(f"There are no rows in {state.name}{apart}.")

    def _readable(self, records: Sequence[Record]) -> Iterator[_Parsed]:
        for place, raw in records:
            with suppress(DataError):
                if row := self._row(place, raw, strict=False):
                    yield place, row

    def _items(self, rows: Sequence[_Parsed], read: int) -> Iterator[tuple[Place, Item]]:
        """Yield and count the items of the rows. The sample's rows after the first `read` supply more wrong answers."""
        columns = self._state.columns
        labels_hidden = columns.labels.minus_one() == "hidden"
        made = qa_to_items(list(_qa_rows(rows)), _qa_rows(self._readable(self._sample[read:])))
        for place, row in rows:
            for item in next(made) if isinstance(row, QARow) else [replace(row, label=None) if labels_hidden else row]:
                self._labels[item.label] += 1
                if item.fields:
                    self._empty.update(field for field, text in item.fields if not text)
                elif item.candidate == EMPTY_REPLY:
                    self._empty["reply"] += 1
                elif "context" in columns.keys and not item.context:
                    self._empty["context"] += 1
                yield place, item

    def _row(self, place: Place, raw: object, strict: bool = True) -> ParsedRow | None:
        state = self._state
        where = f"{state.name}, {state.unit} {place}"
        id_ = f"{state.name}:{place}" if self._named else place
        if not isinstance(raw, Item):
            return parse_row(raw, where, id_, state.columns, strict=strict)
        # An Item is checked like any row, and keeps what no row can hold. With fields, it needs no question.
        row = {field: getattr(raw, field) for field in _ROW_FIELDS}
        if raw.choices and raw.levels:
            raise DataError(f"{where}: an item has choices or levels, and this one has both.")
        if options := raw.choices or raw.levels:
            pairs = zip_longest(options, raw.descriptions)
            row[OPTIONS_FIELD[raw.form]] = [{"value": value, "description": text} for value, text in pairs]
        asks = raw.question or not raw.fields
        item = parse_row(row if asks else row | {"question": "?"}, where, id_, self._item_columns(type=raw.form))
        assert isinstance(item, Item)
        item = replace(item, question=item.question if asks else "", references=raw.references, fields=raw.fields)
        return with_fields(item, state.columns.fields, where)


def _qa_rows(rows: Iterable[_Parsed]) -> Iterator[QARow]:
    return (row for _, row in rows if isinstance(row, QARow))


def _remark_on_unused(state: ReadState) -> None:
    """Note the columns that are not used. Warn instead if one of them may have been meant."""
    columns = state.columns
    has_context = columns.fields or "context" in columns.keys
    if columns.answer_ignored:
        name = columns.used["answer"]
        how = f"put {{{name}}} in the layout of a template" if has_context else f"give {columns.flag(context=name)}"
        state.warn(
            f'"{name}" of {state.name} is not used in rows that have a candidate. To show it to the model as the '
            f"reference, {how}."
        )

    taken = set(map(display_name, columns.taken))
    if not (unused := [name for name in columns.names if name not in taken]):
        return
    prose = [display_name(column) for column in columns.unused if column.is_prose]
    unused.sort(key=lambda name: name not in prose)
    shown = ", ".join(name[:60] for name in unused[:MAX_OTHER_COLUMNS])
    if more := len(unused[MAX_OTHER_COLUMNS:]):
        shown += f", and {more:,} more"

    advice = ""
    if len(columns.label_columns) > 1:
        advice += f" If one holds the labels, name it as in {columns.flag(label=columns.label_columns[0])}."
    first = unused[0]
    may_be_context = first in prose and not (columns.field_of(first) or TELLS_LABEL.search(first.lower()))
    if may_be_context and not (has_context or columns.mapping.keys() & (*ITEM_FIELDS, "verdicts")):
        advice += f" If one is what the questions are about, name it as in {columns.flag(context=first)}."
    remark = state.warn if advice else state.note
    remark(f"These fields of {state.name} are not used: {shown}.{advice}")


def _tally(labels: Counter[object]) -> str:
    """Say how many items have each of the most common labels."""
    common = dict(labels.most_common(_LABELS_SHOWN))
    counts = [f"{common[label]:,} {excerpt(label)}" for label in common if label not in _LABEL_WORDS]
    counts += (f"{common[label]:,} {word}" for label, word in _LABEL_WORDS.items() if label in common)
    return ", ".join(counts) + (", and more" if len(labels) > _LABELS_SHOWN else "")


def with_fields(item: Item, names: Sequence[str], where: str) -> Item:
    """Give an item the fields that a layout names, from its own fields and from its question, context and candidate."""
    if not names and not item.fields:
        return item
    texts = {field: getattr(item, field) for field in ITEM_FIELDS} | dict(item.fields)
    fields = []
    for name in names or dict(item.fields):
        if name not in texts:
            raise DataError(
                f"{where}: there is no {{{name}}}, which the template's layout uses (found: {', '.join(texts)})."
            )
        try:
            fields.append((name, as_text(texts[name]) or ""))
        except ValueError as error:
            raise DataError(f'{where}: "{name}" {error}.') from error
    return replace(item, fields=tuple(fields))


def _within_limits(records: Records, state: ReadState) -> Records:
    """Check what each record stands for, and all of them together. A file may hold a value once and use it often."""
    for place, record in records:
        if not state.size:
            state.on_row()
        state.size += _size(record, place, state)
        state.check_size(state.size)
        yield place, record


def _size(record: object, place: Place, state: ReadState) -> int:
    level = list(record.values()) if isinstance(record, dict) else [record]
    characters = values = depth = 0
    while level:
        values += len(level)
        depth += 1
        characters += sum([len(value) for value in level if type(value) is str])
        parts = [one.values() if isinstance(one, dict) else one for one in level if isinstance(one, (dict, list))]
        if not parts:
            break
        state.check(place, depth + 1, MAX_DEPTH, "levels of nesting")
        state.check(place, values + sum(map(len, parts)), _MAX_ROW_VALUES, "values in one row")
        level = list(chain.from_iterable(parts))
    state.check(place, characters, MAX_ROW_CHARACTERS, "characters in one row")
    return characters + values


def _failing(error: DataError) -> Records:
    yield from ()
    raise error
