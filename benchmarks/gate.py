"""The gate on the built-in set: a checkpoint against its own baseline, and a copy with nudged Q/K weights."""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import nasa
from benchmarks.inputs import SMALL, machine
from benchmarks.targets import Targets
from nasa.backends.local.edits import Edits
from nasa.backends.local.export import merged, save_checkpoint
from nasa.backends.local.training import backpropagate, zero_update
from nasa.checkpoints.loading import load_tokenizer
from nasa.core.heads import HeadSlice
from nasa.data.dataset import load_dataset
from nasa.stats.metrics import bias
from tests.processes import NASA
from tests.tiny import backend_of

GROWTH = 0.2


def run_json(*arguments: object) -> tuple[int, dict, float]:
    start = time.monotonic()
    done = subprocess.run([NASA, *map(str, arguments), "--json"], stdout=subprocess.PIPE)
    return done.returncode, json.loads(done.stdout), time.monotonic() - start


def nudge(name: str, base_bias: float, folder: Path) -> None:
    """Step one late layer's Q/K weights in the direction of the model's bias, until that grows enough on a sample."""
    model = nasa.load(name)
    engine, layout = backend_of(model)._engine, backend_of(model).layout
    sample = backend_of(model).examples(load_dataset(None, 200).items)
    layer, counts = len(layout.layers) * 3 // 4, {"q": layout.heads, "k": layout.key_heads}
    edits = Edits(
        {HeadSlice(layer, k, n): zero_update(engine).requires_grad_() for k in counts for n in range(counts[k])}
    )
    disfavoured = sample.take(sample.sample(base_bias > 0, 16, np.random.default_rng(0)))
    backpropagate(engine, disfavoured, np.ones(len(disfavoured)), edits, None)
    size = torch.stack([tensor.grad for tensor in edits.tensors.values()]).square().sum()
    start = abs(bias(engine.predict(sample.prompts).logit, sample.labels))
    for step in (1.5**power for power in range(20)):
        moved = Edits({part: step * tensor.grad / size for part, tensor in edits.tensors.items()})
        if abs(bias(engine.predict(sample.prompts, moved).logit, sample.labels)) >= start + GROWTH:
            tensors = {part: tensor.numpy() for part, tensor in moved.tensors.items()}
            base = engine.loaded.checkpoint
            save_checkpoint(merged(base, tensors, "auto"), load_tokenizer(base), base, folder)
            return
    raise SystemExit(f"The size of the bias is {start:.2f}, and no nudge made it grow by {GROWTH}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMALL)
    model, targets = parser.parse_args().model, Targets()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        baseline, copy = Path(scratch, "baseline.json"), Path(scratch, "nudged")
        _, score, _ = run_json("score", model, "--one-order")
        baseline.write_text(json.dumps(score))
        status, _, seconds = run_json("gate", model, "--baseline", baseline)
        targets.check("exit status against its own baseline", status, maximum=0)
        targets.check(f"seconds for {score['items']} items, from start to exit", seconds, maximum=60)
        nudge(model, score["metrics"]["bias"], copy)
        status, report, _ = run_json("gate", copy, "--baseline", baseline)
    print(*(check["message"] for check in report["checks"]), sep="\n")
    targets.check("exit status of the nudged copy", status, minimum=1, maximum=1)
    targets.exit()


if __name__ == "__main__":
    main()
