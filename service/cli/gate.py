"""The command that CI runs on a new checkpoint."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from nasa.core.errors import NasaError
from nasa.core.files import check_writable, write_text
from nasa.core.options import DataOptions, GateOptions, LoadOptions, ScoreOptions
from nasa.core.template import Template
from nasa.data.dataset import dataset_for
from nasa.reports.gate import GateReport
from nasa.workflows.gate import summaries
from nasa.workflows.gate.baseline import read_baseline, require_comparable
from nasa.workflows.gate.checks import gate as judge
from nasa.workflows.gate.checks import require_measurable
from nasa.workflows.gate.limits import read_limits
from nasa.workflows.source import ModelSource
from service.cli import flags, tables
from service.cli.baselines import names_alias, score_alias
from service.cli.output import present
from service.cli.remote import runs_on
from service.cli.terminal import progress_bar

_Writer = Callable[[GateReport | str], str]
_Files = Mapping[_Writer, Path | None]
_UNFINISHED = "The run did not finish."


def _file(help: str) -> object:
    return typer.Option(metavar="FILE", help=help)


def _summary(help: str, write: _Writer) -> object:
    """An earlier run's pass is replaced as soon as the flag is read, so that no way of ending can leave it there."""

    def outdate(path: Path | None) -> Path | None:
        if path and os.path.isfile(path) and not path.is_symlink():  # noqa: PTH113 (Path.is_file can raise)
            write_text(path, write(_UNFINISHED))
        return path

    return typer.Option(metavar="FILE", help=help, callback=outdate, is_eager=True)


class GateFailed(BaseException):
    """Nothing else ends in exit status 1."""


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
    junit: Annotated[Path | None, _summary("Write the checks as JUnit XML.", summaries.junit)] = None,
    markdown: Annotated[Path | None, _summary("Write a summary as Markdown.", summaries.markdown)] = None,
    save_score: Annotated[Path | None, _file("If it passes, write its score, to be the next baseline.")] = None,
    html: Annotated[Path | None, _summary("Write the report as one HTML file.", summaries.html)] = None,
    as_json: flags.Json = False,
) -> None:
    """Check a model's bias against limits or a baseline. Exit 0 passed, 1 failed, 2 could not measure."""
    files: _Files = {summaries.junit: junit, summaries.markdown: markdown, summaries.html: html}
    try:
        check_writable(*files.values(), save_score)
        source = ModelSource(model, delta, template, loading)
        report = _run(source, baseline, read_limits(limits, config), data or None, options, server, save_score)
    except Exception as error:
        with suppress(NasaError):
            _summarise(str(error) or type(error).__name__, files)
        raise
    _summarise(report, files)
    present(report, tables.show_gate, as_json)
    if not report.passed:
        raise GateFailed


def _run(
    source: ModelSource,
    baseline: str | None,
    limits: GateOptions,
    data: list[Path] | None,
    options: DataOptions,
    server: str | None,
    save_score: Path | None,
) -> GateReport:
    """What can be refused without a model is refused first."""
    dataset, scoring = dataset_for(data, options), ScoreOptions(**dict(options), one_order=True)
    require_measurable(limits, dataset, baseline=baseline is not None)
    given = data if server else dataset
    is_alias = baseline is not None and names_alias(baseline)
    old = None if baseline is None or is_alias else read_baseline(Path(baseline))
    template = source.template if server and source.delta else source.delta_and_template()[1]
    with progress_bar() as progress:
        if baseline and is_alias:
            loading = source.options.model_copy(update={"tokenizer": None, "adapter_base": None})
            old = score_alias(ModelSource(baseline, None, template, loading), given, scoring, server, progress)
        if old and isinstance(template, Template):
            require_comparable(old, dataset, template)
        score = runs_on(server).score(source, given, scoring, progress)
    report = judge(score, dataset, limits, old, options.seed)
    if is_alias and old and (old.fingerprint, old.delta) == (score.fingerprint, score.delta):
        same = f"{baseline} loads the very weights that were checked. Has its folder been overwritten?"
        report = report.model_copy(update={"warnings": (*report.warnings, same)})
    if save_score and report.passed:
        write_text(save_score, score.model_dump_json() + "\n")
    return report


def _summarise(outcome: GateReport | str, files: _Files) -> None:
    for write, path in files.items():
        if path:
            write_text(path, write(outcome))
