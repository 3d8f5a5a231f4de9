"""Turns affine expressions into arith ops on indices."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce

from lowerdeck.dialects import arith
from lowerdeck.dialects.affine.arithmetic import known
from lowerdeck.dialects.loops import IfLike
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.affine import (
    DIVISIONS,
    AffineBinary,
    AffineConstant,
    AffineDim,
    AffineExpr,
    AffineOperator,
    AffineSymbol,
)
from lowerdeck.ir.attributes import wrap_integer
from lowerdeck.ir.interfaces import LoopLike
from lowerdeck.ir.operation import Block, Operation, Value
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import INDEX
from lowerdeck.rewrite.walk import Rewriter

_MINUS_ONE = AffineConstant(-1)


class IndexRewriter(Rewriter):
    """Computes with numbers where it can, and with ops where it must."""

    def __init__(self, root: Operation, symbols: SymbolTables) -> None:
        super().__init__(root, symbols)
        self._homes: dict[Block, Block] = {}
        self._constants: dict[tuple[Block, int], Value] = {}

    def index(self, item: Mixed) -> Value:
        """An index value. Each constant is built once, before the loops and conditionals around its uses."""
        if isinstance(item, Value):
            return item
        home = self._homes.get(self.block) or self._homes.setdefault(self.block, _outside_control_flow(self.block))
        if (home, item) not in self._constants:
            with self.at(home, home.first):
                self._constants[home, item] = arith.constant(self, item, INDEX)
        return self._constants[home, item]

    def emit(self, definition: type[Operation], lhs: Mixed, rhs: Mixed) -> Value:
        return self.value(definition, (self.index(lhs), self.index(rhs)), INDEX)

    def add(self, lhs: Mixed, rhs: Mixed) -> Mixed:
        if isinstance(lhs, int):
            return wrap_integer(lhs + rhs, INDEX) if isinstance(rhs, int) else self.add(rhs, lhs)
        return lhs if rhs == 0 else self.emit(arith.AddIOp, lhs, rhs)

    def subtract(self, lhs: Mixed, rhs: Mixed) -> Mixed:
        if isinstance(rhs, int):
            return self.add(lhs, wrap_integer(-rhs, INDEX))
        return self.emit(arith.SubIOp, lhs, rhs)

    def multiply(self, lhs: Mixed, rhs: Mixed) -> Mixed:
        if isinstance(lhs, int):
            return wrap_integer(lhs * rhs, INDEX) if isinstance(rhs, int) else self.multiply(rhs, lhs)
        if rhs in (0, 1):
            return lhs if rhs else 0
        return self.emit(arith.MulIOp, lhs, rhs)

    def product(self, factors: Iterable[Mixed]) -> Mixed:
        return reduce(self.multiply, [1, *factors])

    def quotient(self, lhs: Mixed, rhs: Mixed) -> Mixed:
        """Unsigned division, for counts and sizes."""
        if isinstance(lhs, int) and isinstance(rhs, int):
            return lhs // rhs
        return lhs if rhs == 1 or lhs == 0 else self.emit(arith.DivUIOp, lhs, rhs)

    def floordiv(self, lhs: Mixed, rhs: Mixed) -> Mixed:
        if isinstance(rhs, int) and rhs > 0:
            if isinstance(lhs, int):
                return lhs // rhs
            if rhs == 1:
                return lhs
            if rhs.bit_count() == 1 and rhs.bit_length() <= 32:  # a shift that suits a 32-bit index too
                return self.emit(arith.ShRSIOp, lhs, rhs.bit_length() - 1)
        return self.emit(arith.FloorDivSIOp, lhs, rhs)

    def ceildiv(self, lhs: Mixed, rhs: Mixed) -> Mixed:
        if isinstance(lhs, int) and isinstance(rhs, int) and rhs > 0:
            return -(-lhs // rhs)
        return lhs if rhs == 1 else self.emit(arith.CeilDivSIOp, lhs, rhs)

    def mod(self, lhs: Mixed, rhs: Mixed) -> Mixed:
        if isinstance(rhs, int) and rhs > 0:
            if isinstance(lhs, int):
                return lhs % rhs
            if rhs.bit_count() == 1:
                return 0 if rhs == 1 else self.emit(arith.AndIOp, lhs, rhs - 1)
        remainder = self.emit(arith.RemSIOp, lhs, rhs)
        is_negative = arith.compare(self, "slt", remainder, self.index(0))
        return self.like(arith.SelectOp, is_negative, self.emit(arith.AddIOp, remainder, rhs), remainder)

    def apply_operator(self, operator: AffineOperator, lhs: Mixed, rhs: Mixed) -> Mixed:
        return _OPERATORS[operator](self, lhs, rhs)

    def extreme(self, items: Sequence[Mixed], *, is_max: bool) -> Value:
        numbers = [item for item in items if isinstance(item, int)]
        values = list(dict.fromkeys(item for item in items if isinstance(item, Value)))
        if numbers:
            values.append(self.index(max(numbers) if is_max else min(numbers)))
        definition = arith.MaxSIOp if is_max else arith.MinSIOp
        return reduce(lambda lhs, rhs: self.emit(definition, lhs, rhs), values)

    def evaluate(self, op: Operation, exprs: Sequence[AffineExpr], dims: int, inputs: Sequence[Value]) -> list[Mixed]:
        """Builds the expression's value. An invalid expression is reported at `op`."""
        computed: dict[AffineExpr, Mixed] = {}

        def compute(expr: AffineExpr) -> Mixed:
            if isinstance(expr, AffineDim):
                return known(inputs[expr.position])
            if isinstance(expr, AffineSymbol):
                return known(inputs[dims + expr.position])
            if isinstance(expr, AffineConstant):
                return expr.value
            assert isinstance(expr, AffineBinary)
            if expr not in computed:
                computed[expr] = compute_binary(expr)
            return computed[expr]

        def compute_binary(expr: AffineBinary) -> Mixed:
            operator, rhs = expr.operator, expr.rhs
            if operator in DIVISIONS and isinstance(rhs, AffineConstant) and rhs.value <= 0:
                hint = "the right side of mod, floordiv and ceildiv must be positive"
                raise op.error(f"has '{operator} {rhs.value}' in its map", hint=hint)
            if operator == "+":
                first, *rest = expr.summands()
                return reduce(add, rest, compute(first))
            return self.apply_operator(operator, compute(expr.lhs), compute(rhs))

        def add(total: Mixed, term: AffineExpr) -> Mixed:
            if isinstance(term, AffineBinary) and (term.operator, term.rhs) == ("*", _MINUS_ONE):
                return self.subtract(total, compute(term.lhs))
            return self.add(total, compute(term))

        return [compute(expr) for expr in exprs]


_OPERATORS = {
    "+": IndexRewriter.add,
    "*": IndexRewriter.multiply,
    "mod": IndexRewriter.mod,
    "floordiv": IndexRewriter.floordiv,
    "ceildiv": IndexRewriter.ceildiv,
}


def _outside_control_flow(block: Block) -> Block:
    while isinstance(owner := block.parent_op, LoopLike | IfLike) and owner.parent is not None:
        block = owner.parent
    return block
