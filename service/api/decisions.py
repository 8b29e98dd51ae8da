"""The routes that answer questions, and list the models that can."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect

from nasa.predictor import Predictor
from nasa.schemas.decisions import DecisionRequest
from nasa.schemas.responses import DecisionResponse, ModelList
from service.api.access import Caller
from service.api.context import AppState, Service
from service.api.errors import error_docs
from service.api.forwarding import PROBE_HEADER
from service.compat.chat_request import ChatRequest
from service.compat.chat_response import ChatCompletion, completion, event_stream
from service.compat.system_one import DEFAULT_MODEL, SystemOneRequest, SystemOneResponse, system_one_response
from worker.errors import NotFoundError

_CLIENT_CLOSED_REQUEST = 499


class _InferenceRoute(APIRoute):
    """A route that needs the models, so a gateway passes its request on. The work is cancelled if the client leaves."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        answer = super().get_route_handler()

        async def handle(request: Request) -> Response:
            try:
                await request.body()  # after the body, a disconnect is the only possible message
            except ClientDisconnect:
                return Response(status_code=_CLIENT_CLOSED_REQUEST)
            forwarder = request.app.state.service.forwarder
            task = asyncio.create_task(forwarder.forward(request) if forwarder else answer(request))
            disconnect = asyncio.ensure_future(request.receive())
            try:
                await asyncio.wait([task, disconnect], return_when=asyncio.FIRST_COMPLETED)
                return task.result() if task.done() else Response(status_code=_CLIENT_CLOSED_REQUEST)
            finally:
                task.cancel()
                disconnect.cancel()
                del task  # an error's traceback holds this frame, and so would hold the request until a collection

        return handle


router = APIRouter(prefix="/v1", tags=["decisions"], route_class=_InferenceRoute, responses=error_docs(409, 429, 502))


@router.post("/decisions")
async def decide(body: DecisionRequest, request: Request, service: Service) -> DecisionResponse:
    """Answer yes/no questions, choices and scores about one input, in the order asked."""
    models = {body.model: await _find(service, body.model)}
    for name, numbers in body.by_model().items():
        models[name] = models.get(name) or await _find(service, name, f"questions[{numbers[0]}].model")
    is_probe = PROBE_HEADER in request.headers and request.user.allows("admin")
    return await service.decider.decide(body, models, request.user, is_probe=is_probe)


@router.post(
    "/chat/completions", response_model=ChatCompletion, responses={200: {"content": {"text/event-stream": {}}}}
)
async def chat(body: ChatRequest, service: Service, caller: Caller) -> ChatCompletion | Response:
    """Decide the question that the messages ask, and give the decision as the reply's content."""
    model = await _find(service, body.model)
    asked = body.translate(model.backend.template, model.question)
    whole = completion(body, asked, await service.decider.decide(asked.request, {body.model: model}, caller))
    return Response(event_stream(body, whole), media_type="text/event-stream") if body.stream else whole


@router.post("/systemone")
async def system_one(body: SystemOneRequest, service: Service, caller: Caller) -> SystemOneResponse:
    """Answer questions in the shape of the typesafe-sdk client."""
    name = service.catalog.default_for(DEFAULT_MODEL) if body.model == DEFAULT_MODEL else body.model
    model = await _find(service, name)
    asked = body.translate(name, model.backend.template)
    return system_one_response(body, await service.decider.decide(asked, {name: model}, caller))


@router.get("/models")
async def list_models(service: Service) -> ModelList:
    """List the loaded bases, and the stored deltas and aliases that belong to them."""
    return ModelList.of(await asyncio.to_thread(service.catalog.served))


async def _find(service: AppState, name: str, param: str = "model") -> Predictor:
    try:
        return service.catalog.loaded(name) or await asyncio.to_thread(service.catalog.find, name)
    except NotFoundError as error:
        error.param = param
        raise
