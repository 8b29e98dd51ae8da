"""A loaded model that is ready to answer: a back end, with a delta applied if there is one.

Every answer takes one path. A task's `Batch` builds an item's prompts, `run_pass` runs them and applies the delta's
read-out and guard, and the batch turns the result into `Outcomes`, and those into answers.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self, cast

import numpy as np
from numpy.typing import NDArray

from nasa.backends.base import Backend
from nasa.backends.exported import as_exported
from nasa.backends.passes import Pass, PassRequest, run_pass
from nasa.core.arrays import Bools, Floats, Ints
from nasa.core.errors import OptionError, PrecisionError
from nasa.core.files import Spool
from nasa.core.items import Item, Orders
from nasa.core.options import Chunk, OutOfDomain
from nasa.core.runs import Tick, silent
from nasa.core.template import Template
from nasa.core.text import option
from nasa.delta.file import Delta
from nasa.delta.manifest import Question, Shape
from nasa.prompting.prompts import Prompt, all_parts, truncation_warnings
from nasa.reports.answers import UNMEASURED, AnyAnswer
from nasa.reports.warnings import (
    EndpointUse,
    bound_warnings,
    delta_warnings,
    domain_warnings,
    endpoint_use,
    mass_warnings,
    unmeasured_warnings,
)
from nasa.stats.calibration import Calibration
from nasa.stats.consistency import NasTotals

_CHUNK, _MAX_PROMPTS = 512, 4096


class Encoded(NamedTuple):
    """An item with the prompts that it is asked through, and the class that reads their results."""

    item: Item
    prompts: tuple[Prompt, ...]
    batch: type["Batch"]

    @property
    def cut(self) -> int:
        return max(prompt.cut for prompt in self.prompts)


Encoder = Callable[[Backend, Sequence[Item], Orders], Iterator[Encoded]]


class Chunks:
    """Any number of items, tokenised once and kept in little memory. One that is too long is refused before any work.

    Unless they must stay `in_order`, items that begin alike go into one chunk, which computes their start once.
    """

    def __init__(
        self, encode: Encoder, backend: Backend, items: Sequence[Item], orders: Orders, *, in_order: bool = False
    ) -> None:
        self._encode = encode
        self.backend = backend
        self.items = items
        self.orders = orders
        self.cuts: list[int] = []
        rows = list(range(len(items)))
        if not in_order:
            rows.sort(key=lambda row: (items[row].context or "", items[row].question))
        self._spool = Spool(self._fill(rows))

    def _fill(self, rows: list[int]) -> Iterator[dict[int, Encoded]]:
        chunk: dict[int, Encoded] = {}
        size = 0
        for row, one in zip(
            rows, self._encode(self.backend, [self.items[row] for row in rows], self.orders), strict=True
        ):
            self.cuts.append(one.cut)
            chunk[row] = one
            size += len(all_parts(one.prompts))
            if len(chunk) == _CHUNK or size >= _MAX_PROMPTS or row == rows[-1]:
                yield chunk
                chunk = {}
                size = 0

    def like(self, items: Sequence[Item], backend: Backend | None = None) -> "Chunks":
        """Return other items, encoded in the same way."""
        return Chunks(self._encode, backend or self.backend, items, self.orders)

    @property
    def warnings(self) -> tuple[str, ...]:
        return truncation_warnings(self.cuts)

    def each(self, tick: Tick = silent) -> Iterator[tuple[list[int], list[Encoded], Tick]]:
        """Yield each chunk's rows, their prompts, and a tick for their run."""
        before = 0
        for chunk in self._spool:
            yield list(chunk), list(chunk.values()), part_of(tick, before, len(chunk), len(self.items))
            before += len(chunk)


