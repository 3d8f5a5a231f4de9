"""What the StableHLO ops share. A verifier names the constraint of the specification that an op breaks, as in "C2"."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects.func import FuncOp
from lowerdeck.dialects.stablehlo.types import (
    all_types_agree,
    element_of,
    is_promotable,
    scalar_tensor,
    shape_of,
    shapes_agree,
    spell_shape,
)
from lowerdeck.ir.diagnostics import CompileError, count
from lowerdeck.ir.fields import Body, Operands
from lowerdeck.ir.interning import Type
from lowerdeck.ir.layouts import Extent
from lowerdeck.ir.operation import Effect, Region, Value
from lowerdeck.ir.types import TensorType, spell_types
from lowerdeck.syntax.op import Op


class HloOp(Op):
    """An op with no effects but those of its regions."""

    effects = Effect.NONE

    def is_speculatable(self) -> bool:
        return False  # dynamic sizes may disagree

    def broken(self, constraint: str, message: str) -> CompileError:
        """The error for a violated constraint. `message` follows the op's name, as in "needs operands of one shape"."""
        return self.error(f"{message} (constraint {constraint})")

    def require(self, condition: object, constraint: str, message: str) -> None:
        if not condition:
            raise self.broken(constraint, message)

    def require_length(self, constraint: str, name: str, items: Sequence[object], length: int) -> None:
        if len(items) != length:
            raise self.broken(constraint, f"needs {count(length, 'value')} in '{name}', but has {len(items)}")

    def require_in_range(self, constraint: str, name: str, dimensions: Sequence[int], rank: int) -> None:
        for dimension in dimensions:
            if not 0 <= dimension < rank:
                raise self.broken(constraint, f"has {dimension} in '{name}', which is out of range for rank {rank}")

    def require_unique(self, constraint: str, name: str, dimensions: Sequence[int]) -> None:
        if len(set(dimensions)) != len(dimensions):
            raise self.broken(constraint, f"repeats a dimension in '{name}': {list(dimensions)}")

    def require_same_shape(self, constraint: str, *values: Value) -> None:
        if not shapes_agree(*map(shape_of, values)):
            raise self.broken(constraint, f"needs one shape, but has {_distinct_types(values)}")

    def require_same_element(self, constraint: str, *values: Value) -> None:
        if len(set(map(element_of, values))) > 1:
            raise self.broken(constraint, f"needs one element type, but has {_distinct_types(values)}")

    def require_same_type(self, constraint: str, *values: Value) -> None:
        if len({value.type for value in values}) > 1:
            self.require_same_element(constraint, *values)
            self.require_same_shape(constraint, *values)

    def require_shape(self, constraint: str, value: Value, shape: Sequence[Extent], name: str = "the result") -> None:
        if not shapes_agree(shape_of(value), shape):
            raise self.broken(constraint, f"needs the shape {spell_shape(shape)} for {name}, which is {value.type}")

    def require_element(self, constraint: str, value: Value, element: Type, name: str = "the result") -> None:
        if element_of(value) is not element:
            raise self.broken(constraint, f"needs {element} elements for {name}, which is {value.type}")

    def require_types(self, constraint: str, what: str, actual: Sequence[Type], expected: Sequence[Type]) -> None:
        if not all_types_agree(actual, expected):
            raise self.broken(constraint, f"needs {what} to be ({spell_types(expected)}), not ({spell_types(actual)})")

    def require_region(
        self, constraint: str, name: str, region: Region, inputs: Sequence[Type], results: Sequence[Type]
    ) -> None:
        """Call it from `verify_regions`."""
        self.require_types(constraint, f"the arguments of '{name}'", region.entry.arg_types, inputs)
        self.require_types(constraint, f"what '{name}' returns", region.entry.terminator.operand_types, results)

    def require_reducer(self, constraint: str, name: str, region: Region, elements: Sequence[Type]) -> list[Type]:
        """Checks a region that combines two sets of `elements`, and gives the types that it accumulates in."""
        arguments = region.entry.arg_types
        if len(arguments) != 2 * len(elements):
            message = f"needs {count(2 * len(elements), 'argument')} in '{name}', which has {len(arguments)}"
            raise self.broken(constraint, message)
        accumulators = [
            type.element if isinstance(type, TensorType) and is_promotable(element, type.element) else element
            for type, element in zip(arguments, elements, strict=False)
        ]
        types = list(map(scalar_tensor, accumulators))
        self.require_region(constraint, name, region, types * 2, types)
        return accumulators


def _distinct_types(values: Sequence[Value]) -> str:
    return " and ".join(type.text for type in list(dict.fromkeys(value.type for value in values))[:4])


class RegionOp(HloOp):
    effects = Effect.NESTED


def body() -> Body:
    """The field for a region: one block that ends in stablehlo.return."""
    return Body("one", ReturnOp.name)


class ReturnOp(HloOp, name="stablehlo.return"):
    """Gives the results of a region."""

    values = Operands()
    format = "$values attr-dict (? : type($values) ?)"
    is_terminator = True

    def verify(self) -> None:
        """Some exports also use it as a function's terminator."""
        parent = self.parent_op
        if isinstance(parent, FuncOp) and self.operand_types != parent.type.results:
            given, due = spell_types(self.operand_types), spell_types(parent.type.results)
            raise self.error(f"returns ({given}), but its function returns ({due})")
        if not isinstance(parent, FuncOp | HloOp) and parent is not None and parent.is_registered:
            raise self.error(f"must end a function or a region of a StableHLO op, not one of {parent.name}")
