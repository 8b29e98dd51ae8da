"""Two gateways in front of one inference service, on Postgres and S3."""

import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

import nasa
from nasa.client import Client, ServiceError
from nasa.core.files import open_storage
from nasa.delta.file import read_delta
from tests.processes import Service, eventually
from tests.servers import program
from tests.tiny import learnable_rows
from worker.settings import Settings
from worker.store import Store


@pytest.fixture(scope="module")
def replicas(tmp_path_factory, tiny, postgres, s3):
    folder = tmp_path_factory.mktemp("replicas")
    shared = {"database_url": postgres.new_database(), "storage_url": f"s3://bucket/{uuid.uuid4().hex}"}
    with ExitStack() as stack:
        inference = stack.enter_context(Service(folder / "inference", "--model", tiny, decision_log=1, **shared))
        gateways = (Service(folder / name, inference_url=inference.ready().url, **shared) for name in "ab")
        first, second = (stack.enter_context(Client(stack.enter_context(one).ready().url)) for one in gateways)
        deltas = []
        for count in (60, 80):
            nasa.load(tiny).align(learnable_rows(count), out=folder / "delta")
            deltas.append(first.import_delta(folder / "delta").id)
        first.move_alias("judge", deltas[0])
        yield SimpleNamespace(first=first, second=second, deltas=deltas, shared=shared, http=inference.http)


def test_reviews_drift_and_alias_moves_agree_between_gateways(replicas):
    first, second, (old, new) = replicas.first, replicas.second, replicas.deltas
    questions = [f"{'zq ' * 40}{row['question']}" for row in learnable_rows(100)]
    eventually(lambda: "judge" in [one.id for one in second.models()])
    first.decide("judge", questions)
    eventually(lambda: [one.drifted for one in second.drift()] == [True])

    with ThreadPoolExecutor(2) as pool:
        mine, yours = pool.map(lambda client: client.reviews("judge", 20), (first, second))
    assert len({one.item.question for one in mine + yours}) == 40
    first.feedback(mine[0].decision_id, True)
    with pytest.raises(ServiceError, match="another label"):
        second.feedback(mine[0].decision_id, False)

    second.move_alias("judge", new, expected=old)
    (moved,) = first.drift()
    assert (moved.delta, moved.drifted, moved.recent.items, moved.labelled, first.reviews()) == (new, False, 0, 1, [])
    eventually(lambda: first.decide("judge", ["Is 1 few"]).delta == new)
    eventually(lambda: [(one.delta, one.drifted) for one in second.drift() if one.recent.items] == [(new, False)])
    assert [one.item.question for one in second.reviews()] == ["Is 1 few"], "no probe is logged"
    replicas.http.delete("/v1/aliases/judge").raise_for_status()
    assert second.drift() == []


def test_the_documented_backup_of_postgres_and_s3_restores(replicas, postgres, tmp_path):
    """The steps are those of docs/deployment.md. The S3 library's copies stand in for `aws s3 sync`."""
    system, root = open_storage(replicas.shared["storage_url"])
    system.get(f"{root}/", f"{tmp_path}/files/", recursive=True)
    late = replicas.first.upload(learnable_rows(5)).id
    dump = ["--format", "custom", "--file", tmp_path / "nasa.dump", replicas.shared["database_url"]]
    subprocess.run([program("pg_dump"), *dump], check=True)
    system.invalidate_cache()
    system.get(f"{root}/", f"{tmp_path}/files/", recursive=True)

    settings = Settings(home=tmp_path, database_url=postgres.new_database(), storage_url=f"s3://{root}-restored")
    system.put(f"{tmp_path}/files/", f"{root}-restored/", recursive=True)
    subprocess.run([program("pg_restore"), "--dbname", settings.database_url, tmp_path / "nasa.dump"], check=True)
    with closing(Store(settings)) as store:
        assert [read_delta(store.deltas.fetch(id_, tmp_path)).id for id_ in replicas.deltas] == replicas.deltas
        assert len(store.datasets.fetch(late, tmp_path).read_text().splitlines()) == 5
