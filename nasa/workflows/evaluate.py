"""Running a delta and its base on the same held-out items."""

from dataclasses import dataclass
from functools import partial
from typing import Self

from nasa.backends.local.backend import edits_of
from nasa.backends.local.edits import BASE
from nasa.backends.local.engine import Engine
from nasa.core.progress import Progress
from nasa.data.dataset import Dataset
from nasa.data.splits import to_test_on
from nasa.delta.file import Delta
from nasa.prompting.examples import Examples
from nasa.prompting.prompts import Prompter, cut_warnings
from nasa.reports.evaluation import Evaluation, evaluation


@dataclass(frozen=True)
class Trial:
    examples: Examples
    repeats: int
    warnings: tuple[str, ...] = ()

    @classmethod
    def of_unseen(cls, data: Dataset, delta: Delta, prompter: Prompter) -> Self:
        """Leave out the items that repeat a question which the delta was made from."""
        items = to_test_on(data, frozenset(delta.manifest.training.row_hashes), "evaluate")
        return cls(Examples.of(items, prompter), len(data.items) - len(items), data.warnings)

    def run(self, engine: Engine, delta: Delta, seed: int, progress: Progress) -> Evaluation:
        read = partial(engine.read, self.examples.prompts, nas=True)
        base = aligned = read(BASE, tick=partial(progress, "Testing the base"))
        if delta.tensors:
            aligned = read(edits_of(delta, engine), tick=partial(progress, "Testing the delta"))
        items, cuts = self.examples.items, cut_warnings(prompt.cut for prompt in self.examples.prompts)
        return evaluation(items, base, aligned, delta, repeats=self.repeats, seed=seed, warnings=self.warnings + cuts)
