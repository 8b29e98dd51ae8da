"""Reading the values of a label column: as yes or no, or as one of the options of a choice or a score."""

import csv
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain, repeat
from typing import Literal

from nasa.core.errors import OptionError
from nasa.core.items import OPTIONS_FIELD, QuestionType, check_options
from nasa.core.text import option, printable
from nasa.data.cells import as_text, excerpt, parse_cell, to_python, unwrap

Meaning = Literal["yes", "no", "skip"]
RowOptions = tuple[tuple[str, ...], tuple[str, ...]]
"""The values of a row's options, and their descriptions if any has one."""
MAX_VALUES = 12
"""The most distinct values of a column that can hold labels."""
MINUS_ONE = "-1"
TIE = object()
"""The result of a vote that no label wins."""
_YES = "yes y true t 1 pass passed valid correct supports supported entailment entailed accept accepted"
_NO = (
    "no n false f 0 fail failed invalid incorrect refutes refuted unsupported not_supported not_entailment "
    "non_entailment not_entailed contradiction reject rejected"
)
_USUAL: dict[str, Meaning] = dict.fromkeys(_YES.split(), "yes")
_MAX_LENGTH = 200
_MAX_SHOWN_LENGTH = 80
_WHOLE_NUMBER = re.compile(r"\+?(-?\d+)(?:[.,]0+)?")
_GAP = re.compile(r"(?<=\w)[\s_-]+")
_MARKUP = re.compile(r"^(?:\[+|\*+)([\w -]+)(?:\]+|\*+)$")
_NEGATIVE = re.compile(r"(?:un|in|ir|non|not|no_|bad|poor|wrong|neg|halluc|down|error|b>)|i$")
"""The start of a spelling that is likelier to be the No of a pair."""
_EXPLAINED = re.compile(r"(yes|no)[.,!:;]")
_PAIR = re.compile(r"\s*(.+?)\s*=\s*(yes|no|true|false|skip)\s*(?:,|$)", re.IGNORECASE)
_VALUE_KEYS = ("value", "text", "content", "label", "name")
_SHOWN = 12


_USUAL.update(dict.fromkeys(_NO.split(), "no"))


def spelling(value: object) -> str:
    """Reduce a label to what tells it from others: no case or spacing, and one way to write each number."""
    if isinstance(value := unwrap(value), list | dict):
        return "[...]" if value else ""
    return "" if value is None else _spelling(str(value)[:_MAX_LENGTH])


@lru_cache(maxsize=1024)
def _spelling(text: str) -> str:
    word = unicodedata.normalize("NFKC", text).strip().casefold().replace("\u2212", "-").removesuffix(".")
    word = _MARKUP.sub(r"\1", word)
    if number := _WHOLE_NUMBER.fullmatch(word):
        return number[1]
    return "" if word == "nan" else _GAP.sub("_", word)


