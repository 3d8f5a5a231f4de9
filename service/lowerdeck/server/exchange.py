"""Reads a request's body, and notices when its client disconnects."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from lowerdeck.server.admission import Slot
from lowerdeck.server.problems import problem_response
from lowerdeck.workers.intake import Refusal
from lowerdeck.workers.protocol import Reply
from lowerdeck_api import attachments

T = TypeVar("T")

WATCH_AFTER_S = 0.05  # most answers come sooner, and never pay for a watcher


async def read_json_body(
    request: Request, slot: Slot, limit: int, setting: str = "LOWERDECK_BODY_BYTES", *, or_binary: bool = False
) -> bytes:
    """A body over the limit is refused before it is buffered. With `or_binary`, it may have arrays attached."""
    headers = dict(reversed(request.scope["headers"]))  # the first of each name
    media_type = headers.get(b"content-type", b"").partition(b";")[0].strip().lower().decode("latin-1")
    if media_type != "application/json" and not (or_binary and media_type == attachments.MEDIA_TYPE):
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


def is_binary(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith(attachments.MEDIA_TYPE)


def response_of(reply: Reply) -> Response:
    if reply.status != 200:
        return problem_response(reply.status, reply.body)
    is_json = attachments.json_size(reply.body) is None
    return Response(reply.body, media_type="application/json" if is_json else attachments.MEDIA_TYPE)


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
