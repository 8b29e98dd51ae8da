"""HTTP to an endpoint: its settings, its retries, and what its errors mean."""

import json
import math
import os
import random
import re
import time
import weakref
from collections.abc import Iterable
from concurrent.futures import CancelledError
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from threading import Event
from typing import Annotated, Any, Literal

import httpx
from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from nasa.backends.endpoint.dialect import LEAST_LENGTH, OUT_OF_TOKENS, Dialect, Query
from nasa.backends.endpoint.replies import BadNumbersError, Reply
from nasa.core.errors import EndpointError, OptionError
from nasa.core.http import retry_after
from nasa.core.options import API_VERSION
from nasa.core.text import printable

NO_LOGPROBS = "returned no log-probabilities"
_PREFIX = "NASA_ENDPOINT_"

_FIRST_WAIT = 0.5
_LONGEST_BACKOFF = 30
_LONGEST_WAIT = 300
_SERVING_RETRIES = 1
_SERVING_WAIT = 2
_QUICK_RETRIES = 2
"""The retries for a fault that is more likely a mistake than an outage, such as an address that never answered."""

_MAX_REPLY_BYTES = 4 * 2**20
_MAX_QUOTED = 400
_BYTES_PER_TOKEN = 4096
_SECONDS_PER_TOKEN = 0.25
"""What each token of a whole reply adds to the limits on its size and its time."""
_FILTERED = re.compile(r"content[ _]?(filter|management policy|policy)|moderation|guardrail|flagged", re.IGNORECASE)
TOO_LONG = re.compile(
    r"^answered 413|context[ _](length|size|window)|maximum (model|context|allowed) length|too long|`inputs` .*must",
    re.IGNORECASE,
)
_FEW_TOKENS = 200
"""No server cuts a prompt to fewer tokens."""
_MAX_CHARACTERS_PER_TOKEN = 6


def _base_url(url: str) -> str:
    """Return a URL without its query, and without the route that Azure's portal shows after it."""
    return url.partition("?")[0].rstrip("/").removesuffix("/chat/completions")


class EndpointSettings(BaseSettings):
    """The `NASA_ENDPOINT_*` variables, which the library, the command, the service and its jobs all read."""

    model_config = SettingsConfigDict(env_prefix=_PREFIX, env_ignore_empty=True, frozen=True, validate_default=False)

    key: SecretStr = SecretStr("")
    keys: Annotated[dict[str, SecretStr], NoDecode] = {}
    """The key of each endpoint, by its URL."""
    api: Literal["auto", "completions", "chat"] = "auto"
    top_logprobs: int = Field(20, ge=2, le=1000)
    concurrency: int = Field(16, ge=1, le=512)
    timeout_seconds: float = Field(60, gt=0, le=86_400)
    retries: int = Field(6, ge=0, le=100)
    check_seconds: float = Field(30, ge=0)
    cache: Path = Field(default_factory=lambda: Path(os.getenv("XDG_CACHE_HOME") or "~/.cache", "nasa-align/endpoints"))

    @field_validator("key")
    @classmethod
    def _fits_a_header(cls, key: SecretStr) -> SecretStr:
        text = key.get_secret_value().strip()
        if not (text.isascii() and text.isprintable()):
            raise ValueError("a key is one line of ASCII")
        return SecretStr(text)

    @field_validator("keys", mode="before")
    @classmethod
    def _parse_keys(cls, given: str) -> dict[str, str]:
        keys = {}
        for entry in filter(str.strip, given.split(",")):
            if not (match := re.fullmatch(rf"\s*(https?://[^=?\s]+){API_VERSION}=([!-~]+)\s*", entry)):
                raise ValueError("each entry is URL=KEY, with commas between")
            keys[_base_url(match[1])] = match[2]
        return keys

    def require_one_holder(self, urls: Iterable[str]) -> None:
        """Refuse a key that names no endpoint, where several would get it."""
        if self.key and len(set(map(_base_url, urls)) - self.keys.keys()) > 1:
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


class ItemRefusal(Refusal):
    """The server will not answer this item, as when a content filter stops it. The other items may go on."""


@dataclass(eq=False)
class _Fault(Exception):
    """A failure that may pass."""

    what: str
    """It completes "The endpoint ..."."""
    is_rate_limit: bool = False
    retries: float = math.inf
    """The most that it is worth, if that is fewer than the settings allow."""
    retryable: bool = True
    """Whether a later run may succeed, once this one has given up."""
    if_lasting: type[Refusal] | None = None
    """The refusal that it counts as once the retries are spent. Without one, it ends the run."""


