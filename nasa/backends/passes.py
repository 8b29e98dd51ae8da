"""One forward pass that serves several readers of the heads' outputs: deltas that answer, or sites to fit to."""

from collections.abc import Sequence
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
    """Applies one delta's read-out and guard to head outputs as they arrive. It adds its prompts to the pass's."""

    def __init__(self, request: PassRequest, prompts: list[Prompt]) -> None:
        delta, wholes, full = request
        self._delta = delta
        readout = delta and delta.readout
        self._part = delta and (readout or delta.guard)
        self.layers = self._part.info.layers if self._part else range(0)
        self.stops_early = bool(readout and not readout.info.logit_weight and not full)
        self._projected = np.zeros((len(wholes), delta.manifest.question.outputs if delta else 1))
        self._flags = np.zeros(len(wholes), bool)

        # If the prompts that the read-out reads end early, the whole ones follow, for the guard and the logits.
        read = [prompt.until(bool(readout and readout.info.at_turn_end)) for prompt in wholes]
        self._read = self._wholes = _add(prompts, read)
        if delta and read != list(wholes) and (delta.guard or not self.stops_early):
            self._wholes = _add(prompts, wholes)

    def receive(self, numbers: list[int], heads: Floats) -> None:
        delta = self._delta
        if not (delta and self._part):
            return
        width = (self._part.weight if isinstance(self._part, Readout) else self._part.means).shape[-1]
        if heads.shape[-1] != width:
            raise DeltaError(f"The delta {delta.id} reads {width} values a layer, not {heads.shape[-1]}.")
        if delta.readout:
            rows, own = _among(self._read, numbers, heads)
            self._projected[rows] = delta.readout.project(own)
        if delta.guard:
            rows, own = _among(self._wholes, numbers, heads)
            self._flags[rows] = delta.guard.flags(own)

    def result(self, model: Predictions) -> Pass:
        model = model.take(np.array(self._wholes, int))
        if self.stops_early:  # so that no answer depends on whether another delta needed the whole pass
            model.logit[:] = model.label_mass[:] = np.nan
        return Pass(model, self._projected, self._flags)


def _add(prompts: list[Prompt], more: Sequence[Prompt]) -> range:
    """Add prompts to those of a pass, and return their numbers."""
    start = len(prompts)
    prompts += more
    return range(start, len(prompts))


def _among(wanted: range, numbers: list[int], heads: Floats) -> tuple[Ints, Floats]:
    """Return the places in `wanted` of those numbers that it holds, and their heads' outputs."""
    rows = np.subtract(numbers, wanted.start)
    own = (rows >= 0) & (rows < len(wanted))
    return rows[own], heads[own]


def run_pass(
    backend: Backend, requests: Sequence[PassRequest], *, nas: bool = False, tick: Tick = silent
) -> list[Pass]:
    """Run all the prompts through one back end, as deep as the deepest delta needs, and give each its share."""
    prompts: list[Prompt] = []
    readers = [_Reader(request, prompts) for request in requests]
    if sites := [Site(reader.layers) for reader in readers if reader.layers]:
        layers = layers_of(sites)

        def receive(numbers: list[int], heads: Floats) -> None:
            for reader in readers:
                reader.receive(numbers, heads[:, within(reader.layers, layers)])

        stop_early = all(reader.stops_early for reader in readers)
        model = backend.stream_heads(prompts, layers, receive, stop_early=stop_early, nas=nas, tick=tick)
    else:
        model = backend.predict(prompts, nas=nas, tick=tick)
    return [reader.result(model) for reader in readers]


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
