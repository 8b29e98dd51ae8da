"""Deltas made without tuning."""

import numpy as np

from nasa.core.heads import HeadSlice
from nasa.core.template import Template
from nasa.delta.file import Delta
from nasa.delta.manifest import Base, Manifest, Training, TunedHead
from nasa.stats.calibration import Calibration


def tensors_of(layer=1, shape=(8, 32), seed=0):
    """Changes to head 3 of a tiny Llama, and to the keys that it shares with head 2."""
    random = np.random.default_rng(seed)
    return {
        part: random.normal(0, 0.2, shape).astype("f4") for part in (HeadSlice(layer, "q", 3), HeadSlice(layer, "k", 1))
    }


def delta_of(fingerprint="f" * 64, tensors=None, **fields):
    tensors = tensors_of() if tensors is None else tensors
    heads = [
        TunedHead(layer=part.layer, head=part.number, chosen_by="nas", nas=1.5, touches=(2, 3))
        for part in tensors
        if part.kind == "q"
    ]
    training = Training(
        method="joint", options={"seed": 0}, data="rows", data_hash="0", train_rows=2, validation_rows=1, row_hashes=()
    )
    usual = {
        "base": Base(model="owner/base", revision=None, fingerprint=fingerprint),
        "template": Template(),
        "heads": heads,
        "calibration": Calibration(),
        "base_calibration": Calibration(),
        "dtype": "float32",
        "training": training,
    }
    return Delta.create(Manifest(**usual | fields), tensors)
