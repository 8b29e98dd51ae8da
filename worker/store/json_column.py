"""The type of a JSON column that can always be read, whatever an earlier release or a damaged disk left in it."""

import json
import math
import re
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json
from sqlalchemy import JSON, ColumnElement, Dialect, Text, TypeDecorator, cast, type_coerce

from nasa.schemas.stored import V

_SURROGATE = re.compile(r"[\ud800-\udfff]")


def sendable(value: Any) -> Any:
    """Return a JSON value with U+FFFD in place of each lone surrogate, and null in place of NaN and infinity."""
    if isinstance(value, dict):
        return {sendable(key): sendable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [sendable(item) for item in value]
    if isinstance(value, str):
        return _SURROGATE.sub("\ufffd", value)
    return None if isinstance(value, float) and not math.isfinite(value) else value


def parse_row(schema: type[V], row: dict[str, Any], /, **fallbacks: object) -> V:
    """Return a row's fields as a `schema`. A field that is missing or does not fit takes its value in `fallbacks`."""
    try:
        return schema.model_validate(row, extra="ignore")
    except ValidationError as error:
        unfit = {str(problem["loc"][0]) for problem in error.errors()}
        return schema.model_validate(row | {name: fallbacks[name] for name in unfit & fallbacks.keys()}, extra="ignore")


class StoredJson(TypeDecorator[Any]):
    """A JSON object or array. One that cannot be parsed reads as null, or as empty if the column is `required`.

    What a response could not hold is replaced as `sendable` does, unless the column is read `verbatim`.
    """

    impl = JSON
    cache_ok = True

    def __init__(self, shape: type = dict, required: bool = False, verbatim: bool = False) -> None:
        super().__init__(none_as_null=not required)
        self.shape = shape
        self.required = required
        self.verbatim = verbatim

    def column_expression(self, column: ColumnElement[Any]) -> ColumnElement[Any]:
        """Select the column as text, since the driver's own parser would fail the whole query over one row."""
        return type_coerce(cast(column, Text), self)

    def result_processor(self, dialect: Dialect, coltype: object) -> Callable[[Any], Any]:
        return self._read

    def _read(self, value: str | None) -> Any:
        try:
            parsed = self._parse(value or "null")
        except (ValueError, RecursionError):
            parsed = None
        return parsed if isinstance(parsed, self.shape) else self.shape() if self.required else None

    def _parse(self, text: str) -> Any:
        try:
            return from_json(text, allow_inf_nan=False)
        except ValueError:  # the standard library's parser takes lone surrogates and NaN, as its writer does
            return json.loads(text) if self.verbatim else sendable(json.loads(text))
