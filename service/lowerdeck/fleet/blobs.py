"""Blobs in a fleet: the objects `OWNER/ID` of a NATS object store, each with its record in the object's metadata.

The client's own `ObjectStore` needs an object's name before its bytes, reads from a blocking file and has no
compare-and-set, so this module writes the same format itself: chunks under one subject, and then the object's
description under another. That subject's sequence number is the blob's revision.
"""

import asyncio
import base64
import hashlib
import json
import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from nats.js.errors import APIError, NotFoundError

from lowerdeck.fleet import blob_copies
from lowerdeck.fleet.blob_copies import BlobCopies
from lowerdeck.fleet.broker import FAILURES, NAME, Broker, BrokerFull, reaching_nats
from lowerdeck.fleet.streams import call_api
from lowerdeck.settings import Settings
from lowerdeck.workers.blob_store import UNIT_BYTES, BlobKey, BlobRecord, DiskFull, StoredBlob, using_disk
from lowerdeck.workers.intake import Unavailable

BUCKET = f"{NAME}_blobs"
STREAM = f"OBJ_{BUCKET}"
CHUNKS = f"$O.{BUCKET}.C"  # .OWNER.RANDOM
META = f"$O.{BUCKET}.M"  # .NAME, in base64
WRONG_LAST_SEQUENCE = 10071
ABANDONED_S = 120  # chunks with no description, and none added for this long, are a dead server's upload
FILE_READ_BYTES = 2**21


class _Object(NamedTuple):
    blob: StoredBlob
    nuid: str
    chunks: int


