"""Turns a child's abnormal exit into a diagnostic."""

from __future__ import annotations

import mmap
import re
import signal
from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from lowerdeck.ir.diagnostics import CompileError, Diagnostic, LimitExceeded, Note
from lowerdeck.ir.location import Location
from lowerdeck.runtime.crashes import CodegenCrash
from lowerdeck.runtime.protocol import CODE_OFFSET, FAULT_RECORD, STACK_BYTES, Stop
from lowerdeck_api.models import Execution, Limits, Status

_LONG_MESSAGE = 1000  # A longer message may have been truncated in the fault record.
# These name files on the machine that built LLVM.
_ASSERTION = re.compile(r"^.*?: Assertion [`'](.*)' failed\.$", re.MULTILINE)
_SOURCE_POSITION = re.compile(r"(?: at)? /\S+\.(?:cpp|h|inc|def):\d+!?")
_HINT_WARNING = re.compile(
    r"(?P<level>warning|remark): (?:input\.mlir|<unknown>):(?P<line>\d{1,9}):(?P<column>\d{1,9}): (?P<text>.*)\n"
)
_MAX_HINT_WARNINGS = 20
_PLACEHOLDER_VALUE = re.compile(r"^(\{\d+\}) = (-?\d+)$", re.MULTILINE)
_ASSERTION_OUTPUT = 1 << 14  # characters
_OUT_OF_MEMORY_WORDS = ("out of memory", "bad_alloc", "Cannot allocate memory", "Unable to allocate section memory")


@dataclass(frozen=True)
class Fault:
    cause: int
    """A signal, a `Stop`, or 0 if the child ended or stopped responding with neither."""
    detail: int | None = None
    text: str = ""
    code_offsets: tuple[int, ...] = ()
    """Code offsets of the program's innermost frame and its caller, as far as they were found."""

    @staticmethod
    def read(record: bytes, exit_code: int | None) -> Fault:
        if len(record) < FAULT_RECORD.size:
            return Fault(max(-(exit_code or 0), 0))
        cause, detail, length = FAULT_RECORD.unpack_from(record)
        rest = record[FAULT_RECORD.size :]
        text, frames = rest[:length], rest[length:]
        offsets = () if len(frames) % CODE_OFFSET.size else (offset for (offset,) in CODE_OFFSET.iter_unpack(frames))
        return Fault(cause, detail, text.decode(errors="replace"), tuple(offsets))


_Position = Annotated[int, Field(ge=1, lt=2**31)]


class _Report(BaseModel):
    """The text of a `Stop.REPORTED`."""

    code: Annotated[str, Field(pattern=r"^[a-z_]{1,40}$")]
    message: str
    hint: str | None
    place: tuple[_Position, _Position] | None
    notes: Annotated[list[tuple[str, _Position, _Position]], Field(max_length=8)]


def reported(text: str, loc: Location | None) -> Diagnostic | None:
    try:
        report = _Report.model_validate_json(text)
    except ValidationError:
        return None
    notes = [Note(message, Location.at(line, column)) for message, line, column in report.notes]
    return Diagnostic(
        report.code, report.message, Location.at(*report.place) if report.place else loc, report.hint, notes
    )


def _memory_limit(limits: Limits) -> str:
    return f"the memory limit of {limits.memory_bytes / 2**20:,g} MiB (LOWERDECK_MEMORY_BYTES)"


def killed_from_outside() -> CompileError:
    """The error for an outside SIGKILL. Our limits never send one to an awaited child, so the pool retries the job."""
    message = "the sandbox's process was killed from outside, most likely because the machine ran out of memory"
    return CompileError("worker_killed", message, hint="try again, or send a smaller input")


def codegen_error(fault: Fault, stderr: str, limits: Limits) -> CompileError:
    """The error for a child that ended while LLVM was compiling."""
    if fault.cause == signal.SIGKILL:
        return killed_from_outside()
    if fault.cause == Stop.OUT_OF_MEMORY or any(word in stderr for word in _OUT_OF_MEMORY_WORDS):
        return LimitExceeded(f"generating and loading the code needs more than {_memory_limit(limits)}")
    if fault.cause == Stop.STACK_OVERFLOW:
        return LimitExceeded(f"code generation needs more than the stack limit of {STACK_BYTES // 2**20} MiB")
    if fault.cause == signal.SIGSYS:
        reason = "it made a system call that the sandbox forbids, as inline assembly that includes a file would"
        return CompileError("codegen_failed", f"LLVM could not generate code: {reason}")
    reason = _SOURCE_POSITION.sub("", _ASSERTION.sub(r"its assertion `\1` failed", stderr)).strip()
    return CodegenCrash(reason[:2000] or f"it crashed ({_signal_name(fault.cause)})")


