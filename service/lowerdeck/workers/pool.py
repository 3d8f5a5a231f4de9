"""A fixed number of warm workers, shared fairly among callers."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from typing import Self

from lowerdeck.cores import CoreShare, usable_cores
from lowerdeck.settings import Settings
from lowerdeck.workers.blobs import Blobs
from lowerdeck.workers.fair_semaphore import FairSemaphore
from lowerdeck.workers.intake import Refusal, Unavailable
from lowerdeck.workers.loaded import LoadedPrograms
from lowerdeck.workers.protocol import DEFAULT_ENGINE, Order, Profile, Reply, WorkerConfig
from lowerdeck.workers.worker import StartError, Worker

log = logging.getLogger(__name__)

RESTART_PAUSE_S = 1
TRIES = 3  # for a job whose worker or sandboxed child is killed from outside, which may not be the job's fault


class Pool:
    """Use it with `async with`, which returns once every worker is warm, and leaves no process behind."""

    profile: Profile
    blobs: Blobs | None = None
    """Set it before the first request that names a blob."""

    def __init__(self, config: WorkerConfig, size: int, grace_s: float, loaded_bytes: int = 0) -> None:
        self.size = size
        self.loaded = LoadedPrograms(loaded_bytes)
        self._config = config
        self._grace_s = grace_s
        self._semaphore = FairSemaphore(size)
        self._cores = CoreShare(max(usable_cores(), config.limits.threads))
        self._workers: set[Worker] = set()  # every live process: starting, idle, busy or retiring
        self._serving: set[Worker] = set()  # those that take another request after their present one
        self._idle: deque[Worker] = deque()
        self._waiting: deque[asyncio.Future[Worker]] = deque()
        self._supervisors: list[asyncio.Task[None]] = []
        self._cannot_start = False
        self._closed = False

    @classmethod
    def for_settings(cls, settings: Settings, engine: str = DEFAULT_ENGINE) -> Self:
        config = WorkerConfig(
            limits=settings.limits,
            recycle_bytes=settings.recycle_bytes,
            unsafe_no_sandbox=settings.unsafe_no_sandbox,
            engine=engine,
        )
        return cls(config, settings.workers, settings.grace_s, settings.loaded_bytes)

    async def __aenter__(self) -> Self:
        try:
            workers = [self._spawn() for _ in range(self.size)]
            await asyncio.gather(*(worker.ready() for worker in workers))
        except BaseException:
            await self.close()
            raise
        self.profile = workers[0].profile
        self._supervisors = [asyncio.create_task(self._supervise(worker)) for worker in workers]
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def devices(self) -> list[str]:
        return self.profile.catalog.devices

    @property
    def engines(self) -> set[str]:
        return {worker.profile.engine for worker in self._serving}

    async def submit(
        self, body: bytes, caller: str = "", on_start: Callable[[], object] = lambda: None, order: Order | None = None
    ) -> Reply:
        """Run the job that a request body describes. Cancelling this stops the job."""
        attached = None if order is None else (order, self.loaded)
        await self._semaphore.acquire(caller)
        try:
            for _ in range(TRIES):
                worker = await self._acquire(order)
                on_start()
                with self._cores.job():
                    reply = await worker.run(body, then=self._release, blobs=self.blobs, caller=caller, order=attached)
                if self._closed:
                    self.check_available()
                if not reply.was_killed:
                    break
        finally:
            self._semaphore.release(caller)
        return reply

    async def submit_order(self, order: Order, body: bytes, caller: str) -> Reply:
        async with self.loaded.one_compile(order.program):
            return await self.submit(body, caller, order=order)

    async def unload(self, program: str) -> None:
        self.loaded.forget(program)

    def check_available(self, device: str = "cpu") -> None:
        """All workers are alike here, so `check_request` is what refuses a device."""
        if self._closed:
            raise Unavailable("the server is shutting down")
        if self._cannot_start and not any(worker.usable for worker in self._serving):
            raise Unavailable("no worker can be started; the server's log says why")

    def log_warnings(self) -> None:
        """Call it before any job: until then, what a worker prints holds no user's text."""
        for line in dict.fromkeys(line for worker in self._workers for line in worker.output.splitlines()):
            log.warning("%s", line)
        sandbox = self.profile.catalog.sandbox
        if sandbox.state == "unsafe":
            log.warning("no sandbox: whoever can send a job can run native code as this user")
        elif sandbox.state == "unavailable":
            log.warning("programs will be lowered but not run: %s", sandbox.problem)

    async def close(self) -> None:
        """Stop now. Requests that are waiting or running are refused."""
        self._closed = True
        self._refuse_waiting()
        for supervisor in self._supervisors:
            supervisor.cancel()
        for worker in self._workers:
            worker.kill()
        await asyncio.gather(*self._supervisors, *(worker.gone for worker in self._workers), return_exceptions=True)
        self.loaded.close()
        self._cores.close()

    async def _acquire(self, order: Order | None) -> Worker:
        while True:
            self.check_available()
            if order is not None:
                self._idle.rotate(-next((i for i, w in enumerate(self._idle) if order.program in w.recent_programs), 0))
            worker = self._idle.popleft() if self._idle else await self._wait_for_worker()
            if worker.usable:
                return worker

    async def _wait_for_worker(self) -> Worker:
        waiter: asyncio.Future[Worker] = asyncio.get_running_loop().create_future()
        self._waiting.append(waiter)
        try:
            return await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled() and waiter.exception() is None:
                self._release(waiter.result())
            raise

    def _release(self, worker: Worker) -> None:
        if worker not in self._serving or not worker.usable:
            worker.kill()
            return
        while self._waiting:
            waiter = self._waiting.popleft()
            if not waiter.done():
                waiter.set_result(worker)
                return
        self._idle.append(worker)

    def _refuse_waiting(self) -> None:
        try:
            self.check_available()
        except Refusal as refusal:
            while self._waiting:
                waiter = self._waiting.popleft()
                if not waiter.done():
                    waiter.set_exception(refusal)

    def _spawn(self) -> Worker:
        worker = Worker(self._config, self._grace_s, self._cores.descriptor)
        self._workers.add(worker)
        worker.gone.add_done_callback(lambda _: self._workers.discard(worker))
        return worker

    async def _supervise(self, worker: Worker) -> None:
        """Keep one worker running. One that is merely being recycled serves until its successor is warm."""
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
                await worker.ready()
            except (StartError, OSError) as error:
                log.error("%s", error)
                self._cannot_start = True
                self._refuse_waiting()
                await asyncio.sleep(RESTART_PAUSE_S)
            else:
                self._cannot_start = False
                self.profile = worker.profile
                return worker
