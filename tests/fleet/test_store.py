"""Idempotency keys, when a server fails between storing a job and claiming its key."""

import asyncio

import pytest

from lowerdeck.fleet.broker import Broker
from lowerdeck.fleet.store import NatsStore
from lowerdeck.settings import Settings
from lowerdeck.workers.backend import IdempotencyKey
from lowerdeck.workers.intake import Unavailable
from server.harness import Deployment


class Listener:
    def __init__(self):
        self.jobs = asyncio.Queue()

    def run_job(self, job_id, caller, body):
        self.jobs.put_nowait(job_id)

    def job_ended(self, job_id):
        pass


async def time_out(*_):
    raise TimeoutError


async def interrupted_submissions(settings):
    retried, abandoned = IdempotencyKey("a", "digest"), IdempotencyKey("b", "digest")
    async with Broker(settings) as broker:
        dying = NatsStore(broker, settings)
        await dying.open()
        dying._claim = time_out
        for job_id, key in (("lost", retried), ("adopted", abandoned)):
            with pytest.raises(Unavailable):
                await dying.add_job(job_id, "local", b"{}", key)

    async with Broker(settings) as broker, asyncio.timeout(60):
        store, listener = NatsStore(broker, settings), Listener()
        await store.open()
        store._listener = listener
        assert await store.add_job("retry", "local", b"{}", retried) is None
        supplying = asyncio.create_task(store.supply_jobs(listener))
        assert [await listener.jobs.get() for _ in range(2)] == ["retry", "adopted"]
        while await store.read_job("lost"):
            await asyncio.sleep(0.01)
        assert (await store.add_job("late", "local", b"{}", abandoned)).job_id == "adopted"
        assert listener.jobs.empty()
        supplying.cancel()


def test_a_half_made_job_runs_only_if_no_retry_has_its_key():
    with Deployment("nats") as deployment:
        asyncio.run(interrupted_submissions(Settings(nats_url=deployment.settings["nats_url"], lease_s=1)))
