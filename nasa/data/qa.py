"""Turning each QA row into a Yes item with its right answer and a No item with a wrong one.

The wrong answer is another choice, the opposite of a yes or no, a nearby number, or a similar answer of another row.
"""

import math
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property, lru_cache
from itertools import pairwise, product

from text_to_num import text2num

from nasa.core.errors import DataError
from nasa.core.items import Item, normalise
from nasa.data.answers import OPPOSITES, Words, contains, words
from nasa.data.rows import QARow
from nasa.data.stable_random import StableRandom

_CHOICE_LABEL = re.compile(r"\(?([A-Za-z]|[0-9]{1,2})[).]?")
_YES_OR_NO = re.compile(r"\W*(yes|no|true|false)\W*", re.IGNORECASE | re.ASCII)
_CATCH_ALL = re.compile(r"\b(?:all|none|both|neither) of (?:the above|these)\b", re.IGNORECASE)
# A question with more answers than this is a shared stem, such as "Who is this?", and not one question.
_MAX_ANSWERS = 8
_MONTH = (
    r"\b(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b"
)
_DATE = re.compile(_MONTH + r"|[0-9]{4}-[0-9]{2}-[0-9]{2}|[0-9]{1,2}/[0-9]{1,2}/[0-9]{4}", re.IGNORECASE)
_NOT_A_NAME = re.compile(_MONTH + r"|\\[a-z]+|\b(?:[a-z]+day|bce?|ad|ce|usd?|[ap]m)\b", re.IGNORECASE)
_NUMBER = re.compile(r"(?:[0-9]{1,3}(?:(?:,\\!|,|\{,\})[0-9]{3})+(?![0-9])|[0-9]+)(?:\.[0-9]+)?|(?<![\w.])\.[0-9]+")
_BARE_FRACTION = re.compile(r"(\\[dt]?frac\s*)([0-9])\s*([0-9])")
_ASKS_YEAR = re.compile(r"\b(?:wh(?:at|ich) year|the year|^when|when (?:was|did|were))\b", re.IGNORECASE)
_AT_LEAST = re.compile(r"\b(?:more than|greater than|over|above|at least|after)\b", re.IGNORECASE)
_AT_MOST = re.compile(r"\b(?:less than|fewer than|under|below|at most|up to|before)\b", re.IGNORECASE)
_ORDINAL = re.compile(r"(?:st|nd|rd|th)\b", re.IGNORECASE)
_UNIT = re.compile(r"(?<=[0-9])(?:(?i:st|nd|rd|th)| ?[kMGT](?:W|B|Hz|J|Pa))\b")
_UNITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_TEENS = ("ten", "eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen")
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth",
             "eleventh", "twelfth")  # fmt: skip
_WORD_SERIES = (_UNITS[2:] + _TEENS[:3], _UNITS[:4], _TEENS, _TENS, _ORDINALS)
_MAX_QUANTITY_LENGTH = 300
_RECENT_YEAR = 2020
_CUE = re.compile(
    r"\b(?:(who|whom|whose|where)\b"
    r"|(?:what|which)\s+(?:(?:is|was|are|were|the|an?|name|type|kind|sort|of|other|famous)\s+)*(\w+))"
)
_DRAWS_PER_BUCKET = 6
_NEAREST = 8


def qa_to_items(rows: Sequence[QARow], pool: Iterable[QARow] = ()) -> Iterator[list[Item]]:
    """Yield the items of each row: a Yes and a No or, for a row that is read as a choice, that choice with its label.

    `pool` holds further rows to take wrong answers from. An answer that is the letter or index of a choice stands for
    that choice's text. Raise DataError if a row has no usable answer, or if no wrong answer exists for it.
    """
    resolved = _resolve_choices([*rows, *pool])
    wrong_answers = _WrongAnswerFinder(list(filter(None, resolved)))
    for number, (given, row) in enumerate(zip(rows, resolved, strict=False), 1):
        where = f"Row {number} (id {given.item.id!r})"
        is_choice = given.item.form != "predicate"
        if row is None or (is_choice and row.answer not in row.choices):
            raise DataError(
                f"{where} has the answer {given.answer[:60]!r}, which is not the text, the letter or the index of one "
                "of its choices."
            )
        if is_choice:
            yield [replace(row.item, label=row.answer)]
        elif (wrong := row.wrong_answer or wrong_answers.find(row)) is None:
            raise DataError(
                f"{where} has no wrong answer to set against {row.answer!r}. Give it choices, or add rows with other "
                "answers of the same kind."
            )
        else:
            yield [_item(row, row.answer, "yes"), _item(row, wrong, "no")]


