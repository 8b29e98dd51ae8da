"""Backing up the embedded store into one zip file, and restoring it. Both work while the service runs."""

import errno
import json
import re
import sqlite3
import zlib
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from lzma import LZMAError
from pathlib import Path
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from sqlalchemy import func, select, update

from nasa.core.errors import OptionError
from nasa.core.files import FilePath, atomic_write, check_writable, writing
from nasa.core.values import FrozenModel
from worker.errors import ConflictError, StoreError
from worker.settings import Settings, read_settings
from worker.store import Store
from worker.store.database import SQLITE_NAME, sqlite_file, sqlite_files
from worker.store.files import CHECKSUM_ENDING, export_key
from worker.store.jobs import HAS_CONTENT
from worker.store.scratch import Scratch
from worker.store.tables import aliases, datasets, decisions, deltas, jobs

__all__ = ["backup", "restore"]
FORMAT_VERSION = 1
_MANIFEST = "backup.json"
_KEY = re.compile(r"(datasets|deltas)/[\w-][\w.-]*|exports/job-\w+/\d+(\.sha256)?", re.ASCII)
_TRIES = 5
_DAMAGE = (BadZipFile, zlib.error, LZMAError, EOFError, KeyError, TypeError, ValueError, RuntimeError, OSError)
"""What `zipfile` and the manifest's parser raise for a damaged file."""


class Contents(FrozenModel):
    format_version: int = FORMAT_VERSION
    rows: dict[str, int]
    """How many datasets, deltas, jobs, aliases and logged decisions it holds."""
    missing: tuple[str, ...] = ()
    """The files that were lost before the backup. Only an earlier release wrote one without them."""
    files: tuple[str, ...] = ()
    """The keys of the files that it holds, since a zip file's own list has no checksum."""


def backup(path: FilePath, settings: Settings | None = None) -> Contents:
    """Write the store as it is at one moment. The file holds users' text, so only its owner may read it."""
    path = Path(path)
    check_writable(path)
    settings = settings or read_settings()
    live = _database_file(settings)
    if not live.is_file() or not live.stat().st_size:
        raise OptionError(f"There is no store in {live}. Set NASA_HOME to the service's.")
    if damage := _damage_of(live):
        raise StoreError(f"No backup was written, since {live} is damaged: {damage}.")

    with _opened(settings) as store, store.scratch.folder() as folder:
        own = [*sqlite_files(live), *store.files.local_folders]
        if any(path.resolve().is_relative_to(place.resolve()) for place in own):
            raise OptionError(f"{path} is a part of the store that is to be backed up. Name a file elsewhere.")
        for _ in range(_TRIES):
            _copy_database(live, folder / SQLITE_NAME)
            with _copy_in(folder) as snapshot:
                keys = _keys(snapshot)
                rows = _row_counts(snapshot)
            missing = {key for key in keys if not _fetch(store, key, folder)}
            if missing <= _keys(store):  # or else one was deleted since the snapshot, which is then stale
                break
        if not any(rows.values()) and any(store.files.names(name) for name in ("datasets", "deltas")):
            raise StoreError(f"No backup was written, since {live} is empty, and yet the storage holds files.")
        try:
            _verify(folder, excused=())
        except StoreError as error:
            raise StoreError(f"No backup was written. {error} Or delete it, if it is no longer needed.") from error

        contents = Contents(rows=rows, files=sorted(keys - missing))
        with (
            writing(path),
            atomic_write(path, 0o600) as stream,
            ZipFile(stream, "w", ZIP_DEFLATED, compresslevel=1) as archive,
        ):
            archive.writestr(_MANIFEST, contents.model_dump_json())
            for name in (SQLITE_NAME, *contents.files):
                archive.write(folder / name, name)
    return contents


def restore(path: FilePath, settings: Settings | None = None, *, force: bool = False) -> Contents:
    """Put a backup in place of the store, which must be empty unless `force` is set."""
    settings = settings or read_settings()
    live = _database_file(settings)
    with Scratch(settings.home).folder() as folder, ExitStack() as stack:
        contents = _unpack(Path(path), folder)
        if live.is_file() and (damage := _damage_of(live)):
            if not force:
                raise ConflictError(f"The store's own {live} is damaged: {damage}. Give --force to replace it.")
            _set_aside(live)

        store = stack.enter_context(_opened(settings))
        if not force and any((present := _row_counts(store)).values()):
            held = ", ".join(f"{count} {name}" for name, count in present.items() if count)
            raise ConflictError(f"The store holds {held}, which a restore would replace. Give --force to do that.")
        with _copy_in(folder) as snapshot:
            # The workers of its running jobs are gone, and so are their journals.
            snapshot.database.execute(update(jobs).values(journal=None, lease_until=0))
            keys = _keys(snapshot)

        for key in keys ^ _keys(store):
            if not key.endswith(CHECKSUM_ENDING):
                stack.enter_context(store.pending.changing(key))
        for key in keys:
            if (folder / key).exists():
                store.files.put(key, folder / key)
        _copy_database(folder / SQLITE_NAME, live)
    return contents


