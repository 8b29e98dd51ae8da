"""The work that a read-out saves: the site that `auto` keeps, its speed, and what an exit for each item would add."""

import asyncio
from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

import numpy as np

import nasa
from benchmarks.inputs import SMALL
from benchmarks.raw_http import CLIENTS, post_all
from benchmarks.speed.peers import installed_peers
from benchmarks.speed.timing import ratio, time_in_turns
from benchmarks.verifier.run import LABELS, TASKS, Run, draw, mean_of, rows
from nasa.backends.passes import read_sites
from nasa.client import Client
from nasa.core.items import row_keys, unseen
from nasa.delta.readout import candidate_sites, usual_site
from nasa.methods.ridge import RidgeFitter, projected
from nasa.stats.metrics import labels_of
from nasa.tasks.predicate import features_of
from tests.processes import Service
from tests.tiny import backend_of

_TIMED = {"xstest": 60, "begin": 24}
"""The items in each of three rounds. The first round fills the caches."""


def _kept(run: Run, task: str):
    return run.align(rows(task, "train", LABELS[task]), rows(task, "test"), "auto", name=f"kept-{task}", time_limit=1)


def sites(run: Run) -> None:
    """Compare the site that `auto` keeps with the best one in hindsight, on the test rows."""
    for task in _TIMED:
        report, accuracies = _kept(run, task), {}
        for site in candidate_sites(backend_of(run.model()).layer_count, turn_end=True):
            with patch("nasa.methods.ridge.cheapest_site", return_value=site):
                forced = run.align(rows(task, "train", LABELS[task]), rows(task, "test"), "readout")
            accuracies[site] = forced.evaluation.aligned_calibrated.accuracy
        own = report.evaluation.aligned_calibrated.accuracy
        print(f"\n{task}: {report.fit_summary} Accuracy {own:.3f}, and by site {accuracies}")
        run.targets.check(f"{task}: accuracy, over the best site's", own - max(accuracies.values()), minimum=-0.02)


def speed(run: Run) -> None:
    """The read-out that `auto` keeps, over HTTP, against each installed peer running the base."""
    base, speeds = backend_of(nasa.load(SMALL)), []
    with ExitStack() as stack:
        service = stack.enter_context(Service(run.out / "service", "--model", SMALL)).ready()
        client = stack.enter_context(Client(service.url))
        peers = {name: stack.enter_context(peer) for name, peer in installed_peers(base._engine.loaded, run.out)}

        def ask(delta: str, items) -> None:
            questions = ((one.context, [{"type": "predicate", "instructions": one.question}]) for one in items)
            bodies = [{"model": delta, "input": context, "questions": asked} for context, asked in questions]
            asyncio.run(post_all(service.http.base_url.port, "/v1/decisions", bodies, CLIENTS))

        for task, size in _TIMED.items():
            items = rows(task, "test", 3 * size)
            systems = {name: lambda some, peer=peer: peer.predict(base.encode(some)) for name, peer in peers.items()}
            systems["ours"] = partial(ask, client.import_delta(_kept(run, task).path).id)
            time_in_turns(systems, [items[: size // 4]])
            times = time_in_turns(systems, [items[size : 2 * size], items[2 * size :]])
            print(f"\n{task}, items a second:", {name: round(size / one.mean(), 2) for name, one in times.items()})
            lead, spread = min(ratio(times["ours"], times[name]) for name in peers)
            run.targets.check(f"{task}: over the fastest peer {spread}", lead)
            speeds.append(lead)
    run.targets.check("mean speed over the fastest peer", np.mean(speeds), minimum=2.2)


def exits(run: Run) -> None:
    """On the training files, let the surest third of the items leave at the first site, and the rest at the usual."""
    backend = backend_of(run.model())
    first, usual = candidate_sites(backend.layer_count, turn_end=True)[0], usual_site(backend.layer_count)
    print(f"\nSuch an exit saves {(1 - first.layers.stop / usual.layers.stop) / 3:.0%} of the layers that are run.")
    for task in TASKS:
        changes = []
        for seed in range(5):
            train = backend.examples(draw(task, 150, seed))
            test = unseen(rows(task, "train", 400), row_keys(train.items))
            known, fresh = (
                read_sites(backend, one, [first, usual])[1] for one in (train.prompts, backend.encode(test))
            )
            fitter = RidgeFitter(features_of(backend, train, known))
            early, late = (projected(fresh[site], *fitter.weights(site, 0.3, np.arange(150))) for site in known)
            mixed = np.where(abs(early) > np.quantile(abs(early), 2 / 3), early, late)
            changes.append(np.mean((mixed > 0) == labels_of(test)) - np.mean((late > 0) == labels_of(test)))
        print(f"{task}: accuracy changes by {mean_of(changes)}")
