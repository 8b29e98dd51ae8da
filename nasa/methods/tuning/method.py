"""The base class of the methods that tune attention heads."""

from abc import abstractmethod
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from nasa.backends.base import Capability
from nasa.core.options import FitOptions, Select
from nasa.methods.base import FitInput, Fitted, Method

if TYPE_CHECKING:
    from nasa.methods.tuning.checkpoint import TuningState
    from nasa.methods.tuning.pipeline import TuningInput


class Selection(NamedTuple):
    by: Select
    max_heads: int
    only_agnostic: bool
    """Whether to keep to query-agnostic heads, if there are any. If not, the next highest by NAS fill up the count."""


class HeadTuning(Method):
    """A method that tunes heads. A subclass supplies `tune`, and shares probing, the harm check and calibration."""

    needs = frozenset({Capability.NAS, Capability.GRADIENTS, Capability.GENERATION})
    default_selection: ClassVar[Selection]

    def check(self, options: FitOptions) -> None:
        """Accept the options, since every tuning option applies."""

    def selection(self, options: FitOptions) -> Selection:
        default = self.default_selection
        return default._replace(by=options.select or default.by, max_heads=options.heads or default.max_heads)

    def fit(self, inputs: FitInput) -> Fitted:
        from nasa.methods.tuning.pipeline import fit_heads

        return fit_heads(inputs, self.selection(inputs.options), self.tune)

    @abstractmethod
    def tune(self, inputs: "TuningInput") -> "TuningState":
        """Tune the heads, saving progress to the input's checkpoint. The last snapshot is the tuner's choice."""
