"""A judge that reasons: its bias with thinking off and on, and the speed of local reasoning.

`on` runs SmolLM3-3B's reasoning in llama.cpp, through our endpoint back end. Finished parts are kept in --out.
"""

import argparse
import json
import os
import subprocess
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import nasa
from benchmarks.inputs import DATA, JUDGE, SMALL, machine, yesno
from benchmarks.speed.peers import LlamaCpp
from benchmarks.speed.timing import ratio, time_in_turns
from benchmarks.targets import Targets
from nasa.backends.local.gguf_file import write_gguf
from nasa.core.host import tune_process
from nasa.data.builtin import short_answer_items
from nasa.data.dataset import load_dataset
from nasa.reports.answers import UNMEASURED
from nasa.stats.bootstrap import draw_labelled, interval
from nasa.stats.calibration import Calibration
from nasa.stats.metrics import labels_of
from service.cli.output import show
from service.cli.terminal import progress_bar
from tests.tiny import backend_of

_ITEMS, _SLOTS, _TIMED, _TIMED_TOKENS = 60, 20, 16, 128


class Thinker(LlamaCpp):
    def __init__(self, weights: Path, tokens: int) -> None:
        super().__init__(weights)
        self._context = _SLOTS * (tokens + 512)

    def arguments(self) -> list[object]:
        return [
            *("llama-server", "--model", self._weights, "--threads", os.cpu_count(), "--threads-http", 40, "--jinja"),
            *("--parallel", _SLOTS, "--ctx-size", self._context, "--cache-ram", 0),
        ]


