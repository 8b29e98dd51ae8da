"""One request's way from items to answers."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from nasa.data.items import Item
from nasa.engine.prompts import Prompt
from nasa.reports.answers import Answer, Decisions
from service.inference.batcher import Batcher
from service.inference.catalogue import Catalogue


@dataclass(frozen=True)
class Decided:
    decisions: Decisions
    tokens: int


class Decider:
    def __init__(self, catalogue: Catalogue, capacity: int) -> None:
        self._catalogue = catalogue
        self._batcher: Batcher[Prompt, Answer] = Batcher(capacity)

    async def decide(self, name: str, items: Sequence[Item]) -> Decided:
        with self._batcher.admit(len(items)):
            stages = await asyncio.to_thread(self._catalogue.find, name)
            prompts = await asyncio.to_thread(stages.tokenise, items)
            answers = await asyncio.wrap_future(self._batcher.submit(stages.run, prompts))
        model = stages.model
        decisions = Decisions(model=model.name, delta=model.delta, answers=tuple(answers), warnings=model.warnings)
        return Decided(decisions, sum(len(prompt.input_ids) for prompt in prompts))

    def close(self) -> None:
        self._batcher.close()
