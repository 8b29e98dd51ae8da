"""Deciding a file of any length: check every row, decide a few at a time into a journal, and then write the file."""

import fcntl
import hashlib
import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import astuple
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO

from pydantic import Field, ValidationError

from nasa.core.errors import OptionError
from nasa.core.files import FilePath, Spool, atomic_write, check_writable, require_apart, writing
from nasa.core.items import Item, Orders
from nasa.core.options import DataOptions, TableFormat
from nasa.core.runs import Progress, Tick, one_run
from nasa.core.values import FrozenModel
from nasa.data.columns import OWN_PREFIX
from nasa.data.dataset import Data
from nasa.data.streams import RowStream, open_streams
from nasa.data.writers import format_of, write_table
from nasa.delta.file import seen_rows
from nasa.predictor import Encoded, Predictor, part_of
from nasa.reports.answers import AnyAnswer, DecidedFile, Decisions
from nasa.reports.rows import offer_answers
from nasa.tasks import chunks_for
from nasa.workflows.measure import decide, load_to_decide, summarise_answers
from nasa.workflows.source import ModelSource

FORMAT_VERSION = 3
_BLOCK = 200
_Cells = dict[str, object]
_Pair = tuple[_Cells, _Cells]
"""A row of the input, and the fields of its answer."""
_Block = tuple[int, list[tuple[int, Item]]]
"""The index of a file, and some of its items, each with the number of its row."""
_FIRST_STEP = 32
_STEP_SECONDS = 5
"""Answers are saved after each step. A step doubles in size for as long as it takes less than this many seconds."""


class Entry(FrozenModel):
    key: str
    """A hash of all that shapes the answer: the model, the item and its prompts. So no other run's is taken over."""
    file: int
    row: int
    candidate: str | None = None
    """The answer that was judged, where one row gave several items."""
    answer: AnyAnswer = Field(discriminator="type")


class Journal:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._count = 0
        self.resumed = 0
        file.seek(0)

    def clear(self) -> None:
        self._file.truncate(0)

    def replay(self, keys: Sequence[str]) -> int:
        """Return how many of the next answers an earlier run left. Whatever follows a gap or a change is dropped."""
        found = 0
        for key in keys:
            start = self._file.tell()
            line = self._file.readline()
            if not line.endswith(b"\n") or _key_of(line) != key:
                self._file.truncate(self._file.seek(start))
                break
            found += 1
        self.resumed += found
        self._count += found
        return found

    def add(self, entries: Sequence[Entry]) -> None:
        self._file.writelines(entry.model_dump_json().encode() + b"\n" for entry in entries)
        self._file.flush()
        self._count += len(entries)

    def entries(self) -> Iterator[Entry]:
        self._file.seek(0)
        return (Entry.model_validate_json(self._file.readline()) for _ in range(self._count))

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[AnyAnswer]:
        return (entry.answer for entry in self.entries())

    def __contains__(self, answer: object) -> bool:
        return any(one == answer for one in self)


def _key_of(line: bytes) -> str | None:
    try:
        return Entry.model_validate_json(line).key
    except ValidationError:
        return None


def _write_answers(streams: Sequence[RowStream], journal: Journal, file: BinaryIO, format_: TableFormat) -> None:
    """Write each row with its answer. A row that gave several items is repeated, and a skipped one has no answer."""
    own: dict[str, None] = {}
    added: dict[str, None] = {}

    def noted(pairs: Iterator[_Pair]) -> Iterator[list[_Pair]]:
        while block := list(islice(pairs, _BLOCK)):
            for row, fields in block:
                own.update(dict.fromkeys(row))
                added.update(dict.fromkeys(fields))
            yield block

    blocks = Spool(noted(_joined(streams, journal)))  # a workbook is too slow to read once more
    names = {field: field for field in added}
    for field in added:
        while names[field] in own:
            names[field] = OWN_PREFIX + names[field]

    def rows() -> Iterator[_Cells]:
        for row, fields in chain.from_iterable(blocks):
            yield row | {names[field]: value for field, value in fields.items()}

    write_table(file, format_, [*own, *names.values()], rows, streams[0].style)


def _joined(streams: Sequence[RowStream], journal: Journal) -> Iterator[_Pair]:
    entries = journal.entries()
    entry = next(entries, None)
    for index, stream in enumerate(streams):
        for number, raw in stream.rows():
            if stream.limit and (entry is None or entry.file > index):
                break
            matched = []
            row = {str(key): value for key, value in raw.items()}
            while entry and (entry.file, entry.row) == (index, number):
                matched.append(entry)
                entry = next(entries, None)
            yield from ((row, _fields(one, len(matched) > 1)) for one in matched) if matched else [(row, {})]


