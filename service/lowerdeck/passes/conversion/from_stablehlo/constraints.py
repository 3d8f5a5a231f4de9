"""Sizes that are known only at run time, and the checks that the verifier could not make on them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence

from lowerdeck.dialects.stablehlo.types import shape_of
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import I64, INDEX, IntegerType
from lowerdeck.passes.conversion.arrays import Array, FrontEnd, Scalar, Size
from lowerdeck.passes.conversion.arrays.shapes import equal

Condition = Scalar | bool


def all_of(conditions: Iterable[Condition]) -> Condition:
    """A Python boolean where that is known."""
    unknown = [each for each in conditions if each is not True]
    return not any(each is False for each in unknown) and (not unknown or functools.reduce(operator.and_, unknown))


def require(op: Operation, a: FrontEnd, condition: Condition, problem: str) -> None:
    """`problem` follows the op's name. It is reported now if the sizes are known by now."""
    if condition is False:
        raise op.error(problem)
    a.require(condition, f"'{op.name}' {problem}")


def require_one_shape(op: Operation, a: FrontEnd, xs: Sequence[Array], constraint: str) -> list[Array]:
    """Checks that the arrays have one shape, and returns them with the most static shape that their types imply."""
    shape = xs[0].shape
    holds = all_of(equal(*pair) for x in xs[1:] for pair in zip(shape, x.shape, strict=True))
    require(op, a, holds, f"needs tensors of one shape (constraint {constraint})")
    columns = zip(*(x.static_shape for x in xs), strict=True)
    known = tuple(next((size for size in sizes if size is not None), None) for sizes in columns)
    return [a.with_shape(x, known) for x in xs]


def result_shape(op: Operation, a: FrontEnd, sizes: Sequence[Size]) -> list[Size]:
    """Computed sizes, as numbers where the result's type has them."""
    shape: list[Size] = []
    for size, static in zip(sizes, shape_of(op.results[0]), strict=True):
        if static is None:
            require(op, a, size >= 0, "has a negative size")
        else:
            require(op, a, equal(size, static), f"has sizes that are not those of {op.results[0].type}")
        shape.append(size if static is None else static)
    return shape


def clamped(index: Scalar, low: Size, high: Size) -> Scalar:
    """It is compared in 64 bits and with its own signedness, so that no value wraps. `low <= 0 <= high`."""
    is_unsigned = index.kind == "unsigned"
    if index.dtype is not INDEX:
        index = index.astype(IntegerType(64, "unsigned") if is_unsigned else I64)
    low, high = (bound if isinstance(bound, int) else bound.astype(index.dtype) for bound in (low, high))
    return (index if is_unsigned else index.call("maximum", low)).call("minimum", high).astype(INDEX)
