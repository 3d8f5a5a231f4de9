"""Reads what a child sends back, none of which is trusted, and turns the end of a run into an Outcome."""

from __future__ import annotations

import contextlib
import signal
import socket
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from lowerdeck.ir.diagnostics import CompileError, Diagnostic, LimitExceeded
from lowerdeck.ir.types import I32
from lowerdeck.runtime import faults, protocol
from lowerdeck.runtime.call import Call
from lowerdeck.runtime.faults import Fault
from lowerdeck.runtime.lines import LineTable
from lowerdeck.runtime.processes import Child
from lowerdeck.runtime.profiles import profile_by_line
from lowerdeck.runtime.program import Outcome
from lowerdeck.runtime.protocol import BrokenMessage, Fields
from lowerdeck_api.models import MAX_REPEAT, Execution, Limits, Status

# The child's own timer reports the line. If it fails to, the worker kills the child this much later.
_GRACE_S = 0.5
# For copying the results out, once the program has returned.
_REPLY_S = 5.0
_FIELD_BYTES = 2**22


class _Refused(BaseModel):
    code: Annotated[str, Field(pattern=r"^[a-z_]{1,40}$")]
    message: str
    hint: str | None = None


class Started(BaseModel):
    """Its blob is the line table."""


class Built(BaseModel):
    """Its blobs are the object, its line table and the checker's library."""

    entries: list[str]
    linkage: list[Any]
    """For the children that link it."""


class Generated(BaseModel):
    """Its blobs are the optimised IR and the assembly."""


class _Returned(BaseModel):
    run_ms: Annotated[float, Field(ge=0, lt=1e9)]


class _Finished(BaseModel):
    """Its blobs are the call's segments, and then the elements of each returned memref."""

    exit_code: Annotated[int, Field(ge=-(2**31), lt=2**31)] | None
    kernel_ms: Annotated[float, Field(ge=0, lt=1e9)] | None = None
    times_ms: Annotated[list[Annotated[float, Field(ge=0, lt=1e9)]], Field(max_length=MAX_REPEAT)]
    stacks: Annotated[
        list[Annotated[list[NonNegativeInt], Field(min_length=1, max_length=16)]], Field(max_length=protocol.MAX_STACKS)
    ] = []
    argument_freed: bool
    warnings: Annotated[list[str], Field(max_length=100)] = []
    shapes: list[Annotated[list[NonNegativeInt], Field(max_length=protocol.MAX_RANK)]]


Event = TypeVar("Event", bound=BaseModel)


def await_run(child: Child, call: Call, lines: Callable[[], LineTable], limits: Limits, timeout_s: float) -> Outcome:
    start = time.monotonic()
    returned = None
    try:
        returned = _await_return(child, start + timeout_s + _GRACE_S)
        budget = sum(map(len, call.segments)) + call.result_limit[0]
        finished, blobs = expect(child, _Finished, budget, start + timeout_s + _REPLY_S)
        output = output_of(child, limits)
        output.profile = profile_by_line(finished.stacks, lines()) if call.is_profiled else None
        return replace(_conclude(call, finished, blobs, output), run_ms=returned.run_ms)
    except CompileError as error:
        status = Status.LIMIT_EXCEEDED if isinstance(error, LimitExceeded) else Status.RUNTIME_ERROR
        diagnostic = replace(error.diagnostic, loc=call.entry.loc)
        return Outcome(status, output_of(child, limits), [diagnostic], run_ms=ms_since(start))
    except TimeoutError:
        fault = Fault(signal.SIGALRM)
    except BrokenMessage:
        fault = fault_of(child)
    run_ms, output = ms_since(start), output_of(child, limits)
    loc = lines().locate(fault.code_offsets)
    status, diagnostic = faults.run_error(fault, loc, output, limits, timeout_s)
    if diagnostic.code == "segfault" and returned is not None and not fault.code_offsets:
        message = "the results could not be read: a returned memref is invalid, or the program damaged the heap"
        hint = "a memref that was freed, or that came from memref.alloca, cannot be returned"
        diagnostic = Diagnostic("segfault", message, call.entry.loc, hint)
    return Outcome(status, output, [diagnostic], run_ms=run_ms)


def output_of(child: Child, limits: Limits) -> Execution:
    most = limits.output_bytes
    stdout, stderr = child.output(most + 1)
    return Execution(
        stdout=stdout[:most].decode(errors="replace"),
        stderr=stderr[:most].decode(errors="replace"),
        truncated=max(len(stdout), len(stderr)) > most,
    )


def _await_return(child: Child, deadline: float) -> _Returned:
    """Drops the output of the repeats, which lies between two pauses."""
    sizes = None
    while (message := protocol.receive(child.channel, _FIELD_BYTES, deadline)).fields.get("event") == "paused":
        if sizes is None:
            sizes = child.output_sizes()
        else:
            child.cut_output(sizes)
        with contextlib.suppress(ConnectionError):
            child.channel.send(protocol.RESUME, socket.MSG_NOSIGNAL)
    return _validated(message.fields, _Returned)


def expect(child: Child, event: type[Event], blob_bytes: int, deadline: float) -> tuple[Event, list[bytearray]]:
    """The next message, which is either this event or a refusal."""
    fields, blobs = protocol.receive(child.channel, blob_bytes + _FIELD_BYTES, deadline)
    return _validated(fields, event), blobs


def _validated(fields: Fields, event: type[Event]) -> Event:
    try:
        if fields.get("event") == "refused":
            refused = _Refused.model_validate(fields, strict=True)
            message, hint = _clean(refused.message), refused.hint and _clean(refused.hint)
            if refused.code == "limit_exceeded":
                raise LimitExceeded(message, hint=hint)
            raise CompileError(refused.code, message, hint=hint)
        if fields.get("event") != event.__name__.strip("_").lower():
            raise BrokenMessage
        return event.model_validate(fields, strict=True)
    except ValidationError:
        raise BrokenMessage from None


def _clean(text: str) -> str:
    """JSON can spell a lone surrogate, which no response could carry."""
    return text[:2000].encode(errors="replace").decode()


def fault_of(child: Child) -> Fault:
    exit_code = child.exit_code()  # Waiting for this comes first: the record is complete only then.
    return Fault.read(child.fault_record(), exit_code)


def _conclude(call: Call, finished: _Finished, blobs: list[bytearray], output: Execution) -> Outcome:
    loc, output.kernel_ms, output.times_ms = call.entry.loc, finished.kernel_ms, finished.times_ms
    is_main = call.entry.takes_argv and tuple(call.entry.outputs) == (I32,)  # To exit is to return from it.
    if finished.exit_code is not None and not is_main and (finished.exit_code or call.entry.outputs):
        message = f"the program called exit({finished.exit_code}) before the entry function returned"
        return Outcome(Status.RUNTIME_ERROR, output, [Diagnostic("exited", message, loc)])
    output.args, output.results = call.read(blobs, finished.shapes)
    if finished.exit_code is not None and is_main:
        output.results = [finished.exit_code]
    found = (faults.reported(text, loc) for text in finished.warnings)
    warnings = [replace(warning, severity="warning") for warning in found if warning]
    if finished.argument_freed:
        message = "the program freed an argument's buffer, so the contents shown for it may be out of date"
        warnings.append(
            Diagnostic("argument_freed", message, loc, "arguments belong to the caller", severity="warning")
        )
    return Outcome(Status.OK, output, warnings)


def ms_since(start: float) -> float:
    return (time.monotonic() - start) * 1000
