"""The baseline: plain transformers, with length-sorted batches and the output layer on the last token."""

from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM

from benchmarks.speed.timing import seconds
from nasa.prompting.prompts import Prompt


class TransformersBaseline:
    def __init__(self, model: str, device: torch.device, dtype: torch.dtype) -> None:
        self.network = AutoModelForCausalLM.from_pretrained(model, dtype=dtype).to(device).eval().requires_grad_(False)
        self._device = device

    def best_size(self, prompts: Sequence[Prompt], nas: bool) -> int:
        """Return the fastest batch size. Each is timed twice on two layers, and the output layer is timed apart."""
        config, head = self.network.config, self.network.lm_head
        layers, config.num_hidden_layers = config.num_hidden_layers, 2

        def estimate(size: int) -> float:
            body = min(seconds(self.predict, prompts, size, nas, False) for _ in range(2))
            last = min(seconds(head, head.weight[:size]) for _ in range(2))
            return body * layers / 2 + last * len(prompts) / size

        best = min((2**power for power in range(9) if 2**power <= len(prompts)), key=estimate)
        config.num_hidden_layers = layers
        return best

    @torch.inference_mode()
    def predict(self, prompts: Sequence[Prompt], size: int, nas: bool = False, head: bool = True) -> Tensor:
        """Return logit, label mass and NAS as [prompts, 3]. NAS needs eager attention, and the rest uses SDPA."""
        order = sorted(range(len(prompts)), key=lambda row: len(prompts[row].input_ids))
        results = torch.zeros(len(prompts), 3)
        for start in range(0, len(order), size):
            rows = order[start : start + size]
            results[rows] = self.batch([prompts[row] for row in rows], nas, head).cpu()
        return results

    def batch(self, prompts: Sequence[Prompt], nas: bool = False, head: bool = True) -> Tensor:
        """Run one batch. Padding on the right needs no mask, so SDPA keeps its causal kernel."""
        self.network.config._attn_implementation = "eager" if nas else "sdpa"
        first, width = prompts[0], max(len(prompt.input_ids) for prompt in prompts)
        lengths = torch.tensor([len(prompt.input_ids) for prompt in prompts], device=self._device)
        ids = torch.tensor([[*p.input_ids, *[0] * (width - len(p.input_ids))] for p in prompts], device=self._device)
        output = self.network.model(ids, use_cache=False, output_attentions=nas)
        if not head:
            return torch.zeros(len(prompts), 3)
        logits = self.network.lm_head(output.last_hidden_state[range(len(prompts)), lengths - 1]).float()
        yes, no = (logits[:, list(label)].logsumexp(-1) for label in (first.yes_ids, first.no_ids))
        total = torch.zeros_like(yes)
        real = torch.arange(first.first_row, width, device=self._device) < lengths[:, None]  # [prompts, rows]
        for weights in output.attentions or ():
            to_yes, to_no = (
                weights[:, :, first.first_row :, at].float() for at in (first.yes_position, first.no_position)
            )
            terms = (to_yes + to_no) * (to_no.clamp(min=1e-38).log() - to_yes.clamp(min=1e-38).log())
            total += (terms.sum(1) * real).sum(1)
        return torch.stack([yes - no, (yes.logaddexp(no) - logits.logsumexp(-1)).exp(), total], dim=1)
