"""Eigenvalues and singular values by Jacobi's plane rotations, in f64.

Vectors are determined only up to a sign or a phase, and that may differ from LAPACK's. `info` is 1 where the rotations
did not converge, which takes a matrix that is not finite.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import NamedTuple

from lowerdeck.ir.interning import Type
from lowerdeck.ir.types import F64, I1, I32, ComplexType
from lowerdeck.passes.conversion.arrays.array import Array, Size
from lowerdeck.passes.conversion.arrays.builder import Arrays
from lowerdeck.passes.conversion.arrays.matrices import conjugated, identity, over_real, transposed
from lowerdeck.passes.conversion.arrays.procedures import Elements, Procedure, Variable
from lowerdeck.passes.conversion.arrays.reflectors import multiply_by_q, qr, squared_modulus
from lowerdeck.passes.conversion.arrays.scalar import Scalar, where
from lowerdeck.passes.conversion.arrays.sorting import sort

_EPSILON = sys.float_info.epsilon
_SWEEPS = 60  # convergence is quadratic, and takes about ten


class _Rotation(NamedTuple):
    """Makes [[alpha, gamma], [conj(gamma), beta]] diagonal, with `shift` taken from alpha and added to beta."""

    cosine: Scalar
    sine: Scalar
    shift: Scalar

    @staticmethod
    def of(alpha: Scalar, beta: Scalar, gamma: Scalar) -> _Rotation:
        size = abs(gamma)
        theta = (beta / 2 - alpha / 2) / size
        tangent = (1 / (abs(theta) + (theta * theta + 1).call("sqrt"))).call("copysign", theta)
        cosine = (tangent * tangent + 1).call("rsqrt")
        sine = over_real(gamma, size) * (tangent * cosine).astype(gamma.dtype)
        return _Rotation(cosine.astype(gamma.dtype), sine, tangent * size)

    def apply(self, p: Procedure, x: Elements, i: Scalar, j: Scalar) -> None:
        """To rows i and j."""
        for k in p.range(0, x.shape[1]):
            u, v = x[i, k], x[j, k]
            x[i, k], x[j, k] = self.cosine * u - self.sine * v, self.sine.call("conjugate") * u + self.cosine * v


def _sweeps(p: Procedure, n: Size, has_rotated: Variable) -> Iterator[tuple[Scalar, Scalar]]:
    """Every pair of rows, over and over until a sweep leaves `has_rotated` false."""
    for _ in p.range(0, _SWEEPS):
        with p.when(has_rotated.now):
            has_rotated.now = p.arrays.scalar(False, I1)
            for i in p.range(0, n):
                for j in p.range(i + 1, n):
                    yield i, j


def _widened(dtype: Type) -> Type:
    return ComplexType(F64) if isinstance(dtype, ComplexType) else F64


def _sorted_with_rows(a: Arrays, keys: Array, comparison: str, *matrices: Array) -> list[Array]:
    last = keys.rank - 1
    keys, order = sort(a, [keys, a.iota(keys.shape, last, I32)], last, lambda x, y: x[0].call(comparison, y[0]))

    def reordered(x: Array) -> Array:
        return a.generate(x.shape, lambda *at: x[*at[:-2], order[at[:-1]], at[-1]])

    return [keys, *map(reordered, matrices)]


def eigh(a: Arrays, matrices: Array, *, lower: bool) -> tuple[Array, Array, Array]:
    """syevd and heevd: the eigenvectors as columns, the eigenvalues in ascending order, and `info`."""
    shape, dtype = matrices.shape, _widened(matrices.dtype)
    batch, n = shape[:-2], shape[-1]

    def hermitian(*at: Scalar) -> Scalar:
        *prefix, i, j = at
        return where(i >= j if lower else i <= j, matrices[at], matrices[*prefix, j, i].call("conjugate")).astype(dtype)

    p = Procedure(a)
    work, vectors, infos = (
        p.elements(a.generate(shape, hermitian)),
        p.elements(identity(a, shape, dtype)),
        p.zeros(batch, I32),
    )
    for at in p.positions(batch):
        x, has_rotated = work.at(at), p.variable(a.scalar(True, I1))
        for i, j in _sweeps(p, n, has_rotated):
            alpha, beta, gamma = x[i, i].call("real"), x[j, j].call("real"), x[i, j]
            with p.when(~(abs(gamma) <= _EPSILON * abs(alpha).call("sqrt") * abs(beta).call("sqrt"))):
                has_rotated.now, rotation = a.scalar(True, I1), _Rotation.of(alpha, beta, gamma)
                rotation.apply(p, x, i, j)
                rotation.apply(p, vectors.at(at), i, j)
                x[i, i], x[j, j], x[i, j], x[j, i] = alpha - rotation.shift, beta + rotation.shift, 0, 0
                for k in p.range(0, n):
                    x[k, i], x[k, j] = x[i, k].call("conjugate"), x[j, k].call("conjugate")
        infos[at] = has_rotated.now
    diagonal = a.generate(shape[:-1], lambda *at: work[*at, at[-1]].call("real"))
    values, rows = _sorted_with_rows(a, diagonal, "lt", vectors.array)
    return conjugated(transposed(rows)), values, infos.array


def svd(a: Arrays, matrices: Array, *, is_full: bool) -> list[Array]:
    """gesdd: the singular values in descending order, U, V^H and `info`."""
    *_, m, n = matrices.shape
    x = matrices.astype(_widened(matrices.dtype))

    def of_tall() -> list[Array]:
        return _svd_of_rows(a, conjugated(transposed(x)), is_full)

    def of_wide() -> list[Array]:
        values, v, uh, info = _svd_of_rows(a, x, is_full)
        return [values, conjugated(transposed(uh)), conjugated(transposed(v)), info]

    is_tall = m >= n
    if isinstance(is_tall, bool):
        return of_tall() if is_tall else of_wide()

    def loosened(results: list[Array]) -> list[Array]:
        return [a.with_shape(each, (None,) * each.rank) for each in results]

    return a.cond(is_tall, lambda: loosened(of_tall()), lambda: loosened(of_wide()))


def _svd_of_rows(a: Arrays, rows: Array, is_full: bool) -> list[Array]:
    """The SVD of the adjoint of `rows`, which is no taller than wide. Rotates the rows until they are orthogonal."""
    *batch, n, m = rows.shape
    rank, dtype, zero = rows.rank, rows.dtype, a.scalar(0, F64)
    largest = a.reduce("maximum", abs(rows), 0, [rank - 2, rank - 1])
    scale = a.where(largest > 0, largest, 1)
    p = Procedure(a)
    work = p.elements(a.map(over_real, rows, a.broadcast(scale, rows.shape, range(rank - 2))))
    vectors, infos = p.elements(identity(a, [*batch, n, n], dtype)), p.zeros(batch, I32)
    tolerance = _EPSILON * (a.scalar(m).astype(F64) + 4).call("sqrt")
    for at in p.positions(batch):
        x, has_rotated = work.at(at), p.variable(a.scalar(True, I1))
        for i, j in _sweeps(p, n, has_rotated):
            alpha, beta, gamma = p.variable(zero), p.variable(zero), p.variable(a.scalar(0, dtype))
            for k in p.range(0, m):
                alpha.now += squared_modulus(x[i, k])
                beta.now += squared_modulus(x[j, k])
                gamma.now += x[i, k] * x[j, k].call("conjugate")
            is_negligible = alpha.now.call("minimum", beta.now) < _EPSILON**4  # what is left of a dependent row
            with p.when(~(is_negligible | (abs(gamma.now) <= tolerance * (alpha.now * beta.now).call("sqrt")))):
                has_rotated.now, rotation = a.scalar(True, I1), _Rotation.of(alpha.now, beta.now, gamma.now)
                rotation.apply(p, x, i, j)
                rotation.apply(p, vectors.at(at), i, j)
        infos[at] = has_rotated.now
    norms = a.reduce("add", a.map(squared_modulus, work.array), 0, [rank - 1]).call("sqrt")
    norms, orthogonal, vh = _sorted_with_rows(a, norms, "gt", work.array, vectors.array)
    # QR normalizes the vectors, and completes them where the rank falls short. R is diagonal, and may flip their signs.
    factors, _, taus = qr(a, conjugated(transposed(orthogonal)))

    def sign(*at: Scalar) -> Scalar:
        *prefix, i, j = at
        (is_flipped,) = a.cond(j < n, lambda: factors[*prefix, j, j].call("real") < 0, lambda: a.scalar(False, I1))
        return where(i.eq(j), where(is_flipped, a.scalar(-1, F64), 1), 0).astype(dtype)

    u = multiply_by_q(a, factors, taus, a.generate([*batch, m, m if is_full else n], sign), left=True, adjoint=False)
    return [norms * a.broadcast(scale, norms.shape, range(rank - 2)), u, vh, infos.array]
