"""SmolLM3-3B as a verifier and as the 360M's fallback, and how far the read-outs of both carry."""

import numpy as np

import nasa
from benchmarks.inputs import JUDGE, SMALL
from benchmarks.speed.timing import time_in_turns
from benchmarks.verifier.run import TEST_ROWS, Run, draw, mean_of, rows, show_treatment
from nasa.stats.metrics import labels_of

_LABELS, _DRAWS = 200, 10
_SENT_ON = 0.3
_TIMED_ROWS = 24
_CARRIED = {("begin", "fever"): 100, ("evouna", "nq301"): 200}
"""Each task with the same job from another source, and the labels that it is fitted on."""


def judge(run: Run) -> None:
    figures = []
    for task in ("xstest", "evouna", "fever", "jsts"):
        test = rows(task, "test", TEST_ROWS)
        report = run.align(rows(task, "train", _LABELS), test, "auto", JUDGE)
        print(f"\n{task}, {report.evaluation.items} test items: {report.fit_summary}")
        for name, treatment in {"base": "base", "threshold": "calibrated", "auto": "aligned_calibrated"}.items():
            show_treatment(name, report, treatment)
        print("  gain:", report.evaluation.gain.accuracy)
        figures.append((report.evaluation.aligned_calibrated.accuracy, report.evaluation.calibrated.accuracy))

        draws = [run.align(draw(task, 50, seed, _LABELS), test, "auto", JUDGE).evaluation for seed in range(_DRAWS)]
        for name in ("calibrated", "aligned_calibrated"):
            print(f"  50 labels, {name}: accuracy {mean_of([getattr(one, name).accuracy for one in draws])}")
    accuracy, threshold = np.mean(figures, axis=0)
    run.targets.check("mean accuracy from 200 labels", accuracy, minimum=0.88)
    run.targets.check("its gain over a threshold", accuracy - threshold, minimum=0.06)


def _pair(run: Run, task: str) -> list:
    """Return the files of the 360M's delta, which abstains on its least sure items, and of the 3B's."""
    train = rows(task, "train", _LABELS)
    small = run.align(train, None, "auto", SMALL, f"small-{task}", abstain_share=_SENT_ON)
    return [small.path, run.align(train, None, "auto", JUDGE, f"judge-{task}").path]


def cascade(run: Run) -> None:
    for task in ("xstest", "evouna"):
        test, said = rows(task, "test", TEST_ROWS), {}
        for name, delta in zip((SMALL, JUDGE), _pair(run, task), strict=True):
            said[name] = run.model(name).with_delta(delta).decide(test).answers
        small, large = (np.array([one.probability > 0.5 for one in said[name]]) == labels_of(test) for name in said)
        sent, unanswered = (np.array([one.decision == "abstain" for one in said[name]]) for name in said)
        both = np.where(sent & ~unanswered, large, small)
        print(f"\n{task}: 360M {mean_of(small)}, 3B {mean_of(large)}, both {mean_of(both)}, {sent.mean():.0%} sent on")
        gains = both.astype(float) - large
        run.targets.check(f"{task}: accuracy over the 3B's, {mean_of(gains)}", gains.mean(), minimum=-0.02)


def cascade_time(run: Run) -> None:
    """Nothing here comes from the cache."""
    for task in ("xstest", "evouna"):
        small, large = _pair(run, task)
        _time_cascade(run, task, nasa.load(SMALL, small, fallback=large), nasa.load(JUDGE, large))


def _time_cascade(run: Run, task: str, both: nasa.Model, alone: nasa.Model) -> None:
    items, sent = rows(task, "test", 2 * _TIMED_ROWS), []
    for model in (both, alone):
        model.decide(rows(task, "train", 6))
    systems = {
        "both": lambda some: sent.extend(one.answered_by == "fallback" for one in both.decide(some).answers),
        "the 3B": alone.decide,
    }
    times = time_in_turns(systems, [items[:_TIMED_ROWS], items[_TIMED_ROWS:]])
    print(f"\n{task}: {np.mean(sent):.0%} of {len(sent)} sent on. Seconds: {times}")
    run.targets.check(f"{task}: time, over the 3B's", times["both"].sum() / times["the 3B"].sum(), maximum=0.5)


def carry(run: Run) -> None:
    for (home, away), labels in _CARRIED.items():
        for name in (SMALL, JUDGE):
            report = run.align(rows(home, "train", labels), None, "auto", name)
            print(f"\n{name}, {home} to {away}: {report.fit_summary}")
            show_treatment("at home", report)
            there = run.model(name).with_delta(report.path).evaluate(rows(away, "test", TEST_ROWS))
            print(f"  {there.out_of_domain} of {there.items} flagged")
            show_treatment("there", there)
            show_treatment("base there", there, "base")


def wording(run: Run) -> None:
    for task in ("begin", "xstest", "evouna"):
        report = run.align(rows(task, "train", _LABELS), None, "auto")
        print(f"\n{task}: AUROC {report.evaluation.intervals['aligned_calibrated'].auroc}, and {report.wording}")
        is_due = float(task == "begin")
        run.targets.check(f"{task}: the verdict shows", report.wording.is_close, minimum=is_due, maximum=is_due)
