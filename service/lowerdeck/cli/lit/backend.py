"""Where the tests' jobs run: in workers like a server's, started here, or on a server."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass

from lowerdeck.settings import Settings
from lowerdeck.workers.pool import Pool
from lowerdeck.workers.protocol import WorkerConfig
from lowerdeck_api import ApiError, CompileRequest, CompileResponse, Problem

RETRIES = 8  # a suite is likely to meet a rate limit, and should wait it out


@dataclass(frozen=True)
class Backend:
    compile: Callable[[CompileRequest], Awaitable[CompileResponse]]
    """Raises `LowerdeckError` where there is no response."""
    dialects: Collection[str]
    workers: int


@asynccontextmanager
async def local(settings: Settings, workers: int) -> AsyncIterator[Backend]:
    config = WorkerConfig(
        limits=settings.limits, recycle_bytes=settings.recycle_bytes, unsafe_no_sandbox=settings.unsafe_no_sandbox
    )
    async with Pool(config, workers, settings.grace_s) as pool:

        async def compile(request: CompileRequest) -> CompileResponse:
            reply = await pool.submit([request.model_dump_json(exclude_unset=True).encode()])
            if reply.status != 200:
                raise ApiError(Problem.model_validate_json(reply.body))
            return CompileResponse.model_validate_json(reply.body)

        yield Backend(compile, {dialect.name for dialect in pool.catalog.dialects}, workers)


@asynccontextmanager
async def remote(url: str) -> AsyncIterator[Backend]:
    from lowerdeck_api import AsyncClient

    async with AsyncClient(url) as deck:  # with few retries, so that a wrong URL is soon reported
        info, dialects = await deck.info(), await deck.dialects()
    async with AsyncClient(url, timeout=None, retries=RETRIES) as deck:
        yield Backend(deck.compile, {dialect.name for dialect in dialects}, max(info.workers, 1))
