"""Deciding and scoring, in the library and through HTTP, beside each peer."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch

import nasa
from benchmarks.raw_http import CLIENTS, post_all
from benchmarks.speed.baseline import Plain
from benchmarks.speed.timing import race, ratio
from benchmarks.targets import Targets
from nasa.backends.local.engine import Engine
from nasa.prompting.prefixes import unshared_tokens
from nasa.prompting.prompts import Prompt
from tests.tiny import backend_of

if TYPE_CHECKING:
    from benchmarks.speed.peers import Peer

_BARS = {
    "short": {
        ("deciding", "transformers"): 2.5,
        ("deciding", "the limit"): 0.85,
        ("scoring", "transformers, eager"): 2.5,
        ("scoring", "deciding"): 1 / 1.1,
        ("HTTP", "deciding"): 0.9,
        ("int8", "deciding"): 1.5,
    },
    "shared": {("deciding", "transformers"): 6},
}
_AHEAD = {("HTTP", "llama.cpp, 16 bits"): 1, ("HTTP, int8", "llama.cpp, Q8_0"): 1, ("HTTP", "vLLM"): 1}


@dataclass(frozen=True)
class Round:
    """Our times include tokenising and building the report. The peers are handed their tokens."""

    items: Sequence[nasa.Item]
    prompts: Sequence[Prompt]
    tokens: int
    """Those that no other prompt or cache has brought."""

    @classmethod
    def of(cls, items: Sequence[nasa.Item], model: nasa.Model) -> "Round":
        prompts = backend_of(model).encode(items)
        return cls(items, prompts, unshared_tokens([own.input_ids for own in prompts]) - prompts[0].first_row)


@dataclass(frozen=True)
class Field:
    """The contestants of one heat. Our library runs in each."""

    name: str
    model: nasa.Model
    int8: nasa.Model | None
    plain: Plain | None
    ports: Mapping[str, int]
    peers: Mapping[str, "Peer"]

    def contestants(self, warm: Round, workload: str) -> dict[str, Callable[[Round], object]]:
        found = {"deciding": lambda own: self.model.decide(own.items)}
        if self.plain:
            size = self.plain.best_size(warm.prompts, nas=False)
            found["the limit"] = partial(_linear_layers, backend_of(self.model)._engine)
            found["transformers"] = lambda own: self.plain.predict(own.prompts, size)
            found["scoring"] = lambda own: self.model.score(own.items, one_order=True)
        if self.plain and workload == "short":
            eager_size = self.plain.best_size(warm.prompts, nas=True)
            found["transformers, eager"] = lambda own: self.plain.predict(own.prompts, eager_size, nas=True)
        if self.int8:
            found["int8"] = lambda own: self.int8.decide(own.items)
        found |= {name: partial(self.over_http, port) for name, port in self.ports.items()}
        return found | {name: lambda own, peer=peer: peer.predict(own.prompts) for name, peer in self.peers.items()}

    def over_http(self, port: int, own: Round) -> None:
        """One request for each item, or for each context that items share."""
        bodies: dict[str, dict] = {}
        for item in own.items:
            body = {"model": self.name, "input": item.context or "", "questions": []}
            asked = {"type": "predicate", "instructions": item.question}
            bodies.setdefault(item.context or item.question, body)["questions"].append(asked)
        asyncio.run(post_all(port, "/v1/decisions", list(bodies.values()), CLIENTS))


@torch.inference_mode()
def _linear_layers(engine: Engine, own: Round) -> None:
    """The limit: the blocks' products alone, by our own kernels. The last feed-forward needs only the last tokens."""
    layers, like = engine.layout.layers, {"dtype": engine.loaded.dtype, "device": engine.device}
    linears, last = [one for one in layers.modules() if isinstance(one, torch.nn.Linear)], {*layers[-1].mlp.modules()}
    inputs = {width: torch.ones(own.tokens, width, **like) for width in {one.in_features for one in linears}}
    for linear in linears:
        rows = len(own.prompts) if linear in last else own.tokens
        for part in inputs[linear.in_features][:rows].chunk(-(-rows // engine.token_budget.pack)):
            linear(part)


def same_work(field: Field, items: Sequence[nasa.Item], targets: Targets) -> None:
    """A fast peer that computed something else would prove nothing. This also fills every cache of the instruction."""
    prompts, ours = backend_of(field.model).encode(items), field.model.score(items, one_order=True)
    logit = np.array([one.logit for one in ours.per_item])
    if field.plain:
        plain = field.plain.predict(prompts, 16, nas=True).numpy()
        targets.check("mean gap in logit to transformers", abs(plain[:, 0] - logit).mean(), most=0.15)
        targets.check("relative gap in NAS to transformers", abs(ours.nas / plain[:, 2].mean() - 1), most=0.02)
    for name, peer in field.peers.items():
        targets.check(f"mean gap in logit to {name}", abs(peer.predict(prompts) - logit).mean(), most=0.3)
    for port in field.ports.values():
        field.over_http(port, Round.of(items[:1], field.model))
    if field.int8:
        field.int8.decide(items[:1])


def deciding(field: Field, workload: str, items: Sequence[Sequence[nasa.Item]], targets: Targets) -> None:
    warm, *rounds = (Round.of(own, field.model) for own in items)
    tokens = np.mean([len(prompt.input_ids) for own in rounds for prompt in own.prompts])
    print(f"\n{workload}: {len(rounds)} rounds of {len(warm.items)} items of {tokens:.0f} tokens")
    times = race(field.contestants(warm, workload), rounds)
    print("items a second:", "; ".join(f"{name} {len(warm.items) / own.mean():.2f}" for name, own in times.items()))
    for ours, theirs in (pair for pair in _BARS["short"] | _AHEAD if set(pair) <= set(times)):
        speed, spread = ratio(times[ours], times[theirs])
        bar = (_BARS.get(workload, {}) | _AHEAD).get((ours, theirs), -np.inf)
        targets.check(f"{workload}: {ours} over {theirs} {spread}", speed, least=bar)
