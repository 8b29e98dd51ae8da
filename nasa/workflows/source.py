"""The model that a workflow is given. Workflows check their data first, and load the model as late as they can."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

from nasa.backends.base import Capability
from nasa.backends.registry import Wanted, loader_for
from nasa.checkpoints.checkpoint import NameCheck
from nasa.core.errors import OptionError
from nasa.core.files import FilePath
from nasa.core.options import DataOptions, FallbackOptions, LoadOptions
from nasa.core.runs import Progress, silent
from nasa.core.template import Template, choose_template
from nasa.core.text import option
from nasa.data.builtin.pairs import Half
from nasa.data.dataset import Data, Dataset, Expected, dataset_for
from nasa.delta.file import Delta, as_delta, read_delta
from nasa.delta.manifest import Origin
from nasa.predictor import Predictor, require_same_chunk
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

    @classmethod
    def of(cls, model: Predictor) -> Self:
        """Return the source of a model that is loaded already."""
        return cls(model.base.name, model.whole_delta, model.backend.template, LoadOptions(), loaded=model)

    def with_fallback(self, given: FallbackOptions) -> Self:
        """Return this source with a fallback, which is loaded as this one is unless it has an endpoint."""
        if (name := given.fallback) is None:
            return self
        options = LoadOptions(endpoint=given.fallback_endpoint)
        if options.endpoint and self.options.endpoint:
            from nasa.backends.endpoint.connection import read_settings

            read_settings().require_one_holder([options.endpoint, self.options.endpoint])
        if not options.endpoint:
            options = LoadOptions(**self.options.model_dump(include={"dtype", "device", "truncate", "chunk"}))
        if name.endswith(".safetensors") or os.path.isfile(name):  # noqa: PTH113 (Path.is_file can raise)
            return replace(self, fallback=ModelSource(read_delta(name).manifest.base.model, name, None, options))
        return replace(self, fallback=ModelSource(name, None, None, options))

    @cached_property
    def parsed_delta(self) -> Delta | None:
        delta = as_delta(self.delta)
        require_same_chunk(self.options.chunk, delta)
        return delta

    @cached_property
    def chosen_template(self) -> Template:
        return choose_template(self.template, self.parsed_delta.manifest.template if self.parsed_delta else None)

    @property
    def fields(self) -> tuple[str, ...]:
        """The columns that the template's layout shows."""
        return self.chosen_template.fields

    @property
    def expected(self) -> Expected:
        """What the template and the delta expect of a file. A stored delta's template works as it did."""
        if delta := self.parsed_delta:
            return Expected(self.fields, remembered=delta.manifest.reading)
        return Expected(self.fields, self.chosen_template.escaped)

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
        if (second.model, second.options) == (self.model, self.options):  # the weights are here already
            second = replace(second, loaded=Predictor(model.base, second.parsed_delta))
        name = second.parsed_delta.id if second.parsed_delta else second.model
        load = partial(second.load, progress)
        fallback = Fallback(name, second.chosen_template, load, is_remote=bool(second.options.endpoint))
        return Predictor(model.base, model.whole_delta, fallback)

    def load_prompter(self) -> Prompter:
        chunk = (self.parsed_delta and self.parsed_delta.manifest.chunk) or self.options.chunk
        return loader_for(self.options).prompter(
            self._wanted._replace(options=self.options.model_copy(update={"chunk": chunk}))
        )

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
