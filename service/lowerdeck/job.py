"""Request in, response out. `Job.run` is the whole compiler, read top to bottom."""

from __future__ import annotations

import logging
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import BinaryIO, Protocol

from lowerdeck.codegen.gpus import FORMATS
from lowerdeck.codegen.listing import Listing
from lowerdeck.codegen.targets import layout_for, machine_for
from lowerdeck.codegen.translate import Untranslatable, modules_in, translate
from lowerdeck.dialects import gpu
from lowerdeck.dialects.function_like import FunctionLike
from lowerdeck.dialects.stablehlo.types import flattened
from lowerdeck.frontend import Reading
from lowerdeck.ir.diagnostics import CompileError, Diagnostic, LimitExceeded, did_you_mean
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.verifier import verify
from lowerdeck.machine_code import HOST_CODE, MachineCode
from lowerdeck.passes.base import Context, Convention
from lowerdeck.passes.concurrency.openmp.expansion import expand_openmp
from lowerdeck.passes.conversion.from_spirv.direct import add_launcher, runnable_shaders, shader_modules
from lowerdeck.passes.conversion.from_stablehlo.dimension_variables import bind_dimension_variables
from lowerdeck.passes.conversion.gpu_to_cpu.conversion import take_cpu_modules
from lowerdeck.passes.pipeline.hints import leftovers, not_lowered
from lowerdeck.passes.pipeline.parsing import UNREGISTERED, Pipeline, Step, parse_pipeline
from lowerdeck.passes.pipeline.planning import plan
from lowerdeck.passes.pipeline.preparation import preparation_steps
from lowerdeck.passes.pipeline.running import Runner
from lowerdeck.passes.threads.arguments import are_tiny_arrays
from lowerdeck.reporting import describe_function, report, report_remarks
from lowerdeck.runtime import Entry, Program, Sandbox
from lowerdeck.runtime.assembler import DeviceAssembler
from lowerdeck.runtime.declarations import check_host, check_kernels, written_declarations
from lowerdeck.runtime.kernels import check_runnable, host_module
from lowerdeck.runtime.sandbox import checks_need_cpu
from lowerdeck.syntax.cursor import ParseOptions
from lowerdeck.syntax.lexer import Source
from lowerdeck.syntax.printer import print_module
from lowerdeck.syntax.source_file import TextLimits, read_source, text_source
from lowerdeck_api import CompileRequest, CompileResponse, DeviceCode, ExecuteOptions, Limits, Status, TraceStep

_LOG = logging.getLogger(__name__)
_MACHINE_CODE = HOST_CODE | {"device_code"}
_FRAMES_PER_LEVEL = 40
_MAX_WARNINGS = 100
_BEFORE_LLVM = frozenset(("mlir", "trace", "signatures", "device_code", "upgraded", "remarks"))
_STATUS_OF_CODE = {
    "limit_exceeded": Status.LIMIT_EXCEEDED,
    "worker_killed": Status.LIMIT_EXCEEDED,
    "timeout": Status.TIMEOUT,
    "internal_error": Status.INTERNAL_ERROR,
}
_WARM_UP = """
func.func @f(%m: memref<?xf32>, %x: f32) {
  affine.for %i = 0 to 4 {
    %v = affine.load %m[%i] : memref<?xf32>
    %w = arith.addf %v, %x : f32
    memref.store %w, %m[%i] : memref<?xf32>
  }
  return
}"""


class _OutOfTime(BaseException):
    """Raised by the alarm, wherever the job is. It is no Exception, so that no handler swallows it."""


def run_job(
    request: CompileRequest,
    limits: Limits,
    sandbox: Sandbox,
    *,
    verify_each: bool = False,
    file: BinaryIO | None = None,
) -> CompileResponse:
    """Never raises. What was produced before a failure is in the response. `file` holds the text, if `ir` does not."""
    return respond(Job(request, limits, sandbox, verify_each, file), limits)


