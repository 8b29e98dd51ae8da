"""The command that CI runs on a new checkpoint."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from nasa.errors import NasaError
from nasa.files import check_writable, write_text
from nasa.gate import summaries
from nasa.gate.baseline import read_baseline, require_comparable
from nasa.gate.checks import gate as judge
from nasa.gate.checks import require_measurable
from nasa.gate.limits import read_limits
from nasa.options import DataOptions, GateOptions, LoadOptions, ScoreOptions
from nasa.reports.gate import GateReport
from nasa.runs import Source
from service.cli import flags, tables
from service.cli.output import present
from service.cli.remote import place
from service.cli.terminal import progress_bar


def _file(help: str) -> object:
    return typer.Option(metavar="FILE", help=help)


def gate(
    model: flags.Model,
    *,
    baseline: Annotated[
        str | None, typer.Option(metavar="REPORT|ALIAS", help="The saved JSON of `nasa score`, or an alias.")
    ] = None,
    limits: GateOptions,
    config: Annotated[Path | None, _file("The TOML file with the limits. By default, pyproject.toml.")] = None,
    data: flags.Data = None,
    options: DataOptions,
    delta: flags.Delta = None,
    template: flags.TemplateName = None,
    loading: LoadOptions,
    server: flags.Server = None,
    junit: Annotated[Path | None, _file("Write the checks as JUnit XML.")] = None,
    markdown: Annotated[Path | None, _file("Write a summary as Markdown.")] = None,
    save_score: Annotated[Path | None, _file("Write the model's score, to be a later baseline.")] = None,
    html: flags.Html = None,
    as_json: flags.Json = False,
) -> None:
    """Check a model's bias against limits or a baseline. Exit 0 passed, 1 failed, 2 could not measure."""
    with _summarising(junit, markdown):
        check_writable(junit, markdown, save_score, html)
        source = Source(model, delta, template, loading)
        report = _run(source, baseline, read_limits(limits, config), data or None, options, server, save_score)
        present(report, tables.show_gate, as_json, html)
    _summarise(report, junit, markdown)
    raise typer.Exit(0 if report.passed else 1)


def _run(
    source: Source,
    baseline: str | None,
    limits: GateOptions,
    data: list[Path] | None,
    options: DataOptions,
    server: str | None,
    save_score: Path | None,
) -> GateReport:
    """What can be refused without a model is refused first."""
    dataset, scoring = options.gather(data), ScoreOptions(**dict(options), one_order=True)
    require_measurable(limits, dataset, baseline=baseline is not None)
    given = data if server else dataset
    with progress_bar() as progress, ExitStack() as stack:
        old = None
        if baseline is not None and (alias := stack.enter_context(_alias(baseline, source, server))):
            old = place(server).score(alias, given, scoring, lambda stage, *at: progress(f"Baseline: {stage}", *at))
        elif baseline is not None:
            old = read_baseline(Path(baseline))
        if old and not (server and source.delta):
            require_comparable(old, dataset, source.prompting()[1])
        score = place(server).score(source, given, scoring, progress)
    report = judge(score, dataset, limits, old, options.seed)
    if save_score:
        write_text(save_score, score.model_dump_json() + "\n")
    return report


@contextmanager
def _alias(name: str, source: Source, server: str | None) -> Iterator[Source | None]:
    """What to score for a baseline that is an alias: one of the service, or else of this machine's store."""
    from worker.store.aliases import is_alias_name

    if not is_alias_name(name) or name.endswith(".json") or Path(name).exists():
        yield None
        return
    loading = source.options.model_copy(update={"tokenizer": None, "adapter_base": None})
    template = source.template if server and source.delta else source.prompting()[1]
    alias = Source(name, None, template, loading)
    if server:
        from service.client import Client

        with Client(server) as client:
            target = client.alias(name).target
        yield replace(alias, model=target)
        return
    from worker.settings import read_settings
    from worker.store import Store
    from worker.store.deltas import is_delta_id

    with closing(Store(read_settings())) as store, store.scratch.folder() as folder:
        if is_delta_id(target := store.aliases.get(name).target):
            yield replace(alias, model=store.deltas.get(target).base, delta=store.deltas.fetch(target, folder))
        else:
            yield replace(alias, model=target)


@contextmanager
def _summarising(junit: Path | None, markdown: Path | None) -> Iterator[None]:
    """A run that could not measure says so in its files too, in place of an earlier run's pass."""
    try:
        yield
    except Exception as error:
        with suppress(NasaError):
            _summarise(str(error) or type(error).__name__, junit, markdown)
        raise


def _summarise(outcome: GateReport | str, junit: Path | None, markdown: Path | None) -> None:
    for path, write in ((junit, summaries.junit), (markdown, summaries.markdown)):
        if path:
            write_text(path, write(outcome))
