"""Opening the database, bringing it up to date, and reading its clock."""

import logging
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from filelock import FileLock
from sqlalchemy import (
    URL,
    ColumnElement,
    Connection,
    Double,
    Engine,
    create_engine,
    event,
    func,
    literal_column,
    make_url,
    select,
)
from sqlalchemy.exc import OperationalError, SQLAlchemyError

from worker.errors import StoreError
from worker.settings import Settings

_log = logging.getLogger(__name__)
_BUSY_SECONDS = 30
_MIGRATION_LOCK = 0x4E415341
_ALEMBIC = threading.Lock()
"""Alembic keeps its context in a global."""
_SQLITE_CLOCK = "((julianday('now') - 2440587.5) * 86400.0)"
_POSTGRES_CLOCK = "extract(epoch from clock_timestamp())::float8"


class Database:
    """A Postgres that is down at the start is migrated when it first answers."""

    def __init__(self, settings: Settings) -> None:
        self._migrated, self._sqlite = False, True
        try:
            self._engine = _connect(settings)
            self._sqlite = self._engine.name == "sqlite"
            self._migrate()
        except (SQLAlchemyError, ImportError, OSError, ValueError) as error:
            if self._sqlite or not isinstance(error, OperationalError):
                raise StoreError(f"Cannot open the database: {getattr(error, 'orig', error)}.") from error
            _log.warning("The database does not answer yet", extra={"cause": str(error.orig)})
        self.now: ColumnElement[float] = literal_column(_SQLITE_CLOCK if self._sqlite else _POSTGRES_CLOCK, Double)
        """The database's clock, on which workers on different machines agree."""

    @contextmanager
    def read(self) -> Iterator[Connection]:
        self._migrate()
        with self._engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        self._migrate()
        with self._transaction() as connection:
            yield connection

    def answers(self) -> bool:
        try:
            with self.read() as connection:
                return connection.scalar(select(self.now)) is not None
        except (SQLAlchemyError, StoreError):
            return False

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        """SQLite takes its write lock first, since a reader that turns writer cannot wait for it."""
        with self._engine.begin() as connection:
            if self._sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def _migrate(self) -> None:
        """Processes that start together take turns. SQLite needs a file lock: it does not wait to switch to WAL."""
        if self._migrated:
            return
        config = Config()
        config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
        turn = FileLock(f"{self._engine.url.database}.lock") if self._sqlite else nullcontext()
        with turn, self._transaction() as connection:
            if not self._sqlite:
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '60s'")
                connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            config.attributes["connection"] = connection
            try:
                with _ALEMBIC:
                    command.upgrade(config, "head")
            except CommandError as error:
                raise StoreError(f"A newer release of nasa-align wrote this database. Upgrade. ({error})") from error
        self._migrated = True


def _connect(settings: Settings) -> Engine:
    url = make_url(settings.database_url or URL.create("sqlite", database=str(settings.home / "nasa.db")))
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        engine = create_engine(url, hide_parameters=True, max_overflow=40)
        event.listen(engine, "connect", _prepare_sqlite)
        return engine
    if url.get_backend_name() not in ("postgres", "postgresql"):
        raise StoreError("NASA_DATABASE_URL must be postgresql://… or sqlite:///FILE.")
    # A process that freezes in a transaction must not hold a job's row for longer than its lease.
    frozen = f"-c idle_in_transaction_session_timeout={int(max(settings.lease_seconds, 5) * 1000)}"
    query = {"connect_timeout": "5", "tcp_user_timeout": "15000", "keepalives_idle": "10", "options": frozen}
    url = url.set(drivername="postgresql+psycopg", query={**query, **url.query})
    return create_engine(url, pool_pre_ping=True, hide_parameters=True)


def _prepare_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # `_transaction` begins transactions, not the driver
    for pragma in (f"busy_timeout = {_BUSY_SECONDS * 1000}", "journal_mode = WAL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")
