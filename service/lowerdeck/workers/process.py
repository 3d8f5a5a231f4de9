"""The program that a worker runs: warm up, then answer one request after another."""

import faulthandler
import os
import pkgutil
import socket
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import TYPE_CHECKING, TypeAlias

from lowerdeck.workers import resources
from lowerdeck.workers.arrays import Arrays
from lowerdeck.workers.blob_link import BlobClient
from lowerdeck.workers.fingerprint import fingerprint
from lowerdeck.workers.intake import Refusal, check_request, may_be_cached, parse_request
from lowerdeck.workers.orders import Orders
from lowerdeck.workers.parse_steps import STEPS
from lowerdeck.workers.protocol import (
    HAS_ORDER,
    REPLY_HEADER,
    REQUEST_HEADER,
    Catalog,
    Condition,
    Message,
    Profile,
    WorkerConfig,
)
from lowerdeck_api import CompileRequest, CompileResponse, Status

if TYPE_CHECKING:
    from lowerdeck.workers.engine import Engine

_Pieces: TypeAlias = Sequence[bytes | memoryview]
_WORTH_COPYING = 1 << 16  # bytes; to save a system call
_LAST = set(Message) - {Message.MORE_TIME, Message.BLOB_QUESTION, Message.IR_BLOB, Message.IMAGE}  # of a request


class RequestLoop(ABC):
    def __init__(self, config: WorkerConfig, channel: socket.socket) -> None:
        self._config = config
        self._channel = channel
        self._requests = channel.makefile("rb")
        self._warm_size = resources.resident_bytes()
        self._has_order = False

    def serve(self, greeting: bytes) -> None:
        """Returns when the server has closed the channel."""
        self._send(Message.READY, greeting)
        with self._requests, suppress(EOFError):
            while True:
                self._prepare()
                try:
                    self._reply(*self._answer(self._receive()))
                except Refusal as refusal:
                    self._send(Message.PROBLEM, refusal.problem.model_dump_json().encode())

    def _prepare(self) -> None:
        resources.collect_garbage()

    @abstractmethod
    def _answer(self, body: bytes) -> tuple[Message, _Pieces]: ...

    def _receive(self) -> bytes:
        if not (header := self._requests.read(REQUEST_HEADER.size)):
            raise EOFError
        (size,) = REQUEST_HEADER.unpack(header)
        self._has_order = size >= HAS_ORDER
        return self._requests.read(size % HAS_ORDER)

    def _send(self, message: Message, body: bytes) -> None:
        self._reply(message, [body])

    def _reply(self, message: Message, pieces: _Pieces) -> None:
        size, condition = sum(map(len, pieces)), self._condition() if message in _LAST else Condition.HEALTHY
        parts: _Pieces = [REPLY_HEADER.pack(message, condition, size), *pieces]
        for part in [b"".join(parts)] if size < _WORTH_COPYING else parts:
            self._channel.sendall(part)

    def _condition(self) -> Condition:
        growth = resources.resident_bytes() - self._warm_size
        if growth > self._config.recycle_bytes:  # a model's weights are garbage by now, and no reason to restart
            resources.release_memory()
            growth = resources.resident_bytes() - self._warm_size
        if growth > self._config.limits.memory_bytes // 4:
            return Condition.EXHAUSTED
        return Condition.GROWN if growth > self._config.recycle_bytes else Condition.HEALTHY


class JobLoop(RequestLoop):
    def __init__(
        self, config: WorkerConfig, channel: socket.socket, side: socket.socket, engine: "Engine", catalog: Catalog
    ) -> None:
        super().__init__(config, channel)
        self._engine = engine
        self._catalog = catalog
        self._blobs = BlobClient(self._ask)
        self._orders = Orders(side, self._send, engine, self._blobs, config.limits, catalog)

    def _ask(self, question: bytes) -> bytes:
        self._send(Message.BLOB_QUESTION, question)
        return self._receive()

    def _prepare(self) -> None:
        self._engine.prepare_next()
        super()._prepare()

    def _answer(self, body: bytes) -> tuple[Message, _Pieces]:
        limits = self._config.limits
        if self._has_order:
            response, pieces = self._orders.answer(body)
            message = Message.CHILD_KILLED if _was_killed(response) else Message.RESPONSE
            return message, pieces
        arrays = Arrays(body, self._blobs, limits.body_bytes)
        request = parse_request(arrays.json)
        check_request(request, limits, self._catalog.sandbox, self._catalog.devices)
        if request.execute is not None:
            # The sandbox generates machine code before it runs it, under a compile limit of its own.
            self._send(Message.MORE_TIME, b"%f" % (limits.compile_s + limits.run_seconds(request.execute)))
        if request.ir_blob is not None:
            self._send(Message.IR_BLOB, request.ir_blob.encode())
        arrays.load(request.execute)
        response = self._run(request)
        pieces = arrays.encode(response)
        if _was_killed(response):
            return Message.CHILD_KILLED, pieces
        repeatable = may_be_cached(request) and response.status in (Status.OK, Status.COMPILE_ERROR)
        repeatable &= response.object_blob is None  # a blob is one caller's, and may be evicted
        return Message.CACHEABLE if repeatable else Message.RESPONSE, pieces

    def _run(self, request: CompileRequest) -> CompileResponse:
        if request.ir_blob is None:
            return self._engine.run(request)
        with open(self._blobs.open(request.ir_blob), "rb") as text:
            return self._engine.run(request, text)


def _was_killed(response: CompileResponse) -> bool:
    return response.status is Status.LIMIT_EXCEEDED and any(d.code == "worker_killed" for d in response.diagnostics)


class ParserLoop(RequestLoop):
    def _answer(self, body: bytes) -> tuple[Message, _Pieces]:
        return Message.RESPONSE, [STEPS[body[0]](body[1:], self._config.limits)]


def main(config_json: str, channel_fd: int, lifeline_fd: int, side_fd: int) -> None:
    """Any exception ends the process: the server reads the cause from its output, and answers for it."""
    for descriptor in (channel_fd, lifeline_fd, side_fd):
        os.set_inheritable(descriptor, False)
    resources.die_with(lifeline_fd)
    faulthandler.enable()
    config = WorkerConfig.model_validate_json(config_json)
    resources.limit_memory(config.limits.memory_bytes)
    resources.keep_freed_memory(min(config.limits.memory_bytes // 10, config.recycle_bytes * 3 // 4))
    resources.postpone_garbage_collection()
    # A duplicate, so that the server sees the channel close only once the traceback is out and the exit status set.
    channel = socket.socket(fileno=os.dup(channel_fd))
    if config.engine is None:
        ParserLoop(config, channel).serve(b"")
        return
    engine_type: type[Engine] = pkgutil.resolve_name(config.engine)
    with closing(engine_type(config.limits, unsafe_no_sandbox=config.unsafe_no_sandbox)) as engine:
        catalog = engine.warm_up()
        profile = Profile(catalog=catalog, limits=config.limits, engine=fingerprint(config, catalog))
        loop = JobLoop(config, channel, socket.socket(fileno=side_fd), engine, catalog)
        loop.serve(profile.model_dump_json().encode())


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
