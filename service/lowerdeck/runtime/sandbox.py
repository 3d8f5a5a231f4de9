"""Code generation and execution, each in a single-use child."""

from __future__ import annotations

import contextlib
import re
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Self, TypeVar

from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from lowerdeck.codegen.abi import DIVISION_HANDLER
from lowerdeck.codegen.targets import Machine, host_triple, machine_for
from lowerdeck.ir.diagnostics import CompileError, Diagnostic, LimitExceeded, did_you_mean
from lowerdeck.passes.checks.interface import PREFIX as CHECKER_PREFIX
from lowerdeck.runtime import crashes, faults, lines, protocol, symbols
from lowerdeck.runtime.call import Call
from lowerdeck.runtime.faults import Fault
from lowerdeck.runtime.processes import Child, ForkServerProcess, may_have_driver, sandbox_problem
from lowerdeck.runtime.program import Generated, Outcome, Program
from lowerdeck.runtime.protocol import Blob, BrokenMessage, Fields
from lowerdeck_api.models import ExecuteOptions, Execution, Limits, Status, Target

_STARTUP_S = 60.0
# The child's own timer reports the line. If it fails to, the worker kills the child this much later.
_GRACE_S = 0.5
# For copying the results out, once the program has returned.
_REPLY_S = 5.0
_FIELD_BYTES = 2**20
_INLINE_ASSEMBLY = re.compile(r'\basm [a-z ]*"')
_UNKNOWN_FEATURE = re.compile(r"('.*') is not a recognized feature")


class CodegenTimeout(CompileError):
    """Code generation exceeded the compile limit."""

    def __init__(self, limits: Limits) -> None:
        super().__init__(
            "timeout",
            f"code generation did not finish within the compile limit of {limits.compile_s:g} s (LOWERDECK_COMPILE_S)",
            hint="a lower target.opt_level compiles faster",
        )


class _Refused(BaseModel):
    code: Annotated[str, Field(pattern=r"^[a-z_]{1,40}$")]
    message: str
    hint: str | None = None


class _Started(BaseModel):
    """Its blob is the line table."""


class _Generated(BaseModel):
    """Its blobs are the optimised IR and the assembly."""


class _Returned(BaseModel):
    run_ms: Annotated[float, Field(ge=0, lt=1e9)]


class _Finished(BaseModel):
    """Its blobs are the call's segments, and then the elements of each returned memref."""

    exit_code: Annotated[int, Field(ge=-(2**31), lt=2**31)] | None
    kernel_ms: Annotated[float, Field(ge=0, lt=1e9)] | None = None
    argument_freed: bool
    warnings: Annotated[list[str], Field(max_length=100)] = []
    shapes: list[Annotated[list[NonNegativeInt], Field(max_length=protocol.MAX_RANK)]]


_Event = TypeVar("_Event", bound=BaseModel)


