"""Where the tests' jobs run: in workers like a server's, started here, or on a server."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass

from lowerdeck.settings import Settings
from lowerdeck.workers.intake import Refusal
from lowerdeck.workers.pool import Pool
from lowerdeck_api import CompileRequest, CompileResponse, Problem

OUTPUT_BYTES = 32 * 2**20
CONSTANT_ELEMENTS = 2**26
RETRIES = 8  # a suite is likely to hit a rate limit, and should wait it out


@dataclass(frozen=True)
class Backend:
    compile: Callable[[CompileRequest], Awaitable[CompileResponse]]
    """Raises `Refusal` or `LowerdeckError` where there is no response."""
    dialects: Collection[str]
    workers: int


@asynccontextmanager
async def local(settings: Settings, workers: int, longest_s: float) -> AsyncIterator[Backend]:
    """lit limits neither time nor output, so a limit that is not set is generous. `longest_s` is a test's timeout."""
    generous = {"run_s": settings.max_run_s, "output_bytes": OUTPUT_BYTES, "constant_elements": CONSTANT_ELEMENTS}
    changes = {name: value for name, value in generous.items() if name not in settings.model_fields_set}
    changes |= {name: max(getattr(settings, name), longest_s) for name in ("compile_s", "max_run_s")}
    async with Pool.for_settings(settings.model_copy(update={"workers": workers, **changes})) as pool:

        async def compile(request: CompileRequest) -> CompileResponse:
            reply = await pool.submit(request.model_dump_json(exclude_unset=True).encode())
            if reply.status != 200:
                raise Refusal(reply.status, Problem.model_validate_json(reply.body).detail)
            return CompileResponse.model_validate_json(reply.body)

        yield Backend(compile, {dialect.name for dialect in pool.profile.catalog.dialects}, workers)


@asynccontextmanager
async def remote(url: str) -> AsyncIterator[Backend]:
    from lowerdeck_api import AsyncClient

    async with AsyncClient(url) as deck:  # with few retries, so that a wrong URL is soon reported
        info, dialects = await deck.info(), await deck.dialects()
    async with AsyncClient(url, timeout=None, retries=RETRIES) as deck:
        yield Backend(deck.compile, {dialect.name for dialect in dialects}, max(info.workers, 1))
