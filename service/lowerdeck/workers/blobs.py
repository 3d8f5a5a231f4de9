"""Each caller's blobs, with their quota, lifetime and pins. It is the same on one machine and in a fleet."""

import asyncio
import hashlib
import re
import time
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from lowerdeck.workers.blob_store import UNIT_BYTES, BlobKey, BlobRecord, BlobStore, Incoming, StoredBlob, in_units
from lowerdeck.workers.intake import NoBlob, Refusal
from lowerdeck_api import BlobInfo

if TYPE_CHECKING:  # a worker process imports this module, and has no use for pydantic-settings
    from lowerdeck.settings import Settings

ID = re.compile("[0-9a-f]{64}")
BATCH_BYTES = 2**21  # hashed and written at a time
CHECK_QUOTA_EVERY_BYTES = 2**25
IN_USE_S = 10  # a blob is not evicted so soon after a use, since the request that needs it may be on its way
HOLDER_DELAY_S = 60  # the longest between a pin and the storing of its holder
MOST_SWEEP_PAUSE_S = 300

IsAlive: TypeAlias = Callable[[str], Awaitable[bool | None]]
"""Whether the holder with this id still needs its blobs. None if there is no such holder."""


class Blobs:
    """A pin keeps a blob past its lifetime and its deletion. Its holder is named `KIND.ID`, such as `job.3f2a`.

    A pin lasts until `unpin`. If its kind is in `holders`, it also lapses with the holder, so a crash leaks none.
    """

    def __init__(self, store: BlobStore, settings: "Settings") -> None:
        self.holders: dict[str, IsAlive] = {}
        self._store = store
        self._settings = settings
        self._touch_every_s = min(IN_USE_S / 4, settings.blob_ttl_s / 10)

    async def put(
        self, caller: str, pieces: AsyncIterable[bytes], size: int | None = None, *, evictable: bool = False
    ) -> BlobInfo:
        """Store a stream. Its `size`, if known, makes a refusal come before the first byte."""
        await self._admit(caller, size or 0)
        digest, received, checked = hashlib.sha256(), 0, 0

        def hash_all(batch: Sequence[bytes]) -> None:
            for piece in batch:
                digest.update(piece)

        async def write(batch: Sequence[bytes]) -> None:
            hashing = asyncio.create_task(asyncio.to_thread(hash_all, batch))
            await incoming.write(batch)
            await hashing

        async with self._store.receive(_owner(caller)) as incoming:
            writing = asyncio.create_task(incoming.write([]))  # overlaps with receiving the next batch
            try:
                async for batch in _batches(pieces):
                    received += sum(map(len, batch))
                    self._check_size(received)
                    await asyncio.shield(writing)
                    if received - checked > CHECK_QUOTA_EVERY_BYTES:
                        checked = received
                        await self._make_room(caller, 0)
                    writing = asyncio.create_task(write(batch))
                await asyncio.shield(writing)
            finally:
                await asyncio.gather(writing, return_exceptions=True)
            await self._keep(caller, incoming, digest.hexdigest(), received, evictable)
        return BlobInfo(id=digest.hexdigest(), bytes=received)

    @asynccontextmanager
    async def filling(self, caller: str, id: str, size: int) -> AsyncIterator[Path]:
        """A file for a worker process to fill. It becomes an evictable blob unless the block raises."""
        await self._admit(caller, size)
        async with self._store.receive(_owner(caller)) as incoming:
            yield incoming.path()
            await self._keep(caller, incoming, id, size, evictable=True)

    async def size(self, caller: str, id: str) -> int:
        """Raises NoBlob, as every method that takes an id does. Each also restarts the blob's lifetime."""
        return (await self._use(caller, id)).record.size

    async def has(self, caller: str, id: str) -> bool:
        with suppress(NoBlob):
            return await self.size(caller, id) >= 0
        return False

    async def read(self, caller: str, id: str) -> tuple[int, AsyncGenerator[bytes, None]]:
        blob = await self._use(caller, id)
        if (pieces := await self._store.read(blob.key)) is None:
            raise NoBlob(id)
        return blob.record.size, pieces

    async def local_path(self, caller: str, id: str) -> Path:
        """For a worker, which also sees a deleted blob that is pinned. Open it at once: it may be a cached copy."""
        blob = await self._use(caller, id, even_deleted=True)
        if (path := await self._store.local_path(blob.key)) is None:
            raise NoBlob(id)
        return path

    async def delete(self, caller: str, id: str) -> None:
        blob = await self._use(caller, id)
        if deleted := await self._change(blob.key, lambda record: {"is_deleted": True}):
            await self._collect(deleted)

    async def pin(self, caller: str, ids: Iterable[str], holder: str) -> None:
        """Call it before the holder is stored. Idempotent; if it raises, it has pinned none."""
        keys = [(await self._use(caller, id)).key for id in ids]
        try:
            for key in keys:
                await self._store.sync(key)
                blob = await self._store.find(key)
                lapsed = set(blob.record.pins) - await self._live_pins(blob.record) if blob else set()
                if not await self._repin(key, drop=lapsed, add={holder: time.time()}):
                    raise NoBlob(key.id)
        except Refusal:
            with suppress(Refusal):
                await self.unpin(caller, [key.id for key in keys], holder)
            raise

    async def sync_early(self, caller: str, id: str) -> None:
        """Do the slow part of a `pin` in advance. A failure is left for the pin to meet."""
        with suppress(Refusal):
            await self._store.sync((await self._use(caller, id)).key)

    async def unpin(self, caller: str, ids: Iterable[str], holder: str) -> None:
        for id in ids:
            if blob := await self._repin(BlobKey(_owner(caller), id), drop={holder}, add={}):
                await self._collect(blob)

    async def sweep(self) -> None:
        """Remove what has expired, until it is cancelled."""
        pause_s = min(self._settings.blob_ttl_s / 4, MOST_SWEEP_PAUSE_S)
        while True:
            with suppress(Refusal):
                await self.sweep_once()
            await asyncio.sleep(pause_s)

    async def sweep_once(self) -> None:
        await self._store.tidy()
        for blob in await self._store.list():
            await self._collect(blob)

    async def _use(self, caller: str, id: str, *, even_deleted: bool = False) -> StoredBlob:
        blob = await self._store.find(BlobKey(_owner(caller), id)) if ID.fullmatch(id) else None
        if blob is None or (blob.record.is_deleted and not even_deleted):
            raise NoBlob(id)
        if time.time() - blob.record.used > self._touch_every_s:
            with suppress(Refusal):  # a full store can still be read
                await self._store.update(_with(blob, {"used": time.time()}))
        return blob

    async def _keep(self, caller: str, incoming: Incoming, id: str, size: int, evictable: bool) -> None:
        def renew(record: BlobRecord) -> dict[str, object]:
            is_evictable = evictable and (record.is_evictable or record.is_deleted)
            return {"used": time.time(), "is_deleted": False, "is_evictable": is_evictable}

        while not await self._change(BlobKey(_owner(caller), id), renew):
            await self._make_room(caller, 0)
            if await incoming.keep(id, BlobRecord(size=size, used=time.time(), is_evictable=evictable)):
                return

    async def _change(self, key: BlobKey, changes: Callable[[BlobRecord], dict[str, object]]) -> StoredBlob | None:
        """The blob afterwards, or None if there is none."""
        while blob := await self._store.find(key):
            if await self._store.update(_with(blob, changes(blob.record))):
                return await self._store.find(key)
        return None

    async def _repin(self, key: BlobKey, drop: set[str], add: dict[str, float]) -> StoredBlob | None:
        return await self._change(
            key, lambda old: {"pins": {h: at for h, at in old.pins.items() if h not in drop} | add}
        )

    async def _live_pins(self, record: BlobRecord) -> set[str]:
        live = set()
        for holder, pinned_at in record.pins.items():
            kind, _, id = holder.partition(".")
            is_alive = await self.holders[kind](id) if kind in self.holders else True
            if is_alive or (is_alive is None and time.time() - pinned_at < HOLDER_DELAY_S):
                live.add(holder)
        return live

    async def _collect(self, blob: StoredBlob, *, evict: bool = False) -> bool:
        """Remove the blob if it is due and unpinned. A use or a pin since it was read makes the removal fail."""
        record, idle_s = blob.record, time.time() - blob.record.used
        is_due = record.is_deleted or idle_s > self._settings.blob_ttl_s
        if is_due or (evict and record.is_evictable and idle_s > IN_USE_S):
            return not await self._live_pins(record) and await self._store.remove(blob)
        return False

    async def _admit(self, caller: str, size: int) -> None:
        self._check_size(size)
        await self._make_room(caller, in_units(size))

    def _check_size(self, size: int) -> None:
        if size > (limit := self._settings.blob_bytes):
            raise Refusal(413, f"the blob is larger than the limit of {limit} bytes (LOWERDECK_BLOB_BYTES)")

    async def _make_room(self, caller: str, size: int) -> None:
        setting = "public_blob_quota_bytes" if caller.startswith("address:") else "blob_quota_bytes"
        owner, quota = _owner(caller), max(getattr(self._settings, setting), UNIT_BYTES)
        used = await self._store.used_bytes(owner)
        if used + size > quota >= size:
            for blob in sorted(await self._store.list(owner), key=lambda blob: blob.record.used):
                if await self._collect(blob, evict=True):
                    used -= in_units(blob.record.size)
                if used + size <= quota * 7 // 8:  # a margin, so that not every upload has to list them
                    break
            used = await self._store.used_bytes(owner)
        if used + size > quota:
            limit = f"{quota} bytes (LOWERDECK_{setting.upper()})"
            raise Refusal(507, f"the blob would take your blobs past their quota of {limit}; delete some")


def _owner(caller: str) -> str:
    return hashlib.sha256(caller.encode()).hexdigest()[:32]


def _with(blob: StoredBlob, changes: dict[str, object]) -> StoredBlob:
    return blob._replace(record=blob.record.model_copy(update=changes))


async def _batches(pieces: AsyncIterable[bytes]) -> AsyncIterator[list[bytes]]:
    batch, size = [], 0
    async for piece in pieces:
        batch.append(piece)
        size += len(piece)
        if size >= BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch
