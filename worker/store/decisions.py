"""The decision log: what was decided, and the labels that people gave it."""

import hashlib
import json
import random
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, delete, exists, func, insert, select, update

from nasa.core.errors import InvalidRequestError
from nasa.core.items import Item
from nasa.reports.answers import AnyAnswer
from nasa.schemas.responses import FeedbackReceipt, LoggedDecision, LoggedItem, Shortening
from nasa.schemas.stored import Page
from worker.errors import ConflictError, NotFoundError
from worker.settings import Settings
from worker.store.database import Database, Row
from worker.store.tables import decisions, labels

RANDOM_SHARE = 0.25
"""The share of the decisions that is set aside for the random sample as they are logged."""
_BATCH = 2000
DAY = 86_400
DEFAULT_DAYS = 30
_HAS_LABEL = exists().where(labels.c.decision == decisions.c.id)
WITH_LABELS = select(decisions, *labels.c["label", "labelled_by", "copied"]).outerjoin_from(decisions, labels)


def new_id(now: float) -> str:
    return f"{_id_from(now)}{secrets.token_hex(8)}"


def is_recent(id_: str, seconds: float) -> bool:
    """Return whether an id was made within so many seconds of now, on a clock that may be ahead of this one."""
    now = time.time()
    return _id_from(now - seconds) < id_ < _id_from(now + seconds)


def _id_from(now: float) -> str:
    return f"decision-{max(int(now * 1000), 0):012x}"


def log_row(
    id_: str,
    model: str,
    delta: str | None,
    now: float,
    item: Item,
    answer: AnyAnswer,
    shortening: Shortening | None = None,
) -> dict[str, Any]:
    shown = {name: value for name in LoggedItem.model_fields if (value := getattr(item, name)) or name == "question"}
    queue = "random" if random.random() < RANDOM_SHARE else "hard"
    rank = random.random()
    if queue == "hard":  # abstentions and flagged items come first, in any order, and then the nearest calls
        is_first = answer.out_of_domain or answer.outcome == "abstain"
        rank = rank - 1 if is_first else (answer.confidence or 1) + rank * 1e-9
    shown |= {"fields": dict(item.fields)} if item.fields else {}
    return {
        "item_hash": hashlib.sha256(json.dumps([model, shown], sort_keys=True).encode()).hexdigest()[:32],
        "id": id_,
        "model": model,
        "delta": delta,
        "created_at": now,
        "queue": queue,
        "rank": rank,
        "offered": False,
        "shortening": shortening,
        "said_yes": answer.outcome == "yes",
        "item": shown,
        "answer": answer.model_dump(mode="json"),
    }


