"""The model that a workflow is given. Workflows check their data first, and load the model as late as they can."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

from nasa.backends.base import Capability
from nasa.backends.registry import Wanted, loader_for
from nasa.backends.verdicts import VerdictBackend
from nasa.checkpoints.checkpoint import NameCheck
from nasa.core.errors import OptionError
from nasa.core.files import FilePath
from nasa.core.options import DataOptions, FallbackOptions, LoadOptions, parse
from nasa.core.runs import Progress, silent
from nasa.core.template import Template, choose_template
from nasa.core.text import option
from nasa.data.builtin.pairs import Half
from nasa.data.dataset import Data, Dataset, Expected, dataset_for
from nasa.delta.file import Delta, as_delta, read_delta
from nasa.delta.manifest import Origin
from nasa.predictor import Predictor, require_as_calibrated
from nasa.prompting.prompter import Prompter
from nasa.tasks import TASKS, Task
from nasa.workflows.fallback import Fallback


@dataclass(frozen=True)
class ModelSource:
    model: str
    delta: FilePath | Delta | None
    template: Template | FilePath | None
    options: LoadOptions
    origin: Origin | None = None
    """Where the base came from, if `delta` does not say."""
    allow: NameCheck = silent
    loaded: Predictor | None = None
    fallback: "ModelSource | None" = None
    like: "ModelSource | None" = None
    """The delta, with its base, whose recipe this model is to be fitted by."""

    @classmethod
    def of(cls, model: Predictor) -> Self:
        """Return the source of a model that is loaded already."""
        return cls(model.base.name, model.whole_delta, model.backend.template, LoadOptions(), loaded=model)

    @property
    def verdicts(self) -> str | None:
        """The column that holds the answers, if no model is asked."""
        return self.loaded.base.column if self.loaded and isinstance(self.loaded.base, VerdictBackend) else None

    def or_verdicts(self, column: str | None) -> Self:
        """Return this source, or if it names no model, that of the answers in a column."""
        if bool(self.model) == bool(column):
            raise OptionError(f"Give a model, or {option('verdicts')} with the column of its answers, but not both.")
        if not column:
            return self
        if self.delta or self.template or self.fallback or self.like or self.options != LoadOptions():
            raise OptionError(f"With {option('verdicts')} no model runs, so leave out the options of one.")
        return replace(self.of(Predictor(VerdictBackend(column))), template=None)

    def fitted_like(self, delta: FilePath | Delta | None, base: str | None = None) -> Self:
        """Return this source with a delta's template and way of asking, wherever it has none of its own."""
        if (old := as_delta(delta)) is None:
            return self
        if self.delta:
            raise OptionError(f"{option('like')} fits a base, so it takes no {option('delta')}.")
        manifest = old.manifest
        own = self.options.model_dump(exclude_defaults=True)
        asking: dict[str, object] = {"reason": manifest.reason}
        if not own.keys() & {"chunk", "truncate"}:
            asking |= {"chunk": manifest.chunk, "truncate": bool(manifest.recipe and manifest.recipe.truncate)}
        options = parse(LoadOptions, asking | own)
        shared = {"endpoint"} if manifest.base.endpoint else {"dtype", "device"}
        before = LoadOptions(**options.model_dump(include=shared), truncate=options.truncate and not manifest.chunk)
        like = ModelSource(base or manifest.base.model, delta, None, before, allow=self.allow)
        is_own = self.template is not None and not (self.loaded and self.template == Template())
        new = replace(self, template=self.template if is_own else manifest.template, options=options, like=like)
        if not self.loaded:
            return new

        backend = self.loaded.base.with_template(new.chosen_template)
        backend = backend.with_reason(backend.reason or options.reason)
        backend = backend.with_chunk(options.chunk) if options.chunk and not backend.chunk else backend
        return replace(new, loaded=Predictor(backend, None, self.loaded.fallback))

    def with_fallback(self, given: FallbackOptions) -> Self:
        """Return this source with a fallback, which is loaded as this one is unless it has an endpoint."""
        if (name := given.fallback) is None:
            return self
        options = LoadOptions(endpoint=given.fallback_endpoint, reason=given.fallback_reason)
        if options.endpoint and self.options.endpoint:
            from nasa.backends.endpoint.connection import read_settings

            read_settings().require_one_holder([options.endpoint, self.options.endpoint])
        if not options.endpoint:
            shared = {"dtype", "device", "truncate", *["chunk"] * (not options.reason)}
            options = options.model_copy(update=self.options.model_dump(include=shared))
        second = ModelSource(name, None, None, options)
        if name.endswith(".safetensors") or os.path.isfile(name):  # noqa: PTH113 (Path.is_file can raise)
            second = ModelSource(read_delta(name).manifest.base.model, name, None, options)
        return replace(self, fallback=second, like=self.like and replace(self.like, fallback=second))

    @cached_property
    def parsed_delta(self) -> Delta | None:
        delta = as_delta(self.delta)
        require_as_calibrated(delta, self.options.chunk, self.options.reason)
        return delta

    @cached_property
    def chosen_template(self) -> Template:
        if self.like and self.template == self.like.chosen_template:  # a stored delta's template works as it did
            return self.like.chosen_template
        return choose_template(self.template, self.parsed_delta.manifest.template if self.parsed_delta else None)

    @property
    def fields(self) -> tuple[str, ...]:
        """The columns that the template's layout shows."""
        return self.chosen_template.fields

    @property
    def expected(self) -> Expected:
        """What the template and the delta expect of a file. A stored delta's template works as it did."""
        if delta := (self.like or self).parsed_delta:
            return Expected(self.fields, remembered=delta.manifest.reading)
        return Expected(self.fields, self.chosen_template.escaped, verdicts=self.verdicts)

    def dataset(self, data: Data, options: DataOptions, half: Half = "score") -> Dataset:
        return dataset_for(data, options, half, self.expected)

    def test_set(self, data: Data, options: DataOptions) -> Dataset | None:
        """Read all of the rows to test on, if there are any. Their columns may have the fields' own names."""
        whole = options.model_copy(update={"limit": None})
        return None if data is None else dataset_for(data, whole, expected=self.expected._replace(is_shared=True))

    def load(self, progress: Progress, needs: Collection[Capability] = (), *, answering: bool = True) -> Predictor:
        """Load the model, and refuse it if it lacks one of the capabilities in `needs`.

        Without `answering`, the delta is only to be revised or exported, so it may be from another precision.
        """
        model = self.loaded or Predictor(
            loader_for(self.options).load(self._wanted, needs, progress), self.parsed_delta
        )
        model.backend.require(needs)
        if answering:
            model.require_precision()
        if not (second := self.fallback):
            return model

        second = second if second.delta else replace(second, template=self.chosen_template)
        alike = second.options.model_copy(update={"reason": self.options.reason})
        if (second.model, alike) == (self.model, self.options) and not alike.endpoint:  # the weights are here already
            base = model.base.with_reason(second.options.reason).with_template(second.chosen_template)
            second = replace(second, loaded=Predictor(base, second.parsed_delta))
        name = second.parsed_delta.id if second.parsed_delta else second.model
        load = partial(second.load, progress)
        fallback = Fallback(name, second.chosen_template, load, is_remote=bool(second.options.endpoint))
        return Predictor(model.base, model.whole_delta, fallback)

    def load_prompter(self) -> Prompter:
        own = self.parsed_delta.manifest.model_dump(include={"chunk", "reason"}) if self.parsed_delta else {}
        return loader_for(self.options).prompter(self._wanted._replace(options=self.options.model_copy(update=own)))

    def through(self, endpoints: Mapping[str, str]) -> Self:
        """Return this source with the URL that `endpoints` has for its model, or with none."""
        return replace(self, options=self.options.model_copy(update={"endpoint": endpoints.get(self.model)}))

    def read(self, data: Data, options: DataOptions, half: Half = "score") -> tuple[Dataset, Task]:
        """Read data of one type, which must be the delta's, and return it with that type's task."""
        dataset = self.dataset(data, options, half)
        if self.parsed_delta and (fitted := self.parsed_delta.manifest.question.type) != dataset.type:
            raise OptionError(
                f"The delta is for {fitted} questions, and {dataset.name} was read as {dataset.type} ones. Give "
                f"{option('type', fitted)} with data of that type."
            )
        return dataset, TASKS[dataset.type]

    @property
    def _wanted(self) -> Wanted:
        origin = self.parsed_delta.manifest.base if self.parsed_delta else self.origin
        return Wanted(self.model, self.chosen_template, self.options, origin, self.allow)
