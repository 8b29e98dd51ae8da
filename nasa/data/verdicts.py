"""Reading a judge's saved answer from a cell: a label, a vote, or the text of its whole reply."""

import json

from nasa.core.replies import read_answer
from nasa.data.cells import to_python
from nasa.data.labels import TIE, Labels, spelling

_WORDS = {"yes": 0, "true": 0, "pass": 0, "correct": 0, "no": 1, "false": 1, "fail": 1, "incorrect": 1}
_SIDES = {"yes": 0, "no": 1}


def read_verdict(cell: object, labels: Labels) -> bool | None:
    """Return None where the judge gave no answer, or one that settles on neither side."""
    if isinstance(cell := to_python(cell), dict):
        cell = json.dumps(cell, ensure_ascii=False, default=str)
    if (cell := labels.vote(cell)) is TIE or not (word := spelling(cell)):
        return None
    is_scale = any(one.isdigit() and int(one) > 1 for one in labels.named if one.isascii())
    if is_scale and word in ("0", "1") and word not in labels.named:  # on a scale, 1 is no Yes
        return None
    if meaning := labels.exact_meaning(word):
        return None if meaning == "skip" else meaning == "yes"

    words = {text: side for text, side in _WORDS.items() if text not in labels.named}
    words |= {text.replace("_", " "): _SIDES[side] for text, side in labels.named.items() if side in _SIDES}
    said = (
        read_answer(cell, words, is_reasoning=False) if isinstance(cell, str) and any(map(str.isalpha, word)) else None
    )
    return None if said is None else said.label == 0
