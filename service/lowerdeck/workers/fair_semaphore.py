"""Fair queuing among callers."""

import asyncio
from collections import Counter, deque


class FairSemaphore:
    """Serves first the caller who holds the fewest permits, and round-robin among equals."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._taken = 0
        self._held: Counter[str] = Counter()
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}  # least recently served first

    async def acquire(self, caller: str) -> None:
        if self._taken < self._capacity:
            self._grant(caller)
            return
        waiter = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(caller, deque()).append(waiter)
        try:
            await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled():
                self.release(caller)
            elif waiter in (queue := self._waiting.get(caller, deque())):
                queue.remove(waiter)
                if not queue:
                    del self._waiting[caller]
            raise

    def release(self, caller: str) -> None:
        self._taken -= 1
        self._held[caller] -= 1
        if not self._held[caller]:
            del self._held[caller]
        if caller in self._waiting:
            self._waiting[caller] = self._waiting.pop(caller)
        self._wake_waiters()

    def resize(self, capacity: int) -> None:
        self._capacity = capacity
        self._wake_waiters()

    def _wake_waiters(self) -> None:
        while self._waiting and self._taken < self._capacity:
            caller = min(self._waiting, key=self._held.__getitem__)
            waiter = self._waiting[caller].popleft()
            if not self._waiting[caller]:
                del self._waiting[caller]
            if not waiter.done():
                self._grant(caller)
                waiter.set_result(None)

    def _grant(self, caller: str) -> None:
        self._taken += 1
        self._held[caller] += 1
