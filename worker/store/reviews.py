"""The review queue: which logged decisions are worth a label, who is labelling them, and the random sample.

A share of the decisions is set aside for the random sample, and is never offered for being hard. Each has a random
rank, and they are drawn in that order. So those up to any rank are a random sample, whatever else gets a label.
"""

import heapq
import math
import secrets
import time
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from sqlalchemy import ColumnElement, func, select, update

from nasa.schemas.responses import Review
from worker.errors import ConflictError, NotFoundError
from worker.store.database import Database, Row
from worker.store.decisions import WITH_LABELS, DecisionLog, as_decision
from worker.store.tables import decisions, labels
from worker.store.traffic import Traffic

HOLD_SECONDS = 600
"""How long a decision that was handed to one reviewer is kept from the others."""
_RANDOM_EVERY = 3
"""One in so many of the decisions that are offered for review is from the random sample."""
_PAGE = 200
_MAX_PAGES = 10
_MAX_MISSING = 0.1
"""The largest share of a sample that may have been skipped, or not yet be labelled."""
_RANK = attrgetter("rank")
_BY_AGE = decisions.c["created_at", "id"]
"""An order that no index has. Under a limit, Postgres could scan in the order of the ids, and not look the item up."""


class Sample(NamedTuple):
    labels: Sequence[Row]
    missing: int
    """How many more of the sample have no label."""


