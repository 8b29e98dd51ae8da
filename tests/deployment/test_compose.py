"""The file is validated, and its commands run as plain processes. `scripts/image` runs them from the image."""

import json
import os
import re
import subprocess
from pathlib import Path

import botocore.session
import pytest

import nasa
from nasa.client import Client
from tests.cluster import Cluster
from tests.processes import nasa as run_nasa
from tests.servers import PASSWORD, program
from tests.tiny import labelled_rows, write_rows

ROOT = Path(__file__).parents[2]
SECRETS = {"POSTGRES_PASSWORD": PASSWORD, "REDIS_PASSWORD": PASSWORD, "NASA_API_KEYS": "a-key-for-tests"}


def compose(**variables):
    command = [program("docker-compose"), "--env-file", os.devnull, "--profile", "gpu", "config", "--format", "json"]
    return subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)


@pytest.mark.parametrize("missing", SECRETS)
def test_no_secret_has_a_default(missing):
    run = compose(**{name: value for name, value in SECRETS.items() if name != missing})
    assert (run.returncode != 0, f"Set {missing}" in run.stderr) == (True, True)


def test_only_the_gateway_is_published_and_every_service_is_checked():
    services = json.loads(compose(**SECRETS).stdout)["services"]
    published = {
        name: [port["host_ip"] for port in service["ports"]] for name, service in services.items() if "ports" in service
    }
    assert published == {"gateway": ["127.0.0.1"]}
    assert all(service["healthcheck"]["test"] for service in services.values())
    assert services["gpu-worker"]["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    assert re.findall(r"^USER (.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE) == ["nasa"]


@pytest.mark.parametrize("token", ["temporary", ""])
def test_botocore_takes_the_aws_variables_that_compose_passes_also_when_they_are_empty(monkeypatch, token):
    empty = dict.fromkeys(re.findall(r"AWS_\w+", (ROOT / "docker-compose.yml").read_text()), "")
    given = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "secret", "AWS_SESSION_TOKEN": token}
    services = json.loads(compose(**SECRETS | empty | given | {"AWS_REGION": token and "eu-west-1"}).stdout)["services"]
    for service in ("gateway", "inference", "worker", "gpu-worker"):
        assert services[service]["environment"]["AWS_SESSION_TOKEN"] == token
    for name, value in services["worker"]["environment"].items():
        if name.startswith("AWS_"):
            monkeypatch.setenv(name, value)
    session = botocore.session.Session()
    assert session.get_credentials().token == (token or None)
    assert session.create_client("s3").meta.region_name == ("eu-west-1" if token else "us-east-1")


def test_the_services_take_a_checkpoint_on_s3_to_a_decision(tmp_path, postgres, redis, s3, tiny, monkeypatch):
    model, data = "s3://bucket/checkpoints/step-500", write_rows(tmp_path / "rows.jsonl", labelled_rows(40))
    s3.put(tiny, "checkpoints/step-500")
    given = {**SECRETS, **s3.variables, "MODEL": model, "NASA_STORAGE_URL": "s3://bucket/state"}
    services = json.loads(compose(**given).stdout)["services"]
    hosts = {"postgres:5432": f"127.0.0.1:{postgres.port}", "redis:6379": f"127.0.0.1:{redis.port}"}
    postgres.new_database("nasa")

    def local(text):
        return re.sub(r"\b(postgres|redis|inference):\d+", lambda match: hosts[match[0]], text)

    def start(name):
        verb, *flags = ({"0.0.0.0": "127.0.0.1", "8000": "0"}.get(word, word) for word in services[name]["command"])
        variables = services[name]["environment"].items()
        settings = {key[5:].lower(): local(value) for key, value in variables if key.startswith("NASA_") and value}
        return {"serve": cluster.gateway, "worker": cluster.worker}[verb](*flags, **settings, lease_seconds=60)

    with Cluster(tmp_path) as cluster:
        worker, inference = start("worker"), start("inference")
        hosts["inference:8000"] = inference.url.removeprefix("http://")
        gateway, out = start("gateway"), tmp_path / "delta"
        monkeypatch.setitem(gateway.http.headers, "Authorization", f"Bearer {SECRETS['NASA_API_KEYS']}")
        flags = ["--data", data, "--out", out, "--keep-unusable", "--json", "--server", gateway.url]
        worker.wait_for_log("Ready")
        run = run_nasa("align", model, *flags, api_key=SECRETS["NASA_API_KEYS"])
        assert run.returncode == 0, run.stderr
        report = json.loads(run.stdout)
        with Client(gateway.url, SECRETS["NASA_API_KEYS"]) as client:
            served = client.decide(report["delta"], ["Is it?"]).answers[0]
            assert [entry.id for entry in client.models()] == [model, report["delta"]]
        assert report["model"] == model
        assert served.probability == pytest.approx(
            nasa.load(tiny, out).decide({"question": "Is it?"}).answers[0].probability, abs=1e-4
        )
        assert len(list((s3.bucket / "state/deltas").iterdir())) == 1

        check = services["gateway"]["healthcheck"]["test"][1:]
        subprocess.run([word.replace("http://127.0.0.1:8000", gateway.url) for word in check], check=True)
        alive = services["worker"]["healthcheck"]["test"][1].replace("$$", "$")
        for home, status in [(worker.log.parent, 0), (tmp_path, 1)]:
            assert (
                subprocess.run(
                    alive, shell=True, env=os.environ | {"NASA_HOME": str(home)}, capture_output=True
                ).returncode
                == status
            )
        inference.stop()
        assert gateway.decide(report["delta"], "Is it?").status_code == 503
    for process in (worker, inference, gateway):
        assert all(json.loads(line)["event"] for line in process.log.read_text().splitlines())
        assert not re.search(f"{PASSWORD}|{SECRETS['NASA_API_KEYS']}|Is it", process.log.read_text())
