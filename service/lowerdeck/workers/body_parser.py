"""Parses request bodies for a server, without blocking its event loop or waiting behind a compile."""

import asyncio

from lowerdeck.workers import parse_steps
from lowerdeck.workers.intake import Refusal, Unavailable, parse_request
from lowerdeck.workers.protocol import WorkerConfig
from lowerdeck.workers.worker import StartError, Worker
from lowerdeck_api import CompileRequest, Limits, Problem, ProgramRequest

# A body up to this size takes a few milliseconds at worst. A thread would not help with more: parsers hold the GIL.
SMALL_BYTES = 2**17
RECYCLE_BYTES = 2**26


class BodyParser:
    """Small bodies are parsed inline. Large ones go to a dedicated process, started on first use."""

    def __init__(self, limits: Limits) -> None:
        self._config = WorkerConfig(limits=limits, recycle_bytes=RECYCLE_BYTES, engine=None)
        self._worker: Worker | None = None
        self._lock = asyncio.Lock()

    async def outline(self, body: bytes) -> CompileRequest:
        """The validated request. A large one comes back without its text, pipeline, outputs and inline values."""
        return parse_request(body if len(body) <= SMALL_BYTES else await self._run(parse_steps.outline, body))

    async def outline_program(self, body: bytes) -> ProgramRequest:
        """The validated request's blob, device and checks."""
        return ProgramRequest.model_validate_json(await self._run(parse_steps.outline_program, body))

    async def normalize(self, body: bytes) -> bytes:
        return await self._run(parse_steps.normalize, body)

    async def split_batch(self, body: bytes) -> list[bytes]:
        return (await self._run(parse_steps.split_batch, body)).splitlines()

    async def close(self) -> None:
        if self._worker is not None:
            self._worker.kill()
            await asyncio.wait([self._worker.gone])

    async def _run(self, step: parse_steps.Step, body: bytes) -> bytes:
        if len(body) <= SMALL_BYTES:
            return step(body, self._config.limits)
        async with self._lock:
            try:
                worker = await self._healthy_worker()
                reply = await worker.run(bytes([parse_steps.STEPS.index(step)]), body)
            except BaseException:
                await self.close()
                raise
        if worker.gone.done():
            limits = "the limits allow (LOWERDECK_COMPILE_S, LOWERDECK_MEMORY_BYTES)"
            raise Refusal(413, f"reading the body needs more time or memory than {limits}; send less at once")
        if reply.status != 200:
            raise Refusal.of(Problem.model_validate_json(reply.body))
        return reply.body

    async def _healthy_worker(self) -> Worker:
        if self._worker is None or self._worker.needs_successor.is_set():
            await self.close()
            try:
                self._worker = Worker(self._config, grace_s=0)
                await self._worker.ready()
            except (StartError, OSError) as error:
                raise Unavailable("no process can be started to read a body this large") from error
        return self._worker
