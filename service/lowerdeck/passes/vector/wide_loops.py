"""Rewrites affine loops so that each trip does several of the old ones, one in each lane of a vector.

The caller shows that the trips are independent. Inside, all lanes must take the same path, and subscripts must be the
same in all lanes or consecutive; only the last may be anything, in a gather or a scatter. The lanes of a last, partial
vector that the program lacks are masked: they touch no memory, and an op that can trap gets harmless operands there.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lowerdeck.analysis.reductions import Reduction
from lowerdeck.dialects import affine, arith, vector
from lowerdeck.dialects.loops import IfLike
from lowerdeck.ir.affine import AffineBinary, AffineConstant, AffineDim, AffineExpr, AffineMap
from lowerdeck.ir.attributes import IntegerAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.cloning import Cloner
from lowerdeck.ir.constraints import is_signless
from lowerdeck.ir.diagnostics import Note
from lowerdeck.ir.interfaces import ElementAccess, IndexedAccess
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Block, Effect, Operation, Region, Value, types_of
from lowerdeck.ir.types import I1, INDEX, IntegerType, MemRefType, VectorType, bit_width
from lowerdeck.passes.loops.affine_terms import AffineTerms
from lowerdeck.passes.loops.counted import known_trips, variable_of
from lowerdeck.passes.refusal import Refusal
from lowerdeck.passes.vector import accumulators
from lowerdeck.passes.vector.widening import can_widen, is_lane_type, spread, widen

_OPERATIONS = {"+": arith.AddIOp, "*": arith.MulIOp, "floordiv": arith.FloorDivSIOp, "ceildiv": arith.CeilDivSIOp}


class _Axis(NamedTuple):
    """A loop that has become a dimension of the vectors."""

    loop: affine.ForOp
    size: int
    left: Value | None  # how many trips are left, unless every vector is whole


def widen_loops(root: affine.ForOp, sizes: Mapping[Operation, int], reductions: Sequence[Reduction] = ()) -> None:
    """`sizes` has `root` and any loops inside it. Only `root` may carry values, which it reduces."""
    scratch = Block()
    try:
        results = _Widener(Builder(root.loc, scratch), sizes).vector_loop(root, reductions)
    except Refusal:
        scratch.erase()
        raise
    assert root.parent is not None
    scratch.move_ops(root.parent, root)
    root.replace(results)


def subscripts_of(access: IndexedAccess, terms: AffineTerms) -> list[AffineExpr]:
    indices = access.index_operands
    return terms.results(access.subscript_map or AffineMap.identity(len(indices)), indices)


def _obstacle(op: Operation, reason: str) -> Refusal:
    return Refusal(f"'{op.full_name}' on line {op.loc.position.line} {reason}", [Note("it is here", op.loc)])


class _Widener:
    """Builds a copy. A value that differs between lanes is a vector with a dimension for each axis around it."""

    def __init__(self, builder: Builder, sizes: Mapping[Operation, int]) -> None:
        self._builder, self._sizes = builder, sizes
        self._axes: list[_Axis] = []
        self._scalars: dict[Value, Value] = {}  # for an axis's variable, its first lane
        self._vectors: dict[Value, Value] = {}
        self._affine: set[Value] = set()  # variables of axes and maps of them, which become vectors only on demand

    @property
    def _shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self._axes)

    # Values.

    def _varies(self, value: Value) -> bool:
        return value in self._vectors or value in self._affine

    def _uniform(self, user: Operation, values: Sequence[Value]) -> list[Value]:
        if any(map(self._varies, values)):
            raise _obstacle(user, "would differ between the lanes")
        return [self._scalars.get(value, value) for value in values]

    def _operand(self, user: Operation, value: Value) -> Value:
        """A vector of the present shape, or a scalar if it is the same in all lanes."""
        if value in self._affine:
            terms = AffineTerms()
            return self._affine_lanes(user, terms, terms.composed(value))
        return self._stretch(self._vectors[value]) if value in self._vectors else self._scalars.get(value, value)

    def _lanes(self, user: Operation, value: Value) -> Value:
        if not is_lane_type(value.type):
            raise _obstacle(user, f"has a {value.type}, which no vector can hold")
        return spread(self._builder, self._operand(user, value), self._shape)

    def _stretch(self, value: Value, first_axis: int = 0) -> Value:
        """To the present shape, from a vector over some consecutive axes."""
        type = value.type_as(VectorType)
        if type.rank == len(self._axes):
            return value
        padded = (*[1] * first_axis, *type.shape, *[1] * (len(self._axes) - first_axis - type.rank))
        value = self._builder.value(vector.ShapeCastOp, [value], VectorType(padded, type.element))
        return spread(self._builder, value, self._shape)

    def _first_lane(self, terms: AffineTerms, *exprs: AffineExpr) -> Value:
        """The least of the expressions, over the copy's values."""
        last = self._builder.block.last
        value = terms.value(self._builder, *exprs)
        if self._builder.block.last is last:
            return self._scalars.get(value, value)
        assert value.op is not None
        value.op.set_operands([self._scalars.get(operand, operand) for operand in value.op.operands])
        return value

    def _affine_lanes(self, user: Operation, terms: AffineTerms, expr: AffineExpr) -> Value:
        builder, slopes = self._builder, self._slopes(terms, expr)
        if slopes is None:
            return self._uneven_lanes(user, terms, expr)
        lanes = spread(builder, self._first_lane(terms, expr), self._shape)
        for position, (axis, slope) in enumerate(zip(self._axes, slopes, strict=True)):
            if slope:
                steps = builder.value(vector.StepOp, (), VectorType((axis.size,), INDEX))
                if slope != 1:
                    steps = builder.like(arith.MulIOp, steps, arith.constant(builder, slope, steps.type))
                lanes = builder.like(arith.AddIOp, lanes, self._stretch(steps, position))
        return lanes

    def _uneven_lanes(self, user: Operation, terms: AffineTerms, expr: AffineExpr) -> Value:
        builder = self._builder
        if not isinstance(expr, AffineBinary):
            return self._lanes(user, *terms.inputs(expr))
        if expr.operator not in ("+", "*") and not (isinstance(expr.rhs, AffineConstant) and expr.rhs.value > 0):
            raise _obstacle(user, "has an index whose divisor is not a positive constant")
        lhs, rhs = (self._affine_lanes(user, terms, side) for side in (expr.lhs, expr.rhs))
        if expr.operator != "mod":
            return builder.like(_OPERATIONS[expr.operator], lhs, rhs)
        whole = builder.like(arith.MulIOp, builder.like(arith.FloorDivSIOp, lhs, rhs), rhs)
        return builder.like(arith.SubIOp, lhs, whole)

    def _slopes(self, terms: AffineTerms, expr: AffineExpr) -> list[int] | None:
        """By how much the expression grows from one lane to the next, along each axis. None unless it grows evenly."""
        variables = [variable_of(axis.loop) for axis in self._axes]
        inputs = terms.inputs(expr)
        is_affine = not any(self._varies(value) for value in inputs if value not in variables)
        slopes = [_slope(terms, expr, axis) if variable_of(axis.loop) in inputs else 0 for axis in self._axes]
        return [slope or 0 for slope in slopes] if is_affine and None not in slopes else None

    def _mask(self, axes: Sequence[_Axis]) -> Value | None:
        if all(axis.left is None for axis in axes):
            return None
        bounds = [axis.left or arith.constant(self._builder, axis.size, INDEX) for axis in axes]
        return self._builder.value(vector.CreateMaskOp, bounds, VectorType(tuple(axis.size for axis in axes), I1))

    def _in_real_lanes(self, lanes: Value, elsewhere: int | float) -> Value:
        if (mask := self._mask(self._axes)) is None:
            return lanes
        return self._builder.like(arith.SelectOp, mask, lanes, arith.constant(self._builder, elsewhere, lanes.type))

    # Control flow.

    def vector_loop(self, loop: affine.ForOp, reductions: Sequence[Reduction] = ()) -> list[Value]:
        builder, size, trips = self._builder, self._sizes[loop], known_trips(loop)
        copy = self._loop_like(loop, [accumulators.start(builder, each, size) for each in reductions])
        copy.set_attr("step", IntegerAttr(size * loop.step, INDEX))
        with builder.at(copy.body.entry):
            terms, left = AffineTerms(), None
            if trips is None or trips % size:
                variable = terms.dim(variable_of(loop))
                spans = [upper - variable for upper in terms.bounds(loop)[1]]
                left = self._first_lane(terms, *(span.ceildiv(loop.step) for span in spans))
            self._affine.add(variable_of(loop))
            self._axes.append(_Axis(loop, size, left))
            combiners = {each.combiner for each in reductions}
            for op in loop.body.entry.ops[:-1]:
                if op not in combiners:
                    self._visit(op)
            yielded = []
            for each, partial in zip(reductions, copy.body.entry.args[1:], strict=True):
                builder.loc = each.combiner.loc
                lanes = self._in_real_lanes(self._lanes(each.combiner, each.operand), accumulators.identity(each))
                yielded.append(accumulators.add(builder, each, partial, lanes))
            builder.insert(affine.YieldOp(loop.loc, yielded))
            self._axes.pop()
        return [accumulators.finish(builder, *pair) for pair in zip(reductions, copy.results, strict=True)]

    def _loop_like(self, loop: affine.ForOp, inits: Sequence[Value]) -> affine.ForOp:
        bounds = self._uniform(loop, [*loop.lower_bound_operands, *loop.upper_bound_operands])
        body = Block((INDEX, *types_of(inits)))
        self._scalars[variable_of(loop)] = body.args[0]
        copy = affine.ForOp(
            loop.loc, [*bounds, *inits], types_of(inits), loop.attrs, (Region(body),), (), loop.segments
        )
        return self._builder.insert(copy)

    def _plain_loop(self, loop: affine.ForOp) -> None:
        copy = self._loop_like(loop, [self._lanes(loop, init) for init in loop.inits])
        self._vectors.update(zip(loop.body.entry.args[1:], copy.body.entry.args[1:], strict=True))
        self._block(loop.body.entry, copy.body.entry)
        self._vectors.update(zip(loop.results, copy.results, strict=True))

    def _conditional(self, op: IfLike) -> None:
        if not all(map(is_lane_type, op.result_types)):
            raise _obstacle(op, "has a result that no vector can hold")
        types = [VectorType(self._shape, each) for each in op.result_types]
        regions = [Region() if region.is_empty else Region(Block()) for region in op.regions]
        copy = self._builder.insert(type(op)(op.loc, self._uniform(op, op.operands), types, op.attrs, regions))
        for old, new in zip(op.regions, regions, strict=True):
            if not old.is_empty:
                self._block(old.entry, new.entry)
        self._vectors.update(zip(op.results, copy.results, strict=True))

    def _block(self, old: Block, new: Block) -> None:
        *ops, end = old.ops
        with self._builder.at(new):
            for op in ops:
                self._visit(op)
            self._builder.insert(type(end)(end.loc, [self._lanes(end, value) for value in end.operands]))

    # Ops.

    def _visit(self, op: Operation) -> None:
        self._builder.loc = op.loc
        if isinstance(op, affine.ForOp):
            (self.vector_loop if op in self._sizes else self._plain_loop)(op)
        elif isinstance(op, IfLike):
            self._conditional(op)
        elif isinstance(op, IndexedAccess) and isinstance(op, ElementAccess):
            self._access(op)
        elif op.effects is Effect.NONE and not op.regions and not any(map(self._varies, op.operands)):
            self._builder.insert(Cloner(self._scalars).op(op))
        elif isinstance(op, affine.ApplyOp) and self._vectors.keys().isdisjoint(op.operands):
            self._affine.add(op.result)
        elif can_widen(op):
            operands = [self._operand(op, value) for value in op.operands]
            if not op.is_speculatable():
                operands = [self._in_real_lanes(spread(self._builder, each, self._shape), 1) for each in operands]
            self._vectors.update(zip(op.results, widen(self._builder, op, operands, self._shape), strict=True))
        else:
            raise _obstacle(op, "has no vector form")

    def _access(self, op: IndexedAccess) -> None:
        builder, terms, memref = self._builder, AffineTerms(), op.buffer.value.type_as(MemRefType)
        if not _is_addressable(memref.element) or memref.strided is None:
            raise _obstacle(op, f"accesses a {memref}, which has no vector form")
        (buffer,), subscripts = self._uniform(op, [op.buffer.value]), subscripts_of(op, terms)
        along: dict[int, int] = {}  # the memref's dimension for each axis, in the memref's order
        for dimension, subscript in enumerate(subscripts):
            slopes = self._slopes(terms, subscript)
            if slopes is not None and not any(slopes):
                continue
            if slopes is not None and sorted(slopes) == [*[0] * (len(slopes) - 1), 1] and slopes.index(1) not in along:
                along[slopes.index(1)] = dimension
            elif len(self._axes) == 1 and not along and memref.strided.strides[dimension:] == (1,):
                self._scattered_access(op, buffer, terms, subscripts)
                return
            else:
                raise _obstacle(op, "does not access consecutive elements of one dimension")
        if not op.results and len(along) < len(self._axes):
            raise _obstacle(op, "would write one element from several lanes")
        axes = range(len(self._axes))
        dims = tuple(AffineDim(along[axis]) if axis in along else AffineConstant(0) for axis in axes)
        fields = {
            "base": buffer,
            "indices": [self._first_lane(terms, subscript) for subscript in subscripts],
            "mask": self._mask([self._axes[axis] for axis in along]),
            "permutation_map": AffineMap(memref.rank, 0, dims),
            "in_bounds": [axis not in along or self._axes[axis].left is None for axis in axes],
        }
        if op.results:
            padding, type = arith.constant(builder, 0, memref.element), VectorType(self._shape, memref.element)
            self._vectors[op.moved] = builder.build(
                vector.TransferReadOp, padding=padding, result=type, **fields
            ).result
        else:
            builder.build(vector.TransferWriteOp, value=self._lanes(op, op.moved), **fields)

    def _scattered_access(self, op: IndexedAccess, buffer: Value, terms: AffineTerms, at: Sequence[AffineExpr]) -> None:
        """To any elements of one row."""
        builder, type = self._builder, VectorType(self._shape, op.moved.type)
        fields = {
            "base": buffer,
            "indices": [self._first_lane(terms, subscript) for subscript in (*at[:-1], AffineConstant(0))],
            "offsets": self._affine_lanes(op, terms, at[-1]),
            "mask": self._mask(self._axes) or arith.constant(builder, 1, VectorType(self._shape, I1)),
        }
        if op.results:
            padding = arith.constant(builder, 0, type)
            self._vectors[op.moved] = builder.build(vector.GatherOp, pass_thru=padding, result=type, **fields).result
        else:
            builder.build(vector.ScatterOp, value=self._lanes(op, op.moved), **fields)


def _is_addressable(type: Type) -> bool:
    """Whether lanes of the type lie in a vector as elements do in memory."""
    if not is_lane_type(type) or (isinstance(type, IntegerType) and not is_signless(type)):
        return False
    return type is INDEX or (bit_width(type) >= 8 and bit_width(type).bit_count() == 1)


def _slope(terms: AffineTerms, expr: AffineExpr, axis: _Axis) -> int | None:
    """A mod or a floordiv is linear within one vector, if the vectors are aligned to its divisor."""
    variable, total = terms.dim(variable_of(axis.loop)), 0
    for atom, coefficient in terms.simplifier().flatten(expr).terms.items():
        if atom is variable:
            total += coefficient * axis.loop.step
        elif variable in atom.walk():
            assert isinstance(atom, AffineBinary)
            shift, divisor, first = (
                terms.constant(atom.lhs - variable),
                terms.constant(atom.rhs),
                axis.loop.ranges()[0].lower,
            )
            if atom.operator not in ("mod", "floordiv") or shift is None or not divisor or not isinstance(first, int):
                return None
            if axis.loop.step != 1 or divisor % axis.size or (first + shift) % axis.size:
                return None
            total += coefficient * (atom.operator == "mod")
    return total
