"""Each result as a page of blocks, which the terminal, HTML and Markdown all render."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from nasa.delta.manifest import Harm, TunedHead
from nasa.reports.alignment import AlignReport, Candidate, ChoiceAlignReport, PolicyReport, RefitReport
from nasa.reports.answers import ABSTAIN_REASONS, Answer, AnyAnswer, ChoiceAnswer, Decisions
from nasa.reports.blocks import Block, Cell, Chart, Detail, Page, Row, Table
from nasa.reports.estimate import EstimateReport
from nasa.reports.evaluation import Cascade, ChoiceComparison, ChoiceEvaluation, Comparison, Evaluation, Flips
from nasa.reports.export import ExportReport
from nasa.reports.formatting import FIGURES, MEANINGS, POLICIES, TREATMENTS, number, span, with_interval
from nasa.reports.gate import AnyGateReport, GateReport, GateSeries
from nasa.reports.results import AnyAlignReport, AnyEvaluation, AnyScoreReport
from nasa.reports.score import ChoiceScoreReport, ScoreReport
from nasa.reports.study import StudyReport
from nasa.reports.warnings import Result
from nasa.stats.budget import Budget
from nasa.stats.choice_metrics import ChoiceMetrics, PositionBias
from nasa.stats.metrics import Metrics, curves

_Blocks = Iterator[Block]
_Metrics = Metrics | ChoiceMetrics

_MAIN_FIGURES = ("accuracy", "bias", "auroc", "mae", "ece", "nas")
_DOMAIN_FIGURES = {*_MAIN_FIGURES, "yes_rate", "macro_f1", "spearman", "weighted_kappa"}
_DOMAIN_CHANGES = ("accuracy", "bias", "auroc", "mae")
_CHOICE_TREATMENTS = {"base": "base", "calibrated": "base + calibration", "aligned_calibrated": "the delta"}
_TONES = {
    **dict.fromkeys(("beat", "passed", "holds", "kept", "right"), "good"),
    **dict.fromkeys(("lost", "failed", "cannot tell", "does not hold", "cancelled", "wrong"), "bad"),
}
_TOP = 10
"""The length of a list of heads or of mistakes."""
_MAX_MATRIX_OPTIONS = 20
_MAX_OPTION_CHARACTERS = 60


def describe(report: Result) -> Page:
    match report:
        case ScoreReport() | ChoiceScoreReport():
            page = Page("Score", report.summary, _score(report))
        case Evaluation() | ChoiceEvaluation():
            page = Page(
                "Evaluation", report.summary, [*_cascade(report.cascade), *_gain(report), *_cost(report)], _tone(report)
            )
        case AlignReport() | ChoiceAlignReport():
            page = Page("Alignment", report.evaluation.summary, _alignment(report), _tone(report.evaluation))
        case PolicyReport():
            page = Page("Revision", report.summary)
        case RefitReport():
            page = Page("Refit", report.summary, _refit(report), _TONES.get(report.verdict, "doubt"))
        case Decisions():
            page = _decisions(report)
        case EstimateReport():
            page = Page("Estimate", report.summary, [Table("", _shares(report))])
        case ExportReport():
            contents = "nasa.json, beside the weights, has the prompt and the calibration."
            if report.message:
                contents = f"It takes the chat message {report.message!r}. Its README.md has a request to copy."
            page = Page("Export", report.summary, [report.description, contents])
        case GateReport() | GateSeries():
            page = _gate(report)
        case StudyReport():
            page = Page("Study", report.summary, _study(report))

    blocks = list(filter(None, page.blocks))
    if report.endpoint:
        blocks.insert(0, report.endpoint.summary)
    return page._replace(blocks=blocks, subject=subject(report), notes=report.notes, warnings=report.warnings)


def subject(report: Any) -> str:
    """Name the model that a result is about, with whichever the result has of a delta, data and a precision."""
    text = str(report.model)
    if getattr(report, "delta", None):
        text += f" with {report.delta}"
    if hasattr(report, "data"):
        text += f", on {report.items} items of {report.data}"
    if not getattr(report, "dtype", "unknown").startswith("unknown"):
        text += f", in {report.dtype}"
    return text


def _score(report: AnyScoreReport) -> _Blocks:
    yield from _cards(report.metrics, lambda name: Cell(_figure(report.metrics, name)))
    if isinstance(report, ScoreReport):
        yield from _bias(report)
    else:
        if report.position_bias:
            yield from _positions(report.position_bias)
        yield from _mistakes(report.metrics)
    yield Table(
        "By domain",
        ({"domain": name, **one.model_dump(include=_DOMAIN_FIGURES)} for name, one in report.domains.items()),
    )
    yield _all_figures({"all items": report.metrics}, {"all items": report.intervals})


def _bias(report: ScoreReport) -> _Blocks:
    if report.nas is not None:
        balanced = report.order_balanced_nas
        both = "" if balanced is None else f"; {balanced:+.1f} over both orders of the label words"
        yield f"NAS {report.nas:+.1f} ({report.nas_per_token:+.2f} a token){both}."
    yield _intervals(report.intervals and {"model": report.intervals})
    yield _head_maps(report.head_nas)
    yield Table(
        "Heads that favour No whatever the question",
        (
            {"layer.head": _place(head), "nas": head.nas, "consistency": head.consistency}
            for head in report.heads[:_TOP]
        ),
        f"The JSON lists all {len(report.heads)}." if report.heads[_TOP:] else "",
    )

    if report.intervals and report.has_probabilities:
        counted = np.array([one.label is not None and not (one.repeat or one.unmeasured) for one in report.per_item])
        labels = np.array([one.label is True for one in report.per_item])
        yield _curves({"model": curves(report.decisions().log_odds[counted], labels[counted])})


def _positions(bias: PositionBias) -> _Blocks:
    yield Chart(
        "positions",
        "Position bias",
        bias.shares,
        "The other figures do not use letters, and do not depend on the order in which you list the choices.",
        {"favoured": bias.favoured},
    )
    favoured = " and ".join(f"{place + 1} ({bias.shares[place]:.0%} of answers)" for place in bias.favoured)
    side = f"It favours position {favoured}." if favoured else "It favours no position clearly."
    accuracy = "" if bias.accuracy is None else f" Its accuracy that way is {number(bias.accuracy)}."
    yield (
        f"Asked for a letter, as other servers do, the model changes its answer with the order on "
        f"{bias.changes.value:.0%} of {bias.items} items. {side}{accuracy}"
    )


def _mistakes(metrics: ChoiceMetrics) -> _Blocks:
    if not (confusion := metrics.confusion):
        return
    values = list(map(_shortened, confusion.values))
    matrix = [{"label": Cell(f"{place}. {value}")} for place, value in enumerate(values, 1)]
    mistakes = []
    for (label, answer), count in np.ndenumerate(confusion.counts):
        tone = "good" if answer == label else "bad"
        matrix[label][str(answer + 1)] = Cell(str(count), tone) if count else Cell("·")
        if count and answer != label:
            mistakes.append({"label": values[label], "answer": values[answer], "items": count})
    mistakes.sort(key=itemgetter("items"), reverse=True)

    if len(values) <= _MAX_MATRIX_OPTIONS:
        note = "Each row is a label, and each column the answer that has its number."
        yield Table("Labels against answers", matrix, note, detail=True)
    yield Table("The commonest mistakes", mistakes[:_TOP])


def _alignment(report: AnyAlignReport) -> _Blocks:
    if report.like and (rivals := report.like.rivals):
        yield f"{report.like.summary} The old figure is {rivals.current:.3f}, and the new one {rivals.refitted:.3f}."
    if isinstance(report, AlignReport):
        yield report.bias_summary
        if report.calibration.budget:
            yield _budget(report.calibration.budget)
    if least := report.calibration.min_confidence:
        held = 1 - report.evaluation.aligned_calibrated.coverage
        yield (
            f"The delta abstains below a confidence of {least:.3f}, and did so on {held:.0%} of the items. The base's "
            "threshold is set to abstain too, so that the two can be compared."
        )
    yield from _gain(report.evaluation, getattr(report, "heads", ()), report.out_of_domain)

    figure = getattr(report.evaluation, "figure", "auroc")
    if rival := report.wording:
        gives = f"{FIGURES[figure]} {with_interval(rival.figure, figure)}"
        yield f"With no model, the words of the {rival.field} alone give {gives} on {rival.items} items."
    yield Table(
        "On a domain that the fit has not seen",
        (
            {"domain": name, "items": one.items, "fitted with it": one.with_it, "without it": one.without_it}
            for name, one in report.left_out.items()
        ),
        f"Each figure is the read-out's {FIGURES[figure]} on the training rows, with its 95% interval. Those rows also "
        "chose its layers, so compare the two columns with each other, and not with the test's figures.",
    )

    yield Detail("The fit", heading=True)
    yield report.fit_summary
    yield Table(
        "",
        (
            {
                "method": one.method,
                "": _toned("kept" * one.kept),
                figure: one.auroc if isinstance(one, Candidate) else one.figure,
                "rows": one.rows or None,
                "seconds": round(one.seconds) if isinstance(one, Candidate) and one.rows else None,
                "outcome": one.note,
            }
            for one in report.candidates
        ),
        "What auto tried, with 95% intervals. The margins are from the fits that made the choice, and so flatter the "
        "winner. Its own figure is from the test, and may show less of a lead.",
    )
    if isinstance(report, AlignReport):
        yield from _tuning(report)
    yield from _cost(report.evaluation)


def _budget(budget: Budget) -> str:
    limits = {"false accepts": budget.max_false_accept, "false rejects": budget.max_false_reject}
    promised = " and ".join(f"{100 * limit:g}% {name}" for name, limit in limits.items() if limit)
    between = ", and it abstains between" if budget.accept_above > budget.reject_up_to else ""
    return (
        f"At most {promised}, at 95% confidence, on items like these: yes above a logit of "
        f"{budget.accept_above:+.2f}, no up to {budget.reject_up_to:+.2f}{between}."
    )


def _tuning(report: AlignReport) -> _Blocks:
    steps = (
        {
            "heads": "all" if step.layer is None else _place(step),
            "epoch": step.epoch,
            "validation loss": step.loss,
            "bias": step.bias,
            "nas": step.nas,
            "outcome": _toned("kept" if step.kept else "cancelled"),
            "": step.note.removeprefix("cancelled: "),
        }
        for step in report.steps
    )
    yield Table("", steps, "Each epoch of tuning, before calibration.", detail=True)
    for reason, words in {"nas": "by NAS", "effect": "by effect", "random": "at random"}.items():
        if heads := [_place(head) for head in report.heads if head.chosen_by == reason]:
            yield f"Tuned heads (layer.head) chosen {words}: {', '.join(heads)}."
    yield Table(
        "The heads that the read-out relies on, and those with the highest NAS",
        (
            {"layer.head": _place(one), "share": _share(one.share), "nas": one.nas, "rank by NAS": one.nas_rank}
            for one in report.read_heads
        ),
        "A head's share is its part in how the read-out's score varies. A high NAS marks a head that favours No.",
    )
    yield Table(
        "Label these next",
        ({"id": one.id, "P(Yes)": one.probability, "item": one.text} for one in report.to_label),
        "The unlabelled items that the delta is least sure of.",
    )


def _cascade(cascade: Cascade | None) -> _Blocks:
    if cascade:
        yield Chart("cascade", "With the fallback", cascade)
        yield Table(
            "Accuracy against the share that is sent on",
            ({"sent on": f"{point.share:.0%}", "accuracy": point.accuracy} for point in cascade.curve),
            "Pick a share, and align the delta to abstain on it. All other figures are the delta's alone.",
        )


def _tone(result: AnyEvaluation) -> str:
    return "bad" if result.usable is False else _TONES.get(result.verdict, "doubt")


def _gain(result: AnyEvaluation, tuned: Sequence[TunedHead] = (), policy: str = "") -> _Blocks:
    """Describe the main figures of an evaluation, before and after."""
    yield from _cards(
        result.base,
        lambda name: Cell(_change(result, name), note=f"calibration alone: {_figure(result.calibrated, name)}"),
        _measured_on(result),
    )
    if result.chance and result.chance.passed:
        yield result.chance.summary
    if result.out_of_domain is not None:
        effect = policy and f" Such items {POLICIES[policy]}."
        yield f"{result.out_of_domain} of the {result.items} items were flagged as unlike the training rows.{effect}"
    if isinstance(result, ChoiceEvaluation):
        yield f"The best constant answer gets {FIGURES[result.figure]} {number(result.constant)}."
        return

    if result.yes_share:
        yield f"Calibrated probabilities assume that {100 * result.yes_share:.3g}% of items are Yes."
    yield _intervals(
        result.intervals, " “Base + threshold” is the rival, and “aligned + calibration” is what the delta serves."
    )
    nas = result.head_nas
    yield _head_maps(nas.base) if nas.base == nas.aligned else _head_maps(nas.aligned, before=nas.base, tuned=tuned)
    yield _curves(result.curves)


def _cost(result: AnyEvaluation) -> _Blocks:
    """Describe the rest of an evaluation: what went wrong or changed beside the gain, and all its figures."""
    if isinstance(result, ChoiceEvaluation):
        yield from _mistakes(result.aligned_calibrated)
        titles = _CHOICE_TREATMENTS
        intervals: dict[str, object] = {titles[key]: {result.figure: one} for key, one in result.intervals.items()}
    else:
        yield _harm(result.harm)
        yield from _flips(result.flips)
        if result.gain:
            names = ("accuracy", "auroc", "recall_at_5pct_false_accept")
            gains = ({"": FIGURES[name], "gain": getattr(result.gain, name)} for name in names)
            yield Table("The gain over a threshold, with 95% intervals", gains)
        titles = TREATMENTS
        intervals = {titles[key]: one for key, one in result.intervals.items()}

    domains = (
        {"domain": domain, "items": one.items, **{name: _change(one, name) for name in _DOMAIN_CHANGES}}
        for domain, one in result.domains.items()
        if one.base.accuracy is not None
    )
    yield Table("By domain, from the base to what the delta serves", domains, _measured_on(result))
    yield _all_figures({title: getattr(result, key) for key, title in titles.items()}, intervals, _measured_on(result))


def _measured_on(result: AnyEvaluation) -> str:
    items = f"{result.items} {'cross-validated' if result.cross_validated else 'held-out'} items"
    if sample := getattr(result, "base_items", None):
        return f"The delta's figures are from {items}. The base's and the calibrated base's are from only {sample}."
    return f"On the same {items}."


def _change(comparison: Comparison | ChoiceComparison, name: str) -> str:
    change = f"{_figure(comparison.base, name)} → {_figure(comparison.aligned_calibrated, name)}"
    return "-" if change == "- → -" else change


def _harm(harm: Harm | None) -> Block:
    if not harm:
        return Detail("No head was tuned, so the model's other answers are the base's.")
    rows = [
        {"": f"accuracy of {harm.questions} short answers", **dict(harm.accuracy)},
        {"": "loss on their right answers", **dict(harm.answer_loss)},
        {"": "KL divergence on free-form replies", "base": "", "aligned": f"{harm.kl:.4f}"},
    ]
    return Table("Harm check", rows, f"What else changed, as measured when the delta was made. {harm.backed_off or ''}")


def _flips(flips: Flips) -> _Blocks:
    yield Detail("Items that changed sides", heading=True)
    outcome = f" Now wrong: {flips.broken}. Now right: {flips.fixed}." * bool(flips.broken + flips.fixed)
    yield f"Items that changed sides: {flips.count}.{outcome}"
    rows = (
        {
            "id": one.id,
            "item": one.text,
            "now says": "Yes" if one.yes else "No",
            "which is": _toned({True: "right", False: "wrong", None: ""}[one.right]),
            "P(Yes) before": one.before,
            "after": one.after,
        }
        for one in flips.items
    )
    yield Table("", rows, "Those of each kind that moved furthest." * (len(flips.items) < flips.count), detail=True)


def _refit(report: RefitReport) -> _Blocks:
    rivals = {"feedback": report.feedback, "the original task": report.original}
    yield f"The refit {report.delta} is compared with {report.current or f'the base {report.model}'}."
    yield report.alignment.fit_summary
    yield Table(
        "", ({report.figure: name, **dict(one)} for name, one in rivals.items() if one), "Gains have 95% intervals."
    )


def _decisions(result: Decisions) -> Page:
    file = result.file
    counts = file.answers if file else Counter(one.outcome for one in result.answers)
    verdict = ", ".join(f"{count:,} {name}" for name, count in counts.items()).replace("answer", "answered")
    if file and file.resumed:
        verdict += f" ({file.resumed:,} from an earlier run)"
    if sent_on := sum(one.answered_by == "fallback" for one in result.answers):
        verdict += f". The fallback gave {sent_on:,} of the answers"
    table = Table("", map(_answer, result.answers), detail=bool(file))
    reasoning = getattr(result.answers[0], "reasoning", None) if len(result.answers) == 1 else None
    blocks = [f"Wrote the answers to {file.path}." if file else "", table, reasoning or ""]
    return Page("Decisions", f"{verdict}.", blocks)


def _answer(one: AnyAnswer) -> Row:
    remark = "answered by the fallback" * (one.answered_by == "fallback")
    if one.abstain_reason:
        remark = ABSTAIN_REASONS[one.abstain_reason]
    elif one.out_of_domain:
        remark = f"out of domain, answered by the {one.answered_by}"
    part = getattr(one, "part", None)
    return {
        "id": one.id,
        "decision": _answer_text(one),
        "P(Yes)": getattr(one, "probability", None),
        "confidence": one.confidence,
        "logit": getattr(one, "logit", None),
        "label mass": one.label_mass,
        "remark": remark,
        "settled by part": part and f"{part.index + 1} of {part.count}, characters {part.start} to {part.end}",
    }


def _answer_text(answer: AnyAnswer) -> str:
    if isinstance(answer, Answer):
        return answer.decision
    if isinstance(answer, ChoiceAnswer):
        text = _shortened(str(answer.choice))
    else:
        text = f"{answer.score:.2f} (nearest: {_shortened(answer.probabilities[round(answer.score)].label)})"
    return f"abstain, would be {text}" if answer.abstained else text


def _shares(report: EstimateReport) -> Iterator[Row]:
    for name, shares in [("all items", report), *report.domains.items()]:
        for option, share in (shares.options or {"": shares}).items():
            yield {
                "share of Yes" if report.type == "predicate" else "share": f"{name}: {option}" if option else name,
                **share.model_dump(include={"items", "labelled", "raw", "estimate"}),
                "95% interval": span(share.labels_only and share, "estimate"),
                "from the labels alone": span(share.labels_only, "estimate"),
            }


def _gate(report: AnyGateReport) -> Page:
    outcome = "passed" if report.passed else "failed" if report.failed else "cannot tell"
    parts = report.checks if isinstance(report, GateReport) else report.checkpoints
    tone = "bad" if not report.passed else "doubt" if any(one.outcome == "too few rows" for one in parts) else "good"
    blocks = _checks(report) if isinstance(report, GateReport) else _series(report)
    return Page(f"Bias gate: {outcome}", report.summary, blocks, tone)


def _checks(report: GateReport) -> _Blocks:
    columns = {}
    if baseline := report.baseline:
        yield f"The baseline is {subject(baseline)}."
        columns["baseline"] = baseline.metrics
    columns["this model"] = report.metrics

    yield Table("", ({"check": c.name, "result": _toned(c.outcome), "detail": c.message} for c in report.checks))
    yield _head_maps(report.head_nas, before=baseline and baseline.head_nas, titles=("Baseline", "This model"))
    yield _moved_heads(report)
    if report.flips:
        yield from _flips(report.flips)
    yield _all_figures(columns, {}, detail=True)
    yield from _meanings(report.metrics)


def _series(report: GateSeries) -> _Blocks:
    figures = report.figures
    yield Chart("series", "", figures, options={"points": report.checkpoints})

    rows: list[dict[str, object]] = [
        {"checkpoint": one.model, "result": _toned(one.outcome)} for one in report.checkpoints
    ]
    for name, checks in figures.items():
        for row, check in zip(rows, checks, strict=True):
            row[name] = number(check.value) + f" ({check.outcome})" * (not check.passed) if check else "-"
    yield Table("", rows)
    yield _moved_heads(report, f"From {report.moved_from} to {report.moved_to}.")


def _moved_heads(report: AnyGateReport, note: str = "") -> Table:
    return Table(
        "The heads that moved most",
        (
            {"layer.head": _place(h), "NAS before": h.before, "NAS after": h.after, "NAS change": h.after - h.before}
            for h in report.moved_heads
        ),
        note,
    )


def _study(report: StudyReport) -> _Blocks:
    datasets = ", ".join(f"{name} ({count} items)" for name, count in report.datasets.items())
    yield f"Tuned on {report.train}, and tested on {datasets}."
    yield Table(
        "",
        (
            {
                "claim": one.claim,
                "verdict": _toned(one.verdict),
                "figure": one.figure,
                "value (95% interval)": one.value,
                "bar": one.margin,
            }
            for one in report.claims
        ),
    )
    yield Detail("Each 95% interval is from resampling the test items. It leaves out the luck of one tuning run.")
    yield from map(Detail, MEANINGS.values())

    for experiment in report.experiments:
        yield Detail(experiment.title, heading=True)
        yield from experiment.notes
        for table in experiment.tables:
            rows = (
                {name.replace("_", " "): text for name, text in row.labels.items()}
                | {name: Cell(number(one.value, name), note=span(one, name)) for name, one in row.figures.items()}
                for row in table.rows
            )
            yield Table("", rows, table.title, detail=True)


def _cards(metrics: _Metrics, card: Callable[[str], Cell], note: str = "") -> _Blocks:
    """Show each main figure that `metrics` has, and say what the less known ones mean."""
    yield Chart("cards", "", {FIGURES[name]: card(name) for name in _defined(metrics, _MAIN_FIGURES)}, note)
    yield from _meanings(metrics)


def _meanings(metrics: _Metrics) -> list[Detail]:
    return [Detail(MEANINGS[name]) for name in _defined(metrics, MEANINGS)]


def _all_figures(
    columns: Mapping[str, _Metrics], intervals: Mapping[str, Any], note: str = "", *, detail: bool = False
) -> Table:
    """Show the figures of each column, over their `intervals` where the column has some."""
    abstains = any(metrics.coverage < 1 for metrics in columns.values())
    rows = []
    for name, title in FIGURES.items():
        cells = {
            column: Cell(_figure(metrics, name), note=span(dict(intervals.get(column) or ()).get(name), name))
            for column, metrics in columns.items()
        }
        if any(cell.text != "-" for cell in cells.values()) and (abstains or name not in ("coverage", "error_rate")):
            rows.append({"": title, **cells})
    return Table("All figures", rows, note, detail=detail)


def _defined(metrics: _Metrics, names: Iterable[str]) -> list[str]:
    return [name for name in names if getattr(metrics, name, None) is not None]


def _figure(metrics: _Metrics, name: str) -> str:
    return number(getattr(metrics, name, None), name)


def _intervals(intervals: object, note: str = "") -> Chart:
    return Chart("intervals", "Precision, recall and bias", intervals, f"Lines are 95% intervals.{note}")


def _head_maps(nas: object, **options: object) -> Chart:
    return Chart("head_maps", "Where the attention leans", nas, options=options)


def _curves(by_key: object) -> Chart:
    return Chart("curves", "Probabilities and ranking", by_key)


def _share(share: float) -> str:
    return f"{max(share, 0):.0%}" if share else "not read"


def _place(head: Any) -> str:
    return f"{head.layer}.{head.head}"


def _toned(word: str) -> Cell:
    return Cell(word, _TONES.get(word, ""))


def _shortened(text: str) -> str:
    line = " ".join(text[: 4 * _MAX_OPTION_CHARACTERS].split())
    return f"{line[:_MAX_OPTION_CHARACTERS]}…" if len(line) > _MAX_OPTION_CHARACTERS else line
