"""The connection to NATS, and the names and messages that API servers and workers agree on."""

import asyncio
import json
import logging
import math
import secrets
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Self, get_args

from nats.aio.client import Client
from nats.errors import Error as NatsError
from nats.errors import NoRespondersError
from nats.js.errors import APIError, KeyNotFoundError, NotFoundError
from nats.js.kv import KeyValue
from pydantic import BaseModel

from lowerdeck.fleet.streams import NANOSECONDS, Capacity, call_api, ensure_stream
from lowerdeck.settings import Settings
from lowerdeck.workers.intake import Unavailable
from lowerdeck.workers.worker import StartError
from lowerdeck_api import Device

log = logging.getLogger(__name__)

# Every name carries the format's version, so that a release never reads another format.
SUBJECT = "lowerdeck.v1"
NAME = "lowerdeck_v1"
WORK_STREAM = f"{NAME}_work"
WORK = f"{SUBJECT}.work"  # .DEVICE: a packed request, with the headers ANSWER_TO, CALLER, REQUEST_ID and TRIES
CANCEL = f"{SUBJECT}.cancel"  # the ANSWER_TO of work that is no longer wanted
PRESENCE = f"{SUBJECT}.presence"  # a Presence, at every heartbeat
ROLL_CALL = f"{SUBJECT}.roll-call"  # asks every worker for its Presence now
PROFILE = f"{SUBJECT}.profile"  # .WORKER: replies with a Profile
LOADED = f"{SUBJECT}.loaded"  # .PROGRAM: a run, as in WORK, for one worker that has it loaded; replies TAKEN or nothing
UNLOAD = f"{SUBJECT}.unload"  # the id of a program that is no longer stored
TAKEN = b"taken"
# Headers. To ANSWER_TO a worker sends TRIES at every heartbeat, and then STATUS and ENGINE with the packed answer.
ANSWER_TO, REQUEST_ID, TRIES, STATUS, ENGINE = "Answer-To", "Request-Id", "Tries", "Http-Status", "Engine"
CALLER = "Caller"  # whose blobs the work may use
ORDER = "Order"  # with work for a program: an Order
IR_BLOB = "Ir-Blob"  # with an answer: `Reply.ir_blob`

DEVICES: tuple[str, ...] = get_args(Device)
CONNECT_TIMEOUT_S = 10
ELECTION_S = 30
TRANSIT_TTL_S = 3600
NO_LEADER = 10008  # JetStream's code for "temporarily unavailable"
NO_ROOM = (10002, 10023, 10047, 10077)  # JetStream's codes for a limit on storage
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


class _Client(Client):
    """Between the loss of its connection and its noticing, the client writes to a closed transport.

    Under uvloop that raises a RuntimeError, which callers would take for a bug.
    """

    async def _flush_pending(self, force_flush: bool = False) -> Any:
        try:
            return await super()._flush_pending(force_flush)
        except RuntimeError as error:
            raise ConnectionResetError(str(error)) from error


