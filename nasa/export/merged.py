"""A delta added into a copy of its base."""

import shutil
from pathlib import Path

import torch

from nasa.core.options import Dtype
from nasa.delta.file import Tensors
from nasa.engine.anatomy import Anatomy
from nasa.engine.checkpoint import Checkpoint
from nasa.engine.loading import blaming, load_tokenizer, read_network


@torch.no_grad()
def write_merged(checkpoint: Checkpoint, tensors: Tensors, dtype: Dtype, folder: Path) -> str:
    """With `auto` the weights keep the type that they are stored in. Returns that type's name."""
    network = read_network(checkpoint, dtype if dtype == "auto" else getattr(torch, dtype))
    anatomy = Anatomy(network)
    for part, tensor in tensors.items():
        rows = anatomy.weight(part)
        rows.copy_(rows.float() + torch.tensor(tensor))
    with blaming(f"Cannot save the merged copy of {checkpoint.name}"):
        network.save_pretrained(folder, max_shard_size="5GB")
        load_tokenizer(checkpoint).save_pretrained(folder)
    for path in folder.glob("*.safetensors"):  # these are made private, and a server may run as another user
        shutil.copymode(folder / "config.json", path)
    return str(network.dtype).removeprefix("torch.")