class Sandbox:
    """One for each worker. An exception may interrupt any call: only that job's child is lost."""

    def __init__(self, limits: Limits, *, unsafe_no_sandbox: bool = False) -> None:
        self._limits = limits
        self._confined = not unsafe_no_sandbox
        self._server: ForkServerProcess | None = None
        self._cuda_server: ForkServerProcess | None = None
        self._spare: Child | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        """Start the fork server and a first child, without waiting for either."""
        self.refill()

    def refill(self) -> None:
        """Have the next child forked and warmed, without waiting for it."""
        if self._spare is None and sys.platform == "linux":
            # If the fork server has just died, the next job starts another.
            with contextlib.suppress(ConnectionError):
                self._spare = self._running_server().fork(warm=True)

    def close(self) -> None:
        held = self._spare, self._server, self._cuda_server
        self._spare = self._server = self._cuda_server = None
        for each in held:
            if each is not None:
                each.close()

    def cuda_problem(self) -> str | None:
        """Why no job could use a GPU, or None if one could. A child finds out, by doing what a job's child does."""
        try:
            with self._cuda_child():
                return None
        except CompileError as error:
            return error.diagnostic.message

    def generate(self, llvm_ir: str, target: Target, *, optimized: bool, assembly: bool, timeout_s: float) -> Generated:
        """Raises CompileError, or its subclasses LimitExceeded and CodegenTimeout."""
        request = {"job": "generate", "machine": machine_for(target), "optimized": optimized, "assembly": assembly}
        # No submitted code runs here, but the assembler can be told to read a file.
        with self._child(must_be_confined=bool(_INLINE_ASSEMBLY.search(llvm_ir))) as child:
            start = time.monotonic()
            _, texts = self._compile(child, request, [llvm_ir.encode()], _Generated, start + timeout_s)
        optimized_ir, assembly_text = (text.decode(errors="replace") for text in texts)
        return Generated(optimized_ir if optimized else None, assembly_text if assembly else None, _ms_since(start))

    def assemble(self, llvm_ir: str, machine: Machine, libdevice: bytes | None, timeout_s: float) -> str:
        """A GPU's assembly. Raises as `generate` does."""
        request = {"job": "generate", "machine": machine, "optimized": False, "assembly": True}
        blobs = [llvm_ir.encode(), *filter(None, [libdevice])]
        with self._child(must_be_confined=bool(_INLINE_ASSEMBLY.search(llvm_ir))) as child:
            self.refill()  # The host's code is likely to follow.
            _, (_, assembly) = self._compile(child, request, blobs, _Generated, time.monotonic() + timeout_s)
            if unknown := _UNKNOWN_FEATURE.search(self._output(child).stderr):
                raise CompileError("unknown_target", f"unknown target feature {unknown[1]} for {machine.cpu}")
        return assembly.decode(errors="replace")

    def execute(self, program: Program, options: ExecuteOptions, target: Target, compile_timeout_s: float) -> Outcome:
        """Raises CompileError, if the program cannot start. Any later failure is an Outcome."""
        machine = machine_for(target)
        if machine.triple != host_triple():
            raise CompileError(
                "foreign_target",
                f"code for {machine.triple} cannot run on this server, which is {host_triple()}",
                hint="leave out target.triple to execute, or use only emit 'assembly'",
            )
        _check_externals(program)
        call = Call(program.entry, options, self._limits)
        timeout_s = self._limits.run_seconds(options)
        request = {"job": "execute", "machine": machine, "timeout_s": max(timeout_s, 1e-6), **call.fields()}
        modules, uses_gpu = program.gpu_modules, not symbols.GPU_RUNTIME.isdisjoint(program.externals)
        request["gpu_modules"] = [(module.fingerprint, module.kernels) for module in modules] if uses_gpu else None
        request["checked"] = any(name.startswith(CHECKER_PREFIX) for name in program.externals)
        if request["checked"] and options.device == "cuda":
            raise checks_need_cpu()
        request["data"] = [(each.name, each.is_constant, each.alignment) for each in program.data]
        contents = [each.contents for each in program.data]
        texts = [program.llvm_ir, *(module.llvm_ir for module in modules if uses_gpu)]
        with self._cuda_child() if options.device == "cuda" else self._child(must_be_confined=True) as child:
            start = time.monotonic()
            try:
                blobs: list[Blob] = [*(text.encode() for text in texts), *contents, *call.segments]
                _, (line_table,) = self._compile(child, request, blobs, _Started, start + compile_timeout_s)
            except CompileError as error:
                if error.diagnostic.code == "bad_entry":
                    error.diagnostic = replace(error.diagnostic, loc=program.entry.loc)
                elif isinstance(error, crashes.CodegenCrash) and error.symbol is None:
                    whole = f"@{program.entry.name} and what it uses"
                    raise crashes.CodegenCrash(error.reason, whole, program.entry.loc) from None
                raise
            codegen_ms = _ms_since(start)
            outcome = self._await_run(child, call, lines.LineTable(bytes(line_table), program.shared_lines), timeout_s)
        if outcome.execution is not None:
            outcome.execution.device = options.device
            if "!llvm.loop" in program.llvm_ir:
                warnings, outcome.execution.stderr = faults.split_hint_warnings(outcome.execution.stderr)
                outcome.diagnostics.extend(warnings)
        return replace(outcome, codegen_ms=codegen_ms)

    def _running_server(self) -> ForkServerProcess:
        if self._server is None or not self._server.alive:
            self.close()
            limits = self._limits
            self._server = ForkServerProcess(limits.memory_bytes, limits.output_bytes, confined=self._confined)
        return self._server

    @contextlib.contextmanager
    def _child(self, *, must_be_confined: bool) -> Iterator[Child]:
        if sys.platform != "linux":
            raise CompileError("sandbox_unavailable", f"native code cannot be made here: {sandbox_problem()}")
        try:
            child, problem = self._take_child()
        except (BrokenMessage, ConnectionError):  # The spare child or the fork server was killed from outside.
            self.close()
            child, problem = self._take_child()
        with contextlib.closing(child):
            if problem is not None and must_be_confined:
                raise CompileError(
                    "sandbox_unavailable",
                    f"this server does not run submitted code, because it cannot confine it: {problem}",
                    hint="an operator who trusts every user may pass --unsafe-no-sandbox",
                )
            yield child

    @contextlib.contextmanager
    def _cuda_child(self) -> Iterator[Child]:
        """Not forked in advance, since each child holds a CUDA context, which uses GPU memory."""
        if sys.platform != "linux" or not may_have_driver():
            raise _no_gpu("NVIDIA's driver is not installed")
        if self._cuda_server is None or not self._cuda_server.alive:
            sizes = self._limits.memory_bytes, self._limits.output_bytes
            self._cuda_server = ForkServerProcess(*sizes, confined=self._confined, cuda=True)
        with contextlib.closing(self._cuda_server.fork(warm=False)) as child:
            try:
                problem = child.wait_until_ready(time.monotonic() + _STARTUP_S)
            except (BrokenMessage, TimeoutError):
                problem = f"the driver crashed or hung as it started. {self._output(child).stderr[-200:]}".strip()
            if problem is not None:
                raise _no_gpu(problem)
            yield child

    def _take_child(self) -> tuple[Child, str | None]:
        child, self._spare = self._spare, None
        child = child or self._running_server().fork(warm=False)
        try:
            return child, child.wait_until_ready(time.monotonic() + _STARTUP_S)
        except BaseException:
            child.close()
            raise

    def _compile(
        self, child: Child, request: Fields, blobs: Sequence[Blob], event: type[_Event], deadline: float
    ) -> tuple[_Event, list[bytearray]]:
        """The first blobs are the modules' texts. If LLVM crashes, further children find the function at fault."""

        def crashes_on(llvm_ir: str) -> bool:
            trial = {"job": "generate", "machine": request["machine"], "optimized": False, "assembly": True}
            try:
                with self._child(must_be_confined=bool(_INLINE_ASSEMBLY.search(llvm_ir))) as another:
                    self._exchange(another, trial, [llvm_ir.encode()], _Generated, deadline)
            except CompileError as error:
                return isinstance(error, crashes.CodegenCrash)
            return False

        try:
            return self._exchange(child, request, blobs, event, deadline)
        except crashes.CodegenCrash as crash:
            modules = [bytes(blob).decode() for blob in blobs[: 1 + len(request.get("gpu_modules") or ())]]
            raise crashes.blame(crash, modules, crashes_on) from None

    def _exchange(
        self, child: Child, request: Fields, blobs: Sequence[Blob], event: type[_Event], deadline: float
    ) -> tuple[_Event, list[bytearray]]:
        try:
            # If the child stops reading, the wait below finds out why.
            with contextlib.suppress(ConnectionError):
                protocol.send(child.channel, {**request, "reply_bytes": self._limits.body_bytes}, blobs, deadline)
            return _expect(child, event, self._limits.body_bytes, deadline)
        except TimeoutError:
            raise CodegenTimeout(self._limits) from None
        except BrokenMessage:
            raise faults.codegen_error(_fault_of(child), self._output(child).stderr, self._limits) from None

    def _await_run(self, child: Child, call: Call, line_table: lines.LineTable, timeout_s: float) -> Outcome:
        start = time.monotonic()
        returned = None
        try:
            returned, _ = _expect(child, _Returned, 0, start + timeout_s + _GRACE_S)
            budget = sum(map(len, call.segments)) + call.result_limit[0]
            finished, blobs = _expect(child, _Finished, budget, start + timeout_s + _REPLY_S)
            return replace(_conclude(call, finished, blobs, self._output(child)), run_ms=returned.run_ms)
        except CompileError as error:
            status = Status.LIMIT_EXCEEDED if isinstance(error, LimitExceeded) else Status.RUNTIME_ERROR
            diagnostic = replace(error.diagnostic, loc=call.entry.loc)
            return Outcome(status, self._output(child), [diagnostic], run_ms=_ms_since(start))
        except TimeoutError:
            fault = Fault(signal.SIGALRM)
        except BrokenMessage:
            fault = _fault_of(child)
        run_ms, output = _ms_since(start), self._output(child)
        loc = line_table.locate(fault.code_offsets)
        status, diagnostic = faults.run_error(fault, loc, output, self._limits, timeout_s)
        if diagnostic.code == "segfault" and returned is not None and not fault.code_offsets:
            message = "the results could not be read: a returned memref is invalid, or the program damaged the heap"
            hint = "a memref that was freed, or that came from memref.alloca, cannot be returned"
            diagnostic = Diagnostic("segfault", message, call.entry.loc, hint)
        return Outcome(status, output, [diagnostic], run_ms=run_ms)

    def _output(self, child: Child) -> Execution:
        most = self._limits.output_bytes
        stdout, stderr = child.output(most + 1)
        return Execution(
            stdout=stdout[:most].decode(errors="replace"),
            stderr=stderr[:most].decode(errors="replace"),
            truncated=max(len(stdout), len(stderr)) > most,
        )


