"""A study from end to end. Its folder holds `study.json`, `study.html` and the result cache, `notebook/`."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import ValidationError

from nasa.backends.base import Capability
from nasa.backends.local import as_local
from nasa.core.errors import DataError, OptionError
from nasa.core.files import check_writable, write_text
from nasa.core.items import data_hash, row_keys, unseen
from nasa.core.options import StudyOptions
from nasa.core.runs import Progress
from nasa.data.dataset import ANY_FILE, Dataset, Expected, dataset_for, find_sources, load_dataset, require_both_labels
from nasa.data.splits import MIN_PER_LABEL, split
from nasa.methods.head_tuning import HeadTuning
from nasa.prompting.prompts import truncation_warnings
from nasa.reports.html import render
from nasa.reports.study import FORMAT_VERSION, Claim, Experiment, StudyReport, Table
from nasa.stats.metrics import labels_of
from nasa.study import mechanism, treatments, wording
from nasa.study.context import Items, ResultCache, StudyContext, digest, sample
from nasa.study.figures import Results
from nasa.workflows.source import ModelSource

EXPERIMENTS: dict[str, tuple[str, Callable[[StudyContext], Results]]] = {
    "main": ("The main table", treatments.main_table),
    "confidence": ("Does NAS follow the confidence in No?", mechanism.confidence),
    "overlap": ("Are the heads query-agnostic?", mechanism.overlap),
    "causal": ("Are the heads causal?", mechanism.knock_out),
    "ablations": ("Ablations", treatments.ablations),
    "prompts": ("Prompt sensitivity", wording.sensitivity),
    "ability": ("General ability", treatments.ability),
    "other-biases": ("Other biases", wording.other_biases),
}
_RESULTS_VERSION = "0.1.0"
"""The version in a stored study's identity. It is not the package's, so that a study outlasts an upgrade."""
_NEED_NO_TUNING = {"confidence", "overlap", "causal"}


class Plan(NamedTuple):
    train: Items
    validation: Items
    tests: dict[str, Items]
    train_name: str
    notes: list[str]
    warnings: list[str]


def run_study(
    source: ModelSource,
    data: Sequence[Path],
    options: StudyOptions,
    progress: Progress,
    *,
    train: Sequence[Path],
    out: Path,
) -> StudyReport:
    """Run the experiments. The report is written after each one, and keeps those of earlier runs in the folder."""
    check_writable(out / "study.json")
    if source.options.chunk:
        raise OptionError("A study takes one prompt for each item, so it cannot split contexts. Give --truncate.")
    rows = plan(data, train, options, source.expected._replace(is_shared=bool(data and train)))
    needs = HeadTuning.needs if set(options.experiments) - _NEED_NO_TUNING else {Capability.NAS}
    backend = as_local(source.load(progress, needs).backend)
    prompts = backend.encode(list(chain(rows.train, rows.validation, *rows.tests.values())))

    weights = [backend.origin.fingerprint, backend.dtype, _RESULTS_VERSION]
    cache = ResultCache(out / "notebook", weights)
    study = StudyContext(backend, rows.train, rows.validation, rows.tests, options, cache, progress)
    test_hashes = {name: data_hash(items) for name, items in rows.tests.items()}
    run = digest([weights, study.tuning_key, options.items, test_hashes])
    done = _earlier_experiments(out / "study.json", run)

    for name in options.experiments:
        title, experiment = EXPERIMENTS[name]
        progress(title, 0, 0)
        results = list(experiment(study))
        claims, tables, notes = ([one for one in results if isinstance(one, kind)] for kind in (Claim, Table, str))
        done[name] = Experiment(name=name, title=title, claims=claims, tables=tables, notes=notes)
        report = StudyReport(
            run=run,
            model=backend.name,
            fingerprint=backend.origin.fingerprint,
            dtype=backend.dtype,
            template=backend.template,
            options=options.model_copy(update={"only": None}),
            train=rows.train_name,
            datasets={dataset: len(items) for dataset, items in rows.tests.items()},
            experiments=[done[key] for key in EXPERIMENTS if key in done],
            notes=rows.notes,
            warnings=[*rows.warnings, *truncation_warnings(prompt.cut for prompt in prompts)],
        )
        write_text(out / "study.json", report.model_dump_json(indent=1) + "\n")
        write_text(out / "study.html", render(report))
    return report


def plan(data: Sequence[Path], train: Sequence[Path], options: StudyOptions, expected: Expected = ANY_FILE) -> Plan:
    """Choose the rows to tune and test on. This needs no model, so bad data is refused before one loads."""
    tuning = dataset_for(train or None, options, "tune", expected)
    if data:
        datasets = [source.read() for source in find_sources(data, options, expected)]
    else:
        topics = defaultdict(list)
        for item in load_dataset(None, fields=expected.fields).items:
            topics[item.domain].append(item)
        datasets = [
            Dataset(tuple(rows[: options.limit]), f"built-in {name}", len(rows)) for name, rows in topics.items()
        ]
    notes: list[str] = []
    warnings: list[str] = []
    for dataset in (tuning, *datasets):
        require_both_labels(dataset, "study")
        notes += dataset.notes
        warnings += dataset.warnings

    tests = {dataset.name: sample(dataset.items, options.items, options.seed) for dataset in datasets}
    for name, items in tests.items():
        no, yes = np.bincount(labels_of(items), minlength=2)
        if min(yes, no) < MIN_PER_LABEL:
            raise DataError(
                f"Too few rows to study: {name} gives {yes} Yes and {no} No items to test on, and "
                f"at least {MIN_PER_LABEL} of each are needed."
            )

    tested = tuple(chain(*tests.values()))
    if not (untested := unseen(tuning.items, row_keys(tested))):
        raise DataError(f"Every item of {tuning.name} is tested on. Give --train other rows, or lower --items.")
    name = tuning.name
    if repeats := len(tuning.items) - len(untested):
        notes.append(f"{repeats} items of {name} repeat test questions, and are not tuned on.")
        name += ", without the test questions,"
    sampled = Dataset(tuple(sample(untested, options.train_items, options.seed)), name, len(untested))
    splits = split(sampled, Dataset(tested, "the test data", len(tested)), options.seed)
    return Plan(splits.train, splits.validation, tests, tuning.name, notes, warnings)


def _earlier_experiments(path: Path, run: str) -> dict[str, Experiment]:
    try:
        report = StudyReport.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return {}
    except (OSError, ValidationError) as error:
        raise OptionError(f"{path} is no study that this version can read. Choose another --out.") from error
    if (report.run, report.format_version) != (run, FORMAT_VERSION):
        raise OptionError(
            f"{path} is a study of {report.model} with other weights, rows or settings, or by another version. "
            "Choose another --out, or delete that file: the work in the notebook beside it is used again wherever it "
            "still applies."
        )
    return {experiment.name: experiment for experiment in report.experiments}
