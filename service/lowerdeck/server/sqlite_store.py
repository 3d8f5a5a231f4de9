"""Jobs, snippets, programs and the index of blobs in one SQLite file, which the servers on a machine may share.

A server picks a random number, marks its jobs with it, and locks that byte of a second file. The kernel releases the
lock when the server ends, however it ends, and only then may another server take the jobs over.
"""

import asyncio
import fcntl
import logging
import secrets
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from errno import EDQUOT, ENOSPC
from typing import Any, Self, TypeVar

from lowerdeck.settings import Settings
from lowerdeck.workers.backend import UNFINISHED, Claim, IdempotencyKey, State, StoredJob, StoreFull, StoreListener
from lowerdeck.workers.intake import Unavailable
from lowerdeck.workers.worker import StartError

log = logging.getLogger(__name__)
T = TypeVar("T")

SWEEP_EVERY_S = 1
BUSY_TIMEOUT_S = 10
# Step N takes a file from format N to N + 1, and `PRAGMA user_version` holds the format. Only ever append.
MIGRATIONS = [
    [
        # `server` is null once the job has ended. The request has a table of its own, so that it is written once.
        "CREATE TABLE jobs (id TEXT PRIMARY KEY, caller TEXT NOT NULL, state TEXT NOT NULL, server INTEGER,"
        " ended REAL, response BLOB)",
        "CREATE INDEX jobs_by_server ON jobs (server) WHERE server IS NOT NULL",
        "CREATE INDEX jobs_by_end ON jobs (ended) WHERE ended IS NOT NULL",
        "CREATE TABLE requests (id TEXT PRIMARY KEY, body BLOB NOT NULL)",
        "CREATE TABLE snippets (id TEXT PRIMARY KEY, body BLOB NOT NULL)",
    ],
    [
        "CREATE TABLE claims (key TEXT PRIMARY KEY, job TEXT NOT NULL UNIQUE, body_digest TEXT NOT NULL)",
        "CREATE TRIGGER expire_claim AFTER DELETE ON jobs BEGIN DELETE FROM claims WHERE job = OLD.id; END",
        # `charge` counts against the quota, and `record` is a BlobRecord. See `file_blobs`.
        "CREATE TABLE blobs (owner TEXT NOT NULL, id TEXT NOT NULL, charge INTEGER NOT NULL, record TEXT NOT NULL,"
        " revision INTEGER NOT NULL, is_synced INTEGER NOT NULL, PRIMARY KEY (owner, id))",
        # `record` is a ProgramRecord.
        "CREATE TABLE programs (id TEXT PRIMARY KEY, caller TEXT NOT NULL, used REAL NOT NULL, record TEXT NOT NULL)",
        "CREATE INDEX programs_by_caller ON programs (caller)",
        "CREATE INDEX programs_by_use ON programs (used)",
    ],
]
READ_CLAIM = "SELECT job, body_digest FROM claims JOIN jobs ON job = id WHERE key = ? AND (ended IS NULL OR ended >= ?)"


class NewerFormat(sqlite3.DatabaseError):
    pass


def migrate(database: sqlite3.Connection, migrations: list[list[str]] = MIGRATIONS) -> None:
    """Apply the missing steps in one transaction."""
    if database.execute("PRAGMA user_version").fetchone() == (len(migrations),):
        return
    with database:
        database.execute("BEGIN IMMEDIATE")
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > len(migrations):
            raise NewerFormat(f"it has format {version}, from a later Lowerdeck; this one reads {len(migrations)}")
        for step in migrations[version:]:
            for statement in step:
                database.execute(statement)
        database.execute(f"PRAGMA user_version = {len(migrations)}")


