"""HTTP to an endpoint: its settings, the request that it takes, its retries, and the first tokens of its reply."""

import json
import math
import os
import random
import re
import time
import weakref
from collections.abc import Iterable, Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Annotated, Any, Literal

import httpx
from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from nasa.core.errors import EndpointError, OptionError, PromptError
from nasa.core.http import retry_after
from nasa.core.text import printable
from nasa.delta.manifest import EndpointApi

Query = Mapping[str, Any]
"""The part of a request that holds the prompt: `prompt`, or `messages` with any `chat_template_kwargs`."""
NO_LOGPROBS = "returned no log-probabilities"
_PREFIX = "NASA_ENDPOINT_"

_TEMPLATE_ARGUMENTS = "chat_template_kwargs"
_NO_THINKING = {"reasoning_effort": "none", _TEMPLATE_ARGUMENTS: {"enable_thinking": False}}
_NEUTRAL_SAMPLING = {"temperature": 1, "top_p": 1}
"""These leave the distribution as it is, on a server that reports log-probabilities after its sampling settings."""
_TOP_COUNTS = (20, 10, 5)

_FIRST_WAIT = 0.5
_LONGEST_BACKOFF = 30
_LONGEST_WAIT = 300
_SERVING_RETRIES = 1
_SERVING_WAIT = 2
_QUICK_RETRIES = 2
"""The retries for a fault that is more likely a mistake than an outage, such as an address that never answered."""

_MAX_REPLY_BYTES = 4 * 2**20
_MAX_QUOTED = 400
_MASKED = -9000
"""Servers write minus infinity as -9999, as null or as the lowest float."""
_ROUNDING = 1e-4
_MAX_TOTAL = 1.05
"""The most that probabilities may add up to. Rounding to bfloat16 takes them a little past 1."""
_SPACE_MARKS = str.maketrans("Ġ▁", "  ")


def _default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "nasa-align", "endpoints")


class EndpointSettings(BaseSettings):
    """The `NASA_ENDPOINT_*` variables, which the library, the command, the service and its jobs all read."""

    model_config = SettingsConfigDict(env_prefix=_PREFIX, env_ignore_empty=True, frozen=True)

    key: SecretStr | None = None
    keys: Annotated[dict[str, SecretStr], NoDecode] = {}
    """The key of each endpoint, by its URL."""
    api: Literal["auto", "completions", "chat"] = "auto"
    top_logprobs: int = Field(20, ge=2, le=1000)
    concurrency: int = Field(16, ge=1, le=512)
    timeout_seconds: float = Field(60, gt=0, le=86_400)
    retries: int = Field(6, ge=0, le=100)
    check_seconds: float = Field(30, ge=0)
    cache: Path = Field(default_factory=_default_cache)

    @field_validator("key")
    @classmethod
    def _fits_a_header(cls, key: SecretStr | None) -> SecretStr | None:
        text = key.get_secret_value().strip() if key else ""
        if not (text.isascii() and text.isprintable()):
            raise ValueError("a key is one line of ASCII")
        return SecretStr(text) if text else None

    @field_validator("keys", mode="before")
    @classmethod
    def _parse_keys(cls, given: object) -> object:
        if not isinstance(given, str):
            return given
        keys = {}
        for entry in filter(str.strip, given.split(",")):
            if not (match := re.fullmatch(r"\s*(https?://[^=\s]+?)/*=([!-~]+)\s*", entry)):
                raise ValueError("each entry is URL=KEY, with commas between")
            keys[match[1]] = match[2]
        return keys

    def require_one_holder(self, urls: Iterable[str]) -> None:
        """Refuse a key that names no endpoint, where several would get it."""
        if self.key and len({url.rstrip("/") for url in urls} - self.keys.keys()) > 1:
            raise OptionError(
                "NASA_ENDPOINT_KEY would go to several endpoints. Give each its own in NASA_ENDPOINT_KEYS, as URL=KEY "
                "with commas between, and unset NASA_ENDPOINT_KEY."
            )


def read_settings() -> EndpointSettings:
    try:
        return EndpointSettings()
    except ValidationError as error:
        problems = "; ".join(f"{_PREFIX}{str(issue['loc'][0]).upper()}: {issue['msg']}" for issue in error.errors())
    raise OptionError(f"Bad setting: {problems}.")  # outside the handler, whose error holds the key


class Refusal(Exception):
    """The server does not take this request, and would not on another try. The argument says what it answered."""


@dataclass(eq=False)
class _Fault(Exception):
    """A failure that may pass."""

    what: str
    """It completes "The endpoint ..."."""
    status: int = 0
    wait: float = 0
    quick: bool = False
    retryable: bool = True
    """Whether a later run may succeed, once this one has given up."""


class _NoLogprobs(_Fault):
    """A fault that counts as a refusal if it lasts."""


