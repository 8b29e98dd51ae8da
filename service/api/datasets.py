"""The routes for datasets."""

from typing import Annotated

from fastapi import APIRouter, File

from nasa.schemas.stored import DatasetPreview, Page, StoredDataset
from service.api.access import Caller
from service.api.context import After, Id, Limit, Service
from service.api.errors import error_docs
from service.api.uploads import DatasetForm, saved_upload
from worker.errors import require_review_scope
from worker.store.datasets import NOT_FROM_LOG, is_from_log

router = APIRouter(prefix="/v1/datasets", tags=["datasets"])
Form = Annotated[DatasetForm, File()]


@router.post("")
def upload_dataset(form: Form, service: Service) -> StoredDataset:
    """Store a data file. Every row is checked, and a bad one is named."""
    with saved_upload(service.store, form.file) as (path, name):
        return service.store.datasets.add(path, name, **form.readings(service.store))


@router.post("/preview")
def preview_dataset(form: Form, service: Service) -> DatasetPreview:
    """Show how an upload would read the first rows of a file. Nothing is stored."""
    with saved_upload(service.store, form.file) as (path, name):
        return service.store.datasets.preview(path, name, **form.readings(service.store))


@router.get("")
def list_datasets(service: Service, caller: Caller, limit: Limit = 100, after: After = None) -> Page[StoredDataset]:
    return service.store.datasets.page(limit, after, *([] if caller.may_read_log else [NOT_FROM_LOG]))


@router.get("/{id}")
def get_dataset(id: Id, service: Service, caller: Caller) -> StoredDataset:
    dataset = service.store.datasets.get(id)
    require_review_scope(caller.may_read_log or not is_from_log(dataset))
    return dataset


@router.delete("/{id}", status_code=204, responses=error_docs(409))
def delete_dataset(id: Id, service: Service) -> None:
    """Delete a dataset. This is refused while a queued or running job uses it."""
    service.store.datasets.delete(id)