class SqliteStore:
    """Nothing is made on disk until there is something to keep. One thread does all the work but `look_up`."""

    _listener: StoreListener

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._path = settings.data_dir / "lowerdeck.sqlite3"
        self._server = secrets.randbits(62)
        self._thread = ThreadPoolExecutor(1, "store")
        self._database: sqlite3.Connection | None = None
        self._reader: sqlite3.Connection | None = None  # the event loop's own
        self._files = ExitStack()

    async def __aenter__(self) -> Self:
        try:
            await self._read("SELECT 1")
        except Unavailable as error:
            advice = "put that right, or name another folder in LOWERDECK_DATA_DIR"
            raise StartError(f"cannot use {self._path}: {error.__cause__}; {advice}") from None
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._reader is not None:
            self._reader.close()
        await asyncio.get_running_loop().run_in_executor(self._thread, self._files.close)
        self._thread.shutdown()

    async def supply_jobs(self, listener: StoreListener) -> None:
        self._listener = listener
        while True:
            if self._exists():
                with suppress(Unavailable):
                    await self._write("DELETE FROM jobs WHERE ended < ?", self._oldest_end())
                with suppress(Unavailable):
                    for job in await self.transact(self._adopt_orphans):
                        listener.run_job(*job)
            await asyncio.sleep(SWEEP_EVERY_S)

    async def add_job(self, job_id: str, caller: str, body: bytes, key: IdempotencyKey | None) -> Claim | None:
        def insert(database: sqlite3.Connection) -> Claim | None:
            if key is not None:
                database.execute("BEGIN IMMEDIATE")  # so that no other server claims it between the read and the write
                if rows := database.execute(READ_CLAIM, (key.name, self._oldest_end())).fetchall():
                    return Claim(*rows[0])
                database.execute("INSERT OR REPLACE INTO claims VALUES (?, ?, ?)", (key.name, job_id, key.body_digest))
            database.execute("INSERT INTO jobs VALUES (?, ?, 'queued', ?, NULL, NULL)", (job_id, caller, self._server))
            database.execute("INSERT INTO requests VALUES (?, ?)", (job_id, body))
            return None

        earlier = await self.transact(insert)
        if earlier is None:
            self._listener.run_job(job_id, caller, body)
        return earlier

    async def read_claim(self, key: IdempotencyKey) -> Claim | None:
        row = await self._read(READ_CLAIM, key.name, self._oldest_end())
        return Claim(*row) if row else None

    async def read_job(self, job_id: str) -> StoredJob | None:
        query = "SELECT caller, state, response FROM jobs WHERE id = ? AND (ended IS NULL OR ended >= ?)"
        row = await self._read(query, job_id, self._oldest_end())
        return StoredJob(*row) if row else None

    async def advance_job(self, job_id: str, state: State, response: bytes | None = None) -> bool:
        if state in UNFINISHED:
            return await self._write("UPDATE jobs SET state = ? WHERE id = ? AND ended IS NULL", state, job_id)

        def end(database: sqlite3.Connection) -> bool:
            database.execute("DELETE FROM requests WHERE id = ?", (job_id,))
            update = "UPDATE jobs SET state = ?, response = ?, ended = ?, server = NULL WHERE id = ? AND ended IS NULL"
            return database.execute(update, (state, response, time.time(), job_id)).rowcount > 0

        return await self.transact(end)

    async def add_snippet(self, snippet_id: str, body: bytes) -> None:
        await self._write("INSERT OR IGNORE INTO snippets VALUES (?, ?)", snippet_id, body)

    async def read_snippet(self, snippet_id: str) -> bytes | None:
        row = await self._read("SELECT body FROM snippets WHERE id = ?", snippet_id)
        return row[0] if row else None

    def _oldest_end(self) -> float:
        return time.time() - self._settings.result_ttl_s

    def _exists(self) -> bool:
        try:
            return self._database is not None or self._path.exists()
        except OSError:
            return False

    async def _read(self, query: str, *values: object) -> tuple[Any, ...] | None:
        rows = await self.read_all(query, *values)
        return rows[0] if rows else None

    async def read_all(self, query: str, *values: object) -> list[tuple[Any, ...]]:
        if not self._exists():
            return []
        return await self.transact(lambda database: database.execute(query, values).fetchall())

    async def look_up(self, query: str, *values: object) -> list[tuple[Any, ...]]:
        """`read_all` for a row or two by their key, which take far less time than the trip to the store's thread."""
        if self._database is not None:
            with suppress(sqlite3.Error):  # In WAL mode a reader is rarely blocked, and this one never waits.
                self._reader = self._reader or sqlite3.connect(f"{self._path.absolute().as_uri()}?mode=ro", 0, uri=True)
                return self._reader.execute(query, values).fetchall()
        return await self.read_all(query, *values)

    async def _write(self, statement: str, *values: object) -> bool:
        return await self.transact(lambda database: database.execute(statement, values).rowcount > 0)

    async def transact(self, work: Callable[[sqlite3.Connection], T]) -> T:
        def in_thread() -> T:
            self._database = self._database or self._open()
            with self._database:
                return work(self._database)

        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, in_thread)
        except (sqlite3.Error, OSError) as error:
            log.error("cannot use %s: %s", self._path, error)
            if _is_full(error):
                raise StoreFull from error
            raise Unavailable("the store of jobs and snippets cannot be used; the server's log says why") from error

    def _open(self) -> sqlite3.Connection:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with ExitStack() as files:
            self._locks = files.enter_context(self._path.with_name("servers.lock").open("ab"))
            fcntl.lockf(self._locks, fcntl.LOCK_EX, 1, self._server)
            database = files.enter_context(closing(sqlite3.connect(self._path, BUSY_TIMEOUT_S)))
            # SQLite does not wait for others when it changes the journal mode, so servers open the file in turn.
            fcntl.lockf(self._locks, fcntl.LOCK_EX, 1, 0)
            database.execute("PRAGMA journal_mode = WAL")
            migrate(database)
            fcntl.lockf(self._locks, fcntl.LOCK_UN, 1, 0)
            (page_size,) = database.execute("PRAGMA page_size").fetchone()
            database.execute(f"PRAGMA max_page_count = {self._settings.store_bytes // page_size}")
            database.execute("PRAGMA journal_size_limit = 16777216")
            self._files = files.pop_all()
        return database

    def _adopt_orphans(self, database: sqlite3.Connection) -> list[tuple[str, str, bytes]]:
        servers = database.execute("SELECT DISTINCT server FROM jobs WHERE server IS NOT NULL").fetchall()
        jobs = []
        for (server,) in servers:
            if server != self._server and self._is_gone(server):
                database.execute("UPDATE jobs SET state = 'queued' WHERE server = ?", (server,))  # takes the write lock
                query = (
                    "SELECT id, caller, body FROM jobs JOIN requests USING (id) WHERE server = ? ORDER BY jobs.rowid"
                )
                jobs += database.execute(query, (server,)).fetchall()
                database.execute("UPDATE jobs SET server = ? WHERE server = ?", (self._server, server))
        return jobs

    def _is_gone(self, server: int) -> bool:
        try:
            fcntl.lockf(self._locks, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, server)
        except (BlockingIOError, PermissionError):
            return False
        fcntl.lockf(self._locks, fcntl.LOCK_UN, 1, server)
        return True


def _is_full(error: sqlite3.Error | OSError) -> bool:
    if isinstance(error, OSError):
        return error.errno in (ENOSPC, EDQUOT)
    return getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
