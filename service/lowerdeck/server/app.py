"""Puts the application together."""

import json

from fastapi import FastAPI

from lowerdeck.server import playground
from lowerdeck.server.guard import SameMachineGuard, is_loopback
from lowerdeck.server.openapi import DocumentedApp, documented_problems
from lowerdeck.server.problems import answer_errors_with_problems
from lowerdeck.server.routes import VERSION, add_routes
from lowerdeck.settings import Settings
from lowerdeck.workers.pool import Pool
from lowerdeck.workers.protocol import WorkerConfig


def create_pool(settings: Settings, engine: str | None = None) -> Pool:
    """`engine` is the import path of a class to stand in for the compiler."""
    config = WorkerConfig(
        limits=settings.limits, recycle_bytes=settings.recycle_bytes, unsafe_no_sandbox=settings.unsafe_no_sandbox
    )
    config.engine = engine or config.engine
    return Pool(config, settings.workers, settings.grace_s)


def create_app(settings: Settings, pool: Pool) -> FastAPI:
    app = DocumentedApp(
        title="Lowerdeck",
        summary="MLIR lowering as a service",
        version=VERSION,
        redoc_url=None,
        responses=documented_problems(403),
        generate_unique_id_function=lambda route: route.name,
    )
    add_routes(app.router, pool, settings.limits)
    app.include_router(playground.router)
    answer_errors_with_problems(app)
    if is_loopback(settings.host) or settings.allowed_hosts:
        app.add_middleware(SameMachineGuard, settings.allowed_hosts)
    return app


def openapi_json() -> str:
    settings = Settings()
    return json.dumps(create_app(settings, create_pool(settings)).openapi(), indent=2)
