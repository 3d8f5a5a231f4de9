"""The wire protocol between the server and a worker: JSON bodies, each behind a fixed header."""

import json
import struct
from enum import IntEnum
from typing import NamedTuple

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_json

from lowerdeck_api import CompileResponse, Device, Diagnostic, DialectInfo, Limits, PassInfo, SandboxInfo, Status

# To a worker: the length of a request body, which is passed on as the client sent it.
REQUEST_HEADER = struct.Struct("<Q")
HAS_ORDER = 2**63  # added to that length if the body is for a program, and an Order waits on the side channel
# From a worker: a Message, the worker's Condition, and the length of the body.
REPLY_HEADER = struct.Struct("<BBQ")
DEFAULT_ENGINE = "lowerdeck.workers.engine:Engine"


class Message(IntEnum):
    READY = 1  # a Profile; sent once
    MORE_TIME = 2  # seconds to add to the deadline, since the request runs a program
    RESPONSE = 3  # a CompileResponse
    PROBLEM = 4  # a Problem
    CACHEABLE = 5  # a CompileResponse that the same request would get again
    CHILD_KILLED = 6  # a CompileResponse of a job whose sandboxed child was killed from outside
    BLOB_QUESTION = 7  # see `blob_link`; the answer is framed like a request
    IR_BLOB = 8  # `Reply.ir_blob` of the reply that follows
    IMAGE = 9  # a new image of the order's program waits on the side channel


class Condition(IntEnum):
    HEALTHY = 0
    GROWN = 1  # has grown; may serve until its successor is warm
    EXHAUSTED = 2  # so near the memory limit that it must not take another job


class WorkerConfig(BaseModel):
    """A worker's whole configuration. It shows in the process list, so it holds no secret."""

    limits: Limits
    recycle_bytes: int
    unsafe_no_sandbox: bool = False
    engine: str | None = DEFAULT_ENGINE
    """The import path of the compiler's class. None starts a process for `BodyParser`."""


class Order(BaseModel):
    """Says that a body is a ProgramRequest to load, or the ExecuteOptions of a run. Only a server makes one."""

    program: str
    device: Device
    checks: bool = False
    request_blob: str | None = None
    """For a run: the blob that holds the program's id, and then its request."""


class Catalog(BaseModel):
    """What the engine can do. A worker reports it, so that the server never loads the compiler."""

    mlir_version: str
    llvm_version: str
    targets: list[str]
    sandbox: SandboxInfo
    passes: list[PassInfo]
    dialects: list[DialectInfo]
    devices: list[str]


class Profile(BaseModel):
    """A worker's description of itself."""

    catalog: Catalog
    limits: Limits
    engine: str
    """The engine's fingerprint: a digest of everything but the request that affects an answer."""


class Reply(NamedTuple):
    """An HTTP status, and the JSON to send with it."""

    status: int
    body: bytes
    engine: str = ""
    """The `Profile.engine` that would give this answer again; empty if the answer must not be cached."""
    was_killed: bool = False
    """Whether the worker or its child was killed from outside, so that another try may succeed."""
    ir_blob: str = ""
    """The blob that it was compiled from. A cached answer is then for the same caller alone."""

    @property
    def outcome(self) -> str:
        """The `Status` of a response, which is its first field."""
        return self.body[:64].split(b'"')[3].decode() if self.status == 200 else "refused"


def failed_job(status: Status, code: str, message: str, hint: str | None = None, stage: str = "worker") -> Reply:
    """The answer to a job that the engine never saw, or never finished."""
    rendered = f"error: {message}" + (f"\nhint: {hint}" if hint else "")
    diagnostic = Diagnostic(code=code, stage=stage, message=message, hint=hint, rendered=rendered)
    return Reply(200, encode_response(CompileResponse(status=status, diagnostics=[diagnostic])))


def encode_response(response: CompileResponse) -> bytes:
    try:
        return to_json(response)
    except PydanticSerializationError:
        # A message may quote an MLIR string whose bytes are not UTF-8.
        return json.dumps(response.model_dump(), ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