@dataclass
class Reviews:
    _database: Database
    _log: DecisionLog
    _traffic: Traffic

    def offer(self, model: str | None, limit: int, reviewer: str | None = None) -> list[Review]:
        """Hand a reviewer the decisions to label next. Those of the random sample count as drawn from now on."""
        sources = self._traffic.windows(model)  # what an alias pointed at before is no longer reviewed
        reviewer = reviewer or secrets.token_hex(8)
        items = set[str]()
        at_random, hardest = (self._take(queue, sources, reviewer, items) for queue in ("random", "hard"))
        drawn = list(islice(at_random, math.ceil(limit / _RANDOM_EVERY)))
        picked = list(islice(hardest, limit - len(drawn)))
        drawn += islice(at_random, limit - len(drawn) - len(picked))

        # The draw is spread among the others, so a reviewer who stops early has still labelled its first part.
        for number, row in enumerate(drawn):
            picked.insert(number * _RANDOM_EVERY + 1, row)
        return list(map(_review, picked))

    def latest_labels(self, model: str, delta: str | None, most: int, since: float = 0) -> Sequence[Row]:
        """Return the labels of a delta's decisions that were drawn at random, newest first."""
        own = select(labels).filter_by(model=model, delta=delta).where(labels.c.random, labels.c.decided_at >= since)
        ranked = own.join(decisions).add_columns(decisions.c.rank)
        return self._database.rows(ranked.order_by(labels.c.decided_at.desc()).limit(most))

    def reviewed_names(self) -> set[str]:
        return set(self._database.scalars(select(labels.c.model).where(labels.c.random).distinct()))

    def sample(self, model: str, delta: str | None, since: float, drawn: Sequence[Row]) -> Sample:
        """Return the largest random sample of all that a delta has answered since a time, from the `drawn` labels.

        Traffic that came after the reviews has low ranks with no label, which end the sample early until it too is
        reviewed.
        """
        labelled = sorted(drawn, key=_RANK)
        waiting = select(decisions.c.rank).filter_by(model=model, delta=delta, queue="random")
        waiting = waiting.where(decisions.c.created_at >= since).order_by(decisions.c.rank)
        gaps = self._database.scalars(waiting.limit(len(labelled) + 1)) if labelled else ()

        best = Sample((), 0)
        for count, row in enumerate(labelled, 1):
            missing = bisect_left(gaps, row.rank)
            if missing <= _MAX_MISSING * (count + missing):
                best = Sample(labelled[:count], missing)
        return best

    def logged_between(self, model: str, unexpired: float) -> tuple[float, float]:
        """Return the times of a name's first and last decision in the log.

        Before the time `unexpired`, one with a label may have outlived those around it, and so does not count.
        """
        times = select(decisions.c.created_at).filter_by(model=model).limit(1)
        is_whole = decisions.c.queue.is_not(None) | (decisions.c.created_at >= unexpired)
        first = self._database.scalar(times.where(is_whole).order_by(decisions.c.id))
        return first or math.inf, self._database.scalar(times.order_by(decisions.c.id.desc())) or 0

    def _take(self, queue: str, sources: Sequence[Row], reviewer: str, items: set[str]) -> Iterator[Row]:
        """Hold the next of a queue for a reviewer as it is asked for. `items` has those that were met already."""
        after = -2.0
        for _ in range(_MAX_PAGES):
            if not (page := self._page(queue, sources, after)):
                break
            for row in page:
                item = row.item_hash or row.id
                if item not in items and not self._reuse_label(row):
                    items.add(item)
                    if self._hold(row, reviewer):
                        yield row
            after = page[-1].rank

    def _page(self, queue: str, sources: Sequence[Row], after: float) -> list[Row]:
        in_index_order = decisions.c["delta", "queue", "rank"]  # a base's delta is null
        waiting = WITH_LABELS.where(decisions.c.queue == queue, decisions.c.rank > after)
        first = waiting.order_by(*in_index_order).limit(_PAGE)
        rows = (
            row
            for one in sources
            for row in self._database.rows(first.where(decisions.c.model == one.model, decisions.c.delta == one.delta))
        )
        return heapq.nsmallest(_PAGE, rows, key=_RANK)

    def _reuse_label(self, row: Row) -> bool:
        """Take a decision off its queue if it or a repeat of it has a label. A random one joins the sample unseen."""
        repeats = WITH_LABELS.where(_same_item(row), ~labels.c.copied)
        if not (known := row if row.label else self._database.row(repeats.order_by(*_BY_AGE).limit(1))):
            return False
        if row.queue == "hard":
            self._database.execute(update(decisions).where(_same_item(row)).filter_by(queue="hard").values(queue=None))
        else:
            self._database.execute(update(decisions).filter_by(id=row.id).values(offered=True))
            with suppress(ConflictError, NotFoundError):  # it has been labelled or deleted meanwhile
                self._log.label(row.id, as_decision(known).label, copied=not row.label, by=known.labelled_by)
        return True

    def _hold(self, row: Row, reviewer: str) -> bool:
        """Keep a decision for a reviewer, unless another holds it or a repeat of it."""
        now = time.time()
        same = _same_item(row)
        holders = select(func.count()).where(same, decisions.c.held_until > now, decisions.c.reviewer != reviewer)
        if self._database.scalar(holders):
            return False
        with self._database.write() as connection:
            first = select(decisions.c.id).where(same).order_by(*_BY_AGE).limit(1)
            connection.execute(first.with_for_update())  # the first of the repeats is the lock of them all
            if connection.scalar(holders):
                return False
            waiting = update(decisions).filter_by(id=row.id).where(decisions.c.queue.is_not(None))
            held = waiting.values(reviewer=reviewer, held_until=now + HOLD_SECONDS, offered=row.queue == "random")
            return bool(connection.execute(held).rowcount)


def _same_item(row: Row) -> ColumnElement[bool]:
    """Return the condition for a decision and its repeats. One that an earlier release logged has no hash."""
    return decisions.c.item_hash == str(row.item_hash) if row.item_hash else decisions.c.id == str(row.id)


def _review(row: Row) -> Review:
    one = as_decision(row)
    if row.queue == "random":
        return Review(**dict(one) | {"random": True, "reason": "random"})
    if one.answer.outcome == "abstain":
        return Review(**dict(one), reason="abstained")
    return Review(**dict(one), reason="out_of_domain" if one.answer.out_of_domain else "near_call")
