"""The routes for deltas."""

from fastapi import APIRouter, UploadFile
from fastapi.responses import StreamingResponse

from nasa.schemas.stored import Page, StoredDelta
from service.api.context import After, Limit, Service
from service.api.errors import error_docs
from service.api.examples import DeltaId, RenameBody
from service.api.uploads import saved_upload

router = APIRouter(prefix="/v1/deltas", tags=["deltas"])
_BINARY = "application/octet-stream"


@router.post("")
def import_delta(file: UploadFile, service: Service) -> StoredDelta:
    """Store a delta that was made elsewhere. It keeps its id."""
    with saved_upload(service.store, file) as (path, name):
        return service.store.deltas.add(path, name)


@router.get("")
def list_deltas(service: Service, limit: Limit = 100, after: After = None) -> Page[StoredDelta]:
    return service.store.deltas.page(limit, after)


@router.get("/{id}")
def get_delta(id: DeltaId, service: Service) -> StoredDelta:
    return service.store.deltas.get(id)


@router.patch("/{id}")
def rename_delta(id: DeltaId, body: RenameBody, service: Service) -> StoredDelta:
    """Name a delta. With null it takes the name of the job that made it, if there is one. Its id and file stay."""
    return service.store.deltas.rename(id, body.name)


@router.get("/{id}/content", response_class=StreamingResponse, responses={200: {"content": {_BINARY: {}}}})
def download_delta(id: DeltaId, service: Service) -> StreamingResponse:
    """Download the delta's safetensors file."""
    delta = service.store.deltas.get(id)
    disposition = f'attachment; filename="{delta.id}.safetensors"'
    headers = {"Content-Disposition": disposition, "Content-Length": str(delta.bytes)}
    return StreamingResponse(service.store.deltas.stream(id), media_type=_BINARY, headers=headers)


@router.delete("/{id}", status_code=204, responses=error_docs(409))
def delete_delta(id: DeltaId, service: Service) -> None:
    """Delete a delta. This is refused while an alias has it in its history, or a queued or running job uses it."""
    service.store.deltas.delete(id)
    service.catalog.refresh()
