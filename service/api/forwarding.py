"""A gateway with no model of its own passes decisions on to `NASA_INFERENCE_URL`."""

from collections.abc import Mapping
from typing import Any

import httpx
from fastapi import Request, Response

from nasa.schemas.responses import ModelList, ServedModel
from service.errors import UnavailableError
from service.inference.queue import QuestionQueue

PROBE_HEADER = "x-nasa-probe"


class Forwarder:
    def __init__(self, url: str, capacity: int) -> None:
        limits = httpx.Limits(max_connections=None, keepalive_expiry=2)
        timeout = httpx.Timeout(600, connect=3)
        self._http = httpx.AsyncClient(base_url=url, limits=limits, timeout=timeout, trust_env=False)
        self.queue = QuestionQueue(capacity, 1, "waiting for the inference service")
        """Each forwarded request counts as one question."""

    async def forward(self, request: Request) -> Response:
        content_type = _picked(request.headers, "content-type")
        reply = await self._send(request, request.method, request.url.path, content_type, content=await request.body())
        headers = _picked(reply.headers, "content-type", "retry-after", "www-authenticate")
        return Response(reply.content, reply.status_code, headers)

    async def served(self, request: Request) -> list[ServedModel]:
        reply = await self._send(request, "GET", "/v1/models", {})
        if reply.status_code != 200:
            raise UnavailableError(f"The inference service answers {reply.status_code} when asked for its models.")
        return ModelList.model_validate_json(reply.content, extra="ignore").data

    async def probe(self, request: Request, decision: dict[str, Any]) -> httpx.Response:
        """Ask the gateway's own question, which is neither logged nor counted."""
        return await self._send(request, "POST", "/v1/decisions", {PROBE_HEADER: "1"}, json=decision)

    async def _send(
        self, request: Request, method: str, path: str, headers: dict[str, str], **body: Any
    ) -> httpx.Response:
        """Send a request with the caller's API key, which means that both services need the same keys."""
        headers |= _picked(request.headers, "authorization") | {"x-request-id": request.scope["request_id"]}
        try:
            with self.queue.admit(1, request.user.id):
                return await self._http.request(method, path, headers=httpx.Headers(headers, "latin-1"), **body)
        except httpx.TransportError as error:
            raise UnavailableError("The inference service (NASA_INFERENCE_URL) does not answer.") from error

    async def close(self) -> None:
        await self._http.aclose()


def _picked(headers: Mapping[str, str], *names: str) -> dict[str, str]:
    return {name: headers[name] for name in names if name in headers}
