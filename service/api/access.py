"""Who may call each route. Keys are checked before a body is read, so a stranger cannot send an upload."""

import ipaddress
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import APIRouter, Depends, Request
from starlette.datastructures import Headers

from nasa.schemas.responses import Access
from service.api.keys import ANYONE, SCOPES, ApiKeys, Key
from service.errors import AuthenticationError
from worker.errors import ForbiddenError

_PUBLIC_PATHS = ("/health", "/ready", "/openapi.json", "/", "/docs")
router = APIRouter(tags=["access"])


async def _caller(request: Request) -> Key:
    key: Key = request.user
    return key


Caller = Annotated[Key, Depends(_caller)]


@router.get("/v1/access")
async def get_access(caller: Caller) -> Access:
    """Say what the caller's key may do."""
    return Access(keys=caller is not ANYONE, name=caller.name, scopes=filter(caller.allows, SCOPES))


def scopes_for(method: str, path: str) -> tuple[str, ...] | None:
    """Return the scopes of which a key needs one, or None for a public route. An unlisted route needs admin."""
    if path in _PUBLIC_PATHS or path.startswith("/static/"):
        return None
    resource = path.removeprefix("/v1").strip("/").partition("/")[0]
    match resource, method:
        case ("decisions", "POST") | ("chat" | "systemone", "GET" | "HEAD" | "POST"):
            return "decide", "admin"
        case "decisions" | "reviews" | "feedback", _:
            return "review", "admin"
        case "metrics" | "access", "GET" | "HEAD" | "POST":
            return SCOPES
        case ("models" | "drift", "GET" | "HEAD" | "POST") | ("aliases", "GET" | "HEAD"):
            return "decide", "jobs", "review", "admin"
        case ("jobs" | "datasets" | "deltas" | "templates", "GET" | "HEAD" | "POST") | ("jobs" | "deltas", "PATCH"):
            return "jobs", "admin"
    return ("admin",)


def identify(headers: Headers, keys: ApiKeys, *, open_access: bool) -> Key:
    """Return who is calling, or raise if that is a stranger."""
    if not keys.are_required:
        _check_browser(headers, open_access)
        return ANYONE

    scheme, _, given = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer" and (key := keys.find(given.strip())):
        return key
    raise AuthenticationError("Send a valid key in the header Authorization: Bearer KEY.")


def _check_browser(headers: Headers, open_access: bool) -> None:
    """Refuse other origins and host names. With no keys, any open web page could otherwise reach the service, by its
    address or by DNS rebinding."""
    host = headers.get("host", "")
    origin = headers.get("origin")
    cross_origin = origin is not None and origin.partition("://")[2] != host
    if cross_origin or headers.get("sec-fetch-site") in ("cross-site", "same-site"):
        raise ForbiddenError("Pages of other origins may not call this service. Set NASA_API_KEYS and send a key.")
    if not open_access and not _is_loopback(host):
        raise ForbiddenError("With no NASA_API_KEYS, the service answers only to localhost or a loopback address.")


def _is_loopback(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