def _fields(entry: Entry, is_one_of_several: bool) -> _Cells:
    fields = entry.answer.model_dump(exclude={"type", "id", "part"})
    if part := getattr(entry.answer, "part", None):
        fields["part"] = part.model_dump()
    return ({"item": str(entry.answer.id), "candidate": entry.candidate} if is_one_of_several else {}) | fields


def decide_rows(
    source: ModelSource, data: Data, options: DataOptions, progress: Progress, *, out: FilePath | None
) -> Decisions:
    """Write the rows with their answers to `out`. Without it, return the answers."""
    if out is None:
        return decide(source, data, options, progress)
    journal = Path(out).with_name(f".{Path(out).name}.journal")
    with open_streams(data, options, source.expected) as streams:
        require_apart({"out": out}, {"data": [stream.source for stream in streams]})
        result = run_batch(
            source, streams, options, progress, out=Path(out), format_=output_format(out), journal=journal
        )
    journal.unlink()
    return result


def output_format(out: FilePath) -> TableFormat:
    if (format_ := format_of(os.fspath(out))) is None:
        raise OptionError(f"Cannot tell the format of {out}. End its name in .csv, .tsv, .jsonl or .parquet.")
    check_writable(Path(out))
    return format_


def run_batch(
    source: ModelSource,
    streams: Sequence[RowStream],
    options: DataOptions,
    progress: Progress,
    *,
    out: Path,
    format_: TableFormat,
    journal: Path,
    keep_answers: bool = False,
) -> Decisions:
    progress("Checking the rows", 0, 0)
    blocks = Spool((file, block) for file, stream in enumerate(streams) for block in stream.items())

    def items() -> Iterator[Item]:
        return (item for _, block in blocks for _, item in block)

    model = load_to_decide(source, items(), progress)
    # The run ends before the output takes its place, since an endpoint checks only then that one model answered.
    with writing(out), ExitStack() as output, one_run(), _open_journal(journal) as answers:
        cuts = _answer_all(model, model.orders(options.orders), blocks, answers, partial(progress, "Deciding"))
        result = summarise_answers(model, answers, streams, cuts)
        progress("Writing the file", 0, 0)
        offer_answers(items(), answers, seen_rows(model.delta))
        _write_answers(streams, answers, output.enter_context(atomic_write(out)), format_)
        counts = dict(sorted(Counter(one.outcome for one in answers).items(), reverse=True))
        file = DecidedFile(path=str(out), format=format_, answers=counts, resumed=answers.resumed)
        return result.model_copy(update={"answers": tuple(answers) if keep_answers else (), "file": file})


def _answer_all(model: Predictor, orders: Orders, blocks: Spool[_Block], journal: Journal, tick: Tick) -> list[int]:
    """Add to the journal each answer that it lacks. Return how much was cut from each prompt that was too long."""
    second = (model.fallback.identity,) if model.fallback else ()
    identity = (FORMAT_VERSION, *model.identity, orders, *second)
    if model.backend.origin.endpoint or None in second:  # the name that an endpoint serves says nothing of its model
        journal.clear()

    total = sum(len(block) for _, block in blocks)
    cuts: list[int] = []
    step = _FIRST_STEP
    for file, block in blocks:
        chunks = chunks_for(model, [item for _, item in block], orders, in_order=True)
        cuts += filter(None, chunks.cuts)
        for places, encoded, _ in chunks.each():
            entries = [
                _entry_fields(identity, file, block[place][0], one) for place, one in zip(places, encoded, strict=True)
            ]
            done = journal.replay([fields["key"] for fields in entries])
            while some := encoded[done : done + step]:
                start = time.monotonic()
                answers = model.answer(some, part_of(tick, len(journal), len(some), total))
                journal.add([Entry(**entries[index], answer=answer) for index, answer in enumerate(answers, done)])
                done += len(some)
                tick(len(journal), total)
                if len(some) == step and time.monotonic() - start < _STEP_SECONDS:
                    step *= 2
    return cuts


def _entry_fields(identity: object, file: int, row: int, encoded: Encoded) -> dict[str, Any]:
    """Return all of an `Entry` but its answer.

    The key covers the prompts, so a flag that changes only a long item's keeps the other answers.
    """
    item = encoded.item
    key = hashlib.sha256(ascii((identity, file, row, astuple(item), encoded.prompts)).encode()).hexdigest()[:24]
    return {"key": key, "file": file, "row": row, "candidate": item.candidate if item.references else None}


@contextmanager
def _open_journal(path: Path) -> Iterator[Journal]:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o600)
    with path.open("a+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OptionError(f"Another run is writing the same file, through {path}.") from None
        yield Journal(file)
