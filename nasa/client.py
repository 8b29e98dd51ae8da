"""Typed clients for a running service. Importing them loads no server code and no torch.

Each operation is written once, in `AsyncClient`. `Client` runs it in the caller's thread, with no event loop.
"""

import asyncio
import json
import os
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing, closing, suppress
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, cast
from urllib.parse import quote

import httpx

from nasa.core.errors import NasaError, OptionError
from nasa.core.files import FilePath, atomic_write
from nasa.core.http import COMMAND_HEADER, retry_after
from nasa.core.items import Orders, QuestionType
from nasa.core.options import Chunk, Reading, parse
from nasa.core.runs import Progress, silent
from nasa.core.text import Interface
from nasa.core.values import FrozenModel
from nasa.schemas.jobs import ACTIVE_STATUSES, Job, JobRows, RowFilter
from nasa.schemas.responses import Access, DecisionResponse, Drift, FeedbackReceipt, Review, ServedModel
from nasa.schemas.stored import Alias, Page, StoredDataset, StoredDelta

__all__ = ["AsyncClient", "Client", "ServiceError"]

P = ParamSpec("P")
T = TypeVar("T")
V = TypeVar("V", bound=FrozenModel)
_POLL_SECONDS = 0.3
_RETRY_STATUSES = (429, 502, 503, 504)
_MIN_RETRY_SECONDS = 1.0


class ServiceError(NasaError):
    """The service refused a request, a job failed, or there was no answer. `status` is the HTTP status, if any.

    `report` is the JSON of an alignment that was refused as chance.
    """

    def __init__(
        self, message: str, type: str, status: int | None = None, report: dict[str, Any] | None = None
    ) -> None:
        super().__init__(message)
        self.type = type
        self.status = status
        self.report = report


class _List(FrozenModel, Generic[V]):
    data: list[V]


