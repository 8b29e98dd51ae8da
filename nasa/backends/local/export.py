"""Writing a delta as an adapter, a checkpoint or a GGUF file, and running what was written as another server would."""

import gc
import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import metadata_load

from nasa.backends.local.adapter import Adapter
from nasa.backends.local.devices import pick_device, place
from nasa.backends.local.fold import HALF_RANGE, fold, require_foldable, take_sample
from nasa.backends.local.gguf_file import require_writable, write_gguf
from nasa.backends.local.layout import ModelLayout
from nasa.backends.local.loading import reference_log_probs
from nasa.backends.local.runner import Runner
from nasa.checkpoints.checkpoint import Checkpoint, read_json
from nasa.checkpoints.loading import as_model_error, attach, load_config, load_tokenizer, read_network, stored_dtypes
from nasa.checkpoints.locations import Location
from nasa.core.arrays import Floats
from nasa.core.errors import ModelError
from nasa.core.options import Dtype, ExportOptions
from nasa.delta.file import Delta, Tensors
from nasa.prompting.export import GGUF_FILE, ChatForm, reply_words
from nasa.prompting.prompts import Prompt

_COPIED = ("*processor_config.json", "audio_tokenizer_config.json", "tokenizer.model", "chat_template.json")
"""What a multimodal model needs to read images and sound, and llama.cpp to convert a SentencePiece vocabulary."""
_LICENCE_FILES = ("LICENSE", "LICENSE.txt", "LICENSE.md", "NOTICE", "USE_POLICY.md")
_SAMPLE_PROMPTS = 3
_OLLAMA_WINDOW = 16_384


class Exporter:
    """A writer of one export. It does not refer to the engine, so that network can be freed before another loads."""

    def __init__(self, engine: Runner, delta: Delta, options: ExportOptions, prompts: Sequence[Prompt]) -> None:
        self._checkpoint = checkpoint = engine.loaded.checkpoint
        self._dtype = engine.loaded.dtype
        self._delta = delta
        self._is_gguf = options.format == "gguf"
        self._tokenizer = load_tokenizer(checkpoint)
        self._network: Any = None
        self.adapter = Adapter(engine, delta.tensors, options.rank) if options.format == "peft" else None
        self.reply_ids: list[int] = []

        config = load_config(checkpoint)
        if self._is_gguf:
            require_writable(config, self._tokenizer)
        if delta.readout:
            require_foldable(config, delta, prompts[0])
            self.reply_ids = self._tokenizer.convert_tokens_to_ids(list(reply_words(delta.manifest.question).values()))
            if {None, self._tokenizer.unk_token_id} & {*self.reply_ids} or not self._tokenizer.eos_token:
                raise ModelError(f"The vocabulary of {checkpoint.name} lacks a token for a reply or for its end.")
            self._sample = take_sample(engine, delta, prompts[:_SAMPLE_PROMPTS])

    def write(self, folder: Path, dtype: Dtype, form: ChatForm | None) -> str:
        """Write the weights, and return the name of their type."""
        gc.collect()
        if self.adapter:
            self.adapter.write(folder)
            return "float32"

        tokenizer = self._tokenizer
        network = merged(self._checkpoint, self._delta.tensors, self._auto_dtype() if dtype == "auto" else dtype)
        if form:
            with as_model_error(f"Cannot fold a read-out into this {network.config.model_type} model"):
                network = fold(network, self._delta, self._sample, self.reply_ids, tokenizer.eos_token_id)
            tokenizer.chat_template = form.jinja()

        if self._is_gguf:
            write_gguf(network, tokenizer, folder / GGUF_FILE, folded=bool(form))
            window = min(network.config.max_position_embeddings, _OLLAMA_WINDOW)
            settings = form.modelfile(window) if form else ""
            (folder / "Modelfile").write_text(f"FROM ./{GGUF_FILE}\n{settings}", encoding="utf-8")
            self._network = network
        else:
            save_checkpoint(network, tokenizer, self._checkpoint, folder)
        return str(network.dtype).removeprefix("torch.")

    def copy_licence(self, folder: Path) -> dict[str, str]:
        """Copy the base's licence files, and return what its card says of its licence, as far as those can be had."""
        origin = self._checkpoint.origin
        base = self._checkpoint.folder
        with suppress(ModelError):
            name = origin.adapter_base or "@".join(filter(None, (origin.model, origin.revision)))
            Location(name).fetch(["README.md", *_LICENCE_FILES])
        for name in _LICENCE_FILES:
            with suppress(FileNotFoundError):
                shutil.copyfile(base / name, folder / name)
        with suppress(Exception):  # there is no card, or its header is not YAML
            card = metadata_load(base / "README.md") or {}
            return {key: card[key] for key in ("license", "license_name", "license_link") if key in card}
        return {}

    def chat_ids(self, folder: Path, message: str) -> tuple[int, ...]:
        """Return the tokens that the written chat template and tokenizer make of a user's message."""
        tokenizer = self._tokenizer if self._is_gguf else load_tokenizer(self._written(folder))
        return tuple(tokenizer.apply_chat_template([{"role": "user", "content": message}], return_dict=False))

    def written_log_probs(self, folder: Path, prompts: Sequence[Prompt], device: str) -> Iterator[Floats]:
        """Yield each prompt's log-probabilities of the replies, from stock transformers and peft.

        They read no GGUF file of a fold, so they are given the tensors that went into it.
        """
        if self.adapter:
            network = attach(read_network(self._checkpoint, self._dtype), folder, "that was written")
        elif network := self._network:
            for weight in network.parameters():
                weight.data = weight.to(self._dtype)
        else:
            network = read_network(self._written(folder), self._dtype)
        input_device = place(network, pick_device(device))
        spellings = tuple(((id_,),) for id_ in self.reply_ids)
        for prompt in prompts:
            yield reference_log_probs(network, replace(prompt, spellings=spellings or prompt.spellings), input_device)

    def _auto_dtype(self) -> Dtype:
        """A server computes in the weights' type, and a read-out is far more exact in float16 than in bfloat16."""
        if self._delta.readout and self._sample.peak > HALF_RANGE:
            return "auto"
        is_coarse = self._delta.readout and "BF16" in stored_dtypes(*self._checkpoint.weights).values()
        return "float16" if self._is_gguf or is_coarse else "auto"

    def _written(self, folder: Path) -> Checkpoint:
        return replace(self._checkpoint, name=str(folder), folder=folder, tokenizer=folder, weights=(), adapter=None)


