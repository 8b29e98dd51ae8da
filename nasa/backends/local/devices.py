"""Choosing the device that a model runs on, its dtype, and how many tokens it takes at once."""

import warnings
from dataclasses import dataclass
from typing import Any

import torch
from accelerate import dispatch_model, infer_auto_device_map
from transformers import PreTrainedModel

from nasa.checkpoints.loading import size
from nasa.core.errors import ModelError, OptionError

_MAX_WEIGHT_SHARE = 0.85
"""Largest share of a GPU's free memory that weights may take. The rest is for activations."""
_CPU_TOKENS = 1024
"""Number of tokens in a pack on a CPU, where larger packs are no faster."""
_CPU_BYTES = 4 * 2**30
_CPU_TUNING_BYTES = 3 * 2**29
_MIN_TUNING_TOKENS = 256
_GPU_TOKENS = (256, 16384)
_MIN_DRIVERS = {"12": 525, "13": 580}
"""The oldest NVIDIA driver for each major version of CUDA."""


@dataclass(frozen=True)
class TokenBudget:
    pack: int
    """The number of tokens in a pack for inference."""
    tuning: int
    """The number of tokens in a pack that is followed by a backward pass."""
    max_stored: int
    """The most tokens whose activations can all be stored for a backward pass. Larger packs are recomputed."""


def pick_device(name: str) -> torch.device:
    kind, _, index = name.partition(":")
    # Cards are counted through the driver's own library, which sees them even where CUDA cannot start.
    if kind in ("auto", "cuda") and torch.cuda.device_count() and (reason := why_no_cuda()):
        if kind == "cuda":
            raise OptionError(f"The device {name} is not available. {reason}")
        warnings.warn(f"The model runs on the CPU, although there is a GPU. {reason}", stacklevel=1)
    if kind == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    count = torch.get_device_module(kind).device_count()
    if int(index or 0) >= count:
        raise OptionError(f"The device {name} is not available: PyTorch finds {count} {kind} devices here.")
    return torch.device(kind, int(index)) if index else torch.device(kind)


def native_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if the device has instructions for it, and otherwise float32, which beats emulation."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        features = torch.cpu.get_capabilities() if device.type == "cpu" else {}
        native = any(features.get(name) for name in ("amx_bf16", "avx512_bf16"))
    return torch.bfloat16 if native else torch.float32


def place(network: PreTrainedModel, device: torch.device) -> torch.device:
    """Move a network from the CPU, and return the device for its input. `cuda` with no index may use every GPU."""
    if device.type != "cuda":
        torch.nn.Module.to(network, device)
        return device
    gpus = range(torch.cuda.device_count()) if device.index is None else [device.index]
    dispatch_model(network, device_map(network, {gpu: _free_bytes(gpu) for gpu in gpus}))
    embeddings: Any = network.get_input_embeddings()
    return torch.device(embeddings.weight.device)


def device_map(network: PreTrainedModel, free: dict[int, int]) -> dict[str, Any]:
    """Map the model to the emptiest GPU if it fits, or else spread whole layers in proportion to free bytes."""
    nbytes = network.get_memory_footprint()
    emptiest = max(free, key=free.__getitem__)
    if nbytes <= _MAX_WEIGHT_SHARE * free[emptiest] or (len(free) == 1 and nbytes < free[emptiest]):
        return {"": emptiest}
    no_split = list(network._no_split_modules or ())
    for percent in range(int(100 * nbytes / max(sum(free.values()), 1)), 96):
        limits: dict[int | str, int | str] = {gpu: available * percent // 100 for gpu, available in free.items()}
        mapping = infer_auto_device_map(network, limits, no_split)
        if set(mapping.values()) <= set(free):
            return dict(mapping)
    raise ModelError(
        f"Out of memory on cuda: the weights take {nbytes / 2**30:.1f} GiB, and the {len(free)} visible cards have "
        f"{sum(free.values()) / 2**30:.1f} GiB free. Give it more cards (on a worker, with --gpus-per-job)."
    )


def token_budget_for(network: PreTrainedModel, dtype: torch.dtype) -> TokenBudget:
    """Size the packs for a model. On GPUs, activations get half of what is free on the fullest one in use."""
    config: Any = network.config.get_text_config()
    hidden = size(config, "hidden_size")
    mlp_size = size(config, "intermediate_size") or 4 * hidden
    layer_bytes = dtype.itemsize * (4 * mlp_size + 12 * hidden)  # bytes for each token
    token_bytes = max(1, layer_bytes * size(config, "num_hidden_layers"))
    if not (gpus := {weight.device.index for weight in network.parameters() if weight.is_cuda}):
        tuning = min(max(_CPU_TUNING_BYTES // token_bytes, _MIN_TUNING_TOKENS), _CPU_TOKENS // 2)
        return TokenBudget(_CPU_TOKENS, tuning, _CPU_BYTES // token_bytes)
    spare = min(map(_free_bytes, gpus)) // 2
    min_tokens, max_tokens = _GPU_TOKENS
    # About one token in ten ends a prompt, and takes ten bytes for each word of the vocabulary.
    pack = min(max(spare // (layer_bytes + config.vocab_size), min_tokens), max_tokens)
    return TokenBudget(pack, pack // 2, spare * len(gpus) // token_bytes)


def _free_bytes(gpu: int) -> int:
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(gpu)[0]


def why_no_cuda() -> str | None:
    with warnings.catch_warnings(action="ignore"):  # torch's own warning names neither version
        if torch.cuda.is_available():
            return None
    if (cuda := torch.version.cuda) is None:
        return f"This PyTorch ({torch.__version__}) is built without CUDA."
    driver = _MIN_DRIVERS.get(cuda.partition(".")[0])
    needs = f"NVIDIA driver {driver} or later" if driver else "an NVIDIA driver that supports it"
    return (
        f"PyTorch cannot start CUDA {cuda}, which needs {needs}. Update the driver, or install a PyTorch to match it."
    )
