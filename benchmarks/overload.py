"""Send decisions at ten times the rate that the service can answer, without waiting for replies."""

import argparse
import asyncio
import gc
import itertools
import json
import tempfile
import time
from collections import Counter

import numpy as np
import psutil

from benchmarks.inputs import SMALL, machine, yesno
from benchmarks.raw_http import request
from benchmarks.targets import Targets
from tests.processes import Service


async def measure(service: Service, model: str, seconds: int) -> None:
    rows = map(json.loads, yesno("creak", "train").read_bytes().splitlines())
    payloads = ({"model": model, "questions": [{"type": "predicate", "instructions": row["question"]}]} for row in rows)
    bodies, port = itertools.cycle(json.dumps(body).encode() for body in payloads), service.http.base_url.port

    def decide() -> asyncio.Task[tuple[int, bytes]]:
        return asyncio.create_task(request(port, "POST /v1/decisions", next(bodies)))

    start = time.monotonic()
    await asyncio.gather(*(decide() for _ in range(256)))
    capacity = 256 / (time.monotonic() - start)
    process, waits, memory, requests = psutil.Process(service.process.pid), [], [], []

    async def watch() -> None:
        while True:
            before = time.monotonic()
            assert (await request(port, "GET /health"))[0] == 200
            waits.append(time.monotonic() - before)
            memory.append(process.memory_info().rss / 2**20)
            await asyncio.sleep(0.1)

    watcher, start = asyncio.create_task(watch()), time.monotonic()
    for number in range(round(10 * capacity * seconds)):
        await asyncio.sleep(start + number / (10 * capacity) - time.monotonic())
        requests.append(decide())
    rate = len(requests) / (time.monotonic() - start)
    assert not watcher.done()
    watcher.cancel()
    statuses = Counter(status for status, _ in await asyncio.gather(*requests))
    _, middle, last = (chunk.mean() for chunk in np.array_split(memory, 3))
    print(f"It serves {capacity:.1f} a second, and was sent {rate:.1f}. Statuses: {dict(statuses)}")
    median, high = 1000 * np.quantile(waits, [0.5, 0.99])
    print(f"/health, {len(waits)} calls: median {median:.1f} ms, 99th percentile {high:.1f} ms")
    print("Resident MiB, by ninths of the run:", *(round(chunk.mean()) for chunk in np.array_split(memory, 9)))
    targets = Targets()
    targets.check("load over capacity", rate / capacity, minimum=9.9)
    targets.check("answers that are 429", statuses[429], minimum=1)
    targets.check("answers that are neither 200 nor 429", statuses.total() - statuses[200] - statuses[429], maximum=0)
    targets.check("growth in memory from the middle third to the last, as a share", last / middle - 1, maximum=0.03)
    targets.check("slowest /health, in ms", 1000 * max(waits), maximum=100)
    targets.exit()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMALL)
    parser.add_argument("--seconds", type=int, default=180)
    args = parser.parse_args()
    print(machine())
    gc.disable()  # a pause in this process would count as the service's
    with tempfile.TemporaryDirectory() as home, Service(home, "--model", args.model) as service:
        asyncio.run(measure(service.ready(), args.model, args.seconds))


if __name__ == "__main__":
    main()
