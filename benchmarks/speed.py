"""Deciding and scoring CREAK items, beside plain transformers. Runs alternate, and each figure is a median."""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

import nasa
from benchmarks.bars import Bars
from benchmarks.inputs import SMALL, machine, yesno
from benchmarks.plain import Plain
from nasa import runs
from nasa.data.dataset import gather
from nasa.engine.prompts import Prompt
from nasa.options import DataOptions, LoadOptions

_BATCH_SIZES = (4, 8, 16, 32, 64)


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def race(ours: Callable[[], object], peer: Plain, orders: list[list[Prompt]], rounds: int) -> float:
    """How many times as fast we are. `orders` holds the prompts of each label order."""
    prompts = orders[0]
    size = min(_BATCH_SIZES, key=lambda size: seconds(peer.read, prompts[:128], size))
    times = [(seconds(ours), sum(seconds(peer.read, order, size) for order in orders)) for _ in range(rounds)]
    own, theirs = (len(prompts) / statistics.median(side) for side in zip(*times, strict=True))
    print(f"{own:.1f} items/s, against {theirs:.1f} with batches of {size}")
    return own / theirs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMALL)
    parser.add_argument("--items", type=int, default=192)
    parser.add_argument("--rounds", type=int, default=3)
    given, bars = parser.parse_args(), Bars()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    data, ours = gather(yesno("creak", "test"), given.items), nasa.load(given.model, dtype="bfloat16")
    # Our time includes tokenising and building the report. The peer is handed its tokens.
    prompts, swapped = (
        runs.prompts(runs.Source(given.model, None, template, LoadOptions()), data, DataOptions())
        for template in ("yes-no", "no-yes")
    )
    print(f"{machine()}; {given.model} on {device}, {len(prompts)} items")

    peer = Plain(given.model, device, nas=False)
    gap = [answer.logit for answer in ours.decide(data).answers] - peer.read(prompts, 16)[:, 0].numpy()
    bars.check("deciding, mean gap in logit", np.abs(gap).mean(), most=0.15)
    bars.check("deciding, times as fast", race(partial(ours.decide, data), peer, [prompts], given.rounds), least=2)

    peer = Plain(given.model, device, nas=True)
    ratio = ours.score(data).nas / peer.read(prompts, 16)[:, 2].mean().item()
    bars.check("scoring, relative gap in NAS", abs(ratio - 1), most=0.02)
    speed = race(partial(ours.score, data), peer, [prompts, swapped], given.rounds)
    bars.check("scoring in both label orders, times as fast", speed, least=2)
    bars.exit()


if __name__ == "__main__":
    main()
