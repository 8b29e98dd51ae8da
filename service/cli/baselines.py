"""An alias as the gate's baseline."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from nasa.core.errors import ModelError
from nasa.core.options import ScoreOptions
from nasa.core.progress import Progress
from nasa.reports.score import ScoreReport
from nasa.workflows.source import ModelSource
from service.cli.remote import Given, runs_on


def names_alias(baseline: str) -> bool:
    from nasa.schemas.stored import is_alias_name

    return is_alias_name(baseline) and not baseline.endswith(".json") and not Path(baseline).exists()


def score_alias(
    alias: ModelSource, data: Given, options: ScoreOptions, server: str | None, progress: Progress
) -> ScoreReport:
    with _resolved(alias, server) as source:
        score = runs_on(server).score(source, data, options, lambda stage, *at: progress(f"Baseline: {stage}", *at))
    _require_as_served(alias.model, score, server)
    return score


@contextmanager
def _resolved(alias: ModelSource, server: str | None) -> Iterator[ModelSource]:
    """A service looks its aliases up itself. Without one, they are those of this machine's store."""
    from nasa.client import Client
    from nasa.schemas.stored import is_delta_id
    from worker.settings import read_settings
    from worker.store import Store

    if server:
        with Client(server) as client:
            client.alias(alias.model)  # an unknown name must not be taken for a hub id
        yield alias
        return
    with closing(Store(read_settings())) as store, store.scratch.folder() as folder:
        if is_delta_id(target := store.aliases.get(alias.model).target):
            yield replace(alias, model=store.deltas.get(target).base, delta=store.deltas.fetch(target, folder))
        else:
            yield replace(alias, model=target)


def _require_as_served(alias: str, scored: ScoreReport, server: str | None) -> None:
    from nasa.client import Client

    if server:
        with Client(server) as client:
            served = next((model for model in client.models() if model.id == alias), None)
        if served and served.fingerprint != scored.fingerprint:
            raise ModelError(
                f"{scored.model} no longer holds the weights that {alias} serves, so it is no baseline. "
                "Use a saved score of them."
            )
