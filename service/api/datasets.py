"""The routes for datasets."""

from typing import Annotated

from fastapi import APIRouter, Form, UploadFile

from nasa.core.text import PRINTABLE
from nasa.schemas.stored import Page, StoredDataset
from service.api.context import After, Id, Limit, Service
from service.api.errors import documented
from service.api.uploads import received

router = APIRouter(prefix="/v1/datasets", tags=["datasets"])
Columns = Annotated[
    str | None, Form(max_length=2000, pattern=PRINTABLE, description="Such as question=Text,label=Gold.")
]


@router.post("", responses=documented(413))
def upload_dataset(file: UploadFile, service: Service, columns: Columns = None) -> StoredDataset:
    """Store a data file. Every row is checked, and a bad one is named."""
    with received(service.store, file) as (path, name):
        return service.store.datasets.add(path, name, columns=columns)


@router.get("", responses=documented(404))
def list_datasets(service: Service, limit: Limit = 100, after: After = None) -> Page[StoredDataset]:
    return service.store.datasets.page(limit, after)


@router.get("/{id}", responses=documented(404))
def get_dataset(id: Id, service: Service) -> StoredDataset:
    return service.store.datasets.get(id)


@router.delete("/{id}", status_code=204, responses=documented(404, 409))
def delete_dataset(id: Id, service: Service) -> None:
    """Refused while a queued or running job uses it."""
    service.store.datasets.delete(id)
