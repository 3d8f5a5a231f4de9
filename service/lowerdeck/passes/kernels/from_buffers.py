"""Kernels for the large ops on buffers that fusion did not see: products, and the copies that bufferization made."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce

from lowerdeck.analysis.aliasing import Aliasing
from lowerdeck.analysis.placement import is_on_device
from lowerdeck.dialects import arith, linalg, memref, scf
from lowerdeck.ir.marks import Mark, has_mark
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import INDEX, MemRefType
from lowerdeck.passes.fusion.contractions import is_matrix_product
from lowerdeck.passes.fusion.encoding import encode
from lowerdeck.passes.fusion.forming import MIN_TRIPS, is_large
from lowerdeck.passes.fusion.nests import Access, Kernel, Linear, Loop, Nest
from lowerdeck.passes.fusion.reading import copy_nest, is_nest, is_plain_array, nest_of, static_size, unsized_loop
from lowerdeck.passes.linalg import interchange
from lowerdeck.passes.loops.affine_arithmetic import IndexRewriter


def is_candidate(op: Operation) -> bool:
    if isinstance(op, memref.CopyOp):
        is_ours = has_mark(op.loc, Mark.TENSOR) and all(map(is_plain_array, op.operands)) and op.source is not op.target
        shape = op.target.type_as(MemRefType).shape if is_ours else ()
        return math.prod(size or 0 for size in shape) >= MIN_TRIPS and not is_on_device(op)
    if not isinstance(op, linalg.Structured) or op.results or len(op.outs) > 1 or not (is_large(op) and is_nest(op)):
        return False
    buffers = [type for type in op.operand_types if isinstance(type, MemRefType)]
    if is_on_device(op) or op.outs[0] in op.ins or not all(map(interchange.has_plain_addresses, buffers)):
        return False
    nest = nest_of(op, unsized_loop)
    found = is_matrix_product(nest)
    nest.body.erase()
    return found


def _loop_along(builder: IndexRewriter, axes: Sequence[linalg.Axis]) -> Loop:
    array, dimension = axes[0].array, axes[0].dimension
    return Loop(static_size(axes) or builder.value(memref.DimOp, (array, builder.index(dimension)), INDEX))


def nest_on_buffers(op: Operation, builder: IndexRewriter) -> Nest:
    """For a linalg op that `is_nest`, or a memref.copy. Sizes that are not static are asked for at the builder."""
    if isinstance(op, linalg.Structured):
        return nest_of(op, partial(_loop_along, builder))
    loops = [
        _loop_along(builder, [linalg.Axis(number, dimension, each) for number, each in enumerate(op.operands)])
        for dimension in range(op.operands[1].type_as(MemRefType).rank)
    ]
    source, target = (
        Access(each, tuple(Linear({loop: int(loop.size != 1)}) for loop in loops)) for each in op.operands
    )
    return copy_nest(op.loc, [loop for loop in loops if loop.size != 1], source, target)


def relaxes(op: Operation, math_mode: str) -> bool:
    return math_mode == "relaxed" or (math_mode == "auto" and has_mark(op.loc, Mark.TENSOR))


def to_kernel(op: Operation, builder: IndexRewriter, aliasing: Aliasing, math_mode: str) -> None:
    """Where the output may overlap an input, the op stays for the runs in which it does."""
    builder.move_ahead_of(op)
    nest, is_relaxed = nest_on_buffers(op, builder), relaxes(op, math_mode)
    if not isinstance(op, linalg.Structured):
        encode(builder, Kernel(nest.parallel, [nest]), op.operands[1:])
        op.erase()
        return
    tests = interchange.conditions(op, interchange.MIN_ROW, builder, aliasing)
    if not tests:
        encode(builder, Kernel(nest.parallel, [nest], is_relaxed), op.outs)
        op.erase()
        return
    choice = builder.insert(scf.IfOp.on(op.loc, reduce(lambda lhs, rhs: builder.like(arith.AndIOp, lhs, rhs), tests)))
    builder.move_to(choice.then_region.entry)
    encode(builder, Kernel(nest.parallel, [nest], is_relaxed), op.outs)
    op.detach()
    choice.else_region.entry.insert(op)
    for region in choice.regions:
        region.entry.insert(scf.YieldOp(op.loc))
