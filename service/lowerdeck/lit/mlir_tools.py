"""Stand-ins for mlir-opt, mlir-translate and mlir-runner."""

import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from lowerdeck.lit import jobs
from lowerdeck.lit.expectations import read_expectations, settle
from lowerdeck.lit.flags import Flags
from lowerdeck.lit.outcomes import CRASHED, Broken, Exit, Finding, Module, Text, TimedOut, Unsupported
from lowerdeck.lit.workspace import Workspace
from lowerdeck_api import CompileResponse, Emit, Status, Value

SPLIT_MARKER = "// -----"
UNOPTIMISED_RUN_S = 0.5
_UNREGISTERED = "--allow-unregistered-dialect"
_RUNNER_VALUED = ("e", "entry-point-result", "shared-libs")
_DEBUG_INFO = "mlir-print-debuginfo"
_PRINT_FLAGS = ("mlir-print-op-generic", "mlir-print-local-scope")
_OPT_VALUED = ("o", "p", "pass-pipeline", "output-split-marker")
# With one of these, a tool does more with its input than to run passes on it.
_OWN_BUSINESS = re.compile(r"--?(split-input-file|verify-diagnostics|allow-unregistered-dialect)")
_BUILT_IN_LIBRARIES = re.compile(r"runner_utils|float16_utils|(async|cuda|rocm|vulkan)[-_]runtime")
_RESULT_TYPES = {"void": "", "f32": "f32", "i32": "[su]?i32", "i64": "[su]?i64|index"}
_UP_TO_LAST_MEMREF = re.compile(r"(?s:.*)base@ = .*data = *\n(?:.*, *\n)*+.*\n")


async def mlir_opt(workspace: Workspace, words: Sequence[str], stdin: Text) -> Exit:
    flags = Flags("mlir-opt", words, valued=_OPT_VALUED)
    if flags.switch(_DEBUG_INFO):
        raise Unsupported(f"mlir-opt's option --{_DEBUG_INFO} is not supported")
    printing = [f"--{name}" for name in _PRINT_FLAGS if flags.switch(name)]
    return await _Conversion(workspace, flags, "mlir").run(stdin, flags.rest(), printing)


def hand_over(workspace: Workspace, words: Sequence[str], stdin: Text, reader: Sequence[str]) -> Text | None:
    """The output of an mlir-opt that need not run, since the MLIR tool that reads it runs its passes anyway.

    It has no content. `reader` is that tool's arguments. None if the two cannot be one job.
    """
    flags = Flags("mlir-opt", words, valued=_OPT_VALUED)
    if any(map(_OWN_BUSINESS.match, [*words, *reader])) or flags.values("o"):
        return None
    if Flags("the next tool", reader, valued=(*_OPT_VALUED, *_RUNNER_VALUED)).files not in ([], ["-"]):
        return None
    for name in (_DEBUG_INFO, *_PRINT_FLAGS):
        flags.switch(name)
    [module] = _modules_in(workspace.read(flags.input(), stdin), None, allows_unregistered=False)
    return Text(modules=(replace(module, pipelines=(*module.pipelines, _as_pipeline(flags.rest()))),))


def _as_pipeline(passes: Sequence[str]) -> str:
    return " ".join(f"--{shlex.quote(flag[2:])}" for flag in passes)  # dashes mark it as flags


async def mlir_translate(workspace: Workspace, words: Sequence[str], stdin: Text) -> Exit:
    flags = Flags("mlir-translate", words, valued=("o", "output-split-marker"))
    if not flags.switch("mlir-to-llvmir"):
        raise Unsupported("of mlir-translate's translations, only --mlir-to-llvmir is supported")
    passed_on = [_UNREGISTERED] * flags.switch(_UNREGISTERED[2:])
    conversion = _Conversion(workspace, flags, "llvm_ir")
    flags.finish()
    return await conversion.run(stdin, passed_on)


