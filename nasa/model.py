"""A loaded model and the verbs that it offers."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Self

from nasa.backends.local.architecture_check import check_architecture
from nasa.backends.local.backend import describe_base, edits_of
from nasa.backends.local.edits import BASE
from nasa.backends.local.engine import Engine
from nasa.checkpoints.checkpoint import Checkpoint, find_checkpoint
from nasa.checkpoints.loading import context_window, load_chat, load_network
from nasa.core.errors import OptionError
from nasa.core.files import FilePath, check_writable
from nasa.core.items import Item
from nasa.core.options import AlignOptions, DataOptions, Dtype, LoadOptions, ScoreOptions, parse
from nasa.core.progress import Progress, Tick, silent
from nasa.core.template import Template, choose_template
from nasa.data.dataset import Data
from nasa.data.splits import unseen
from nasa.delta.file import Delta, read_delta, write_delta
from nasa.prompting.prompts import Prompt, Prompter
from nasa.reports.alignment import AlignReport
from nasa.reports.answers import Answer, Decisions, answers
from nasa.reports.evaluation import Evaluation
from nasa.reports.score import ScoreReport, Subject, score_report
from nasa.stats.calibration import Calibration
from nasa.workflows.align.plan import Recentring, plan
from nasa.workflows.align.recentre import recentre
from nasa.workflows.align.run import Alignment
from nasa.workflows.chunked import Survey
from nasa.workflows.evaluate import Trial


class Model:
    """A base model with or without a delta. It never changes: `with_delta` gives another over the same weights.

    `data` is a file, several files, a row or a list of rows. Without it, the built-in set is used.
    """

    def __init__(self, engine: Engine, prompter: Prompter, delta: Delta | None = None) -> None:
        self._engine, self._delta, self._base_prompter = engine, delta, prompter
        self._edits = edits_of(delta, engine) if delta else BASE
        self._prompter = prompter.under(delta.manifest.template) if delta else prompter
        self._calibration = delta.manifest.calibration if delta else Calibration()

    @property
    def name(self) -> str:
        return self._engine.loaded.checkpoint.name

    @property
    def fingerprint(self) -> str:
        return self._engine.loaded.fingerprint

    @property
    def delta(self) -> str | None:
        """The id of the delta in use."""
        return self._delta.id if self._delta else None

    @property
    def warnings(self) -> tuple[str, ...]:
        dtype = self._engine.loaded.dtype_name
        if self._delta is None or self._delta.manifest.dtype == dtype:
            return ()
        fitted, budget = self._delta.manifest.dtype, self._calibration.budget
        effect = "so probabilities differ a little"
        if budget or "int8" in (fitted, dtype):
            effect = "so its error budget is not promised" if budget else "which shifts its probabilities. Recentre it"
        return (f"The delta was calibrated in {fitted} and runs here in {dtype}, {effect}.",)

    def with_delta(self, delta: FilePath | Delta | None) -> Self:
        """The same base with another delta, or with none."""
        return type(self)(self._engine, self._base_prompter, _as_delta(delta))

    def decide(self, data: Data = None, *, progress: Progress = silent, **options: object) -> Decisions:
        """Answer each item, in order. The options are `limit` and `columns`."""
        dataset, found = parse(DataOptions, options).gather(data), dict[int, Answer]()
        survey = Survey(self._engine, self._prompter, self._edits, dataset.items)
        for rows, prompts, readings in survey.chunks(partial(progress, "Deciding")):
            found.update(zip(rows, answers([one.id for one in prompts], readings, self._calibration), strict=True))
        ordered, warnings = tuple(found[row] for row in range(len(found))), self.warnings + dataset.warnings
        return Decisions(model=self.name, delta=self.delta, answers=ordered, warnings=warnings + survey.warnings)

    def score(self, data: Data = None, *, progress: Progress = silent, **options: object) -> ScoreReport:
        """Measure NAS, and bias where the items have labels. The options are `limit`, `columns`, `seed` and
        `one_order`."""
        settings, template = parse(ScoreOptions, options), self._prompter.template
        dataset, dtype = settings.gather(data), self._engine.loaded.dtype_name
        prepare = partial(Survey, self._engine, edits=self._edits, items=dataset.items)
        survey = prepare(self._prompter)
        other = None if settings.one_order else prepare(self._prompter.under(template.swapped()))
        return score_report(
            Subject(model=self.name, fingerprint=self.fingerprint, delta=self.delta, dtype=dtype, template=template),
            dataset,
            survey.tally(partial(progress, "Scoring")),
            other.tally(partial(progress, "Scoring with the label words swapped")) if other else None,
            calibration=self._calibration,
            seed=settings.seed,
            warnings=self.warnings + dataset.warnings + survey.warnings + self._flattered(dataset.items),
        )

    def align(
        self,
        data: Data = None,
        *,
        out: FilePath,
        test: Data = None,
        harm_data: Data = None,
        journal: FilePath | None = None,
        progress: Progress = silent,
        **options: object,
    ) -> AlignReport:
        """Tune heads on `data`, write the delta to `out`, and report on `test`, or on rows held out of `data`.

        `harm_data` gives the harm check QA rows of your own. With a `journal` file, a run that was cut off goes on
        from its last epoch or head. The options are those of `nasa align`: method, heads, limit, seed,
        max_false_accept, recentre and so on.
        """
        settings = parse(AlignOptions, options)
        check_writable(Path(out))
        rows = plan(data, test, harm_data, settings, from_delta=self._delta is not None)
        if isinstance(rows, Recentring):
            delta, report = recentre(self._engine, self._prompter, self._delta, rows, settings, progress)
        else:
            saved = None if journal is None else Path(journal)
            delta, report = Alignment(self._engine, self._prompter, rows, settings, progress, saved).run()
        write_delta(delta, Path(out))
        return report.model_copy(update={"path": os.fspath(out)})

    def evaluate(self, data: Data = None, *, progress: Progress = silent, **options: object) -> Evaluation:
        """Compare the delta with its base and with a fitted threshold, on items that it was not made from. The
        options are `limit`, `columns` and `seed`."""
        if self._delta is None:
            raise OptionError("There is no delta to evaluate. Load the model with one, or score the base.")
        settings = parse(DataOptions, options)
        trial = Trial.of_unseen(settings.gather(data), self._delta, self._prompter)
        result = trial.run(self._engine, self._delta, settings.seed, progress)
        return result.model_copy(update={"warnings": self.warnings + result.warnings})

    def _flattered(self, items: Sequence[Item]) -> tuple[str, ...]:
        seen = frozenset(self._delta.manifest.training.row_hashes if self._delta else ())
        if not seen or not (repeats := len(items) - len(unseen(items, seen))):
            return ()
        return (f"The delta was made from {repeats} of these {len(items)} items, which flatters it. Use other rows.",)


class Stages:
    """A model's parts, for the rest of this project. A server tokenises each request, and then runs many together."""

    def __init__(self, model: Model) -> None:
        self.model, self.engine, self.prompter = model, model._engine, model._prompter
        self.origin = describe_base(self.engine)
        self.edits, self._calibration = model._edits, model._calibration

    def tokenise(self, items: Sequence[Item]) -> list[Prompt]:
        return [self.prompter.build(item) for item in items]

    def run(self, prompts: Sequence[Prompt], tick: Tick = silent) -> tuple[Answer, ...]:
        readings = self.engine.read(prompts, self.edits, tick=tick)
        return answers([prompt.id for prompt in prompts], readings, self._calibration)


