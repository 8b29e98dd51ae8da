"""A gateway and workers as separate processes, which share only a database, storage and perhaps Redis."""

import itertools
import json
from contextlib import ExitStack, closing
from pathlib import Path

import psutil

from tests.processes import BackgroundCommand, Service
from worker.settings import Settings
from worker.store import Store


class Cluster(ExitStack):
    def __init__(self, folder, **settings):
        super().__init__()
        self.folder, self._numbers, self.logs = Path(folder), itertools.count(), []
        self.settings = {"storage_url": str(self.folder / "storage"), "lease_seconds": 3} | settings

    def gateway(self, *flags, **settings):
        return self.enter_context(Service(self._home(), *flags, **self.settings | settings))

    def worker(self, *flags, **settings):
        self.logs.append((home := self._home()) / "log")
        return self.enter_context(
            BackgroundCommand(home / "log", "worker", *flags, home=home, **self.settings | settings)
        )

    def store(self):
        return self.enter_context(closing(Store(Settings(home=self._home(), **self.settings))))

    def successes(self):
        """Return the job id of each success that a worker has logged."""
        lines = (line for log in self.logs for line in log.read_text().splitlines() if "Job succeeded" in line)
        return [json.loads(line)["job"] for line in lines]

    def _home(self):
        (home := self.folder / f"machine-{next(self._numbers)}").mkdir(parents=True)
        return home


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
