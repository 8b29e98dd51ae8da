"""Refusing a body that is too large while it arrives, not after."""

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service.api.errors import refusal
from service.errors import TooLargeError
from worker.settings import Settings

_UPLOADS = ("/v1/datasets", "/v1/deltas")


class BodyLimit:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app, self._settings = app, settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        setting = "max_upload_bytes" if scope["path"] in _UPLOADS else "max_body_bytes"
        limit, received = getattr(self._settings, setting), 0
        too_large = TooLargeError(f"The request's body is over the limit of {limit:,} bytes (NASA_{setting.upper()}).")

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise too_large
            return message

        declared = Headers(scope=scope).get("content-length", "")
        if declared.isdecimal() and int(declared) > limit:
            return await refusal(too_large)(scope, receive, send)
        return await self._app(scope, counted, send)
