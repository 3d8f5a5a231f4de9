"""A call of nothing, for a child that waits for its real one.

A forked child shares its pages until it writes them, and Python writes to every object that it touches. Those faults
are most of a small call's time in the child, so they are taken in advance. None of the program runs.
"""

from __future__ import annotations

import socket
from dataclasses import replace
from typing import cast

from lowerdeck.runtime import protocol
from lowerdeck.runtime.child.jit import Executable
from lowerdeck.runtime.child.loader import Loader
from lowerdeck.runtime.child.run import Run

_FRAME_BYTES = 64


class _Loopback:
    """Stands for the channel, since a confined child can make no socket."""

    def __init__(self) -> None:
        self._unread = b""

    def sendall(self, data: bytes, flags: int) -> None:
        self._unread += data

    def recv_into(self, buffer: memoryview) -> int:
        buffer[:], self._unread = self._unread[: len(buffer)], self._unread[len(buffer) :]
        return len(buffer)


def rehearse(loader: Loader, executable: Executable) -> None:
    if loader.checker or loader.device:  # they would remember it
        return
    channel = cast(socket.socket, _Loopback())
    request = {
        "entry": "",
        "index_width": 64,
        "repeat": 1,
        "threads": loader.support.pool.size,
        "profile": False,
        "timeout_s": protocol.AWAIT_CALL_S,
        "result_limit": (_FRAME_BYTES, ""),
        "unread": [],
        "pointers": [protocol.Pointer(0, 8, 0, 0)],
        "returned_memrefs": [protocol.ReturnedMemRef(0, 0, 1)],
    }
    protocol.send(channel, request, [bytes(_FRAME_BYTES)])
    nothing = replace(executable, entries={"": lambda frame: None}, constructors=(), destructors=())
    Run(channel, *protocol.receive_fields(channel, 2**16), loader).perform(nothing)
