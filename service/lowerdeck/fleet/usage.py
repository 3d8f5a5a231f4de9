"""Shares each caller's usage among the API servers, so that a key's limits hold for the fleet as a whole.

Servers broadcast their counts in the background, and no request waits for NATS. The price is that a server's view
of the others is up to REPORT_EVERY_S old. Nothing is stored: a dead server's counts lapse with its lease.
"""

import asyncio
import time
from contextlib import suppress

from nats.aio.msg import Msg
from pydantic import TypeAdapter

from lowerdeck.fleet.broker import FAILURES, SUBJECT, Broker
from lowerdeck.workers.backend import Usage, UsageLedger

USAGE = f"{SUBJECT}.usage"  # .SERVER: a Usage, when it changes and at every heartbeat while it is not empty
REPORT_EVERY_S = 0.1
IDLE = Usage({}, {})
_JSON = TypeAdapter(Usage)


class UsageGossip:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._subject = f"{USAGE}.{broker.id}"
        self._heard_at: dict[str, float] = {}

    async def share_usage(self, ledger: UsageLedger) -> None:
        async def on_report(message: Msg) -> None:
            if message.subject != self._subject:
                self._heard_at[message.subject] = time.monotonic()
                ledger.note_peer_usage(message.subject, _JSON.validate_json(message.data))

        await self._broker.client.subscribe(f"{USAGE}.*", cb=on_report)
        sent, sent_at = IDLE, 0.0
        try:
            while True:
                await asyncio.sleep(REPORT_EVERY_S)
                usage, now = ledger.report_usage(), time.monotonic()
                is_due = usage.unfinished and now - sent_at >= self._broker.beat_s
                if usage.requests or usage.unfinished != sent.unfinished or is_due:
                    sent, sent_at = usage, now
                    await self._publish(usage)
                for server in [each for each, at in self._heard_at.items() if now - at > self._broker.lease_s]:
                    del self._heard_at[server]
                    ledger.note_peer_usage(server, IDLE)
        finally:
            await self._publish(IDLE)

    async def _publish(self, usage: Usage) -> None:
        if self._broker.client.is_connected:  # a buffered report would be stale when it arrived
            with suppress(*FAILURES):
                await self._broker.client.publish(self._subject, _JSON.dump_json(usage))
