"""Running prompts through a loaded model."""

import math
import threading
import traceback
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedConfig

from nasa.backends.base import Predictions
from nasa.backends.local.activation_cache import ActivationCache, StopForward
from nasa.backends.local.attention import packed as attention
from nasa.backends.local.attention.packed import PackedAttention, Prefix
from nasa.backends.local.devices import token_budget_for
from nasa.backends.local.edits import BASE, Edits, applied
from nasa.backends.local.layout import ModelLayout, running_as
from nasa.backends.local.lm_head import LMHead
from nasa.backends.local.loading import LoadedModel
from nasa.backends.local.packing import Pack, pack
from nasa.core.errors import ModelError
from nasa.core.progress import Tick, silent
from nasa.prompting.prefixes import Ids
from nasa.prompting.prompts import Prompt

_PREFIXES_KEPT = 32


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error)


def _longest_short(config: PreTrainedConfig) -> float:
    """LongRoPE turns every position of a pass differently once its longest prompt has more tokens than this."""
    rope = getattr(config, "rope_parameters", None) or {}
    return int(rope["original_max_position_embeddings"]) if rope.get("rope_type") == "longrope" else math.inf


class Engine:
    """One base model. The prompts of one call share a template. Passes from several threads take turns."""

    def __init__(self, loaded: LoadedModel) -> None:
        self.loaded = loaded
        self.device = loaded.device
        self.layout = ModelLayout(loaded.network)
        self.token_budget = token_budget_for(loaded.network, loaded.dtype)
        self.longest_short = _longest_short(loaded.network.config.get_text_config())
        self._lm_head = LMHead(loaded.network, self.layout, loaded.dtype)
        self._attention = partial(PackedAttention, coarse=loaded.dtype_name != "float32")
        self._prefixes: OrderedDict[tuple[str, Ids], Prefix] = OrderedDict()
        self._lock = threading.RLock()

    def predict(
        self,
        prompts: Sequence[Prompt],
        edits: Edits = BASE,
        *,
        nas: bool = False,
        activations: ActivationCache | None = None,
        tick: Tick = silent,
    ) -> Predictions:
        """Answer the prompts. The layers that a shortcut skips report a NAS of zero."""
        count, layers = len(prompts), len(self.layout.layers) if nas else 0
        found = Predictions(np.zeros(count), np.zeros(count), np.zeros((count, layers, self.layout.heads), "f4"))
        waiting, budget = set(range(count)), self.token_budget.pack
        tick(0, count)
        while waiting:
            order = sorted(waiting)
            rest = [prompts[index] for index in order]
            try:
                for batch in self.packs(rest, budget):
                    rows = [order[member] for member in batch.members]
                    self._record(found, rows, rest, batch, edits, activations)
                    waiting.difference_update(rows)
                    tick(count - len(waiting), count)
            except (RuntimeError, MemoryError) as error:
                budget = self.halved(budget, error)
        if not all(np.isfinite(values).all() for values in (found.logit, found.label_mass, found.nas)):
            raise ModelError(
                f"{self.loaded.checkpoint.name} gave NaN or infinite values. "
                "Its weights are damaged, or overflow in this dtype."
            )
        return found

    def packs(self, prompts: Sequence[Prompt], budget: int) -> Iterator[Pack]:
        """Pack prompts so that none changes another's answer."""
        return self._packs([prompt.input_ids for prompt in prompts], budget)

    def log_probabilities(self, prompts: Sequence[list[int]], replies: Sequence[list[int]], edits: Edits) -> Tensor:
        """The next-token distribution before each token of each reply, as [tokens of all replies, vocabulary].

        Each beginning of a reply is packed as a prompt of its own, which costs no more than the whole reply.
        """
        starts = [(*ids, *reply[:at]) for ids, reply in zip(prompts, replies, strict=True) for at in range(len(reply))]
        found, order = [], []
        for batch in self._packs(starts, self.token_budget.pack):
            with self.edited(edits):
                found.append(self._lm_head.vocabulary(self._last_states(self._attention(batch))).log_softmax(-1))
            order += batch.members
        return torch.cat(found)[torch.tensor(order).argsort()]

    def logits(
        self, prompts: Sequence[Prompt], batch: Pack, edits: Edits, activations: ActivationCache | None
    ) -> Tensor:
        """The logits of a pack's members, with gradients to the edits."""
        states, _ = self._run(prompts, batch, edits, activations, nas=False)
        return self._lm_head.logit(states, prompts[0]).to(self.device)

    @torch.no_grad()
    def fill(self, activations: ActivationCache, prompts: Sequence[Prompt], tick: Tick = silent) -> None:
        """Run the layers below a shortcut. What it holds then does not depend on the batches that come later."""
        activations.only_learning, done = True, 0
        for batch in self.packs(prompts, self.token_budget.pack // 2):
            if activations.full:
                break
            with suppress(StopForward):
                self._run(prompts, batch, BASE, activations, nas=False)
            tick(done := done + len(batch.members), len(prompts))
        activations.only_learning = False

    def halved(self, budget: int, error: BaseException) -> int:
        """The size of pack to try after running out of memory. Any other error is raised again."""
        if not is_out_of_memory(error):
            raise error
        traceback.clear_frames(error.__traceback__)  # they hold the failed pass's activations
        if budget <= 1:
            raise ModelError(f"Out of memory on {self.device}, even with one prompt at a time.") from error
        return budget // 2

    @contextmanager
    def edited(self, edits: Edits) -> Iterator[None]:
        """Hold the network, with edits applied, for a caller that runs it through transformers."""
        with self._lock, applied(self.layout, edits):
            yield

    def _packs(self, prompts: Sequence[Ids], budget: int) -> Iterator[Pack]:
        for long in (False, True):
            own = [row for row, ids in enumerate(prompts) if (len(ids) > self.longest_short) == long]
            for batch in pack([prompts[row] for row in own], budget):
                yield replace(batch, members=[own[member] for member in batch.members])

    @torch.no_grad()
    def _record(
        self,
        found: Predictions,
        rows: list[int],
        prompts: Sequence[Prompt],
        batch: Pack,
        edits: Edits,
        activations: ActivationCache | None,
    ) -> None:
        states, attended = self._run(prompts, batch, edits, activations, nas=found.nas.size > 0)
        logit, mass = self._lm_head.logit(states, prompts[0]), self._lm_head.label_mass(states, prompts[0])
        found.logit[rows], found.label_mass[rows] = torch.stack([logit, mass]).cpu().numpy()
        if attended.nas:
            nas = torch.stack([values.to(self.device) for values in attended.nas.values()], dim=1)
            found.nas[np.ix_(rows, list(attended.nas))] = nas.cpu().numpy()

    def _run(
        self, prompts: Sequence[Prompt], batch: Pack, edits: Edits, activations: ActivationCache | None, *, nas: bool
    ) -> tuple[Tensor, PackedAttention]:
        first = prompts[0]
        with self.edited(edits), ExitStack() as stack:
            long = max(batch.positions) >= self.longest_short
            prefix = None if activations or long else self._prefix(first.input_ids[: first.first_row], edits)
            attended = self._attention(batch, prefix=prefix, marks=first, nas=nas, masked_heads=edits.masked_heads)
            if torch.is_grad_enabled() and len(batch.tokens) > self.token_budget.kept:
                self._recompute(stack, attended, edits)
            if activations:
                ids = [prompt.input_ids for prompt in prompts]
                stack.enter_context(activations.taken(self.layout.layers, ids, batch))
            return self._last_states(attended), attended

    def _recompute(self, stack: ExitStack, attended: PackedAttention, edits: Edits) -> None:
        """Keep only what enters each layer, and run the layer again in the backward pass.

        That happens after this pass has let go of the network, and for a GPU on another thread. The last layer is left
        out, since the read-out narrows it.
        """

        @contextmanager
        def again() -> Iterator[None]:
            with self.edited(edits), self._attending(attended):
                yield

        for layer in list(self.layout.layers)[:-1]:
            forward = partial(
                checkpoint, layer.forward, use_reentrant=False, context_fn=lambda: (nullcontext(), again())
            )
            stack.enter_context(running_as(layer, forward))

    def _last_states(self, attended: PackedAttention) -> Tensor:  # [members, hidden]
        lasts, members = np.unique(attended.pack.lasts, return_inverse=True)
        with self._lm_head.watching(torch.tensor(lasts - attended.cached, device=self.device)) as states:
            self._forward(attended)
        return states[0][members.tolist()]

    def _prefix(self, ids: Ids, edits: Edits) -> Prefix | None:
        """Keys and values up to the instruction's end. The cache is this base's own, so it needs no other key."""
        if edits.id is None or not ids:
            return None
        key = (edits.id, ids)
        if key not in self._prefixes:
            attended = self._attention(next(pack([ids], len(ids))))
            attended.keep = {}
            self._forward(attended)
            self._prefixes[key] = attended.keep
            if len(self._prefixes) > _PREFIXES_KEPT:
                self._prefixes.popitem(last=False)
        self._prefixes.move_to_end(key)
        return self._prefixes[key]

    def _forward(self, attended: PackedAttention) -> None:
        ids, positions = (
            torch.tensor([own[attended.cached :]], device=self.device)
            for own in (attended.pack.tokens, attended.pack.positions)
        )
        with self._attending(attended):
            self.layout.decoder(input_ids=ids, position_ids=positions, use_cache=False)

    @contextmanager
    def _attending(self, attended: PackedAttention) -> Iterator[None]:
        config = self.loaded.network.config.get_text_config()
        usual, config._attn_implementation = config._attn_implementation, attention.NAME
        token = attention.current.set(attended)
        try:
            yield
        finally:
            attention.current.reset(token)
            config._attn_implementation = usual
