"""The calibrate method: a fitted threshold on the untuned model."""

from nasa.methods.base import FitInput, Fitted, Method


class Calibrate(Method):
    name, summary, trains = "calibrate", "tunes no head, and fits only a threshold", False

    def fit(self, inputs: FitInput) -> Fitted:
        return Fitted(inputs.calibrate(inputs.base.logit))
