"""Workers on other machines, behind a JetStream work queue with one subject for each device."""

import asyncio
import hashlib
import itertools
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from nats.aio.msg import Msg
from nats.errors import NoRespondersError
from nats.js.errors import NotFoundError

from lowerdeck.fleet import broker as names
from lowerdeck.fleet.broker import FAILURES, Broker, Bucket, reaching_nats
from lowerdeck.fleet.roster import Roster
from lowerdeck.workers.body_parser import BodyParser
from lowerdeck.workers.intake import NO_CUDA_WORKER, NoDevice, Unavailable
from lowerdeck.workers.logs import request_id
from lowerdeck.workers.protocol import Order, Profile, Reply

NO_CPU_WORKER = "no CPU worker is up; start `lowerdeck worker` with this server's LOWERDECK_NATS_URL"
ROLL_CALL_S = 0.2
MAX_LOST_BODIES = 1024


@dataclass
class _Dispatch:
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
    wake: asyncio.Event = field(default_factory=asyncio.Event)


class Dispatcher:
    """NATS redelivers the work of a lost worker. An answer is not stored, so if one is lost the work is sent again."""

    def __init__(self, broker: Broker, parser: BodyParser) -> None:
        self._broker = broker
        self._parser = parser
        self._roster = Roster(broker)
        self._clock = asyncio.get_running_loop().time
        self._inbox = f"{names.SUBJECT}.answer.{broker.id}"
        self._numbers = itertools.count()
        self._dispatches: dict[str, _Dispatch] = {}
        # By digest, the tries of bodies that were lost along with their worker, so that a resend keeps the count.
        self._lost_tries: dict[bytes, int] = {}
        self._background: set[asyncio.Task[None]] = set()
        self._closed = False

    async def __aenter__(self) -> Self:
        await self._broker.client.subscribe(f"{self._inbox}.*", cb=self._on_message)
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
        if self._roster.slots(device):
            return
        if device == "cpu":
            raise Unavailable(NO_CPU_WORKER)
        raise Unavailable(NO_CUDA_WORKER) if self._roster.may_return(device) else NoDevice(NO_CUDA_WORKER)

    async def submit(self, body: bytes, caller: str, on_start: Callable[[], object]) -> Reply:
        execute = (await self._parser.outline(body)).execute
        return await self._dispatch(body, caller, execute.device if execute else "cpu", on_start, None)

    async def submit_order(self, order: Order, body: bytes, caller: str) -> Reply:
        return await self._dispatch(body, caller, order.device, lambda: None, order)

    async def unload(self, program: str) -> None:
        with suppress(*FAILURES):
            await self._broker.client.publish(names.UNLOAD, program.encode())

    async def _dispatch(
        self, body: bytes, caller: str, device: str, on_start: Callable[[], object], order: Order | None
    ) -> Reply:
        self.check_available(device)
        semaphore = self._roster.semaphores[device]
        await semaphore.acquire(caller)
        try:
            while True:
                self.check_available(device)
                with reaching_nats():
                    if reply := await self._send_once(body, caller, device, on_start, order):
                        return reply
        finally:
            semaphore.release(caller)

    async def close(self) -> None:
        self._closed = True
        for dispatch in self._dispatches.values():
            dispatch.wake.set()

    async def _send_once(
        self, body: bytes, caller: str, device: str, on_start: Callable[[], object], order: Order | None
    ) -> Reply | None:
        """None if the work or its answer was lost."""
        tries = self._lost_tries.pop(hashlib.sha256(body).digest(), 0) if self._lost_tries else 0
        now, transit = self._clock(), self._broker.transit
        dispatch = _Dispatch(f"{self._inbox}.{next(self._numbers)}", device, on_start, now, now, tries)
        headers = {
            names.ANSWER_TO: dispatch.answer_to,
            names.CALLER: caller,
            names.TRIES: str(tries),
            names.REQUEST_ID: request_id.get() or "-",
        }
        if order is not None:
            headers[names.ORDER] = order.model_dump_json()
        self._dispatches[dispatch.answer_to] = dispatch
        try:
            dispatch.packed = await transit.pack(body)
            if order is None or not await self._offer(order, dispatch, headers):
                subject = f"{names.WORK}.{device}"
                stored = await self._broker.jetstream.publish(subject, dispatch.packed, headers=headers)
                dispatch.sequence = stored.seq
            answer = await self._await_answer(dispatch)
            if answer is None:
                self._remember_tries(body, dispatch)
                return None
            assert answer.headers is not None
            response = await transit.unpack(answer.data)
            status, engine = int(answer.headers[names.STATUS]), answer.headers.get(names.ENGINE, "")
            ir_blob = answer.headers.get(names.IR_BLOB, "")
            return None if response is None else Reply(status, response, engine, ir_blob=ir_blob)
        finally:
            del self._dispatches[dispatch.answer_to]
            if dispatch.answer is None or not (
                Bucket.is_inline(dispatch.packed) and Bucket.is_inline(dispatch.answer.data)
            ):
                self._in_background(self._clean_up(dispatch))

    async def _offer(self, order: Order, dispatch: _Dispatch, headers: dict[str, str]) -> bool:
        """Whether a worker that has the program loaded took the run. One that answers too late only runs it in vain."""
        if order.request_blob is not None:
            subject, timeout = f"{names.LOADED}.{order.program}", self._broker.beat_s
            with suppress(NoRespondersError, TimeoutError):
                reply = await self._broker.client.request(subject, dispatch.packed, timeout, headers=headers)
                return reply.data == names.TAKEN
        return False

    async def _on_message(self, message: Msg) -> None:
        if (dispatch := self._dispatches.get(message.subject)) is None or message.headers is None:
            return
        dispatch.heard_at = self._clock()
        if names.STATUS in message.headers:
            dispatch.answer = message
            dispatch.wake.set()
        else:
            dispatch.tries = int(message.headers[names.TRIES])
            dispatch.on_start()

    async def _await_answer(self, dispatch: _Dispatch) -> Msg | None:
        while dispatch.answer is None and not self._closed:
            try:
                async with asyncio.timeout(self._broker.beat_s):
                    await dispatch.wake.wait()
            except TimeoutError:
                if self._clock() - dispatch.heard_at > self._broker.lease_s and await self._is_lost(dispatch):
                    break
        return dispatch.answer

    async def _is_lost(self, dispatch: _Dispatch) -> bool:
        """For work with no recent heartbeat: it is lost unless it is still queued for a live worker."""
        if dispatch.sequence is None:  # it was offered, not queued
            return True
        if not self._roster.slots(dispatch.device) or dispatch.sent_at < self._broker.connected_at:
            return True
        try:
            await self._broker.jetstream.get_msg(names.WORK_STREAM, dispatch.sequence)
        except NotFoundError:
            return True
        except FAILURES:
            pass
        return False

    def _remember_tries(self, body: bytes, dispatch: _Dispatch) -> None:
        if dispatch.tries and dispatch.sent_at >= self._broker.connected_at:
            self._lost_tries[hashlib.sha256(body).digest()] = dispatch.tries
            if len(self._lost_tries) > MAX_LOST_BODIES:
                del self._lost_tries[next(iter(self._lost_tries))]

    async def _clean_up(self, dispatch: _Dispatch) -> None:
        broker = self._broker
        with suppress(*FAILURES):
            if dispatch.answer is not None:
                await broker.transit.discard(dispatch.answer.data)
            else:
                # A NATS that has restarted may have reused the sequence number.
                if dispatch.sequence is not None and dispatch.sent_at >= broker.connected_at:
                    await broker.delete_message(names.WORK_STREAM, dispatch.sequence)
                await broker.client.publish(names.CANCEL, dispatch.answer_to.encode())
            await broker.transit.discard(dispatch.packed)

    def _in_background(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
