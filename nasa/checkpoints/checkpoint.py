"""Finding the files that make up a model: its weights, its tokenizer, and for a PEFT adapter its base."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nasa.checkpoints.locations import Location, canonical_name
from nasa.core.errors import ModelError, OptionError
from nasa.core.options import LoadOptions
from nasa.core.progress import silent
from nasa.delta.manifest import Origin

ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_TOKENIZERS = ("tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt")
_USUAL = LoadOptions()
Allow = Callable[[str], object]
"""Raises for a name that may not be loaded."""


@dataclass(frozen=True)
class Checkpoint:
    name: str
    origin: Origin
    folder: Path
    """With the config and the weights. For an adapter, they are its base's."""
    weights: tuple[Path, ...]
    tokenizer: Path
    adapter: Path | None
    fixed: bool
    """The weights are a hub commit's, which nothing overwrites."""


def find_checkpoint(
    model: str,
    options: LoadOptions = _USUAL,
    *,
    origin: Origin | None = None,
    with_weights: bool = True,
    allow: Allow = silent,
) -> Checkpoint:
    """Locate the files, and download those that are missing. Pickled weights are never fetched or read.

    `origin` is where a delta's base came from. If it is this model, its revision, tokenizer and adapter base apply.
    `allow` is asked about each name beside `model`.
    """
    name = canonical_name(model)
    known = origin if origin and origin.model in (name, name.partition("@")[0]) else Origin(model=name, revision=None)
    own = _pinned(known) if known.model == name else Location(name)
    base_name, tokenizer_name = options.adapter_base or known.adapter_base, options.tokenizer or known.tokenizer

    def other(named: str) -> Location:
        allow(named)
        return Location(named)

    if base_name and not own.has(ADAPTER_CONFIG):
        raise OptionError(f"{name} is not a PEFT adapter, so it takes no adapter_base.")
    base = _base_of(own, base_name, other) if own.has(ADAPTER_CONFIG) else own
    _require_plain(base)
    tokenizer = other(tokenizer_name) if tokenizer_name else own if own.has(*_TOKENIZERS) else base
    if not tokenizer.has(*_TOKENIZERS):
        raise ModelError(
            f"{tokenizer.name} has no tokenizer, as is usual for a trainer's checkpoint. Give --tokenizer the hub id "
            "or folder of the model that it was trained from."
        )
    weights = _fetched(base, _weight_names(base)) if with_weights else ()
    if with_weights and base is not own:
        _fetched(own, [ADAPTER_WEIGHTS])
    found = Origin(
        model=own.name,
        revision=own.revision,
        tokenizer=tokenizer_name and _exact(tokenizer),
        adapter_base=None if base is own else _exact(base),
    )
    adapter = None if base is own else own.folder
    return Checkpoint(name, found, base.folder, weights, tokenizer.folder, adapter, base.revision is not None)


def with_folder(checkpoint: Checkpoint, folder: Path) -> Checkpoint:
    """A whole checkpoint that was saved from this one."""
    return replace(checkpoint, name=str(folder), folder=folder, adapter=None)


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise ModelError(f"{path} is damaged: it is not a JSON object ({error}).") from error


def _pinned(origin: Origin) -> Location:
    """If the hub has dropped the commit, the newest may still hold the same weights. The fingerprint will tell."""
    if origin.revision:
        with suppress(ModelError):
            return Location(f"{origin.model}@{origin.revision}")
    return Location(origin.model)


def _exact(place: Location) -> str:
    return f"{place.name}@{place.revision}" if place.revision else place.name


def _base_of(adapter: Location, given: str | None, find: Callable[[str], Location]) -> Location:
    if adapter.has(_WEIGHTS, _INDEX):
        raise ModelError(f"{adapter.name} holds both whole weights and an adapter. Move one of them to another folder.")
    settings = read_json(adapter.folder / ADAPTER_CONFIG)
    named, revision = settings.get("base_model_name_or_path"), settings.get("revision")
    if not given and not (named and isinstance(named, str)):
        raise ModelError(f"The adapter {adapter.name} does not name its base. Give --adapter-base.")
    try:
        base = find(given or (f"{named}@{revision}" if revision and not Path(str(named)).is_dir() else str(named)))
    except ModelError as error:
        hint = f"It is the base of the adapter {adapter.name}. If it has moved, give --adapter-base."
        raise ModelError(f"{error} {hint}", passing=error.passing) from error
    if base.has(ADAPTER_CONFIG):
        raise ModelError(f"The base of the adapter {adapter.name} is an adapter too. Merge that one first.")
    return base


def _require_plain(place: Location) -> None:
    instead = "Quantised weights cannot be tuned. Use the 16-bit checkpoint that they were made from."
    if not place.has("config.json"):
        if any(place.folder.glob("*.gguf")) or "gguf" in place.name.casefold():
            raise ModelError(f"{place.name} is in the GGUF format. {instead}")
        inner = sorted(path.parent for path in place.folder.glob("*/*config.json"))
        hint = f" Name a folder inside it, such as {inner[-1]}." if inner else ""
        raise ModelError(f"{place.name} has no config.json, so it is not a transformers checkpoint.{hint}")
    settings = read_json(place.folder / "config.json")
    if packed := settings.get("quantization_config") or settings.get("quantization"):
        method = f" ({packed['quant_method']})" if isinstance(packed, dict) and "quant_method" in packed else ""
        raise ModelError(f"{place.name} is quantised{method}. {instead}")


def _weight_names(place: Location) -> list[str]:
    if place.has(_WEIGHTS) or not place.has(_INDEX):
        return [_WEIGHTS]
    listed = read_json(place.folder / _INDEX).get("weight_map")
    names = list(listed.values()) if isinstance(listed, dict) else []
    if not names or not all(isinstance(name, str) and Path(name).name == name for name in names):
        raise ModelError(f"{place.folder / _INDEX} is damaged: it does not list the weight files.")
    return sorted(set(names))


def _fetched(place: Location, names: Sequence[str]) -> tuple[Path, ...]:
    place.fetch(names)
    if missing := [name for name in names if not place.has(name)]:
        raise ModelError(
            f"{place.name} has no {missing[0]}. Only safetensors weights are loaded, never pickled ones. "
            "Copy the file here, or load the model yourself and call save_pretrained."
        )
    return tuple(place.folder / name for name in names)
