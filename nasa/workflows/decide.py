"""The `decide` workflow: answer each item, in order."""

from functools import partial

from nasa.core.options import DataOptions
from nasa.core.progress import Progress
from nasa.data.dataset import Data, dataset_for
from nasa.reports.answers import Answer, Decisions, answers
from nasa.workflows.chunked import ChunkedRun
from nasa.workflows.source import Loadable


def decide(source: Loadable, data: Data, options: DataOptions, progress: Progress) -> Decisions:
    dataset, model = dataset_for(data, options), source.load(progress)
    run, found = ChunkedRun(model.backend, dataset.items), dict[int, Answer]()
    for rows, prompts, predictions in run.chunks(partial(progress, "Deciding")):
        found.update(zip(rows, answers([prompt.id for prompt in prompts], predictions, model.calibration), strict=True))
    ordered, warnings = tuple(found[row] for row in range(len(found))), model.warnings + dataset.warnings + run.warnings
    return Decisions(model=model.backend.name, delta=model.delta_id, answers=ordered, warnings=warnings)
