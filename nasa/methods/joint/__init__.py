"""The joint method: all chosen heads are tuned at once, on both labels."""

from typing import TYPE_CHECKING

from nasa.methods.tuning.method import HeadTuning, Selection

if TYPE_CHECKING:
    from nasa.methods.tuning.checkpoint import TuningState
    from nasa.methods.tuning.pipeline import TuningInput


class Joint(HeadTuning):
    name, summary, default_selection = "joint", "tunes all heads at once", Selection("both", 60, only_agnostic=False)

    def tune(self, inputs: "TuningInput") -> "TuningState":
        from nasa.methods.joint.tuner import tune_jointly

        return tune_jointly(inputs)
