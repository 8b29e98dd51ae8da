"""The datasets, deltas and aliases that the service stores, the preview of an upload, and a page of any of them."""

import re
from typing import Generic, TypeVar

from pydantic import Field

from nasa.core.items import TaskName
from nasa.core.options import Reading
from nasa.core.values import FrozenModel

_ALIAS_NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}(@[A-Za-z0-9][A-Za-z0-9._-]{0,63})?$"
V = TypeVar("V", bound=FrozenModel)


class PreviewItem(FrozenModel):
    id: str | int | None
    label: bool | str | None
    texts: dict[str, str]
    """The start of each text that the model is shown: the layout's fields, or the question, context and candidate."""
    options: tuple[str, ...] = ()
    """The start of each choice or level."""


class DatasetPreview(FrozenModel):
    names: tuple[str, ...]
    """The names of the file's columns."""
    columns: dict[str, str]
    """The column that each field is read from."""
    fields: tuple[str, ...]
    """The names in the template's layout."""
    labels: dict[str, str | None]
    """The first distinct values of the label column, each with its meaning (yes, no, skip or an option) or null."""
    items: tuple[PreviewItem, ...]
    notes: tuple[str, ...] = ()
    """What was chosen for the user, and needs no action."""
    warnings: tuple[str, ...]
    error: str | None
    """Why an upload with these options would be refused, as far as the first rows show."""


# For each `Page[X]`, pydantic's search for docstrings would scan every loaded module many times, which slows start-up.
class Page(FrozenModel, Generic[V], use_attribute_docstrings=False):
    data: tuple[V, ...]
    has_more: bool = Field(
        description="Whether another page follows. Ask for it with `after` set to this page's last id."
    )


class StoredDataset(FrozenModel):
    id: str
    name: str
    rows: int
    items: int
    """The number of items. A QA row gives two."""
    bytes: int
    columns: dict[str, str]
    """The column that each field is read from."""
    mapping: str | None
    """The `columns` that came with the upload."""
    encoding: str | None = None
    """The `encoding` that came with the upload."""
    labels: str | None = None
    """The `labels` that came with the upload."""
    type: TaskName | None = None
    """The `type` that came with the upload, or the only one as which its rows can be read."""
    choices: str | None = None
    """The `choices` that came with the upload."""
    row_path: str | None = None
    """The `rows` that came with the upload."""
    fields: tuple[str, ...] = ()
    """The names in the layout that the upload was checked for."""
    warnings: tuple[str, ...]
    created_at: float

    @property
    def reading(self) -> Reading:
        return Reading.model_validate(dict(self) | {"columns": self.mapping, "rows": self.row_path}, extra="ignore")


class StoredDelta(FrozenModel):
    id: str
    name: str | None = None
    """The name that a user gave it, or else that of the job that made it or of the file that was uploaded."""
    base: str
    fingerprint: str
    """The base's fingerprint."""
    method: str
    heads: int
    fields: tuple[str, ...] = ()
    """The names in its template's layout."""
    type: TaskName = "predicate"
    values: tuple[str, ...] = ()
    """The choices or levels that it is fitted to."""
    dataset_names: tuple[str, ...] = ()
    """The `dataset_names` of the job that made it."""
    summary: str | None = None
    """The `summary` of the job that made it."""
    job: str | None = None
    """The id of that job, while it is stored."""
    bytes: int
    created_at: float


def is_delta_id(name: str) -> bool:
    return re.fullmatch(r"delta-[0-9a-f]{24}", name) is not None


class Alias(FrozenModel):
    """The state of an alias after one move."""

    name: str
    target: str
    """A delta's id, or a base's name."""
    fallback: str | None = None
    """The delta or the base that answers what the target abstains on."""
    previous: str | None
    version: int
    """The number of this move, counted from 1."""
    rollback: bool
    note: str | None
    moved_at: float
    caller: str | None = None
    """The name of the key that made the move."""
    rollback_target: str | None = None
    """Where a rollback would go now. It is null if there is no earlier target or that delta has been deleted, and
    in the history for every move but the last. A rollback to it still gets a 409 if that target cannot load, or if
    the alias is being served and the target's base is not."""


def is_alias_name(name: str) -> bool:
    return re.fullmatch(_ALIAS_NAME, name) is not None and not is_delta_id(name)