class AsyncClient:
    """A client for asyncio, with the arguments and methods of `Client`. Cancelling a call cancels its request."""

    _blocking = False
    """Whether the coroutines block instead of suspending, and so need no event loop."""
    _interface: Interface = "api"

    def __init__(self, url: str, key: str | None = None, *, patience: float = 60) -> None:
        key = (key or os.environ.get("NASA_API_KEY", "")).strip()
        try:
            address = httpx.URL(url.rstrip("/").removesuffix("/v1"))
        except httpx.InvalidURL:
            address = httpx.URL()
        if address.scheme not in ("http", "https") or not address.host:
            raise OptionError(f"The service's address must look like http://127.0.0.1:8000, not {url}.")
        if not (key.isascii() and key.isprintable()):
            raise OptionError("The key holds a character that no key can have.")

        self._http = (httpx.Client if self._blocking else httpx.AsyncClient)(
            base_url=address,
            headers={"Authorization": f"Bearer {key}"} if key else None,
            timeout=httpx.Timeout(600, connect=10),
            trust_env=address.host not in ("127.0.0.1", "localhost", "::1"),
        )
        if self._interface == "command":
            self._http.headers[COMMAND_HEADER] = "1"
        self._patience = patience
        self._has_answered = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        return self._http.close() if isinstance(self._http, httpx.Client) else await self._http.aclose()

    async def decide(
        self,
        model: str,
        questions: Sequence[str | Mapping[str, object]],
        input: str | Mapping[str, object] | Sequence[Mapping[str, object]] = "",
        *,
        chunk: Chunk | None = None,
        reason: int | None = None,
        orders: Orders | None = None,
    ) -> DecisionResponse:
        """Answer questions. Each is a text, or a mapping in the request's shape, whose `type` is by default predicate.

        A mapping's own `model` answers that question. `input` is a text, a list of messages, or a mapping that fills
        the fields of the model's layout.
        """
        questions = [questions] if isinstance(questions, str) else questions
        typed = [{"type": "predicate", **({"instructions": q} if isinstance(q, str) else q)} for q in questions]
        body: dict[str, object] = {"model": model, "input": input, "questions": typed, "chunk": chunk, "orders": orders}
        body |= {"reason": reason} if reason else {}
        return await self._fetch(DecisionResponse, "POST", "decisions", json=body)

    async def models(self) -> list[ServedModel]:
        return await self._list(ServedModel, "models")

    async def feedback(
        self, decision_id: str, label: bool | str | int | None, *, replace: bool = False
    ) -> FeedbackReceipt:
        """Label a logged decision with its right answer."""
        body = {"decision_id": decision_id, "label": label, "replace": replace}
        return await self._fetch(FeedbackReceipt, "POST", "feedback", json=body)

    async def reviews(self, model: str | None = None, limit: int = 20, *, reviewer: str | None = None) -> list[Review]:
        """Return the logged decisions that are most worth a label, mixed with a marked random sample."""
        return await self._list(Review, "reviews", model=model, limit=limit, reviewer=reviewer)

    async def drift(self, model: str | None = None, days: float = 7) -> list[Drift]:
        """Return how each served name's recent decisions differ from the earlier ones."""
        return await self._list(Drift, "drift", model=model, days=days)

    async def accept_drift(self, model: str) -> None:
        """Take a name's recent shares of answers as its usual ones."""
        await self._request("DELETE", "drift", params={"model": model})

    async def access(self) -> Access:
        """Return whether the service asks for keys, and the name and scopes of this client's key."""
        return await self._get(Access, "access")

    async def upload(
        self,
        data: FilePath | Iterable[Mapping[str, object]],
        name: str | None = None,
        *,
        columns: str | None = None,
        encoding: str | None = None,
        labels: str | None = None,
        type: QuestionType | None = None,
        choices: str | None = None,
        rows: str | None = None,
        fields: Sequence[str] = (),
        model: str | None = None,
    ) -> StoredDataset:
        """Store a data file, or rows. `fields` are the names in a layout, and the other keywords are as the flags.

        With `model`, a delta's id or an alias, a file like that delta's own rows is read as those were.
        """
        reading = {
            "columns": columns,
            "labels": labels,
            "type": type,
            "choices": choices,
            "rows": rows,
            "fields": fields,
        }
        if isinstance(data, str | os.PathLike):
            file = (name or Path(data).name, await self._read_file(data))
            reading["encoding"] = encoding
        else:
            file = (name or "rows.jsonl", "".join(f"{json.dumps(dict(row))}\n" for row in data).encode())
        form = parse(Reading, reading).form() | ({"model": model} if model else {})
        return await self._fetch(StoredDataset, "POST", "datasets", files={"file": file}, data=form)

    async def delta(self, id: str) -> StoredDelta:
        return await self._get(StoredDelta, f"deltas/{id}")

    async def import_delta(self, path: FilePath) -> StoredDelta:
        file = (Path(path).name, await self._read_file(path))
        return await self._fetch(StoredDelta, "POST", "deltas", files={"file": file})

    async def rename_delta(self, id: str, name: str | None) -> StoredDelta:
        return await self._fetch(StoredDelta, "PATCH", f"deltas/{id}", json={"name": name})

    async def download_delta(self, id: str, path: FilePath) -> None:
        await self._download(f"deltas/{id}/content", path)

    async def download_export(self, job: str, path: FilePath) -> None:
        """Download the zip file of an export job, or the rows and answers of a decide job."""
        await self._download(f"jobs/{job}/content", path)

    async def aliases(self) -> list[Alias]:
        return await self._list(Alias, "aliases")

    async def alias(self, name: str) -> Alias:
        return await self._get(Alias, _alias_route(name))

    async def alias_history(self, name: str) -> list[Alias]:
        """Return an alias's last 100 moves, newest first."""
        return await self._list(Alias, f"{_alias_route(name)}/history")

    async def move_alias(
        self,
        name: str,
        target: str,
        *,
        expected: str | None = None,
        note: str | None = None,
        force: bool = False,
        fallback: str | None = None,
    ) -> Alias:
        """Point an alias at `target`. If `expected` is given, the alias moves only if it points there now.

        It keeps its fallback, unless `fallback` names another or is empty.
        """
        body = {"target": target, "expected": expected, "note": note, "force": force, "fallback": fallback}
        return await self._fetch(Alias, "PUT", _alias_route(name), json=body)

    async def roll_back(
        self, name: str, *, expected: str | None = None, note: str | None = None, force: bool = False
    ) -> Alias:
        """Point an alias at its previous target. The request is conditional, so with retries it takes effect once."""
        body = {"expected": expected or (await self.alias(name)).target, "note": note, "force": force}
        return await self._fetch(Alias, "POST", f"{_alias_route(name)}/rollback", json=body)

    async def submit(
        self,
        type: str,
        model: str,
        dataset: str | Sequence[str] | None = None,
        options: Mapping[str, object] | None = None,
        *,
        priority: int = 0,
        name: str | None = None,
    ) -> Job:
        job = {
            "type": type,
            "model": model,
            "dataset": dataset or None,
            "options": options or {},
            "priority": priority,
            "name": name,
            "interface": self._interface,
        }
        return await self._fetch(Job, "POST", "jobs", json=job, headers={"Idempotency-Key": uuid.uuid4().hex})

    async def job(self, id: str) -> Job:
        return await self._get(Job, f"jobs/{id}")

    async def rows(
        self, job: str, show: RowFilter = "all", search: str = "", *, against: str | None = None, offset: int = 0
    ) -> JobRows:
        """Return up to 1,000 of a job's items with their answers, and those of the job `against` if one is named."""
        return await self._get(
            JobRows, f"jobs/{job}/rows", show=show, search=search, against=against, offset=offset, limit=1000
        )

    async def rename_job(self, id: str, name: str | None) -> Job:
        return await self._fetch(Job, "PATCH", f"jobs/{id}", json={"name": name})

    async def jobs(self) -> AsyncIterator[Job]:
        """Yield every job, newest first."""
        page = await self._get(Page[Job], "jobs")
        while page.has_more and (jobs := page.data):
            # The next page is fetched first, since the caller may delete the job that is the cursor.
            page = await self._get(Page[Job], "jobs", after=jobs[-1].id)
            for job in jobs:
                yield job
        for job in page.data:
            yield job

    async def wait(self, id: str, progress: Progress = silent) -> dict[str, Any]:
        """Wait for a job and return its result. Raise `ServiceError` if the job fails or is cancelled."""
        while (job := await self.job(id)).status in ACTIVE_STATUSES:
            if now := job.progress:
                progress(now.stage, now.done, now.total)
            else:
                progress("Waiting for a worker", 0, 0)
            await self._sleep(_POLL_SECONDS)
        if job.status == "failed" and job.error:
            raise ServiceError(job.error.message, job.error.type, report=job.result)
        if job.result is None:
            raise ServiceError(f"The job {id} was cancelled.", "cancelled")
        return job.result

    async def see_through(self, id: str, progress: Progress = silent) -> dict[str, Any]:
        """Wait for a job as `wait` does, but cancel the job on Ctrl-C or when the waiting task is cancelled."""
        try:
            return await self.wait(id, progress)
        except (KeyboardInterrupt, asyncio.CancelledError):
            with suppress(ServiceError):
                await self.cancel(id)
            raise

    async def cancel(self, id: str) -> Job:
        return await self._fetch(Job, "POST", f"jobs/{id}/cancel")

    async def delete(self, id: str) -> None:
        """Delete a dataset, a job, a delta or a logged decision."""
        await self._request("DELETE", f"{id.partition('-')[0]}s/{id}")

    async def _request(self, method: str, route: str, *, stream: bool = False, **arguments: Any) -> httpx.Response:
        """Send a request to `/v1`, which must be safe to repeat, until it succeeds or the patience runs out."""
        request = self._http.build_request(method, f"/v1/{route}", **arguments)
        deadline = time.monotonic() + self._patience + _MIN_RETRY_SECONDS  # any patience allows one short wait
        while True:
            wait = _MIN_RETRY_SECONDS
            try:
                sent = self._http.send(request, stream=stream)
                response = sent if isinstance(sent, httpx.Response) else await sent
                self._has_answered = True
                if response.is_success:
                    return response
                response.read() if self._blocking else await response.aread()  # a stream has not read the message yet
            except httpx.TransportError as error:
                # An address that has never answered is given up at once, as a likely typo.
                if not self._has_answered or time.monotonic() + wait >= deadline:
                    raise ServiceError(
                        f"Cannot reach the service at {self._http.base_url}: {error}.", "unreachable"
                    ) from error
            else:
                wait = max(wait, retry_after(response.headers))
                if response.status_code not in _RETRY_STATUSES or time.monotonic() + wait >= deadline:
                    raise _service_error(response)
            await self._sleep(wait)

    async def _list(self, schema: type[V], route: str, **query: object) -> list[V]:
        return (await self._get(_List[schema], route, **query)).data  # type: ignore[valid-type]

    async def _get(self, schema: type[V], route: str, **query: object) -> V:
        given = {name: value for name, value in query.items() if value not in (None, "")}
        return await self._fetch(schema, "GET", route, params=given)

    async def _fetch(self, schema: type[V], method: str, route: str, **arguments: Any) -> V:
        """Send a request and parse its response, ignoring the fields that a newer service adds."""
        try:
            return schema.model_validate((await self._request(method, route, **arguments)).json(), extra="ignore")
        except ValueError as error:
            raise ServiceError(f"{self._http.base_url} did not answer as nasa-align does.", "bad_response") from error

    async def _download(self, route: str, path: FilePath) -> None:
        response = await self._request("GET", route, stream=True)
        try:
            if self._blocking:
                with closing(response), atomic_write(Path(path)) as file:
                    file.writelines(response.iter_bytes())
            else:
                async with aclosing(response):
                    with atomic_write(Path(path)) as file:
                        async for chunk in response.aiter_bytes():
                            file.write(chunk)
                        await asyncio.to_thread(os.fsync, file.fileno())  # or `atomic_write` would stall the event loop
        except httpx.TransportError as error:
            raise ServiceError(f"The download of /v1/{route} broke off: {error}.", "unreachable") from error
        except OSError as error:
            raise OptionError(f"Cannot write {path}: {error.strerror}. The service still has /v1/{route}.") from error

    async def _read_file(self, path: FilePath) -> bytes:
        try:
            return Path(path).read_bytes() if self._blocking else await asyncio.to_thread(Path(path).read_bytes)
        except OSError as error:
            raise OptionError(f"Cannot read {path}: {error.strerror}.") from error

    async def _sleep(self, seconds: float) -> None:
        return time.sleep(seconds) if self._blocking else await asyncio.sleep(seconds)


