"""Where blobs are kept: the interface that files and NATS's object store both implement. `Blobs` holds the policy."""

import fcntl
import logging
import os
import shutil
import time
from collections.abc import AsyncGenerator, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from errno import EDQUOT, EFBIG, ENOSPC
from pathlib import Path
from typing import NamedTuple, Protocol

from pydantic import BaseModel

from lowerdeck.workers.intake import Refusal

log = logging.getLogger(__name__)

# A blob counts against the quota in whole units, which also bounds the number of blobs.
UNIT_BYTES = 2**17
_TIME_TO_LOCK_S = 2


class BlobKey(NamedTuple):
    """Owners share nothing, not even equal bytes, so that none can tell what another has stored."""

    owner: str
    """A digest of the caller."""
    id: str


class BlobRecord(BaseModel):
    size: int
    used: float
    """When it was last stored or used. Its lifetime counts from then."""
    is_evictable: bool = False
    is_deleted: bool = False
    """Its owner has deleted it, and only a pin keeps it."""
    pins: dict[str, float] = {}
    """Each holder, and when it pinned the blob."""


class StoredBlob(NamedTuple):
    key: BlobKey
    record: BlobRecord
    revision: int


class Incoming(Protocol):
    """A blob that is being written, whose id is not yet known."""

    async def write(self, pieces: Sequence[bytes]) -> None: ...

    def path(self) -> Path:
        """An empty file for another process to fill, in place of `write`."""

    async def keep(self, id: str, record: BlobRecord) -> bool:
        """False, and no change, if the owner has this blob already."""


class BlobStore(Protocol):
    """A change succeeds only on the revision that was read. A method that fails raises a Refusal."""

    def receive(self, owner: str) -> AbstractAsyncContextManager[Incoming]:
        """Unless it is kept, nothing is left of it when the block ends."""

    async def find(self, key: BlobKey) -> StoredBlob | None: ...

    async def list(self, owner: str | None = None) -> Sequence[StoredBlob]: ...

    async def update(self, blob: StoredBlob) -> bool: ...

    async def remove(self, blob: StoredBlob) -> bool: ...

    async def used_bytes(self, owner: str) -> int:
        """In whole units, with the blobs that are being written by any server."""

    async def read(self, key: BlobKey) -> AsyncGenerator[bytes, None] | None:
        """Its bytes, piece by piece."""

    async def local_path(self, key: BlobKey) -> Path | None:
        """A file on this machine that holds its bytes."""

    async def sync(self, key: BlobKey) -> None:
        """Returns once the bytes would survive a power cut."""

    async def tidy(self) -> None:
        """Clean up after processes that died."""


class DiskFull(Refusal):
    def __init__(self, place: str) -> None:
        super().__init__(507, f"there is no room for the blob: {place} is full; free some space, or delete some blobs")


def in_units(size: int) -> int:
    return max(-(-size // UNIT_BYTES), 1) * UNIT_BYTES


@contextmanager
def using_disk(place: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (ENOSPC, EDQUOT, EFBIG):
            raise DiskFull(place) from error
        log.error("cannot use %s for blobs: %s", place, error)
        raise Refusal(507, f"{place} cannot be used for blobs: {error.strerror}") from error


def remove_abandoned(paths: Iterable[Path]) -> None:
    """Remove the files and folders that no process has locked with `flock`. A lock ends when its process does."""
    for path in paths:
        with suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                status = os.fstat(descriptor)
                if status.st_uid == os.getuid() and time.time() - status.st_mtime > _TIME_TO_LOCK_S:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(path) if path.is_dir() else path.unlink()
            finally:
                os.close(descriptor)
