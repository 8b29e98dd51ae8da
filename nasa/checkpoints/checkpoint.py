"""Finding the files that make up a model: its weights, its tokenizer, and for a PEFT adapter its base."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nasa.checkpoints.locations import Location, canonical_name
from nasa.core.errors import ModelError, OptionError
from nasa.core.options import LoadOptions
from nasa.core.runs import silent
from nasa.core.text import option
from nasa.delta.manifest import Origin

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
_WEIGHTS = "model.safetensors"
_INDEX = "model.safetensors.index.json"
TEKKEN = "tekken.json"
COMPILED = "_orig_mod."
"""What `torch.compile` puts in the name of each weight of the module that it wraps."""
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt", TEKKEN)
_OTHER_HEADS = {
    "ForSequenceClassification": "sequence-classification",
    "ForTokenClassification": "token-classification",
    "ForQuestionAnswering": "span-extraction",
}
_OTHER_TASKS = {
    "SEQ_CLS": "sequence-classification",
    "TOKEN_CLS": "token-classification",
    "QUESTION_ANS": "span-extraction",
}
_DEFAULT_OPTIONS = LoadOptions()
NameCheck = Callable[[str], object]
"""A check that raises for a model name which may not be loaded."""


@dataclass(frozen=True)
class Checkpoint:
    name: str
    origin: Origin
    folder: Path
    """The folder of the config and the weights. For an adapter, this is its base's folder."""
    weights: tuple[Path, ...]
    tokenizer: Path
    adapter: Path | None
    immutable: bool
    """Whether the weights belong to a hub commit, which nothing overwrites."""


def find_checkpoint(
    model: str,
    options: LoadOptions = _DEFAULT_OPTIONS,
    *,
    origin: Origin | None = None,
    with_weights: bool = True,
    allow: NameCheck = silent,
) -> Checkpoint:
    """Locate the files, and download those that are missing. Pickled weights are never fetched or read.

    `origin` is where a delta's base came from. If it is this model, its revision, tokenizer and adapter base apply.
    `allow` is called with each name other than `model`.
    """
    name = canonical_name(model)
    known = origin if origin and origin.model in (name, name.partition("@")[0]) else Origin(model=name, revision=None)
    main = _open_pinned(name, known.revision if known.model == name else None)
    base_name = options.adapter_base or known.adapter_base
    tokenizer_name = options.tokenizer or known.tokenizer

    def open_allowed(named: str) -> Location:
        allow(named)
        return Location(named)

    base = main
    adapter = adapter_base = None
    if main.has_any(ADAPTER_CONFIG):
        base = _base_of(main, base_name, open_allowed)
        adapter = main.folder
        adapter_base = base.pinned_name
    elif base_name:
        raise OptionError(f"{name} is not a PEFT adapter, so it takes no adapter_base.")
    _require_usable_config(base)

    tokenizer = open_allowed(tokenizer_name) if tokenizer_name else main if main.has_any(*_TOKENIZER_FILES) else base
    if not tokenizer.has_any(*_TOKENIZER_FILES):
        raise ModelError(
            f"{tokenizer.name} has no tokenizer, as is usual for a trainer's checkpoint. Give {option('tokenizer')} "
            "the hub id or folder of the model that it was trained from."
        )

    weights = _fetch_weights(base, _weight_names(base)) if with_weights else ()
    if with_weights and adapter:
        _fetch_weights(main, [ADAPTER_WEIGHTS])
    pinned_tokenizer = tokenizer_name and tokenizer.pinned_name
    resolved = Origin(model=main.name, revision=main.revision, tokenizer=pinned_tokenizer, adapter_base=adapter_base)
    return Checkpoint(name, resolved, base.folder, weights, tokenizer.folder, adapter, base.revision is not None)


def open_tokenizer(tokenizer_class: Any, folder: Path, model_type: str) -> Any:
    """Load a tokenizer through a class of transformers. The caller imports it, since `AutoTokenizer` imports torch."""
    # Mistral's large vocabularies were published with a wrong pattern, which transformers mends only when asked.
    fixes = {"fix_mistral_regex": True} if model_type.startswith(("mistral", "ministral", "mixtral")) else {}
    tokenizer = tokenizer_class.from_pretrained(folder, trust_remote_code=False, **fixes)
    tokenizer.chat_template = tokenizer.chat_template or separate_chat_template(folder)
    return tokenizer


