"""Reading the answer from the text of a judge's reply."""

import re
from collections.abc import Mapping
from typing import NamedTuple

THINK_START, THINK_END = "<think>", "</think>"
STEP_BY_STEP = "\nThink step by step, and end your reply with the answer."
"""The request that follows an item, for a model with no thinking mode."""
_MAX_READ = 20_000
_MARKS = r"(?:[^\w.,!?:;\n]|_|</?answer>|\\boxed|\\text\w*){0,16}"
_KEY = r"(?:answer|verdict|decision|judge?ment|label|result|grade|conclusion)"
_LEAD = r"(?:so|thus|therefore|hence|overall|finally|in (?:conclusion|short|summary))"
_STATES = rf"(?:(?:the|my) )?(?:(?P<final>final) |correct )?{_KEY}(?: to [^.:]{{1,80}}?)?{_MARKS}(?::|is\b:?|would be)"
_JSON_FIELD = re.compile(r"""["'](?P<key>[^"'\n]{1,40})["']\s*:\s*["']?(?P<value>[^"',{}\n]*)""")
_JSON_KEY = re.compile(rf"(?:final_?|is_)?(?:{_KEY}|pass|passed|correct)", re.IGNORECASE)
_SENTENCE = re.compile(r"(?:[^\n.!?。]|[.!?](?=\w))+")
_HEDGE = re.compile(
    r"n['\u2019]t\b|/|\b(?:not|never|cannot|n?or|if|unless|whether|might|may|maybe|could|wait|says?|said|claims?|thinks"
    r"|candidate|model|response|user|neither|either|both)\b",
    re.IGNORECASE,
)
"""A word that makes the label word at the end of its sentence something other than the judge's own answer."""


class Said(NamedTuple):
    label: int
    start: int
    """Where its word begins in the reply."""


def is_thinking(text: str) -> bool:
    return text.rfind(THINK_START) > text.rfind(THINK_END)


def read_answer(reply: str, words: Mapping[str, int], *, is_reasoning: bool) -> Said | None:
    """Return the label that a reply settles on. `words` maps each label word, in lower case, to its number.

    Only what follows a thinking block counts. Where a reply gives both labels, it has no answer, unless it ends by
    stating one, and either calls that final or `is_reasoning`.
    """
    if is_thinking(reply):
        return None
    text = reply.rpartition(THINK_END)[2]
    if len(text) > _MAX_READ:
        text = text[-_MAX_READ:].split("\n", 1)[-1]
    is_json = re.fullmatch(r"\s*(?:```\w*\s*)?\{.*\}\s*(?:```\s*)?", text, re.DOTALL)
    found = _in_json(text, words, is_whole=bool(is_json))
    if not (found or is_json):
        found = _in_prose(text, words, is_reasoning)
    if len({one and one.label for one in found}) != 1 or not (last := found[-1]):
        return None
    return Said(last.label, len(reply) - len(text) + last.start)


def _in_json(text: str, words: Mapping[str, int], *, is_whole: bool) -> list[Said | None]:
    """Return the values under the keys that name a verdict. Any other boolean may be about something else."""
    fields = list(_JSON_FIELD.finditer(text))
    if named := [field for field in fields if _JSON_KEY.fullmatch(field["key"])]:
        words = {"true": 0, "false": 1, **words}
    elif is_whole:
        words = {word: label for word, label in words.items() if word not in ("true", "false")}
        named = [field for field in fields if field["value"].strip().lower() in words]
    labels = (words.get(field["value"].strip().lower()) for field in named)
    return [None if one is None else Said(one, field.start("value")) for one, field in zip(labels, named, strict=True)]


def _in_prose(text: str, words: Mapping[str, int], is_reasoning: bool) -> list[Said | None]:
    word = rf"(?<![^\W_])(?P<word>{'|'.join(map(re.escape, sorted(words, key=len, reverse=True)))})(?![^\W_])"
    ends_clause = rf"(?={_MARKS}(?:$|[,:;]\s*(?!\s|wait|let|hmm)|\(|[-–—] |because|since))"  # noqa: RUF001
    statement = re.compile(
        rf"{_MARKS}(?P<lead>{_LEAD}[,:]?{_MARKS})?(?P<states>{_STATES}{_MARKS})?{word}{ends_clause}", re.IGNORECASE
    )
    sentences = [one for one in _SENTENCE.finditer(text) if re.search(r"[^\W_]", re.sub(r"</\w+>", "", one[0]))]
    found: list[Said | None] = []
    for number, sentence in enumerate(sentences, 1):
        is_last = number == len(sentences)
        if match := statement.match(sentence[0]):
            begins_line = text[max(sentence.start() - 1, 0)] == "\n"
            is_stated = match["states"] and (begins_line or match["lead"] or match["final"])
            if not (is_stated or is_last or number == 1):
                continue
        elif is_last:
            match = re.search(rf"{word}{_MARKS}$", sentence[0], re.IGNORECASE)
            is_list = len(re.findall(rf":\s*{word}", text, re.IGNORECASE)) > 1
            is_plain = match and (match["word"][0].isupper() or match["word"] in ("yes", "no"))
            if is_list or not is_plain or _HEDGE.search(sentence[0]):
                continue
        if match and (label := words.get(match["word"].lower())) is not None:
            settles = is_last and match.re is statement and (is_reasoning or match["final"])
            found = [*([] if settles else found), Said(label, sentence.start() + match.start("word"))]
    return found
