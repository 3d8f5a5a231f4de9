"""The body of a structured op, on all the points of a tile at once."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import affine, arith, linalg, tensor, vector
from lowerdeck.dialects.tensor.building import as_index
from lowerdeck.ir.affine import AffineExpr, AffineOperator
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.cloning import Cloner
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import INDEX, VectorType
from lowerdeck.passes.linalg.vectorize import accesses
from lowerdeck.passes.linalg.vectorize.tile import Lanes, Tile, joint_loops
from lowerdeck.passes.vector.widening import can_widen, is_lane_type, widen

_OPERATORS = {"+": arith.AddIOp, "*": arith.MulIOp, "floordiv": arith.FloorDivSIOp, "ceildiv": arith.CeilDivSIOp}


def has_vector_form(op: Operation) -> bool:
    if not all(map(is_lane_type, op.result_types)):
        return False
    if isinstance(op, tensor.ExtractOp | tensor.DimOp | linalg.IndexOp) or op.constant_value() is not None:
        return not isinstance(op, tensor.DimOp) or op.is_speculatable()
    return can_widen(op) or (isinstance(op, affine.ApplyOp | affine.MinOp | affine.MaxOp) and op.is_speculatable())


class Body:
    """Maps each scalar of the body to its lanes. A value from outside is the same in all of them."""

    def __init__(self, tile: Tile) -> None:
        self.tile = tile
        self.builder: Builder = tile.builder
        self.known: dict[Value, Lanes] = {}

    def of(self, value: Value) -> Lanes:
        return self.known.get(value) or Lanes(value)

    def add(self, op: Operation) -> None:
        """`op` must have a vector form."""
        outer, self.builder.loc = self.builder.loc, op.loc
        self.known.update(zip(op.results, self._results(op, [self.of(each) for each in op.operands]), strict=True))
        self.builder.loc = outer

    def _results(self, op: Operation, operands: list[Lanes]) -> Sequence[Lanes]:
        if isinstance(op, linalg.IndexOp):
            return [self.index(op.dim)]
        if isinstance(op, tensor.ExtractOp):
            return [accesses.extract(self.tile, op.tensor, operands[1:])]
        if isinstance(op, affine.ApplyOp | affine.MinOp | affine.MaxOp):
            dims, symbols = operands[: op.map.dims], operands[op.map.dims :]
            result, *others = (self.evaluate(expr, dims, symbols) for expr in op.map.results)
            for other in others:
                result = self._binary(arith.MinSIOp if isinstance(op, affine.MinOp) else arith.MaxSIOp, result, other)
            return [result]
        if isinstance(op, arith.AddIOp) and op.result_types == (INDEX,):
            return [self._binary(arith.AddIOp, *operands)]
        if not (loops := joint_loops(operands)):
            scalars = {old: new.value for old, new in zip(op.operands, operands, strict=True)}
            return [Lanes(result) for result in self.builder.insert(Cloner(scalars).op(op)).results]
        vectors = [self.tile.along(operand, loops) for operand in operands]
        if not op.is_speculatable() and (mask := self.tile.mask(loops)) is not None:
            ones = [arith.constant(self.builder, 1, each.type) for each in vectors]  # no op traps on these
            vectors = [self.builder.like(arith.SelectOp, mask, *pair) for pair in zip(vectors, ones, strict=True)]
        return [Lanes(result, loops) for result in widen(self.builder, op, vectors, self.tile.shape(loops))]

    def index(self, loop: int) -> Lanes:
        steps = self.builder.value(vector.StepOp, (), VectorType(self.tile.shape([loop]), INDEX))
        start = self.tile.starts[loop]
        from_zero = Lanes(steps, (loop,), as_index(self.builder, 0))
        return self._binary(arith.AddIOp, from_zero, Lanes(start)) if isinstance(start, Value) else from_zero

    def evaluate(self, expr: AffineExpr, dims: Sequence[Lanes], symbols: Sequence[Lanes] = ()) -> Lanes:
        return expr.evaluate(dims, symbols, self._number, self._apply)

    def _number(self, number: int) -> Lanes:
        return Lanes(as_index(self.builder, number))

    def _apply(self, operator: AffineOperator, lhs: Lanes, rhs: Lanes) -> Lanes:
        if operator == "mod":
            return self._binary(arith.SubIOp, lhs, self._apply("*", self._apply("floordiv", lhs, rhs), rhs))
        return self._binary(_OPERATORS[operator], lhs, rhs)

    def _binary(self, definition: type[Operation], lhs: Lanes, rhs: Lanes) -> Lanes:
        loops, first = joint_loops([lhs, rhs]), None
        for ramp, shift in ((lhs, rhs), (rhs, lhs)):
            if definition is arith.AddIOp and ramp.first is not None and not shift.loops:
                first = self.builder.like(definition, ramp.first, shift.value)
        return Lanes(
            self.builder.like(definition, *(self.tile.along(each, loops) for each in (lhs, rhs))), loops, first
        )
