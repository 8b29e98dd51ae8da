"""A typed client for a running service."""

import json
import os
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx

from nasa.core.errors import NasaError, OptionError
from nasa.core.files import FilePath, atomic
from nasa.core.progress import Progress, silent
from nasa.core.values import FrozenModel
from nasa.schemas.jobs import OPEN, Job
from nasa.schemas.responses import AliasList, DecisionResponse, ModelList, ServedModel
from nasa.schemas.stored import Alias, Page, StoredDataset, StoredDelta

__all__ = ["Client", "ServiceError"]

V = TypeVar("V", bound=FrozenModel)
_POLL_SECONDS = 0.3
_PASSING = (429, 502, 503, 504)


class ServiceError(NasaError):
    """The service refused a request, a job failed, or there was no answer. `status` is HTTP's, where there is one."""

    def __init__(self, message: str, type: str, status: int | None = None) -> None:
        super().__init__(message)
        self.type, self.status = type, status


class Client:
    """The key defaults to `NASA_API_KEY`. A busy or unreachable service is tried again for `patience` seconds."""

    def __init__(self, url: str, key: str | None = None, *, patience: float = 60) -> None:
        key, self._patience = (key or os.environ.get("NASA_API_KEY", "")).strip(), patience
        try:
            address = httpx.URL(url.rstrip("/").removesuffix("/v1"))
        except httpx.InvalidURL:
            address = httpx.URL()
        if address.scheme not in ("http", "https") or not address.host:
            raise OptionError(f"The service's address must look like http://127.0.0.1:8000, not {url}.")
        if not (key.isascii() and key.isprintable()):
            raise OptionError("The key holds a character that no key can have.")
        self._http = httpx.Client(
            base_url=address,
            headers={"Authorization": f"Bearer {key}"} if key else None,
            timeout=httpx.Timeout(600, connect=10),
            trust_env=address.host not in ("127.0.0.1", "localhost", "::1"),
        )
        self._has_answered = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def decide(self, model: str, questions: Sequence[str | Mapping[str, str]], input: str = "") -> DecisionResponse:
        """A question is its text, or a mapping with `instructions` and optionally `name` and `candidate`."""
        listed = [questions] if isinstance(questions, str) else questions
        asked = [{"type": "predicate", **({"instructions": q} if isinstance(q, str) else q)} for q in listed]
        return self._get(
            DecisionResponse, "POST", "decisions", json={"model": model, "input": input, "questions": asked}
        )

    def models(self) -> list[ServedModel]:
        return self._get(ModelList, "GET", "models").data

    def upload(
        self, data: FilePath | Iterable[Mapping[str, object]], name: str | None = None, *, columns: str | None = None
    ) -> StoredDataset:
        """Store a data file, or rows. `columns` is as in `--columns`."""
        if isinstance(data, str | os.PathLike):
            file = (name or Path(data).name, _read(data))
        else:
            file = (name or "rows.jsonl", "".join(f"{json.dumps(dict(row))}\n" for row in data).encode())
        return self._get(
            StoredDataset, "POST", "datasets", files={"file": file}, data={"columns": columns} if columns else None
        )

    def import_delta(self, path: FilePath) -> StoredDelta:
        return self._get(StoredDelta, "POST", "deltas", files={"file": (Path(path).name, _read(path))})

    def download_delta(self, id: str, path: FilePath) -> None:
        self._download(f"deltas/{id}/content", path)

    def download_export(self, job: str, path: FilePath) -> None:
        """The zip file of an export job."""
        self._download(f"jobs/{job}/content", path)

    def aliases(self) -> list[Alias]:
        return self._get(AliasList, "GET", "aliases").data

    def alias(self, name: str) -> Alias:
        return self._get(Alias, "GET", _alias(name))

    def alias_history(self, name: str) -> list[Alias]:
        """The last 100 moves, newest first."""
        return list(self._get(Page[Alias], "GET", f"{_alias(name)}/history").data)

    def move_alias(
        self, name: str, target: str, *, expected: str | None = None, note: str | None = None, force: bool = False
    ) -> Alias:
        """With `expected`, it moves only if it points there now."""
        move = {"target": target, "expected": expected, "note": note, "force": force}
        return self._get(Alias, "PUT", _alias(name), json=move)

    def roll_back(
        self, name: str, *, expected: str | None = None, note: str | None = None, force: bool = False
    ) -> Alias:
        """Always conditional, so that a request which is sent twice cannot go two moves back."""
        how = {"expected": expected or self.alias(name).target, "note": note, "force": force}
        return self._get(Alias, "POST", f"{_alias(name)}/rollback", json=how)

    def submit(
        self,
        type: str,
        model: str,
        dataset: str | Sequence[str] | None = None,
        options: Mapping[str, object] | None = None,
        *,
        priority: int = 0,
    ) -> Job:
        job = {"type": type, "model": model, "dataset": dataset or None, "options": options or {}, "priority": priority}
        return self._get(Job, "POST", "jobs", json=job, headers={"Idempotency-Key": uuid.uuid4().hex})

    def job(self, id: str) -> Job:
        return self._get(Job, "GET", f"jobs/{id}")

    def jobs(self) -> Iterator[Job]:
        """All of them, newest first."""
        page = self._get(Page[Job], "GET", "jobs")
        while page.has_more:  # asked for first, since the caller may delete the job that it goes on from
            jobs, page = page.data, self._get(Page[Job], "GET", "jobs", params={"after": page.data[-1].id})
            yield from jobs
        yield from page.data

    def wait(self, id: str, progress: Progress = silent) -> dict[str, Any]:
        """The job's result. A job that fails or is cancelled raises."""
        while (job := self.job(id)).status in OPEN:
            now = job.progress
            progress(*((now.stage, now.done, now.total) if now else ("Waiting for a worker", 0, 0)))
            time.sleep(_POLL_SECONDS)
        if job.status == "failed" and job.error:
            raise ServiceError(job.error.message, job.error.type)
        if job.result is None:
            raise ServiceError(f"The job {id} was cancelled.", "cancelled")
        return job.result

    def see_through(self, id: str, progress: Progress = silent) -> dict[str, Any]:
        """`wait`, for a job that nobody else wants: Ctrl-C cancels it."""
        try:
            return self.wait(id, progress)
        except KeyboardInterrupt:
            with suppress(ServiceError):
                self.cancel(id)
            raise

    def cancel(self, id: str) -> Job:
        return self._get(Job, "POST", f"jobs/{id}/cancel")

    def delete(self, id: str) -> None:
        """Delete a dataset, a job or a delta."""
        self._call("DELETE", f"{id.partition('-')[0]}s/{id}")

    def _download(self, route: str, path: FilePath) -> None:
        try:
            with closing(self._call("GET", route, stream=True)) as response, atomic(Path(path)) as file:
                file.writelines(response.iter_bytes())
        except httpx.TransportError as error:
            raise ServiceError(f"The download of /v1/{route} broke off: {error}.", "unreachable") from error
        except OSError as error:
            raise OptionError(f"Cannot write {path}: {error.strerror}. The service still has /v1/{route}.") from error

    def _get(self, kind: type[V], method: str, path: str, **request: Any) -> V:
        try:  # a newer service may send more fields
            return kind.model_validate(self._call(method, path, **request).json(), extra="ignore")
        except ValueError as error:
            raise ServiceError(f"{self._http.base_url} did not answer as nasa-align does.", "bad_response") from error

    def _call(self, method: str, path: str, *, stream: bool = False, **request: Any) -> httpx.Response:
        """Every call is safe to repeat. An address that has never answered is given up at once, as a likely typo."""
        deadline = time.monotonic() + self._patience
        while True:
            try:
                response = self._http.send(self._http.build_request(method, f"/v1/{path}", **request), stream=stream)
                self._has_answered = True
                if response.is_success:
                    return response
                response.read()
                failure, passing = _refusal(response), response.status_code in _PASSING
            except httpx.TransportError as error:
                failure = ServiceError(f"Cannot reach the service at {self._http.base_url}: {error}.", "unreachable")
                passing = self._has_answered
            if not passing or time.monotonic() >= deadline:
                raise failure
            time.sleep(1)


def _alias(name: str) -> str:
    return f"aliases/{quote(name, safe='@')}"


def _refusal(response: httpx.Response) -> ServiceError:
    try:
        error = response.json()["error"]
        hint = " The client takes it from NASA_API_KEY." if response.status_code == 401 else ""
        return ServiceError(error["message"] + hint, error["type"], response.status_code)
    except (ValueError, KeyError, TypeError):
        return ServiceError(f"{response.url} answered {response.status_code}.", "bad_response", response.status_code)


def _read(path: FilePath) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise OptionError(f"Cannot read {path}: {error.strerror}.") from error
