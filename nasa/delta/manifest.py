"""What a delta records beside its tensors. Every field here is part of the stored format."""

from typing import Literal

from pydantic import Field, JsonValue

from nasa.core.template import Template
from nasa.core.values import FrozenModel
from nasa.delta.harm import Harm
from nasa.stats.calibration import Calibration

FORMAT_VERSION = 1
ChosenBy = Literal["nas", "effect", "random"]


class Origin(FrozenModel):
    """Where a model came from."""

    model: str
    """A hub id, a folder or an S3 prefix."""
    revision: str | None
    tokenizer: str | None = None
    """Set where it had none of its own."""
    adapter_base: str | None = None
    """Set where it is a PEFT adapter."""


class Base(Origin):
    fingerprint: str
    """This alone decides whether a base fits."""


class TunedHead(FrozenModel):
    layer: int = Field(ge=0)
    head: int = Field(ge=0)
    chosen_by: ChosenBy
    nas: float
    """Its mean NAS on the probing items, before tuning."""
    touches: tuple[int, ...]
    """Every head of the layer that reads the changed keys."""


class Training(FrozenModel):
    method: str
    options: dict[str, JsonValue]
    data: str
    data_hash: str
    train_rows: int
    validation_rows: int
    row_hashes: tuple[str, ...]
    """Recognises the labelled rows that it was made from, so that an evaluation can leave them out."""


class Recentred(FrozenModel):
    parent: str | None
    """The delta whose offset was moved, or null for a base."""
    data: str
    data_hash: str
    items: int


class Manifest(FrozenModel):
    format_version: int = FORMAT_VERSION
    base: Base
    template: Template
    heads: tuple[TunedHead, ...]
    calibration: Calibration
    base_calibration: Calibration
    """The same fit for the untuned base: the threshold that tuning has to beat."""
    dtype: str
    """The precision that both calibrations were fitted in."""
    training: Training
    harm: Harm | None = None
    recentred: Recentred | None = None
