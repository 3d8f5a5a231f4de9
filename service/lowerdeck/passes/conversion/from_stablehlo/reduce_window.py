"""reduce_window, and the custom call that stands for it where the window's sizes are computed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lowerdeck.dialects.func import FuncOp
from lowerdeck.dialects.stablehlo import elementwise
from lowerdeck.dialects.stablehlo.calls import CustomCallOp
from lowerdeck.dialects.stablehlo.types import (
    INTEGER_TENSOR,
    TENSOR,
    element_of,
    rank_of,
    scalar_tensor,
    shape_of,
    shapes_agree,
)
from lowerdeck.dialects.stablehlo.windows import ReduceWindowOp
from lowerdeck.ir.affine import AffineDim
from lowerdeck.ir.operation import Operation, Region
from lowerdeck.ir.types import I8
from lowerdeck.passes.conversion.arrays import Array, FrontEnd, Scalar, Size, where
from lowerdeck.passes.conversion.arrays.loops import Subscripts
from lowerdeck.passes.conversion.arrays.scans import BLOCK, scan
from lowerdeck.passes.conversion.arrays.shapes import equal
from lowerdeck.passes.conversion.from_stablehlo.constraints import (
    Condition,
    all_of,
    require,
    require_one_shape,
    result_shape,
)
from lowerdeck.passes.conversion.from_stablehlo.known_sizes import size_at
from lowerdeck.passes.conversion.from_stablehlo.table import LOWERINGS, custom_call
from lowerdeck.passes.conversion.from_stablehlo.windows import Axis, padded, span, window_counts

_IDEMPOTENT = ("maximum", "minimum", "and", "or")
_IDENTITIES = (("add", 0), ("multiply", 1))


@LOWERINGS.on(ReduceWindowOp)
def _reduce_window(op: ReduceWindowOp, a: FrontEnd, *operands: Array) -> list[Array]:
    return _reduce(op, a, operands, op.body, op.window_dimensions, [Axis(*slide) for slide in op.slides()])


@custom_call("stablehlo.dynamic_reduce_window")
def _dynamic_reduce_window(op: CustomCallOp, a: FrontEnd, *operands: Array) -> list[Array]:
    """After the initial values come the window's sizes, its strides, both dilations and the padding."""
    body, count, rank = _reducer(op, a), 2 * len(op.results), operands[0].rank
    *vectors, padding = operands[count : count + 5]
    window, strides, bases, dilations = steps = [[size_at(vector, i) for i in range(rank)] for vector in vectors]
    is_positive = all_of(step > 0 for each in steps for step in each)
    require(op, a, is_positive, "needs positive window sizes, strides and dilations")
    lows, highs = ([size_at(padding, i, end) for i in range(rank)] for end in range(2))
    return _reduce(op, a, operands[:count], body, window, list(map(Axis, strides, lows, highs, bases, dilations)))


def _reducer(op: CustomCallOp, a: FrontEnd) -> Region:
    """The body of the function that the call names, once the call's types have been checked."""
    n, values = len(op.results), op.operands
    has_tensors = n > 0 and len(values) == 2 * n + 5 and all(TENSOR.accepts(v.type) for v in values + op.results)
    if has_tensors and len(op.called_computations) == 1:
        function, rank = a.walk.symbols.require(op, op.called_computations[0], FuncOp), rank_of(values[0])
        scalars = [scalar_tensor(element_of(result)) for result in op.results]
        due = [*[()] * n, *[(rank,)] * 4, (rank, 2)]
        convert = a.walk.types.convert  # the function may have been lowered already
        if (
            shapes_agree(*map(shape_of, values[:n]))
            and shapes_agree([None] * rank, *map(shape_of, op.results))
            and list(map(shape_of, values[n:])) == due
            and all(INTEGER_TENSOR.accepts(value.type) for value in values[2 * n :])
            and list(map(convert, function.type.inputs + function.type.results)) == list(map(convert, scalars * 3))
            and len(function.body.blocks) == 1
        ):
            return function.body
    hint = "it takes inputs, initial values, four vectors, the padding, and a reducer in 'called_computations'"
    raise op.error(f"does not match its target '{op.call_target_name}'", hint=hint)


def _reduce(
    op: Operation, a: FrontEnd, operands: Sequence[Array], body: Region, window: Sequence[Size], axes: Sequence[Axis]
) -> list[Array]:
    dtypes = list(map(element_of, op.results))
    inputs = require_one_shape(op, a, operands[: len(dtypes)], "C2")
    xs = [x.astype(dtype) for x, dtype in zip(inputs, dtypes, strict=True)]
    inits = [init.item().astype(dtype) for init, dtype in zip(operands[len(xs) :], dtypes, strict=True)]
    shape = result_shape(op, a, window_counts(op, a, axes, xs[0].shape, window))
    if 0 in shape:
        return [a.empty(shape, dtype) for dtype in dtypes]
    return _Reduction(a, body, xs, inits, window, axes, shape).results()


