"""The routes that answer questions, and list the models that can."""

import asyncio
from collections.abc import Awaitable

from fastapi import APIRouter, Request, Response

from nasa.schemas.decisions import DecisionRequest
from nasa.schemas.responses import DecisionResponse, ModelList
from service.api.context import Service
from service.api.errors import error_docs

router = APIRouter(prefix="/v1", tags=["decisions"])
_CLIENT_CLOSED_REQUEST = 499
_Reply = DecisionResponse | Response


@router.post("/decisions", response_model=DecisionResponse, responses=error_docs(404, 413, 429))
async def decide(body: DecisionRequest, request: Request, service: Service) -> _Reply:
    """Answer yes/no questions about one input, in the order asked."""
    work = service.forwarder.forward(request) if service.forwarder else service.decider.decide(body)
    return await _unless_disconnected(request, work)


@router.get("/models", response_model=ModelList)
async def list_models(request: Request, service: Service) -> ModelList | Response:
    """List the loaded bases, and the stored deltas and aliases that belong to them."""
    if service.forwarder:
        return await service.forwarder.forward(request)
    return ModelList(data=await asyncio.to_thread(service.catalog.served))


async def _unless_disconnected(request: Request, work: Awaitable[_Reply]) -> _Reply:
    """Await `work`, or cancel it if the client leaves. After the body, a disconnect is the only possible message."""
    task, disconnect = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([task, disconnect], return_when=asyncio.FIRST_COMPLETED)
        return task.result() if task.done() else Response(status_code=_CLIENT_CLOSED_REQUEST)
    finally:
        task.cancel()
        disconnect.cancel()
        del task  # an error's traceback holds this frame, and so would hold the request until a collection
