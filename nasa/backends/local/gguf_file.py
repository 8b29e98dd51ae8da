"""Writing a network in GGUF, the format of llama.cpp and Ollama."""

import json
from pathlib import Path
from typing import Any

import gguf
import torch

from nasa.core.errors import ModelError

_ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "mistral": gguf.MODEL_ARCH.LLAMA,
    "smollm3": gguf.MODEL_ARCH.SMOLLM3,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
}
_TYPES = {torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16"}
_SAMPLE = "WE'LL (seeMe 1234/\n\n"
_PRE_TOKENIZERS = {
    "WE|'LL|Ġ(|seeMe|Ġ|123|4|/ĊĊ": "llama-bpe",
    "WE|'LL|Ġ(|seeMe|Ġ|1|2|3|4|/ĊĊ": "qwen2",
    "WE|'|LL|Ġ(|seeMe|Ġ|1|2|3|4|/|ĊĊ": "smollm",
    "WE|'|LL|Ġ(|seeMe|Ġ1234|/|ĊĊ": "gpt-2",
}
"""llama.cpp's name for each way to split text into words, by what it makes of the sample."""


def require_writable(config: Any, tokenizer: Any) -> None:
    """Refuse a model that llama.cpp would compute in another way."""
    if config.model_type not in _ARCHITECTURES:
        fault = f"is of none of the families {', '.join(_ARCHITECTURES)}"
    elif getattr(config, "sliding_window", None):
        fault = "has a sliding window"
    elif (rope := config.rope_parameters["rope_type"]) not in ("default", "llama3"):
        fault = f"scales its positions by {rope}"
    elif config.model_type == "smollm3" and config.no_rope_layers != [
        n % 4 < 3 for n in range(config.num_hidden_layers)
    ]:
        fault = "leaves out positions in other layers than llama.cpp does"
    elif not _pre_tokenizer(tokenizer):
        fault = "has none of the tokenizers of Llama 3, Qwen, SmolLM and GPT-2"
    else:
        return
    raise ModelError(
        f"This {config.model_type} model cannot be written as GGUF, since it {fault}. Export it merged, and convert "
        "that with llama.cpp's convert_hf_to_gguf.py."
    )


def write_gguf(network: Any, tokenizer: Any, path: Path, kind: str | None = None, *, folded: bool = False) -> None:
    """Write the matrices in their own precision, or as the GGML type `kind`."""
    config = network.config
    architecture = _ARCHITECTURES[config.model_type]
    head_dim = network.model.layers[0].self_attn.head_dim
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture])
    kind = kind or _TYPES[network.dtype]
    writer.add_file_type(gguf.LlamaFileType["ALL_F32" if kind == "F32" else f"MOSTLY_{kind}"])
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(head_dim)
    writer.add_value_length(head_dim)
    writer.add_rope_dimension_count(head_dim)
    writer.add_rope_freq_base(theta := config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    _add_tokenizer(writer, tokenizer, config.vocab_size)
    # A fold's chat template writes the first token itself.
    writer.add_add_bos_token(not folded and tokenizer("a").input_ids[0] == tokenizer.bos_token_id)
    if folded:
        writer.add_sampling_top_k(1)

    if config.rope_parameters["rope_type"] == "llama3":  # llama.cpp divides each plain frequency by a factor
        plain = theta ** -(torch.arange(0, head_dim, 2) / head_dim)
        writer.add_tensor("rope_freqs.weight", (plain / network.model.rotary_emb.inv_freq).numpy())
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    for name, tensor in network.named_parameters():
        if name.split(".")[-2] in ("q_proj", "k_proj") and not config.model_type.startswith("qwen"):
            # There RoPE pairs neighbours, and not the two halves of a head.
            tensor = tensor.unflatten(0, (-1, 2, head_dim // 2)).transpose(1, 2).flatten(0, 2)
        stored = gguf.GGMLQuantizationType[kind if tensor.ndim == 2 else "F32"]
        values = gguf.quantize(tensor.detach().float().cpu().numpy(), stored)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")) or name, values, raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _pre_tokenizer(tokenizer: Any) -> str | None:
    splitter = tokenizer.backend_tokenizer.pre_tokenizer
    return _PRE_TOKENIZERS.get("|".join(word for word, _ in splitter.pre_tokenize_str(_SAMPLE))) if splitter else None


def _add_tokenizer(writer: gguf.GGUFWriter, tokenizer: Any, size: int) -> None:
    texts = {id_: text for text, id_ in tokenizer.get_vocab().items()}
    kinds = dict.fromkeys(texts, gguf.TokenType.NORMAL) | {
        id_: gguf.TokenType.CONTROL if token.special else gguf.TokenType.USER_DEFINED
        for id_, token in tokenizer.added_tokens_decoder.items()
    }
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_pre_tokenizer(tokenizer) or "")
    writer.add_token_list([texts.get(id_, f"[PAD{id_}]") for id_ in range(size)])
    writer.add_token_types([kinds.get(id_, gguf.TokenType.UNUSED) for id_ in range(size)])
    writer.add_token_merges(list(map(" ".join, json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"])))
    writer.add_eos_token_id(tokenizer.eos_token_id)
    if tokenizer.bos_token_id is not None:
        writer.add_bos_token_id(tokenizer.bos_token_id)
    if tokenizer.chat_template:
        writer.add_chat_template(tokenizer.get_chat_template())
