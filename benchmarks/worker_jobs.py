"""Align a model by each method through a gateway, Redis and a Celery worker, and time each job.

The model may have random weights, so nothing is asked of the result's quality, and no harm limit applies.
"""

import argparse
import math
import tempfile
from pathlib import Path

import nasa
from benchmarks.inputs import machine
from benchmarks.speed.workloads import sources
from benchmarks.targets import Targets
from nasa.client import Client
from tests.cluster import Cluster
from tests.servers import Redis
from tests.tiny import NO_HARM_LIMITS

_TUNING = NO_HARM_LIMITS | {"max_accuracy_drop": 1}
_METHODS = {"readout": {"keep_unusable": True}, "joint": _TUNING | {"heads": 30}, "paper": _TUNING | {"heads": 4}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--rows", type=int, default=200)
    args, targets = parser.parse_args(), Targets()
    print(machine())
    items = sources()[0]
    rows = [{"question": item.question, "label": item.label} for item in items[:: len(items) // args.rows | 1]]
    deltas = {}
    with tempfile.TemporaryDirectory() as scratch, Redis() as redis:
        # Under so long a lease, a worker finds a job in time only if Celery wakes it.
        settings = {"database_url": f"sqlite:///{scratch}/nasa.db", "broker_url": redis.url, "lease_seconds": 3600}
        with Cluster(scratch, **settings) as cluster, Client(cluster.gateway().url) as client:
            cluster.worker().wait_for_log("Ready")
            dataset = client.upload(rows[: args.rows]).id
            for method, options in _METHODS.items():
                job = client.submit("align", args.model, dataset, {"method": method, **options})
                delta = client.wait(job.id)["delta"]
                job = client.job(job.id)
                print(
                    f"{method}: {job.finished_at - job.started_at:.0f} s, {client.delta(delta).heads} heads. "
                    f"{job.summary}"
                )
                targets.check(f"{method}: seconds in the queue", job.started_at - job.created_at, maximum=30)
                deltas[method] = Path(scratch, method)
                client.download_delta(delta, deltas[method])

        model = nasa.load(args.model)
        for method, file in deltas.items():
            answers = model.with_delta(file).decide(rows[:16]).answers
            targets.check(
                f"{method}: answers with a logit", sum(math.isfinite(one.logit) for one in answers), minimum=16
            )
    targets.exit()


if __name__ == "__main__":
    main()
