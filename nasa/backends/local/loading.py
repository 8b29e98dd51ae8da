"""Loading a model on the best device, in the fastest precision that it has, and choosing its engine.

An architecture that no test covers is checked against its own forward pass.
"""

import gc
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from transformers import GenerationConfig

from nasa.backends.local.devices import native_dtype, pick_device, place
from nasa.backends.local.engine import Engine
from nasa.backends.local.layout import ModelLayout
from nasa.backends.local.linear import can_upcast, quantise, require_int8, upcast
from nasa.backends.local.lm_head import label_log_probs
from nasa.backends.local.plain import PlainEngine
from nasa.backends.local.runner import LoadedModel, Runner, is_out_of_memory
from nasa.checkpoints.checkpoint import ADAPTER_WEIGHTS, Checkpoint
from nasa.checkpoints.fingerprint import adapter_fingerprint, fingerprint
from nasa.checkpoints.loading import as_model_error, load_config, read_network, setting, stored_dtypes
from nasa.core.arrays import Floats
from nasa.core.errors import ModelError, OptionError, OutOfMemoryError
from nasa.core.host import trim_heap
from nasa.core.options import LoadOptions
from nasa.core.template import Piece
from nasa.core.text import option
from nasa.prompting.chat import ChatTokenizer
from nasa.prompting.prompts import Prompt

TESTED_MODEL_TYPES = frozenset(
    {"llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text", "phi3", "gpt2", "mixtral", "qwen3_moe"}
    | {"gpt_oss", "ministral3"}
)
"""The architectures that are tested for packing and for head tuning."""
_TESTED_PACKED = TESTED_MODEL_TYPES | {"gemma3", "gemma4", "gemma4_text", "mistral3"}
_TESTED_PLAIN = frozenset({"qwen3_5_text", "qwen3_5_moe_text", "llama4_text"})
_PROBE_OPENING = "You are given a question and you must answer it with one word.\n"
_PROBE_QUESTIONS = ("Is ice cold?", "Is the moon larger than the sun?", "It was noon. Was it late?")
_MAX_LEAK = 0.05
"""How far later tokens may move earlier logits, as a share of how far they move their own. This allows for rounding."""
_HALF_DTYPES = {"BF16": torch.bfloat16, "F16": torch.float16}


def load_network(checkpoint: Checkpoint, options: LoadOptions, repack: bool = True) -> LoadedModel:
    """Load the model. `repack` must be off if the architecture may read a linear layer's weight without calling it."""
    device = pick_device(options.device)
    name = options.dtype
    if int8 := name == "int8":
        require_int8(device)
        if not repack:
            raise OptionError(
                f"The architecture of {checkpoint.name} cannot run in int8. Choose another {option('dtype')}."
            )
    dtype: torch.dtype = native_dtype(device) if name == "auto" else getattr(torch, "float32" if int8 else name)
    config = load_config(checkpoint)

    with as_model_error(f"Cannot load the weights of {checkpoint.name}"), _require_unchanged(checkpoint):
        digest = fingerprint(checkpoint.weights, config.get_text_config())
        digest = adapter_fingerprint(digest, checkpoint.adapter) if checkpoint.adapter else digest
        half = _stored_half_dtype(checkpoint) if repack and (device.type, dtype) == ("cpu", torch.float32) else None
        network = read_network(checkpoint, half or dtype)
        if half and not can_upcast(network):
            network = read_network(checkpoint, dtype)
            half = None
        if int8:
            quantise(ModelLayout(network).layers)
        if half:
            upcast(network, network.get_output_embeddings())
        if (int8 or not checkpoint.immutable) and device.type == "cpu":
            # Weights are mapped from their file. A trainer may write to it again, and int8 needs little of it.
            for parameter in network.parameters():
                parameter.data = parameter.data.clone()

    # `generate` would fill every setting that it is not given from these, such as beams, or `use_cache: false`.
    network.generation_config = GenerationConfig(eos_token_id=network.generation_config.eos_token_id)
    if device.type == "cpu":
        trim_heap()
    return LoadedModel(checkpoint, network, digest, place(network, device), dtype, int8, int8 or bool(half))


@contextmanager
def _require_unchanged(checkpoint: Checkpoint) -> Iterator[None]:
    """Refuse weights that are written to while they load, since the fingerprint might not match them."""
    files = [*checkpoint.weights, *([checkpoint.adapter / ADAPTER_WEIGHTS] if checkpoint.adapter else [])]
    before = [path.stat().st_mtime_ns for path in files]
    yield
    if before != [path.stat().st_mtime_ns for path in files]:
        raise ModelError(
            f"{checkpoint.name} was written to while it loaded. Try again when it is whole.", retryable=True
        )


