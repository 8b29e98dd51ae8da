"""Giving each request an id, a line in the log and a time in the metrics."""

import logging
import re
import time
import uuid

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from structlog.contextvars import bound_contextvars

from service.api.errors import unexpected
from service.metrics import Metrics

_log = logging.getLogger(__name__)
_QUIET = ("/health", "/ready", "/metrics")
_METHODS = ("GET", "POST", "PUT", "DELETE")


class Tracing:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        given = Headers(scope=scope).get("x-request-id", "")
        id_ = scope["request_id"] = given if re.fullmatch(r"[\w.:-]{1,100}", given, re.ASCII) else uuid.uuid4().hex
        start, status = time.perf_counter(), None

        async def stamped(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message).update({"X-Request-ID": id_, "X-Content-Type-Options": "nosniff"})
            await send(message)

        with bound_contextvars(request_id=id_):
            try:
                await self._app(scope, receive, stamped)
            except Exception:
                _log.exception("The request failed")
                if status is None:
                    await unexpected()(scope, receive, stamped)
            seconds, route = time.perf_counter() - start, getattr(scope.get("route"), "path", "other")
            method = scope["method"] if scope["method"] in _METHODS else "other"
            self._metrics.requests.labels(method, route, status).observe(seconds)
            if route not in _QUIET:
                _log.info(
                    "Request",
                    extra={
                        "method": method,
                        "path": scope["path"][:200],
                        "status": status,
                        "seconds": round(seconds, 4),
                    },
                )
        return None
