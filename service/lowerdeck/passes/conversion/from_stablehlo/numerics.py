"""Fourier transforms, Cholesky's factorization and triangular systems."""

from __future__ import annotations

from lowerdeck.dialects.stablehlo import numerics
from lowerdeck.dialects.stablehlo.types import real_type
from lowerdeck.ir.types import F32, bit_width
from lowerdeck.passes.conversion.arrays import Array, FrontEnd, Scalar, matrices, where
from lowerdeck.passes.conversion.arrays.fourier import fft
from lowerdeck.passes.conversion.arrays.shapes import product
from lowerdeck.passes.conversion.from_stablehlo.table import LOWERINGS


@LOWERINGS.on(numerics.FftOp)
def _fft(op: numerics.FftOp, a: FrontEnd, x: Array) -> Array:
    dimensions, length = range(x.rank - len(op.fft_length), x.rank), op.fft_length[-1]
    real, imag = x.call("real"), x.call("imag")
    if op.fft_type == "FFT":
        real, imag = fft(a, real, imag, dimensions)
        return real.call("complex", imag)
    if op.fft_type == "RFFT":
        half = [*x.shape[:-1], numerics.halved(length)]
        real, imag = (a.slice(part, [0] * x.rank, half) for part in fft(a, real, imag, dimensions[-1:]))
        real, imag = fft(a, real, imag, dimensions[:-1])
        return real.call("complex", imag)
    if op.fft_type == "IFFT":
        real, imag = (_normalized(a, part, dimensions) for part in fft(a, real, imag, dimensions, inverse=True))
        return real.call("complex", imag)
    real, imag = fft(a, real, imag, dimensions[:-1], inverse=True)

    def mirrored() -> list[Scalar]:
        *row, k = a.indices(x.rank)
        at = [*row, k.call("minimum", length - k)]
        return [real[at], where(2 * k > length, -imag[at], imag[at])]

    whole_real, whole_imag = a.compute([*x.shape[:-1], length], mirrored)
    return _normalized(a, fft(a, whole_real, whole_imag, dimensions[-1:], inverse=True)[0], dimensions)


def _normalized(a: FrontEnd, x: Array, dimensions: range) -> Array:
    return x / a.scalar(product([x.size(dimension) for dimension in dimensions]), x.dtype)


def _at_least_f32(x: Array) -> Array:
    return x.astype(F32) if bit_width(real_type(x.dtype)) < F32.width else x


@LOWERINGS.on(numerics.CholeskyOp)
def _cholesky(op: numerics.CholeskyOp, a: FrontEnd, x: Array) -> Array:
    factors, info = matrices.cholesky(a, _at_least_f32(x), lower=op.lower)
    shape, nan = x.shape, complex("nan+nanj") if real_type(x.dtype) is not x.dtype else float("nan")

    def element(*at: Scalar) -> Scalar:
        """As in XLA, a matrix that is not positive definite gives only NaNs, but a last pivot of 0 gives just one."""
        *batch, i, j = at
        failed_at, last = a.scalar(info[batch]), shape[-1] - 1
        is_semidefinite = failed_at.eq(shape[-1]) & factors[*batch, last, last].call("real").eq(0)
        is_lost = failed_at.ne(0) & (~is_semidefinite | (i.eq(last) & j.eq(last)))
        return where(is_lost, nan, where(i >= j if op.lower else i <= j, factors[at], 0)).astype(x.dtype)

    return a.generate(shape, element)


@LOWERINGS.on(numerics.TriangularSolveOp)
def _triangular_solve(op: numerics.TriangularSolveOp, a: FrontEnd, x: Array, b: Array) -> Array:
    flags = {"transpose": op.transpose_a != "NO_TRANSPOSE", "conjugate": op.transpose_a == "ADJOINT"}
    solution = matrices.solve_triangular(
        a, _at_least_f32(x), _at_least_f32(b), left=op.left_side, lower=op.lower, unit=op.unit_diagonal, **flags
    )
    return solution.astype(b.dtype)