class Work(Protocol):
    response: CompileResponse
    stage: str

    def run(self) -> None: ...

    def report(self, diagnostic: Diagnostic) -> None: ...


def respond(job: Work, limits: Limits) -> CompileResponse:
    """Runs the job, and turns whatever it raises into a diagnostic."""
    sys.set_int_max_str_digits(0)  # the parser has its own limit
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 2000 + _FRAMES_PER_LEVEL * limits.nesting))
    try:
        job.run()
        return job.response
    except CompileError as error:
        failure = error.diagnostic
    except _OutOfTime:
        failure = Diagnostic("timeout", f"compiling passed the limit of {limits.compile_s:g} s (LOWERDECK_COMPILE_S)")
    except MemoryError:
        size = f"{limits.memory_bytes / 2**20:,g} MiB (LOWERDECK_MEMORY_BYTES)"
        failure = Diagnostic("limit_exceeded", f"compiling needs more than the memory limit of {size}")
    except RecursionError:
        depth = f"{limits.nesting} levels (LOWERDECK_NESTING)"
        failure = Diagnostic("limit_exceeded", f"the IR nests too deeply for the limit of {depth}")
    except Exception as error:
        _LOG.exception("internal error in the stage %s", job.stage)
        failure = _our_fault(Diagnostic("", f"{type(error).__name__}: {error}"))
    job.report(failure)
    job.response.status = _STATUS_OF_CODE.get(failure.code, Status.COMPILE_ERROR)
    return job.response


def warm_up() -> None:
    """Fill the caches that every job needs."""
    run_job(CompileRequest(ir=_WARM_UP), Limits(), Sandbox(Limits()))


def _our_fault(cause: Diagnostic) -> Diagnostic:
    hint = "this is a bug in Lowerdeck, not in your input: please report it"
    return replace(cause, code="internal_error", hint=hint)


