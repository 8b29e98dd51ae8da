"""The demo: start the service, measure and align a model through its API, and stay up."""

import hashlib
import json
import shlex
from contextlib import closing, suppress
from functools import partial
from typing import Annotated, Any

import typer

from nasa.client import Client, CommandClient, ServiceError
from nasa.core.options import LoadOptions
from nasa.core.runs import Progress
from nasa.data.builtin import builtin_items
from nasa.data.builtin.pairs import Half
from nasa.reports.alignment import AlignReport
from nasa.reports.score import ScoreReport
from nasa.workflows.source import ModelSource
from service.cli import flags
from service.cli.demo_screen import show_demo
from service.cli.serve import until_signalled
from service.cli.terminal import note, progress_bar, say, warn

_SHORT_TUNING = {"select": "nas", "heads": 30, "epochs": 1, "tuning_tokens": 192}
"""Where the rows are enough to tune on: one epoch on few heads, in packs that keep the 360M under 4 GiB."""
_NAS_ROWS = 48
"""The number of rows on which heads are ranked by NAS. The ranking hardly depends on the items."""


def demo(
    *,
    model: Annotated[
        str, typer.Option(help="A hub id or a folder. HuggingFaceTB/SmolLM2-1.7B-Instruct has the paper's bias.")
    ] = "HuggingFaceTB/SmolLM2-360M-Instruct",
    data: flags.Data = None,
    limit: Annotated[int, typer.Option(min=1, help="Use only the first N rows of each file.")] = 200,
    host: flags.Host = "127.0.0.1",
    port: flags.Port = 8000,
    loading: LoadOptions,
) -> None:
    """Start the service, measure and align a model through its API, show before and after, and stay up."""
    from service.server import serving
    from worker.settings import read_settings
    from worker.store import Store

    source = ModelSource(model, None, None, loading)
    with (
        until_signalled() as signalled,
        closing(Store(read_settings())) as store,
        serving(store, [source], host, port) as server,
        CommandClient(server.url) as client,
    ):
        note(f"Listening on {server.url}, with state in {store.settings.home}.")
        datasets = [client.upload(path).id for path in data or []]
        test = None
        if not data:
            datasets = [client.upload(_puzzles("tune", limit), "logic-puzzles.jsonl").id]
            test = client.upload(_puzzles("score", limit), "logic-puzzles-test.jsonl").id
        with progress_bar() as progress:
            progress("Loading the model", 0, 0)
            server.catalog.load()
            note(f"The model answers now. Open {server.url} to ask it, and to watch it being aligned.", "bold")
            (origin,) = server.catalog.origins.values()
            run = partial(_run_once, client, model, origin.fingerprint, datasets, progress)
            shared = loading.model_dump(exclude={"endpoint"})
            score = ScoreReport.model_validate(run("score", limit=min(limit, _NAS_ROWS), one_order=True, **shared))
            aligned = run("align", limit=limit, test=test, keep_unusable=True, **_SHORT_TUNING, **shared)
            report = AlignReport.model_validate(aligned)
        warn(report.warnings)
        if not data:
            say("The task is the built-in set's logic puzzles. Pass --data to try your own.")
        show_demo(score, report)
        questions = [{"type": "predicate", "instructions": row["question"]} for row in _puzzles("score", 2)]
        request = json.dumps({"model": report.delta, "input": "", "questions": questions})
        say(f"\nCompare the two at {server.url} until you press Ctrl-C, or type this in another terminal:", "bold")
        say(f"curl -s {server.url}/v1/decisions -H 'Content-Type: application/json' -d {shlex.quote(request)}")
        server.wait(signalled)


def _run_once(
    client: Client, model: str, fingerprint: str, datasets: list[str], progress: Progress, type_: str, **options: object
) -> dict[str, Any]:
    """Run a job. It is named after all that it depends on, so that a later demo finds it again."""
    inputs = json.dumps([type_, model, fingerprint, datasets, options], default=str)
    name = f"Demo {hashlib.sha256(inputs.encode()).hexdigest()[:8]}"
    if earlier := next((job for job in client.jobs() if job.name == name), None):
        with suppress(ServiceError):  # it failed or was cancelled, or its delta has been deleted
            result = client.wait(earlier.id, progress)
            if result["delta"]:
                client.delta(result["delta"])
            note(f"Using the {type_} job of an earlier run.")
            return result
    return client.see_through(client.submit(type_, model, datasets, options, name=name).id, progress)


def _puzzles(half: Half, limit: int) -> list[dict[str, object]]:
    """Return the built-in set's logic puzzles as rows. A verifier has one task, and the whole set mixes six."""
    items = [item for item in builtin_items(half) if item.domain == "logic"][:limit]
    return [{"id": item.id, "question": item.question, "label": item.label} for item in items]
