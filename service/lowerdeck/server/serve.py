"""Runs the server until it is told to stop."""

import asyncio
import logging
import os
import signal
import socket

import uvicorn
import uvloop

from lowerdeck.server.app import create_app, create_pool
from lowerdeck.server.guard import is_loopback
from lowerdeck.settings import Settings
from lowerdeck.workers.pool import Pool
from lowerdeck.workers.worker import StartError

log = logging.getLogger(__name__)

# Longer than clients and proxies keep an idle connection, so that they are the ones to close it.
KEEP_ALIVE_S = 75


class _Server(uvicorn.Server):
    def __init__(self, settings: Settings, pool: Pool) -> None:
        config = uvicorn.Config(
            create_app(settings, pool),
            http="httptools",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=settings.access_log,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_S,
            timeout_graceful_shutdown=int(settings.grace_s) + 2,
        )
        super().__init__(config)
        self._pool = pool
        self._grace_s = settings.grace_s

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Let running jobs finish for a while; then stop them, so that their clients get a 503 and not silence."""
        draining = asyncio.create_task(super().shutdown(sockets))
        await asyncio.wait([draining], timeout=self._grace_s)
        await self._pool.close()
        await draining


def serve(settings: Settings, engine: str | None = None) -> None:
    """Raises StartError if the address cannot be had or the workers do not come up."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("uvicorn.error").setLevel(logging.WARNING)
    with _listen(settings.host, settings.port) as listener:
        uvloop.run(_serve(settings, create_pool(settings, engine), listener))


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise StartError(f"cannot listen on {host} port {port}: {reason}; choose another --host or --port") from None


async def _serve(settings: Settings, pool: Pool, listener: socket.socket) -> None:
    server = _Server(settings, pool)
    for number in (signal.SIGINT, signal.SIGTERM):
        # Uvicorn catches these only while it serves, and raises them again afterwards.
        signal.signal(number, server.handle_exit)
    async with pool:
        _announce(settings, pool, listener)
        await server.serve([listener])


def _announce(settings: Settings, pool: Pool, listener: socket.socket) -> None:
    host, port = listener.getsockname()[:2]
    sandbox = pool.catalog.sandbox
    if sandbox.state == "unsafe":
        log.warning("no sandbox: whoever reaches this server can run native code as this user")
    elif sandbox.state == "unavailable":
        log.warning("programs will be lowered but not run: %s", sandbox.problem)
    if not is_loopback(host):
        log.warning("listening beyond loopback: whoever reaches this port can use the server")
    log.info("serving on http://%s:%d (workers: %d)", f"[{host}]" if ":" in host else host, port, pool.size)
