"""Each result as one HTML file, with no script and no outside request."""

from functools import cache

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from nasa.core.text import printable
from nasa.reports import formatting as words
from nasa.reports.alignment import AlignReport
from nasa.reports.answers import Decisions
from nasa.reports.evaluation import Evaluation
from nasa.reports.export import ExportReport
from nasa.reports.gate import GateReport
from nasa.reports.score import ScoreReport
from nasa.reports.study import StudyReport
from nasa.stats.curves import curves

Report = ScoreReport | Decisions | AlignReport | Evaluation | GateReport | ExportReport | StudyReport
POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_PAGES = {
    ScoreReport: "score",
    Decisions: "decisions",
    AlignReport: "alignment",
    Evaluation: "evaluation",
    GateReport: "gate",
    ExportReport: "export",
    StudyReport: "study",
}


def render(report: Report) -> str:
    return _environment().get_template(f"{_PAGES[type(report)]}.html").render(report=report)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__name__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.globals |= {"words": words, "policy": POLICY, "score_curves": _score_curves, "np": np}
    return environment


def _score_curves(report: ScoreReport) -> object:
    labelled = np.array([item.label is not None for item in report.per_item])
    labels = np.array([item.label is True for item in report.per_item])
    return curves(report.calls().log_odds[labelled], labels[labelled])