class Labels:
    """The meaning of one file's label values: those that the user named, and else the usual ones."""

    def __init__(self, mapping: str | None = None, *, is_yes_or_no: bool = True) -> None:
        self.is_yes_or_no = is_yes_or_no
        self.named = _parse_labels(mapping or "") if is_yes_or_no else {}
        self.found: dict[str, str] = {}
        """The first distinct values that were seen, as they were typed, by their spelling."""

    def exact_meaning(self, word: str) -> Meaning | None:
        return self.named.get(word) or _USUAL.get(word)

    def meaning(self, word: str) -> Meaning | None:
        """Return what a spelling means. A reply such as "No, it is not" means what it opens with."""
        if known := self.exact_meaning(word):
            return known
        return self.meaning(opening[1]) if (opening := _EXPLAINED.match(word)) else None

    def see(self, value: object) -> str:
        """Record a value of the label column, and return its spelling."""
        word = spelling(value)
        if word and word not in self.found and (len(self.found) <= MAX_VALUES or word in (MINUS_ONE, "0", "1")):
            self.found[word] = str(value).strip()[:_MAX_LENGTH]
        return word

    def minus_one(self) -> Literal["hidden", "no", "unclear"] | None:
        """Say what -1 stands for, if it was seen: a hidden label where it is alone, and No where it is beside Yes."""
        if MINUS_ONE not in self.found or MINUS_ONE in self.named:
            return None
        others = {self.meaning(word) for word in self.found if word != MINUS_ONE} - {"skip"}
        return "hidden" if not others else "no" if others == {"yes"} else "unclear"

    def vote(self, cell: object) -> object:
        """Return the label that most entries of a list give, or `TIE`. Any other cell is returned as it is."""
        if not isinstance(entries := parse_cell(cell), list | tuple):
            return cell
        sides = defaultdict(list)
        for entry in filter(spelling, entries):
            sides[self.meaning(spelling(entry)) or spelling(entry)].append(entry)
        skipped = sides.pop("skip", [None])
        ranked = sorted(sides.values(), key=len, reverse=True)
        if self.is_yes_or_no and (unknown := sides.keys() - {"yes", "no"}):  # each vote needs a meaning to be counted
            return sides[min(unknown)][0]
        if not ranked:
            return skipped[0]
        return TIE if ranked[1:] and len(ranked[0]) == len(ranked[1]) else ranked[0][0]

    def advice(self) -> str:
        """Show the flags that give every value a meaning. Return "" for values that do not look like labels."""
        found = self.found
        if len(found) < 2 or len(found) > MAX_VALUES or max(map(len, found.values())) > _MAX_SHOWN_LENGTH:
            return ""
        unknown = sorted(
            (word for word in found if not self.meaning(word)), key=lambda word: bool(_NEGATIVE.match(word))
        )
        missing = [side for side in ("yes", "no") if side not in map(self.meaning, found)]
        readings = [dict(zip(unknown, chain(missing, repeat("skip")), strict=False))]
        if len(unknown) > max(len(missing), 1):
            return f"Say what each value means with {option('labels')}, as VALUE=yes, VALUE=no or VALUE=skip"
        if len(unknown) == 2:
            readings.append(dict(zip(unknown, missing[::-1], strict=True)))
        elif not missing:
            readings += [dict.fromkeys(unknown, side) for side in ("yes", "no")]
        lines = ["Say what the values mean, where each may be yes, no or skip."]
        for reading in readings:
            pairs = {found.get(word, word): side for word, side in (self.named | reading).items()}
            case = ", ".join(f'"{found[word]}" is {side}' for word, side in reading.items())
            lines.append(f"If {printable(case)}: {option('labels', ','.join(map('='.join, pairs.items())))}")
        return "\n  ".join(lines)

    def are_labels(self, words: Iterable[str], spare: int = 0) -> bool:
        """Return whether these spellings hold a Yes and a No, and at most `spare` distinct values of no meaning."""
        meanings = [self.meaning(word) for word in set(words)]
        return {"yes", "no"} <= set(meanings) and meanings.count(None) <= spare


def _parse_labels(text: str) -> dict[str, Meaning]:
    named: dict[str, Meaning] = {}
    start = 0
    while text[start:].strip():
        pair = _PAIR.match(text, start)
        if not pair or re.search("=.*,", pair[1]) or spelling(pair[1]) in ("", *named):
            raise OptionError(
                f"Bad labels: {text[start:][:60]!r}. Write VALUE=yes, VALUE=no or VALUE=skip, with commas between and "
                'each value once, as in "PASS=yes,FAIL=no,maybe=skip".'
            )
        named[spelling(pair[1])] = _USUAL.get(pair[2].lower(), "skip")
        start = pair.end()
    return named


