"""The policy for blobs, over both stores, on a clock that the tests move."""

import asyncio
import os
import time
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest

from lowerdeck.fleet import blobs as nats_blobs
from lowerdeck.fleet.broker import Broker
from lowerdeck.server.file_blobs import FileBlobs
from lowerdeck.server.sqlite_store import SqliteStore
from lowerdeck.settings import Settings
from lowerdeck.workers import blobs as policy
from lowerdeck.workers.blob_store import UNIT_BYTES, BlobKey
from lowerdeck.workers.intake import NoBlob, Refusal
from server.harness import MODES, Deployment

CALLER = "key:ci"


class Rig:
    def __init__(self, deployment):
        self.settings = Settings(**deployment.settings, blob_ttl_s=1000, blob_quota_bytes=4 * UNIT_BYTES)
        self.now = 0

    def play(self, scenario):
        """As a server that has just started."""

        async def main():
            async with AsyncExitStack() as stack:
                if self.settings.nats_url:
                    self.store = nats_blobs.NatsBlobs(
                        await stack.enter_async_context(Broker(self.settings)), self.settings
                    )
                    stack.callback(self.store.copies.close)
                    await self.store.open()
                else:
                    database = await stack.enter_async_context(SqliteStore(self.settings))
                    self.store = FileBlobs(database, self.settings.data_dir)
                self.blobs = policy.Blobs(self.store, self.settings)
                return await scenario(self.blobs)

        return asyncio.run(main())

    async def put(self, data=None, **options):
        async def pieces():
            yield data or os.urandom(8)

        return (await self.blobs.put(CALLER, pieces(), **options)).id

    async def after(self, seconds):
        """The ids that a sweep leaves."""
        self.now += seconds
        await self.blobs.sweep_once()
        return {blob.key.id for blob in await self.store.list()}


@pytest.fixture(params=MODES)
def rig(request, monkeypatch):
    with Deployment(request.param) as deployment:
        rig = Rig(deployment)
        monkeypatch.setattr(policy, "time", SimpleNamespace(time=lambda: rig.now))
        yield rig


def test_a_lifetime_counts_from_the_last_use(rig):
    async def scenario(blobs):
        used, idle = await rig.put(), await rig.put()
        assert await rig.after(900) == {used, idle}
        await blobs.size(CALLER, used)
        assert await rig.after(900) == {used}
        assert await rig.after(900) == set()
        assert await rig.store.used_bytes(policy._owner(CALLER)) == 0

    rig.play(scenario)


def test_pins_outlast_expiry_deletion_and_a_restart(rig):
    async def before(blobs):
        id = await rig.put(b"weights")
        for holder in ("program.a", "program.b"):
            await blobs.pin(CALLER, [id], holder)
        with pytest.raises(NoBlob):
            await blobs.pin(CALLER, [id, "0" * 64], "program.c")
        await blobs.delete(CALLER, id)
        return id

    async def afterwards(blobs):
        await blobs.unpin(CALLER, [id], "program.a")
        assert await rig.after(5000) == {id}
        assert (await blobs.local_path(CALLER, id)).read_bytes() == b"weights"
        await blobs.unpin(CALLER, [id], "program.b")
        assert not await rig.store.list()

    id = rig.play(before)
    rig.play(afterwards)


def test_a_pin_lapses_with_its_holder(rig):
    states = {"running": True, "ended": False, "never-stored": None}

    async def is_alive(id):
        return states[id]

    async def scenario(blobs):
        blobs.holders["job"] = is_alive
        ids = {name: await rig.put() for name in states}
        for name, id in ids.items():
            await blobs.pin(CALLER, [id], f"job.{name}")
            await blobs.delete(CALLER, id)
        assert await rig.after(1) == {ids["running"], ids["never-stored"]}
        assert await rig.after(5000) == {ids["running"]}

    rig.play(scenario)


def test_a_full_quota_evicts_only_what_is_evictable_idle_and_unpinned(rig):
    async def scenario(blobs):
        kept, pinned, _, in_use = await rig.put(), *[await rig.put(evictable=True) for _ in range(3)]
        await blobs.pin(CALLER, [pinned], "program.a")
        with pytest.raises(Refusal, match="LOWERDECK_BLOB_QUOTA_BYTES"):
            await rig.put()
        rig.now += 100
        await blobs.size(CALLER, in_use)
        new = await rig.put()
        assert await rig.after(0) == {kept, pinned, in_use, new}

    rig.play(scenario)


def test_what_a_killed_server_was_receiving_is_removed(rig, monkeypatch):
    async def scenario(blobs):
        kept, owner = await rig.put(), policy._owner(CALLER)
        if rig.settings.nats_url:
            monkeypatch.setattr(nats_blobs, "ABANDONED_S", -1)
            await rig.store.broker.jetstream.publish(f"{nats_blobs.CHUNKS}.{owner}.half", b"x")
        else:
            folder = rig.settings.data_dir / "blobs"
            for path in (folder / "incoming" / f"{owner}-half", folder / owner / ("0" * 64)):
                path.write_bytes(b"x")
                os.utime(path, (0, time.time() - 60))
        assert await rig.store.used_bytes(owner) == 2 * UNIT_BYTES
        assert await rig.after(0) == {kept}
        assert await rig.store.used_bytes(owner) == UNIT_BYTES
        assert len(list(rig.settings.data_dir.glob("blobs/*/*"))) == (0 if rig.settings.nats_url else 1)

    rig.play(scenario)


@pytest.mark.parametrize("rig", ["local"], indirect=True)
def test_a_file_that_a_power_cut_damaged_is_not_served(rig):
    async def before(blobs):
        damaged, whole = await rig.put(), await rig.put()
        (await blobs.local_path(CALLER, damaged)).write_bytes(bytes(8))
        return damaged, whole

    async def afterwards(blobs):
        return [await blobs.has(CALLER, id) for id in ids]

    ids = rig.play(before)
    assert rig.play(afterwards) == [False, True]


@pytest.mark.parametrize("rig", ["nats"], indirect=True)
def test_the_nats_clients_own_object_store_reads_a_blob(rig):
    async def scenario(blobs):
        data = os.urandom(2 * UNIT_BYTES + 5)
        key = BlobKey(policy._owner(CALLER), await rig.put(data))
        objects = await rig.store.broker.jetstream.object_store(nats_blobs.BUCKET)
        assert (await objects.get("/".join(key))).data == data

    rig.play(scenario)
