"""The library's entry points: `load`, the `Model` whose methods run the workflows, and `gate`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self, overload

from nasa.backends.base import Backend
from nasa.core.errors import OptionError
from nasa.core.files import FilePath
from nasa.core.options import (
    Chunk,
    DataOptions,
    Dtype,
    FallbackOptions,
    GateOptions,
    LoadOptions,
    ScoreOptions,
    V,
    parse,
)
from nasa.core.runs import Progress, silent
from nasa.core.template import Template
from nasa.data.dataset import Data
from nasa.delta.file import Delta, as_delta
from nasa.methods.registry import AlignOptions
from nasa.predictor import FallbackModel, Predictor, require_as_calibrated
from nasa.reports.alignment import AlignReport, ChoiceAlignReport, PolicyReport
from nasa.reports.answers import Decisions
from nasa.reports.estimate import EstimateReport
from nasa.reports.evaluation import ChoiceEvaluation, Evaluation
from nasa.reports.gate import AnyGateReport
from nasa.reports.results import AnyAlignReport, AnyEvaluation, AnyScoreReport
from nasa.reports.score import ChoiceScoreReport, ScoreReport
from nasa.workflows.align import align
from nasa.workflows.batch import decide_rows
from nasa.workflows.estimate import estimate
from nasa.workflows.gate.inputs import read_limits
from nasa.workflows.gate.refitted import fitting_first
from nasa.workflows.gate.series import run_gate
from nasa.workflows.measure import evaluate, score
from nasa.workflows.source import ModelSource


class Model:
    """A base model with or without a delta. It never changes: `with_delta` gives another over the same weights.

    `data` is a file, several files, a row or a list of rows. Without it, the built-in set is used. Each method takes
    the options of its command as keywords, such as `limit`, `columns`, `labels`, `seed` and `type`.
    """

    def __init__(self, backend: Backend, delta: Delta | None = None, fallback: FallbackModel | None = None) -> None:
        self._predictor = Predictor(backend, delta, fallback)
        self._source = ModelSource.of(self._predictor)

    @property
    def name(self) -> str:
        return self._predictor.base.name

    @property
    def fingerprint(self) -> str:
        return self._predictor.base.origin.fingerprint

    @property
    def delta(self) -> str | None:
        """The id of the delta in use, or None for a base."""
        return self._predictor.delta_id

    @property
    def warnings(self) -> tuple[str, ...]:
        return self._predictor.warnings

    def with_delta(self, delta: FilePath | Delta | None) -> Self:
        """Return a model with the same base and fallback, and another delta, or none."""
        parsed = as_delta(delta)
        require_as_calibrated(parsed, None, self._predictor.base.reason)
        return type(self)(self._predictor.base, parsed, self._predictor.fallback)

    def decide(
        self, data: Data = None, *, out: FilePath | None = None, progress: Progress = silent, **options: object
    ) -> Decisions:
        """Answer each item, in order.

        With `out`, the rows are written there with their answers added, and the result holds only the counts. A call
        that was cut off goes on where it stopped.
        """
        return decide_rows(self._source, data, parse(DataOptions, options), progress, out=out)

    def estimate(self, data: Data, *, progress: Progress = silent, **options: object) -> EstimateReport:
        """Estimate the true share of Yes among the rows, of which a random sample must have labels."""
        return estimate(self._source, data, parse(DataOptions, options), progress)

    @overload
    def score(self, data: Data, *, type: Literal["choice", "score"], **options: Any) -> ChoiceScoreReport: ...
    @overload
    def score(self, data: Data = None, **options: Any) -> ScoreReport: ...
    def score(self, data: Data = None, *, progress: Progress = silent, **options: object) -> AnyScoreReport:
        """Measure NAS and bias, or for choices and scores their metrics and the position bias."""
        return score(self._source, data, parse(ScoreOptions, options), progress)

    @overload
    def align(
        self, data: Data, *, out: FilePath, type: Literal["choice", "score"], **options: Any
    ) -> ChoiceAlignReport: ...
    @overload
    def align(self, data: Data = None, *, out: FilePath, **options: Any) -> AlignReport: ...
    def align(
        self,
        data: Data = None,
        *,
        out: FilePath,
        test: Data = None,
        harm_data: Data = None,
        like: FilePath | Delta | None = None,
        journal: FilePath | None = None,
        progress: Progress = silent,
        **options: object,
    ) -> AnyAlignReport | PolicyReport:
        """Fit a delta to `data`, write it to `out`, and report on `test`, or on rows held out of `data`.

        `harm_data` gives the harm check QA rows of your own, and `like` is a delta whose recipe to follow. With a
        `journal` file, a run that was cut off goes on from its last epoch or head. The options are those of
        `nasa align`: method, heads, limit, seed, max_false_accept, recentre and so on. A result that cannot be told
        from chance raises `UnusableError`, and no file is written.
        """
        settings = parse(AlignOptions, options)
        source = self._source.fitted_like(like)
        return align(source, data, settings, progress, test=test, harm_data=harm_data, out=out, journal=journal)

    @overload
    def evaluate(self, data: Data, *, type: Literal["choice", "score"], **options: Any) -> ChoiceEvaluation: ...
    @overload
    def evaluate(self, data: Data = None, **options: Any) -> Evaluation: ...
    def evaluate(self, data: Data = None, *, progress: Progress = silent, **options: object) -> AnyEvaluation:
        """Compare the delta with its base and with a fitted threshold, on items that it was not made from."""
        return evaluate(self._source, data, parse(DataOptions, options), progress)


def load(
    model: FilePath | Any = "",
    delta: FilePath | Delta | None = None,
    *,
    template: Template | FilePath | None = None,
    dtype: Dtype = "auto",
    device: str = "auto",
    tokenizer: FilePath | Any = None,
    adapter_base: FilePath | None = None,
    truncate: bool = False,
    chunk: Chunk | None = None,
    reason: int | None = None,
    endpoint: str | None = None,
    fallback: FilePath | None = None,
    fallback_endpoint: str | None = None,
    fallback_reason: int | None = None,
    verdicts: str | None = None,
) -> Model:
    """Load a hub id, which may end in `@revision`, a folder or a PEFT adapter. A delta brings its own template and
    calibration. With `endpoint`, the URL of an OpenAI-compatible server, `model` is the name that it serves.
    `fallback`, a model or a delta's file, answers what this one abstains on.

    A transformers or PEFT model in memory runs where it lies, and is left as it was. With `verdicts` and no model, the
    answers are taken from that column of the data.
    """
    is_named = isinstance(tokenizer, str | os.PathLike)
    options = {
        "dtype": dtype,
        "device": str(device),
        "tokenizer": os.fspath(tokenizer) if is_named else None,
        "adapter_base": adapter_base and os.fspath(adapter_base),
        "truncate": truncate,
        "chunk": chunk,
        "reason": reason,
        "endpoint": endpoint,
    }
    second = parse(
        FallbackOptions,
        {"fallback": fallback, "fallback_endpoint": fallback_endpoint, "fallback_reason": fallback_reason},
    )
    source = _source_of(
        model, None if is_named else tokenizer, ModelSource("", delta, template, parse(LoadOptions, options))
    )
    loaded = source.with_fallback(second).or_verdicts(verdicts).load(silent)
    return Model(loaded.base, loaded.whole_delta, loaded.fallback)


def _source_of(model: FilePath | Any, tokenizer: Any, source: ModelSource) -> ModelSource:
    """Return the source of a name, or of a model in memory. `tokenizer` is one that is loaded."""
    if isinstance(model, str | os.PathLike):
        if tokenizer is not None:
            raise OptionError("Give one model that is in memory, or the names of models and of their tokenizer.")
        return replace(source, model=os.fspath(model))
    from nasa.backends.local import backend_in_memory

    backend = backend_in_memory(model, tokenizer, source.chosen_template, source.options)
    return ModelSource.of(Predictor(backend, source.parsed_delta))


def gate(
    model: Model | FilePath | Sequence[FilePath] | Any = "",
    data: Data = None,
    *,
    baseline: AnyScoreReport | FilePath | None = None,
    delta: FilePath | Delta | None = None,
    template: Template | FilePath | None = None,
    tokenizer: Any = None,
    config: FilePath | None = None,
    verdicts: str | None = None,
    like: FilePath | Delta | None = None,
    train: Data = None,
    progress: Progress = silent,
    **options: object,
) -> AnyGateReport:
    """Check a model against limits or a baseline. The result is true if it passed, and what cannot be measured raises.

    `model` is a name, several names, a trainer's folder, a `Model`, or a transformers or PEFT model in memory, which is
    left as it was. `baseline` is a result of `Model.score`, or its saved JSON. The options are those of `nasa gate`.
    """
    if isinstance(tokenizer, str | os.PathLike):
        options["tokenizer"] = os.fspath(tokenizer)
        tokenizer = None
    limits = read_limits(take_options(GateOptions, options), Path(config) if config else None)
    source = ModelSource("", delta, template, take_options(LoadOptions, options))
    second = take_options(FallbackOptions, options)
    reading = parse(DataOptions, options)

    names = []
    if isinstance(model, Model):
        if template or tokenizer or source.options.model_fields_set:
            raise OptionError(
                "A Model is already loaded. Give the template and the other options of loading to nasa.load."
            )
        source = (model.with_delta(delta) if delta else model)._source
    elif isinstance(model, list | tuple):
        if not model or not all(isinstance(name, str | os.PathLike) for name in model):
            raise OptionError("Give one model that is in memory, or the names of models and of their tokenizer.")
        names = [os.fspath(name) for name in model]
        source = _source_of(names[0], tokenizer, source)
    else:
        source = _source_of(model, tokenizer, source)
        names = [source.model] if source.model and not source.loaded else []
    source = source.fitted_like(like).with_fallback(second).or_verdicts(verdicts)
    measure = fitting_first(
        source, train, reading, partial(align, progress=progress), partial(score, progress=progress)
    )
    return run_gate(
        source, names, data, reading, limits, baseline=baseline, template=source.chosen_template, score=measure
    )


def take_options(kind: type[V], keywords: dict[str, object]) -> V:
    """Remove the keywords that are fields of `kind`, and parse them."""
    return parse(kind, {name: keywords.pop(name) for name in kind.model_fields if name in keywords})
