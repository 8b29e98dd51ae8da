"""The calibrate method: a fitted threshold on the untuned model."""

from nasa.methods.base import FitInput, Fitted, Method


class Calibrate(Method):
    name, summary, trains = "calibrate", "tunes no head, and fits only a threshold", False

    def fit(self, given: FitInput) -> Fitted:
        return Fitted(given.calibrate(given.base.logit))
