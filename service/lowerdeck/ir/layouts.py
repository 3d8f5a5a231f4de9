"""Memref layouts as strides and an offset. `None` stands for a value known only at run time."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.ir.affine import AffineBinary, AffineConstant, AffineDim, AffineExpr, AffineMap, symbol_exprs
from lowerdeck.ir.interning import Attribute

Extent = int | None


def spell_extent(extent: Extent) -> str:
    return "?" if extent is None else str(extent)


class StridedLayout(Attribute):
    strides: tuple[Extent, ...]
    offset: Extent = 0

    def as_map(self) -> AffineMap:
        """Its symbols stand for the offset and then the strides, where those are dynamic."""
        parts = (self.offset, *self.strides)
        symbols = iter(symbol_exprs(len(parts)))
        offset, *strides = (next(symbols) if part is None else AffineConstant(part) for part in parts)
        position = sum((AffineDim(dim) * stride for dim, stride in enumerate(strides)), offset)
        return AffineMap(len(strides), parts.count(None), (position,))

    def spell(self) -> str:
        offset = "" if self.offset == 0 else f", offset: {spell_extent(self.offset)}"
        return f"strided<[{', '.join(map(spell_extent, self.strides))}]{offset}>"


def row_major(shape: Sequence[Extent]) -> StridedLayout:
    """The row-major layout. As in upstream MLIR, the strides outside a dimension of size 0 are dynamic."""
    strides: list[Extent] = []
    stride: Extent = 1
    for size in reversed(shape):
        strides.append(stride)
        stride = stride * size if stride is not None and size else None
    return StridedLayout(tuple(reversed(strides)))


def strides_of_map(layout: AffineMap) -> StridedLayout | None:
    """The strided form of a map, if it is one sum of dimensions times symbolic factors."""
    if len(layout.results) != 1:
        return None
    zero: AffineExpr = AffineConstant(0)
    strides, offset = [zero] * layout.dims, zero
    pending: list[tuple[AffineExpr, AffineExpr]] = [(layout.results[0], AffineConstant(1))]
    while pending:
        expr, factor = pending.pop()
        if isinstance(expr, AffineDim):
            strides[expr.position] += factor
        elif expr.is_symbolic:
            offset += expr * factor
        elif isinstance(expr, AffineBinary) and expr.operator == "+":
            pending += [(summand, factor) for summand in expr.summands()]
        elif isinstance(expr, AffineBinary) and expr.operator == "*":
            scale, rest = (expr.lhs, expr.rhs) if expr.lhs.is_symbolic else (expr.rhs, expr.lhs)
            pending.append((rest, factor * scale))
        else:
            return None
    return StridedLayout(tuple(map(_static, strides)), _static(offset))


def _static(expr: AffineExpr) -> Extent:
    return expr.value if isinstance(expr, AffineConstant) else None
