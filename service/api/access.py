"""Who may call what. It runs before a body is read, so a stranger cannot make the service take an upload."""

import hashlib
import hmac
import ipaddress
import re
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from nasa.core.errors import NasaError, OptionError
from service.api.errors import refusal
from service.errors import AuthenticationError
from worker.errors import ForbiddenError
from worker.settings import Settings

SCOPES = ("decide", "jobs", "admin")
_OPEN = ("/health", "/ready", "/openapi.json", "/", "/docs")


def scopes_for(method: str, path: str) -> tuple[str, ...] | None:
    """The scopes of which a key needs one, or None where no key is needed. What is not listed needs admin."""
    if path in _OPEN or path.startswith("/static/"):
        return None
    area = path.removeprefix("/v1").strip("/").partition("/")[0]
    if method in ("GET", "HEAD", "POST"):
        if area in ("models", "metrics") or (area == "aliases" and method != "POST"):
            return SCOPES
        if area == "decisions":
            return "decide", "admin"
        if area in ("jobs", "datasets", "deltas"):
            return "jobs", "admin"
    return ("admin",)


class Keys:
    """Entries are `KEY` for all scopes or `KEY:SCOPE+SCOPE`, with commas between."""

    def __init__(self, settings: Settings) -> None:
        listed = settings.api_keys.get_secret_value() if settings.api_keys else ""
        self._keys = [
            _entry(entry.strip(), number) for number, entry in enumerate(listed.split(","), 1) if entry.strip()
        ]
        if listed and not self._keys:
            raise OptionError("NASA_API_KEYS is set, but holds no key.")

    def __bool__(self) -> bool:
        return bool(self._keys)

    def scopes(self, key: str) -> set[str]:
        """Digests have one length and every one is compared, so the time says nothing of the keys."""
        digest = hashlib.sha256(key.encode()).digest()
        return {scope for known, scopes in self._keys if hmac.compare_digest(known, digest) for scope in scopes}


def _entry(entry: str, number: int) -> tuple[bytes, tuple[str, ...]]:
    key, colon, listed = entry.partition(":")
    scopes = tuple(listed.split("+")) if colon else SCOPES
    if not re.fullmatch(r"[!-~]+", key) or not set(scopes) <= set(SCOPES):
        raise OptionError(
            f"Entry {number} of NASA_API_KEYS is not KEY or KEY:SCOPE+SCOPE. A key is ASCII with no space, comma or "
            f"colon, and the scopes are {', '.join(SCOPES)}."
        )
    return hashlib.sha256(key.encode()).digest(), scopes


class Access:
    def __init__(self, app: ASGIApp, keys: Keys, open_access: bool) -> None:
        self._app, self._keys, self._open_access = app, keys, open_access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (wanted := scopes_for(scope["method"], scope["path"])):
            headers = Headers(scope=scope)
            if error := self._check_key(headers, wanted) if self._keys else self._check_browser(headers):
                return await refusal(error)(scope, receive, send)
        return await self._app(scope, receive, send)

    def _check_key(self, headers: Headers, wanted: tuple[str, ...]) -> NasaError | None:
        scheme, _, key = headers.get("authorization", "").partition(" ")
        held = self._keys.scopes(key.strip()) if scheme.lower() == "bearer" else set()
        if not held:
            return AuthenticationError("Send a valid key in the header Authorization: Bearer KEY.")
        return None if held & set(wanted) else ForbiddenError(f"This route needs a key with the {wanted[0]} scope.")

    def _check_browser(self, headers: Headers) -> NasaError | None:
        """With no keys, any page that the user has open could reach the service, by its address or by a name that
        the page's owner points at it."""
        host, origin = headers.get("host", ""), headers.get("origin")
        foreign = origin is not None and origin.partition("://")[2] != host
        if foreign or headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            return ForbiddenError("Pages of other origins may not call this service. Set NASA_API_KEYS and send a key.")
        if not self._open_access and not _is_loopback(host):
            return ForbiddenError("With no NASA_API_KEYS, the service answers only to localhost or a loopback address.")
        return None


def _is_loopback(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
