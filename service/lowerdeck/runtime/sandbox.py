"""Code generation and execution, each in a single-use child."""

from __future__ import annotations

import contextlib
import re
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Self

from lowerdeck.codegen.abi import DIVISION_HANDLER, TASK_RUNNER
from lowerdeck.codegen.checker_abi import PREFIX as CHECKER_PREFIX
from lowerdeck.codegen.features import require_on_host
from lowerdeck.codegen.targets import Machine, host_triple, machine_for
from lowerdeck.ir.diagnostics import CompileError, did_you_mean
from lowerdeck.runtime import crashes, faults, lines, protocol, replies, symbols
from lowerdeck.runtime.call import Call
from lowerdeck.runtime.frame import Frame
from lowerdeck.runtime.linked_children import LinkedChildren
from lowerdeck.runtime.processes import Child, ForkServerProcess, may_have_driver, sandbox_problem
from lowerdeck.runtime.program import Build, Entry, Generated, Linkable, Outcome, Program
from lowerdeck.runtime.protocol import Blob, BrokenMessage, Fields
from lowerdeck.runtime.replies import Built, Event, Started, await_run, expect, fault_of, ms_since, output_of
from lowerdeck_api.models import ExecuteOptions, Execution, Limits, Status, Target

_STARTUP_S = 60.0
# Ending one child and forking the next would take the cores from the server and the client, and a short call shows it.
_REPLY_ON_ITS_WAY_S, _SHORT_RUN_MS = 0.002, 20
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


