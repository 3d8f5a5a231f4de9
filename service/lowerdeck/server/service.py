"""The operations behind the routes, written against a `Backend` and free of HTTP."""

import asyncio
import hashlib

from lowerdeck.server.admission import Admission, Slot
from lowerdeck.server.cache import Cache, digest_of
from lowerdeck.server.jobs import Jobs
from lowerdeck.server.metrics import Metrics
from lowerdeck.server.problems import as_response
from lowerdeck.server.programs import Programs
from lowerdeck.settings import Settings
from lowerdeck.workers.backend import Backend, IdempotencyKey, StoredJob
from lowerdeck.workers.body_parser import BodyParser
from lowerdeck.workers.intake import Refusal, Unavailable, blobs_named, check_request
from lowerdeck.workers.protocol import Reply
from lowerdeck_api import Limits

# Workers enforce the other limits, and may be on machines with settings of their own.
SERVER_LIMITS = ("body_bytes", "batch", "snippet_bytes", "blob_bytes")


class Service:
    def __init__(self, settings: Settings, backend: Backend, parser: BodyParser) -> None:
        self.settings = settings
        self.workers, self.store, self.blobs, _, self._peers = backend
        self.draining = False
        self.takes_binary = settings.nats_url is None
        """A fleet does not: its workers may be older, and its messages are small."""
        self._parser = parser
        self.metrics = Metrics()
        self.admission = Admission(settings, has_peers=self._peers is not None)
        self.cache = Cache(self.workers, self.blobs, parser, settings.cache_bytes, self.metrics)
        self.jobs = Jobs(self.store, self.cache, self.admission, self.blobs)
        self.programs = Programs(settings, backend, parser)
        self.metrics.watch("queue_size", "Requests and jobs that wait or run.", lambda: self.admission.count)
        self.metrics.watch("queue_bytes", "The size of their bodies.", lambda: self.admission.bytes)
        self.metrics.watch("cache_bytes", "The size of the cached responses.", lambda: self.cache.size)
        self.metrics.watch("workers", "Jobs that can run at once.", lambda: self.workers.size)

    @property
    def limits(self) -> Limits:
        return self.workers.profile.limits.model_copy(
            update={name: getattr(self.settings, name) for name in SERVER_LIMITS}
        )

    async def run_in_background(self) -> None:
        """Runs until it is cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.store.supply_jobs(self.jobs))
            tasks.create_task(self.blobs.sweep())
            tasks.create_task(self.programs.sweep())
            if self._peers is not None:
                tasks.create_task(self._peers.share_usage(self.admission))

    def check_ready(self) -> None:
        if self.draining:
            raise Unavailable("the server is shutting down")
        self.workers.check_available()

    async def run_binary(self, body: bytes, caller: str) -> Reply:
        """Past the cache, which keeps no run and would hash the arrays."""
        reply = await self.workers.submit(body, caller, lambda: None)
        self.metrics.count_answer("worker", reply.outcome)
        return reply

    async def answer_batch(self, body: bytes, slot: Slot) -> list[bytes]:
        requests = await self._parser.split_batch(body)
        self.admission.charge(slot.caller, max(len(requests) - 1, 0))
        responses = [b""] * len(requests)
        remaining = enumerate(requests)

        async def work_through() -> None:
            for index, request in remaining:
                try:
                    response = as_response(await self.cache.answer(request, slot.caller)).body
                    slot.grow(len(response))  # a few lines of IR can ask for megabytes
                except Refusal as refusal:
                    self.workers.check_available()  # with no workers at all, the client should send it all again
                    response = as_response(refusal).body
                responses[index] = response

        # Enough to keep every worker busy, and few enough that the caller's next request need not wait for them all.
        lanes = [asyncio.create_task(work_through()) for _ in range(min(len(requests), 2 * self.workers.size or 1))]
        try:
            await asyncio.gather(*lanes)
        finally:
            for lane in lanes:
                lane.cancel()
        return responses

    async def submit_job(self, body: bytes, caller: str, given_key: str | None) -> tuple[str, StoredJob]:
        """Validates the request now, as /v1/compile would. A repeat gets its job even if no worker is up."""
        key = None
        if given_key is not None:
            name = hashlib.sha256(f"{caller}\n{given_key}".encode()).hexdigest()
            key = IdempotencyKey(name, (await digest_of(body)).hex())
            if earlier := await self.jobs.find(key):
                return earlier
        request = await self._parser.outline(body)
        self.workers.check_available(request.execute.device if request.execute else "cpu")
        check_request(request, self.limits, self.workers.profile.catalog.sandbox, self.workers.devices)
        return await self.jobs.submit(caller, body, key, blobs_named(request))

    async def add_snippet(self, body: bytes) -> str:
        body = await self._parser.normalize(body)
        snippet_id = hashlib.sha256(body).hexdigest()[:32]
        await self.store.add_snippet(snippet_id, body)
        return snippet_id
