"""The Python SDK of Lowerdeck, and the wire models of its HTTP API."""

from importlib import import_module
from typing import TYPE_CHECKING

from lowerdeck_api.errors import (
    AliasingWarning,
    ApiError,
    AuthenticationError,
    CompileError,
    InvalidRequestError,
    JobCancelledError,
    JobError,
    LimitError,
    LowerdeckError,
    NotFoundError,
    RunError,
    TransportError,
    UnavailableError,
    UsageError,
    WaitTimeoutError,
)
from lowerdeck_api.models import (
    BatchRequest,
    BatchResponse,
    BlobInfo,
    CompileRequest,
    CompileResponse,
    Device,
    DeviceCode,
    Diagnostic,
    DialectInfo,
    Emit,
    ExecuteOptions,
    Execution,
    FieldError,
    Health,
    Info,
    Job,
    Limits,
    Note,
    OpInfo,
    OptionValue,
    Parameter,
    PassInfo,
    PassOptionInfo,
    PassSpec,
    Problem,
    ProfileLine,
    ProgramInfo,
    ProgramRequest,
    ProgramResponse,
    Remark,
    SandboxInfo,
    Severity,
    Signature,
    Snippet,
    Status,
    Target,
    TextPart,
    TraceStep,
)
from lowerdeck_api.values import BlobArray, EncodedArray, Value

if TYPE_CHECKING:
    from lowerdeck_api.arrays import BFloat16 as BFloat16
    from lowerdeck_api.arrays import bfloat16 as bfloat16
    from lowerdeck_api.client import AsyncClient, Client
    from lowerdeck_api.programs import AsyncProgram, Program
    from lowerdeck_api.results import JobResult, Result
else:
    # Loaded on first use: the server needs no httpx, and NumPy is optional.
    _MODULE_OF = {
        **dict.fromkeys(("AsyncClient", "Client"), "client"),
        **dict.fromkeys(("BFloat16", "bfloat16"), "arrays"),
        **dict.fromkeys(("AsyncProgram", "Program"), "programs"),
        **dict.fromkeys(("JobResult", "Result"), "results"),
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
        return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


__all__ = [
    "AliasingWarning",
    "ApiError",
    "AsyncClient",
    "AsyncProgram",
    "AuthenticationError",
    "BatchRequest",
    "BatchResponse",
    "BlobArray",
    "BlobInfo",
    "Client",
    "CompileError",
    "CompileRequest",
    "CompileResponse",
    "Device",
    "DeviceCode",
    "Diagnostic",
    "DialectInfo",
    "Emit",
    "EncodedArray",
    "ExecuteOptions",
    "Execution",
    "FieldError",
    "Health",
    "Info",
    "InvalidRequestError",
    "Job",
    "JobCancelledError",
    "JobError",
    "JobResult",
    "LimitError",
    "Limits",
    "LowerdeckError",
    "NotFoundError",
    "Note",
    "OpInfo",
    "OptionValue",
    "Parameter",
    "PassInfo",
    "PassOptionInfo",
    "PassSpec",
    "Problem",
    "ProfileLine",
    "Program",
    "ProgramInfo",
    "ProgramRequest",
    "ProgramResponse",
    "Remark",
    "Result",
    "RunError",
    "SandboxInfo",
    "Severity",
    "Signature",
    "Snippet",
    "Status",
    "Target",
    "TextPart",
    "TraceStep",
    "TransportError",
    "UnavailableError",
    "UsageError",
    "Value",
    "WaitTimeoutError",
]
