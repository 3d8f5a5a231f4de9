"""The records of programs on one machine."""

from lowerdeck.server.sqlite_store import SqliteStore
from lowerdeck.workers.backend import ProgramRecord


class SqlitePrograms:
    def __init__(self, store: SqliteStore) -> None:
        self._store = store

    async def add(self, record: ProgramRecord) -> None:
        row = record.order.program, record.caller, record.used, record.model_dump_json()
        await self._write("INSERT INTO programs VALUES (?, ?, ?, ?)", *row)

    async def read(self, program: str) -> ProgramRecord | None:
        rows = await self._store.look_up("SELECT used, record FROM programs WHERE id = ?", program)
        return _record(*rows[0]) if rows else None

    async def touch(self, program: str, used: float) -> None:
        await self._write("UPDATE programs SET used = ? WHERE id = ?", used, program)

    async def remove(self, program: str) -> None:
        await self._write("DELETE FROM programs WHERE id = ?", program)

    async def count(self, caller: str) -> int:
        return sum(n for (n,) in await self._store.read_all("SELECT count(*) FROM programs WHERE caller = ?", caller))

    async def unused_since(self, time: float) -> list[ProgramRecord]:
        rows = await self._store.read_all("SELECT used, record FROM programs WHERE used < ?", time)
        return [_record(*row) for row in rows]

    async def _write(self, statement: str, *values: object) -> None:
        await self._store.transact(lambda database: database.execute(statement, values).rowcount)


def _record(used: float, record: str) -> ProgramRecord:
    return ProgramRecord.model_validate_json(record).model_copy(update={"used": used})
