import pytest

from tests.processes import Service
from tests.tiny import labelled_rows, write_rows


@pytest.fixture(scope="session")
def rows_file(tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("data") / "rows.jsonl", labelled_rows(60))


@pytest.fixture(scope="session")
def service(tmp_path_factory, tiny):
    home = tmp_path_factory.mktemp("home")
    with Service(home, "--model", tiny, "--dtype", "float32", max_body_bytes=100_000, max_upload_bytes=500_000) as up:
        yield up.ready()


@pytest.fixture(scope="session")
def aligned(service, tiny, rows_file):
    """Return the result of an align job on `service`."""
    job = service.finished(service.submit("align", tiny, service.upload(rows_file), heads=4, dtype="float32"))
    assert job["status"] == "succeeded", job
    return job["result"]


@pytest.fixture(scope="session")
def delta_file(service, aligned, tmp_path_factory):
    path = tmp_path_factory.mktemp("delta") / "tiny.safetensors"
    path.write_bytes(service.http.get(f"/v1/deltas/{aligned['delta']}/content").content)
    return path
