"""Drops the loops of one iteration from a linalg.generic, and the dimensions of size 1 from its operands.

Every iteration touches the same elements as before, in the same order, so this is always legal.
"""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import linalg
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.dialects.tensor import building as build
from lowerdeck.ir.affine import AffineConstant, AffineDim, AffineExpr, AffineMap
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import MemRefType, TensorType, ranked_shape
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.linalg import shaped
from lowerdeck.passes.linalg.generalize import as_generic

_ZERO = AffineConstant(0)


class FoldUnitExtentDims(Pass, name="linalg-fold-unit-extent-dims"):
    """Drops the loops of one iteration from each linalg.generic, and the unit dimensions from its operands."""

    use_rank_reducing_slices: bool = option(default=False, help="take slices of the operands, and do not reshape them")

    def run(self, root: Operation, context: Context) -> None:
        for op in root.walk():
            if isinstance(op, linalg.GenericOp):
                drop_unit_dims(op, by_slices=self.use_rank_reducing_slices)


class _Narrowing:
    """An operand without its unit dimensions.

    A subscript such as d0 + d1 may become a plain d0, which must span its dimension. That is cut to the loop's size.
    """

    def __init__(self, operand: Value, map: AffineMap, loops: Sequence[AffineExpr], count: int) -> None:
        self.operand, shape = operand, ranked_shape(operand.type) if map.results else ()
        subscripts = map.substitute(loops, count).results
        is_strided = not isinstance(operand.type, MemRefType) or operand.type.strided is not None
        self.kept = [dim for dim, at in enumerate(subscripts) if not (is_strided and at is _ZERO and shape[dim] == 1)]
        self.map = AffineMap(count, 0, tuple(subscripts[dim] for dim in self.kept))
        self.cut = {
            dim: loops.index(at)
            for dim, at in enumerate(subscripts)
            if isinstance(at, AffineDim) and not isinstance(map.results[dim], AffineDim)
        }
        self.is_changed = len(self.kept) < len(shape) or bool(self.cut)
        self.is_possible = is_strided or not self.cut
        ends = [dim + 1 for dim in self.kept[:-1]] + [len(shape)] * bool(self.kept)
        self.groups = [list(range(start, end)) for start, end in zip([0, *ends], ends, strict=False)]
        self.window: list[Mixed] | None = None

    def narrow(self, builder: Builder, loop_sizes: Sequence[Mixed], *, by_slices: bool) -> Value:
        type = self.operand.type
        if not self.is_changed:
            return self.operand
        is_plain = isinstance(type, TensorType) or (isinstance(type, MemRefType) and type.layout is None)
        if is_plain and not (by_slices or self.cut):
            return shaped.collapse(builder, self.operand, self.groups)
        sizes = shaped.sizes_of(builder, self.operand)
        self.window = [loop_sizes[self.cut[dim]] if dim in self.cut else size for dim, size in enumerate(sizes)]
        return shaped.slice_of(builder, self.operand, [0] * len(sizes), self.window, kept=self.kept)

    def widen(self, builder: Builder, result: Value) -> Value:
        if self.window is not None:
            return build.insert_slice(builder, result, self.operand, [0] * len(self.window), self.window)
        return (
            shaped.expand(builder, result, self.groups, build.sizes(builder, self.operand))
            if self.is_changed
            else result
        )


def drop_unit_dims(op: linalg.GenericOp, *, by_slices: bool = False) -> None:
    kept = [loop for loop, size in enumerate(shaped.loop_ranges(op)) if size.constant != 1]
    loops = [AffineDim(kept.index(loop)) if loop in kept else _ZERO for loop in range(len(op.iterators()))]
    narrowings = [
        _Narrowing(operand, map, loops, len(kept)) for operand, map in zip(op.operands, op.maps(), strict=True)
    ]
    is_changed = len(kept) < len(loops) or any(each.is_changed for each in narrowings)
    has_encoding = any(isinstance(type, TensorType) and type.encoding is not None for type in op.operand_types)
    if not is_changed or has_encoding or not all(each.is_possible for each in narrowings):
        return
    builder = Builder.ahead_of(op)
    sizes = shaped.loop_sizes(builder, op) if any(each.cut for each in narrowings) else []
    operands = [each.narrow(builder, sizes, by_slices=by_slices) for each in narrowings]
    new = as_generic(
        builder,
        op,
        operands[: op.input_count],
        operands[op.input_count :],
        [each.map for each in narrowings],
        [op.iterators()[i] for i in kept],
    )

    def index(body: Builder, loop: int) -> Value:
        return body.build(linalg.IndexOp, dim=kept.index(loop)).result if loop in kept else build.as_index(body, 0)

    shaped.replace_indices(new, index)
    op.replace(
        [each.widen(builder, result) for each, result in zip(narrowings[op.input_count :], new.results, strict=False)]
    )
