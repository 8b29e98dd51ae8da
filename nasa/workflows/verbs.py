"""The table of verbs, from which a command and a job both find the workflow to run and the options that it takes."""

from collections.abc import Callable
from typing import NamedTuple

from nasa.core.options import DataOptions, ExportOptions, ScoreOptions
from nasa.methods.registry import AlignOptions
from nasa.reports.warnings import Result
from nasa.workflows.align import align
from nasa.workflows.batch import decide_rows
from nasa.workflows.estimate import estimate
from nasa.workflows.export.workflow import export
from nasa.workflows.measure import evaluate, score
from nasa.workflows.refit import refit


class Verb(NamedTuple):
    run: Callable[..., Result]
    """It takes the model, the data, the options and a progress callback, and any other files as keywords."""
    options: type[DataOptions]


VERBS = {
    "score": Verb(score, ScoreOptions),
    "align": Verb(align, AlignOptions),
    "evaluate": Verb(evaluate, DataOptions),
    "decide": Verb(decide_rows, DataOptions),
    "export": Verb(export, ExportOptions),
    "estimate": Verb(estimate, DataOptions),
    "refit": Verb(refit, AlignOptions),
}
