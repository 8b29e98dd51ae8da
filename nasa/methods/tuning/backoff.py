"""Giving up some of the tuning until the harm is within the limits."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from nasa.backends.base import Floats
from nasa.backends.local.edits import Edits
from nasa.core.errors import HarmError
from nasa.core.options import AlignOptions
from nasa.delta.harm import Harm

_MOST_EARLIER = 3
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
    snapshots: Sequence[Snapshot], measure: Callable[[Edits], Harm], limits: AlignOptions
) -> tuple[Snapshot, Harm]:
    """The latest snapshot that passes. Each one given was the best so far, so the last is the tuner's choice."""
    faults: list[str] = []
    for snapshot in _retreat(snapshots):
        harm = measure(snapshot.edits)
        if not (breaches := harm.breaches(limits)):
            note = f"Backed off to {snapshot.name}, since with {faults[0]}." if faults else None
            return snapshot, harm.model_copy(update={"backed_off": note})
        faults.append(f"{snapshot.name}, {' and '.join(breaches)}")
    raise HarmError(
        f"Tuning did too much harm, so no delta was written. With {faults[0]}. Even with {faults[-1]}. "
        "Tune fewer heads, lower the learning rate, or raise the limit."
    )


def _retreat(snapshots: Sequence[Snapshot]) -> Iterator[Snapshot]:
    """The last, a few earlier ones down to the first, and then the first made weaker."""
    last, first = len(snapshots) - 1, snapshots[0]
    for index in dict.fromkeys(last * part // _MOST_EARLIER for part in range(_MOST_EARLIER, -1, -1)):
        yield snapshots[index]
    for strength in _STRENGTHS:
        weaker = Edits({part: strength * tensor for part, tensor in first.edits.tensors.items()})
        yield Snapshot(f"{first.name} at {strength:g} of its strength", weaker, first.steps, None)
