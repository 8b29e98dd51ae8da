"""The commands that run a model once: prompt, score, decide, align and evaluate."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar, cast

import typer

from nasa import runs
from nasa.errors import OptionError
from nasa.options import AlignOptions, DataOptions, LoadOptions
from nasa.reports.alignment import AlignReport
from nasa.reports.answers import Decisions
from nasa.reports.evaluation import Evaluation
from nasa.reports.score import ScoreReport
from service.cli import flags, tables
from service.cli.terminal import print_json, progress_bar, warn

if TYPE_CHECKING:
    from service.cli.remote import Given, Remote

Result = TypeVar("Result", ScoreReport, Decisions, AlignReport, Evaluation)
Question = Annotated[str | None, typer.Option(help="One question, in place of a file.")]
Context = Annotated[str | None, typer.Option(help="The context of --question.")]
Candidate = Annotated[str | None, typer.Option(help="A proposed answer to --question, to be verified.")]


def prompt(
    model: flags.Model,
    *,
    data: flags.Data = None,
    question: Question = None,
    context: Context = None,
    candidate: Candidate = None,
    options: DataOptions,
    delta: flags.Delta = None,
    template: flags.TemplateName = None,
    loading: LoadOptions,
    as_json: flags.Json = False,
) -> None:
    """Show what the model is given, and where its label words are. Loads no weights."""
    asked = _asked(data, question, context, candidate)
    prompts = runs.prompts(runs.Source(model, delta, template, loading), asked, options)
    if as_json:
        print_json(json.dumps({"items": [asdict(one) for one in prompts]}))
    else:
        tables.show_prompts(prompts)


def score(
    model: flags.Model,
    *,
    data: flags.Data = None,
    options: DataOptions,
    delta: flags.Delta = None,
    template: flags.TemplateName = None,
    loading: LoadOptions,
    server: flags.Server = None,
    as_json: flags.Json = False,
) -> None:
    """Measure a model's yes/no bias and its negative attention score (NAS)."""
    with progress_bar() as progress:
        report = _place(server).score(runs.Source(model, delta, template, loading), data or None, options, progress)
    _print(report, tables.show_score, as_json)


def decide(
    model: flags.Model,
    *,
    data: flags.Data = None,
    question: Question = None,
    context: Context = None,
    candidate: Candidate = None,
    options: DataOptions,
    delta: flags.Delta = None,
    template: flags.TemplateName = None,
    loading: LoadOptions,
    server: flags.Server = None,
    as_json: flags.Json = False,
) -> None:
    """Answer yes/no questions, each with its probability."""
    asked = _asked(data, question, context, candidate)
    with progress_bar() as progress:
        result = _place(server).decide(runs.Source(model, delta, template, loading), asked, options, progress)
    _print(result, tables.show_decisions, as_json)


def align(
    model: flags.Model,
    *,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the delta.", show_default=False)],
    data: flags.Data = None,
    test: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Report on all of this file, not on rows held out of --data. Repeatable."),
    ] = None,
    harm_data: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="QA rows for the harm check, in place of built-in ones.")
    ] = None,
    options: AlignOptions,
    delta: Annotated[Path | None, typer.Option(metavar="FILE", help="The delta to recentre.")] = None,
    template: flags.TemplateName = None,
    loading: LoadOptions,
    server: flags.Server = None,
    as_json: flags.Json = False,
) -> None:
    """Tune the heads behind the bias, write the change as a delta, and report on held-out rows."""
    source = runs.Source(model, delta, template, loading)
    with progress_bar() as progress:
        report = _place(server).align(
            source, data or None, options, progress, test=test or None, harm_data=harm_data or None, out=out
        )
    _print(report, tables.show_alignment, as_json)


def evaluate(
    model: flags.Model,
    *,
    delta: Annotated[Path, typer.Option(metavar="FILE", help="The delta to evaluate.", show_default=False)],
    data: flags.Data = None,
    options: DataOptions,
    template: flags.TemplateName = None,
    loading: LoadOptions,
    server: flags.Server = None,
    as_json: flags.Json = False,
) -> None:
    """Compare a delta with its base, and with the base under a fitted threshold."""
    with progress_bar() as progress:
        result = _place(server).evaluate(runs.Source(model, delta, template, loading), data or None, options, progress)
    _print(result, tables.show_evaluation, as_json)


def _place(server: str | None) -> "Remote":
    """The two have the same functions."""
    if server is None:
        return cast("Remote", runs)
    from service.cli.remote import Remote

    return Remote(server)


def _asked(data: list[Path] | None, question: str | None, context: str | None, candidate: str | None) -> "Given":
    if question is None:
        if context is not None or candidate is not None:
            raise OptionError("--context and --candidate belong to --question. In a file, each row has its own.")
        return data or None
    if data:
        raise OptionError("Give --question or --data, not both.")
    return {"question": question, "context": context, "candidate": candidate}


def _print(result: Result, show: Callable[[Result], None], as_json: bool) -> None:
    if as_json:
        print_json(result.model_dump_json())
    else:
        show(result)
    warn(result.warnings)
