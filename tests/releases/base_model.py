"""The tiny base model that the recorded files were made with.

The recorded deltas pin its fingerprint, so nothing that it computes may ever change. Its weights come from a hash
rather than a random generator, which makes them the same on every machine and with every version of torch.
"""

import hashlib
import json

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

MODEL = "releases/tiny"
"""A hub id that exists only in a local cache. A folder's path would end up in the recorded files."""

_REVISION = "0" * 40
_SPECIAL_TOKENS = ["<pad>", "<|im_start|>", "<|im_end|>"]
_WORDS = "Yes No yes no user assistant You are given and you MUST answer with or question Question Answer Is few larger"
_CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "dtype": "float32",
    "hidden_act": "silu",
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "rms_norm_eps": 1e-6,
    "rope_parameters": {"rope_type": "default", "rope_theta": 10000.0},
    "tie_word_embeddings": False,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}


def save_base_model(cache):
    """Write the model into a Hugging Face hub cache, under the id `MODEL`."""
    repository = cache / f"models--{MODEL.replace('/', '--')}"
    folder = repository / "snapshots" / _REVISION
    folder.mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(_REVISION)
    vocab_size = _save_tokenizer(folder)
    (folder / "config.json").write_text(json.dumps(_CONFIG | {"vocab_size": vocab_size}))
    weights = {name: _weight(name, shape) for name, shape in _shapes(vocab_size).items()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def _save_tokenizer(folder):
    """Save a byte-level tokenizer in which each of `_WORDS` is one token, and return the size of its vocabulary."""
    words = [space + word for word in _WORDS.split() for space in ("", "Ġ")]
    tokens = [*_SPECIAL_TOKENS, *sorted(pre_tokenizers.ByteLevel.alphabet()), *words]
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, [], ignore_merges=True))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(_SPECIAL_TOKENS)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<pad>", "eos_token": "<|im_end|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config | {"chat_template": _CHAT_TEMPLATE}))
    return len(tokens)


def _shapes(vocab_size):
    layer = {
        **dict.fromkeys(["input_layernorm", "post_attention_layernorm"], (32,)),
        **dict.fromkeys(["self_attn.k_proj", "self_attn.v_proj"], (16, 32)),
        **dict.fromkeys(["self_attn.q_proj", "self_attn.o_proj"], (32, 32)),
        **dict.fromkeys(["mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"], (32, 32)),
    }
    shapes = {"model.embed_tokens": (vocab_size, 32), "lm_head": (vocab_size, 32), "model.norm": (32,)}
    shapes |= {f"model.layers.{index}.{name}": shape for index in range(2) for name, shape in layer.items()}
    return {f"{name}.weight": shape for name, shape in shapes.items()}


def _weight(name, shape):
    """Return multiples of 1/512 within a quarter of 0, or of 1 for a norm. float32 holds them exactly."""
    integers = np.frombuffer(hashlib.shake_256(name.encode()).digest(int(np.prod(shape))), np.int8)
    return (integers / 512 + (len(shape) == 1)).astype(np.float32).reshape(shape)
