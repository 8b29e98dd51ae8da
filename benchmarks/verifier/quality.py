"""Accuracy on the test files, and the verdicts on shuffled labels."""

from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np

from benchmarks.verifier.encoder import encoder_decisions
from benchmarks.verifier.run import LABELS, Run, draw, rows, show, show_treatment
from nasa.methods.head_tuning import Joint
from nasa.reports.alignment import AlignReport
from nasa.stats import bootstrap
from nasa.stats.metrics import measure
from tests.tiny import backend_of

_AUROC = {"xstest": 0.95, "begin": 0.91, "evouna": 0.86}


def _figures(items, decisions) -> list:
    intervals = bootstrap.intervals(bootstrap.draw_labelled(items, [decisions], 0)[0])
    return [intervals.model_dump(), measure(items, decisions, None).ece]


def _check(run: Run, name: str, report: AlignReport, auroc: float | None) -> None:
    served = report.evaluation.aligned_calibrated
    run.targets.check(f"{name}: AUROC", served.auroc, **({"minimum": auroc} if auroc else {}))
    run.targets.check(f"{name}: ECE", served.ece, maximum=0.07)
    run.targets.check(f"{name}: bias", served.bias, minimum=-0.12, maximum=0.12)
    run.targets.check(f"{name}: share flagged", report.evaluation.out_of_domain / report.evaluation.items, maximum=0.05)


def readout(run: Run) -> None:
    for task in run.tasks:
        train, test = rows(task, "train", LABELS[task]), rows(task, "test")
        report = run.align(train, test, "readout")
        print(f"\n{task}, {report.evaluation.items} test items. {report.fit_summary}")
        show_treatment("base", report, "base")
        show_treatment("threshold", report, "calibrated")
        show("encoder", *run.kept(f"encoder-{task}", lambda a=train, b=test: _figures(b, encoder_decisions(a, b))))
        show_treatment("readout", report)
        _check(run, f"{task}, readout", report, _AUROC.get(task))


def auto_with_joint(run: Run, task: str) -> dict:
    """Run `auto`, and test the joint candidate that it fitted on the way, which is what `--method joint` gives."""
    train, test, fits, fit = rows(task, "train", 1000), rows(task, "test"), [], Joint.fit
    with patch.object(Joint, "fit", lambda *arguments: fits.append(fit(*arguments)) or fits[-1]):
        report = run.align(
            train, test, "auto", name=f"auto-{task}", journal=run.out / f"{task}.journal", time_limit=run.time_limit
        )
    joint = None
    if fits:
        tuned = backend_of(run.model()).with_tensors(fits[0].tensors, "joint-" + task)
        joint = _figures(test, fits[0].calibration.decide(tuned.predict(tuned.encode(test)).logit))
    return {"report": report.model_dump(mode="json"), "joint": joint}


def auto(run: Run) -> None:
    """Only CREAK has enough rows here for `auto` to try tuning."""
    for task in {"creak"}.intersection(run.tasks):
        kept = run.kept(f"auto-{task}", partial(auto_with_joint, run, task))
        report = AlignReport.model_validate(kept["report"])
        print(f"\n{task}: {report.fit_summary}")
        for one in report.candidates:
            print(f"  {one.method}: {one.auroc and round(one.auroc.value, 3)} on {one.rows} rows. {one.note}")
        if kept["joint"]:
            show("joint", *kept["joint"])
        show_treatment("auto", report)
        _check(run, f"{task}, auto", report, _AUROC.get(task, 0.82))


def shuffled(run: Run) -> None:
    """Each run has no test file, so its verdict rests on cross-validation."""
    for method, count in (("readout", 200), ("auto", 80)):
        unusable = 0
        for seed in range(20):
            items = draw(run.tasks[seed % len(run.tasks)], count, seed)
            labels = np.random.default_rng(seed).permutation([item.label for item in items]).tolist()
            noise = [replace(item, label=label) for item, label in zip(items, labels, strict=True)]
            unusable += run.align(noise, None, method).usable is False
        run.targets.check(f"{method}, {count} shuffled labels: draws of 20 that are unusable", unusable, minimum=18)
