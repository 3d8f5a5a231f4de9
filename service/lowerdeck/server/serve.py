"""Runs the server until it is told to stop."""

import asyncio
import logging
import os
import signal
import socket
from contextlib import AsyncExitStack

import uvicorn
import uvloop

from lowerdeck.server.app import create_app
from lowerdeck.server.file_blobs import FileBlobs
from lowerdeck.server.guard import is_loopback
from lowerdeck.server.proxies import behind_proxies
from lowerdeck.server.service import Service
from lowerdeck.server.sqlite_programs import SqlitePrograms
from lowerdeck.server.sqlite_store import SqliteStore
from lowerdeck.settings import Settings
from lowerdeck.workers.backend import Backend
from lowerdeck.workers.blobs import Blobs
from lowerdeck.workers.body_parser import BodyParser
from lowerdeck.workers.logs import start_logging
from lowerdeck.workers.pool import Pool
from lowerdeck.workers.protocol import DEFAULT_ENGINE
from lowerdeck.workers.resources import hide_memory, keep_freed_memory
from lowerdeck.workers.worker import StartError

log = logging.getLogger(__name__)

# Longer than clients and proxies keep an idle connection, so that they are the ones to close it.
KEEP_ALIVE_S = 75


class _Server(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        settings = service.settings
        config = uvicorn.Config(
            behind_proxies(create_app(service), settings.trusted_proxies),
            http="httptools",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_S,
            timeout_graceful_shutdown=int(settings.grace_s) + 2,
        )
        super().__init__(config)
        self._service = service

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        self._background = asyncio.create_task(self._service.run_in_background())
        await super().startup(sockets)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Let running work finish for a while; then stop it, so that its clients get a 503 and not silence."""
        service, settings = self._service, self._service.settings
        service.draining = True
        await asyncio.sleep(settings.drain_delay_s)
        self._background.cancel()
        requests = asyncio.create_task(super().shutdown(sockets))
        await asyncio.gather(service.jobs.drain(settings.grace_s), asyncio.wait([requests], timeout=settings.grace_s))
        await service.workers.close()
        await requests


def serve(settings: Settings, engine: str = DEFAULT_ENGINE) -> None:
    """Raises StartError if the settings are unsafe, the address cannot be had, or the backend does not come up."""
    _check_exposure(settings)
    if settings.has_secrets:
        hide_memory()
    keep_freed_memory()
    start_logging(settings.log_format)
    with _listen(settings.host, settings.port) as listener:
        uvloop.run(_serve(settings, engine, listener))


def _check_exposure(settings: Settings) -> None:
    if settings.public and settings.unsafe_no_sandbox:
        raise StartError("--public with --unsafe-no-sandbox would let anyone run native code as this user")
    if settings.api_keys or settings.public:
        return
    if not is_loopback(settings.host):
        raise StartError(
            f"listening on {settings.host} would let whoever reaches the port run programs; "
            "set LOWERDECK_API_KEYS=NAME:SECRET, or pass --public for a playground that is open to all"
        )
    if "*" in settings.cors_origins:
        raise StartError("LOWERDECK_CORS_ORIGINS=* would let any web page run programs; name the origins, or set keys")


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise StartError(f"cannot listen on {host} port {port}: {reason}; choose another --host or --port") from None


async def _open_backend(settings: Settings, engine: str, parser: BodyParser, stack: AsyncExitStack) -> Backend:
    if settings.nats_url is not None:
        from lowerdeck.fleet.blobs import NatsBlobs
        from lowerdeck.fleet.broker import Broker
        from lowerdeck.fleet.dispatcher import Dispatcher
        from lowerdeck.fleet.programs import NatsPrograms
        from lowerdeck.fleet.store import NatsStore
        from lowerdeck.fleet.usage import UsageGossip

        broker = await stack.enter_async_context(Broker(settings))
        shared_store = NatsStore(broker, settings)
        await shared_store.open()
        objects = NatsBlobs(broker, settings)
        await objects.open()
        dispatcher = await stack.enter_async_context(Dispatcher(broker, parser))
        programs = NatsPrograms(broker)
        await programs.open()
        return Backend(dispatcher, shared_store, Blobs(objects, settings), programs, UsageGossip(broker))
    store = await stack.enter_async_context(SqliteStore(settings))
    pool = await stack.enter_async_context(Pool.for_settings(settings, engine))
    pool.log_warnings()
    pool.blobs = Blobs(FileBlobs(store, settings.data_dir), settings)
    return Backend(pool, store, pool.blobs, SqlitePrograms(store))


async def _serve(settings: Settings, engine: str, listener: socket.socket) -> None:
    async with AsyncExitStack() as stack:
        parser = BodyParser(settings.limits)
        stack.push_async_callback(parser.close)
        service = Service(settings, await _open_backend(settings, engine, parser, stack), parser)
        server = _Server(service)
        for number in (signal.SIGINT, signal.SIGTERM):
            # Uvicorn catches these only while it serves, and raises them again afterwards.
            signal.signal(number, server.handle_exit)
        host, port = listener.getsockname()[:2]
        log.info(
            "serving on http://%s:%d (workers: %d)", f"[{host}]" if ":" in host else host, port, service.workers.size
        )
        await server.serve([listener])
