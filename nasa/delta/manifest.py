"""What a delta records beside its tensors. Every field here is part of the stored format."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, Self

import numpy as np
from pydantic import Field, JsonValue, model_validator

from nasa.core.arrays import Bools
from nasa.core.items import QUESTION_TYPES, Orders, TaskName
from nasa.core.options import Chunk, OutOfDomain, Reading
from nasa.core.template import Template
from nasa.core.values import FrozenModel, omitted
from nasa.data.mapping import format_columns, parse_columns
from nasa.stats.calibration import Calibration, ChoiceCalibration

_MAX_WORDS = 400
FORMAT_VERSION = 3
ENDPOINT_FINGERPRINT = "endpoint-"
"""How the fingerprint of a model behind an endpoint begins."""
EndpointApi = Literal["completions", "chat"]
ChosenBy = Literal["nas", "effect", "random"]


class Wording(FrozenModel):
    """A run of words, known only by its hash, since a delta holds its rows' text only on request."""

    words: int
    hash: str

    @classmethod
    def of(cls, words: Sequence[str]) -> Self:
        return cls(words=len(words), hash=_hash(words))

    def is_in(self, words: Sequence[str]) -> bool:
        return any(
            _hash(words[start : start + self.words]) == self.hash for start in range(len(words) - self.words + 1)
        )


class Shape(FrozenModel):
    """What all the training rows shared. The guard reads head outputs, and so misses a changed word or a lost field."""

    question: Wording | None = None
    """The question of all the rows, if they had one and the same."""
    filled: tuple[str, ...] = ()
    """The fields that were empty in no row."""

    @classmethod
    def of(cls, rows: Iterable[Mapping[str, str]]) -> Self:
        """Return the shape of some rows, each given as the texts that the template shows of it."""
        first, *others = rows
        words = _words(first.get("question", ""))
        is_fixed = 0 < len(words) <= _MAX_WORDS and all(_words(row["question"]) == words for row in others)
        filled = (name for name in first if all(row[name].strip() for row in (first, *others)))
        return cls(question=Wording.of(words) if is_fixed else None, filled=tuple(filled))

    def flags(self, rows: Iterable[Mapping[str, str]]) -> Bools:
        """Return the rows that leave a filled field empty, or do not hold the question. They may add to it."""
        return np.array([self._departs(row) for row in rows], bool)

    def _departs(self, row: Mapping[str, str]) -> bool:
        if any(name in row and not row[name].strip() for name in self.filled):
            return True
        return self.question is not None and "question" in row and not self.question.is_in(_words(row["question"]))


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def _hash(words: Sequence[str]) -> str:
    return hashlib.sha256(" ".join(words).encode()).hexdigest()[:16]


class Origin(FrozenModel):
    model: str
    """The model's hub id, folder or S3 prefix."""
    revision: str | None
    tokenizer: str | None = None
    """The tokenizer's hub id or folder, for a model that has no tokenizer of its own."""
    adapter_base: str | None = None
    """The base's hub id or folder, for a model that is a PEFT adapter."""


class ProbeAnswer(FrozenModel):
    """A served model's two likeliest first tokens for one fixed item, and the log-odds between them."""

    first: str
    second: str | None
    log_odds: float


class EndpointRecord(FrozenModel):
    api: EndpointApi
    answers: tuple[ProbeAnswer, ...]
    noise: float = Field(ge=0)
    """How far the log-odds moved, on average, when the server was asked the same items again."""


class Base(Origin):
    fingerprint: str
    """The fingerprint of the weights, which alone decides whether a delta fits a base. For a model behind an endpoint
    it stands only for the served name, and the answers in `endpoint` decide."""
    endpoint: EndpointRecord | None = omitted(None)


class TunedHead(FrozenModel):
    layer: int = Field(ge=0)
    head: int = Field(ge=0)
    chosen_by: ChosenBy
    nas: float
    """The head's mean NAS on the probing items, before tuning."""
    touches: tuple[int, ...]
    """Every head of the layer that reads the changed keys."""


class Training(FrozenModel):
    method: str
    options: dict[str, JsonValue]
    data: str
    data_hash: str
    train_rows: int
    validation_rows: int
    row_hashes: tuple[str, ...]
    """The group keys of the labelled rows that the delta was made from, so that an evaluation can leave them out."""


class Recipe(FrozenModel):
    """With the manifest's `template` and `chunk`, everything but the rows that is needed to fit the delta again."""

    options: dict[str, JsonValue]
    """The options of `align` that have a value, by name. `method` is the one that was asked for, such as `auto`."""
    columns: dict[str, str]
    """The column that each field was read from, whether it was named or detected."""
    truncate: bool


class Recentred(FrozenModel):
    parent: str | None
    """The delta whose offset was moved, or null for a base."""
    data: str
    data_hash: str
    items: int


class Change(FrozenModel):
    base: float
    aligned: float


class Harm(FrozenModel):
    questions: int
    accuracy: Change
    """The accuracy of greedy short answers."""
    lost: int
    gained: int
    """The number of questions that only the aligned model answers rightly. `lost` counts those of the base only."""
    answer_loss: Change
    """Cross-entropy of the right answers, each at its likeliest place in the reply, in nats for each token."""
    kl: float
    """The divergence from the base along the base's own free-form replies, in nats for each token."""
    backed_off: str | None = None
    """How the best checkpoint did too much harm, and what was kept in its place. It is null if the best one passed."""


