"""Speed and memory against their targets. Each ratio comes from one run, in which the systems take turns."""

import argparse
import asyncio
import gc
import os
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

import nasa
from benchmarks.inputs import LARGE, SMALL, machine
from benchmarks.raw_http import post_all
from benchmarks.scale import run
from benchmarks.speed.baseline import TransformersBaseline
from benchmarks.speed.deciding import Systems, check_agreement, deciding
from benchmarks.speed.peers import installed_peers
from benchmarks.speed.timing import seconds
from benchmarks.speed.tuning import tuning
from benchmarks.speed.verifiers import choices, fit_readout, many_deltas
from benchmarks.speed.workloads import sources, workloads
from benchmarks.targets import Targets
from nasa.checkpoints.checkpoint import find_checkpoint
from nasa.client import Client
from nasa.core.host import KERNEL_CACHES, tune_process
from tests.processes import NASA, Service
from tests.tiny import backend_of, save_tiny, write_rows

_SECTIONS = ("latency", "memory", "short", "long", "shared", "deltas", "choices", "tuning", "int8")


def latency(folder: Path, targets: Targets) -> None:
    """Time the service's overhead on a tiny model, since a real one's time varies by more than the whole target."""
    name, added = str(save_tiny(folder / "tiny")), []
    backend = backend_of(nasa.load(name))

    async def ask(port: int, item: nasa.Item) -> float:
        body, start = (
            {"model": name, "questions": [{"type": "predicate", "instructions": item.question}]},
            time.monotonic(),
        )
        await post_all(port, "/v1/decisions", [body], 1)
        return time.monotonic() - start

    with Service(folder / "idle", "--model", name) as service:
        port = service.ready().http.base_url.port
        for item in sources()[0][:100]:
            time.sleep(0.02)
            whole = asyncio.run(ask(port, item))
            time.sleep(0.02)
            added.append(whole - seconds(backend.predict, backend.encode([item])))
    targets.check("median ms added to one request, with its new connection", 1000 * np.median(added), maximum=5)


def memory(name: str, folder: Path, targets: Targets) -> None:
    rows = [{"question": item.question, "context": item.context} for item in sources()[1][:10]]
    peak = run(NASA, "score", name, "--data", write_rows(folder / "rows", rows), "--one-order")[2]
    weights = sum(path.stat().st_size for path in find_checkpoint(name).weights) / 2**20
    targets.check(f"peak MiB while scoring, over the weights' {weights:.0f}", peak - weights, maximum=1024)


def int8_quality(model: nasa.Model, int8: nasa.Model, items: int, targets: Targets) -> None:
    full, quantised = (each.score(sources()[0][:items], one_order=True) for each in (model, int8))
    gap = np.subtract(*([item.logit for item in report.per_item] for report in (quantised, full)))
    print(f"\nint8 on {items} items: logits move by {gap.mean():+.2f} ± {gap.std():.2f}")
    print(f"bias {full.metrics.bias:+.3f} -> {quantised.metrics.bias:+.3f}")
    targets.check(
        f"int8: change in AUROC from {full.metrics.auroc:.3f}",
        quantised.metrics.auroc - full.metrics.auroc,
        minimum=-0.01,
    )


def in_process(name: str, model: nasa.Model, _: Path, __: ExitStack) -> Systems:
    loaded = backend_of(model)._engine.loaded
    int8 = nasa.load(name, dtype="int8") if loaded.device.type == "cpu" else None
    return Systems(name, model, int8, TransformersBaseline(name, loaded.device, loaded.dtype), {}, {})


def as_servers(name: str, model: nasa.Model, folder: Path, stack: ExitStack) -> Systems:
    loaded, ports = backend_of(model)._engine.loaded, {}
    on_cpu, readout = loaded.device.type == "cpu", readout_of(model, folder)
    with patch.dict(os.environ):
        for cache in KERNEL_CACHES:  # each server has its own default
            os.environ.pop(cache)
        for label, dtype in [("HTTP", "auto"), ("HTTP, int8", "int8")][: 1 + on_cpu]:
            service = stack.enter_context(Service(folder / dtype, "--model", name, "--dtype", dtype))
            ports[label] = service.ready().http.base_url.port
        peers = {
            label: stack.enter_context(peer) for label, peer in (installed_peers(loaded, folder) if on_cpu else ())
        }
    with Client(f"http://127.0.0.1:{ports['HTTP']}") as client:
        return Systems(
            name, model, None, None, ports, peers, model.with_delta(readout), client.import_delta(readout).id
        )


def readout_of(model: nasa.Model, folder: Path) -> Path:
    path = folder / f"{backend_of(model).origin.fingerprint}.safetensors"
    return path if path.exists() else fit_readout(model, path)


_GROUPS = {"library": in_process, "servers": as_servers}
"""The groups of systems. They run one after the other, since together they would not fit in memory."""


def measure(name: str, args: argparse.Namespace, folder: Path, targets: Targets) -> None:
    rounds = {key: items for key, items in workloads(args.items, args.rounds).items() if key in args.sections}
    model = nasa.load(name)
    loaded = backend_of(model)._engine.loaded
    print(f"\n{name} on {loaded.device} in {loaded.dtype_name}, {torch.get_num_threads()} threads")
    for group in (args.group or _GROUPS) if rounds else ():
        with ExitStack() as stack:
            systems = _GROUPS[group](name, model, folder, stack)
            check_agreement(systems, sources()[0][-16:], targets)
            for workload, items in rounds.items():
                deciding(systems, workload, items, targets)
        del systems
        gc.collect()
    if "deltas" in args.sections:
        many_deltas(name, readout_of(model, folder), workloads(args.items, args.rounds)["short"], folder, targets)
    if "choices" in args.sections:
        choices(model, sources()[0], folder, targets)
    if "tuning" in args.sections:
        tuning(model, TransformersBaseline(name, loaded.device, loaded.dtype), args.items // 2, targets)
    if "int8" in args.sections and loaded.device.type == "cpu":
        int8_quality(model, nasa.load(name, dtype="int8"), args.int8_items, targets)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=_SECTIONS, help=", ".join(_SECTIONS))
    parser.add_argument("--model", action="append", help="a Llama model; repeatable")
    parser.add_argument("--items", type=int, default=128, help="short items in a round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--int8-items", type=int, default=600)
    parser.add_argument("--group", action="append", choices=_GROUPS, help="by default, both")
    args, targets = parser.parse_args(), Targets()
    print(machine())
    tune_process()  # as the commands do; the baseline in this process gains from it too
    with tempfile.TemporaryDirectory() as scratch:
        folder, gpu = Path(scratch), torch.cuda.is_available()
        names = args.model or (SMALL, LARGE)
        # A child's peak counts what its parent held at the fork, so this comes before any model is loaded.
        for name in names if "memory" in args.sections and not gpu else ():
            memory(name, folder, targets)
        # nasa-align caps oneDNN's caches to bound its memory. The baseline shares this process and needs the default.
        os.environ.update(dict.fromkeys(KERNEL_CACHES, "1024"))
        if "latency" in args.sections:
            latency(folder, targets)
        for name in names if set(args.sections) - {"latency", "memory"} else ():
            measure(name, args, folder, targets)
    targets.exit()


if __name__ == "__main__":
    main()
