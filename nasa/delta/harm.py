"""The figures of the harm check, which a delta stores."""

from nasa.core.values import FrozenModel


class Change(FrozenModel):
    base: float
    aligned: float


class Harm(FrozenModel):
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