class OptionReader:
    """The reader of one file's choices or levels. `choices` and `labels` are the flags of those names."""

    def __init__(self, type_: QuestionType, choices: str | None, labels: str | None) -> None:
        self.type = type_
        self.field = OPTIONS_FIELD[type_]
        self.named = _parse_option_labels(labels or "")
        self.found: dict[str, str | None] = {}
        """The first distinct labels that were seen, each with the option that it stands for."""
        self._last: tuple[object, RowOptions] | None = None
        try:
            self.default = parse_options(next(csv.reader([choices], skipinitialspace=True))) if choices else None
        except (ValueError, csv.Error) as error:
            raise OptionError(f"Bad choices: {option('choices')} {error}. Write them with commas between.") from None

    def options(self, cell: object) -> RowOptions:
        """Read a cell's options. Raise a `ValueError` whose message follows the column's name."""
        if cell in (None, "", []) and self.default:
            return self.default
        if self._last is None or self._last[0] != cell:  # rows in a run share one copy
            self._last = cell, parse_options(cell)
        return self._last[1]

    def skips(self, value: object) -> bool:
        return self.named.get(spelling(value)) == "skip"

    def label(self, value: object, options: Sequence[str]) -> str | None:
        """Return the option that a label names, or None for a row without one. Raise a `ValueError` for any other."""
        if not (word := spelling(value)):
            return None
        text = self.named.get(word) or _text(unwrap(value))
        matches = [text] if text in options else [one for one in options if spelling(one) == spelling(text)]
        found = matches[0] if len(matches) == 1 else None
        if len(self.found) < _SHOWN:
            self.found.setdefault(str(value)[:80], found)
        if found or word == MINUS_ONE:  # public test splits hide their labels as -1
            return found
        shown = ", ".join(map(excerpt, options[:_SHOWN])) + ", ..." * (len(options) > _SHOWN)
        advice = f"If it stands for one, say so with {option('labels')}, as VALUE=OPTION or VALUE=skip"
        raise ValueError(f"must be one of the row's {self.field} ({shown}), found {excerpt(value)}. {advice}")


def keyed_option(cell: object, key: object) -> object:
    """Return the choice that a row's own keys give for an answer such as "B" or "2", or else the answer."""
    cell = parse_cell(cell, "[{")
    pairs: Iterable[tuple[object, object]] = ()
    if isinstance(cell, list):
        pairs = ((one.get("label", one.get("id")), one.get("text")) for one in cell if isinstance(one, Mapping))
    elif isinstance(cell, Mapping) and all(isinstance(to_python(cell.get(name)), list) for name in ("label", "text")):
        pairs = zip(cell["label"], cell["text"], strict=False)
    return next((text for name, text in pairs if text is not None and spelling(name) == spelling(key)), key)


def parse_options(cell: object) -> RowOptions:
    """Read a list of values, a list of objects with a value and a description, or a map from value to description."""
    if isinstance(cell := parse_cell(cell, "[{"), Mapping):
        lists = [entries for key in _VALUE_KEYS if isinstance(entries := to_python(cell.get(key)), list)]
        cell = lists[0] if lists else [{"value": key, "description": text} for key, text in cell.items()]
    if not isinstance(cell, list | tuple):
        raise ValueError(f'must be a list such as ["low", "high"], found {excerpt(cell)}')
    entries = [entry if isinstance(entry, Mapping) else {"value": entry} for entry in cell]
    values = tuple(_text(next((entry[key] for key in _VALUE_KEYS if key in entry), entry)) for entry in entries)
    check_options(values)
    descriptions = tuple(_text(entry.get("description")) for entry in entries)
    return values, descriptions if any(descriptions) else ()


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else as_text(value) or ""


def _parse_option_labels(text: str) -> dict[str, str]:
    named: dict[str, str] = {}
    for pair in re.split(r",(?=[^,=]*=)", text) if text.strip() else ():
        value, _, meaning = map(str.strip, pair.partition("="))
        if not meaning or spelling(value) in ("", *named):
            raise OptionError(
                f"Bad labels: {pair[:60]!r}. Write VALUE=OPTION or VALUE=skip, with commas between and each value "
                'once, as in "0=billing,1=delivery".'
            )
        named[spelling(value)] = meaning
    return named
