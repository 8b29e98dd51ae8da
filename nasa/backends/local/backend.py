"""The local back end: an engine, a prompter and a set of edits, on a checkpoint or on a model that is in memory."""

import copy
from collections import OrderedDict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import nn
from transformers import PreTrainedModel

from nasa.backends.base import MIN_LABEL_MASS, WHILE_REASONING, Backend, Capability, HeadReceiver, Predictions
from nasa.backends.local.edits import BASE, Edits
from nasa.backends.local.engine import Engine
from nasa.backends.local.export import Exporter
from nasa.backends.local.generation import generate
from nasa.backends.local.linear import free_transposes
from nasa.backends.local.loading import choose_engine, load_network
from nasa.backends.local.runner import ActivationCache, HeadCapture, LoadedModel, Runner, Tokens
from nasa.checkpoints.checkpoint import Checkpoint
from nasa.checkpoints.fingerprint import fingerprint_in_memory
from nasa.checkpoints.loading import as_model_error, load_config, read_tokenizer
from nasa.checkpoints.locations import Location
from nasa.core.errors import DeltaError, ModelError, OptionError
from nasa.core.heads import HeadSlice
from nasa.core.items import Item
from nasa.core.options import Chunk, ExportOptions, LoadOptions
from nasa.core.runs import Tick, silent
from nasa.core.template import Template
from nasa.delta.file import Delta, Tensors
from nasa.delta.manifest import Base, Origin
from nasa.prompting.chat import ChatTokenizer
from nasa.prompting.prompter import Prompter, load_prompter
from nasa.prompting.prompts import Prompt, all_parts, deciding_parts
from nasa.prompting.reasoning import ReasoningPrompter, with_reason

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


class LocalBackend(Backend):
    def __init__(self, engine: Runner, prompter: Prompter, edits: Edits = BASE) -> None:
        self._engine = engine
        self.prompter = prompter
        self.edits = edits
        self.layout = engine.layout
        self.device = engine.device
        loaded = engine.loaded
        self.name = loaded.checkpoint.name
        self.dtype = loaded.dtype_name
        self.template = prompter.template
        self.origin = Base(**dict(loaded.checkpoint.origin), fingerprint=loaded.fingerprint)
        self.layer_count = len(self.layout.layers)
        self.head_size = self.layout.head_dim
        self.shares_prefixes = isinstance(engine, Engine)
        self.chunk = prompter.chunk
        self.truncate = prompter.truncate
        self.unavailable = ({Capability.NAS: prompter.why_no_nas} if prompter.why_no_nas else {}) | engine.unavailable
        if isinstance(prompter, ReasoningPrompter):
            self.reason = prompter.reason
            self.unavailable = dict.fromkeys(Capability, WHILE_REASONING)
        self.capabilities = frozenset(Capability).difference(self.unavailable)

    def encode(self, items: Sequence[Item]) -> list[Prompt]:
        return list(self.prompter.build_all(items))

    def encode_lazily(self, items: Sequence[Item]) -> Iterator[Prompt]:
        return self.prompter.build_all(items)

    def predict(
        self, prompts: Sequence[Prompt], *, nas: bool = False, tick: Tick = silent, cache: ActivationCache | None = None
    ) -> Predictions:
        """Run the model. A `cache` starts the pass at its layer, and the layers below then report a NAS of zero."""
        if isinstance(self.prompter, ReasoningPrompter):
            return self._reason(self.prompter, prompts, tick)
        parts = self._engine.predict(all_parts(prompts), self.edits, nas=nas, cache=cache, tick=tick)
        return parts if len(parts.logit) == len(prompts) else parts.take(deciding_parts(prompts, parts.logit)[0])

    def _reason(self, prompter: ReasoningPrompter, prompts: Sequence[Prompt], tick: Tick) -> Predictions:
        """Read the label words after each prompt's reasoning. Reasoning that does not end gives no answer."""
        ids = [list(prompt.input_ids) for prompt in prompts]
        replies = generate(self._engine, ids, self.edits, prompter.reason, tick, prompter.stops)
        lengths = np.array(list(map(len, replies)), int)
        rows = np.flatnonzero(lengths < prompter.reason).tolist()
        read = self._engine.predict([prompter.answering(prompts[row], replies[row]) for row in rows], self.edits)
        logit, mass = np.zeros((2, len(prompts)))
        logit[rows], mass[rows] = read.logit, read.label_mass
        failed = mass < MIN_LABEL_MASS
        logit[failed] = mass[failed] = 0
        return Predictions(
            logit,
            mass,
            failures=np.where(failed, "no_answer", np.array(None)),
            texts=np.array(list(map(prompter.text_of, replies)), object),
            generated=lengths,
        )

    def stream_heads(
        self,
        prompts: Sequence[Prompt],
        layers: range,
        receive: HeadReceiver,
        *,
        stop_early: bool = False,
        nas: bool = False,
        tick: Tick = silent,
    ) -> Predictions:
        capture = HeadCapture(layers, receive, stop_early)
        return self._engine.predict(prompts, self.edits, nas=nas, capture=capture, tick=tick)

    def with_template(self, template: Template) -> Self:
        return self._with_prompter(self.prompter.with_template(template))

    def with_words(self, words: Sequence[str]) -> Self:
        return self._with_prompter(self.prompter.with_words(words))

    def with_chunk(self, chunk: Chunk) -> Self:
        return self._with_prompter(self.prompter.with_chunk(chunk))

    def with_reason(self, tokens: int | None) -> Self:
        return self if tokens == self.reason else self._with_prompter(with_reason(self.prompter, tokens))

    def _with_prompter(self, prompter: Prompter) -> Self:
        return type(self)(self._engine, prompter, self.edits)

    def with_edits(self, edits: Edits) -> Self:
        return type(self)(self._engine, self.prompter, edits)

    def with_tensors(self, tensors: Tensors, id_: str | None = None) -> Self:
        for head_slice, tensor in tensors.items():
            if not self.layout.contains(head_slice) or tensor.shape != (self.layout.head_dim, self.layout.hidden):
                raise DeltaError(f"The tensor {head_slice.name} of {id_} matches no head of {self.name}.")
        on_device = {head_slice: torch.tensor(tensor, device=self.device) for head_slice, tensor in tensors.items()}
        return self.with_edits(Edits(on_device, id_) if tensors else BASE)

    def require(self, needs: Collection[Capability]) -> None:
        super().require(needs)
        if Capability.GRADIENTS in needs:
            self.layout.locate(HeadSlice(0, "q", 0))  # raises if the query and key weights cannot be found

    def warm_up(self) -> None:
        self.prompter.chat.words("a")  # builds the second tokenizer, which spells out control tokens in users' text

    def generate(self, prompts: Tokens, new_tokens: int, tick: Tick = silent) -> Tokens:
        """Return each prompt's greedy reply, without the token that ends it."""
        return generate(self.packing_engine, prompts, self.edits, new_tokens, tick)

    def log_probabilities(self, prompts: Tokens, replies: Tokens) -> torch.Tensor:
        """Return the next-token distribution before each reply token, as [tokens of all replies, vocabulary]."""
        return self.packing_engine.log_probabilities(prompts, replies, self.edits)

    def free_training_memory(self) -> None:
        free_transposes(self._engine.network)

    def exporter(self, delta: Delta, options: ExportOptions, prompts: Sequence[Prompt]) -> Exporter:
        return Exporter(self._engine, delta, options, prompts)

    @property
    def packing_engine(self) -> Engine:
        if not isinstance(self._engine, Engine):
            raise OptionError(self.lacks({Capability.GENERATION, Capability.GRADIENTS}) or "")
        return self._engine