def checks_need_cpu() -> CompileError:
    hint = "check it on the cpu device, which runs the same kernels, and then run it on cuda without checks"
    return CompileError("unsupported", "the run-time checks work only on the cpu device", hint=hint)


def _no_gpu(problem: str) -> CompileError:
    return CompileError("no_device", f"the cuda device is not available: {problem}", hint="use the 'cpu' device")


def _check_externals(program: Program) -> None:
    for name, loc in program.externals.items():
        if name not in symbols.BUILT_IN and name != DIVISION_HANDLER and not name.startswith(("llvm.", CHECKER_PREFIX)):
            hint = did_you_mean(name, sorted(symbols.BUILT_IN))
            raise CompileError(
                "unresolved_symbol",
                f"'{name}' is used but not defined, and is not built in",
                loc,
                hint=hint
                or "define it in the module: only the runner utilities, libm and a little of libc are built in",
            )


def _expect(child: Child, event: type[_Event], blob_bytes: int, deadline: float) -> tuple[_Event, list[bytearray]]:
    """The next message, which is either this event or a refusal."""
    fields, blobs = protocol.receive(child.channel, blob_bytes + _FIELD_BYTES, deadline)
    try:
        if fields.get("event") == "refused":
            refused = _Refused.model_validate(fields, strict=True)
            message, hint = _clean(refused.message), refused.hint and _clean(refused.hint)
            if refused.code == "limit_exceeded":
                raise LimitExceeded(message, hint=hint)
            raise CompileError(refused.code, message, hint=hint)
        if fields.get("event") != event.__name__.strip("_").lower():
            raise BrokenMessage
        return event.model_validate(fields, strict=True), blobs
    except ValidationError:
        raise BrokenMessage from None