@dataclass
class DecisionLog:
    _database: Database
    _settings: Settings

    def add(self, rows: Sequence[Mapping[str, Any]]) -> None:
        """Store rows of `log_row`. Storing them again changes nothing.

        With no limit set, each entry carries the default one, so that it is never applied to another process's.
        """
        if not self._settings.decision_log_days:
            rows = [{**row, "expires_at": row["created_at"] + DEFAULT_DAYS * DAY} for row in rows]
        with self._database.write() as connection:
            connection.execute(self._database.upsert(decisions), rows)

    def get(self, id_: str) -> LoggedDecision:
        if not (row := self._database.row(WITH_LABELS.where(decisions.c.id == id_))):
            raise _not_found(id_)
        return as_decision(row)

    def page(self, model: str | None, limit: int, after: str | None) -> Page[LoggedDecision]:
        query = WITH_LABELS.order_by(decisions.c.id.desc())
        if model is not None:
            query = query.where(decisions.c.model == model)
        if after:
            query = query.where(decisions.c.id < after)
        return self._database.page(query, limit, as_decision)

    def delete(self, id_: str) -> None:
        if not self._database.execute(delete(decisions).filter_by(id=id_)):
            raise _not_found(id_)

    def expire(self, now: float) -> None:
        """Delete the decisions that are past the limit for those without a label, or for those with one."""
        days = self._settings.decision_log_days
        is_old = decisions.c.id < _id_from(now - days * DAY) if days else decisions.c.expires_at < now
        self._delete_all(is_old, ~_HAS_LABEL)
        if days := self._settings.label_days:
            self._delete_all(decisions.c.id < _id_from(now - days * DAY), _HAS_LABEL)

    def _delete_all(self, *conditions: ColumnElement[bool]) -> None:
        """Delete in short transactions. The rows are locked first, so that a label that comes meanwhile is seen."""
        query = select(decisions.c.id)
        while ids := self._database.scalars(query.where(*conditions).limit(_BATCH)):
            in_batch = decisions.c.id.in_(ids)
            with self._database.write() as connection:
                connection.execute(query.where(in_batch).with_for_update())
                connection.execute(delete(decisions).where(in_batch, *conditions))
            time.sleep(0.05)  # SQLite's other writers only poll for its lock

    def label(
        self,
        id_: str,
        given: bool | int | str | None,
        *,
        replace: bool = False,
        copied: bool = False,
        by: str | None = None,
    ) -> FeedbackReceipt:
        """Give a decision its label, or with None take it back. Another label is overwritten only with `replace`."""
        with self._database.write() as connection:
            row = connection.execute(WITH_LABELS.where(decisions.c.id == id_).with_for_update(of=decisions)).first()
            if row is None:
                raise _not_found(id_)
            logged = as_decision(row)
            label = None if given is None else _as_label(given, logged.item)
            correct = None if label is None else label == logged.answer.likeliest

            old = connection.scalar(delete(labels).filter_by(decision=id_).returning(labels.c.label))
            if old and old != json.dumps(label):
                if label is not None and not replace:
                    raise ConflictError(f"{id_} has another label already. Send replace: true to overwrite it.")
                _relabel_repeats(connection, row.item_hash, label, by)
            if label is not None:
                new = insert(labels).values(
                    decision=id_,
                    model=row.model,
                    delta=row.delta,
                    said_yes=row.said_yes,
                    decided_at=row.created_at,
                    label=json.dumps(label),
                    correct=correct,
                    random=row.offered,
                    copied=copied,
                    labelled_by=by,
                )
                connection.execute(new)

            # A labelled decision stays in the random queue until it is drawn, and only then counts for the sample.
            queue = "random" if row.offered or row.queue == "random" else "hard"
            is_done = label is not None and (row.offered or queue == "hard")
            connection.execute(update(decisions).filter_by(id=id_).values(queue=None if is_done else queue))
        return FeedbackReceipt(decision_id=id_, label=label, correct=correct, random=row.offered)

    def labelled(self, model: str) -> Iterator[LoggedDecision]:
        """Yield a served name's labelled decisions, oldest first."""
        query = WITH_LABELS.where(labels.c.model == model).order_by(labels.c.decision).limit(_BATCH)
        last = ""
        while rows := self._database.rows(query.where(labels.c.decision > last)):
            yield from map(as_decision, rows)
            last = rows[-1].id

    def label_count(self, model: str) -> int:
        return int(self._database.scalar(select(func.count()).where(labels.c.model == model, ~labels.c.copied)))


def as_decision(row: Row) -> LoggedDecision:
    return LoggedDecision(
        decision_id=row.id,
        model=row.model,
        delta=row.delta,
        created_at=row.created_at,
        item=row.item,
        answer=row.answer,
        shortening=row.shortening,
        label=json.loads(row.label or "null"),
        labelled_by=row.labelled_by,
        random=row.offered,
    )


def _relabel_repeats(connection: Connection, item_hash: str | None, label: bool | str | None, by: str | None) -> None:
    """Carry a correction over to an item's repeats. A label that is taken back takes only its copies with it."""
    for row in connection.execute(
        WITH_LABELS.where(decisions.c.item_hash == (item_hash or ""), labels.c.label.is_not(None))
    ).all():
        if label is not None:
            correct = label == as_decision(row).answer.likeliest
            connection.execute(
                update(labels)
                .filter_by(decision=row.id)
                .values(label=json.dumps(label), correct=correct, labelled_by=by)
            )
        elif row.copied:
            connection.execute(delete(labels).filter_by(decision=row.id))
            connection.execute(update(decisions).filter_by(id=row.id).values(queue="random"))


def _as_label(given: bool | int | str, item: LoggedItem) -> bool | str:
    options = item.choices or item.levels
    text = json.dumps(given) if isinstance(given, bool) else str(given).strip()
    numbered = item.levels[given] if type(given) is int and 0 <= given < len(item.levels) else None
    if text in item.levels and numbered not in (None, text):
        raise InvalidRequestError(
            f"label: {given} is the name of one level and the number of another. Send a name as text.", "label"
        )
    if text in options:
        return text
    if numbered is not None:
        return numbered
    words = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
    if not options and text.casefold() in words:
        return words[text.casefold()]
    allowed = ", ".join(option[:40] for option in options[:12]) or 'true, false, "yes" and "no"'
    raise InvalidRequestError(f"label: {text[:60]!r} is not an answer to this question. It takes {allowed}.", "label")


def _not_found(id_: str) -> NotFoundError:
    return NotFoundError(f"There is no decision {id_} in the log. It may have expired, or been deleted.", "decision_id")
