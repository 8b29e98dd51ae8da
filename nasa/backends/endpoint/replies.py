"""What is kept of a server's reply: the likeliest tokens where the answer stands, or why there is no answer."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nasa.backends.base import Failure
from nasa.core.replies import THINK_END, THINK_START, read_answer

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
    tokens: tuple[tuple[str, float], ...] = ()
    """The likeliest tokens where the answer stands, from the highest down, each with its log-probability."""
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
    logprobs = body["choices"][0].get("logprobs") or {}
    if logprobs.get("content") and logprobs["content"][0].get("top_logprobs"):
        return Reply(*_ranked(logprobs["content"][0], count))
    token, value, top = ((logprobs.get(key) or [None])[0] for key in ("tokens", "token_logprobs", "top_logprobs"))
    return Reply(*_ranked({"token": token, "logprob": value, "top_logprobs": top}, count))


def whole_reply(body: Any, count: int, words: Sequence[str], *, reasons_aloud: bool) -> Reply:
    """Find the answer in a chat reply. With `reasons_aloud`, the model was asked to think step by step in it."""
    choice = body["choices"][0]
    message = choice["message"]
    content = message.get("content") or ""
    hidden = message.get("reasoning") or message.get("reasoning_content") or ""
    usage = body.get("usage") or {}
    counted = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
    has_thought = bool(hidden or counted or THINK_START in content or THINK_END in content)
    shared: dict[str, Any] = {
        "text": f"{hidden}\n\n{content}".strip() or None,
        "generated": int(usage.get("completion_tokens") or 0),
        "has_thought": has_thought,
    }

    labels = {word.lower(): number for number, word in enumerate(words)}
    said = read_answer(content, labels, is_reasoning=reasons_aloud)
    if choice.get("finish_reason") == "length":  # its last word is no conclusion, but a reply may begin with one
        start = re.match(r"\W*\w[^.,!:;\n]*(?=[.,!:;\n])", content)
        said = (
            read_answer(start[0], labels, is_reasoning=False) if start and not (reasons_aloud or has_thought) else None
        )
        said = said if said and not re.search(r"\w", content[: said.start]) else None
    if said is None:
        return Reply(failure="no_answer", **shared)

    entry = _entry_at(entries_of(body), content[said.start :].rstrip())
    is_word = content[said.start :].lower().startswith(words[said.label].lower())  # and no boolean of JSON
    tokens, last_ranked = _ranked(entry, count) if entry and is_word else ((), 0.0)
    if tokens:
        return Reply(tokens, last_ranked, **shared)
    return Reply(((words[said.label], 0.0),), is_spoken=True, **shared)


def entries_of(body: Any) -> list[Any]:
    """Return the log-probabilities of each token of a chat reply, if it has any."""
    return list((body["choices"][0].get("logprobs") or {}).get("content") or ())


def _entry_at(entries: Sequence[Mapping[str, Any]], tail: str) -> Mapping[str, Any] | None:
    """Return the entry of the token that begins the last part of a reply. The entries may cover the reasoning too."""
    pieces = [
        bytes(entry["bytes"]) if entry.get("bytes") else entry["token"].translate(_SPACE_MARKS).encode()
        for entry in entries
    ]
    start = b"".join(pieces).rfind(tail.encode())
    for entry, piece in zip(entries, pieces, strict=True) if start >= 0 else ():
        if start < len(piece):
            return None if piece[:start].strip() else entry
        start -= len(piece)
    return None


def _ranked(entry: Mapping[str, Any], count: int) -> tuple[tuple[tuple[str, float], ...], float]:
    """Return one position's tokens with the sampled one among them once, and the lowest of the others.

    vLLM lists the sampled token in place of the last of the likeliest, and LMDeploy leaves it out of the list.
    """
    top = entry.get("top_logprobs") or {}
    pairs = top.items() if isinstance(top, dict) else [(one["token"], one["logprob"]) for one in top]
    others = [(token.translate(_SPACE_MARKS), float(value)) for token, value in pairs if value is not None]
    sampled = []
    if others and entry.get("token") is not None and entry.get("logprob") is not None:
        token, value = entry["token"].translate(_SPACE_MARKS), float(entry["logprob"])
        same = [pair for pair in others if pair[0] == token]
        sampled = [min(same, key=lambda pair: abs(pair[1] - value)) if same else (token, value)]
        others = [pair for pair in others if pair is not sampled[0]]

    values = [value for _, value in others + sampled]
    if not all(value <= _ROUNDING for value in values) or sum(map(math.exp, values)) > _MAX_TOTAL:
        raise BadNumbersError
    others = sorted((pair for pair in others if pair[1] > _MASKED), key=lambda pair: -pair[1])[:count]
    tokens = sorted(others + [pair for pair in sampled if pair[1] > _MASKED], key=lambda pair: -pair[1])
    return tuple(tokens), others[-1][1] if others else 0
