"""Opening the database, bringing it up to date, and reading its clock."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from filelock import FileLock
from sqlalchemy import URL, ColumnElement, Connection, Double, create_engine, event, literal_column, make_url, select
from sqlalchemy.exc import SQLAlchemyError

from worker.errors import StoreError
from worker.settings import Settings

_BUSY_SECONDS = 30
_CLOCKS = {
    "sqlite": "((julianday('now') - 2440587.5) * 86400.0)",
    "postgresql": "extract(epoch from clock_timestamp())::float8",
}


class Database:
    def __init__(self, settings: Settings) -> None:
        try:
            url = make_url(settings.database_url or URL.create("sqlite", database=str(settings.home / "nasa.db")))
            backend = url.get_backend_name()
            if backend not in _CLOCKS:
                raise StoreError(f"NASA_DATABASE_URL names a {backend} database. Use sqlite or postgresql.")
            self._sqlite = backend == "sqlite"
            self._engine = create_engine(url, pool_pre_ping=True, hide_parameters=True)
            if self._sqlite:
                event.listen(self._engine, "connect", _prepare_sqlite)
            # Processes that start together take turns: SQLite does not wait for the switch to WAL.
            with FileLock(settings.home / "migration.lock"):
                self._migrate()
        except CommandError as error:
            raise StoreError(f"A newer release of nasa-align wrote this database. Upgrade. ({error})") from error
        except (SQLAlchemyError, ImportError, OSError, ValueError) as error:
            raise StoreError(f"Cannot open the database: {getattr(error, 'orig', error)}.") from error
        self.now: ColumnElement[float] = literal_column(_CLOCKS[backend], Double)
        """The database's clock, on which workers on different machines agree."""

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with self._engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """One transaction. SQLite takes its write lock first, since a reader that turns writer cannot wait for it."""
        with self._engine.begin() as connection:
            if self._sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def answers(self) -> bool:
        try:
            with self.read() as connection:
                return connection.scalar(select(self.now)) is not None
        except SQLAlchemyError:
            return False

    def close(self) -> None:
        self._engine.dispose()

    def _migrate(self) -> None:
        config = Config()
        config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
        with self.write() as connection:
            config.attributes["connection"] = connection
            command.upgrade(config, "head")


def _prepare_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # `write` begins transactions, not the driver
    connection.execute(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000}")
    connection.execute("PRAGMA journal_mode = WAL")
