"""Schemathesis calls a running service with what the committed spec allows, and with what it does not."""

import subprocess
import sys
from pathlib import Path

from tests.processes import Service

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance,ignored_auth"


def test_there_is_no_5xx_and_no_departure_from_the_spec(tmp_path, tiny, rows_file, delta_file):
    # Only `tiny` is allowed, so no made-up name reaches a hub. Its deltas and datasets give the routes real ids.
    with Service(tmp_path, "--model", tiny, "--delta", delta_file, api_keys="key", allowed_models=tiny) as service:
        service.ready().http.headers["Authorization"] = "Bearer key"
        service.http.post(f"/v1/jobs/{service.submit('score', tiny, service.upload(rows_file))}/cancel")
        spec = Path(__file__).parents[3] / "openapi/openapi.json"
        command = [
            Path(sys.executable).with_name("schemathesis"),
            "run",
            spec,
            "--url",
            service.url,
            "--checks",
            CHECKS,
        ]
        command += ["--header", "Authorization: Bearer key", "--max-examples", "25", "--seed", "1"]
        command += ["--phases", "coverage,fuzzing", "--suppress-health-check", "all"]
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-6000:]