class Bucket:
    """A key-value bucket. `pack` fits data of any size into one message: inline, or as a reference to stored pieces."""

    INLINE, IN_PIECES = b"=", b"@"

    def __init__(self, kv: KeyValue, bind: Callable[[], Awaitable[KeyValue]], piece_bytes: int) -> None:
        self.kv = kv
        self._bind = bind
        self._piece_bytes = piece_bytes

    @classmethod
    def is_inline(cls, packed: bytes) -> bool:
        return not packed.startswith(cls.IN_PIECES)

    async def get(self, key: str) -> KeyValue.Entry | None:
        with suppress(KeyNotFoundError):
            try:
                return await self.kv.get(key)
            except NoRespondersError:  # another process has replicated the bucket, which turns direct reads off
                self.kv = await self._bind()
                return await self.kv.get(key)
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
        self.client = _Client()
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
        with suppress(*FAILURES, RuntimeError):  # see _Client
            await self.client.close()

    def check_connected(self) -> None:
        if not self.client.is_connected:
            raise Unavailable("the connection to NATS is lost", 1)

    async def declare(self, declaration: Callable[[], Awaitable[None]]) -> None:
        """Create streams now, and again after each reconnection, since NATS may have restarted with no data."""
        self._declarations.append(declaration)
        try:
            await _through_elections(declaration)
        except FAILURES as error:
            advice = "nats-server needs -js, and a cluster needs a quorum and LOWERDECK_NATS_REPLICAS nodes"
            raise StartError(f"cannot set up JetStream: {error!r}; {advice}") from None

    def capacity(self, field: str, setting: str, value: float) -> Capacity:
        return Capacity(field, int(value), setting, setting in self._settings.model_fields_set)

    async def declare_stream(self, name: str, subjects: str, *capacities: Capacity, **options: Any) -> None:
        replicas = self.capacity("num_replicas", "nats_replicas", self._settings.nats_replicas)
        config = {"name": name, "subjects": subjects.split(), "storage": "file", "discard": "new", **options}
        await ensure_stream(self.client, config, [replicas, *capacities])

    async def declare_bucket(self, name: str, *capacities: Capacity, **options: Any) -> Bucket:
        """Declared as its underlying stream, since a bucket's settings cannot otherwise be changed."""
        bucket = f"{NAME}_{name}"
        await self.declare_stream(
            f"KV_{bucket}",
            f"$KV.{bucket}.>",
            *capacities,
            max_msgs_per_subject=1,
            duplicate_window=NANOSECONDS,
            allow_rollup_hdrs=True,
            allow_direct=True,
            **options,
        )
        bind = partial(self.jetstream.key_value, bucket)
        return Bucket(await bind(), bind, min(self.client.max_payload // 2, 2**19))

    async def delete_message(self, stream: str, sequence: int) -> bool:
        """Returns whether it existed. The client's own method would also overwrite it on disk, which is slow."""
        request = json.dumps({"seq": sequence, "no_erase": True}).encode()
        reply = await self.client.request(f"$JS.API.STREAM.MSG.DELETE.{stream}", request, timeout=self.lease_s)
        return "error" not in json.loads(reply.data)

    async def _declare_work(self) -> None:
        ttl = TRANSIT_TTL_S * NANOSECONDS
        self.transit = await self.declare_bucket("transit", max_age=ttl)
        await self.declare_stream(WORK_STREAM, f"{WORK}.*", retention="workqueue", max_age=ttl)
        for device in DEVICES:
            await self._declare_consumer(device)

    async def _declare_consumer(self, device: str) -> None:
        """The longest lease wins: a shorter one would redeliver work that a live worker still holds."""
        # No max_deliver: NATS would drop the work silently, whereas a worker gives it up with an answer.
        config: dict[str, Any] = {
            "durable_name": device,
            "filter_subject": f"{WORK}.{device}",
            "ack_policy": "explicit",
            "ack_wait": 0,
            "max_ack_pending": 65536,
            "max_waiting": 65536,
        }
        with suppress(NotFoundError):
            config = (await call_api(self.client, f"CONSUMER.INFO.{WORK_STREAM}.{device}"))["config"]
        if config["ack_wait"] < (lease := int(self.lease_s * NANOSECONDS)):
            request = {"stream_name": WORK_STREAM, "config": config | {"ack_wait": lease}}
            await call_api(self.client, f"CONSUMER.DURABLE.CREATE.{WORK_STREAM}.{device}", request)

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
                await _through_elections(declaration)


async def _through_elections(declaration: Callable[[], Awaitable[None]]) -> None:
    """Retry while a cluster has no leader, which lasts some seconds after a node is lost."""
    deadline = time.monotonic() + ELECTION_S
    while True:
        try:
            return await declaration()
        except (TimeoutError, APIError) as error:
            if time.monotonic() > deadline or (isinstance(error, APIError) and error.err_code != NO_LEADER):
                raise
        await asyncio.sleep(0.5)
