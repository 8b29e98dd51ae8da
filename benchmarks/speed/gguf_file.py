"""The peer llama.cpp: a Llama checkpoint written as GGUF, and `llama-server` with prompt caching and parallel slots."""

import asyncio
import json
import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import gguf
import numpy as np
import torch
from scipy.special import logsumexp

from benchmarks.calls import call, post_all
from nasa.engine.prompts import Prompt
from tests.processes import eventually

_SLOTS = 16


def write_gguf(network, folder: Path, path: Path, kind: str) -> None:
    """`kind` is F16, BF16 or Q8_0. `folder` has the tokenizer."""
    config, writer = network.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    words = json.loads((folder / "tokenizer.json").read_bytes())["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(words["vocab"], key=words["vocab"].get))
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in words["merges"]])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, tensor in network.named_parameters():
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # its RoPE turns neighbours, and not a head's halves
            tensor = tensor.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        stored = gguf.GGMLQuantizationType[kind if tensor.ndim == 2 else "F32"]
        values = gguf.quantize(tensor.float().cpu().numpy(), stored)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), values, raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class LlamaCpp:
    def __init__(self, port: int) -> None:
        self._port = port

    def read(self, prompts: Sequence[Prompt], clients: int) -> np.ndarray:
        """Each prompt's logit. It is handed the tokens."""
        asked = {"n_predict": 1, "n_probs": 20, "cache_prompt": True, "temperature": 0}
        bodies = [asked | {"prompt": prompt.input_ids} for prompt in prompts]
        replies = asyncio.run(post_all(self._port, "/completion", bodies, clients))
        tops = (
            {own["id"]: own["logprob"] for own in one["completion_probabilities"][0]["top_logprobs"]} for one in replies
        )
        labels = prompts[0].yes_ids, prompts[0].no_ids
        return np.array([np.subtract(*(logsumexp([top.get(i, -99) for i in ids]) for ids in labels)) for top in tops])

    def ready(self) -> bool:
        with suppress(OSError):
            return asyncio.run(call(self._port, "GET /health"))[0] == 200
        return False


@contextmanager
def serving(path: Path) -> Iterator[LlamaCpp]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {"model": path, "host": "127.0.0.1", "port": port, "threads": torch.get_num_threads()}
    settings |= {"parallel": _SLOTS, "ctx-size": _SLOTS * 1024, "cache-ram": 0, "threads-http": 40}
    command = ["llama-server", *(str(word) for name, value in settings.items() for word in (f"--{name}", value))]
    with path.with_suffix(".log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            eventually(lambda: LlamaCpp(port).ready() or process.poll() is not None)
            assert process.poll() is None, path.with_suffix(".log").read_text()
            yield LlamaCpp(port)
        finally:
            process.kill()
