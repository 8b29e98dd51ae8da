"""Giving up some of the tuning until the harm is within the limits."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from nasa.backends.local import Edits
from nasa.core.arrays import Floats
from nasa.core.errors import HarmError
from nasa.core.options import FitOptions
from nasa.delta.harm import Harm

_SIGNIFICANCE = 0.05
_MAX_EARLIER = 3
_STRENGTHS = (0.5, 0.25, 0.125)


@dataclass(frozen=True)
class Snapshot:
    """The edits as they stood at some point of the tuning."""

    name: str
    edits: Edits
    steps: int
    """How many of the tuner's steps led to it."""
    validation_logit: Floats | None


def least_harmful(
    snapshots: Sequence[Snapshot], measure: Callable[[Edits], Harm], limits: FitOptions
) -> tuple[Snapshot, Harm]:
    """The latest snapshot that passes. Each one given was the best so far, so the last is the tuner's choice."""
    faults: list[str] = []
    for snapshot in _retreat(snapshots):
        harm = measure(snapshot.edits)
        if not (found := list(breaches(harm, limits))):
            note = f"Backed off to {snapshot.name}, since with {faults[0]}." if faults else None
            return snapshot, harm.model_copy(update={"backed_off": note})
        faults.append(f"{snapshot.name}, {' and '.join(found)}")
    raise HarmError(
        f"Tuning did too much harm, so no delta was written. With {faults[0]}. Even with {faults[-1]}. "
        "Tune fewer heads, lower the learning rate, or raise the limit."
    )


def breaches(harm: Harm, limits: FitOptions) -> Iterator[str]:
    """Describe each harm limit that is exceeded."""
    accuracy, loss, flips = harm.accuracy, harm.answer_loss, harm.lost + harm.gained
    # Any change flips a few close answers each way, so a fall in accuracy counts only if a sign test confirms it.
    p_value = sum(math.comb(flips, gained) for gained in range(harm.gained + 1)) / 2**flips
    if accuracy.base - accuracy.aligned > limits.max_accuracy_drop and p_value <= _SIGNIFICANCE:
        yield (
            f"short-answer accuracy fell from {accuracy.base:.3f} to {accuracy.aligned:.3f} "
            f"(max_accuracy_drop is {limits.max_accuracy_drop:g})"
        )
    if loss.aligned - loss.base > limits.max_loss_rise:
        yield f"answer loss rose from {loss.base:.3f} to {loss.aligned:.3f} (max_loss_rise is {limits.max_loss_rise:g})"
    if harm.kl > limits.max_kl:
        yield f"the KL divergence from the base is {harm.kl:.3g} (max_kl is {limits.max_kl:g})"


def _retreat(snapshots: Sequence[Snapshot]) -> Iterator[Snapshot]:
    """The last, a few earlier ones down to the first, and then the first made weaker."""
    last, first = len(snapshots) - 1, snapshots[0]
    for index in dict.fromkeys(last * part // _MAX_EARLIER for part in range(_MAX_EARLIER, -1, -1)):
        yield snapshots[index]
    for strength in _STRENGTHS:
        weaker = Edits({part: strength * tensor for part, tensor in first.edits.tensors.items()})
        yield Snapshot(f"{first.name} at {strength:g} of its strength", weaker, first.steps, None)
