"""PEFT adapters: putting one on its base, and telling one from another."""

import warnings
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open

from nasa.checkpoints.checkpoint import ADAPTER_WEIGHTS
from nasa.core.errors import ModelError


def attach(network: Any, folder: Path, name: str) -> Any:
    """The network under stock peft, which only warns of weights that it lacks and drops those that fit nowhere."""
    from peft import PeftModel, get_peft_model_state_dict

    with warnings.catch_warnings(action="ignore"):
        adapted = PeftModel.from_pretrained(network, folder, torch_device="cpu")
        held = get_peft_model_state_dict(adapted, save_embedding_layers=False)
    with safe_open(folder / ADAPTER_WEIGHTS, "pt") as file:
        stored = set(file.keys())
    if strays := sorted({key for key in stored - set(held) if "lora_" in key} | (set(held) - stored)):
        raise ModelError(f"The adapter {name} does not fit its base: only one of the two has {strays[0]}.")
    return adapted.eval()


@torch.no_grad()
def merge(network: Any, folder: Path, name: str) -> Any:
    """A plain network again. One that merging changes, as through tied embeddings, is refused."""
    adapted, probe = attach(network, folder, name), torch.arange(5, 21)[None]
    refusal = f"The adapter {name} cannot be merged into its base's weights. Only LoRA and its like are supported."
    if not hasattr(adapted, "merge_and_unload"):
        raise ModelError(refusal)
    before = adapted(probe).logits.float().softmax(-1)
    with warnings.catch_warnings(action="ignore"):
        merged = adapted.merge_and_unload()
    distance = (merged(probe).logits.float().softmax(-1) - before).abs().sum(-1).mean() / 2
    if distance > (1e-3 if merged.dtype == torch.float32 else 0.15):
        raise ModelError(refusal)
    return merged.requires_grad_(False)
