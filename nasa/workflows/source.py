"""Each verb as a whole run, for the command and the worker. What can be refused without the model is refused first."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from nasa.checkpoints.checkpoint import Allow, Checkpoint, find_checkpoint
from nasa.core.errors import OptionError
from nasa.core.files import check_writable, filling
from nasa.core.options import (
    AlignOptions,
    DataOptions,
    ExportOptions,
    LoadOptions,
    ScoreOptions,
    StudyOptions,
    refuse_int8,
)
from nasa.core.progress import Progress, silent
from nasa.core.template import Template, choose_template
from nasa.data.dataset import Data, gather, require_both_labels
from nasa.delta.file import Delta, read_delta
from nasa.delta.manifest import Origin
from nasa.reports.alignment import AlignReport
from nasa.reports.answers import Decisions
from nasa.reports.evaluation import Evaluation
from nasa.reports.export import ExportReport
from nasa.reports.score import ScoreReport
from nasa.reports.study import StudyReport
from nasa.workflows.align.plan import MOST_HARM_QUESTIONS, plan
from nasa.workflows.study.plan import plan as plan_study

if TYPE_CHECKING:
    from nasa.model import Model
    from nasa.prompting.prompts import Prompt

EXPORT_CHECK_ROWS = 60


@dataclass(frozen=True)
class Source:
    """What to load."""

    model: str
    delta: Path | None
    template: Template | str | None
    options: LoadOptions
    origin: Origin | None = None
    """Where the base came from, if `delta` does not say."""
    allow: Allow = silent

    def prompting(self) -> tuple[Delta | None, Template]:
        delta = read_delta(self.delta) if self.delta else None
        return delta, choose_template(self.template, delta.manifest.template if delta else None)

    def find(self, *, with_weights: bool = True) -> tuple[Checkpoint, Delta | None, Template]:
        """A wrong name fails here, before the slow import of torch."""
        delta, template = self.prompting()
        origin = delta.manifest.base if delta else self.origin
        found = find_checkpoint(self.model, self.options, origin=origin, with_weights=with_weights, allow=self.allow)
        return found, delta, template

    def load(self, progress: Progress) -> "Model":
        progress("Loading the model", 0, 0)
        found = self.find()
        from nasa.model import load_checkpoint

        return load_checkpoint(*found, self.options)


def prompts(source: Source, data: Data, options: DataOptions) -> "list[Prompt]":
    """Needs the tokenizer, and none of the weights."""
    items, (checkpoint, _, template) = options.gather(data).items, source.find(with_weights=False)
    from nasa.model import load_prompter

    prompter = load_prompter(checkpoint, template, source.options.truncate)
    return [prompter.build(item) for item in items]


def score(source: Source, data: Data, options: ScoreOptions, progress: Progress) -> ScoreReport:
    dataset = options.gather(data)
    return source.load(progress).score(dataset, progress=progress, **options.model_dump())


def decide(source: Source, data: Data, options: DataOptions, progress: Progress) -> Decisions:
    dataset = options.gather(data)
    return source.load(progress).decide(dataset, progress=progress)


def evaluate(source: Source, data: Data, options: DataOptions, progress: Progress) -> Evaluation:
    if source.delta is None:
        raise OptionError("There is no delta to evaluate. Name one, or score the base.")
    dataset = options.gather(data)
    require_both_labels(dataset, "evaluate")
    return source.load(progress).evaluate(dataset, seed=options.seed, progress=progress)


def align(
    source: Source,
    data: Data,
    options: AlignOptions,
    progress: Progress,
    *,
    test: Data,
    harm_data: Data,
    out: Path,
    journal: Path | None = None,
) -> AlignReport:
    check_writable(out)
    if options.method != "calibrate" and not options.recentre:
        refuse_int8(source.options.dtype, "tuned")
    dataset, held_out = options.gather(data, "tune"), options.gather_test(test)
    questions = None if harm_data is None else gather(harm_data, MOST_HARM_QUESTIONS)
    plan(dataset, held_out, questions, options, from_delta=source.delta is not None)
    model = source.load(progress)
    return model.align(
        dataset, out=out, test=held_out, harm_data=questions, journal=journal, progress=progress, **options.model_dump()
    )


def export(
    source: Source, data: Data, options: DataOptions, progress: Progress, *, form: ExportOptions, out: Path
) -> ExportReport:
    """`data` has the items that the export is checked on."""
    assert source.delta
    refuse_int8(source.options.dtype, "exported")
    dataset, delta = (
        gather(data, options.limit or EXPORT_CHECK_ROWS, columns=options.columns),
        read_delta(source.delta),
    )
    with filling(out) as draft:
        from nasa.workflows.export.run import export_delta, reference_of

        reference = reference_of(source.load(progress), delta, dataset, form, progress)
        report = export_delta(delta, reference, form, source.options, draft, progress)
    return report.model_copy(update={"path": str(out)})


def study(
    source: Source, data: Sequence[Path], options: StudyOptions, progress: Progress, *, train: Sequence[Path], out: Path
) -> StudyReport:
    check_writable(out / "study.json")
    rows, model = plan_study(data, train, options), source.load(progress)
    from nasa.model import Stages
    from nasa.workflows.study import run

    return run.study(Stages(model), rows, options, out, progress)
