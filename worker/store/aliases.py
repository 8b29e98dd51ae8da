"""Aliases: movable names for a base or a delta, with a record of every move."""

from contextlib import suppress
from typing import Any

from sqlalchemy import ColumnElement, Connection, RowMapping, delete, insert, select, update
from sqlalchemy.exc import IntegrityError

from nasa.schemas.stored import Alias, is_alias_name, is_delta_id
from worker.errors import ConflictError, NotFoundError
from worker.store.database import Database
from worker.store.tables import alias_moves, aliases


class Aliases:
    """The stored aliases. A move with `expected` needs the alias to point there, or to be new if that is empty."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def move(self, name: str, target: str, expected: str | None = None, note: str | None = None) -> Alias:
        """Create or move an alias. Moving it to its current target changes nothing."""
        with suppress(IntegrityError):  # another request may just have made the alias
            return self._move(name, target, expected, note)
        try:
            return self._move(name, target, expected, note)
        except IntegrityError as error:
            raise NotFoundError(f"There is no delta {target}.", "target") from error

    def roll_back(self, name: str, expected: str | None = None, note: str | None = None) -> Alias:
        """Point the alias at its previous target. A second rollback goes one step further back."""
        with self._database.write() as connection:
            if (last := self._lock(connection, name)) is None:
                raise _not_found(name)
            _require_target(name, last, expected)
            if last["undo"] is None:
                raise ConflictError(f"The alias {name} has no earlier target to go back to.")
            old = _read_move(connection, name, last["undo"])
            try:
                return self._record(connection, name, last, old["target"], note=note, undo=old["undo"], rollback=True)
            except IntegrityError as error:
                raise ConflictError(f"{name} cannot go back to {old['target']}, which has been deleted.") from error

    def rollback_target(self, name: str) -> str | None:
        version = self.get(name).version
        with self._database.read() as connection:
            undo = _read_move(connection, name, version)["undo"]
            return None if undo is None else str(_read_move(connection, name, undo)["target"])

    def find(self, name: str) -> Alias | None:
        return next(iter(self.all(aliases.c.name == name)), None) if is_alias_name(name) else None

    def get(self, name: str) -> Alias:
        if (alias := self.find(name)) is None:
            raise _not_found(name)
        return alias

    def all(self, *conditions: ColumnElement[bool]) -> list[Alias]:
        is_current = (aliases.c.name == alias_moves.c.name) & (aliases.c.version == alias_moves.c.version)
        query = select(alias_moves).join(aliases, is_current).where(*conditions).order_by(aliases.c.name)
        return [_alias(row) for row in self._database.rows(query)]

    def history(self, name: str, limit: int, before: int | None = None) -> list[Alias]:
        """Return the alias's moves, newest first."""
        self.get(name)
        query = select(alias_moves).where(alias_moves.c.name == name).order_by(alias_moves.c.version.desc())
        query = query.where(alias_moves.c.version < before) if before else query
        return [_alias(row) for row in self._database.rows(query.limit(limit))]

    def delete(self, name: str) -> None:
        """Delete an alias and its history."""
        with self._database.write() as connection:
            if not connection.execute(delete(aliases).where(aliases.c.name == name)).rowcount:
                raise _not_found(name)

    def _move(self, name: str, target: str, expected: str | None, note: str | None) -> Alias:
        with self._database.write() as connection:
            last = self._lock(connection, name)
            if last and last["target"] == target and expected in (None, target):
                return _alias(last)
            _require_target(name, last, expected)
            undo = last and last["version"]
            return self._record(connection, name, last, target, note=note, undo=undo, rollback=False)

    def _lock(self, connection: Connection, name: str) -> RowMapping | None:
        version = connection.scalar(select(aliases.c.version).where(aliases.c.name == name).with_for_update())
        return None if version is None else _read_move(connection, name, version)

    def _record(self, connection: Connection, name: str, last: RowMapping | None, target: str, **values: Any) -> Alias:
        version = last["version"] + 1 if last else 1
        change = update(aliases).where(aliases.c.name == name) if last else insert(aliases).values(name=name)
        connection.execute(change.values(version=version, delta=target if is_delta_id(target) else None))
        row = insert(alias_moves).values(name=name, version=version, previous=last and last["target"], **values)
        row = row.values(target=target, moved_at=self._database.now)
        return _alias(connection.execute(row.returning(alias_moves)).mappings().one())


def _read_move(connection: Connection, name: str, version: int) -> RowMapping:
    query = select(alias_moves).where(alias_moves.c.name == name, alias_moves.c.version == version)
    return connection.execute(query).mappings().one()


def _require_target(name: str, last: RowMapping | None, expected: str | None) -> None:
    if expected is not None and expected != (last["target"] if last else ""):
        state = f"points at {last['target']}" if last else "does not exist"
        raise ConflictError(f"The alias {name} {state}, where {expected or 'none'} was expected. It was not moved.")


def _alias(row: RowMapping) -> Alias:
    return Alias.model_validate({name: row[name] for name in Alias.model_fields})


def _not_found(name: str) -> NotFoundError:
    return NotFoundError(f"There is no alias {name}. GET /v1/aliases lists them.")