@dataclass(frozen=True)
class TopTokens:
    """The likeliest first tokens of a reply, from the highest down, each with its log-probability."""

    tokens: tuple[tuple[str, float], ...]

    @property
    def rest(self) -> float:
        """The log of the probability that is left for all other tokens together."""
        return math.log(max(1 - sum(math.exp(value) for _, value in self.tokens), 0) + _ROUNDING)

    @property
    def floor(self) -> float:
        """The highest log-probability that a token which is not listed can have."""
        return min(self.tokens[-1][1], self.rest)

    @property
    def is_of_a_fold(self) -> bool:
        """Whether all tokens but a few tie far below those, as only a folded read-out's do."""
        values = [value for _, value in self.tokens]
        return len(values) > 4 and values[-4] == values[-1] < -20


@dataclass
class Dialect:
    """The form of request that a server takes."""

    model: str
    api: EndpointApi
    top: int
    """How many of the likeliest tokens are asked for."""
    extras: dict[str, Any]
    length_parameter: str = "max_tokens"

    def body(self, query: Query) -> dict[str, Any]:
        logprobs = {"logprobs": True, "top_logprobs": self.top} if self.api == "chat" else {"logprobs": self.top}
        body = {"model": self.model, self.length_parameter: 1, **logprobs, **self.extras, **query}
        if _TEMPLATE_ARGUMENTS in query:
            if _TEMPLATE_ARGUMENTS not in self.extras:
                raise PromptError(f"The template has chat_arguments, which the endpoint of {self.model} refuses.")
            body[_TEMPLATE_ARGUMENTS] = self.extras[_TEMPLATE_ARGUMENTS] | query[_TEMPLATE_ARGUMENTS]
        return body

    def give_way(self, refusal: str) -> bool:
        """Make the request plainer if possible. A parameter that the refusal names goes first, then the rarest."""
        if not refusal.startswith(("answered 400", "answered 422")):
            return False
        fewer = [count for count in _TOP_COUNTS if count < self.top]
        suspects = [name for name in self.extras if name in refusal]
        if not (fewer and "logprob" in refusal.lower().replace("_", "")):
            suspects += [name for name in _NO_THINKING if name in self.extras]

        if "max_completion_tokens" in refusal and self.length_parameter == "max_tokens":
            self.length_parameter = "max_completion_tokens"
        elif suspects:
            del self.extras[suspects[0]]
        elif fewer:
            self.top = fewer[0]
        else:
            return False
        return True


