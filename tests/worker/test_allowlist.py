from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from nasa.delta.file import write_delta
from nasa.delta.manifest import Base
from nasa.schemas.jobs import AlignJob, ScoreJob
from tests.nasa.delta.factories import delta_of
from worker import resolve
from worker.allowlist import require_allowed
from worker.errors import ForbiddenError
from worker.settings import Settings
from worker.store import Store


@pytest.fixture
def allowed(tmp_path, monkeypatch):
    for folder in ("models/a", "models-old/a", "private", "acme/local"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "models/link").symlink_to(tmp_path / "private")
    monkeypatch.chdir(tmp_path)
    return f"acme/*, gpt2,s3://bucket/runs/, {tmp_path}/models"


@pytest.mark.parametrize(
    "model", ["acme/judge-1.7B", "ACME/x", "gpt2", "s3://bucket/runs/7/", "models/a", "{}/models/new"]
)
def test_listed_models_are_allowed_only_by_their_entry(allowed, tmp_path, model):
    require_allowed(model.format(tmp_path), allowed)
    with pytest.raises(ForbiddenError):
        require_allowed(model.format(tmp_path), "other/*")


@pytest.mark.parametrize(
    "model",
    [
        "other/judge",
        "acme/../private",
        "acme/local",
        "s3://bucket/runs-old/7",
        "s3://bucket/runs/../private",
        "s3://bucket/runs/x::s3://bucket/private",
        "{}/models-old/a",
        "{}/models/../private",
        "{}/models/link",
    ],
)
def test_other_models_are_refused(allowed, tmp_path, model):
    with pytest.raises(ForbiddenError, match="NASA_ALLOWED_MODELS"):
        require_allowed(model.format(tmp_path), allowed)


def test_a_worker_checks_again_unless_the_gateway_serves_the_model(tmp_path):
    gateway, worker = (Store(Settings(home=tmp_path, allowed_models=listed)) for listed in ("a/*", "b/*"))
    resolve.submit(gateway, ScoreJob(type="score", model="c/served"), None, {"c/served"})
    assert resolve.fetch_job_input(worker, worker.claims.claim(), tmp_path).base == "c/served"
    resolve.submit(gateway, ScoreJob(type="score", model="a/listed"), None, ())
    with pytest.raises(ForbiddenError):
        resolve.fetch_job_input(worker, worker.claims.claim(), tmp_path)


def test_a_jobs_fallback_must_be_served_or_allowed_too(tmp_path):
    store = Store(Settings(home=tmp_path, allowed_models="a/*"))

    def submit(model, fallback):
        resolve.submit(store, ScoreJob(type="score", model=model, options={"fallback": fallback}), None, {"c/x", "c/y"})
        return resolve.fetch_job_input(store, store.claims.claim(), tmp_path).second

    assert (submit("c/x", "c/y"), submit("a/x", "a/y")) == (("c/y", None), ("a/y", None))
    for model in ("c/x", "a/x"):
        with pytest.raises(ForbiddenError):
            submit(model, "other/judge")


PIN, OTHER = "a" * 40, "b" * 40
WAYS = ["model", "alias", "options.delta", "options.delta at the pin"]


@pytest.fixture
def pinned(tmp_path, monkeypatch):
    """Return a function that opens a store with an allowlist. On its hub, every branch and tag points at `PIN`."""
    monkeypatch.setattr("worker.allowlist.Location", lambda _: SimpleNamespace(revision=PIN))
    with ExitStack() as stack:
        yield lambda listed: stack.enter_context(closing(Store(Settings(home=tmp_path, allowed_models=listed))))


def delta_file(store, revision, model="acme/judge"):
    path = store.settings.home / "upload"
    write_delta(delta_of(base=Base(model=model, revision=revision, fingerprint="f" * 64)), path)
    return path


def loaded_name(store, delta, way, pin=PIN, served=None):
    """Submit a job that reaches the delta in the given way, and return the base that its process is told to load."""
    store.aliases.move("judge@live", delta)
    model = dict(zip(WAYS, [delta, "judge@live", "acme/judge", f"acme/judge@{pin}"], strict=True))[way]
    spec = ScoreJob(type="score", model=model, options={"delta": delta} if way.startswith("options") else {})
    loaded = {served: Base(model="acme/judge", revision=PIN, fingerprint="f" * 64)} if served else {}
    resolve.submit(store, spec, None, set(loaded), loaded)
    return resolve.fetch_job_input(store, store.claims.claim(), store.settings.home).base


@pytest.mark.parametrize(
    ("listed", "pin", "served"),
    [
        (f"acme/judge@{PIN}", PIN, None),
        ("acme/*@v1", "v1", None),
        ("other/*", "v1", "acme/judge@v1"),
        (f"acme/judge@{PIN}", PIN, "acme/judge"),
    ],
)
def test_a_delta_works_only_with_the_pinned_revision(pinned, listed, pin, served):
    store = pinned(listed)
    right = store.deltas.add(delta_file(store, PIN), "right").id
    for way in WAYS:
        assert loaded_name(store, right, way, pin, served) == f"acme/judge@{pin if way == WAYS[-1] else PIN}"
    for revision in (OTHER, "refs/pr/1", *([] if served == "acme/judge" else [None])):
        wrong = store.deltas.add(delta_file(store, revision), "wrong").id
        for way in WAYS:
            with pytest.raises(ForbiddenError, match="NASA_ALLOWED_MODELS"):
                loaded_name(store, wrong, way, pin, served)


@pytest.mark.parametrize(
    ("model", "revision"), [(f"acme/judge@{PIN}", "x"), ("s3://bucket/run", "x"), ("s3://bucket/run", "/../private")]
)
def test_a_revision_cannot_lead_away_from_an_allowed_name(pinned, model, revision):
    store = pinned(model)
    with pytest.raises(ForbiddenError, match="belongs to"):
        loaded_name(store, store.deltas.add(delta_file(store, revision, model), "wrong").id, "model")


@pytest.mark.parametrize(("listed", "served"), [("acme/judge", None), ("other/*", "acme/judge"), (None, None)])
def test_a_model_with_no_pin_takes_a_delta_of_any_revision(pinned, listed, served):
    store = pinned(listed)
    delta = store.deltas.add(delta_file(store, OTHER), "older").id
    assert loaded_name(store, delta, "model", served=served).partition("@")[0] == "acme/judge"


def test_a_delta_that_was_made_here_still_applies_after_its_branch_has_moved(pinned):
    store = pinned("acme/judge@main")
    resolve.submit(store, AlignJob(type="align", model="acme/judge@main"), None, ())
    staged = store.deltas.stage(delta_file(store, OTHER), "the new delta")
    store.claims.succeed(store.claims.claim(), {"delta": staged.id}, staged)
    assert loaded_name(store, staged.id, WAYS[-1], "main") == "acme/judge@main"
    with pytest.raises(ForbiddenError):
        loaded_name(store, staged.id, "model")


def test_a_worker_checks_a_deltas_revision_again(pinned):
    gateway, worker = pinned("acme/judge"), pinned(f"acme/judge@{PIN}")
    delta = gateway.deltas.add(delta_file(gateway, OTHER), "other").id
    resolve.submit(gateway, ScoreJob(type="score", model=delta), None, ())
    with pytest.raises(ForbiddenError, match=OTHER):
        resolve.fetch_job_input(worker, worker.claims.claim(), worker.settings.home)
