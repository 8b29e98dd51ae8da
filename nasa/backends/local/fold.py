"""Folding a read-out into a stock checkpoint, whose next token is the delta's answer. docs/export.md says how.

The residual stream gains a few channels that no layer reads. `o_proj` adds the read-out's scores up in some of them,
and the last layer's MLP turns those into the replies' logits in others, which are all that the output layer reads.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate import init_empty_weights
from torch import Tensor
from torch.nn import functional
from transformers import AutoConfig, AutoModelForCausalLM, GenerationConfig

from nasa.backends.local.runner import Runner
from nasa.core.errors import ModelError
from nasa.delta.file import Delta
from nasa.prompting.prompts import Prompt
from nasa.stats.calibration import Calibration, ChoiceCalibration

FAMILIES = ("llama", "mistral", "mixtral", "phi3", "qwen2", "qwen3", "qwen3_moe", "smollm3")
"""The families with RMSNorm before each block and none after, a SiLU-gated MLP, and an output layer of their own."""
_ALIGNMENT = 32
_FAINT = 0.01
"""The largest share of an embedding's length that the new channels take, so that they leave every norm as it was."""
_LOUD = 32
"""How many times the residual stream's length the last MLP writes, so that the final norm divides by a constant."""
_MAX_LOUDNESS = 2**13
HALF_RANGE = 2**15
"""Half of what float16 holds."""
_UNIT = 2048
"""The constant channel's size in logits. It far outweighs the replies' own part in the final norm."""
_SHARP = 32
"""The gain at which SiLU acts as ReLU."""
_FLOOR = -40
_STOP = 1024
"""The logit of every token that is no reply, and that of the end of the turn after a reply."""
_MAX_KNOTS = 64


class Sample(NamedTuple):
    """What the fold needs to know of the base's pass, as a mean over a few prompts."""

    rms: float
    """The size of the state that the last MLP is given."""
    peak: float
    """The largest value in the residual stream of the layers that are kept."""
    spellings: Tensor  # [vocabulary]
    constant: float
    """With `spellings`, the model's own logit of Yes as a linear function of the tokens' logits."""


def require_foldable(config: Any, delta: Delta, prompt: Prompt) -> None:
    advice = "Serve the delta with `nasa serve`, or align with the method joint and export that."
    has_window = config.model_type == "qwen2" and config.use_sliding_window
    if config.model_type not in FAMILIES or config.hidden_act != "silu" or has_window:
        raise ModelError(
            f"A read-out cannot be folded exactly into this {config.model_type} model. The families that take one are "
            f"{', '.join(FAMILIES)}. {advice}"
        )
    if delta.readout and delta.readout.info.logit_weight and prompt.spellings:
        raise ModelError(f"The read-out weighs label words of several tokens, which one pass cannot score. {advice}")


@torch.no_grad()
def take_sample(engine: Runner, delta: Delta, prompts: Sequence[Prompt]) -> Sample:
    assert delta.readout
    info = delta.readout.info
    layout = engine.layout
    norm: Any = layout.final_norm if info.logit_weight else layout.layers[info.last_layer].post_attention_layernorm
    sizes = []
    with norm.register_forward_pre_hook(lambda _, inputs: sizes.append(inputs[0][0, -1].float().norm().item())):
        inputs = (torch.tensor([prompt.input_ids], device=engine.device) for prompt in prompts)
        passes = [engine.network(ids, use_cache=False, logits_to_keep=1, output_hidden_states=True) for ids in inputs]
    logits = torch.stack([one.logits[0, -1] for one in passes])
    kept = passes[0].hidden_states[: None if info.logit_weight else info.last_layer + 2]

    # A label pools its spellings. Near the shares that they usually have, that is linear in their logits.
    spellings = torch.zeros(len(logits[0]))
    constant = 0.0
    for sign, ids in ((1, list(prompts[0].yes_ids)), (-1, list(prompts[0].no_ids))):
        shares = logits[:, ids].float().softmax(-1).mean(0).cpu()
        spellings[ids] = sign * shares
        constant += sign * torch.special.entr(shares).sum().item()
    peak = max(states.abs().max().item() for states in kept)
    return Sample(float(np.mean(sizes)) / math.sqrt(layout.hidden), peak, spellings, constant)


