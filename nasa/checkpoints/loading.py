"""Loading a checkpoint on the best device, in the fastest precision that it has."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, cast

import torch
import transformers
from safetensors import safe_open
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig, PreTrainedModel

from nasa.backends.local.devices import native_dtype, pick_device, place
from nasa.backends.local.kernels.int8 import quantise, require_int8
from nasa.backends.local.kernels.upcast import can_widen, widen
from nasa.backends.local.layout import Anatomy
from nasa.checkpoints.adapters import merge
from nasa.checkpoints.checkpoint import ADAPTER_WEIGHTS, Checkpoint
from nasa.checkpoints.fingerprint import fingerprint, with_adapter
from nasa.core.errors import ModelError, NasaError
from nasa.core.memory import keep_freed_memory
from nasa.core.options import LoadOptions
from nasa.prompting.chat import Chat

_NARROW = {"BF16": torch.bfloat16, "F16": torch.float16}
# oneDNN compiles a kernel of about 0.7 MB for each pack length and weight shape, and by default keeps 1,024 of them.
KERNEL_CACHES = ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY")
for _cache in KERNEL_CACHES:
    os.environ.setdefault(_cache, "128")


@dataclass(frozen=True)
class Loaded:
    checkpoint: Checkpoint
    network: PreTrainedModel
    fingerprint: str
    device: torch.device
    dtype: torch.dtype
    int8: bool = False
    """The blocks' linear layers are in int8, and `dtype` is that of the rest."""

    @property
    def dtype_name(self) -> str:
        return "int8" if self.int8 else str(self.dtype).removeprefix("torch.")


@contextmanager
def blaming(failure: str) -> Iterator[None]:
    """transformers raises a dozen types for a damaged or foreign checkpoint, and logs a page besides."""
    logging = transformers.utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except (NasaError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise ModelError(f"{failure}: {cause}") from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def load_config(checkpoint: Checkpoint) -> Any:
    with blaming(f"Cannot load the config of {checkpoint.name}"):
        config = AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=False)
    if config.is_encoder_decoder or type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise ModelError(f"{checkpoint.name} is a {config.model_type} model, not a causal language model.")
    return config


def context_window(checkpoint: Checkpoint) -> int | None:
    window: int | None = getattr(load_config(checkpoint).get_text_config(), "max_position_embeddings", None)
    return window


def load_tokenizer(checkpoint: Checkpoint) -> Any:
    config = load_config(checkpoint).get_text_config()
    # Mistral's large vocabularies were published with a wrong pattern, which transformers mends only when asked.
    mending = {"fix_mistral_regex": True} if config.model_type.startswith(("mistral", "ministral", "mixtral")) else {}
    with blaming(f"Cannot load the tokenizer of {checkpoint.name}"):
        tokenizer = AutoTokenizer.from_pretrained(checkpoint.tokenizer, trust_remote_code=False, **mending)
    if not hasattr(tokenizer, "backend_tokenizer") or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise ModelError(f"{checkpoint.name} has no usable tokenizer. Give --tokenizer a model with a tokenizer.json.")
    if tokenizer.vocab_size > config.vocab_size:
        raise ModelError(
            f"The tokenizer has {tokenizer.vocab_size} tokens and {checkpoint.name} only {config.vocab_size}, so it is "
            "another model's. Give --tokenizer the model that this one was trained from."
        )
    return tokenizer


def load_chat(checkpoint: Checkpoint) -> Chat:
    return Chat(load_tokenizer(checkpoint))


def load_network(checkpoint: Checkpoint, options: LoadOptions) -> Loaded:
    device, name = pick_device(options.device), options.dtype
    if int8 := name == "int8":
        require_int8(device)
    dtype: torch.dtype = native_dtype(device) if name == "auto" else getattr(torch, "float32" if int8 else name)
    config = load_config(checkpoint)
    with blaming(f"Cannot load the weights of {checkpoint.name}"), _unchanged(checkpoint):
        mark = fingerprint(checkpoint.weights, config.get_text_config())
        mark = with_adapter(mark, checkpoint.adapter) if checkpoint.adapter else mark
        narrow = _narrow_type(checkpoint) if (device.type, dtype) == ("cpu", torch.float32) else None
        network = read_network(checkpoint, narrow or dtype)
        if narrow and not can_widen(network):
            network, narrow = read_network(checkpoint, dtype), None
        if int8:
            quantise(Anatomy(network).layers)
        if narrow:
            widen(network, network.get_output_embeddings())
        if (int8 or not checkpoint.fixed) and device.type == "cpu":
            # Weights are mapped from their file. A trainer may write to it again, and int8 needs little of it.
            for parameter in network.parameters():
                parameter.data = parameter.data.clone()
    # `generate` would fill every setting that it is not given from these, such as beams, or `use_cache: false`.
    network.generation_config = GenerationConfig(eos_token_id=network.generation_config.eos_token_id)
    if device.type == "cpu":
        keep_freed_memory()
    return Loaded(checkpoint, network, mark, place(network, device), dtype, int8)


def read_network(checkpoint: Checkpoint, dtype: torch.dtype | Literal["auto"]) -> PreTrainedModel:
    """transformers' own model, on the CPU, with any adapter merged in."""
    capped = getattr(load_config(checkpoint).get_text_config(), "attn_logit_softcapping", None)
    with blaming(f"Cannot load the weights of {checkpoint.name}"):
        found: Any = AutoModelForCausalLM.from_pretrained(
            checkpoint.folder,
            dtype=dtype,
            attn_implementation="eager" if capped else None,  # SDPA would leave the soft cap out
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
        network, info = found
        if missing := sorted(info["missing_keys"]):
            raise ModelError(
                f"{checkpoint.name} lacks {len(missing)} weights of a causal language model, such as {missing[0]}."
            )
        if checkpoint.adapter:
            network = merge(network.eval(), checkpoint.adapter, checkpoint.name)
    return cast(PreTrainedModel, network.eval().requires_grad_(False))


@contextmanager
def _unchanged(checkpoint: Checkpoint) -> Iterator[None]:
    """Otherwise the fingerprint could be of other weights than those that were loaded."""
    files = [*checkpoint.weights, *([checkpoint.adapter / ADAPTER_WEIGHTS] if checkpoint.adapter else [])]
    before = [path.stat().st_mtime_ns for path in files]
    yield
    if before != [path.stat().st_mtime_ns for path in files]:
        raise ModelError(f"{checkpoint.name} was written to while it loaded. Try again when it is whole.", passing=True)


def _narrow_type(checkpoint: Checkpoint) -> torch.dtype | None:
    """The one 16-bit type that all weights are stored in, if there is one. An adapter's sum with them is wider."""
    kinds = set()
    for path in checkpoint.weights:
        with safe_open(path, "pt") as file:
            kinds |= {file.get_slice(name).get_dtype() for name in list(file.keys())}
    return _NARROW.get(kinds.pop()) if len(kinds) == 1 and not checkpoint.adapter else None
