"""All that differs between one machine and many. The queue, the cache, jobs and routes are written against this."""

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
        """Refuse all that waits or runs."""


class StoredJob(NamedTuple):
    caller: str
    state: State
    response: bytes | None = None


class StoreListener(Protocol):
    def run_job(self, job_id: str, caller: str, body: bytes) -> None:
        """The job is this server's to finish: it is new, or the server that had it is gone."""

    def job_ended(self, job_id: str) -> None:
        """A hint, which may not come, that another server has ended the job."""


class StoreFull(Unavailable):
    def __init__(self) -> None:
        super().__init__("the store of jobs and snippets is full; free some disk, or raise LOWERDECK_STORE_BYTES", 60)


class Store(Protocol):
    """What outlives a server, in SQLite or in NATS. A method that fails raises Unavailable."""

    async def supply_jobs(self, listener: StoreListener) -> None:
        """Runs until it is cancelled."""

    async def add_job(self, job_id: str, caller: str, body: bytes) -> None:
        """Once this returns, some server's listener will get the job, again and again until it has ended."""

    async def read_job(self, job_id: str) -> StoredJob | None: ...

    async def advance_job(self, job_id: str, state: State, response: bytes | None = None) -> bool:
        """False, and no change, if the job has ended already."""

    async def add_snippet(self, snippet_id: str, body: bytes) -> None: ...

    async def read_snippet(self, snippet_id: str) -> bytes | None: ...


class Backend(NamedTuple):
    workers: Workers
    store: Store
