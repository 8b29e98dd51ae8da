"""When two short answers say the same thing."""

import re
import unicodedata
from collections.abc import Sequence
from fractions import Fraction

Words = tuple[str, ...]

UNITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
TEENS = ("ten", "eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen",
         "nineteen")  # fmt: skip
TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth",
            "eleventh", "twelfth")  # fmt: skip
OPPOSITES = {"yes": "no", "no": "yes", "true": "false", "false": "true"}

_NAMED = {
    **{word: value for value, word in enumerate(UNITS + TEENS)},
    **{word: value * 10 for value, word in enumerate(TENS, 2)},
    **{word: value for value, word in enumerate(ORDINALS, 1)},
}
_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_ARTICLE = re.compile(r"\b(?:an?|the)\s+(?=[\"'(]?\w)")
_ACCENT = re.compile("[\u0300-\u036f]")
_VULGAR = re.compile("(?<=[0-9])(?=[\u00bc-\u00be\u2150-\u215e])")
_MARKS = str.maketrans({"\u2212": "-", "\u2044": "/", "\u2019": "'"})
_INITIALS = re.compile(r"\b(?:[a-z]\.){2,}(?:[a-z]\b)?")
_POSSESSIVE = re.compile(r"(?<=\w)'s\b")
_FRACTION = re.compile(r"\\[dt]?frac\s*(?:\{([^{}]*)\}|(\w))\s*(?:\{([^{}]*)\}|(\w))")
_LAYOUT = re.compile(r"\\(?:left|right|text(?:bf)?|mbox|mathrm|mathbf|boxed|circ)(?![a-z])|\\[!,;]|\\?\$")
# Runs of digits too long to be a quantity are read as plain words, which also keeps `int` within its limit.
_TOKEN = re.compile(
    r"""(?P<sign>(?<![\w)}-])-)?
        (?P<number>[0-9]{1,30}/[1-9][0-9]{0,30}
          | (?:[0-9]{1,3}(?:,[0-9]{3}){1,10}(?![0-9]) | [0-9]{1,30})(?:\.[0-9]{1,30})?
          | (?<![\w.])\.[0-9]{1,30})
        (?!\.?[0-9]|(?<=0)s\b)(?:(?:st|nd|rd|th)\b)?
      | [^\W_]+ | [+<>]""",
    re.VERBOSE,
)


def is_correct(reply: str, references: Sequence[str]) -> bool:
    """Say whether a short reply gives one of the references.

    Case, accents, articles, punctuation and number formats are ignored. Only whole words match, so "12" is
    not found in "120", "12.5" or "-12". Against a yes/no reference, the reply's first yes or no decides.
    """
    said = words(reply)
    # "Vitamin A" ends in what looks like an article once the reply goes on.
    verbatim = _tokens(_plain(reply))
    for wanted in map(words, references):
        if len(wanted) == 1 and wanted[0] in OPPOSITES:
            verdicts = (word for word in said if word in (wanted[0], OPPOSITES[wanted[0]]))
            if next(verdicts, None) == wanted[0]:
                return True
        elif contains(said, wanted) or (len(wanted) > 1 and contains(verbatim, wanted)):
            return True
    return False


def words(answer: str) -> Words:
    """Reduce an answer to the words and numbers that carry its meaning."""
    text = _plain(answer)
    # An answer made only of symbols, such as "&", has nothing else to be known by.
    return _tokens(_ARTICLE.sub("", text)) or tuple(text.split())


def contains(whole: Words, part: Words) -> bool:
    """Say whether `part` is an unbroken run of `whole`. An empty part is in nothing."""
    if not part or part[0] not in whole:
        return False
    return any(whole[start : start + len(part)] == part for start in range(len(whole) - len(part) + 1))


def _plain(text: str) -> str:
    if not text.isascii():
        text = _ACCENT.sub("", unicodedata.normalize("NFKD", _VULGAR.sub(" ", text))).translate(_MARKS)
    text = text.casefold()
    if "\\" in text or "$" in text or "{" in text:
        text = _LAYOUT.sub("", text.replace("{,}", ","))
        text = _FRACTION.sub(lambda m: f" {m[1] or m[2]}/{m[3] or m[4]} ", text)
        text = re.sub(r"(?<![\w)}] )(?<![\w)}])- (?=[0-9]+/)", "-", text)
    if "." in text:
        text = _INITIALS.sub(lambda m: m[0].replace(".", "") + " ", text)
    if "'" in text:
        text = _POSSESSIVE.sub("", text).replace("'", "")
    return text.replace("&", " and ")


def _tokens(text: str) -> Words:
    """Split plain text into words, with each number in one spelling however it was written."""
    found: list[str | int | Fraction] = []
    previous = ""
    for match in _TOKEN.finditer(text):
        word, last = match[0], found[-1] if found else ""
        if match["number"]:
            digits = (match["sign"] or "") + match["number"].replace(",", "")
            found.append(Fraction(digits) if "." in digits or "/" in digits else int(digits))
        elif word in _SCALES and not isinstance(last, str) and -1e30 < last < 1e30:
            found[-1] = last * _SCALES[word]
        elif word in _NAMED and not isinstance(last, str) and _continues(previous, word):
            found[-1] = last + _NAMED[word]
        else:
            found.append(_NAMED.get(word, word))
        previous = word
    return tuple(map(str, found))


def _continues(previous: str, word: str) -> bool:
    """Say whether a number word adds to the one before it, as in "twenty-one" or "two hundred six"."""
    return previous in _SCALES or (previous in TENS and 0 < _NAMED[word] < 10)
