"""Aliases: movable names for a base or a delta, with a record of every move."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, delete, exists, insert, select, update
from sqlalchemy.exc import IntegrityError

from nasa.schemas.stored import Alias, Page, is_alias_name, is_delta_id
from worker.errors import ConflictError, NotFoundError
from worker.store.database import NOW, Database, Row
from worker.store.json_column import parse_row
from worker.store.tables import alias_moves, aliases, deltas, traffic_windows

_moves = alias_moves.c
_earlier = alias_moves.alias("earlier")
_CURRENT = (
    select(
        aliases,
        alias_moves,
        _earlier.c.target.label("undo_target"),
        exists().where(deltas.c.id == _earlier.c.target).label("undo_is_stored"),
    )
    .outerjoin_from(aliases, alias_moves, (_moves.name == aliases.c.name) & (_moves.version == aliases.c.version))
    .outerjoin(_earlier, (_earlier.c.name == _moves.name) & (_earlier.c.version == _moves.undo))
)
"""Each alias's last move, with the target that a rollback would restore. One that is being created has no target."""


@dataclass
class Aliases:
    """The stored aliases. A move with `expected` needs the alias to point there, or to be new if that is empty.

    A move or a rollback with `expected` that is the alias's last move already succeeds and changes nothing, so a caller
    who got no reply can send it again.
    """

    _database: Database

    def move(
        self,
        name: str,
        target: str,
        expected: str | None = None,
        note: str | None = None,
        fallback: str | None = None,
        *,
        caller: str | None = None,
    ) -> Alias:
        """Create or move an alias. Moving it to its current target changes nothing.

        It keeps its fallback, unless `fallback` names another or is empty.
        """
        with self._database.write() as connection:
            last = self._lock(connection, name)
            fallback = (last.fallback if fallback is None else fallback) or None
            is_same = (last.target, last.fallback) == (target, fallback)
            if is_same and (expected in (None, target) or is_repeat(last, expected, note, target)):
                return _alias(last)
            _require_target(last, expected)
            undo = last.version or None
            return self._record(
                connection, last, target, fallback=fallback, undo=undo, rollback=False, note=note, caller=caller
            )

    def roll_back(
        self,
        name: str,
        expected: str | None = None,
        note: str | None = None,
        checked: str | None = None,
        *,
        caller: str | None = None,
    ) -> Alias:
        """Point the alias at its previous target, which must be `checked` if that is given.

        A second rollback goes one step further back.
        """
        with self._database.write() as connection:
            last = self._lock(connection, name)
            if not last.target:
                raise _not_found(name)
            if is_repeat(last, expected, note):
                return _alias(last)
            _require_target(last, expected)
            if not (earlier := connection.execute(select(alias_moves).filter_by(name=name, version=last.undo)).first()):
                raise ConflictError(f"The alias {name} has no earlier target to go back to.")
            if checked not in (None, earlier.target):
                raise ConflictError(f"The alias {name} has just been moved, so it was not rolled back.")
            if not _alias(last).rollback_target:
                raise ConflictError(f"{name} cannot go back to {earlier.target}, which has been deleted.")
            restored = {"fallback": earlier.fallback, "undo": earlier.undo}
            return self._record(connection, last, earlier.target, **restored, rollback=True, note=note, caller=caller)

    def find(self, name: str) -> Alias | None:
        row = is_alias_name(name) and self._database.row(_CURRENT.where(aliases.c.name == name))
        return _alias(row) if row else None

    def get(self, name: str) -> Alias:
        if (alias := self.find(name)) is None:
            raise _not_found(name)
        return alias

    def all(self) -> list[Alias]:
        return list(map(_alias, self._database.rows(_CURRENT.order_by(aliases.c.name))))

    def history(self, name: str, limit: int, before: int | None = None) -> Page[Alias]:
        """Return the alias's moves, newest first."""
        current = self.get(name)
        query = select(alias_moves).filter_by(name=name).order_by(_moves.version.desc())
        query = query.where(_moves.version < before) if before else query
        return self._database.page(query, limit, lambda row: current if row.version == current.version else _alias(row))

    def delete(self, name: str) -> None:
        """Delete an alias and its history."""
        with self._database.write() as connection:
            if not connection.execute(delete(aliases).filter_by(name=name)).rowcount:
                raise _not_found(name)
            connection.execute(delete(traffic_windows).filter_by(model=name))

    def _lock(self, connection: Connection, name: str) -> Row:
        """Lock an alias and return its last move. A new name gets a row of version 0, which `_record` fills in."""
        connection.execute(self._database.upsert(aliases, name=name).values(name=name, version=0))
        return connection.execute(_CURRENT.where(aliases.c.name == name)).one()

    def _record(self, connection: Connection, last: Row, target: str, **values: Any) -> Alias:
        name = last.name
        version = last.version + 1
        change = update(aliases).filter_by(name=name)
        try:
            connection.execute(change.values(version=version, delta=target if is_delta_id(target) else None))
        except IntegrityError as error:
            raise NotFoundError(f"There is no delta {target}.", "target") from error
        connection.execute(delete(traffic_windows).filter_by(model=name, target=""))  # it may be of another base
        move = insert(alias_moves).values(name=name, version=version, previous=last.target, target=target, moved_at=NOW)
        connection.execute(move.values(values))
        return _alias(self._lock(connection, name))


def is_repeat(last: Alias | Row, expected: str | None, note: str | None, target: str | None = None) -> bool:
    """Return whether the last move is this very conditional move to `target`, or with no target this rollback."""
    same_kind = last.rollback if target is None else not last.rollback and last.target == target
    return same_kind and (last.previous or "", last.note) == (expected, note)


def _require_target(last: Row, expected: str | None) -> None:
    if expected not in (None, last.target or ""):
        state = f"points at {last.target}" if last.target else "does not exist"
        raise ConflictError(
            f"The alias {last.name} {state}, where {expected or 'none'} was expected. It was not moved."
        )


def _alias(row: Row) -> Alias:
    earlier = getattr(row, "undo_target", None)
    is_gone = earlier and is_delta_id(earlier) and not row.undo_is_stored
    return parse_row(Alias, row._asdict() | {"rollback_target": None if is_gone else earlier})


def _not_found(name: str) -> NotFoundError:
    return NotFoundError(f"There is no alias {name}. GET /v1/aliases lists them.")
