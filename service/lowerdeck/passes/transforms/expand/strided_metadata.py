"""Rewrites views as plain arithmetic on offsets, sizes and strides, and one reinterpret_cast."""

from __future__ import annotations

from lowerdeck.dialects import affine, arith, memref
from lowerdeck.dialects.memref.geometry import Arithmetic, Geometry
from lowerdeck.dialects.mixed import DYNAMIC, Mixed
from lowerdeck.ir.affine import AffineConstant, AffineExpr, AffineMap, AffineSymbol
from lowerdeck.ir.attributes import IntegerAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import INDEX, MemRefType
from lowerdeck.passes.base import Context, PatternPass
from lowerdeck.passes.transforms.affine_rules import hide_forbidden_operands
from lowerdeck.rewrite.walk import Patterns, Replacement, Rewriter

_MAX_DEPTH = 16  # of one affine.apply, so that a high rank cannot nest expressions without bound

Term = int | AffineExpr


class _AffineArithmetic(Arithmetic[AffineExpr]):
    """Gathers expressions whose symbols stand for values; `materialize` makes the affine.apply."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self._symbols: dict[Value, AffineExpr] = {}
        self._values: dict[AffineExpr, Value] = {}

    def operand(self, value: Value) -> AffineExpr:
        symbol = self._symbols.setdefault(value, AffineSymbol(len(self._symbols)))
        self._values[symbol] = value
        return symbol

    def dynamic_add(self, lhs: Term, rhs: Term) -> AffineExpr:
        return self._shallow(lhs) + self._shallow(rhs)

    def dynamic_mul(self, lhs: Term, rhs: Term) -> AffineExpr:
        return self._shallow(lhs) * self._shallow(rhs)

    def dynamic_if_one(self, size: AffineExpr, then: Term, otherwise: Term) -> AffineExpr:
        is_one = arith.compare(self.builder, "eq", self._value(size), self._value(1))
        return self.operand(self.builder.like(arith.SelectOp, is_one, self._value(then), self._value(otherwise)))

    def materialize(self, term: Term) -> Mixed:
        return term if isinstance(term, int) else self._value(term)

    def _shallow(self, term: Term) -> AffineExpr:
        if isinstance(term, int):
            return AffineConstant(term)
        return term if term.depth < _MAX_DEPTH else self.operand(self._value(term))

    def _value(self, term: Term) -> Value:
        if isinstance(term, int):
            return arith.constant(self.builder, term, INDEX)
        if term not in self._values:
            whole = AffineMap(0, len(self._symbols), (term,))
            map, operands = whole.drop_unused_inputs(list(self._symbols))
            self._values[term] = self.builder.value(affine.ApplyOp, operands, INDEX, {"map": map})
        return self._values[term]


def _take_apart(source: Value, math: _AffineArithmetic) -> tuple[Value, Geometry[AffineExpr]]:
    """Returns a memref with the same buffer as `source`, and the offset, sizes and strides of `source`."""
    type = source.type_as(MemRefType)
    if isinstance(source.op, memref.ReinterpretCastOp):
        return source.op.source, source.op.geometry(math)
    types = memref.ExtractStridedMetadataOp.part_types(type)
    base, *parts = math.builder.build(memref.ExtractStridedMetadataOp, source=source, parts=types).results
    offset, *rest = math.operands(parts)
    return base, Geometry(offset, rest[: type.rank], rest[type.rank :]).refined(type)


PATTERNS = Patterns[Rewriter]()


@PATTERNS.on(memref.SubViewOp, memref.ExpandShapeOp, memref.CollapseShapeOp)
def _expand_view(op: memref.StridedView, rewriter: Rewriter) -> Replacement:
    math = _AffineArithmetic(rewriter)
    base, source = _take_apart(op.source, math)
    view = op.geometry(math, source).refined(op.type)
    if DYNAMIC in view.flat or (isinstance(view.offset, int) and view.offset < 0):
        return None  # a reinterpret_cast cannot spell these; the conversion to LLVM takes the view as it is
    offsets, sizes, strides = (
        [math.materialize(t) for t in part] for part in ([view.offset], view.sizes, view.strides)
    )
    return memref.ReinterpretCastOp.create(rewriter, base, offsets, sizes, strides, op.type)


def _resolve_size(op: memref.DimOp, rewriter: Rewriter) -> Replacement:
    """The size of a subview may be an affine symbol; that of a reinterpret_cast may not."""
    size = op.fold([None, op.index.constant])
    if isinstance(size, IntegerAttr):
        return arith.constant(rewriter, size.value, INDEX)
    return size if isinstance(size, Value) else None


class ExpandStridedMetadata(PatternPass, name="expand-strided-metadata"):
    """Rewrites subview, expand_shape and collapse_shape as index arithmetic and a reinterpret_cast."""

    patterns = PATTERNS

    def run(self, root: Operation, context: Context) -> None:
        Rewriter(root, context.symbols).apply({memref.DimOp: _resolve_size})
        super().run(root, context)
        hide_forbidden_operands(root)  # an offset may be the variable of an affine loop