class Job:
    def __init__(
        self, request: CompileRequest, limits: Limits, sandbox: Sandbox, verify_each: bool, file: BinaryIO | None = None
    ) -> None:
        self.request = request
        self.file = file
        self.limits = limits
        self.sandbox = sandbox
        self.verify_each = verify_each
        self.response = CompileResponse(status=Status.OK)
        self.context = Context(limits.constant_elements, gpu_arch=request.target.gpu_arch, math=request.target.math)
        self.context.has_checks = request.execute is not None and request.execute.checks
        is_on_card = request.execute is not None and request.execute.device == "cuda"
        self.context.offloads = request.target.offload == "gpu" or (is_on_card and request.target.offload is None)
        self.context.entry = request.execute.entry if request.execute else None
        self.context.has_tiny_arguments = request.execute is not None and are_tiny_arrays(request.execute.args)
        self.source = Source("")
        self.pipeline = Pipeline()
        self.trace_bytes_left = limits.body_bytes
        self.stage = "request"
        self.deadline = time.monotonic() + limits.compile_s
        self.context.assemble = DeviceAssembler(sandbox, request, self.deadline, self.context.warn)
        self.machine_code = MachineCode(request, self.response, limits, sandbox, self.context, self.deadline)
        self.needs_llvm = request.execute is not None or not _BEFORE_LLVM.issuperset(request.emit)

    def run(self) -> None:
        request = self.request
        with _alarm(self.limits.compile_s):
            self.check_request()
            self.context.machine = machine_for(request.target)
            layout = layout_for(request.target)
            self.context.default_index_width = layout.pointer_width
            if request.execute or request.target.triple or not _MACHINE_CODE.isdisjoint(request.emit):
                self.context.pointer_width = layout.pointer_width
            self.pipeline = self.read_pipeline()
            with self.timed("parse"):
                module = self.parse()
                entries = self.find_entries(module, request.execute) if request.execute else []
                declarations = written_declarations(module) if entries else {}
                self.machine_code.note_signatures(module)
            with self.timed("passes"):
                self.run_passes(module)
                if "device_code" in request.emit:
                    self.response.device_code = self.device_code(module)
            wants_remarks = self.machine_code.wants_remarks and (self.needs_llvm or self.reaches_llvm(module))
            if not (self.needs_llvm or wants_remarks):
                return
            with self.timed("translate"):
                listing = self.translate(module)
                self.response.llvm_ir = self.llvm_text(listing) if "llvm_ir" in request.emit else None
                self.response.line_map = listing.line_map() if "line_map" in request.emit else None
                if names := [entry.name for entry in entries]:
                    self.context.warnings += check_host(module, names, listing.externals, declarations)
            if not (entries or wants_remarks) and HOST_CODE.isdisjoint(request.emit):
                return
            with self.timed("codegen"):
                run_step = partial(self.run_traced, Runner(module, self.context))
                listing = self.machine_code.prepare(module, listing, run_step, partial(self.translate, module))
            program = self.program(module, listing, entries) if entries else None
        with self.timed("codegen"):
            self.machine_code.generate(listing, self.source)
            self.list_remarks()
        if program is not None and request.execute is not None:
            self.execute(program, request.execute)

    def report(self, diagnostic: Diagnostic) -> None:
        self.response.diagnostics.append(report(diagnostic, self.stage, self.source, self.request.filename))

    def flush(self, warnings: list[Diagnostic]) -> None:
        for warning in warnings[: max(0, _MAX_WARNINGS - len(self.response.diagnostics))]:
            self.report(warning)
        warnings.clear()

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        self.stage, start = stage, time.perf_counter()
        try:
            yield
        finally:
            self.spend(stage, (time.perf_counter() - start) * 1000)
            self.flush(self.context.warnings)

    def spend(self, stage: str, milliseconds: float) -> None:
        self.response.timings_ms[stage] = round(self.response.timings_ms.get(stage, 0) + milliseconds, 3)

    def check_request(self) -> None:
        request, limits = self.request, TextLimits(self.limits.ir_bytes, self.limits.body_bytes)
        self.source = text_source(request.ir, limits) if self.file is None else read_source(self.file, limits)
        if request.execute is not None and request.execute.checks and request.execute.device == "cuda":
            raise checks_need_cpu()

    def read_pipeline(self) -> Pipeline:
        self.stage = "pipeline"
        given = self.request.pipeline
        items = [given] if isinstance(given, str) else [i if isinstance(i, str) else (i.name, i.options) for i in given]
        pipeline = parse_pipeline(items, self.limits.passes, legacy=self.request.legacy_syntax)
        self.flush(pipeline.warnings)
        return pipeline

    def reading(self, warnings: list[Diagnostic]) -> Reading:
        unregistered = self.request.allow_unregistered_dialects or UNREGISTERED in self.pipeline.flags
        options = ParseOptions(unregistered, self.limits.nesting)
        needs_runtime = self.request.execute is not None or not {"upgraded", "object"}.isdisjoint(self.request.emit)
        return Reading(self.source, options, warnings, legacy=self.request.legacy_syntax, needs_runtime=needs_runtime)

    def parse(self) -> Operation:
        reading = self.reading(self.context.warnings)
        try:
            module = reading.module()
        finally:
            self.stage = reading.stage
        self.response.upgraded = reading.upgraded(module) if "upgraded" in self.request.emit else None
        if "signatures" in self.request.emit:
            shaders = runnable_shaders(module)
            self.response.signatures = [
                describe_function(each, shaders.get(each)) for each in defined_functions(module)
            ]
        return module

    def find_entries(self, module: Operation, options: ExecuteOptions) -> list[Entry]:
        """Called before any pass, while types are as the user wrote them. A shader gets a host function first."""
        add_launcher(module, options)
        defined = defined_functions(module)
        for function in defined:
            if function.sym_name == options.entry:
                bind_dimension_variables(function, len(options.args))
                return [entry_of(function)]
        raise no_such_entry(options.entry, [function.sym_name for function in defined])

    def run_passes(self, module: Operation) -> None:
        """Afterwards `self.pipeline` holds all the steps that ran."""
        response, written, execute = self.response, self.pipeline, self.request.execute
        response.trace = [] if "trace" in self.request.emit else None
        runner = Runner(module, self.context)
        steps = plan(written, runner, checks=execute is not None and execute.checks)
        self.pipeline = replace(written, steps=[])
        try:
            for step in steps:
                self.pipeline.steps.append(step)
                self.run_traced(runner, step)
                if self.verify_each:
                    self.verify_result(module, written)
        finally:
            if not written.ends_in_auto:  # after a failure, the steps that were still to come
                self.pipeline.steps += steps
            response.pipeline = self.pipeline.text
            self.list_remarks()
        if "mlir" in self.request.emit:
            response.mlir = print_module(module, written.print_options)
        # IR that only `auto` has made is left to LLVM's verifier, if it is translated.
        is_left_to_llvm = not written.steps and self.needs_llvm and response.mlir is None
        if self.pipeline.steps and not (self.verify_each or is_left_to_llvm):
            self.verify_result(module, written)

    def list_remarks(self) -> None:
        if "remarks" in self.request.emit:
            self.response.remarks = report_remarks(self.context.remarks, self.source, self.request.filename)

    def run_traced(self, runner: Runner, step: Step) -> None:
        """A pass may add steps of its own to the trace, as the interpreter of a schedule does."""
        trace, start = self.response.trace, time.perf_counter()
        if trace is None:
            runner.run(step)
            return

        def add_step(name: str) -> None:
            nonlocal start
            ms = round((time.perf_counter() - start) * 1000, 3)
            text = print_module(runner.module, self.pipeline.print_options)
            self.trace_bytes_left -= len(text)
            if self.trace_bytes_left < 0:
                most = f"{self.limits.body_bytes:,} bytes (LOWERDECK_BODY_BYTES)"
                raise LimitExceeded(f"the trace passes the limit of {most}")
            trace.append(TraceStep(pass_name=name, mlir=text, ms=ms))
            start = time.perf_counter()

        self.context.trace_step = add_step
        runner.run(step)
        add_step(step.action.name)

    def verify_result(self, module: Operation, written: Pipeline) -> None:
        try:
            verify(module)
        except CompileError as error:
            if self.needs_llvm and not self.verify_each and leftovers(module):
                self.stage = "translate"
                raise self.not_lowered(module) from None
            invalid = replace(error.diagnostic, message=f"after the passes, {error.diagnostic.message}")
            hint = "lower affine and scf ops before the conversions to LLVM, or use the pipeline 'auto'"
            error.diagnostic = replace(invalid, code="pass_order", hint=hint) if written.steps else _our_fault(invalid)
            raise

    def not_lowered(self, module: Operation) -> CompileError:
        def restart() -> Runner:
            submitted = self.reading([]).module()
            if self.request.execute is not None:
                add_launcher(submitted, self.request.execute)
            context = replace(self.context, conventions={}, warnings=[], remarks=[], ran=[])
            return Runner(submitted, replace(context, device_modules=[], cpu_modules=[]))

        return not_lowered(module, self.pipeline, restart)

    def device_code(self, module: Operation) -> list[DeviceCode]:
        if any(isinstance(op, gpu.ModuleOp | gpu.LaunchOp) for op in module.walk()):
            raise self.not_lowered(module)
        made = self.context.device_modules
        return [DeviceCode(module=each.name, format=FORMATS[each.target.kind], text=each.code) for each in made]

    def reaches_llvm(self, module: Operation) -> bool:
        """For outputs that go with any pipeline."""
        try:
            translate(module, None, self.limits.constant_elements).verify()
        except (Untranslatable, CompileError):
            return False
        return True

    def translate(self, module: Operation, *, verify: bool = True) -> Listing:
        target = self.request.target
        try:
            listing = translate(module, layout_for(target) if target.triple else None, self.limits.constant_elements)
        except Untranslatable:
            # As upstream, a pipeline may leave omp ops to the translation.
            if leftovers(module) or not expand_openmp(module, replace(self.context, symbols=SymbolTables())):
                raise self.not_lowered(module) from None
            return self.translate(module, verify=verify)
        if verify:
            listing.verify()
        return listing

    def llvm_text(self, listing: Listing) -> str | None:
        """A byte of a constant takes three characters, and the text is copied several times on its way out."""
        weights, most = sum(len(each.contents) for each in listing.data.values()), self.limits.memory_bytes // 24
        if weights <= most:
            return listing.text
        message = (
            f"emit 'llvm_ir' would spell out {weights:,} bytes of constants,"
            f" past the limit of {most:,} (a 24th of LOWERDECK_MEMORY_BYTES)"
        )
        if self.request.execute is None or "emit" in self.request.model_fields_set:
            raise LimitExceeded(message, hint="a run needs no outputs: send an empty list as emit")
        self.context.warnings.append(Diagnostic("limit_exceeded", f"{message}, so it is left out", severity="warning"))
        return None

    def program(self, module: Operation, listing: Listing, entries: list[Entry]) -> Program:
        """Run the passes that prepare a run. They change `module`, so every other output must be taken by now."""
        assert self.request.execute is not None
        device, most = self.request.execute.device, self.limits.constant_elements
        with self.timed("codegen"):
            for each in self.context.device_modules:
                self.context.warnings += check_kernels(each.op)
            check_runnable(self.context.device_modules, device)
            runner, is_changed = Runner(module, self.context), False
            for step in preparation_steps(module, self.context, device):
                self.run_traced(runner, step)
                is_changed = True
                if self.verify_each:
                    verify(module)
            cpu_modules = take_cpu_modules(self.context)
            kernels = [host_module(each, most) for each in cpu_modules] if device == "cpu" else []
            if is_changed or cpu_modules:
                listing = self.translate(module, verify=self.verify_each)
            text, data = listing.with_line_table(imports_data=True), list(listing.data.values())
            entry, *others = (self.as_lowered(each, module) for each in entries)
            return Program(text, entry, listing.externals, kernels, data, self.machine_code.shared_lines, others)

    def as_lowered(self, entry: Entry, module: Operation) -> Entry:
        """Of several functions with the entry's name the first counts, as when they are linked."""
        named = [function for function in defined_functions(module) if function.sym_name == entry.name]
        convention = self.context.conventions.get(named[0], Convention()) if named else Convention()
        width, bare, type = convention
        return replace(entry, index_width=width, bare_pointers=bare, lowered_type=type)

    @property
    def seconds_left(self) -> float:
        return self.machine_code.seconds_left

    def execute(self, program: Program, options: ExecuteOptions) -> None:
        self.stage = "codegen"
        outcome = self.sandbox.execute(program, options, self.request.target, self.seconds_left)
        self.stage = "run"
        self.spend("codegen", outcome.codegen_ms)
        self.spend("run", outcome.run_ms)
        self.response.status, self.response.execution = outcome.status, outcome.execution
        for diagnostic in outcome.diagnostics:
            self.report(diagnostic)


def defined_functions(module: Operation) -> list[FunctionLike]:
    ops = [op for scope in (*modules_in(module), *shader_modules(module)) for op in scope.regions[0].entry.ops]
    return [op for op in ops if isinstance(op, FunctionLike) and not op.is_declaration]


def entry_of(function: FunctionLike) -> Entry:
    return Entry(function.sym_name, function.loc, flattened(function.type.inputs), flattened(function.type.results))


def no_such_entry(name: str, names: list[str]) -> CompileError:
    hint = f"set execute.entry to one of: {', '.join(names[:10])}" if names else "define a function to run"
    message = f"the module defines no function '{name}' to run"
    return CompileError("bad_entry", message, hint=did_you_mean(name, names[:1000]) or hint)


@contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    """Only the main thread gets signals. A worker that an alarm cannot stop is killed by the pool."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def ring(*_: object) -> None:
        raise _OutOfTime

    previous = signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
