"""The v1 wire contract. Requests refuse unknown fields; responses ignore them, so old clients keep working."""

import binascii
import os
from collections.abc import Mapping
from enum import StrEnum
from typing import Annotated, Literal, Self, TypeAlias, cast

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
)
from pydantic_core import PydanticKnownError

from lowerdeck_api.values import BlobId, Value

MIB, GIB = 2**20, 2**30
MAX_REPEAT = 100_000
_ABSENT = object()

Emit: TypeAlias = Literal[
    "llvm_ir",
    "mlir",
    "optimized_llvm_ir",
    "assembly",
    "device_code",
    "trace",
    "line_map",
    "signatures",
    "upgraded",
    "remarks",
    "object",
    "header",
]
Device: TypeAlias = Literal["cpu", "cuda"]
Severity: TypeAlias = Literal["error", "warning", "remark"]
OptionValue: TypeAlias = bool | int | float | str | list[bool | int | float | str]
Name: TypeAlias = Annotated[str, Field(min_length=1, max_length=4096)]


class _Request(BaseModel):
    # By default pydantic would write a NaN argument as null.
    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, ser_json_inf_nan="constants", use_attribute_docstrings=True
    )


class _Response(BaseModel):
    model_config = ConfigDict(extra="ignore", ser_json_inf_nan="strings", use_attribute_docstrings=True)


class PassSpec(_Request):
    """One pass of a pipeline, with its options as data."""

    name: Name
    options: dict[str, OptionValue] = {}


class Target(_Request):
    """What machine code is made for."""

    opt_level: Annotated[int, Field(ge=0, le=3)] = 2
    """LLVM's optimisation level, which also applies to execution."""
    triple: Name | None = None
    """An LLVM target triple; the server's own when null."""
    cpu: Name | None = None
    """An LLVM processor name for that triple."""
    features: Annotated[str, Field(max_length=8192)] | None = None
    """LLVM's features to turn on or off on that processor, as in `+avx2,-fma`."""
    gpu_arch: Name = "sm_80"
    math: Literal["auto", "strict", "relaxed"] = "auto"
    """`strict`: float operations as written. `relaxed`: sums may be reordered, multiply-adds fused, and math functions
    be off by up to 4 ULP. `auto`: relaxed inside ops on tensors, and strict elsewhere."""
    offload: Literal["gpu", "none"] | None = None
    """`gpu`: `auto` turns work on tensors into GPU kernels. When null, that is so on the cuda device only."""


class ExecuteOptions(_Request):
    """Which function to call after lowering, and with what."""

    entry: Name = "main"
    args: Annotated[list[Value], Field(fail_fast=True)] = []
    """One value for each parameter of the entry function."""
    argv: Annotated[list[Annotated[str, Field(pattern=r"^[^\x00]*$")]], Field(max_length=4096, fail_fast=True)] = []
    """For an entry with the parameters of C's `main`, in place of `args`: the strings after the program's name."""
    workgroups: Annotated[list[Annotated[int, Field(gt=0, lt=2**31)]], Field(min_length=1, max_length=3)] | None = None
    """The grid in x, y and z, when `entry` is the entry point of a `spirv.module`. Sizes left out are 1."""
    device: Device = "cpu"
    checks: bool = False
    """Instrument the program to find memory errors."""
    timeout_s: PositiveFloat | None = None
    """Seconds the program may run: the server's `limits.run_s` when null, `limits.max_run_s` at most."""
    arrays: Literal["lists", "base64", "blobs", "auto"] = "lists"
    """The form of returned memrefs and tensors. `auto` is a blob from 1 MiB on, and base64 below.

    Arguments come back in the form in which they were sent."""
    repeat: Annotated[int, Field(ge=1, le=MAX_REPEAT)] = 1
    """Calls of the entry, each on the arguments as sent. `timeout_s` is for all of them together."""
    threads: PositiveInt | None = None
    """The most threads that the run may use: `limits.threads` when null, and at most. Results do not depend on it."""
    profile: bool = False
    """Sample the run, and give its time by source line in `execution.profile`."""


