"""The endpoint back end, and connecting to one: finding the tokenizer and choosing the API."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

import numpy as np

from nasa.backends.base import Backend, Capability, Predictions
from nasa.backends.endpoint.cache import digest
from nasa.backends.endpoint.connection import NO_LOGPROBS, Connection, Refusal, read_settings
from nasa.backends.endpoint.dialect import Dialect
from nasa.backends.endpoint.prompts import (
    NEEDS_TOKENS,
    AnyPrompter,
    ChatPrompter,
    FoldPrompter,
    Labels,
    TextLabels,
)
from nasa.backends.endpoint.remote import RemoteModel
from nasa.backends.exported import PROBE_ITEMS
from nasa.checkpoints.checkpoint import NameCheck, open_tokenizer, read_json
from nasa.checkpoints.locations import Location, canonical_name
from nasa.core.errors import ChangedModelError, DeltaError, EndpointError, ModelError, OptionError, PromptError
from nasa.core.items import Item
from nasa.core.options import Chunk, LoadOptions
from nasa.core.replies import STEP_BY_STEP
from nasa.core.runs import Tick, silent
from nasa.core.template import Template
from nasa.core.text import option, printable
from nasa.delta.file import Delta
from nasa.delta.manifest import ENDPOINT_FINGERPRINT, Base, Origin
from nasa.prompting.chat import ChatTokenizer
from nasa.prompting.prompter import Prompter
from nasa.prompting.prompts import Prompt, all_parts, deciding_parts

_LEAST_LOGIT = 1e-3
"""The bound on the logit of an answer that was spoken with no log-probabilities, by a model that mostly gives them."""
_SGLANG_RESERVE = 7
_REASON = "It runs behind an endpoint, which shows only log-probabilities."


def refuse_needs(name: str, needs: Collection[Capability]) -> None:
    """Refuse work that takes more than log-probabilities. No request has to be sent to know that."""
    if needs:
        raise OptionError(
            f"{name} cannot {' or '.join(need.value for need in Capability if need in needs)}. {_REASON} There it can "
            "be scored, gated, and aligned with --method calibrate or --method auto. All else needs its weights."
        )


class EndpointBackend(Backend):
    dtype = "unknown precision"
    unavailable = dict.fromkeys(Capability, _REASON)
    _delta: Delta | None = None
    _reasoning: Dialect | None = None
    _unreasoning: "EndpointBackend | None" = None

    def __init__(
        self, connection: Connection, prompter: AnyPrompter, tokenizer: str | None = None, *, by_text: bool = False
    ) -> None:
        """With `by_text` the server has no log-probabilities, and the answer is read from the reply's words."""
        self._connection = connection
        self.has_probabilities = not by_text
        try:  # the fixed items' prompts are the same under every template, so that any delta can be checked
            plain = prompter.with_template(Template())
        except PromptError:  # the model's chat template takes only conversations of its own
            plain = prompter.with_template(Template(chat_template=False))
        self._remote = RemoteModel(connection, list(plain.build_all(PROBE_ITEMS)), by_text=by_text)
        self.name = connection.name
        # Weights that cannot be seen have no fingerprint. This one names the model, and its answers vouch for it.
        fingerprint = ENDPOINT_FINGERPRINT + digest(self.name)
        self.origin = Base(
            model=self.name, revision=None, tokenizer=tokenizer, fingerprint=fingerprint, endpoint=self._remote.record
        )
        self._use(prompter)

    def encode(self, items: Sequence[Item]) -> list[Prompt]:
        return list(self.encode_lazily(items))

    def encode_lazily(self, items: Sequence[Item]) -> Iterator[Prompt]:
        return self._prompter.build_all(items)

    def predict(self, prompts: Sequence[Prompt], *, nas: bool = False, tick: Tick = silent) -> Predictions:
        dialect = self._reasoning or self._remote.dialect
        dialect = replace(dialect, words=self._labels.words) if dialect.words else dialect
        replies = self._remote.ask(all_parts(prompts), tick, dialect)
        self._require_unchanged()
        if not self.is_folded and (probes := self._remote.probe()) and all(one.is_of_a_fold for one in probes):
            raise OptionError(f"{self.name} is the export of a read-out. Name the delta that it came from too.")

        log_probs, listed = self._labels.log_probs(replies)
        logit = log_probs[:, 0] - log_probs[:, 1]
        mass = np.exp(log_probs).sum(axis=1, where=listed).clip(max=1)
        is_spoken = np.array([reply.is_spoken for reply in replies], bool)
        logit[is_spoken] = np.sign(logit[is_spoken]) * (_LEAST_LOGIT if self.has_probabilities else 1)
        mass[is_spoken] = np.nan
        parts = Predictions(
            logit,
            mass,
            log_probs=log_probs,
            bounded=np.asarray(~listed.all(axis=1) & self.has_probabilities),
            failures=np.array([reply.failure for reply in replies], object),
            texts=np.array([one.text if self.reason or one.failure == "refused" else None for one in replies], object),
            generated=np.array([reply.generated * bool(self.reason) for reply in replies], int),
        )
        return parts.take(deciding_parts(prompts, np.where(parts.failed, np.nan, logit))[0])

    def with_reason(self, tokens: int | None) -> Backend:
        """Reasoning takes chat messages, so that the server applies its own thinking mode."""
        if tokens == self.reason:
            return self
        plain = (self._unreasoning or self).with_template(self.template)
        if not tokens:
            return plain
        if self.is_export or self.truncate or self.chunk:
            raise OptionError("Through an endpoint, a model that reasons takes each context whole, and is no export.")
        try:
            other = copy(plain if plain._remote.record.api == "chat" else plain._through_chat)
            dialect = other._remote.reasoning_dialect(tokens)
        except Refusal as refusal:
            raise EndpointError(f"{self._connection.subject} cannot reason: in chat it {refusal}.") from None
        other._unreasoning = plain
        other._reasoning = dialect
        other.reason = tokens
        other.has_probabilities = bool(dialect.top)
        return other._use(ChatPrompter(self.template, STEP_BY_STEP * dialect.reasons_aloud))

    @cached_property
    def _through_chat(self) -> "EndpointBackend":
        return EndpointBackend(self._connection, ChatPrompter(self.template))

    def with_template(self, template: Template) -> Self:
        return self if template == self.template else copy(self)._use(self._prompter.with_template(template))

    def with_chunk(self, chunk: Chunk) -> Self:
        return copy(self)._use(self._prompter.with_chunk(chunk))

    def with_words(self, words: Sequence[str]) -> Self:
        other = copy(self)
        other._labels = self._labels_of(words)
        return other

    def with_delta(self, delta: Delta) -> Backend:
        base = delta.manifest.base
        api = self._remote.record.api
        if base.endpoint is None:
            from nasa.backends.endpoint.export import ExportBackend

            return ExportBackend(self._unreasoning or self, delta)
        if delta.manifest.reason != self.reason:
            return self.with_reason(delta.manifest.reason).with_delta(delta)
        if base.endpoint.api != api:
            advice = NEEDS_TOKENS if api == "chat" else "Set NASA_ENDPOINT_API=chat."
            raise DeltaError(
                f"The delta {delta.id} was fitted through the {base.endpoint.api} API, and {self.name} is asked "
                f"through {api} here, which gives other logits. {advice}"
            )

        applied = copy(cast(Self, super().with_delta(delta)))
        applied._delta = delta
        if self._remote.moved_from(base.endpoint):  # a delta that fits is loaded without a request
            applied._require_unchanged()
        return applied

    def require(self, needs: Collection[Capability]) -> None:
        refuse_needs(self.name, needs)

    def warm_up(self) -> None:
        self._connection.fails_fast = True

    def _use(self, prompter: AnyPrompter) -> Self:
        self._prompter = prompter
        self.template = prompter.template
        self.chunk = prompter.chunk
        self.truncate = prompter.truncate
        self._labels = self._labels_of(self.template.label_words)
        return self

    def _labels_of(self, words: Sequence[str]) -> Labels:
        return Labels.by_tokens(words, self._prompter) if isinstance(self._prompter, Prompter) else TextLabels(words)

    def _require_unchanged(self) -> None:
        if not (self._delta and (record := self._delta.manifest.base.endpoint)):
            return
        self._remote.probe()
        if moved := self._remote.moved_from(record):
            raise ChangedModelError(
                f"The model behind {self.name} has changed since the delta {self._delta.id} was fitted: its answers to "
                f"{len(record.answers)} fixed items moved by {moved:.2f} in log-odds. Align it again."
            )