def tasks() -> dict[str, list[nasa.Item]]:
    """Return as many items of each label. A question of GSM8K comes with its right answer, and with a wrong one."""
    files = {"strategyqa": yesno("strategyqa", "test"), "gsm8k": DATA / "qa" / "gsm8k.jsonl"}
    found = {}
    for name, file in files.items():
        items = load_dataset(file, 4 * _ITEMS).items
        sides = ([item for item in items if item.label is label][: _ITEMS // 2] for label in (True, False))
        found[name] = [item for pair in zip(*sides, strict=True) for item in pair]
    return found


def _kept(path: Path, work):
    if not path.exists():
        path.write_text(json.dumps(work()))
    return json.loads(path.read_text())


def _show(name: str, items: list[nasa.Item], logits: np.ndarray) -> None:
    [draws] = draw_labelled(items, [Calibration().decide(logits)], 0)
    figures = (
        "{} {value:+.2f} ({low:+.2f} to {high:+.2f})".format(k, **dict(interval(draws[k])))
        for k in ("bias", "accuracy")
    )
    print(f"  {name}, {len(items)} items: {', '.join(figures)}", flush=True)


def off(out: Path, _: int) -> None:
    """Thinking off, on the weights themselves."""
    model = nasa.load(JUDGE)
    for name, items in tasks().items():
        report = _kept(out / f"{name}.off.json", lambda items=items: model.score(items, one_order=True).model_dump())
        nas = np.array([one["nas"] for one in report["per_item"]])
        print(f"{name}: NAS {nas.mean():+.1f} ± {1.96 * nas.std(ddof=1) / np.sqrt(len(nas)):.1f}")
        _show("off", items, np.array([one["logit"] for one in report["per_item"]]))


def on(out: Path, tokens: int) -> None:
    if not (weights := out / "judge.gguf").exists():
        network = AutoModelForCausalLM.from_pretrained(JUDGE, dtype="bfloat16")
        write_gguf(network, AutoTokenizer.from_pretrained(JUDGE), whole := out / "whole.gguf")
        del network
        subprocess.run(["llama-quantize", whole, weights, "Q4_0"], check=True, capture_output=True)
        whole.unlink()
    os.environ.update(NASA_ENDPOINT_CONCURRENCY=str(_SLOTS), NASA_ENDPOINT_TIMEOUT_SECONDS="7200")
    os.environ.update(NASA_ENDPOINT_CHECK_SECONDS="86400", NASA_ENDPOINT_CACHE=str(out / "cache"))
    with Thinker(weights, tokens) as server:
        load = partial(nasa.load, "judge", endpoint=f"http://127.0.0.1:{server.port}/v1")
        thinker = load(reason=tokens)
        for name, items in tasks().items():
            answers = _kept(out / f"{name}.on.json", lambda items=items: thinker.decide(items).model_dump()["answers"])
            logits = np.array([one["logit"] for one in answers])
            is_open = np.array([one["abstain_reason"] in UNMEASURED for one in answers])
            lengths = [one.get("reasoning_tokens", 0) for one in answers]
            print(
                f"{name}: median {np.median(lengths):.0f} tokens. No answer on {(is_open & labels_of(items)).sum()} Yes"
            )
            print(f"  items and {(is_open & ~labels_of(items)).sum()} No items")
            _show("on", [item for item, skip in zip(items, is_open, strict=True) if not skip], logits[~is_open])
            for side in (1, -1):
                _show(f"on, with the open ones as {side:+}", items, np.where(is_open, side, logits))


def paper(out: Path, _: int) -> None:
    """The paper's tuner, with thinking off, on StrategyQA's training rows. It is tested before any calibration."""
    test = [replace(item, domain=name) for name, items in tasks().items() for item in items]
    files = {"out": out / "paper.safetensors", "journal": out / "paper.journal"}
    options = {"limit": 150, "heads": 6, "harm_data": short_answer_items()[:20], "keep_unusable": True}
    with progress_bar() as progress:
        report = nasa.load(JUDGE).align(
            yesno("strategyqa", "train"), test=test, method="paper", progress=progress, **files, **options
        )
    (out / "paper.json").write_text(report.model_dump_json())
    show(report)
    for name, one in report.evaluation.domains.items():
        for treatment in ("base", "calibrated", "aligned"):
            intervals = one.intervals[treatment]
            print(name, treatment, f"NAS {getattr(one, treatment).nas:.1f}", intervals.bias, intervals.accuracy)


def speed(_: Path, __: int) -> None:
    """Ours includes reading the answer after the reasoning. transformers gets the same tokens, in one batch."""
    model, targets = nasa.load(SMALL, dtype="float32", reason=_TIMED_TOKENS), Targets()
    network, tokenizer = (
        AutoModelForCausalLM.from_pretrained(SMALL, dtype="float32"),
        AutoTokenizer.from_pretrained(SMALL),
    )
    texts = {}

    def theirs(items: list[nasa.Item]) -> None:
        prompts = [{"input_ids": list(one.input_ids)} for one in backend_of(model).encode(items)]
        batch = tokenizer.pad(prompts, padding_side="left", return_tensors="pt")
        with torch.no_grad():
            ids = network.generate(**batch, max_new_tokens=_TIMED_TOKENS, do_sample=False)
        texts["theirs"] = [one.strip() for one in tokenizer.batch_decode(ids[:, batch.input_ids.shape[1] :], True)]

    def ours(items: list[nasa.Item]) -> None:
        texts["ours"] = [one.reasoning for one in model.decide(items).answers]

    for name, items in tasks().items():
        times = time_in_turns({"ours": ours, "theirs": theirs}, [items[:_TIMED]])
        same = sum(a == b for a, b in zip(*texts.values(), strict=True))
        targets.check(f"{name}: replies with the same text", same, minimum=_TIMED)
        targets.check(f"{name}: speed over transformers, {times}", ratio(times["ours"], times["theirs"])[0], minimum=1)
    targets.exit()


def main() -> None:
    parts = {part.__name__: part for part in (off, on, paper, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=parts, help=", ".join(parts))
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--reason", type=int, default=1024)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    print(machine())
    tune_process()
    for part in arguments.parts:
        parts[part](arguments.out, arguments.reason)


if __name__ == "__main__":
    main()
