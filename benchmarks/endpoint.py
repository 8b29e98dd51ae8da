"""The endpoint back end against a llama-server from PATH: its logits, its speed, and a calibration."""

import asyncio
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from transformers import AutoModelForCausalLM, AutoTokenizer

import nasa
from benchmarks.inputs import SMALL, machine, yesno
from benchmarks.raw_http import post_all
from benchmarks.speed.peers import LlamaCpp
from benchmarks.speed.timing import ratio, seconds
from benchmarks.targets import Targets
from nasa.backends.local.gguf_file import write_gguf
from nasa.checkpoints.checkpoint import find_checkpoint
from tests.tiny import SMOL, backend_of

COMPARED, ROUND, TRAIN, TEST, CONCURRENCY = 60, 200, 150, 150, 16


class Float32Server(LlamaCpp):
    def arguments(self) -> list[object]:
        return [*super().arguments(), "--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off"]


@contextmanager
def served(name: str, folder: Path) -> Iterator[tuple[nasa.Model, nasa.Model, int]]:
    """Yield the model as loaded here, the same behind a server, and the server's port."""
    source = find_checkpoint(name).folder
    write_gguf(
        AutoModelForCausalLM.from_pretrained(source),
        AutoTokenizer.from_pretrained(source),
        folder / "model.gguf",
        "F32",
    )
    with Float32Server(folder / "model.gguf") as server:
        yield (
            nasa.load(name, dtype="float32"),
            nasa.load(name, endpoint=f"http://127.0.0.1:{server.port}/v1"),
            server.port,
        )


def logits_and_speed(local: nasa.Model, remote: nasa.Model, port: int, targets: Targets) -> None:
    rows = [json.loads(line) for line in yesno("creak", "train").read_bytes().splitlines()]
    here, there = (model.decide(rows[:COMPARED]) for model in (local, remote))
    print(there.endpoint.summary)
    gap = max(abs(one.logit - other.logit) for one, other in zip(here.answers, there.answers, strict=True))
    targets.check("the largest difference in logits", gap, maximum=0.05)

    def plain(some: list[dict]) -> None:
        prompts = backend_of(local).encode([nasa.Item(row["question"]) for row in some])
        bodies = [{"prompt": one.input_ids, "max_tokens": 1, "logprobs": 20, "temperature": 1} for one in prompts]
        asyncio.run(post_all(port, "/v1/completions", bodies, CONCURRENCY))

    times = np.zeros((2, 2))
    for number in range(2):  # each round has its own rows, and the other system goes first
        some = rows[COMPARED + number * ROUND :][:ROUND]
        for system in (number, 1 - number):
            times[system, number] = seconds((remote.decide, plain)[system], some)
    share, spread = ratio(*times)
    print(f"{2 * ROUND / times[0].sum():.1f} items a second {spread}")
    targets.check("throughput, as a share of a plain client's", share, minimum=0.9)


def calibration(local: nasa.Model, remote: nasa.Model, out: Path, targets: Targets) -> None:
    test, results = [json.loads(line) for line in yesno("creak", "test").read_bytes().splitlines()[:TEST]], []
    for name, model in {"local": local, "endpoint": remote}.items():
        result = model.align(yesno("creak", "train"), limit=TRAIN, test=test, method="calibrate", out=out).evaluation
        results.append(result.aligned_calibrated.bias)
        print(f"{name}: bias {result.base.bias:+.3f}, and calibrated {results[-1]:+.3f}")
    targets.check("the difference between the two calibrated biases", abs(results[0] - results[1]), maximum=0.03)
    targets.check("the share of the bias that is left", abs(results[1] / result.base.bias), maximum=0.5)


def main() -> None:
    targets = Targets()
    print(machine())
    with tempfile.TemporaryDirectory() as name:
        os.environ |= {"NASA_ENDPOINT_CACHE": name, "NASA_ENDPOINT_CONCURRENCY": str(CONCURRENCY)}
        with served(SMOL, Path(name)) as (local, remote, port):
            logits_and_speed(local, remote, port, targets)
        with served(SMALL, Path(name)) as (local, remote, _):
            calibration(local, remote, Path(name) / "delta.safetensors", targets)
    targets.exit()


if __name__ == "__main__":
    main()
