"""Running any number of items in bounded memory."""

from collections.abc import Iterator, Sequence

from nasa.backends.base import Readings
from nasa.backends.local.edits import Edits
from nasa.backends.local.engine import Engine
from nasa.core.items import Item
from nasa.core.progress import Tick
from nasa.prompting.prompts import Prompt, Prompter, cut_warnings
from nasa.reports.accumulator import Tally

_CHUNK = 512


class Survey:
    """Every prompt is built once at the start, so that one which does not fit is refused before any work."""

    def __init__(self, engine: Engine, prompter: Prompter, edits: Edits, items: Sequence[Item]) -> None:
        self._engine, self._prompter, self._edits, self._items = engine, prompter, edits, items
        self.warnings = cut_warnings(prompter.build(item).cut for item in items)

    def chunks(self, tick: Tick, *, nas: bool = False) -> Iterator[tuple[list[int], list[Prompt], Readings]]:
        """Rows, with their prompts and readings. Items that begin alike come together, since they share work."""
        items = self._items
        order = sorted(range(len(items)), key=lambda row: (items[row].context or "", items[row].question))
        for start in range(0, len(order), _CHUNK):

            def onward(done: int, _: int, before: int = start) -> None:
                tick(before + done, len(items))

            rows = order[start : start + _CHUNK]
            prompts = [self._prompter.build(items[row]) for row in rows]
            yield rows, prompts, self._engine.read(prompts, self._edits, nas=nas, tick=onward)

    def tally(self, tick: Tick) -> Tally:
        tally = Tally(len(self._items), len(self._engine.anatomy.layers), self._engine.anatomy.heads)
        for rows, prompts, readings in self.chunks(tick, nas=True):
            tally.add(rows, readings, sum(len(prompt.input_ids) - prompt.first_row for prompt in prompts))
        return tally