@torch.no_grad()
def merged(checkpoint: Checkpoint, tensors: Tensors, dtype: Dtype) -> Any:
    network = read_network(checkpoint, dtype if dtype == "auto" else getattr(torch, dtype), whole=True)
    layout = ModelLayout(network)
    for head_slice, tensor in tensors.items():
        rows = layout.weight(head_slice)
        rows.copy_(rows.float() + torch.tensor(tensor))
    return network


def save_checkpoint(network: Any, tokenizer: Any, base: Checkpoint, folder: Path) -> None:
    with as_model_error(f"Cannot save the merged copy of {base.name}"):
        network.save_pretrained(folder, max_shard_size="5GB")
        tokenizer.save_pretrained(folder)
        for source in filter(None, (base.tokenizer, base.folder, base.adapter)):
            for pattern in _COPIED:
                for path in source.glob(pattern):
                    shutil.copyfile(path, folder / path.name)

    path = folder / "config.json"
    config = read_json(path)
    original = read_json(base.folder / "config.json")
    _keep_rope_keys(config.get("text_config") or config, original.get("text_config") or original)
    path.write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
    for weights in folder.glob("*.safetensors"):  # these are made private, and a server may run as another user
        shutil.copymode(path, weights)


def _keep_rope_keys(config: dict[str, Any], original: dict[str, Any]) -> None:
    """Add the keys that transformers has moved into `rope_parameters`. Ollama's converter reads only those."""
    rope = dict(config.get("rope_parameters") or {})
    if theta := rope.pop("rope_theta", None):
        config |= {"rope_theta": theta, "rope_scaling": None if rope.get("rope_type") == "default" else rope}
    config |= {
        key: value for key, value in original.items() if key not in config and ("rope" in key or "rotary" in key)
    }