def _item(row: QARow, candidate: str, verdict: str) -> Item:
    return replace(
        row.item,
        candidate=candidate,
        label=verdict == "yes",
        id=f"{row.item.id}:{verdict}",
        references=(row.answer, *row.aliases),
        fields=tuple((name, candidate if name == "candidate" else text) for name, text in row.item.fields),
    )


def _resolve_choices(rows: Sequence[QARow]) -> list[QARow | None]:
    """Replace each letter or index with the choice it names. A row that names none becomes None.

    One row cannot say whether "2" is the choice "2", the second or the third, so the rows decide together. Indexes
    count from 0, unless no row has a 0 and some row is one past its last choice.
    """
    with_choices = [row for row in rows if row.choices]
    unmatched = [row for row in with_choices if not _matching_choice(row)]
    indexes = [(row, int(label)) for row in unmatched if (label := _choice_label(row)).isdigit()]
    from_one = all(index for _, index in indexes) and any(index == len(row.choices) for row, index in indexes)
    labels_win = all(map(_choice_label, with_choices)) and 2 * len(unmatched) > len(with_choices)

    def resolve(row: QARow) -> QARow | None:
        if not labels_win and (choice := _matching_choice(row)):
            return replace(row, answer=choice)
        if not (label := _choice_label(row)):
            return row
        index = int(label) - from_one if label.isdigit() else ord(label.lower()) - ord("a")
        return replace(row, answer=row.choices[index]) if 0 <= index < len(row.choices) else None

    return [resolve(row) if row.choices else row for row in rows]


def _choice_label(row: QARow) -> str:
    match = _CHOICE_LABEL.fullmatch(row.answer)
    return match[1] if match else ""


def _matching_choice(row: QARow) -> str | None:
    """Return the choice whose text is the answer, or None."""
    if row.answer in row.choices:
        return row.answer
    answer = normalise(row.answer)
    return next((choice for choice in row.choices if normalise(choice) == answer), None)


class _WrongAnswerFinder:
    """A search for wrong answers, which draws on a fixed set of rows."""

    def __init__(self, rows: Sequence[QARow]) -> None:
        self._rows = rows
        self._words = lru_cache(maxsize=2**14)(words)
        self._spellings = cache(lambda texts: set(map(normalise, texts)))
        # A question asked twice may have two right answers, and neither is wrong for the other row.
        self._answers: dict[object, set[Words]] = defaultdict(set)
        for row in rows:
            if not row.choices:
                self._answers[_question_key(row.item)].add(self._words(row.answer))

    def find(self, row: QARow) -> str | None:
        texts = (row.answer, *row.aliases)
        right = set(map(self._words, texts))
        if not row.choices and len(also_right := self._answers[_question_key(row.item)]) <= _MAX_ANSWERS:
            right |= also_right
        spellings = set(map(normalise, texts))
        for wrong in self._candidates(row, right):
            meaning = self._words(wrong)
            if meaning and meaning not in right and normalise(wrong) not in spellings:
                return wrong
        return None

    def _candidates(self, row: QARow, right: set[Words]) -> Iterator[str]:
        answer = row.answer
        rng = StableRandom(row.item.question, answer)
        # Right choices tend to be the longest, so the wrong one is the closest in length.
        yield from sorted(
            rng.shuffled(choice for choice in row.choices if choice != answer),
            key=lambda choice: (bool(_CATCH_ALL.search(choice)), abs(len(choice) - len(answer))),
        )
        if verdict := _YES_OR_NO.fullmatch(answer):
            yield answer.replace(verdict[1], _match_case(verdict[1], OPPOSITES[verdict[1].lower()]))
            return
        if not is_quantity(answer):
            yield from _nearby_compound_numbers(answer, rng)
            yield from self._from_other_rows(row, right, rng)
        yield from nearby_answers(answer, row.item.question, rng)

    def _from_other_rows(self, row: QARow, right: set[Words], rng: StableRandom) -> Iterator[str]:
        """Yield other rows' answers, but none that may be this one by another name, like a surname alone."""
        answer_words = self._words(row.answer)
        spelling = normalise(row.answer)
        for other in self._pool.similar_to(row, rng):
            other_words = self._words(other.answer)
            overlaps = contains(answer_words, other_words) or any(contains(other_words, one) for one in right)
            if not overlaps and spelling not in self._spellings(other.aliases):
                yield other.answer

    @cached_property
    def _pool(self) -> "_AnswerPool":
        return _AnswerPool(
            row for row in self._rows if not (_YES_OR_NO.fullmatch(row.answer) or is_quantity(row.answer))
        )


