"""The options of each workflow. Python keywords, command flags and job options are all made from these."""

import csv
import io
import os
import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, Self, TypeVar

from pydantic import Field, ValidationError, field_validator, model_validator

from nasa.core.errors import OptionError, explain
from nasa.core.items import Orders, TaskName
from nasa.core.text import PRINTABLE, option
from nasa.core.values import FrozenModel

Select = Literal["nas", "effect", "both", "random"]
Dtype = Literal["auto", "float32", "bfloat16", "float16", "int8"]
Chunk = Literal["any", "all"]
OutOfDomain = Literal["abstain", "answer", "uncalibrated", "base"]
TableFormat = Literal["csv", "tsv", "jsonl", "parquet"]
V = TypeVar("V", bound=FrozenModel)
_Count = Annotated[int | None, Field(ge=1)]
_Share = Annotated[float | None, Field(ge=0, le=1)]
ReasonTokens = Annotated[int | None, Field(ge=1, le=65_536)]
_ErrorBudget = Annotated[float | None, Field(ge=1e-6, lt=1)]
API_VERSION = r"(?:\?api-version=[\w.-]+)?"
"""The pattern of the one query that an endpoint's URL may have."""
_EXPERIMENTS = ("main", "confidence", "overlap", "causal", "ablations", "prompts", "ability", "other-biases")


class ModelOptions(FrozenModel):
    """The options of loading that a job may set too."""

    dtype: Dtype = "auto"
    """Precision of the arithmetic. auto is bfloat16 where the hardware has it, else float32. int8 is for serving on
    x86 CPUs."""
    device: str = Field("auto", pattern=r"^(auto|cpu|mps|cuda(:\d{1,3})?)$")
    """The device: cpu, cuda, cuda:N, mps, or auto for CUDA if present. A model too large for one card uses them all."""
    tokenizer: str | None = Field(None, pattern=PRINTABLE)
    """The hub id or folder of the tokenizer, for a checkpoint that has none or for a model behind an endpoint."""
    adapter_base: str | None = Field(None, pattern=PRINTABLE)
    """The base of a PEFT adapter, if it is not where the adapter says."""
    truncate: bool = False
    """Cut the end off a context that does not fit the model's window, and say so. By default it is refused."""
    chunk: Chunk | None = None
    """Split a context that does not fit the window into overlapping parts, and answer Yes if any part, or if all
    parts, say so. A delta that was fitted with it brings its own."""
    reason: ReasonTokens = None
    """Let the model reason for up to this many tokens, and then read its answer. A delta brings its own."""

    @model_validator(mode="after")
    def _check_long_contexts(self) -> Self:
        if self.truncate and self.chunk:
            raise ValueError("a long context is either cut (truncate) or split (chunk), not both")
        if self.reason and self.chunk:
            raise ValueError("a model that reasons takes a context whole, and not in chunks")
        return self


class LoadOptions(ModelOptions):
    endpoint: str | None = None
    """The base URL, ending in /v1, of an OpenAI-compatible server that runs the model. MODEL is then its name there,
    and the key is NASA_ENDPOINT_KEY."""

    @model_validator(mode="after")
    def _check_endpoint(self) -> Self:
        if self.endpoint is not None:
            check_endpoint_url(self.endpoint)
            if (self.dtype, self.device, self.adapter_base) != ("auto", "auto", None):
                raise ValueError("an endpoint runs the model its own way, so it takes no dtype, device or adapter_base")
        return self


def check_endpoint_url(url: str) -> None:
    """Raise a `ValueError`, which does not quote the URL, since a wrong one may hold a secret."""
    if not re.fullmatch(
        r"https?://([\w.-]+|\[[\da-fA-F:.]+\])(:\d{1,5})?(/[\w.~%:@+=/-]*)?" + API_VERSION, url, re.ASCII
    ):
        raise ValueError(
            "an endpoint is a URL such as http://localhost:8000/v1, with no password, and no query but Azure's "
            "api-version. The key goes in NASA_ENDPOINT_KEY"
        )


class FallbackOptions(FrozenModel):
    fallback: str | None = Field(None, min_length=1, pattern=PRINTABLE)
    """A stronger judge that answers what the model abstains on: a model, or a delta's file, which brings its base."""
    fallback_endpoint: str | None = None
    """The base URL of a server that runs the fallback, as for the model's own endpoint."""
    fallback_reason: ReasonTokens = None
    """The most tokens that the fallback may reason for."""

    @field_validator("fallback", mode="before")
    @classmethod
    def _as_text(cls, given: object) -> object:
        return os.fspath(given) if isinstance(given, os.PathLike) else given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.fallback_endpoint is not None:
            check_endpoint_url(self.fallback_endpoint)
            if not self.fallback:
                raise ValueError(f"give {option('fallback')} the name that this endpoint serves")
        if self.fallback_reason and not self.fallback:
            raise ValueError(f"give {option('fallback')} the model that is to reason")
        return self


