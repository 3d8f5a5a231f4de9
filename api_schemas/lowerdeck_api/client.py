"""The two clients. They only move bytes: `calls` makes the requests, and `connection` sets the rules."""

import asyncio
import os
import time
from collections.abc import Iterable
from contextlib import aclosing, closing
from typing import Self, TypeVar, Unpack, cast

import httpx

from lowerdeck_api import blobs, calls, programs
from lowerdeck_api.bodies import CompileOptions, LoadOptions, RunOptions, Source, Text
from lowerdeck_api.connection import DEFAULT_RETRIES, DEFAULT_TIMEOUT_S, Answer, Connection
from lowerdeck_api.errors import ApiError
from lowerdeck_api.loopback import Loopback
from lowerdeck_api.models import CompileRequest, DialectInfo, Info, Job, PassInfo
from lowerdeck_api.programs import AsyncProgram, Program
from lowerdeck_api.progress import Progress
from lowerdeck_api.results import JobResult, Result
from lowerdeck_api.steps import Call, Operation

T = TypeVar("T")


class Client:
    """A connection to a Lowerdeck server, which threads may share.

    `url` and `api_key` default to `LOWERDECK_URL` and `LOWERDECK_API_KEY`. `timeout` is the seconds allowed for each
    job to queue and compile, on top of the time that its program may run; None waits without end. `retries` counts
    the further attempts after a 429, a 503 or a lost connection. `progress` shows slow steps on standard error; by
    default it does so if that is a terminal.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        api_key: str | None = None,
        timeout: float | None = DEFAULT_TIMEOUT_S,
        retries: int = DEFAULT_RETRIES,
        transport: httpx.BaseTransport | None = None,
        progress: bool | None = None,
    ) -> None:
        self._connection = Connection(url, api_key, timeout, retries, progress)
        local = self._connection.loopback_url if transport is None else None
        self._is_local = local is not None
        self._http = httpx.Client(transport=transport) if local is None else Loopback(local)
        self.url = self._connection.url

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def compile(self, source: Source, **options: Unpack[CompileOptions]) -> Result:
        """Lower MLIR. A failure is returned, not raised: see `Result.ok` and `Result.raise_for_status`."""
        return self._perform(calls.compile(source, options, self._is_local))

    def run(self, ir: Text, **options: Unpack[RunOptions]) -> Result:
        """Lower MLIR and call one of its functions. A failure raises a `JobError`."""
        return self._perform(calls.run(ir, options, self._is_local))

    def load(self, source: object, **options: Unpack[LoadOptions]) -> Program:
        """Compile text, a Path, or an object whose `as_text()` or `str()` is MLIR. A failure raises a `JobError`."""
        return Program(self, *self._perform(programs.load(source, options, self._is_local)))

    def program(self, id: str) -> Program:
        """A program that was loaded earlier."""
        return Program(self, self._perform(programs.find(id)))

    def batch(self, sources: Iterable[Source], **options: Unpack[CompileOptions]) -> list[Result]:
        """One result for each request, in order. The options apply wherever a request does not set its own."""
        return self._perform(calls.batch(sources, options))

    def submit(
        self, source: Source, *, idempotency_key: str | None = None, **options: Unpack[CompileOptions]
    ) -> JobResult:
        """Start a job, and return at once. Retries, and calls with one `idempotency_key`, share one job."""
        return self._perform(calls.submit(source, options, idempotency_key))

    def job(self, job: Job | str, *, wait_s: float = 0) -> JobResult:
        """A job's state, as soon as it ends or after `wait_s`."""
        return self._perform(calls.job(job, wait_s))

    def wait(self, job: Job | str, *, timeout_s: float | None = None) -> Result:
        """A job's result, once it has one. The job goes on if `timeout_s` passes first."""
        return self._perform(calls.wait(job, timeout_s))

    def cancel(self, job: Job | str) -> JobResult:
        """Stop a job that is queued or running. One that has ended is returned as it is."""
        return self._perform(calls.cancel(job))

    def save_snippet(self, source: Source, **options: Unpack[CompileOptions]) -> str:
        """Store a request on the server, and return its id."""
        return self._perform(calls.save_snippet(source, options))

    def snippet(self, id: str) -> CompileRequest:
        """A stored request, which `compile` takes as it is."""
        return self._perform(calls.snippet(id))

    def upload_blob(self, data: bytes | bytearray | memoryview | str | os.PathLike[str]) -> str:
        """Store bytes, text or a file, and return the blob's id. Other methods make the blobs that they need."""
        return self._perform(blobs.upload(data))

    def download_blob(self, id: str) -> bytearray:
        return self._perform(blobs.download(id))

    def delete_blob(self, id: str) -> None:
        self._perform(blobs.delete(id))

    def passes(self) -> list[PassInfo]:
        """The passes that a pipeline may name, with their options."""
        return self._perform(calls.passes())

    def dialects(self) -> list[DialectInfo]:
        """The ops that the input may use."""
        return self._perform(calls.dialects())

    def info(self) -> Info:
        """The server's versions, limits, targets and devices."""
        return self._perform(calls.info())

    def _perform(self, operation: Operation[T]) -> T:
        try:
            step = next(operation)
            while True:
                if not isinstance(step, Call):
                    step()
                    step = next(operation)
                    continue
                try:
                    with self._connection.progress(step) as progress:
                        answer = self._send(step, progress)
                except ApiError as error:
                    step = operation.throw(error)
                else:
                    step = operation.send(answer)
        except StopIteration as finished:
            return cast(T, finished.value)

    def _send(self, call: Call, progress: Progress) -> bytearray:
        attempt = 0
        while True:
            outcome: Answer | httpx.RequestError
            try:
                outcome = self._exchange(call, progress)
                if outcome.is_success:
                    return outcome.body
            except httpx.RequestError as error:
                outcome = error
            time.sleep(self._connection.pause_after(outcome, call, attempt))
            attempt += 1

    def _exchange(self, call: Call, progress: Progress) -> Answer:
        if isinstance(self._http, Loopback):
            return self._http.send(self._connection.outgoing(call, progress))
        with closing(self._http.send(self._connection.request(self._http, call, progress), stream=True)) as response:
            answer = Answer(response.status_code, response.headers, bytearray())
            for chunk in response.iter_bytes():
                answer.body.extend(chunk)
        return answer


