"""Which dimensions of a linalg op's operands must agree."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from lowerdeck.ir.affine import AffineConstant, AffineDim, AffineExpr
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import ranked_shape

if TYPE_CHECKING:
    from lowerdeck.dialects.linalg.structured import Structured


class Axis(NamedTuple):
    """One dimension of one operand."""

    operand: int
    dimension: int
    array: Value

    @property
    def size(self) -> int | None:
        return ranked_shape(self.array.type)[self.dimension]

    def __str__(self) -> str:
        return f"dimension {self.dimension} of operand {self.operand} ({self.array.type})"


class ShapeRules(NamedTuple):
    loops: list[Axis]  # each loop runs from 0 up to this size
    equal: list[tuple[Axis, Axis]]  # the second must have the size of the first, which is one of `loops`
    covering: list[tuple[Axis, AffineExpr]]  # each must hold every value of a subscript such as d0 * 2 + d1


def shape_rules(op: Structured) -> ShapeRules:
    """All the op's constraints on its operands' sizes, static or dynamic."""
    first: dict[int, Axis] = {}
    rules = ShapeRules([], [], [])
    for number, (operand, map) in enumerate(zip(op.operands, op.maps(), strict=True)):
        for dimension, subscript in enumerate(map.results):
            axis = Axis(number, dimension, operand)
            if not isinstance(subscript, AffineDim):
                rules.covering.append((axis, subscript))
            elif first.setdefault(subscript.position, axis) is not axis:
                rules.equal.append((first[subscript.position], axis))
    for loop in range(len(op.iterators())):
        if loop not in first:
            hint = f"make d{loop} a whole subscript in one of the indexing maps"
            raise op.error(f"has no operand that gives the size of loop d{loop}", hint=hint)
        rules.loops.append(first[loop])
    return rules


def verify_static_shapes(op: Structured) -> None:
    rules = shape_rules(op)
    known = {axis: axis for axis in rules.loops if axis.size is not None}
    for loop, axis in rules.equal:
        if axis.size is not None and (other := known.setdefault(loop, axis)).size != axis.size:
            raise op.error(f"needs equal sizes, but {other} is {other.size} and {axis} is {axis.size}")
    sizes = [known.get(loop, loop).size for loop in rules.loops]
    if 0 not in sizes:
        for axis, subscript in rules.covering:
            _verify_covers(op, axis, subscript, sizes)


def _verify_covers(op: Structured, axis: Axis, subscript: AffineExpr, sizes: Sequence[int | None]) -> None:
    """Checks the first and last iterations. The subscript stays symbolic if it uses a loop of unknown size."""
    for is_last in (False, True):
        trip = [AffineDim(0) if size is None else AffineConstant((size - 1) * is_last) for size in sizes]
        reached = subscript.substitute(trip, ())
        if not isinstance(reached, AffineConstant):
            continue
        if reached.value < 0 or (axis.size is not None and reached.value >= axis.size):
            raise op.error(f"reaches index {reached.value} with the subscript {subscript}, which is outside {axis}")
