"""Mapping the columns of a user's data to the fields of an item, by their names and their values."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import Any

from nasa.core.errors import OptionError
from nasa.core.items import QuestionType
from nasa.core.template import ITEM_FIELDS
from nasa.core.text import option
from nasa.data.cells import Row, as_list, get_cell, is_written_list, parse_cell
from nasa.data.labels import Labels, OptionReader, parse_options, spelling
from nasa.data.mapping import Expression, as_expression, expression, format_columns, parse_columns
from nasa.data.names import (
    FIELD_NAMES,
    FIELD_OF_NAME,
    FIELDS,
    GOLD_NAMES,
    GRADE_NAME,
    LIKELY_NAMES,
    NESTED_NAMES,
    OPTION_LABEL_NAMES,
    display_name,
    normalise_name,
)
from nasa.data.sampled import PLAIN_LABELS, REVIEW_WORDS, Column, answers_are_labels, find_label_columns, fits_its_name

OWN_PREFIX = "nasa_"
"""What `decide --out` puts before the name of an answer's field if the user's file has a column of that name."""
_VERDICT_FIELDS = ("decision", "choice", "score")
_LABEL_LIKE_FIELDS = (*_VERDICT_FIELDS, "abstained", "abstain_reason", "out_of_domain", "answered_by", "bounded")
MAX_OTHER_COLUMNS = 100
"""The number of a file's columns that are looked at even if their names mean nothing."""
_SHAREABLE = ("id", "domain", "group")
"""The fields that may be read from a column which a layout shows too."""
_OTHER_KNOWN_NAMES = ("multiple_choice_targets", "multiple_choice_scores", "answers", *NESTED_NAMES)
Sample = list[Row]
"""The first rows of a file."""
FieldKeys = dict[str, Any]
"""A map from each field to the key of its column. A field of a template's layout is written in braces."""


def _own_answer_columns(names: Iterable[str]) -> dict[str, str]:
    """Return the columns that `decide --out` added to a file and that could be taken for labels, each with its field.

    Each run adds each field once, after all other columns, so a user's own `decision` is not among them.
    """
    latest_first = sorted(names, key=len)[::-1]
    fields = {name: re.sub(f"^({OWN_PREFIX})+", "", normalise_name(name)) for name in latest_first}
    counts = Counter(fields.values())
    figures = min(counts["confidence"], counts["probability"] + counts["probabilities"])
    telltales = ("answered_by", "label_mass", "abstain_reason", "logit")
    runs = max(figures, "probability" in counts, *(counts[field] for field in telltales))
    # A predicate's answer has no `choice` or `score`, so a column of that name is the user's.
    unwritten = () if counts["probabilities"] or counts["abstained"] else ("choice", "score")
    return {
        name: field
        for field in _LABEL_LIKE_FIELDS
        for rank, name in enumerate(name for name in fields if fields[name] == field)
        if normalise_name(name) != field or (rank < runs and field not in unwritten)
    }


def _best_match(field: str, ranks: Iterable[str], keys: Sequence[object]) -> object:
    """Return the key with the name of the highest rank, or None. Raise ValueError if two have that rank."""
    names = {key: normalise_name(key) for key in keys}
    for rank in map(str.split, ranks):
        match [key for key in keys if names[key] in rank]:
            case [key]:
                return key
            case [first, second, *_]:
                flag = option("columns", format_columns({field: display_name(first)}))
                raise ValueError(
                    f'the columns "{display_name(first)}" and "{display_name(second)}" could both be the {field}. '
                    f"Choose, as in {flag}"
                )
    return None


class MissingColumnError(ValueError):
    """A row has no column for a text that every item needs."""


