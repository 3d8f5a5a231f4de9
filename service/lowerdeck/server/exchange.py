"""Reads a request's body, and notices when its client disconnects."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from starlette.requests import ClientDisconnect, Request

from lowerdeck.server.admission import Slot
from lowerdeck.workers.intake import Refusal

T = TypeVar("T")

WATCH_AFTER_S = 0.05  # most answers come sooner, and never pay for a watcher


async def read_json_body(request: Request, slot: Slot, limit: int, setting: str = "LOWERDECK_BODY_BYTES") -> bytes:
    """A body over the limit is refused before it is buffered."""
    headers = dict(reversed(request.scope["headers"]))  # the first of each name
    if headers.get(b"content-type", b"").partition(b";")[0].strip().lower() != b"application/json":
        raise Refusal(415, "the body must be declared as JSON; with curl, add -H 'Content-Type: application/json'")
    if headers.get(b"content-encoding", b"identity") != b"identity":
        raise Refusal(415, "compressed bodies are not read; send the JSON as it is, with no Content-Encoding")
    if int(headers.get(b"content-length", 0)) > limit:
        raise _too_large(limit, setting)
    pieces = []
    async for piece in request.stream():
        if slot.size + len(piece) > limit:
            raise _too_large(limit, setting)
        slot.grow(len(piece))
        pieces.append(piece)
    return b"".join(pieces)


def _too_large(limit: int, setting: str) -> Refusal:
    return Refusal(413, f"the body is larger than the limit of {limit} bytes ({setting})")


async def while_connected(request: Request, work: Awaitable[T]) -> T:
    """Cancels the work if the client hangs up."""
    watcher: asyncio.Task[None] | None = None

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        scope.reschedule(0)

    def start_watching() -> None:
        nonlocal watcher
        watcher = asyncio.create_task(watch())

    timer = asyncio.get_running_loop().call_later(WATCH_AFTER_S, start_watching)
    try:
        async with asyncio.timeout(None) as scope:
            return await work
    except TimeoutError:
        if scope.expired():
            raise ClientDisconnect from None
        raise
    finally:
        timer.cancel()
        if watcher is not None:
            watcher.cancel()
