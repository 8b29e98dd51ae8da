"""Aliases: movable names for a base or a delta, with a record of every move."""

from typing import Any

from sqlalchemy import ColumnElement, Connection, delete, exists, insert, select, update
from sqlalchemy.exc import IntegrityError

from nasa.schemas.stored import Alias, Page, is_alias_name, is_delta_id
from worker.errors import ConflictError, NotFoundError
from worker.store.database import Database, Row
from worker.store.tables import alias_moves, aliases, deltas, traffic_windows

_earlier = alias_moves.alias("earlier")
_CURRENT = (
    select(
        alias_moves,
        _earlier.c.target.label("undo_target"),
        _earlier.c.undo.label("next_undo"),
        _earlier.c.fallback.label("undo_fallback"),
        exists().where(deltas.c.id == _earlier.c.target).label("undo_is_stored"),
    )
    .join_from(alias_moves, aliases)
    .where(aliases.c.version == alias_moves.c.version)
    .outerjoin(_earlier, (_earlier.c.name == alias_moves.c.name) & (_earlier.c.version == alias_moves.c.undo))
)
"""Each alias's last move, with the target that a rollback would restore."""


class Aliases:
    """The stored aliases. A move with `expected` needs the alias to point there, or to be new if that is empty.

    A move or a rollback with `expected` that is the alias's last move already succeeds and changes nothing, so a caller
    who got no reply can send it again.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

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
            fallback = (last.fallback if last and fallback is None else fallback) or None
            is_same = last and (last.target, last.fallback) == (target, fallback)
            if last and is_same and (expected in (None, target) or is_repeat(_alias(last), expected, note, target)):
                return _alias(last)
            _require_target(name, last, expected)
            try:
                return self._record(
                    connection,
                    name,
                    last,
                    target,
                    note=note,
                    caller=caller,
                    fallback=fallback,
                    undo=last and last.version,
                    rollback=False,
                )
            except IntegrityError as error:
                raise NotFoundError(f"There is no delta {target}.", "target") from error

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
            if (last := self._lock(connection, name)) is None:
                raise _not_found(name)
            if is_repeat(_alias(last), expected, note):
                return _alias(last)
            _require_target(name, last, expected)
            if last.undo is None:
                raise ConflictError(f"The alias {name} has no earlier target to go back to.")
            target = last.undo_target
            if checked not in (None, target):
                raise ConflictError(f"The alias {name} has just been moved, so it was not rolled back.")
            try:
                return self._record(
                    connection,
                    name,
                    last,
                    target,
                    note=note,
                    caller=caller,
                    fallback=last.undo_fallback,
                    undo=last.next_undo,
                    rollback=True,
                )
            except IntegrityError as error:
                raise ConflictError(f"{name} cannot go back to {target}, which has been deleted.") from error

    def find(self, name: str) -> Alias | None:
        return next(iter(self.all(aliases.c.name == name)), None) if is_alias_name(name) else None

    def get(self, name: str) -> Alias:
        if (alias := self.find(name)) is None:
            raise _not_found(name)
        return alias

    def all(self, *conditions: ColumnElement[bool]) -> list[Alias]:
        return [_alias(row) for row in self._database.rows(_CURRENT.where(*conditions).order_by(aliases.c.name))]

    def history(self, name: str, limit: int, before: int | None = None) -> Page[Alias]:
        """Return the alias's moves, newest first."""
        current = self.get(name)
        query = select(alias_moves).filter_by(name=name).order_by(alias_moves.c.version.desc())
        query = query.where(alias_moves.c.version < before) if before else query
        return self._database.page(query, limit, lambda row: current if row.version == current.version else _alias(row))

    def delete(self, name: str) -> None:
        """Delete an alias and its history."""
        with self._database.write() as connection:
            if not connection.execute(delete(aliases).filter_by(name=name)).rowcount:
                raise _not_found(name)
            connection.execute(delete(traffic_windows).filter_by(model=name))

    def _lock(self, connection: Connection, name: str) -> Row | None:
        """Lock an alias and return its last move. A new name has none, and gets a row that `_record` fills in."""
        row = self._database.upsert(aliases).values(name=name, version=0)
        connection.execute(row.on_conflict_do_update(index_elements=["name"], set_={"name": name}))
        return connection.execute(_CURRENT.where(aliases.c.name == name)).first()

    def _record(self, connection: Connection, name: str, last: Row | None, target: str, **values: Any) -> Alias:
        version = last.version + 1 if last else 1
        change = update(aliases).filter_by(name=name)
        connection.execute(change.values(version=version, delta=target if is_delta_id(target) else None))
        connection.execute(delete(traffic_windows).filter_by(model=name, target=""))  # it may be of another base
        move = insert(alias_moves).values(name=name, version=version, previous=last and last.target, **values)
        connection.execute(move.values(target=target, moved_at=self._database.now))
        return _alias(connection.execute(_CURRENT.where(aliases.c.name == name)).one())


def is_repeat(last: Alias, expected: str | None, note: str | None, target: str | None = None) -> bool:
    """Return whether the last move is this very conditional move to `target`, or with no target this rollback."""
    same_kind = last.rollback if target is None else not last.rollback and last.target == target
    return same_kind and (last.previous or "", last.note) == (expected, note)


def _require_target(name: str, last: Row | None, expected: str | None) -> None:
    if expected is not None and expected != (last.target if last else ""):
        state = f"points at {last.target}" if last else "does not exist"
        raise ConflictError(f"The alias {name} {state}, where {expected or 'none'} was expected. It was not moved.")


def _alias(row: Row) -> Alias:
    earlier = getattr(row, "undo_target", None)
    is_gone = earlier and is_delta_id(earlier) and not row.undo_is_stored
    return Alias.model_validate({**row._mapping, "rollback_target": None if is_gone else earlier}, extra="ignore")


def _not_found(name: str) -> NotFoundError:
    return NotFoundError(f"There is no alias {name}. GET /v1/aliases lists them.")
