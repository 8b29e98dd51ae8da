"""A running service: the API, the loaded models and the embedded worker, started and stopped together."""

import ipaddress
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

import uvicorn

from nasa.errors import OptionError
from nasa.runs import Source
from service.api.app import create_app
from service.api.context import Parts
from service.errors import UnavailableError
from service.inference.catalogue import Catalogue
from service.inference.decider import Decider
from worker.poller import polling
from worker.store import Store

_GRACE_SECONDS = 20


@dataclass(frozen=True)
class Server:
    url: str
    catalogue: Catalogue
    """`/ready` answers 503 until its `load` has been called."""
    _thread: threading.Thread

    def wait(self) -> None:
        """Block until a signal's handler raises."""
        while self._thread.is_alive():
            self._thread.join(1)
        raise UnavailableError("The HTTP server stopped. The log above says why.")


@contextmanager
def serving(store: Store, sources: Sequence[Source], host: str, port: int) -> Iterator[Server]:
    """At the block's end, requests under way are answered and a running job goes back in the queue."""
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(host, port, store.settings.allow_open_access))
        catalogue = Catalogue(store.deltas, sources)
        decider = stack.enter_context(closing(Decider(catalogue, store.settings.max_queued_questions)))
        stack.enter_context(polling(store))
        app = create_app(Parts(store, catalogue, decider))
        http = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=_GRACE_SECONDS))
        thread = threading.Thread(target=http.run, args=([listener],), name="http", daemon=True)
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        thread.start()
        try:
            yield Server(url, catalogue, thread)
        finally:
            http.should_exit = True
            thread.join()


def _listen(host: str, port: int, open_access: bool) -> socket.socket:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        if not ipaddress.ip_address(address[0]).is_loopback and not open_access:
            raise OptionError(
                f"{host} is reachable from other machines, and the service asks callers for no key. "
                "Put it behind a proxy that does, and set NASA_ALLOW_OPEN_ACCESS=1."
            )
        # asyncio turns Nagle's delay off only on sockets that name their protocol.
        return socket.socket(
            family, kind, protocol, socket.create_server(address, family=family, backlog=2048).detach()
        )
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise OptionError(f"Cannot listen on {host}, port {port}: {cause}. Choose another --host or --port.") from error