def split_hint_warnings(stderr: str) -> tuple[list[Diagnostic], str]:
    """Splits off LLVM's warnings about loop annotations, which precede the program's own output."""
    warnings, end, reason = {}, 0, None
    while found := _HINT_WARNING.match(stderr, end):
        end, line = found.end(), int(found["line"])
        if found["level"] == "remark":  # It explains the warning that follows.
            reason = found["text"][:200]
            continue
        message = f"LLVM could not follow this loop's annotation: {reason or found['text'].partition(':')[0][:200]}"
        loc = Location.at(line, max(int(found["column"]), 1)) if line else None
        warnings[found[0]], reason = Diagnostic("loop_hint_ignored", message, loc, severity="warning"), None
    return list(warnings.values())[:_MAX_HINT_WARNINGS], stderr[end:]


def _filled_in(message: str, stdout: str) -> str:
    """A shape assertion's message has placeholders, whose values it prints just before, as lines like `{0} = 5`."""
    values = dict(_PLACEHOLDER_VALUE.findall(stdout[-_ASSERTION_OUTPUT:]))
    return re.sub(r"\{\d+\}", lambda found: values.get(found[0], found[0]), message)


def run_error(
    fault: Fault, loc: Location | None, output: Execution, limits: Limits, timeout_s: float
) -> tuple[Status, Diagnostic]:
    """The error for a child that ended while the program was running."""
    status, hint = Status.RUNTIME_ERROR, None
    match fault.cause:
        case Stop.REPORTED if diagnostic := reported(fault.text, loc):
            return Status.LIMIT_EXCEEDED if diagnostic.code == "limit_exceeded" else status, diagnostic
        case signal.SIGALRM:
            status, code, message = Status.TIMEOUT, "timeout", f"the program was still running after {timeout_s:g} s"
            most = f"{limits.max_run_s:g} s (LOWERDECK_MAX_RUN_S)"
            hint = f"execute.timeout_s may be up to {most}" if timeout_s < limits.max_run_s else f"the limit is {most}"
        case signal.SIGKILL:
            return Status.LIMIT_EXCEEDED, killed_from_outside().diagnostic
        case Stop.DEADLOCK:
            code, message = "deadlock", "this waits for something that no task is left to make available"
            hint = "a group must get as many tokens as its size, and a task must not block on later work of its creator"
        case Stop.OUT_OF_MEMORY:
            status, code = Status.LIMIT_EXCEEDED, "limit_exceeded"
            asking = f"an allocation of {fault.detail:,} bytes" if fault.detail else "the program"
            message = f"{asking} does not fit in {_memory_limit(limits)}"
            hint = "a size may be negative" if (fault.detail or 0) >= 2**63 else None
        case Stop.STACK_OVERFLOW:
            code, message = "stack_overflow", f"the program overflowed its stack of {STACK_BYTES // 2**20} MiB"
            hint = "look for endless recursion, or a memref.alloca that is large or in a loop"
        case Stop.ABORT:
            # The last line given to puts is the assertion's message only if nothing was printed after it.
            is_last = output.truncated or output.stdout.endswith(f"{fault.text}\n") or len(fault.text) > _LONG_MESSAGE
            code = "assertion_failed"
            message = (
                f"assertion failed: {_filled_in(fault.text, output.stdout)}"
                if fault.text and is_last
                else "the program aborted"
            )
        case Stop.BAD_DESCRIPTOR:
            code, message = "bad_builtin_call", "a built-in function was given an invalid memref descriptor or handle"
            hint = "check its declaration: printMemrefF32 and its kin take an unranked memref with 64-bit indices"
        case signal.SIGSEGV | signal.SIGBUS:
            code, message = "segfault", "the program accessed memory that it does not own"
            if fault.detail:  # The kernel also reports 0 for an unknown address.
                message += f", at address {fault.detail:#x}" + " (near null)" * (fault.detail < mmap.PAGESIZE)
        case signal.SIGFPE:
            code = "division_by_zero"
            message = "integer division by zero, or overflow from dividing the most negative value by -1"
        case signal.SIGILL | signal.SIGTRAP:
            code, message = "trap", "the program reached a trap, unreachable code or an illegal instruction"
            hint = "LLVM makes a trap of behaviour that is certainly undefined; target.opt_level 0 may show its cause"
        case signal.SIGSYS:
            call = "a system call" if fault.detail is None else f"system call {fault.detail}"
            code, message = "forbidden_syscall", f"the program made {call}, which the sandbox forbids"
        case signal.SIGABRT:
            complaint = output.stderr.strip().rpartition("\n")[2][:200]
            code = "double_free" if "double free" in complaint else "heap_corruption"
            message = f"the C library stopped the program: {complaint or 'it gave no reason'}"
            hint = "look for a buffer that is freed twice, was never allocated on the heap, or is written past its end"
        case _:
            code, message = "crashed", f"the program ended without a result ({_signal_name(fault.cause)})"
    return status, Diagnostic(code, message, loc, hint)


def _signal_name(number: int) -> str:
    return f"signal {number}" if number else "no signal"