class Columns:
    """The mapping from fields to the columns of one file. It records which columns were used, for the notes."""

    def __init__(
        self,
        mapping: str | None = None,
        labels: str | None = None,
        fields: Sequence[str] = (),
        type: QuestionType = "predicate",
        choices: str | None = None,
        *,
        is_shared: bool = False,
    ) -> None:
        """With `is_shared` the mapping serves other files too, so a field's own name stands in for a missing one."""
        self._is_shared = is_shared
        self.options = None if type == "predicate" else OptionReader(type, choices, labels)
        if choices and not self.options:
            raise OptionError(f"{option('choices')} needs {option('type', 'choice')}, or {option('type', 'score')}.")
        self.labels = Labels(None if self.options else labels)
        self.fields = tuple(dict.fromkeys(fields))
        self.mapping = named = parse_columns(mapping, fields)
        """What the user named for each field. It is empty for a field that is switched off."""
        own = {f"{{{name}}}": named.get(name) or name for name in fields if name not in ITEM_FIELDS}
        self._asked = own | {field: column for field, column in named.items() if column and field in FIELDS}
        """The column that the layout or the mapping names for each field."""
        self.has_verdicts = "verdicts" in self._asked and "verdicts" not in fields
        """Whether the file holds a judge's answers. No model is then asked, so it needs no text."""
        texts = [field for field in ITEM_FIELDS if field in self.fields] if fields else ["question"]
        self._required = ["verdicts"] if self.has_verdicts else texts
        self.reads_answers = not self.has_verdicts and (not fields or "candidate" in texts or type != "predicate")
        self.barred = set(ITEM_FIELDS).difference(fields or ITEM_FIELDS)
        self.barred |= {field for field, column in named.items() if not column}
        if type != "score":
            self.barred.add("levels")

        self._expressions: dict[str, Expression] = {}
        self._roots: set[str] = set()
        """The columns that the expressions read."""
        self._field_of_name = dict(FIELD_OF_NAME)
        for field, column in self._asked.items():
            self._field_of_name[normalise_name(column)] = field
            if found := expression(column):
                self._expressions[column] = found
                self._roots |= found.roots
                self._field_of_name = dict.fromkeys(map(normalise_name, found.roots), field) | self._field_of_name
        self._headings = {name for name, field in self._field_of_name.items() if field in (*own, *self._required)}
        """The names of which a header must hold one."""
        self._headings.update(map(normalise_name, self._roots), ["text"] if "context" in texts else [])

        self.sample: Sample = []
        self.sampled: dict[object, Column] = {}
        self.written_lists: set[object] = set()
        """The keys of the columns in which each cell is a list that was written out as text."""
        self._unfit: set[object] = set()
        self._own_answers: dict[str, str] = {}
        self.label_columns: list[Column] = []
        """The columns whose values make them the label, in a file that has none by a usual name."""
        self._answer_is_label = False
        self._absent: list[str] = []
        """The fields that were asked for, and that no row of the sample has."""
        self._present: FieldKeys = {}
        """The fields that some row of the sample has."""

        self.field_keys = lru_cache(1000)(self._field_keys)
        self.names: dict[str, None] = {}
        """The names of the file's columns, as far as they have been seen."""
        self.keys: FieldKeys = {}
        """The key that each field was first read from."""
        self.taken: set[object] = set(self._roots)
        """The keys of all the columns that have been read."""
        self.answer_ignored = False
        self.first_row: Row = {}
        """The first row that an expression was evaluated on, as it was before."""

    @property
    def used(self) -> dict[str, str]:
        """The column that each field was read from. A layout's own fields are listed only where they were mapped."""
        listed = (*FIELDS, *(field for field in self.keys if field[1:-1] in self.mapping))
        return {field.strip("{}"): display_name(self.keys[field]) for field in listed if field in self.keys}

    @property
    def unused(self) -> list[Column]:
        return [column for column in self.sampled.values() if column.key not in self.taken]

    def flag(self, **named: object) -> str:
        """Return the option `columns` as it was given, with these fields added."""
        return option("columns", format_columns(self.mapping | {field: str(key) for field, key in named.items()}))

    def count_fields(self, cells: Iterable[object]) -> int:
        """Count the fields that these cells name as a header. Return 0 unless one is the question or a layout's."""
        names = {normalise_name(name) for name in set(cells) if name}
        return len(set(map(self._field_of_name.get, names)) - {None}) if names & self._headings else 0

    def field_of(self, key: object) -> str | None:
        """Return the field that a column's name suggests."""
        return self._field_of_name.get(normalise_name(key))

    def is_known(self, key: object) -> bool:
        return (name := normalise_name(key)) in self._field_of_name or name in _OTHER_KNOWN_NAMES

    def looked_at(self, keys: Iterable[Any]) -> list[Any]:
        return [key for index, key in enumerate(keys) if index < MAX_OTHER_COLUMNS or self.is_known(key)]

    def add_names(self, keys: Iterable[object]) -> None:
        self.names |= dict.fromkeys(filter(None, map(display_name, keys)))

    def evaluated(self, row: Row) -> Row:
        """Return the row with a column for each expression, and for the other values of the objects that those open."""
        found = {}
        for text, one in self._expressions.items():
            try:
                if text not in row and (not one.roots or not one.roots.isdisjoint(row)):
                    found[text] = one.search(row)
            except ValueError:
                if not self.has_verdicts or text != self.mapping["verdicts"]:
                    raise
                found[text] = None  # such as N/A among a judge's scores
        if not found:
            return row
        self.first_row = self.first_row or row
        flat = dict(row)
        for key in self._roots.intersection(row).difference(self._asked.values()):
            if isinstance(cell := parse_cell(get_cell(row, key), "[{"), list | dict):
                del flat[key]
                for name in cell if isinstance(cell, dict) else ():
                    path = f"{as_expression(key)}.{as_expression(name)}"
                    if not any(path in text for text in found):
                        flat[path] = cell[name]
        return flat | found

    @property
    def reads_a_judge(self) -> bool:
        """Whether the labels are the answers that `decide --out` wrote."""
        return self.used.get("label") in self._own_answers

    def infer(self, sample: Iterable[object]) -> None:
        """Inspect the first rows, to see which columns hold labels, lists, or something other than their names say."""
        self.sample = rows = [row for row in sample if isinstance(row, Mapping)]
        keys = dict.fromkeys(chain(*rows))
        self.add_names(keys)
        self._own_answers = _own_answer_columns(self.names)
        for key in self.looked_at(keys):
            if display_name(key) not in self._own_answers or key in self._asked.values():
                cells = [cell for row in rows if spelling(cell := get_cell(row, key))]
                self.sampled[key] = Column(key, cells)
                if not fits_its_name(self.sampled[key], self.labels):
                    self._unfit.add(key)
                if cells and all(map(is_written_list, cells)):
                    self.written_lists.add(key)
        found = [key for key in keys if key not in self._expressions or self.sampled[key].cells]
        for field, column in self._asked.items():
            with suppress(ValueError):  # a column that is there twice is refused when a row is read
                if self._locate(field, column, found) is None:
                    self._absent.append(field)
        self._settle(rows)

        # The columns are chosen again, now that the labels are known.
        self._present = self.keys
        self.field_keys.cache_clear()
        self.keys = {}
        self.taken = set(self._roots)
        for cell in self.column(rows, "label").cells:
            for entry in as_list(parse_cell(cell)):
                self.labels.see(entry)

    def _settle(self, rows: Sample) -> None:
        """Decide, from their values, what the columns stand for whose names leave that open."""
        answer = self.column(rows, "answer")
        label = self.column(rows, "label")
        has_choices = any(cell != "[]" for cell in self.column(rows, "choices").cells)
        keys = self.keys
        free = set(ITEM_FIELDS).difference(self.mapping, keys, self.barred)
        if normalise_name(keys.get("question")) == "input" and "question" not in self.mapping and "context" in free:
            for column in self.unused:
                if column.name == "instruction" and column.cells:
                    self._asked |= {"question": column.key, "context": keys["question"]}

        if self.options:  # only a choice's answer may be a letter or an index, and only if the row lists the choices
            self._answer_is_label = self.options.type == "score" or not has_choices
            if not answer.cells and "label" not in keys:
                self.label_columns = [column for column in self.sampled.values() if column.name in OPTION_LABEL_NAMES]
            if not self._answer_is_label and not self.options.named and self._are_places(rows, label):
                self._asked["answer"] = label.key
                self.barred.add("label")
        elif "answer" not in self.mapping and not has_choices and answers_are_labels(answer, self.labels):
            self._answer_is_label = True
            if label.cells and "candidate" in free:
                self._settle_two_verdicts(answer, label)
        elif "label" not in keys and (not answer.cells or "candidate" in keys or self.has_verdicts):
            self.label_columns = find_label_columns(self.unused, self.labels)
        elif answer.cells and "answer" not in self.mapping and self.says_if_answered(rows, self.mapping.get("label")):
            self.barred.add("answer")

    def _settle_two_verdicts(self, answer: Column, label: Column) -> None:
        """Of an answer that looks like a label and a label beside it, find the one that judges the other."""
        signs = len(label.words) == 1, answer.words <= REVIEW_WORDS, not any(map(Labels().meaning, label.words))
        if sum(signs) > 1 and "label" not in self.mapping:  # the label is what the question asks about
            self._asked |= {"label": answer.key, "candidate": label.key}
        elif not label.words <= PLAIN_LABELS or GRADE_NAME.search(label.name):
            self._asked["candidate"] = answer.key

    def says_if_answered(self, rows: Sample, label: object) -> bool:
        """Return whether a column only says which rows have an answer, so that showing that would give it away."""
        key = self.keys["answer"]
        pairs = {(bool(spelling(row.get(key))), self.labels.meaning(spelling(row.get(label)))) for row in rows}
        return pairs == {(True, "yes"), (False, "no")} and not GRADE_NAME.search(normalise_name(label))

    def _are_places(self, rows: Sample, label: Column) -> bool:
        """Return whether a choice's labels are letters or numbers, and most are none of their row's choices."""
        are_others = [word not in choices for word, choices in self.picks(rows, label.key)]
        return all(re.fullmatch(r"\d{1,2}|[a-z]", word) for word in label.words) and 2 * sum(are_others) > len(
            are_others
        )

    def picks(self, rows: Sample, key: object) -> list[tuple[str, list[str]]]:
        """Return the spelling of each of a column's cells that is not empty, with those of its row's choices."""
        return [(word, self.choices_of(row)) for row in rows if key != "" and (word := spelling(get_cell(row, key)))]

    def choices_of(self, row: Row) -> list[str]:
        """Return the spellings of a row's choices, or none if they cannot be read."""
        with suppress(ValueError):
            return list(map(spelling, parse_options(get_cell(row, self.keys.get("choices")))[0]))
        return []

    def column(self, rows: Sample, field: str) -> Column:
        """Return a field's column in these rows. Its key is empty if no row has the field."""
        cells = []
        for row in rows:
            with suppress(ValueError):
                if field in (keys := self.field_keys(*row)) and spelling(cell := get_cell(row, keys[field])):
                    cells.append(cell)
        return Column(self.keys.get(field, ""), cells)

    def _field_keys(self, *keys: object) -> FieldKeys:
        """Return the key of each field among those of a row. Raise ValueError if a column is missing or ambiguous."""
        if len(self.names) < MAX_OTHER_COLUMNS:
            self.add_names(keys)
        chosen = self._choose(keys)
        self.keys = chosen | self.keys
        self.taken.update(chosen.values())

        if self._absent:
            raise MissingColumnError(self._absent[0])
        if self.options and not self.options.default and chosen.keys().isdisjoint((self.options.field, "choices")):
            raise MissingColumnError(self.options.field)
        for field in self._required:
            # A layout's field may be missing from a row, and a candidate can be made from an answer.
            optional = (self.fields or self.has_verdicts) and (
                field in self._present or (field == "candidate" and "answer" in chosen)
            )
            if field not in chosen and not optional:
                raise MissingColumnError(field)
        return chosen

    def _locate(self, field: str, column: str, keys: Sequence[object]) -> object:
        name = normalise_name(column)
        return column if column in keys else _best_match(field, [name, field] if self._is_shared else [name], keys)

    def _choose(self, keys: Sequence[object]) -> FieldKeys:
        """Give each field its column: the one that was asked for, else one of its own name, else a likely one."""
        exact = {field: field for field in self.fields if field in ITEM_FIELDS and field in keys}
        chosen = {
            field: key
            for field, column in (self._asked | exact).items()
            if field not in self.barred and (key := self._locate(field, column, keys)) is not None
        }
        known = list(filter(self.is_known, keys))

        def take(field: str, ranks: Iterable[str]) -> None:
            if field in self.barred or field in chosen:
                return
            taken = [key for name, key in chosen.items() if name in FIELDS or field not in _SHAREABLE]
            taken += () if field in ITEM_FIELDS else self._roots
            free = [key for key in known if key not in taken and (field == "question" or key not in self._unfit)]
            if key := _best_match(field, ranks, free):
                chosen[field] = key

        for field, ranks in FIELD_NAMES.items():
            take(field, ranks)
        judged = "label" in chosen
        if not (judged or "index" in chosen):
            take("label" if "answer" in chosen else "answer", GOLD_NAMES)
        if normalise_name(chosen.get("label")) == "is_correct" and "answer" in chosen and self.reads_answers:
            chosen.setdefault("candidate", chosen.pop("answer"))  # the label judges the answer
        take("context", LIKELY_NAMES["context"])
        if judged or "answer" not in chosen or self.fields:
            take("candidate", LIKELY_NAMES["candidate"])
        if "answer" in chosen and self._answer_is_label:
            chosen.setdefault("label", chosen.pop("answer"))
        match self.label_columns:
            case [only] if only.key in keys:
                chosen.setdefault("label", only.key)
        if self._present and not self.reads_answers:  # by now it is known to hold no labels
            chosen.pop("answer", None)
        return {field: key for field, key in chosen.items() if field not in self.barred}

    @property
    def label_hint(self) -> str:
        """A sentence for an error about missing labels, if our own answers were passed over in looking for them."""
        for name, field in self._own_answers.items():
            if field in _VERDICT_FIELDS:
                return (
                    f' Its column "{name}" holds the answers of `nasa decide`, which are no labels. If people have '
                    f"corrected them, give {self.flag(label=name)}."
                )
        return ""
