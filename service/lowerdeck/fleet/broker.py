"""The connection to NATS, and the names and messages that API servers and workers agree on."""

import asyncio
import json
import logging
import math
import secrets
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self, get_args

from nats.aio.client import Client
from nats.errors import Error as NatsError
from nats.js.api import AckPolicy, ConsumerConfig, DiscardPolicy, RetentionPolicy, StreamConfig
from nats.js.errors import APIError, NotFoundError
from nats.js.kv import KeyValue
from pydantic import BaseModel

from lowerdeck.settings import Settings
from lowerdeck.workers.intake import Unavailable
from lowerdeck.workers.worker import StartError
from lowerdeck_api import Device

log = logging.getLogger(__name__)

# Every name carries the format's version, so that a release never reads another format.
SUBJECT = "lowerdeck.v1"
NAME = "lowerdeck_v1"
WORK_STREAM = f"{NAME}_work"
WORK = f"{SUBJECT}.work"  # .DEVICE: a packed request, with the headers ANSWER_TO, REQUEST_ID and TRIES
CANCEL = f"{SUBJECT}.cancel"  # the ANSWER_TO of work that is no longer wanted
PRESENCE = f"{SUBJECT}.presence"  # a Presence, at every heartbeat
ROLL_CALL = f"{SUBJECT}.roll-call"  # asks every worker for its Presence now
PROFILE = f"{SUBJECT}.profile"  # .WORKER: replies with a Profile
# Headers. To ANSWER_TO a worker sends TRIES at every heartbeat, and then STATUS and ENGINE with the packed answer.
ANSWER_TO, REQUEST_ID, TRIES, STATUS, ENGINE = "Answer-To", "Request-Id", "Tries", "Http-Status", "Engine"

DEVICES: tuple[str, ...] = get_args(Device)
CONNECT_TIMEOUT_S = 10
TRANSIT_TTL_S = 3600
NAME_IN_USE = 10058  # JetStream's code for a stream that exists with other settings
NO_ROOM = (10002, 10023, 10047, 10077)  # and those for a limit on storage
FAILURES = (NatsError, TimeoutError, OSError)


class Presence(BaseModel):
    worker: str
    device: str
    slots: int
    """How many jobs it runs at once; 0 when it is leaving."""
    engine: str


class BrokerFull(Unavailable):
    def __init__(self) -> None:
        super().__init__("the storage of NATS is full; give it more disk", 60)


@contextmanager
def reaching_nats() -> Iterator[None]:
    try:
        yield
    except FAILURES as error:
        log.warning("NATS failed: %r", error)
        if isinstance(error, APIError) and error.err_code in NO_ROOM:
            raise BrokerFull from error
        raise Unavailable("NATS does not answer; the server's log says more", 1) from error


class Bucket:
    """A key-value bucket. `pack` fits data of any size into one message: inline, or as a reference to stored pieces."""

    INLINE, IN_PIECES = b"=", b"@"

    def __init__(self, bucket: KeyValue, piece_bytes: int) -> None:
        self.kv = bucket
        self._piece_bytes = piece_bytes

    @classmethod
    def is_inline(cls, packed: bytes) -> bool:
        return not packed.startswith(cls.IN_PIECES)

    async def get(self, key: str) -> KeyValue.Entry | None:
        try:
            return await self.kv.get(key)
        except NotFoundError:
            return None

    async def pack(self, data: bytes) -> bytes:
        size = self._piece_bytes
        if len(data) <= size:
            return self.INLINE + data
        packed = self.IN_PIECES + b"%s %d" % (secrets.token_hex(16).encode(), math.ceil(len(data) / size))
        try:
            for index, key in enumerate(self._keys(packed)):
                await self.kv.put(key, data[index * size : (index + 1) * size])
        except FAILURES:
            await self.discard(packed)
            raise
        return packed

    async def unpack(self, packed: bytes) -> bytes | None:
        """None if a piece has expired or been discarded."""
        if self.is_inline(packed):
            return packed[1:]
        pieces = []
        for key in self._keys(packed):
            entry = await self.get(key)
            if entry is None or entry.value is None:
                return None
            pieces.append(entry.value)
        return b"".join(pieces)

    async def discard(self, packed: bytes) -> None:
        with suppress(*FAILURES):
            for key in self._keys(packed):
                await self.kv.delete(key)

    def _keys(self, packed: bytes) -> list[str]:
        if self.is_inline(packed):
            return []
        name, count = packed[1:].decode().split()
        return [f"piece.{name}.{index}" for index in range(int(count))]


