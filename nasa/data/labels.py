"""Reading the values of a label column: as yes or no, or as one of the options of a choice or a score."""

import csv
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from itertools import filterfalse, permutations
from statistics import multimode
from typing import Literal

from nasa.core.errors import OptionError
from nasa.core.items import OPTIONS_FIELD, QuestionType, check_options
from nasa.core.text import option, printable
from nasa.data.cells import Texts, as_text, excerpt, get_cell, parse_cell, to_python, unwrap

Meaning = Literal["yes", "no", "skip"]
RowOptions = tuple[Texts, Texts]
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
_USUAL: dict[str, Meaning] = {**dict.fromkeys(_YES.split(), "yes"), **dict.fromkeys(_NO.split(), "no")}
_MAX_LENGTH = 200
_MAX_SHOWN_LENGTH = 80
_WHOLE_NUMBER = re.compile(r"\+?(-?\d+)(?:[.,]0+)?")
_GAP = re.compile(r"(?<=\w)[\s_-]+")
_MARKUP = re.compile(r"^(?:\[+|\*+)([\w -]+)(?:\]+|\*+)$")
_NEGATIVE = re.compile(r"(?:un|in|ir|non|not|no_|bad|poor|wrong|neg|halluc|down|error|b>)|i$")
"""The start of a spelling that is likelier to be the No of a pair."""
_EXPLAINED = re.compile(r"^(yes|no)[.,!:;].*", re.DOTALL)
_SIDE_PAIR = re.compile(r"\s*((?:[^=]|=(?![^=]*,))+?)\s*=\s*(yes|no|true|false|skip)\s*(?:,|$)", re.IGNORECASE)
_OPTION_PAIR = re.compile(r"([^,=]*)=\s*(.*?)\s*(?:,(?=[^,=]*=)|$)")
"""One pair of the option `labels`. A comma may stand in a value before yes or no, and else in an option."""
_VALUE_KEYS = ("value", "text", "content", "label", "name")
_SHOWN = 12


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

    def __init__(self, mapping: str | None = None) -> None:
        usage = (
            "VALUE=yes, VALUE=no or VALUE=skip, with commas between and each value once, as in "
            '"PASS=yes,FAIL=no,maybe=skip"'
        )
        pairs = _parse_labels(mapping, _SIDE_PAIR, usage)
        self.named = {word: _USUAL.get(side.lower(), "skip") for word, side in pairs.items()}
        self.exact_meaning = (_USUAL | self.named).get
        self.found: dict[str, str] = {}
        """The first distinct values that were seen, as they were typed, by their spelling."""

    def meaning(self, word: str) -> Meaning | None:
        """Return what a spelling means. A reply such as "No, it is not" means what it opens with."""
        return self.exact_meaning(word) or self.exact_meaning(_EXPLAINED.sub(r"\1", word))

    def names_one_of(self, words: Collection[str]) -> bool:
        """Return whether a column has few enough values to hold labels, and the user named one of them."""
        return len(words) <= MAX_VALUES and not self.named.keys().isdisjoint(words)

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

    def vote(self, cell: object, *, of_options: bool = False) -> object:
        """Return the label that most entries of a list give, or `TIE`. Any other cell is returned as it is."""
        if not isinstance(entries := parse_cell(cell), list | tuple):
            return cell
        entries = list(filter(spelling, entries))
        sides = [self.meaning(word) or word for word in map(spelling, entries)]
        if not of_options and (unknown := set(sides) - {"yes", "no", "skip"}):  # a vote needs a meaning to be counted
            return entries[sides.index(min(unknown))]
        match multimode(side for side in sides if side != "skip") or sides[:1]:
            case []:
                return None
            case [winner]:
                return entries[sides.index(winner)]
        return TIE

    def advice(self) -> str:
        """Show the flags that give every value a meaning. Return "" for values that do not look like labels."""
        found = self.found
        if not 2 <= len(found) <= MAX_VALUES or max(map(len, found.values())) > _MAX_SHOWN_LENGTH:
            return ""
        unknown = sorted(filterfalse(self.meaning, found), key=lambda word: bool(_NEGATIVE.match(word)))
        missing = [side for side in ("yes", "no") if side not in map(self.meaning, found)]
        if len(unknown) > max(len(missing), 1):
            return f"Say what each value means with {option('labels')}, as VALUE=yes, VALUE=no or VALUE=skip"
        advice = "Say what the values mean, where each may be yes, no or skip."
        for sides in permutations(missing or ("skip", "yes", "no"), len(unknown)):
            reading = dict(zip(unknown, sides, strict=True))
            flag = ",".join(f"{found.get(word, word)}={side}" for word, side in (self.named | reading).items())
            case = ", ".join(f'"{found[word]}" is {reading[word]}' for word in unknown)
            advice += f"\n  If {printable(case)}: {option('labels', flag)}"
        return advice

    def are_labels(self, words: Iterable[str], spare: int = 0) -> bool:
        """Return whether these spellings hold a Yes and a No, and at most `spare` distinct values of no meaning."""
        meanings = [self.meaning(word) for word in set(words)]
        return {"yes", "no"} <= set(meanings) and meanings.count(None) <= spare


