"""The QR factorization by Householder's reflectors, stored as LAPACK stores them.

Reflector k is I - tau[k] v v^H, where v is 1 in row k, column k of the matrix below that, and 0 above.
"""

from __future__ import annotations

from lowerdeck.ir.types import I32
from lowerdeck.passes.conversion.arrays.array import Array, Size
from lowerdeck.passes.conversion.arrays.builder import Arrays
from lowerdeck.passes.conversion.arrays.matrices import conjugated, identity, over_real, transposed
from lowerdeck.passes.conversion.arrays.procedures import Elements, Procedure
from lowerdeck.passes.conversion.arrays.scalar import Scalar, where
from lowerdeck.passes.conversion.arrays.shapes import at_most


def squared_modulus(x: Scalar) -> Scalar:
    parts = x.call("real"), x.call("imag")
    return parts[0] * parts[0] + parts[1] * parts[1] if x.kind == "complex" else x * x


def _column_norm(p: Procedure, x: Elements, start: Scalar, column: Scalar) -> Scalar:
    """The norm of a column from row `start` down. Elements are scaled, so that no square overflows or underflows."""
    zero, rows = p.arrays.scalar(0, x.array.dtype).call("real"), x.shape[0]
    scale, total = p.variable(zero), p.variable(zero)
    for i in p.range(start, rows):
        scale.now = scale.now.call("maximum", abs(x[i, column]))
    with p.when(scale.now.ne(0)):
        for i in p.range(start, rows):
            total.now += squared_modulus(over_real(x[i, column], scale.now))
    norm: Scalar = scale.now * total.now.call("sqrt")
    return norm


def _make_reflector(p: Procedure, x: Elements, k: Scalar) -> Scalar:
    """larfg: zeroes column k below the diagonal, where it leaves v, and gives tau. The diagonal becomes real."""
    alpha, below = x[k, k], _column_norm(p, x, k + 1, k)
    tau = p.variable(alpha.like(0))
    with p.when(below.ne(0) | alpha.call("imag").ne(0)):
        beta = -_column_norm(p, x, k, k).call("copysign", alpha.call("real"))
        tau.now = over_real(beta.astype(alpha.dtype) - alpha, beta)
        for i in p.range(k + 1, x.shape[0]):
            x[i, k] /= alpha - beta.astype(alpha.dtype)
        x[k, k] = beta
    result: Scalar = tau.now
    return result


def _reflect(p: Procedure, v: Elements, k: Scalar, tau: Scalar, x: Elements, start: Size, work: Elements) -> None:
    """Multiplies the columns of `x` from `start` on by reflector k of `v`."""
    rows, columns = x.shape
    with p.when(tau.ne(0)):
        for j in p.range(start, columns):
            work[j] = x[k, j]
        for i in p.range(k + 1, rows):
            factor = v[i, k].call("conjugate")
            for j in p.range(start, columns):
                work[j] += factor * x[i, j]
        for i in p.range(k, rows):
            factor = where(i.eq(k), tau, tau * v[i, k])
            for j in p.range(start, columns):
                x[i, j] -= factor * work[j]


def qr(a: Arrays, matrices: Array, pinned: Array | None = None) -> tuple[Array, Array, Array]:
    """geqrf: R with the reflectors below it, the order of the columns, counted from 1, and tau.

    With `pinned` it is geqp3: the columns at which that is not 0 come first, and then always the longest that is left.
    """
    *batch, m, n = matrices.shape
    steps, p = at_most(m, n), Procedure(a)
    results, taus, work = p.elements(matrices), p.zeros([*batch, steps], matrices.dtype), p.zeros([n], matrices.dtype)
    orders = p.elements(a.iota([*batch, n], len(batch), I32) + 1)
    for at in p.positions(batch):
        x, order, first_free = results.at(at), orders.at(at), p.variable(a.scalar(0))
        if pinned is not None:
            for j in p.range(0, n):
                with p.when(pinned[*at, j].ne(0)):
                    _swap_columns(p, x, order, first_free.now, j)
                    first_free.now += 1
        for k in p.range(0, steps):
            if pinned is not None:
                with p.when(k >= first_free.now):
                    _swap_columns(p, x, order, k, _longest_column(p, x, k))
            taus[*at, k] = tau = _make_reflector(p, x, k)
            _reflect(p, x, k, tau.call("conjugate"), x, k + 1, work)
    return results.array, orders.array, taus.array


def _longest_column(p: Procedure, x: Elements, k: Scalar) -> Scalar:
    column, longest = p.variable(k), p.variable(x[k, k].call("real").like(-1))
    for j in p.range(k, x.shape[1]):
        norm = _column_norm(p, x, k, j)
        column.now, longest.now = where(norm > longest.now, j, column.now), longest.now.call("maximum_number", norm)
    result: Scalar = column.now
    return result


def _swap_columns(p: Procedure, x: Elements, order: Elements, j: Scalar, k: Scalar) -> None:
    order[j], order[k] = order[k], order[j]
    for i in p.range(0, x.shape[0]):
        x[i, j], x[i, k] = x[i, k], x[i, j]


def multiply_by_q(a: Arrays, reflectors: Array, taus: Array, operand: Array, *, left: bool, adjoint: bool) -> Array:
    """ormqr and unmqr: the product with Q, or with its adjoint."""
    if not left:
        flipped = conjugated(transposed(operand))
        return conjugated(transposed(multiply_by_q(a, reflectors, taus, flipped, left=True, adjoint=not adjoint)))
    *batch, steps = taus.shape
    p = Procedure(a)
    v, results, work = p.elements(reflectors), p.elements(operand), p.zeros(operand.shape[-1:], operand.dtype)
    for at in p.positions(batch):
        for k in p.range(0, steps) if adjoint else p.downward(0, steps):
            tau = taus[*at, k].call("conjugate") if adjoint else taus[*at, k]
            _reflect(p, v.at(at), k, tau, results.at(at), 0, work)
    return results.array


def form_q(a: Arrays, reflectors: Array, taus: Array) -> Array:
    """orgqr and ungqr: as many columns of Q as `reflectors` has."""
    return multiply_by_q(a, reflectors, taus, identity(a, reflectors.shape, reflectors.dtype), left=True, adjoint=False)
