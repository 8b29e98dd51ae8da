"""Tiny random checkpoints and rows, built in code. torch is imported only when a checkpoint is built."""

import copy
import json
from pathlib import Path

from nasa.backends.passes import read_sites
from nasa.delta.readout import Site

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NO_HARM_LIMITS = {"max_kl": 99, "max_loss_rise": 99, "keep_unusable": True}
"""Options that keep any tuning of a random model, which changes everywhere when it is tuned and may learn nothing."""
QUICK_HARM_CHECK = NO_HARM_LIMITS | {"harm_data": [{"question": "What is 2 and 3?", "answer": "5"}]}

CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_SPECIAL = ["<pad>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"]
_WORDS = (
    "Yes No yes no True False user assistant You are given a question and you MUST answer with or in few words "
    "Context Question Answer Is the larger than"
)
_SHAPE = {
    "hidden_size": 32,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "max_position_embeddings": 512,
    # The usual 0.02 leaves attention nearly uniform, which would hide most mistakes.
    "initializer_range": 0.2,
}
_GROUPED = {"num_key_value_heads": 2, "intermediate_size": 64}
_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
_MIXED = ["sliding_attention", "full_attention"]
_QWEN3_5 = _GROUPED | {
    "head_dim": 16,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    **{f"linear_{part}_head_dim": 8 for part in ("key", "value")},
    **{f"linear_num_{part}_heads": 2 for part in ("key", "value")},
}
_VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
_MULTIMODAL = {
    "gemma4": ("gemma4_text", _VISION | {"num_key_value_heads": 1, "head_dim": 8, "position_embedding_size": 8}),
    "llama4": (
        "llama4_text",
        _VISION
        | {"image_size": 28}
        | dict.fromkeys(("vision_output_dim", "projector_input_dim", "projector_output_dim"), 8),
    ),
    "mistral3": ("ministral3", _VISION | {"model_type": "pixtral", "image_size": 32}),
    "qwen3_5": (
        "qwen3_5_text",
        {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1, "out_hidden_size": 32},
    ),
}
"""The multimodal kinds, each with the kind of its text model and the settings of its vision tower."""
_KINDS = {
    "gpt_oss": _GROUPED | _EXPERTS | {"head_dim": 16, "sliding_window": 12},
    "gemma4_text": _GROUPED
    | {
        "num_hidden_layers": 4,
        "layer_types": _MIXED * 2,
        "sliding_window": 12,
        "head_dim": 8,
        "global_head_dim": 16,
        "num_kv_shared_layers": 2,
        "hidden_size_per_layer_input": 4,
        "vocab_size_per_layer_input": 512,
        "final_logit_softcapping": 3.0,
    },
    "llama4_text": _GROUPED
    | _EXPERTS
    | {
        "head_dim": 8,
        "intermediate_size_mlp": 64,
        "attention_chunk_size": 40,
        "no_rope_layer_interval": 2,
        "floor_scale": 16,
    },
    "ministral3": _GROUPED
    | {
        "head_dim": 16,
        "rope_parameters": {
            "rope_type": "yarn",
            "rope_theta": 1e4,
            "factor": 16.0,
            "original_max_position_embeddings": 32,
            "llama_4_scaling_beta": 0.1,
        },
    },
    "qwen3_5_text": _QWEN3_5,
    "qwen3_5_moe_text": _QWEN3_5
    | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16, "shared_expert_intermediate_size": 16},
    "gpt2": {},
    "gpt_neox": {"intermediate_size": 64},
    "gemma": _GROUPED | {"head_dim": 16},
    "gemma2": _GROUPED | {"head_dim": 16, "query_pre_attn_scalar": 12},
    "gemma3_text": _GROUPED | {"head_dim": 16, "query_pre_attn_scalar": 12},
    "qwen3": _GROUPED | {"head_dim": 16},
    "mixtral": _GROUPED | {"num_local_experts": 4},
    "qwen3_moe": _GROUPED | {"head_dim": 16, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
}


def tiny_tokenizer(chat_template=CHAT_TEMPLATE, texts=()):
    """Build a byte-level tokenizer that adds BOS. Each of `_WORDS` is one token, with or without a leading space."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
    from transformers import PreTrainedTokenizerFast

    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=_SPECIAL, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    backend.train_from_iterator([*texts, *(space + word for word in _WORDS.split() for space in ("", " "))], trainer)
    backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", _SPECIAL.index("<s>"))])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token="<s>",
        eos_token="<|im_end|>",
        pad_token="<pad>",
        chat_template=chat_template,
    )


def save_tiny(folder, kind="llama", seed=0, **config) -> Path:
    """Save a random model of the transformers type `kind`, by default with 3 layers of 4 heads in 2 groups."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

    tokenizer = tiny_tokenizer()
    tokens = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos", "pad")}
    text_kind, vision = _MULTIMODAL.get(kind, (kind, None))
    settings = copy.deepcopy(
        _SHAPE | _KINDS.get(text_kind, _GROUPED) | tokens | {"vocab_size": len(tokenizer)} | config
    )
    if vision:
        settings = {"text_config": settings | {"model_type": text_kind}, "vision_config": dict(vision)}
    auto = AutoModelForImageTextToText if vision else AutoModelForCausalLM
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        network = auto.from_config(AutoConfig.for_model(kind, **settings))
        for parameter in network.parameters():
            if parameter.ndim == 1:  # biases and norms start at values that do nothing
                parameter += 0.2 * torch.randn_like(parameter)
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return Path(folder)


def write_rows(path, rows) -> Path:
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return Path(path)


def labelled_rows(count) -> list[dict]:
    """Return distinct questions whose true labels alternate, from Yes. A longer list begins with a shorter one."""
    return [
        {
            "id": f"q{index}",
            "question": f"Is {index + 10} larger than {index + 10 + (1 + index % 7) * (1 if index % 2 else -1)}?",
            "label": "no" if index % 2 else "yes",
        }
        for index in range(count)
    ]


def learnable_rows(count) -> list[dict]:
    """Return rows whose label follows from the last word, which attention can be taught to look at."""
    return [{"question": f"Is {row} {'few' if row % 2 else 'larger'}", "label": row % 2 == 0} for row in range(count)]


def configure(path, **settings):
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def backend_of(model):
    """Return the back end inside a `nasa.Model`, with the model's delta applied."""
    return model._predictor.backend


def choice_rows(count, field="choices", options=("few", "larger", "words"), start=0) -> list[dict]:
    """Return rows whose context ends in their label, which a read-out of even a random model can find."""
    rows = ((row, options[row % len(options)]) for row in range(start, start + count))
    return [
        {"context": f"{n} {f'{label} ' * 8}", "question": "Is", field: list(options), "label": label}
        for n, label in rows
    ]


def head_outputs(backend, prompts, layers, **options):
    predictions, heads = read_sites(backend, prompts, [Site(layers)], **options)
    return predictions, heads[Site(layers)]
