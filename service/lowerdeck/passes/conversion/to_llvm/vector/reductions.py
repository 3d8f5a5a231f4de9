"""Reductions and products. All but the 1-D reduction are one loop nest, unrolled, with one loop across the lanes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lowerdeck.analysis.combiners import combiner, neutral
from lowerdeck.dialects import arith, llvm, vector
from lowerdeck.dialects.vector.base import Shape, shape_of
from lowerdeck.ir.interning import Type
from lowerdeck.ir.marks import Mark, has_mark
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import F64, FloatType, bit_width, scalar_of
from lowerdeck.passes.conversion.to_llvm.arith import extreme
from lowerdeck.passes.conversion.to_llvm.converter import Converter, LoweringOptions, Position
from lowerdeck.passes.conversion.to_llvm.elementwise import LLVMEmitter, as_one, require_llvm_floats
from lowerdeck.passes.conversion.to_llvm.vector.lanes import from_scalars, get_lane, length
from lowerdeck.passes.conversion.to_llvm.vector.rows import Rows, build_rows
from lowerdeck.passes.vector.limits import MAX_ROWS, MAX_STEPS, MAX_TERMS, limit, positions
from lowerdeck.rewrite.walk import Patterns, Replacement

PATTERNS = Patterns[Converter]({vector.FMAOp: as_one(llvm.INTRINSICS["fma"])})

_INTRINSICS = {
    "minui": "umin",
    "minsi": "smin",
    "maxui": "umax",
    "maxsi": "smax",
    "minnumf": "fmin",
    "maxnumf": "fmax",
    "minimumf": "fminimum",
    "maximumf": "fmaximum",
}
_LONG_ROW = 4  # a row this many times longer than the result's is reduced across lanes, not transposed


@dataclass(frozen=True)
class Options(LoweringOptions):
    reassociate: bool = False


class _Combiner:
    """The arithmetic of a combining kind, on scalars and rows."""

    def __init__(self, op: Operation, cv: Converter, kind: str, flags: frozenset[str] = frozenset()) -> None:
        require_llvm_floats(op)
        self.op, self.cv, self.kind, self.emitter = op, cv, kind, LLVMEmitter(cv)
        self.element = cv.types.convert(scalar_of(op.results[0].type))
        self.is_float = isinstance(self.element, FloatType)
        self.flags = flags | {"reassoc"} if isinstance(cv.options, Options) and cv.options.reassociate else flags

    def combine(self, acc: Value, value: Value) -> Value:
        if self.kind in ("minimumf", "maximumf"):
            return extreme(self.op, self.emitter, acc, value, is_max=self.kind == "maximumf")
        return self.emitter.apply(combiner(self.kind, acc.type), acc, value)

    def product(self, factors: Sequence[Value]) -> Value:
        return factors[0] if len(factors) == 1 else self.emitter.apply(combiner("mul", self.element), *factors)

    def accumulate(self, acc: Value, factors: Sequence[Value], mask: Value | None) -> Value:
        """Combines elementwise."""
        if len(factors) == 2 and self.is_float and self.kind == "add" and not has_mark(self.op.loc, Mark.UNFUSED):
            combined = self.cv.intrinsic("fmuladd", (*factors, acc), acc.type)
        else:
            combined = self.combine(acc, self.product(factors))
        return combined if mask is None else self.emitter.select(mask, combined, acc)

    def reduce(self, acc: Value | None, row: Value, mask: Value | None) -> Value:
        """Reduces the lanes in order."""
        cv, kind, flags = self.cv, self.kind, self.flags
        if mask is not None:
            row = self.emitter.select(mask, row, neutral(kind, row.type))
            flags -= {"nnan", "ninf"}  # the identity element may be a NaN or an infinity
        attrs = {"fastmathFlags": llvm.FASTMATH.wrap(flags)} if self.is_float and flags else {}
        if self.is_float and kind in ("add", "mul"):
            start = acc or cv.constant(float(kind == "mul"), self.element)
            return cv.intrinsic(f"vector.reduce.f{kind}", (start, row), self.element, attrs)
        if self.is_float and bit_width(row.type) > F64.width:  # LLVM aborts on some of the intrinsics
            limit(length(row), MAX_ROWS, "lanes", cv.loc)
            total = functools.reduce(self.combine, [get_lane(cv, row, lane) for lane in range(length(row))])
        else:
            total = cv.intrinsic(f"vector.reduce.{_INTRINSICS.get(kind, kind)}", (row,), self.element, attrs)
        return total if acc is None else self.combine(acc, total)


@PATTERNS.on(vector.ReductionOp)
def _reduction(op: vector.ReductionOp, cv: Converter, mask: Value | None = None) -> Replacement:
    arithmetic = _Combiner(op, cv, op.kind, op.fastmath)
    return arithmetic.reduce(op.acc and cv.get(op.acc), Rows.of(cv, op.source).row(()), mask and cv.get(mask))


Factor = tuple[Rows, Sequence[int]]  # a vector, and the loop that runs along each of its dimensions


class _Nest:
    """`acc[...] = combine(acc[...], the product of the factors)` at each point of a space where the mask is set.

    Each element of the result takes its terms in row-major order, whichever loop runs across the lanes.
    """

    def __init__(self, arithmetic: _Combiner, sizes: Shape, factors: Sequence[Factor], mask: Value | None) -> None:
        self.arithmetic, self.cv, self.sizes, self.factors = arithmetic, arithmetic.cv, sizes, factors
        self.mask = mask and Rows.of(self.cv, mask)

    def into(self, acc: Value, dims: Sequence[int]) -> Value:
        """Reduces into the accumulator, an unconverted operand. `dims` are the loops along its dimensions."""
        reduced = [dim for dim in range(len(self.sizes)) if dim not in dims]
        rows = Rows.of(self.cv, acc)
        is_long = bool(reduced) and self.sizes[reduced[-1]] >= _LONG_ROW * rows.width
        if dims and not (is_long and all(own[-1] == reduced[-1] for _, own in self.factors)):
            accumulate = self._fold(dims[:-1], reduced, dims[-1], self.arithmetic.accumulate)
            return build_rows(self.cv, acc, lambda at: accumulate(at, rows.row(at)))

        def reduce(total: Value, factors: Sequence[Value], mask: Value | None) -> Value:
            return self.arithmetic.reduce(total, self.arithmetic.product(factors), mask)

        total = self._fold(dims, reduced[:-1], reduced[-1], reduce)
        if not dims:
            return total((), self.cv.get(acc))

        def row(at: Position) -> Value:
            return from_scalars(self.cv, [total((*at, i), rows.element((*at, i))) for i in range(rows.width)])

        return build_rows(self.cv, acc, row)

    def _fold(
        self,
        fixed: Sequence[int],
        unrolled: Sequence[int],
        along: int,
        step: Callable[[Value, Sequence[Value], Value | None], Value],
    ) -> Callable[[Position, Value], Value]:
        """Returns a function that folds the `unrolled` loops, given a point in the `fixed` ones and a start."""
        sizes, width = self.sizes, self.sizes[along]
        limit(math.prod(sizes) // width, MAX_STEPS, "operations on rows", self.cv.loc)
        limit(math.prod(sizes), MAX_TERMS, "terms", self.cv.loc)
        readers = [rows.reader(dims, along, width) for rows, dims in self.factors]
        mask = self.mask and self.mask.reader(range(len(sizes)), along, width)

        def fold(at: Position, total: Value) -> Value:
            point = [0] * len(sizes)
            for rest in positions([sizes[dim] for dim in unrolled]):
                for dim, index in zip((*fixed, *unrolled), at + rest, strict=True):
                    point[dim] = index
                total = step(total, [read(point) for read in readers], mask(point) if mask else None)
            return total

        return fold


@PATTERNS.on(vector.MultiReductionOp)
def _multi_reduction(op: vector.MultiReductionOp, cv: Converter, mask: Value | None = None) -> Replacement:
    source = Rows.of(cv, op.source)
    nest = _Nest(_Combiner(op, cv, op.kind), source.shape, [(source, range(len(source.shape)))], mask)
    return nest.into(op.acc, op.kept_dims)


@PATTERNS.on(vector.OuterProductOp)
def _outer_product(op: vector.OuterProductOp, cv: Converter, mask: Value | None = None) -> Replacement:
    arithmetic, shape = _Combiner(op, cv, op.kind), shape_of(op.result)
    factors: list[Factor] = [(Rows.of(cv, op.lhs), [0]), (Rows.of(cv, op.rhs), [len(shape) - 1])]
    if op.acc is not None:
        return _Nest(arithmetic, shape, factors, mask).into(op.acc, range(len(shape)))
    spread = [rows.spread(dims, shape) for rows, dims in factors]
    return build_rows(cv, op.result, lambda at: arithmetic.product([rows.row(at) for rows in spread]))


@PATTERNS.on(vector.ContractOp)
def _contract(op: vector.ContractOp, cv: Converter, mask: Value | None = None) -> Replacement:
    arithmetic = _Combiner(op, cv, op.kind)
    promote = _promotion(op, arithmetic.emitter, cv.types.convert(scalar_of(op.lhs.type)), arithmetic.element)
    lhs, rhs, acc = op.operand_dims
    factors = [(Rows.of(cv, op.lhs).map(promote), lhs), (Rows.of(cv, op.rhs).map(promote), rhs)]
    return _Nest(arithmetic, op.mask_shape(), factors, mask).into(op.acc, acc)


def _promotion(op: vector.ContractOp, e: LLVMEmitter, source: Type, target: Type) -> Callable[[Value], Value]:
    is_float = isinstance(source, FloatType)
    if source is not target and (is_float != isinstance(target, FloatType) or bit_width(source) >= bit_width(target)):
        hint = "convert the operands to the accumulator's element type first"
        raise op.error(f"cannot widen {source} to {target}", code="unsupported", hint=hint)
    return lambda row: e.cast(arith.ExtFOp if is_float else arith.ExtSIOp, row, target)


@PATTERNS.on(vector.ScanOp)
def _scan(op: vector.ScanOp, cv: Converter) -> Replacement:
    arithmetic, dim, shape = _Combiner(op, cv, op.kind), op.reduction_dim, shape_of(op.source)
    initial = Rows.of(cv, op.initial_value)
    order = [dim, *(other for other in range(len(shape)) if other != dim)]
    slices = Rows.of(cv, op.source).spread([order.index(d) for d in range(len(shape))], (shape[dim], *initial.shape))
    running: dict[Position, Value] = {}
    for step, *rest in slices.positions:
        at, before = (step, *rest), (step - 1, *rest)
        if step:
            running[at] = arithmetic.combine(running[before], slices.row(at if op.inclusive else before))
        else:
            running[at] = slices.row(at) if op.inclusive else initial.row(tuple(rest))
    scanned = Rows(cv, slices.shape, running.__getitem__).spread(order, shape)
    last = build_rows(cv, op.accumulated_value, lambda at: running[shape[dim] - 1, *at])
    return scanned.pack(op.result.type), last
