"""The checks that come before an alias moves, so that a move does not break its callers' decisions."""

from contextlib import suppress

from anyio import from_thread
from fastapi import Request

from nasa.core.errors import DeltaError, PromptError
from nasa.schemas.responses import ServedModel
from nasa.schemas.stored import Alias, StoredDelta, is_delta_id
from service.api.context import AppState
from service.errors import UnavailableError
from worker.errors import ConflictError, OverloadedError, StoreError
from worker.store import Store

_Model = StoredDelta | ServedModel


def check_move(current: Alias | None, target: str, force: bool, request: Request, service: AppState) -> None:
    """Refuse a delta that cannot load, and without `force` a target that would take an alias out of service.

    A new alias, or a forced move, does not wait for models that are still loading or out of reach.
    """
    try:
        if is_delta_id(target):
            _require_loadable(target, request, service)
    except (DeltaError, PromptError, StoreError) as error:
        raise ConflictError(f"The alias was not moved, since {target} cannot be loaded. {error}") from error
    except (UnavailableError, OverloadedError):
        if current and not force:
            raise

    if current and not force:
        served = _served(request, service)
        if current.name in served and target not in served:
            raise ConflictError(  # a typo would turn its decisions into 404s
                f"{current.name} is being served, and {target} cannot be: its base is not loaded. "
                "Load that base first, or move with force."
            )


def check_fallback(target: str, fallback: str, request: Request, service: AppState) -> None:
    """Refuse a fallback that could not answer the target's items. A base is asked under the target's template."""
    check_move(None, fallback, False, request, service)
    served = _served(request, service)
    first = service.store.deltas.get(target) if is_delta_id(target) else served.get(target)
    if fallback == target:
        fault = "is the target itself"
    elif fallback not in served:
        fault = "is not being served"
    elif first and is_delta_id(fallback) and _difference(first, served[fallback]):
        fault = "is fitted to other questions, options or fields than the target"
    else:
        return
    raise ConflictError(f"The alias was not moved, since the fallback {fallback} {fault}. Name another, or use force.")


def require_same_questions(store: Store, current: Alias, target: str) -> None:
    """Refuse a delta that cannot answer what the alias's callers ask now. A base counts as asked yes or no."""
    if not is_delta_id(target):
        return
    new = store.deltas.get(target)
    base = new.model_copy(update={"type": "predicate"})  # it takes any fields
    old = store.deltas.get(current.target) if is_delta_id(current.target) else base
    if cause := _difference(old, new):
        raise ConflictError(f"{current.name} {cause}. Use a new alias, or move with force once its callers are ready.")


def _served(request: Request, service: AppState) -> dict[str | None, ServedModel]:
    """Return the served models, under every name that they go by."""
    models = from_thread.run(service.forwarder.served, request) if service.forwarder else service.catalog.served()
    return {name: model for model in models for name in (model.id, model.source)}


def _difference(old: _Model, new: _Model) -> str | None:
    """Say why the new model cannot answer what the old one is asked, if it cannot."""
    if old.type != new.type:
        return f"answers {old.type} questions, and {new.id} only {new.type} ones"
    if new.values not in ((), old.values):
        return f"is asked about other options than those of {new.id}, which are {', '.join(new.values)[:200]}"
    if set(new.fields) != set(old.fields):
        return f"reads {_describe_input(old)}, and {new.id} reads {_describe_input(new)}"
    return None


def _describe_input(delta: _Model) -> str:
    return f"the fields {', '.join(delta.fields)[:200]}" if delta.fields else "a question and its context"


def _require_loadable(id_: str, request: Request, service: AppState) -> None:
    """Load a delta here, or ask the inference service one question. That answers 404 if it lacks the delta's base."""
    delta = service.store.deltas.read(id_)  # this checks that its file is whole, and of a format that is known
    if not service.forwarder:
        return service.catalog.check(id_)

    question = {"type": "predicate", "instructions": "Is ice cold?"}
    fields = {name: "ice" for name in delta.manifest.template.fields if name != "question"}
    reply = from_thread.run(service.forwarder.probe, request, {"model": id_, "input": fields, "questions": [question]})
    if reply.status_code in (409, 422, 500):
        with suppress(ValueError, KeyError, TypeError):  # a proxy's error page says nothing about the delta
            raise DeltaError(reply.json()["error"]["message"])
    if reply.status_code not in (200, 404):
        raise UnavailableError(f"The inference service answers {reply.status_code} when asked to load {id_}.")
    return None
