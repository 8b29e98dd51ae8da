"""The FastAPI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI

import nasa
from service.api import aliases, datasets, decisions, deltas, health, jobs, page
from service.api.access import Access, Keys, scopes_for
from service.api.context import Parts
from service.api.errors import ErrorBody, documented, handle_errors
from service.api.limits import BodyLimit
from service.api.tracing import Tracing


class _Application(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Add what the middleware does, of which FastAPI knows nothing: keys, and errors that are always JSON."""
        spec = super().openapi()
        body = ErrorBody.model_json_schema(ref_template="#/components/schemas/{model}")
        spec["components"]["schemas"] |= {**body.pop("$defs"), "ErrorBody": body}
        spec["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        for path, operations in spec["paths"].items():
            for method, operation in operations.items():
                if scopes := scopes_for(method.upper(), path):
                    operation["security"] = [{"key": [scope]} for scope in scopes]
        return spec


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    yield
    if forwarder := app.state.parts.forwarder:
        await forwarder.close()


def routes() -> FastAPI:
    """The application without its state, which is enough to make the OpenAPI spec."""
    app = _Application(
        title="nasa-align",
        version=nasa.__version__,
        summary="Find and remove yes/no bias in language models, and serve their decisions.",
        generate_unique_id_function=lambda route: route.name,
        lifespan=_lifespan,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )
    for module in (decisions, datasets, jobs, deltas, aliases):
        app.include_router(module.router, responses=documented(401, 403, 422, 503))
    app.include_router(health.router)
    app.include_router(page.router)
    handle_errors(app)
    return app


def create_app(parts: Parts, keys: Keys) -> FastAPI:
    """A request meets the middleware in the reverse of this order."""
    app, settings = routes(), parts.store.settings
    app.state.parts = parts
    app.add_middleware(BodyLimit, settings=settings)
    app.add_middleware(Access, keys=keys, open_access=settings.allow_open_access)
    app.add_middleware(Tracing, metrics=parts.metrics)
    return app
