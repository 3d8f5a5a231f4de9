"""The named ops that work element by element."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from lowerdeck.dialects import arith
from lowerdeck.dialects.linalg.generic import IndexOp
from lowerdeck.dialects.linalg.named import Named, Remappable
from lowerdeck.dialects.linalg.scalars import ARITY, CAST, Scalars
from lowerdeck.dialects.linalg.structured import PARALLEL, elements_of, rank_of
from lowerdeck.ir.affine import AffineMap
from lowerdeck.ir.fields import Attr
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import F64, I1, I32, I64, spell_types
from lowerdeck.syntax.kinds import Enum
from lowerdeck.syntax.op import define


class _Pointwise(Named):
    """One loop for each dimension of the output. An input of rank 0 is broadcast."""

    def maps(self) -> Sequence[AffineMap]:
        rank = rank_of(self.operands[-1])
        return [AffineMap.projection(rank, range(rank if rank_of(operand) else 0)) for operand in self.operands]


def _verify_same_elements(op: Named, function: str) -> None:
    *given, output = elements_of(op.operands)
    due = [I1, output, output] if function == "select" else [output] * len(given)
    if given != due:
        message = f"needs inputs of ({spell_types(due)}) for an output of {output}, not ({spell_types(given)})"
        raise op.error(message, hint="linalg.copy converts between element types")


class Function(_Pointwise):
    function: ClassVar[str]

    def verify_definition(self) -> None:
        super().verify_definition()
        _verify_same_elements(self, self.function)

    def compute(self, scalars: Scalars, elements: Sequence[Value]) -> Value:
        return scalars.apply(self.function, *elements[:-1])


for _function, _arity in ARITY.items():
    if _function not in ("max_unsigned", "min_unsigned"):
        _name = _function.removesuffix("_signed")
        define(Function, f"linalg.{_name}", f"Applies {_name} element by element.", function=_function, takes=_arity)


class ElementwiseOp(Remappable, name="linalg.elementwise"):
    """Applies one function element by element; indexing maps may transpose or broadcast the inputs."""

    kind = Attr(Enum("linalg.elementwise_kind", ARITY))
    leading_keys = ("kind", "indexing_maps")

    def inputs_due(self) -> int:
        return ARITY[self.kind]

    def default_maps(self) -> Sequence[AffineMap]:
        return [AffineMap.identity(rank_of(self.operands[-1]))] * len(self.operands)

    def iterators(self) -> Sequence[str]:
        return [PARALLEL] * rank_of(self.operands[-1])

    def verify_definition(self) -> None:
        super().verify_definition()
        _verify_same_elements(self, self.kind)

    def compute(self, scalars: Scalars, elements: Sequence[Value]) -> Value:
        return scalars.apply(self.kind, *elements[:-1])


class CopyOp(_Pointwise, name="linalg.copy"):
    """Copies each element, converting it to the output's type."""

    cast = Attr(CAST, default="cast_signed")
    takes = 1

    def compute(self, scalars: Scalars, elements: Sequence[Value]) -> Value:
        return scalars.cast(elements[0], elements[1].type, self.cast)


class FillOp(_Pointwise, name="linalg.fill"):
    """Sets every element to one value."""

    takes = 1

    def verify_definition(self) -> None:
        super().verify_definition()
        value, (element,) = self.operands[0], elements_of(self.outs)
        if value.type is not element:
            raise self.error(f"needs a value of the output's element type, {element}, not {value.type}")

    def compute(self, scalars: Scalars, elements: Sequence[Value]) -> Value:
        return elements[0]


class FillRandomOp(Named, name="linalg.fill_rng_2d"):
    """Fills a matrix with pseudo-random numbers between a minimum and a maximum, from a seed."""

    takes = 3

    def maps(self) -> Sequence[AffineMap]:
        return [*[AffineMap.projection(2, ())] * 3, AffineMap.identity(2)]

    def compute(self, scalars: Scalars, elements: Sequence[Value]) -> Value:
        low, high, state, output = elements
        apply = scalars.apply

        def integer(number: int) -> Value:
            return scalars.cast(arith.constant(scalars, number, I64), I32)

        middle = scalars.cast(arith.constant(scalars, 2**31 - 1, I64), F64)
        column, row = (scalars.cast(scalars.build(IndexOp, dim=loop).result, I32) for loop in (1, 0))
        for position in (row, column):  # one step of a linear congruential generator for each
            state = apply("add", apply("mul", apply("add", position, state), integer(1103515245)), integer(12345))
        drawn = apply("add", middle, scalars.cast(state, F64))
        scale = apply("mul", apply("sub", high, low), arith.constant(scalars, 2.3283064e-10, F64))
        return scalars.cast(apply("add", apply("mul", drawn, scale), low), output.type)
