"""reduce_window and select_and_scatter, and the geometry that they share with convolutions."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from lowerdeck.dialects.stablehlo import elementwise, windows
from lowerdeck.dialects.stablehlo.types import element_of
from lowerdeck.ir.affine import AffineDim, AffineExpr
from lowerdeck.ir.operation import Region
from lowerdeck.ir.types import I1, I8
from lowerdeck.passes.conversion.arrays import Array, FrontEnd, Scalar, Size, where
from lowerdeck.passes.conversion.arrays.loops import Elements, Subscripts
from lowerdeck.passes.conversion.arrays.nests import for_each_position
from lowerdeck.passes.conversion.arrays.scans import BLOCK, scan
from lowerdeck.passes.conversion.arrays.shapes import at_least, at_most
from lowerdeck.passes.conversion.from_stablehlo.known_sizes import refined
from lowerdeck.passes.conversion.from_stablehlo.table import LOWERINGS


class Axis(NamedTuple):
    """How a window moves along one dimension, whose padding may be known only at run time."""

    stride: int = 1
    low: Size = 0
    high: Size = 0
    base_dilation: int = 1
    window_dilation: int = 1

    def window_count(self, size: Size, window: Size) -> Size:
        room = self.low + _span(size, self.base_dilation) + self.high
        count = at_least(room - _span(window, self.window_dilation) + self.stride, 0) // self.stride
        # Not even an empty window fits where there is no room.
        return count if isinstance(window, int) and window else count * at_most(at_least(room, 0), 1)

    def subscript(self, place: AffineExpr, offset: AffineExpr) -> AffineExpr:
        """In the padded tensor."""
        return place * self.stride + offset * self.window_dilation


def _span(size: Size, dilation: int) -> Size:
    return size if dilation == 1 else at_least((size - 1) * dilation + 1, 0)


def padded(a: FrontEnd, x: Array, padding: Scalar, axes: Sequence[Axis]) -> Array:
    """Dilated first, and padded or cropped second. Cropping more than there is leaves nothing."""
    highs = [
        axis.high if _only_grows(axis) else at_least(axis.high, -(axis.low + _span(size, axis.base_dilation)))
        for axis, size in zip(axes, x.shape, strict=True)
    ]
    return a.pad(x, padding, [axis.low for axis in axes], highs, [axis.base_dilation - 1 for axis in axes])


def _only_grows(axis: Axis) -> bool:
    return isinstance(axis.low, int) and isinstance(axis.high, int) and axis.low + axis.high >= 0


@LOWERINGS.on(windows.ReduceWindowOp)
def _reduce_window(op: windows.ReduceWindowOp, a: FrontEnd, *operands: Array) -> list[Array]:
    dtypes, window, axes = list(map(element_of, op.outputs)), op.window_dimensions, [Axis(*s) for s in op.slides()]
    xs = [a.with_shape(x, operands[0].static_shape).astype(dtype) for x, dtype in zip(operands, dtypes, strict=False)]
    inits = [init.item().astype(dtype) for init, dtype in zip(operands[len(xs) :], dtypes, strict=True)]
    shape, combine = (
        refined(list(map(Axis.window_count, axes, xs[0].shape, window)), op.outputs[0]),
        a.on_elements(op.body),
    )
    if 0 in shape:
        return [a.empty(shape, dtype) for dtype in dtypes]
    if (running := _running_total(xs[0], window, axes)) is not None:
        totals = scan(a, combine, xs, running[0], reverse=running[1])
        return a.map_many(lambda *each: combine(*inits, *each), *totals)
    return _reduce_each_window(a, combine, xs, inits, window, axes, shape, _absorbs_init(op.body, inits))


def _running_total(x: Array, window: Sequence[int], axes: Sequence[Axis]) -> tuple[int, bool] | None:
    """The dimension, and whether it runs backwards, if each window has all elements up to or from its own.

    The order of combining is the implementation's choice. XLA goes from left to right up to a length of `BLOCK`.
    """
    moving = [i for i, (size, axis) in enumerate(zip(window, axes, strict=True)) if (size, axis) != (1, Axis())]
    if len(moving) != 1:
        return None
    (i,) = moving
    length, reach = x.static_shape[i], window[i] - 1
    if length is None or not BLOCK < length <= window[i] or axes[i] not in (Axis(low=reach), Axis(high=reach)):
        return None
    return i, axes[i].low == 0


def _absorbs_init(body: Region, inits: Sequence[Scalar]) -> bool:
    """Whether combining the initial value in again changes nothing."""
    block = body.entry
    first, end = block.first, block.terminator
    if not (isinstance(first, elementwise.TableOp) and end.operands == first.results):
        return False
    if set(first.operands) != set(block.args):
        return False
    constant = getattr(inits[0].value.constant, "value", None)
    return first.function in ("maximum", "minimum", "and", "or") or (first.function, constant) in _IDENTITIES


_IDENTITIES = (("add", 0), ("multiply", 1))


def _reduce_each_window(
    a: FrontEnd,
    combine: Elements,
    xs: Sequence[Array],
    inits: Sequence[Scalar],
    window: Sequence[int],
    axes: Sequence[Axis],
    shape: Sequence[Size],
    absorbs_init: bool,
) -> list[Array]:
    """The specification pads with the initial value and may use it any number of times. XLA uses it once."""
    rank, sizes = len(shape), xs[0].shape
    offsets = {i: rank + n for n, i in enumerate(i for i in range(rank) if window[i] > 1)}
    results = [a.full(shape, init) for init in inits]
    if 0 in sizes:
        return results

    def is_element(i: int, loops: Sequence[Scalar]) -> Scalar:
        stride, low, _, base_dilation, window_dilation = axes[i]
        position = loops[i] * stride + (loops[offsets[i]] * window_dilation if i in offsets else 0) - low
        return (position >= 0) & (position < _span(sizes[i], base_dilation)) & (position % base_dilation).eq(0)

    def step(*elements: Scalar) -> Any:
        totals = elements[-len(xs) :]
        combined: Any = combine(*totals, *elements[: len(xs)])
        gappy = [i for i, axis in enumerate(axes) if (axis.low, axis.high, axis.base_dilation) != (0, 0, 1)]
        if absorbs_init or not gappy:
            return combined
        loops = a.indices(rank + len(offsets))
        counts = functools.reduce(operator.and_, (is_element(i, loops) for i in gappy))
        return [where(counts, *pair) for pair in zip(combined, totals, strict=True)]

    subscripts = [
        axis.subscript(AffineDim(i), AffineDim(offsets[i])) if i in offsets else AffineDim(i) * axis.stride
        for i, axis in enumerate(axes)
    ]
    ins: list[tuple[Array, Subscripts]] = [
        (padded(a, x, init, axes), subscripts) for x, init in zip(xs, inits, strict=True)
    ]
    if 0 in ins[0][0].static_shape:
        return results
    if offsets:  # As for linalg's pooling ops, an operand that is never read gives the window's loops their sizes.
        ins.append((a.empty([window[i] for i in offsets], I8), list(offsets.values())))
    return a.generic(step, rank + len(offsets), ins, [(result, range(rank)) for result in results])


@LOWERINGS.on(windows.SelectAndScatterOp)
def _select_and_scatter(op: windows.SelectAndScatterOp, a: FrontEnd, x: Array, source: Array, init: Array) -> Array:
    """Padding is never selected, and a window that has nothing else scatters nothing."""
    keeps_first, scatter, shape = a.on_elements(op.select), a.on_elements(op.scatter), x.shape

    def one_window(place: list[Size], result: Array) -> Any:
        starts = [i * slide.stride - slide.low for i, slide in zip(place, op.slides(), strict=True)]
        firsts = [at_least(start, 0) for start in starts]
        ends = [
            at_most(start + size, limit) for start, size, limit in zip(starts, op.window_dimensions, shape, strict=True)
        ]
        lengths = [a.scalar(end - first) for first, end in zip(firsts, ends, strict=True)]

        def compete(offsets: list[Size], *best: Scalar) -> list[Scalar]:
            position = [a.scalar(first + offset) for first, offset in zip(firsts, offsets, strict=True)]
            candidate = [x[position], *position]
            (stays,) = keeps_first(best[0], candidate[0])
            return [where(stays, *pair) for pair in zip(best, candidate, strict=True)]

        def select_and_add() -> Array:
            loops = [1 if size == 1 else length for size, length in zip(op.window_dimensions, lengths, strict=True)]
            _, *position = for_each_position(a, loops, compete, x[firsts], *map(a.scalar, firsts))
            return result.with_element(position, *scatter(result[position], source[place]))

        has_elements = functools.reduce(operator.and_, (length > 0 for length in lengths), a.scalar(True, I1))
        return a.cond(has_elements, select_and_add, lambda: result)

    initial = a.full(shape, init.item().astype(element_of(op.result)))
    return initial if 0 in shape else for_each_position(a, source.shape, one_window, initial)[0]
