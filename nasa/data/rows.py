"""Understanding one row of a user's data."""

import json
from collections.abc import Mapping

from nasa.data.items import Item
from nasa.data.qa import QARow
from nasa.errors import DataError

FIELDS = frozenset({"id", "question", "context", "candidate", "label", "domain", "answer", "choices", "aliases"})
_LABELS = dict.fromkeys(("yes", "y", "true", "t", "1", "1.0"), True) | dict.fromkeys(
    ("no", "n", "false", "f", "0", "0.0"), False
)


def field_name(key: object) -> str:
    return str(key).strip().casefold()


def parse_row(raw: object, where: str, default_id: str | int) -> Item | QARow:
    """Read an item, or a QA row if it has a short `answer` and nothing to verify. Errors begin with `where`."""
    if not isinstance(raw, Mapping):
        raise DataError(f'{where}: expected an object such as {{"question": "..."}}, found {_show(raw)}.')
    row = {field_name(key): _native(value) for key, value in raw.items()}
    try:
        if len(row) < len(raw):
            raise ValueError("two fields differ only in case or spacing")
        return _parse(row, default_id)
    except ValueError as error:
        raise DataError(f"{where}: {error}.") from error


def _native(value: object) -> object:
    """Rows from a data frame hold NumPy's scalars and arrays, which are no `int`, `bool` or `list`."""
    return value.tolist() if hasattr(value, "tolist") else value


def _parse(row: Mapping[str, object], default_id: str | int) -> Item | QARow:
    question = _text(row.get("question"), "question")
    if question is None:
        found = ", ".join(row) or "none"
        raise ValueError('"question" is empty' if "question" in row else f'no "question" field (found: {found})')
    context = "\n".join(_texts(row.get("context"), "context")) or None
    candidate, domain = _text(row.get("candidate"), "candidate"), _text(row.get("domain"), "domain")
    label, answer, id_ = _label(row.get("label")), row.get("answer"), _id(row.get("id"), default_id)
    if isinstance(answer, bool):
        return Item(question, context, candidate, answer if label is None else label, id_, domain)
    short = _text(answer, "answer")
    if short is None or candidate is not None:
        return Item(question, context, candidate, label, id_, domain)
    if label is not None:
        raise ValueError(
            'it has both "answer" and "label". Name an answer to verify "candidate", '
            'or leave "label" out if "answer" is the right one'
        )
    choices, aliases = _texts(row.get("choices"), "choices"), _texts(row.get("aliases"), "aliases")
    return QARow(question, short, id_, context, choices, aliases, domain)


def _text(value: object, name: str) -> str | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError(f'"{name}" must be text, found {_show(value)}')
    if value != value:  # NaN is how pandas writes an empty cell
        return None
    text = str(value).strip()
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError(f'"{name}" holds half of a surrogate pair, which is not text') from None
    return text or None


def _texts(value: object, name: str) -> tuple[str, ...]:
    parts = value if isinstance(value, list | tuple) else [value]
    return tuple(text for part in parts if (text := _text(part, name)))


def _label(value: object) -> bool | None:
    word = str(value).strip().casefold()
    if value is None or word in ("", "nan"):
        return None
    if word not in _LABELS:
        raise ValueError(f'"label" must be yes or no (or true/false, 1/0), found {_show(value)}')
    return _LABELS[word]


def _id(value: object, default: str | int) -> str | int:
    if isinstance(value, int) and not isinstance(value, bool):
        return value
    text = _text(value, "id")
    return default if text is None else str(value)


def _show(value: object) -> str:
    text = json.dumps(value, default=repr)
    return text if len(text) <= 60 else f"{text[:57]}..."