def _alias_route(name: str) -> str:
    return f"aliases/{quote(name, safe='@')}"


def _service_error(response: httpx.Response) -> ServiceError:
    try:
        error = response.json()["error"]
        hint = " The client takes it from NASA_API_KEY." if response.status_code == 401 else ""
        return ServiceError(error["message"] + hint, error["type"], response.status_code)
    except (ValueError, KeyError, TypeError):
        return ServiceError(f"{response.url} answered {response.status_code}.", "bad_response", response.status_code)


class _BlockingOperations(AsyncClient):
    _blocking = True


class _CommandOperations(_BlockingOperations):
    _interface = "command"


def _run(operation: Awaitable[T]) -> T:
    """Return the result of an operation on a blocking connection, which never suspends and so ends in one step."""
    try:
        next(operation.__await__())
    except StopIteration as end:
        return cast(T, end.value)
    raise RuntimeError("An operation of the blocking client waited for an event loop.")


def _sync(method: Callable[Concatenate[AsyncClient, P], Awaitable[T]]) -> Callable[Concatenate["Client", P], T]:
    @wraps(method)
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _run(method(self._operations, *args, **kwargs))

    return call


class Client:
    """A blocking client. `key` defaults to `NASA_API_KEY`. A busy or lost service is retried for `patience` seconds."""

    _kind: type[AsyncClient] = _BlockingOperations

    def __init__(self, url: str, key: str | None = None, *, patience: float = 60) -> None:
        self._operations = self._kind(url, key, patience=patience)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def jobs(self) -> Iterator[Job]:
        """Yield every job, newest first."""
        jobs = self._operations.jobs()
        while job := _run(anext(jobs, None)):
            yield job

    close = _sync(AsyncClient.close)
    decide = _sync(AsyncClient.decide)
    models = _sync(AsyncClient.models)
    feedback = _sync(AsyncClient.feedback)
    reviews = _sync(AsyncClient.reviews)
    drift = _sync(AsyncClient.drift)
    accept_drift = _sync(AsyncClient.accept_drift)
    access = _sync(AsyncClient.access)
    upload = _sync(AsyncClient.upload)
    delta = _sync(AsyncClient.delta)
    import_delta = _sync(AsyncClient.import_delta)
    rename_delta = _sync(AsyncClient.rename_delta)
    download_delta = _sync(AsyncClient.download_delta)
    download_export = _sync(AsyncClient.download_export)
    aliases = _sync(AsyncClient.aliases)
    alias = _sync(AsyncClient.alias)
    alias_history = _sync(AsyncClient.alias_history)
    move_alias = _sync(AsyncClient.move_alias)
    roll_back = _sync(AsyncClient.roll_back)
    submit = _sync(AsyncClient.submit)
    job = _sync(AsyncClient.job)
    rows = _sync(AsyncClient.rows)
    rename_job = _sync(AsyncClient.rename_job)
    wait = _sync(AsyncClient.wait)
    see_through = _sync(AsyncClient.see_through)
    cancel = _sync(AsyncClient.cancel)
    delete = _sync(AsyncClient.delete)


class CommandClient(Client):
    """The client of the `nasa` command, whose messages name options as flags."""

    _kind = _CommandOperations
