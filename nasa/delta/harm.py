"""The harm check's figures, and whether they are within the limits."""

import math

from nasa.core.options import AlignOptions
from nasa.core.values import Value

_CHANCE = 0.05


class Change(Value):
    base: float
    aligned: float


class Harm(Value):
    questions: int
    accuracy: Change
    """Of greedy short answers."""
    lost: int
    gained: int
    """With `lost`, the questions that only one of the two answers rightly."""
    answer_loss: Change
    """Cross-entropy of the right answers, each at its likeliest place in the reply, in nats for each token."""
    kl: float
    """The divergence from the base along the base's own free-form replies, in nats for each token."""
    backed_off: str | None = None
    """Set when the best checkpoint did too much harm: what it did, and what was kept in its place."""

    def breaches(self, limits: AlignOptions) -> list[str]:
        accuracy, loss, found = self.accuracy, self.answer_loss, []
        if accuracy.base - accuracy.aligned > limits.max_accuracy_drop and self._beyond_chance():
            found.append(
                f"short-answer accuracy fell from {accuracy.base:.3f} to {accuracy.aligned:.3f} "
                f"(max_accuracy_drop is {limits.max_accuracy_drop:g})"
            )
        if loss.aligned - loss.base > limits.max_loss_rise:
            found.append(
                f"answer loss rose from {loss.base:.3f} to {loss.aligned:.3f} "
                f"(max_loss_rise is {limits.max_loss_rise:g})"
            )
        if self.kl > limits.max_kl:
            found.append(f"the KL divergence from the base is {self.kl:.3g} (max_kl is {limits.max_kl:g})")
        return found

    def _beyond_chance(self) -> bool:
        """A sign test, since any change flips a few close answers each way."""
        flips = self.lost + self.gained
        return bool(sum(math.comb(flips, gained) for gained in range(self.gained + 1)) / 2**flips <= _CHANCE)
