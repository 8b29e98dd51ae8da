import pytest

from nasa.schemas.job_requests import ScoreJob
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
