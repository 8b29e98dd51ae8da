"""Fitting a delta to a loaded base."""

import torch

from nasa.backends.local.edits import Edits
from nasa.backends.local.engine import Engine
from nasa.core.errors import DeltaError
from nasa.delta.file import Delta
from nasa.delta.manifest import Base


def describe_base(engine: Engine) -> Base:
    loaded = engine.loaded
    return Base(**dict(loaded.checkpoint.origin), fingerprint=loaded.fingerprint)


def edits_of(delta: Delta, engine: Engine) -> Edits:
    base, loaded, anatomy = delta.manifest.base, engine.loaded, engine.anatomy
    if base.fingerprint != loaded.fingerprint:
        changed = " Its weights have changed since." if base.model == loaded.checkpoint.origin.model else ""
        raise DeltaError(
            f"The delta {delta.id} belongs to {base.model} (fingerprint {base.fingerprint}), "
            f"not to {loaded.checkpoint.name} (fingerprint {loaded.fingerprint}).{changed} Align this model itself."
        )
    for part, tensor in delta.tensors.items():
        if not anatomy.holds(part) or tensor.shape != (anatomy.head_dim, anatomy.hidden):
            raise DeltaError(f"The tensor {part.name} of {delta.id} matches no head of {loaded.checkpoint.name}.")
    tensors = {part: torch.tensor(tensor, device=engine.device) for part, tensor in delta.tensors.items()}
    return Edits(tensors, delta.id)
