"""One forward pass that serves several readers of the heads' outputs: deltas that answer, or sites to fit to."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nasa.backends.base import Backend, Predictions
from nasa.core.arrays import Bools, Floats, Ints
from nasa.core.errors import DeltaError
from nasa.core.runs import Tick, silent
from nasa.delta.file import Delta
from nasa.delta.readout import Readout, Site, SiteHeads, by_site, candidate_sites, layers_of, usual_site, within
from nasa.prompting.prompts import Prompt

_MIN_ROWS_TO_CHOOSE = 100
"""With fewer labels, choosing a site loses more by luck than it gains."""


class PassRequest(NamedTuple):
    """The prompts that one delta, or the base, has in a pass."""

    delta: Delta | None
    prompts: Sequence[Prompt]
    full: bool = False
    """Whether the model's own logits are wanted, even if a read-out does not use them."""


class Pass(NamedTuple):
    """What one pass of the model gives for some prompts."""

    model: Predictions
    projected: Floats  # [prompts, the read-out's outputs]
    flags: Bools
    """The guard's flags."""

    def take(self, rows: Ints) -> "Pass":
        return Pass(self.model.take(rows), self.projected[rows], self.flags[rows])


class _Reader:
    """Applies one delta's read-out and guard to head outputs as they arrive."""

    def __init__(self, request: PassRequest) -> None:
        self._delta = request.delta
        count = len(request.prompts)
        self._readout, self._guard = (self._delta.readout, self._delta.guard) if self._delta else (None, None)
        self._part = self._readout or self._guard
        self._projected = np.zeros((count, self._delta.manifest.question.outputs if self._delta else 1))
        self._flags = np.zeros(count, bool)
        self.layers = self._part.info.layers if self._part else range(0)
        self.stops_early = bool(self._readout and not self._readout.info.logit_weight and not request.full)
        turn_end = bool(self._delta and self._delta.manifest.at_turn_end)
        self.prompts = [prompt.until(turn_end) for prompt in request.prompts]
        """The prompts that it reads. If those end early, the whole ones follow, for the guard and the logits."""
        if self.prompts != list(request.prompts) and (self._guard or not self.stops_early):
            self.prompts += request.prompts

    def receive(self, rows: Ints, heads: Floats, layers: range) -> None:
        if not (self._delta and self._part):
            return
        width = (self._part.weight if isinstance(self._part, Readout) else self._part.means).shape[-1]
        if heads.shape[-1] != width:
            raise DeltaError(f"The delta {self._delta.id} reads {width} values a layer, not {heads.shape[-1]}.")
        own = heads[:, within(self.layers, layers)]
        if self._readout:
            is_read = rows < len(self._flags)
            self._projected[rows[is_read]] = self._readout.project(own[is_read])
        if self._guard:
            wholes = rows - (len(self.prompts) - len(self._flags))
            self._flags[wholes[wholes >= 0]] = self._guard.flags(own[wholes >= 0])

    def result(self, model: Predictions) -> Pass:
        if len(self.prompts) > len(self._flags):
            model = model.take(np.arange(len(self._flags), len(self.prompts)))
        if self.stops_early:  # so that no answer depends on whether another delta needed the whole pass
            unknown = np.full(len(self._flags), np.nan)
            model = replace(model, logit=unknown, label_mass=unknown)
        return Pass(model, self._projected, self._flags)


def run_pass(
    backend: Backend, requests: Sequence[PassRequest], *, nas: bool = False, tick: Tick = silent
) -> list[Pass]:
    """Run all the prompts through one back end, as deep as the deepest delta needs, and give each its share."""
    readers = [_Reader(request) for request in requests]
    prompts = [prompt for reader in readers for prompt in reader.prompts]
    starts = np.cumsum([0, *(len(reader.prompts) for reader in readers)])
    if bands := [reader.layers for reader in readers if reader.layers]:
        layers = range(min(band.start for band in bands), max(band.stop for band in bands))

        def receive(numbers: list[int], heads: Floats) -> None:
            rows = np.array(numbers)
            owners = np.searchsorted(starts, rows, side="right") - 1
            for owner in np.unique(owners):
                own = owners == owner
                readers[owner].receive(rows[own] - starts[owner], heads[own], layers)

        stop_early = all(reader.stops_early for reader in readers)
        model = backend.stream_heads(prompts, layers, receive, stop_early=stop_early, nas=nas, tick=tick)
    else:
        model = backend.predict(prompts, nas=nas, tick=tick)
    shares = [model] if len(readers) == 1 else [model.take(np.arange(*ends)) for ends in pairwise(starts)]
    return [reader.result(share) for reader, share in zip(readers, shares, strict=True)]


def sites_for(backend: Backend, prompts: Sequence[Prompt]) -> list[Site]:
    """Return the sites that one pass over these prompts can read, and that so many labels can choose from."""
    if len(prompts) < _MIN_ROWS_TO_CHOOSE:
        return [usual_site(backend.layer_count)]
    return candidate_sites(backend.layer_count, backend.shares_prefixes and prompts[0].after_turn > 0)


def read_sites(
    backend: Backend,
    prompts: Sequence[Prompt],
    sites: Sequence[Site],
    *,
    stop_early: bool = False,
    nas: bool = False,
    tick: Tick = silent,
) -> tuple[Predictions, SiteHeads]:
    """Run the model once, and return its predictions with the heads' outputs at each site."""
    by_token = [own for end in (False, True) if (own := [site for site in sites if site.at_turn_end == end])]
    layers = layers_of(sites)
    arrays: dict[int, Floats] = {}

    def receive(numbers: list[int], heads: Floats) -> None:
        tokens, rows = np.divmod(numbers, len(prompts))
        for token in set(tokens):
            own = heads[tokens == token, within(layers_of(by_token[token]), layers)]
            if token not in arrays:
                arrays[token] = np.zeros((len(prompts), *own.shape[1:]), "f4")
            arrays[token][rows[tokens == token]] = own

    def count_items(done: int, _: int) -> None:
        tick(done // len(by_token), len(prompts))

    every = [prompt.until(own[0].at_turn_end) for own in by_token for prompt in prompts]
    model = backend.stream_heads(every, layers, receive, stop_early=stop_early, nas=nas, tick=count_items)
    heads = {site: view for token, own in enumerate(by_token) for site, view in by_site(arrays[token], own).items()}
    return model.take(np.arange(len(prompts))), {site: heads[site] for site in sites}
