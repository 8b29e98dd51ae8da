"""One run of a workflow: its progress, its cancellation, and what a back end may know of it."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

Progress = Callable[[str, int, int], None]
"""A callback that takes the stage's name, the units done and the units in the stage."""
Tick = Callable[[int, int], None]
"""A `Progress` that is bound to one stage."""
_is_cancelled: ContextVar[Callable[[], bool]] = ContextVar("is_cancelled", default=bool)
Interruption = Callable[[], Callable[[], None] | None]
"""A function that returns more urgent work for the model, if some is waiting."""
_interruption: ContextVar[Interruption] = ContextVar("interruption", default=lambda: None)
T = TypeVar("T")
_run: ContextVar[tuple[ExitStack, dict[object, Any]] | None] = ContextVar("run", default=None)
_MAX_ITEMS = 8
_short = ContextVar("short_run", default=False)


def silent(*_: object) -> None:
    """Report nothing."""


@contextmanager
def cancellable(is_cancelled: Callable[[], bool]) -> Iterator[None]:
    """Make the work in this block raise `CancelledError` soon after `is_cancelled` first returns true."""
    token = _is_cancelled.set(is_cancelled)
    try:
        yield
    finally:
        _is_cancelled.reset(token)


def raise_if_cancelled() -> None:
    if _is_cancelled.get()():
        raise CancelledError


@contextmanager
def interruptible(interruption: Interruption) -> Iterator[None]:
    """Let a forward pass in this block pause at any layer, for the work that `interruption` returns."""
    token = _interruption.set(interruption)
    try:
        yield
    finally:
        _interruption.reset(token)


def urgent_work() -> Callable[[], None] | None:
    return _interruption.get()()


@contextmanager
def one_run() -> Iterator[None]:
    """Mark a block, or as a decorator a function, as one workflow. Inside another, it is a part of that one."""
    with ExitStack() as stack:
        if _run.get() is None:
            stack.callback(_run.reset, _run.set((stack, {})))
        yield


@contextmanager
def outside_run() -> Iterator[None]:
    """Keep a block out of the workflow, so that what it uses is not checked at the workflow's end."""
    token = _run.set(None)
    try:
        yield
    finally:
        _run.reset(token)


def run_resource(owner: object, open_: Callable[[], AbstractContextManager[T]]) -> T | None:
    """Return what `open_` yields, opened once for each owner and closed with the workflow. Outside one, return None."""
    if (run := _run.get()) is None:
        return None
    stack, resources = run
    if owner not in resources:
        resources[owner] = stack.enter_context(open_())
    resource: T = resources[owner]
    return resource


@contextmanager
def skip_weight_packing(items: int) -> Iterator[None]:
    """Tell the loader not to pack the weights of a model that will answer only a few prompts."""
    token = _short.set(items <= _MAX_ITEMS)
    try:
        yield
    finally:
        _short.reset(token)


def is_short_run() -> bool:
    """Return whether the run is too short to repay seconds of preparation, such as repacking the weights."""
    return _short.get()
