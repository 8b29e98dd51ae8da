"""Turning every failure into the JSON body `{"error": {"type", "message", "param"}}`."""

import json
import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, NoReturn

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import JsonValue
from sqlalchemy.exc import OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from starlette.exceptions import HTTPException

from nasa.core.errors import EndpointError, InvalidRequestError, NasaError, error_type
from nasa.core.files import cause_of
from nasa.core.values import FrozenModel, omitted
from nasa.schemas.jobs import JOB_TYPES
from service.compat.system_one import error_detail
from service.errors import AuthenticationError, ServerError, UnavailableError
from worker.errors import ConflictError, ForbiddenError, NotFoundError, OverloadedError, StoreError, TooLargeError

_log = logging.getLogger(__name__)
_STATUSES: dict[type[NasaError], int] = {
    AuthenticationError: 401,
    ForbiddenError: 403,
    NotFoundError: 404,
    ConflictError: 409,
    TooLargeError: 413,
    OverloadedError: 429,
    ServerError: 500,
    EndpointError: 502,
    UnavailableError: 503,
    StoreError: 503,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}
_MAX_PROBLEMS = 5


class ErrorDetail(FrozenModel):
    type: str
    message: str
    param: str | None
    """The field at fault, where there is one."""


class ErrorBody(FrozenModel):
    error: ErrorDetail
    detail: JsonValue = omitted(None)
    """The same error in TypeSafe's shape, only on POST /v1/systemone."""


def error_docs(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {
        status: {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/ErrorBody"}}}}
        for status in statuses
    }


def error_response(error: Exception, path: str) -> Response:
    """Return the response to any exception on a route. One that is the service's fault is logged too."""
    bug = None
    if isinstance(error, MemoryError):
        error = UnavailableError("The service is out of memory. Try again in a moment.")
    elif isinstance(error, (OperationalError, PoolTimeoutError, OSError)):
        _log.error("The store failed", extra={"cause": str(getattr(error, "orig", error))})
        cause = cause_of(error) if isinstance(error, OSError) else "its database is down, busy or full"
        error = UnavailableError(f"The service cannot use its store: {cause}.")
    elif not isinstance(error, NasaError):
        bug = error
        error = ServerError("The service failed on this request. Its log has the details.")

    kind = error_type(error)
    message = str(error)
    param = getattr(error, "param", None)
    status = next((status for cls, status in _STATUSES.items() if isinstance(error, cls)), 422)
    if status == 502 and error.retryable:
        status = 503
    if status in (500, 502):  # an endpoint's reply may quote the prompt, so only the caller is told of it
        _log.error("The request failed", exc_info=bug, extra={"cause": kind if status == 502 else message})
    more = {"detail": error_detail(status, kind, message, param)} if path == "/v1/systemone" else {}
    return Response(error_json(kind, message, param, **more), status, _HEADERS.get(status), "application/json")


async def on_invalid_request(_: Request, error: RequestValidationError) -> NoReturn:
    problems = [_explain(problem) for problem in error.errors()[:_MAX_PROBLEMS]]
    message = "; ".join(f"{param}: {cause}" if param else cause for param, cause in problems)
    raise InvalidRequestError(f"{message}.", problems[0][0])


async def on_http_error(request: Request, error: HTTPException) -> Response:
    if isinstance(error.__cause__, (NasaError, MemoryError, OSError)):  # raised while a body was read or spooled
        return error_response(error.__cause__, request.scope["path"])
    if error.status_code == 400:
        raise InvalidRequestError(f"The request's body cannot be read: {error.detail}")
    kind = f"{HTTPStatus(error.status_code).name.lower()}_error"
    message = f"{error.detail}: {request.method} {request.url.path}. /openapi.json lists the routes."
    return Response(error_json(kind, message), error.status_code, error.headers, "application/json")


def error_json(kind: str, message: str, param: str | None = None, **more: object) -> str:
    return json.dumps({"error": {"type": kind, "message": message, "param": param}, **more})


def _explain(problem: Mapping[str, Any]) -> tuple[str | None, str]:
    if problem["type"] == "json_invalid":
        return None, f"The body is not valid JSON ({problem['ctx']['error']}, at character {problem['loc'][1]})"
    if (problem["type"], problem["loc"]) == ("missing", ("body", "file")):
        return "file", "Send it as a multipart form's field, as `curl -F file=@FILE` does"
    if isinstance(problem.get("input"), bytes):
        return None, "Send the body as JSON, with the header Content-Type: application/json"

    # Pydantic adds the union member that it tried to the path. Callers know only the fields.
    _, *path = problem["loc"]
    match path:
        case [job_type, *_] if job_type in JOB_TYPES:
            del path[0]
        case ["questions", _place, _question_type, _field, *_]:
            del path[2]
    path = [part for part in path if isinstance(part, int) or part.replace("-", "_").isidentifier()]
    param = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")
    return param or None, problem["msg"].removeprefix("Value error, ")
