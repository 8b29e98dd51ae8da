"""The SQLite or Postgres database: connecting, migrating, transactions and one-off queries."""

import hashlib
import logging
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock
from sqlalchemy import (
    URL,
    Connection,
    Double,
    Engine,
    Executable,
    FunctionElement,
    Insert,
    Select,
    Table,
    create_engine,
    event,
    func,
    make_url,
    select,
)
from sqlalchemy import Row as TypedRow
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import DBAPIError, InterfaceError, OperationalError, SQLAlchemyError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

from nasa.schemas.stored import Page, V
from worker.errors import StoreError
from worker.settings import Settings
from worker.store.files import make_private
from worker.store.migration import migrate

_log = logging.getLogger(__name__)
_BUSY_SECONDS = 30
_ADVISORY_LOCK_ID = 0x4E415341
SQLITE_NAME = "nasa.db"
Query = Select[*tuple[Any, ...]]
Row = TypedRow[*tuple[Any, ...]]


class _Clock(FunctionElement[float]):
    type = Double()
    inherit_cache = True


@compiles(_Clock)
def _read_clock(_: _Clock, compiler: SQLCompiler, **options: object) -> str:
    if compiler.dialect.name == "sqlite":
        return "((julianday('now') - 2440587.5) * 86400.0)"
    return "extract(epoch from clock_timestamp())::float8"


NOW = _Clock()
"""The database's clock, on which workers on different machines agree."""


class Database:
    """A migrated database. If Postgres is down at start-up, it is migrated when it first answers."""

    def __init__(self, settings: Settings) -> None:
        self._migrated = False
        self._sqlite = True
        self._idle_milliseconds = int(max(settings.lease_seconds, 5) * 1000)
        try:
            self._engine = _connect(settings)
            self._sqlite = self._engine.name == "sqlite"
            self._migrate()
        except (SQLAlchemyError, ImportError, OSError, ValueError) as error:
            if self._sqlite or not isinstance(error, OperationalError):
                raise StoreError(f"Cannot open the database: {getattr(error, 'orig', error)}.") from error
            _log.warning("The database does not answer yet", extra={"cause": str(error.orig)})
        url = self._engine.url
        self.address_hash = hashlib.sha256(ascii((url.host, url.port, url.database)).encode()).hexdigest()[:16]
        """A name for the database's address, which tells it from another that uses the same storage."""

    def read(self) -> Connection:
        """Return a connection that holds no transaction open between its statements."""
        self._migrate()
        connection = self._engine.connect()
        return connection if self._sqlite else connection.execution_options(isolation_level="AUTOCOMMIT")

    def write(self) -> AbstractContextManager[Connection]:
        self._migrate()
        return self._transaction()

    def scalar(self, query: Query) -> Any:
        with self.read() as connection:
            return connection.scalar(query)

    def scalars(self, query: Query) -> list[Any]:
        return [row[0] for row in self.rows(query)]

    def row(self, query: Query) -> Row | None:
        return next(iter(self.rows(query)), None)

    def rows(self, query: Query) -> Sequence[Row]:
        with self.read() as connection:
            return connection.execute(query).all()

    def execute(self, statement: Executable) -> bool:
        """Run a statement in a transaction of its own, and return whether it changed a row."""
        with self.write() as connection:
            return connection.execute(statement).rowcount > 0

    def page(self, query: Query, limit: int, parse: Callable[[Row], V]) -> Page[V]:
        rows = self.rows(query.limit(limit + 1))
        return Page(data=map(parse, rows[:limit]), has_more=len(rows) > limit)

    def upsert(self, table: Table, **changes: object) -> Insert:
        """Return an insert that gives a row which is there already these changes, or with none leaves it as it is."""
        insert = sqlite.insert(table) if self._sqlite else postgresql.insert(table)
        if changes:
            return insert.on_conflict_do_update(index_elements=table.primary_key, set_=changes)
        return insert.on_conflict_do_nothing()

    def is_reachable(self) -> bool:
        try:
            return self.scalar(select(NOW)) is not None
        except (SQLAlchemyError, StoreError):
            return False

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        """Begin a transaction. SQLite takes its write lock first, since a reader that turns writer cannot wait."""
        with self._engine.begin() as connection:
            if self._sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                # A process that freezes here must not hold a job's row for longer than its lease. The limit is set
                # for each transaction, since PgBouncer refuses start-up options and shares sessions among clients.
                connection.exec_driver_sql(f"SET LOCAL idle_in_transaction_session_timeout = {self._idle_milliseconds}")
            yield connection

    def _migrate(self) -> None:
        """Migrate once, one process at a time. SQLite needs a file lock, since it does not wait to switch to WAL."""
        if self._migrated:
            return
        file_lock = FileLock(f"{self._engine.url.database}.lock") if self._sqlite else nullcontext()
        with file_lock, self._transaction() as connection:
            if not self._sqlite:
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '60s'")
                connection.execute(select(func.pg_advisory_xact_lock(_ADVISORY_LOCK_ID)))
            migrate(connection)
        self._migrated = True


def is_outage(error: BaseException) -> bool:
    """Return whether the database failed to answer, rather than refused a value that it will refuse again."""
    if not isinstance(error, DBAPIError):
        return isinstance(error, PoolTimeoutError)
    too_large = str(getattr(error.orig, "sqlstate", "")).startswith("54")  # Postgres's "program limit exceeded"
    return error.connection_invalidated or (isinstance(error, OperationalError | InterfaceError) and not too_large)


def sqlite_file(settings: Settings) -> Path | None:
    """Return the file of the embedded database, or None if the settings name another kind of database."""
    if not (url := settings.database_url):
        return settings.home / SQLITE_NAME
    name = url.startswith("sqlite") and make_url(url).database
    return Path(name) if name and name != ":memory:" else None


def sqlite_files(database: Path | str) -> list[Path]:
    """Return all the files that a SQLite database may have."""
    return [Path(f"{database}{ending}") for ending in ("", "-wal", "-shm")]


def _connect(settings: Settings) -> Engine:
    file = sqlite_file(settings)
    url = make_url(settings.database_url or URL.create("sqlite", database=str(file)))
    if file:
        if not file.exists():
            file.touch(0o600)  # SQLite gives its other files this mode too
        for path in sqlite_files(file):
            with suppress(FileNotFoundError):
                make_private(path)
        engine = create_engine(url, hide_parameters=True, max_overflow=40, connect_args={"timeout": _BUSY_SECONDS})
        event.listen(engine, "connect", _prepare_sqlite)
        return engine
    if url.get_backend_name() not in ("postgres", "postgresql"):
        raise StoreError("NASA_DATABASE_URL must be postgresql://… or sqlite:///FILE.")

    query = {"connect_timeout": "5", "tcp_user_timeout": "15000", "keepalives_idle": "10"}
    url = url.set(drivername="postgresql+psycopg", query={**query, **url.query})
    # A prepared statement belongs to one session, and behind PgBouncer the next transaction may get another.
    return create_engine(url, pool_pre_ping=True, hide_parameters=True, connect_args={"prepare_threshold": None})


def _prepare_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # `_transaction` begins transactions, not the driver
    for pragma in ("journal_mode = WAL", "foreign_keys = ON", "secure_delete = ON"):
        connection.execute(f"PRAGMA {pragma}")
