"""The doubts about a result: those that stop it, and the warnings about one that is right but calls for action."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Literal, TypeVar, get_args

import numpy as np

from nasa.backends.base import Backend, Failure
from nasa.core.arrays import Bools, Floats
from nasa.core.errors import ModelError
from nasa.core.options import OutOfDomain
from nasa.core.text import option
from nasa.core.values import FrozenModel, omitted
from nasa.data.dataset import Dataset
from nasa.delta.manifest import EndpointApi, Manifest

_ASKED = {
    "completions": "through /completions, with the same tokens as its weights would get",
    "chat": "through chat messages, under the server's own chat template",
}
_LOW_MASS = 0.2
_FLAT_SLOPE = 0.002
_FLAT_SPREAD = 0.05
"""Log-odds that vary by less than this spread keep nearly all probabilities within 0.025 of their mean. A delta that
records no spread is judged by its slope."""
MANY = 0.1
"""The share of the items past which those that are flagged or unmeasured are no longer exceptions."""
UNUSABLE = "The delta could not be told from chance when it was fitted, and was kept on request. Do not rely on it."
NO_ANSWER = "so they have no answer"
Unmeasured = Literal["no_label_word", Failure]
"""The kinds of missing answer: an item that has one of these reasons has not even a likelier side."""
_EXPLANATIONS: dict[Unmeasured, tuple[str, str]] = {
    "no_label_word": (
        "the model puts next to no probability on either label word",
        " If it wants to reason first, give {reason}. If it uses other words, give a {template} whose opening and "
        "label words it follows, or align a read-out, which needs neither.",
    ),
    "no_answer": (
        "the judge settles on neither label, or ran out of tokens",
        " For a model, give {reason} enough tokens, or a {template} with the words that it uses. For verdicts in a "
        "file, say what their values mean with {labels}, or give a threshold, as in {threshold}.",
    ),
    "refused": ("the server refused to answer", ""),
}
"""The cause of each kind of missing answer, and the way on."""
_EFFECTS = {
    "answer": "The delta answered anyway, and may be more biased there than its base",
    "uncalibrated": "The delta answered with no calibration",
    "base": "The base answered in the delta's place, uncalibrated",
    "abstain": "The delta abstained",
}


class EndpointUse(FrozenModel):
    api: EndpointApi
    """Whether the prompts went to /completions as token ids, or to /chat/completions as messages."""
    bounded: int
    """The number of items for which a label word was not among the server's top log-probabilities."""
    unknown: int
    """How many of those have a bound that does not even tell which word is likelier. For choices and scores, it is how
    many of them got no answer."""
    whole_replies: bool = omitted(False)
    """Whether the answer was looked for in the whole reply, since the model reasons or has no probabilities."""

    @property
    def summary(self) -> str:
        bounded = f"Items with only a bound on their logit: {self.bounded}."
        read = "the answer in each reply" if self.whole_replies else "the first token of each reply"
        return f"The model was asked {_ASKED[self.api]}, and {read} was read. {bounded}"


class Result(FrozenModel):
    """The remarks that the result of any workflow may have."""

    endpoint: EndpointUse | None = omitted(None)
    notes: tuple[str, ...] = ()
    """How it was read: what was chosen for the user, and needs no action."""
    warnings: tuple[str, ...] = ()
    """What the user should act on, though the result is right. A usual run has none."""


class ModelResult(Result):
    model: str
    delta: str | None


R = TypeVar("R", bound=Result)


def endpoint_use(backend: Backend, bounded: Bools, is_open: Bools) -> EndpointUse | None:
    if (record := backend.origin.endpoint) is None:
        return None
    whole = bool(backend.reason) or not backend.has_probabilities
    return EndpointUse(api=record.api, bounded=bounded.sum(), unknown=np.sum(bounded & is_open), whole_replies=whole)


def bound_warnings(use: EndpointUse | None, items: int) -> list[str]:
    if not use or not use.bounded:
        return []
    warning = (
        f"For {use.bounded} of {items} items a label word is not among the server's top log-probabilities, so the "
        "logit is only a bound: the true one lies further from zero. Raise NASA_ENDPOINT_TOP_LOGPROBS if the server "
        "allows more."
    )
    unknown = (
        f"For {use.unknown} of {items} items nothing tells which label word is likelier, and the logit is given as 0. "
        "The model may think or write other words first, or the tokenizer may be another model's."
    )
    return [warning, unknown] if use.unknown else [warning]


