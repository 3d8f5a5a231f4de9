"""Describes how kernels access their buffers, so that the cpu device can spread their blocks over threads.

The cpu device gives a race between blocks the same result every time, so nothing is taken on trust. A kernel is
described only if it is large, does nothing whose order could show, and accesses the buffers that it writes one element
at a time. `codegen/block_accesses.py` decides the rest at each launch.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import count
from typing import TypeAlias

from lowerdeck.analysis.survey import Survey
from lowerdeck.codegen import abi
from lowerdeck.codegen import block_accesses as names
from lowerdeck.codegen.block_accesses import BlockAccesses, Buffer, Polynomial, is_variable
from lowerdeck.dialects import arith, gpu, memref, scf
from lowerdeck.dialects.gpu import device
from lowerdeck.ir.interfaces import AllocationLike, ElementAccess, IndexedAccess, ViewLike
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import INDEX, FloatType, IntegerType, MemRefType
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.threads.hazards import Hazard, Hazards, accesses_of
from lowerdeck.passes.threads.tasks import wants_threads
from lowerdeck.passes.threads.work import Estimator

_Terms: TypeAlias = dict[tuple[str, ...], int]

_MAX_TERMS, _MAX_DEPTH, _MAX_ACCESSES = 16, 32, 64
_QUERIES: dict[type[Operation], list[tuple[str, ...]]] = {
    device.BlockIdOp: [(names.BLOCK,)],
    device.ThreadIdOp: [(names.THREAD,)],
    device.GridDimOp: [(names.GRID_SIZE,)],
    device.BlockDimOp: [(names.BLOCK_SIZE,)],
    device.GlobalIdOp: [(names.BLOCK, names.BLOCK_SIZE), (names.THREAD,)],
}
_CASTS = (arith.IndexCastOp, arith.ExtSIOp, arith.TruncIOp)


class DescribeBlocks(Pass, name="gpu-describe-block-accesses"):
    """Notes which elements each block of a large kernel accesses, for convert-gpu-to-cpu. It changes no IR."""

    needs_symbol_table = True

    def run(self, root: Operation, context: Context) -> None:
        ops = root.walk()
        names_used = Counter(op.sym_name for op in ops if isinstance(op, gpu.ModuleOp))
        for kernel, work in _large_kernels(ops, context).items():
            module = kernel.enclosing(gpu.ModuleOp)
            if module is not None and names_used[module.sym_name] == 1:
                try:
                    context.block_accesses[module.sym_name, kernel.sym_name] = _Describer(kernel, context).describe(
                        work
                    )
                except Hazard as hazard:
                    message = f"the cpu device runs these blocks on one thread: '{hazard.op.full_name}' {hazard}"
                    context.remark("not_threaded", message, hazard.op.loc)

    def planned_for(self, survey: Survey, context: Context) -> Pass | None:
        is_possible = survey.has(gpu.FuncOp) and wants_threads(context)
        return self if is_possible and _large_kernels(survey.ops, context) else None


def _large_kernels(ops: Sequence[Operation], context: Context) -> dict[gpu.FuncOp, int]:
    """Those with a launch that may be worth threads, each with the work of one of its threads."""
    symbols = SymbolTables()
    estimator, found = Estimator(symbols), {}
    for launch in (op for op in ops if isinstance(op, gpu.LaunchFuncOp)):
        if isinstance(kernel := symbols.lookup(launch, launch.kernel), gpu.FuncOp) and kernel not in found:
            sizes, work = [size.constant_int for size in launch.sizes], estimator.guess(kernel)
            may_be_large = None in sizes and not context.has_tiny_arguments
            if may_be_large or (sizes[:3] != [1] * 3 and math.prod(filter(None, sizes)) * work >= names.LEAST_WORK):
                found[kernel] = work
    return found


class _Describer:
    def __init__(self, kernel: gpu.FuncOp, context: Context) -> None:
        self._kernel, self._symbols = kernel, context.symbols
        self._positions: dict[Value, int] = {}
        self._count = 0
        for parameter in kernel.body.entry.args[: kernel.parameter_count]:
            self._positions[parameter] = self._count
            self._count += abi.SIZES + 2 * parameter.type.rank if isinstance(parameter.type, MemRefType) else 1
        self._loop_numbers = count()
        self._known: dict[Value, _Terms | None] = {}
        self._loops: dict[str, tuple[Polynomial, Polynomial]] = {}

    def describe(self, work: int) -> BlockAccesses:
        accesses: defaultdict[Value, list[Operation]] = defaultdict(list)
        written, hazards = set(), Hazards(self._symbols)
        for op in self._kernel.walk()[1:]:
            if isinstance(op, device.BarrierOp) or hazards.touches_no_memory(op):
                continue
            for _, buffer, writes in accesses_of(op):
                if buffer is None:
                    raise Hazard(op, "prints, waits for its warp, or has another effect whose order may show")
                if (parameter := self._parameter_behind(buffer, op)) is not None:
                    accesses[parameter].append(op)
                    written.update([parameter] * writes)
        buffers = [self._buffer(parameter, ops, parameter in written) for parameter, ops in accesses.items()]
        return BlockAccesses(work, buffers, self._loops, [0] * self._count)

    def _parameter_behind(self, buffer: Value, user: Operation) -> Value | None:
        """None for memory that is the block's own, or constant."""
        for _ in range(_MAX_DEPTH):
            op = buffer.op
            if buffer in self._positions and isinstance(buffer.type, MemRefType):
                return buffer
            is_attribution = buffer.block is self._kernel.body.entry and op is None and buffer not in self._positions
            if is_attribution or isinstance(op, AllocationLike | gpu.DynamicSharedMemoryOp):
                return None
            if isinstance(op, memref.GetGlobalOp):
                variable = self._symbols.require(op, op.global_name, memref.GlobalOp)
                if variable.constant:
                    return None
            if not isinstance(op, ViewLike):
                break
            buffer = op.operands[0]
            if not (
                op.keeps_shape or isinstance(op, memref.SubViewOp) or isinstance(buffer.op, gpu.DynamicSharedMemoryOp)
            ):
                break
        raise Hazard(user, "accesses memory that other blocks may use")

    def _buffer(self, parameter: Value, accesses: Sequence[Operation], is_written: bool) -> Buffer:
        type = parameter.type_as(MemRefType)
        if not isinstance(type.element, IntegerType | FloatType) or type.element.width not in (8, 16, 32, 64):
            raise Hazard(accesses[0], "accesses elements whose size is not known")
        described = Buffer(self._positions[parameter], type.rank, type.element.width // 8, None)
        if not is_written:
            return described
        rows = []
        for op in accesses:
            is_plain = isinstance(op, ElementAccess | memref.AtomicRMWOp) and len(accesses) <= _MAX_ACCESSES
            if not (
                is_plain and isinstance(op, IndexedAccess) and op.buffer.value is parameter and not op.subscript_map
            ):
                raise Hazard(op, "is not a plain access to an element of a buffer that the kernel writes")
            rows.append([self._terms(index, _MAX_DEPTH) for index in op.index_operands])
        dimensions = [
            [_listed(terms) for terms in column if terms is not None]
            for column in zip(*rows, strict=True)
            if all(terms and any(name.startswith(names.BLOCK) for key in terms for name in key) for terms in column)
        ]
        if not dimensions:
            raise Hazard(accesses[-1], "may touch an element that another block writes")
        return described._replace(subscripts=dimensions)

    def _terms(self, value: Value, depth: int) -> _Terms | None:
        """The value as a polynomial that is linear in the variables, if it is one."""
        if value not in self._known:
            is_wide = value.type is INDEX or (isinstance(value.type, IntegerType) and value.type.width in (32, 64))
            terms = self._expand(value, depth - 1) if depth and is_wide else None
            is_linear = terms is not None and all(sum(map(is_variable, key)) <= 1 for key in terms)
            self._known[value] = terms if is_linear and len(terms or ()) <= _MAX_TERMS else None
        return self._known[value]

    def _expand(self, value: Value, depth: int) -> _Terms | None:
        op = value.op
        if value.constant_int is not None:
            return {(): value.constant_int}
        if value in self._positions:
            return {(f"{names.PARAMETER}{self._positions[value]}",): 1}
        if op is None:
            loop = value.block and value.block.parent_op
            is_counted = isinstance(loop, scf.ForOp) and value is loop.induction_variable and not loop.unsigned_cmp
            return self._induction(loop, depth) if loop and is_counted else None
        if isinstance(op, device.AxisQuery) and type(op) in _QUERIES:
            return {tuple(f"{stem}{gpu.AXES.index(op.dimension)}" for stem in key): 1 for key in _QUERIES[type(op)]}
        if isinstance(op, memref.DimOp):
            buffer, number = op.operands[0], op.operands[1].constant_int
            if buffer not in self._positions or not isinstance(buffer.type, MemRefType) or number is None:
                return None
            position = self._positions[buffer] + abi.SIZES + number
            return {(f"{names.PARAMETER}{position}",): 1} if 0 <= number < buffer.type.rank else None
        if isinstance(op, _CASTS):
            return self._terms(op.operands[0], depth)
        if not isinstance(op, arith.AddIOp | arith.SubIOp | arith.MulIOp):
            return None
        lhs, rhs = (self._terms(operand, depth) for operand in op.operands)
        if lhs is None or rhs is None:
            return None
        return (
            _product(lhs, rhs)
            if isinstance(op, arith.MulIOp)
            else _sum(lhs, rhs, 1 if isinstance(op, arith.AddIOp) else -1)
        )

    def _induction(self, loop: Operation, depth: int) -> _Terms | None:
        lower, upper, step = (self._terms(operand, depth) for operand in loop.operands[:3])
        if lower is None or step is None:
            return None
        name = f"{names.LOOP}{next(self._loop_numbers)}"
        span = None if upper is None else _sum(upper, lower, -1)
        if span is not None and not any(is_variable(each) for key in (*span, *step) for each in key):
            self._loops[name] = _listed(span), _listed(step)
        return _sum(lower, _product({(name,): 1}, step), 1)


def _sum(lhs: _Terms, rhs: _Terms, sign: int) -> _Terms:
    totals = {key: lhs.get(key, 0) + sign * rhs.get(key, 0) for key in (*lhs, *rhs)}
    return {key: total for key, total in totals.items() if total}


def _product(lhs: _Terms, rhs: _Terms) -> _Terms:
    total: _Terms = {}
    for key, coefficient in lhs.items():
        total = _sum(total, {tuple(sorted(key + other)): factor for other, factor in rhs.items()}, coefficient)
    return total


def _listed(terms: _Terms) -> Polynomial:
    return [(coefficient, key) for key, coefficient in terms.items()]
