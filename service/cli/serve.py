"""The command that runs the service."""

import logging
import signal
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer

from nasa.delta.file import read_delta
from nasa.options import LoadOptions
from nasa.runs import Source
from service.cli import flags
from service.cli.terminal import note, warn


def serve(
    *,
    model: Annotated[
        list[str] | None, typer.Option(help="A hub id or folder to answer decisions with. Repeatable.")
    ] = None,
    delta: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE", help="A delta to store and serve under its id. Without --model, its base is loaded."
        ),
    ] = None,
    host: flags.Host = "127.0.0.1",
    port: flags.Port = 8000,
    template: flags.TemplateName = None,
    loading: LoadOptions,
) -> None:
    """Serve decisions and run jobs. State is kept under NASA_HOME."""
    from service.server import serving
    from worker.settings import read_settings
    from worker.store import Store

    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    for name in ("uvicorn.access", "worker"):
        logging.getLogger(name).setLevel(logging.INFO)
    deltas = {path: read_delta(path) for path in delta or []}
    names = dict.fromkeys(model or [found.manifest.base.model for found in deltas.values()])
    sources = [Source(name, None, template, loading) for name in names]
    with until_signalled(), closing(Store(read_settings())) as store, serving(store, sources, host, port) as server:
        note(f"Listening on {server.url}, with state in {store.settings.home}.")
        for path in deltas:
            store.deltas.add(path, str(path))
        server.catalogue.load()
        for path, found in deltas.items():
            warn(server.catalogue.find(found.id).model.warnings)
            note(f"{path} is served as {found.id}.")
        note(f"Ready. Serving {', '.join(names)}." if names else "Ready for jobs. Decisions need --model.")
        server.wait()


@contextmanager
def until_signalled() -> Iterator[None]:
    """Take Ctrl-C and SIGTERM as the ordinary end of the block."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        yield
