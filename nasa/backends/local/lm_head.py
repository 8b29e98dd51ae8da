"""The language-model head, which turns the hidden state of each prompt's last token into logits."""

import copy
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from accelerate.hooks import remove_hook_from_module
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel

from nasa.backends.local.layout import ModelLayout
from nasa.prompting.prompts import Prompt, WordTree

_ROWS_AT_ONCE = 64
"""How many rows of logits over the whole vocabulary are held at a time, for label words of several tokens."""


def label_log_probs(tree: WordTree, table: Tensor) -> Tensor:  # [..., prefixes, steps] -> [..., labels]
    """Return each label's log-probability, from that of each step's token after each of the tree's prefixes."""
    steps = table[..., tree.step_prefixes, range(table.shape[-1])]
    spellings = functional.pad(steps, (0, 1))[..., None, tree.paths].sum(-1)  # [..., 1, spellings]
    weights = steps.new_tensor(tree.weights)
    counted = torch.where(weights == 0, -torch.inf, spellings)
    peak = counted.amax(-1, keepdim=True).detach()
    return peak[..., 0] + (weights * (counted - peak).exp()).sum(-1).clamp(min=1e-7).log()


def exact_logits(head: Any, states: Tensor, tokens: list[int]) -> Tensor:  # [..., hidden] -> [..., tokens]
    """Return some tokens' logits in float32, since they would tie in bfloat16."""
    logits: Tensor = states @ head.weight[tokens].float().T
    return logits if head.bias is None else logits + head.bias[tokens].float()


class LMHead:
    """The final norm and output layer. The norm and the label rows run in float32."""

    def __init__(self, network: PreTrainedModel, layout: ModelLayout, dtype: torch.dtype) -> None:
        self._layout = layout
        self._dtype = dtype
        self._head = layout.lm_head
        hook = getattr(layout.final_norm, "_hf_hook", None)  # accelerate's, which refers to the tied weights
        norm = copy.deepcopy(layout.final_norm, {id(hook): copy.copy(hook)})
        self._norm = remove_hook_from_module(norm).to(self._head.weight.device).float()
        config = layout.config
        # The Gemma 3 model that also takes images has this setting, and does not apply it.
        self._cap = getattr(config, "final_logit_softcapping", None) if network.config.model_type != "gemma3" else None
        self._scale = (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1)

    def capture_states(self, rows: Tensor, states: list[Tensor], hooks: ExitStack) -> None:
        """Add the normalised hidden states of `rows` to a list, and skip the last feed-forward for all other rows."""

        def narrowed(forward: Callable[..., Tensor], hidden: Tensor, **options: object) -> Tensor:
            own = rows.to(hidden.device)
            output = forward(hidden[:, own], **options)
            return output.new_zeros(hidden.shape).index_copy(1, own, output)

        def collect(_: nn.Module, inputs: tuple[Tensor]) -> None:
            selected = inputs[0][0, rows.to(inputs[0].device)]
            states.append(self._norm(selected.to(self._head.weight.device).float()))

        hooks.enter_context(self._layout.final_norm.register_forward_pre_hook(collect))
        mlp: Any = getattr(self._layout.layers[-1], "mlp", None)
        if type(mlp).__name__.endswith("MLP") and not hasattr(mlp, "experts"):  # a mixture returns more
            hooks.enter_context(patch.object(mlp, "forward", partial(narrowed, mlp.forward)))

    def logit(self, states: Tensor, prompt: Prompt) -> Tensor:  # [prompts, hidden] -> [prompts]
        if prompt.spellings:
            yes, no = self.word_log_probs(states, prompt.word_tree).unbind(-1)
        else:
            spellings = (exact_logits(self._head, states, list(ids)) for ids in (prompt.yes_ids, prompt.no_ids))
            yes, no = (self._scale_and_cap(logits).logsumexp(-1) for logits in spellings)
        return yes - no

    def label_mass(self, states: Tensor, prompt: Prompt) -> Tensor:
        """Return the probability that the next token is either label, out of the whole vocabulary."""
        return self.vocab_logits(states).softmax(-1)[:, [*prompt.yes_ids, *prompt.no_ids]].sum(-1).clamp(max=1)

    def word_log_probs(self, states: Tensor, tree: WordTree) -> Tensor:  # [prompts, labels]
        """Score whole label words. `states` has the rows of `Pack.read_indices`."""
        totals = torch.cat([self.vocab_logits(rows).logsumexp(-1) for rows in states.split(_ROWS_AT_ONCE)])
        table = self._scale_and_cap(exact_logits(self._head, states, tree.step_tokens)) - totals[:, None]
        return label_log_probs(tree, table.unflatten(0, (-1, len(tree.prefixes))))

    def vocab_logits(self, states: Tensor) -> Tensor:  # [prompts, hidden] -> [prompts, vocabulary]
        return self._scale_and_cap(self._head(states.to(self._dtype)).float())

    def _scale_and_cap(self, logits: Tensor) -> Tensor:
        logits = logits * self._scale
        return torch.tanh(logits / self._cap) * self._cap if self._cap else logits
