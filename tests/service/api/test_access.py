import pytest

from nasa import OptionError
from service.api.keys import ApiKeys
from tests.processes import Service
from worker.settings import Settings


@pytest.fixture(scope="module")
def keyed_service(tmp_path_factory):
    keys = "k-all, k-decide:decide,k-jobs:jobs,k-two:decide+jobs,k-admin:admin"
    with Service(tmp_path_factory.mktemp("guarded"), api_keys=keys, allowed_models="acme/*") as up:
        yield up


@pytest.mark.parametrize(
    ("method", "path", "holders"),
    [
        ("POST", "/v1/decisions", "all decide two admin"),
        ("GET", "/v1/models", "all decide jobs two admin"),
        ("GET", "/metrics", "all decide jobs two admin"),
        ("POST", "/v1/jobs", "all jobs two admin"),
        ("POST", "/v1/datasets", "all jobs two admin"),
        ("GET", "/v1/deltas/x/content", "all jobs two admin"),
        ("DELETE", "/v1/deltas/x", "all admin"),
    ],
)
def test_each_route_needs_its_scope(keyed_service, method, path, holders):
    def status(header):
        return keyed_service.http.request(method, path, headers={"Authorization": header} if header else {}).status_code

    statuses = {name: status(f"Bearer k-{name}") for name in ("all", "decide", "jobs", "two", "admin")}
    assert [name for name, code in statuses.items() if code not in (401, 403)] == holders.split()
    assert 401 not in statuses.values()
    invalid = (None, "Bearer", "Bearer k-al", "Basic k-all", "Bearer k-jobs:jobs", b"Bearer \xff")
    assert {status(header) for header in invalid} == {401}
    assert "k-a" not in keyed_service.log.read_text()


def test_probes_need_no_key(keyed_service):
    assert [keyed_service.http.get(path).status_code for path in ("/health", "/ready")] == [200, 200]


def test_a_model_that_is_not_allowed_gets_a_403_even_through_a_delta(keyed_service, tiny, delta_file):
    key = {"Authorization": "Bearer k-jobs"}
    delta = keyed_service.http.post("/v1/deltas", files={"file": delta_file.read_bytes()}, headers=key).json()["id"]
    for model in (str(tiny), delta):
        assert (
            keyed_service.http.post("/v1/jobs", json={"type": "score", "model": model}, headers=key).status_code == 403
        )


@pytest.mark.parametrize("keys", ["hush:root", "hush:", ":admin", "hush hush", ","])
def test_a_malformed_key_stops_the_start_and_is_not_shown(keys):
    with pytest.raises(OptionError, match="NASA_API_KEYS") as raised:
        ApiKeys(Settings(api_keys=keys))
    assert "hush" not in str(raised.value)


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://elsewhere.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "elsewhere.example", "Origin": "http://elsewhere.example"},
    ],
)
def test_with_no_keys_a_page_of_another_origin_cannot_drive_the_service(service, rows_file, headers):
    def upload(headers):
        return service.http.post("/v1/datasets", files={"file": rows_file.read_bytes()}, headers=headers).status_code

    assert (upload(headers), upload({"Origin": service.url, "Sec-Fetch-Site": "same-origin"})) == (403, 200)
