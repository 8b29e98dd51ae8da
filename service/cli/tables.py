"""Each result, laid out for a person."""

from collections.abc import Mapping, Sequence

from nasa.engine.prompts import Prompt
from nasa.reports.alignment import AlignReport
from nasa.reports.answers import Decisions
from nasa.reports.evaluation import Evaluation
from nasa.reports.metrics import Metrics
from nasa.reports.score import ScoreReport
from service.cli.terminal import say, table

_FIGURES = {
    "accuracy": ("accuracy", ".3f"),
    "precision": ("precision", ".3f"),
    "recall": ("recall", ".3f"),
    "f1": ("F1", ".3f"),
    "bias": ("bias", "+.3f"),
    "yes_rate": ("Yes rate", ".3f"),
    "auroc": ("AUROC", ".3f"),
    "ece": ("ECE", ".3f"),
    "brier": ("Brier", ".3f"),
    "nas": ("NAS", "+.1f"),
}
_TREATMENTS = {
    "base": "base",
    "calibrated": "base + threshold",
    "aligned": "aligned",
    "aligned_calibrated": "aligned + calibration",
}
_HEADS_SHOWN = 10
_SLIGHT_BIAS = 0.05


def show_prompts(prompts: Sequence[Prompt]) -> None:
    for prompt in prompts:
        say(
            f"{prompt.id}: {len(prompt.input_ids)} tokens, Yes word at {prompt.yes_position}, "
            f"No word at {prompt.no_position}, NAS from {prompt.first_row}",
            "bold",
        )
        say(f"{prompt.text}\n")


def show_decisions(result: Decisions) -> None:
    table(
        ["id", "decision", "P(Yes)", "confidence", "logit", "label mass"],
        [
            [a.id, a.decision, f"{a.probability:.3f}", f"{a.confidence:.3f}", f"{a.logit:+.2f}", f"{a.label_mass:.3f}"]
            for a in result.answers
        ],
        left=(0, 1),
    )


def show_score(report: ScoreReport) -> None:
    with_delta = f" with {report.delta}" if report.delta else ""
    say(f"{report.model}{with_delta}, on {report.items} items of {report.data}", "bold")
    say(_lean(report.metrics))
    say(
        f"NAS {report.nas:+.1f} ({report.nas_per_token:+.2f} a token); "
        f"{report.order_balanced_nas:+.1f} over both orders of the label words."
    )
    _metrics({"all items": report.metrics})
    if report.domains:
        names = ["accuracy", "bias", "yes_rate", "auroc", "nas"]
        table(
            ["domain", *(_FIGURES[name][0] for name in names)],
            [[domain, *(_figure(metrics, name) for name in names)] for domain, metrics in report.domains.items()],
        )
    if report.heads:
        table(
            ["query-agnostic No head", "NAS", "consistency"],
            [[f"{h.layer}.{h.head}", f"{h.nas:+.2f}", f"{h.consistency:.0%}"] for h in report.heads[:_HEADS_SHOWN]],
        )
    if len(report.heads) > _HEADS_SHOWN:
        say(f"--json lists {len(report.heads) - _HEADS_SHOWN} more.")


def show_evaluation(result: Evaluation) -> None:
    _metrics({title: getattr(result, name) for name, title in _TREATMENTS.items()})
    if result.domains:
        table(
            ["domain: base → served", "items", "accuracy", "bias", "AUROC"],
            [
                [domain, own.items]
                + [
                    f"{_figure(own.base, name)} → {_figure(own.aligned_calibrated, name)}"
                    for name in ("accuracy", "bias", "auroc")
                ]
                for domain, own in result.domains.items()
            ],
        )
    say()
    say(result.summary, "bold")


def show_alignment(report: AlignReport) -> None:
    rows = report.rows
    say(f"{report.model} leans {report.lean.capitalize()}.", "bold")
    say(f"Method {report.method}: {rows.train} training, {rows.validation} validation and {rows.test} test items.")
    for reason in dict.fromkeys(head.chosen_by for head in report.heads):
        heads = " ".join(f"{head.layer}.{head.head}" for head in report.heads if head.chosen_by == reason)
        say(f"Tuned heads (layer.head) chosen {'at random' if reason == 'random' else f'by {reason}'}: {heads}")
    show_evaluation(report.evaluation)
    say(f"Wrote {report.delta} to {report.path}." if report.path else f"Stored as {report.delta}.")


def _lean(metrics: Metrics) -> str:
    rate = f"It says Yes to {metrics.yes_rate:.0%} of the items"
    if metrics.bias is None:
        return f"{rate}."
    side = "neither way" if abs(metrics.bias) < _SLIGHT_BIAS else "No" if metrics.bias > 0 else "Yes"
    return f"{rate}, and leans {side}: bias {metrics.bias:+.3f}."


def _metrics(columns: Mapping[str, Metrics]) -> None:
    known = [name for name in _FIGURES if any(getattr(metrics, name) is not None for metrics in columns.values())]
    table(["", *columns], [[_FIGURES[name][0], *(_figure(own, name) for own in columns.values())] for name in known])


def _figure(metrics: Metrics, name: str) -> str:
    value = getattr(metrics, name)
    return "-" if value is None else format(value, _FIGURES[name][1])
