"""Admission control: limits on the queue as a whole, and on each caller's rate and concurrency."""

import math
import time
from collections import Counter, OrderedDict
from typing import NamedTuple, Self

from lowerdeck.server.access import LOCAL, has_key
from lowerdeck.settings import Settings
from lowerdeck.workers.backend import Usage
from lowerdeck.workers.intake import Refusal, Unavailable

BURST_S = 5  # a caller who has been quiet may send this many seconds' worth at once
MAX_CALLERS = 65536


class Quota(NamedTuple):
    rate: float
    concurrency: int
    setting: str


class Admission:
    def __init__(self, settings: Settings, *, has_peers: bool = False) -> None:
        self.count = 0
        self.bytes = 0
        self._settings = settings
        self._key_quota = Quota(settings.key_rate, settings.key_concurrency, "LOWERDECK_KEY")
        self._public_quota = Quota(settings.public_rate, settings.public_concurrency, "LOWERDECK_PUBLIC")
        self._unfinished: Counter[str] = Counter()
        self._sizes: Counter[str] = Counter()
        self._refilled_at: OrderedDict[str, float] = OrderedDict()  # when each caller's token bucket is full again
        self._has_peers = has_peers
        self._unreported: Counter[str] = Counter()
        self._unfinished_on_peers: dict[str, dict[str, int]] = {}

    def pace(self, caller: str) -> None:
        """Count one request against the caller's rate, or refuse it."""
        if quota := self._quota(caller):
            early_s = self._refilled_at.get(caller, 0) - time.monotonic() - BURST_S
            if early_s > 0:
                detail = f"the limit is {quota.rate:g} requests a second ({quota.setting}_RATE)"
                raise Refusal(429, detail, retry_after_s=math.ceil(early_s))
            self.charge(caller, 1)

    def charge(self, caller: str, requests: int) -> None:
        """This may leave the caller in debt, so that a batch can be larger than a burst."""
        if self._has_peers and caller != LOCAL:
            self._unreported[caller] += requests
        self._take_tokens(caller, requests)

    def report_usage(self) -> Usage:
        requests, self._unreported = self._unreported, Counter()
        return Usage({caller: count for caller, count in self._unfinished.items() if caller != LOCAL}, requests)

    def note_peer_usage(self, server: str, usage: Usage) -> None:
        for caller, requests in usage.requests.items():
            self._take_tokens(caller, requests)
        if usage.unfinished:
            self._unfinished_on_peers[server] = usage.unfinished
        else:
            self._unfinished_on_peers.pop(server, None)

    def _unfinished_anywhere(self, caller: str) -> int:
        count = self._unfinished[caller]
        for unfinished in self._unfinished_on_peers.values():
            count += unfinished.get(caller, 0)
        return count

    def _take_tokens(self, caller: str, requests: int) -> None:
        if quota := self._quota(caller):
            self._refilled_at[caller] = max(self._refilled_at.pop(caller, 0), time.monotonic()) + requests / quota.rate
            if len(self._refilled_at) > MAX_CALLERS:
                self._refilled_at.popitem(last=False)

    def admit(self, caller: str) -> "Slot":
        self.pace(caller)
        if (quota := self._quota(caller)) and self._unfinished_anywhere(caller) >= quota.concurrency:
            detail = f"the limit is {quota.concurrency} unfinished requests and jobs ({quota.setting}_CONCURRENCY)"
            raise Refusal(429, detail, retry_after_s=1)
        if self.count >= self._settings.queue_size:
            raise Unavailable(f"the queue is full, at {self.count} requests and jobs (LOWERDECK_QUEUE_SIZE)", 1)
        return Slot(self, caller, 0)

    def check_room(self, caller: str, size: int) -> None:
        total, largest = self._settings.queue_bytes, self._settings.body_bytes
        if self.bytes + size > max(total, largest):
            raise Unavailable(f"the queue is full, at {self.bytes} bytes (LOWERDECK_QUEUE_BYTES)", 1)
        if self._quota(caller) and self._sizes[caller] + size > (share := max(total // 4, largest)):
            detail = f"one caller's unfinished work may hold {share} bytes (a quarter of LOWERDECK_QUEUE_BYTES)"
            raise Refusal(429, detail, retry_after_s=1)

    def account(self, caller: str, count: int, size: int) -> None:
        self.count += count
        self.bytes += size
        self._unfinished[caller] += count
        self._sizes[caller] += size
        if not self._unfinished[caller]:
            del self._unfinished[caller], self._sizes[caller]

    def _quota(self, caller: str) -> Quota | None:
        if caller == LOCAL:
            return None
        return self._key_quota if has_key(caller) else self._public_quota


class Slot:
    """One request's or job's share of the queue, held until the `with` block ends."""

    def __init__(self, admission: Admission, caller: str, size: int) -> None:
        self.caller = caller
        self.size = size
        self._admission = admission
        admission.account(caller, 1, size)

    def grow(self, size: int) -> None:
        self._admission.check_room(self.caller, size)
        self._admission.account(self.caller, 0, size)
        self.size += size

    def release(self) -> None:
        self._admission.account(self.caller, -1, -self.size)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
