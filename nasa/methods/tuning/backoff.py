"""Giving up some of the tuning until the harm is within the limits."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from nasa.backends.local import Edits
from nasa.core.arrays import Floats
from nasa.core.errors import HarmError
from nasa.core.options import FitOptions
from nasa.delta.manifest import Harm

_SIGNIFICANCE = 0.05
_MAX_EARLIER = 3
_SCALES = (0.5, 0.25, 0.125)


@dataclass(frozen=True)
class Snapshot:
    """The edits as they stood at some point of the tuning."""

    name: str
    edits: Edits
    steps: int
    """The number of the tuner's steps that led to this snapshot."""
    validation_logit: Floats | None


def latest_within_limits(
    snapshots: Sequence[Snapshot], measure: Callable[[Edits], Harm], limits: FitOptions
) -> tuple[Snapshot, Harm]:
    """Return the latest snapshot that passes, with its harm. The last of `snapshots` is the tuner's own choice."""
    failures: list[str] = []
    for snapshot in _fallbacks(snapshots):
        harm = measure(snapshot.edits)
        if not (exceeded := list(breaches(harm, limits))):
            note = f"Backed off to {snapshot.name}, since with {failures[0]}." if failures else None
            return snapshot, harm.model_copy(update={"backed_off": note})
        failures.append(f"{snapshot.name}, {' and '.join(exceeded)}")
    raise HarmError(
        f"Tuning did too much harm, so no delta was written. With {failures[0]}. Even with {failures[-1]}. "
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


def _fallbacks(snapshots: Sequence[Snapshot]) -> Iterator[Snapshot]:
    """Yield the last snapshot, a few earlier ones down to the first, and then the first scaled down."""
    last, first = len(snapshots) - 1, snapshots[0]
    for index in dict.fromkeys(last * step // _MAX_EARLIER for step in range(_MAX_EARLIER, -1, -1)):
        yield snapshots[index]
    for scale in _SCALES:
        weaker = Edits({key: scale * tensor for key, tensor in first.edits.tensors.items()})
        yield Snapshot(f"{first.name} at {scale:g} of its strength", weaker, first.steps, None)
