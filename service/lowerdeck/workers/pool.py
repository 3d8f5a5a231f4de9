"""A fixed number of warm workers, handed to requests in the order in which they ask."""

import asyncio
import logging
from collections import deque
from collections.abc import Sequence
from typing import Self

from lowerdeck.workers.intake import Refusal
from lowerdeck.workers.protocol import Catalog, WorkerConfig
from lowerdeck.workers.worker import Reply, StartError, Worker

log = logging.getLogger(__name__)

START_TIMEOUT_S = 120
RESTART_PAUSE_S = 1


class Pool:
    """Use it with `async with`, which returns once every worker is warm, and leaves no process behind."""

    catalog: Catalog

    def __init__(self, config: WorkerConfig, size: int, grace_s: float) -> None:
        self.size = size
        self._config = config
        self._grace_s = grace_s
        self._workers: set[Worker] = set()  # every live process: starting, idle, busy or retiring
        self._serving: set[Worker] = set()  # those that take another request after their present one
        self._idle: deque[Worker] = deque()
        self._waiting: deque[asyncio.Future[Worker]] = deque()
        self._keepers: list[asyncio.Task[None]] = []
        self._cannot_start = False
        self._closed = False

    async def __aenter__(self) -> Self:
        try:
            workers = [self._spawn() for _ in range(self.size)]
            catalogs = await asyncio.gather(*(worker.ready(START_TIMEOUT_S) for worker in workers))
        except BaseException:
            await self.close()
            raise
        self.catalog = Catalog.model_validate_json(catalogs[0])
        self._keepers = [asyncio.create_task(self._keep_place_filled(worker)) for worker in workers]
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def submit(self, body: Sequence[bytes]) -> Reply:
        """Run the job that a request body describes. Cancelling this stops the job."""
        worker = await self._acquire()
        try:
            reply = await worker.run(body)
        finally:
            self._release(worker)
        if self._closed:
            self.check_available()
        return reply

    def check_available(self) -> None:
        if self._closed:
            raise Refusal(503, "the server is shutting down")
        if self._cannot_start and not any(worker.usable for worker in self._serving):
            raise Refusal(503, "no worker can be started; the server's log says why")

    async def close(self) -> None:
        """Stop now. Requests that are waiting or running are refused."""
        self._closed = True
        self._refuse_waiting()
        for keeper in self._keepers:
            keeper.cancel()
        for worker in self._workers:
            worker.kill()
        await asyncio.gather(*self._keepers, *(worker.gone for worker in self._workers), return_exceptions=True)

    async def _acquire(self) -> Worker:
        while True:
            self.check_available()
            worker = self._idle.popleft() if self._idle else await self._wait_for_turn()
            if worker.usable:
                return worker

    async def _wait_for_turn(self) -> Worker:
        turn: asyncio.Future[Worker] = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        try:
            return await turn
        except asyncio.CancelledError:
            if not turn.cancelled() and turn.exception() is None:
                self._release(turn.result())
            raise

    def _release(self, worker: Worker) -> None:
        if worker not in self._serving or not worker.usable:
            worker.kill()
            return
        while self._waiting:
            turn = self._waiting.popleft()
            if not turn.done():
                turn.set_result(worker)
                return
        self._idle.append(worker)

    def _refuse_waiting(self) -> None:
        try:
            self.check_available()
        except Refusal as refusal:
            while self._waiting:
                turn = self._waiting.popleft()
                if not turn.done():
                    turn.set_exception(refusal)

    def _spawn(self) -> Worker:
        worker = Worker(self._config, self._grace_s)
        self._workers.add(worker)
        worker.gone.add_done_callback(lambda _: self._workers.discard(worker))
        return worker

    async def _keep_place_filled(self, worker: Worker) -> None:
        """A worker that has only grown keeps serving until its successor is warm."""
        while True:
            self._serving.add(worker)
            self._release(worker)
            await worker.needs_successor.wait()
            successor = await self._start_successor()
            self._serving.remove(worker)
            if worker in self._idle:
                self._idle.remove(worker)
                worker.kill()
            worker = successor

    async def _start_successor(self) -> Worker:
        while True:
            try:
                worker = self._spawn()
                await worker.ready(START_TIMEOUT_S)
            except (StartError, OSError) as error:
                log.error("%s", error)
                self._cannot_start = True
                self._refuse_waiting()
                await asyncio.sleep(RESTART_PAUSE_S)
            else:
                self._cannot_start = False
                return worker
