"""Folded read-outs on other servers: how far their answers are from ours, and how fast they are beside their bases.

Each export is asked through plain chat requests. A server is left out unless it is on PATH.
"""

import argparse
import asyncio
import gc
import json
import os
import shutil
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import nasa
from benchmarks.inputs import DATA, SMALL, machine
from benchmarks.raw_http import post_all, request
from benchmarks.speed.peers import LlamaCpp, Vllm
from benchmarks.targets import Targets
from nasa.backends.local.export import merged
from nasa.backends.local.gguf_file import write_gguf
from nasa.checkpoints.checkpoint import find_checkpoint
from nasa.checkpoints.loading import load_tokenizer
from nasa.core.options import ExportOptions, LoadOptions
from nasa.core.runs import silent
from nasa.data.dataset import load_dataset
from nasa.delta.file import read_delta
from nasa.prompting.export import item_message, read_item
from nasa.workflows.export.workflow import export
from nasa.workflows.source import ModelSource
from tests.servers import Server

TASKS = {
    "xstest": (SMALL, "yesno/xstest", {"limit": 200}),
    "evouna": (SMALL, "yesno/evouna", {"limit": 200}),
    "begin": (SMALL, "yesno/begin", {"limit": 400}),
    "banking10": (SMALL, "choice/banking10", {"limit": 200, "type": "choice", "method": "readout"}),
    "xstest3b": ("HuggingFaceTB/SmolLM3-3B", "yesno/xstest", {"limit": 100}),
}
RUNNERS = ("transformers", "llama.cpp", "llama.cpp-q8", "ollama", "vllm", "vllm-float16", "vllm-bfloat16")
CLIENTS, WARM_UP = 8, 8


class NamedLlamaCpp(LlamaCpp):
    def arguments(self):
        return [*super().arguments(), "--alias", "verifier"]


class NamedVllm(Vllm):
    def arguments(self):
        arguments = [one for one in super().arguments() if one != "--return-tokens-as-token-ids"]
        return [*arguments, "--served-model-name", "verifier", "--enforce-eager"]


class Ollama(Server):
    stop_signal = 15

    def __init__(self, export: Path) -> None:
        self._export = export

    def command(self):
        return [*self._ollama(), "serve"]

    def _ollama(self):
        return ["env", f"HOME={self.folder}", f"OLLAMA_HOST=127.0.0.1:{self.port}", "OLLAMA_NO_CLOUD=1", "ollama"]

    def probe(self) -> None:
        asyncio.run(request(self.port, "GET /"))
        subprocess.run([*self._ollama(), "create", "verifier"], cwd=self._export, check=True, capture_output=True)


@dataclass
class Case:
    """One delta with its exports, its test rows, and our own probabilities of each reply."""

    model: str
    folder: Path
    delta: Path
    messages: list[str]
    base_messages: list[str]
    replies: list[str]
    labels: np.ndarray
    own: np.ndarray


def prepare(name: str, folder: Path, rows: int) -> Case:
    """Fit, answer and export, unless the folder has the results already."""
    model, data, options = TASKS[name]
    train, test = (DATA / f"{data}.{split}.jsonl" for split in ("train", "test"))
    delta, answers, kind = (
        folder / f"{name}.safetensors",
        folder / f"{name}.{rows}.json",
        options.get("type", "predicate"),
    )
    if not delta.exists():
        nasa.load(model).align(train, out=delta, **options)
    items = load_dataset(test, rows + WARM_UP, type=kind).items
    if not answers.exists():
        answers.write_text(nasa.load(model, delta=delta, dtype="float32").decide(items).model_dump_json())
    for format_ in ("merged", "gguf"):
        if not (out := folder / name / format_).exists():
            out.parent.mkdir(exist_ok=True)
            source = ModelSource(model, delta, None, LoadOptions())
            print(export(source, train, ExportOptions(format=format_, limit=4), silent, out=out).description)
    gc.collect()

    chat = json.loads((folder / name / "merged/nasa.json").read_text())["chat"]
    values = [reply["answer"] for reply in chat["replies"]]
    own = []
    for answer in json.loads(answers.read_text())["answers"]:
        by_value = {one["value"]: one["probability"] for one in answer.get("probabilities", ())}
        own.append([by_value[value] for value in values] if by_value else [p := answer["probability"], 1 - p])
    template = read_delta(delta).manifest.template
    return Case(
        model,
        folder / name,
        delta,
        ["".join(getattr(item, piece) if n % 2 else piece for n, piece in enumerate(chat["pieces"])) for item in items],
        [item_message(template, read_item(item)).text for item in items],
        [reply["text"] for reply in chat["replies"]],
        np.array([values.index(item.label) if item.options else int(not item.label) for item in items])[WARM_UP:],
        np.array(own)[WARM_UP:],
    )


@torch.no_grad()
def in_transformers(case: Case) -> np.ndarray:
    tokenizer = AutoTokenizer.from_pretrained(case.folder / "merged")
    network = AutoModelForCausalLM.from_pretrained(case.folder / "merged", dtype=torch.float32)
    probabilities = []
    for message in case.messages[WARM_UP:]:
        inputs = tokenizer.apply_chat_template([{"role": "user", "content": message}], return_tensors="pt")
        logits = network(**inputs, logits_to_keep=1).logits[0, -1]
        probabilities.append(logits.softmax(-1)[tokenizer.convert_tokens_to_ids(case.replies)].numpy())
    return np.array(probabilities)