def _question_key(item: Item) -> object:
    return normalise(item.question), item.context


class _AnswerPool:
    """Rows bucketed by the kind of their answer and sorted by its length, so that a search takes no scan."""

    def __init__(self, rows: Iterable[QARow]) -> None:
        self._buckets: dict[object, list[QARow]] = defaultdict(list)
        # A common answer stays common here. If it were wrong less often than right, it would signal Yes.
        ordered = sorted(rows, key=lambda row: (len(row.answer), row.answer, row.item.question))
        for row in ordered:
            for key in _bucket_keys(row):
                self._buckets[key].append(row)
        self._distinct = list({row.answer: row for row in ordered}.values())

    def similar_to(self, row: QARow, rng: StableRandom) -> Iterator[QARow]:
        """Yield rows whose answers have the same kind and length first, and then less and less similar ones."""
        length = len(row.answer)
        for key in _bucket_keys(row):
            bucket = self._buckets[key]
            slack = 1 + length // 12
            low = bisect_left(bucket, length - slack, key=_length)
            high = bisect_right(bucket, length + slack, key=_length)
            for _ in range(min(_DRAWS_PER_BUCKET, 2 * (high - low) - 1)):
                yield bucket[rng.between(low, high - 1)]
        middle = bisect_left(self._distinct, length, key=_length)
        # The steps grow after the nearest answers, so that a row which most answers overlap does not try them all.
        distance = 0
        while distance < len(self._distinct):
            indexes = (middle + distance, middle - distance - 1)
            yield from (self._distinct[index] for index in indexes if 0 <= index < len(self._distinct))
            distance += 1 + distance // _NEAREST
        yield from self._distinct[:1] + self._distinct[-1:]


def _length(row: QARow) -> int:
    return len(row.answer)


def _bucket_keys(row: QARow) -> list[object]:
    """List an answer's kinds, narrowest first: what was asked for ("who", "city") and how it is written."""
    answer = row.answer
    form = (answer.isupper(), answer.islower(), answer.endswith("."), answer[0].isalnum(), "\\" in answer)
    size = min(len(answer.split()), 5)
    match = _CUE.search(row.item.question.lower())
    cue = match and (match[1] or match[2])
    return [(form, size, cue, row.item.domain), (form, cue), (form, size), (form,)]


def is_quantity(answer: str) -> bool:
    """Tell a number, date, measure or formula from text or a name that holds digits, like "Apollo 11"."""
    if _spelled_series(answer):
        return True
    if len(answer) > _MAX_QUANTITY_LENGTH or not _NUMBER.search(answer):
        return False
    if "\\" in answer:
        return True
    others = re.findall(r"[^\W\d_]{2,}", _NOT_A_NAME.sub("", _UNIT.sub("", answer)))
    leads = any(_NUMBER.search(word) for word in answer.split()[:3])
    return (leads or len(others) <= 4) and all(word.islower() for word in others)


