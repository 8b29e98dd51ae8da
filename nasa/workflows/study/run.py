"""A study from end to end. Its folder holds `study.json`, `study.html` and the notebook."""

from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

from pydantic import ValidationError

from nasa.core.errors import OptionError
from nasa.core.files import write_text
from nasa.core.heads import Part
from nasa.core.items import data_hash
from nasa.core.options import StudyOptions, refuse_int8
from nasa.core.progress import Progress
from nasa.model import Stages
from nasa.prompting.prompts import cut_warnings
from nasa.reports.html import render
from nasa.reports.study import FORMAT_VERSION, Experiment, Findings, StudyReport
from nasa.workflows.study import ability, mechanism, treatments, wording
from nasa.workflows.study.cache import Notebook, digest
from nasa.workflows.study.context import Lab
from nasa.workflows.study.plan import Plan

EXPERIMENTS: dict[str, tuple[str, Callable[[Lab], Findings]]] = {
    "main": ("The main table", treatments.main_table),
    "confidence": ("Does NAS follow the confidence in No?", mechanism.correlation),
    "overlap": ("Are the heads query-agnostic?", mechanism.overlap),
    "causal": ("Are the heads causal?", mechanism.knock_out),
    "ablations": ("Ablations", treatments.ablations),
    "prompts": ("Prompt sensitivity", wording.sensitivity),
    "ability": ("General ability", ability.ability),
    "other-biases": ("Other biases", wording.other_biases),
}
_UNTUNED = {"confidence", "overlap", "causal"}


def study(model: Stages, plan: Plan, options: StudyOptions, folder: Path, progress: Progress) -> StudyReport:
    """The report is written after each experiment, and keeps those of earlier runs in the folder."""
    engine, loaded = model.engine, model.engine.loaded
    if set(options.experiments) - _UNTUNED:
        refuse_int8(loaded.dtype_name, "tuned")
        engine.anatomy.locate(Part(0, "q", 0))  # refuses an unknown layout before any work
    prompts = model.tokenise([item for own in (plan.train, plan.validation, *plan.tests.values()) for item in own])
    weights = [loaded.fingerprint, loaded.dtype_name, version("nasa-align")]
    lab = Lab(engine, model.prompter, plan, options, Notebook(folder / "notebook", weights), progress)
    run = digest([weights, lab.tuning_key, options.items, {name: data_hash(own) for name, own in plan.tests.items()}])
    done = _earlier(folder / "study.json", run)
    for name in options.experiments:
        title, experiment = EXPERIMENTS[name]
        progress(title, 0, 0)
        done[name] = Experiment(name=name, title=title, **dict(experiment(lab)))
        report = StudyReport(
            run=run,
            model=model.model.name,
            fingerprint=loaded.fingerprint,
            dtype=loaded.dtype_name,
            template=model.prompter.template,
            options=options.model_copy(update={"only": None}),
            train=plan.train_name,
            datasets={dataset: len(items) for dataset, items in plan.tests.items()},
            experiments=tuple(done[own] for own in EXPERIMENTS if own in done),
            warnings=plan.warnings + cut_warnings(prompt.cut for prompt in prompts),
        )
        write_text(folder / "study.json", report.model_dump_json(indent=1) + "\n")
        write_text(folder / "study.html", render(report))
    return report


def _earlier(path: Path, run: str) -> dict[str, Experiment]:
    try:
        report = StudyReport.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return {}
    except (OSError, ValidationError) as error:
        raise OptionError(f"{path} is no study that this version can read. Choose another --out.") from error
    if (report.run, report.format_version) != (run, FORMAT_VERSION):
        raise OptionError(
            f"{path} is a study of {report.model} with other weights, rows or settings, or by another version. "
            "Choose another --out, or "
            "delete that file: the work in the notebook beside it is used again wherever it still applies."
        )
    return {experiment.name: experiment for experiment in report.experiments}