def ask(server: Server, messages: list[str], top: int, **more: object) -> tuple[list[dict], float]:
    """Return the choices of all but the first messages, which warm the server up, and the seconds that they took."""
    bodies = [
        {"model": "verifier", "messages": [{"role": "user", "content": text}], "logprobs": True, "top_logprobs": top}
        | more
        for text in messages
    ]
    asyncio.run(post_all(server.port, "/v1/chat/completions", bodies[:WARM_UP], CLIENTS))
    start = time.perf_counter()
    replies = asyncio.run(post_all(server.port, "/v1/chat/completions", bodies[WARM_UP:], CLIENTS))
    return [reply["choices"][0] for reply in replies], time.perf_counter() - start


def on_server(server: Server, case: Case, title: str, targets: Targets) -> tuple[np.ndarray, float]:
    with server:
        choices, seconds = ask(server, case.messages, len(case.replies), max_tokens=1)
        whole = ask(server, case.messages[: WARM_UP + 2], len(case.replies))[0]
        ended = [one["finish_reason"] == "stop" and one["message"]["content"] in case.replies for one in whole]
        targets.check(f"{title}: replies with no limit that are one word", np.mean(ended), minimum=1)
        through_our_endpoint(server, case, title)
    tops = [
        {one["token"]: one["logprob"] for one in choice["logprobs"]["content"][0]["top_logprobs"]} for choice in choices
    ]
    return np.exp([[top.get(reply, -np.inf) for reply in case.replies] for top in tops]), seconds


def through_our_endpoint(server: Server, case: Case, title: str) -> None:
    recorded = case.folder / "merged/nasa.delta"
    try:
        url = f"http://127.0.0.1:{server.port}/v1"
        model = nasa.load("verifier", endpoint=url, delta=recorded if recorded.exists() else case.delta)
        print(f"       {title}: accepted by --endpoint, {model._predictor.backend.gap:.3f} away on the fixed items")
    except nasa.NasaError as error:
        print(f"       {title}: refused by --endpoint. {error}")


def compare(case: Case, theirs: np.ndarray, title: str, targets: Targets, **limits: dict) -> None:
    ours, picked = case.own.argmax(axis=1), theirs.argmax(axis=1)
    gaps = abs(theirs - case.own).max(axis=1)
    print(f"       {title}: probabilities at most {gaps.max():.2g} apart, and {gaps.mean():.2g} on average")
    targets.check(f"{title}: largest gap in probability", gaps.max(), **limits.get("gap", {}))
    targets.check(f"{title}: decisions the same", np.mean(ours == picked), **limits.get("same", {}))
    change = round(np.mean(picked == case.labels) - np.mean(ours == case.labels), 9)
    targets.check(f"{title}: accuracy less ours", change, **limits.get("accuracy", {}))


def run(name: str, case: Case, runner: str, targets: Targets) -> None:
    title, weights = f"{name}, {runner}", case.folder / "gguf/model.gguf"
    if runner == "transformers":
        compare(case, in_transformers(case), title, targets, gap={"maximum": 0.02}, same={"minimum": 0.99})
        return
    if runner == "llama.cpp-q8":
        subprocess.run(
            ["llama-quantize", weights, q8 := case.folder / "q8.gguf", "Q8_0"], check=True, capture_output=True
        )
        compare(case, on_server(NamedLlamaCpp(q8), case, title, targets)[0], title, targets)
        return

    base = find_checkpoint(case.model)
    base_file = case.folder.with_name(f"{Path(case.model).name}.gguf")
    if runner == "llama.cpp" and not base_file.exists():
        write_gguf(merged(base, {}, "float16"), load_tokenizer(base), base_file)
    ours, theirs = {
        "llama.cpp": (NamedLlamaCpp(weights), NamedLlamaCpp(base_file)),
        "vllm": (NamedVllm(case.folder / "merged", "float32"), NamedVllm(base.folder, "float32")),
        "vllm-float16": (NamedVllm(case.folder / "merged", "float16"), None),
        "vllm-bfloat16": (NamedVllm(case.folder / "merged", "bfloat16"), None),
        "ollama": (Ollama(weights.parent), None),
    }[runner]
    probabilities, seconds = on_server(ours, case, title, targets)
    compare(case, probabilities, title, targets, same={"minimum": 0.98}, accuracy={"minimum": -0.01, "maximum": 0.01})
    if theirs:
        with theirs:
            plain = {"max_tokens": 1, "chat_template_kwargs": {"enable_thinking": False}}
            base_seconds = ask(theirs, case.base_messages, len(case.replies), **plain)[1]
        targets.check(
            f"{title}: speed over the base's, at {len(case.own) / seconds:.2f} a second",
            base_seconds / seconds,
            minimum=1.3,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="Where deltas and exports are kept between runs.")
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=list(TASKS))
    parser.add_argument("--runners", nargs="+", default=RUNNERS, choices=RUNNERS)
    parser.add_argument("--rows", type=int, default=100)
    arguments, targets = parser.parse_args(), Targets()
    os.environ["NASA_ENDPOINT_TIMEOUT_SECONDS"] = "600"
    arguments.folder.mkdir(exist_ok=True)
    print(machine())
    programs = {"llama.cpp": "llama-server", "llama.cpp-q8": "llama-quantize", "transformers": "python"}
    for name in arguments.tasks:
        case = prepare(name, arguments.folder.resolve(), arguments.rows)
        layers = json.loads((case.folder / "merged/config.json").read_text())["num_hidden_layers"]
        print(
            f"{name}: {layers} layers, our accuracy {np.mean(case.own.argmax(axis=1) == case.labels):.3f}", flush=True
        )
        for runner in arguments.runners:
            if shutil.which(programs.get(runner, runner.partition("-")[0])):
                run(name, case, runner, targets)
    targets.exit()


if __name__ == "__main__":
    main()