class Connection:
    """The connection to one served model."""

    fails_fast = False
    """Whether it retries only briefly, as suits a service whose own callers are waiting."""

    def __init__(self, url: str, name: str, settings: EndpointSettings) -> None:
        self.url = url
        self.name = name
        self.subject = f"The endpoint of {name}"
        self.settings = settings
        self._key = key = settings.keys.get(_base_url(url), settings.key).get_secret_value()
        self._answered = 0
        self._paused_until = 0.0
        query = url.partition("?")[2]
        # Azure's dated API takes a key in a header of its own. Only a token of Entra ID, which is a JWT, is a bearer's.
        access = {"api-key": key} if query and not key.startswith("eyJ") else {"Authorization": f"Bearer {key}"}
        self._http = httpx.Client(
            base_url=_base_url(url),
            params=query,
            headers={"Content-Type": "application/json"} | (access if key else {}),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=settings.concurrency),
            follow_redirects=False,
        )
        weakref.finalize(self, self._http.close)

    def models(self) -> dict[str, dict[str, Any]]:
        """Return what the server lists about each model, or nothing if it has no such list."""
        with suppress(_Fault, Refusal, EndpointError, LookupError, TypeError):
            return {str(model["id"]): model for model in self._request("GET", "models")["data"]}
        return {}

    def negotiate(self, dialect: Dialect, query: Query) -> tuple[Reply, Any]:
        """Change the dialect until it gets a reply, and return that with its JSON. Raise the last `Refusal`."""
        while True:
            try:
                return self._exchange(dialect, query, Event())
            except Refusal as refusal:
                if not dialect.give_way(str(refusal)):
                    raise

    def ask(self, dialect: Dialect, query: Query, stopped: Event) -> Reply:
        """Return the reply, retrying faults that may pass. Setting `stopped` ends that."""
        reply, body = self._exchange(dialect, query, stopped)
        if (read := _prompt_tokens(body)) and self._was_cut(dialect, query, read, body, stopped):
            raise Refusal(f"read only {read:,} tokens of it, since its context length is too small")
        return reply

    def _was_cut(self, dialect: Dialect, query: Query, read: int, body: Any, stopped: Event) -> bool:
        """Return whether the server dropped a part of the prompt in silence, as Ollama does.

        Chat messages have no known length, so where there is doubt they are sent again with a few more words. If
        those are not counted, the server is at its limit. Ollama drops the oldest messages first, but no system one.
        """
        if "prompt" in query:
            return read < len(query["prompt"])
        characters = sum(len(message["content"]) for message in query["messages"])
        is_ollama = body.get("system_fingerprint") == "fp_ollama"
        if not (is_ollama and read >= _FEW_TOKENS) and characters <= _MAX_CHARACTERS_PER_TOKEN * max(read, _FEW_TOKENS):
            return False
        longer = deepcopy(query)
        oldest = min(longer["messages"], key=lambda message: message["role"] == "system")
        oldest["content"] += " One, two, three."
        brief = replace(dialect, length=min(dialect.length, LEAST_LENGTH))
        again = _prompt_tokens(self._exchange(brief, longer, stopped)[1])
        return again <= read if again else is_ollama

    def _exchange(self, dialect: Dialect, query: Query, stopped: Event) -> tuple[Reply, Any]:
        request = json.dumps(dialect.body(query))
        answered = self._answered
        failures = 0
        backoff = 0.0
        for tries in count(1):
            if stopped.wait(backoff) or stopped.wait(self._paused_until - time.monotonic()):
                break
            try:
                result = self._try(dialect, request)
                self._answered += 1
                return result
            except _Fault as fault:
                # A server that limits the rate and still answers other requests is slow, not down.
                progressing = fault.is_rate_limit and self._answered > answered and not self.fails_fast
                failures = 1 if progressing else failures + 1
                answered = self._answered
                retries = min(self.settings.retries, fault.retries)
                if failures > retries or (self.fails_fast and failures > _SERVING_RETRIES):
                    if fault.if_lasting:
                        raise fault.if_lasting(fault.what) from None
                    last = f"try {tries}" if tries > 1 else "the only try"
                    message = f"{self.subject} {fault.what}. That was {last}."
                    raise EndpointError(message, retryable=fault.retryable) from None
                backoff = min(_FIRST_WAIT * 2.0**failures, _LONGEST_BACKOFF) * random.uniform(0.5, 1)
        raise CancelledError

    def _try(self, dialect: Dialect, request: str) -> tuple[Reply, Any]:
        path = "chat/completions" if dialect.api == "chat" else "completions"
        try:
            body = self._request("POST", path, request, dialect.length * bool(dialect.words))
        except Refusal as refusal:
            if dialect.words and OUT_OF_TOKENS in str(refusal):
                return Reply(failure="no_answer", has_thought=True), {}
            raise

        try:
            self._raise_for_inner_error(body)
            reply = dialect.read(body)
        except BadNumbersError:
            raise _Fault(
                "sent numbers that are not log-probabilities, such as NaN or raw logits", retryable=False
            ) from None
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
            raise _Fault("sent a reply that is not a completion", retryable=False) from None
        if not (reply.tokens or reply.failure):
            raise _Fault(NO_LOGPROBS, retries=_QUICK_RETRIES, if_lasting=Refusal)
        return reply, body

    def _raise_for_inner_error(self, body: Any) -> None:
        """Raise the error that a proxy puts in a reply of status 200, with the status that it stands for as `code`."""
        choice = (body.get("choices") or [{}])[0]
        if error := body.get("error") or choice.get("error"):
            code = str(isinstance(error, dict) and error.get("code"))
            status = int(code) if code.isdigit() else 502
            what = f"answered {status} inside a 200: {self._quote(_message_in(error))}"
            if TOO_LONG.search(what):
                raise Refusal(what)
            if status == 429:
                raise _Fault(what, is_rate_limit=True)
            if status == 408 or status >= 500:
                raise _Fault(what, retries=_QUICK_RETRIES, if_lasting=ItemRefusal)
            raise ItemRefusal(what)
        if choice.get("finish_reason") == "content_filter":
            raise ItemRefusal("withheld its reply (content_filter)")

    def _request(self, method: str, path: str, body: str = "", tokens: int = 0) -> Any:
        seconds = self.settings.timeout_seconds + _SECONDS_PER_TOKEN * tokens
        most = _MAX_REPLY_BYTES + _BYTES_PER_TOKEN * tokens
        deadline = time.monotonic() + seconds
        timeout = httpx.Timeout(seconds, connect=min(self.settings.timeout_seconds, 10))
        content = bytearray()
        late = _Fault(f"did not answer within {seconds:g} s (NASA_ENDPOINT_TIMEOUT_SECONDS)")
        try:
            with self._http.stream(method, path, content=body, timeout=timeout) as response:
                for chunk in response.iter_bytes():
                    content += chunk
                    if len(content) > most:
                        raise EndpointError(f"{self.subject} sent over {most:,} bytes for one item.")
                    if time.monotonic() > deadline:
                        raise late
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            retries = math.inf if self._answered else _QUICK_RETRIES
            raise _Fault(f"cannot be reached ({self._quote(error)})", retries=retries) from None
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
        said = text = content.decode(errors="replace")
        with suppress(ValueError, RecursionError):
            said = _message_in(json.loads(content))
        what = f"answered {status}: {self._quote(said) or response.reason_phrase}"
        if status in (400, 403, 422) and _FILTERED.search(text):
            raise ItemRefusal(what)
        if status == 401 or (status == 403 and "logprob" not in what):  # such a reply may quote a part of the key
            advice = f"{'Check' if self._key else 'Set'} NASA_ENDPOINT_KEY, or its entry in NASA_ENDPOINT_KEYS"
            raise EndpointError(f"{self.subject} refused access ({status}). {advice}.")
        if status not in (408, 429) and (status < 500 or status == 501):
            raise Refusal(what)
        if (wait := retry_after(response.headers)) >= 1:
            what += f", and asked to wait {wait:.0f} s"
        if wait > (_SERVING_WAIT if self.fails_fast else _LONGEST_WAIT):
            raise _Fault(what, retries=0)
        # The server means all of our requests, not only this one.
        self._paused_until = max(self._paused_until, time.monotonic() + wait)
        raise _Fault(what, is_rate_limit=status == 429)

    def _quote(self, cause: object) -> str:
        text = str(cause).replace(self._key, "[key]") if self._key else str(cause)
        return printable(" ".join(text.split())[:_MAX_QUOTED]).rstrip(".")


def _prompt_tokens(body: Any) -> int:
    with suppress(LookupError, TypeError, ValueError):
        return int(body["usage"]["prompt_tokens"])
    return 0


def _message_in(error: object) -> str:
    """Return the words of an error, in whichever shape a server sends it. Gemini puts it in a list."""
    match error:
        case [inner, *_] | {"error": inner} if inner:
            return _message_in(inner)
        case {"message": message} if message:
            return str(message)
    return str(error)
