"""Aliases: movable names for a base or a delta, with a record of every move."""

from contextlib import suppress
from typing import Any

from sqlalchemy import Connection, RowMapping, delete, insert, select, update
from sqlalchemy.exc import IntegrityError

from nasa.schemas.stored import Alias, is_alias_name, is_delta_id
from worker.errors import ConflictError, NotFoundError
from worker.store.database import Database
from worker.store.tables import alias_moves, aliases


class Aliases:
    """Where `expected` is given, a move happens only if the alias points there. An empty one means that it is new."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def move(self, name: str, target: str, expected: str | None = None, note: str | None = None) -> Alias:
        """Moving it to where it points changes nothing."""
        with suppress(IntegrityError):  # another request may just have made the alias
            return self._move(name, target, expected, note)
        try:
            return self._move(name, target, expected, note)
        except IntegrityError as error:
            raise NotFoundError(f"There is no delta {target}.", "target") from error

    def roll_back(self, name: str, expected: str | None = None, note: str | None = None) -> Alias:
        """Undo the last move that still stands. A second rollback goes further back."""
        with self._database.write() as connection:
            if (now := self._lock(connection, name)) is None:
                raise _missing(name)
            _require(name, now, expected)
            if now["undo"] is None:
                raise ConflictError(f"The alias {name} has no earlier target to go back to.")
            old = _version(connection, name, now["undo"])
            try:
                return self._record(
                    connection, name, now, target=old["target"], note=note, undo=old["undo"], rollback=True
                )
            except IntegrityError as error:
                raise ConflictError(f"{name} cannot go back to {old['target']}, which has been deleted.") from error

    def rollback_target(self, name: str) -> str | None:
        version = self.get(name).version
        with self._database.read() as connection:
            undo = _version(connection, name, version)["undo"]
            return None if undo is None else str(_version(connection, name, undo)["target"])

    def find(self, name: str) -> Alias | None:
        return next(iter(self._current(aliases.c.name == name)), None) if is_alias_name(name) else None

    def get(self, name: str) -> Alias:
        if (found := self.find(name)) is None:
            raise _missing(name)
        return found

    def all(self) -> list[Alias]:
        return self._current()

    def history(self, name: str, limit: int, before: int | None = None) -> list[Alias]:
        """Newest first."""
        self.get(name)
        query = select(alias_moves).where(alias_moves.c.name == name).order_by(alias_moves.c.version.desc())
        query = query.where(alias_moves.c.version < before) if before else query
        with self._database.read() as connection:
            return [_alias(row) for row in connection.execute(query.limit(limit)).mappings()]

    def delete(self, name: str) -> None:
        """Its record goes with it."""
        with self._database.write() as connection:
            if not connection.execute(delete(aliases).where(aliases.c.name == name)).rowcount:
                raise _missing(name)

    def _move(self, name: str, target: str, expected: str | None, note: str | None) -> Alias:
        with self._database.write() as connection:
            now = self._lock(connection, name)
            if now and now["target"] == target and expected in (None, target):
                return _alias(now)
            _require(name, now, expected)
            return self._record(connection, name, now, target=target, note=note, undo=now and now["version"])

    def _current(self, *conditions: Any) -> list[Alias]:
        same = (aliases.c.name == alias_moves.c.name) & (aliases.c.version == alias_moves.c.version)
        query = select(alias_moves).join(aliases, same).where(*conditions).order_by(aliases.c.name)
        with self._database.read() as connection:
            return [_alias(row) for row in connection.execute(query).mappings()]

    def _lock(self, connection: Connection, name: str) -> RowMapping | None:
        version = connection.scalar(select(aliases.c.version).where(aliases.c.name == name).with_for_update())
        return None if version is None else _version(connection, name, version)

    def _record(
        self, connection: Connection, name: str, now: RowMapping | None, rollback: bool = False, **move: Any
    ) -> Alias:
        version, target = now["version"] + 1 if now else 1, move["target"]
        change = update(aliases).where(aliases.c.name == name) if now else insert(aliases).values(name=name)
        connection.execute(change.values(version=version, delta=target if is_delta_id(target) else None))
        row = insert(alias_moves).values(name=name, version=version, previous=now and now["target"], **move)
        row = row.values(rollback=rollback, moved_at=self._database.now)
        return _alias(connection.execute(row.returning(alias_moves)).mappings().one())


def _version(connection: Connection, name: str, version: int) -> RowMapping:
    query = select(alias_moves).where(alias_moves.c.name == name, alias_moves.c.version == version)
    return connection.execute(query).mappings().one()


def _require(name: str, now: RowMapping | None, expected: str | None) -> None:
    if expected is not None and expected != (now["target"] if now else ""):
        found = f"points at {now['target']}" if now else "does not exist"
        raise ConflictError(f"The alias {name} {found}, where {expected or 'none'} was expected. It was not moved.")


def _alias(row: RowMapping) -> Alias:
    return Alias.model_validate({name: row[name] for name in Alias.model_fields})


def _missing(name: str) -> NotFoundError:
    return NotFoundError(f"There is no alias {name}. GET /v1/aliases lists them.")
