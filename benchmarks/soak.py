"""Jobs on four workers over Redis and Postgres, while processes are killed at random. None may be lost or doubled.

It needs the servers of `scripts/servers` on PATH. The model is tiny and random, since only the machinery is tried.
"""

import argparse
import os
import random
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.inputs import machine
from benchmarks.targets import Targets
from nasa.delta.file import read_delta
from nasa.schemas.jobs import ACTIVE_STATUSES
from tests.cluster import Cluster
from tests.servers import Postgres, Redis
from tests.tiny import NO_HARM_LIMITS, labelled_rows, save_tiny, write_rows

_VICTIMS = {"job process": 5, "worker": 4, "gateway": 1, "redis": 1, "postgres": 1}
_MAX_SECONDS = 3600


class Soak:
    def __init__(self, cluster: Cluster, servers: dict, rng: random.Random) -> None:
        self._cluster, self._servers, self._rng = cluster, servers, rng
        self.gateway, self._workers = cluster.gateway(), [cluster.worker() for _ in range(4)]
        self.kills: Counter[str] = Counter()

    def submit(self, model: Path, dataset: str, number: int) -> str:
        if (kind := self._rng.choices(["score", "decide", "align"], [9, 9, 2])[0]) == "align":
            return self.gateway.submit(kind, model, dataset, seed=number, epochs=2, heads=2, **NO_HARM_LIMITS)
        return self.gateway.submit(kind, model, dataset)

    def kill(self) -> None:
        victim, slot = self._rng.choices(list(_VICTIMS), list(_VICTIMS.values()))[0], self._rng.randrange(4)
        if victim == "job process":
            with suppress(psutil.NoSuchProcess):
                for child in psutil.Process(self._workers[slot].process.pid).children():
                    child.kill()
                    self.kills[victim] += 1
            return
        if victim == "worker":
            self._workers[slot].process.kill()
            self._workers[slot] = self._cluster.worker()
        elif victim == "gateway":
            self.gateway.process.kill()
            self.gateway = self._cluster.gateway()
        else:
            self._servers[victim].stop()
            self._servers[victim].start()
        self.kills[victim] += 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    print(machine())
    with tempfile.TemporaryDirectory() as name, Postgres() as postgres, Redis() as redis:
        folder, rng, start = Path(name), random.Random(args.seed), time.monotonic()
        with Cluster(folder, database_url=postgres.new_database(), broker_url=redis.url, lease_seconds=10) as cluster:
            soak, store = Soak(cluster, {"redis": redis, "postgres": postgres}, rng), cluster.store()
            model, data = save_tiny(folder / "model"), write_rows(folder / "rows.jsonl", labelled_rows(40))
            dataset = soak.gateway.upload(data)
            ids = [soak.submit(model, dataset, number) for number in range(args.jobs)]
            while (
                any(status in ACTIVE_STATUSES for _, status in store.jobs.counts())
                and time.monotonic() - start < _MAX_SECONDS
            ):
                time.sleep(rng.expovariate(1 / 12))
                soak.kill()
            jobs = [store.jobs.get(id_) for id_ in ids]
            endings = [
                sum(state.status not in ACTIVE_STATUSES for _, state in store.jobs.events(id_, 0)[0]) for id_ in ids
            ]
            stored = {
                read_delta(store.deltas.fetch(delta.id, folder)).id for delta in store.deltas.page(1000, None).data
            }
            doubled = sum(count > 1 for count in Counter(cluster.successes()).values())
    print(f"{time.monotonic() - start:.0f} s. Killed: {dict(soak.kills)}")
    print(f"Ends: {dict(Counter(job.status for job in jobs))}. Attempts: {dict(Counter(job.attempts for job in jobs))}")
    print(f"Errors: {dict(Counter(job.error.type for job in jobs if job.error))}. Deltas: {len(stored)}")
    targets, made = Targets(), {job.result["delta"] for job in jobs if job.type == "align" and job.result}
    targets.check("jobs that never ended", endings.count(0), maximum=0)
    targets.check("jobs that ended twice", sum(count > 1 for count in endings) + doubled, maximum=0)
    targets.check(
        "jobs that failed before their last attempt",
        sum(job.status == "failed" and job.attempts < 3 for job in jobs),
        maximum=0,
    )
    targets.check("deltas without a result, or results without a delta", len(stored ^ made), maximum=0)
    targets.exit()


if __name__ == "__main__":
    main()