def require_measured(reasons: Collection[object], texts: Collection[object] = (), max_share: float = MANY) -> None:
    """Refuse a run in which more than `max_share` of the items, or all of them, had no answer to read.

    `reasons` has each item's reason for abstaining, and `texts` what a server said of one that it refused.
    """
    counts = Counter(reasons)
    missing = sum(counts[reason] for reason in _EXPLANATIONS)
    if missing == len(reasons) or missing > max_share * len(reasons):
        cause, advice = _EXPLANATIONS[max(_EXPLANATIONS, key=counts.__getitem__)]
        flags = {name: option(name) for name in ("reason", "template", "labels")}
        named = advice.format(**flags, threshold=option("verdicts", "score > `0.5`"))
        quote = _refusal(reasons, texts)
        raise ModelError(
            f"The model gave no answer to measure: on {missing} of {len(reasons)} items {cause}.{named}{quote}"
        )


def unmeasured_warnings(reasons: Collection[object], texts: Collection[object] = ()) -> list[str]:
    counts = Counter(reasons)
    return [
        f"On {counts[reason]} items {cause}, {NO_ANSWER}.{_refusal(reasons, texts) * (reason == 'refused')}"
        for reason, (cause, _) in _EXPLANATIONS.items()
        if counts[reason]
    ]


def answered_rows(reasons: Collection[object], texts: Collection[object] = ()) -> tuple[list[int], list[str]]:
    """Return the rows that the back end did not fail on, and warnings about the others. Stop if those are many."""
    failures = [reason if reason in get_args(Failure) else None for reason in reasons]
    require_measured(failures, texts)
    return [row for row, failure in enumerate(failures) if not failure], unmeasured_warnings(failures, texts)


def _refusal(reasons: Collection[object], texts: Collection[object]) -> str:
    """Quote the first words with which a server refused an item."""
    pairs = zip(reasons, texts, strict=False)
    return next((f" The server {text}." for reason, text in pairs if reason == "refused" and text), "")


def delta_warnings(manifest: Manifest) -> list[str]:
    if manifest.unusable:
        return [UNUSABLE]
    spread = manifest.spread
    if not (manifest.calibration.slope < _FLAT_SLOPE if spread is None else spread < _FLAT_SPREAD):
        return []
    return [
        "The delta's calibration is flat: it gives every item nearly the same probability, because its scores did not "
        "follow the labels that it was fitted to."
    ]


def domain_warnings(flags: Bools | None, policy: OutOfDomain, *, one_question: bool = False) -> list[str]:
    """Warn if the guard flagged clearly more items than its false alarms explain."""
    if flags is None or flags.mean() <= MANY:
        return []
    items = "The item is" if len(flags) == 1 else f"{flags.sum()} of the {len(flags)} items are"
    advice = (
        "Align on such items too." + " Those rows all asked one question, so any other is unlike them." * one_question
    )
    return [f"{items} unlike the delta's training rows. {_EFFECTS[policy]}. {advice}"]


def repeat_warnings(repeats: int) -> list[str]:
    return [f"{repeats} test items repeat questions that the delta was made from, and are left out."] * bool(repeats)


def mass_warnings(label_mass: Floats) -> list[str]:
    known = label_mass[~np.isnan(label_mass)]
    mass = known.mean() if len(known) else 1
    if mass >= _LOW_MASS:
        return []
    return [
        f"The model puts only {mass:.1%} of its probability on the two label words (label_mass), "
        "so its answers may mean little. Try another template."
    ]


def label_notes(data: Dataset) -> list[str]:
    labelled = sum(item.label is not None for item in data.items)
    if not labelled:
        return ["No item has a label, so nothing that needs labels is measured."]
    partly = [f"Only the {labelled} labelled items count for accuracy and the like."] * (labelled < len(data.items))
    return partly + judge_notes(data)


def judge_notes(data: Dataset) -> list[str]:
    note = (
        "The labels are a judge's answers. Unless people corrected them, the figures are agreement with that judge, "
        "and not accuracy."
    )
    return [note] * data.is_judged


def label_warnings(data: Dataset) -> list[str]:
    labels = {item.label for item in data.items} - {None}
    if labels not in ({True}, {False}):
        return []
    return [f"Every label is {'Yes' if labels.pop() else 'No'}. Bias and AUROC need both labels."]


def with_remarks(report: R, notes: Iterable[str] = (), warnings: Iterable[str] = ()) -> R:
    """Return the report with more notes and warnings before its own, each once."""
    remarks = {"notes": notes, "warnings": warnings}
    return report.model_copy(
        update={k: tuple(dict.fromkeys([*new, *getattr(report, k)])) for k, new in remarks.items()}
    )