def _clean(text: str) -> str:
    """JSON can spell a lone surrogate, which no response could carry."""
    return text[:2000].encode(errors="replace").decode()


def _fault_of(child: Child) -> Fault:
    exit_code = child.exit_code()  # Waiting for this comes first: the record is complete only then.
    return Fault.read(child.fault_record(), exit_code)


def _conclude(call: Call, finished: _Finished, blobs: list[bytearray], output: Execution) -> Outcome:
    loc, output.kernel_ms = call.entry.loc, finished.kernel_ms
    if finished.exit_code is not None and (finished.exit_code or call.entry.outputs):
        message = f"the program called exit({finished.exit_code}) before the entry function returned"
        return Outcome(Status.RUNTIME_ERROR, output, [Diagnostic("exited", message, loc)])
    output.args, output.results = call.read(blobs, finished.shapes)
    found = (faults.reported(text, loc) for text in finished.warnings)
    warnings = [replace(warning, severity="warning") for warning in found if warning]
    if finished.argument_freed:
        message = "the program freed an argument's buffer, so the contents shown for it may be out of date"
        warnings.append(
            Diagnostic("argument_freed", message, loc, "arguments belong to the caller", severity="warning")
        )
    return Outcome(Status.OK, output, warnings)


def _ms_since(start: float) -> float:
    return (time.monotonic() - start) * 1000
