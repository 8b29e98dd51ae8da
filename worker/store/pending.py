"""Markers for the files that are being stored or deleted, from which a sweep finishes what a killed process began.

A sweep goes by these markers, and never by a file's lack of a row, since to the wrong database every file lacks one.
"""

import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from sqlalchemy import Connection, select

from nasa.core.errors import NasaError
from nasa.schemas.jobs import ACTIVE_STATUSES
from worker.store.database import NOW, Database
from worker.store.files import Files
from worker.store.tables import jobs, metadata

RECORD_SECONDS = 3600
"""How long a writer has to store a dataset or a delta and record its row."""
_COMMIT_SECONDS = 600
"""How much longer a sweep waits, for a transaction that began just in time."""
_KEY = r"(?:datasets|deltas)\+[\w-]+\.[0-9a-f]{12}|(?:journals|exports)\+job-[0-9a-f]{24}(?:\+\d+)?"
_MARKER = re.compile(rf"(\d+)\.[0-9a-f]{{8}}\.({_KEY})", re.ASCII)


class Marker(NamedTuple):
    name: str
    key: str
    deadline: int
    """The time on the database's clock after which the file's row may no longer be written."""


class PendingFiles:
    def __init__(self, database: Database, files: Files) -> None:
        self._database = database
        self._files = files
        self._folder = f"pending/{database.address_hash}"

    def mark(self, key: str) -> Marker:
        """Note that the file or folder `key` is about to be stored, or to lose its row."""
        deadline = int(self._database.scalar(select(NOW))) + RECORD_SECONDS
        name = f"{deadline}.{secrets.token_hex(4)}.{key.replace('/', '+')}"
        self._files.write(f"{self._folder}/{name}", b"")
        return Marker(name, key, deadline)

    def settle(self, marker: Marker) -> None:
        """Remove the marker, and before it the file unless a row points to that."""
        if self.discard_unless_recorded(marker.key):
            self._files.discard_file(f"{self._folder}/{marker.name}")

    def discard_unless_recorded(self, key: str) -> bool:
        """Remove a file or a folder that no row points to. Return False if it should have gone, and is still there."""
        return self._is_recorded(key) or self._files.discard(key)

    @contextmanager
    def changing(self, key: str) -> Iterator[None]:
        """Mark `key` during the block. After a database error a commit may still land, so the sweep settles it."""
        marker = self.mark(key)
        try:
            yield
        except (OSError, NasaError):
            self.settle(marker)
            raise
        self.settle(marker)

    def require_in_time(self, connection: Connection, marker: Marker) -> None:
        """Refuse to record a file that a sweep may have removed."""
        if connection.execute(select(NOW)).scalar_one() > marker.deadline:
            raise TimeoutError(f"storing a file took more than {RECORD_SECONDS} seconds")

    def sweep(self) -> None:
        """Remove what killed processes left. With nothing to remove, this lists three folders."""
        now = self._database.scalar(select(NOW))
        for match in filter(None, map(_MARKER.fullmatch, self._files.names(self._folder))):
            marker = Marker(match[0], match[2].replace("+", "/"), int(match[1]))
            if now > marker.deadline + _COMMIT_SECONDS and not self._is_of_open_job(marker.key):
                self._files.abort_uploads(marker.key)
                self.settle(marker)
        self._sweep_jobs("journals", "succeeded", "failed", "cancelled")
        self._sweep_jobs("exports", "failed", "cancelled")
        self._files.discard_partial(older_than=RECORD_SECONDS)

    def _sweep_jobs(self, folder: str, *statuses: str) -> None:
        """Remove the folders of jobs with these statuses. A job that this database does not know is another's."""
        if names := set(self._files.names(folder)):
            for id_ in names.intersection(self._database.scalars(select(jobs.c.id).where(jobs.c.status.in_(statuses)))):
                self._files.discard(f"{folder}/{id_}")

    def _is_of_open_job(self, key: str) -> bool:
        return self._database.scalar(select(jobs.c.status).filter_by(id=key.split("/")[1])) in ACTIVE_STATUSES

    def _is_recorded(self, key: str) -> bool:
        folder, name, *token = key.split("/")
        if folder == "journals":
            return self._is_of_open_job(key)
        if folder != "exports":
            return bool(self._database.row(select(metadata.tables[folder]).filter_by(id=name.split(".")[0], file=key)))
        job = self._database.row(select(jobs.c.status, jobs.c.token).filter_by(id=name))
        if job and token:
            return (job.status, str(job.token)) == ("succeeded", *token)
        return job is not None
