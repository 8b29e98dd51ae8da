"""The routes for datasets."""

from typing import Annotated

from fastapi import APIRouter, Form, UploadFile

from nasa.core.text import PRINTABLE
from nasa.schemas.stored import Page, StoredDataset
from service.api.context import After, Id, Limit, Service
from service.api.errors import error_docs
from service.api.uploads import saved_upload

router = APIRouter(prefix="/v1/datasets", tags=["datasets"])
Columns = Annotated[
    str | None, Form(max_length=2000, pattern=PRINTABLE, description="Such as question=Text,label=Gold.")
]
Encoding = Annotated[str | None, Form(max_length=40, pattern=PRINTABLE, description="Such as cp1250, for a text file.")]


@router.post("", responses=error_docs(413))
def upload_dataset(
    file: UploadFile, service: Service, columns: Columns = None, encoding: Encoding = None
) -> StoredDataset:
    """Store a data file. Every row is checked, and a bad one is named."""
    with saved_upload(service.store, file) as (path, name):
        return service.store.datasets.add(path, name, columns=columns, encoding=encoding)


@router.get("", responses=error_docs(404))
def list_datasets(service: Service, limit: Limit = 100, after: After = None) -> Page[StoredDataset]:
    return service.store.datasets.page(limit, after)


@router.get("/{id}", responses=error_docs(404))
def get_dataset(id: Id, service: Service) -> StoredDataset:
    return service.store.datasets.get(id)


@router.delete("/{id}", status_code=204, responses=error_docs(404, 409))
def delete_dataset(id: Id, service: Service) -> None:
    """Delete a dataset. This is refused while a queued or running job uses it."""
    service.store.datasets.delete(id)
