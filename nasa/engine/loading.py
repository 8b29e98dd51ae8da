"""Loading a checkpoint on the best device, in the fastest precision that it has."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, cast

import torch
import transformers
from safetensors import safe_open
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

from nasa.engine.chat import Chat
from nasa.engine.checkpoint import Checkpoint
from nasa.engine.fingerprint import fingerprint
from nasa.engine.widen import can_widen, widen
from nasa.errors import ModelError, NasaError, OptionError
from nasa.options import LoadOptions

_NARROW = {"BF16": torch.bfloat16, "F16": torch.float16}
# oneDNN compiles a kernel of about 0.7 MB for each pack length and weight shape, and by default keeps 1,024 of them.
for _cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(_cache, "128")


@dataclass(frozen=True)
class Loaded:
    checkpoint: Checkpoint
    network: PreTrainedModel
    fingerprint: str
    device: torch.device
    dtype: torch.dtype

    @property
    def dtype_name(self) -> str:
        return str(self.dtype).removeprefix("torch.")


@contextmanager
def _blaming(checkpoint: Checkpoint, part: str) -> Iterator[None]:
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
        raise ModelError(f"Cannot load the {part} of {checkpoint.name}: {cause}") from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def load_config(checkpoint: Checkpoint) -> Any:
    with _blaming(checkpoint, "config"):
        config = AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=False)
    if config.is_encoder_decoder or type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise ModelError(f"{checkpoint.name} is a {config.model_type} model, not a causal language model.")
    return config


def context_window(checkpoint: Checkpoint) -> int | None:
    window: int | None = getattr(load_config(checkpoint).get_text_config(), "max_position_embeddings", None)
    return window


def load_chat(checkpoint: Checkpoint) -> Chat:
    with _blaming(checkpoint, "tokenizer"):
        tokenizer = AutoTokenizer.from_pretrained(checkpoint.folder, trust_remote_code=False)
    if not hasattr(tokenizer, "backend_tokenizer") or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise ModelError(f"{checkpoint.name} has no usable tokenizer. Save its tokenizer.json beside the weights.")
    return Chat(tokenizer)


def load_network(checkpoint: Checkpoint, options: LoadOptions) -> Loaded:
    device = pick_device(options.device)
    dtype: torch.dtype = native_dtype(device) if options.dtype == "auto" else getattr(torch, options.dtype)
    config = load_config(checkpoint)
    with _blaming(checkpoint, "weights"):
        mark = fingerprint(checkpoint.weights, config.get_text_config())
        narrow = _narrow_type(checkpoint) if (device.type, dtype) == ("cpu", torch.float32) else None
        network = _read(checkpoint, narrow or dtype)
        if narrow and can_widen(network):
            widen(network)
        elif narrow:
            network = _read(checkpoint, dtype)
    if checkpoint.revision is None and device.type == "cpu":
        # Weights are mapped from their file, and a trainer may write to its folder again.
        for parameter in network.parameters():
            parameter.data = parameter.data.clone()
    torch.nn.Module.to(network, device)
    return Loaded(checkpoint, network, mark, device, dtype)


def _read(checkpoint: Checkpoint, dtype: torch.dtype) -> PreTrainedModel:
    found: Any = AutoModelForCausalLM.from_pretrained(
        checkpoint.folder, dtype=dtype, use_safetensors=True, trust_remote_code=False, output_loading_info=True
    )
    network, info = found
    if missing := sorted(info["missing_keys"]):
        raise ModelError(
            f"{checkpoint.name} lacks {len(missing)} weights of a causal language model, such as {missing[0]}."
        )
    return cast(PreTrainedModel, network.eval().requires_grad_(False))


def _narrow_type(checkpoint: Checkpoint) -> torch.dtype | None:
    """The one 16-bit type that all weights are stored in, if there is one."""
    kinds = set()
    for path in checkpoint.weights:
        with safe_open(path, "pt") as file:
            kinds |= {file.get_slice(name).get_dtype() for name in list(file.keys())}
    return _NARROW.get(kinds.pop()) if len(kinds) == 1 else None


def pick_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = name.partition(":")
    count = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}[kind]
    if int(index or 0) >= count:
        raise OptionError(f"The device {name} is not available: PyTorch finds {count} {kind} devices here.")
    return torch.device(kind, int(index)) if index else torch.device(kind)


def native_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where there are instructions for it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        features = torch.cpu.get_capabilities() if device.type == "cpu" else {}
        native = any(features.get(name) for name in ("amx_bf16", "avx512_bf16"))
    return torch.bfloat16 if native else torch.float32
