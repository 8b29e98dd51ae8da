"""The engine, which packs prompts and runs them through a loaded model."""

import math
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from nasa.backends.base import Capability, Predictions
from nasa.backends.local.attention import IMPLEMENTATION, PackedAttention, Prefix, current_attention, pause
from nasa.backends.local.edits import Edits
from nasa.backends.local.lm_head import LMHead
from nasa.backends.local.packing import Pack, pack, pack_together
from nasa.backends.local.runner import ActivationCache, HeadCapture, LoadedModel, Runner, Tokens, record_labels
from nasa.checkpoints.loading import setting
from nasa.core.runs import Tick, silent, urgent_work
from nasa.prompting.prompts import Ids, Prompt

_MAX_PREFIXES = 32
_MAX_PREFIX_TOKENS = 8192
"""The cache of prefixes evicts once it is past both limits, so that many short templates can all stay in it."""


class Engine(Runner):
    """The runner that packs prompts, which also measures NAS and takes gradients."""

    def __init__(self, loaded: LoadedModel) -> None:
        super().__init__(loaded)
        if reason := self.layout.why_not_tunable():
            self.unavailable[Capability.GRADIENTS] = reason
        rope = setting(self.layout.config, "rope_parameters")
        long = isinstance(rope, dict) and rope.get("rope_type") == "longrope"
        self.max_batched_length = rope["original_max_position_embeddings"] if long else math.inf
        """The prompt length past which LongRoPE rescales every position of a pass."""
        self._lm_head = LMHead(self.network, self.layout, loaded.dtype)
        self._attention = partial(PackedAttention, low_precision=loaded.dtype_name != "float32")
        self._prefixes: OrderedDict[tuple[str, Ids], Prefix] = OrderedDict()

    def packs(self, prompts: Mapping[int, Prompt], budget: int) -> Iterator[Pack]:
        """Pack apart the prompts that LongRoPE scales differently, and those that have different label words."""
        alike: dict[object, dict[int, Prompt]] = defaultdict(dict)
        for row, prompt in prompts.items():
            alike[len(prompt.input_ids) > self.max_batched_length, prompt.spellings][row] = prompt
        for group in alike.values():
            yield from pack(group, budget)

    def logits(self, batch: Pack, edits: Edits, cache: ActivationCache | None) -> Tensor:
        """Return the logits of a pack's members, with gradients to the edits."""
        states, _ = self._run(batch, edits, cache)
        return self._lm_head.logit(states, batch.prompts[0]).to(self.device)

    def fill_cache(self, cache: ActivationCache, prompts: Sequence[Prompt], tick: Tick = silent) -> None:
        """Fill the activation cache ahead of training, so that its contents do not depend on later batches."""
        cache.fill_only = True
        self.predict(prompts, cache=cache, tick=tick, budget=self.token_budget.pack // 2)
        cache.fill_only = False

    @torch.no_grad()
    def log_probabilities(self, prompts: Tokens, replies: Tokens, edits: Edits) -> Tensor:
        """Return the next-token distribution before each reply token, as [tokens of all replies, vocabulary].

        Each prefix of a reply is packed as a prompt of its own, which costs no more than the whole reply.
        """
        pairs = zip(prompts, replies, strict=True)
        prefixes = [Prompt(None, "", (*ids, *reply[:n])) for ids, reply in pairs for n in range(len(reply))]
        outputs = []
        rows = []
        for batch in self.packs(dict(enumerate(prefixes)), self.token_budget.pack):
            states, _ = self._run(batch, edits, None)
            outputs.append(self._lm_head.vocab_logits(states).log_softmax(-1))
            rows += batch.members
        return torch.cat(outputs)[torch.tensor(rows).argsort()]

    def _predict_into(
        self, output: Predictions, batch: Pack, edits: Edits, cache: ActivationCache | None, capture: HeadCapture | None
    ) -> None:
        states, attention = self._run(batch, edits, cache, output.nas.size > 0, capture)
        rows = batch.members
        first = batch.prompts[0]
        if first.spellings:
            record_labels(output, rows, self._lm_head.word_log_probs(states, first.word_tree))
        else:
            logit = self._lm_head.logit(states, first)
            mass = self._lm_head.label_mass(states, first)
            output.logit[rows], output.label_mass[rows] = torch.stack([logit, mass]).cpu().numpy()
        if attention.nas:
            nas = torch.stack([values.to(self.device) for values in attention.nas.values()], dim=1)
            output.nas[np.ix_(rows, list(attention.nas))] = nas.cpu().numpy()

    def _run(
        self,
        batch: Pack,
        edits: Edits,
        cache: ActivationCache | None,
        nas: bool = False,
        capture: HeadCapture | None = None,
    ) -> tuple[Tensor, PackedAttention]:
        """Run a pack. Return the final states at its read indices, and the attention, which holds any NAS."""
        with self._lock, ExitStack() as stack:
            prefix = None if cache else self._prefix(batch, edits)
            attention = self._attention(batch, prefix=prefix, reads_nas=nas, masked_heads=edits.masked_heads)
            if capture:
                from_end = [index - len(batch.tokens) for index in batch.last_indices]  # a cached prefix has no rows
                attention.observe = self._observer(capture, batch, from_end)
            if torch.is_grad_enabled() and len(batch.tokens) > self.token_budget.max_stored:
                self._checkpoint_layers(stack, attention, edits)
            if cache:
                cache.attach(self.layout.layers, batch, stack)

            rows, places = np.unique(np.concatenate(batch.read_indices), return_inverse=True)
            states: list[Tensor] = []
            read = torch.tensor(rows - attention.cached, device=self.device)
            self._forward(attention, edits, partial(self._lm_head.capture_states, read, states))
            return states[0][places.tolist()], attention

    def _checkpoint_layers(self, stack: ExitStack, attention: PackedAttention, edits: Edits) -> None:
        """Turn on gradient checkpointing: keep only each layer's input, and rerun the layer in the backward pass.

        The rerun happens after this pass has released the network, and for a GPU on another thread, so it applies the
        edits again. The last layer is left out, since `LMHead` narrows it to the last tokens.
        """
        checkpointed = partial(
            checkpoint, use_reentrant=False, context_fn=lambda: (nullcontext(), self._attached(attention, edits))
        )
        for layer in list(self.layout.layers)[:-1]:
            stack.enter_context(patch.object(layer, "forward", partial(checkpointed, layer.forward)))

    def _prefix(self, batch: Pack, edits: Edits) -> Prefix | None:
        """Return the keys and values up to the instruction's end, from an LRU cache that is this model's alone."""
        first = batch.prompts[0]
        ids = first.input_ids[: first.first_row]
        is_shared = all(shared >= len(ids) for shared in batch.shared[1:])
        if edits.id is None or not ids or not is_shared or max(batch.positions) >= self.max_batched_length:
            return None
        prefix = self._prefixes.pop((edits.id, ids), {})
        if not prefix:
            self._forward(self._attention(pack_together(ids), captured=prefix), edits)
        self._prefixes[edits.id, ids] = prefix
        while len(self._prefixes) > _MAX_PREFIXES and sum(len(key[1]) for key in self._prefixes) > _MAX_PREFIX_TOKENS:
            self._prefixes.popitem(last=False)
        return prefix

    def _forward(
        self, attention: PackedAttention, edits: Edits, add_hooks: Callable[[ExitStack], None] = silent
    ) -> None:
        """Run the layers. While it pauses for urgent work, the pass takes all that it has set off the network."""
        ids = torch.tensor([attention.pack.tokens[attention.cached :]], device=self.device)
        positions = torch.tensor([attention.pack.positions[attention.cached :]], device=self.device)

        def attach() -> None:
            hooks.enter_context(self._attached(attention, edits))
            add_hooks(hooks)

        def make_way() -> None:
            if work := urgent_work():
                hooks.close()
                work()
                attach()

        with ExitStack() as hooks, ExitStack() as pausing:
            pausing.callback(pause.reset, pause.set(make_way))
            attach()
            self.layout.decoder(input_ids=ids, position_ids=positions, use_cache=False)

    @contextmanager
    def _attached(self, attention: PackedAttention, edits: Edits) -> Iterator[None]:
        """Make the network run with these edits and through this attention."""
        config = self.layout.config
        with self.edited(edits):
            previous = config._attn_implementation
            config._attn_implementation = IMPLEMENTATION
            token = current_attention.set(attention)
            try:
                yield
            finally:
                current_attention.reset(token)
                config._attn_implementation = previous
