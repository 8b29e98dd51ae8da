"""The routes that answer questions, and list the models that can."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from fastapi import APIRouter, Request, Response

from nasa.schemas.decisions import DecisionRequest
from nasa.schemas.responses import DecisionResponse, ModelList, PredicateAnswer, Usage
from service.api.context import Parts, Service
from service.api.errors import documented

router = APIRouter(prefix="/v1", tags=["decisions"])
_CLIENT_GONE = 499


@router.post("/decisions", response_model=DecisionResponse, responses=documented(404, 413, 429))
async def decide(asked: DecisionRequest, request: Request, service: Service) -> DecisionResponse | Response:
    """Answer yes/no questions about one input, in the order asked."""
    work = service.forwarder.forward(request) if service.forwarder else _answer(asked, service)
    return await _unless_gone(request, work)


@router.get("/models", response_model=ModelList)
async def list_models(request: Request, service: Service) -> ModelList | Response:
    """The loaded bases, and the stored deltas and aliases that belong to them."""
    if service.forwarder:
        return await service.forwarder.forward(request)
    return ModelList(data=await asyncio.to_thread(service.catalog.served))


async def _answer(asked: DecisionRequest, service: Parts) -> DecisionResponse:
    decided = await service.decider.decide(asked.model, asked.items())
    pairs = zip(asked.questions, decided.decisions.answers, strict=True)
    return DecisionResponse(
        model=asked.model,
        delta=decided.decisions.delta,
        fingerprint=decided.fingerprint,
        answers=[PredicateAnswer(name=question.name, **dict(answer)) for question, answer in pairs],
        usage=Usage(input_tokens=decided.tokens, total_tokens=decided.tokens),
        warnings=decided.decisions.warnings,
    )


async def _unless_gone(
    request: Request, work: Coroutine[Any, Any, DecisionResponse | Response]
) -> DecisionResponse | Response:
    """The body has been read, so the only message that can still come is that the client has left."""
    answering, leaving = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
        return answering.result() if answering.done() else Response(status_code=_CLIENT_GONE)
    finally:
        answering.cancel()
        leaving.cancel()
        del answering  # an error's traceback holds this frame, and so would hold the request until a collection
