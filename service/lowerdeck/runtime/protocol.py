"""What passes between a worker and a child.

A message is a JSON object followed by raw blobs. A child may be hostile, so a worker reads within a deadline and a
size budget, and checks every field that it uses.
"""

from __future__ import annotations

import json
import socket
import struct
import time
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

Blob: TypeAlias = bytes | bytearray | memoryview
Fields: TypeAlias = dict[str, Any]

# A child's descriptors, after standard input (closed), output and error.
CHANNEL_FD, FAULT_FD = 3, 4
STACK_BYTES = 64 * 2**20
MAX_RANK = 32
MAX_STACKS = 20_000  # in a profile

# Commands to the fork server. A child that nobody is waiting for yet warms itself up.
FORK_COLD, FORK_WARM = b"c", b"w"
FORK_THREADED = b"t"  # a cold child that starts a thread pool
RESUME = b"r"  # to a child that has paused
AWAIT_CALL_S = 10.0  # how long a child that has linked an image waits for its call
# The fork server's final message about a child: its exit code, or its signal negated.
EXIT_CODE = struct.Struct("=i")
# A stopped program writes this to FAULT_FD: a signal or a `Stop`, a detail, and the length of the text that follows.
# After the text comes a CODE_OFFSET, if a frame of the program was found on the stack, and perhaps one for its caller.
FAULT_RECORD = struct.Struct("=qQQ")
CODE_OFFSET = struct.Struct("=Q")

_FRAME = struct.Struct("=II")
_BLOB_SIZE = struct.Struct("=Q")
_MAX_BLOBS = 2**16
_WORTH_JOINING = 2**17


class Stop(IntEnum):
    """Why the support library stopped a program. The values are those in support.ll, and clear of the signals."""

    ABORT = 100
    OUT_OF_MEMORY = 101
    STACK_OVERFLOW = 102
    BAD_DESCRIPTOR = 103
    REPORTED = 104
    """The text is a whole diagnostic, as JSON."""
    DEADLOCK = 105


class Pointer(NamedTuple):
    """Store at `offset` in segment `holder` the address of byte `target_offset` of segment `target`."""

    holder: int
    offset: int
    target: int
    target_offset: int


class ReturnedMemRef(NamedTuple):
    """Where in the call frame a result's descriptor will be. Unranked, it is a rank and a pointer."""

    offset: int
    rank: int | None
    element_bytes: int


class BrokenMessage(Exception):
    """The other side ended early, or sent a malformed message."""


class Message(NamedTuple):
    fields: Fields
    blobs: list[bytearray]


def send(channel: socket.socket, fields: Fields, blobs: Sequence[Blob] = (), deadline: float | None = None) -> None:
    text = json.dumps(fields).encode()
    sizes = b"".join(_BLOB_SIZE.pack(len(blob)) for blob in blobs)
    parts = [_FRAME.pack(len(text), len(blobs)) + sizes + text, *filter(len, blobs)]
    # Each part would wake the reader.
    for part in [b"".join(parts)] if sum(map(len, parts)) < _WORTH_JOINING else parts:
        _wait_until(channel, deadline)
        channel.sendall(part, socket.MSG_NOSIGNAL)


def receive(channel: socket.socket, budget: int, deadline: float | None = None) -> Message:
    fields, sizes = receive_fields(channel, budget, deadline)
    return Message(fields, [read_exactly(channel, size, deadline) for size in sizes])


def receive_fields(channel: socket.socket, budget: int, deadline: float | None = None) -> tuple[Fields, list[int]]:
    """A message's fields, and the sizes of the blobs that are still to be read."""
    text_size, blob_count = _FRAME.unpack(read_exactly(channel, _FRAME.size, deadline))
    if text_size > min(budget, 2**23) or blob_count > _MAX_BLOBS:
        raise BrokenMessage
    table_size = blob_count * _BLOB_SIZE.size
    head = read_exactly(channel, table_size + text_size, deadline)
    sizes = [size for (size,) in _BLOB_SIZE.iter_unpack(head[:table_size])]
    if text_size + sum(sizes) > budget:
        raise BrokenMessage
    try:
        fields = json.loads(head[table_size:])
    except (ValueError, RecursionError):
        raise BrokenMessage from None
    if not isinstance(fields, dict):
        raise BrokenMessage
    return fields, sizes


def read_exactly(channel: socket.socket, size: int, deadline: float | None = None) -> bytearray:
    buffer = bytearray(size)
    read_into(channel, memoryview(buffer), deadline)
    return buffer


def read_into(channel: socket.socket, buffer: memoryview, deadline: float | None = None) -> None:
    while buffer:
        _wait_until(channel, deadline)
        try:
            received = channel.recv_into(buffer)
        except ConnectionError:
            received = 0
        if not received:
            raise BrokenMessage
        buffer = buffer[received:]


def _wait_until(channel: socket.socket, deadline: float | None) -> None:
    if deadline is not None:
        remaining = deadline - time.monotonic()
        if remaining <= 0:
            raise TimeoutError
        channel.settimeout(remaining)
