"""A delta's tuned heads as a LoRA adapter in PEFT's format."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import save
from torch import Tensor
from torch.nn import functional
from transformers.pytorch_utils import Conv1D

from nasa.backends.local.linear import weight_of
from nasa.backends.local.runner import Runner
from nasa.checkpoints.checkpoint import ADAPTER_WEIGHTS
from nasa.core.errors import OptionError
from nasa.delta.file import Tensors


class Adapter:
    def __init__(self, engine: Runner, tensors: Tensors, rank: int | None) -> None:
        self._origin = engine.loaded.checkpoint.origin
        self._updates = _updates(tensors, engine)
        self.exact_rank = max(len(update.rows) for update in self._updates.values())
        self.rank = min(rank or self.exact_rank, self.exact_rank)

    def write(self, folder: Path) -> None:
        from peft import LoraConfig

        factors = {
            f"base_model.model.{name}.lora_{letter}.weight": factor
            for name, update in self._updates.items()
            for letter, factor in zip("AB", update.factors(self.rank), strict=True)
        }
        (folder / ADAPTER_WEIGHTS).write_bytes(save(factors, {"format": "pt"}))
        LoraConfig(
            task_type="CAUSAL_LM",
            base_model_name_or_path=self._origin.model,
            revision=self._origin.revision,
            target_modules=sorted(self._updates),
            r=self.rank,
            lora_alpha=self.rank,
            fan_in_fan_out=any(update.transposed for update in self._updates.values()),
            inference_mode=True,
        ).save_pretrained(str(folder))


@dataclass(frozen=True)
class _WeightUpdate:
    """The values that a delta adds to some rows of one projection's weight."""

    rows: dict[int, Tensor]  # [hidden] each
    width: int
    transposed: bool

    def factors(self, rank: int) -> tuple[Tensor, Tensor]:  # [rank, hidden], [width, rank]
        """Return LoRA's A (the changed rows) and B (which selects them), zero-padded or cut by SVD to `rank`."""
        down = torch.stack(list(self.rows.values()))
        selector = torch.eye(len(down), rank)
        if len(down) > rank:
            left, singular, right = torch.linalg.svd(down, full_matrices=False)
            down = singular[:rank, None] * right[:rank]
            selector = left[:, :rank]
        up = torch.zeros(self.width, rank)
        up[list(self.rows)] = selector
        return functional.pad(down, (0, 0, 0, rank - len(down))).contiguous(), up


def _updates(tensors: Tensors, engine: Runner) -> dict[str, _WeightUpdate]:
    """Return a delta's changes by module name. An adapter must target something, so one with no heads adds zeros."""
    if engine.loaded.checkpoint.adapter:
        name = engine.loaded.checkpoint.name
        raise OptionError(f"{name} is an adapter itself, and servers stack no two. Use the format merged.")
    rows: dict[torch.nn.Module, dict[int, Tensor]] = defaultdict(dict)
    for head_slice, tensor in tensors.items():
        module, columns = engine.layout.locate(head_slice)
        rows[module].update(enumerate(torch.tensor(tensor), columns.start))
    targets = list(rows) or [engine.layout.first_projection()]
    for parent in engine.network.modules():  # SGLang stacks a layer's query, key and value factors, and needs all three
        stacked = [module for name, module in parent.named_children() if name in ("q_proj", "k_proj", "v_proj")]
        targets += stacked * any(module in targets for module in stacked)
    for module in targets:
        rows[module] = rows[module] or {0: torch.zeros(weight_of(module).shape[1])}
    return {
        name: _WeightUpdate(rows[module], len(weight_of(module)), isinstance(module, Conv1D))
        for name, module in engine.network.named_modules()
        if module in rows
    }