class Sandbox:
    """One for each worker. An exception may interrupt any call: only that job's child is lost."""

    def __init__(self, limits: Limits, *, unsafe_no_sandbox: bool = False) -> None:
        self._limits = limits
        self._confined = not unsafe_no_sandbox
        self._server: ForkServerProcess | None = None
        self._cuda_server: ForkServerProcess | None = None
        self._spare: Child | None = None
        self._linked = LinkedChildren()
        self._spent: Child | None = None  # it has replied, and is ended at the next refill

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        """Start the fork server and a first child, without waiting for either."""
        self.refill()

    def refill(self) -> None:
        """Have the next children forked and made ready, without waiting for them. Call it between jobs."""
        if self._spent is not None:
            time.sleep(_REPLY_ON_ITS_WAY_S)
        self._end_spent()
        if sys.platform == "linux":
            # If the fork server has just died, the next job starts another.
            with contextlib.suppress(ConnectionError):
                server = self._running_server()
                self._linked.refill(lambda image, threaded: server.fork(warm=False, image=image, threaded=threaded))
                self._spare = self._spare or server.fork(warm=True)

    def _end_spent(self) -> None:
        spent, self._spent = self._spent, None
        if spent is not None:
            spent.close()

    def close(self) -> None:
        self._end_spent()
        self._linked.close()
        held = self._spare, self._server, self._cuda_server
        self._spare = self._server = self._cuda_server = None
        for each in held:
            if each is not None:
                each.close()

    def cuda_problem(self) -> str | None:
        """Why no job could use a GPU, or None if one could.

        A trial child initialises the GPU as a job's child would.
        """
        try:
            with self._cuda_child():
                return None
        except CompileError as error:
            return error.diagnostic.message

    def generate(self, llvm_ir: str, target: Target, *, optimized: bool, assembly: bool, timeout_s: float) -> Generated:
        """Raises CompileError, or its subclasses LimitExceeded and CodegenTimeout."""
        start = time.monotonic()
        texts, _ = self.ask_llvm(llvm_ir, target, {"optimized": optimized, "assembly": assembly}, timeout_s)
        optimized_ir, assembly_text = (text.decode(errors="replace") for text in texts)
        return Generated(optimized_ir if optimized else None, assembly_text if assembly else None, ms_since(start))

    def ask_llvm(self, llvm_ir: str, target: Target, fields: Fields, timeout_s: float) -> tuple[list[bytearray], str]:
        """The blobs of a job of `child/generation.py`, and what LLVM wrote to standard error. Raises as `generate`."""
        request = {"job": "generate", "machine": machine_for(target), **fields}
        # No submitted code runs here, but the assembler can be told to read a file.
        with self._child(must_be_confined=bool(_INLINE_ASSEMBLY.search(llvm_ir))) as child:
            deadline = time.monotonic() + timeout_s
            _, blobs = self._compile(child, request, [llvm_ir.encode()], replies.Generated, deadline)
            return blobs, self._output(child).stderr

    def assemble(self, llvm_ir: str, machine: Machine, libdevice: bytes | None, timeout_s: float) -> str:
        """A GPU's assembly. Raises as `generate` does."""
        request = {"job": "generate", "machine": machine, "optimized": False, "assembly": True}
        blobs = [llvm_ir.encode(), *filter(None, [libdevice])]
        with self._child(must_be_confined=bool(_INLINE_ASSEMBLY.search(llvm_ir))) as child:
            self.refill()  # The host's code is likely to follow.
            _, (_, assembly) = self._compile(child, request, blobs, replies.Generated, time.monotonic() + timeout_s)
            if unknown := _UNKNOWN_FEATURE.search(self._output(child).stderr):
                raise CompileError("unknown_target", f"unknown target feature {unknown[1]} for {machine.cpu}")
        return assembly.decode(errors="replace")

    def execute(self, program: Program, options: ExecuteOptions, target: Target, compile_timeout_s: float) -> Outcome:
        """Raises CompileError, if the program cannot start. Any later failure is an Outcome."""
        recipe, texts = _recipe(program, target, options.device)
        call, timeout_s = Call(program.entry, options, self._limits), self._limits.run_seconds(options)
        request = {**recipe, **call.fields(), "job": "execute", "timeout_s": max(timeout_s, 1e-6)}
        request |= {"signatures": [call.frame.signature], "requires_first": True}
        blobs = [*texts, *(each.contents for each in program.data), *call.segments]
        on_cpu = self._child(must_be_confined=True, threaded=recipe["threaded"] and call.threads > 1)
        with self._cuda_child() if options.device == "cuda" else on_cpu as child:
            start = time.monotonic()
            with _blaming(program.entry):
                _, (line_table,) = self._compile(child, request, blobs, Started, start + compile_timeout_s)
            codegen_ms = ms_since(start)
            table = lines.LineTable(bytes(line_table), program.shared_lines)
            outcome = await_run(child, call, lambda: table, self._limits, timeout_s)
        if outcome.execution is not None:
            outcome.execution.device = options.device
            if "!llvm.loop" in program.llvm_ir:
                warnings, outcome.execution.stderr = faults.split_hint_warnings(outcome.execution.stderr)
                outcome.diagnostics.extend(warnings)
        return replace(outcome, codegen_ms=codegen_ms)

    def build(self, program: Program, target: Target, device: str, timeout_s: float, *, requires_entry: bool) -> Build:
        """Compile a program to run later. Raises as `generate` does."""
        recipe, texts = _recipe(program, target, device)
        signatures = [frame.signature for frame in _frames(program, requires_entry)]
        request = {**recipe, "job": "build", "signatures": signatures, "requires_first": requires_entry}
        with self._child(must_be_confined=True) as child, _blaming(program.entry):
            built, blobs = self._compile(child, request, texts, Built, time.monotonic() + timeout_s)
            warnings, _ = faults.split_hint_warnings(self._output(child).stderr)
        code, line_table, checker = blobs
        return Build(built.entries, recipe | {"linkage": built.linkage}, code, line_table, checker, warnings)

    def compile_kernels(self, modules: Sequence[tuple[bytes, int]], timeout_s: float) -> list[bytearray]:
        """A cubin for this machine's GPU from each PTX and optimisation level; empty if the driver refuses it."""
        texts, levels = zip(*modules, strict=True)
        with self._cuda_child() as child:
            request = {"job": "kernels", "opt_levels": levels}
            return self._exchange(child, request, texts, replies.Generated, time.monotonic() + timeout_s)[1]

    def call(self, image: Linkable, frame: Frame, options: ExecuteOptions) -> Outcome:
        """Run a built program. Raises as `execute` does."""
        call, timeout_s = Call(frame.entry, options, self._limits, frame), self._limits.run_seconds(options)
        request = {**call.fields(), "timeout_s": max(timeout_s, 1e-6)}
        start, child = time.monotonic(), self._linked.take(image.name)
        if child is None or not self._starts(child, request, call):
            with contextlib.ExitStack() as stack:
                if options.device == "cuda":
                    child = stack.enter_context(self._cuda_child(image.descriptor))
                else:
                    on_cpu = self._child(must_be_confined=True, image=image.descriptor, threaded=image.is_threaded)
                    child = stack.enter_context(on_cpu)
                self._exchange(child, request, call.segments, Started, start + self._limits.compile_s)
                return self._await_call(child, image, call, options, start)
        with contextlib.ExitStack() as stack:
            stack.callback(child.close)
            outcome = self._await_call(child, image, call, options, start)
            self._end_spent()
            is_short = outcome.status is Status.OK and outcome.run_ms < _SHORT_RUN_MS
            if is_short and not self._linked.is_back_to_back(image.name):
                stack.pop_all()
                self._spent = child
            return outcome

    def expect_call(self, image: Linkable) -> None:
        """Have a child link the image at the next `refill`."""
        self._linked.expect(image)

    def _starts(self, child: Child, request: Fields, call: Call) -> bool:
        """Offer the call to a child that was forked in advance. If it fails, none of the program has run."""
        has_started = False
        try:
            with contextlib.suppress(BrokenMessage, CompileError, TimeoutError):
                deadline = time.monotonic() + _STARTUP_S
                if child.wait_until_ready(deadline) is None:
                    self._exchange(child, request, call.segments, Started, deadline)
                    has_started = True
        finally:
            if not has_started:
                child.close()
        return has_started

    def _await_call(self, child: Child, image: Linkable, call: Call, options: ExecuteOptions, start: float) -> Outcome:
        link_ms = ms_since(start)
        if self._linked.note_call(image.name) and options.device == "cpu":
            self.expect_call(image)
        outcome = await_run(child, call, image.line_table, self._limits, self._limits.run_seconds(options))
        if outcome.execution is not None:
            outcome.execution.device = options.device
        return replace(outcome, codegen_ms=link_ms)

    def _output(self, child: Child) -> Execution:
        return output_of(child, self._limits)

    def _running_server(self) -> ForkServerProcess:
        if self._server is None or not self._server.alive:
            self.close()
            sizes = self._limits.memory_bytes, self._limits.output_bytes
            self._server = ForkServerProcess(*sizes, confined=self._confined, threads=self._limits.threads)
        return self._server

    @contextlib.contextmanager
    def _child(self, *, must_be_confined: bool, image: int | None = None, threaded: bool = False) -> Iterator[Child]:
        if sys.platform != "linux":
            raise CompileError("sandbox_unavailable", f"native code cannot be made here: {sandbox_problem()}")
        try:
            child, problem = self._take_child(image, threaded)
        except (BrokenMessage, ConnectionError):  # The spare child or the fork server was killed from outside.
            self.close()
            child, problem = self._take_child(image, threaded)
        with contextlib.closing(child):
            if problem is not None and must_be_confined:
                raise CompileError(
                    "sandbox_unavailable",
                    f"this server does not run submitted code, because it cannot confine it: {problem}",
                    hint="an operator who trusts every user may pass --unsafe-no-sandbox",
                )
            yield child

    @contextlib.contextmanager
    def _cuda_child(self, image: int | None = None) -> Iterator[Child]:
        """Not forked in advance, since each child holds a CUDA context, which uses GPU memory."""
        if sys.platform != "linux" or not may_have_driver():
            raise _no_gpu("NVIDIA's driver is not installed")
        if self._cuda_server is None or not self._cuda_server.alive:
            sizes = self._limits.memory_bytes, self._limits.output_bytes
            self._cuda_server = ForkServerProcess(*sizes, confined=self._confined, cuda=True)
        with contextlib.closing(self._cuda_server.fork(warm=False, image=image)) as child:
            try:
                problem = child.wait_until_ready(time.monotonic() + _STARTUP_S)
            except (BrokenMessage, TimeoutError):
                problem = f"the driver crashed or hung as it started. {self._output(child).stderr[-200:]}".strip()
            if problem is not None:
                raise _no_gpu(problem)
            yield child

    def _take_child(self, image: int | None, threaded: bool) -> tuple[Child, str | None]:
        if image is None and not threaded and self._spare is not None:
            child, self._spare = self._spare, None
        else:
            child = self._running_server().fork(warm=False, image=image, threaded=threaded)
        try:
            return child, child.wait_until_ready(time.monotonic() + _STARTUP_S)
        except BaseException:
            child.close()
            raise

    def _compile(
        self, child: Child, request: Fields, blobs: Sequence[Blob], event: type[Event], deadline: float
    ) -> tuple[Event, list[bytearray]]:
        """The first blobs are the modules' texts. If LLVM crashes, further children find the function at fault."""

        def crashes_on(llvm_ir: str) -> bool:
            trial = {"job": "generate", "machine": request["machine"], "optimized": False, "assembly": True}
            try:
                with self._child(must_be_confined=bool(_INLINE_ASSEMBLY.search(llvm_ir))) as another:
                    self._exchange(another, trial, [llvm_ir.encode()], replies.Generated, deadline)
            except CompileError as error:
                return isinstance(error, crashes.CodegenCrash)
            return False

        try:
            return self._exchange(child, request, blobs, event, deadline)
        except crashes.CodegenCrash as crash:
            modules = [bytes(blob).decode() for blob in blobs[: 1 + len(request.get("gpu_modules") or ())]]
            raise crashes.blame(crash, modules, crashes_on) from None

    def _exchange(
        self, child: Child, request: Fields, blobs: Sequence[Blob], event: type[Event], deadline: float
    ) -> tuple[Event, list[bytearray]]:
        try:
            # If the child stops reading, the wait below finds out why.
            with contextlib.suppress(ConnectionError):
                protocol.send(child.channel, {**request, "reply_bytes": self._limits.body_bytes}, blobs, deadline)
            # An object holds the constants that are not kept apart, and goes into no response.
            budget = self._limits.memory_bytes // 4 if event is Built else self._limits.body_bytes
            return expect(child, event, budget, deadline)
        except TimeoutError:
            raise CodegenTimeout(self._limits) from None
        except BrokenMessage:
            raise faults.codegen_error(fault_of(child), self._output(child).stderr, self._limits) from None


