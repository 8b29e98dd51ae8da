"""The servers that users would run instead. Both cache prompts, and are handed their tokens."""

import asyncio
import os
import shutil
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from scipy.special import logsumexp

from benchmarks.raw_http import CLIENTS, post_all, request
from nasa.backends.local.gguf_file import write_gguf
from nasa.backends.local.runner import LoadedModel
from nasa.checkpoints.loading import load_tokenizer, read_network
from nasa.prompting.prompts import Prompt
from tests.servers import Server

_TOP = 20
_SHORT = 128


class Peer(Server):
    """A competing server. It is paused outside its turn, since an idle one may spin on a core."""

    start_seconds = 900
    path: str

    def predict(self, prompts: Sequence[Prompt]) -> np.ndarray:
        """Return each prompt's logit."""
        self._signal(signal.SIGCONT)
        replies = asyncio.run(post_all(self.port, self.path, list(map(self.body, prompts)), self.clients(prompts)))
        self._signal(signal.SIGSTOP)
        labels, tops = (prompts[0].yes_ids, prompts[0].no_ids), map(self.top_logprobs, replies)
        return np.array([np.subtract(*(logsumexp([top.get(i, -99) for i in ids]) for ids in labels)) for top in tops])

    def clients(self, prompts: Sequence[Prompt]) -> int:
        return CLIENTS

    def command(self) -> list[str]:
        return ["setsid", *map(str, self.arguments()), "--host", "127.0.0.1", "--port", str(self.port)]

    def probe(self) -> None:
        if asyncio.run(request(self.port, "GET /health"))[0] != 200:
            raise ConnectionError

    def stop(self) -> None:
        if self.process:
            with suppress(ProcessLookupError):
                self._signal(signal.SIGKILL)
            self.process.wait()

    def _signal(self, number: int) -> None:
        os.killpg(self.process.pid, number)


class LlamaCpp(Peer):
    path = "/completion"

    def __init__(self, weights: Path) -> None:
        self._weights = weights

    def arguments(self) -> list[object]:
        """Return the command. From 1 to 16 slots, with or without a unified cache, ran within a tenth of each other."""
        return [
            *("llama-server", "--model", self._weights, "--threads", torch.get_num_threads(), "--threads-http", 40),
            *("--parallel", 8, "--kv-unified", "--ctx-size", 4096, "--flash-attn", "on", "--cache-ram", 0),
        ]

    def clients(self, prompts: Sequence[Prompt]) -> int:
        """Send long prompts one at a time: each slot would recompute a shared context, and attend over the others."""
        return CLIENTS if max(len(prompt.input_ids) for prompt in prompts) < _SHORT else 1

    def prepare(self) -> None:
        probe = ["llama-server", "--verbose", "--model", self.folder / "none", "--host", "127.0.0.1", "--port", "0"]
        built_for = subprocess.run(probe, capture_output=True, text=True, check=False).stderr
        if torch.cpu.get_capabilities().get("avx2") and "AVX2 = 1" not in built_for:
            print("This llama-server is built without AVX2, which slows it several times. Build it for this CPU.")

    def body(self, prompt: Prompt) -> dict:
        return {"prompt": prompt.input_ids, "n_predict": 1, "n_probs": _TOP, "cache_prompt": True, "temperature": 0}

    def top_logprobs(self, reply: dict) -> dict[int, float]:
        return {entry["id"]: entry["logprob"] for entry in reply["completion_probabilities"][0]["top_logprobs"]}


class Vllm(Peer):
    path = "/v1/completions"

    def __init__(self, model: Path, dtype: str) -> None:
        self._model, self._dtype = model, dtype

    def arguments(self) -> list[object]:
        """Return the command. vLLM caches whole blocks, and its default block is longer than the instruction."""
        return [
            *("env", "VLLM_NO_USAGE_STATS=1", "VLLM_HOST_IP=127.0.0.1"),
            *("VLLM_CPU_KVCACHE_SPACE=2", "VLLM_CPU_NUM_OF_RESERVED_CPU=0"),
            *("vllm", "serve", self._model, "--dtype", self._dtype, "--return-tokens-as-token-ids"),
            *("--block-size", 32, "--max-model-len", 1024, "--max-num-batched-tokens", 1024),
        ]

    def body(self, prompt: Prompt) -> dict:
        return {"prompt": prompt.input_ids, "max_tokens": 1, "logprobs": _TOP, "temperature": 0}

    def top_logprobs(self, reply: dict) -> dict[int, float]:
        (top,) = reply["choices"][0]["logprobs"]["top_logprobs"]
        return {int(token.removeprefix("token_id:")): value for token, value in top.items()}


def installed_peers(loaded: LoadedModel, folder: Path) -> Iterator[tuple[str, Peer]]:
    for program in ("llama-server", "vllm"):
        if not shutil.which(program):
            print(f"{program} is not on PATH, and is left out.")
    if shutil.which("llama-server"):
        network = read_network(loaded.checkpoint, "auto")
        for label, kind in {"16 bits": "BF16" if loaded.dtype == torch.bfloat16 else "F16", "Q8_0": "Q8_0"}.items():
            write_gguf(network, load_tokenizer(loaded.checkpoint), folder / f"{kind}.gguf", kind)
            yield f"llama.cpp, {label}", LlamaCpp(folder / f"{kind}.gguf")
    if shutil.which("vllm"):
        yield "vLLM", Vllm(loaded.checkpoint.folder, loaded.dtype_name)
