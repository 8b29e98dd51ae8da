"""The tables as they are today. A change here needs a new version in `migration.py`. Times are seconds since 1970."""

from functools import partial
from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Double, ForeignKey, Index, Integer, MetaData, Table, Text, false

from worker.store.json_column import StoredJson

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    },
)
Key = partial(Column[Any], primary_key=True)
NotNull = partial(Column[Any], nullable=False)
ListColumn = partial(NotNull, type_=StoredJson(list, required=True), server_default="[]")


def _content_table(name: str, *columns: Column[Any]) -> Table:
    """Return the table of a `ContentStore`."""
    return Table(
        name,
        metadata,
        Key("id", Text),
        *columns,
        NotNull("file", Text),
        NotNull("bytes", BigInteger),
        NotNull("created_at", Double),
        Column("uploaded_again_at", Double),
    )


datasets = _content_table(
    "datasets",
    NotNull("name", Text),
    NotNull("rows", Integer),
    NotNull("items", Integer),
    NotNull("warnings", StoredJson(list, required=True)),
    NotNull("columns", StoredJson(required=True), server_default="{}"),  # the column that each field is read from
    Column("mapping", Text),  # the `columns` field of the upload
    Column("encoding", Text),  # the `encoding` field of the upload
    Column("labels", Text),  # the `labels` field of the upload
    Column("type", Text),  # the `type` field of the upload
    Column("choices", Text),  # the `choices` field of the upload
    Column("row_path", Text),  # the `rows` field of the upload
    ListColumn("fields"),  # of the upload's layout
)

deltas = _content_table(
    "deltas",
    NotNull("base", Text),
    NotNull("fingerprint", Text),
    NotNull("method", Text),
    NotNull("heads", Integer),
    ListColumn("fields"),  # of its template's layout
    NotNull("type", Text, server_default="predicate"),
    ListColumn("values"),  # its choices or levels
    Column("at_fitting", StoredJson()),
    # While the job that made a delta is stored, it supplies whichever of these three the delta lacks.
    Column("name", Text),
    ListColumn("dataset_names"),
    Column("summary", Text),
    Column("request", StoredJson()),  # the `spec` of the job that made it, once that job is deleted
)

jobs = Table(
    "jobs",
    metadata,
    Key("id", Text),
    NotNull("type", Text),
    NotNull("priority", Integer),
    NotNull("spec", StoredJson(required=True, verbatim=True)),  # a job never runs on altered text
    Column("target", Text),  # what its model pointed at when it was submitted, if that is an alias
    NotNull("served", Boolean),  # its model was given to the gateway's --model, and so is allowed
    Column("origin", StoredJson()),  # where the gateway loaded that model from
    Column("idempotency_key", Text, unique=True),
    NotNull("status", Text),
    NotNull("attempts", Integer),
    NotNull("token", Integer),  # rises with each claim; a write under an older one is ignored
    Column("lease_until", Double),
    Column("journal", Text),  # the stored file from which a retry resumes
    NotNull("events", Integer),  # the number of its latest event
    Column("progress", StoredJson()),
    Column("error", StoredJson()),
    Column("result", StoredJson()),
    NotNull("created_at", Double),
    Column("started_at", Double),
    Column("finished_at", Double),
    Column("name", Text),
    ListColumn("dataset_names"),
    Column("summary", Text),
    Column("delta", Text, index=True),  # the delta that it made, which may have been deleted since
    NotNull("from_log", Boolean, server_default=false()),  # it reads a dataset of logged decisions
    NotNull("caller", Text, server_default=""),  # the name of the key that submitted it
    Index(None, "status", "created_at"),
    Index(None, "caller", "started_at"),
)

job_events = Table(
    "job_events",
    metadata,
    Key("job", Text, ForeignKey("jobs.id", ondelete="CASCADE")),
    Key("number", Integer),
    NotNull("state", StoredJson(required=True)),
)

