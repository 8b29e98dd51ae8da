"""A delta's tuned heads as a LoRA adapter in PEFT's format."""

from pathlib import Path

import torch
from safetensors.torch import save
from torch import Tensor, nn
from torch.nn import functional
from transformers.pytorch_utils import Conv1D

from nasa.backends.local.linear import weight_of
from nasa.backends.local.runner import Runner
from nasa.checkpoints.checkpoint import ADAPTER_WEIGHTS
from nasa.core.errors import OptionError
from nasa.delta.file import Tensors

Rows = dict[int, Tensor]
"""The values that a delta adds to some rows of one projection's weight, as [hidden] each."""


class Adapter:
    def __init__(self, engine: Runner, tensors: Tensors, rank: int | None) -> None:
        from peft import LoraConfig

        checkpoint = engine.loaded.checkpoint
        if checkpoint.adapter:
            raise OptionError(
                f"{checkpoint.name} is an adapter itself, and servers stack no two. Use the format merged."
            )
        changes = _changes(tensors, engine)
        targets = {name: module for name, module in engine.network.named_modules() if module in changes}
        self.exact_rank = max(1, *map(len, changes.values()))
        self.rank = min(rank or self.exact_rank, self.exact_rank)
        self._factors = {
            f"base_model.model.{name}.lora_{letter}.weight": factor
            for name, module in targets.items()
            for letter, factor in zip("AB", _factors(changes[module], weight_of(module).shape, self.rank), strict=True)
        }
        self._config = LoraConfig(
            task_type="CAUSAL_LM",
            base_model_name_or_path=checkpoint.origin.model,
            revision=checkpoint.origin.revision,
            target_modules=sorted(targets),
            r=self.rank,
            lora_alpha=self.rank,
            fan_in_fan_out=any(isinstance(module, Conv1D) for module in changes),
            inference_mode=True,
        )

    def write(self, folder: Path) -> None:
        (folder / ADAPTER_WEIGHTS).write_bytes(save(self._factors, {"format": "pt"}))
        self._config.save_pretrained(str(folder))


def _changes(tensors: Tensors, engine: Runner) -> dict[nn.Module, Rows]:
    """Return a delta's changes by module. An adapter must target something, so one with no heads adds zeros."""
    changes: dict[nn.Module, Rows] = {} if tensors else {engine.layout.first_projection(): {}}
    for head_slice, tensor in tensors.items():
        module, columns = engine.layout.locate(head_slice)
        changes.setdefault(module, {}).update(enumerate(torch.tensor(tensor), columns.start))
    for parent in engine.network.modules():  # SGLang stacks a layer's query, key and value factors, and needs all three
        stacked = [module for name, module in parent.named_children() if name in ("q_proj", "k_proj", "v_proj")]
        if changes.keys() & stacked:
            changes = {module: {} for module in stacked} | changes
    return changes


def _factors(rows: Rows, shape: torch.Size, rank: int) -> tuple[Tensor, Tensor]:  # [rank, hidden], [width, rank]
    """Return LoRA's A (the changed rows) and B (which selects them), zero-padded or cut by SVD to `rank`."""
    width, hidden = shape
    rows = rows or {0: torch.zeros(hidden)}
    down = torch.stack(list(rows.values()))
    selector = torch.eye(len(down), rank)
    if len(down) > rank:
        left, singular, right = torch.linalg.svd(down, full_matrices=False)
        down = singular[:rank, None] * right[:rank]
        selector = left[:, :rank]
    up = torch.zeros(width, rank)
    up[list(rows)] = selector
    return functional.pad(down, (0, 0, 0, rank - len(down))).contiguous(), up
