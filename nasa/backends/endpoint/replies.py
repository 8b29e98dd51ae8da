"""What is kept of a server's reply: the likeliest tokens where the answer stands, or why there is no answer."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

from nasa.backends.base import Failure
from nasa.core.replies import THINK_END, THINK_START, read_answer

Token = tuple[str, float]
"""A token's text and its log-probability."""
_MASKED = -9000
"""Servers write minus infinity as -9999, as null or as the lowest float."""
_ROUNDING = 1e-4
_MAX_TOTAL = 1.05
"""The most that probabilities may add up to. Rounding to bfloat16 takes them a little past 1."""
_SPACE_MARKS = str.maketrans("Ġ▁Ċ", "  \n")


class BadNumbersError(ValueError):
    """A reply's log-probabilities cannot be those of a distribution."""


@dataclass(frozen=True)
class Reply:
    tokens: tuple[Token, ...] = ()
    """The likeliest tokens where the answer stands, from the highest down."""
    last_ranked: float = 0
    """The lowest of those that is listed for its rank. The sampled token is listed whatever its rank."""
    is_spoken: bool = False
    """Whether only the text gave the answer. `tokens` then has that label word alone."""
    failure: Failure | None = None
    text: str | None = None
    """The reasoning, or what the server said when it refused."""
    generated: int = 0
    has_thought: bool = False
    """Whether the model used a thinking mode of its own."""

    @property
    def rest(self) -> float:
        """The log of the probability that is left for all other tokens together."""
        return math.log(max(1 - sum(math.exp(value) for _, value in self.tokens), 0) + _ROUNDING)

    @property
    def floor(self) -> float:
        """The highest log-probability that a token which is not listed can have."""
        return min(self.last_ranked, self.rest)

    @property
    def is_of_a_fold(self) -> bool:
        """Whether all tokens but a few tie far below those, as only a folded read-out's do."""
        values = [value for _, value in self.tokens]
        return len(values) > 4 and values[-4] == values[-1] < -20


def first_token(body: Any, count: int) -> Reply:
    """Read a completion or a chat completion. Servers give either of the two shapes of `logprobs` for a completion."""
    match logprobs := body["choices"][0].get("logprobs") or {}:
        case {"content": [{"top_logprobs": top} as entry, *_]} if top:
            return _ranked(entry, count)
    token, value, top = ((logprobs.get(key) or [None])[0] for key in ("tokens", "token_logprobs", "top_logprobs"))
    return _ranked({"token": token, "logprob": value, "top_logprobs": top}, count)


def whole_reply(body: Any, count: int, words: Sequence[str], *, reasons_aloud: bool) -> Reply:
    """Find the answer in a chat reply. With `reasons_aloud`, the model was asked to think step by step in it."""
    choice = body["choices"][0]
    message = choice["message"]
    content = message.get("content") or ""
    hidden = message.get("reasoning") or message.get("reasoning_content") or ""
    usage = body.get("usage") or {}
    counted = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
    has_thought = bool(hidden or counted or THINK_START in content or THINK_END in content)
    text = f"{hidden}\n\n{content}".strip() or None
    reply = Reply(text=text, generated=int(usage.get("completion_tokens") or 0), has_thought=has_thought)

    readable = content
    if was_cut := choice.get("finish_reason") == "length":  # its last word is no conclusion, but its first may be one
        start = re.match(r"\W*\w[^.,!:;\n]*(?=[.,!:;\n])", content)
        readable = start[0] if start and not (reasons_aloud or has_thought) else ""
    labels = {word.lower(): number for number, word in enumerate(words)}
    said = read_answer(readable, labels, is_reasoning=reasons_aloud)
    if said is None or (was_cut and re.search(r"\w", content[: said.start])):
        return replace(reply, failure="no_answer")

    word = words[said.label]
    tail = content[said.start :].rstrip()
    is_word = tail.lower().startswith(word.lower())  # and no boolean of JSON
    ranked = _ranked(_entry_at(entries_of(body), tail) if is_word else {}, count)
    if ranked.tokens:
        return replace(reply, tokens=ranked.tokens, last_ranked=ranked.last_ranked)
    return replace(reply, tokens=((word, 0.0),), is_spoken=True)


def entries_of(body: Any) -> list[Any]:
    """Return the log-probabilities of each token of a chat reply, if it has any."""
    match body:
        case {"choices": [{"logprobs": {"content": [*entries]}}, *_]}:
            return entries
    return []


def _entry_at(entries: Sequence[Any], tail: str) -> Any:
    """Return the entry of the token that begins the last part of a reply. The entries may cover the reasoning too."""
    pieces = [bytes(entry.get("bytes") or entry["token"].translate(_SPACE_MARKS).encode()) for entry in entries]
    start = b"".join(pieces).rfind(tail.encode())
    for entry, piece in zip(entries, pieces, strict=True):
        if 0 <= start < len(piece) and not piece[:start].strip():
            return entry
        start -= len(piece)
    return {}


def _ranked(entry: Mapping[str, Any], count: int) -> Reply:
    """Return one position's tokens, with the sampled one among them once.

    vLLM lists the sampled token in place of the last of the likeliest, and LMDeploy leaves it out of the list.
    """
    top = entry.get("top_logprobs") or {}
    others = _tokens(top.items() if isinstance(top, dict) else map(itemgetter("token", "logprob"), top))
    if sampled := others and _tokens([(entry.get("token"), entry.get("logprob"))]):
        [(text, value)] = sampled
        if same := [token for token in others if token[0] == text]:
            sampled = [min(same, key=lambda token: abs(token[1] - value))]
            others.remove(sampled[0])

    values = [value for _, value in others + sampled]
    if not all(value <= _ROUNDING for value in values) or sum(map(math.exp, values)) > _MAX_TOTAL:
        raise BadNumbersError
    others = _likeliest_first(others)[:count]
    return Reply(tuple(_likeliest_first(others + sampled)), others[-1][1] if others else 0)


def _tokens(pairs: Iterable[Any]) -> list[Token]:
    return [(text.translate(_SPACE_MARKS), float(value)) for text, value in pairs if None not in (text, value)]


def _likeliest_first(tokens: list[Token]) -> list[Token]:
    return sorted((token for token in tokens if token[1] > _MASKED), key=itemgetter(1), reverse=True)
