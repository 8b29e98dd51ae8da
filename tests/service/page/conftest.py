"""Chromium, and the two deployments that the page is tested against."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.cluster import Cluster
from tests.processes import Service
from tests.servers import Redis
from tests.service.page.steps import PHONE
from tests.tiny import choice_rows, learnable_rows, write_rows

OFFLINE_FLAGS = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("There is no chromium on PATH.")
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=OFFLINE_FLAGS, chromium_sandbox=os.geteuid() != 0
        )


@pytest.fixture(scope="module")
def embedded(tmp_path_factory, tiny):
    """The default service, which runs its own jobs and wants no key."""
    with Service(tmp_path_factory.mktemp("page"), "--model", tiny, decision_log=1) as service:
        yield service.ready()


@pytest.fixture(scope="module")
def made(embedded, tiny, tmp_path_factory):
    """Return the job that made a read-out on `embedded`, for yes or no and for a score."""
    folder = tmp_path_factory.mktemp("made")
    files = {
        "judge": write_rows(folder / "rows.jsonl", learnable_rows(60)),
        "grader": write_rows(folder / "grades.jsonl", choice_rows(60, "levels")),
    }
    ids = {
        name: embedded.submit("align", tiny, embedded.upload(file), method="readout") for name, file in files.items()
    }
    return {name: embedded.finished(id_) for name, id_ in ids.items()}


@pytest.fixture(scope="module")
def clustered(tmp_path_factory, tiny, postgres, s3):
    """A gateway that wants a key, and a worker, on Celery, Postgres and S3."""
    stores = {"database_url": postgres.new_database(), "storage_url": "s3://bucket/page", "lease_seconds": 60}
    folder, keys = tmp_path_factory.mktemp("page"), "secret,asker:decide,runner:jobs"
    with Redis() as redis, Cluster(folder, broker_url=redis.url, allowed_models=tiny, **stores) as cluster:
        cluster.worker()
        gateway = cluster.gateway("--model", tiny, api_keys=keys)
        gateway.http.headers["Authorization"] = "Bearer secret"
        yield gateway.ready()


@pytest.fixture
def visit(browser):
    """Yield a function that opens a service's page on a phone, and types a key if one is given.

    The test fails if the page throws, runs an injected script, calls another host, or puts the key in a URL.
    """
    page, errors = browser.new_page(viewport=PHONE), []
    page.on("pageerror", errors.append)
    page.on("dialog", lambda dialog: errors.append(dialog.dismiss()))
    page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))

    def open_page(service, key=None, path="/"):
        def check(request):
            if not request.url.startswith((service.url, "data:", "blob:")) or (key and key in request.url):
                errors.append(request.url)

        page.on("request", check)
        page.goto(service.url + path)
        if key:
            expect(page.get_by_label("API key")).to_be_focused()
            page.keyboard.type(f"{key}\n")
        return page

    yield open_page
    page.close()
    assert errors == []
