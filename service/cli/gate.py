"""The `nasa gate` command, which CI runs to check a new checkpoint's bias."""

import os
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from nasa.client import Client, CommandClient
from nasa.core.errors import ModelError, NasaError
from nasa.core.files import check_writable, write_text, writing
from nasa.core.options import DataOptions, FallbackOptions, GateOptions, LoadOptions, ScoreOptions
from nasa.data.dataset import Dataset
from nasa.reports.gate import AnyGateReport
from nasa.reports.results import AnyScoreReport
from nasa.schemas.stored import is_alias_name, is_delta_id
from nasa.workflows.gate import summaries
from nasa.workflows.gate.inputs import read_limits
from nasa.workflows.gate.refitted import fitting_first
from nasa.workflows.gate.series import run_gate
from nasa.workflows.source import ModelSource
from service.cli import flags
from service.cli.output import present
from service.cli.remote import run_verb
from service.cli.terminal import progress_bar

_UNFINISHED = "The run did not finish."
_SIGNATURE_BYTES = len("## Bias gate")
"""How far all summaries of one format begin alike."""


def _summary_option(help: str, write: Callable[[AnyGateReport | str], str]) -> object:
    """Return a flag that marks its file as unfinished once it is parsed, so that no exit leaves an older pass there.

    The other flags are not known by then, and one may name the same file. So only an older summary is marked.
    """

    def mark_unfinished(path: Path | None) -> Path | None:
        if path and os.path.isfile(path) and not path.is_symlink():  # noqa: PTH113 (Path.is_file can raise)
            with writing(path), path.open("rb") as file:
                start = file.read(_SIGNATURE_BYTES)
            if start == (unfinished := write(_UNFINISHED)).encode()[:_SIGNATURE_BYTES]:
                write_text(path, unfinished)
        return path

    return typer.Option(metavar="FILE", help=help, callback=mark_unfinished, is_eager=True)


class GateFailed(BaseException):
    """The model failed a check. This is the only cause of exit status 1."""


def gate(
    models: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="MODEL...",
            help="Hub ids, folders, names that --endpoint serves, or a trainer's folder of checkpoints.",
        ),
    ] = None,
    *,
    baseline: Annotated[
        str | None, typer.Option(metavar="REPORT|ALIAS", help="The saved JSON of `nasa score`, or an alias.")
    ] = None,
    limits: GateOptions,
    config: Annotated[
        Path | None, flags.file_option("The TOML file with the limits. By default, pyproject.toml.")
    ] = None,
    data: flags.Data = None,
    options: DataOptions,
    verdicts: flags.Verdicts = None,
    delta: flags.Delta = None,
    like: Annotated[
        Path | None, flags.file_option("Fit each model by this delta's recipe first. It is the default baseline.")
    ] = None,
    train: Annotated[flags.Files, flags.file_option("With --like, the labelled rows to fit on. Repeatable.")] = None,
    template: flags.TemplateName = None,
    loading: LoadOptions,
    second: FallbackOptions,
    server: flags.Server = None,
    junit: Annotated[Path | None, _summary_option("Write the checks as JUnit XML.", summaries.junit)] = None,
    markdown: Annotated[Path | None, _summary_option("Write a summary as Markdown.", summaries.markdown)] = None,
    save_score: Annotated[
        Path | None, flags.file_option("If it passes, write its score, to be the next baseline.")
    ] = None,
    html: Annotated[Path | None, _summary_option("Write the report as one HTML file.", summaries.html)] = None,
    as_json: flags.Json = False,
) -> None:
    """Check models against limits or a baseline. Exit 0 passed, 1 failed, 2 could not measure."""
    files = {summaries.junit: junit, summaries.markdown: markdown, summaries.html: html}

    def write_summaries(outcome: AnyGateReport | str) -> None:
        for write, path in files.items():
            if path:
                write_text(path, write(outcome))

    try:
        check_writable(*files.values(), save_score)
        names = models or []
        source = ModelSource(names[0] if names else "", delta, template, loading).fitted_like(like)
        source = source.with_fallback(second).or_verdicts(verdicts)
        report, scores = _check(source, names, data, train, options, read_limits(limits, config), baseline, server)
        if save_score and report.passed:
            write_text(save_score, scores[-1].model_dump_json() + "\n")
    except Exception as error:
        with suppress(NasaError):
            write_summaries(str(error) or type(error).__name__)
        raise
    write_summaries(report)
    present(report, as_json)
    if report.failed:
        raise GateFailed
    if not report.passed:
        raise ModelError(report.summary)


