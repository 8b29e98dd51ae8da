"""Each result, laid out for a person."""

from collections.abc import Mapping, Sequence

from nasa.alignment.budget import Budget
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
    "recall_at_5pct_false_accept": ("recall at 5% false accepts", ".3f"),
    "false_accept_rate": ("false accepts", ".3f"),
    "false_reject_rate": ("false rejects", ".3f"),
    "coverage": ("coverage", ".3f"),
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
    if result.gain:
        gains = {name: getattr(result.gain, name) for name in ("accuracy", "auroc", "recall_at_5pct_false_accept")}
        table(
            ["gain over the threshold", "", "95% interval"],
            [[_FIGURES[name][0], f"{g.value:+.3f}", f"{g.low:+.3f} to {g.high:+.3f}"] for name, g in gains.items()],
        )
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
    if result.yes_share:
        say(f"Calibrated probabilities assume that {100 * result.yes_share:.3g}% of items are Yes.")
    say(result.summary, "bold")


def show_alignment(report: AlignReport) -> None:
    say(f"Wrote {report.delta} to {report.path}." if report.path else f"Stored as {report.delta}.")
    if report.recentred:
        name, data = report.recentred.parent or report.model, report.recentred.data
        say(f"{name} leaned {report.lean.capitalize()} on {report.recentred.items} items of {data}, and is recentred.")
    else:
        rows = report.rows
        say(f"{report.model} leans {report.lean.capitalize()}.", "bold")
        say(f"Method {report.method}: {rows.train} training, {rows.validation} validation and {rows.test} test items.")
        for reason in dict.fromkeys(head.chosen_by for head in report.heads):
            heads = " ".join(f"{head.layer}.{head.head}" for head in report.heads if head.chosen_by == reason)
            say(f"Tuned heads (layer.head) chosen {'at random' if reason == 'random' else f'by {reason}'}: {heads}")
    if report.calibration.budget:
        say(_promise(report.calibration.budget))
    if harm := report.harm:
        table(
            ["harm check", "base", "aligned"],
            [
                [f"accuracy of {harm.questions} short answers", *(f"{value:.3f}" for _, value in harm.accuracy)],
                ["loss on their right answers", *(f"{value:.3f}" for _, value in harm.answer_loss)],
                ["KL on free-form replies", "", f"{harm.kl:.4f}"],
            ],
        )
    show_evaluation(report.evaluation)


def _promise(budget: Budget) -> str:
    limits = {"false accepts": budget.max_false_accept, "false rejects": budget.max_false_reject}
    promised = " and ".join(f"{100 * limit:g}% {name}" for name, limit in limits.items() if limit)
    between = ", and it abstains between" if budget.accept_above > budget.reject_up_to else ""
    return (
        f"At most {promised}, at 95% confidence, on items like these: yes above a logit of "
        f"{budget.accept_above:+.2f}, no up to {budget.reject_up_to:+.2f}{between}."
    )


def _lean(metrics: Metrics) -> str:
    rate = f"It says Yes to {metrics.yes_rate:.0%} of the items"
    if metrics.bias is None:
        return f"{rate}."
    side = "neither way" if abs(metrics.bias) < _SLIGHT_BIAS else "No" if metrics.bias > 0 else "Yes"
    return f"{rate}, and leans {side}: bias {metrics.bias:+.3f}."


def _metrics(columns: Mapping[str, Metrics]) -> None:
    known = [name for name in _FIGURES if any(getattr(metrics, name) is not None for metrics in columns.values())]
    if all(metrics.coverage == 1 for metrics in columns.values()):
        known.remove("coverage")
    table(["", *columns], [[_FIGURES[name][0], *(_figure(own, name) for own in columns.values())] for name in known])


def _figure(metrics: Metrics, name: str) -> str:
    value = getattr(metrics, name)
    return "-" if value is None else format(value, _FIGURES[name][1])
