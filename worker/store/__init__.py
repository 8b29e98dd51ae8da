"""The service's persistent state: SQL rows, and the files that they point to."""

from worker.settings import Settings
from worker.store.aliases import Aliases
from worker.store.claims import Claims
from worker.store.database import Database
from worker.store.datasets import Datasets
from worker.store.decisions import DecisionLog
from worker.store.deltas import Deltas
from worker.store.files import Files
from worker.store.jobs import Jobs
from worker.store.pending import PendingFiles
from worker.store.reviews import Reviews
from worker.store.traffic import Traffic


class Store:
    """Every part of the persistent state. Opening a store creates or migrates its database."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.files = files = Files(settings)
        self.scratch = files.scratch
        self.database = database = Database(settings)
        self.pending = pending = PendingFiles(database, files)
        self.datasets = Datasets(database, files, pending, settings)
        self.deltas = Deltas(database, files, pending, settings)
        self.jobs = Jobs(database, files, pending, settings)
        self.aliases = Aliases(database)
        self.decisions = DecisionLog(database, settings)
        self.traffic = Traffic(database)
        self.reviews = Reviews(database, self.decisions, self.traffic)
        self.claims = Claims(database, settings)

    def close(self) -> None:
        self.database.close()
