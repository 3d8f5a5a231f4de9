"""Jobs and snippets in JetStream, shared by all the API servers.

An unfinished job has a ticket, which holds its request under a subject that names the server that has it. When a
server no longer answers, another moves its tickets to a subject of its own.

A job with an idempotency key is stored first and claims the key last, by compare-and-set, so a claim always names a
whole job. It runs only once it holds the claim. Its ticket carries the key, so that whoever takes over from a server
that died in between completes the claim or drops the job.
"""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple, Self, cast

from nats.aio.msg import Msg
from nats.errors import NoRespondersError
from nats.js.errors import KeyWrongLastSequenceError, NotFoundError

from lowerdeck.fleet.broker import FAILURES, NAME, SUBJECT, Broker, BrokerFull, Bucket, reaching_nats
from lowerdeck.fleet.streams import NANOSECONDS
from lowerdeck.settings import Settings
from lowerdeck.workers.backend import UNFINISHED, Claim, IdempotencyKey, State, StoredJob, StoreFull, StoreListener
from lowerdeck.workers.intake import Unavailable

log = logging.getLogger(__name__)

TICKET_STREAM = f"{NAME}_tickets"
TICKET = f"{SUBJECT}.ticket"  # .SERVER.JOB: a packed request
ALIVE = f"{SUBJECT}.alive"  # .SERVER: replies with nothing
ENDED = f"{SUBJECT}.ended"  # the id of a job
KEY_HEADER = "Idempotency-Key"  # on a ticket: the fields of an IdempotencyKey


class _Record(NamedTuple):
    """A job as it is kept under its id."""

    caller: str
    state: State
    packed_response: bytes = b""

    def encode(self) -> bytes:
        return b"\n".join([self.caller.encode(), self.state.encode(), self.packed_response])

    @classmethod
    def decode(cls, value: bytes) -> Self:
        caller, state, packed_response = value.split(b"\n", 2)
        return cls(caller.decode(), cast(State, state.decode()), packed_response)


class _Ticket(NamedTuple):
    sequence: int
    packed_request: bytes


async def _answer(question: Msg) -> None:
    await question.respond(b"")