@contextmanager
def _opened(settings: Settings) -> Iterator[Store]:
    with closing(Store(settings)) as store:
        try:
            yield store
        except (OSError, sqlite3.Error) as error:
            raise StoreError(f"The store cannot be copied: {error}.") from error


def _database_file(settings: Settings) -> Path:
    if not (file := sqlite_file(settings)):
        raise OptionError("This works on SQLite. For Postgres, use pg_dump as docs/deployment.md describes.")
    return file


def _damage_of(database: Path) -> str | None:
    """Return the first fault that SQLite finds in a database. One that is only busy or out of reach has none."""
    try:
        with closing(sqlite3.connect(database, 60)) as connection:
            (finding,) = connection.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.OperationalError as error:
        raise StoreError(f"Cannot read {database}: {error}.") from error
    except sqlite3.DatabaseError as error:
        return str(error)
    return None if finding == "ok" else str(finding).splitlines()[-1]


def _set_aside(database: Path) -> None:
    """Rename a damaged database, from which something may yet be saved."""
    for file, aside in zip(sqlite_files(database), sqlite_files(f"{database}.damaged"), strict=True):
        with writing(database), suppress(FileNotFoundError):
            file.replace(aside)


def _copy_in(folder: Path) -> AbstractContextManager[Store]:
    """Open the copy in a folder, whatever the environment says about the store itself."""
    return closing(Store(Settings(home=folder, database_url=None, storage_url=str(folder))))


def _verify(folder: Path, excused: Collection[str]) -> None:
    """Check every row of a copy against its file's size and hash. This migrates the copy, or refuses a newer one."""
    with _copy_in(folder) as copy:
        for content in (copy.datasets, copy.deltas):
            for row in copy.database.rows(select(content.table)):
                if row.file not in excused:
                    content.verify(row, folder / row.file)
        for key in _keys(copy):
            if (folder / f"{key}{CHECKSUM_ENDING}").exists():
                deque(copy.files.stream(key), maxlen=0)


def _copy_database(source: Path, target: Path) -> None:
    """Copy through SQLite, which gives one consistent state and lets other connections go on."""
    with closing(sqlite3.connect(source, 60)) as reader, closing(sqlite3.connect(target, 60)) as writer:
        reader.backup(writer)


def _keys(store: Store) -> set[str]:
    """Return the files that the rows point to. A job of an earlier release may lack its own."""
    keys = store.database.scalars(select(datasets.c.file)) + store.database.scalars(select(deltas.c.file))
    for job in store.database.rows(select(jobs.c.id, jobs.c.token).where(HAS_CONTENT)):
        key = export_key(*job)
        keys += [key, key + CHECKSUM_ENDING]
    return set(filter(_KEY.fullmatch, keys))


def _row_counts(store: Store) -> dict[str, int]:
    tables = (datasets, deltas, jobs, aliases, decisions)
    return {table.name: store.database.scalar(select(func.count()).select_from(table)) for table in tables}


def _fetch(store: Store, key: str, folder: Path) -> bool:
    (copy := folder / key).parent.mkdir(parents=True, exist_ok=True)
    try:
        return copy.exists() or bool(store.files.fetch(key, copy))
    except FileNotFoundError:
        return False


def _unpack(path: Path, folder: Path) -> Contents:
    """Unpack and check the whole backup, before anything in the store is touched."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise OptionError(f"Cannot read {path}: {error.strerror}.") from error
    try:
        with file, ZipFile(file) as archive:
            manifest = json.loads(archive.read(_MANIFEST))
            if manifest["format_version"] > FORMAT_VERSION:
                raise OptionError(f"A newer release of nasa-align wrote {path}. Upgrade.")
            contents = Contents.model_validate(manifest, extra="ignore")
            for name in {SQLITE_NAME, *contents.files, *archive.namelist()} - {_MANIFEST}:
                archive.open(name).close()  # this compares the name with the one before its content
                if name == SQLITE_NAME or _KEY.fullmatch(name):
                    archive.extract(name, folder)
        if damage := _damage_of(folder / SQLITE_NAME):
            raise StoreError(f"Its database has a fault: {damage}")
        _verify(folder, contents.missing)
    except (*_DAMAGE, StoreError) as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):  # the disk failed, not the backup
            raise StoreError(f"Cannot unpack {path}: {error.strerror}.") from error
        cause = str(error).partition(". ")[0].rstrip(".")
        raise OptionError(
            f"{path} is damaged, or is not a file of `nasa backup`. Nothing was changed. {cause}."
        ) from error
    return contents
