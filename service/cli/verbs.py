"""The commands that run a model once: prompt, score, decide, align, evaluate, estimate, export and study."""

from pathlib import Path
from typing import Annotated

import typer

from nasa.client import CommandClient
from nasa.core.errors import OptionError, UnusableError
from nasa.core.files import check_writable
from nasa.core.options import DataOptions, ExportOptions, FallbackOptions, LoadOptions, ScoreOptions, StudyOptions
from nasa.data.dataset import Data
from nasa.delta.file import read_delta
from nasa.methods.registry import AlignOptions
from nasa.prompting.choices import check_items, with_room_for_options
from nasa.workflows.source import ModelSource
from service.cli import flags
from service.cli.output import present, show_prompts
from service.cli.remote import run_verb
from service.cli.terminal import note, print_json, print_notes, progress_bar, warn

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
    source = ModelSource(model, delta, template, loading)
    dataset = source.dataset(_data_input(source, data, question, context, candidate), options)
    items = dataset.items
    prompter = source.load_prompter()
    if items[0].options:
        prompter = prompter.with_template(with_room_for_options(prompter.template))
        items = tuple(check for item in items for check in check_items(item, options.orders or "both"))
    prompts = list(prompter.build_all(items))
    if as_json:
        print_json({"items": prompts, "notes": dataset.notes, "warnings": dataset.warnings})
    else:
        show_prompts(prompts)
        print_notes(dataset.notes)
    warn(dataset.warnings)


def score(
    model: flags.Judge = None,
    *,
    data: flags.Data = None,
    verdicts: flags.Verdicts = None,
    options: ScoreOptions,
    delta: flags.Delta = None,
    template: flags.TemplateName = None,
    loading: LoadOptions,
    second: FallbackOptions,
    server: flags.Server = None,
    html: flags.Html = None,
    as_json: flags.Json = False,
) -> None:
    """Measure a model's yes/no bias and its negative attention score (NAS), or its position bias on choices."""
    source = ModelSource(model or "", delta, template, loading).with_fallback(second).or_verdicts(verdicts)
    _run("score", source, data, options, server, as_json, html)


def decide(
    model: flags.Model,
    *,
    data: flags.Data = None,
    question: Question = None,
    context: Context = None,
    candidate: Candidate = None,
    out: Annotated[
        Path | None,
        flags.file_option("Write the rows and their answers as .csv, .tsv, .jsonl or .parquet. It can resume."),
    ] = None,
    options: DataOptions,
    delta: flags.Delta = None,
    template: flags.TemplateName = None,
    loading: LoadOptions,
    second: FallbackOptions,
    server: flags.Server = None,
    as_json: flags.Json = False,
) -> None:
    """Answer yes/no questions, choices or scores, each with its confidence."""
    source = ModelSource(model, delta, template, loading).with_fallback(second)
    _run("decide", source, _data_input(source, data, question, context, candidate), options, server, as_json, out=out)


def align(
    model: flags.Model,
    *,
    out: Annotated[Path, flags.file_option("Where to write the delta.")],
    data: flags.Data = None,
    test: Annotated[
        flags.Files, flags.file_option("Report on all of this file, not on rows held out of --data. Repeatable.")
    ] = None,
    harm_data: Annotated[
        flags.Files, flags.file_option("QA rows for the harm check, in place of built-in ones.")
    ] = None,
    options: AlignOptions,
    delta: Annotated[
        Path | None, flags.file_option("A delta to recentre, or to give a new budget, policy or share to abstain on.")
    ] = None,
    like: Annotated[
        Path | None, flags.file_option("A delta whose recipe to follow, and to compare with. A flag wins over it.")
    ] = None,
    template: flags.TemplateName = None,
    loading: LoadOptions,
    server: flags.Server = None,
    html: flags.Html = None,
    as_json: flags.Json = False,
) -> None:
    """Fit a delta to labelled rows, and compare it with a threshold on rows that it did not see."""
    source = ModelSource(model, delta, template, loading).fitted_like(like)
    _run("align", source, data, options, server, as_json, html, test=test, harm_data=harm_data, out=out)


