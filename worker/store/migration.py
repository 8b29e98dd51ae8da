"""Bringing a database up to the tables of `tables.py`.

Whatever a database lacks is added from those definitions. Only a change to existing rows, or a removal, needs a step.
"""

from sqlalchemy import Column, Connection, MetaData, String, Table, delete, insert, inspect, select, text, update
from sqlalchemy.schema import CreateColumn

from worker.errors import StoreError
from worker.store.summaries import summary_columns
from worker.store.tables import datasets, job_rows, jobs, metadata

VERSION = 12
_versions = Table("alembic_version", MetaData(), Column("version_num", String(32), primary_key=True))
"""Earlier releases look here too, and refuse a version that they do not know."""
_MARK_JOBS_FROM_LOG = """
    UPDATE jobs SET from_log = true
    WHERE type = 'refit' OR CAST(dataset_names AS TEXT) LIKE '%"feedback on %' OR EXISTS (
        SELECT 1 FROM datasets
        WHERE datasets.name LIKE 'feedback on %' AND CAST(jobs.spec AS TEXT) LIKE '%' || datasets.id || '%'
    )
"""
_FROM_VERSION_7 = (
    _MARK_JOBS_FROM_LOG,
    "DROP INDEX ix_decisions_model_queue_rank",
    "DROP INDEX ix_decisions_queue_rank",
    'UPDATE traffic SET options = total - yes - "no" - abstained',
    "INSERT INTO traffic_windows (model, target, recent, past, seen_at) "
    "SELECT model, target, codes, '', seen_at FROM recent_traffic",
    "DROP TABLE recent_traffic",
)


def migrate(connection: Connection) -> None:
    """Create or upgrade the tables. The caller holds a transaction, and keeps other processes out."""
    _versions.create(connection, checkfirst=True)
    found = connection.scalar(select(_versions)) or "0"
    if not found.isdecimal() or (version := int(found)) > VERSION:
        raise StoreError(f"A newer release of nasa-align wrote this database. Upgrade. (Its version is {found}.)")
    if version == VERSION:
        return

    metadata.create_all(connection, checkfirst=version > 0)  # with no version, a table that is there is a stranger's
    for table in metadata.sorted_tables:
        _complete(connection, table)
    if version < 5:
        _describe_jobs(connection)
    if version == 7:
        for statement in _FROM_VERSION_7:
            connection.execute(text(statement))
    if version == 11:
        connection.execute(update(job_rows).values(loose_key=job_rows.c.key))
    connection.execute(delete(_versions))
    connection.execute(insert(_versions).values(version_num=str(VERSION)))


def _complete(connection: Connection, table: Table) -> None:
    """Add the columns and the indexes that a table lacks."""
    present = {column["name"] for column in inspect(connection).get_columns(table.name)}
    for column in table.c:
        if column.name not in present:
            connection.exec_driver_sql(f"ALTER TABLE {table} ADD COLUMN {CreateColumn(column).compile(connection)}")
    for index in table.indexes:
        index.create(connection, checkfirst=True)


def _describe_jobs(connection: Connection) -> None:
    """Read one result at a time, since they can be large. A dataset that has been deleted is named by its id."""
    names = {row.id: row.name for row in connection.execute(select(datasets))}
    for id_ in connection.scalars(select(jobs.c.id)).all():
        job = connection.execute(select(jobs).filter_by(id=id_)).one()
        given = job.spec.get("dataset") or []
        dataset_names = [names.get(one, one) for one in map(str, given if isinstance(given, list) else [given])]
        described = summary_columns(job.type, job.result or {})
        connection.execute(update(jobs).filter_by(id=id_).values(dataset_names=dataset_names, **described))