class ServedTokenizer(NamedTuple):
    name: str
    """Its hub id with the commit, or its folder."""
    chat: ChatTokenizer
    window: int | None


def connect(name: str, template: Template, options: LoadOptions, origin: Origin | None, allow: NameCheck) -> Backend:
    """Connect to the model that `options.endpoint` serves as `name`. A delta's `origin` sets API and tokenizer."""
    return _connect(name, template, options, origin, allow).with_reason(options.reason)


def _connect(
    name: str, template: Template, options: LoadOptions, origin: Origin | None, allow: NameCheck
) -> EndpointBackend:
    assert options.endpoint
    settings = read_settings()
    known = _known(name, origin)
    api = known.endpoint.api if known and known.endpoint else settings.api
    if options.truncate or options.chunk:
        if api == "chat":
            raise OptionError(f"A long context cannot be cut or split through chat messages. {NEEDS_TOKENS}")
        api = "completions"
    tokenizer = None if api == "chat" else _find_tokenizer(name, options, known, allow, required=api == "completions")

    connection = Connection(options.endpoint, name, settings)
    listed = connection.models()
    refusals = ""
    if tokenizer and not tokenizer.chat.is_of_a_fold:
        window = _window(tokenizer, listed.get(name, {}))
        prompter = Prompter(tokenizer.chat, template, window, options.truncate, options.chunk)
        try:
            return EndpointBackend(connection, prompter, tokenizer.name)
        except Refusal as refusal:
            refusals += f"At /completions it {refusal}. "
    if api != "completions":
        try:
            return EndpointBackend(connection, ChatPrompter(template))
        except Refusal as refusal:
            refusals += f"At /chat/completions it {refusal}. "
        if NO_LOGPROBS in refusals:  # a fold gives plain messages an empty reply, for which Ollama lists no tokens
            with suppress(Refusal):
                return EndpointBackend(connection, FoldPrompter(template))
        if not known and re.search("(?i)log[-_]?prob", refusals):
            try:
                return EndpointBackend(connection, ChatPrompter(template), by_text=True)
            except Refusal as refusal:
                refusals += f"Asked for text alone, it {refusal}. "

    if listed and name not in listed:
        refusals += f"Its models are {printable(', '.join(list(listed)[:10]))[:400]}. "
    raise EndpointError(
        f"{connection.subject} gives no log-probabilities. {refusals}Check the model's name, that the URL ends in /v1, "
        "and that the server and the model support logprobs."
    )


