"""Stored programs, with their quota and lifetime. It is the same on one machine and in a fleet.

What is stored is the request, never machine code. So any worker of any version can compile a program again.
"""

import asyncio
import re
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import suppress

from lowerdeck.server.access import may_see
from lowerdeck.settings import Settings
from lowerdeck.workers.backend import Backend, ProgramRecord
from lowerdeck.workers.body_parser import BodyParser
from lowerdeck.workers.intake import Refusal
from lowerdeck.workers.protocol import Order, Reply
from lowerdeck_api import Status

ID = re.compile("[0-9a-f]{32}")
MOST_SWEEP_PAUSE_S = 300
MOST_TOUCH_PAUSE_S = 60


class Programs:
    def __init__(self, settings: Settings, backend: Backend, parser: BodyParser) -> None:
        self._settings = settings
        self._workers, self._blobs, self._store = backend.workers, backend.blobs, backend.programs
        self._parser = parser
        self._blobs.holders["program"] = self._is_stored

    async def load(self, body: bytes, caller: str) -> Reply:
        request = await self._parser.outline_program(body)
        await self._check_quota(caller)
        order = Order(program=secrets.token_hex(16), device=request.device, checks=request.checks)
        compiling = self._workers.submit_order(order, body, caller)
        if request.ir_blob is None:
            reply = await compiling
        else:
            reply, _ = await asyncio.gather(compiling, self._blobs.sync_early(caller, request.ir_blob))
        if reply.status != 200:
            return reply
        response, _, signatures = reply.body.partition(b"\n")
        if reply.outcome != Status.OK:
            return Reply(200, response[:-1] + b',"id":null}')
        try:
            await self._keep(order, caller, body, request.ir_blob, signatures.decode())
        except Refusal:
            await self._workers.unload(order.program)
            raise
        return Reply(200, response[:-1] + b',"id":"%s"}' % order.program.encode())

    async def run(self, id: str, body: bytes, caller: str) -> Reply:
        record = await self.use(id, caller)
        return await self._workers.submit_order(record.order, body, record.caller)

    async def use(self, id: str, caller: str) -> ProgramRecord:
        """Its record. This restarts its lifetime."""
        record, now = await self._store.read(id) if ID.fullmatch(id) else None, time.time()
        if record is None or not may_see(caller, record.caller) or now - record.used > self._settings.program_ttl_s:
            causes = "the id is wrong, or the program was deleted, has expired, or is another key's"
            raise Refusal(404, f"no such program: {causes}; load it with POST /v1/programs")
        if now - record.used > min(self._settings.program_ttl_s / 10, MOST_TOUCH_PAUSE_S):
            with suppress(Refusal):  # a full store can still be read
                await self._store.touch(id, now)
        return record

    async def delete(self, id: str, caller: str) -> None:
        await self._remove(await self.use(id, caller))

    async def sweep(self) -> None:
        """Remove what has expired, until it is cancelled."""
        while True:
            with suppress(Refusal):
                await self._remove_expired()
            await asyncio.sleep(min(self._settings.program_ttl_s / 4, MOST_SWEEP_PAUSE_S))

    async def _remove_expired(self) -> None:
        for record in await self._store.unused_since(time.time() - self._settings.program_ttl_s):
            await self._remove(record)

    async def _remove(self, record: ProgramRecord) -> None:
        program = record.order.program
        await self._store.remove(program)
        await self._workers.unload(program)
        await self._blobs.unpin(record.caller, record.blobs, f"program.{program}")

    async def _keep(self, order: Order, caller: str, body: bytes, ir_blob: str | None, signatures: str) -> None:
        """The id makes the request's blob unique, so it can be marked as deleted and go when its pin does."""

        async def pieces() -> AsyncIterator[bytes]:
            yield order.program.encode()
            yield body

        await self._check_quota(caller)
        stored = await self._blobs.put(caller, pieces(), len(order.program) + len(body), evictable=True)
        blobs = [stored.id, *filter(None, [ir_blob])]
        try:
            await self._blobs.pin(caller, blobs, f"program.{order.program}")
        finally:
            await self._blobs.delete(caller, stored.id)
        order = order.model_copy(update={"request_blob": stored.id})
        record = ProgramRecord(caller=caller, order=order, blobs=blobs, signatures=signatures, used=time.time())
        await self._store.add(record)

    async def _check_quota(self, caller: str) -> None:
        setting = "public_program_quota" if caller.startswith("address:") else "program_quota"
        if await self._store.count(caller) >= (quota := getattr(self._settings, setting)):
            limit = f"{quota} programs (LOWERDECK_{setting.upper()})"
            raise Refusal(507, f"you have reached your quota of {limit}; delete some, or wait until they expire")

    async def _is_stored(self, id: str) -> bool | None:
        return True if await self._store.read(id) else None
