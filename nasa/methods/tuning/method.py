"""The base class of the methods that tune attention heads."""

from abc import abstractmethod
from typing import TYPE_CHECKING, ClassVar

from nasa.backends.base import Capability
from nasa.core.options import FitOptions
from nasa.methods.base import FitInput, Fitted, Method
from nasa.methods.tuning.selection import Selection

if TYPE_CHECKING:
    from nasa.methods.tuning.checkpoint import TuningState
    from nasa.methods.tuning.pipeline import TuningInput


class HeadTuning(Method):
    """A subclass supplies the tuner. Probing, choosing heads, the harm check and calibration are shared."""

    needs = frozenset({Capability.NAS, Capability.GRADIENTS, Capability.GENERATION})
    default_selection: ClassVar[Selection]

    def check(self, options: FitOptions) -> None:
        """Every tuning option applies."""

    def selection(self, options: FitOptions) -> Selection:
        default = self.default_selection
        return default._replace(by=options.select or default.by, max_heads=options.heads or default.max_heads)

    def fit(self, given: FitInput) -> Fitted:
        from nasa.methods.tuning.pipeline import fit_heads

        return fit_heads(given, self.selection(given.options), self.tune)

    @abstractmethod
    def tune(self, given: "TuningInput") -> "TuningState":
        """Tune the heads, saving progress to the input's checkpoint. The last snapshot is the tuner's choice."""
