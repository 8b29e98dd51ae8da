"""The routes for aliases."""

from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Body, Query, Request
from pydantic import Field
from sqlalchemy.exc import SQLAlchemyError

from nasa.checkpoints.locations import canonical_name
from nasa.core.errors import NasaError
from nasa.core.values import FrozenModel
from nasa.schemas.jobs import Name
from nasa.schemas.responses import AliasList
from nasa.schemas.stored import Alias, Page
from service.api import examples
from service.api.access import Caller
from service.api.alias_checks import check_fallback, check_move, require_same_questions
from service.api.context import AppState, Limit, Service
from service.api.errors import error_docs
from service.api.examples import AliasName
from worker.resolve import alias_target
from worker.store.aliases import is_repeat

router = APIRouter(prefix="/v1/aliases", tags=["aliases"])

NameOrEmpty = Annotated[str, Field(max_length=1000, pattern=r"^[^\x00-\x1f]*$")]


class Rollback(FrozenModel):
    expected: NameOrEmpty | None = None
    """Move only if the alias points here now. An empty string means that it must not exist yet.
    The same request can then be sent again, and takes effect once."""
    note: Name | None = None
    """A note to keep in the alias's history."""
    force: bool = False
    """Move an alias that is being served even to a target that is not, or to a delta for other questions."""


class Move(Rollback):
    target: Name
    """A delta's id, a base's name, or another alias, which stands for its present target."""
    fallback: NameOrEmpty | None = None
    """What answers the items that the target abstains on, named as a target is. By default it is the fallback of
    an alias that is the target, or else the one that this alias has. An empty string takes it away."""


@router.put("/{name}", responses=error_docs(409, 429))
def move_alias(
    name: AliasName,
    move: Annotated[Move, Body(openapi_examples=examples.MOVE)],
    request: Request,
    service: Service,
    caller: Caller,
) -> Alias:
    """Create or move an alias, atomically. This process follows at once, and other replicas within a second."""
    store = service.store
    expected = move.expected and canonical_name(move.expected)
    target = alias_target(store, name, move.target, service.catalog.base_names)
    current = store.aliases.find(name)
    fallback = move.fallback and alias_target(store, name, move.fallback, service.catalog.base_names)
    if fallback is None and (other := store.aliases.find(move.target)):
        fallback = other.fallback
    if current and is_repeat(current, expected, move.note, target) and fallback in (None, current.fallback or ""):
        return current
    check_move(current, target, move.force, request, service)
    if not move.force:
        if current:
            require_same_questions(store, current, target)
        if kept := current and current.fallback if fallback is None else fallback:
            check_fallback(target, kept, request, service)
    moved = store.aliases.move(name, target, expected, move.note, fallback, caller=caller.name)
    _refresh_catalog(service)
    return moved


@router.post("/{name}/rollback", responses=error_docs(409, 429))
def roll_back_alias(
    name: AliasName,
    request: Request,
    service: Service,
    caller: Caller,
    body: Annotated[Rollback | None, Body(openapi_examples=examples.ROLLBACK)] = None,
) -> Alias:
    """Point the alias at its previous target. A second rollback goes one step further back."""
    aliases = service.store.aliases
    body = body or Rollback()
    current = aliases.get(name)
    expected = body.expected and canonical_name(body.expected)
    if is_repeat(current, expected, body.note):
        return current
    if current.rollback_target:
        check_move(current, current.rollback_target, body.force, request, service)
    moved = aliases.roll_back(name, expected, body.note, current.rollback_target, caller=caller.name)
    _refresh_catalog(service)
    return moved


@router.get("")
def list_aliases(service: Service) -> AliasList:
    return AliasList(data=service.store.aliases.all())


@router.get("/{name}")
def get_alias(name: AliasName, service: Service) -> Alias:
    return service.store.aliases.get(name)


@router.get("/{name}/history")
def list_alias_moves(
    name: AliasName,
    service: Service,
    limit: Limit = 100,
    after: Annotated[int | None, Query(ge=1, lt=2**31, description="The last version of the page before.")] = None,
) -> Page[Alias]:
    """List the alias's moves, newest first."""
    return service.store.aliases.history(name, limit, after)


@router.delete("/{name}", status_code=204)
def delete_alias(name: AliasName, service: Service) -> None:
    """Delete an alias and its history."""
    service.store.aliases.delete(name)
    _refresh_catalog(service)


def _refresh_catalog(service: AppState) -> None:
    """Refresh the catalog after an alias has changed. A failure is ignored, since the periodic refresh retries."""
    with suppress(NasaError, OSError, SQLAlchemyError):
        service.catalog.refresh()