def nearby_answers(answer: str, question: str, rng: StableRandom) -> Iterator[str]:
    """Yield copies of the answer with one number changed, those that look most like it first."""
    if series := _spelled_series(answer):
        first = answer.split()[0].rstrip(".")
        yield from (answer.replace(first, word, 1) for word in _nearby_words(first, series, rng))
        return
    if len(answer) > _MAX_QUANTITY_LENGTH:
        return

    # \frac59 holds two numbers, so it gets braces while it is worked on.
    text = _BARE_FRACTION.sub(r"\1{\2}{\3}", answer)
    numbers = list(map(_Number, _NUMBER.finditer(text)))
    dated = bool(_DATE.search(text))
    targets = rng.shuffled(numbers)
    targets.sort(key=lambda number: (number.before.endswith(("^", "^{")), dated and len(number.text) != 4))
    for strict, number in product((True, False), targets):
        for value in _nearby_values(number, _is_year(number, question, dated), strict, rng):
            if _is_possible(number, value, dated) and (not strict or _looks_natural(number, value, numbers)):
                changed = _replace_number(number, value)
                yield changed if text == answer else re.sub(r"(frac\s*)\{([0-9])\}\{([0-9])\}", r"\1\2\3", changed)


def _nearby_compound_numbers(answer: str, rng: StableRandom) -> Iterator[str]:
    """Yield copies of a number of several words, such as "two thousand five hundred", with one word changed."""
    number_words = list(re.finditer(r"[A-Za-z]+", answer))
    try:
        text2num(answer.lower().rstrip("."), "en")
    except ValueError:
        return
    for word, series in product(reversed(number_words), (_UNITS[1:], _TEENS, _TENS)):
        if len(number_words) > 1 and word[0].lower() in series:
            for other in _nearby_words(word[0], series, rng):
                yield answer[: word.start()] + other + answer[word.end() :]


def _spelled_series(answer: str) -> tuple[str, ...]:
    """Find the number words that could replace the first word of "Seven" or "ten episodes"."""
    first, _, rest = answer.strip().rstrip(".").partition(" ")
    if rest and (not rest.islower() or " " in rest or first.lower() == "one"):
        return ()
    return next((series for series in _WORD_SERIES if first.lower() in series), ())


def _nearby_words(word: str, series: tuple[str, ...], rng: StableRandom) -> list[str]:
    """List the other words of a series in the case of `word`, starting with those within two steps of it."""
    index = series.index(word.lower())
    others = rng.shuffled(other for other in range(len(series)) if other != index)
    others.sort(key=lambda other: abs(other - index) > 2)
    return [_match_case(word, series[other]) for other in others]


def _match_case(example: str, word: str) -> str:
    """Give a lower-case word the capitals of another."""
    return word.upper() if example.isupper() else word.capitalize() if example[0].isupper() else word


class _Number:
    """A number within an answer. Its `value` is in units of its last digit: 18.90 is 1890."""

    def __init__(self, match: re.Match[str]) -> None:
        self.before = match.string[: match.start()]
        self.text = match[0]
        self.after = match.string[match.end() :]
        self.value = int(re.sub(r"[^0-9]", "", self.text))
        self.decimals = len(self.text.partition(".")[2])
        self.is_decade = self.after.startswith(("s", "'s"))


def _is_year(number: _Number, question: str, dated: bool) -> bool:
    if not (re.fullmatch(r"[0-9]{4}", number.text) and 1000 <= number.value <= 2100):
        return False
    return dated or number.is_decade or bool(number.value % 50 or _ASKS_YEAR.search(question))


