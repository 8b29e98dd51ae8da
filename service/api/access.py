"""Who may call each route. Keys are checked before a body is read, so a stranger cannot send an upload."""

import ipaddress
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import APIRouter, Depends, Request
from starlette.datastructures import Headers

from nasa.schemas.responses import Access
from service.api.keys import SCOPES, ApiKeys
from service.errors import AuthenticationError
from service.inference.decider import Caller
from worker.errors import ForbiddenError

_PUBLIC_PATHS = ("/health", "/ready", "/openapi.json", "/", "/docs")
router = APIRouter(tags=["access"])


@router.get("/v1/access")
async def get_access(request: Request) -> Access:
    """Say what the caller's key may do."""
    access: Access = request.scope["access"]
    return access


async def _may_read_log(request: Request) -> bool:
    return "review" in request.scope["access"].scopes


async def _key_name(request: Request) -> str | None:
    name: str | None = request.scope["caller"].name
    return name


MayReadLog = Annotated[bool, Depends(_may_read_log)]
KeyName = Annotated[str | None, Depends(_key_name)]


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


def identify(headers: Headers, keys: ApiKeys, *, open_access: bool) -> tuple[Caller, Access]:
    """Return who is calling and what they may do, or raise if that is a stranger."""
    if not keys.are_required:
        _check_browser(headers, open_access)
        return Caller(), Access(keys=False, scopes=SCOPES)

    scheme, _, given = headers.get("authorization", "").partition(" ")
    if not (key := keys.find(given.strip())) or scheme.lower() != "bearer":
        raise AuthenticationError("Send a valid key in the header Authorization: Bearer KEY.")
    scopes = [scope for scope in SCOPES if key.scopes & {scope, "admin"}]
    return Caller(key.name or key.digest, key.name), Access(keys=True, name=key.name, scopes=scopes)


def require_scope(access: Access, required: tuple[str, ...]) -> None:
    if set(access.scopes).isdisjoint(required):
        raise ForbiddenError(f"This route needs a key with the {required[0]} scope.")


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
