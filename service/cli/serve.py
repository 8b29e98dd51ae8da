"""The commands that stay up until they are stopped: the service, and a worker."""

import logging
import signal
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from threading import Event
from typing import Annotated

import typer

from nasa.checkpoints.locations import canonical_name
from nasa.core.errors import OptionError
from nasa.core.options import LoadOptions
from nasa.delta.file import read_delta
from nasa.schemas.jobs import JOB_TYPES
from nasa.workflows.source import ModelSource
from service.cli import flags

_log = logging.getLogger(__name__)
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def serve(
    *,
    model: Annotated[
        list[str] | None,
        typer.Option(help="A hub id, a folder or a name in NASA_ENDPOINTS to answer decisions with. Repeatable."),
    ] = None,
    delta: Annotated[
        flags.Files,
        flags.file_option("A delta to store and serve under its id. Without --model, its base is loaded."),
    ] = None,
    host: flags.Host = "127.0.0.1",
    port: flags.Port = 8000,
    template: flags.TemplateName = None,
    loading: LoadOptions,
) -> None:
    """Serve decisions and take jobs. Without NASA_BROKER_URL it runs the jobs too."""
    from service.inference.gc_tuning import tuned_gc
    from service.server import serving
    from worker.logs import start_logging
    from worker.settings import read_settings, with_endpoints
    from worker.store import Store

    start_logging()
    bases = [read_delta(path).manifest.base for path in delta or ()]
    origins = {base.model: base for base in bases}
    names = dict.fromkeys(model or origins)
    sources = [ModelSource(name, None, template, loading, origins.get(canonical_name(name))) for name in names]
    settings = read_settings()
    if loading.endpoint:
        settings = with_endpoints(settings, dict.fromkeys(names, loading.endpoint))
    with (
        until_signalled() as signalled,
        closing(Store(settings)) as store,
        serving(store, sources, host, port) as server,
    ):
        _log.info("Listening on %s", server.url, extra={"home": str(store.settings.home)})
        ids = {store.deltas.add(path, str(path)).id: path for path in delta or ()}
        server.catalog.defaults = list(ids or names)
        server.catalog.load()
        for id_, path in ids.items():
            for warning in server.catalog.find(id_).warnings:
                _log.warning(warning)
            _log.info("%s is served as %s", path, id_)
        with tuned_gc(server.is_idle):
            _log.info("Ready", extra={"models": list(names)})
            server.wait(signalled)


def worker(
    *,
    types: Annotated[
        list[str] | None, typer.Option(help="Take only these job types, such as score,evaluate. Repeatable.")
    ] = None,
    gpus_per_job: Annotated[int, typer.Option(min=1, help="For models that are too large for one card.")] = 1,
) -> None:
    """Run jobs, one at a time for each GPU. SIGTERM hands running ones back."""
    from worker.logs import start_logging
    from worker.periodic import polling, sweeping
    from worker.runner import Runner
    from worker.settings import read_settings
    from worker.slots import gpu_slots, require_usable
    from worker.store import Store

    job_types = [name.strip() for value in types or JOB_TYPES for name in value.split(",")]
    if unknown := [name for name in job_types if name not in JOB_TYPES]:
        raise OptionError(f"There is no job type {unknown[0]!r}. The types are {', '.join(JOB_TYPES)}.")
    require_usable(slots := gpu_slots(gpus_per_job))
    start_logging()
    with until_signalled() as signalled, closing(Store(read_settings())) as store:
        runner = Runner(store, slots, job_types)
        with sweeping(store), polling(store, runner):
            if store.settings.broker_url:
                from worker.broker import listen

                listen(store.settings.broker_url, runner)
            _log.info("Ready", extra={"slots": runner.slots, "types": job_types})
            while not signalled.is_set():  # a signal that lands on another thread is handled only when this one wakes
                time.sleep(0.5)


@contextmanager
def until_signalled() -> Iterator[Event]:
    """Take Ctrl-C and SIGTERM as the ordinary end of the block.

    An import or a finaliser can swallow the interrupt, so a block that would run for ever also polls the event. It
    must not wait on it, since the handler would then need a lock that its own thread holds.
    """
    signalled = Event()

    def stop(*_: object) -> None:
        for number in _STOP_SIGNALS:  # a second signal ends the process at once
            signal.signal(number, signal.SIG_DFL)
        signalled.set()
        raise KeyboardInterrupt

    for number in _STOP_SIGNALS:
        signal.signal(number, stop)
    try:
        yield signalled
    except KeyboardInterrupt:
        pass
    except RuntimeError as error:  # Python 3.11 wraps a signal that comes while an import makes a class
        if not isinstance(error.__cause__, KeyboardInterrupt):
            raise
