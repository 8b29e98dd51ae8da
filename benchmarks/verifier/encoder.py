"""The peer that needs no language model: a small sentence encoder under the same ridge and calibration."""

from functools import cache

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

from nasa.core.items import group_keys
from nasa.delta.readout import Site, by_site
from nasa.methods.ridge import RidgeFitter, projected
from nasa.stats.calibration import DecisionArrays, fit_calibration
from nasa.stats.metrics import labels_of
from nasa.tasks.base import Features

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_FIELDS = ("context", "question", "candidate")


@cache
def _load():
    return AutoTokenizer.from_pretrained(ENCODER), AutoModel.from_pretrained(ENCODER).eval()


@torch.no_grad()
def embed(items, fields=_FIELDS) -> np.ndarray:
    """Return unit vectors, mean-pooled as the encoder's card says."""
    (tokenizer, model), vectors = _load(), []
    texts = [" ".join(filter(None, (getattr(item, field) for field in fields))) for item in items]
    for start in range(0, len(texts), 16):
        batch = tokenizer(texts[start : start + 16], padding=True, truncation=True, max_length=256, return_tensors="pt")
        vectors.append((model(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(1))
    return torch.nn.functional.normalize(torch.cat(vectors)).numpy()


def encoder_decisions(train, test) -> DecisionArrays:
    """Cross-validation chooses between embedding the whole item, each field that varies on its own, or both."""
    varying = [(field,) for field in _FIELDS if len({getattr(item, field) for item in train}) > 1]
    views = [_FIELDS, *varying]
    train_vectors, test_vectors = (np.stack([embed(part, view) for view in views], axis=1) for part in (train, test))
    sites = [Site(range(1)), Site(range(1, len(views))), Site(range(len(views)))]
    labels, every = labels_of(train), np.arange(len(train))
    fit = RidgeFitter(Features(by_site(train_vectors, sites), 2.0 * labels - 1, group_keys(train), every)).fit(every)
    scores = projected(test_vectors[:, fit.site.layers], fit.weight, fit.offset)
    return fit_calibration(fit.scores, labels).decide(scores)
