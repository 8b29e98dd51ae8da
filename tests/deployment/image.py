"""Run the three roles from a built image, as docker-compose.yml starts them. `scripts/image` builds it and calls this.

The containers share this machine's network, so each server listens on a free port of loopback.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from huggingface_hub import snapshot_download

import nasa
from nasa.client import Client
from tests.deployment.test_compose import SECRETS, compose
from tests.processes import BackgroundCommand
from tests.servers import Postgres, Redis, free_port
from tests.tiny import SMOL

MODEL = "/models/smol"
ANIMALS = ["cat", "horse", "whale", "eagle", "frog", "tiger", "sheep", "shark", "mouse", "goat"]
THINGS = ["chair", "hammer", "bridge", "pencil", "kettle", "window", "ladder", "spoon", "truck", "lamp"]


def buildah(*arguments):
    return subprocess.run(["buildah", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


class Role(BackgroundCommand):
    def __init__(self, log, command):
        self.log = log
        with log.open("w") as stream:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=stream, stderr=stream)


def check_contents(image, container):
    """Check what the image holds, and return its entry point."""
    described = json.loads(buildah("inspect", "--type", "image", image))
    *_, dependencies, project = (layer["size"] / 2**20 for layer in json.loads(described["Manifest"])["layers"])
    print(f"The dependencies' layer takes {dependencies:.0f} MiB, and the project's {project:.1f}.")
    assert project < 10 < dependencies

    script = (
        "id -u; ls -d /src /project /opt/nasa/bin/pip* /opt/nasa/lib/*/site-packages/hatchling; command -v gcc; true"
    )
    assert buildah("run", container, "--", "sh", "-c", f"({script}) 2>/dev/null") == "1000"
    return described["OCIv1"]["config"]["Entrypoint"]


def main(image, folder):
    shutil.copytree(snapshot_download(SMOL, allow_patterns=["*.json", "*.safetensors"]), folder / "models/smol")
    (folder / "storage").mkdir()
    os.chown(folder / "storage", 1000, 1000)
    volumes = [f"--volume={folder}/models:/models:ro", f"--volume={folder}/storage:/storage"]
    services = json.loads(compose(**SECRETS, MODEL=MODEL).stdout)["services"]
    containers = {name: buildah("from", "--pull-never", image) for name in ("worker", "inference", "gateway")}
    entry_point = check_contents(image, containers["worker"])

    with ExitStack() as stack:
        postgres, redis = stack.enter_context(Postgres()), stack.enter_context(Redis())
        postgres.new_database("nasa")
        ports = {"postgres": postgres.port, "redis": redis.port, "inference": free_port(), "gateway": free_port()}

        def in_container(name, command):
            variables = {key: value for key, value in services[name]["environment"].items() if value}
            variables["NASA_LEASE_SECONDS"] = 3600  # a worker then finds a job in time only if Celery wakes it
            words = [*(f"--env={key}={value}" for key, value in variables.items()), containers[name], "--", *command]
            words = (re.sub(r"(postgres|redis|inference):\d+", lambda m: f"127.0.0.1:{ports[m[1]]}", w) for w in words)
            local = (re.sub(r"\b8000\b", str(ports.get(name)), w).replace("0.0.0.0", "127.0.0.1") for w in words)
            return ["buildah", "run", *volumes, *local]

        for name in containers:
            command = in_container(name, [*entry_point, *services[name]["command"]])
            stack.enter_context(Role(folder / f"{name}.log", command)).wait_for_log("Ready", 600)
            kind, *check = (word.replace("$$", "$") for word in services[name]["healthcheck"]["test"])
            subprocess.run(in_container(name, check if kind == "CMD" else ["sh", "-c", *check]), check=True)
            print(f"The {name} is up, and passes its health check.", flush=True)

        with Client(f"http://127.0.0.1:{ports['gateway']}", SECRETS["NASA_API_KEYS"]) as client:
            align_and_decide(client, folder)


def align_and_decide(client, folder):
    rows = [
        {"question": f"Is {size} {word} an animal?", "label": word in ANIMALS}
        for word in ANIMALS + THINGS
        for size in ("a", "a small", "a large", "an old", "a brown")
    ]
    job = client.submit("align", MODEL, client.upload(rows).id)
    delta = client.wait(job.id)["delta"]
    job = client.job(job.id)
    print(job.summary)
    assert job.started_at - job.created_at < 30

    client.move_alias("verifier", delta)
    questions = ["Is a small dog an animal?", "Is a small table an animal?"]
    served = client.decide("verifier", questions).answers
    client.download_delta(delta, folder / "delta")
    local = nasa.load(folder / "models/smol", folder / "delta").decide([{"question": one} for one in questions]).answers
    for question, answer, expected in zip(questions, served, local, strict=True):
        print(
            f"{question} {answer.decision}, at {answer.probability:.3f}. The library gives {expected.probability:.3f}."
        )
        assert abs(answer.probability - expected.probability) < 0.02


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