class ReadOptions(FrozenModel):
    """How the rows of a file are read. An upload's id is a hash over these in order, so the order is fixed."""

    columns: str | None = Field(None, max_length=2000, pattern=PRINTABLE)
    """The columns to read, where their names are not the usual ones, as in question=Text,label=Gold. Each is a
    name or a JMESPath expression, such as data.text. FIELD= switches a detected column off."""
    encoding: str | None = Field(None, max_length=40, pattern=PRINTABLE)
    """The encoding of text files, such as cp1250. By default it is detected."""
    labels: str | None = Field(None, max_length=2000, pattern=PRINTABLE)
    """What label values mean, where they are not the usual ones, as in PASS=yes,FAIL=no,maybe=skip. For choices and
    scores, each value stands for an option, as in 0=billing,1=delivery."""
    type: TaskName | None = None
    """The type of the file's questions."""
    choices: str | None = Field(None, max_length=20_000, pattern=PRINTABLE)
    """The choices or levels of rows that have none of their own, as in billing,delivery,other."""
    rows: str | None = Field(None, max_length=2000, pattern=PRINTABLE)
    """Where the rows are in a nested file, or which to take, as a JMESPath expression such as results.items."""

    @field_validator("columns", "labels", mode="before")
    @classmethod
    def _join_mapping(cls, given: object) -> object:
        if not isinstance(given, Mapping):
            return given
        return ",".join(f"{key}={value}" for key, value in given.items()) or None

    @field_validator("choices", mode="before")
    @classmethod
    def _join_list(cls, given: object) -> object:
        if not isinstance(given, list | tuple):
            return given
        csv.writer(line := io.StringIO(), lineterminator="").writerow(given)
        return line.getvalue()


class Reading(ReadOptions):
    """The options that one file is read with, and the layout that it must fit. An upload keeps its own."""

    fields: tuple[str, ...] = ()
    """The names in a template's layout. With them, a file needs no question."""

    def overridden_by(self, options: ReadOptions, fields: Sequence[str]) -> Self:
        """Return this reading for a run's layout, with each of the run's options that is not at its default."""
        given = options.model_dump(include=set(ReadOptions.model_fields), exclude_defaults=True)
        return self.model_copy(update=given | {"fields": tuple(fields)})

    def form(self) -> dict[str, str]:
        """Return the options that are set, as the form fields of an upload."""
        return {name: ",".join(value) if name == "fields" else value for name, value in self if value}


class DataOptions(ReadOptions):
    type: TaskName = "predicate"
    """The type of the questions: predicate is yes or no, choice is one of a row's choices, and score is one of its
    ordered levels."""
    orders: Orders | None = None
    """The orders in which options are shown, whose scores are averaged: both (forwards and backwards), all (every
    rotation), or one, which halves the time and corrects no preference for a position. By default both, or the
    delta's own."""
    limit: _Count = None
    """Use only the first N rows of each file."""
    seed: int = Field(0, ge=0, lt=2**32)
    """The seed of everything random: splits, training order and resampling."""


class ScoreOptions(DataOptions):
    one_order: bool = False
    """Skip the passes in other orders. For predicates that halves the time, and leaves order_balanced_nas null. For
    choices and scores it leaves position_bias null."""


class GateOptions(FrozenModel):
    max_bias: _Share = None
    """The largest absolute bias that passes. A domain also fails if its whole interval lies past it."""
    max_nas: float | None = None
    """The highest NAS that passes. NAS is signed, so a negative one passes a limit of 0."""
    min_f1: _Share = None
    """The lowest F1 that passes. For choices and scores it is macro F1."""
    min_accuracy: _Share = None
    """The lowest accuracy that passes."""
    min_auroc: _Share = None
    """The lowest AUROC that passes."""
    max_ece: _Share = None
    """The highest expected calibration error that passes."""
    max_false_accept: _Share = None
    """The largest share of gold-No items that may be answered yes."""
    max_false_reject: _Share = None
    """The largest share of gold-Yes items that may be answered no."""
    max_mae: float | None = Field(None, ge=0)
    """For a score, the highest mean absolute error that passes."""
    max_order_changes: _Share = None
    """For choices and scores, the largest share of answers that may change with the order of lettered options."""
    max_bias_increase: _Share = None
    """How far the size of the bias may grow from the baseline's. By default 0.05."""
    max_auroc_drop: _Share = None
    """How far AUROC may fall from the baseline's. By default 0.02."""
    max_nas_increase: float | None = None
    """How far NAS may rise from the baseline's. By default a change is only reported."""
    max_accuracy_drop: _Share = None
    """How far accuracy may fall from the baseline's. For a choice, by default 0.02."""
    max_mae_increase: float | None = Field(None, ge=0)
    """For a score, how far the mean absolute error may rise from the baseline's. By default 0.05."""
    strict: bool = False
    """Fail a check for which the rows are too few to tell."""

    @property
    def limits(self) -> dict[str, float]:
        return self.model_dump(exclude_none=True, exclude={"strict"})


