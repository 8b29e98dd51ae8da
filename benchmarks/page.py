"""How long each view of the page takes to show, with 500 jobs, 200 deltas and results of 100,000 rows.

The rows are CREAK's claims with made-up answers, and are written straight into the store. The model is a tiny one.
"""

import os
import shutil
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from urllib.parse import quote

import numpy as np
from playwright.sync_api import sync_playwright

import nasa
from benchmarks.inputs import machine
from benchmarks.speed.workloads import sources
from benchmarks.targets import Targets
from nasa.delta.file import read_delta, write_delta
from nasa.reports.rows import AnsweredItem
from nasa.schemas.jobs import AlignJob, DecideJob
from tests.processes import Service
from tests.service.page.conftest import OFFLINE_FLAGS
from tests.tiny import learnable_rows, save_tiny
from worker.rows_file import MAX_ROWS, write_rows
from worker.settings import Settings
from worker.store import Store
from worker.store.jobs import JobDependencies


def fill(home: Path, model: Path) -> tuple[str, list[str]]:
    """Return a delta's id, and those of two jobs with many rows."""
    report = nasa.load(model).align(learnable_rows(60), method="readout", out=(file := home / "delta"))
    first, rng = read_delta(file), np.random.default_rng(0)
    with closing(Store(Settings(home=home))) as store:

        def finish(spec, result, delta=None, rows=None) -> str:
            id_ = store.jobs.submit(spec, JobDependencies(dataset_names=["claims.csv"])).id
            store.claims.succeed(store.claims.claim(), result, delta, rows)
            return id_

        for number in range(200):
            readout = replace(first.readout, weight=first.readout.weight * (1 + number / 1000))
            write_delta(delta := first.create(first.manifest, {}, readout, first.guard), file)
            result = report.model_dump(mode="json") | {"delta": delta.id}
            finish(AlignJob(type="align", model=str(model)), result, store.deltas.stage(file, "delta"))
        spec, large = DecideJob(type="decide", model=delta.id), []
        for _ in range(298):
            finish(spec, {})
        for _ in range(2):
            claims = enumerate(islice(cycle(sources()[0]), MAX_ROWS))
            items = (replace(item, question=f"{item.question} ({number})") for number, item in claims)
            write_rows(home / "rows", (AnsweredItem(one, rng.random() < 0.5, rng.uniform(0.5, 1)) for one in items))
            start = time.monotonic()
            large.append(finish(spec, {}, rows=home / "rows"))
        print(f"Storing {MAX_ROWS:,} rows takes {time.monotonic() - start:.1f} s.")
        store.aliases.move("verifier", delta.id)
    return delta.id, large


def main() -> None:
    print(machine())
    targets = Targets()
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        model = save_tiny(Path(scratch, "tiny"))
        delta, (one, other) = fill(Path(scratch), model)
        views = {
            "verifiers": ("", "table[aria-label=Verifiers]"),
            "a verifier": (f"verifiers/{delta}", ".verdict"),
            "an alias": ("verifiers/verifier", ".charts svg"),
            "a new verifier": ("new", ".drop"),
            "jobs": ("jobs", "tbody tr"),
            "rows": (f"jobs/{one}", "tbody tr"),
            "the last rows": (f"jobs/{one}/rows?offset=99950", "tbody tr"),
            "the least sure": (f"jobs/{one}/rows?show=unsure", "tbody tr"),
            "a search": (f"jobs/{one}/rows?search={quote('(99999)')}", "tbody tr"),
            "a comparison": (f"jobs/{one}/rows?against={other}&show=different", "tbody tr"),
            "a comparison's least sure": (f"jobs/{one}/rows?against={other}&show=unsure", "tbody tr"),
            "the names to review": ("review", "tbody tr"),
            "a review": ("review/verifier", "blockquote"),
        }
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=OFFLINE_FLAGS, chromium_sandbox=os.geteuid() != 0
        )
        with Service(scratch, "--model", model, decision_log=1) as service:
            service.ready().decide("verifier", *(row["question"] for row in learnable_rows(400)))
            for name, (address, selector) in views.items():
                times = []
                for _ in range(3):
                    page = browser.new_page()  # with an empty cache
                    start = time.monotonic()
                    page.goto(f"{service.url}/#/{address}", wait_until="commit")
                    page.wait_for_function("selector => document.querySelector(selector)", arg=selector)
                    times.append(time.monotonic() - start)
                    page.close()
                targets.check(
                    f"{name}, median seconds ({min(times):.2f} to {max(times):.2f})", np.median(times), maximum=1
                )
    targets.exit()


if __name__ == "__main__":
    main()
