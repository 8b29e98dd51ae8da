"""What a column's name and its first cells suggest that it holds."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

from nasa.data.cells import as_list, is_text
from nasa.data.labels import MINUS_ONE, Labels, spelling
from nasa.data.names import GRADE_NAME, LIKELY_NAMES, normalise_name

PLAIN_LABELS = {"yes", "no", "y", "n", "true", "false", "t", "f", "1", "0"}
REVIEW_WORDS = {"accept", "reject", "ignore"}
_MIN_LABEL_SHARE = 0.9
_MAX_VERDICTS = 5
_MIN_ROWS_OF_TWO_VALUES = 10
"""The number of rows from which two values make a label column even if one of them comes only once."""


@dataclass(eq=False)
class Column:
    """A column, or a path into the objects that one holds, with those of its first cells that are not empty."""

    key: Any
    cells: list[object]

    def __str__(self) -> str:
        return str(self.key)

    @cached_property
    def name(self) -> str:
        return normalise_name(self)

    @cached_property
    def last_name(self) -> str:
        """The last name in its path, with an underscore between the words of camel case."""
        path = str(self)
        return normalise_name(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", path.rpartition(".")[2].strip('"') or path))

    @cached_property
    def words(self) -> set[str]:
        return set(map(spelling, self.cells))

    @property
    def distinct(self) -> int:
        return len(set(map(str, self.cells)))

    @property
    def is_text(self) -> bool:
        return all(map(is_text, self.cells))

    @property
    def is_prose(self) -> bool:
        texts = (entry for cell in self.cells for entry in as_list(cell)[:1])
        return any(isinstance(text, str) and text[:200].strip().count(" ") > 1 for text in texts)

    @property
    def varies(self) -> bool:
        """Whether it holds texts, and not one word throughout, such as a model's name."""
        is_written = any(isinstance(cell, str | list) and re.search(r"[^\W\d]", str(cell)) for cell in self.cells)
        return is_written and self.is_text and (self.distinct >= min(2, len(self.cells)) or self.is_prose)

    @property
    def has_grade_name(self) -> bool:
        return bool(GRADE_NAME.search(self.name)) or "label" in self.last_name


def fits_its_name(column: Column, labels: Labels) -> bool:
    """Return whether a column's values can be the field that its name suggests."""
    name = column.name
    cells = column.cells
    if name == "labels":  # these may be tags, or the headings of passages
        return not cells or not all(isinstance(cell, list) and len(cell) > 1 for cell in cells)
    if name in LIKELY_NAMES["context"] and all(map(str.isdigit, column.words)):
        return False
    if name in LIKELY_NAMES["context"] + LIKELY_NAMES["candidate"]:
        return column.is_text and not all(word.isalnum() and labels.meaning(word) for word in column.words)
    return name != "group" or (column.is_text and not any(isinstance(cell, list) for cell in cells))


def answers_are_labels(column: Column, labels: Labels) -> bool:
    """Return whether a column of answers holds labels: nearly all yes or no, or the same two or three values."""
    counts = Counter(map(spelling, column.cells))
    total = counts.total()
    known = sum(counts[word] for word in counts if labels.meaning(word))
    if known >= _MIN_LABEL_SHARE * total > 0 or labels.names_one_of(counts):
        return True
    if column.words == {MINUS_ONE}:
        return total > 1
    if len(counts) == 2:
        return 1 not in counts.values() or total >= _MIN_ROWS_OF_TWO_VALUES
    return total > len(counts) and labels.are_labels(counts, spare=1)


def find_label_columns(columns: list[Column], labels: Labels) -> list[Column]:
    """Return the columns that may be the label, in a file that has none by a usual name."""
    named = [column for column in columns if labels.names_one_of(column.words)]
    for name, column in product(LIKELY_NAMES["label"], named or columns):
        is_few = named or 0 < len(column.words) <= _MAX_VERDICTS
        if column.name == name and is_few and all(word.count("_") < 3 or labels.meaning(word) for word in column.words):
            return [column]
    # In a file of two rows, 0 and 1 may just number them.
    found = [one for one in columns if labels.are_labels(one.words) and (len(one.cells) > 2 or "0" not in one.words)]
    rivals = [column for column in columns if column not in found and _holds_verdicts(column)]
    return named or (found and found + rivals)


def _holds_verdicts(column: Column) -> bool:
    """Return whether a column has two values, and either asks a question or has one value that negates the other."""
    if len(column.words) != 2:
        return False
    short, long = sorted(column.words, key=len)
    return column.name.endswith("?") or long.removesuffix(short).strip("_") in ("un", "in", "ir", "non", "not")
