"""The JSON lines that pass between a worker and a job's process: one `JobInput` in, and `JobMessage`s out."""

from pathlib import Path

from pydantic import JsonValue

from nasa.core.text import printable
from nasa.core.values import FrozenModel
from nasa.data.dataset import RowSource
from nasa.delta.manifest import Base
from nasa.schemas.jobs import JobError, JobProgress, JobRequest
from worker.excerpts import shortened

_MAX_MESSAGE_CHARACTERS = 10_000


class JobInput(FrozenModel):
    """A job with its ids turned into local files, so that its process needs no database."""

    spec: JobRequest
    base: str
    delta: Path | None
    second: tuple[str, Path | None] | None = None
    """The base and the delta of the fallback, or of the delta that an alignment is to be like."""
    files: dict[str, list[RowSource]]
    """The data files, by the request's field that named them: `dataset`, `test` and so on."""
    origin: Base | None
    """Where the gateway loaded the model from, if it serves it. This tokenizer and adapter base are allowed."""
    allowed: str | None
    """The worker's NASA_ALLOWED_MODELS, for the tokenizer or base that a delta or an adapter names."""
    endpoints: dict[str, str]
    """The entries of the worker's NASA_ENDPOINTS for the job's models."""
    out: Path
    """Where to write a new delta, an export's zip file, or the rows with their answers."""
    journal: Path
    """Where tuning or deciding saves its progress, and finds that of an earlier attempt."""

    @property
    def rows(self) -> Path:
        """Where to write the items with their answers."""
        return self.out.with_name("answered-rows")


class JobMessage(FrozenModel):
    """A message from a job's process. It holds progress, except for the last, which holds a result or an error.

    An alignment that is refused as chance has both.
    """

    progress: JobProgress | None = None
    result: dict[str, JsonValue] | None = None
    error: JobError | None = None
    retryable: bool = False
    """Whether the error is transient, so that another attempt may succeed."""


def failure(type_: str, message: str, *, retryable: bool = False) -> JobMessage:
    """Return the end of a job with an error that can be sent, stored and shown, whatever text its message quotes."""
    text = shortened(printable(message), _MAX_MESSAGE_CHARACTERS)
    return JobMessage(error=JobError(type=type_, message=text), retryable=retryable)


def unrecordable(error: Exception) -> JobMessage:
    """Describe a result that JSON or the database refused. A database error's own text would hold its statement."""
    return failure("result_error", f"The job's result cannot be recorded: {getattr(error, 'orig', error)}")
