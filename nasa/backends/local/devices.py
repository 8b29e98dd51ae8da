"""Where a model runs, in which precision, and how much it takes on at once."""

from dataclasses import dataclass
from typing import Any

import torch
from transformers import PreTrainedModel

from nasa.core.errors import ModelError, OptionError

_FULLEST = 0.85
"""The share of a card's free memory that weights may take. The rest is for activations."""
_CPU_TOKENS = 1024
"""Larger packs are no faster on a CPU."""
_CPU_BYTES = 4 * 2**30
_CPU_TUNING_BYTES = 3 * 2**29
_MIN_TUNING_TOKENS = 256
_GPU_TOKENS = (256, 16384)


@dataclass(frozen=True)
class TokenBudget:
    pack: int
    """Tokens in a pack."""
    tuning: int
    """Tokens in a pack that is followed by a backward pass."""
    kept: int
    """The most tokens whose activations in every layer can be kept for a backward pass."""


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


def place(network: PreTrainedModel, device: torch.device) -> torch.device:
    """Move a network from the CPU, and say where its input goes. `cuda` with no number may use any of the cards."""
    if device.type != "cuda":
        torch.nn.Module.to(network, device)
        return device
    from accelerate import dispatch_model

    cards = range(torch.cuda.device_count()) if device.index is None else [device.index]
    dispatch_model(network, device_map(network, {card: _free(card) for card in cards}))
    embeddings: Any = network.get_input_embeddings()
    return torch.device(embeddings.weight.device)


def device_map(network: PreTrainedModel, free: dict[int, int]) -> dict[str, Any]:
    """The emptiest card if the weights fit it, and otherwise whole layers on each, in proportion to its free bytes."""
    from accelerate import infer_auto_device_map

    size, emptiest = network.get_memory_footprint(), max(free, key=free.__getitem__)
    if size <= _FULLEST * free[emptiest] or (len(free) == 1 and size < free[emptiest]):
        return {"": emptiest}
    whole = list(network._no_split_modules or ())
    for percent in range(int(100 * size / max(sum(free.values()), 1)), 96):
        limits: dict[int | str, int | str] = {card: own * percent // 100 for card, own in free.items()}
        found = infer_auto_device_map(network, limits, whole)
        if set(found.values()) <= set(free):
            return dict(found)
    raise ModelError(
        f"Out of memory on cuda: the weights take {size / 2**30:.1f} GiB, and the {len(free)} visible cards have "
        f"{sum(free.values()) / 2**30:.1f} GiB free. Give it more cards (on a worker, with --gpus-per-job)."
    )


def token_budget_for(network: PreTrainedModel, dtype: torch.dtype) -> TokenBudget:
    """On GPUs, activations get half of what is free on the fullest card that holds weights."""
    config: Any = network.config.get_text_config()
    inner = getattr(config, "intermediate_size", None)
    inner = inner if isinstance(inner, int) else 4 * config.hidden_size
    layer = dtype.itemsize * (4 * inner + 12 * config.hidden_size)  # bytes for each token
    token = layer * config.num_hidden_layers
    if not (cards := {own.device.index for own in network.parameters() if own.is_cuda}):
        tuning = min(max(_CPU_TUNING_BYTES // token, _MIN_TUNING_TOKENS), _CPU_TOKENS // 2)
        return TokenBudget(_CPU_TOKENS, tuning, _CPU_BYTES // token)
    spare, (least, most) = min(map(_free, cards)) // 2, _GPU_TOKENS
    # About one token in ten ends a prompt, and takes ten bytes for each word of the vocabulary.
    pack = min(max(spare // (layer + config.vocab_size), least), most)
    return TokenBudget(pack, pack // 2, spare * len(cards) // token)


def _free(card: int) -> int:
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(card)[0]