job_rows = Table(
    "job_rows",
    metadata,
    Key("job", Text, ForeignKey("jobs.id", ondelete="CASCADE")),
    Key("number", Integer),
    NotNull("key", Text),  # the same for this item in another job
    Column("loose_key", Text),  # the same whichever field holds each of its texts
    Column("item_id", Text),
    NotNull("fields", Text),  # the names of its texts
    NotNull("texts", Text),
    Column("label", Text),
    Column("answer", Text),
    Column("confidence", Double),
    NotNull("repeat", Boolean),  # the delta was made from this item
    # Counts and comparisons need nothing but one of these two.
    *(Index(None, "job", key, "answer", "label", "confidence", "repeat") for key in ("key", "loose_key")),
    Index(None, "job", "confidence", "number"),
)

# A job has rows here only while it is queued or running. The foreign keys keep its inputs from being deleted.
job_inputs = Table(
    "job_inputs",
    metadata,
    NotNull("job", Text, ForeignKey("jobs.id"), index=True),
    Column("dataset", Text, ForeignKey("datasets.id")),
    Column("delta", Text, ForeignKey("deltas.id")),
)

aliases = Table(
    "aliases",
    metadata,
    Key("name", Text),
    NotNull("version", Integer),  # the version of its latest move
    Column("delta", Text, ForeignKey("deltas.id")),  # keeps its target from being deleted
)

alias_moves = Table(
    "alias_moves",
    metadata,
    Key("name", Text, ForeignKey("aliases.name", ondelete="CASCADE")),
    Key("version", Integer),
    NotNull("target", Text),
    Column("previous", Text),
    Column("undo", Integer),  # the version that a rollback from here restores
    NotNull("rollback", Boolean),
    Column("note", Text),
    NotNull("moved_at", Double),
    Column("fallback", Text),
    Column("caller", Text),
)

decisions = Table(
    "decisions",
    metadata,
    Key("id", Text),  # begins with the time, so ids sort by age
    NotNull("model", Text),
    Column("delta", Text),
    Column("queue", Text),  # "random" or "hard" while it waits for a review
    NotNull("created_at", Double),
    NotNull("rank", Double),  # the lowest in a queue is offered first
    NotNull("offered", Boolean),  # it has been drawn for the random sample
    NotNull("said_yes", Boolean),
    NotNull("item", StoredJson(required=True)),
    NotNull("answer", StoredJson(required=True)),
    Column("expires_at", Double, index=True),  # set only by a process that was given no NASA_DECISION_LOG_DAYS
    Column("shortening", Text),  # "any" or "all" if its context was split, and "cut" if it was truncated
    Column("item_hash", Text, index=True),  # the same for repeats of one item to one name
    Column("reviewer", Text),  # whom it was last handed to
    Column("held_until", Double),  # until when nobody else is offered it
    Index(None, "model", "delta", "queue", "rank"),
    Index(None, "model", "id"),
)

labels = Table(
    "labels",
    metadata,
    Key("decision", Text, ForeignKey("decisions.id", ondelete="CASCADE")),
    NotNull("model", Text),
    Column("delta", Text),
    NotNull("decided_at", Double),
    NotNull("label", Text),  # as JSON
    NotNull("said_yes", Boolean),
    NotNull("correct", Boolean),
    NotNull("random", Boolean),
    NotNull("copied", Boolean, server_default=false()),  # from a repeat of its item
    Column("labelled_by", Text),
    Index(None, "model", "decided_at"),
)

# These two hold only counts, so they are kept whether or not decisions are logged.
traffic = Table(
    "traffic",
    metadata,
    Key("model", Text),
    Key("target", Text),  # the delta that answered, or "" for a base
    Key("start", BigInteger),
    *(NotNull(name, BigInteger) for name in ("total", "yes", "no", "abstained", "flagged")),
    NotNull("options", BigInteger, server_default="0"),  # the choices and scores among the total
    NotNull("fallback", BigInteger, server_default="0"),  # the answers that an alias's fallback gave
)

traffic_windows = Table(
    "traffic_windows",
    metadata,
    Key("model", Text),
    Key("target", Text),
    NotNull("recent", Text),  # a code for each of the target's last decisions
    NotNull("past", Text),  # the same for its first ones, with which those are compared
    NotNull("seen_at", Double),
)
