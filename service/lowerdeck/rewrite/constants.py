"""Makes the constants that folding asks for, and keeps one copy of each."""

from __future__ import annotations

from collections.abc import Callable

from lowerdeck.dialects import arith, complex, index, llvm, ub
from lowerdeck.ir.attributes import ScalarAttr
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.operation import Block, Operation, Value
from lowerdeck.ir.types import I1, INDEX, IntegerType, scalar_of

# The op that holds a constant of a type in its `value` attribute; None if the dialect has no such op.
Materializer = Callable[[Attribute, Type], type[Operation] | None]


def _in_arith(value: Attribute, type: Type) -> type[Operation] | None:
    if isinstance(value, ub.PoisonAttr):
        return ub.PoisonOp
    if complex.is_constant_of(value, type):
        return complex.ConstantOp
    scalar = scalar_of(type)
    if isinstance(scalar, IntegerType) and scalar.signedness != "signless":
        return None
    return arith.ConstantOp if isinstance(value, ScalarAttr | DenseElementsAttr) and value.type is type else None


def _in_index(value: Attribute, type: Type) -> type[Operation] | None:
    if isinstance(value, ScalarAttr) and value.type is type and type in (INDEX, I1):
        return index.ConstantOp if type is INDEX else index.BoolConstantOp
    return None


def _in_llvm(value: Attribute, type: Type) -> type[Operation] | None:
    return llvm.ConstantOp if isinstance(value, ScalarAttr | DenseElementsAttr) and value.type is type else None


# By the dialect of the folded op. The dialects that have no constants of their own use arith's.
MATERIALIZERS: dict[str, Materializer] = {"index": _in_index, "llvm": _in_llvm}


def materialize(folded: Operation, value: Attribute, type: Type) -> Operation | None:
    """A constant, in no block yet, to stand for a result of `folded`."""
    definition = MATERIALIZERS.get(folded.dialect, _in_arith)(value, type)
    return None if definition is None else definition(folded.loc, (), (type,), {"value": value})


class ConstantPool:
    """The constants at the start of one entry block, in the order of their first appearance."""

    def __init__(self, block: Block) -> None:
        self._block = block
        self._last: Operation | None = None
        self._known: dict[object, Value] = {}

    def adopt(self, constant: Operation) -> Value:
        """Moves a constant into the pool, or replaces it by an equal one that is already there."""
        result = constant.results[0]
        key = (type(constant), result.type, frozenset(constant.attrs.items()))
        kept = self._known.get(key)
        if kept is None:
            kept = self._known[key] = result
            constant.detach()
            self._block.insert(constant, self._block.first if self._last is None else self._last.next)
            self._last = constant
        elif kept is not result:
            constant.replace([kept])
        return kept
