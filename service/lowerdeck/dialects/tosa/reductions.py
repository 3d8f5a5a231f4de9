"""Reductions along an axis, matrix products and Fourier transforms."""

from __future__ import annotations

from typing import ClassVar

from lowerdeck.dialects.tosa.base import (
    BLOCK_SIZE,
    NAN_MODE,
    NOT_RANK_0,
    ONE_NUMBER,
    TENSOR,
    Inferred,
    TensorOp,
    element_of,
    is_float,
    is_integer,
    of_rank,
    shape_of,
    sizes_of,
    tensor_of,
)
from lowerdeck.dialects.tosa.casts import BLOCK_DATA, BLOCK_SCALES, scales_shape
from lowerdeck.ir.fields import Attr, Operand, Result
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.syntax.kinds import BOOLEAN, I32_ATTR
from lowerdeck.syntax.op import define

_SIGNALS = tensor_of("a tensor of floats of rank 3", is_float, lambda shape: len(shape) == 3)


class Reduction(TensorOp):
    """The result keeps the axis, with a size of 1."""

    function: ClassVar[str]
    input = Operand(NOT_RANK_0)
    axis = Attr(I32_ATTR)
    output = Result(NOT_RANK_0)

    def verify_rules(self) -> None:
        self.check_axis(self.axis, self.input)
        self.check_same_elements(self.input, self.output)

    def infer(self) -> Inferred:
        shape = shape_of(self.input)
        return [shape and (*shape[: self.axis], 1, *shape[self.axis + 1 :])]


class ExtremeReduction(Reduction):
    nan_mode = Attr(NAN_MODE, default="PROPAGATE")


REDUCTIONS = [
    define(family, f"tosa.reduce_{name}", f"The {summary} along an axis.", function=function)
    for family, name, function, summary in (
        (Reduction, "all", "and", "conjunction"),
        (Reduction, "any", "or", "disjunction"),
        (Reduction, "sum", "add", "sum"),
        (Reduction, "product", "multiply", "product"),
        (ExtremeReduction, "max", "maximum", "greatest element"),
        (ExtremeReduction, "min", "minimum", "least element"),
    )
]


class ArgMaxOp(TensorOp, name="tosa.argmax"):
    """The position of the first greatest element along an axis."""

    input = Operand(NOT_RANK_0)
    axis = Attr(I32_ATTR)
    nan_mode = Attr(NAN_MODE, default="PROPAGATE")
    output = Result(tensor_of("a tensor of integers", is_integer))

    def verify_rules(self) -> None:
        self.check_axis(self.axis, self.input)

    def infer(self) -> Inferred:
        shape = shape_of(self.input)
        return [shape and (*shape[: self.axis], *shape[self.axis + 1 :])]


class MatMulOp(TensorOp, name="tosa.matmul"):
    """The product of [N, H, C] and [N, C, W], less their zero points."""

    a = Operand(of_rank(3))
    b = Operand(of_rank(3))
    a_zp = Operand(ONE_NUMBER)
    b_zp = Operand(ONE_NUMBER)
    output = Result(of_rank(3))

    def verify_rules(self) -> None:
        self.check_zero_point(self.a_zp, self.a)
        self.check_zero_point(self.b_zp, self.b)
        if len({is_float(element_of(value)) for value in (self.a, self.b, self.output)}) > 1:
            raise self.error("needs either floats or integers, not both", hint="add a tosa.cast")

    def verify_strictly(self, symbols: SymbolTables) -> None:
        super().verify_strictly(symbols)
        self.check_zero_points_strictly(self.a_zp, self.b_zp)

    def infer(self) -> Inferred:
        a, b = sizes_of(self.a, 3), sizes_of(self.b, 3)
        self.agreed("the contracted size", a[2], b[1])
        return [(self.agreed("the batch size", a[0], b[0]), a[1], b[2])]


class MatMulBlockScaledOp(TensorOp, name="tosa.matmul_t_block_scaled"):
    """The product of [N, H, C] and the transpose of [N or 1, W, C], each with a scale for every 32 elements."""

    a_data = Operand(BLOCK_DATA)
    a_scale = Operand(BLOCK_SCALES)
    b_data = Operand(BLOCK_DATA)
    b_scale = Operand(BLOCK_SCALES)
    block_size = Attr(BLOCK_SIZE)
    output = Result(_SIGNALS)

    def verify_rules(self) -> None:
        self.check_same_elements(self.a_data, self.b_data)
        for operand in self.operands:
            if len(sizes_of(operand, 3)) != 3:
                raise self.error(f"needs tensors of rank 3, not {operand.type}")

    def infer(self) -> Inferred:
        a, b = sizes_of(self.a_data, 3), sizes_of(self.b_data, 3)
        scales_shape(self, self.a_data, self.a_scale)
        scales_shape(self, self.b_data, self.b_scale)
        self.agreed("the contracted size", a[2], b[2])
        return [(a[0] if b[0] == 1 else self.agreed("the batch size", a[0], b[0]), a[1], b[1])]


class _Fourier(TensorOp):
    input_real = Operand(_SIGNALS)
    local_bound = Attr(BOOLEAN, default=False)
    output_real = Result(TENSOR)
    output_imag = Result(TENSOR)
    printed_as = ("output_real", "output_imag")

    def verify_rules(self) -> None:
        self.check_same_elements(*self.operands, *self.results)

    def verify_strictly(self, symbols: SymbolTables) -> None:
        super().verify_strictly(symbols)
        for size in sizes_of(self.input_real, 3)[1:]:
            if size is not None and size.bit_count() != 1:
                raise self.error(f"needs a height and a width that are powers of two, not {size}")


class FFT2dOp(_Fourier, name="tosa.fft2d"):
    """The discrete Fourier transform of each [H, W] matrix. The inverse is not normalised."""

    input_imag = Operand(_SIGNALS)
    inverse = Attr(BOOLEAN)

    def infer(self) -> Inferred:
        pairs = zip(sizes_of(self.input_real, 3), sizes_of(self.input_imag, 3), strict=True)
        return [tuple(self.agreed("their shape", *pair) for pair in pairs)] * 2


class RFFT2dOp(_Fourier, name="tosa.rfft2d"):
    """The first W / 2 + 1 columns of the discrete Fourier transform of each real [H, W] matrix."""

    def infer(self) -> Inferred:
        batch, height, width = sizes_of(self.input_real, 3)
        return [(batch, height, None if width is None else width // 2 + 1)] * 2
