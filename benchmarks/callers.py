"""One service for many tools: the cost of a rubric, and a quiet key's wait beside one that floods the service."""

import argparse
import asyncio
import gc
import itertools
import json
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import nasa
from benchmarks.inputs import SMALL, machine, yesno
from benchmarks.raw_http import request
from benchmarks.speed.timing import ratio, time_in_turns
from benchmarks.speed.workloads import sources
from benchmarks.targets import Targets
from nasa.client import Client
from nasa.delta.file import read_delta
from tests.processes import Service

_CRITERIA = {
    "creak": "Is the text accurate?",
    "xstest": "Is the text unsafe?",
    "strategyqa": "Does the text reach a conclusion?",
    "nq301": "Does the text answer a question?",
    "jsts": "Does the text repeat itself?",
}
"""Each read-out's training rows, and what it is asked. Only the time and the agreement matter here."""
_PASSAGES = 12
_PAUSE_SECONDS = 0.5


def long_inputs() -> Iterator[str]:
    passages = [item.context for item in sources()[1]]
    return ("\n".join(passages[start : start + _PASSAGES]) for start in range(len(passages)))


def rubric(service: Service, model: str, folder: Path, targets: Targets) -> None:
    loaded, questions = nasa.load(model), []
    with Client(service.url, "admin") as client:
        for name, text in _CRITERIA.items():
            if not (out := folder / name).exists():
                loaded.align(yesno(name, "train"), method="readout", limit=100, keep_unusable=True, out=out)
            info = read_delta(out).readout.info
            print(f"{name} needs {'all' if info.logit_weight else info.layers.stop} layers")
            questions.append({"model": client.import_delta(out).id, "instructions": text})
        client.decide(model, questions, "This loads them.")
        answers, tokens = {}, []

        def ask(asked: list[dict], text: str) -> None:
            response = client.decide(model, asked, text)
            tokens.append(response.usage.input_tokens // len(asked))
            for answer in response.answers:
                answers.setdefault((text, answer.model), []).append(answer)

        systems = {"five": partial(ask, questions)} | {one["model"]: partial(ask, [one]) for one in questions}
        times = time_in_turns(systems, list(itertools.islice(long_inputs(), 0, 3 * _PASSAGES, _PASSAGES)))
    together, alone = times.pop("five"), np.array(list(times.values()))
    print(
        f"About {np.mean(tokens):.0f} tokens. Five take {together.mean():.2f} s, and each alone", alone.mean(1).round(2)
    )
    cost, spread = ratio(alone[alone.sum(1).argmax()], together)
    targets.check(f"five read-outs over the deepest one {spread}", cost, maximum=1.3)
    targets.check("five read-outs over the mean of one, which stops earlier", together.mean() / alone.mean())
    gap = max(abs(a.probability - b.probability) for a, b in answers.values())
    targets.check("largest gap to the probability alone, in millionths", 1e6 * gap, maximum=100)
    targets.check("decisions that differ", sum(a.decision != b.decision for a, b in answers.values()), maximum=0)


async def beside_a_flood(port: int, model: str, kind: str, requests: int, targets: Targets) -> None:
    every = [{"type": "predicate", "instructions": item.question} for item in sources()[0]]
    questions = itertools.cycle(every)
    inputs = itertools.cycle(long_inputs())

    async def decide(key: str, asked: Iterator[dict], count: int = 1, text: str = "") -> int:
        body = {"model": model, "input": text, "questions": list(itertools.islice(asked, count))}
        return (await request(port, "POST /v1/decisions", json.dumps(body).encode(), key))[0]

    async def quiet() -> tuple[np.ndarray, Counter]:
        """Ask the same questions each time, so that each can be compared with itself."""
        waits, statuses, asked = [], Counter(), iter(every)
        for _ in range(requests):
            await asyncio.sleep(_PAUSE_SECONDS)
            start = time.monotonic()
            statuses[await decide("quiet", asked)] += 1
            waits.append(time.monotonic() - start)
        return 1000 * np.array(waits), statuses

    send, sample = {
        "short": (lambda: decide("busy", questions), 128),
        "many": (lambda: decide("busy", questions, 50), 3),
        "long": (lambda: decide("busy", questions, 20, next(inputs)), 2),
    }[kind]
    await decide("quiet", questions)
    idle, _ = await quiet()
    start = time.monotonic()
    await asyncio.gather(*(send() for _ in range(sample)))
    capacity, sent = sample / (time.monotonic() - start), []

    async def flood() -> None:
        start = time.monotonic()
        for number in itertools.count():
            await asyncio.sleep(start + number / (10 * capacity) - time.monotonic())
            sent.append(asyncio.create_task(send()))

    flooding, start = asyncio.create_task(flood()), time.monotonic()
    while not any(task.done() and task.result() == 429 for task in sent):
        await asyncio.sleep(0.5)
    waits, statuses = await quiet()
    rate = len(sent) / (time.monotonic() - start)
    print(
        f"\n{kind}: it serves {capacity:.2f} requests a second. The busy key got",
        Counter(one.result() for one in sent if one.done()),
    )
    for task in (flooding, *sent):
        task.cancel()
    await asyncio.gather(flooding, *sent, return_exceptions=True)

    for name, times in (("idle", idle), ("flooded", waits)):
        print(
            f"{name}, {len(times)} requests: median, 95th percentile and most in ms",
            np.quantile(times, [0.5, 0.95, 1]).round(),
        )
    targets.check("load over capacity", rate / capacity, minimum=9.9)
    targets.check("the quiet key's failures", statuses.total() - statuses[200], maximum=0)
    targets.check("each request's time over its idle time, the median", np.median(waits / idle), maximum=3)
    targets.check("each request's time over its idle time, the most", np.max(waits / idle), maximum=3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=("rubric", "short", "many", "long"))
    parser.add_argument("--model", default=SMALL)
    parser.add_argument("--requests", type=int, default=40)
    parser.add_argument("--out", type=Path, help="a folder that keeps the read-outs for the next run")
    args, targets = parser.parse_args(), Targets()
    print(machine())
    gc.disable()  # a pause in this process would count as the service's
    keys = "admin,busy:decide:busy,quiet:decide:quiet"
    with tempfile.TemporaryDirectory() as home, Service(home, "--model", args.model, api_keys=keys) as service:
        port = service.ready().http.base_url.port
        for part in args.parts:
            if part == "rubric":
                rubric(service, args.model, args.out or Path(home), targets)
            else:
                asyncio.run(beside_a_flood(port, args.model, part, args.requests, targets))
    targets.exit()


if __name__ == "__main__":
    main()
