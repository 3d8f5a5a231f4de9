"""tosa.resize. Positions are fractions with the scale's numerator as their denominator, so they are exact."""

from __future__ import annotations

from typing import NamedTuple

from lowerdeck.dialects.tosa.base import element_of, sizes_of
from lowerdeck.dialects.tosa.windows import ResizeOp
from lowerdeck.passes.conversion.arrays import Array, Lowerings, Scalar, Size, where
from lowerdeck.passes.conversion.from_tosa.front_end import Tosa
from lowerdeck.passes.conversion.from_tosa.reductions import working_type

LOWERINGS = Lowerings()


class _Axis(NamedTuple):
    size: Size
    numerator: Size
    denominator: Size
    offset: Size

    def locate(self, position: Scalar) -> tuple[Scalar, Scalar]:
        """The input pixel at or before an output pixel, and how far past that it lies."""
        source = position * self.denominator + self.offset
        remainder = source % self.numerator
        remainder = where(remainder < 0, remainder + self.numerator, remainder)
        return (source - remainder) / self.numerator, remainder

    def clamped(self, index: Scalar) -> Scalar:
        return index.call("minimum", self.size - 1).call("maximum", 0)

    def nearest(self, position: Scalar) -> Scalar:
        index, remainder = self.locate(position)
        return self.clamped(where(remainder * 2 >= self.numerator, index + 1, index))


@LOWERINGS.on(ResizeOp)
def _resize(op: ResizeOp, a: Tosa, x: Array, scale: list[Size], offset: list[Size], border: list[Size]) -> Array:
    """Integers are not divided by the weights' sum: the result has the two numerators as a scale."""
    dtype, shape = element_of(op.output), x.shape
    working = working_type(dtype)
    axes = [_Axis(shape[1 + i], scale[2 * i], scale[2 * i + 1], offset[i]) for i in range(2)]
    for i, axis in enumerate(axes):
        for number in (axis.size, axis.numerator, axis.denominator):
            a.check(op, number > 0, "needs a positive scale, and an input that is not empty")
        if (written := sizes_of(op.output, 4)[1 + i]) is not None and axis.size == 1:
            shape[1 + i] = written
        else:
            travel = (axis.size - 1) * axis.numerator - axis.offset + border[i]
            a.check(op, travel >= 0, "leaves no pixel between its offset and its border")
            shape[1 + i] = travel // axis.denominator + 1

    def neighbours(axis: _Axis, position: Scalar) -> list[tuple[Scalar, Scalar]]:
        """The two pixels that it lies between, each with its weight."""
        index, remainder = axis.locate(position)
        unit, past = a.scalar(axis.numerator).astype(working), remainder.astype(working)
        if past.kind == "float":
            unit, past = past.like(1.0), past / unit
        return [(axis.clamped(index), unit - past), (axis.clamped(index + 1), past)]

    def bilinear(n: Scalar, row: Scalar, column: Scalar, c: Scalar) -> Scalar:
        rows, columns = neighbours(axes[0], row), neighbours(axes[1], column)
        terms = [x[n, y, z, c].astype(working) * wy * wz for y, wy in rows for z, wz in columns]
        return sum(terms[1:], terms[0]).astype(dtype)

    def nearest(n: Scalar, row: Scalar, column: Scalar, c: Scalar) -> Scalar:
        return x[n, axes[0].nearest(row), axes[1].nearest(column), c].astype(dtype)

    return a.generate(shape, bilinear if op.mode == "BILINEAR" else nearest)
