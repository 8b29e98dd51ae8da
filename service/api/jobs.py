"""The routes for jobs."""

from typing import Annotated

from fastapi import APIRouter, Body, Depends, Header, Query, Request, Response
from fastapi.responses import HTMLResponse, StreamingResponse
from pydantic import ValidationError

from nasa.core.text import PRINTABLE
from nasa.reports import html
from nasa.reports.results import parse_result
from nasa.schemas.jobs import AnyJob, Job, JobRows, RowFilter, Status
from nasa.schemas.stored import Page
from service.api import examples
from service.api.access import Caller
from service.api.context import After, Limit, Service
from service.api.errors import error_docs
from service.api.examples import JobId, RenameBody
from worker import resolve
from worker.errors import ConflictError, require_review_scope
from worker.rows_file import MAX_ROWS
from worker.store.job_rows import page_of_rows


def _guard_the_log(request: Request, service: Service, caller: Caller) -> None:
    if not caller.may_read_log and (id_ := request.path_params.get("id", "")).isprintable():
        require_review_scope(not (id_ and service.store.jobs.is_from_log(id_)))


router = APIRouter(prefix="/v1/jobs", tags=["jobs"], dependencies=[Depends(_guard_the_log)])
_EVENT_STREAM = "text/event-stream"
_MEDIA_TYPES = {
    "zip": "application/zip",
    "csv": "text/csv",
    "tsv": "text/tab-separated-values",
    "jsonl": "application/jsonl",
    "parquet": "application/vnd.apache.parquet",
}
IdempotencyKey = Annotated[
    str | None,
    Header(max_length=255, pattern=PRINTABLE, description="A request that is sent again with this key runs once."),
]


@router.post("", status_code=202, responses=error_docs(409, 429))
def submit_job(
    spec: Annotated[AnyJob, Body(discriminator="type", openapi_examples=examples.JOB)],
    service: Service,
    caller: Caller,
    idempotency_key: IdempotencyKey = None,
) -> Job:
    job = resolve.submit(
        service.store,
        spec,
        idempotency_key,
        service.catalog.base_names,
        service.catalog.origins,
        may_read_log=caller.may_read_log,
        caller=caller.name,
    )
    service.notify_worker(job.type)
    return job


@router.get("")
def list_jobs(
    service: Service, caller: Caller, limit: Limit = 100, after: After = None, status: Status | None = None
) -> Page[Job]:
    return service.store.jobs.page(limit, after, status, with_log=caller.may_read_log)


@router.get("/{id}")
def get_job(
    id: JobId, service: Service, result: Annotated[bool, Query(description="False leaves the result out.")] = True
) -> Job:
    return service.store.jobs.get(id, with_result=result)


@router.get("/{id}/rows")
def list_job_rows(
    id: JobId,
    service: Service,
    caller: Caller,
    show: RowFilter = "all",
    search: Annotated[
        str, Query(max_length=200, pattern=r"^[^\x00-\x1f]*$", description="Words of a text, or an id.")
    ] = "",
    against: Annotated[str | None, Query(pattern=PRINTABLE, description="Another job, to compare with.")] = None,
    limit: Limit = 50,
    offset: Annotated[int, Query(ge=0, le=MAX_ROWS)] = 0,
) -> JobRows:
    """List the items that an ended job answered. For an alignment or an evaluation, those are its test items."""
    store = service.store
    for job in filter(None, (id, against)):
        require_review_scope(caller.may_read_log or not store.jobs.is_from_log(job))
        store.jobs.get(job, with_result=False)
    return page_of_rows(store.database, id, against, show, search, limit, offset)


@router.patch("/{id}")
def rename_job(id: JobId, body: RenameBody, service: Service) -> Job:
    """Name a job, or remove its name."""
    return service.store.jobs.rename(id, body.name)


@router.post("/{id}/cancel", responses=error_docs(409))
def cancel_job(id: JobId, service: Service) -> Job:
    return service.store.jobs.cancel(id)


@router.get(
    "/{id}/events",
    response_class=Response,
    responses={200: {"content": {_EVENT_STREAM: {}}}, 204: {"description": "No events are left."}},
)
def follow_job(id: JobId, service: Service, last_event_id: Annotated[int, Header(ge=0, lt=2**31)] = 0) -> Response:
    """Stream the job's status, attempts, progress and error after each change, until it ends."""
    if (first := service.store.jobs.events(id, last_event_id)) == ([], True):
        return Response(status_code=204)  # this is what stops a browser's EventSource from asking again
    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return StreamingResponse(service.events.stream(id, last_event_id, first), media_type=_EVENT_STREAM, headers=headers)


@router.get("/{id}/report", response_class=HTMLResponse, responses=error_docs(409))
def get_report(id: JobId, service: Service) -> HTMLResponse:
    """Return the job's result as one HTML file."""
    job = service.store.jobs.get(id)
    if job.result is None:
        raise ConflictError(f"The job {id} has no report, and its status is {job.status}.")
    try:
        result = parse_result(job.type, job.result)
    except ValidationError as error:
        raise ConflictError(f"The result of {id} lacks figures that a report needs. Run the job again.") from error
    return HTMLResponse(html.render(result), headers={"Content-Security-Policy": html.POLICY})


@router.get(
    "/{id}/content",
    response_class=StreamingResponse,
    responses={200: {"content": {kind: {} for kind in _MEDIA_TYPES.values()}}} | error_docs(409),
)
def download_export(id: JobId, service: Service) -> StreamingResponse:
    """Download the files of an export job as a zip file, or the rows of a decide job with their answers."""
    job = service.store.jobs.get(id)
    file = (job.result or {}).get("file")
    if job.type == "decide" and job.result and not file:
        raise ConflictError(f"An earlier release ran {id}, and kept only its answers. Run the job again.")
    ending = str(file["format"]) if isinstance(file, dict) else "zip"
    headers = {"Content-Disposition": f'attachment; filename="{id}.{ending}"'}
    return StreamingResponse(service.store.jobs.export(id), media_type=_MEDIA_TYPES[ending], headers=headers)


@router.delete("/{id}", status_code=204, responses=error_docs(409))
def delete_job(id: JobId, service: Service) -> None:
    """Delete a job and its export, but not its delta. This is refused until the job has ended."""
    service.store.jobs.delete(id)
