"""Factorizations and triangular systems, on batches of matrices, in place and with LAPACK's conventions.

Each inner loop runs along a row. An `info` is 0, or the position, counted from 1, of the step that failed.
"""

from __future__ import annotations

from lowerdeck.ir.interning import Type
from lowerdeck.ir.types import I32, ComplexType
from lowerdeck.passes.conversion.arrays.array import Array, Size
from lowerdeck.passes.conversion.arrays.builder import Arrays
from lowerdeck.passes.conversion.arrays.procedures import Elements, Procedure
from lowerdeck.passes.conversion.arrays.scalar import Scalar, where
from lowerdeck.passes.conversion.arrays.shapes import at_most


def transposed(x: Array) -> Array:
    return x.arrays.transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def conjugated(x: Array) -> Array:
    return x.call("conjugate") if isinstance(x.dtype, ComplexType) else x


def identity(a: Arrays, shape: list[Size], dtype: Type) -> Array:
    return a.generate(shape, lambda *at: at[-2].eq(at[-1]).astype(dtype))


def over_real(x: Scalar, divisor: Scalar) -> Scalar:
    if x.kind != "complex":
        return x / divisor
    return (x.call("real") / divisor).call("complex", x.call("imag") / divisor)


def taxicab(x: Scalar) -> Scalar:
    """The size by which LAPACK chooses pivots."""
    return abs(x.call("real")) + abs(x.call("imag")) if x.kind == "complex" else abs(x)


def _subtract_row(p: Procedure, x: Elements, i: Scalar, factor: Scalar, k: Scalar, start: Size, stop: Size) -> None:
    for j in p.range(start, stop):
        x[i, j] -= factor * x[k, j]


def cholesky(a: Arrays, matrices: Array, *, lower: bool) -> tuple[Array, Array]:
    """potrf: the factor and `info`. It neither reads nor changes the other triangle."""
    if lower:
        factors, info = cholesky(a, transposed(matrices), lower=False)
        return transposed(factors), info
    *batch, _, n = matrices.shape
    p = Procedure(a)
    results, infos = p.elements(matrices), p.zeros(batch, I32)
    for at in p.positions(batch):
        u = results.at(at)
        for k in p.range(0, n):
            square = u[k, k].call("real")
            infos[at] = where(infos[at].eq(0) & ~(square > 0), (k + 1).astype(I32), infos[at])
            with p.when(infos[at].eq(0)):
                u[k, k] = root = square.call("sqrt")
                for j in p.range(k + 1, n):
                    u[k, j] = over_real(u[k, j], root)
                for i in p.range(k + 1, n):
                    _subtract_row(p, u, i, u[k, i].call("conjugate"), k, i, n)
    return results.array, infos.array


def solve_triangular(
    a: Arrays, matrices: Array, rhs: Array, *, left: bool, lower: bool, unit: bool, transpose: bool, conjugate: bool
) -> Array:
    """trsm: X such that op(A) X = B, or X op(A) = B. It reads one triangle of A, and not its diagonal if `unit`."""
    if not left:
        flags = {"lower": lower, "unit": unit, "transpose": not transpose, "conjugate": conjugate}
        return transposed(solve_triangular(a, matrices, transposed(rhs), left=True, **flags))
    *batch, n, columns = rhs.shape
    p = Procedure(a)
    results, is_forward = p.elements(rhs), lower != transpose

    def coefficient(at: tuple[Scalar, ...], i: Scalar, k: Scalar) -> Scalar:
        element = matrices[(*at, k, i) if transpose else (*at, i, k)]
        return element.call("conjugate") if conjugate else element

    for at in p.positions(batch):
        x = results.at(at)
        for i in p.range(0, n) if is_forward else p.downward(0, n):
            for k in p.range(0, i) if is_forward else p.downward(i + 1, n):
                _subtract_row(p, x, i, coefficient(at, i, k), k, 0, columns)
            if not unit:
                diagonal = coefficient(at, i, i)
                for j in p.range(0, columns):
                    x[i, j] /= diagonal
    return results.array


def lu(a: Arrays, matrices: Array) -> tuple[Array, Array, Array]:
    """getrf: L and U in one matrix, the row that each step swapped with, counted from 1, and `info`."""
    *batch, m, n = matrices.shape
    steps, p = at_most(m, n), Procedure(a)
    results, pivots, infos = p.elements(matrices), p.zeros([*batch, steps], I32), p.zeros(batch, I32)
    for at in p.positions(batch):
        x = results.at(at)
        for k in p.range(0, steps):
            row, largest = p.variable(k), p.variable(taxicab(x[k, k]))
            for i in p.range(k + 1, m):
                size = taxicab(x[i, k])
                row.now, largest.now = (
                    where(size > largest.now, i, row.now),
                    where(size > largest.now, size, largest.now),
                )
            pivots[*at, k] = row.now + 1
            for j in p.range(0, n):
                x[k, j], x[row.now, j] = x[row.now, j], x[k, j]
            pivot, is_singular = x[k, k], largest.now.eq(0)
            infos[at] = where(infos[at].eq(0) & is_singular, (k + 1).astype(I32), infos[at])
            for i in p.range(k + 1, m):
                x[i, k] = factor = where(is_singular, x[i, k], x[i, k] / pivot)
                _subtract_row(p, x, i, factor, k, k + 1, n)
    return results.array, pivots.array, infos.array


def solve_tridiagonal(a: Arrays, below: Array, diagonal: Array, above: Array, rhs: Array) -> list[Array]:
    """gtsv, with partial pivoting: U's three diagonals, X and `info`. `below` starts with an unused element."""
    *batch, n, columns = rhs.shape
    p = Procedure(a)
    results, infos = [p.elements(each) for each in (below, diagonal, above, rhs)], p.zeros(batch, I32)
    for at in p.positions(batch):
        far, d, near, x = (each.at(at) for each in results)  # far[k + 1] ends as U[k, k + 2]
        for k in p.range(0, n - 1):
            swaps = taxicab(d[k]) < taxicab(far[k + 1])
            rows = (d[k], near[k], d[k].like(0)), (far[k + 1], d[k + 1], where(k + 2 < n, near[k + 1], 0))
            top, bottom = ([where(swaps, v, u) for u, v in zip(*pair, strict=True)] for pair in (rows, rows[::-1]))
            factor = where(top[0].eq(0), 0, bottom[0] / top[0])
            d[k], near[k], far[k + 1] = top
            d[k + 1], near[k + 1] = bottom[1] - factor * top[1], bottom[2] - factor * top[2]
            for j in p.range(0, columns):
                kept, other = where(swaps, x[k + 1, j], x[k, j]), where(swaps, x[k, j], x[k + 1, j])
                x[k, j], x[k + 1, j] = kept, other - factor * kept
        for k in p.downward(0, n):
            infos[at] = where(d[k].eq(0), (k + 1).astype(I32), infos[at])
            with p.when(k + 1 < n):
                _subtract_row(p, x, k, near[k], k + 1, 0, columns)
            with p.when(k + 2 < n):
                _subtract_row(p, x, k, far[k + 1], k + 2, 0, columns)
            for j in p.range(0, columns):
                x[k, j] /= d[k]
    return [each.array for each in (*results, infos)]