@torch.no_grad()
def fold(base: Any, delta: Delta, sample: Sample, replies: Sequence[int], stop: int) -> Any:
    """Return the network that replies with one of the tokens `replies`, and then with `stop`."""
    assert delta.readout
    info = delta.readout.info
    calibration = (delta.manifest.question.fit or delta.manifest).calibration
    offsets = calibration.slope * (np.array(info.offsets) + info.logit_weight * sample.constant)
    offsets += calibration.offset if isinstance(calibration, Calibration) else calibration.offsets or 0
    hidden = base.config.hidden_size
    scores = slice(hidden, hidden + len(offsets))
    one, done, first_output = range(scores.stop, scores.stop + 3)
    outputs = slice(first_output, first_output + len(replies) + 2)  # the replies, the end of the turn and the constant

    # A read-out that weighs the model's own logit needs every layer, and then one more for its MLP.
    depth = base.config.num_hidden_layers + 1 if info.logit_weight else info.last_layer + 1
    network = _widened(base, outputs.stop, depth)
    width = network.config.hidden_size
    last = network.model.layers[-1]

    embedding = network.model.embed_tokens.weight
    most = _FAINT * embedding.float().norm(dim=1).median().item() / (math.hypot(*offsets) + 1)
    faint = 2.0 ** math.floor(math.log2(max(most, 2 * sample.rms / HALF_RANGE)))
    embedding[:, scores] = faint * torch.tensor(offsets).bfloat16()  # a server may round it. The MLP adds the rest.
    embedding[:, one] = faint
    embedding[list(replies), done] = faint
    for number, weight in zip(info.layers, delta.readout.weight.swapaxes(0, 1), strict=True):
        network.model.layers[number].self_attn.o_proj.weight[scores] = faint * calibration.slope * torch.tensor(weight)

    # The MLP is given each channel times p, the sample's size over the item's. Each of its units is a gate times an up
    # row, and comes to a value times p squared, which the final norm then divides out.
    shrink = math.sqrt(hidden / width)
    norm = last.post_attention_layernorm.weight.zero_()
    norm[hidden:first_output] = shrink * sample.rms / faint
    inputs = functional.one_hot(torch.arange(hidden, first_output), width).float()
    *_, constant, replied = inputs
    rounded_off = torch.tensor(offsets) - embedding[0, scores].double() / faint
    room = max(weight.shape[-1] for name, weight in last.mlp.named_parameters() if "down_proj" in name)
    hinges, logits = _reply_logits(calibration, inputs[:-2] + rounded_off.float()[:, None] * constant, constant, room)
    gates = _SHARP * torch.cat([hinges, replied[None], constant[None]])
    ups = constant.repeat(len(gates), 1)
    downs = torch.block_diag(logits, torch.tensor(_STOP), torch.tensor(_UNIT)) / _SHARP
    if info.logit_weight:  # the logit comes without p, and silu(p / 2) + silu(-p / 2) is close to p squared times this
        norm[:hidden] = shrink * base.model.norm.weight.float()
        rows = sample.spellings.nonzero()[:, 0]
        own = functional.pad(sample.spellings[rows] @ base.lm_head.weight[rows].float(), (0, width - hidden))
        gain = calibration.slope * info.logit_weight / (math.tanh(1 / 4) / 2)
        gates = torch.cat([gates, torch.stack([constant, -constant]) / 2])
        ups = torch.cat([ups, gain * own.repeat(2, 1)])
        downs = torch.cat([downs, _SHARP * downs[:, :1].repeat(1, 2)], dim=1)

    length = sample.rms * math.sqrt(hidden)
    loudness = min(2.0 ** round(math.log2(_LOUD * length)), _MAX_LOUDNESS)
    if len(gates) > room:
        raise ModelError(f"The model's MLP has {room} units, and {len(replies)} replies need {len(gates)}.")
    _set_mlp(last.mlp, gates, ups, downs * loudness / _UNIT, outputs)

    network.model.norm.weight.zero_()[outputs] = _UNIT * math.hypot(1, length / loudness) / math.sqrt(width)
    head = network.lm_head.weight.zero_()
    head[:, outputs.stop - 1] = _FLOOR / _UNIT
    head[list(replies), outputs] = torch.eye(len(replies), len(replies) + 2).to(head)
    head[stop, outputs.stop - 2] = 1
    # Servers take their sampling defaults from here. Of the settings for a greedy reply, all of them read `top_k`.
    network.generation_config = GenerationConfig(eos_token_id=stop, pad_token_id=stop, do_sample=True, top_k=1)
    return network


