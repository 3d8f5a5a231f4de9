"""select_and_scatter, which is the gradient of max pooling."""

from __future__ import annotations

from typing import Any

from lowerdeck.dialects.stablehlo.types import element_of
from lowerdeck.dialects.stablehlo.windows import SelectAndScatterOp
from lowerdeck.ir.types import I1
from lowerdeck.passes.conversion.arrays import Array, FrontEnd, Scalar, Size, where
from lowerdeck.passes.conversion.arrays.nests import for_each_position
from lowerdeck.passes.conversion.arrays.shapes import at_least, at_most, equal
from lowerdeck.passes.conversion.from_stablehlo.constraints import all_of, require
from lowerdeck.passes.conversion.from_stablehlo.table import LOWERINGS
from lowerdeck.passes.conversion.from_stablehlo.windows import Axis, window_counts


@LOWERINGS.on(SelectAndScatterOp)
def _select_and_scatter(op: SelectAndScatterOp, a: FrontEnd, x: Array, source: Array, init: Array) -> Array:
    """Padding is never selected, and a window that has nothing else scatters nothing."""
    keeps_first, scatter = a.on_elements(op.select), a.on_elements(op.scatter)
    shape, window, axes = x.shape, op.window_dimensions, [Axis(*slide) for slide in op.slides()]
    has_each_window = all_of(map(equal, window_counts(op, a, axes, shape, window), source.shape))
    require(op, a, has_each_window, "needs one element of 'source' for each window (constraint C2)")

    def clip(i: int, place: Size) -> tuple[Size, Size]:
        """The first position and the length of a window, without its padding."""
        start = place * axes[i].stride - axes[i].low
        if axes[i].low <= 0 and axes[i].high <= 0:
            return start, window[i]
        first = at_least(start, 0)
        return first, at_most(start + window[i], shape[i]) - first

    def one_window(place: list[Size], result: Array) -> Any:
        clipped = [clip(i, each) for i, each in enumerate(place)]
        firsts, lengths = [a.scalar(first) for first, _ in clipped], [length for _, length in clipped]

        def compete(offsets: list[Size], *best: Scalar) -> list[Scalar]:
            position = [first + offset for first, offset in zip(firsts, offsets, strict=True)]
            candidate = [x[position], *position]
            (stays,) = keeps_first(best[0], candidate[0])
            return [where(stays, *pair) for pair in zip(best, candidate, strict=True)]

        def select_and_add() -> Array:
            _, *position = for_each_position(a, lengths, compete, x[firsts], *firsts)
            return result.with_element(position, *scatter(result[position], source[place]))

        return a.cond(a.scalar(all_of(length > 0 for length in lengths), I1), select_and_add, lambda: result)

    initial = a.full(shape, init.item().astype(element_of(op.result)))
    return initial if 0 in shape else for_each_position(a, source.shape, one_window, initial)[0]
