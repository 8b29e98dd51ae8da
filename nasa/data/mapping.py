"""The options `columns` and `rows`, whose values are columns' names or JMESPath expressions."""

import json
import math
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.visitor import TreeInterpreter

from nasa.core.errors import OptionError
from nasa.data.cells import as_list, get_cell, parse_cell
from nasa.data.names import FIELDS

_NEEDS_QUOTES = r',[^,=]*=(?!=)|^["=]|=\s*"'
_MISSING = (None, "")
_DECIMAL_COMMA = re.compile(r"^\s*(?![+-]?[1-9]\d{0,2},\d{3}\s*$)([+-]?\d+),(\d+)\s*$")
"""A number with a decimal comma. That of 1,234 may part thousands, so such a cell stays no number."""
_CHAINS = ("subexpression", "index_expression", "projection", "filter_projection", "value_projection", "pipe")
"""The nodes of an expression in which only the first child reads the row. The others read what that one gives."""


class _Interpreter(TreeInterpreter):
    def visit_comparator(self, node: Any, value: Any) -> Any:
        """Compare as SQL does. A missing value gives null, which is no label, and a cell counts as what it spells."""
        sides = [self.visit(child, value) for child in node["children"]]
        given = [child["value"] for child in node["children"] if child["type"] == "literal"]
        if any(side in _MISSING for side in sides):
            if not any(one in _MISSING for one in given):
                return None
        elif any(isinstance(side, bool) for side in sides):
            sides = [str(side).lower() for side in sides]
        elif any(isinstance(side, int | float) for side in sides):
            sides = [float(_DECIMAL_COMMA.sub(r"\1.\2", str(side))) for side in sides]
            if any(map(math.isnan, sides)):
                return None
        literals = [{"type": "literal", "value": side} for side in sides]
        return super().visit_comparator(node | {"children": literals}, value)


class Expression:
    def __init__(self, text: str) -> None:
        self.text = text
        self._tree = jmespath.compile(text).parsed
        self._interpreter = _Interpreter()
        self.roots = frozenset(_roots(self._tree))
        """The columns that it reads."""

    def search(self, value: object) -> Any:
        """Evaluate it. A cell that it reads may hold JSON. Raise a `ValueError` for a value of the wrong type."""
        if isinstance(value, Mapping):
            value = {**value, **{name: parse_cell(get_cell(value, name), "[{") for name in self.roots & value.keys()}}
        try:
            return self._interpreter.visit(self._tree, value)
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            raise ValueError(f"the expression {self.text} fails: {str(error)[:200]}") from error


def _roots(node: Mapping[str, Any]) -> Iterator[str]:
    if node["type"] == "field":
        yield node["value"]
    elif node["type"] not in ("expref", "slice"):
        for child in node["children"][: 1 if node["type"] in _CHAINS else None]:
            yield from _roots(child)


@lru_cache(256)
def expression(text: str) -> Expression | None:
    """Return the expression that a column's name could be too, or None for a plain or an invalid one."""
    with suppress(JMESPathError, RecursionError):
        return None if text.isidentifier() else Expression(text)
    return None


def as_expression(key: object) -> str:
    name = str(key)
    return name if name.isidentifier() and name.isascii() else json.dumps(name, ensure_ascii=False)


def parse_columns(text: str | None, layout: Collection[str] = ()) -> dict[str, str]:
    """Parse `question=Text,label=Gold` into a map from field to column. A field with no column is switched off."""
    fields = {name.casefold(): name for name in (*FIELDS, *layout)}
    next_field = rf"\s*(?:{'|'.join(map(re.escape, fields))})\s*=(?!=)"
    mapping: dict[str, str] = {}
    for pair in re.findall(rf'(?:(?<==)\s*"(?:[^"\\]|\\.)*"|[^,]|,(?!{next_field}))+', text or "", re.IGNORECASE):
        name, equals, column = map(str.strip, pair.partition("="))
        if not equals or not (field := fields.get(name.casefold())) or field in mapping:
            raise OptionError(
                f"Bad columns: {pair!r}. Write FIELD=COLUMN, with commas between and each field once. "
                f"The fields are {', '.join(fields.values())}."
            )
        with suppress(ValueError):  # a name in quotes
            column = json.loads(column) if column.startswith('"') else column
        mapping[field] = column
    return mapping


def format_columns(mapping: Mapping[str, str]) -> str:
    """Write a mapping so that `parse_columns` reads it back."""
    return ",".join(
        f"{field}={name if name.isprintable() and not re.search(_NEEDS_QUOTES, name) else as_expression(name)}"
        for field, name in mapping.items()
    )


def select_rows(text: str, record: object) -> list[object]:
    """Return the rows that the expression finds in a document, a line or a table's row.

    An expression that begins with a bracket is about a list of rows, so it sees a single one as a list of one.
    """
    if not (found := expression(text) or expression(f"@.{text}")):
        raise OptionError(f"Bad rows: {text!r} is no JMESPath expression, such as results.items.")
    records = as_list(record)
    results = map(found.search, [records] if text.lstrip().startswith(("[", "@")) else records)
    return [row for rows in results if rows is not None for row in as_list(rows)]


def with_verdicts(columns: str | None, verdicts: str | None, layout: Collection[str] = ()) -> str | None:
    """Return the option `columns` with this column as that of a judge's answers, or with none."""
    mapping = parse_columns(columns, layout)
    if not (verdicts or "verdicts" in mapping.keys() - layout):
        return columns
    mapping.pop("verdicts", None)
    return format_columns(mapping | ({"verdicts": verdicts} if verdicts else {})) or None