class CompileRequest(_Request):
    """MLIR, what to do with it, and what to send back."""

    ir_blob: BlobId | None = None
    """In place of `ir`: the id of a blob that holds the text."""
    ir: str = Field(default_factory=lambda: cast(str, _ABSENT), validate_default=True)
    """MLIR text, in custom or generic form. Required, unless `ir_blob` is given."""
    filename: Name = "input.mlir"
    """The name that diagnostics give the text."""
    pipeline: str | Annotated[list[str | PassSpec], Field(fail_fast=True)] = "auto"
    """`auto`, a textual pipeline, `mlir-opt` flags, or a list of passes. Empty runs none."""
    emit: Annotated[list[Emit], Field(fail_fast=True)] = ["llvm_ir"]
    target: Target = Field(default_factory=Target)
    allow_unregistered_dialects: bool = False
    legacy_syntax: bool = True
    """Whether old spellings of ops, types and passes are read, with a warning. False is strict MLIR 22."""
    execute: ExecuteOptions | None = None
    """Null runs nothing; `{}` runs `main`."""
    cache: bool = True
    """Whether a stored result may answer this request."""

    @field_validator("ir", mode="before")
    @classmethod
    def _is_text_or_blob(cls, ir: object, info: ValidationInfo) -> object:
        if info.data.get("ir_blob", "invalid") is None:
            if ir is _ABSENT:
                raise PydanticKnownError("missing")
            return ir
        if ir not in (_ABSENT, None, ""):
            raise ValueError("give either ir or ir_blob, not both")
        return ""


class ProgramRequest(CompileRequest):
    """MLIR to compile once, and to run later."""

    emit: Annotated[list[Emit], Field(fail_fast=True)] = ["signatures"]
    execute: None = None
    """Each run is a request of its own."""
    device: Device = "cpu"
    checks: bool = False
    """Whether runs are checked for memory errors, unless they say otherwise."""


class Status(StrEnum):
    """How a job ended. Each comes with HTTP 200."""

    OK = "ok"
    COMPILE_ERROR = "compile_error"
    RUNTIME_ERROR = "runtime_error"
    TIMEOUT = "timeout"
    LIMIT_EXCEEDED = "limit_exceeded"
    INTERNAL_ERROR = "internal_error"


class Note(_Response):
    """A second place that helps to explain a diagnostic."""

    message: str
    line: int | None = None
    column: int | None = None


class TextPart(_Response):
    """A piece of a message or a hint."""

    text: str
    control: str | None = None
    """The part of the API that `text` names: a field such as `execute.entry`, an output such as `emit.mlir`, or a
    route such as `/v1/passes`. A client may show the name of its own flag or control instead."""


class Diagnostic(_Response):
    """One finding. Lines and columns start at 1 and refer to the submitted text."""

    severity: Severity = "error"
    code: str
    stage: str
    message: str
    line: int | None = None
    column: int | None = None
    hint: str | None = None
    suggested_pipeline: str | None = None
    """The whole pipeline with the hint applied, where the hint is about passes."""
    notes: list[Note] = []
    rendered: str = ""
    """All of the above as a terminal would show it, with the source line and a caret."""
    message_parts: list[TextPart] | None = None
    """`message` in pieces, if it names a part of the API."""
    hint_parts: list[TextPart] | None = None
    """`hint` in pieces, if it names a part of the API."""

    def reworded(self, names: Mapping[str, str], otherwise: str = "{}") -> Self:
        """A copy that calls each control as `names` does. `otherwise` formats the API's name for any other."""

        def spell(parts: list[TextPart]) -> str:
            return "".join(names.get(p.control, otherwise.format(p.text)) if p.control else p.text for p in parts)

        copy = self.model_copy()
        if self.message_parts:
            copy.message = spell(self.message_parts)
            copy.rendered = copy.rendered.replace(self.message, copy.message, 1)
        if self.hint_parts and self.hint:
            copy.hint = spell(self.hint_parts)
            copy.rendered = copy.rendered.removesuffix(self.hint) + copy.hint
        return copy


