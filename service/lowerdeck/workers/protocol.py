"""What the server and a worker say to each other: JSON bodies, each behind a fixed header."""

import json
import struct
from enum import IntEnum

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError

from lowerdeck_api import CompileResponse, DialectInfo, Limits, PassInfo, SandboxInfo

# To a worker: the length of a request body, which is passed on as the client sent it.
REQUEST_HEADER = struct.Struct("<Q")
# From a worker: a Message, the worker's Condition, and the length of the body.
REPLY_HEADER = struct.Struct("<BBQ")


class Message(IntEnum):
    READY = 1  # a Catalog; sent once
    MORE_TIME = 2  # seconds to add to the deadline, since the request runs a program
    RESPONSE = 3  # a CompileResponse
    PROBLEM = 4  # a Problem


class Condition(IntEnum):
    FIT = 0
    WORN = 1  # has grown; may serve until its successor is warm
    SPENT = 2  # so near the memory limit that the next job would not get its due


class WorkerConfig(BaseModel):
    """All that a worker is told. It shows in the process list, so it holds no secret."""

    limits: Limits
    recycle_bytes: int
    unsafe_no_sandbox: bool = False
    engine: str = "lowerdeck.workers.engine:Engine"


class Catalog(BaseModel):
    """What the engine can do. A worker reports it, so that the server never loads the compiler."""

    mlir_version: str
    llvm_version: str
    targets: list[str]
    sandbox: SandboxInfo
    passes: list[PassInfo]
    dialects: list[DialectInfo]
    devices: list[str]


def encode_response(response: CompileResponse) -> bytes:
    try:
        return response.model_dump_json().encode()
    except PydanticSerializationError:
        # A message may quote an MLIR string whose bytes are not UTF-8.
        return json.dumps(response.model_dump(), ensure_ascii=False).encode(errors="replace")
