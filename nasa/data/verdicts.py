"""Reading a judge's saved answer from a cell: a label, a vote, or the text of its whole reply."""

import json

from nasa.core.replies import read_answer
from nasa.data.labels import TIE, Labels, spelling

_WORDS = ("yes", "true", "pass", "correct", "no", "false", "fail", "incorrect")
"""The words that are looked for in a reply, beside those that the user named."""


def read_verdict(cell: object, labels: Labels) -> bool | None:
    """Return None where the judge gave no answer, or one that settles on neither side."""
    if isinstance(cell, dict):
        cell = json.dumps(cell, ensure_ascii=False, default=str)
    if (cell := labels.vote(cell)) is TIE:
        return None
    word = spelling(cell)
    is_scale = any(one.isdecimal() and int(one) > 1 for one in labels.named)
    if is_scale and word in ("0", "1") and word not in labels.named:  # on a scale, 1 is no Yes
        return None
    if meaning := labels.exact_meaning(word):
        return None if meaning == "skip" else meaning == "yes"
    if not isinstance(cell, str) or not any(map(str.isalpha, word)):
        return None

    known = (*_WORDS, *labels.named)
    words = {one.replace("_", " "): labels.meaning(one) == "no" for one in known if labels.meaning(one) != "skip"}
    said = read_answer(cell, words, is_reasoning=False)
    return said.label == 0 if said else None