def _parse_labels(text: str | None, pattern: re.Pattern[str], usage: str) -> dict[str, str]:
    """Return what the option `labels` says of each value, by its spelling."""
    named: dict[str, str] = {}
    while text and text.strip():
        pair = pattern.match(text)
        if not pair or not pair[2] or (word := spelling(pair[1])) in ("", *named):
            raise OptionError(f"Bad labels: {text[:60]!r}. Write {usage}.")
        named[word] = pair[2]
        text = text[pair.end() :]
    return named


class OptionReader:
    """The reader of one file's choices or levels. `choices` and `labels` are the flags of those names."""

    def __init__(self, type_: QuestionType, choices: str | None, labels: str | None) -> None:
        self.type = type_
        self.field = OPTIONS_FIELD[type_]
        usage = 'VALUE=OPTION or VALUE=skip, with commas between and each value once, as in "0=billing,1=delivery"'
        self.named = _parse_labels(labels, _OPTION_PAIR, usage)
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

    def label(self, value: object, options: Texts) -> str | None:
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
        shown = ", ".join(map(excerpt, options[:_SHOWN])) + (", ..." if options[_SHOWN:] else "")
        raise ValueError(
            f"must be one of the row's {self.field} ({shown}), found {excerpt(value)}. If it stands for one, say so "
            f"with {option('labels')}, as VALUE=OPTION or VALUE=skip"
        )


def keyed_option(cell: object, key: object) -> object:
    """Return the choice that a row's own keys give for an answer such as "B" or "2", or else the answer."""
    pairs: Iterable[tuple[object, object]] = ()
    match parse_cell(cell, "[{"):
        case [*entries]:
            pairs = ((one.get("label", one.get("id")), one.get("text")) for one in entries if isinstance(one, Mapping))
        case {"label": names, "text": texts} if all(isinstance(to_python(one), list) for one in (names, texts)):
            pairs = zip(names, texts, strict=False)
    return next((text for name, text in pairs if text is not None and spelling(name) == spelling(key)), key)


def parse_options(cell: object) -> RowOptions:
    """Read a list of values, a list of objects with a value and a description, or a map from value to description."""
    if isinstance(cell := parse_cell(cell, "[{"), Mapping):
        lists = [entries for key in _VALUE_KEYS if isinstance(entries := get_cell(cell, key), list)]
        cell = lists[0] if lists else [{"value": key, "description": cell[key]} for key in cell]
    if not isinstance(cell, list | tuple):
        raise ValueError(f'must be a list such as ["low", "high"], found {excerpt(cell)}')
    entries = [entry if isinstance(entry, Mapping) else {"value": entry} for entry in cell]
    values = tuple(_text(next((entry[key] for key in _VALUE_KEYS if key in entry), entry)) for entry in entries)
    check_options(values)
    descriptions = tuple(_text(entry.get("description")) for entry in entries)
    return values, descriptions if any(descriptions) else ()


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else as_text(value) or ""