class NatsBlobs:
    def __init__(self, broker: Broker, settings: Settings) -> None:
        self.broker = broker
        self.copies = BlobCopies(settings.blob_copies_bytes)
        self._fetching: WeakValueDictionary[BlobKey, asyncio.Lock] = WeakValueDictionary()
        self._undescribed: dict[tuple[str, int], float] = {}  # a chunk subject and its count, and when first seen so

    @property
    def chunk_bytes(self) -> int:
        return min(UNIT_BYTES, self.broker.client.max_payload // 2)

    async def open(self) -> None:
        await self.broker.declare(
            lambda: self.broker.declare_stream(STREAM, f"{CHUNKS}.> {META}.>", allow_rollup_hdrs=True)
        )

    @asynccontextmanager
    async def receive(self, owner: str) -> AsyncIterator["_Incoming"]:
        incoming = _Incoming(self, owner)
        try:
            yield incoming
        finally:
            await incoming.close()

    async def find(self, key: BlobKey) -> StoredBlob | None:
        found = await self._describe(_meta_subject(key))
        return found and found.blob

    async def list(self, owner: str | None = None) -> Sequence[StoredBlob]:
        return [each.blob async for each in self._objects(owner)]

    async def update(self, blob: StoredBlob) -> bool:
        found = await self._describe(_meta_subject(blob.key))
        return found is not None and await self.publish(found._replace(blob=blob))

    async def remove(self, blob: StoredBlob) -> bool:
        found = await self._describe(_meta_subject(blob.key))
        with self.reaching():
            if found is None or found.blob.revision != blob.revision:
                return False
            if not await self.broker.delete_message(STREAM, blob.revision):
                return False
            await self.purge(f"{CHUNKS}.{found.nuid}")
        return True

    async def used_bytes(self, owner: str) -> int:
        return await self.count_chunks(f"{CHUNKS}.{owner}.*") * self.chunk_bytes

    async def count_chunks(self, subject: str) -> int:
        return sum((await self._counts(subject)).values())

    async def read(self, key: BlobKey) -> AsyncGenerator[bytes, None] | None:
        found = await self._describe(_meta_subject(key))
        return found and self._chunks(found)

    async def local_path(self, key: BlobKey) -> Path | None:
        async with self._fetching.setdefault(key, asyncio.Lock()):
            if path := self.copies.find(key):
                return path
            if (found := await self._describe(_meta_subject(key))) is None:
                return None
            self.copies.make_room(found.blob.record.size)
            path, digest = self.copies.new_file(), hashlib.sha256()
            try:
                with using_disk(blob_copies.PLACE), path.open("wb") as file:
                    async with aclosing(self._chunks(found)) as chunks:
                        async for chunk in chunks:
                            digest.update(chunk)
                            file.write(chunk)
                if digest.hexdigest() != key.id:
                    await self.remove(found.blob)  # so that it can be stored again
                    return None
                return self.copies.add(key, path, found.blob.record.size)
            finally:
                path.unlink(missing_ok=True)

    async def sync(self, key: BlobKey) -> None:
        """NATS has acknowledged every chunk, and its own `sync_interval` decides the rest."""

    async def tidy(self) -> None:
        counts = await self._counts(f"{CHUNKS}.>")
        async for each in self._objects(None):
            counts.pop(f"{CHUNKS}.{each.nuid}", None)
        now = time.monotonic()
        self._undescribed = {upload: self._undescribed.get(upload, now) for upload in counts.items()}
        for (subject, _), seen_at in self._undescribed.items():
            if now - seen_at > ABANDONED_S:
                with self.reaching():
                    await self.purge(subject)

    async def publish(self, described: _Object) -> bool:
        """Write an object's description, if the present one has the blob's revision. With no description that is 0."""
        key, record, revision = described.blob
        description = {
            "name": "/".join(key),
            "bucket": BUCKET,
            "nuid": described.nuid,
            "size": record.size,
            "chunks": described.chunks,
            "digest": "SHA-256=" + base64.urlsafe_b64encode(bytes.fromhex(key.id)).decode(),
            "metadata": {"lowerdeck": record.model_dump_json()},
        }
        headers = {"Nats-Rollup": "sub", "Nats-Expected-Last-Subject-Sequence": str(revision)}
        with self.reaching():
            try:
                await self.broker.jetstream.publish(
                    _meta_subject(key), json.dumps(description).encode(), headers=headers
                )
            except APIError as error:
                if error.err_code != WRONG_LAST_SEQUENCE:
                    raise
                return False
        return True

    async def purge(self, subject: str) -> None:
        await call_api(self.broker.client, f"STREAM.PURGE.{STREAM}", {"filter": subject})

    @contextmanager
    def reaching(self) -> Iterator[None]:
        self.broker.check_connected()
        try:
            with reaching_nats():
                yield
        except BrokerFull as error:
            raise DiskFull("the storage of NATS") from error

    async def _message(self, **which: object) -> tuple[int, bytes] | None:
        with self.reaching(), suppress(NotFoundError):
            message = (await call_api(self.broker.client, f"STREAM.MSG.GET.{STREAM}", which))["message"]
            return message["seq"], base64.b64decode(message.get("data", ""))
        return None

    async def _describe(self, subject: str) -> _Object | None:
        if (message := await self._message(last_by_subj=subject)) is None:
            return None
        revision, fields = message[0], json.loads(message[1])
        record = BlobRecord.model_validate_json(fields["metadata"]["lowerdeck"])
        return _Object(
            StoredBlob(BlobKey(*fields["name"].split("/")), record, revision), fields["nuid"], fields["chunks"]
        )

    async def _objects(self, owner: str | None) -> AsyncIterator[_Object]:
        for subject in await self._counts(f"{META}.>"):
            name = base64.urlsafe_b64decode(subject.rpartition(".")[2]).decode()
            if name.startswith(owner or "") and (found := await self._describe(subject)):
                yield found

    async def _counts(self, subjects: str) -> dict[str, int]:
        """The number of messages under each subject. NATS sends them in pages."""
        counts: dict[str, int] = {}
        while True:
            with self.reaching():
                request = {"subjects_filter": subjects, "offset": len(counts)}
                reply: dict[str, Any] = await call_api(self.broker.client, f"STREAM.INFO.{STREAM}", request)
            page = reply["state"].get("subjects") or {}
            is_new = not page.keys() <= counts.keys()
            counts |= page
            if not is_new or len(counts) >= reply.get("total", 0):
                return counts

    async def _chunks(self, found: _Object) -> AsyncGenerator[bytes, None]:
        """Pulled a few at a time, so that a slow reader does not make them pile up here."""
        left, jetstream = found.chunks, self.broker.jetstream
        config = {"filter_subject": f"{CHUNKS}.{found.nuid}", "ack_policy": "none", "num_replicas": 1}
        config |= {"inactive_threshold": ABANDONED_S * 10**9, "mem_storage": True}
        with self.reaching():
            request = {"stream_name": STREAM, "config": config}
            name = (await call_api(self.broker.client, f"CONSUMER.CREATE.{STREAM}", request))["name"]
            subscription = await jetstream.pull_subscribe_bind(name, STREAM)
        try:
            while left:
                with self.reaching():
                    messages = await subscription.fetch(min(left, 16), timeout=self.broker.lease_s)
                for message in messages:
                    left -= 1
                    if message.metadata.sequence.consumer != found.chunks - left:
                        raise Unavailable("a piece of the blob was lost on its way from NATS", 1)
                    yield message.data
        finally:
            with suppress(*FAILURES):
                await subscription.unsubscribe()
                await self.broker.client.publish(f"$JS.API.CONSUMER.DELETE.{STREAM}.{name}", reply=f"{NAME}.unread")


class _Incoming:
    def __init__(self, store: NatsBlobs, owner: str) -> None:
        self._store = store
        self._owner = owner
        self._nuid = f"{owner}.{secrets.token_hex(12)}"
        self._subject = f"{CHUNKS}.{self._nuid}"
        self._pending = b""
        self._chunks = 0
        self._file: Path | None = None
        self._is_flushed = False
        self._may_be_kept = False

    async def write(self, pieces: Sequence[bytes]) -> None:
        data, size = b"".join([self._pending, *pieces]), self._store.chunk_bytes
        whole = len(data) - len(data) % size
        self._pending = data[whole:]
        for start in range(0, whole, size):
            await self._send(data[start : start + size])

    def path(self) -> Path:
        self._file = self._store.copies.new_file()
        return self._file

    async def keep(self, id: str, record: BlobRecord) -> bool:
        if not self._is_flushed:
            await self._flush()
        blob = StoredBlob(BlobKey(self._owner, id), record, 0)
        self._may_be_kept = True  # if no answer comes, `tidy` settles it
        self._may_be_kept = await self._store.publish(_Object(blob, self._nuid, self._chunks))
        return self._may_be_kept

    async def close(self) -> None:
        if self._file is not None:
            self._file.unlink(missing_ok=True)
        if self._chunks and not self._may_be_kept:
            with suppress(*FAILURES):
                await self._store.purge(self._subject)

    async def _flush(self) -> None:
        if self._file is not None:
            with using_disk(blob_copies.PLACE), self._file.open("rb") as file:
                while piece := file.read(FILE_READ_BYTES):
                    await self.write([piece])
        if self._pending or not self._chunks:
            await self._send(self._pending)
        self._is_flushed = True
        if await self._store.count_chunks(self._subject) != self._chunks:
            raise Unavailable("NATS lost part of the blob while it was being stored; send it again", 1)

    async def _send(self, chunk: bytes) -> None:
        self._chunks += 1
        with self._store.reaching():
            await self._store.broker.jetstream.publish(self._subject, chunk)


def _meta_subject(key: BlobKey) -> str:
    return f"{META}.{base64.urlsafe_b64encode('/'.join(key).encode()).decode()}"