class Remark(_Response):
    """What a pass did at one place of the submitted text, or why it did not."""

    kind: str
    """Such as `copied`. New kinds may be added."""
    message: str
    line: int | None = None
    column: int | None = None
    notes: list[Note] = []
    rendered: str = ""
    """All of the above as a terminal would show it, with the source lines."""


class TraceStep(_Response):
    """The module after one pass."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    pass_name: str = Field(validation_alias="pass", serialization_alias="pass")
    mlir: str
    ms: float


class DeviceCode(_Response):
    """The code of one GPU module."""

    module: str
    format: str
    text: str


class Parameter(_Response):
    """One parameter of a function, as written."""

    name: str | None = None
    type: str


class Signature(_Response):
    """A function that `execute.entry` may name."""

    name: str
    line: int
    parameters: list[Parameter] = []
    results: list[str] = []
    workgroup_size: list[int] | None = None
    """Of a shader's entry point, which runs on `execute.workgroups`. Its buffers and push constants are parameters."""


class ProfileLine(_Response):
    """The time that a run spent on one line of the submitted text, on all its threads and in all its calls."""

    line: int
    samples: int
    share: float
    """Of all the samples, from 0 to 1."""


class Execution(_Response):
    """What a run returned and printed."""

    device: str = "cpu"
    results: list[Value] = []
    args: list[Value | None] = []
    """The arguments as the run left them. Null for a tensor, which a run cannot change."""
    stdout: str = ""
    stderr: str = ""
    truncated: bool = False
    """Whether output past `limits.output_bytes` was dropped."""
    kernel_ms: float | None = None
    """The time spent in GPU kernels; null if none was launched."""
    times_ms: list[float] = []
    """The time of each call of the entry alone. All else here is the first call's."""
    profile: list[ProfileLine] | None = None
    """Hottest first, if `execute.profile` asked for it and the run finished. A very short run may have no samples."""


class CompileResponse(_Response):
    """The outcome of a job, with whatever was produced before a failure."""

    status: Status
    pipeline: str | None = None
    """The passes that ran, as a textual pipeline that can be sent back."""
    llvm_ir: str | None = None
    mlir: str | None = None
    optimized_llvm_ir: str | None = None
    assembly: str | None = None
    device_code: list[DeviceCode] | None = None
    trace: list[TraceStep] | None = None
    line_map: list[int | None] | None = None
    """For each line of `llvm_ir`, the line of `ir` that it came from."""
    signatures: list[Signature] | None = None
    upgraded: str | None = None
    """The input as MLIR 22, before any pass, with its own value names."""
    remarks: list[Remark] | None = None
    """In the order of their lines. Past 1,000, a last one of kind `omitted` counts the rest."""
    object: str | None = Field(default=None, repr=False)
    """A relocatable object file for `target`, in base64. Null if that would pass half of `limits.body_bytes`."""
    object_blob: str | None = None
    """In place of a large `object`: the id of a blob that holds it."""
    header: str | None = None
    """A C header for the object's public functions."""
    diagnostics: list[Diagnostic] = []
    execution: Execution | None = None
    timings_ms: dict[str, float] = {}
    cached: bool = False

    _large_object: bytes | bytearray | None = None

    @property
    def object_bytes(self) -> bytes | bytearray | None:
        """The object file, whichever way it came."""
        return self._large_object if self.object is None else binascii.a2b_base64(self.object)

    def attach_object(self, image: bytes | bytearray) -> None:
        """Keep a large object's bytes with the response. They are never on the wire."""
        self._large_object = image


class ProgramResponse(CompileResponse):
    """The outcome of loading a program."""

    id: str | None = None
    """Null unless the status is `ok`."""


