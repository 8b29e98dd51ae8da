"""A loaded model that is ready to answer: a back end, with a delta applied if there is one."""

from collections.abc import Collection, Sequence
from typing import Self

from nasa.backends.base import Backend, Capability
from nasa.core.progress import Progress, Tick, silent
from nasa.delta.file import Delta
from nasa.prompting.prompts import Prompt
from nasa.reports.answers import Answer, answers
from nasa.stats.calibration import Calibration


class Predictor:
    def __init__(self, base: Backend, delta: Delta | None = None) -> None:
        self.base, self.delta, self.delta_id = base, delta, delta.id if delta else None
        self.backend = base.with_delta(delta) if delta else base
        """The base under the delta's template, with the delta's tensors."""
        self.untuned = self.backend.with_tensors({})
        """The base under the delta's template, without its tensors."""
        self.calibration = delta.manifest.calibration if delta else Calibration()

    def load(self, progress: Progress, needs: Collection[Capability] = ()) -> Self:
        """Check the capabilities and return this predictor, so that it can stand in for a `ModelSource`."""
        self.backend.require(needs)
        return self

    def answer(self, prompts: Sequence[Prompt], tick: Tick = silent) -> tuple[Answer, ...]:
        return answers([prompt.id for prompt in prompts], self.backend.predict(prompts, tick=tick), self.calibration)

    @property
    def warnings(self) -> tuple[str, ...]:
        """The warning, if any, that the delta was calibrated in another precision than the back end runs in."""
        dtype = self.backend.dtype
        if self.delta is None or self.delta.manifest.dtype == dtype:
            return ()
        fitted, budget = self.delta.manifest.dtype, self.calibration.budget
        effect = "so probabilities differ a little"
        if budget or "int8" in (fitted, dtype):
            effect = "so its error budget is not promised" if budget else "which shifts its probabilities. Recentre it"
        return (f"The delta was calibrated in {fitted} and runs here in {dtype}, {effect}.",)
