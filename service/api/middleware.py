"""What every request passes through: it gets an id, is checked, and is logged and timed. A failure becomes JSON."""

import logging
import re
import time
import uuid
from dataclasses import dataclass

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from structlog.contextvars import bound_contextvars

from nasa.core.http import COMMAND_HEADER
from nasa.core.text import worded_for
from service.api.access import identify, scopes_for
from service.api.context import AppState
from service.api.errors import error_response
from service.api.keys import ANYONE, ApiKeys
from service.api.limits import limit_body
from worker.errors import ForbiddenError

_log = logging.getLogger(__name__)
_UNLOGGED_ROUTES = ("/health", "/ready", "/metrics")
_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")


@dataclass(frozen=True)
class RequestMiddleware:
    app: ASGIApp
    service: AppState
    keys: ApiKeys

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        headers = Headers(scope=scope)
        sent = headers.get("x-request-id", "")
        id_ = scope["request_id"] = sent if re.fullmatch(r"[\w.:-]{1,100}", sent, re.ASCII) else uuid.uuid4().hex
        start = time.perf_counter()
        status = None
        caller = ANYONE
        method = scope["method"]
        path = scope["path"]
        settings = self.service.store.settings

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message).update({"X-Request-ID": id_, "X-Content-Type-Options": "nosniff"})
            await send(message)

        with bound_contextvars(request_id=id_), worded_for("command" if COMMAND_HEADER in headers else "api"):
            try:
                if required := scopes_for(method, path):
                    caller = scope["user"] = identify(headers, self.keys, open_access=settings.allow_open_access)
                    if not any(map(caller.allows, required)):
                        raise ForbiddenError(f"This route needs a key with the {required[0]} scope.")
                await self.app(scope, limit_body(receive, path, headers, settings), send_with_headers)
            except Exception as error:
                if status is None:
                    await error_response(error, path)(scope, receive, send_with_headers)
                else:
                    _log.exception("The request failed")

            seconds = time.perf_counter() - start
            route = getattr(scope.get("route"), "path", "other")
            method = method if method in _METHODS else "other"
            fields = {"method": method, "path": path[:200], "status": status, "seconds": round(seconds, 4)}
            self.service.metrics.requests.labels(method, route, status).observe(seconds)
            if caller.name:
                fields["caller"] = caller.name
                self.service.metrics.caller_requests.labels(caller.name, status).observe(seconds)
            if route not in _UNLOGGED_ROUTES:
                _log.info("Request", extra=fields)
        return None
