"""Fourier transforms, and linear algebra on batches of matrices."""

from __future__ import annotations

from lowerdeck.dialects.stablehlo.base import HloOp
from lowerdeck.dialects.stablehlo.syntax import FUNCTIONAL, INTEGER_LIST, SAME_TYPE
from lowerdeck.dialects.stablehlo.types import (
    INEXACT_TENSOR,
    element_of,
    rank_of,
    real_type,
    shape_of,
    shapes_agree,
    sizes_agree,
    spell_shape,
)
from lowerdeck.ir.fields import Attr, Operand, Result
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import F32, F64, ComplexType
from lowerdeck.syntax.kinds import BOOLEAN, Enum


class FftOp(HloOp, name="stablehlo.fft"):
    """The discrete Fourier transform, or its inverse, along the last one to three dimensions."""

    operand = Operand(INEXACT_TENSOR)
    fft_type = Attr(Enum("stablehlo.fft_type", ("FFT", "IFFT", "RFFT", "IRFFT"), False))
    fft_length = Attr(INTEGER_LIST)
    result = Result(INEXACT_TENSOR)
    format = f"$operand , type = $fft_type , length = $fft_length {FUNCTIONAL}"

    def verify(self) -> None:
        lengths, part = self.fft_length, real_type(element_of(self.operand))
        self.require(1 <= len(lengths) <= 3, "C3", f"transforms 1 to 3 dimensions, not {len(lengths)}")
        self.require(
            len(lengths) <= rank_of(self.operand), "C1", f"has more lengths than {self.operand.type} has sizes"
        )
        self.require(part in (F32, F64), "C2", f"transforms f32 and f64, not {part}")
        self.require_element("C2", self.operand, part if self.fft_type == "RFFT" else ComplexType(part), "the operand")
        self.require_element("C2", self.result, part if self.fft_type == "IRFFT" else ComplexType(part))
        if self.fft_type == "RFFT":
            self._verify_halved(self.operand, self.result, "the result")
        elif self.fft_type == "IRFFT":
            self._verify_halved(self.result, self.operand, "the operand")
        else:
            self.require_same_shape("C5", self.operand, self.result)

    def _verify_halved(self, real: Value, half: Value, name: str) -> None:
        shape, lengths = shape_of(real), self.fft_length
        if min(lengths) < 0 or not shapes_agree(shape[-len(lengths) :], lengths):
            raise self.broken("C4", f"needs {real.type} to end in the sizes {spell_shape(lengths)}")
        self.require_shape("C5", half, (*shape[: -len(lengths)], *lengths[:-1], halved(lengths[-1])), name)


def halved(length: int) -> int:
    """How many frequencies determine a real signal."""
    return length // 2 + 1 if length else 0


class CholeskyOp(HloOp, name="stablehlo.cholesky"):
    """The triangular factor of each positive-definite matrix."""

    a = Operand(INEXACT_TENSOR)
    lower = Attr(BOOLEAN, default=False)
    result = Result(INEXACT_TENSOR)
    format = ("$a (? , lower = $lower ?) attr-dict :", SAME_TYPE)

    def verify(self) -> None:
        self.require_same_type("C1", self.a, self.result)
        self.require(rank_of(self.a) >= 2, "C2", f"needs a matrix or a batch of them, not {self.a.type}")
        self.require(sizes_agree(*shape_of(self.a)[-2:]), "C3", f"needs square matrices, not {self.a.type}")


class TriangularSolveOp(HloOp, name="stablehlo.triangular_solve"):
    """Solves op(a) x = b, or x op(a) = b, where each matrix of `a` is triangular."""

    a = Operand(INEXACT_TENSOR)
    b = Operand(INEXACT_TENSOR)
    left_side = Attr(BOOLEAN)
    lower = Attr(BOOLEAN)
    unit_diagonal = Attr(BOOLEAN)
    transpose_a = Attr(Enum("stablehlo.transpose", ("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"), False))
    result = Result(INEXACT_TENSOR)

    def verify(self) -> None:
        a, b = shape_of(self.a), shape_of(self.b)
        self.require_same_element("C1", self.a, self.b)
        self.require(2 <= len(a) == len(b), "C2", f"needs one rank of at least 2, but has {len(a)} and {len(b)}")
        self.require(sizes_agree(*a[-2:]), "C3", f"needs square matrices in 'a', not {self.a.type}")
        order = b[-2 if self.left_side else -1]
        self.require_shape("C3", self.a, (*b[:-2], order, order), "'a'")
        self.require_same_type("C4", self.b, self.result)
