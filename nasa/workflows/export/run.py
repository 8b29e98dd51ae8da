"""Export from end to end: write the files, load them as another program would, and measure the difference."""

import gc
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from nasa.backends.base import Floats
from nasa.backends.local.architecture_check import plain_logit
from nasa.backends.local.devices import pick_device, place
from nasa.backends.local.export.adapter import Adapter
from nasa.backends.local.export.merged import write_merged
from nasa.checkpoints.adapters import attach
from nasa.checkpoints.checkpoint import Checkpoint, with_folder
from nasa.checkpoints.loading import read_network
from nasa.core.errors import OptionError
from nasa.core.options import ExportOptions, LoadOptions
from nasa.core.progress import Progress
from nasa.data.dataset import Dataset
from nasa.delta.file import Delta
from nasa.model import Model, Stages
from nasa.prompting.prompts import Prompt
from nasa.reports.export import ExportReport, Fidelity, advice
from nasa.stats.calibration import Calibration, sigmoid
from nasa.workflows.export.serving_config import Recipe, recipe_of


@dataclass(frozen=True)
class Reference:
    """What an export needs of the loaded delta. It holds no network, so only one is in memory at a time."""

    checkpoint: Checkpoint
    dtype: torch.dtype
    prompts: Sequence[Prompt]
    logit: Floats
    recipe: Recipe
    adapter: Adapter | None


def reference_of(model: Model, delta: Delta, data: Dataset, form: ExportOptions, progress: Progress) -> Reference:
    stages = Stages(model)
    loaded, prompts = stages.engine.loaded, stages.tokenise(data.items)
    if form.format == "peft" and loaded.checkpoint.adapter:
        raise OptionError(f"{model.name} is an adapter itself, and servers stack no two. Use the format merged.")
    progress("Asking the delta", 0, 0)
    logit = np.array([answer.logit for answer in stages.run(prompts)])
    adapter = Adapter.of(delta.tensors, stages.engine) if form.format == "peft" else None
    return Reference(loaded.checkpoint, loaded.dtype, prompts, logit, recipe_of(stages, delta), adapter)


def export_delta(
    delta: Delta, reference: Reference, form: ExportOptions, options: LoadOptions, folder: Path, progress: Progress
) -> ExportReport:
    checkpoint, adapter = reference.checkpoint, reference.adapter
    gc.collect()
    progress("Writing", 0, 0)
    if adapter:
        rank, stored = min(form.rank or adapter.exact_rank, adapter.exact_rank), "float32"
        adapter.write(folder, rank, checkpoint.origin)
        network = attach(read_network(checkpoint, reference.dtype), folder, "that was written")
    else:
        rank, stored = None, write_merged(checkpoint, delta.tensors, options.dtype, folder)
        network = read_network(with_folder(checkpoint, folder), reference.dtype)
    (folder / "nasa.json").write_text(reference.recipe.model_dump_json(indent=2) + "\n", encoding="utf-8")
    device = place(network, pick_device(options.device))
    logit = np.zeros(len(reference.prompts))
    for row, prompt in enumerate(reference.prompts):
        progress("Checking the export", row, len(logit))
        logit[row] = plain_logit(network, prompt, device)
    report = ExportReport(
        path=None,
        format=form.format,
        delta=delta.id,
        model=checkpoint.name,
        dtype=stored,
        rank=rank,
        exact_rank=adapter.exact_rank if adapter else None,
        bytes=sum(path.stat().st_size for path in folder.rglob("*")),
        fidelity=_fidelity(reference, logit, delta.manifest.calibration),
        warnings=(),
    )
    return report.model_copy(update={"warnings": tuple(advice(report, tuned=bool(delta.tensors)))})


def _fidelity(reference: Reference, logit: Floats, calibration: Calibration) -> Fidelity:
    wanted, found = calibration.call(reference.logit), calibration.call(logit)
    gap = abs(sigmoid(wanted.log_odds) - sigmoid(found.log_odds))
    return Fidelity(
        items=len(logit),
        dtype=str(reference.dtype).removeprefix("torch."),
        max_logit_difference=abs(reference.logit - logit).max(),
        max_probability_difference=gap.max(),
        mean_probability_difference=gap.mean(),
        changed_decisions=int(((wanted.decided != found.decided) | (wanted.decided & (wanted.yes != found.yes))).sum()),
    )