def part_of(tick: Tick, before: int, count: int, total: int) -> Tick:
    """Return the tick of a run of `count` items, which follow `before` others among the `total` of `tick`."""
    return lambda done, steps: tick(before + done * count // max(steps, 1), total)


class Outcomes(NamedTuple):
    """What a model made of some items, once its calibration and its out-of-domain policy have been applied."""

    decisions: Any
    """The task's own arrays, among which is `decided`."""
    reasons: NDArray[Any]
    """The `AbstainReason` of each item, or None."""
    model_score: Floats
    """The model's own logit, or its score of each option. It is NaN where a read-out stopped the pass early."""
    label_mass: Floats
    flags: Bools
    by_base: Bools
    bounded: Bools
    """Whether an endpoint left a label word out."""
    is_open: Bools
    """Whether nothing tells the answer of an item that is `bounded`."""
    details: Any = ()
    """More arrays of the task's own."""
    nas: Floats = np.zeros(0)  # [items, layers, heads], within one chunk
    by_fallback: Bools = np.zeros(0, bool)
    """Whether the decision is a fallback's. It is empty unless the run asked for one."""

    @property
    def unmeasured(self) -> Bools:
        return np.array([reason in UNMEASURED for reason in self.reasons], bool)


def join(parts: Sequence[tuple[Sequence[int] | Ints, Any]]) -> Any:
    """Join arrays, or named tuples of them, in the order of the rows that each part comes with."""
    rows, values = zip(*parts, strict=True)
    order = np.concatenate(rows).argsort()

    def joined(*pieces: Any) -> Any:
        first = pieces[0]
        if not len(first):
            return first
        return type(first)(*map(joined, *pieces)) if isinstance(first, tuple) else np.concatenate(pieces)[order]

    return joined(*values)


def take(values: Any, rows: Sequence[int]) -> Any:
    """Return some rows of an array, or of a named tuple of them."""
    if not len(values):
        return values
    return type(values)(*(take(part, rows) for part in values)) if isinstance(values, tuple) else values[rows]


@dataclass
class Batch(ABC):
    """Items of one type for one model: what they need from a pass, and the answers that follow from it.

    With `full`, the model's own scores are wanted even where a read-out does without them. `width` is the number of
    options that arrays are padded to.
    """

    model: "Predictor"
    encoded: Sequence[Encoded]
    full: bool
    width: int

    @classmethod
    @abstractmethod
    def encode(cls, backend: Backend, items: Sequence[Item], orders: Orders) -> Iterator[Encoded]: ...

    @abstractmethod
    def prompts(self) -> Sequence[Prompt]:
        """Return the prompts that the pass must run."""

    @abstractmethod
    def outcomes(self, done: Pass) -> Outcomes: ...

    @abstractmethod
    def answer(self, outcomes: Outcomes, row: int, **shared: Any) -> AnyAnswer:
        """Return one item's answer. `shared` has the fields that every type of answer has."""

    @abstractmethod
    def take_over(self, decisions: Any, row: int, answer: Any) -> None:
        """Write another model's answer to an item into the task's own arrays."""

    def unlike(self) -> Bools:
        """Return the items that lack something which all of the delta's training rows had."""
        return self.model.shape.flags(self.model.backend.template.values(one.item) for one in self.encoded)

    def reasons(self, decided: Bools, unmeasured: Bools, flags: Bools, unsettled: Bools) -> NDArray[Any]:
        """Return the first cause that holds for each abstention. One that has none is due to a threshold."""
        causes = [decided, unmeasured, flags & (self.model.policy != "answer"), unsettled, ~decided]
        names = np.array(
            [None, "no_label_word", "out_of_domain", "bounded", "error_budget" if self.model.has_budget else "unsure"]
        )
        return np.asarray(names[np.argmax(causes, axis=0)])


class FallbackModel(Protocol):
    """A fallback, which answers what a model abstains on."""

    name: str
    identity: object
    """What shapes its answers, or None if only its server knows."""

    @property
    def has_probabilities(self) -> bool: ...

    @property
    def warnings(self) -> Sequence[str]: ...

    def require_fit(self, first: "Predictor") -> None: ...

    def answers(self, items: Sequence[Item], *, measuring: bool) -> Sequence[AnyAnswer | None]:
        """Return None for an item that it abstains on too. If it is down, that is an error only when `measuring`."""


class Predictor:
    def __init__(self, base: Backend, delta: Delta | None = None, fallback: FallbackModel | None = None) -> None:
        self.base = base
        self.fallback = fallback
        self.whole_delta = delta
        self.delta_id = delta.id if delta else None
        self.backend = base.with_delta(delta) if delta else base
        """The base under the delta's template, with the delta's tensors."""
        self.delta = delta = as_exported(delta) if delta and self.backend.is_export else delta
        """What is applied here. An export's weights hold the rest of `whole_delta`."""
        self.untuned = self.backend.with_tensors({})
        """The base under the delta's template, without its tensors."""
        self.readout = delta.readout if delta else None
        self.is_tuned = bool(delta and delta.tensors)
        self.calibration = delta.manifest.calibration if delta else Calibration()
        self.policy: OutOfDomain = delta.manifest.out_of_domain if delta else "answer"
        self.question = delta.manifest.question if delta else Question()
        self.shape = (delta and delta.manifest.shape) or Shape()
        self.has_budget = bool((self.question.fit or self).calibration.budget)
        self.warnings = tuple(delta_warnings(delta.manifest)) if delta else ()
        if fallback:
            fallback.require_fit(self)

    def answer(self, encoded: Sequence[Encoded], tick: Tick = silent) -> list[AnyAnswer]:
        answers = Answerer.of(self)([(self, one) for one in encoded], tick)
        if self.fallback and (rows := abstentions(answers)):
            return taken_over(
                answers, rows, self.fallback.answers([encoded[row].item for row in rows], measuring=False)
            )
        return answers

    def answer_all(self, chunks: Chunks, tick: Tick) -> list[AnyAnswer]:
        by_row: dict[int, AnyAnswer] = {}
        for rows, encoded, chunk_tick in chunks.each(tick):
            by_row.update(zip(rows, self.answer(encoded, chunk_tick), strict=True))
        return [by_row[row] for row in range(len(by_row))]

    def run(
        self, chunks: Chunks, tick: Tick, *, full: bool = False, nas: NasTotals | None = None, fall_back: bool = False
    ) -> Outcomes:
        """Return the outcomes of items of one type. Their NAS is measured if there are totals to add it to."""
        width = max(len(item.options) for item in chunks.items)
        parts = []
        for rows, encoded, chunk_tick in chunks.each(tick):
            for own, batch, outcomes in _run([(self, one) for one in encoded], chunk_tick, full, bool(nas), width):
                outcomes = self._fall_back(batch, outcomes) if fall_back else outcomes
                parts.append(([rows[row] for row in own], outcomes._replace(nas=np.zeros(0))))
                if nas:
                    nas.add(rows, outcomes.nas)
        return cast(Outcomes, join(parts))

    def _fall_back(self, batch: Batch, outcomes: Outcomes) -> Outcomes:
        taken = np.zeros(len(batch.encoded), bool)
        if self.fallback and (rows := np.flatnonzero(~outcomes.decisions.decided).tolist()):
            answers = self.fallback.answers([batch.encoded[row].item for row in rows], measuring=True)
            for row, answer in zip(rows, answers, strict=True):
                if answer:
                    batch.take_over(outcomes.decisions, row, answer)
                    taken[row] = True
        outcomes.reasons[taken] = None
        return outcomes._replace(by_fallback=taken, bounded=outcomes.bounded & ~taken)

    @property
    def has_probabilities(self) -> bool:
        """Whether every answer so far came with one. A fallback on a server is known only once it has been asked."""
        return self.backend.has_probabilities and (not self.fallback or self.fallback.has_probabilities)

    @property
    def identity(self) -> tuple[object, ...]:
        """What shapes its own answers to given prompts."""
        return self.backend.origin.fingerprint, self.backend.dtype, self.delta_id, self.backend.reason

    def is_fitted_to(self, item: Item) -> bool:
        return not self.delta or (item.type == self.question.type and self.question.values in ((), item.options))

    def handed_over(self, outcomes: Outcomes) -> Outcomes:
        """Flag the base's outcomes for questions that the delta is not for, and hold them back unless it may answer."""
        outcomes.flags[:] = True
        if self.policy != "base" or self.has_budget:  # no error budget covers such answers
            outcomes.decisions.decided[:] = False
            outcomes.reasons[:] = "other_question"
        return outcomes

    def shown_flags(self, outcomes: Outcomes) -> Bools | None:
        """Return the flags, or None where there is no guard and nothing else flagged an item."""
        return outcomes.flags if (self.delta and self.delta.guard) or outcomes.flags.any() else None

    def orders(self, requested: Orders | None) -> Orders:
        fit = self.question.fit
        if fit and self.has_budget and requested not in (None, fit.orders):
            raise OptionError(
                f"The delta's error budget was set with the orders {fit.orders}, and does not hold with {requested}. "
                f"Leave {option('orders')} out."
            )
        return requested or (fit.orders if fit else "both")

    def require_precision(self) -> None:
        """Refuse a precision that moves scores across an error budget's thresholds, or shifts them all as int8 does."""
        running = self.backend.dtype
        if self.delta is None or (fitted := self.delta.manifest.dtype) == running:
            return
        if self.has_budget and self.backend.is_export:
            raise PrecisionError(
                f"The error budget of {self.delta.id} was set in {fitted}, and {self.backend.name} answers too "
                "differently for it to hold. Set the budget in float32, and export and serve the delta in float32."
            )
        if self.has_budget:
            raise PrecisionError(
                f"The error budget of {self.delta.id} was set in {fitted}, and does not hold in {running}. Run it with "
                f"{option('dtype', fitted)}, or set the budget again in {running} with `nasa align`."
            )
        if "int8" in (fitted, running):
            raise PrecisionError(
                f"{self.delta.id} was calibrated in {fitted}, and {running} shifts every score. Run it with "
                f"{option('dtype', fitted)}, or recentre it or fit it again in {running} with `nasa align`."
            )

    def answer_warnings(self, given: Collection[AnyAnswer]) -> tuple[str, ...]:
        """Return the delta's own warnings, and those that these answers call for."""
        reasons, refusals = causes_of(given)
        flags = np.array([bool(one.out_of_domain) and one.answered_by != "fallback" for one in given])
        asked = (one for one in given if one.abstain_reason != "other_question" and one.answered_by != "fallback")
        masses = np.array([one.label_mass for one in asked if one.answered_by == "base" or not self.readout], float)
        policy = "abstain" if "other_question" in reasons else self.policy
        uncalibrated = self.delta and not self.delta.manifest.chunk and any(getattr(one, "part", None) for one in given)
        whole_contexts = (
            "The delta was calibrated on whole contexts, so split ones are out of its domain. Align it with "
            f"{option('chunk')} on long items."
        )
        return (
            *self.warnings,
            *(self.fallback.warnings if self.fallback else ()),
            *domain_warnings(flags, policy, one_question=bool(self.shape.question)),
            *unmeasured_warnings(reasons, refusals),
            *mass_warnings(masses),
            *([whole_contexts] if uncalibrated else ()),
            *bound_warnings(self.endpoint_use(given), len(given)),
        )

    def endpoint_use(self, given: Collection[AnyAnswer]) -> EndpointUse | None:
        if self.base.origin.endpoint is None:
            return None
        bounded, is_open = np.array([(one.bounded, one.is_open) for one in given]).T
        return endpoint_use(self.backend, bounded, is_open)

    @property
    def notes(self) -> tuple[str, ...]:
        notes = []
        if self.backend.is_export:
            notes.append("The endpoint runs the delta's export, so no guard reads the heads for unusual items.")
        if tokens := self.backend.reason:
            notes.append(f"The model reasoned for up to {tokens:,} tokens before each answer.")
        if not self.has_probabilities:
            notes.append("The judge gives no probabilities, so the figures that need them are left out.")
        if self.delta and (fitted := self.delta.manifest.dtype) != self.backend.dtype:
            notes.append(f"The delta was calibrated in {fitted} and runs here in {self.backend.dtype}.")
        if self.fallback:
            uncovered = " The error budget does not cover its answers." * self.has_budget
            notes.append(f"Abstentions go to the fallback {self.fallback.name}.{uncovered}")
        return tuple(notes)


@dataclass(frozen=True)
class Answerer:
    """A function that answers several models' items in one pass. Models with equal answerers can share one."""

    weights: object
    template: Template
    reason: int | None

    @classmethod
    def of(cls, model: Predictor) -> Self:
        """Return a model's answerer. Read-outs and calibrations leave the weights alone, so they share their base's."""
        return cls(model if model.is_tuned else model.base, model.backend.template, model.backend.reason)

    def __call__(self, asked: Sequence[tuple[Predictor, Encoded]], tick: Tick = silent) -> list[AnyAnswer]:
        answers = {}
        for rows, batch, outcomes in _run(asked, tick):
            flags = batch.model.shown_flags(outcomes)
            for index, row in enumerate(rows):
                answers[row] = batch.answer(
                    outcomes,
                    index,
                    id=batch.encoded[index].item.id,
                    abstain_reason=outcomes.reasons[index],
                    label_mass=None if np.isnan(outcomes.label_mass[index]) else outcomes.label_mass[index],
                    out_of_domain=None if flags is None else bool(flags[index]),
                    answered_by="base" if outcomes.by_base[index] else "delta",
                    bounded=bool(outcomes.bounded[index]),
                )
        return [answers[row] for row in range(len(asked))]


def _run(
    asked: Sequence[tuple[Predictor, Encoded]], tick: Tick, full: bool = False, nas: bool = False, width: int = 0
) -> Iterator[tuple[list[int], Batch, Outcomes]]:
    """Make a batch of each model's items of each type, and run them together, so that a context is computed once.

    An item that its delta is not for goes to the base, which takes a second pass if the delta has tuned heads.
    """
    groups = defaultdict(list)
    for row, (model, one) in enumerate(asked):
        groups[model, one.batch, model.is_fitted_to(one.item)].append(row)

    by_weights = defaultdict(list)
    for (model, kind, is_own), rows in groups.items():
        batch = kind(model if is_own else Predictor(model.untuned), [asked[row][1] for row in rows], full or nas, width)
        by_weights[batch.model.is_tuned].append((model, rows, batch))

    for group in by_weights.values():
        requests = [PassRequest(batch.model.delta, batch.prompts(), batch.full) for _, _, batch in group]
        passes = run_pass(group[0][2].model.backend, requests, nas=nas, tick=tick)
        for (model, rows, batch), done in zip(group, passes, strict=True):
            outcomes = batch.outcomes(done)
            yield rows, batch, outcomes if batch.model is model else model.handed_over(outcomes)


def abstentions(answers: Sequence[AnyAnswer]) -> list[int]:
    return [row for row, answer in enumerate(answers) if answer.outcome == "abstain"]


def taken_over(
    answers: Sequence[AnyAnswer], rows: Sequence[int], second: Sequence[AnyAnswer | None]
) -> list[AnyAnswer]:
    """Put a fallback's answers to some rows in place of the first model's, whose guard's flags they keep."""
    result = list(answers)
    for row, answer in zip(rows, second, strict=True):
        if answer and answer.outcome != "abstain":
            result[row] = answer.model_copy(
                update={"answered_by": "fallback", "out_of_domain": result[row].out_of_domain}
            )
    return result


def causes_of(given: Iterable[AnyAnswer]) -> tuple[list[str | None], list[str | None]]:
    """Return each answer's reason for abstaining, and the words of a server that refused it."""
    pairs = [(answer.abstain_reason, getattr(answer, "refusal", None)) for answer in given]
    return [reason for reason, _ in pairs], [text for _, text in pairs]


def require_as_calibrated(delta: Delta | None, chunk: Chunk | None, reason: int | None) -> None:
    """Refuse a way of asking that would give other logits than those which a delta was calibrated on."""
    if chunk and delta and delta.manifest.chunk not in (None, chunk):
        raise OptionError(f"The delta was calibrated with chunk {delta.manifest.chunk}, so it cannot run with {chunk}.")
    if reason and delta and (own := delta.manifest.reason) != reason:
        raise OptionError(
            f"The delta was calibrated with {f'{own} tokens of' if own else 'no'} reasoning, and does not hold with "
            f"{option('reason', reason)}. Leave that out, or align with it."
        )
