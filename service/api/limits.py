"""Middleware that refuses an oversized body while it arrives, and deeply nested JSON before it is parsed."""

import re

import numpy as np
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nasa.core.errors import DataError
from service.api.errors import error_response
from worker.errors import TooLargeError
from worker.settings import Settings

_UPLOAD_PATHS = ("/v1/datasets", "/v1/deltas")
_MAX_DEPTH = 32
_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_DEPTH_CHANGES = np.array([(chr(byte) in "[{") - (chr(byte) in "]}") for byte in range(256)], np.int8)


class BodyLimitMiddleware:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app, self._settings = app, settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        upload = scope["path"] in _UPLOAD_PATHS
        setting = "max_upload_bytes" if upload else "max_body_bytes"
        limit, received, body = getattr(self._settings, setting), 0, bytearray()
        too_large = f"The request's body is over the limit of {limit:,} bytes (NASA_{setting.upper()})."

        async def checked_receive() -> Message:
            nonlocal received
            message = await receive()
            received += len(chunk := message.get("body", b""))
            if received > limit:
                raise TooLargeError(too_large)
            if not upload and message["type"] == "http.request":
                body.extend(chunk)
                if not message.get("more_body"):
                    _require_shallow(body)
                    body.clear()
            return message

        declared = Headers(scope=scope).get("content-length", "")
        if declared.isdecimal() and int(declared) > limit:
            return await error_response(TooLargeError(too_large))(scope, receive, send)
        return await self._app(scope, checked_receive, send)


def _require_shallow(body: bytearray) -> None:
    if body.count(b"[") + body.count(b"{") > _MAX_DEPTH:
        steps = _DEPTH_CHANGES[np.frombuffer(_JSON_STRING.sub(b"", body), np.uint8)]
        if steps.cumsum(dtype=np.int32).max(initial=0) > _MAX_DEPTH:
            raise DataError(f"The request's JSON is nested more than {_MAX_DEPTH} deep.")
