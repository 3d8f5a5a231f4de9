"""The pass itself. All memrefs with one layout change together, since casts, calls and branches connect them."""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np

from lowerdeck.analysis.captures import defined_by
from lowerdeck.analysis.survey import Survey
from lowerdeck.dialects import arith, memref, scf
from lowerdeck.dialects.affine.memory import Access
from lowerdeck.dialects.memref.allocation import AllocLike
from lowerdeck.dialects.memref.geometry import static_geometry, strided_type
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.affine import Simplifier
from lowerdeck.ir.attributes import TypeAttr
from lowerdeck.ir.dense import DenseElementsAttr, require_data
from lowerdeck.ir.diagnostics import CompileError, LimitExceeded
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import INDEX, FunctionType, MemRefType, TensorType
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.linalg.loops import lower_to_loops
from lowerdeck.passes.loops import lower_affine
from lowerdeck.passes.loops.affine_arithmetic import IndexRewriter
from lowerdeck.passes.transforms.normalize import obstacles
from lowerdeck.passes.transforms.normalize.geometry import (
    Layout,
    allocation_of,
    extent,
    is_static,
    layout_map,
    places,
    sizes_of,
)
from lowerdeck.rewrite.walk import Replacement

_HINT = "use loads, stores, memref.copy and linalg on it, or copy it to a memref with a strided layout first"


class NormalizeMemrefs(Pass, name="normalize-memrefs"):
    """Gives memrefs the identity layout, and applies their layout maps to the subscripts."""

    for_lowering: bool = option(
        default=False, help="Take only the layouts that are not strided, and fail if one cannot be normalized."
    )

    needs_symbol_table = True

    def planned_for(self, survey: Survey, context: Context) -> Pass | None:
        is_needed = any(type.strided is None for type in survey.types_of(MemRefType))
        return NormalizeMemrefs(for_lowering=True) if is_needed else None

    def run(self, root: Operation, context: Context) -> None:
        if layouts := self._choose(Survey(root), context):
            _Normalizer(root, context, layouts).run()

    def _choose(self, survey: Survey, context: Context) -> set[Layout]:
        types = [type for type in survey.types_of(MemRefType) if type.strided is None or not self.for_lowering]
        layouts = {type.layout for type in types if type.layout is not None}
        flaws = {type: obstacles.against_layout(type) for type in types if type.layout is not None}
        for op in survey.ops if layouts else ():
            flawed = [(type, flaw) for type in _memrefs_in(op) if (flaw := flaws.get(type))]
            for type, reason in (*flawed, *obstacles.obstacles(op)):
                if type.layout in layouts:
                    layouts.remove(type.layout)
                    message = f"cannot normalize {type.text[:200]} at '{op.full_name}': {reason}"
                    if self.for_lowering:
                        raise CompileError("unsupported", message, op.loc, hint=_HINT)
                    if type.strided is None:
                        context.warn("layout_kept", message, op.loc, _HINT)
        return layouts


def _memrefs_in(op: Operation) -> list[MemRefType]:
    return Survey(op, [op]).types_of(MemRefType)


