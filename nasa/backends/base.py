"""The interface of a back end: the thing that runs a model on prompts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Literal, Self

import numpy as np

from nasa.core.arrays import Bools, Floats, Ints, Texts
from nasa.core.errors import DeltaError, OptionError, PromptError
from nasa.core.items import Item
from nasa.core.options import Chunk
from nasa.core.runs import Tick, silent
from nasa.core.template import Template
from nasa.delta.file import Delta, Tensors
from nasa.delta.manifest import Base
from nasa.prompting.prompts import Examples, Prompt

MIN_LABEL_MASS = 1e-3
"""Below this, a base is about to say something else, and the ratio of its two label words is noise. A delta's scores
are exempt, since they were tested against labels."""
Failure = Literal["no_answer", "refused"]
HeadReceiver = Callable[[list[int], Floats], None]
"""Takes the numbers of some prompts, and their heads' outputs at the last token, as [prompts, layers, width]."""


class Capability(Enum):
    """What a back end may offer beyond the label probabilities. Each value completes "The model cannot ..."."""

    NAS = "show its attention scores (NAS)"
    HEAD_OUTPUTS = "show its attention heads' outputs"
    GENERATION = "generate text"
    GRADIENTS = "be tuned"
    EXPORT = "be exported"


@dataclass(frozen=True)
class Predictions:
    """A model's outputs for some prompts, in the prompts' order."""

    logit: Floats  # [prompts]: log P(Yes) - log P(No)
    label_mass: Floats  # [prompts]: P(Yes) + P(No)
    nas: Floats = field(default_factory=lambda: np.zeros((0, 0, 0)))  # [prompts, layers, heads], empty unless asked for
    log_probs: Floats = field(default_factory=lambda: np.zeros((0, 0)))  # [prompts, labels], padded with -inf
    """Each label's log-probability. It is empty unless some prompt has `spellings`."""
    bounded: Bools = field(default_factory=lambda: np.zeros(0, bool))  # [prompts], empty for local weights
    """Whether a server left a label out, whose log-probability is then an upper bound. The true logit lies further from
    zero than `logit`, and anywhere if that is zero."""
    failures: Texts = field(default_factory=lambda: np.zeros(0, object))  # [prompts], or empty if none can fail
    """The `Failure` of each prompt that got no answer, and None for the others. Its logit and label mass are zero."""
    texts: Texts = field(default_factory=lambda: np.zeros(0, object))  # [prompts], or empty
    """The model's reasoning, or the words with which a server refused the prompt."""
    generated: Ints = field(default_factory=lambda: np.zeros(0, int))  # [prompts], or empty: the tokens of reasoning

    @property
    def failed(self) -> Bools:
        return self.failures.astype(bool) if self.failures.size else np.zeros(len(self.logit), bool)

    def arrays(self) -> dict[str, Any]:
        """Return the parts that are not empty, by name."""
        return {name: part for name, part in vars(self).items() if part.size}

    def take(self, rows: Ints) -> "Predictions":
        return Predictions(**{name: part[rows] if part.size else part for name, part in vars(self).items()})

    @property
    def item_nas(self) -> Floats:  # [prompts]
        return np.asarray(self.nas.sum(axis=(1, 2), dtype=np.float64))

    @property
    def head_nas(self) -> Floats:  # [layers, heads]
        return np.asarray(self.nas.mean(axis=0, dtype=np.float64))