def evaluate(
    model: flags.Model,
    *,
    delta: Annotated[Path, flags.file_option("The delta to evaluate.")],
    data: flags.Data = None,
    options: DataOptions,
    template: flags.TemplateName = None,
    loading: LoadOptions,
    second: FallbackOptions,
    server: flags.Server = None,
    html: flags.Html = None,
    as_json: flags.Json = False,
) -> None:
    """Compare a delta with its base, and with the base under a fitted threshold."""
    source = ModelSource(model, delta, template, loading).with_fallback(second)
    _run("evaluate", source, data, options, server, as_json, html)


def estimate(
    model: flags.Judge = None,
    *,
    data: Annotated[list[Path], flags.file_option("The rows, of which a random sample has labels. Repeatable.")],
    verdicts: flags.Verdicts = None,
    options: DataOptions,
    delta: flags.Delta = None,
    template: flags.TemplateName = None,
    loading: LoadOptions,
    second: FallbackOptions,
    server: flags.Server = None,
    html: flags.Html = None,
    as_json: flags.Json = False,
) -> None:
    """Estimate the true share of Yes, corrected for the judge's own errors by a few labels."""
    source = ModelSource(model or "", delta, template, loading).with_fallback(second).or_verdicts(verdicts)
    _run("estimate", source, data, options, server, as_json, html)


def export(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="The delta. With --server, also a stored id or an alias.")
    ],
    *,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
    model: Annotated[str | None, typer.Option(help="The base, if it is no longer where the delta says.")] = None,
    data: Annotated[
        flags.Files,
        flags.file_option("Rows to check the export on, by default the first 60. They also show it their question."),
    ] = None,
    options: ExportOptions,
    loading: LoadOptions,
    server: flags.Server = None,
    as_json: flags.Json = False,
) -> None:
    """Write a delta as an adapter, a checkpoint or a GGUF file, and check its answers against the delta's."""
    if server and not model and not file.exists():
        source = ModelSource(str(file), None, None, loading)
    else:
        source = ModelSource(model or read_delta(file).manifest.base.model, file, None, loading)
    _run("export", source, data, options, server, as_json, out=out)


def study(
    model: flags.Model,
    *,
    data: Annotated[
        flags.Files, flags.file_option("A dataset to test on. Repeatable. Without it, the built-in set's topics.")
    ] = None,
    train: Annotated[flags.Files, flags.file_option("Rows to tune on. Without it, the built-in set.")] = None,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="For the reports. A run that was cut off goes on from what is there.")
    ] = Path("study"),
    options: StudyOptions,
    template: flags.TemplateName = None,
    loading: LoadOptions,
    as_json: flags.Json = False,
) -> None:
    """Run the paper's experiments on a model, and say which of its claims hold."""
    from nasa.study.study import run_study

    with progress_bar() as progress:
        source = ModelSource(model, None, template, loading)
        report = run_study(source, data or (), options, progress, train=train or (), out=out)
    present(report, as_json)
    note(f"The tables are in {out / 'study.html'} and {out / 'study.json'}.")


def _run(
    verb: str,
    source: ModelSource,
    data: Data,
    options: DataOptions,
    server: str | None,
    as_json: bool,
    html: Path | None = None,
    **files: object,
) -> None:
    check_writable(html)
    try:
        with progress_bar() as progress:
            report = run_verb(
                None if server is None else CommandClient(server), verb, source, data, options, progress, **files
            )
    except UnusableError as error:
        present(error.report, as_json, html)
        raise
    present(report, as_json, html)


def _data_input(
    source: ModelSource, data: list[Path] | None, question: str | None, context: str | None, candidate: str | None
) -> Data:
    if question is None:
        if context is None and candidate is None:
            return data
        if data or "question" in (source.fields or ("question",)):
            raise OptionError("--context and --candidate belong to --question. In a file, each row has its own.")
    if data:
        raise OptionError("Give --question or --data, not both.")
    row = {"question": question, "context": context, "candidate": candidate}
    if unshown := [name for name, text in row.items() if text and source.fields and name not in source.fields]:
        shown = ", ".join(f"{{{name}}}" for name in source.fields)
        raise OptionError(f"The template shows only {shown}, so --{unshown[0]} would play no part. Leave it out.")
    return row