def find_prompter(
    name: str, template: Template, options: LoadOptions, origin: Origin | None, allow: NameCheck
) -> Prompter:
    """Return what builds the prompts for /completions. It sends no request to the endpoint."""
    tokenizer = _find_tokenizer(name, options, _known(name, origin), allow, required=True)
    assert tokenizer
    return Prompter(tokenizer.chat, template, tokenizer.window, options.truncate, options.chunk)


def _known(name: str, origin: Origin | None) -> Base | None:
    return origin if isinstance(origin, Base) and origin.endpoint and origin.model == name else None


def _find_tokenizer(
    name: str, options: LoadOptions, known: Base | None, allow: NameCheck, required: bool
) -> ServedTokenizer | None:
    """Load the tokenizer that is named, or else the served name's own, if that is a folder or a hub id."""
    if named := options.tokenizer or (known and known.tokenizer):
        if options.tokenizer or named.partition("@")[0] != canonical_name(name):
            allow(named)
        return _load_tokenizer(named)
    if "/" in name or Path(canonical_name(name)).is_absolute():
        with suppress(ModelError):
            return _load_tokenizer(name)
    if required:
        raise OptionError(f"This needs the tokenizer of {name}. Give {option('tokenizer')} its hub id or folder.")
    return None


def _load_tokenizer(name: str) -> ServedTokenizer:
    """Read the tokenizer of a hub id or folder. Only small files are fetched."""
    location = Location(name)
    if not location.has_any("tokenizer.json"):
        raise ModelError(
            f"{location.name} has no tokenizer.json. Give {option('tokenizer')} a hub id or folder that has one."
        )
    from transformers import PreTrainedTokenizerFast

    config = read_json(location.folder / "config.json") if location.has_any("config.json") else {}
    config = config.get("text_config") or config
    try:
        tokenizer = open_tokenizer(PreTrainedTokenizerFast, location.folder, str(config.get("model_type")))
    except Exception as error:  # the tokenizers library raises plain exceptions
        raise ModelError(f"Cannot load the tokenizer of {location.name}: {error}") from error
    return ServedTokenizer(location.pinned_name, ChatTokenizer(tokenizer), config.get("max_position_embeddings"))


def _window(tokenizer: ServedTokenizer, listing: Mapping[str, Any]) -> int | None:
    """Return the longest prompt that leaves room for one token. vLLM, SGLang and llama.cpp list their own limit."""
    meta = listing.get("meta")
    limits = (listing.get("max_model_len"), isinstance(meta, dict) and meta.get("n_ctx"), tokenizer.window)
    reserve = _SGLANG_RESERVE if listing.get("owned_by") == "sglang" else 1
    return next((limit - reserve for limit in limits if isinstance(limit, int) and limit > reserve), None)
