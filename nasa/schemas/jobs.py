"""What a job can ask for, and a job as the service reports it. Its options are the library's, with ids for files."""

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field, JsonValue, TypeAdapter

from nasa.core.options import DataOptions, ExportOptions, ModelOptions, ReasonTokens, ScoreOptions, TableFormat
from nasa.core.template import BUILTIN_TEMPLATES, Template
from nasa.core.text import PRINTABLE, Interface
from nasa.core.values import FrozenModel, omitted
from nasa.methods.registry import AlignOptions
from nasa.workflows.verbs import VERBS

if TYPE_CHECKING:
    TemplateName = str
else:
    TemplateName = Literal[tuple(BUILTIN_TEMPLATES)]

JOB_TYPES = tuple(VERBS)
Name = Annotated[str, Field(min_length=1, max_length=1000, pattern=PRINTABLE)]
DatasetIds = Name | Annotated[tuple[Name, ...], Field(min_length=1, max_length=100)]
Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
ACTIVE_STATUSES = ("queued", "running")


class _JobLoadOptions(ModelOptions):
    delta: Name | None = None
    """The id of a stored delta to apply to `model`."""
    template: TemplateName | Template | None = None
    """A built-in template's name, or a template. A delta brings its own."""


class _AnsweringOptions(_JobLoadOptions):
    fallback: Name | None = omitted(None)
    """A model, or a stored delta's id, that answers what `model` abstains on."""
    fallback_reason: ReasonTokens = omitted(None)
    """The most tokens that the fallback may reason for."""
    verdicts: Name | None = omitted(None)
    """The column that holds a judge's answers. No model is then run, and `model` is only a name for that judge."""


class ReadJobOptions(DataOptions, _AnsweringOptions):
    pass


class DecideJobOptions(ReadJobOptions):
    format: TableFormat | None = None
    """The format of the file that holds the rows with their answers. If it is given, the result lists no answers. By
    default it follows the upload's name."""


class ScoreJobOptions(ScoreOptions, _AnsweringOptions):
    pass


class ExportJobOptions(ExportOptions, _JobLoadOptions):
    pass


class _FitJobOptions(AlignOptions, _JobLoadOptions):
    test: DatasetIds | None = None
    """The datasets to report on. By default rows are held out of `dataset`."""
    harm_data: DatasetIds | None = None
    """Datasets of QA rows for the harm check. By default it asks built-in questions."""


class AlignJobOptions(_FitJobOptions):
    like: Name | None = omitted(None)
    """The id of a stored delta, or an alias of one, whose recipe to follow and to compare with. An option that is given
    wins over the recipe."""


class RefitJobOptions(_FitJobOptions):
    """An option that is left out is as the current delta was made, except that the method is auto."""

    feedback: Name | None = None
    """The dataset of the feedback. By default one is made from the model's labelled decisions."""
    feedback_only: bool = False
    """Leave the original rows out, and so let the delta forget their task."""


class _Job(FrozenModel):
    model: Name
    """A hub id, a folder on the worker, an s3:// prefix, an alias, or a delta's id, which includes its base."""
    dataset: DatasetIds | None = None
    """The id of an uploaded dataset, or several. Without it the built-in set is used."""
    name: Name | None = None
    """A name to tell the job by. A delta that it makes has this name too, until it is given its own."""
    priority: int = Field(0, ge=-100, le=100)
    """Higher goes first. A running job is never interrupted."""
    timeout_seconds: float | None = Field(None, gt=0)
    """Fails an attempt that runs longer. The service has its own limit too."""
    interface: Interface = omitted("api")
    """With `command`, the job's messages name options as flags."""


class ScoreJob(_Job):
    type: Literal["score"]
    options: ScoreJobOptions = ScoreJobOptions()


class ReadJob(_Job):
    type: Literal["evaluate", "estimate"]
    options: ReadJobOptions = ReadJobOptions()


class DecideJob(_Job):
    type: Literal["decide"]
    options: DecideJobOptions = DecideJobOptions()


class RefitJob(_Job):
    """Fit a new delta to a served name's feedback, and to `dataset`, which is by default its original rows."""

    type: Literal["refit"]
    options: RefitJobOptions = RefitJobOptions()


class AlignJob(_Job):
    type: Literal["align"]
    options: AlignJobOptions = AlignJobOptions()


class ExportJob(_Job):
    type: Literal["export"]
    options: ExportJobOptions = ExportJobOptions()


class Rename(FrozenModel):
    name: Name | None
    """The new name. Null removes the name that was given."""


AnyJob = ScoreJob | ReadJob | DecideJob | AlignJob | RefitJob | ExportJob


JobRequest = Annotated[AnyJob, Field(discriminator="type")]


JOB_REQUEST: TypeAdapter[AnyJob] = TypeAdapter(JobRequest)


class JobProgress(FrozenModel):
    stage: str
    done: int
    total: int
    """The number of units in this stage, not in the whole job. It is zero where they cannot be counted."""


class JobError(FrozenModel):
    type: str
    message: str


class JobState(FrozenModel):
    id: str
    status: Status
    attempts: int
    progress: JobProgress | None
    error: JobError | None
    """Why the job failed. While the job is queued or running, this is what ended its last attempt."""


class Job(JobState):
    type: str
    name: str | None = None
    """The name that a user gave it."""
    caller: str | None = None
    """The name of the key that submitted it."""
    model: str
    target: str | None
    """The model that runs if `model` is an alias: the alias's target when the job was submitted."""
    dataset: str | tuple[str, ...] | None
    dataset_names: tuple[str, ...] = ()
    """The names of the files in `dataset`, which outlast the datasets. There are none for the built-in set."""
    options: dict[str, JsonValue]
    priority: int
    timeout_seconds: float | None
    result: dict[str, JsonValue] | None = None
    """The JSON of the command of the same name. A list of jobs leaves it out, since it can be large. A job that
    failed with `unusable_error` has the report of its alignment here."""
    summary: str | None = None
    """The headline of the result in plain words, once the job has succeeded."""
    delta: str | None = None
    """The id of the delta that an alignment made."""
    created_at: float
    started_at: float | None
    finished_at: float | None


RowFilter = Literal["all", "errors", "abstentions", "unsure", "different"]


class JobRow(FrozenModel):
    """An item with its answer, as text for people. A label or an answer is Yes, No or an option."""

    number: int
    id: str | None
    texts: dict[str, str]
    """The first 2,000 characters of each text that the model was shown."""
    label: str | None
    answer: str | None
    """Null for an abstention."""
    confidence: float | None
    other_answer: str | None
    """The answer in the job that was named as `against`."""
    other_confidence: float | None


class RowCounts(FrozenModel):
    """Counts of the rows that match the search."""

    all: int
    repeats: int
    """Labelled items that either job's delta was made from. They count in none of the figures that need a label."""
    labelled: int
    right: int
    errors: int
    """Answers that are not the label. An abstention is neither right nor an error."""
    abstentions: int
    unsure: int
    """Answers that have a confidence. That filter lists them from the least sure up."""
    different: int
    other_right: int
    other_abstentions: int


class JobRows(FrozenModel):
    data: tuple[JobRow, ...]
    counts: RowCounts
    at_limit: bool
    """Whether the job kept the most that any does, which is its first 100,000 items."""
