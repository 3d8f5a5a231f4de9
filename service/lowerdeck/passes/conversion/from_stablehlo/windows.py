"""The geometry of a window that slides over a padded and dilated tensor."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from lowerdeck.ir.affine import AffineExpr
from lowerdeck.ir.operation import Operation
from lowerdeck.passes.conversion.arrays import Array, FrontEnd, Scalar, Size
from lowerdeck.passes.conversion.arrays.shapes import at_least, at_most
from lowerdeck.passes.conversion.from_stablehlo.constraints import all_of, require

_MAX_AMOUNT = 2**31 - 1  # so that a position, which is a sum of their products, does not wrap


class Axis(NamedTuple):
    """An op's `Slide` along one dimension, of which any part may be known only at run time."""

    stride: Size = 1
    low: Size = 0
    high: Size = 0
    base_dilation: Size = 1
    window_dilation: Size = 1

    def window_count(self, size: Size, window: Size) -> Size:
        room = self.low + span(size, self.base_dilation) + self.high
        count = at_least(room - span(window, self.window_dilation) + self.stride, 0) // self.stride
        # Not even an empty window fits where there is no room.
        return count if isinstance(window, int) and window else count * at_most(at_least(room, 0), 1)

    @property
    def is_affine(self) -> bool:
        return isinstance(self.stride, int) and isinstance(self.window_dilation, int)

    def subscript(self, place: AffineExpr, offset: AffineExpr | None) -> AffineExpr:
        """In the padded tensor. A window of one element needs no offset."""
        assert isinstance(self.stride, int) and isinstance(self.window_dilation, int)
        return place * self.stride + (0 if offset is None else offset * self.window_dilation)


def window_counts(
    op: Operation, a: FrontEnd, axes: Sequence[Axis], shape: Sequence[Size], window: Sequence[Size]
) -> list[Size]:
    amounts = [*window, *itertools.chain(*axes)]
    are_small = all_of(bound for amount in amounts for bound in (amount >= -_MAX_AMOUNT, amount <= _MAX_AMOUNT))
    message = f"passes the fixed limit of {_MAX_AMOUNT} on window sizes, strides, dilations and padding"
    require(op, a, are_small, message)
    return list(map(Axis.window_count, axes, shape, window))


def span(size: Size, dilation: Size) -> Size:
    return size if dilation == 1 else at_least((size - 1) * dilation + 1, 0)


def padded(a: FrontEnd, x: Array, padding: Scalar, axes: Sequence[Axis]) -> Array:
    """Dilated first, and padded or cropped second. Cropping more than there is leaves nothing."""
    highs = [
        axis.high if _only_grows(axis) else at_least(axis.high, -(axis.low + span(size, axis.base_dilation)))
        for axis, size in zip(axes, x.shape, strict=True)
    ]
    return a.pad(x, padding, [axis.low for axis in axes], highs, [axis.base_dilation - 1 for axis in axes])


def _only_grows(axis: Axis) -> bool:
    return isinstance(axis.low, int) and isinstance(axis.high, int) and axis.low + axis.high >= 0