def _reply_logits(
    calibration: Calibration | ChoiceCalibration, scores: Tensor, constant: Tensor, room: int
) -> tuple[Tensor, Tensor]:  # [units, width], [replies, units]
    """Return the two layers of a ReLU network from the calibrated scores to the replies' logits."""
    both_signs = torch.cat([scores, -scores])
    if isinstance(calibration, Calibration):
        return both_signs, torch.tensor([[0.5, -0.5], [-0.5, 0.5]])
    if not calibration.cutpoints:
        return both_signs, torch.cat([torch.eye(len(scores)), -torch.eye(len(scores))], dim=1)

    # Level k has the log-probability log sigmoid(cut[k] - x) + log sigmoid(x - cut[k - 1]), and a constant. Each term
    # is a mean of hinges, which lie at the quantiles of the logistic distribution.
    cuts = torch.tensor(calibration.cutpoints)
    count = int(np.clip((room - 3) // (2 * len(cuts)), 1, _MAX_KNOTS))
    shares = torch.arange(count + 1) / count
    knots = (torch.special.entr(shares) + torch.special.entr(1 - shares)).diff() * -count  # each share's mean
    beyond = scores - (cuts[:, None] + knots).reshape(-1, 1) * constant  # [cuts * knots, width]
    sums = torch.eye(len(cuts)).repeat_interleave(len(knots), dim=1) / -len(knots)
    widths = functional.pad(torch.log(-torch.expm1(-cuts.diff())), (1, 1))
    logits = [functional.pad(sums, (0, 0, 0, 1)), functional.pad(sums, (0, 0, 1, 0)), widths[:, None]]
    return torch.cat([beyond, -beyond, constant[None]]), torch.cat(logits, dim=1)


def _set_mlp(mlp: Any, gates: Tensor, ups: Tensor, downs: Tensor, outputs: slice) -> None:
    """Give an MLP these units and no others. Where it has experts, each gets them, so the router plays no part."""
    for name, weight in mlp.named_parameters():
        weight.zero_()
        if "gate_up_proj" in name:
            for half, rows in zip(weight.chunk(2, dim=-2), (gates, ups), strict=True):
                half[..., : len(rows), :] = rows
        elif name in ("gate_proj.weight", "up_proj.weight"):
            weight[: len(gates)] = gates if name.startswith("gate") else ups
        elif "down_proj" in name and weight.ndim > 1:
            weight[..., outputs, : len(gates)] = downs


def _widened(base: Any, channels: int, depth: int) -> Any:
    """Return the base with `depth` layers and at least so many channels. Nothing reads or writes the new ones."""
    old = base.config
    settings = {
        name: (value * 2)[:depth] if name in ("layer_types", "no_rope_layers") and value else value
        for name, value in old.to_dict().items()
    }
    kind = settings.pop("model_type")
    if kind == "qwen2":  # servers take a Qwen2's head size from its width. A Llama with biases computes the same.
        kind = "llama"
        settings["attention_bias"] = True
    width = math.ceil(channels / _ALIGNMENT) * _ALIGNMENT
    if kind == "llama" and width % old.num_attention_heads:  # transformers refuses this of a Llama, not of a Mistral
        if settings["attention_bias"] or settings.get("mlp_bias"):
            step = math.lcm(_ALIGNMENT, old.num_attention_heads)
            width = math.ceil(channels / step) * step
        else:
            kind = "mistral"
            settings["sliding_window"] = None
    settings |= {
        "hidden_size": width,
        "head_dim": base.model.layers[0].self_attn.head_dim,
        "num_hidden_layers": depth,
        "tie_word_embeddings": False,
    }
    with init_empty_weights():
        network = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **settings), dtype=base.dtype)

    weights = base.state_dict()
    state = {}
    for name, empty in network.state_dict().items():
        is_norm = name.endswith(("layernorm.weight", "model.norm.weight"))
        state[name] = torch.zeros(empty.shape, dtype=torch.float32 if is_norm else base.dtype)
        if (weight := weights.get(name)) is not None:
            state[name][tuple(map(slice, weight.shape))] = weight
        if is_norm:  # the mean of the squares now runs over more channels. In 16 bits this factor would be rounded.
            state[name] *= math.sqrt(old.hidden_size / width)
    network.load_state_dict(state, assign=True)
    return network.eval().requires_grad_(False)
