"""What the supervisor and a job's process say to each other: one order in, and reports out, as lines of JSON."""

from pathlib import Path

from pydantic import JsonValue

from nasa.core.values import FrozenModel
from nasa.delta.manifest import Base
from nasa.schemas.job_requests import Spec


class DataFile(FrozenModel):
    name: str
    path: Path
    columns: str | None


class JobInput(FrozenModel):
    """A job with its ids turned into local files, so that its process needs no database."""

    spec: Spec
    base: str
    delta: Path | None
    files: dict[str, tuple[DataFile, ...]]
    """By the field that named them: `dataset`, `options.test` or `options.harm_data`."""
    origin: Base | None
    """Set for a model that the gateway serves. The tokenizer and adapter base named here are allowed."""
    allowed: str | None
    """The worker's NASA_ALLOWED_MODELS, for the tokenizer or base that a delta or an adapter names."""
    out: Path
    """Where to write a new delta, or an export's zip file."""
    journal: Path
    """Where tuning saves its progress, and finds that of an earlier attempt."""


class Report(FrozenModel):
    """Progress, or as the last report a result or an error."""

    progress: tuple[str, int, int] | None = None
    result: dict[str, JsonValue] | None = None
    error: tuple[str, str] | None = None
    """A type and a message."""
    passing: bool = False
    """Another attempt may not meet this error."""
