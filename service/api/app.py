"""The FastAPI application."""

from fastapi import FastAPI

import nasa
from service.api import datasets, decisions, deltas, health, jobs
from service.api.context import Parts
from service.api.errors import documented, handle_errors
from service.api.limits import BodyLimit


def routes() -> FastAPI:
    """The application without its state, which is enough to make the OpenAPI spec."""
    app = FastAPI(
        title="nasa-align",
        version=nasa.__version__,
        summary="Find and remove yes/no bias in language models, and serve their decisions.",
        generate_unique_id_function=lambda route: route.name,
        docs_url=None,
        redoc_url=None,
    )
    for module in (decisions, datasets, jobs, deltas):
        app.include_router(module.router, responses=documented(422, 503))
    app.include_router(health.router)
    handle_errors(app)
    return app


def create_app(parts: Parts) -> FastAPI:
    app = routes()
    app.state.parts = parts
    app.add_middleware(BodyLimit, settings=parts.store.settings)
    return app
