"""What the routes are handed."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Path, Query, Request

from nasa.core.text import PRINTABLE
from service.api.forwarding import Forwarder
from service.inference.catalog import Catalog
from service.inference.decider import Decider
from service.metrics import Metrics
from worker.store import Store

_FEW = 100


@dataclass(frozen=True)
class Parts:
    store: Store
    catalog: Catalog
    decider: Decider
    metrics: Metrics
    forwarder: Forwarder | None
    ring: Callable[[str], object]
    """Wakes a worker for a job of this type. It neither blocks nor fails."""
    closing: threading.Event

    def quiet(self) -> bool:
        return (self.forwarder or self.decider).waiting < _FEW


async def _parts(request: Request) -> Parts:
    parts: Parts = request.app.state.parts
    return parts


Service = Annotated[Parts, Depends(_parts)]
Id = Annotated[str, Path(pattern=PRINTABLE)]
Limit = Annotated[int, Query(ge=1, le=1000, description="The most entries on the page.")]
After = Annotated[str | None, Query(pattern=PRINTABLE, description="The last id of the page before.")]