class AsyncClient:
    """`Client` for asyncio. Calls may run concurrently."""

    def __init__(
        self,
        url: str | None = None,
        *,
        api_key: str | None = None,
        timeout: float | None = DEFAULT_TIMEOUT_S,
        retries: int = DEFAULT_RETRIES,
        transport: httpx.AsyncBaseTransport | None = None,
        progress: bool | None = None,
    ) -> None:
        self._connection = Connection(url, api_key, timeout, retries, progress)
        self._is_local = transport is None and self._connection.loopback_url is not None
        self._http = httpx.AsyncClient(transport=transport)
        self.url = self._connection.url

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._http.aclose()

    async def compile(self, source: Source, **options: Unpack[CompileOptions]) -> Result:
        """Lower MLIR. A failure is returned, not raised: see `Result.ok` and `Result.raise_for_status`."""
        return await self._perform(calls.compile(source, options, self._is_local))

    async def run(self, ir: Text, **options: Unpack[RunOptions]) -> Result:
        """Lower MLIR and call one of its functions. A failure raises a `JobError`."""
        return await self._perform(calls.run(ir, options, self._is_local))

    async def load(self, source: object, **options: Unpack[LoadOptions]) -> AsyncProgram:
        """Compile text, a Path, or an object whose `as_text()` or `str()` is MLIR. A failure raises a `JobError`."""
        return AsyncProgram(self, *await self._perform(programs.load(source, options, self._is_local)))

    async def program(self, id: str) -> AsyncProgram:
        """A program that was loaded earlier."""
        return AsyncProgram(self, await self._perform(programs.find(id)))

    async def batch(self, sources: Iterable[Source], **options: Unpack[CompileOptions]) -> list[Result]:
        """One result for each request, in order. The options apply wherever a request does not set its own."""
        return await self._perform(calls.batch(sources, options))

    async def submit(
        self, source: Source, *, idempotency_key: str | None = None, **options: Unpack[CompileOptions]
    ) -> JobResult:
        """Start a job, and return at once. Retries, and calls with one `idempotency_key`, share one job."""
        return await self._perform(calls.submit(source, options, idempotency_key))

    async def job(self, job: Job | str, *, wait_s: float = 0) -> JobResult:
        """A job's state, as soon as it ends or after `wait_s`."""
        return await self._perform(calls.job(job, wait_s))

    async def wait(self, job: Job | str, *, timeout_s: float | None = None) -> Result:
        """A job's result, once it has one. The job goes on if `timeout_s` passes first."""
        return await self._perform(calls.wait(job, timeout_s))

    async def cancel(self, job: Job | str) -> JobResult:
        """Stop a job that is queued or running. One that has ended is returned as it is."""
        return await self._perform(calls.cancel(job))

    async def save_snippet(self, source: Source, **options: Unpack[CompileOptions]) -> str:
        """Store a request on the server, and return its id."""
        return await self._perform(calls.save_snippet(source, options))

    async def snippet(self, id: str) -> CompileRequest:
        """A stored request, which `compile` takes as it is."""
        return await self._perform(calls.snippet(id))

    async def upload_blob(self, data: bytes | bytearray | memoryview | str | os.PathLike[str]) -> str:
        """Store bytes, text or a file, and return the blob's id. Other methods make the blobs that they need."""
        return await self._perform(blobs.upload(data))

    async def download_blob(self, id: str) -> bytearray:
        return await self._perform(blobs.download(id))

    async def delete_blob(self, id: str) -> None:
        await self._perform(blobs.delete(id))

    async def passes(self) -> list[PassInfo]:
        """The passes that a pipeline may name, with their options."""
        return await self._perform(calls.passes())

    async def dialects(self) -> list[DialectInfo]:
        """The ops that the input may use."""
        return await self._perform(calls.dialects())

    async def info(self) -> Info:
        """The server's versions, limits, targets and devices."""
        return await self._perform(calls.info())

    async def _perform(self, operation: Operation[T]) -> T:
        try:
            step = next(operation)
            while True:
                if not isinstance(step, Call):
                    await asyncio.to_thread(step)
                    step = next(operation)
                    continue
                try:
                    with self._connection.progress(step) as progress:
                        answer = await self._send(step, progress)
                except ApiError as error:
                    step = operation.throw(error)
                else:
                    step = operation.send(answer)
        except StopIteration as finished:
            return cast(T, finished.value)

    async def _send(self, call: Call, progress: Progress) -> bytearray:
        attempt = 0
        while True:
            outcome: Answer | httpx.RequestError
            try:
                request = self._connection.request(self._http, call, progress)
                async with aclosing(await self._http.send(request, stream=True)) as response:
                    outcome = Answer(response.status_code, response.headers, bytearray())
                    async for chunk in response.aiter_bytes():
                        outcome.body.extend(chunk)
                if response.is_success:
                    return outcome.body
            except httpx.RequestError as error:
                outcome = error
            await asyncio.sleep(self._connection.pause_after(outcome, call, attempt))
            attempt += 1
