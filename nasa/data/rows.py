"""Parsing one row of a user's data into an item or a QA row."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from nasa.core.errors import DataError
from nasa.core.items import EMPTY_REPLY, OPEN_QUESTION, Item
from nasa.data.cells import (
    Row,
    Texts,
    as_list,
    as_passage,
    as_text,
    as_texts,
    excerpt,
    get_cell,
    is_text,
    parse_cell,
    unwrap,
)
from nasa.data.columns import Columns, MissingColumnError
from nasa.data.doubts import missing_column
from nasa.data.labels import MINUS_ONE, TIE, Meaning, OptionReader, keyed_option, spelling
from nasa.data.mapping import as_expression
from nasa.data.names import display_name, normalise_name
from nasa.data.verdicts import read_verdict

T = TypeVar("T")
MAX_ANSWERS = 2000
"""The most choices, and the most aliases, of one row."""
_MAX_ANSWER_CHARACTERS = 100_000


@dataclass(frozen=True, slots=True)
class QARow:
    """A question, as an item with no candidate or label, and its right answer. `aliases` are other ways to give it."""

    item: Item
    answer: str
    choices: Texts = ()
    aliases: Texts = ()
    wrong_answer: str | None = None


ParsedRow = Item | QARow


def parse_row(
    raw: object, where: str, default_id: str | int, columns: Columns, *, strict: bool = True
) -> ParsedRow | None:
    """Read an item, or a QA row if it has a short `answer` and nothing to verify. Errors begin with `where`.

    Return None for a row whose label means "skip", or whose votes tie.
    Unless `strict`, a label of no known meaning is left out.
    """
    if not isinstance(raw, Mapping):
        raise DataError(f'{where}: expected an object such as {{"question": "..."}}, found {excerpt(raw)}.')
    try:
        return _RowParser(raw, columns).parse(default_id, strict)
    except MissingColumnError as error:
        raise DataError(f"{where}: {missing_column(columns, str(error), columns.first_row or raw)}") from None
    except ValueError as error:
        ends_in_options = "\n" in str(error)
        raise DataError(f"{where}: {error}{'' if ends_in_options else '.'}") from error


class _RowParser:
    """A parser for one row. It raises ValueError with the column named as the user named it."""

    def __init__(self, raw: Row, columns: Columns) -> None:
        self._columns = columns
        self._keys = columns.field_keys(*raw)
        self._values = {field: get_cell(raw, key) for field, key in self._keys.items()}

    def parse(self, default_id: str | int, strict: bool) -> ParsedRow | None:
        columns = self._columns
        if reader := columns.options:
            return self._with_options(self._item(default_id), reader, strict)
        if (meaning := self._meaning(strict)) == "skip":
            return None

        answer = self._values.get("answer")
        label = meaning == "yes" if meaning else answer if isinstance(answer, bool) else None
        item = self._item(default_id, label)
        if columns.has_verdicts:
            if not (item.question or item.context or item.candidate):  # all such rows would repeat one question
                item = replace(item, question=f"Row {str(default_id).rpartition(':')[2]}")
            return replace(item, verdict=read_verdict(self._values.get("verdicts"), columns.labels))
        if answer in (None, "", []) or isinstance(answer, bool):
            return item
        if item.candidate:
            columns.answer_ignored = True
            return item
        return self._with_answer(item)

    def _item(self, default_id: str | int, label: bool | None = None) -> Item:
        layout = self._columns.fields
        question = (self._field("question") if layout else self._text("question")) or ""
        if not (question or layout or self._columns.has_verdicts):
            raise self._error("question", "is empty")
        context = self._passages("context")
        candidate = self._passages("candidate")
        if not (candidate or layout) and self._is_reply(question):
            candidate = EMPTY_REPLY
        id_ = self._values.get("id")
        if not isinstance(id_, int) or isinstance(id_, bool):
            id_ = self._text("id") or default_id
        fields = self._fields(question=question, context=context, candidate=candidate) if layout else ()
        return Item(
            question, context, candidate, label, id_, self._text("domain"), group=self._text("group"), fields=fields
        )

    def _is_reply(self, question: str) -> bool:
        """Return whether an empty candidate is an empty reply. In a column of that very name, it is optional."""
        key = self._keys.get("candidate") or self._columns.keys.get("candidate")
        if key is None or (spelling(self._values.get("answer")) and not spelling(self._values.get("label"))):
            return False
        is_blank = isinstance(self._values.get("candidate"), str) and not self._columns.options
        return normalise_name(key) != "candidate" or (is_blank and bool(OPEN_QUESTION.match(question)))

    def _with_answer(self, item: Item) -> ParsedRow:
        if not (answers := self._answer()):
            return item
        if item.label is not None:
            used = self._columns.used
            flag = self._columns.flag
            raise ValueError(
                f'it has both "{used["answer"]}" and "{used["label"]}". '
                f"Switch one off with {flag(answer='')} or {flag(label='')}"
            )

        choices = self._read("choices", _answers)
        aliases = answers[1:] + self._read("aliases", _answers)
        if len(choices) == 1:
            raise self._error("choices", f'must be a list such as ["iron", "salt"], found {excerpt(choices[0])}')
        for field, texts in {"answer": answers, "choices": choices, "aliases": aliases}.items():
            if sum(map(len, texts)) > _MAX_ANSWER_CHARACTERS:
                raise self._error(field, f"is longer than the limit of {_MAX_ANSWER_CHARACTERS:,} characters")
        return QARow(item, answers[0], choices, aliases, self._text("wrong_answer"))

    def _answer(self) -> Texts:
        """Return the answer, and then any others that are right too. The row's own keys for its choices come first."""
        cell = unwrap(self._values.get("answer"))
        self._values["answer"] = keyed_option(self._values.get("choices"), cell)
        is_list = isinstance(cell, list | dict) or self._keys.get("answer") in self._columns.written_lists
        return self._read("answer", _answers if is_list else as_texts)

    def _with_options(self, item: Item, reader: OptionReader, strict: bool) -> ParsedRow | None:
        """Add the options and the label. An `answer` may be a letter or an index, which the rows settle together."""
        values, descriptions = self._read(reader.field if reader.field in self._keys else "choices", reader.options)
        if (cell := self._values.get("label")) not in values:  # an option's own text may look like a list
            cell = self._values["label"] = self._columns.labels.vote(cell, of_options=True)
        if cell is TIE or reader.named.get(spelling(cell)) == "skip":
            return None
        options: dict[str, Any] = {reader.field: values}
        item = replace(item, **options, descriptions=descriptions)
        if index := spelling(self._values.get("index")):
            if not (index.isdecimal() and int(index) < len(values)):
                raise self._error("index", f"must be a number from 0 to {len(values) - 1}, found {excerpt(index)}")
            return replace(item, label=values[int(index)])
        if "label" not in self._keys and (answers := self._answer()):
            answer = answers[0]
            if answer not in values:
                answer = dict(zip(descriptions, values, strict=False)).get(answer, answer)
            return QARow(item, answer, item.choices)
        try:
            return replace(item, label=self._read("label", lambda value: reader.label(value, values)))
        except ValueError:
            if strict:
                raise
        return item

    def _fields(self, **texts: str | None) -> tuple[tuple[str, str], ...]:
        layout = self._columns.fields
        fields = tuple((name, (texts[name] if name in texts else self._field(f"{{{name}}}")) or "") for name in layout)
        if not any(text for _, text in fields) and not ("candidate" in layout and self._values.get("answer")):
            raise ValueError(f"every field of the template's layout is empty ({', '.join(layout)})")
        return fields

    def _field(self, field: str) -> str | None:
        """Read a field of a layout, which shows any value. What is no text and no list of texts is shown as JSON."""
        value = self._values.get(field)
        has_objects = any(isinstance(entry, Mapping) for entry in as_list(value))
        if has_objects or not (isinstance(value, str) or is_text(value)):
            self._values[field] = json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)
        return self._passages(field)

    def _passages(self, field: str) -> str | None:
        if field != "candidate" and self._keys.get(field) in self._columns.written_lists:
            self._values[field] = parse_cell(self._values.get(field))
        return self._read(field, as_passage)

    def _text(self, field: str) -> str | None:
        return self._read(field, as_text) if field in self._values else None

    def _read(self, field: str, convert: Callable[[object], T]) -> T:
        try:
            return convert(self._values.get(field))
        except ValueError as error:
            raise self._error(field, str(error)) from None

    def _meaning(self, strict: bool) -> Meaning | None:
        """Read the label. Whether -1 stands for No is settled when the whole file has been read."""
        columns = self._columns
        labels = columns.labels
        if (cell := labels.vote(self._values.get("label"))) is TIE:
            return "skip"
        word = labels.see(cell)
        if meaning := labels.meaning(word):
            return meaning
        if word == MINUS_ONE and labels.minus_one() != "unclear":
            return "no"
        if not (word and strict):
            return None

        key = self._keys["label"]
        hint = labels.advice() or f"If another column holds the labels, give {columns.flag(label='COLUMN')}"
        numbers = [float(word) for word in labels.found if re.fullmatch(r"\d+(\.\d+)?", word)]
        if len(numbers) == len(labels.found) > 2:
            middle = 0.5 if max(numbers) <= 1 else (min(numbers) + max(numbers)) / 2
            is_path = columns.first_row and key not in columns.first_row
            flag = columns.flag(label=f"{key if is_path else as_expression(key)} > `{middle:g}`")
            hint = f"Give a threshold.\n  If more than {middle:g} is Yes: {flag}"
        elif "label" not in normalise_name(key) and "label" not in columns.mapping:
            hint = f"If it holds short answers, give {columns.flag(answer=display_name(key))}. {hint}"
        raise self._error("label", f"must be yes or no (or true/false, 1/0), found {excerpt(cell)}. {hint}")

    def _error(self, field: str, cause: str) -> ValueError:
        return ValueError(f'"{display_name(self._keys[field])}" {cause}')


def _answers(cell: object) -> Texts:
    """Read a list, or a cell that holds one as JSON, Python or NumPy writes it. ARC nests it under `text`."""
    entries = parse_cell(cell, "[{")
    if isinstance(entries, dict) and all(len(str(key)) == 1 for key in entries):  # by their letters
        entries = [entries[key] for key in sorted(entries, key=str)]
    if len(texts := as_texts(entries)) > MAX_ANSWERS:
        raise ValueError(f"holds {len(texts):,} answers, and the limit is {MAX_ANSWERS:,}")
    return texts
