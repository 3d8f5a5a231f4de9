"""The live workers, tracked by their heartbeats."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

from nats.aio.msg import Msg

from lowerdeck.fleet import broker as names
from lowerdeck.fleet.broker import FAILURES, Broker, Presence
from lowerdeck.workers.fair_semaphore import FairSemaphore
from lowerdeck.workers.protocol import Profile

# Work in NATS is first come, first served, so most of it waits here, where it is queued fairly. One extra request for
# each slot means that a worker never waits for a round trip.
WORK_PER_SLOT = 2
RESTART_S = 60  # how long a device's last worker may be merely restarting


@dataclass
class Member:
    presence: Presence
    profile: Profile
    heard_at: float


class Roster:
    def __init__(self, broker: Broker) -> None:
        self.members: dict[str, Member] = {}
        self.profile: Profile | None = None
        """That of the CPU worker that joined last, and of another only if there is none."""
        self.semaphores: defaultdict[str, FairSemaphore] = defaultdict(lambda: FairSemaphore(1))
        self._broker = broker
        self._last_seen: dict[str, float] = {}
        self._clock = asyncio.get_running_loop().time
        self._profile_requests: dict[str, asyncio.Task[None]] = {}

    def slots(self, device: str) -> int:
        return sum(member.presence.slots for member in self.members.values() if member.presence.device == device)

    def may_return(self, device: str) -> bool:
        return device in self._last_seen and self._clock() - self._last_seen[device] < RESTART_S

    async def follow(self) -> None:
        """Runs until it is cancelled."""
        await self._broker.client.subscribe(names.PRESENCE, cb=self._on_presence)
        await self._broker.client.publish(names.ROLL_CALL)
        while True:
            await asyncio.sleep(self._broker.beat_s)
            oldest = self._clock() - self._broker.lease_s
            self.members = {worker: member for worker, member in self.members.items() if member.heard_at > oldest}
            self._recount()

    async def _on_presence(self, message: Msg) -> None:
        presence = Presence.model_validate_json(message.data)
        self._last_seen[presence.device] = self._clock()
        worker, member = presence.worker, self.members.get(presence.worker)
        if not presence.slots:
            self.members.pop(worker, None)
            self._recount()
        elif member is not None and member.presence == presence:
            member.heard_at = self._clock()
        elif worker not in self._profile_requests:
            self._profile_requests[worker] = asyncio.create_task(self._fetch_profile(presence))
            self._profile_requests[worker].add_done_callback(lambda _: self._profile_requests.pop(worker))

    async def _fetch_profile(self, presence: Presence) -> None:
        broker = self._broker
        with suppress(*FAILURES):  # retried at its next heartbeat
            reply = await broker.client.request(f"{names.PROFILE}.{presence.worker}", timeout=broker.lease_s)
            if profile := await broker.transit.unpack(reply.data):
                self.members[presence.worker] = Member(presence, Profile.model_validate_json(profile), self._clock())
                self._recount()

    def _recount(self) -> None:
        for device in names.DEVICES:
            self.semaphores[device].resize(max(WORK_PER_SLOT * self.slots(device), 1))
        if self.members:
            self.profile = max(reversed(self.members.values()), key=lambda one: one.presence.device == "cpu").profile
