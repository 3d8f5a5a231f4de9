"""Workers on other machines, behind a JetStream work queue with one subject for each device."""

import asyncio
import hashlib
import itertools
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from nats.aio.msg import Msg
from nats.js.errors import NotFoundError

from lowerdeck.server.roster import Roster
from lowerdeck.workers import broker as names
from lowerdeck.workers.broker import FAILURES, Broker, Shelf, reaching_nats
from lowerdeck.workers.clerk import Clerk
from lowerdeck.workers.intake import NO_CUDA_WORKER, Unavailable
from lowerdeck.workers.logs import request_id
from lowerdeck.workers.protocol import Profile, Reply

NO_CPU_WORKER = "no CPU worker is up; start `lowerdeck worker` with this server's LOWERDECK_NATS_URL"
ROLL_CALL_S = 0.2
MAX_SUSPECTS = 1024


@dataclass
class _Errand:
    """One message in the work queue, from when it is sent until it is answered or withdrawn."""

    answer_to: str
    device: str
    on_start: Callable[[], object]
    sent_at: float
    heard_at: float
    tries: int
    packed: bytes = b""
    sequence: int | None = None
    answer: Msg | None = None
    news: asyncio.Event = field(default_factory=asyncio.Event)


class Fleet:
    """NATS redelivers the work of a lost worker. An answer is not stored, so if one is lost the work is sent again."""

    def __init__(self, broker: Broker, clerk: Clerk) -> None:
        self._broker = broker
        self._clerk = clerk
        self._roster = Roster(broker)
        self._clock = asyncio.get_running_loop().time
        self._inbox = f"{names.SUBJECT}.answer.{broker.id}"
        self._numbers = itertools.count()
        self._errands: dict[str, _Errand] = {}
        # The tries so far of bodies that took the last worker with them, by digest. A retry must not count from zero.
        self._suspects: dict[bytes, int] = {}
        self._background: set[asyncio.Task[None]] = set()
        self._closed = False

    async def __aenter__(self) -> Self:
        await self._broker.client.subscribe(f"{self._inbox}.*", cb=self._hear)
        self._following = asyncio.create_task(self._roster.follow())
        await asyncio.sleep(ROLL_CALL_S)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._following.cancel()
        if self._background:
            await asyncio.wait(self._background, timeout=self._broker.beat_s)

    @property
    def profile(self) -> Profile:
        if self._roster.profile is None:
            raise Unavailable(NO_CPU_WORKER)
        return self._roster.profile

    @property
    def size(self) -> int:
        return sum(map(self._roster.slots, names.DEVICES))

    @property
    def devices(self) -> list[str]:
        members = self._roster.members.values()
        return sorted({one.presence.device for one in members if one.presence.device in one.profile.catalog.devices})

    @property
    def engines(self) -> set[str]:
        return {member.presence.engine for member in self._roster.members.values()}

    def check_available(self, device: str = "cpu") -> None:
        if self._closed:
            raise Unavailable("the server is shutting down")
        self._broker.check_connected()
        if not self._roster.slots(device):
            raise Unavailable(NO_CUDA_WORKER if device == "cuda" else NO_CPU_WORKER)

    async def submit(self, body: bytes, caller: str, on_start: Callable[[], object]) -> Reply:
        execute = (await self._clerk.outline(body)).execute
        device = execute.device if execute else "cpu"
        self.check_available(device)
        turns = self._roster.turns[device]
        await turns.take(caller)
        try:
            while True:
                self.check_available(device)
                with reaching_nats():
                    if reply := await self._send_once(body, device, on_start):
                        return reply
        finally:
            turns.give_back(caller)

    async def close(self) -> None:
        self._closed = True
        for errand in self._errands.values():
            errand.news.set()

    async def _send_once(self, body: bytes, device: str, on_start: Callable[[], object]) -> Reply | None:
        """None if the work or its answer was lost."""
        tries = self._suspects.pop(hashlib.sha256(body).digest(), 0) if self._suspects else 0
        now, transit = self._clock(), self._broker.transit
        errand = _Errand(f"{self._inbox}.{next(self._numbers)}", device, on_start, now, now, tries)
        headers = {
            names.ANSWER_TO: errand.answer_to,
            names.TRIES: str(tries),
            names.REQUEST_ID: request_id.get() or "-",
        }
        self._errands[errand.answer_to] = errand
        try:
            errand.packed = await transit.pack(body)
            stored = await self._broker.jetstream.publish(f"{names.WORK}.{device}", errand.packed, headers=headers)
            errand.sequence = stored.seq
            answer = await self._await_answer(errand)
            if answer is None:
                self._suspect(body, errand)
                return None
            assert answer.headers is not None
            response = await transit.unpack(answer.data)
            status, engine = int(answer.headers[names.STATUS]), answer.headers.get(names.ENGINE, "")
            return None if response is None else Reply(status, response, engine)
        finally:
            del self._errands[errand.answer_to]
            if errand.answer is None or not (Shelf.is_inline(errand.packed) and Shelf.is_inline(errand.answer.data)):
                self._in_background(self._clear_up(errand))

    async def _hear(self, message: Msg) -> None:
        if (errand := self._errands.get(message.subject)) is None or message.headers is None:
            return
        errand.heard_at = self._clock()
        if names.STATUS in message.headers:
            errand.answer = message
            errand.news.set()
        else:
            errand.tries = int(message.headers[names.TRIES])
            errand.on_start()

    async def _await_answer(self, errand: _Errand) -> Msg | None:
        while errand.answer is None and not self._closed:
            try:
                async with asyncio.timeout(self._broker.beat_s):
                    await errand.news.wait()
            except TimeoutError:
                if self._clock() - errand.heard_at > self._broker.lease_s and await self._is_lost(errand):
                    break
        return errand.answer

    async def _is_lost(self, errand: _Errand) -> bool:
        """No worker has spoken of it for a while. That is as it should be only if it waits for one."""
        if not self._roster.slots(errand.device) or errand.sent_at < self._broker.connected_at:
            return True
        try:
            await self._broker.jetstream.get_msg(names.WORK_STREAM, errand.sequence)
        except NotFoundError:
            return True
        except FAILURES:
            pass
        return False

    def _suspect(self, body: bytes, errand: _Errand) -> None:
        if errand.tries and errand.sent_at >= self._broker.connected_at:
            self._suspects[hashlib.sha256(body).digest()] = errand.tries
            if len(self._suspects) > MAX_SUSPECTS:
                del self._suspects[next(iter(self._suspects))]

    async def _clear_up(self, errand: _Errand) -> None:
        broker = self._broker
        with suppress(*FAILURES):
            if errand.answer is not None:
                await broker.transit.discard(errand.answer.data)
            else:
                # A NATS that has restarted may have given the number to other work.
                if errand.sequence is not None and errand.sent_at >= broker.connected_at:
                    await broker.delete_message(names.WORK_STREAM, errand.sequence)
                await broker.client.publish(names.CANCEL, errand.answer_to.encode())
            await broker.transit.discard(errand.packed)

    def _in_background(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
