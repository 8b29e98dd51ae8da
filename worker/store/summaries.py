"""The headline of a job's result, which is stored beside it so that a list need not load whole results."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from nasa.core.text import printable
from nasa.schemas.stored import is_delta_id

Result = Mapping[str, Any]


def summary_columns(job_type: str, result: Result) -> dict[str, str | None]:
    """Return a succeeded job's `summary` and `delta`. The summary is null if the result lacks its figures."""
    made = str(result.get("delta"))
    try:
        summary = printable(_summary(job_type, result))
    except (KeyError, TypeError, ValueError, AttributeError):
        summary = None
    return {"summary": summary, "delta": made if job_type in ("align", "refit") and is_delta_id(made) else None}


def _summary(job_type: str, result: Result) -> object:
    match job_type:
        case "score":
            return _figures(result["items"], result["metrics"])
        case "evaluate":
            return _evaluation(result)
        case "align" if "evaluation" in result:  # or else only the policy was changed
            what = "Recentred" if result.get("recentred") else f"Method {result['method']}"
            return f"{what}. {_evaluation(result['evaluation'])}"
        case "decide":
            return _decisions(result)
        case "export":
            whole = "A GGUF file" if result.get("format") == "gguf" else "A merged checkpoint"
            what = whole if result["rank"] is None else f"A LoRA adapter of rank {result['rank']}"
            return f"{what}, {result['bytes'] / 2**20:,.1f} MiB."
    return result["summary"]


def _evaluation(result: Result) -> str:
    caution = " It cannot be told from chance." if result.get("usable") is False else ""
    return _figures(result["items"], result["base"], result["aligned_calibrated"]) + caution


def _decisions(result: Result) -> str:
    counts = Counter(one.get("decision", "abstain" if one.get("abstained") else "answer") for one in result["answers"])
    counts = counts or Counter(result["file"]["answers"])
    abstained = f", {counts['abstain']:,} abstained" if counts["abstain"] else ""
    if counts["answer"]:
        return f"{counts['answer']:,} answered{abstained}."
    return f"{counts['yes']:,} Yes, {counts['no']:,} No{abstained}."


def _figures(items: int, *treatments: Result) -> str:
    """Describe the metrics of one treatment, or their change from one treatment to the next."""
    names = ("accuracy", "bias", "yes_rate", "mae")
    accuracy, bias, yes_rate, mae = ([one.get(name) for one in treatments] for name in names)
    if None not in accuracy:
        figures = f"Accuracy {_change(accuracy, '.0%')}"
    else:
        figures = f"Share of Yes {_change(yes_rate, '.0%')}" if "yes_rate" in treatments[0] else "No labels"
    if None not in mae:
        figures += f", mean absolute error {_change(mae, '.2f')}"
    if None not in bias:
        figures += f", bias {_change(bias, '+z.2f')}"
    return f"{figures}, on {items:,} item{'' if items == 1 else 's'}."


def _change(values: list[Any], spec: str) -> str:
    return " → ".join(format(value, spec) for value in values)
