"""Blobs on one machine: the files `blobs/OWNER/ID` under the data folder, each with a row in SQLite.

A file appears and disappears only under SQLite's write lock, so servers that share the folder agree on it. An upload is
answered before its file is synced. A row that is still unsynced when a server starts may have met a power cut, so
its file is hashed again before it is used.
"""

import asyncio
import fcntl
import hashlib
import os
import secrets
import sqlite3
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

from lowerdeck.server.sqlite_store import SqliteStore
from lowerdeck.workers.backend import StoreFull
from lowerdeck.workers.blob_store import (
    BlobKey,
    BlobRecord,
    DiskFull,
    StoredBlob,
    in_units,
    remove_abandoned,
    using_disk,
)

T = TypeVar("T")

PLACE = "the server's disk (LOWERDECK_DATA_DIR)"
READ_BYTES = 2**20
SELECT = "SELECT owner, id, record, revision, is_synced FROM blobs"
AT_REVISION = "WHERE owner = ? AND id = ? AND revision = ?"


class FileBlobs:
    def __init__(self, database: SqliteStore, data_dir: Path) -> None:
        self._database = database
        self._folder = data_dir.absolute() / "blobs"
        self._incoming = self._folder / "incoming"
        self._trusted: set[BlobKey] = set()  # unsynced, but written or checked by this process

    @asynccontextmanager
    async def receive(self, owner: str) -> AsyncIterator["_Incoming"]:
        with using_disk(PLACE):
            for folder in (self._folder.parent, self._folder, self._incoming):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor, name = tempfile.mkstemp(prefix=f"{owner}-", dir=self._incoming)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield _Incoming(self, owner, descriptor, Path(name))
        finally:
            Path(name).unlink(missing_ok=True)
            os.close(descriptor)

    async def adopt(self, file: Path, key: BlobKey, record: BlobRecord) -> bool:
        def insert(database: sqlite3.Connection) -> bool:
            values = (*key, in_units(record.size), record.model_dump_json(), _new_revision())
            if not database.execute("INSERT OR IGNORE INTO blobs VALUES (?, ?, ?, ?, ?, 0)", values).rowcount:
                return False
            self._path(key).parent.mkdir(mode=0o700, exist_ok=True)
            file.rename(self._path(key))
            self._trusted.add(key)
            return True

        return await self._transact(insert)

    async def find(self, key: BlobKey) -> StoredBlob | None:
        for *row, is_synced in await self._rows(f"{SELECT} WHERE owner = ? AND id = ?", *key):
            blob = _stored(*row)
            if await self._is_intact(key, is_synced):
                return blob
            await self.remove(blob)
        return None

    async def list(self, owner: str | None = None) -> Sequence[StoredBlob]:
        rows = await (self._rows(SELECT) if owner is None else self._rows(f"{SELECT} WHERE owner = ?", owner))
        return [_stored(*row) for *row, _ in rows]

    async def update(self, blob: StoredBlob) -> bool:
        values = (blob.record.model_dump_json(), _new_revision(), *blob.key, blob.revision)
        statement = f"UPDATE blobs SET record = ?, revision = ? {AT_REVISION}"
        return await self._transact(lambda database: database.execute(statement, values).rowcount > 0)

    async def remove(self, blob: StoredBlob) -> bool:
        def delete(database: sqlite3.Connection) -> bool:
            if not database.execute(f"DELETE FROM blobs {AT_REVISION}", (*blob.key, blob.revision)).rowcount:
                return False
            self._path(blob.key).unlink(missing_ok=True)
            self._trusted.discard(blob.key)
            return True

        return await self._transact(delete)

    async def used_bytes(self, owner: str) -> int:
        used = sum(row[0] or 0 for row in await self._rows("SELECT SUM(charge) FROM blobs WHERE owner = ?", owner))
        for path in self._incoming.glob(f"{owner}-*"):
            with suppress(FileNotFoundError):
                used += in_units(path.stat().st_size)
        return int(used)

    async def read(self, key: BlobKey) -> AsyncGenerator[bytes, None] | None:
        with using_disk(PLACE), suppress(FileNotFoundError):
            return _pieces(self._path(key).open("rb", buffering=0))
        return None

    async def local_path(self, key: BlobKey) -> Path:
        return self._path(key)

    async def sync(self, key: BlobKey) -> None:
        def sync_files() -> None:
            for path in (self._path(key), self._path(key).parent, self._folder):
                descriptor = os.open(path, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

        blob = await self.find(key)
        if blob is not None and key in self._trusted:
            with using_disk(PLACE), suppress(FileNotFoundError):
                await asyncio.to_thread(sync_files)
            statement, values = f"UPDATE blobs SET is_synced = 1 {AT_REVISION}", (*key, blob.revision)
            if await self._transact(lambda database: database.execute(statement, values).rowcount):
                self._trusted.discard(key)

    async def tidy(self) -> None:
        def remove_files_without_rows(database: sqlite3.Connection) -> None:
            database.execute("BEGIN IMMEDIATE")
            known = {self._path(BlobKey(*row)) for row in database.execute("SELECT owner, id FROM blobs")}
            for folder in set(self._folder.iterdir()) - {self._incoming}:
                for path in set(folder.glob("*")) - known:
                    path.unlink()
                with suppress(OSError):
                    folder.rmdir()

        if os.path.isdir(self._folder):
            await asyncio.to_thread(remove_abandoned, self._incoming.glob("*"))
            await self._transact(remove_files_without_rows)
            unsynced = {BlobKey(*row) for row in await self._rows("SELECT owner, id FROM blobs WHERE NOT is_synced")}
            self._trusted &= unsynced
            for key in unsynced:
                await self.sync(key)

    async def _is_intact(self, key: BlobKey, is_synced: bool) -> bool:
        def digest() -> str:
            with self._path(key).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()

        with using_disk(PLACE), suppress(FileNotFoundError):
            if is_synced or key in self._trusted:
                return self._path(key).exists()
            if await asyncio.to_thread(digest) == key.id:
                self._trusted.add(key)
                return True
        return False

    def _path(self, key: BlobKey) -> Path:
        return self._folder.joinpath(*key)

    async def _rows(self, query: str, *values: object) -> Sequence[Any]:
        return await self._database.read_all(query, *values)

    async def _transact(self, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            return await self._database.transact(work)
        except StoreFull as full:
            raise DiskFull(f"{PLACE} or its database (LOWERDECK_STORE_BYTES)") from full


class _Incoming:
    def __init__(self, store: FileBlobs, owner: str, descriptor: int, path: Path) -> None:
        self._store = store
        self._owner = owner
        self._descriptor = descriptor
        self._path = path

    async def write(self, pieces: Sequence[bytes]) -> None:
        def write_all() -> None:
            with open(self._descriptor, "wb", closefd=False) as file:
                file.writelines(pieces)

        with using_disk(PLACE):
            await asyncio.to_thread(write_all)

    def path(self) -> Path:
        return self._path

    async def keep(self, id: str, record: BlobRecord) -> bool:
        return await self._store.adopt(self._path, BlobKey(self._owner, id), record)


def _stored(owner: str, id: str, record: str, revision: int) -> StoredBlob:
    return StoredBlob(BlobKey(owner, id), BlobRecord.model_validate_json(record), revision)


def _new_revision() -> int:
    """Random, so that a blob that is removed and stored again does not repeat one."""
    return secrets.randbits(62)


async def _pieces(file: IO[bytes]) -> AsyncGenerator[bytes, None]:
    with file:
        while piece := await asyncio.to_thread(file.read, READ_BYTES):
            yield piece