class ExportOptions(DataOptions):
    format: Literal["peft", "merged", "gguf"] | None = None
    """The format to write: peft is a LoRA adapter, merged is a whole checkpoint, and gguf is that checkpoint for
    llama.cpp and Ollama. By default merged for a read-out, and else peft."""
    rank: _Count = None
    """Cut the adapter down to this rank, by SVD. By default it has the rank that makes it exact."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.rank and self.format not in (None, "peft"):
            raise ValueError("only an adapter (format peft) has a rank")
        return self


class FitOptions(DataOptions):
    """The options of an alignment that a method reads. `AlignOptions` adds the choice of method."""

    select: Select | None = None
    """How heads are chosen. By default nas for paper, and both (half by NAS, half by effect) for joint."""
    heads: _Count = None
    """The most heads to tune. By default 60 for joint, and 30 for paper."""
    epochs: int = Field(2, ge=1, le=100)
    """The most passes over the training rows (for paper, for each head)."""
    learning_rate: float | None = Field(None, gt=0, le=1)
    """Adam's learning rate. By default it follows the size of each head's weights."""
    tuning_tokens: int | None = Field(None, ge=1, le=16_384)
    """The most tokens in one backward pass. Fewer take less memory and more time, and change the delta only by
    rounding. By default it follows the device and the model's size."""
    examples: int | None = Field(None, ge=2, le=32)
    """Show this many of the rows as worked examples in every prompt, in place of the template's own. Their text is then
    in the delta, its reports and its exports."""
    time_limit: float | None = Field(None, gt=0)
    """The seconds after which auto gives up on tuning. By default 1800. The threshold and the read-out always run."""
    out_of_domain: OutOfDomain | None = None
    """What the delta does with an item unlike its training rows: abstain, answer anyway, answer with no calibration, or
    give the base's answer. By default it abstains, except that a delta of the paper method answers uncalibrated."""
    keep_unusable: bool = False
    """Write the delta even if it cannot be told from chance. Its answers then come with a warning."""
    yes_share: float | None = Field(None, gt=0, lt=1)
    """The share of Yes that the probabilities assume. By default 0.5, whatever the data's share."""
    recentre: bool = False
    """Tune nothing. Fit only the offset and the guard, of the delta or the base, to new items and --yes-share."""
    max_false_accept: _ErrorBudget = None
    """The largest share of gold-No items that may be answered yes, promised at 95% confidence."""
    max_false_reject: _ErrorBudget = None
    """The largest share of gold-Yes items that may be answered no, promised at 95% confidence. With both error budgets,
    the model may abstain."""
    max_error: _ErrorBudget = None
    """For choices and scores, the largest share of the answers given that may be wrong, promised at 95% confidence. The
    model abstains where it is least sure."""
    abstain_share: float | None = Field(None, ge=0, lt=1)
    """Abstain on about this share of items, the least sure ones, so that a fallback or a person can answer them."""
    max_accuracy_drop: float = Field(0.05, ge=0)
    """Harm limit: the fall in short-answer accuracy."""
    max_loss_rise: float = Field(0.25, ge=0)
    """Harm limit: the rise in the loss on short answers, in nats for each token."""
    max_kl: float = Field(0.1, ge=0)
    """Harm limit: the divergence from the base on free-form replies, in nats for each token."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.recentre and (self.select or self.examples):
            raise ValueError(f"recentring tunes no heads, so it takes no {'select' if self.select else 'examples'}")
        if self.recentre and self.yes_share is None:
            raise ValueError(f"recentring needs {option('yes_share')}, the share of Yes among the new items")
        return self


class StudyOptions(DataOptions):
    only: str | None = None
    """The experiments to run, with commas between: main, confidence, overlap, causal, ablations, prompts, ability and
    other-biases. By default all."""
    items: int = Field(150, ge=16)
    """The test items to draw from each dataset."""
    train_items: int = Field(400, ge=20)
    """The items to draw for tuning. A fifth of them are for validation."""
    heads: _Count = None
    """The most heads to tune. By default 60 for joint, and 30 for paper."""
    epochs: int = Field(2, ge=1, le=100)
    """The most passes over the training rows (for paper, for each head)."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.type != "predicate":
            raise ValueError("a study measures NAS, which only yes/no questions have")
        if unknown := [name for name in self.experiments if name not in _EXPERIMENTS]:
            raise ValueError(f"there is no experiment {unknown[0]!r}; the experiments are {', '.join(_EXPERIMENTS)}")
        return self

    @property
    def experiments(self) -> list[str]:
        return [name.strip() for name in self.only.split(",")] if self.only else list(_EXPERIMENTS)


def parse(kind: type[V], keywords: Mapping[str, object]) -> V:
    """Build options from a caller's keywords, or raise an `OptionError`."""
    try:
        return kind.model_validate(keywords)
    except ValidationError as error:
        raise OptionError(f"Bad option: {explain(error)}.") from error


def only(kind: type[V], options: FrozenModel) -> V:
    """Return the fields of `options` that the class `kind` defines, as an instance of it."""
    return kind.model_validate(dict(options), extra="ignore")
