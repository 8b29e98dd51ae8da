"""Calling a running service."""

import time
from pathlib import Path
from typing import Any

import httpx

from nasa.errors import NasaError
from nasa.progress import Progress, silent
from service.errors import UnavailableError

_POLL_SECONDS = 0.3


class Client:
    def __init__(self, url: str) -> None:
        local = httpx.URL(url).host in ("127.0.0.1", "localhost", "::1")
        self._http = httpx.Client(base_url=url, timeout=httpx.Timeout(300, connect=10), trust_env=not local)

    def upload(self, path: Path) -> str:
        with path.open("rb") as file:
            return str(self.call("POST", "/v1/datasets", files={"file": (path.name, file)})["id"])

    def run(self, job: dict[str, Any], progress: Progress = silent) -> Any:
        """Submit a job and wait for its result. Ctrl-C cancels it."""
        state = self.call("POST", "/v1/jobs", json=job)
        try:
            while state["status"] in ("queued", "running"):
                now = state["progress"] or {"stage": "Waiting for a worker", "done": 0, "total": 0}
                progress(now["stage"], now["done"], now["total"])
                time.sleep(_POLL_SECONDS)
                state = self.call("GET", f"/v1/jobs/{state['id']}")
        except KeyboardInterrupt:
            self._http.post(f"/v1/jobs/{state['id']}/cancel")
            raise
        if state["status"] != "succeeded":
            raise NasaError(state["error"]["message"] if state["status"] == "failed" else "The job was cancelled.")
        return state["result"]

    def call(self, method: str, path: str, **request: Any) -> Any:
        try:
            response = self._http.request(method, path, **request)
        except httpx.TransportError as error:
            raise UnavailableError(f"Cannot reach the service at {self._http.base_url}: {error}.") from error
        if response.is_error:
            raise NasaError(response.json()["error"]["message"])
        return response.json()

    def close(self) -> None:
        self._http.close()
