"""An LRU cache of responses, which also coalesces identical requests that are in flight."""

import asyncio
import hashlib
from collections import OrderedDict
from collections.abc import Callable

from lowerdeck.server.metrics import Metrics
from lowerdeck.workers.backend import Workers
from lowerdeck.workers.blobs import Blobs
from lowerdeck.workers.body_parser import SMALL_BYTES, BodyParser
from lowerdeck.workers.intake import may_be_cached
from lowerdeck.workers.protocol import Reply

ENTRY_OVERHEAD_BYTES = 320


class _InFlight:
    """A request that the workers are answering. If it is cancelled, it ends with no reply."""

    def __init__(self, caller: str) -> None:
        self.caller = caller
        self.started = False
        self.done = asyncio.Event()
        self.reply: Reply | None = None


class Cache:
    """The key is the body's digest with the engine's, so a hit needs no parsing. Workers say what may be kept.

    An answer that was compiled from a blob is keyed by its caller too, and is good only while they have the blob.
    """

    def __init__(self, workers: Workers, blobs: Blobs, parser: BodyParser, capacity: int, metrics: Metrics) -> None:
        self.size = 0
        self._workers = workers
        self._blobs = blobs
        self._parser = parser
        self._capacity = capacity
        self._metrics = metrics
        self._replies: OrderedDict[tuple[str, bytes], Reply] = OrderedDict()  # the least recently used first
        self._has_private = False
        self._in_flight: dict[bytes, _InFlight] = {}

    async def answer(self, body: bytes, caller: str, on_start: Callable[[], object] = lambda: None) -> Reply:
        digest = await digest_of(body)
        source, reply = "cache", self._look_up(digest)
        if reply is None and self._has_private and (reply := self._look_up(digest + caller.encode())):
            reply = reply if await self._blobs.has(caller, reply.ir_blob) else None
        if reply is None and digest in self._in_flight:
            request = await self._parser.outline(body)
            if may_be_cached(request) and request.ir_blob is None:
                source, reply = "shared", await self._join(digest, caller)
        if reply is None:
            source, reply = "worker", await self._compute(digest, body, caller, on_start)
        self._metrics.count_answer(source, reply.outcome)
        return reply

    def _look_up(self, digest: bytes) -> Reply | None:
        for engine in self._workers.engines:
            if reply := self._replies.get((engine, digest)):
                self._replies.move_to_end((engine, digest))
                return reply
        return None

    async def _join(self, digest: bytes, caller: str) -> Reply | None:
        # A request that has not started may be far back in another caller's queue.
        while (flight := self._in_flight.get(digest)) and (flight.started or flight.caller == caller):
            await flight.done.wait()
            if flight.reply is not None:
                return _marked_cached(flight.reply) if flight.reply.engine else flight.reply
        return self._look_up(digest)

    async def _compute(self, digest: bytes, body: bytes, caller: str, on_start: Callable[[], object]) -> Reply:
        flight = self._in_flight[digest] = _InFlight(caller)

        def start() -> None:
            flight.started = True
            on_start()

        try:
            flight.reply = await self._workers.submit(body, caller, start)
        finally:
            flight.done.set()
            if self._in_flight.get(digest) is flight:
                del self._in_flight[digest]
        self._has_private |= bool(flight.reply.ir_blob)
        self._keep(digest + caller.encode() if flight.reply.ir_blob else digest, flight.reply)
        return flight.reply

    def _keep(self, digest: bytes, reply: Reply) -> None:
        key = reply.engine, digest
        if not reply.engine or key in self._replies or _cost(reply) > self._capacity // 4:
            return
        self._replies[key] = _marked_cached(reply)
        self.size += _cost(self._replies[key])
        while self.size > self._capacity:
            self.size -= _cost(self._replies.popitem(last=False)[1])


async def digest_of(body: bytes) -> bytes:
    return _digest(body) if len(body) <= SMALL_BYTES else await asyncio.to_thread(_digest, body)


def _digest(body: bytes) -> bytes:
    return hashlib.sha256(body).digest()


def _cost(reply: Reply) -> int:
    return len(reply.body) + ENTRY_OVERHEAD_BYTES


def _marked_cached(reply: Reply) -> Reply:
    """No string can hold this text, since its quotes would be escaped."""
    return reply._replace(body=b'"cached":true'.join(reply.body.rsplit(b'"cached":false', 1)))