@dataclass
class _Reduction:
    a: FrontEnd
    body: Region
    xs: Sequence[Array]
    inits: Sequence[Scalar]
    window: Sequence[Size]
    axes: Sequence[Axis]
    shape: Sequence[Size]  # of the results

    def results(self, directions: Sequence[bool] = (False, True)) -> list[Array]:
        """JAX writes cumsum and similar scans as windows as long as the axis, which would take quadratic time."""
        moving = [i for i, size in enumerate(self.window) if size != 1]
        if len(moving) != 1 or not directions:
            return self._window_by_window()
        is_running = self._is_running_total(moving[0], reverse=directions[0])
        branches = (lambda: self.results(directions[1:]), lambda: self._running_total(moving[0], reverse=directions[0]))
        return branches[is_running]() if isinstance(is_running, bool) else self.a.cond(is_running, *branches[::-1])

    def _is_running_total(self, dimension: int, *, reverse: bool) -> Condition:
        """The order of combining is the implementation's choice. Up to `BLOCK` elements, XLA's is left to right."""
        sizes, reach = self.xs[0].shape, self.window[dimension] - 1
        due = [Axis()] * len(sizes)
        due[dimension] = Axis(high=reach) if reverse else Axis(low=reach)
        pairs = [*zip(sum(self.axes, ()), sum(due, ()), strict=True), *zip(sizes, self.shape, strict=True)]
        is_long = [reach >= BLOCK, sizes[dimension] > BLOCK, sizes[dimension] <= reach + 1]
        return all_of([*is_long, *(equal(*pair) for pair in pairs)])

    def _running_total(self, dimension: int, *, reverse: bool) -> list[Array]:
        combine = self.a.on_elements(self.body)
        totals = scan(self.a, combine, self.xs, dimension, reverse=reverse)
        return self.a.map_many(lambda *elements: combine(*self.inits, *elements), *totals)

    def _window_by_window(self) -> list[Array]:
        """The specification pads with the initial value and may use it any number of times. XLA uses it once."""
        a, axes, rank, sizes = self.a, self.axes, len(self.shape), self.xs[0].shape
        offsets = {i: rank + n for n, i in enumerate(i for i in range(rank) if self.window[i] != 1)}
        results = [a.full(self.shape, init) for init in self.inits]
        xs = [padded(a, x, init, axes) for x, init in zip(self.xs, self.inits, strict=True)]
        if 0 in sizes or 0 in xs[0].static_shape:
            return results
        is_affine = all(axis.is_affine for axis in axes)
        padded_dimensions = [i for i, axis in enumerate(axes) if (axis.low, axis.high, axis.base_dilation) != (0, 0, 1)]

        def is_element(i: int, position: Scalar) -> Scalar:
            offset, dilation = position - axes[i].low, axes[i].base_dilation
            return (offset >= 0) & (offset < span(sizes[i], dilation)) & (offset % dilation).eq(0)

        def step(*operands: Scalar) -> Any:
            loops, totals = a.indices(rank + len(offsets)), operands[-len(xs) :]
            position = [loop * axis.stride for loop, axis in zip(loops, axes, strict=False)]
            for i, loop in offsets.items():
                position[i] += loops[loop] * axes[i].window_dilation
            elements = operands[: len(xs)] if is_affine else [x[position] for x in xs]
            combined = a.on_elements(self.body)(*totals, *elements)
            counts = self._absorbs_init() or all_of(is_element(i, position[i]) for i in padded_dimensions)
            if isinstance(counts, bool):
                return combined
            return [where(counts, *pair) for pair in zip(combined, totals, strict=True)]

        ins: list[tuple[Array, Subscripts]] = []
        if is_affine:
            dims = {i: AffineDim(loop) for i, loop in offsets.items()}
            ins += [(x, [axis.subscript(AffineDim(i), dims.get(i)) for i, axis in enumerate(axes)]) for x in xs]
        if offsets:  # As in linalg's pooling ops, an operand that is never read gives the window's loops their sizes.
            ins.append((a.empty([self.window[i] for i in offsets], I8), list(offsets.values())))
        return a.generic(step, rank + len(offsets), ins, [(result, range(rank)) for result in results])

    def _absorbs_init(self) -> bool:
        """Whether combining the initial value in again changes nothing, so that padding needs no test."""
        block, init = self.body.entry, self.inits[0]
        op = block.first
        if not isinstance(op, elementwise.TableOp) or init.kind == "complex":
            return False
        if block.terminator.operands != op.results or set(op.operands) != set(block.args):
            return False
        return op.function in _IDEMPOTENT or (op.function, getattr(init.value.constant, "value", None)) in _IDENTITIES
