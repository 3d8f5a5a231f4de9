"""When an allocation may move, and the moves themselves.

An allocation may be hoisted out of a sequential loop if no alias reaches the next iteration or the loop's results. It
may always be hoisted out of a branch, since each execution still gets its own buffer. Neither holds for a buffer that
is freed or escapes.
"""

from __future__ import annotations

import math
from functools import cached_property

from lowerdeck.analysis.buffer_extents import BufferExtents
from lowerdeck.analysis.buffer_flow import BufferFlow
from lowerdeck.analysis.call_graph import bottom_up, call_graph
from lowerdeck.dialects import arith, memref, scf
from lowerdeck.dialects.memref.allocation import AllocLike
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.interfaces import LoopLike, RegionBranch
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Block, Operation, Value
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import INDEX, ComplexType, MemRefType, ScalarType, VectorType, scalar_of

_MAX_SPECULATED_BYTES = 1 << 26  # a failed allocation ends the run, even a speculated one


def _element_bytes(type: Type) -> float:
    if isinstance(type, VectorType):
        return math.inf if type.scalable else type.size * _element_bytes(type.element)
    if isinstance(type, ComplexType):
        return 2 * _element_bytes(type.element)
    return -(-type.width // 8) if isinstance(type, ScalarType) else math.inf


def static_bytes(type: MemRefType) -> float:
    """The size in bytes; infinite unless the type is static."""
    if type.layout is not None or not type.has_static_shape:
        return math.inf
    return math.prod(float(size or 1) for size in type.shape) * _element_bytes(type.element)


def move_before(op: Operation, place: Operation) -> None:
    op.detach()
    Builder.ahead_of(place).insert(op)


class Placement:
    def __init__(self, module: Operation, symbols: SymbolTables) -> None:
        self._module, self._symbols = module, symbols
        self.flow = BufferFlow(module, symbols)
        self.extents = BufferExtents(module, self.flow)

    def allocations(self) -> list[AllocLike]:
        return [op for op in self.flow.ops if isinstance(op, AllocLike) and self.extents.is_tracked(op.memref)]

    def may_leave(self, op: AllocLike, block: Block) -> bool:
        """Whether the allocation, which is inside `block`, may be hoisted before that block's parent op."""
        parent = block.parent_op
        if not isinstance(parent, RegionBranch) or any(operand.block is block for operand in op.operands):
            return False
        if block.prev is not None:
            return not op.operands and op.memref not in self.extents.passed_to_blocks and self._is_local(op, block)
        return not isinstance(parent, LoopLike) or (not parent.is_parallel and self._is_local(op, block))

    def _is_local(self, op: AllocLike, block: Block) -> bool:
        return self.extents.stays_inside(op.memref, block)

    def hoist(self, op: AllocLike) -> bool:
        """Hoists the allocation out of its parent op, unless speculating it could make it fail."""
        block, parent = op.parent, op.parent_op
        assert block is not None and parent is not None
        if not _always_runs(block) and not is_speculatable(op):
            if op.symbol_operands or not op.operands or (runs := _runs_when(block)) is None:
                return False
            builder = Builder.ahead_of(parent)
            zero = arith.constant(builder, 0, INDEX)
            op.set_operands([builder.like(arith.SelectOp, runs, size, zero) for size in op.operands])
        move_before(op, parent)
        return True

    def may_use_stack(self, op: AllocLike) -> bool:
        """Whether the buffer dies within its allocation scope, and the stack cannot grow with iterations or calls."""
        extents, block = self.extents, op.parent
        if op.type.space is not None or op.memref in extents.returned:
            return False
        while block is not None and block not in extents.in_cycle and (parent := block.parent_op) is not None:
            if parent.is_allocation_scope:
                # The lowering does not restore the stack in a loop that carries addresses.
                carried = parent.result_types if isinstance(parent, LoopLike) else ()
                is_released = all(isinstance(scalar_of(type), ScalarType) for type in carried)
                return is_released and self._is_local(op, block) and self._recursive.isdisjoint(op.ancestors())
            if isinstance(parent, LoopLike) or not isinstance(parent, RegionBranch):
                return False
            block = parent.parent
        return False

    @cached_property
    def _recursive(self) -> set[Operation]:
        graph = call_graph(self._module, self._symbols)
        cycles = [group for group in bottom_up(graph) if len(group) > 1 or group[0] in graph[group[0]]]
        taken = [function for group in self.flow.address_taken.values() for function in group]
        return {*taken, *(function for group in cycles for function in group)}


def put_on_stack(op: AllocLike) -> None:
    slot = memref.AllocaOp(op.loc, op.operands, op.result_types, op.attrs, segments=op.segments)
    op.replace(Builder.ahead_of(op).insert(slot).results)


def is_speculatable(op: AllocLike) -> bool:
    if op.operands:
        return all(isinstance(size.op, memref.DimOp | memref.RankOp) for size in op.operands)
    return static_bytes(MemRefType(op.type.shape, op.type.element)) <= _MAX_SPECULATED_BYTES


def _always_runs(block: Block) -> bool:
    parent = block.parent_op
    if isinstance(parent, scf.WhileOp):
        return block is parent.before.entry
    if isinstance(parent, LoopLike):
        return bool(parent.constant_trip_count())
    return isinstance(parent, scf.ExecuteRegionOp | memref.AllocaScopeOp) and block.prev is None


def _runs_when(block: Block) -> Value | None:
    parent = block.parent_op
    if isinstance(parent, scf.ForOp):
        predicate = "ult" if parent.unsigned_cmp else "slt"
        return arith.compare(Builder.ahead_of(parent), predicate, parent.lower_bound, parent.upper_bound)
    if not isinstance(parent, scf.IfOp):
        return None
    if block is parent.then_region.entry:
        return parent.condition
    builder = Builder.ahead_of(parent)
    return builder.like(arith.XOrIOp, parent.condition, arith.constant(builder, 1, parent.condition.type))
