"""What the parts of the benchmark share: the tasks, the kept results, and the printing of figures."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np

import nasa
from benchmarks.inputs import SMALL, yesno
from benchmarks.targets import Targets
from benchmarks.verifier.cached import cached_model
from nasa.data.dataset import load_dataset
from nasa.reports.alignment import AlignReport

LABELS = {"xstest": 212, "begin": 400, "evouna": 400, "creak": 400}
TASKS = (*LABELS, "fever", "nq301", "selqa")
TEST_ROWS = 200


def rows(task: str, part: str, limit: int | None = None) -> list[nasa.Item]:
    return list(load_dataset(yesno(task, part), limit).items)


def draw(task: str, count: int, seed: int, among: int = 400) -> list[nasa.Item]:
    """Draw training rows at random, half of each label."""
    items, rng = rows(task, "train", among), np.random.default_rng(seed)
    sides = ([item for item in items if item.label is label] for label in (True, False))
    return [side[row] for side in sides for row in rng.permutation(len(side))[: count // 2]]


def mean_of(values) -> str:
    """Show the mean of some draws' figures, with its 95% interval over the draws. Each row is one task's draws."""
    values = np.atleast_2d(values)
    return f"{values.mean():.3f} ± {1.96 * np.sqrt(values.var(axis=1, ddof=1).mean() / values.size):.3f}"


def show(name: str, intervals: dict, ece: float) -> None:
    figures = (
        f"{key} {{value:.3f}} ({{low:.3f}} to {{high:.3f}})".format(**intervals[key])
        for key in ("auroc", "accuracy", "bias")
    )
    print(f"  {name:10} {', '.join(figures)}, ECE {ece:.3f}", flush=True)


def show_treatment(name: str, report, treatment: str = "aligned_calibrated") -> None:
    result = getattr(report, "evaluation", report)
    show(name, result.intervals[treatment].model_dump(), getattr(result, treatment).ece)


class Run:
    def __init__(self, out: Path, tasks: list[str], time_limit: float | None) -> None:
        self.out, self.tasks, self.time_limit, self.targets = out, tasks, time_limit, Targets()

    def model(self, name: str = SMALL) -> nasa.Model:
        return cached_model(name, self.out / "cache")

    def kept(self, name: str, work: Callable[[], object]):
        """Return the JSON that an earlier run kept under this name, or do the work and keep it."""
        if not (path := self.out / f"{name}.json").exists():
            path.write_text(json.dumps(work()))
        return json.loads(path.read_text())

    def align(self, train, test, method: str, model: str = SMALL, name: str = "scratch", **options) -> AlignReport:
        """Align with default settings. A result that is refused as chance is reported all the same."""
        try:
            return self.model(model).align(
                train, test=test, out=self.out / f"{name}.safetensors", method=method, **options
            )
        except nasa.UnusableError as error:
            return error.report
