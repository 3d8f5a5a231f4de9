"""Asynchronous jobs. A job is a stored request, which the server that owns it answers like any other."""

import asyncio
import contextvars
import logging
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar
from weakref import WeakValueDictionary

from lowerdeck.server.access import may_see
from lowerdeck.server.admission import Admission, Slot
from lowerdeck.server.cache import Cache
from lowerdeck.server.problems import as_response
from lowerdeck.workers.backend import UNFINISHED, Claim, IdempotencyKey, Store, StoredJob, StoreFull
from lowerdeck.workers.blobs import Blobs
from lowerdeck.workers.intake import Refusal, Unavailable, invalid_fields
from lowerdeck.workers.logs import request_id
from lowerdeck.workers.protocol import Reply, failed_job
from lowerdeck_api import FieldError, Problem, Status
from lowerdeck_api.errors import NO_DEVICE

log = logging.getLogger(__name__)
T = TypeVar("T")

POLL_S = 1  # between polls of the store, and between retries of a failed step
ID_BYTES = 16


class Jobs:
    def __init__(self, store: Store, cache: Cache, admission: Admission, blobs: Blobs) -> None:
        self._blobs = blobs
        blobs.holders["job"] = self._is_unfinished
        self._store = store
        self._cache = cache
        self._admission = admission
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._started: set[str] = set()
        self._endings: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()  # kept alive by their waiters
        self._draining = False

    async def submit(
        self, caller: str, body: bytes, key: IdempotencyKey | None, blob_ids: list[str]
    ) -> tuple[str, StoredJob]:
        job_id = secrets.token_hex(ID_BYTES)
        await self._blobs.pin(caller, blob_ids, f"job.{job_id}")
        earlier = await self._store.add_job(job_id, caller, body, key)
        if key is not None and earlier is not None:
            return await self._replay(earlier, key)
        return job_id, StoredJob(caller, "queued")

    async def _is_unfinished(self, job_id: str) -> bool | None:
        job = await self._store.read_job(job_id)
        return job and job.state in UNFINISHED

    async def find(self, key: IdempotencyKey) -> tuple[str, StoredJob] | None:
        """The job that was submitted with this key, if any."""
        claim = await self._store.read_claim(key)
        return claim and await self._replay(claim, key)

    async def _replay(self, claim: Claim, key: IdempotencyKey) -> tuple[str, StoredJob]:
        if claim.body_digest != key.body_digest:
            message = "it was already used with a different body; resend the same bytes, or use a new key for a new job"
            raise invalid_fields([FieldError(path="Idempotency-Key", message=message)])
        if (job := await self._store.read_job(claim.job_id)) is None:
            raise Unavailable("the job with this Idempotency-Key has just expired; a retry makes a new one", 1)
        return claim.job_id, job

    async def read(self, job_id: str, caller: str, wait_s: float = 0) -> StoredJob:
        """The job once it has ended, or as it is after `wait_s`."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + wait_s
        while True:
            ending = self._endings.setdefault(job_id, asyncio.Event())
            job = await self._store.read_job(job_id)
            if job is None or not may_see(caller, job.caller):
                raise no_such_job()
            if job.state not in UNFINISHED or loop.time() >= deadline or self._draining:
                return job
            with suppress(TimeoutError):
                await asyncio.wait_for(ending.wait(), min(POLL_S, deadline - loop.time()))

    async def cancel(self, job_id: str, caller: str) -> StoredJob:
        job = await self.read(job_id, caller)
        if job.state not in UNFINISHED:
            return job
        await self._store.advance_job(job_id, "cancelled")
        self.job_ended(job_id)
        return await self.read(job_id, caller)

    def run_job(self, job_id: str, caller: str, body: bytes) -> None:
        if job_id in self._tasks or self._draining:
            return
        slot = Slot(self._admission, caller, len(body))
        task = self._tasks[job_id] = asyncio.create_task(self._run(job_id, caller, body), context=contextvars.Context())

        def forget(_: object) -> None:
            slot.release()
            del self._tasks[job_id]
            self._started.discard(job_id)

        task.add_done_callback(forget)

    def job_ended(self, job_id: str) -> None:
        if ending := self._endings.pop(job_id, None):
            ending.set()
        if task := self._tasks.get(job_id):
            task.cancel()

    async def drain(self, grace_s: float) -> None:
        """Let the running jobs finish if they can. The rest stay in the store, for the next server."""
        self._draining = True
        for job_id in self._tasks.keys() - self._started:
            self._tasks[job_id].cancel()
        if self._tasks:
            _, late = await asyncio.wait(self._tasks.values(), timeout=grace_s)
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)

    async def _run(self, job_id: str, caller: str, body: bytes) -> None:
        request_id.set(job_id)
        started = asyncio.Event()
        follower = asyncio.create_task(self._follow(job_id, started))
        try:
            reply = await _retrying(lambda: self._answer(body, caller, started))
        finally:
            follower.cancel()
        self._started.add(job_id)
        await _retrying(lambda: self._finish(job_id, reply))
        self.job_ended(job_id)

    async def _answer(self, body: bytes, caller: str, started: asyncio.Event) -> Reply:
        try:
            reply = await self._cache.answer(body, caller, started.set)
            if reply.status == 503 and (problem := Problem.model_validate_json(reply.body)).type != NO_DEVICE:
                raise Refusal.of(problem)  # a worker could not reach a blob
            return as_response(reply)
        except Unavailable:
            raise
        except Refusal as refusal:
            return as_response(refusal)
        except Exception:
            log.exception("a job met a bug")
            cause = "this is a bug in Lowerdeck; the server's log has the details"
            return failed_job(Status.INTERNAL_ERROR, "internal_error", cause)

    async def _follow(self, job_id: str, started: asyncio.Event) -> None:
        """Record that the job runs, and stop it if it is ended elsewhere."""
        await started.wait()
        self._started.add(job_id)
        going = await _retrying(lambda: self._store.advance_job(job_id, "running"))
        while going:
            await asyncio.sleep(POLL_S)
            job = await _retrying(lambda: self._store.read_job(job_id))
            going = job is not None and job.state in UNFINISHED
        self.job_ended(job_id)

    async def _finish(self, job_id: str, reply: Reply) -> None:
        try:
            await self._store.advance_job(job_id, "done", reply.body)
        except StoreFull as full:
            failure = failed_job(Status.LIMIT_EXCEEDED, "store_full", f"the response could not be kept: {full}")
            await self._store.advance_job(job_id, "done", failure.body)


def no_such_job() -> Refusal:
    return Refusal(404, "no such job: the id is wrong, the result has expired, or the job is another key's")


async def _retrying(step: Callable[[], Awaitable[T]]) -> T:
    while True:
        with suppress(Unavailable):
            return await step()
        await asyncio.sleep(POLL_S)
