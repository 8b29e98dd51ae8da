"""Checking an architecture that the test suite does not cover against its own forward pass."""

import numpy as np
import torch

from nasa.backends.local.edits import BASE
from nasa.backends.local.engine import Engine, is_out_of_memory
from nasa.core.errors import ModelError
from nasa.core.items import Item
from nasa.prompting.prompts import Prompt, Prompter

TESTED = frozenset(
    {"llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text", "phi3", "gpt2", "mixtral", "qwen3_moe"}
)
_ITEMS = (Item("Is ice cold?"), Item("Is the moon larger than the sun?"), Item("Was it late?", "It was noon."))


def check_architecture(engine: Engine, prompter: Prompter) -> None:
    """Refuse a model whose layers mix tokens outside attention, or attend in a way that packing breaks."""
    kind, config = engine.layout.kind, engine.loaded.network.config.get_text_config()
    refusal = f"The {kind} architecture is not supported: its attention cannot be packed and read."
    # Attention in chunks, for one, would show only on prompts far longer than those tried below.
    layers = set(getattr(config, "layer_types", None) or ())
    both_ways = getattr(config, "use_bidirectional_attention", False) or not getattr(config, "is_causal", True)
    if layers - {"full_attention", "sliding_attention"} or both_ways:
        raise ModelError(refusal)
    if kind in TESTED:
        return
    prompts = [prompter.build(item) for item in _ITEMS]
    try:
        packed = engine.predict(prompts, nas=True)
        with engine.edited(BASE):
            plain = [plain_logit(engine.loaded.network, prompt, engine.device) for prompt in prompts]
    except Exception as error:  # a foreign architecture can fail in any way
        if isinstance(error, ModelError) or is_out_of_memory(error):
            raise
        raise ModelError(refusal) from error
    tolerance = 2e-3 if engine.loaded.dtype_name == "float32" else 0.3
    if not packed.nas.any() or not np.allclose(packed.logit, plain, rtol=0, atol=tolerance):
        raise ModelError(refusal)


@torch.no_grad()
def plain_logit(network: torch.nn.Module, prompt: Prompt, device: torch.device) -> float:
    """Through the model's own forward pass."""
    logits = network(torch.tensor([prompt.input_ids], device=device), use_cache=False).logits[0, -1].float()
    return float(logits[list(prompt.yes_ids)].logsumexp(0) - logits[list(prompt.no_ids)].logsumexp(0))