class _Conversion:
    """What mlir-opt and mlir-translate share: splitting the input, verifying diagnostics and writing the output."""

    def __init__(self, workspace: Workspace, flags: Flags, emit: Emit) -> None:
        self._workspace, self._emit = workspace, emit
        self._output = flags.value("o") or "-"
        marker = flags.value("split-input-file")
        self._marker = None if marker is None else marker or SPLIT_MARKER
        self._output_marker = flags.value("output-split-marker") or (SPLIT_MARKER if emit == "mlir" else "")
        self._verify = flags.value("verify-diagnostics")
        if self._verify not in (None, "", "all", "only-expected"):
            raise Broken(f"--verify-diagnostics is 'all' or 'only-expected', not '{self._verify}'")
        self._input = flags.input()

    async def run(self, stdin: Text, passes: Sequence[str], printing: Sequence[str] = ()) -> Exit:
        """The flags in `printing` are for this output alone, and not for a tool that goes on from it."""
        outputs, modules, stderr, findings = [], [], "", []
        for given in _modules_in(self._workspace.read(self._input, stdin), self._marker, _UNREGISTERED in passes):
            module = replace(given, pipelines=(*given.pipelines, _as_pipeline(passes)))
            response = await jobs.run_job(
                self._workspace, module, emit=[self._emit], pipeline=[*module.pipelines, *printing]
            )
            if self._verify is None:
                jobs.refuse_foreign_dialects(self._workspace, module, response.diagnostics)
                findings += [jobs.finding(self._workspace, module, error) for error in jobs.errors_in(response)]
                stderr += jobs.rendered(response)
            else:
                mismatches = self._mismatches(given, response)
                findings += mismatches
                stderr += "".join(f"{mismatch.detail}\n" for mismatch in mismatches)
            is_ok = response.status is Status.OK
            outputs.append(getattr(response, self._emit) + "\n" * (self._emit == "mlir") if is_ok else "")
            modules.append(module if is_ok else Module("", "<stdin>"))
        separator = self._output_marker and f"{self._output_marker}\n"
        can_resume = self._emit == "mlir" and self._output_marker == SPLIT_MARKER
        output = Text(separator.join(outputs), modules=tuple(modules) if can_resume else ())
        if self._output != "-":
            self._workspace.write(self._output, output)
        return Exit(int(bool(findings)), output if self._output == "-" else Text(), stderr, findings)

    def _mismatches(self, module: Module, response: CompileResponse) -> list[Finding]:
        workspace = self._workspace
        expectations = [] if module.pipelines else read_expectations(module)  # mlir-opt's output has no comments
        unexpected = settle(expectations, response.diagnostics, ignore_wording=workspace.options.ignore_wording)
        jobs.refuse_foreign_dialects(workspace, module, [remark.diagnostic for remark in unexpected])
        unexpected = [] if self._verify == "only-expected" else unexpected
        unmet = [each for each in expectations if not each.is_met]
        met_an_error = any(each.severity == "error" and each.is_met for each in expectations)
        if met_an_error and not unexpected and (later := [each for each in unmet if each.severity == "error"]):
            advice = f"Lowerdeck stops at the first error, so give this one a part of its own with '{SPLIT_MARKER}'"
            raise Unsupported(advice, later[0].written_at)

        def mismatch(message: str, line: int | None) -> Finding:
            place = f"{module.filename}:{line}" if line else module.filename
            return Finding(message, line if module.filename == workspace.name else None, f"{place}: error: {message}")

        return [
            *(mismatch(f"unexpected {remark.severity}: {remark.message}", remark.line) for remark in unexpected),
            *(mismatch(f'expected {each.severity} "{each.text}" was not produced', each.written_at) for each in unmet),
        ]


def _modules_in(text: Text, marker: str | None, allows_unregistered: bool) -> Sequence[Module]:
    """An earlier mlir-opt's modules are reused only if this tool would read its output the same way."""
    splits_alike = marker == SPLIT_MARKER or (marker is None and len(text.modules) == 1)
    was_laxer = any(_UNREGISTERED in flags for module in text.modules for flags in module.pipelines)
    if text.modules and splits_alike and (allows_unregistered or not was_laxer):
        return text.modules
    modules, line = [], 1
    for piece in text.content.split(marker) if marker else [text.content]:
        modules.append(Module(piece, text.name, line))
        line += piece.count("\n")
    return modules


