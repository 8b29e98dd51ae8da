"""Each verb as a whole run, for the command and the worker. What can be refused without the model is refused first."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from nasa.alignment.plan import MOST_HARM_QUESTIONS, plan
from nasa.data.dataset import Data, gather, require_both_labels
from nasa.delta.file import read_delta
from nasa.engine.checkpoint import find_checkpoint
from nasa.errors import OptionError
from nasa.files import check_writable
from nasa.options import AlignOptions, DataOptions, LoadOptions
from nasa.progress import Progress
from nasa.reports.alignment import AlignReport
from nasa.reports.answers import Decisions
from nasa.reports.evaluation import Evaluation
from nasa.reports.score import ScoreReport
from nasa.template import Template, find_template

if TYPE_CHECKING:
    from nasa.engine.prompts import Prompt
    from nasa.model import Model


@dataclass(frozen=True)
class Source:
    """What to load."""

    model: str
    delta: Path | None
    template: Template | str | None
    options: LoadOptions

    def load(self, progress: Progress) -> "Model":
        delta = read_delta(self.delta) if self.delta else None
        template = find_template(self.template) if self.template is not None else None
        progress("Loading the model", 0, 0)
        find_checkpoint(self.model, with_weights=False)  # a wrong name fails before the slow import
        from nasa.model import load

        return load(self.model, delta, template=template, **self.options.model_dump())


def prompts(source: Source, data: Data, options: DataOptions) -> "list[Prompt]":
    """Needs the tokenizer, and none of the weights."""
    items, delta = gather(data, options.limit).items, read_delta(source.delta) if source.delta else None
    checkpoint = find_checkpoint(source.model, with_weights=False)
    from nasa.model import choose_template, load_prompter

    prompter = load_prompter(checkpoint, choose_template(source.template, delta))
    return [prompter.build(item) for item in items]


def score(source: Source, data: Data, options: DataOptions, progress: Progress) -> ScoreReport:
    dataset = gather(data, options.limit)
    return source.load(progress).score(dataset, progress=progress)


def decide(source: Source, data: Data, options: DataOptions, progress: Progress) -> Decisions:
    dataset = gather(data, options.limit)
    return source.load(progress).decide(dataset, progress=progress)


def evaluate(source: Source, data: Data, options: DataOptions, progress: Progress) -> Evaluation:
    if source.delta is None:
        raise OptionError("There is no delta to evaluate. Name one, or score the base.")
    dataset = gather(data, options.limit)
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
    dataset, held_out = gather(data, options.limit, "tune"), None if test is None else gather(test)
    questions = None if harm_data is None else gather(harm_data, MOST_HARM_QUESTIONS)
    plan(dataset, held_out, questions, options, from_delta=source.delta is not None)
    model = source.load(progress)
    return model.align(
        dataset, out=out, test=held_out, harm_data=questions, journal=journal, progress=progress, **options.model_dump()
    )
