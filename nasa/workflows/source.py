"""A model that is named but not yet loaded. Workflows check their data first, and load it as late as they can."""

from collections.abc import Collection
from dataclasses import dataclass

from nasa.backends.base import Capability, check_dtype
from nasa.checkpoints.checkpoint import Checkpoint, NameCheck, find_checkpoint
from nasa.core.files import FilePath
from nasa.core.options import LoadOptions
from nasa.core.progress import Progress, silent
from nasa.core.template import Template, choose_template
from nasa.delta.file import Delta, as_delta
from nasa.delta.manifest import Origin
from nasa.prompting.prompts import Prompter
from nasa.workflows.predictor import Predictor


@dataclass(frozen=True)
class ModelSource:
    model: str
    delta: FilePath | Delta | None
    template: Template | FilePath | None
    options: LoadOptions
    origin: Origin | None = None
    """Where the base came from, if `delta` does not say."""
    allow: NameCheck = silent

    def delta_and_template(self) -> tuple[Delta | None, Template]:
        delta = as_delta(self.delta)
        return delta, choose_template(self.template, delta.manifest.template if delta else None)

    def load(self, progress: Progress, needs: Collection[Capability] = ()) -> Predictor:
        """Load the model, and refuse it if it lacks one of the capabilities in `needs`."""
        check_dtype(self.options.dtype, needs)
        progress("Loading the model", 0, 0)
        checkpoint, delta, template = self._find(with_weights=True)
        from nasa.backends.local import load_backend

        return Predictor(load_backend(checkpoint, template, self.options), delta).load(progress, needs)

    def load_prompter(self) -> Prompter:
        """Load the tokenizer, and none of the weights."""
        checkpoint, _, template = self._find(with_weights=False)
        from nasa.prompting.loading import load_prompter

        return load_prompter(checkpoint, template, self.options.truncate)

    def _find(self, *, with_weights: bool) -> tuple[Checkpoint, Delta | None, Template]:
        """Locate the files. A wrong name fails here, before the slow import of torch."""
        delta, template = self.delta_and_template()
        origin = delta.manifest.base if delta else self.origin
        files = find_checkpoint(self.model, self.options, origin=origin, with_weights=with_weights, allow=self.allow)
        return files, delta, template


Loadable = ModelSource | Predictor
"""The model that a workflow is given: named by a command or a job, or loaded already by `nasa.load`."""
