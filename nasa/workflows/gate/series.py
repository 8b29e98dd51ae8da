"""One run of the gate, over one checkpoint or several."""

import gc
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nasa.core.errors import DeltaError, EndpointError, ModelError, OptionError, OutOfMemoryError
from nasa.core.files import FilePath
from nasa.core.options import DataOptions, GateOptions, ScoreOptions
from nasa.core.template import Template
from nasa.core.text import option
from nasa.data.dataset import Data, dataset_for
from nasa.reports.gate import AnyGateReport, CheckpointResult, GateReport, GateSeries
from nasa.reports.results import AnyScoreReport
from nasa.reports.warnings import UNUSABLE, with_remarks
from nasa.workflows.gate.checks import gate, moved_heads, require_measurable, rows_needed
from nasa.workflows.gate.inputs import read_baseline, require_comparable
from nasa.workflows.gate.refitted import Score
from nasa.workflows.source import ModelSource

_CONFIGS = ("config.json", "adapter_config.json")


def run_gate(
    source: ModelSource,
    names: Sequence[str],
    data: Data,
    options: DataOptions,
    limits: GateOptions,
    *,
    baseline: AnyScoreReport | ModelSource | FilePath | None,
    template: Template | None,
    score: Score,
) -> AnyGateReport:
    """Check `source`, or the checkpoints that `names` stand for. Bad input is refused before any model is scored.

    The baseline is a score, its file, or a model to score first. `template` is None where only a service knows it.
    """
    baseline = baseline or source.like
    dataset = source.dataset(data, options) if template else dataset_for(data, options)
    require_measurable(limits, dataset, baseline=baseline is not None)
    if source.options.endpoint and limits.limits.keys() & {"max_nas", "max_nas_increase"}:
        raise OptionError("A limit on NAS cannot be checked through an endpoint, which shows only log-probabilities.")
    scoring = ScoreOptions(**dict(options), one_order=limits.max_order_changes is None)

    if isinstance(baseline, ModelSource):
        try:
            baseline = score(baseline, dataset, scoring)
        except (ModelError, DeltaError) as fault:
            if baseline is source.like:
                fault.args = (
                    f"The old delta cannot be run. {fault} Give a saved score of it as {option('baseline')}.",
                )
            raise
        gc.collect()
    elif isinstance(baseline, str | os.PathLike):
        baseline = read_baseline(Path(baseline))
    if baseline and template:
        require_comparable(baseline, dataset, template)

    def check(one: ModelSource) -> GateReport:
        report = gate(score(one, dataset, scoring), dataset, limits, baseline, options.seed)
        if one.like and report.passed and UNUSABLE in report.warnings:
            raise ModelError(f"The fit of {one.model} cannot be told from chance, so the gate has not passed.")
        return report

    if not (series := _find_series(names)):
        return check(source)
    results = []
    for name in series:
        report = error = None
        try:
            report = check(replace(source, model=name))
        except (ModelError, DeltaError, EndpointError, OutOfMemoryError) as fault:  # this does not stop the others
            error = str(fault)
        results.append(CheckpointResult(model=name, step=_split(name)[1], report=report, error=error))
        gc.collect()  # frees the weights before the next ones load
    return _series_report(results)


def _find_series(names: Sequence[str]) -> list[str]:
    """Return the checkpoints that the names stand for, or none if they name one model.

    A folder that is no model stands for the numbered folders in it. Names that differ only in their last number are
    sorted by it, since a shell puts checkpoint-1000 before checkpoint-500.
    """
    found = [one for name in names for one in _numbered_folders(name) or [name]]
    if found == list(names[:1]):
        return []
    steps = {name: _split(name) for name in found}
    is_one_run = len({stem for stem, _ in steps.values()}) == 1
    return sorted(steps, key=lambda name: steps[name][1] or 0) if is_one_run else list(steps)


def _series_report(results: Sequence[CheckpointResult]) -> GateSeries:
    reports = [one.report for one in results if one.report is not None]
    failed = [one for one in results if one.outcome == "failed"]
    heads = []
    if reports:  # heads are compared from the baseline or the first checkpoint, to the first failure or the last
        first = reports[0].baseline or reports[0]
        last = next((report for report in reports if report.failed), first)
        last = reports[-1] if last is first else last
        heads = moved_heads(first.head_nas, last.head_nas)
    series = GateSeries(
        passed=all(one.report for one in results),
        summary=_summary(results, reports, failed),
        first_failed=failed[0].model if failed else None,
        checkpoints=results,
        moved_from=first.model if heads else None,
        moved_to=last.model if heads else None,
        moved_heads=heads,
        warnings=[warning for report in reports for warning in report.warnings],
    )
    errors = (f"{one.model} could not be measured. {one.error}" for one in results if one.error)
    return with_remarks(series, (note for report in reports for note in report.notes), errors)


def _summary(
    results: Sequence[CheckpointResult], reports: Sequence[GateReport], failed: Sequence[CheckpointResult]
) -> str:
    count = len(results)
    broken = count - len(reports)
    sentences = [f"{broken} of {count} checkpoints could not be measured."] if broken else []
    if failed and failed[0].report is not None:
        first = f"{len(failed)} of {count} checkpoints failed, and the first is {failed[0].model}."
        return " ".join([first, failed[0].report.summary, *sentences])
    if undecided := sum(not report.passed for report in reports):
        sentences.append(f"For {undecided} of {count} checkpoints the gate cannot tell, so they have not passed.")
    sentences = sentences or [f"All {count} checkpoints passed."]
    if unsettled := [report for report in reports if any(check.too_few_rows for check in report.checks)]:
        more = rows_needed(check for report in unsettled for check in report.checks)
        sentences.append(f"For {len(unsettled)} of them the rows are too few to tell{more}.")
    return " ".join(sentences)


def _numbered_folders(name: str) -> list[str]:
    try:
        if any((Path(name) / config).exists() for config in _CONFIGS):
            return []
        folders = {path.parent for config in _CONFIGS for path in Path(name).glob(f"*[0-9]/{config}")}
        return sorted(map(str, folders | set(filter(Path.is_dir, Path(name).glob("checkpoint-*[0-9]")))))
    except (OSError, ValueError):  # the loader says what is wrong with the name
        return []


def _split(name: str) -> tuple[str, int | None]:
    match = re.fullmatch(r"(.*?)(\d{1,18})/*", name, re.DOTALL)
    return (match[1], int(match[2])) if match else (name, None)
