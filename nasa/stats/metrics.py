"""The metrics and curves of yes/no answers. Yes is the positive class."""

from collections.abc import Sequence

import numpy as np

from nasa.core.arrays import Bools, Floats
from nasa.core.items import Item, labelled_places
from nasa.core.values import FrozenModel
from nasa.stats.calibration import DecisionArrays, sigmoid

_FIXED_FALSE_ACCEPTS = 0.05
_MAX_POINTS = 120
NEED_PROBABILITIES = frozenset({"auroc", "ece", "brier", "recall_at_5pct_false_accept"})


class Metrics(FrozenModel):
    """A model's metrics, each null where the labels do not define it. An abstention counts as its likelier side."""

    accuracy: float | None = None
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None
    bias: float | None = None
    """Accuracy on gold-No items minus accuracy on gold-Yes items. Above zero the model favours No."""
    yes_rate: float
    auroc: float | None = None
    ece: float | None = None
    brier: float | None = None
    nas: float | None
    """The mean negative attention score. It is null where the back end cannot measure it."""
    coverage: float
    """The share of items that got a yes or a no."""
    false_accept_rate: float | None = None
    """The share of gold-No items that were answered yes. Here an abstention is no error."""
    false_reject_rate: float | None = None
    """The share of gold-Yes items that were answered no. Here an abstention is no error."""
    recall_at_5pct_false_accept: float | None = None
    """The best recall of any threshold that accepts at most 5% of these gold-No items."""


def labels_of(items: Sequence[Item]) -> Bools:
    return np.array([item.label is True for item in items])


def bias(logit: Floats, labels: Bools) -> float:
    correct = (logit > 0) == labels
    return float(correct[~labels].mean() - correct[labels].mean())


def bias_sign(logit: Floats, labels: Bools) -> int:
    """Return 1 for a bias towards No and -1 for one towards Yes. At a bias of zero, the mean logit decides."""
    return 1 if (bias(logit, labels) or -logit.mean()) >= 0 else -1


def calibration_gaps(confidence: Floats, correct: Bools) -> Floats:  # [items, bins]
    """Return how far each answer's confidence is above its being right, in its bin. The bins are 0.1 wide."""
    return np.asarray(np.eye(10)[np.minimum((confidence * 10).astype(int), 9)] * (confidence - correct)[:, None])


def shares_by_score(logit: Floats, labels: Bools, weights: Floats) -> tuple[Floats, Floats]:  # [weightings, scores]
    """Return the shares of the Yes items and of the No items at each distinct score, from the highest down."""
    order = np.argsort(-logit, kind="stable")
    starts = np.unique(-logit[order], return_index=True)[1]
    yes, no = (np.add.reduceat((weights * side)[:, order], starts, axis=1) for side in (labels, ~labels))
    return yes / yes.sum(axis=1, keepdims=True), no / no.sum(axis=1, keepdims=True)


def ranking_figures(logit: Floats, labels: Bools, weights: Floats) -> dict[str, Floats]:
    """Return the figures that need no threshold, for each row of `weights`. In AUROC a tie counts half."""
    yes, no = shares_by_score(logit, labels, weights)
    area = no * (yes.cumsum(axis=1) - yes / 2)
    recall = yes * (no.cumsum(axis=1) <= _FIXED_FALSE_ACCEPTS + 1e-9)
    return {"auroc": area.sum(axis=1).clip(0, 1), "recall_at_5pct_false_accept": recall.sum(axis=1).clip(0, 1)}


def figures(decisions: DecisionArrays, labels: Bools, weights: Floats) -> dict[str, Floats]:
    """Return every figure that needs labels, for each row of `weights`. ECE is that of the likelier side."""
    log_odds, yes, _, ranking = decisions
    total = weights.sum(axis=1)
    yes_items = weights @ labels
    no_items = total - yes_items
    said_yes = weights @ yes
    true_yes = weights @ (yes & labels)
    true_no = weights @ ~(yes | labels)
    recall = true_yes / yes_items
    specificity = true_no / no_items
    gaps = calibration_gaps(sigmoid(abs(log_odds)), (log_odds > 0) == labels)
    return {
        "accuracy": (true_yes + true_no) / total,
        "balanced_accuracy": (recall + specificity) / 2,
        "bias": specificity - recall,
        "precision": true_yes / np.maximum(said_yes, 1),
        "recall": recall,
        "f1": 2 * true_yes / (said_yes + yes_items),
        "ece": abs(weights @ gaps).sum(axis=1) / total,
        **ranking_figures(ranking, labels, weights),
    }


def measure(items: Sequence[Item], decisions: DecisionArrays, item_nas: Floats | None) -> Metrics:
    """Compute the metrics of some decisions. Unlabelled items count only for the Yes rate, NAS and coverage."""
    rows, labelled = labelled_places(items)
    found = _against_labels(decisions.take(rows), labels_of(labelled)) if rows else {}
    nas = None if item_nas is None else item_nas.mean()
    return Metrics(yes_rate=decisions.yes.mean(), nas=nas, coverage=decisions.decided.mean(), **found)


def _against_labels(decisions: DecisionArrays, labels: Bools) -> dict[str, float]:
    """Return the figures that these labels define."""
    with np.errstate(invalid="ignore"):
        found = figures(decisions, labels, np.ones((1, len(labels))))
    names = ["accuracy", "ece"]
    rates = {"brier": ((sigmoid(decisions.log_odds) - labels) ** 2).mean()}
    wrong = decisions.decided & (decisions.yes != labels)
    if labels.any():
        names += ["precision", "recall", "f1"]
        rates["false_reject_rate"] = wrong[labels].mean()
    if not labels.all():
        rates["false_accept_rate"] = wrong[~labels].mean()
    if labels.any() and not labels.all():
        names += ["bias", "auroc", "recall_at_5pct_false_accept"]
    return {name: found[name][0] for name in names} | rates


class Bin(FrozenModel):
    probability: float
    """The mean probability of Yes."""
    yes_share: float
    items: int


class Curves(FrozenModel):
    roc: list[tuple[float, float]]
    """The false-accept rate and the recall, at up to 120 thresholds."""
    reliability: list[Bin]
    """By the probability of Yes, in bins 0.1 wide. Empty bins are left out."""


def curves(log_odds: Floats, labels: Bools) -> Curves:
    """Compute the ROC and reliability curves. Both labels must be present."""
    yes, no = (np.append(0, row[0].cumsum()) for row in shares_by_score(log_odds, labels, np.ones((1, len(labels)))))
    kept = np.unique(np.linspace(0, len(yes) - 1, _MAX_POINTS).round().astype(int))
    probability = sigmoid(log_odds)
    bins = np.minimum((probability * 10).astype(int), 9)
    return Curves(
        roc=[(round(no[index], 4), round(yes[index], 4)) for index in kept],
        reliability=[
            Bin(probability=probability[mask].mean(), yes_share=labels[mask].mean(), items=int(mask.sum()))
            for mask in (bins == number for number in np.unique(bins))
        ],
    )