def _check(
    source: ModelSource,
    names: list[str],
    data: flags.Files,
    train: flags.Files,
    options: DataOptions,
    limits: GateOptions,
    baseline: str | None,
    server: str | None,
) -> tuple[AnyGateReport, list[AnyScoreReport]]:
    """Run the gate, and return its report with the scores that were made for it. That of an alias comes first."""
    client = None if server is None else CommandClient(server)
    template = None if client and is_delta_id(str(source.delta)) else source.chosen_template
    alias = None
    if baseline and is_alias_name(baseline) and not baseline.endswith(".json") and not Path(baseline).exists():
        loading = source.options.model_copy(update={"tokenizer": None, "adapter_base": None, "endpoint": None})
        alias = ModelSource(baseline, None, template or source.template, loading)
        if client:
            client.alias(baseline)  # an unknown name must not be taken for a hub id
        else:
            alias = _from_local_store(alias)
    scores = []

    def score(one: ModelSource, dataset: Dataset, scoring: ScoreOptions) -> AnyScoreReport:
        prefix = "" if one.model == source.model else f"{Path(one.model).name}: "
        if one is alias or one is source.like:
            prefix = "Baseline: "
        rows = data if client else dataset
        scored: AnyScoreReport = run_verb(
            client, "score", one, rows, scoring, lambda stage, *at: progress(prefix + stage, *at)
        )
        if client and one is alias:
            _require_served_weights(client, one.model, scored)
        scores.append(scored)
        return scored

    with progress_bar() as progress:
        fitted = fitting_first(source, train, options, partial(run_verb, client, "align", progress=progress), score)
        report = run_gate(
            source, names, data, options, limits, baseline=alias or baseline, template=template, score=fitted
        )
    if baseline and alias and not client and scores[1:]:
        _require_other_weights(baseline, scores[0], scores[-1])
    return report, scores


def _from_local_store(alias: ModelSource) -> ModelSource:
    """Return what an alias points at in this machine's store."""
    from worker.settings import read_settings
    from worker.store import Store

    with closing(Store(read_settings())) as store:
        target = store.aliases.get(alias.model).target
        delta = store.deltas.read(target) if is_delta_id(target) else None
        source = replace(alias, model=delta.manifest.base.model if delta else target, delta=delta)
        return source.through(store.settings.endpoints)


def _require_served_weights(client: Client, alias: str, score: AnyScoreReport) -> None:
    if any(served.id == alias and served.fingerprint != score.fingerprint for served in client.models()):
        raise ModelError(
            f"{score.model} no longer holds the weights that {alias} serves, so it is no baseline. "
            "Use a saved score of them."
        )


def _require_other_weights(alias: str, baseline: AnyScoreReport, score: AnyScoreReport) -> None:
    """Refuse a baseline that may be the new checkpoint itself, copied over the folder that the alias names."""
    can_be_overwritten = Path(baseline.model).is_dir() or baseline.model.startswith("s3://")
    if can_be_overwritten and (baseline.fingerprint, baseline.delta, score.delta) == (score.fingerprint, None, None):
        raise ModelError(
            f"{alias} loads the very weights that are being checked, so the gate could not fail. If "
            f"{baseline.model} has been overwritten, use a saved score of the earlier weights as the baseline."
        )