class Backend(ABC):
    """A model with one template. A back end is immutable: each `with_` method returns a new one on the same model."""

    name: str
    origin: Base
    """The source of the model and its fingerprint, as a delta records them."""
    dtype: str
    template: Template
    capabilities: frozenset[Capability] = frozenset()
    unavailable: Mapping[Capability, str] = {}
    """Why the back end lacks a capability, as a sentence, where there is more to say than that it has no weights."""
    chunk: Chunk | None = None
    """How the answers to the parts of a long context are combined. Without it, such a context is not split."""
    truncate: bool = False
    """Whether the end is cut off a context that does not fit the window."""
    reason: int | None = None
    """The most tokens that the model may reason for before its answer is read."""
    has_probabilities: bool = True
    """If false, a logit is 1 for Yes and -1 for No, and its size means nothing."""
    layer_count: int = 0
    """The model's depth, for a back end that shows its heads' outputs."""
    head_size: int = 0
    """The number of each layer's outputs that belong to one head."""
    shares_prefixes: bool = False
    """Whether a prompt that is the start of another one adds no work to a pass."""
    is_export: bool = False
    """Whether the model is a delta's export, whose weights hold what `as_exported` leaves out."""
    is_folded: bool = False
    """Whether that delta has a read-out. One prompt then gives every answer's `log_probs`."""

    @abstractmethod
    def encode(self, items: Sequence[Item]) -> list[Prompt]:
        """Build each item's prompt. Raise a `PromptError` for one that the model cannot take."""

    @abstractmethod
    def predict(self, prompts: Sequence[Prompt], *, nas: bool = False, tick: Tick = silent) -> Predictions:
        """Run the model. `nas` is set only for a back end with that capability.

        A prompt that has parts gets the outputs of the part that settles its answer.
        """

    @abstractmethod
    def with_template(self, template: Template) -> Self: ...

    def encode_lazily(self, items: Sequence[Item]) -> Iterator[Prompt]:
        """Yield the prompts of `encode` one at a time, for a caller that may stop early or keeps none of them."""
        for item in items:
            yield from self.encode([item])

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
        """Run the model, and hand the heads' outputs in `layers` to `receive`, a batch at a time.

        With `stop_early` no later layer is run, and the predictions are NaN. It needs `HEAD_OUTPUTS`. Of a prompt that
        has parts, only the first is run.
        """
        raise NotImplementedError

    def with_words(self, words: Sequence[str]) -> Self:
        """Return the same model, scoring these replies in place of the label words. They fill `log_probs`."""
        raise PromptError(f"The back end of {self.name} can score only its template's two label words.")

    def with_chunk(self, chunk: Chunk) -> Self:
        raise OptionError(
            f"The back end of {self.name} does not know its context window, so it cannot split a context."
        )

    def with_reason(self, tokens: int | None) -> "Backend":
        if tokens:
            raise OptionError(f"The back end of {self.name} cannot reason.")
        return self

    def with_tensors(self, tensors: Tensors, id_: str | None = None) -> Self:
        """Add tensors to some heads' weights, in place of any earlier ones. `id_` names their values, for caches."""
        if tensors:
            raise DeltaError(f"The delta changes attention heads, and the back end of {self.name} cannot apply that.")
        return self

    def with_delta(self, delta: Delta) -> "Backend":
        """Apply a delta's template and tensors, after checking that it was fitted on this model."""
        base = delta.manifest.base
        require_endpoint(base, self.origin.endpoint is not None)
        if base.fingerprint != self.origin.fingerprint:
            changed = " Its weights have changed since." if base.model == self.origin.model else ""
            raise DeltaError(
                f"The delta {delta.id} belongs to {base.model} (fingerprint {base.fingerprint}), "
                f"not to {self.name} (fingerprint {self.origin.fingerprint}).{changed} Align this model itself."
            )
        applied = self.with_reason(delta.manifest.reason)
        if info := delta.manifest.readout or delta.manifest.guard:
            applied.require({Capability.HEAD_OUTPUTS})
            if info.last_layer >= self.layer_count:
                raise DeltaError(
                    f"The delta {delta.id} reads layer {info.last_layer}, which {self.name} does not have."
                )
        applied = applied.with_template(delta.manifest.template).with_tensors(delta.tensors, delta.id)
        return applied.with_chunk(delta.manifest.chunk) if delta.manifest.chunk else applied

    def require(self, needs: Collection[Capability]) -> None:
        """Refuse work that needs a capability which this back end lacks."""
        check_dtype(self.dtype, needs)
        if message := self.lacks(needs):
            raise OptionError(message)

    def lacks(self, needs: Collection[Capability]) -> str | None:
        """Say which of the capabilities this back end lacks, and why. Return None if it has them all."""
        if not (missing := [need for need in Capability if need in needs and need not in self.capabilities]):
            return None
        what = f"{self.name} cannot {' or '.join(need.value for need in missing)}"
        reasons = dict.fromkeys(self.unavailable[need] for need in missing if need in self.unavailable)
        return f"{what}. {' '.join(reasons)}" if reasons else f"On its back end, {what}. Load its weights instead."

    def warm_up(self) -> None:  # noqa: B027
        """Do any slow set-up now, so that a server's first request does not wait for it."""

    def examples(self, items: Sequence[Item]) -> Examples:
        return Examples(items, self.encode(items))


WHILE_REASONING = "It reasons before it answers, and the heads are read only in a prompt that is answered at once."


def require_endpoint(base: Base, has_endpoint: bool) -> None:
    """Refuse to load weights for a model that is known only through an endpoint."""
    if base.endpoint and not has_endpoint:
        raise DeltaError(
            f"{base.model} and its deltas are known only through an endpoint. Give --endpoint, or on a service name "
            "the model in NASA_ENDPOINTS."
        )


def check_dtype(dtype: str, needs: Collection[Capability]) -> None:
    """Refuse work that a precision rules out. This can be checked before the model is loaded."""
    for need in (Capability.GRADIENTS, Capability.EXPORT):
        if dtype == "int8" and need in needs:
            advice = "Leave the dtype out here. To serve a tuned delta in int8, recentre it there afterwards."
            raise OptionError(f"A model in int8 cannot {need.value}. {advice}")
