"""The peer: plain transformers in bfloat16, with length-sorted batches and the output layer on the last token."""

from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM

from nasa.engine.prompts import Prompt


class Plain:
    def __init__(self, model: str, device: str, *, nas: bool) -> None:
        """NAS needs eager attention. Without it the faster SDPA is used."""
        attention = "eager" if nas else "sdpa"
        network = AutoModelForCausalLM.from_pretrained(model, dtype=torch.bfloat16, attn_implementation=attention)
        self._network, self._device, self._nas = network.to(device).eval(), device, nas

    @torch.inference_mode()
    def read(self, prompts: Sequence[Prompt], size: int) -> Tensor:  # [prompts, 3]: logit, label mass, NAS
        order = sorted(range(len(prompts)), key=lambda row: len(prompts[row].input_ids))
        found = torch.zeros(len(prompts), 3)
        for start in range(0, len(order), size):
            rows = order[start : start + size]
            found[rows] = self._batch([prompts[row] for row in rows]).cpu()
        return found

    def _batch(self, prompts: Sequence[Prompt]) -> Tensor:
        """Padding on the right needs no mask, so SDPA keeps its causal kernel."""
        first, width = prompts[0], len(prompts[-1].input_ids)
        lengths = torch.tensor([len(prompt.input_ids) for prompt in prompts], device=self._device)
        ids = torch.tensor([[*p.input_ids, *[0] * (width - len(p.input_ids))] for p in prompts], device=self._device)
        output = self._network.model(ids, use_cache=False, output_attentions=self._nas)
        logits = self._network.lm_head(output.last_hidden_state[range(len(prompts)), lengths - 1]).float()
        yes, no = (logits[:, list(label)].logsumexp(-1) for label in (first.yes_ids, first.no_ids))
        nas = torch.zeros_like(yes)
        real = torch.arange(first.first_row, width, device=self._device) < lengths[:, None]  # [prompts, rows]
        for weights in output.attentions or ():
            to_yes, to_no = (
                weights[:, :, first.first_row :, at].float() for at in (first.yes_position, first.no_position)
            )
            terms = (to_yes + to_no) * (to_no.clamp(min=1e-38).log() - to_yes.clamp(min=1e-38).log())
            nas += (terms.sum(1) * real).sum(1)
        return torch.stack([yes - no, (yes.logaddexp(no) - logits.logsumexp(-1)).exp(), nas], dim=1)
