"""The form of request that a server takes, which is found by giving way to what it refuses."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from nasa.backends.endpoint.replies import Reply, first_token, whole_reply
from nasa.core.errors import PromptError
from nasa.delta.manifest import EndpointApi

Query = Mapping[str, Any]
"""The part of a request that holds the prompt: `prompt`, or `messages` with any `chat_template_kwargs`."""
OUT_OF_TOKENS = "output limit was reached"
"""What OpenAI's reasoning models answer, with a 400, when the limit leaves no room for a reply."""
LEAST_LENGTH = 16
"""A limit that those models take."""
_PLAIN_REPLY_TOKENS = 256
_TEMPLATE_ARGUMENTS = "chat_template_kwargs"
_NO_THINKING = {"reasoning_effort": "none", _TEMPLATE_ARGUMENTS: {"enable_thinking": False}}
_THINKING = {"reasoning_effort": "medium", _TEMPLATE_ARGUMENTS: {"enable_thinking": True, "thinking": True}}
_NEUTRAL_SAMPLING = {"temperature": 1, "top_p": 1}
"""These leave the distribution as it is, on a server that reports log-probabilities after its sampling settings."""
_TOP_COUNTS = (20, 10, 5)


@dataclass
class Dialect:
    model: str
    api: EndpointApi
    top: int
    """How many of the likeliest tokens are asked for. It is 0 for a server that gives none."""
    extras: dict[str, Any]
    length: int = 1
    length_parameter: str = "max_tokens"
    words: Sequence[str] = ()
    """The label words, where they are looked for in the whole reply. Without them its first token is read."""
    reasons_aloud: bool = False
    """Whether the model has no thinking mode, and is asked to think step by step."""

    @classmethod
    def for_first_token(cls, model: str, query: Query, top: int) -> Self:
        api: EndpointApi = "chat" if "messages" in query else "completions"
        return cls(model, api, top, (_NO_THINKING if api == "chat" else {}) | _NEUTRAL_SAMPLING)

    def for_whole_reply(self, top: int, reason: int | None) -> "Dialect":
        extras = (_THINKING if reason else _NO_THINKING) | {"temperature": 0}
        return Dialect(self.model, "chat", top, extras, reason or _PLAIN_REPLY_TOKENS, words=("Yes", "No"))

    def body(self, query: Query) -> dict[str, Any]:
        logprobs = {"logprobs": True, "top_logprobs": self.top} if self.api == "chat" else {"logprobs": self.top}
        body = {"model": self.model, self.length_parameter: self.length, **(logprobs if self.top else {})}
        body |= self.extras | dict(query)
        if _TEMPLATE_ARGUMENTS in query:
            if _TEMPLATE_ARGUMENTS not in self.extras:
                raise PromptError(f"The template has chat_arguments, which the endpoint of {self.model} refuses.")
            body[_TEMPLATE_ARGUMENTS] = self.extras[_TEMPLATE_ARGUMENTS] | query[_TEMPLATE_ARGUMENTS]
        return body

    def read(self, body: Any) -> Reply:
        if self.words:
            return whole_reply(body, self.top, self.words, reasons_aloud=self.reasons_aloud)
        return first_token(body, self.top)

    def give_way(self, refusal: str) -> bool:
        """Make the request plainer if possible. A parameter that the refusal names goes first, then the rarest."""
        blames_logprobs = self.top and re.search("(?i)log_?prob", refusal)
        if not (blames_logprobs or refusal.startswith(("answered 400", "answered 422"))):
            return False
        counts = (*_TOP_COUNTS, 0) if self.words else _TOP_COUNTS
        fewer = [count for count in counts if count < self.top]
        suspects = [name for name in self.extras if name in refusal]
        if not blames_logprobs:
            suspects += [name for name in _NO_THINKING if name in self.extras]

        if "max_completion_tokens" in refusal and self.length_parameter == "max_tokens":
            self.length_parameter = "max_completion_tokens"
        elif (OUT_OF_TOKENS in refusal or self.length_parameter in refusal) and self.length < LEAST_LENGTH:
            self.length = LEAST_LENGTH
        elif suspects:
            del self.extras[suspects[0]]
        elif fewer:
            self.top = fewer[0]
        else:
            return False
        return True
