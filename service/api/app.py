"""The FastAPI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

import nasa
from service.api import access, aliases, datasets, decisions, deltas, health, jobs, page, templates, traffic
from service.api.access import scopes_for
from service.api.context import AppState
from service.api.errors import error_docs, on_http_error, on_invalid_request
from service.api.keys import ApiKeys
from service.api.middleware import RequestMiddleware


class _Application(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Return the spec with what FastAPI cannot infer from the middleware: a route's keys, and its body's limit."""
        spec = super().openapi()
        spec["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        for path, operations in spec["paths"].items():
            for method, operation in operations.items():
                if scopes := scopes_for(method.upper(), path):
                    operation["security"] = [{"key": [scope]} for scope in scopes]
                if "requestBody" in operation:
                    operation["responses"]["413"] = operation["responses"]["422"] | {
                        "description": "Request Entity Too Large"
                    }
        return spec


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    yield
    if forwarder := app.state.service.forwarder:
        await forwarder.close()


def routes() -> FastAPI:
    """Return the application without its state or middleware, which is enough to make the OpenAPI spec."""
    app = _Application(
        title="nasa-align",
        version=nasa.__version__,
        summary="Find and remove yes/no bias in language models, and serve their decisions.",
        generate_unique_id_function=lambda route: route.name,
        lifespan=_lifespan,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers={RequestValidationError: on_invalid_request, HTTPException: on_http_error},
    )
    for module in (decisions, traffic, datasets, jobs, templates, deltas, access, aliases):
        app.include_router(module.router, responses=error_docs(401, 403, 404, 422, 503))
    app.include_router(health.router)
    app.include_router(page.router)
    return app


def create_app(service: AppState, keys: ApiKeys) -> FastAPI:
    app = routes()
    app.state.service = service
    app.add_middleware(RequestMiddleware, service, keys)
    return app
