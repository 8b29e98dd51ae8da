"""The result of `export`."""

from nasa.core.values import FrozenModel, omitted
from nasa.reports.warnings import ModelResult

_TOLERANCE = 0.01
_FOLD_TOLERANCE = 0.02
_TOLERANCE_16_BIT = 0.05


class Fidelity(FrozenModel):
    """How far the written files, run by stock transformers and peft, are from the delta in this engine."""

    items: int
    dtype: str
    """The precision of both runs. In 16 bits, two right ways to run a model differ by hundredths in probability."""
    max_logit_difference: float
    max_probability_difference: float
    mean_probability_difference: float
    changed_decisions: int


class ExportReport(ModelResult):
    path: str | None
    """The folder that was written. In a job's result, it is the route that downloads the folder as a zip file."""
    format: str
    dtype: str
    """The precision of the written weights."""
    rank: int | None
    exact_rank: int | None
    """The rank at which the adapter equals the delta."""
    bytes: int
    fidelity: Fidelity
    replies: dict[str, str] | None = omitted(None)
    """For a read-out, the token that the export replies for each answer."""
    message: str | None = omitted(None)
    """For a read-out, the chat message that the export takes, with each field's name in braces."""

    @property
    def is_close(self) -> bool:
        check = self.fidelity
        if check.dtype == "float32":
            return check.max_probability_difference <= (_FOLD_TOLERANCE if self.replies else _TOLERANCE)
        if self.replies:  # a read-out magnifies the rounding of both runs, so that single items say little
            return check.mean_probability_difference <= _FOLD_TOLERANCE
        return check.max_probability_difference <= _TOLERANCE_16_BIT

    @property
    def description(self) -> str:
        size = f"{self.bytes / 2**20:,.1f} MiB in {self.dtype}"
        if self.rank is None:
            kind = "A GGUF file" if self.format == "gguf" else "A merged checkpoint"
            return f"{kind}{' with the read-out folded in' * bool(self.replies)}, {size}."
        exact = "which is exact" if self.rank == self.exact_rank else f"cut down from the exact {self.exact_rank}"
        return f"A LoRA adapter of rank {self.rank}, {exact}, {size}."

    @property
    def summary(self) -> str:
        check = self.fidelity
        return (
            f"On {check.items} items in {check.dtype}, probabilities are at most "
            f"{check.max_probability_difference:.2g} from the delta's ({check.mean_probability_difference:.2g} on "
            f"average), and {check.changed_decisions} decisions differ."
        )
