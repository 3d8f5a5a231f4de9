"""`lowerdeck worker`: a pool of processes that takes its work from NATS. Only this process has the credentials."""

import asyncio
import logging
import signal
from contextlib import closing, suppress

import uvloop
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from lowerdeck.fleet import broker as names
from lowerdeck.fleet.blobs import NatsBlobs
from lowerdeck.fleet.broker import FAILURES, Broker, BrokerFull, Presence, reaching_nats
from lowerdeck.fleet.roster import WORK_PER_SLOT
from lowerdeck.settings import Settings
from lowerdeck.workers.blobs import Blobs
from lowerdeck.workers.intake import Unavailable
from lowerdeck.workers.logs import request_id, start_logging
from lowerdeck.workers.pool import Pool
from lowerdeck.workers.protocol import DEFAULT_ENGINE, Order, Reply, failed_job
from lowerdeck.workers.resources import hide_memory
from lowerdeck.workers.worker import StartError
from lowerdeck_api import Status

log = logging.getLogger(__name__)

MAX_TRIES = 4


class Consumer:
    def __init__(self, broker: Broker, pool: Pool, device: str) -> None:
        self._broker = broker
        self._client = broker.client
        self._pool = pool
        self._device = device
        self._stop = asyncio.Event()
        self._working: dict[asyncio.Task[None], Msg] = {}
        self._offered: set[asyncio.Task[None]] = set()

    def stop(self) -> None:
        self._stop.set()

    async def run(self, grace_s: float) -> None:
        """Once stopped, it lets running work finish for `grace_s`, and hands the rest back."""
        await self._client.subscribe(names.CANCEL, cb=self._cancel)
        await self._client.subscribe(names.ROLL_CALL, cb=self._announce)
        await self._client.subscribe(f"{names.PROFILE}.{self._broker.id}", cb=self._describe)
        await self._client.subscribe(names.UNLOAD, cb=self._unload)
        async with asyncio.TaskGroup() as tasks:
            advertising = tasks.create_task(self._advertise_programs())
            beating = tasks.create_task(self._send_heartbeats())
            slots = [tasks.create_task(self._fill_slot()) for _ in range(self._pool.size)]
            log.info("taking %s jobs from NATS (workers: %d)", self._device, self._pool.size)
            await self._stop.wait()
            await self._announce()
            advertising.cancel()
            await asyncio.wait([*slots, *self._offered], timeout=grace_s)
            await self._pool.close()
            await asyncio.wait([*slots, *self._offered])
            beating.cancel()

    def _takes_work(self) -> bool:
        try:
            self._pool.check_available()
        except Unavailable:
            return False
        return not self._stop.is_set()

    async def _announce(self, _: Msg | None = None) -> None:
        slots = self._pool.size if self._takes_work() else 0
        presence = Presence(worker=self._broker.id, device=self._device, slots=slots, engine=self._pool.profile.engine)
        with suppress(*FAILURES):
            await self._client.publish(names.PRESENCE, presence.model_dump_json().encode())

    async def _describe(self, question: Msg) -> None:
        await question.respond(await self._broker.transit.pack(self._pool.profile.model_dump_json().encode()))

    async def _cancel(self, order: Msg) -> None:
        for task, message in self._working.items():
            if _answer_to(message) == order.data.decode():
                task.cancel()

    async def _unload(self, notice: Msg) -> None:
        await self._pool.unload(notice.data.decode())

    async def _advertise_programs(self) -> None:
        """Keep a subscription for each loaded program, so that NATS knows where to offer its runs."""
        changed, subscriptions = asyncio.Event(), dict[str, Subscription]()
        self._pool.loaded.on_change = changed.set
        while True:
            await changed.wait()
            changed.clear()
            loaded = self._pool.loaded.programs()
            with suppress(*FAILURES):
                for program in loaded - subscriptions.keys():
                    subject = f"{names.LOADED}.{program}"
                    subscriptions[program] = await self._client.subscribe(subject, "workers", cb=self._consider_offer)
                for program in subscriptions.keys() - loaded:
                    await subscriptions.pop(program).unsubscribe()

    async def _consider_offer(self, message: Msg) -> None:
        """A short wait here beats a compile elsewhere. Past that, the run goes to the queue and the program spreads."""
        is_taken = self._takes_work() and len(self._working) < WORK_PER_SLOT * self._pool.size
        if is_taken:
            task = asyncio.create_task(self._work_on_offer(message))
            self._working[task] = message
            self._offered.add(task)
            task.add_done_callback(self._working.pop)
            task.add_done_callback(self._offered.discard)
        await self._client.publish(message.reply, names.TAKEN if is_taken else b"")

    async def _work_on_offer(self, message: Msg) -> None:
        """If this fails, the heartbeats stop and the server sends the run again."""
        try:
            await self._work(message)
        except Exception as error:
            log.warning("dropping a run: %r", error)

    async def _send_heartbeats(self) -> None:
        while True:
            if self._client.is_connected:
                await self._announce()
                for task, message in list(self._working.items()):
                    with suppress(*FAILURES):
                        if task not in self._offered:
                            await message.in_progress()
                        await self._report_running(message)
            await asyncio.sleep(self._broker.beat_s)

    async def _fill_slot(self) -> None:
        """Pulls one message at a time, so that none waits here while another machine is idle."""
        subscription = await self._broker.jetstream.pull_subscribe_bind(self._device, names.WORK_STREAM)
        while not self._stop.is_set():
            if not (self._takes_work() and self._client.is_connected):
                await asyncio.sleep(self._broker.beat_s)
                continue
            try:
                (message,) = await subscription.fetch(1, timeout=self._broker.beat_s)
                await self._take(message)
            except TimeoutError:
                pass
            except (*FAILURES, Unavailable):
                await asyncio.sleep(self._broker.beat_s)

    async def _take(self, message: Msg) -> None:
        if not _answer_to(message):
            await message.term()
            return
        task = asyncio.create_task(self._work(message))
        self._working[task] = message
        try:
            await asyncio.wait([task])
        finally:
            del self._working[task]
        if not task.cancelled() and task.exception():
            log.warning("handing a job back: %r", task.exception())
            await message.nak()
        else:
            await message.ack()

    async def _work(self, message: Msg) -> None:
        request_id.set((message.headers or {}).get(names.REQUEST_ID))
        if _tries(message) > MAX_TRIES:
            log.error("giving up a job that has lost %d workers", MAX_TRIES)
            cause = f"the job was given up: each of the {MAX_TRIES} workers that took it was lost"
            hint = "it may need more memory than a worker's machine has; send a smaller input"
            await self._answer(message, failed_job(Status.LIMIT_EXCEEDED, "worker_killed", cause, hint))
            return
        await self._report_running(message)
        # Send the count of tries before the job can kill this process. Only a retry is worth a round trip.
        await (self._client.flush() if _tries(message) > 1 else asyncio.sleep(0))
        body = await self._broker.transit.unpack(message.data)
        if body is None:  # the server has withdrawn it
            return
        headers = message.headers or {}
        if names.ORDER in headers:
            order = Order.model_validate_json(headers[names.ORDER])
            reply = await self._pool.submit_order(order, body, headers[names.CALLER])
        else:
            reply = await self._pool.submit(body, headers.get(names.CALLER, ""))
        try:
            await self._answer(message, reply)
        except BrokerFull as full:
            failure = failed_job(Status.LIMIT_EXCEEDED, "store_full", f"the response could not be sent: {full}")
            await self._answer(message, failure)

    async def _report_running(self, message: Msg) -> None:
        await self._client.publish(_answer_to(message), headers={names.TRIES: str(_tries(message))})

    async def _answer(self, message: Msg, reply: Reply) -> None:
        headers = {names.STATUS: str(reply.status)} | ({names.ENGINE: reply.engine} if reply.engine else {})
        headers |= {names.IR_BLOB: reply.ir_blob} if reply.ir_blob else {}
        with reaching_nats():
            await self._client.publish(
                _answer_to(message), await self._broker.transit.pack(reply.body), headers=headers
            )


