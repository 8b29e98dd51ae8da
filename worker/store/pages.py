"""Listing a table a page at a time, newest first."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, RowMapping, Select, Table, select, tuple_

from worker.errors import NotFoundError


def read_page(
    connection: Connection, table: Table, query: Select[*tuple[Any, ...]], limit: int, after: str | None
) -> tuple[Sequence[RowMapping], bool]:
    if after is not None:
        created = connection.scalar(select(table.c.created_at).where(table.c.id == after))
        if created is None:
            raise NotFoundError(f"There is no {after} among the {table.name} to list after.", "after")
        query = query.where(tuple_(table.c.created_at, table.c.id) < (created, after))
    query = query.order_by(table.c.created_at.desc(), table.c.id.desc()).limit(limit + 1)
    rows = connection.execute(query).mappings().all()
    return rows[:limit], len(rows) > limit