class Connection:
    """The connection to one served model. Call `negotiate` before `ask`."""

    def __init__(self, url: str, name: str, settings: EndpointSettings) -> None:
        self.url = url
        self.name = name
        self.subject = f"The endpoint of {name}"
        self.settings = settings
        key = settings.keys.get(url.rstrip("/"), settings.key)
        self._key = key.get_secret_value() if key else ""
        self._timeout = settings.timeout_seconds
        self._retries = settings.retries
        self._longest_wait = _LONGEST_WAIT
        self._answered = 0
        self._paused_until = 0.0
        self._http = httpx.Client(
            base_url=url,
            headers={"Content-Type": "application/json"} | ({"Authorization": f"Bearer {self._key}"} if key else {}),
            timeout=httpx.Timeout(self._timeout, connect=min(self._timeout, 10)),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=settings.concurrency),
            follow_redirects=False,
        )
        weakref.finalize(self, self._http.close)

    @property
    def fails_fast(self) -> bool:
        return self._longest_wait == _SERVING_WAIT

    def fail_fast(self) -> None:
        """Retry only briefly from now on, as suits a service whose own callers are waiting."""
        self._retries = min(self._retries, _SERVING_RETRIES)
        self._longest_wait = _SERVING_WAIT

    def models(self) -> dict[str, dict[str, Any]]:
        """Return what the server lists about each model, or nothing if it has no such list."""
        with suppress(_Fault, Refusal, EndpointError, LookupError, TypeError):
            return {str(model["id"]): model for model in self._request("GET", "models")["data"]}
        return {}

    def negotiate(self, query: Query) -> None:
        """Find a request that gives log-probabilities for such a query, or raise the server's last `Refusal`."""
        api: EndpointApi = "chat" if "messages" in query else "completions"
        extras = (_NO_THINKING if api == "chat" else {}) | _NEUTRAL_SAMPLING
        self.dialect = Dialect(self.name, api, self.settings.top_logprobs, extras)
        while True:
            try:
                self.ask(query, Event())
                return
            except Refusal as refusal:
                if not self.dialect.give_way(str(refusal)):
                    raise

    def ask(self, query: Query, stopped: Event) -> TopTokens:
        """Return the reply's likeliest first tokens, retrying faults that may pass. Setting `stopped` ends that."""
        path = "chat/completions" if "messages" in query else "completions"
        body = json.dumps(self.dialect.body(query))
        answered = self._answered
        tries = failures = 0
        delay = 0.0
        while not (stopped.wait(delay) or stopped.wait(min(self._paused_until - time.monotonic(), self._longest_wait))):
            tries += 1
            try:
                top = top_tokens(self._request("POST", path, body), self.dialect.top)
                self._answered += 1
                return top
            except _Fault as fault:
                # A server that limits the rate and still answers other requests is slow, not down.
                progressing = fault.status == 429 and self._answered > answered and not self.fails_fast
                failures = 1 if progressing else failures + 1
                answered = self._answered
                retries = min(self._retries, _QUICK_RETRIES) if fault.quick else self._retries
                if failures > retries or fault.wait > self._longest_wait:
                    if isinstance(fault, _NoLogprobs):
                        raise Refusal(fault.what) from None
                    message = (
                        f"{self.subject} {fault.what}. That was {f'try {tries}' if tries > 1 else 'the only try'}."
                    )
                    raise EndpointError(message, retryable=fault.retryable) from None
                backoff = min(_FIRST_WAIT * 2.0**failures, _LONGEST_BACKOFF) * random.uniform(0.5, 1)
                delay = max(fault.wait, backoff)
        raise CancelledError

    def _request(self, method: str, path: str, body: str = "") -> Any:
        deadline = time.monotonic() + self._timeout
        content = bytearray()
        late = _Fault(f"did not answer within {self._timeout:g} s (NASA_ENDPOINT_TIMEOUT_SECONDS)")
        try:
            with self._http.stream(method, path, content=body) as response:
                for chunk in response.iter_bytes():
                    content += chunk
                    if len(content) > _MAX_REPLY_BYTES:
                        raise EndpointError(f"{self.subject} sent over {_MAX_REPLY_BYTES:,} bytes for one token.")
                    if time.monotonic() > deadline:
                        raise late
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise _Fault(f"cannot be reached ({self._quote(error)})", quick=not self._answered) from None
        except httpx.TimeoutException:
            raise late from None
        except httpx.RequestError as error:
            raise _Fault(f"cut its reply short ({self._quote(error)})") from None

        self._raise_for_status(response, content)
        try:
            return json.loads(content)
        except (ValueError, RecursionError):
            raise _Fault("sent a reply that is cut short or is not JSON") from None

    def _raise_for_status(self, response: httpx.Response, content: bytearray) -> None:
        if (status := response.status_code) < 300:
            return
        if status < 400:
            raise EndpointError(
                f"{self.subject} answered with a redirect ({status}). None is followed, so that the key and the items "
                "go to no other address. Give the URL that it leads to."
            )
        if status in (401, 403):  # such a reply may quote a part of the key
            advice = f"{'Check' if self._key else 'Set'} NASA_ENDPOINT_KEY, or its entry in NASA_ENDPOINT_KEYS"
            raise EndpointError(f"{self.subject} refused access ({status}). {advice}.")
        what = f"answered {status}: {self._quote(_error_text(content)) or response.reason_phrase}"
        if status not in (408, 429) and (status < 500 or status == 501):
            raise Refusal(what)
        wait = retry_after(response.headers)
        if wait <= self._longest_wait:  # the server means all of our requests, not only this one
            self._paused_until = max(self._paused_until, time.monotonic() + wait)
        raise _Fault(what + (f", and asked to wait {wait:.0f} s" if wait >= 1 else ""), status=status, wait=wait)

    def _quote(self, cause: object) -> str:
        text = str(cause).replace(self._key, "[key]") if self._key else str(cause)
        return printable(" ".join(text.split())[:_MAX_QUOTED]).rstrip(".")


def top_tokens(reply: Any, count: int) -> TopTokens:
    """Parse a completion or a chat completion. Servers give either of the two shapes of `logprobs` for a completion."""
    try:
        logprobs = reply["choices"][0].get("logprobs") or {}
        top = logprobs["content"][0].get("top_logprobs") if logprobs.get("content") else None
        top = top or (logprobs.get("top_logprobs") or [None])[0] or {}
        pairs = top.items() if isinstance(top, dict) else [(entry["token"], entry["logprob"]) for entry in top]
        tokens = [(token.translate(_SPACE_MARKS), float(value)) for token, value in pairs if value is not None]
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
        raise _Fault("sent a reply that is not a completion", retryable=False) from None
    if not all(value <= _ROUNDING for _, value in tokens) or sum(math.exp(value) for _, value in tokens) > _MAX_TOTAL:
        raise _Fault("sent numbers that are not log-probabilities, such as NaN or raw logits", retryable=False)
    # Some servers append the token that they sampled, which says nothing of the tokens in between.
    kept = sorted((pair for pair in tokens if pair[1] > _MASKED), key=lambda pair: -pair[1])[:count]
    if not kept:
        raise _NoLogprobs(NO_LOGPROBS, quick=True)
    return TopTokens(tuple(kept))


def _error_text(content: bytearray) -> object:
    with suppress(ValueError, AttributeError, RecursionError):
        body = json.loads(content)
        error = body.get("error") or body
        return error.get("message") or error if isinstance(error, dict) else error
    return content.decode(errors="replace")