async def mlir_runner(workspace: Workspace, words: Sequence[str], stdin: Text) -> Exit:
    flags = Flags("mlir-runner", words, valued=_RUNNER_VALUED)
    entry, result_type = flags.value("e") or "main", flags.value("entry-point-result") or "f32"
    opt_level = min([level for level in range(4) if flags.switch(f"O{level}")], default=None)
    for library in ",".join(flags.values("shared-libs")).split(","):
        if library and not _BUILT_IN_LIBRARIES.search(library):
            raise Unsupported(f"the library {library} cannot be loaded; only MLIR's runner utilities are built in")
    flags.finish()
    if result_type not in _RESULT_TYPES:
        raise Broken(f"--entry-point-result is one of {', '.join(_RESULT_TYPES)}, not '{result_type}'")

    text = workspace.read(flags.input(), stdin)
    [module] = _modules_in(text, None, allows_unregistered=False)
    response = await _execute(workspace, module, entry, opt_level)
    if module.pipelines and any(error.code == "bad_entry" for error in jobs.errors_in(response)):
        # The passes may have made the entry, or changed its types.
        response = await jobs.run_job(workspace, module, emit=["mlir"])
        if response.status is Status.OK:
            module = Module(response.mlir or "", text.name)
            response = await _execute(workspace, module, entry, opt_level)
    jobs.refuse_foreign_dialects(workspace, module, response.diagnostics)
    return _refused_entry(workspace, module, response, entry, result_type) or _exit_of_run(workspace, module, response)


async def _execute(workspace: Workspace, module: Module, entry: str, opt_level: int | None) -> CompileResponse:
    """With no level, mlir-runner leaves the IR alone, but optimises the machine code, which no level here does.

    So a program runs unoptimised, which compiles fastest, and starts again optimised if it turns out to be long.
    """
    options = workspace.options

    async def run(level: int, timeout_s: float | None) -> CompileResponse:
        execute = {"entry": entry, "device": options.device, "checks": options.checks, "timeout_s": timeout_s}
        return await jobs.run_job(workspace, module, emit=["signatures"], target={"opt_level": level}, execute=execute)

    if opt_level is None:
        with suppress(TimedOut):
            return await run(0, UNOPTIMISED_RUN_S)
    return await run(2 if opt_level is None else opt_level, options.timeout_s)


def _refused_entry(
    workspace: Workspace, module: Module, response: CompileResponse, entry: str, result_type: str
) -> Exit | None:
    """What is printed is in mlir-runner's words, which tests check. The finding is in ours."""
    if response.signatures is None:
        return None
    signature = next((each for each in response.signatures if each.name == entry), None)
    if signature is None:
        refusal = _exit_of_run(workspace, module, response)
        return replace(refusal, stderr=f"Error: entry point not found\n{refusal.stderr}") if refusal.status else None
    results = ", ".join(signature.results)
    if signature.parameters:
        printed = "JIT can't invoke a main function expecting arguments"
        message = f"@{entry} takes arguments, and mlir-runner passes none"
    elif not re.fullmatch(_RESULT_TYPES[result_type], results):
        only = f"only single {result_type} function result supported"
        printed = "expected void function" if result_type == "void" else only
        message = f"@{entry} returns {results or 'void'}, but --entry-point-result is {result_type}"
    else:
        return None
    line = signature.line + module.first_line - 1 if module.filename == workspace.name else None
    return Exit(1, stderr=f"Error: {printed}\n", findings=[Finding(message, line)])


def _exit_of_run(workspace: Workspace, module: Module, response: CompileResponse) -> Exit:
    errors, execution = jobs.errors_in(response), response.execution
    findings = [jobs.finding(workspace, module, error) for error in errors]
    if execution is None:
        return Exit(1, stderr=jobs.rendered(response), findings=findings)
    if execution.truncated:
        raise Broken("the program's output was cut at its limit (LOWERDECK_OUTPUT_BYTES), so it cannot be checked")
    crashed = response.status is Status.RUNTIME_ERROR and all(error.code != "exited" for error in errors)
    stdout = _with_result(execution.stdout, execution.results[0]) if execution.results else execution.stdout
    return Exit(
        CRASHED if crashed else len(errors[:1]), Text(stdout), execution.stderr + jobs.rendered(response), findings
    )


def _with_result(printed: str, result: Value) -> str:
    """Inserts the result after the last printMemref: in a pipe it precedes unflushed output, and only that flushes."""
    flushed = match.end() if (match := _UP_TO_LAST_MEMREF.match(printed)) else 0
    line = f"{float(result):e}" if isinstance(result, float | str) else str(result)
    return f"{printed[:flushed]}{line}\n{printed[flushed:]}"
