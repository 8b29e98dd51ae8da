"""Warnings that figures mean less than they seem to."""

from nasa.core.arrays import Floats
from nasa.data.dataset import Dataset

_LOW_MASS = 0.2


def mass_warnings(label_mass: Floats) -> list[str]:
    mass = label_mass.mean()
    if mass >= _LOW_MASS:
        return []
    return [
        f"The model puts only {mass:.1%} of its probability on the two label words (label_mass), "
        "so its answers may mean little. Try another template."
    ]


def label_warnings(data: Dataset) -> list[str]:
    labels = [item.label for item in data.items if item.label is not None]
    warnings = []
    if not labels:
        warnings.append("No item has a label, so only NAS and the Yes rate are measured.")
    elif len(labels) < len(data.items):
        warnings.append(f"Only the {len(labels)} labelled items count for accuracy, bias and the like.")
    if len(set(labels)) == 1:
        warnings.append(f"Every label is {'Yes' if labels[0] else 'No'}. Bias and AUROC need both labels.")
    return warnings
