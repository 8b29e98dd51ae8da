"""A delta as a LoRA adapter."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from safetensors.torch import save
from torch import Tensor
from torch.nn import functional
from transformers.pytorch_utils import Conv1D

from nasa.backends.local.engine import Engine
from nasa.backends.local.layout import weight_of
from nasa.checkpoints.checkpoint import ADAPTER_WEIGHTS
from nasa.core.heads import HeadSlice
from nasa.delta.file import Tensors
from nasa.delta.manifest import Origin


@dataclass(frozen=True)
class Change:
    """What is added to some rows of one projection's weight."""

    rows: Tensor  # [changed]
    values: Tensor  # [changed, hidden]
    width: int
    transposed: bool

    def factors(self, rank: int) -> tuple[Tensor, Tensor]:  # [rank, hidden], [width, rank]
        """A holds the changed rows and B selects them, with zeros up to the rank. More rows than that go by SVD."""
        down, mix = self.values, torch.eye(len(self.rows))
        if len(self.rows) > rank:
            left, sizes, right = torch.linalg.svd(self.values, full_matrices=False)
            down, mix = sizes[:rank, None] * right[:rank], left[:, :rank]
        up = torch.zeros(self.width, len(down)).index_copy(0, self.rows, mix)
        spare = rank - len(down)
        return functional.pad(down, (0, 0, 0, spare)).contiguous(), functional.pad(up, (0, spare)).contiguous()


@dataclass(frozen=True)
class Adapter:
    changes: dict[str, Change]
    """By the module's name."""

    @classmethod
    def of(cls, tensors: Tensors, engine: Engine) -> Self:
        """An adapter must target something, so a delta with no heads gives one that adds zero."""
        layout = engine.layout
        names = {module: name for name, module in engine.loaded.network.named_modules()}
        rows: defaultdict[torch.nn.Module, dict[int, Tensor]] = defaultdict(dict)
        for part, tensor in tensors.items():
            module, columns = layout.locate(part)
            rows[module].update(enumerate(torch.tensor(tensor), columns.start))
        if not rows:
            rows[layout.locate(HeadSlice(0, "q", 0))[0]][0] = torch.zeros(layout.hidden)
        return cls(
            {
                names[module]: Change(
                    rows=torch.tensor(list(own)),
                    values=torch.stack(list(own.values())),
                    width=len(weight_of(module)),
                    transposed=isinstance(module, Conv1D),
                )
                for module, own in rows.items()
            }
        )

    @property
    def exact_rank(self) -> int:
        return max(len(change.rows) for change in self.changes.values())

    def write(self, folder: Path, rank: int, base: Origin) -> None:
        from peft import LoraConfig

        tensors = {
            f"base_model.model.{name}.lora_{letter}.weight": factor
            for name, change in self.changes.items()
            for letter, factor in zip("AB", change.factors(rank), strict=True)
        }
        (folder / ADAPTER_WEIGHTS).write_bytes(save(tensors, {"format": "pt"}))
        LoraConfig(
            task_type="CAUSAL_LM",
            base_model_name_or_path=base.model,
            revision=base.revision,
            target_modules=sorted(self.changes),
            r=rank,
            lora_alpha=rank,
            fan_in_fan_out=any(change.transposed for change in self.changes.values()),
            inference_mode=True,
        ).save_pretrained(str(folder))
