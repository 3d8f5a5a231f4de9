"""llvm-expand-openmp, which does what upstream does as it translates omp ops to LLVM IR."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lowerdeck.analysis.captures import captured_values
from lowerdeck.analysis.survey import Survey
from lowerdeck.codegen.translate import is_translatable
from lowerdeck.dialects import llvm, omp
from lowerdeck.dialects.builtin import CastOp
from lowerdeck.dialects.omp.atomics import Atomic
from lowerdeck.ir.cloning import Cloner
from lowerdeck.ir.operation import Block, Operation, Region, types_of
from lowerdeck.ir.types import I32
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.concurrency.openmp.atomics import expand_atomic
from lowerdeck.passes.concurrency.openmp.builder import TeamBuilder
from lowerdeck.passes.concurrency.openmp.sharing import Privates, expand_loop, expand_sections
from lowerdeck.passes.concurrency.regions import Captures, define_near
from lowerdeck.passes.conversion.to_llvm import arith, cf, openmp
from lowerdeck.passes.conversion.to_llvm.converter import Converter, LoweringOptions
from lowerdeck.passes.conversion.to_llvm.descriptors import resize
from lowerdeck.passes.loops import scf_to_cf


class ExpandOpenMP(Pass, name="llvm-expand-openmp"):
    """Turns converted omp ops into functions, loops and calls of libgomp's ABI. Translation runs it if need be."""

    needs_symbol_table = True

    def run(self, root: Operation, context: Context) -> None:
        expand_openmp(root, context)

    def planned_for(self, survey: Survey, context: Context) -> Pass | None:
        return self if survey.has(*openmp.PATTERNS) else None


def expand_openmp(root: Operation, context: Context) -> bool:
    """Whether it changed anything. It leaves a function that is not otherwise lowered, for translation to report."""
    ops = [op for op in root.walk() if type(op) in openmp.PATTERNS]
    tops = dict.fromkeys(next((up for up in (op, *op.ancestors()) if up.is_symbol), op) for op in ops)
    if not ops or not all(map(_is_ready, (op for top in tops for op in top.walk()))):
        return False
    b, outlined = TeamBuilder(root, context), list[Operation]()
    for op in reversed(ops):
        expand = next((rule for kind, rule in _RULES if isinstance(op, kind)), None)
        if expand is not None and op.parent is not None and not isinstance(op.parent_op, omp.AtomicCaptureOp):
            b.move_ahead_of(op)
            outlined += filter(None, [expand(op, b)])
            op.erase()
    for top in (*tops, *outlined):
        if top.dialect == "omp":
            top.erase()
        else:
            scf_to_cf.Flattener(top, context.symbols).apply(scf_to_cf.PATTERNS, backwards=True)
            Converter(top, context, LoweringOptions()).apply({**arith.PATTERNS, **cf.PATTERNS})
    return True


def _is_ready(op: Operation) -> bool:
    return is_translatable(op) or openmp.is_converted(op) or op.dialect == "check" or isinstance(op, CastOp)


def _parallel(op: omp.ParallelOp, b: TeamBuilder) -> Operation:
    """The region becomes a function of one pointer, to a record of the values that it needs."""
    _add_reductions(op, b)
    _sink_casts(op)
    captures, entry = Captures(op), Block([llvm.PTR])
    fields = {"function_type": llvm.FuncType(llvm.VOID, (llvm.PTR,)), "linkage": "internal", "body": Region(entry)}
    function = define_near(op, b.symbols, llvm.FuncOp, "omp_parallel_fn", **fields)
    type = llvm.StructType(types_of(captures.passed))
    with b.at(entry):
        cv = b.cv
        captures.bind(cv, [cv.load(cv.gep(entry.args[0], type, 0, at), each) for at, each in enumerate(type.fields)])
    op.body.entry.move_ops(entry)
    entry.terminator.erase()
    entry.insert(llvm.ReturnOp(op.loc))

    cv = b.cv
    record = cv.stack_slot(type)
    for at, value in enumerate(captures.passed):
        cv.store(value, cv.gep(record, type, 0, at))
    size = cv.constant(0, I32) if op.num_threads is None else resize(cv, op.num_threads, I32, signed=True)
    if op.condition is not None:
        size = cv.like(llvm.SelectOp, op.condition, size, cv.constant(1, I32))
    address = cv.build(llvm.AddressOfOp, global_name=function.sym_name, result=llvm.PTR).result
    cv.call("GOMP_parallel", [address, record, size, cv.constant(0, I32)])
    return function


def _sink_casts(op: omp.ParallelOp) -> None:
    """The run-time checks use values of other types than LLVM's, which the record cannot hold."""
    inside, body = set(op.walk()), op.body.entry
    while casts := [value for value in captured_values(op) if isinstance(value.op, CastOp)]:
        for value in casts:
            assert value.op is not None
            copies = Cloner()
            body.insert(copy := copies.op(value.op), body.first)
            for use in (use for use in value.operand_uses() if use.op in inside):
                use.set(copies.values[value])
            inside.add(copy)


def _add_reductions(op: omp.ParallelOp, b: TeamBuilder) -> None:
    """Also makes the region one block, which starts with its stack slots of a fixed size."""
    old = op.body.take()
    body = op.body.insert(Block(old.entry.arg_types))
    for slot in [each for each in old.entry.ops if isinstance(each, llvm.AllocaOp) and each.size.constant]:
        assert slot.size.op is not None
        size = Cloner().op(slot.size.op)
        slot.detach()
        slot.set_operands(size.results)
        body.insert(size)
        body.insert(slot)
    with b.at(body):
        privates = Privates(op, b)
        privates.reset()
        b.inline(old, privates.addresses)
        privates.finish(waits=False)
        b.insert(omp.TerminatorOp(b.loc))


def _on_one_thread(op: omp.Construct, b: TeamBuilder) -> None:
    chosen = b.to_index(op.thread) if isinstance(op, omp.MaskedOp) and op.thread is not None else 0
    with b.when("eq", b.thread(), chosen):
        b.inline(op.regions[0])
    if isinstance(op, omp.SingleOp) and not op.nowait:
        b.barrier()


def _critical(op: omp.CriticalOp, b: TeamBuilder) -> None:
    with b.holding(f"critical_user_{op.lock or ''}"):
        b.inline(op.body)


def _barrier(op: omp.BarrierOp, b: TeamBuilder) -> None:
    b.barrier()


def _flush(op: omp.FlushOp, b: TeamBuilder) -> None:
    b.build(llvm.FenceOp, ordering="seq_cst")


# A rule returns the function that it made, if any. The other ops go with their parents.
_RULES: list[tuple[type[Operation], Callable[[Any, TeamBuilder], Operation | None]]] = [
    (omp.ParallelOp, _parallel),
    (omp.WsloopOp, expand_loop),
    (omp.SectionsOp, expand_sections),
    *((kind, _on_one_thread) for kind in (omp.SingleOp, omp.MasterOp, omp.MaskedOp)),
    (omp.CriticalOp, _critical),
    (omp.BarrierOp, _barrier),
    (omp.FlushOp, _flush),
    (Atomic, expand_atomic),
]
