"""The routes for jobs."""

from typing import Annotated

from fastapi import APIRouter, Body, Header, Response

from service.api.context import PRINTABLE, After, Id, Limit, Service
from service.api.errors import documented
from service.api.events import EVENT_STREAM, event_response
from worker import resolve
from worker.specs import AlignJob, ReadJob
from worker.store.events import Status
from worker.store.jobs import Job
from worker.store.pages import Page

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])
Key = Annotated[
    str | None,
    Header(max_length=255, pattern=PRINTABLE, description="A request that is sent again with this key runs once."),
]


@router.post("", status_code=202, responses=documented(404, 409, 413, 429))
def submit_job(
    spec: Annotated[ReadJob | AlignJob, Body(discriminator="type")], service: Service, idempotency_key: Key = None
) -> Job:
    job = resolve.submit(service.store, spec, idempotency_key, service.catalogue.bases)
    service.ring(job.type)
    return job


@router.get("", responses=documented(404))
def list_jobs(service: Service, limit: Limit = 100, after: After = None, status: Status | None = None) -> Page[Job]:
    return service.store.jobs.page(limit, after, status)


@router.get("/{id}", responses=documented(404))
def get_job(id: Id, service: Service) -> Job:
    return service.store.jobs.get(id)


@router.post("/{id}/cancel", responses=documented(404, 409))
def cancel_job(id: Id, service: Service) -> Job:
    return service.store.jobs.cancel(id)


@router.get(
    "/{id}/events",
    response_class=Response,
    responses={200: {"content": {EVENT_STREAM: {}}}, 204: {"description": "No events are left."}, **documented(404)},
)
def follow_job(id: Id, service: Service, last_event_id: Annotated[int, Header(ge=0, lt=2**31)] = 0) -> Response:
    """The job's status, attempts, progress and error after each change, until it ends."""
    return event_response(service.store.jobs, id, last_event_id, service.closing)


@router.delete("/{id}", status_code=204, responses=documented(404, 409))
def delete_job(id: Id, service: Service) -> None:
    """Refused until the job has ended. Its delta stays."""
    service.store.jobs.delete(id)