class ProgramInfo(_Response):
    """A stored program."""

    id: str
    device: Device
    checks: bool
    signatures: list[Signature] | None = None
    """Null if they take more than 128 KiB."""


class BatchRequest(_Request):
    """Several jobs, which are spread over the workers."""

    requests: list[CompileRequest]
    """At most `limits.batch`. One that is not valid gets a `compile_error` with the code `invalid_request`."""


class BatchResponse(_Response):
    """One response for each request, in order."""

    responses: list[CompileResponse]


class Job(_Response):
    """A job that runs while its client is away."""

    id: str
    state: Literal["queued", "running", "done", "cancelled"]
    response: CompileResponse | None = None
    """Null unless the state is `done`."""


class Snippet(_Response):
    """The name under which a request is stored. Fetching it gives the request back."""

    id: str


class BlobInfo(_Response):
    """A stored blob."""

    id: str
    """The SHA-256 of its bytes, in hex."""
    bytes: NonNegativeInt


class Limits(_Response):
    """What one job may use."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    ir_bytes: PositiveInt = 8 * MIB
    body_bytes: PositiveInt = 64 * MIB
    nesting: PositiveInt = 200
    passes: PositiveInt = 256
    compile_s: PositiveFloat = 60.0
    run_s: PositiveFloat = 10.0
    """The run time of a request that names no `timeout_s`."""
    max_run_s: PositiveFloat = 60.0
    memory_bytes: PositiveInt = 2 * GIB
    """The address space of each process."""
    output_bytes: PositiveInt = MIB
    constant_elements: PositiveInt = 2**24
    """The most elements that a constant may be expanded to."""
    batch: PositiveInt = 256
    """The most requests in one batch."""
    snippet_bytes: PositiveInt = MIB
    blob_bytes: PositiveInt = 2 * GIB
    threads: PositiveInt = Field(default_factory=lambda: os.cpu_count() or 1)
    """The most threads of a run. Jobs that run at the same time divide the cores among them."""

    def run_seconds(self, execute: ExecuteOptions) -> float:
        """The time that this run gets."""
        return min(execute.timeout_s or self.run_s, self.max_run_s)

    def run_threads(self, execute: ExecuteOptions) -> int:
        """The most threads that this run gets."""
        return min(execute.threads or self.threads, self.threads)


class PassOptionInfo(_Response):
    """One option of a pass."""

    name: str
    type: str
    default: OptionValue | None = None
    summary: str = ""


class PassInfo(_Response):
    """A pass that a pipeline may name."""

    name: str
    summary: str
    anchor: str | None = None
    """The op that the pass runs on; null for any."""
    options: list[PassOptionInfo] = []


class OpInfo(_Response):
    """An op that the input may use."""

    name: str
    summary: str = ""


class DialectInfo(_Response):
    """A dialect and its ops."""

    name: str
    summary: str = ""
    ops: list[OpInfo] = []


class SandboxInfo(_Response):
    """How submitted programs are confined."""

    state: Literal["seccomp", "unsafe", "unavailable"]
    """`unsafe`: programs run unconfined. `unavailable`: they are refused."""
    problem: str | None = None
    """Why this machine cannot confine programs."""


class Info(_Response):
    """What this server is and can do."""

    version: str
    mlir_version: str
    """The MLIR release whose syntax, pass names and ABI are followed."""
    llvm_version: str
    limits: Limits
    targets: list[str]
    devices: list[str]
    """The devices on which a program can run now."""
    sandbox: SandboxInfo
    workers: NonNegativeInt
    binary_runs: bool = False
    """Whether a run may have its arrays attached as raw bytes, as `application/vnd.lowerdeck.run`."""


class Health(_Response):
    """The server takes requests."""

    status: Literal["ok"]


class FieldError(_Response):
    """One fault in a request body."""

    path: str
    """Such as `execute.args[0]`; empty for the body as a whole."""
    message: str


class Problem(_Response):
    """RFC 9457 problem details: the body of every answer that is not 2xx."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    errors: list[FieldError] = []
