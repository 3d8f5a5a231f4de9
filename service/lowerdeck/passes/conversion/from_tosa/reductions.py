"""Reductions along an axis, argmax and Fourier transforms."""

from __future__ import annotations

import math

from lowerdeck.dialects.tosa import reductions as ops
from lowerdeck.dialects.tosa.base import element_of
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import F32, I1, FloatType
from lowerdeck.passes.conversion.arrays import Array, Lowerings, Scalar, where
from lowerdeck.passes.conversion.arrays.conversions import integer_range
from lowerdeck.passes.conversion.arrays.fourier import fft
from lowerdeck.passes.conversion.arrays.scalar import Number
from lowerdeck.passes.conversion.from_tosa.elementwise import function_for
from lowerdeck.passes.conversion.from_tosa.front_end import Tosa

LOWERINGS = Lowerings()


def working_type(dtype: Type) -> Type:
    """A narrow float is accumulated in f32, which also has the infinities that some of them lack."""
    return F32 if isinstance(dtype, FloatType) and dtype.width < F32.width else dtype


def identity(function: str, dtype: Type) -> Number:
    """The reduction's identity. If NaNs are ignored it is NaN, which is the result only if every element is NaN."""
    is_maximum = function.startswith("maximum")
    if not is_maximum and not function.startswith("minimum"):
        return {"and": -1, "multiply": 1}.get(function, 0)
    if isinstance(dtype, FloatType):
        return math.nan if function.endswith("_number") else -math.inf if is_maximum else math.inf
    return not is_maximum if dtype is I1 else integer_range(dtype)[not is_maximum]


@LOWERINGS.on(*ops.REDUCTIONS)
def _reduce(op: ops.Reduction, a: Tosa, x: Array) -> Array:
    if x.static_shape[op.axis] == 1:
        return x
    nan_mode = op.nan_mode if isinstance(op, ops.ExtremeReduction) else "PROPAGATE"
    function, dtype = function_for(op.function, x.dtype, nan_mode), working_type(x.dtype)
    init = a.scalar(identity(function, dtype), dtype)
    (total,) = a.reduce_many(lambda total, value: total.call(function, value.astype(dtype)), [x], [init], [op.axis])
    return a.with_unit_dimension(total.astype(x.dtype), op.axis)


@LOWERINGS.on(ops.ArgMaxOp)
def _argmax(op: ops.ArgMaxOp, a: Tosa, x: Array) -> Array:
    """If NaNs propagate, the first NaN wins. If they are ignored, a NaN wins only over other NaNs."""
    dtype, shape = working_type(x.dtype), x.shape
    kept = [dimension for dimension in range(x.rank) if dimension != op.axis]

    def step(value: Scalar, best: Scalar, position: Scalar) -> list[Scalar]:
        value = value.astype(dtype)
        wins = value > best
        if value.kind == "float":
            nan, number = (value, best) if op.nan_mode == "PROPAGATE" else (best, value)
            wins = wins | (nan.ne(nan) & number.eq(number))
        return [where(wins, value, best), where(wins, a.indices(x.rank)[op.axis].astype(position.dtype), position)]

    lowest = identity(function_for("maximum", dtype, op.nan_mode), dtype)
    inits = (a.scalar(lowest, dtype), a.scalar(0, element_of(op.output)))
    outs = [(a.full([shape[dimension] for dimension in kept], init), kept) for init in inits]
    return a.generic(step, x.rank, [(x, range(x.rank))], outs)[1]


@LOWERINGS.on(ops.FFT2dOp)
def _fft2d(op: ops.FFT2dOp, a: Tosa, real: Array, imag: Array) -> list[Array]:
    shape = [a.agreed(op, "their shape", *pair) for pair in zip(real.shape, imag.shape, strict=True)]
    return fft(a, a.fitted(real, shape), a.fitted(imag, shape), [2, 1], inverse=op.inverse)


@LOWERINGS.on(ops.RFFT2dOp)
def _rfft2d(op: Operation, a: Tosa, x: Array) -> list[Array]:
    (batch, height, width), signal = x.shape, x.astype(working_type(x.dtype))
    rows = fft(a, signal, a.full(x.shape, a.scalar(0.0, signal.dtype)), [2])
    a.check(op, width > 0, "needs at least one column")
    real, imag = (a.slice(part, [0, 0, 0], [batch, height, width // 2 + 1]) for part in rows)
    return [part.astype(x.dtype) for part in fft(a, real, imag, [1])]
