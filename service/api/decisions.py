"""The routes that answer questions, and list the models that can."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import APIRouter, Request, Response

from nasa.core.values import FrozenModel
from nasa.predictor import Predictor
from nasa.schemas.decisions import DecisionRequest
from nasa.schemas.responses import DecisionResponse, ModelList
from service.api.context import AppState, Service
from service.api.errors import error_docs
from service.api.forwarding import PROBE_HEADER
from service.compat.chat_request import ChatRequest
from service.compat.chat_response import ChatCompletion, completion, event_stream
from service.compat.system_one import DEFAULT_MODEL, SystemOneRequest, SystemOneResponse, system_one_response
from worker.errors import NotFoundError

router = APIRouter(prefix="/v1", tags=["decisions"])
_CLIENT_CLOSED_REQUEST = 499
_ERRORS = error_docs(404, 409, 413, 429, 502)
_STREAM: dict[int | str, dict[str, Any]] = {200: {"content": {"text/event-stream": {}}}}
_Reply = FrozenModel | Response


@router.post("/decisions", response_model=DecisionResponse, responses=_ERRORS)
async def decide(body: DecisionRequest, request: Request, service: Service) -> _Reply:
    """Answer yes/no questions, choices and scores about one input, in the order asked."""
    is_probe = PROBE_HEADER in request.headers and "admin" in request.scope["access"].scopes

    async def answer() -> _Reply:
        models = {body.model: await _find(service, body.model)}
        for name, numbers in body.by_model().items():
            models[name] = models.get(name) or await _find(service, name, f"questions[{numbers[0]}].model")
        return await service.decider.decide(body, models, request.scope["caller"], is_probe=is_probe)

    return await _serve(request, service, answer)


@router.post("/chat/completions", response_model=ChatCompletion, responses=_ERRORS | _STREAM)
async def chat(body: ChatRequest, request: Request, service: Service) -> _Reply:
    """Decide the question that the messages ask, and give the decision as the reply's content."""

    async def answer() -> _Reply:
        model = await _find(service, body.model)
        asked = body.translate(model.backend.template, model.question)
        decided = await service.decider.decide(asked.request, {body.model: model}, request.scope["caller"])
        whole = completion(body, asked, decided)
        return Response(event_stream(body, whole), media_type="text/event-stream") if body.stream else whole

    return await _serve(request, service, answer)


@router.post("/systemone", response_model=SystemOneResponse, responses=_ERRORS)
async def system_one(body: SystemOneRequest, request: Request, service: Service) -> _Reply:
    """Answer questions in the shape of the typesafe-sdk client."""

    async def answer() -> _Reply:
        name = service.catalog.default_for(DEFAULT_MODEL) if body.model == DEFAULT_MODEL else body.model
        model = await _find(service, name)
        asked = body.translate(name, model.backend.template)
        return system_one_response(body, await service.decider.decide(asked, {name: model}, request.scope["caller"]))

    return await _serve(request, service, answer)


@router.get("/models", response_model=ModelList)
async def list_models(request: Request, service: Service) -> ModelList | Response:
    """List the loaded bases, and the stored deltas and aliases that belong to them."""
    if service.forwarder:
        return await service.forwarder.forward(request)
    return ModelList.of(await asyncio.to_thread(service.catalog.served))


async def _find(service: AppState, name: str, param: str = "model") -> Predictor:
    try:
        return service.catalog.loaded(name) or await asyncio.to_thread(service.catalog.find, name)
    except NotFoundError as error:
        raise NotFoundError(str(error), param) from None


async def _serve(request: Request, service: AppState, answer: Callable[[], Awaitable[_Reply]]) -> _Reply:
    """Answer here, or pass the request on. The work is cancelled if the client leaves."""
    # After the body, a disconnect is the only possible message.
    task = asyncio.ensure_future(service.forwarder.forward(request) if service.forwarder else answer())
    disconnect = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([task, disconnect], return_when=asyncio.FIRST_COMPLETED)
        return task.result() if task.done() else Response(status_code=_CLIENT_CLOSED_REQUEST)
    finally:
        task.cancel()
        disconnect.cancel()
        del task  # an error's traceback holds this frame, and so would hold the request until a collection
