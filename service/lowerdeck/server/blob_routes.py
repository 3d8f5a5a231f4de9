"""The routes under /v1/blobs. Bytes are streamed both ways, so no blob is ever in the server's memory."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from lowerdeck.server.admission import Slot
from lowerdeck.server.openapi import documented_problems
from lowerdeck.server.service import Service
from lowerdeck.workers.intake import Refusal
from lowerdeck_api import BlobInfo

MEDIA_TYPE = "application/octet-stream"
STALLED_S = 60
RAW: dict[str, Any] = {"content": {MEDIA_TYPE: {"schema": {"type": "string", "format": "binary"}}}}
EVICTABLE = Query(description="Whether it may go before its lifetime ends, when the caller's quota is full.")
ID_PROBLEMS = documented_problems(401, 404, 422, 429, 503)


def add_blob_routes(router: APIRouter, service: Service) -> None:
    @router.post(
        "/v1/blobs",
        responses=documented_problems(401, 408, 413, 415, 422, 429, 503, 507),
        openapi_extra={"requestBody": {"required": True, **RAW}},
    )
    async def add_blob(request: Request, evictable: Annotated[bool, EVICTABLE] = False) -> BlobInfo:
        """Store raw bytes under their SHA-256, for `ir_blob` or an array's `blob`."""
        with service.admission.admit(request.scope["caller"]) as slot:
            headers = request.headers
            if headers.get("content-encoding", "identity") != "identity":
                raise Refusal(415, "compressed bodies are not read; send the bytes with no Content-Encoding")
            if headers.get("content-type", "").lower().startswith("multipart/"):
                raise Refusal(415, "a blob is the body itself, not a form; with curl, use --data-binary @FILE")
            size = int(headers["content-length"]) if "content-length" in headers else None
            return await service.blobs.put(slot.caller, _pieces(request), size, evictable=evictable)

    @router.head("/v1/blobs/{id}", response_class=Response, responses=ID_PROBLEMS)
    async def has_blob(request: Request, id: str) -> Response:
        """Whether the caller has stored it. `Content-Length` is its size."""
        service.admission.pace(request.scope["caller"])
        return Response(None, 200, _headers(id, await service.blobs.size(request.scope["caller"], id)), MEDIA_TYPE)

    @router.get("/v1/blobs/{id}", response_class=Response, responses={200: RAW, **ID_PROBLEMS})
    async def get_blob(request: Request, id: str) -> Response:
        """The bytes."""
        slot = service.admission.admit(request.scope["caller"])
        try:
            size, pieces = await service.blobs.read(slot.caller, id)
        except BaseException:
            slot.release()
            raise
        return _Download(pieces, _headers(id, size), slot)

    @router.delete("/v1/blobs/{id}", status_code=204, responses=ID_PROBLEMS)
    async def delete_blob(request: Request, id: str) -> None:
        """Remove it. A job or a program that needs it still has it."""
        service.admission.pace(request.scope["caller"])
        await service.blobs.delete(request.scope["caller"], id)


class _Download(StreamingResponse):
    """Holds a place in the queue until the last byte is sent."""

    def __init__(self, pieces: AsyncGenerator[bytes, None], headers: dict[str, str], slot: Slot) -> None:
        super().__init__(pieces, 200, headers, MEDIA_TYPE)
        self._pieces = pieces
        self._slot = slot

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._slot:
            async with aclosing(self._pieces):
                await super().__call__(scope, receive, send)


def _headers(id: str, size: int) -> dict[str, str]:
    # A browser must never render a user's bytes as a page of this origin.
    return {"Content-Length": str(size), "ETag": f'"{id}"', "X-Content-Type-Options": "nosniff"}


async def _pieces(request: Request) -> AsyncIterator[bytes]:
    stream = request.stream()
    while True:
        try:
            async with asyncio.timeout(STALLED_S):
                piece = await anext(stream, None)
        except TimeoutError:
            raise Refusal(408, f"the upload sent nothing for {STALLED_S} s") from None
        if piece is None:
            return
        yield piece