class Broker:
    """Use it with `async with`. It reconnects for as long as it takes."""

    transit: Bucket

    def __init__(self, settings: Settings) -> None:
        self.id = secrets.token_hex(8)
        self.client = Client()
        self.jetstream = self.client.jetstream()
        self.lease_s = settings.lease_s
        self.beat_s = min(1.0, settings.lease_s / 4)
        self.connected_at = 0.0
        self._settings = settings
        self._last_error = "no answer"
        self._declarations: list[Callable[[], Awaitable[None]]] = []

    async def __aenter__(self) -> Self:
        assert self._settings.nats_url is not None
        urls = self._settings.nats_url.get_secret_value().replace(",", " ").split()
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_S):
                await self.client.connect(
                    urls,
                    error_cb=self._note_error,
                    reconnected_cb=self._reconnected,
                    max_reconnect_attempts=-1,
                    reconnect_time_wait=1,
                    ping_interval=math.ceil(self.lease_s),
                )
        except FAILURES as error:
            cause = self._last_error if isinstance(error, TimeoutError) else error
            raise StartError(f"cannot connect to NATS: {cause}; check LOWERDECK_NATS_URL") from None
        self.connected_at = asyncio.get_running_loop().time()
        try:
            await self.declare(self._declare_work)
        except StartError:
            await self.client.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        with suppress(*FAILURES):
            await self.client.close()

    def check_connected(self) -> None:
        if not self.client.is_connected:
            raise Unavailable("the connection to NATS is lost", 1)

    async def declare(self, declaration: Callable[[], Awaitable[None]]) -> None:
        """Create streams now, and again after each reconnection, since NATS may have restarted with no data."""
        self._declarations.append(declaration)
        try:
            await declaration()
        except FAILURES as error:
            raise StartError(f"cannot set up JetStream: {error!r}; is nats-server running with -js?") from None

    async def declare_stream(self, name: str, subjects: str, **options: Any) -> None:
        config = StreamConfig(
            name=name, subjects=[subjects], num_replicas=self._settings.nats_replicas, discard=DiscardPolicy.NEW
        ).evolve(**options)
        try:
            await self.jetstream.add_stream(config)
        except APIError as error:
            if error.err_code != NAME_IN_USE:
                raise
            await self.jetstream.update_stream(config)

    async def declare_bucket(self, name: str, ttl_s: float = 0, max_bytes: int = -1) -> Bucket:
        """Declared as the stream that a bucket is, since a bucket's settings cannot otherwise be changed."""
        bucket = f"{NAME}_{name}"
        await self.declare_stream(
            f"KV_{bucket}",
            f"$KV.{bucket}.>",
            max_msgs_per_subject=1,
            max_age=ttl_s,
            max_bytes=max_bytes,
            duplicate_window=1,
            allow_rollup_hdrs=True,
            # Replicas would answer direct reads too, and may lag behind the leader.
            allow_direct=self._settings.nats_replicas == 1,
        )
        return Bucket(await self.jetstream.key_value(bucket), min(self.client.max_payload // 2, 2**19))

    async def delete_message(self, stream: str, sequence: int) -> bool:
        """Returns whether it existed. The client's own method would also overwrite it on disk, which is slow."""
        request = json.dumps({"seq": sequence, "no_erase": True}).encode()
        reply = await self.client.request(f"$JS.API.STREAM.MSG.DELETE.{stream}", request, timeout=self.lease_s)
        return "error" not in json.loads(reply.data)

    async def _declare_work(self) -> None:
        self.transit = await self.declare_bucket("transit", TRANSIT_TTL_S)
        await self.declare_stream(WORK_STREAM, f"{WORK}.*", retention=RetentionPolicy.WORK_QUEUE, max_age=TRANSIT_TTL_S)
        for device in DEVICES:
            # No max_deliver: NATS would drop the work in silence, where a worker gives it up with an answer.
            config = ConsumerConfig(
                durable_name=device,
                filter_subject=f"{WORK}.{device}",
                ack_policy=AckPolicy.EXPLICIT,
                ack_wait=self.lease_s,
                max_ack_pending=65536,
                max_waiting=65536,
            )
            await self.jetstream.add_consumer(WORK_STREAM, config)

    async def _note_error(self, error: Exception) -> None:
        text = str(error) or type(error).__name__
        if text != self._last_error and self.connected_at:
            log.warning("NATS: %s", text)
        self._last_error = text

    async def _reconnected(self) -> None:
        log.info("reconnected to NATS")
        self.connected_at = asyncio.get_running_loop().time()
        for declaration in self._declarations:
            with suppress(Unavailable), reaching_nats():
                await declaration()
