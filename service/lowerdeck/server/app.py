"""Puts the application together."""

import json

from fastapi import FastAPI
from starlette.middleware.cors import CORSMiddleware

from lowerdeck.server import playground
from lowerdeck.server.access import Authenticator
from lowerdeck.server.guard import SameMachineGuard, is_loopback
from lowerdeck.server.observer import Observer
from lowerdeck.server.openapi import DocumentedApp, documented_problems
from lowerdeck.server.problems import answer_errors_with_problems
from lowerdeck.server.routes import VERSION, add_routes
from lowerdeck.server.service import Service
from lowerdeck.server.sqlite_store import SqliteStore
from lowerdeck.settings import Settings
from lowerdeck.workers.backend import Backend
from lowerdeck.workers.body_parser import BodyParser
from lowerdeck.workers.pool import Pool


def create_app(service: Service) -> FastAPI:
    settings = service.settings
    app = DocumentedApp(
        title="Lowerdeck",
        summary="MLIR lowering as a service",
        version=VERSION,
        redoc_url=None,
        responses=documented_problems(403),
        generate_unique_id_function=lambda route: route.name,
    )
    add_routes(app.router, service)
    app.include_router(playground.router)
    answer_errors_with_problems(app)
    # A request passes through these from the last to the first.
    app.add_middleware(Authenticator, settings)
    if settings.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.cors_origins,
            allow_methods=["GET", "POST", "DELETE"],
            allow_headers=["Authorization", "Content-Type", "Idempotency-Key", "X-Request-ID"],
            expose_headers=["Location", "Retry-After", "X-Request-ID"],
        )
    if is_loopback(settings.host) or settings.allowed_hosts:
        app.add_middleware(SameMachineGuard, settings.allowed_hosts, settings.cors_origins)
    app.add_middleware(Observer, service.metrics, settings.access_log)
    return app


def openapi_json() -> str:
    settings = Settings()
    backend = Backend(Pool.for_settings(settings), SqliteStore(settings))
    return json.dumps(create_app(Service(settings, backend, BodyParser(settings.limits))).openapi(), indent=2)
