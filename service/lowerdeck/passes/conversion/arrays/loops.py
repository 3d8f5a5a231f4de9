"""The part of the array builder that makes arrays and computes their elements: each method is one linalg op."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, cast

from lowerdeck.dialects import arith, tensor
from lowerdeck.dialects.linalg import building as linalg
from lowerdeck.dialects.tensor import building
from lowerdeck.ir.affine import AffineConstant, AffineDim, AffineExpr, AffineMap
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Block, Value
from lowerdeck.ir.types import INDEX, TensorType
from lowerdeck.passes.conversion.arrays.array import Array, Size, as_mixed
from lowerdeck.passes.conversion.arrays.scalar import Number, Scalar, signless, where

Elements = Callable[..., Scalar | Sequence[Scalar]]
Subscripts = Sequence[int | AffineExpr]  # a number is the position of a loop
Operand = Array | Scalar | Number


def as_list(results: Any) -> list[Any]:
    return list(results) if isinstance(results, Sequence) else [results]


class Loops:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder

    def array(self, value: Value, dtype: Type) -> Array:
        return Array(cast(Any, self), value, dtype)

    def scalar(self, number: Scalar | Number, dtype: Type = INDEX) -> Scalar:
        return number.astype(dtype) if isinstance(number, Scalar) else Scalar.constant(self.builder, number, dtype)

    def constant(self, elements: DenseElementsAttr) -> Array:
        """The attribute's type may have signed or unsigned elements."""
        dtype = elements.element
        type = TensorType(elements.shape, signless(dtype))
        value = elements if elements.type is type else elements.reshaped(type)
        return self.array(self.builder.value(arith.ConstantOp, (), type, {"value": value}), dtype)

    def empty(self, shape: Sequence[Size], dtype: Type) -> Array:
        return self.array(building.empty(self.builder, as_mixed(shape), signless(dtype)), dtype)

    def full(self, shape: Sequence[Size], element: Scalar) -> Array:
        if not shape:
            type = TensorType((), element.value.type)
            return self.array(self.builder.value(tensor.FromElementsOp, (element.value,), type), element.dtype)
        return self.array(
            linalg.fill(self.builder, element.value, self.empty(shape, element.dtype).value), element.dtype
        )

    def vector(self, elements: Sequence[Scalar], dtype: Type) -> Array:
        if not elements:
            return self.empty([0], dtype)
        values, type = [element.value for element in elements], TensorType((len(elements),), signless(dtype))
        return self.array(self.builder.value(tensor.FromElementsOp, values, type), dtype)

    def indices(self, loops: int) -> list[Scalar]:
        """Inside a body: the position of each loop."""
        return [Scalar(self.builder, index, INDEX) for index in linalg.loop_indices(self.builder, loops)]

    def generic(
        self,
        body: Elements,
        loops: int,
        ins: Sequence[tuple[Array, Subscripts]],
        outs: Sequence[tuple[Array, Subscripts]],
    ) -> list[Array]:
        """Any nest of loops. `body` takes an element of each input and output, and gives the outputs' new ones.

        Each loop must be a whole subscript of some operand. One that no output uses is a reduction.
        """
        operands = [array for array, _ in (*ins, *outs)]

        def build(*values: Value) -> list[Value]:
            elements = [Scalar(self.builder, value, array.dtype) for value, array in zip(values, operands, strict=True)]
            return [result.value for result in as_list(body(*elements))]

        maps = [_map(loops, subscripts) for _, subscripts in (*ins, *outs)]
        values = [array.value for array in operands]
        results = linalg.generic(self.builder, values[: len(ins)], values[len(ins) :], build, maps)
        return [array.holding(result) for (array, _), result in zip(outs, results, strict=True)]

    def compute(
        self, shape: Sequence[Size], body: Elements, ins: Sequence[tuple[Array, Subscripts]] = ()
    ) -> list[Array]:
        """New arrays of one shape, whose dtypes are those that `body` gives. It takes an element of each input."""
        block = Block(array.type.element for array, _ in ins)
        with self.builder.at(block):
            results = as_list(body(*(Scalar(self.builder, arg, ins[i][0].dtype) for i, arg in enumerate(block.args))))

        def move_in(*elements: Scalar) -> list[Scalar]:
            given = {arg: element.value for arg, element in zip(block.args, elements, strict=False)}
            for arg, value in given.items():
                arg.replace_uses(value)
            block.move_ops(self.builder.block)
            return [Scalar(self.builder, given.get(each.value, each.value), each.dtype) for each in results]

        outs = [(self.empty(shape, result.dtype), range(len(shape))) for result in results]
        return self.generic(move_in, len(shape), ins, outs)

    def generate(self, shape: Sequence[Size], element: Callable[..., Scalar]) -> Array:
        """`element` takes the indices of a position."""
        return self.compute(shape, lambda: element(*self.indices(len(shape))))[0] if shape else self.full((), element())

    def iota(self, shape: Sequence[Size], dimension: int, dtype: Type) -> Array:
        return self.generate(shape, lambda *position: position[dimension].astype(dtype))

    def map_many(self, function: Elements, *operands: Operand) -> list[Array]:
        """Element by element. Shapes are aligned at their ends, and a size that the type shows to be 1 is stretched."""
        arrays = [operand for operand in operands if isinstance(operand, Array)]
        rank = max(array.rank for array in arrays)
        shape = [_broadcast_size(arrays, from_end) for from_end in range(rank, 0, -1)]
        given = [
            (each.item() if not each.rank else each.splat) if isinstance(each, Array) else each for each in operands
        ]
        varying = [
            each for each, known in zip(operands, given, strict=True) if isinstance(each, Array) and known is None
        ]
        if not varying and all(isinstance(size, int) and size for size in shape):
            return [self.full(shape, result) for result in as_list(function(*given))]

        def body(*elements: Scalar) -> Scalar | Sequence[Scalar]:
            found = iter(elements)
            return function(*(next(found) if known is None else known for known in given))

        return self.compute(
            shape, body, [(each, _stretched(each, shape, range(rank - each.rank, rank))) for each in varying]
        )

    def map(self, function: Callable[..., Scalar], *operands: Operand) -> Array:
        return self.map_many(function, *operands)[0]

    def where(self, condition: Array, if_true: Operand, if_false: Operand) -> Array:
        return self.map(where, condition, if_true, if_false)

    def broadcast(self, x: Array, shape: Sequence[Size], dimensions: Sequence[int]) -> Array:
        """Dimension i of `x` becomes `dimensions[i]`. A size that the type shows to be 1 is stretched."""
        if (splat := x.splat if x.rank else x.item()) is not None:
            return self.full(shape, splat)
        subscripts = _stretched(x, shape, dimensions)
        if subscripts == list(range(len(shape))):
            return x
        return self.compute(shape, lambda element: element, [(x, subscripts)])[0]

    def transpose(self, x: Array, permutation: Sequence[int]) -> Array:
        """Dimension i of the result is `permutation[i]` of `x`."""
        shape = x.shape
        return self.broadcast(x, [shape[i] for i in permutation], [list(permutation).index(i) for i in range(x.rank)])

    def reverse(self, x: Array, dimensions: Sequence[int]) -> Array:
        shape = x.shape
        return self.generate(
            shape, lambda *at: x[[shape[i] - 1 - p if i in dimensions else p for i, p in enumerate(at)]]
        )

    def reduce_many(
        self, combine: Elements, xs: Sequence[Array], inits: Sequence[Scalar], dimensions: Sequence[int]
    ) -> list[Array]:
        """`combine` takes the results so far, and then an element of each array. Elements come in row-major order."""
        rank, shape = xs[0].rank, xs[0].shape
        kept = [dimension for dimension in range(rank) if dimension not in dimensions]
        outs = [(self.full([shape[dimension] for dimension in kept], init), kept) for init in inits]
        ins = [(x, range(rank)) for x in xs]
        return self.generic(lambda *elements: combine(*elements[len(xs) :], *elements[: len(xs)]), rank, ins, outs)

    def reduce(self, function: str, x: Array, init: Scalar | Number, dimensions: Sequence[int]) -> Array:
        """With a function of the table, such as "add"."""
        return self.reduce_many(lambda a, b: a.call(function, b), [x], [self.scalar(init, x.dtype)], dimensions)[0]


def _map(loops: int, subscripts: Subscripts) -> AffineMap:
    return AffineMap(loops, 0, tuple(AffineDim(each) if isinstance(each, int) else each for each in subscripts))


def _broadcast_size(arrays: Sequence[Array], from_end: int) -> Size:
    having = [array for array in arrays if array.rank >= from_end and array.static_shape[-from_end] != 1]
    if not having:
        return 1
    chosen = next((array for array in having if array.static_shape[-from_end] is not None), having[0])
    return chosen.size(chosen.rank - from_end)


def _stretched(x: Array, shape: Sequence[Size], dimensions: Sequence[int]) -> list[int | AffineExpr]:
    pairs = zip(x.static_shape, dimensions, strict=True)
    return [AffineConstant(0) if size == 1 and shape[loop] != 1 else loop for size, loop in pairs]
