"""Where a transformers model keeps its layers, its final norm and each head's query and key weights."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from nasa.backends.local.kernels.upcast import PackedLinear
from nasa.core.errors import ModelError
from nasa.core.heads import Head, HeadSlice


def _child(module: nn.Module | None, *names: str) -> Any:
    return next((child for name in names if isinstance(child := getattr(module, name, None), nn.Module)), None)


class ModelLayout:
    def __init__(self, network: PreTrainedModel) -> None:
        config: Any = network.config.get_text_config()
        self.family: str = config.model_type
        self.decoder: nn.Module = _child(network.base_model, "language_model", "decoder") or network.base_model
        self.layers: nn.ModuleList = _child(self.decoder, "layers", "h")
        self.final_norm: nn.Module = _child(self.decoder, "norm", "ln_f", "final_layernorm", "final_layer_norm")
        if self.layers is None or self.final_norm is None or not getattr(config, "num_attention_heads", None):
            raise ModelError(f"The {self.family} architecture is not supported: it is no stack of attention layers.")
        self.hidden: int = config.hidden_size
        self.heads: int = config.num_attention_heads
        self.key_heads: int = getattr(config, "num_key_value_heads", None) or self.heads
        self.head_dim: int = getattr(config, "head_dim", None) or self.hidden // self.heads

    def parts(self, head: Head) -> tuple[HeadSlice, HeadSlice]:
        """Return the slice of a head's query rows, and that of the key rows which it reads."""
        key_head = head.head // (self.heads // self.key_heads)
        return HeadSlice(head.layer, "q", head.head), HeadSlice(head.layer, "k", key_head)

    def group(self, head: Head) -> list[int]:
        """Return the heads of the layer that read the same keys as `head`, including `head`."""
        size = self.heads // self.key_heads
        return list(range(head.head // size * size, head.head // size * size + size))

    def contains(self, part: HeadSlice) -> bool:
        return part.layer < len(self.layers) and part.number < (self.heads if part.kind == "q" else self.key_heads)

    def locate(self, part: HeadSlice) -> tuple[nn.Module, slice]:
        """Return the projection that computes a head slice, and the slice's columns in its output."""
        attention = _child(self.layers[part.layer], "self_attn", "attn", "attention")
        queries, keys = self.heads * self.head_dim, self.key_heads * self.head_dim
        start = part.number * self.head_dim
        if module := _child(attention, f"{part.kind}_proj"):
            width = queries if part.kind == "q" else keys
        else:
            module = _child(attention, "qkv_proj", "c_attn") if self.family in ("gpt2", "phi3") else None
            width, start = queries + 2 * keys, start + (queries if part.kind == "k" else 0)
        if module is None or weight_of(module).shape != (width, self.hidden):
            raise ModelError(
                f"A {self.family} model can be scored but not aligned: the layout of its query and key weights "
                "is not supported."
            )
        return module, slice(start, start + self.head_dim)

    def weight(self, part: HeadSlice) -> Tensor:  # [head_dim, hidden]
        module, columns = self.locate(part)
        return (module.packed.unpacked() if isinstance(module, PackedLinear) else weight_of(module))[columns]


def weight_of(module: Any) -> Tensor:  # [out, in]
    """Return a linear layer's weight. For a packed or int8 layer this is a meta tensor, which has only the shape."""
    weight: Tensor = module.weight
    return weight.T if isinstance(module, Conv1D) else weight


@contextmanager
def patched_forward(module: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    """Replace a module's `forward` for a while. One that accelerate set for a multi-GPU model is restored."""
    original, module.forward = vars(module).get("forward"), forward
    try:
        yield
    finally:
        del module.forward
        if original:
            module.forward = original
