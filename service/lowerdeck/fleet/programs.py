"""The records of programs in a fleet: a stream that keeps one message for each."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from nats.js.errors import APIError, NotFoundError

from lowerdeck.fleet.blobs import WRONG_LAST_SEQUENCE
from lowerdeck.fleet.broker import NAME, SUBJECT, Broker, reaching_nats
from lowerdeck.fleet.streams import call_api
from lowerdeck.workers.backend import ProgramRecord

STREAM = f"{NAME}_programs"
RECORD = f"{SUBJECT}.program"  # .ID.OWNER: a ProgramRecord


class NatsPrograms:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker

    async def open(self) -> None:
        await self._broker.declare(lambda: self._broker.declare_stream(STREAM, f"{RECORD}.*.*", max_msgs_per_subject=1))

    async def add(self, record: ProgramRecord) -> None:
        with self._reaching():
            await self._publish(record)

    async def read(self, program: str) -> ProgramRecord | None:
        record, _ = await self._read(f"{RECORD}.{program}.*")
        return record

    async def touch(self, program: str, used: float) -> None:
        record, sequence = await self._read(f"{RECORD}.{program}.*")
        if record is None:
            return
        record.used = used
        with self._reaching():
            try:
                await self._publish(record, {"Nats-Expected-Last-Subject-Sequence": str(sequence)})
            except APIError as error:
                if error.err_code != WRONG_LAST_SEQUENCE:  # another server has touched or removed it
                    raise

    async def remove(self, program: str) -> None:
        with self._reaching():
            await call_api(self._broker.client, f"STREAM.PURGE.{STREAM}", {"filter": f"{RECORD}.{program}.*"})

    async def count(self, caller: str) -> int:
        return len(await self._subjects(f"{RECORD}.*.{_owner(caller)}"))

    async def unused_since(self, time: float) -> list[ProgramRecord]:
        """A touch moves a record to the end of the stream, so those that have expired come first."""
        found, sequence = [], 0
        with self._reaching(), suppress(NotFoundError):
            while True:
                message = await self._broker.jetstream.get_msg(STREAM, sequence + 1, f"{RECORD}.>", next=True)
                assert message.data is not None and message.seq is not None
                record, sequence = ProgramRecord.model_validate_json(message.data), message.seq
                if record.used >= time:
                    break
                found.append(record)
        return found

    async def _read(self, subject: str) -> tuple[ProgramRecord | None, int | None]:
        with self._reaching(), suppress(NotFoundError):
            message = await self._broker.jetstream.get_last_msg(STREAM, subject)
            return ProgramRecord.model_validate_json(message.data or b""), message.seq
        return None, None

    async def _subjects(self, pattern: str) -> list[str]:
        with self._reaching():
            return list((await self._broker.jetstream.stream_info(STREAM, pattern)).state.subjects or ())

    async def _publish(self, record: ProgramRecord, headers: dict[str, str] | None = None) -> None:
        subject = f"{RECORD}.{record.order.program}.{_owner(record.caller)}"
        await self._broker.jetstream.publish(subject, record.model_dump_json().encode(), headers=headers)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        self._broker.check_connected()
        with reaching_nats():
            yield


def _owner(caller: str) -> str:
    return hashlib.sha256(caller.encode()).hexdigest()[:32]
