"""Comparing short answers, whatever their case, punctuation and way of writing numbers."""

import math
import re
import unicodedata
from collections.abc import Sequence
from fractions import Fraction

from text_to_num import alpha2digit

Words = tuple[str, ...]

OPPOSITES = {"yes": "no", "no": "yes", "true": "false", "false": "true"}

_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SCALE = "|".join(_SCALES)
_SCALE_SUFFIX = rf"(?:[\s-]*(?:{_SCALE})\b){{0,3}}"
# text2num is kept away from what it misreads: the scale in "2.5 million", plurals such as "millions", and a lone "o".
_WORD_RUN = re.compile(rf"[0-9]{_SCALE_SUFFIX}|(?P<run>(?:\b(?!o\b|\w+s\b)[a-z]+\b[ -]?)+)")
_COMMA_IN_NUMBER = re.compile(r"(?<=thousand),|(?<=illion),")
_ARTICLE = re.compile(r"\b(?:an?|the)\s+(?=[\"'(]?\w)")
_ACCENT = re.compile("[\u0300-\u036f]")
_BEFORE_FRACTION_SIGN = re.compile("(?<=[0-9])(?=[\u00bc-\u00be\u2150-\u215e])")
_ASCII_PUNCTUATION = str.maketrans({"\u2212": "-", "\u2044": "/", "\u2019": "'"})
_INITIALS = re.compile(r"\b(?:[a-z]\.){2,}(?:[a-z]\b)?")
_POSSESSIVE = re.compile(r"(?<=\w)'s\b")
_FRACTION = re.compile(r"\\[dt]?frac\s*(?:\{([^{}]*)\}|(\w))\s*(?:\{([^{}]*)\}|(\w))")
_LATEX_MARKUP = re.compile(r"\\(?:left|right|text(?:bf)?|mbox|mathrm|mathbf|boxed|circ)(?![a-z])|\\[!,;]|\\?\$")
# Runs of digits too long to be a quantity are read as plain words, which also keeps `int` within its limit.
_TOKEN = re.compile(
    r"""(?P<sign>(?<![\w)}-])-)?
        (?P<number>[0-9]{1,30}/[1-9][0-9]{0,30}
          | (?:[0-9]{1,3}(?:,[0-9]{3}){1,10}(?![0-9]) | [0-9]{1,30})(?:\.[0-9]{1,30})?
          | (?<![\w.])\.[0-9]{1,30})
        (?!\.?[0-9]|(?<=0)s\b)(?:(?:st|nd|rd|th)\b)?"""
    rf"(?P<scales>{_SCALE_SUFFIX}) | [^\W_]+ | [+<>]",
    re.VERBOSE,
)


def is_correct(reply: str, references: Sequence[str]) -> bool:
    """Return whether a short reply gives one of the references.

    Case, accents, articles, punctuation and number formats are ignored. Only whole words match, so "12" is
    not found in "120", "12.5" or "-12". Against a yes/no reference, the reply's first yes or no decides.
    """
    reply_words = words(reply)
    # "Vitamin A" ends in what looks like an article once the reply goes on.
    verbatim = _tokenize(_normalise_text(reply))
    for reference in map(words, references):
        if len(reference) == 1 and reference[0] in OPPOSITES:
            verdicts = (word for word in reply_words if word in (reference[0], OPPOSITES[reference[0]]))
            if next(verdicts, None) == reference[0]:
                return True
        elif contains(reply_words, reference) or (len(reference) > 1 and contains(verbatim, reference)):
            return True
    return False


def words(answer: str) -> Words:
    """Reduce an answer to the words and numbers that carry its meaning."""
    text = _normalise_text(answer)
    # An answer made only of symbols, such as "&", has nothing else to be known by.
    return _tokenize(_ARTICLE.sub("", text)) or tuple(text.split())


def contains(whole: Words, part: Words) -> bool:
    """Return whether `part` is an unbroken run of `whole`. An empty part is in nothing."""
    if not part or part[0] not in whole:
        return False
    return f" {' '.join(part)} " in f" {' '.join(whole)} "


def _normalise_text(text: str) -> str:
    text = unicodedata.normalize("NFKD", _BEFORE_FRACTION_SIGN.sub(" ", text))
    text = _ACCENT.sub("", text).translate(_ASCII_PUNCTUATION).casefold()
    if "\\" in text or "$" in text or "{" in text:
        text = _LATEX_MARKUP.sub("", text.replace("{,}", ","))
        text = _FRACTION.sub(lambda m: f" {m[1] or m[2]}/{m[3] or m[4]} ", text)
        text = re.sub(r"(?<![\w)}] )(?<![\w)}])- (?=[0-9]+/)", "-", text)
    text = _INITIALS.sub(lambda m: m[0].replace(".", "") + " ", text)
    return _POSSESSIVE.sub("", text).replace("'", "").replace("&", " and ")


def _tokenize(text: str) -> Words:
    """Split plain text into words, with each number in one spelling however it was written."""
    text = _COMMA_IN_NUMBER.sub("", text)
    text = _WORD_RUN.sub(lambda m: alpha2digit(m[0].replace("-", " "), "en", 0) if m["run"] else m[0], text)
    return tuple(_canonical_number(match) if match["number"] else match[0] for match in _TOKEN.finditer(text))


def _canonical_number(match: re.Match[str]) -> str:
    value = Fraction((match["sign"] or "") + match["number"].replace(",", ""))
    return str(value * math.prod(_SCALES[word] for word in re.findall(_SCALE, match["scales"])))
