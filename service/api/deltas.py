"""The routes for deltas."""

from fastapi import APIRouter, UploadFile
from fastapi.responses import StreamingResponse

from nasa.schemas.stored import Page, StoredDelta
from service.api.context import After, Id, Limit, Service
from service.api.errors import documented
from service.api.uploads import received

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


@router.get(
    "/{id}/content", response_class=StreamingResponse, responses={200: {"content": {_BINARY: {}}}} | documented(404)
)
def download_delta(id: Id, service: Service) -> StreamingResponse:
    """The safetensors file."""
    delta = service.store.deltas.get(id)
    headers = {
        "Content-Disposition": f'attachment; filename="{delta.id}.safetensors"',
        "Content-Length": str(delta.bytes),
    }
    return StreamingResponse(service.store.deltas.stream(id), media_type=_BINARY, headers=headers)


@router.delete("/{id}", status_code=204, responses=documented(404, 409))
def delete_delta(id: Id, service: Service) -> None:
    """Refused while an alias points at it, or a queued or running job uses it."""
    service.store.deltas.delete(id)
    service.catalog.refresh()
