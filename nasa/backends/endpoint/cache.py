"""The answers of runs that have not finished, kept on disk so that a second try does not pay for them again.

A run that finishes deletes its answers, so only an interrupted run can ever be read from. The file holds hashes of
the requests, and none of their text or of the model's reasoning.
"""

import hashlib
import json
import logging
import sqlite3
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from nasa.backends.endpoint.replies import Reply
from nasa.delta.manifest import ProbeAnswer

FORMAT_VERSION = 2
_KEPT_SECONDS = 7 * 86_400
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS runs (id TEXT PRIMARY KEY, started REAL, probes TEXT);
CREATE TABLE IF NOT EXISTS answers (request TEXT PRIMARY KEY, run TEXT, tokens TEXT);
"""
_PROBES = TypeAdapter(tuple[ProbeAnswer, ...])
_TOKENS = TypeAdapter(Reply)
_log = logging.getLogger(__name__)


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


class RunCache:
    """One run's view of an endpoint's file. If the file cannot be used, the run goes on without it."""

    def __init__(
        self,
        folder: Path,
        endpoint: object,
        probes: tuple[ProbeAnswer, ...],
        is_current: Callable[[Sequence[ProbeAnswer]], bool],
    ) -> None:
        """Open the file, and drop the runs that are old, or whose answers to the probes are not `is_current`."""
        self.asked = 0
        """How many prompts the run has asked about."""
        self._run = uuid.uuid4().hex
        self._lock = threading.Lock()
        self._database: sqlite3.Connection | None = None
        try:
            folder = folder.expanduser()
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            path = folder / f"v{FORMAT_VERSION}-{digest(endpoint)}.sqlite"
            self._database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            self._database.executescript(_SCHEMA)
            for id_, started, theirs in self._execute("SELECT id, started, probes FROM runs"):
                if started < time.time() - _KEPT_SECONDS or not is_current(_PROBES.validate_json(theirs)):
                    self._execute("DELETE FROM runs WHERE id = ?", id_)
            self._execute("DELETE FROM answers WHERE run NOT IN (SELECT id FROM runs)")
            self._execute("INSERT INTO runs VALUES (?, ?, ?)", self._run, time.time(), _PROBES.dump_json(probes))
        except (OSError, RuntimeError, ValueError, sqlite3.Error) as error:
            _log.warning("An interrupted run will start over, since the cache in %s cannot be used: %s", folder, error)
            self.close()

    def find(self, requests: Iterable[str], *, own: bool) -> dict[str, Reply]:
        """Return the answers that this run has saved, or else those of earlier runs."""
        query = "SELECT tokens FROM answers JOIN runs ON run = id WHERE request = ? AND (run = ?) = ?"
        found = {}
        for request in requests:
            for (tokens,) in self._execute(query, request, self._run, own):
                with suppress(ValueError):
                    found[request] = _TOKENS.validate_json(tokens)
        return found

    def put(self, request: str, top: Reply) -> None:
        if top.failure == "refused":  # another try may be let through
            return
        tokens = _TOKENS.dump_json(top, exclude={"text"})
        self._execute("INSERT OR REPLACE INTO answers VALUES (?, ?, ?)", request, self._run, tokens)

    def drop_inherited(self) -> None:
        self._execute("DELETE FROM runs WHERE id != ?", self._run)

    def drop_own(self) -> None:
        self._execute("DELETE FROM runs WHERE id = ?", self._run)
        self._execute("DELETE FROM answers WHERE run = ?", self._run)

    def close(self) -> None:
        with self._lock:
            if self._database:
                self._database.close()
            self._database = None

    def _execute(self, statement: str, *values: object) -> list[Any]:
        with self._lock:
            try:
                return self._database.execute(statement, values).fetchall() if self._database else []
            except sqlite3.Error as error:  # nothing more is read, since answers that should be gone may be left
                _log.warning("An interrupted run will start over, since its cache cannot be used: %s", error)
        self.close()
        return []
