import json
from contextlib import closing
from pathlib import Path

import httpx

from nasa.core.options import LoadOptions
from nasa.workflows.source import ModelSource
from service.api.app import routes
from service.server import serving
from worker.settings import Settings
from worker.store import Store


def test_the_committed_spec_is_current():
    committed = json.loads((Path(__file__).parents[3] / "openapi/openapi.json").read_text())
    assert committed == routes().openapi(), "run scripts/openapi"


def test_the_service_is_alive_but_not_ready_until_its_models_are_loaded(tmp_path, tiny):
    question = {"model": str(tiny), "questions": [{"type": "predicate", "instructions": "Is it?"}]}
    with (
        closing(Store(Settings(home=tmp_path))) as store,
        serving(store, [ModelSource(str(tiny), None, None, LoadOptions())], "127.0.0.1", 0) as server,
        httpx.Client(base_url=server.url, trust_env=False, timeout=60) as http,
    ):

        def statuses():
            return [
                r.status_code
                for r in (http.get("/health"), http.get("/ready"), http.post("/v1/decisions", json=question))
            ]

        assert statuses() == [200, 503, 503]
        server.catalog.load()
        assert statuses() == [200, 200, 200]