def _nearby_values(number: _Number, is_year: bool, strict: bool, rng: StableRandom) -> Iterator[int]:
    """Yield values near a number. Strict ones are as long and as round as it is.

    Right answers are round or even far more often than chance, so 70,001 beside 70,000 would be no test.
    """
    value = number.value
    zeros, _ = _roundness(value)
    step = (10 if number.is_decade else 1) if is_year else 10**zeros
    core = value // step
    if strict and not is_year and core >= 10:
        step *= 10 if core % 5 == 0 else 2
    if not strict and core == 1:
        step = max(step // 10, 1)
    if core >= 1000 and not 1000 <= value <= 2100:
        # A change in the last digit of a long number would pass for rounding.
        step *= 10 ** (len(str(core)) - 3)
    max_steps = 6 if is_year else 3 if strict else 12
    for offset in rng.shuffled([*range(-max_steps, 0), *range(1, max_steps + 1)]):
        near = value + offset * step
        if near <= 0 or (is_year and near > max(value, _RECENT_YEAR) + (0 if strict else max_steps)):
            continue
        as_round = is_year or _roundness(near) == _roundness(value)
        if not strict or (as_round and len(str(near)) == len(str(value))):
            yield near


def _roundness(value: int) -> tuple[int, bool]:
    """Return the number of zeros at the end, and whether the digits before them are a round five, as in 250."""
    core = str(value).rstrip("0") or "0"
    return len(str(value)) - len(core), len(core) > 1 and core.endswith("5")


def _is_possible(number: _Number, value: int, dated: bool) -> bool:
    """Refuse values that cannot be, such as 32 May, and those that leave the answer true."""
    old = number.value
    base = re.match(r"_\{?([2-9])\b", number.after)
    return not (
        number.before.endswith(("_", "_{"))
        or (base and max(str(value)) >= base[1])
        or (dated and old <= 31 and value > (12 if old <= 12 else 28))
        or (re.match(r"\s*(?:\\?%|per ?cent)", number.after) and old <= 100 * 10**number.decimals < value)
        or (re.match(r":[0-9]{2}\b", number.after) and value > (12 if old <= 12 else 23))
        or (re.search(r"[0-9]:$", number.before) and old < 60 <= value)
        or (_AT_LEAST if value < old else _AT_MOST).search(number.before)
    )


def _looks_natural(number: _Number, value: int, numbers: list[_Number]) -> bool:
    """Refuse what nobody would write: 2/4, the root of 9, "1 years", "1x", a range that runs backwards."""
    is_factor = re.match(r" ?(?!(?:st|nd|rd|th)\b)[a-z]|\s*\\(?:sqrt|pi)", number.after)
    if value == 1 and (is_factor or "^" in number.before[-2:]):
        return False
    if re.search(r"sqrt\{?$", number.before) and (value == 1 or any(value % (n * n) == 0 for n in range(2, 14))):
        return False
    for left, right in pairwise(numbers):
        if number not in (left, right):
            continue
        first, second = (value, right.value) if number is left else (left.value, value)
        if (left.value < right.value) != (first < second) or first == second:
            return False
        between = right.before.removeprefix(left.before + left.text)
        divides = between.endswith(("/", "}{")) or between in ("{", "}")
        if divides and (second == 1 or math.gcd(first, second) > math.gcd(left.value, right.value)):
            return False
    return True


def _replace_number(number: _Number, value: int) -> str:
    """Write a value where the number stood, with its decimals, separators, padding and ending."""
    old = number.text
    after = number.after
    whole, part = divmod(value, 10**number.decimals)
    separator = re.search(r"[^0-9.]+", old)
    new = f"{whole:,}".replace(",", separator[0]) if separator else str(whole)
    if old.startswith("."):
        new = new.lstrip("0")
    elif old.startswith("0"):
        new = new.zfill(len(old.partition(".")[0]))
    if "." in old:
        new += f".{part:0{number.decimals}}"
    if ending := _ORDINAL.match(after):
        suffix = "th" if value % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(value % 10, "th")
        after = _match_case(ending[0], suffix) + after[2:]
    elif old == "1" and re.fullmatch(r" [a-z]{2,}[^\Wshy]", after):
        after += "s"
    return number.before + new + after
