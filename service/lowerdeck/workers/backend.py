"""The interfaces behind which one machine and a fleet differ. The server is written against these alone."""

from collections.abc import Callable, Collection
from typing import Literal, NamedTuple, Protocol, TypeAlias

from lowerdeck.workers.intake import Unavailable
from lowerdeck.workers.protocol import Profile, Reply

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

    def check_available(self) -> None:
        """Raises Unavailable if no request could be answered now."""

    async def submit(self, body: bytes, caller: str, on_start: Callable[[], object]) -> Reply:
        """Answer a compile body when it is the caller's turn. Cancelling this stops the work."""

    async def close(self) -> None:
        """Refuse every waiting and running request."""


class StoredJob(NamedTuple):
    caller: str
    state: State
    response: bytes | None = None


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

    async def add_job(self, job_id: str, caller: str, body: bytes) -> None:
        """Once this returns, the job is delivered at least once to some server's listener."""

    async def read_job(self, job_id: str) -> StoredJob | None: ...

    async def advance_job(self, job_id: str, state: State, response: bytes | None = None) -> bool:
        """False, and no change, if the job has ended already."""

    async def add_snippet(self, snippet_id: str, body: bytes) -> None: ...

    async def read_snippet(self, snippet_id: str) -> bytes | None: ...


class Backend(NamedTuple):
    workers: Workers
    store: Store