def separate_chat_template(folder: Path) -> str | None:
    """Return the chat template from a file of its own. transformers reads `chat_template.json` only for a processor."""
    if (path := folder / "chat_template.jinja").is_file():
        return path.read_text(encoding="utf-8")
    return read_json(path).get("chat_template") if (path := folder / "chat_template.json").is_file() else None


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise ModelError(f"{path} is damaged: it is not a JSON object ({error}).") from error


def other_head_error(name: str, kind: str, evidence: str) -> ModelError:
    return ModelError(
        f"{name} is a {kind} checkpoint ({evidence}), which answers through a head of its own and not in words. "
        "Use a causal language model, such as the one that it was trained from."
    )


def _open_pinned(name: str, revision: str | None) -> Location:
    """Open the commit, or the newest if the hub has dropped it. The fingerprint shows if they differ."""
    if revision:
        with suppress(ModelError):
            return Location(f"{name}@{revision}")
    return Location(name)


def _base_of(adapter: Location, given: str | None, find: Callable[[str], Location]) -> Location:
    if adapter.has_any(_WEIGHTS, _INDEX):
        raise ModelError(f"{adapter.name} holds both whole weights and an adapter. Move one of them to another folder.")
    settings = read_json(adapter.folder / ADAPTER_CONFIG)
    if kind := _OTHER_TASKS.get(str(settings.get("task_type"))):
        raise other_head_error(adapter.name, kind, f"an adapter for {settings['task_type']}")
    named = given or settings.get("base_model_name_or_path")
    if not (named and isinstance(named, str)):
        raise ModelError(f"The adapter {adapter.name} does not name its base. Give {option('adapter_base')}.")
    if not given and (revision := settings.get("revision")) and not Path(named).is_dir():
        named = f"{named}@{revision}"
    try:
        base = find(named)
    except ModelError as error:
        hint = f"It is the base of the adapter {adapter.name}. If it has moved, give {option('adapter_base')}."
        raise ModelError(f"{error} {hint}", retryable=error.retryable) from error
    if base.has_any(ADAPTER_CONFIG):
        raise ModelError(f"The base of the adapter {adapter.name} is an adapter too. Merge that one first.")
    return base


def _require_usable_config(location: Location) -> None:
    advice = "Quantised weights cannot be tuned. Use the 16-bit checkpoint that they were made from."
    if not location.has_any("config.json"):
        if any(location.folder.glob("*.gguf")) or "gguf" in location.name.casefold():
            raise ModelError(f"{location.name} is in the GGUF format. {advice}")
        inner = sorted((path.parent for path in location.folder.glob("*/*config.json")), key=_by_number)
        hint = f" Name a folder inside it, such as {inner[-1]}." if inner else ""
        raise ModelError(f"{location.name} has no config.json, so it is not a transformers checkpoint.{hint}")
    settings = read_json(location.folder / "config.json")
    quant = settings.get("quantization_config") or settings.get("quantization")
    method = quant.get("quant_method") if isinstance(quant, dict) else None
    if quant and method != "mxfp4":  # gpt-oss is published in no other form, and it unpacks exactly
        raise ModelError(f"{location.name} is quantised{f' ({method})' if method else ''}. {advice}")
    for ending, kind in _OTHER_HEADS.items():
        if named := re.search(rf"\w+{ending}\b", str(settings.get("architectures"))):
            raise other_head_error(location.name, kind, named[0])


def _by_number(folder: Path) -> list[str | int]:
    """Return a sort key that puts checkpoint-900 before checkpoint-1000."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", folder.name))]


def _weight_names(location: Location) -> list[str]:
    if location.has_any(_WEIGHTS) or not location.has_any(_INDEX):
        return [_WEIGHTS]
    weight_map = read_json(location.folder / _INDEX).get("weight_map")
    names = list(weight_map.values()) if isinstance(weight_map, dict) else []
    if not names or not all(isinstance(name, str) and Path(name).name == name for name in names):
        raise ModelError(f"{location.folder / _INDEX} is damaged: it does not list the weight files.")
    return sorted(set(names))


def _fetch_weights(location: Location, names: Sequence[str]) -> tuple[Path, ...]:
    location.fetch(names)
    if missing := [name for name in names if not location.has_any(name)]:
        raise ModelError(
            f"{location.name} has no {missing[0]}. Only safetensors weights are loaded, never pickled ones. "
            "Copy the file here, or load the model yourself and call save_pretrained."
        )
    return tuple(location.folder / name for name in names)