def load_backend(checkpoint: Checkpoint, template: Template, options: LoadOptions) -> LocalBackend:
    prompter = with_reason(load_prompter(checkpoint, template, options.truncate, options.chunk), options.reason)
    config = load_config(checkpoint).get_text_config()
    return LocalBackend(choose_engine(config, partial(load_network, checkpoint, options), prompter.chat), prompter)


def as_local(backend: Backend) -> LocalBackend:
    """Narrow the type of a back end that offers gradients or export, which take the weights themselves."""
    if not isinstance(backend, LocalBackend):
        raise TypeError(f"{type(backend).__name__} offers a capability that needs local weights, and has none.")
    return backend


def backend_in_memory(model: object, tokenizer: Any, template: Template, options: LoadOptions) -> LocalBackend:
    """Run a transformers or PEFT model where it lies. `tokenizer` is a loaded one, or None to load the model's own."""
    if (options.dtype, options.device, options.adapter_base, options.endpoint) != ("auto", "auto", None, None):
        raise OptionError("A model in memory runs as it is, so it takes no dtype, device, adapter_base or endpoint.")
    original = _unwrapped(model)
    name = original.name_or_path or type(original).__name__
    config = original.config.get_text_config()
    if tokenizer is None:
        if not (source := options.tokenizer or original.name_or_path):
            raise OptionError("The model does not say where it came from. Give its tokenizer.")
        with as_model_error(f"Cannot load the tokenizer of {source}"):
            tokenizer = read_tokenizer(Location(source).folder, config.model_type)
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise OptionError("The tokenizer must be a hub id, a folder, or a fast tokenizer of transformers.")

    chat = ChatTokenizer(tokenizer)
    window = getattr(config, "max_position_embeddings", None)
    checkpoint = Checkpoint(name, Origin(model=name, revision=None), Path(), (), Path(), None, immutable=False)
    network = _view_of(original)
    digest = fingerprint_in_memory(network.state_dict(), config)
    loaded = LoadedModel(checkpoint, network, digest, network.device, network.dtype, is_borrowed=True)
    prompter = with_reason(Prompter(chat, template, window, options.truncate, options.chunk), options.reason)
    return LocalBackend(choose_engine(config, lambda _: loaded, chat), prompter)


def _unwrapped(model: Any) -> PreTrainedModel:
    """Return the model inside the wrappers of torch.compile, DistributedDataParallel and PEFT."""
    modules: Iterable[nn.Module] = model.modules() if isinstance(model, nn.Module) else ()
    network = next((one for one in modules if isinstance(one, PreTrainedModel)), None)
    if network is None or network.get_output_embeddings() is None or network.config.is_encoder_decoder:
        raise ModelError(f"A {type(model).__name__} is not a causal language model of transformers.")
    if getattr(getattr(model, "active_peft_config", None), "is_prompt_learning", False):
        raise ModelError("An adapter that learns a prompt changes no weights, so it cannot be measured.")
    if any(weight.is_meta or hasattr(weight, "placements") or not weight.numel() for weight in network.parameters()):
        raise ModelError("The model's weights are sharded or offloaded. Save a checkpoint, and give its folder.")
    return network


def _view_of(network: PreTrainedModel) -> PreTrainedModel:
    """Return new modules and a new config over the same weights, so that nothing done to them reaches the original."""
    shared: dict[int, Any] = {id(buffer): buffer for buffer in network.buffers()}
    for weight in network.parameters():
        shared[id(weight)] = nn.Parameter(weight.detach(), False) if type(weight) is nn.Parameter else weight
    for module in network.modules():
        shared |= {id(getattr(module, name)): OrderedDict() for name in _HOOKS}
        shared |= {id(value): value for value in vars(module).values() if isinstance(value, torch.Tensor)}
    twin = copy.deepcopy(network, shared)
    twin.eval()
    return twin
