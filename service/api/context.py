"""What the routes are handed."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Path, Query, Request

from service.inference.catalogue import Catalogue
from service.inference.decider import Decider
from worker.store import Store

PRINTABLE = r"^[^\x00-\x1f]+$"


@dataclass(frozen=True)
class Parts:
    store: Store
    catalogue: Catalogue
    decider: Decider


async def _parts(request: Request) -> Parts:
    parts: Parts = request.app.state.parts
    return parts


Service = Annotated[Parts, Depends(_parts)]
Id = Annotated[str, Path(pattern=PRINTABLE)]
Limit = Annotated[int, Query(ge=1, le=1000, description="The most entries on the page.")]
After = Annotated[str | None, Query(pattern=PRINTABLE, description="The last id of the page before.")]
