"""A back end that runs the untuned model once on each prompt, and keeps the results on disk."""

import hashlib
from functools import cache
from pathlib import Path

import numpy as np

import nasa
from nasa.backends.base import Predictions
from nasa.backends.local import BASE, LocalBackend
from nasa.backends.passes import read_sites
from nasa.core.runs import silent
from nasa.delta.readout import Site
from tests.tiny import backend_of

_FIELDS = ("logit", "label_mass", "nas", "heads", "turn")
_BATCH = 50


def _key(prompt) -> str:
    return hashlib.sha256(repr(prompt.input_ids).encode()).hexdigest()


@cache
def cached_model(name: str, folder: Path) -> nasa.Model:
    """Load a model whose untuned passes come from `folder`. Passes with tuned heads are run as usual."""
    folder = folder / Path(name).name
    folder.mkdir(parents=True, exist_ok=True)
    known, wholes = {}, {}
    """The results of whole prompts, and the whole prompt that each one which ends with the user's turn was cut from."""

    def remember(path: Path) -> None:
        with np.load(path) as file:
            known.update(zip(file["keys"], zip(*(file[field] for field in _FIELDS), strict=True), strict=True))

    def compute(prompts) -> None:
        sites = [Site(range(plain.layer_count), end) for end in (False, True)]
        for start in range(0, len(prompts), _BATCH):
            result, heads = read_sites(plain, batch := prompts[start : start + _BATCH], sites, nas=True)
            path, keys = folder / f"{_key(batch[0])}.npz", list(map(_key, batch))
            np.savez(path, keys=keys, heads=heads[sites[0]], turn=heads[sites[1]], **result.arrays())
            remember(path)

    class CachedBackend(LocalBackend):
        def encode(self, items):
            return list(self.encode_lazily(items))

        def encode_lazily(self, items):
            for prompt in super().encode_lazily(items):
                wholes[prompt.until(turn_end=True).input_ids] = prompt
                yield prompt

        def predict(self, prompts, *, nas=False, tick=silent, cache=None):
            if self.edits is not BASE or cache:
                return super().predict(prompts, nas=nas, tick=tick, cache=cache)
            return self.stream_heads(prompts, range(0), silent, nas=nas)

        def stream_heads(self, prompts, layers, receive, *, stop_early=False, nas=False, tick=silent):
            if self.edits is not BASE:
                return super().stream_heads(prompts, layers, receive, stop_early=stop_early, nas=nas, tick=tick)
            whole = [wholes.get(prompt.input_ids, prompt) for prompt in prompts]
            compute(list({key: one for one in whole if (key := _key(one)) not in known}.values()))
            logit, mass, scores, last, turn = zip(*(known[_key(one)] for one in whole), strict=True)
            heads = [(last if prompt.after_turn else turn)[row] for row, prompt in enumerate(prompts)]
            receive(list(range(len(prompts))), np.array([one[layers.start : layers.stop] for one in heads]))
            return Predictions(*map(np.array, (logit, mass, scores) if nas else (logit, mass)))

    for path in folder.glob("*.npz"):
        remember(path)
    plain = backend_of(nasa.load(name))
    return nasa.Model(CachedBackend(plain._engine, plain.prompter))
