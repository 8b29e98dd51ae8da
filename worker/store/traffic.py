"""The counts of what each served name has answered. They hold none of users' text."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import BigInteger, delete, func, literal, select, update

from nasa.core.items import Item
from nasa.reports.answers import AnyAnswer
from nasa.stats.drift import advance, by_fallback, split_codes, tally
from worker.store.database import Database, Row
from worker.store.tables import aliases, deltas, traffic, traffic_windows

BUCKET_SECONDS = 600
COUNTS = ("total", "yes", "no", "abstained", "flagged", "options", "fallback")
_FIGURES = select(deltas.c.id.label("delta"), *deltas.c["at_fitting", "type", "values"])
_TARGET = func.coalesce(deltas.c.id, "").label("target")
_WINDOWS = (
    _FIGURES.add_columns(traffic_windows)
    .outerjoin_from(traffic_windows, aliases, aliases.c.name == traffic_windows.c.model)
    .outerjoin(deltas, deltas.c.id == func.coalesce(aliases.c.delta, traffic_windows.c.model))
    .where(traffic_windows.c.target == _TARGET, traffic_windows.c.recent != "")
    .order_by(traffic_windows.c.seen_at.desc())
)
"""The windows whose name still leads to their target. A name is an alias, a delta's id, or a base."""


class Answered(NamedTuple):
    """Some answers of one served name, in the codes of `nasa.stats.drift`."""

    model: str
    delta: str | None
    time: float
    codes: str


def codes_of(items: Sequence[Item], answers: Sequence[AnyAnswer]) -> str:
    return "".join(map(_code, items, answers))


def _code(item: Item, answer: AnyAnswer) -> str:
    code = answer.outcome[0]
    if item.options:
        option = "a" if answer.outcome == "abstain" else item.options.index(str(answer.likeliest))
        code = f"{item.type[0]}{option}"
    code += "f" * (answer.answered_by == "fallback")
    return code.upper() if answer.out_of_domain else code


def count_codes(codes: Sequence[str]) -> dict[str, int]:
    counts = tally(codes)
    predicates = counts.get("predicate", Counter())
    return {
        "total": len(codes),
        "yes": predicates["yes"],
        "no": predicates["no"],
        "abstained": sum(one["abstain"] for one in counts.values()),
        "flagged": sum(map(str.isupper, codes)),
        "options": len(codes) - predicates.total(),
        "fallback": by_fallback(codes),
    }


@dataclass
class Traffic:
    _database: Database

    def add(self, answered: Sequence[Answered]) -> None:
        buckets = defaultdict[tuple[str, str, int], list[str]](list)
        new = defaultdict[tuple[str, str], list[str]](list)
        for one in answered:
            key = (one.model, one.delta or "")
            codes = split_codes(one.codes)
            buckets[*key, int(one.time // BUCKET_SECONDS * BUCKET_SECONDS)] += codes
            new[key] += codes

        with self._database.write() as connection:  # rows are locked in one order, so replicas cannot deadlock
            for (model, target, start), codes in sorted(buckets.items()):
                counts = count_codes(codes)
                sums = {name: traffic.c[name] + count for name, count in counts.items()}
                row = self._database.upsert(traffic, **sums)
                connection.execute(row.values(model=model, target=target, start=start, **counts))
            for (model, target), codes in sorted(new.items()):
                locking = self._database.upsert(traffic_windows, seen_at=0).returning(traffic_windows)
                empty = locking.values(model=model, target=target, recent="", past="", seen_at=0)
                before = connection.execute(empty).one()
                past, recent = map("".join, advance(split_codes(before.past), split_codes(before.recent), codes))
                window = update(traffic_windows).filter_by(model=model, target=target)
                connection.execute(window.values(past=past, recent=recent, seen_at=time.time()))

    def windows(self, model: str | None) -> Sequence[Row]:
        """Return the window of what now answers under each name, with its delta's figures. The last used come first."""
        return self._database.rows(_WINDOWS if model is None else _WINDOWS.where(traffic_windows.c.model == model))

    def unasked(self, model: str | None) -> Sequence[Row]:
        """Return an empty window for each alias that nobody has asked since it was pointed at its target."""
        empty = literal("")
        query = _FIGURES.add_columns(aliases.c.name.label("model"), _TARGET, empty.label("recent"), empty.label("past"))
        asked = _WINDOWS.with_only_columns(traffic_windows.c.model).correlate(None)
        query = query.outerjoin_from(aliases, deltas).where(aliases.c.name.not_in(asked))
        return self._database.rows(query if model is None else query.where(aliases.c.name == model))

    def forget_past(self, model: str) -> None:
        """Take a name's recent answers as its usual ones from now on."""
        self._database.execute(update(traffic_windows).filter_by(model=model).values(past=""))

    def periods(self, since: int, step: int, **key: str) -> Sequence[Row]:
        """Return the counts in each period of `step` seconds. `key` gives the `model`, and perhaps its `target`."""
        period = (traffic.c.start // step * step).label("period")
        sums = (func.sum(traffic.c[name]).cast(BigInteger).label(name) for name in COUNTS)
        query = select(period, *sums).where(traffic.c.start >= since).filter_by(**key)
        return self._database.rows(query.group_by("period").order_by("period"))

    def expire(self, before: float) -> None:
        with self._database.write() as connection:
            connection.execute(delete(traffic).where(traffic.c.start < before))
            connection.execute(delete(traffic_windows).where(traffic_windows.c.seen_at < before))
