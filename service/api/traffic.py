"""The routes for logged decisions, feedback, reviews and drift."""

import time
from collections.abc import Callable
from typing import Annotated, TypeVar

from fastapi import APIRouter, Body, Depends, Query
from pydantic import AfterValidator

from nasa.checkpoints.locations import canonical_name
from nasa.core.text import PRINTABLE
from nasa.schemas.jobs import Name
from nasa.schemas.responses import DriftList, Feedback, FeedbackReceipt, LoggedDecision, ReviewList
from nasa.schemas.stored import Page, is_alias_name
from service.api import examples
from service.api.access import Caller
from service.api.context import After, Id, Service
from service.api.errors import error_docs
from service.traffic.drift import drift_of
from service.traffic.recorder import FLUSH_SECONDS
from worker.errors import NotFoundError
from worker.store.decisions import is_recent


def _write_waiting_decisions(service: Service) -> None:
    service.recorder.flush()


def _logged_name(model: str) -> str:
    return model if is_alias_name(model) else canonical_name(model)


router = APIRouter(prefix="/v1", tags=["feedback"], dependencies=[Depends(_write_waiting_decisions)])
LoggedName = Annotated[Name, AfterValidator(_logged_name)]
Model = Annotated[LoggedName | None, Query(description="A served name. By default all.")]
Count = Annotated[int, Query(ge=1, le=200, description="The most entries.")]
Reviewer = Annotated[
    str | None, Query(max_length=100, pattern=PRINTABLE, description="Any name. With it, you are given your own again.")
]
T = TypeVar("T")


@router.get("/decisions")
def list_decisions(
    service: Service, model: Model = None, limit: Count = 20, after: After = None
) -> Page[LoggedDecision]:
    """List the logged decisions, newest first."""
    return service.store.decisions.page(model, limit, after)


@router.get("/decisions/{id}")
def get_decision(id: Id, service: Service) -> LoggedDecision:
    return _once_logged(id, service.store.decisions.get)


@router.delete("/decisions/{id}", status_code=204)
def delete_decision(id: Id, service: Service) -> None:
    """Delete a logged decision and its label."""
    _once_logged(id, service.store.decisions.delete)


@router.post("/feedback", responses=error_docs(409))
def give_feedback(
    body: Annotated[Feedback, Body(openapi_examples=examples.FEEDBACK)], service: Service, caller: Caller
) -> FeedbackReceipt:
    """Label a logged decision with its right answer."""
    return _once_logged(
        body.decision_id,
        lambda id_: service.store.decisions.label(id_, body.label, replace=body.replace, by=caller.name),
    )


@router.get("/reviews")
def list_reviews(service: Service, model: Model = None, limit: Count = 20, reviewer: Reviewer = None) -> ReviewList:
    """Take the decisions that are most worth a label, mixed with a marked random sample.

    For ten minutes, no other reviewer is given them.
    """
    reviews = service.store.reviews.offer(model, limit, reviewer)
    return ReviewList(data=reviews, logging=service.store.settings.decision_log)


@router.get("/drift")
def get_drift(service: Service, model: Model = None, days: Annotated[float, Query(gt=0, le=400)] = 7) -> DriftList:
    """Say how each served name's recent decisions differ from the earlier ones, and give their history."""
    return DriftList(data=drift_of(service.store, model, days))


@router.delete("/drift", status_code=204)
def accept_drift(service: Service, model: LoggedName) -> None:
    """Accept that a name's shares of answers have changed, and compare later decisions with the recent ones."""
    if not service.store.traffic.windows(model):
        raise NotFoundError(f"{model} has no recent decisions. GET /v1/drift lists the names that have.", "model")
    service.store.traffic.forget_past(model)


def _once_logged(id_: str, use: Callable[[str], T]) -> T:
    """Use a logged decision. One that is very new may still be in the memory of another process."""
    for _ in range(5):
        try:
            return use(id_)
        except NotFoundError:
            if not is_recent(id_, 5 * FLUSH_SECONDS):
                raise
            time.sleep(FLUSH_SECONDS)
    return use(id_)
