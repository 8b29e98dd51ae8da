"""The engine for architectures that packing cannot serve, which runs transformers' own forward pass.

A batch holds only prompts of one length. Nothing is padded or masked, so it makes no assumption about how a layer
mixes tokens.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from nasa.backends.base import Capability, Predictions
from nasa.backends.local.edits import Edits
from nasa.backends.local.lm_head import exact_logits, label_log_probs
from nasa.backends.local.packing import Pack
from nasa.backends.local.runner import ActivationCache, HeadCapture, LoadedModel, Observer, Runner, record_labels
from nasa.core.runs import raise_if_cancelled, silent
from nasa.prompting.prompts import Ids, Prompt, WordTree


class PlainEngine(Runner):
    """A runner for any causal model. `cause` completes "It runs through the plain forward pass, because ..."."""

    def __init__(self, loaded: LoadedModel, cause: str) -> None:
        super().__init__(loaded)
        reason = (
            f"The {self.layout.family} architecture runs through transformers' plain forward pass, because {cause}."
        )
        self.unavailable = dict.fromkeys((Capability.NAS, Capability.GRADIENTS, Capability.GENERATION), reason)
        self._projections = self.layout.output_projections()
        widths: dict[int, int] = {}
        with torch.no_grad():
            ids = tuple(range(5, 21))
            self._log_probs([ids], 1, [0], lambda layer, states: widths.update({layer: states[0, -1].numel()}))
        self._text_layers = set(widths)
        self._width = max(widths.values())

    def packs(self, prompts: Mapping[int, Prompt], budget: int) -> Iterator[Pack]:
        alike: dict[tuple[int, WordTree], list[int]] = defaultdict(list)
        for row, prompt in prompts.items():
            alike[len(prompt.input_ids), prompt.word_tree].append(row)
        for (length, _), rows in alike.items():
            count = max(1, budget // length)
            for start in range(0, len(rows), count):
                batch = Pack()
                batch.members = rows[start : start + count]
                batch.prompts = [prompts[row] for row in batch.members]
                yield batch

    def _predict_into(
        self, output: Predictions, batch: Pack, edits: Edits, cache: ActivationCache | None, capture: HeadCapture | None
    ) -> None:
        """Run the batch once for each longest beginning of a label word, which also scores the shorter ones."""
        tree = batch.prompts[0].word_tree
        after: dict[Ids, Tensor] = {}  # [members, steps]: the log-probabilities of the steps' tokens after a prefix
        with self.edited(edits):
            for prefix in sorted(tree.prefixes, key=len, reverse=True):
                if prefix in after:
                    continue
                inputs = [prompt.input_ids + prefix for prompt in batch.prompts]
                last = len(prefix) + 1
                observe: Observer = silent
                if capture and not after:  # a range copies, where a slice would keep every token's states alive
                    observe = self._observer(capture, batch, (range(len(inputs)), -last))
                log_probs = self._log_probs(inputs, last, tree.step_tokens, observe)
                after |= {prefix[:length]: log_probs[:, length] for length in range(last)}
        table = torch.stack([after[prefix] for prefix in tree.prefixes], dim=1)
        record_labels(output, batch.members, label_log_probs(tree, table))

    def _log_probs(self, inputs: list[Ids], last: int, tokens: list[int], observe: Observer) -> Tensor:
        """Return the log-probabilities of `tokens` at the `last` positions. No other position's logits are computed.

        `observe` gets the heads' outputs, as from the packing engine. If some layer has no heads, it gets the layers'.
        """
        head = self.layout.lm_head

        def narrowed(forward: Callable[[Tensor], Tensor], states: Tensor) -> Tensor:
            states = states[:, -last:].contiguous()
            logits = forward(states).float()
            logits[..., tokens] = exact_logits(head, states.to(logits.device).float(), tokens)
            return logits

        def show(layer: int, _: nn.Module, arguments: tuple[Tensor], result: Any) -> None:
            raise_if_cancelled()
            states = arguments[0] if self._projections else result if isinstance(result, Tensor) else result[0]
            observe(layer, states if states.ndim > 2 else states.unflatten(0, (len(inputs), -1)))

        with ExitStack() as hooks:
            for index, module in enumerate(self._projections or self.layout.layers):
                hooks.enter_context(module.register_forward_hook(partial(show, index)))
            if isinstance(head, nn.Linear):
                hooks.enter_context(patch.object(head, "forward", partial(narrowed, head.forward)))
            logits: Tensor = self.network(input_ids=torch.tensor(inputs, device=self.device), use_cache=False).logits
        return logits[:, -last:].float().log_softmax(-1)[..., tokens]  # [inputs, last, tokens]
