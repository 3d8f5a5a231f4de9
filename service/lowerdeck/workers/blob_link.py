"""How a worker process reaches blobs: it asks its parent, which knows the caller, and is given the path of a file.

No blob's bytes cross the channel, and a request without blobs asks nothing. `BlobClient` is the worker's side, and
`BlobAgent` the parent's.
"""

import hashlib
import logging
import mmap
import os
from collections.abc import Callable
from contextlib import AsyncExitStack
from errno import ENOMEM
from typing import Literal
from weakref import WeakValueDictionary

from pydantic import BaseModel

from lowerdeck.workers.blob_store import using_disk
from lowerdeck.workers.blobs import Blobs
from lowerdeck.workers.intake import NoBlob, Refusal
from lowerdeck_api import CompileResponse, Problem

log = logging.getLogger(__name__)

_MOST_COMPARED = 8


class _Question(BaseModel):
    verb: Literal["open", "create", "keep"]
    id: str
    size: int = 0


class _Answer(BaseModel):
    path: str = ""
    problem: Problem | None = None


class BlobClient:
    """The blobs of the caller whose request is being answered. Each method raises a Refusal if it fails."""

    def __init__(self, ask: Callable[[bytes], bytes]) -> None:
        self._ask = ask
        self._mapped: WeakValueDictionary[str, mmap.mmap] = WeakValueDictionary()

    def open(self, id: str) -> int:
        """A descriptor to read it from, which the caller closes."""
        try:
            return os.open(self._path(_Question(verb="open", id=id)), os.O_RDONLY)
        except FileNotFoundError:
            raise NoBlob(id) from None

    def map(self, id: str) -> memoryview:
        """Its bytes, read-only. They stay mapped for as long as a view of them lives."""
        descriptor = self.open(id)
        try:
            if not os.fstat(descriptor).st_size:
                return memoryview(b"")
            mapping = self._mapped[id] = self._mapped.get(id) or mmap.mmap(descriptor, 0, prot=mmap.PROT_READ)
            return memoryview(mapping)
        except OSError as error:
            if error.errno != ENOMEM:
                raise
            raise Refusal(413, "the request's blobs do not fit the memory limit (LOWERDECK_MEMORY_BYTES)") from None
        finally:
            os.close(descriptor)

    def put(self, data: bytes | bytearray | memoryview) -> str:
        """Store an evictable blob, and return its id."""
        # An argument often comes back unchanged, and comparing is many times as fast as hashing.
        candidates = [(id, each) for id, each in self._mapped.items() if len(each) == len(data)][:_MOST_COMPARED]
        id = next((id for id, each in candidates if _are_equal(each, data)), None) or hashlib.sha256(data).hexdigest()
        if path := self._path(_Question(verb="create", id=id, size=len(data))):
            with using_disk("the worker's disk"), open(path, "r+b") as file:
                file.write(data)
            self._path(_Question(verb="keep", id=id))
        return id

    def _path(self, question: _Question) -> str:
        answer = _Answer.model_validate_json(self._ask(question.model_dump_json().encode()))
        if answer.problem is not None:
            raise Refusal.of(answer.problem)
        return answer.path


def _are_equal(mapping: mmap.mmap, data: bytes | bytearray | memoryview) -> bool:
    """Piece by piece, since `==` on memoryviews goes byte by byte."""
    view, step = memoryview(data), 2**17
    return all(mapping[at : at + step] == bytes(view[at : at + step]) for at in range(0, len(view), step))


def store_object(response: CompileResponse, blobs: BlobClient) -> None:
    """Give a blob to an object file that is too large for the body."""
    if response.object is None and (image := response.object_bytes) is not None:
        response.object_blob = blobs.put(image)


class BlobAgent:
    """Answers the questions of one request. `aclose` discards a blob that the worker did not finish."""

    def __init__(self, blobs: Blobs | None, caller: str) -> None:
        self._blobs = blobs
        self._caller = caller
        self._filling = AsyncExitStack()

    async def answer(self, question: bytes) -> bytes:
        try:
            answer = _Answer(path=await self._perform(_Question.model_validate_json(question)))
        except Refusal as refusal:
            answer = _Answer(problem=refusal.problem)
        except Exception:
            log.exception("reaching a blob met a bug")
            answer = _Answer(problem=Refusal(500, "this is a bug in Lowerdeck; the log has the details").problem)
        return answer.model_dump_json().encode()

    async def aclose(self) -> None:
        await self._filling.__aexit__(_Unfinished, _Unfinished(), None)

    async def _perform(self, question: _Question) -> str:
        if self._blobs is None:
            raise Refusal(404, "blobs are kept by a server, and none is in use")
        if question.verb == "open":
            return str(await self._blobs.local_path(self._caller, question.id))
        if question.verb == "keep":
            await self._filling.aclose()
            return ""
        await self.aclose()
        if await self._blobs.has(self._caller, question.id):
            return ""
        filling = self._blobs.filling(self._caller, question.id, question.size)
        return str(await self._filling.enter_async_context(filling))


class _Unfinished(Exception):
    """Thrown into `Blobs.filling`, so that it keeps nothing."""
