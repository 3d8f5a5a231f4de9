"""Executions of ops, as integer constraints in isl's notation.

Each variable stands for a value that the program really has, and each constraint is true of it. What is not affine is
a variable with no constraint, so a system that has no solution describes nothing that can happen.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from itertools import permutations
from typing import NamedTuple

from lowerdeck.analysis.dependences.accesses import Access
from lowerdeck.dialects import affine, index, memref, scf
from lowerdeck.dialects.affine.arithmetic import known
from lowerdeck.dialects.arith.integers import IntegerBinary
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.dialects.semantics import integers
from lowerdeck.dialects.vector.transfers import TransferReadOp, TransferWriteOp
from lowerdeck.ir.affine import AffineExpr, AffineMap, AffineOperator
from lowerdeck.ir.interfaces import IndexedAccess, LoopLike, ViewLike, viewed
from lowerdeck.ir.operation import Effect, Operation, Value
from lowerdeck.ir.types import INDEX, MemRefType, VectorType

Term = int | str

_MAX_DEPTH = 24  # definitions followed back from a subscript
_MAX_VARIABLES = 96  # past this, values are no longer followed back
_HASH_FACTOR = 1 << 31  # a product with so large a constant is meant to wrap
_MAX_INLINE = 80  # a longer term gets a variable, so that a shared one is not spelt out twice

_OPERATORS: dict[integers.IntegerRule, AffineOperator] = {
    integers.ADD: "+",
    integers.MUL: "*",
    integers.FLOOR_DIV_S: "floordiv",
    integers.CEIL_DIV_S: "ceildiv",
}
_EXTREMES = {integers.MIN_S: "min", integers.MAX_S: "max"}


class System:
    """Constraints on executions of ops inside `scopes`. What is defined outside those is the same for all of them."""

    def __init__(self, scopes: Collection[Operation]) -> None:
        self.scopes = scopes
        self.constraints: list[str] = []
        self.variables: dict[Hashable, str] = {}
        self.shared: dict[Value, Term] = {}
        self.is_exact = True  # no expression was left out, for its form or for a limit
        self.products: dict[str, tuple[Term, Term]] = {}  # the factors of the variables that are products
        self._varies: dict[Value, bool] = {}

    def variable(self, key: Hashable = None) -> str:
        """The same variable for the same key. With no key, a new one."""
        return self.variables.setdefault(len(self.variables) if key is None else key, f"v{len(self.variables)}")

    def varies(self, value: Value, depth: int = 0) -> bool:
        """Whether the value may differ between two executions."""
        if value not in self._varies:
            op = value.op
            owner = op or (None if value.block is None else value.block.parent_op)
            varies = owner is not None and any(up in self.scopes for up in (owner, *owner.ancestors()))
            if varies and op is not None and op.effects is Effect.NONE and not op.regions and depth < _MAX_DEPTH:
                varies = any(self.varies(operand, depth + 1) for operand in op.operands)
            self._varies[value] = varies
        return self._varies[value]

    def product_order(self) -> str:
        """What is true of products that share a factor: `i * n` rises by `n` at least when `i` rises."""
        return conjunction(
            [
                f"{factor} < 0 or {low} > {high} or ({low} = {high} and {one} = {other})"
                f" or ({low} < {high} and {one} + {factor} <= {other})"
                for (one, ones), (other, others) in permutations(self.products.items(), 2)
                for (low, factor), (high, shared) in zip((ones, ones[::-1]), (others, others[::-1]), strict=True)
                if factor == shared
            ]
        )

    def relation(self, inputs: Sequence[Term] = (), outputs: Sequence[Term] = ()) -> str:
        """The relation between two lists of terms. Without any, it is empty just if there is no solution."""
        names = ", ".join(self.variables.values())
        if not inputs and not outputs:
            return f"{{ [{names}] -> [] : {conjunction(self.constraints)} }}"
        sides = [[f"{side}{n}" for n in range(len(terms))] for side, terms in (("i", inputs), ("o", outputs))]
        body = conjunction([*self.constraints, equal([*sides[0], *sides[1]], [*inputs, *outputs])])
        return f"{{ [{', '.join(sides[0])}] -> [{', '.join(sides[1])}] : exists ({names or 'v'} : {body}) }}"


class Place(NamedTuple):
    """An element of a buffer, or any element of it."""

    buffer: Value
    subscripts: Sequence[Term] | None


class Instance:
    """One execution of an op."""

    def __init__(self, system: System, op: Operation) -> None:
        self.system, self.op = system, op
        self._terms: dict[Value, Term] = {}
        self._depth = 0
        inner = op
        while inner not in system.scopes and (outer := inner.parent_op) is not None:
            if isinstance(outer, LoopLike):
                self.iteration(outer)
            elif isinstance(outer, affine.IfOp):
                self._assume(outer, holds=inner.parent is outer.then_region.entry)
            inner = outer

    def iteration(self, *loops: LoopLike) -> list[Term]:
        """The position in each dimension of these loops around the op. It rises as a sequential loop goes on."""
        return [
            self.term(each.variable) if _counts_plainly(loop) else self.system.variable((self, each.variable))
            for loop in loops
            for each in loop.ranges()
        ]

    def term(self, item: Mixed) -> Term:
        if isinstance(item, int):
            return item
        terms = self._terms if self.system.varies(item) else self.system.shared
        if item not in terms:
            self._depth += 1
            terms[item] = self._define(item)
            self._depth -= 1
        return terms[item]

    def apply(self, map: AffineMap, inputs: Sequence[Value], exprs: Sequence[AffineExpr] | None = None) -> list[Term]:
        terms = [self.term(value) for value in inputs]
        dims, symbols = terms[: map.dims], terms[map.dims :]
        return [expr.evaluate(dims, symbols, int, self.binary) for expr in (map.results if exprs is None else exprs)]

    def binary(self, operator: AffineOperator, lhs: Term, rhs: Term) -> Term:
        if operator == "*" and isinstance(lhs, int):
            lhs, rhs = rhs, lhs
        if operator == "+":
            return lhs + rhs if isinstance(lhs, int) and isinstance(rhs, int) else self._short(f"({lhs} + {rhs})")
        if isinstance(rhs, int) and operator == "*":
            return lhs * rhs if isinstance(lhs, int) else self._short(f"({rhs} * {lhs})")
        if not isinstance(rhs, int) or rhs <= 0:
            self.system.is_exact = False
            unknown = self.system.variable((operator, lhs, rhs))
            if operator == "*":
                self.system.products[unknown] = lhs, rhs
            return unknown
        # A quotient is a variable between two bounds, which isl reads faster than its own divisions.
        is_new = (key := (operator == "ceildiv", lhs, rhs)) not in self.system.variables
        quotient = self.system.variable(key)
        if is_new:
            low = 1 - rhs if operator == "ceildiv" else 0
            self.system.constraints.append(f"{low} <= {lhs} - {rhs} * {quotient} < {low + rhs}")
        return f"({lhs} - {rhs} * {quotient})" if operator == "mod" else quotient

    def places(self, access: Access) -> list[Place]:
        """What the access touches: in its own buffer, and then in each that this is a simple view of."""
        assert access.buffer is not None
        found = [Place(access.buffer, self._subscripts(access.op, access.buffer))]
        while len(found) < _MAX_DEPTH and (source := viewed(found[-1].buffer)) is not None:
            view, subscripts = found[-1].buffer.op, found[-1].subscripts
            if isinstance(view, memref.SubViewOp):
                subscripts = self._through(view, subscripts)
            elif not (isinstance(view, ViewLike) and view.keeps_shape):
                break
            elif isinstance(source.type, MemRefType) and len(subscripts or ()) != source.type.rank:
                subscripts = None  # a cast to another rank, by way of an unranked type, in code that does not run
            found.append(Place(source, subscripts))
        return found

    def _through(self, view: memref.SubViewOp, subscripts: Sequence[Term] | None) -> list[Term]:
        given = {} if subscripts is None else dict(zip(view.kept_dimensions, subscripts, strict=True))
        found = []
        for n, (offset, size, step) in enumerate(
            zip(view.mixed_offsets, view.mixed_sizes, view.mixed_strides, strict=True)
        ):
            inside = given[n] if n in given else self._below(self.term(size))
            found.append(self.binary("+", self.term(offset), self.binary("*", inside, self.term(step))))
        return found

    def _subscripts(self, op: Operation, buffer: Value) -> list[Term] | None:
        type = buffer.type
        if not isinstance(type, MemRefType):
            return None
        if isinstance(op, TransferReadOp | TransferWriteOp):
            starts, vector = [self.term(value) for value in op.indices], op.vector_type
            lengths = {dim: size for dim, size in zip(op.memref_dims, vector.shape, strict=False) if dim is not None}
        elif isinstance(op, IndexedAccess):
            starts = self.apply(op.subscript_map or AffineMap.identity(type.rank), op.index_operands)
            if op.moved.type is type.element:
                return starts
            vector = op.moved.type_as(VectorType)
            lengths = dict(zip(reversed(range(type.rank)), reversed(vector.shape), strict=False))
        else:
            return None
        if vector.scalable or isinstance(type.element, VectorType):
            return None
        return [
            self.binary("+", start, self._below(lengths[n])) if n in lengths else start
            for n, start in enumerate(starts)
        ]

    def _below(self, limit: Term) -> Term:
        """Any natural number below the limit."""
        if limit == 1:
            return 0
        variable = self.system.variable()
        self.system.constraints.append(f"0 <= {variable} < {limit}")
        return variable

    def _short(self, text: str, limit: int = _MAX_INLINE) -> str:
        if len(text) <= limit:
            return text
        if text not in self.system.variables:
            self.system.constraints.append(f"{self.system.variable(text)} = {text}")
        return self.system.variable(text)

    def _extreme(self, name: str, terms: Sequence[Term]) -> Term:
        return terms[0] if len(terms) == 1 else self._short(f"{name}({', '.join(map(str, terms))})", 0)

    def _define(self, value: Value) -> Term:
        op = value.op
        if value.type is not INDEX or self._depth > _MAX_DEPTH or len(self.system.variables) > _MAX_VARIABLES:
            self.system.is_exact = False
            return self.system.variable()
        if isinstance(number := known(value), int):
            return number
        if isinstance(op, affine.ApplyOp | affine.MinOp | affine.MaxOp):
            return self._extreme("max" if isinstance(op, affine.MaxOp) else "min", self.apply(op.map, op.operands))
        if isinstance(op, IntegerBinary | index.Binary) and not _is_hash(op):
            if op.rule in _OPERATORS:
                return self.binary(_OPERATORS[op.rule], *map(self.term, op.operands))
            if op.rule is integers.SUB:
                return self.binary("+", self.term(op.operands[0]), self.binary("*", self.term(op.operands[1]), -1))
            if op.rule in _EXTREMES:
                return self._extreme(_EXTREMES[op.rule], [self.term(operand) for operand in op.operands])
        variable = self.system.variable()
        loop = None if op is not None or value.block is None else value.block.parent_op
        if isinstance(loop, LoopLike) and _counts_plainly(loop):
            for dimension, each in enumerate(loop.ranges()):
                if each.variable is value:
                    self._bound(variable, loop, dimension)
        return variable

    def _bound(self, variable: str, loop: LoopLike, dimension: int) -> None:
        range = loop.ranges()[dimension]
        if isinstance(loop, affine.ForOp | affine.ParallelOp):
            lowers, uppers = (self.apply(side.map, side.inputs, side.exprs) for side in loop.bound_exprs(dimension))
        else:
            lowers, uppers = ([] if bound is None else [self.term(bound)] for bound in (range.lower, range.upper))
        self.system.constraints += [f"{variable} >= {lower}" for lower in lowers]
        self.system.constraints += [f"{variable} < {upper}" for upper in uppers]
        if lowers and (step := self.term(range.step)) != 1 and (isinstance(step, str) or step > 0):
            first = self._extreme("max", lowers)
            self.system.constraints.append(f"{variable} = {first} + {self.binary('*', self.system.variable(), step)}")

    def _assume(self, branch: affine.IfOp, *, holds: bool) -> None:
        sides = zip(self.apply(branch.condition.sides, branch.operands), branch.condition.constraints, strict=True)
        condition = conjunction([f"{side} {'=' if constraint.is_equality else '>='} 0" for side, constraint in sides])
        self.system.constraints.append(condition if holds else f"not ({condition})")


def _is_hash(op: IntegerBinary | index.Binary) -> bool:
    return op.rule is integers.MUL and any(abs(factor.constant_int or 0) >= _HASH_FACTOR for factor in op.operands)


def _counts_plainly(loop: LoopLike) -> bool:
    """Whether its variables are signed indices."""
    return not isinstance(loop, scf.ForOp) or (loop.step.type is INDEX and not loop.unsigned_cmp)


def conjunction(conditions: Sequence[str]) -> str:
    return " and ".join(f"({condition})" for condition in conditions) or "true"


def disjunction(conditions: Sequence[str]) -> str:
    return " or ".join(f"({condition})" for condition in conditions) or "false"


def equal(first: Sequence[Term], second: Sequence[Term]) -> str:
    return conjunction([f"{one} = {other}" for one, other in zip(first, second, strict=True)])


def precedes(first: Sequence[Term], second: Sequence[Term]) -> str:
    """In lexicographic order."""
    return disjunction([f"{equal(first[:n], second[:n])} and {first[n]} < {second[n]}" for n in range(len(first))])


def differ(first: Sequence[Term], second: Sequence[Term]) -> str:
    return disjunction([precedes(first, second), precedes(second, first)])