def _answer_to(message: Msg) -> str:
    return (message.headers or {}).get(names.ANSWER_TO, "")


def _tries(message: Msg) -> int:
    """The number of attempts, including this one."""
    deliveries = 1 if message.subject.startswith(names.LOADED) else message.metadata.num_delivered
    return int((message.headers or {}).get(names.TRIES, 0)) + deliveries


def work(settings: Settings, device: str, engine: str = DEFAULT_ENGINE) -> None:
    """Runs until SIGTERM or SIGINT. Raises StartError if NATS or the device cannot be had."""
    if settings.nats_url is None:
        raise StartError(
            "a worker takes its jobs from NATS: set LOWERDECK_NATS_URL. `lowerdeck serve` alone needs none"
        )
    hide_memory()
    start_logging(settings.log_format)
    uvloop.run(_work(settings, device, engine))


async def _work(settings: Settings, device: str, engine: str) -> None:
    async with Broker(settings) as broker, Pool.for_settings(settings, engine) as pool:
        pool.log_warnings()
        if device != "cpu" and device not in pool.devices:
            raise StartError(f"no {device} device can be used here; it needs a GPU, its driver, and lowerdeck[cuda]")
        store = NatsBlobs(broker, settings)
        await store.open()
        pool.blobs = Blobs(store, settings)
        consumer = Consumer(broker, pool, device)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, consumer.stop)
        with closing(store.copies):
            await consumer.run(settings.grace_s)
