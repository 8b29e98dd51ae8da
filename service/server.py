"""A running service: the API, the loaded models and the embedded worker, started and stopped together."""

import asyncio
import ipaddress
import math
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from threading import Event
from typing import cast

import uvicorn

from nasa.core.errors import OptionError
from nasa.workflows.source import ModelSource
from service.api.app import create_app
from service.api.context import AppState
from service.api.keys import ApiKeys
from service.connections import TimedProtocol
from service.errors import UnavailableError
from service.inference.catalog import Catalog
from service.traffic.recorder import FLUSH_SECONDS
from worker.periodic import polling, sweeping
from worker.runner import Runner
from worker.slots import Slot, slot_beside_decisions
from worker.store import Store
from worker.timer import every, surviving

_GRACE_SECONDS = 20
_REFRESH_SECONDS = 0.5


@dataclass(frozen=True)
class Server:
    url: str
    catalog: Catalog
    """The served models. `/ready` answers 503 until `catalog.load()` has been called."""
    is_idle: Callable[[], bool]
    """A function that says whether few decisions are waiting."""
    _http: Future[None]

    def wait(self, signalled: Event) -> None:
        while not signalled.is_set():  # a signal that lands on another thread is handled only when this one wakes
            if self._http.done():
                self._http.result()
                raise UnavailableError("The HTTP server stopped. The log above says why.")
            time.sleep(0.2)


@contextmanager
def serving(store: Store, sources: Sequence[ModelSource], host: str, port: int) -> Iterator[Server]:
    """Serve until the block ends. Requests under way are then answered, and a running job is requeued."""
    settings = store.settings
    keys = ApiKeys(settings)
    with ExitStack() as stack:
        listener = stack.enter_context(
            _listen(host, port, may_be_public=keys.are_required or settings.allow_open_access)
        )
        if settings.allowed_models is None and not _is_loopback(listener.getsockname()[0]):
            store.settings = settings.model_copy(update={"allowed_models": ""})  # only what is served
        state = _start_components(stack, store, sources)
        if settings.api_keys_file:
            stack.enter_context(every(_REFRESH_SECONDS, keys.reload_keys))
        config = uvicorn.Config(
            create_app(state, keys),
            http=cast("type[asyncio.Protocol]", partial(TimedProtocol, timeout=settings.client_timeout_seconds)),
            ws="none",
            log_config=None,
            access_log=False,
            # By default uvicorn closes an idle connection after 5 s, which is just when httpx may still reuse it.
            timeout_keep_alive=math.ceil(settings.client_timeout_seconds),
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        http = uvicorn.Server(config)
        running = stack.enter_context(ThreadPoolExecutor(1, "http")).submit(http.run, [listener])
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        try:
            yield Server(url, state.catalog, state.is_idle, running)
        finally:
            state.closing.set()
            http.should_exit = True


def _start_components(stack: ExitStack, store: Store, sources: Sequence[ModelSource]) -> AppState:
    """Start the threads behind the routes. They stop in reverse order, so the last decisions are still written."""
    settings = store.settings
    state = AppState(store, sources)
    stack.callback(surviving("flush")(state.recorder.flush))
    stack.enter_context(every(FLUSH_SECONDS, state.recorder.flush))
    stack.callback(state.decider.close)
    stack.enter_context(every(_REFRESH_SECONDS, state.catalog.refresh))
    stack.enter_context(sweeping(store))
    if settings.broker_url:
        from worker.broker import WakeSignal

        state.notify_worker = WakeSignal(settings.broker_url).notify
    else:
        stack.enter_context(polling(store, Runner(store, [slot_beside_decisions() if sources else Slot()])))
    return state


def _listen(host: str, port: int, *, may_be_public: bool) -> socket.socket:
    try:
        addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = min(addresses, key=lambda entry: entry[0] != socket.AF_INET)
        if not (_is_loopback(str(address[0])) or may_be_public):
            raise OptionError(
                f"{host} is reachable from other machines, and the service has no keys. Set NASA_API_KEYS or "
                "NASA_API_KEYS_FILE, or NASA_ALLOW_OPEN_ACCESS=1 if something in front of it checks callers."
            )
        # asyncio turns Nagle's delay off only on sockets that name their protocol.
        listener = socket.create_server(address, family=family, backlog=2048)
        return socket.socket(family, kind, protocol, listener.detach())
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise OptionError(f"Cannot listen on {host}, port {port}: {cause}. Choose another --host or --port.") from error


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback
