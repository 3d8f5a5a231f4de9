"""Brings a function to the form that the analysis takes: few kinds of op, and no needless channels."""

from __future__ import annotations

from lowerdeck.dialects import arith, tensor, vector
from lowerdeck.dialects.linalg import building as linalg
from lowerdeck.dialects.mixed import split_mixed
from lowerdeck.dialects.tensor import building as build
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.interfaces import DestinationStyle, LoopLike, RegionBranch, Shared
from lowerdeck.ir.operation import Effect, Operation, Use
from lowerdeck.ir.types import ScalarType, TensorType, ranked_shape
from lowerdeck.passes.bufferize.contracts import Setting
from lowerdeck.passes.bufferize.liveness import is_tensor
from lowerdeck.passes.bufferize.places import Window
from lowerdeck.passes.linalg import decompose, from_elementwise, from_tensor
from lowerdeck.passes.vector import masks
from lowerdeck.rewrite.channels import erase_invariant_channels
from lowerdeck.rewrite.walk import Patterns, Replacement, Rewriter

_LARGE_CONSTANT = 1 << 12  # elements


def _unmask_update(op: vector.MaskOp, rewriter: Rewriter) -> Replacement:
    return masks.PATTERNS[vector.MaskOp](op, rewriter) if any(map(is_tensor, op.results)) else None


def _all_ones(type: TensorType) -> TensorType:
    return TensorType((1,) * type.rank, type.element, type.encoding)


def _strict_collapse(op: tensor.CollapseShapeOp, rewriter: Rewriter) -> None:
    """On memrefs, a size that the op fixes must be written as static."""
    if not op.reassociation:
        Use(op, 0).set(build.cast(rewriter, op.source, _all_ones(tensor.tensor_type(op.source))))


def _strict_expansion(op: tensor.ExpandShapeOp, rewriter: Rewriter) -> Replacement:
    written = tensor.tensor_type(op.result)
    type = written if op.reassociation else _all_ones(written)
    sizes = [given if size is None else size for size, given in zip(ranked_shape(type), op.mixed_sizes, strict=True)]
    if sizes == op.mixed_sizes and type is written:
        return None
    static, dynamic = split_mixed(sizes)
    fields = {"reassociation": op.reassociation, "static_output_shape": static, "output_shape": dynamic}
    strict = rewriter.build(tensor.ExpandShapeOp, source=op.source, result=type, **fields)
    return build.cast(rewriter, strict.result, written)


def prepare(function: Operation, setting: Setting, *, maps_elementwise: bool) -> None:
    patterns = Patterns[Rewriter](from_tensor.PATTERNS | decompose.PATTERNS)
    patterns[vector.MaskOp] = _unmask_update
    patterns[tensor.CollapseShapeOp], patterns[tensor.ExpandShapeOp] = _strict_collapse, _strict_expansion
    patterns.update(from_elementwise.PATTERNS if maps_elementwise else {})
    dialects = setting.dialects
    chosen = {op: pattern for op, pattern in patterns.items() if not dialects or op.name.partition(".")[0] in dialects}
    Rewriter(function, setting.symbols).apply(chosen)
    ops = function.walk()
    # A pipeline for a function with no linalg op may well lack the passes that lower a fill.
    fewest_to_fill = 0 if any(op.dialect == "linalg" for op in ops) else _LARGE_CONSTANT
    for op in reversed(ops):
        if not (any(map(is_tensor, op.results)) and setting.is_known(op)):
            continue
        if isinstance(op, RegionBranch):
            erase_invariant_channels(op, is_tensor)
        if isinstance(op, LoopLike):
            for shared in op.shared():
                _read_initial_value(shared)
        if isinstance(op, DestinationStyle) and not dialects:
            for use in op.destinations():
                _fill_instead_of_constant(use, fewest_to_fill)


def _read_initial_value(shared: Shared) -> None:
    """Redirects reads of a shared output to its initial value, except in the slice that the iteration writes.

    Other iterations may have written elsewhere.
    """
    uses = shared.argument.operand_uses()
    written = {Window.of(use.op, None) for use in uses if _is_insertion(use) and isinstance(use.op, tensor.SliceOp)}
    for use in uses:
        is_own_part = isinstance(use.op, tensor.ExtractSliceOp) and Window.of(use.op, None) in written
        if not (is_own_part or _is_insertion(use)):
            use.set(shared.init.value)


def _is_insertion(use: Use) -> bool:
    return isinstance(use.op, tensor.ParallelInsertSliceOp) and bool(use.effect & Effect.WRITE)


def _fill_instead_of_constant(destination: Use, fewest: int) -> None:
    """Replaces a splat constant that is written by a fill, which avoids a global and a copy."""
    constant, type = destination.value.constant, tensor.tensor_type(destination.value)
    is_splat = isinstance(constant, DenseElementsAttr) and constant.is_splat and isinstance(type.element, ScalarType)
    if (
        is_splat
        and isinstance(constant, DenseElementsAttr)
        and constant.size >= fewest
        and destination.effect & Effect.READ
    ):
        builder = Builder.ahead_of(destination.op)
        element = builder.value(arith.ConstantOp, (), type.element, {"value": constant.at(0)})
        destination.set(linalg.fill(builder, element, builder.value(tensor.EmptyOp, (), type)))
