"""The array builder as TOSA's lowerings see it: with shape operands as lists of sizes, and checks of dynamic sizes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lowerdeck.dialects import tensor
from lowerdeck.dialects.tensor.shapes import known_size
from lowerdeck.dialects.tosa import ShapeType, shapes
from lowerdeck.dialects.tosa.base import ShapeOp, shape_of
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import I64, INDEX, TensorType
from lowerdeck.passes.conversion.arrays import Array, FrontEnd, Lowerings, Scalar, Size, where
from lowerdeck.passes.conversion.arrays.front_end import Lowering
from lowerdeck.passes.conversion.arrays.loops import as_list
from lowerdeck.passes.conversion.arrays.shapes import ceiling_divide, equal

_MAX_HOPS = 16


def _bit_length(size: Scalar) -> Scalar:
    return (64 - size.astype(I64).call("count_leading_zeros")).astype(INDEX)


def _is_division(a: Scalar, b: Scalar) -> Scalar:
    return (a >= 0) & (b > 0)


_SHAPE_FORMULAS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "max": lambda a, b: a.call("maximum", b),
    "min": lambda a, b: a.call("minimum", b),
    "mod": operator.mod,
    "div_floor": operator.floordiv,
    "div_ceil": ceiling_divide,
    "exp2": lambda a: 1 << a,
    "log2_floor": lambda a: _bit_length(a) - 1,
    "log2_ceil": lambda a: _bit_length(a - 1),
}
_SHAPE_DOMAINS: dict[str, Callable[..., Scalar]] = {
    "mod": _is_division,
    "div_floor": _is_division,
    "div_ceil": _is_division,
    "exp2": lambda a: (a >= 0) & (a < 63),
    "log2_floor": lambda a: a > 0,
    "log2_ceil": lambda a: a > 0,
}
_SHAPE_FUNCTIONS = {definition: name for name, definition in shapes.ARITHMETIC.items()}


class Tosa(FrontEnd):
    def __init__(self, root: Operation, symbols: SymbolTables, table: Mapping[type[Operation], Lowering]) -> None:
        lowerings = Lowerings()
        lowerings.update({definition: functools.partial(_checked, lower) for definition, lower in table.items()})
        lowerings.on(*shapes.ALL, takes_unranked=True)(_lower_shape_op)
        super().__init__(root, symbols, lowerings)
        self._needed: set[Value] = set()
        self._sizes: dict[Value, list[Size]] = {}
        for op in root.walk():
            if type(op) in table:
                for shape in shapes.shape_operands(op):
                    self._needed.update(each.results[0] for each in shapes.definitions(shape, self._needed))

    def run(self) -> None:
        super().run()
        for op in reversed(self.walk.root.walk()):
            if (
                isinstance(op, tensor.BitcastOp)
                and (source := _before_bitcast(op.operands[0])).type is op.results[0].type
            ):
                op.replace([source])  # the cast only joined this pass's ops to an earlier pass's
            if isinstance(op, ShapeOp | tensor.BitcastOp) and op.parent is not None and not op.results[0].uses:
                op.erase()

    def check(self, op: Operation, holds: bool | Scalar, message: str) -> None:
        """Reports an error now if the types decide the condition, and otherwise builds a run-time assertion."""
        if holds is False:
            raise op.error(message)
        self.require(holds, f"'{op.name}' {message}")

    def agreed(self, op: Operation, what: str, *sizes: Size) -> Size:
        """The common size that several operands must have; a number if any of them is."""
        chosen = next((size for size in sizes if isinstance(size, int)), sizes[0])
        for size in sizes:
            if not (
                isinstance(size, Scalar) and isinstance(chosen, Scalar) and self.origin(size) == self.origin(chosen)
            ):
                self.check(op, equal(size, chosen), f"needs its operands to agree on {what}")
        return chosen

    def origin(self, size: Scalar) -> object:
        """The origin of a size.

        Sizes with one origin are equal; with a dynamic batch, most lead back to one argument.
        """
        value = size.value
        for _ in range(_MAX_HOPS):
            if not isinstance(value.op, tensor.DimOp) or (dimension := value.op.operands[1].constant_int) is None:
                break
            source = self.walk.get(value.op.operands[0])
            known = known_size(source, dimension)
            if not isinstance(known, Value):
                return source, dimension
            value = known
        return value

    def fitted(self, x: Array, shape: Sequence[Size]) -> Array:
        """`x` under a type with the static sizes of `shape`, which it is known to have."""
        pairs = zip(x.static_shape, shape, strict=True)
        return self.with_shape(x, tuple(size if isinstance(size, int) else own for own, size in pairs))

    def with_unit_dimension(self, x: Array, position: int) -> Array:
        if not x.rank:
            return self.reshape(x, [1])
        shape, joined = x.shape, min(position, x.rank - 1)
        groups = [[i, i + 1] if i == joined else [i + (i > joined)] for i in range(x.rank)]
        return self.expand(x, groups, [*shape[:position], 1, *shape[position:]])

    def less_zero_point(self, x: Array, zero_point: Array, dtype: Type) -> Array:
        if is_zero(zero_point):
            return x.astype(dtype)
        zero = zero_point.item().astype(dtype)
        return self.map(lambda element: element.astype(dtype) - zero, x)

    def sizes(self, shape: Value) -> list[Size]:
        return self._sizes[shape]

    def evaluate_shape(self, op: ShapeOp, operands: Sequence[Any]) -> None:
        """The op stays for as long as it has users, as another pass may lower some of those."""
        if op.results[0] in self._needed:
            self._sizes[op.results[0]] = self._shape(op, operands)

    def _shape(self, op: ShapeOp, operands: Sequence[Any]) -> list[Size]:
        inputs = list(map(self.sizes, shapes.shape_operands(op)))
        if isinstance(op, shapes.ShapeArithmetic):
            return [self._arithmetic(op, sizes) for sizes in zip(*inputs, strict=True)]
        if isinstance(op, shapes.DimOp):
            if operands[0].type.shape is None:
                raise op.error(f"needs a ranked tensor, not {op.input.type}", code="unsupported")
            return [operands[0].size(op.axis)]
        if isinstance(op, shapes.ConcatShapeOp):
            return [size for shape in inputs for size in shape]
        if isinstance(op, shapes.SliceShapeOp):
            return self._window(op, inputs[0], *operands[1:])
        return [size or 0 for size in op.evaluate(())]

    def _arithmetic(self, op: shapes.ShapeArithmetic, sizes: Sequence[Size]) -> Size:
        numbers = [size for size in sizes if isinstance(size, int)]
        if len(numbers) == len(sizes):
            return op.compute(*numbers)
        name, scalars = _SHAPE_FUNCTIONS[type(op)], list(map(self.scalar, sizes))
        if name in _SHAPE_DOMAINS:
            self.check(op, _SHAPE_DOMAINS[name](*scalars), "is not defined for these sizes")
        result: Size = _SHAPE_FORMULAS[name](*scalars)
        return result

    def _window(self, op: shapes.SliceShapeOp, sizes: list[Size], start: Array, size: Array) -> list[Size]:
        length = shapes.rank_of(op.output)
        self.check(op, equal(self._number(size), length), "needs the size that its result type has")
        first = self._number(start)
        for holds in (first >= 0, first <= len(sizes) - length):
            self.check(op, holds, "needs its window to lie within the shape")
        if isinstance(first, int):
            return sizes[first : first + length]
        window: list[Size] = list(sizes[:length])
        for offset in range(1, len(sizes) - length + 1):
            window = [where(first.eq(offset), self.scalar(sizes[offset + i]), window[i]) for i in range(length)]
        return window

    def _number(self, x: Array) -> Size:
        element = x.item()
        known = element.value.constant_int
        return element.astype(INDEX) if known is None else known


def _before_bitcast(value: Value) -> Value:
    return value.op.operands[0] if isinstance(value.op, tensor.BitcastOp) else value


def is_zero(x: Array) -> bool:
    constant = _before_bitcast(x.value).constant
    return isinstance(constant, DenseElementsAttr) and constant.is_zero


def _lower_shape_op(op: ShapeOp, a: Tosa, *operands: Any) -> None:
    a.evaluate_shape(op, operands)


def _checked(lower: Lowering, op: Operation, a: Tosa, *operands: Any) -> Any:
    """A result type may state a size that the operands' types leave open: that is checked, not assumed."""
    written = zip(op.operands, operands, strict=True)
    lowered = lower(op, a, *(a.sizes(value) if isinstance(value.type, ShapeType) else x for value, x in written))
    results = []
    for x, result in zip(as_list(lowered), op.results, strict=True):
        if isinstance(result.type, TensorType) and (shape := shape_of(result)) is not None:
            for dimension, size in enumerate(shape):
                if size is not None and size != x.static_shape[dimension]:
                    message = f"needs dimension {dimension} of its result to be {size}, as its type says"
                    a.check(op, equal(x.size(dimension), size), message)
        results.append(x)
    return results
