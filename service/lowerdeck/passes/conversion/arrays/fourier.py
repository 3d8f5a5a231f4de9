"""The discrete Fourier transform of any length, in n log n time and with code whose size does not depend on it.

A length with small prime factors takes Stockham's algorithm: a loop with one stage for each factor. Any other takes
Bluestein's, which is a convolution of a power-of-two length. Complex arrays are pairs of real and imaginary parts.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from lowerdeck.ir.interning import Type
from lowerdeck.ir.types import F32, F64, I64, INDEX, bit_width
from lowerdeck.passes.conversion.arrays.array import Array, Size
from lowerdeck.passes.conversion.arrays.builder import Arrays
from lowerdeck.passes.conversion.arrays.scalar import Scalar, where

Parts = Sequence[Array]

# A stage costs its radix for each element. Past this one, Bluestein's three longer transforms are cheaper.
_LARGEST_RADIX = 61


def fft(a: Arrays, real: Array, imag: Array, dimensions: Sequence[int], *, inverse: bool = False) -> list[Array]:
    """The real and imaginary parts of the transform along each of `dimensions`. The inverse is not divided by n."""
    dtype = real.dtype if bit_width(real.dtype) >= F32.width else F32
    x = [real.astype(dtype), a.with_shape(imag, real.static_shape).astype(dtype)]
    order = -1 if inverse else 1  # swapping the parts, before and after, conjugates the exponent
    if 0 not in real.static_shape:
        for dimension in dimensions:
            x = list(_along(a, x[::order], dimension))[::order]
    return [part.astype(real.dtype) for part in x]


def _along(a: Arrays, x: Parts, axis: int) -> Parts:
    n = x[0].size(axis)
    if isinstance(n, Scalar):
        return a.cond((n & (n - 1)).eq(0), lambda: _stockham(a, x, axis), lambda: _bluestein(a, x, axis))
    if n == 1:
        return x
    is_smooth = pow(math.factorial(_LARGEST_RADIX), n.bit_length(), n) == 0
    return _stockham(a, x, axis) if is_smooth else _bluestein(a, x, axis)


def _root(k: Scalar, n: Size, dtype: Type) -> list[Scalar]:
    """exp(-2 pi i k / n). Reducing k to an octant in integers makes it exact on the axes and accurate elsewhere."""
    quarters = (8 * k + n) // (2 * n)
    angle = (4 * k - quarters * n).astype(F64) * (math.pi / 2) / k.like(n).astype(F64)
    cos, sin = angle.call("cos"), angle.call("sin")
    is_odd, is_opposite = (quarters & 1).ne(0), (quarters & 2).ne(0)
    parts = where(is_odd, -sin, cos), where(is_odd, -cos, -sin)
    return [where(is_opposite, -part, part).astype(dtype) for part in parts]


def _times(a: Scalar, b: Scalar, c: Scalar, d: Scalar) -> list[Scalar]:
    """(a + ib)(c + id)."""
    return [a * c - b * d, a * d + b * c]


def _stockham(a: Arrays, x: Parts, axis: int) -> Parts:
    """Each stage merges `radix` transforms of length `done` into one, and leaves the elements in order."""
    shape, rank, dtype = x[0].shape, x[0].rank, x[0].dtype
    before, n, after = shape[:axis], shape[axis], shape[axis + 1 :]
    roots = a.compute([n], lambda: _root(a.indices(1)[0], n, dtype))
    groups = [*([i] for i in range(axis)), [axis, axis + 1, axis + 2], *([i + 2] for i in range(axis + 1, rank))]
    outer, (block, output, term, offset), inner = range(axis), range(axis, axis + 4), range(axis + 4, rank + 3)

    def stage(done: Scalar, *x: Array) -> list[Scalar | Array]:
        radix = _next_radix(a, n // done)
        blocks = n // (done * radix)

        def twiddle() -> list[Scalar]:
            output, term, offset = a.indices(3)
            return [part[term * (output * done + offset) * blocks % n] for part in roots]

        def accumulate(*elements: Scalar) -> list[Scalar]:
            return [total + each for total, each in zip(elements[4:], _times(*elements[:4]), strict=True)]

        terms = [a.expand(part, groups, [*before, radix, blocks, done, *after]) for part in x]
        twiddles = a.compute([radix, radix, done], twiddle)
        zeros = [a.full([*before, blocks, radix, done, *after], a.scalar(0.0, dtype)) for _ in x]
        ins: list[tuple[Array, Sequence[int]]] = [(part, [*outer, term, block, offset, *inner]) for part in terms]
        ins += [(part, [output, term, offset]) for part in twiddles]
        sums = a.generic(accumulate, rank + 3, ins, [(part, [*outer, block, output, offset, *inner]) for part in zeros])
        return [done * radix, *(a.collapse(part, groups) for part in sums)]

    return a.while_loop(lambda done, *_: done < n, stage, a.scalar(1), *x)[1:]


def _next_radix(a: Arrays, rest: Scalar) -> Scalar:
    """4 if that divides `rest`, and else its smallest prime factor."""
    first = where((rest % 4).eq(0), a.scalar(4), 2)
    radix: Scalar = a.while_loop(lambda radix: (rest % radix).ne(0), lambda radix: radix + 1, first)[0]
    return radix


def _bluestein(a: Arrays, x: Parts, axis: int) -> Parts:
    """Since 2jk = j^2 + k^2 - (k - j)^2, the transform is a convolution between two products with a chirp."""
    shape, rank, dtype = x[0].shape, x[0].rank, x[0].dtype
    n, zero = shape[axis], a.scalar(0.0, F64)
    m = _power_of_two_above(2 * n - 2)

    def times(x: Parts, row: Parts) -> Parts:
        ins = [*((part, range(rank)) for part in x), *((part, range(axis, axis + 1)) for part in row)]
        return a.compute(x[0].shape, _times, ins)

    def chirp_at() -> list[Scalar]:
        (k,) = a.indices(1)
        return _root(k * k % (2 * n), 2 * n, F64)

    def kernel_at() -> list[Scalar]:
        """The chirp's conjugate at the distance from 0 around the circle, with the inverse transform's 1/m."""
        (k,) = a.indices(1)
        real, imag = (part[k.call("minimum", m - k).call("minimum", n - 1)] for part in chirp)
        return [part / a.scalar(m).astype(F64) for part in (real, -imag)]

    chirp = a.compute([n], chirp_at)
    spectrum = _stockham(a, a.compute([m], kernel_at), 0)
    origin, high = [0] * rank, [m - n if i == axis else 0 for i in range(rank)]
    padded = [a.pad(part, zero, origin, high) for part in times([part.astype(F64) for part in x], chirp)]
    convolved = _stockham(a, times(_stockham(a, padded, axis), spectrum)[::-1], axis)[::-1]
    return [part.astype(dtype) for part in times([a.slice(part, origin, shape) for part in convolved], chirp)]


def _power_of_two_above(n: Size) -> Size:
    if isinstance(n, int):
        return 1 << n.bit_length()
    return (1 << (64 - n.astype(I64).call("count_leading_zeros"))).astype(INDEX)
