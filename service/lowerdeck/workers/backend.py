"""The interfaces behind which one machine and a fleet differ. The server is written against these alone."""

from collections.abc import Callable, Collection
from typing import Literal, NamedTuple, Protocol, TypeAlias

from pydantic import BaseModel

from lowerdeck.workers.blobs import Blobs
from lowerdeck.workers.intake import Unavailable
from lowerdeck.workers.protocol import Order, Profile, Reply

State: TypeAlias = Literal["queued", "running", "done", "cancelled"]
UNFINISHED = ("queued", "running")


class Workers(Protocol):
    """Where requests are answered: a `Pool` of processes, or a `Dispatcher` behind NATS."""

    @property
    def profile(self) -> Profile: ...

    @property
    def size(self) -> int:
        """How many jobs can run at once."""

    @property
    def devices(self) -> list[str]: ...

    @property
    def engines(self) -> Collection[str]:
        """The `Profile.engine` of every worker that is up."""

    def check_available(self, device: str = "cpu") -> None:
        """Raises Unavailable if no request for the device could be answered now."""

    async def submit(self, body: bytes, caller: str, on_start: Callable[[], object]) -> Reply:
        """Answer a compile body when it is the caller's turn. Cancelling this stops the work."""

    async def submit_order(self, order: Order, body: bytes, caller: str) -> Reply:
        """The same for a program. A loaded one's response is followed by a line with its signatures."""

    async def unload(self, program: str) -> None:
        """Free the memory of a program that is no longer stored. Best effort."""

    async def close(self) -> None:
        """Refuse every waiting and running request."""


class StoredJob(NamedTuple):
    caller: str
    state: State
    response: bytes | None = None


class IdempotencyKey(NamedTuple):
    name: str
    """A digest of the caller and the key that it sent."""
    body_digest: str


class Claim(NamedTuple):
    """The job that an idempotency key belongs to, and the digest of the body that made it."""

    job_id: str
    body_digest: str


class StoreListener(Protocol):
    def run_job(self, job_id: str, caller: str, body: bytes) -> None:
        """This server now owns the job: it is new, or its previous server has died."""

    def job_ended(self, job_id: str) -> None:
        """A best-effort notice that another server has ended the job."""


class StoreFull(Unavailable):
    def __init__(self) -> None:
        super().__init__("the store of jobs and snippets is full; free some disk, or raise LOWERDECK_STORE_BYTES", 60)


class Store(Protocol):
    """Durable jobs and snippets, in SQLite or in NATS. A method that fails raises Unavailable."""

    async def supply_jobs(self, listener: StoreListener) -> None:
        """Runs until it is cancelled."""

    async def add_job(self, job_id: str, caller: str, body: bytes, key: IdempotencyKey | None) -> Claim | None:
        """Once this returns None, the job is delivered at least once to some server's listener.

        If another job has claimed the key, nothing is added, and that claim is returned.
        """

    async def read_claim(self, key: IdempotencyKey) -> Claim | None: ...

    async def read_job(self, job_id: str) -> StoredJob | None: ...

    async def advance_job(self, job_id: str, state: State, response: bytes | None = None) -> bool:
        """False, and no change, if the job has ended already."""

    async def add_snippet(self, snippet_id: str, body: bytes) -> None: ...

    async def read_snippet(self, snippet_id: str) -> bytes | None: ...


class ProgramRecord(BaseModel):
    """A stored program. Its request is in a blob, as its text may be."""

    caller: str
    order: Order
    """For its runs."""
    blobs: list[str]
    """Those that it has pinned."""
    signatures: str
    """As JSON."""
    used: float


class ProgramStore(Protocol):
    """A method that fails raises Unavailable."""

    async def add(self, record: ProgramRecord) -> None: ...

    async def read(self, program: str) -> ProgramRecord | None: ...

    async def touch(self, program: str, used: float) -> None:
        """Does nothing if it has been removed."""

    async def remove(self, program: str) -> None: ...

    async def count(self, caller: str) -> int: ...

    async def unused_since(self, time: float) -> list[ProgramRecord]: ...


class Usage(NamedTuple):
    """What each caller uses of one server."""

    unfinished: dict[str, int]
    requests: dict[str, int]
    """Those counted against its rate since the last report."""


class UsageLedger(Protocol):
    def report_usage(self) -> Usage: ...

    def note_peer_usage(self, server: str, usage: Usage) -> None: ...


class Peers(Protocol):
    """The other API servers of a fleet."""

    async def share_usage(self, ledger: UsageLedger) -> None:
        """Runs until it is cancelled."""


class Backend(NamedTuple):
    workers: Workers
    store: Store
    blobs: Blobs
    programs: ProgramStore
    peers: Peers | None = None
