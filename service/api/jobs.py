"""The routes for jobs."""

from typing import Annotated

from fastapi import APIRouter, Body, Header

from service.api.context import PRINTABLE, After, Id, Limit, Service
from service.api.errors import documented
from worker import resolve
from worker.specs import AlignJob, ReadJob
from worker.store.jobs import Job, Status
from worker.store.pages import Page

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])
Key = Annotated[
    str | None,
    Header(max_length=255, pattern=PRINTABLE, description="A request that is sent again with this key runs once."),
]


@router.post("", status_code=202, responses=documented(404, 409, 413))
def submit_job(
    spec: Annotated[ReadJob | AlignJob, Body(discriminator="type")], service: Service, idempotency_key: Key = None
) -> Job:
    resolve.check(service.store, spec)
    return service.store.jobs.submit(spec, idempotency_key)


@router.get("", responses=documented(404))
def list_jobs(service: Service, limit: Limit = 100, after: After = None, status: Status | None = None) -> Page[Job]:
    return service.store.jobs.page(limit, after, status)


@router.get("/{id}", responses=documented(404))
def get_job(id: Id, service: Service) -> Job:
    return service.store.jobs.get(id)


@router.post("/{id}/cancel", responses=documented(404, 409))
def cancel_job(id: Id, service: Service) -> Job:
    return service.store.jobs.cancel(id)
