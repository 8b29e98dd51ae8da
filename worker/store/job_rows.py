"""A job's items with their answers, which can be searched, filtered, and compared with those of another job."""

import json
import re
from itertools import islice
from pathlib import Path

from sqlalchemy import ColumnElement, Connection, FromClause, exists, false, func, insert, null, select, true

from nasa.schemas.jobs import JobRow, JobRows, RowCounts, RowFilter
from worker.rows_file import MAX_ROWS, SEPARATOR
from worker.store.database import Database, Query, Row
from worker.store.json_column import parse_row
from worker.store.tables import job_rows

_BATCH = 2000
_SAMPLE = 500
_other = job_rows.alias("other")


def insert_rows(connection: Connection, job: str, path: Path) -> None:
    with path.open() as file:
        while lines := list(islice(file, _BATCH)):
            connection.execute(insert(job_rows), [json.loads(line) | {"job": job} for line in lines])


def page_of_rows(
    database: Database, job: str, against: str | None, show: RowFilter, search: str, limit: int, offset: int
) -> JobRows:
    """Return some of a job's rows. With `against`, only those count that the other job has too."""
    own = job_rows.c
    found = select().select_from(job_rows).where(own.job == job)
    if against:
        found = _paired(database, found, against)
    if search:
        found = found.where(_contains(search) | (own.item_id == search))
    repeat = own.repeat | _other.c.repeat if against else own.repeat
    conditions = {
        "all": true(),
        "repeats": repeat,
        "labelled": own.label.is_not(None) & ~repeat,
        "right": (own.answer == own.label) & ~repeat,
        "errors": (own.answer != own.label) & ~repeat,
        "abstentions": own.answer.is_(None),
        "unsure": own.answer.is_not(None) & own.confidence.is_not(None),
        "different": own.answer.is_distinct_from(_other.c.answer) if against else false(),
        "other_right": (_other.c.answer == own.label) & ~repeat if against else false(),
        "other_abstentions": _other.c.answer.is_(None) if against else false(),
    }
    totals = (func.count().filter(one).label(name) for name, one in conditions.items())
    (counts,) = database.rows(found.add_columns(*totals))

    others = [(_other.c[name] if against else null()).label(f"other_{name}") for name in ("answer", "confidence")]
    query = found.add_columns(job_rows, *others).where(conditions[show])
    query = query.order_by(*[own.confidence] * (show == "unsure"), own.number).limit(limit).offset(offset)
    is_cut = database.scalar(select(own.number).filter_by(job=job, number=MAX_ROWS)) is not None
    return JobRows(data=map(_row, database.rows(query)), counts=RowCounts(**counts._asdict()), at_limit=is_cut)


def _paired(database: Database, rows: Query, against: str) -> Query:
    """Join each row to the same item in another job.

    Where the jobs put the same texts into the same fields, `key` tells an item from one with two fields swapped. Where
    they mostly do not, they read their files under other names, and only `loose_key` pairs the items.
    """

    def same(key: str, other: FromClause = _other) -> ColumnElement[bool]:
        return (other.c.job == against) & (other.c[key] == job_rows.c[key])

    loosely = rows.join(_other, same("loose_key"))
    has_twin = exists().where(same("key", job_rows.alias()))
    sample = database.scalars(loosely.add_columns(has_twin).order_by(job_rows.c.loose_key).limit(_SAMPLE))
    return rows.join(_other, same("key")) if 2 * sum(sample) > len(sample) else loosely


def _contains(words: str) -> ColumnElement[bool]:
    """Match words in either case. SQLite, and Postgres in some locales, know the cases of ASCII letters alone."""
    if words.isascii():
        return job_rows.c.texts.icontains(words, autoescape=True)
    cases = ("|".join(map(re.escape, sorted({one, one.lower(), one.upper(), one.casefold()}))) for one in words)
    return job_rows.c.texts.regexp_match("".join(f"(?:{one})" for one in cases))


def _row(row: Row) -> JobRow:
    texts = dict(zip(row.fields.split(SEPARATOR), row.texts.split(SEPARATOR), strict=True))
    return parse_row(JobRow, row._asdict() | {"id": row.item_id, "texts": texts})
