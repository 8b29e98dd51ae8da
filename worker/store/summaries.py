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
    # An earlier release wrote no file, and its answers were all yes, no or abstain.
    counts = Counter(result["file"]["answers"] if "file" in result else (one["decision"] for one in result["answers"]))
    abstained = f", {counts['abstain']:,} abstained" if counts["abstain"] else ""
    if counts["yes"] or counts["no"]:
        return f"{counts['yes']:,} Yes, {counts['no']:,} No{abstained}."
    return f"{counts['answer']:,} answered{abstained}."


def _figures(items: int, *treatments: Result) -> str:
    """Describe the metrics of one treatment, or their change from one treatment to the next."""

    def change(words: str, name: str, spec: str) -> str:
        values: list[Any] = [one.get(name) for one in treatments]
        return "" if None in values else words + " → ".join(format(value, spec) for value in values)

    first = change("Accuracy ", "accuracy", ".0%") or change("Share of Yes ", "yes_rate", ".0%") or "No labels"
    others = change(", mean absolute error ", "mae", ".2f") + change(", bias ", "bias", "+z.2f")
    return f"{first}{others}, on {items:,} item{'' if items == 1 else 's'}."
