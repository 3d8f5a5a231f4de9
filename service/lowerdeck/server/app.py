"""Puts the application together."""

import json

from fastapi import FastAPI
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from lowerdeck.server import playground
from lowerdeck.server.access import Authenticator
from lowerdeck.server.blob_routes import add_blob_routes
from lowerdeck.server.file_blobs import FileBlobs
from lowerdeck.server.guard import SameMachineGuard, is_loopback
from lowerdeck.server.observer import Observer
from lowerdeck.server.openapi import DocumentedApp, documented_problems
from lowerdeck.server.problems import answer_errors_with_problems
from lowerdeck.server.program_routes import RUN, add_program_routes
from lowerdeck.server.routes import VERSION, add_routes
from lowerdeck.server.service import Service
from lowerdeck.server.shortcut import Shortcut
from lowerdeck.server.sqlite_programs import SqlitePrograms
from lowerdeck.server.sqlite_store import SqliteStore
from lowerdeck.settings import Settings
from lowerdeck.workers.backend import Backend
from lowerdeck.workers.blobs import Blobs
from lowerdeck.workers.body_parser import BodyParser
from lowerdeck.workers.pool import Pool


def _create_api(service: Service) -> FastAPI:
    app = DocumentedApp(
        title="Lowerdeck",
        summary="MLIR lowering as a service",
        version=VERSION,
        docs_url=None,
        redoc_url=None,
        responses=documented_problems(403),
        generate_unique_id_function=lambda route: route.name,
    )
    add_routes(app.router, service)
    add_blob_routes(app.router, service)
    add_program_routes(app.router, service)
    app.include_router(playground.router)
    answer_errors_with_problems(app)
    return app


def create_app(service: Service) -> ASGIApp:
    settings = service.settings
    # A request passes through these from the last to the first.
    app: ASGIApp = Authenticator(Shortcut(_create_api(service), "/v1/compile", RUN), settings)
    if settings.cors_origins:
        app = CORSMiddleware(
            app,
            allow_origins=settings.cors_origins,
            allow_methods=["GET", "HEAD", "POST", "DELETE"],
            allow_headers=["Authorization", "Content-Type", "Idempotency-Key", "X-Request-ID"],
            expose_headers=["Location", "Retry-After", "X-Request-ID"],
        )
    if is_loopback(settings.host) or settings.allowed_hosts:
        app = SameMachineGuard(app, settings.allowed_hosts, settings.cors_origins)
    return Observer(app, service.metrics, settings.access_log)


def openapi_json() -> str:
    settings = Settings()
    store = SqliteStore(settings)
    blobs = Blobs(FileBlobs(store, settings.data_dir), settings)
    backend = Backend(Pool.for_settings(settings), store, blobs, SqlitePrograms(store))
    return json.dumps(_create_api(Service(settings, backend, BodyParser(settings.limits))).openapi(), indent=2)
