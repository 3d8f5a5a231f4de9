"""lower-checks and lower-kernel-checks, which run on what the rest of the pipeline has lowered."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate

from lowerdeck.analysis.survey import Survey
from lowerdeck.codegen.checker_abi import PREFIX, Access
from lowerdeck.dialects import check, gpu, llvm, nvvm
from lowerdeck.dialects.builtin import CastOp, ModuleOp
from lowerdeck.dialects.llvm import coroutines
from lowerdeck.ir.attributes import UNIT
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.cfg import erase_unreachable
from lowerdeck.ir.operation import Operation
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.checks import conditions
from lowerdeck.passes.checks.buffers import Buffers
from lowerdeck.passes.checks.insertion import InsertChecks
from lowerdeck.passes.checks.memory import Watcher
from lowerdeck.passes.checks.pointers import Origins, repeated_accesses, undisturbed_loads
from lowerdeck.passes.checks.probe import Probe
from lowerdeck.passes.checks.streams import has_streams
from lowerdeck.passes.concurrency.openmp.expansion import expand_openmp
from lowerdeck.passes.conversion.to_llvm.reconcile import reconcile
from lowerdeck.passes.conversion.to_llvm.type_converter import SHARED_SPACE
from lowerdeck.passes.devices import kinds_of

_DONE = "check.lowered"
_MAX_INLINED = 100
_CALLS_PER_BLOCK = 32
_MAX_OPTIMISED = 2000  # calls in a function; with more, optimising it would take far longer than running it


class LowerChecks(Pass, name="lower-checks"):
    """Makes lowered host code call the run-time checker, for each check op and each operation on memory."""

    needs_symbol_table = True

    def run(self, root: Operation, context: Context) -> None:
        expand_openmp(root, context)
        on_device = isinstance(root, gpu.ModuleOp)
        functions = [] if _DONE in root.attrs or (on_device and "rocdl" in kinds_of(root)) else [*_functions(root)]
        _reconcile(root)
        helpers = [function for function in functions if not _is_kernel(function)]
        shared_by_all = _workgroup_variables(helpers, context) if on_device else []
        hazards = _thread_hazards(root) if on_device else Access.READ
        for function in functions:
            streamed = Access.STREAMED if has_streams(function) else Access.READ
            _instrument(function, shared_by_all, context, hazards | streamed, on_device=on_device)
        for op in root.walk():
            if isinstance(op, check.Check):  # Its function is not lowered, which the translation will report.
                op.replace([Builder.ahead_of(op).value(CastOp, (), type) for type in op.result_types])
        _reconcile(root)
        if functions:
            root.set_attr(_DONE, UNIT)

    def lowers(self) -> Collection[type[Operation]]:
        return [op for op in conditions.PATTERNS if issubclass(op, check.Check)]

    def planned_for(self, survey: Survey, context: Context) -> Pass | None:
        is_due = context.has_run(InsertChecks) and not context.has_run(type(self))
        return self if is_due else super().planned_for(survey, context)


class LowerKernelChecks(LowerChecks, name="lower-kernel-checks"):
    """Like lower-checks, for each lowered gpu.module."""

    anchor = "gpu.module"

    def planned_for(self, survey: Survey, context: Context) -> Pass | None:
        return super().planned_for(survey, context) if survey.has(gpu.ModuleOp) else None


def _thread_hazards(module: Operation) -> Access:
    meetings = (
        nvvm.ShflOp,
        nvvm.VoteOp,
        nvvm.SyncWarpOp,
        nvvm.WarpOp,
        llvm.CallIntrinsicOp,
    )  # at which a lane may wait for its warp
    meets = any(isinstance(op, meetings) for op in module.walk())
    return Access.MAY_RACE | Access.INTERLEAVED if meets else Access.MAY_RACE


def _reconcile(root: Operation) -> None:
    reconcile([op for op in root.walk() if type(op) is CastOp])


def _functions(scope: Operation) -> Iterator[llvm.FuncOp]:
    for op in scope.regions[0].entry.ops:
        if isinstance(op, llvm.FuncOp) and not op.is_declaration:
            yield op
        elif isinstance(op, ModuleOp):
            yield from _functions(op)


def _is_kernel(function: llvm.FuncOp) -> bool:
    return gpu.KERNEL in function.attrs or nvvm.KERNEL in function.attrs or function.convention == "ptx_kernelcc"


def _workgroup_variables(functions: Sequence[llvm.FuncOp], context: Context) -> list[llvm.GlobalOp]:
    uses = (op for function in functions for op in function.walk() if isinstance(op, llvm.AddressOfOp))
    named = dict.fromkeys(context.symbols.lookup(op, op.global_name) for op in uses)
    return [op for op in named if isinstance(op, llvm.GlobalOp) and op.addr_space == SHARED_SPACE]


def _instrument(
    function: llvm.FuncOp, shared: Sequence[llvm.GlobalOp], context: Context, hazards: Access, *, on_device: bool
) -> None:
    erase_unreachable(function.body)
    ops, is_kernel = function.walk()[1:], on_device and _is_kernel(function)
    undisturbed = undisturbed_loads(function, Origins()) if is_kernel else set()
    repeated = set() if on_device else repeated_accesses(function, checks_stores=Access.STREAMED in hazards)
    p = Probe(function, context, on_device=on_device, hazards=hazards)
    buffers = Buffers(p)
    buffers.track_parameters()
    if is_kernel:
        p.tell("enter", p.who)
        for variable in dict.fromkeys([*_workgroup_variables([function], context), *shared]):
            buffers.track_workgroup(variable)
    p.end_prologue()
    for op in sorted(ops, key=lambda op: not isinstance(op, check.EndOp)):  # A token is lowered before its uses.
        if (pattern := conditions.PATTERNS.get(type(op))) is not None:
            p.move_ahead_of(op)
            with contextlib.suppress(conditions.NotLowered):
                pattern(op, p)
        if isinstance(op, check.Check):
            op.erase()
    _reconcile(function)  # The casts that fed those ops would make each buffer seem to escape.

    watcher = Watcher(p, buffers, undisturbed)
    buffers.track_stack([op for op in ops if op.parent is not None])
    for op in ops:
        if isinstance(op, llvm.AddressOfOp):
            buffers.track_global(op)
    # Calls come first, because allocator calls are replaced and an access must look up the new pointer.
    for op in sorted(ops, key=lambda op: not (isinstance(op, llvm.CallOp) and op.results)):
        if op not in repeated:
            watcher.watch(op)
        if isinstance(op, coroutines.FreeOp if coroutines.is_coroutine(function) else llvm.ReturnOp):
            buffers.retire_frame(op)
    _limit_inlining(function, on_device=on_device)


def _limit_inlining(function: llvm.FuncOp, *, on_device: bool) -> None:
    """LLVM's time grows with the square of the tests in a function, so only those that run most often are inlined."""
    blocks = function.body.blocks
    numbers = {block: number for number, block in enumerate(blocks)}
    changes = [0] * (len(blocks) + 1)  # of the depth: a branch backwards closes a loop
    for block, number in numbers.items():
        for start in (numbers[successor] for successor in block.successors if numbers[successor] <= number):
            changes[start] += 1
            changes[number + 1] -= 1
    calls = [
        (depth, op)
        for block, depth in zip(blocks, accumulate(changes), strict=False)
        for op in block.ops
        if isinstance(op, llvm.CallOp) and (op.callee or "").startswith(PREFIX)
    ]
    calls.sort(key=lambda call: -call[0])
    for rank, (depth, op) in enumerate(calls):
        if rank >= _MAX_INLINED or not (depth or on_device):
            op.set_attr("no_inline", UNIT)
    if len(calls) > _MAX_OPTIMISED and not on_device and not function.always_inline:
        function.set_attr("no_inline", UNIT)
        function.set_attr("optimize_none", UNIT)
        # The back end is slow on long blocks at any level. Each is split from its end, so that an op moves once.
        for op in [op for op in function.walk() if isinstance(op, llvm.CallOp)][::-_CALLS_PER_BLOCK]:
            long = op.parent
            assert long is not None
            long.insert(llvm.BrOp.to(op.loc, long.split(op)))