def load(
    model: FilePath,
    delta: FilePath | Delta | None = None,
    *,
    template: Template | FilePath | None = None,
    dtype: Dtype = "auto",
    device: str = "auto",
    tokenizer: FilePath | None = None,
    adapter_base: FilePath | None = None,
    truncate: bool = False,
) -> Model:
    """Load a hub id, which may end in `@revision`, a folder or a PEFT adapter. A delta brings its own template and
    calibration."""
    names = {"tokenizer": tokenizer and os.fspath(tokenizer), "adapter_base": adapter_base and os.fspath(adapter_base)}
    options = parse(LoadOptions, {"dtype": dtype, "device": str(device), "truncate": truncate, **names})
    found = _as_delta(delta)
    chosen = choose_template(template, found.manifest.template if found else None)
    checkpoint = find_checkpoint(os.fspath(model), options, origin=found.manifest.base if found else None)
    return load_checkpoint(checkpoint, found, chosen, options)


def load_checkpoint(checkpoint: Checkpoint, delta: Delta | None, template: Template, options: LoadOptions) -> Model:
    prompter = load_prompter(checkpoint, template, options.truncate)
    engine = Engine(load_network(checkpoint, options))
    check_architecture(engine, prompter)
    return Model(engine, prompter, delta)


def load_prompter(checkpoint: Checkpoint, template: Template, truncate: bool = False) -> Prompter:
    window = context_window(checkpoint)
    return Prompter(load_chat(checkpoint), template, window, truncate)


def _as_delta(delta: FilePath | Delta | None) -> Delta | None:
    return delta if delta is None or isinstance(delta, Delta) else read_delta(delta)
