"""The connection to NATS, at the moment that NATS dies."""

import asyncio
from contextlib import suppress

import uvloop

from lowerdeck.fleet.broker import FAILURES, Broker
from lowerdeck.settings import Settings
from server.harness import Deployment


def test_a_publish_fails_only_in_the_ways_that_callers_expect():
    """Under uvloop, as in a server, a write to a closed connection raises a RuntimeError."""

    async def main(deployment):
        async with Broker(Settings(nats_url=deployment.settings["nats_url"])) as broker:
            await broker.client.flush()
            deployment.nats.kill()
            broker.client._transport._io_writer.transport.abort()  # as a reset does, before the client hears of it
            for _ in range(20):
                with suppress(*FAILURES):
                    await broker.client.publish("nobody")
                await asyncio.sleep(0)

    with Deployment("nats") as deployment:
        uvloop.run(main(deployment))
