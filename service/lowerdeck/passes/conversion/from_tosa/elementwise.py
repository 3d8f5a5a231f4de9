"""The elementwise ops, and TOSA's broadcasting."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from lowerdeck.dialects.tosa import elementwise as ops
from lowerdeck.dialects.tosa.base import element_of
from lowerdeck.ir.attributes import ScalarAttr
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import I1, I32, INDEX, IntegerType, bit_width
from lowerdeck.passes.conversion.arrays import Array, Lowerings, Scalar, Size, where
from lowerdeck.passes.conversion.arrays.scalar import kind_of
from lowerdeck.passes.conversion.from_tosa.fixed_point import product_type, saturated, scaled, wide_enough
from lowerdeck.passes.conversion.from_tosa.front_end import Tosa, is_zero

LOWERINGS = Lowerings()


def function_for(name: str, dtype: Type, nan_mode: str = "PROPAGATE") -> str:
    """The row of the table. An i1 wraps like any other integer."""
    if name == "add" and dtype is I1:
        return "xor"
    return f"{name}_number" if nan_mode == "IGNORE" else name


def broadcast(op: Operation, a: Tosa, *xs: Array) -> list[Array]:
    """Stretches each dynamic size that turns out to be 1. Static ones are left to the indexing maps."""
    distinct = list({x.value: x for x in xs}.values())
    targets: dict[tuple[Array, int], Size] = {}
    for from_end in range(1, max(x.rank for x in xs) + 1):
        having = [(x, x.rank - from_end) for x in distinct if x.rank >= from_end and x.static_shape[-from_end] != 1]
        if len(having) < 2 or all(x.static_shape[dimension] is not None for x, dimension in having):
            continue
        sizes = [x.size(dimension) for x, dimension in having]
        dynamic = list({a.origin(size): size for size in sizes if isinstance(size, Scalar)}.values())
        static = [size for size in sizes if isinstance(size, int)]
        if not static and len(dynamic) == 1:
            continue
        target = static[0] if static else functools.reduce(lambda p, q: where(p.eq(1), q, p), dynamic)
        for size in dynamic:
            a.check(op, size.eq(1) | size.eq(target), "needs the sizes in each dimension to be equal, or 1")
        targets.update((place, target) for place, size in zip(having, sizes, strict=True) if isinstance(size, Scalar))
    stretched = {x.value: _stretched(a, x, [targets.get((x, i)) for i in range(x.rank)]) for x in distinct}
    return [stretched[x.value] for x in xs]


def _stretched(a: Tosa, x: Array, targets: Sequence[Size | None]) -> Array:
    """Broadcasts a dynamic size. The tensor is copied only if some size differs at run time."""
    if all(target is None for target in targets):
        return x
    sizes = x.shape
    differs = {i: a.scalar(sizes[i]).ne(target) for i, target in enumerate(targets) if target is not None}
    shape = [size if target is None else target for size, target in zip(sizes, targets, strict=True)]

    def element(*position: Scalar) -> Scalar:
        return x[[where(differs[i], 0, index) if i in differs else index for i, index in enumerate(position)]]

    (result,) = a.cond(functools.reduce(operator.or_, differs.values()), lambda: a.generate(shape, element), lambda: x)
    return a.fitted(result, shape)


@LOWERINGS.on(*ops.PLAIN)
def _plain(op: ops.Plain, a: Tosa, *operands: Array) -> Array:
    first, *others = broadcast(op, a, *operands)
    nan_mode = op.nan_mode if isinstance(op, ops.Extremum) else "PROPAGATE"
    return first.call(function_for(op.function, first.dtype, nan_mode), *others)


@LOWERINGS.on(ops.IdentityOp)
def _identity(op: Operation, a: Tosa, x: Array) -> Array:
    return x


@LOWERINGS.on(ops.ReciprocalOp)
def _reciprocal(op: Operation, a: Tosa, x: Array) -> Array:
    return 1 / x


@LOWERINGS.on(ops.SelectOp)
def _select(op: Operation, a: Tosa, *operands: Array) -> Array:
    return a.where(*broadcast(op, a, *operands))


@LOWERINGS.on(ops.ClampOp)
def _clamp(op: ops.ClampOp, a: Tosa, x: Array) -> Array:
    """When NaNs are ignored, a NaN becomes the lower bound."""
    maximum, minimum = (function_for(name, x.dtype, op.nan_mode) for name in ("maximum", "minimum"))

    def bound(attr: ScalarAttr) -> Scalar:
        return a.scalar(attr.value, x.dtype)

    return a.map(lambda value: value.call(maximum, bound(op.min_val)).call(minimum, bound(op.max_val)), x)


@LOWERINGS.on(ops.ArithmeticRightShiftOp)
def _arithmetic_right_shift(op: ops.ArithmeticRightShiftOp, a: Tosa, *operands: Array) -> Array:
    def shift(value: Scalar, amount: Scalar) -> Scalar:
        result = value.call("shift_right_arithmetic", amount)
        if not op.round:
            return result
        return result + where(amount > 0, value.call("shift_right_arithmetic", amount - 1) & 1, 0)

    return a.map(shift, *broadcast(op, a, *operands))


@LOWERINGS.on(ops.MulOp)
def _mul(op: ops.MulOp, a: Tosa, x: Array, y: Array, shift: Array) -> Array:
    dtype, factors = element_of(op.output), broadcast(op, a, x, y)
    if kind_of(dtype) == "float" or is_zero(shift):
        return a.map(lambda p, q: p.astype(dtype) * q.astype(dtype), *factors)
    amount = shift.item()
    return a.map(lambda p, q: scaled(p, q, amount, product_type(p.dtype, q.dtype)).astype(dtype), *factors)


@LOWERINGS.on(ops.NegateOp)
def _negate(op: Operation, a: Tosa, x: Array, input_zp: Array, output_zp: Array) -> Array:
    if kind_of(x.dtype) == "float":
        return -x
    wide = wide_enough(bit_width(x.dtype) + 2)
    middle = input_zp.item().astype(wide) + output_zp.item().astype(wide)
    return a.map(lambda value: saturated(middle - value.astype(wide), x.dtype), x)


@LOWERINGS.on(ops.TableOp)
def _table(op: ops.TableOp, a: Tosa, x: Array, table: Array) -> Array:
    """An i16's upper 9 bits pick two neighbouring entries, and its lower 7 interpolate between them."""
    width, dtype = bit_width(x.dtype), element_of(op.output)
    if width not in (8, 16) or table.dtype is not x.dtype or dtype is not (x.dtype if width == 8 else I32):
        types = f"{x.dtype} in a table of {table.dtype} to give {dtype}"
        raise op.error(f"cannot look up {types}", code="unsupported_type", hint="use i8 throughout, or i16 to give i32")
    entries = 256 if width == 8 else 513
    a.check(op, table.size(0) >= entries, f"needs a table of {entries} entries for {x.dtype}")

    def look_up(value: Scalar) -> Scalar:
        position = value.view(IntegerType(width)).astype(INDEX) + (1 << width - 1)
        if width == 8:
            return table[position]
        base, following = (table[(position >> 7) + step].astype(I32) for step in (0, 1))
        return (base << 7) + (following - base) * (value.astype(I32) & 127)

    return a.map(look_up, x)