def checks_need_cpu() -> CompileError:
    hint = "check it on the cpu device, which runs the same kernels, and then run it on cuda without checks"
    return CompileError("unsupported", "the run-time checks work only on the cpu device", hint=hint)


def _no_gpu(problem: str) -> CompileError:
    return CompileError("no_device", f"the cuda device is not available: {problem}", hint="use the 'cpu' device")


def _check_externals(program: Program) -> None:
    for name, loc in program.externals.items():
        is_ours = name in (DIVISION_HANDLER, TASK_RUNNER) or name.startswith(("llvm.", CHECKER_PREFIX))
        if name not in symbols.BUILT_IN and not is_ours:
            hint = did_you_mean(name, sorted(symbols.BUILT_IN))
            raise CompileError(
                "unresolved_symbol",
                f"'{name}' is used but not defined, and is not built in",
                loc,
                hint=hint
                or "define it in the module: only the runner utilities, libm and a little of libc are built in",
            )


def _recipe(program: Program, target: Target, device: str) -> tuple[Fields, list[Blob]]:
    """What a child needs to compile and link a program, and the modules' texts."""
    machine = machine_for(target)
    if machine.triple != host_triple():
        raise CompileError(
            "foreign_target",
            f"code for {machine.triple} cannot run on this server, which is {host_triple()}",
            hint="leave out target.triple to execute, or use only emit 'assembly'",
        )
    if target.features:
        require_on_host(target.features)
    _check_externals(program)
    modules, uses_gpu = program.gpu_modules, not symbols.GPU_RUNTIME.isdisjoint(program.externals)
    recipe = {
        "machine": machine,
        "gpu_modules": [(module.fingerprint, module.kernels) for module in modules] if uses_gpu else None,
        "checked": any(name.startswith(CHECKER_PREFIX) for name in program.externals),
        "data": [(each.name, each.is_constant, each.alignment) for each in program.data],
    }
    has_tasks = TASK_RUNNER in program.externals or any(kernel.accesses for each in modules for kernel in each.kernels)
    if not symbols.CONCURRENT.isdisjoint(program.externals):
        has_tasks = not uses_gpu  # A device must not be called from several threads.
    recipe["threaded"] = has_tasks and not recipe["checked"]  # The checker has no locks.
    if recipe["checked"] and device == "cuda":
        raise checks_need_cpu()
    return recipe, [text.encode() for text in (program.llvm_ir, *(each.llvm_ir for each in modules if uses_gpu))]


@contextlib.contextmanager
def _blaming(entry: Entry) -> Iterator[None]:
    """Gives the entry's place to the errors of a child that have none."""
    try:
        yield
    except CompileError as error:
        if error.diagnostic.code == "bad_entry":
            error.diagnostic = replace(error.diagnostic, loc=entry.loc)
        elif isinstance(error, crashes.CodegenCrash) and error.symbol is None:
            raise crashes.CodegenCrash(error.reason, f"@{entry.name} and what it uses", entry.loc) from None
        raise


def _frames(program: Program, requires_entry: bool) -> list[Frame]:
    """Of the functions that can be entries."""
    frames = [Frame(program.entry)] if requires_entry else []
    for entry in (program.entry, *program.other_entries)[len(frames) :]:
        with contextlib.suppress(CompileError):
            frames.append(Frame(entry))
    return frames