class _Normalizer(IndexRewriter):
    """Rewrites the users while all values have their old types, and then changes the types."""

    def __init__(self, root: Operation, context: Context, layouts: Collection[Layout]) -> None:
        super().__init__(root, context.symbols)
        self._layouts = layouts
        self._max_elements = context.max_constant_elements
        self._types: dict[Type, Type] = {}
        self._views: set[Value] = set()  # these keep their layout, even if other memrefs lose the same one

    def run(self) -> None:
        self._expand_whole_buffer_ops()
        ops = [op for op in self.root.walk() if any(map(self._changes, (*op.operands, *op.results)))]
        # Allocations go last, because their users read the old sizes and symbols from them.
        for op in sorted(ops, key=lambda op: isinstance(op, AllocLike)):
            self.move_ahead_of(op)
            if (replacement := self._rewrite(op)) is not None:
                op.replace((replacement,) if isinstance(replacement, Value) else replacement)
        for op in self.root.walk():
            if isinstance(op, memref.GlobalOp) and op.type.layout in self._layouts:
                self._move_initial_value(op)
            for value in defined_by(op):
                if value not in self._views:
                    value.type = self._converted(value.type)
            for key, attr in op.attrs.items():
                if op.is_symbol and isinstance(attr, TypeAttr):
                    op.set_attr(key, TypeAttr(self._converted(attr.value)))

    def _changes(self, value: Value) -> bool:
        return isinstance(value.type, MemRefType) and value.type.layout in self._layouts

    def _converted(self, type: Type) -> Type:
        if type not in self._types:
            self._types[type] = self._convert(type)
        return self._types[type]

    def _convert(self, type: Type) -> Type:
        if isinstance(type, FunctionType):
            return FunctionType(*(tuple(map(self._converted, side)) for side in (type.inputs, type.results)))
        if not isinstance(type, MemRefType):
            return type
        if type.layout not in self._layouts:
            return MemRefType(type.shape, self._converted(type.element), type.layout, type.space)
        static = [size or 0 for size in type.shape]
        sizes = [extent(expr, static, (), self) if is_static(expr, type) else None for expr in layout_map(type).results]
        shape = tuple(size if isinstance(size, int) else None for size in sizes)
        return MemRefType(shape, self._converted(type.element), None, type.space)

    def _normal(self, type: Type) -> MemRefType:
        converted = self._converted(type)
        assert isinstance(converted, MemRefType)
        return converted

    def _expand_whole_buffer_ops(self) -> None:
        """Expands ops on whole buffers, so that only the ops that `_rewrite` handles remain."""
        structured = []
        for op in self.root.walk():
            maps = [layout_map(value.type_as(MemRefType)) for value in op.operands if self._changes(value)]
            if isinstance(op, Access) and any(map.symbols for map in maps):  # they need not be affine symbols
                self.move_ahead_of(op)
                made = lower_affine.PATTERNS[type(op)](op, self)
                op.replace((made,) if isinstance(made, Value) else made or ())
            elif obstacles.is_elementwise(op) and not all(map.is_permutation for map in maps):
                if isinstance(op, memref.CopyOp):
                    self._copy_by_loops(op)
                else:
                    structured.append(op)
        if structured:
            lower_to_loops(self.root, self.symbols, structured)

    def _copy_by_loops(self, op: memref.CopyOp) -> None:
        self.move_ahead_of(op)
        shape, index = op.source.type_as(MemRefType).shape, self.index
        positions = []
        for size in [self.value(memref.DimOp, (op.source, index(n)), INDEX) for n in range(len(shape))]:
            loop = self.insert(scf.ForOp.over(op.loc, index(0), size, index(1)))
            self.move_to(loop.body.entry)
            self.move_to(loop.body.entry, self.insert(scf.YieldOp(op.loc)))
            positions.append(loop.induction_variable)
        element = self.build(memref.LoadOp, memref=op.source, indices=positions).result
        self.build(memref.StoreOp, value=element, memref=op.target, indices=positions)
        op.erase()

    def _rewrite(self, op: Operation) -> Replacement:
        if isinstance(op, memref.DimOp):
            return self._dim(op)
        if isinstance(op, memref.RankOp):
            return self.index(op.memref.type_as(MemRefType).rank)
        if isinstance(op, AllocLike):
            self._resize(op)
        elif (position := obstacles.accessed(op)) is not None:
            if self._changes(op.operands[position]):
                self._move_subscripts(op, position)
        elif obstacles.takes_any_strides(op):
            op.set_operands([self._transposed(value) if self._changes(value) else value for value in op.operands])
        return None

    def _resize(self, op: AllocLike) -> None:
        pairs = zip(layout_map(op.type).results, self._normal(op.type).shape, strict=True)
        old = sizes_of(op)
        sizes = [self.index(extent(expr, old, op.symbol_operands, self)) for expr, size in pairs if size is None]
        op.set_operands(sizes)
        op.segments = (len(sizes), 0)

    def _move_subscripts(self, op: Operation, position: int) -> None:
        buffer = op.operands[position]
        layout = layout_map(buffer.type_as(MemRefType))
        if isinstance(op, Access):
            op.set_attr("map", Simplifier().map(layout.compose(op.map)))
            return
        allocation = allocation_of(buffer) if layout.symbols else None
        inputs = (*op.operands[position + 1 :], *(() if allocation is None else allocation.symbol_operands))
        subscripts = map(self.index, self.evaluate(op, layout.results, layout.dims, inputs))
        op.set_operands([*op.operands[: position + 1], *subscripts])

    def _transposed(self, buffer: Value) -> Value:
        """A strided view with the buffer's old shape."""
        stored, inverse = self._normal(buffer.type), layout_map(buffer.type_as(MemRefType)).inverse()
        assert inverse is not None and inverse.projected_dims is not None
        view = strided_type(static_geometry(stored).select(inverse.projected_dims), stored)
        self._views.add(made := self.value(memref.TransposeOp, (buffer,), view, {"permutation": inverse}))
        return made

    def _dim(self, op: memref.DimOp) -> Value:
        type, allocation = op.source.type_as(MemRefType), allocation_of(op.source)

        def size(dimension: int) -> Value:
            known: Mixed | None = type.shape[dimension]
            if known is None and allocation is not None:
                known = sizes_of(allocation)[dimension]
            if known is not None:
                return self.index(known)
            kept = layout_map(type).result_dims.index(dimension)
            return self.value(memref.DimOp, (op.source, self.index(kept)), INDEX)

        if (dimension := op.index.constant_int) is not None:
            return size(dimension) if 0 <= dimension < type.rank else op.index  # the result is undefined
        result = size(0)
        for dimension in range(1, type.rank):
            is_it = arith.compare(self, "eq", op.index, self.index(dimension))
            result = self.like(arith.SelectOp, is_it, size(dimension), result)
        return result

    def _move_initial_value(self, op: memref.GlobalOp) -> None:
        value, stored = op.initial_value, self._normal(op.type)
        require_data(value, op.loc)
        if not isinstance(value, DenseElementsAttr):
            return
        type, shape = TensorType(stored.shape, value.element), [size or 0 for size in stored.shape]
        if value.is_splat:
            op.set_attr("initial_value", DenseElementsAttr.from_data(type, value.data))
            return
        if math.prod(shape) > self._max_elements:
            limit = f"{self._max_elements:,} constant elements (LOWERDECK_CONSTANT_ELEMENTS)"
            raise LimitExceeded(f"{stored} passes the limit of {limit}", op.loc)
        targets = places(layout_map(op.type), value.bits.shape[: op.type.rank])
        bits = np.zeros((*shape, *value.bits.shape[op.type.rank :]), value.bits.dtype)
        bits[targets] = value.bits
        if not np.array_equal(bits[targets], value.bits):
            raise op.error("has different initial values for elements that its layout puts in one place")
        op.set_attr("initial_value", DenseElementsAttr.from_bits(type, bits))