def _stored_half_dtype(checkpoint: Checkpoint) -> torch.dtype | None:
    """Return the 16-bit dtype that all weights are stored in, or None. Merging an adapter needs a wider one."""
    dtypes = set(stored_dtypes(*checkpoint.weights).values())
    return _HALF_DTYPES.get(dtypes.pop()) if len(dtypes) == 1 and not checkpoint.adapter else None


def choose_engine(config: Any, load: Callable[[bool], LoadedModel], chat: ChatTokenizer) -> Runner:
    """Put the model in the packing engine if that gives its own answers, and otherwise in the plain one.

    `load` is told whether it may repack the weights.
    """
    if setting(config, "use_bidirectional_attention") in (True, "all") or setting(config, "is_causal") is False:
        raise _bidirectional_error(config.model_type)
    cause = _why_not_packed(config)
    loaded = load(not cause or config.model_type in _TESTED_PLAIN)
    if not cause and {config.model_type, loaded.network.config.model_type} <= _TESTED_PACKED:
        return Engine(loaded)

    probes = _probes(chat)
    if not cause:
        if engine := _checked_engine(loaded, probes):
            return engine
        cause = "packed prompts do not give the answers and attention scores of its own forward pass"
        if loaded.repacked:
            del loaded
            gc.collect()
            loaded = load(False)
    with as_model_error(f"The {config.model_type} architecture is not supported, since it fails on plain text"):
        _require_causal(loaded, probes[0])
        return PlainEngine(loaded, cause)


def _why_not_packed(config: Any) -> str | None:
    """Return what rules packing out. The probes would not show it all: they are far shorter than an attention chunk."""
    heads = setting(config, "num_attention_heads")
    if not heads:
        return "it has no attention heads"
    if kinds := sorted(set(setting(config, "layer_types") or ()) - {"full_attention", "sliding_attention"}):
        return f"its {' and '.join(kinds).replace('_', ' ')} layers cannot take packed prompts"
    return "its layers differ in their number of heads" if isinstance(heads, list) else None


def _probes(chat: ChatTokenizer) -> list[Prompt]:
    """Build prompts that share an opening. They ignore the template, so that every template gets the same engine."""
    texts = [chat.encode_pieces([Piece(f"{_PROBE_OPENING}{question}\nAnswer:")]) for question in _PROBE_QUESTIONS]
    yes, no = (tuple(chat.words(word)[-1:]) for word in (" Yes", " No"))
    return [
        Prompt(None, text.text, tuple(text.ids), yes_position=1, no_position=2, first_row=3, yes_ids=yes, no_ids=no)
        for text in texts
    ]


def _checked_engine(loaded: LoadedModel, probes: list[Prompt]) -> Engine | None:
    try:
        engine = Engine(loaded)
        packed = engine.predict(probes, nas=True)
        reference = [np.subtract(*reference_log_probs(loaded.network, prompt, loaded.device)) for prompt in probes]
    except Exception as error:  # a foreign architecture can fail in any way
        if is_out_of_memory(error) or isinstance(error, OutOfMemoryError | CancelledError):
            raise
        return None
    tolerance = 2e-3 if loaded.dtype_name == "float32" else 0.3
    return engine if packed.nas.any() and np.allclose(packed.logit, reference, rtol=0, atol=tolerance) else None


@torch.no_grad()
def _require_causal(loaded: LoadedModel, probe: Prompt) -> None:
    """Refuse a model whose logits for the first half of a prompt change with the second half."""
    ids = probe.input_ids
    half = len(ids) // 2
    inputs = (torch.tensor([row], device=loaded.device) for row in (ids, ids[:half] + ids[: len(ids) - half]))
    first, second = (loaded.network(input_ids=row, use_cache=False).logits[0].float() for row in inputs)
    moved = (first - second).abs().mean(-1)
    if moved[:half].mean() > _MAX_LEAK * moved[half:].mean():
        raise _bidirectional_error(loaded.network.config.get_text_config().model_type)


def _bidirectional_error(model_type: str) -> ModelError:
    return ModelError(
        f"The {model_type} architecture is not supported in this form: its attention is bidirectional, so it does not "
        "predict the next word. Use a causal language model."
    )


@torch.no_grad()
def reference_log_probs(network: torch.nn.Module, prompt: Prompt, device: torch.device) -> Floats:  # [labels]
    """Return the labels' log-probabilities from transformers' own forward pass, with no packing."""
    tree = prompt.word_tree
    inputs = (torch.tensor([prompt.input_ids + prefix], device=device) for prefix in tree.prefixes)
    log_probs = torch.stack(
        [network(input_ids=ids, use_cache=False).logits[0, -1].float().log_softmax(-1) for ids in inputs]
    )
    return label_log_probs(tree, log_probs[:, tree.step_tokens]).cpu().numpy()
