"""The peer that needs no language model: a small sentence encoder under the same ridge and calibration."""

from functools import cache

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

from nasa.methods.readout.ridge_fit import RidgeFitter
from nasa.prompting.examples import Examples
from nasa.stats.calibration import DecisionArrays, fit_calibration

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


@cache
def _load():
    return AutoTokenizer.from_pretrained(ENCODER), AutoModel.from_pretrained(ENCODER).eval()


@torch.no_grad()
def embed(items) -> np.ndarray:
    """Return unit vectors, mean-pooled as the encoder's card says."""
    (tokenizer, model), vectors = _load(), []
    texts = [" ".join(filter(None, (item.context, item.question, item.candidate))) for item in items]
    for start in range(0, len(texts), 16):
        batch = tokenizer(texts[start : start + 16], padding=True, truncation=True, max_length=256, return_tensors="pt")
        vectors.append((model(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(1))
    return torch.nn.functional.normalize(torch.cat(vectors)).numpy()


def encoder_decisions(train, test) -> DecisionArrays:
    rows = Examples(train, train)
    ridge = RidgeFitter(rows, embed(train)[:, None], range(1), [range(1)])
    fit = ridge.fit(np.arange(len(train)))
    weight, offset = ridge.weights(fit)
    return fit_calibration(fit.out_of_fold, rows.labels).decide(embed(test) @ weight[0] + offset)
