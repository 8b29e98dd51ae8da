"""The base of every setting and result."""

from pydantic import BaseModel, ConfigDict


class FrozenModel(BaseModel):
    """A frozen value that converts to and from JSON, and refuses fields that it does not know."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, protected_namespaces=()
    )
