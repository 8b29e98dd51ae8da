"""The routes for deltas."""

from fastapi import APIRouter, UploadFile
from fastapi.responses import FileResponse

from service.api.context import After, Id, Limit, Service
from service.api.errors import documented
from service.api.uploads import received
from worker.store.deltas import StoredDelta
from worker.store.pages import Page

router = APIRouter(prefix="/v1/deltas", tags=["deltas"])
_BINARY = "application/octet-stream"


@router.post("", responses=documented(413))
def import_delta(file: UploadFile, service: Service) -> StoredDelta:
    """Store a delta that was made elsewhere. It keeps its id."""
    with received(service.store, file) as (path, name):
        return service.store.deltas.add(path, name)


@router.get("", responses=documented(404))
def list_deltas(service: Service, limit: Limit = 100, after: After = None) -> Page[StoredDelta]:
    return service.store.deltas.page(limit, after)


@router.get("/{id}", responses=documented(404))
def get_delta(id: Id, service: Service) -> StoredDelta:
    return service.store.deltas.get(id)


@router.get("/{id}/content", response_class=FileResponse, responses={200: {"content": {_BINARY: {}}}} | documented(404))
def download_delta(id: Id, service: Service) -> FileResponse:
    """The safetensors file."""
    delta = service.store.deltas.get(id)
    return FileResponse(service.store.deltas.path(delta), media_type=_BINARY, filename=f"{delta.id}.safetensors")