class Band(FrozenModel):
    """The layers whose head outputs are read, counted from 0."""

    first_layer: int = Field(ge=0)
    last_layer: int = Field(ge=0)

    @property
    def layers(self) -> range:
        return range(self.first_layer, self.last_layer + 1)


class ReadoutInfo(Band):
    offsets: tuple[float, ...]
    """The constant term of each output."""
    logit_weight: float
    """The weight of the model's own logit in the score. If it is zero, a pass stops after `last_layer`."""
    strength: float
    """The ridge penalty that cross-validation chose."""
    at_turn_end: bool = omitted(False)
    """Whether it reads the token that ends the user's turn, and not the last one, which its guard always reads."""


class GuardInfo(Band):
    threshold: float
    """The distance from the nearest training domain past which an item is flagged."""


class ChoiceFit(FrozenModel):
    orders: Orders
    calibration: ChoiceCalibration
    base_calibration: ChoiceCalibration
    """The calibration of the base's own scores, which a read-out has to beat."""


class Question(FrozenModel):
    type: TaskName = "predicate"
    values: tuple[str, ...] = ()
    """The sorted choices, or the levels, that the delta was fitted to. There are none for a predicate, or where each
    row had its own."""
    descriptions: tuple[str, ...] = omitted(())
    """What the rows said each of the `values` means. An export's prompt holds them."""
    fit: ChoiceFit | None = omitted(None)
    """The calibrations of a choice or a score, which stand in place of the manifest's own."""

    @property
    def outputs(self) -> int:
        """The number of a read-out's outputs: one for each of fixed choices, and else one."""
        return len(self.values) if QUESTION_TYPES[self.type] == "choice" and self.values else 1

    @model_validator(mode="after")
    def _check(self) -> Self:
        form = QUESTION_TYPES[self.type]
        if (form == "predicate") != (self.fit is None):
            raise ValueError("a choice or a score, and only those, must have a fit")
        for one in (self.fit.calibration, self.fit.base_calibration) if self.fit else ():
            cutpoints, offsets = (len(self.values) - 1, 0) if form == "score" else (0, len(self.values))
            if (len(one.cutpoints), len(one.offsets)) != (max(cutpoints, 0), offsets):
                raise ValueError("its calibration does not fit its options")
            if list(one.cutpoints) != sorted(one.cutpoints):
                raise ValueError("its cutpoints are out of order")
        return self


class Rates(FrozenModel):
    """How a model answered some items. Each share is of all the items, and is null where it was not measured."""

    items: int
    yes: float | None
    abstained: float
    out_of_domain: float | None
    accuracy: float | None
    fallback: float | None = omitted(None)
    """The share that an alias's fallback answered. It is left out if that is none."""


class Manifest(FrozenModel):
    format_version: int = FORMAT_VERSION
    base: Base
    template: Template
    heads: tuple[TunedHead, ...]
    calibration: Calibration
    base_calibration: Calibration
    """The calibration of the untuned base: the threshold that tuning has to beat."""
    dtype: str
    """The precision that both calibrations were fitted in."""
    training: Training
    harm: Harm | None = None
    recentred: Recentred | None = None
    # Format 2 added the fields below. Their defaults give a format 1 file the meaning that it always had.
    question: Question = Question()
    readout: ReadoutInfo | None = None
    guard: GuardInfo | None = None
    out_of_domain: OutOfDomain = "answer"
    spread: float | None = None
    """The standard deviation of the calibrated log-odds on the rows that the calibration was fitted to."""
    chunk: Chunk | None = omitted(None)
    """How the parts of a long context were combined when the calibration was fitted."""
    at_fitting: Rates | None = omitted(None)
    """How it answered the items that it was tested on, with which its traffic is compared."""
    # Format 3 added the fields below.
    recipe: Recipe | None = omitted(None)
    shape: Shape | None = omitted(None)
    reason: int | None = omitted(None)
    """The most tokens that the model reasoned for before the logits that were calibrated."""
    unusable: bool = omitted(False)
    """Whether it could not be told from chance, and was written all the same."""
    probe_scores: tuple[tuple[float, ...], ...] = omitted(())
    """Its scores of some fixed items before calibration, by which a server that runs its export is known."""

    @property
    def at_turn_end(self) -> bool:
        return bool(self.readout and self.readout.at_turn_end)

    @property
    def reading(self) -> Reading | None:
        """How its rows were read, as far as their columns' names do not tell. It is None if they tell all."""
        if not self.recipe:
            return None
        options = {name: self.recipe.options.get(name) for name in ("labels", "choices", "rows")}
        typed = parse_columns(str(self.recipe.options.get("columns", "")), self.template.fields)
        found = {field: name for field, name in self.recipe.columns.items() if field != name or field in typed}
        options["columns"] = format_columns(typed | found) or None
        options["type"] = None if self.question.type == "predicate" else self.question.type
        return Reading.model_construct(**options) if any(options.values()) else None  # type: ignore[arg-type]
