"""The items of each round, and a model to run where none can be downloaded. No round repeats another's items."""

import itertools
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

from benchmarks.inputs import DATA, yesno
from nasa import Item
from nasa.data.dataset import load_dataset
from tests.tiny import tiny_tokenizer

_LLAMA_3_8B = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
}


def sources() -> tuple[list[Item], list[Item]]:
    """Return short and long items: CREAK and BoolQ, or without the public data, ones made from the built-in set."""
    if DATA.is_dir():
        return tuple(
            list(load_dataset([yesno(name, "test"), yesno(name, "train")]).items) for name in ("creak", "boolq")
        )
    short = [item for half in ("score", "tune") for item in load_dataset(None, half=half).items if not item.context]
    passages = (" ".join(item.question for item in short[start::97][:12]) for start in range(len(short) // 4))
    return short, [
        Item(item.question, passage, label=item.label) for item, passage in zip(short, passages, strict=False)
    ]


def workloads(items: int, rounds: int) -> dict[str, list[list[Item]]]:
    """Return each workload's items by round. There is one more round than asked for, to warm up with."""
    short, long = sources()
    asked = (Item(item.question, passage.context) for passage in reversed(long) for item in long[:20])
    sizes = {"short": (iter(short), items), "long": (iter(long), max(2, items // 8)), "shared": (asked, 20)}
    by_workload = {
        name: [list(itertools.islice(source, size)) for _ in range(rounds + 1)]
        for name, (source, size) in sizes.items()
    }
    if len(by_workload["short"][-1]) < items:
        raise SystemExit(f"There are only {len(short)} short items. Ask for fewer items or rounds.")
    return by_workload


def save_shape_of_8b(folder: Path) -> None:
    """Save random weights, and a tokenizer trained on the items, so that they have about as many tokens as usual."""
    tokenizer = tiny_tokenizer(
        texts=[text for items in sources() for i in items for text in (i.question, i.context or "")]
    )
    unfinished = folder.with_name(f"{folder.name}.part")
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        config = LlamaConfig(**_LLAMA_3_8B, bos_token_id=tokenizer.bos_token_id, eos_token_id=tokenizer.eos_token_id)
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(unfinished)
    tokenizer.save_pretrained(unfinished)
    unfinished.rename(folder)


if __name__ == "__main__":
    save_shape_of_8b(Path(sys.argv[1]))
