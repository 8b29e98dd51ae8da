"""The `score` workflow: measure a model's NAS, and its bias where the items have labels."""

from collections.abc import Sequence
from functools import partial

from nasa.backends.base import Capability
from nasa.core.groups import unseen
from nasa.core.items import Item
from nasa.core.options import ScoreOptions
from nasa.core.progress import Progress, Tick
from nasa.data.dataset import Data, dataset_for
from nasa.delta.file import Delta
from nasa.reports.score import ScoreAccumulator, ScoreReport, Subject, score_report
from nasa.workflows.chunked import ChunkedRun
from nasa.workflows.predictor import Predictor
from nasa.workflows.source import Loadable


def score(source: Loadable, data: Data, options: ScoreOptions, progress: Progress) -> ScoreReport:
    dataset, model = dataset_for(data, options), source.load(progress, {Capability.NAS})
    backend, template = model.backend, model.backend.template
    run = ChunkedRun(model, dataset.items)
    swapped = (
        None if options.one_order else ChunkedRun(Predictor(backend.with_template(template.swapped())), dataset.items)
    )
    identity = {"model": backend.name, "fingerprint": backend.origin.fingerprint, "dtype": backend.dtype}
    return score_report(
        Subject(**identity, delta=model.delta_id, template=template),
        dataset,
        _accumulate(run, partial(progress, "Scoring")),
        _accumulate(swapped, partial(progress, "Scoring with the label words swapped")) if swapped else None,
        calibration=model.calibration,
        policy=model.policy,
        seed=options.seed,
        warnings=model.warnings + dataset.warnings + run.warnings + _leakage_warnings(model.delta, dataset.items),
    )


def _accumulate(run: ChunkedRun, tick: Tick) -> ScoreAccumulator:
    totals = ScoreAccumulator(len(run.items))
    for rows, prompts, outcomes in run.chunks(tick, nas=True):
        totals.add(rows, outcomes, sum(len(prompt.input_ids) - prompt.first_row for prompt in prompts))
    return totals


def _leakage_warnings(delta: Delta | None, items: Sequence[Item]) -> tuple[str, ...]:
    seen = frozenset(delta.manifest.training.row_hashes if delta else ())
    if not seen or not (repeats := len(items) - len(unseen(items, seen))):
        return ()
    return (f"The delta was made from {repeats} of these {len(items)} items, which flatters it. Use other rows.",)
