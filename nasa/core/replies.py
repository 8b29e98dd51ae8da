"""Reading the answer from the text of a judge's reply."""

import re
from collections.abc import Mapping
from typing import NamedTuple

THINK_START, THINK_END = "<think>", "</think>"
STEP_BY_STEP = "\nThink step by step, and end your reply with the answer."
"""The request that follows an item, for a model with no thinking mode."""
_MAX_READ = 20_000
_MARKS = r"[\s*_`\"'“”\[\](){}$#>]"
_VERDICT_KEY = r"(?:final[ _]?)?(?:answer|verdict|decision|judge?ment|label|result|grade)"
_NOT_SETTLED = re.compile(rf"(?:\bnot|n't|\bor|\bnor|\band|/){_MARKS}{{0,8}}$", re.IGNORECASE)


class Said(NamedTuple):
    label: int
    start: int
    """Where its word begins in the reply."""


def is_thinking(text: str) -> bool:
    return text.rfind(THINK_START) > text.rfind(THINK_END)


def read_answer(reply: str, words: Mapping[str, int], *, may_open: bool) -> Said | None:
    """Return the label that a reply settles on. `words` maps each label word, in lower case, to its number.

    Only what follows a thinking block counts. The answer is a JSON value or a stated one, or else the last word. If it
    `may_open` the reply, as one that is no reasoning, it is also the first word. Readings that disagree give none.
    """
    if is_thinking(reply):
        return None
    start = max(reply.rfind(THINK_END) + len(THINK_END) if THINK_END in reply else 0, len(reply) - _MAX_READ)
    text = reply[start:]

    def last(before: str, after: str, known: Mapping[str, int] = words) -> Said | None:
        word = "|".join(map(re.escape, sorted(known, key=len, reverse=True)))
        matches = list(re.finditer(rf"{before}(?<![^\W_])(?P<word>{word})(?![^\W_]){after}", text, re.IGNORECASE))
        label = known.get(matches[-1]["word"].lower()) if matches else None
        if label is None or _NOT_SETTLED.search(text[max((at := matches[-1].start("word")) - 16, 0) : at]):
            return None
        return Said(label, start + at)

    in_json = {"true": 0, "false": 1, **words}
    if said := last(rf'"{_VERDICT_KEY}"\s*:\s*"?', r'"?\s*[,}]', in_json):
        return said
    if re.fullmatch(r"\s*(?:```\w*\s*)?\{.*\}\s*(?:```\s*)?", text, re.DOTALL):
        values = re.findall(r'"\s*:\s*"?([^",{}]*?)"?\s*[,}]', text)
        is_plain = sum(value.lower() in in_json for value in values) == 1
        return last(r'"\s*:\s*"?', r'"?\s*[,}]', in_json) if is_plain else None

    ends_clause = rf"(?={_MARKS}{{0,8}}(?:[.,!:;—\n]|- |$))"
    stated = last(rf"(?:\b{_VERDICT_KEY}{_MARKS}{{0,8}}(?:is\b:?|:)|\\boxed\{{(?:\\text)?){_MARKS}{{0,8}}", ends_clause)
    closing = last("", rf"(?:{_MARKS}|[.!。]|</\w+>){{0,16}}$")
    if closing and not may_open:
        return closing
    opening = last(rf"^{_MARKS}{{0,8}}", ends_clause) if may_open and not (stated or start > _MAX_READ) else None
    found = [one for one in (closing, stated, opening) if one]
    return found[-1] if len({one.label for one in found}) == 1 else None