class NatsStore:
    _jobs: Bucket
    _snippets: Bucket
    _listener: StoreListener

    def __init__(self, broker: Broker, settings: Settings) -> None:
        self._broker = broker
        self._settings = settings
        self._tickets: dict[str, _Ticket | None] = {}  # this server's; None while one is being written

    async def open(self) -> None:
        await self._broker.declare(self._declare)
        await self._broker.client.subscribe(f"{ALIVE}.{self._broker.id}", cb=_answer)

    async def _declare(self) -> None:
        broker, settings = self._broker, self._settings
        size = broker.capacity("max_bytes", "store_bytes", settings.store_bytes)
        # NATS reserves a bucket's limit at once, so none is set unless the operator asks for one.
        sizes = [size] if size.is_explicit else []
        ttl = broker.capacity("max_age", "result_ttl_s", min(settings.result_ttl_s * NANOSECONDS, 2**62))
        self._jobs = await broker.declare_bucket("jobs", ttl, *sizes)
        self._snippets = await broker.declare_bucket("snippets", *sizes)
        await self._broker.declare_stream(TICKET_STREAM, f"{TICKET}.*.*")

    async def supply_jobs(self, listener: StoreListener) -> None:
        self._listener = listener
        await self._broker.client.subscribe(ENDED, cb=self._on_ended)
        first_connection = self._broker.connected_at
        while True:
            # After an outage, the other servers need a moment to come back too.
            connected_s = asyncio.get_running_loop().time() - self._broker.connected_at
            if self._broker.connected_at == first_connection or connected_s > self._broker.lease_s:
                with suppress(Unavailable), self._reaching():
                    await self._adopt_orphans()
            await asyncio.sleep(self._broker.lease_s / 4)

    async def add_job(self, job_id: str, caller: str, body: bytes, key: IdempotencyKey | None) -> Claim | None:
        with self._reaching():
            packed = await self._jobs.pack(body)
            await self._jobs.kv.put(job_id, _Record(caller, "queued").encode())
            await self._write_ticket(job_id, packed, key)
            if key is not None:
                ticket, self._tickets[job_id] = self._tickets[job_id], None
                assert ticket is not None
                try:
                    claim = await self._claim(key, job_id, ticket)
                finally:
                    self._tickets.pop(job_id, None)  # after a failure, the next sweep settles the orphaned ticket
                if claim.job_id != job_id:
                    return claim
                self._tickets[job_id] = ticket
        self._listener.run_job(job_id, caller, body)
        return None

    async def read_claim(self, key: IdempotencyKey) -> Claim | None:
        with self._reaching():
            entry = await self._jobs.get(f"claim.{key.name}")
            return Claim(*entry.value.decode().split()) if entry and entry.value else None

    async def read_job(self, job_id: str) -> StoredJob | None:
        with self._reaching():
            record, _ = await self._read_record(job_id)
            if job_id in self._tickets and (record is None or record.state not in UNFINISHED):
                await self._broker.client.publish(ENDED, job_id.encode())  # the first notice may have been lost
            if record is None:
                return None
            if not record.packed_response:
                return StoredJob(record.caller, record.state)
            response = await self._jobs.unpack(record.packed_response)
            return None if response is None else StoredJob(record.caller, record.state, response)

    async def advance_job(self, job_id: str, state: State, response: bytes | None = None) -> bool:
        with self._reaching():
            packed = b"" if response is None else await self._jobs.pack(response)
            advanced = await self._replace_unfinished(job_id, state, packed)
            if not advanced:
                await self._jobs.discard(packed)
            if not advanced or state not in UNFINISHED:
                await self._broker.client.publish(ENDED, job_id.encode())
            return advanced

    async def add_snippet(self, snippet_id: str, body: bytes) -> None:
        with self._reaching():
            if await self._snippets.get(snippet_id) is None:
                await self._snippets.kv.put(snippet_id, await self._snippets.pack(body))

    async def read_snippet(self, snippet_id: str) -> bytes | None:
        with self._reaching():
            entry = await self._snippets.get(snippet_id)
            return await self._snippets.unpack(entry.value) if entry and entry.value else None

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        self._broker.check_connected()
        try:
            with reaching_nats():
                yield
        except BrokerFull as error:
            raise StoreFull from error

    async def _read_record(self, job_id: str) -> tuple[_Record | None, int | None]:
        entry = await self._jobs.get(job_id)
        return (_Record.decode(entry.value), entry.revision) if entry and entry.value else (None, None)

    async def _replace_unfinished(self, job_id: str, state: State, packed_response: bytes) -> bool:
        while True:
            record, revision = await self._read_record(job_id)
            if record is None or record.state not in UNFINISHED:
                return False
            with suppress(KeyWrongLastSequenceError):
                await self._jobs.kv.update(job_id, _Record(record.caller, state, packed_response).encode(), revision)
                return True

    async def _claim(self, key: IdempotencyKey, job_id: str, ticket: _Ticket) -> Claim:
        """Returns the claim that holds the key. If that is another job's, this one is removed."""
        claim: Claim | None = None
        while claim is None:
            try:
                claim = Claim(job_id, key.body_digest)
                await self._jobs.kv.update(f"claim.{key.name}", " ".join(claim).encode(), last=0)
            except KeyWrongLastSequenceError:
                claim = await self.read_claim(key)  # None if it has just expired
        if claim.job_id != job_id:
            await self._jobs.kv.delete(job_id)
            await self._drop(ticket)
        return claim

    async def _write_ticket(self, job_id: str, packed: bytes, key: IdempotencyKey | None = None) -> None:
        subject, headers = f"{TICKET}.{self._broker.id}.{job_id}", {KEY_HEADER: " ".join(key)} if key else None
        self._tickets[job_id] = None
        try:
            stored = await self._broker.jetstream.publish(subject, packed, headers=headers)
        finally:
            self._tickets.pop(job_id, None)
        self._tickets[job_id] = _Ticket(stored.seq, packed)

    async def _on_ended(self, message: Msg) -> None:
        job_id = message.data.decode()
        self._listener.job_ended(job_id)
        if ticket := self._tickets.pop(job_id, None):
            with suppress(*FAILURES):  # the next sweep finds it
                await self._drop(ticket)

    async def _drop(self, ticket: _Ticket) -> None:
        await self._broker.delete_message(TICKET_STREAM, ticket.sequence)
        await self._jobs.discard(ticket.packed_request)

    async def _adopt_orphans(self) -> None:
        info = await self._broker.jetstream.stream_info(TICKET_STREAM, subjects_filter=f"{TICKET}.>")
        alive = {self._broker.id: False}  # a ticket of our own that we do not know of is an orphan too
        for subject in info.state.subjects or ():
            *_, server, job_id = subject.split(".")
            if server not in alive:
                alive[server] = await self._is_alive(server)
            if not alive[server] and job_id not in self._tickets:
                with suppress(NotFoundError):
                    await self._adopt(subject, job_id)

    async def _is_alive(self, server: str) -> bool:
        try:
            await self._broker.client.request(f"{ALIVE}.{server}", timeout=self._broker.lease_s)
        except (NoRespondersError, TimeoutError):
            self._broker.check_connected()
            return False
        return True

    async def _adopt(self, subject: str, job_id: str) -> None:
        message = await self._broker.jetstream.get_last_msg(TICKET_STREAM, subject)
        assert message.seq is not None and message.data is not None
        record, _ = await self._read_record(job_id)
        body = await self._jobs.unpack(message.data)
        orphan = _Ticket(message.seq, message.data)
        if record is None or record.state not in UNFINISHED or body is None:
            await self._drop(orphan)
            return
        # A job that has started held its claim, which may since have expired.
        if record.state == "queued" and (key := (message.headers or {}).get(KEY_HEADER)):
            claim = await self._claim(IdempotencyKey(*key.split()), job_id, orphan)
            if claim.job_id != job_id:
                return
        await self._write_ticket(job_id, message.data)
        # Of competing servers, the one that deletes the old ticket wins. If that is unclear, running twice is harmless.
        with suppress(*FAILURES):
            if not await self._broker.delete_message(TICKET_STREAM, message.seq):
                if copy := self._tickets.pop(job_id, None):
                    await self._broker.delete_message(TICKET_STREAM, copy.sequence)
                return
        log.info("taking over job %s", job_id)
        self._listener.run_job(job_id, record.caller, body)
