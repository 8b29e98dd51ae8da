"""What the Kubernetes example assumes about the service. `scripts/kubernetes` gives it to a real API server."""

import re
from pathlib import Path

import yaml
from sqlalchemy import text

from nasa.schemas.jobs import ScoreJob
from tests.cluster import Cluster
from worker.settings import Settings
from worker.store.jobs import JobDependencies

EXAMPLE = Path(__file__).parents[2] / "examples/kubernetes"


def test_every_variable_is_a_setting():
    names = set(re.findall(r"NASA_(\w+)", "".join(path.read_text() for path in EXAMPLE.iterdir())))
    assert {"API_KEYS_FILE", "INFERENCE_URL"} <= names <= {name.upper() for name in Settings.model_fields}


def test_the_scaler_counts_the_jobs_that_need_a_worker(tmp_path, postgres):
    (trigger,) = yaml.safe_load((EXAMPLE / "autoscaling.yaml").read_text())["spec"]["triggers"]
    with Cluster(tmp_path, database_url=postgres.new_database()) as cluster:
        store = cluster.store()
        ids = [store.jobs.submit(ScoreJob(type="score", model="m"), JobDependencies()).id for _ in range(3)]
        store.claims.claim()
        store.jobs.cancel(ids[-1])
        with store.database.read() as connection:
            assert connection.scalar(text(trigger["metadata"]["query"])) == 2
