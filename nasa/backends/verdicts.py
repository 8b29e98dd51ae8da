"""The back end of a judge whose answers are in the file already."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from nasa.backends.base import Backend, Capability, Predictions
from nasa.core.errors import OptionError
from nasa.core.items import Item
from nasa.core.runs import Tick, silent
from nasa.core.template import Template
from nasa.delta.manifest import Base
from nasa.prompting.prompts import Prompt

_LOGITS = {"True": 1.0, "False": -1.0, "None": 0.0}


class VerdictBackend(Backend):
    dtype = "unknown precision"
    has_probabilities = False
    template = Template()
    unavailable = dict.fromkeys(Capability, "Only its verdicts are known.")

    def __init__(self, column: str) -> None:
        self.name = self.column = column
        self.origin = Base(model=column, revision=None, fingerprint="verdicts")

    def encode(self, items: Sequence[Item]) -> list[Prompt]:
        return [Prompt(item.id, str(item.verdict)) for item in items]

    def predict(self, prompts: Sequence[Prompt], *, nas: bool = False, tick: Tick = silent) -> Predictions:
        logit = np.array([_LOGITS[prompt.text] for prompt in prompts])
        failures = np.where(logit == 0, "no_answer", np.array(None))
        return Predictions(logit, np.full(len(prompts), np.nan), failures=failures)

    def with_template(self, template: Template) -> Self:
        if template != self.template:
            raise OptionError("Saved verdicts are given no prompt, so they take no template.")
        return self
