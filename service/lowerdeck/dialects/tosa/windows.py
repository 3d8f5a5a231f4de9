"""Convolutions, pools and resize. Images are laid out as [N, H, W, C]."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

from lowerdeck.dialects.tosa.base import (
    NAN_MODE,
    ONE_NUMBER,
    RESIZE_MODE,
    Inferred,
    TensorOp,
    element_of,
    is_float,
    of_rank,
    shape_of_rank,
    sizes_of,
)
from lowerdeck.dialects.tosa.shapes import known_sizes
from lowerdeck.ir.fields import Attr, Operand, Result
from lowerdeck.ir.interning import Type
from lowerdeck.ir.layouts import Extent
from lowerdeck.ir.operation import Value
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import F16, F32, I32, IntegerType, Shape
from lowerdeck.syntax.kinds import BOOLEAN, I64_ARRAY, TYPE

_ACCUMULATORS = (I32, IntegerType(48), F16, F32)


class Axis(NamedTuple):
    """How a window slides along one dimension."""

    before: int
    after: int
    stride: int
    dilation: int


class Windowed(TensorOp):
    spatial_rank: ClassVar[int] = 2
    input = Operand(of_rank(4))
    stride = Attr(I64_ARRAY)
    output = Result(of_rank(4))

    def check_numbers(self, what: str, numbers: tuple[int, ...], per_axis: int, least: int | None) -> None:
        self.check_length(what, numbers, per_axis * self.spatial_rank)
        if least is not None and min(numbers) < least:
            raise self.error(f"needs each number of '{what}' to be at least {least}, but has {list(numbers)}")

    def check_accumulator(self, accumulator: Type, *values: Value) -> None:
        if accumulator not in _ACCUMULATORS:
            raise self.error(f"needs an acc_type of i32, i48, f16 or f32, not {accumulator}")
        for element in map(element_of, values):
            if is_float(element) != is_float(accumulator):
                raise self.error(f"cannot accumulate {element} in {accumulator}")


class Sliding(Windowed):
    pad = Attr(I64_ARRAY)

    @property
    def dilations(self) -> tuple[int, ...]:
        return (1,) * self.spatial_rank

    @property
    @abstractmethod
    def window(self) -> Shape: ...

    @property
    def axes(self) -> list[Axis]:
        return list(map(Axis, self.pad[::2], self.pad[1::2], self.stride, self.dilations))

    def verify_rules(self) -> None:
        self.check_numbers("pad", self.pad, 2, 0)
        self.check_numbers("stride", self.stride, 1, 1)

    def _travels(self) -> Iterator[tuple[Extent, int]]:
        """How far the window can move along each axis, and its stride."""
        sizes = sizes_of(self.input, self.spatial_rank + 2)[1:-1]
        for size, window, axis in zip(sizes, self.window, self.axes, strict=True):
            if size is None or window is None:
                yield None, axis.stride
                continue
            padded, reach = axis.before + size + axis.after, (window - 1) * axis.dilation + 1
            if padded < reach:
                raise self.error(f"has a window of {reach}, but the padded input has only {padded}")
            yield padded - reach, axis.stride

    def positions(self) -> Shape:
        return tuple(None if travel is None else travel // stride + 1 for travel, stride in self._travels())

    def verify_strictly(self, symbols: SymbolTables) -> None:
        super().verify_strictly(symbols)
        for travel, stride in self._travels():
            if travel and travel % stride:
                message = f"needs the stride {stride} to divide {travel}, the padded input less the window"
                raise self.error(message, hint="pad less, or slice off what no window reaches")


class Pool(Sliding):
    kernel = Attr(I64_ARRAY)

    @property
    def window(self) -> Shape:
        return self.kernel

    def verify_rules(self) -> None:
        super().verify_rules()
        self.check_numbers("kernel", self.kernel, 1, 1)
        self.check_same_elements(self.input, self.output)
        if any(amount >= self.kernel[position // 2] for position, amount in enumerate(self.pad)):
            raise self.error(f"needs 'pad' {list(self.pad)} to be less than 'kernel' {list(self.kernel)}")

    def infer(self) -> Inferred:
        batch, *_, channels = sizes_of(self.input, 4)
        return [(batch, *self.positions(), channels)]


class MaxPool2dOp(Pool, name="tosa.max_pool2d"):
    """The greatest element of each window."""

    nan_mode = Attr(NAN_MODE, default="PROPAGATE")


class AvgPool2dOp(Pool, name="tosa.avg_pool2d"):
    """The mean of each window. Padding does not count."""

    input_zp = Operand(ONE_NUMBER)
    output_zp = Operand(ONE_NUMBER)
    acc_type = Attr(TYPE)

    def verify_rules(self) -> None:
        super().verify_rules()
        self.check_accumulator(self.acc_type, self.input)
        self.check_zero_point(self.input_zp, self.input)
        self.check_zero_point(self.output_zp, self.output)

    def verify_strictly(self, symbols: SymbolTables) -> None:
        super().verify_strictly(symbols)
        self.check_zero_points_strictly(self.input_zp, self.output_zp)


class Weighted(Windowed):
    weight = Operand(of_rank(4))
    bias = Operand(of_rank(1))
    input_zp = Operand(ONE_NUMBER)
    weight_zp = Operand(ONE_NUMBER)
    acc_type = Attr(TYPE)
    local_bound = Attr(BOOLEAN, default=False)

    def verify_weights(self) -> None:
        self.check_accumulator(self.acc_type, self.input, self.weight, self.bias, self.output)
        self.check_zero_point(self.input_zp, self.input)
        self.check_zero_point(self.weight_zp, self.weight)

    def verify_strictly(self, symbols: SymbolTables) -> None:
        super().verify_strictly(symbols)
        self.check_zero_points_strictly(self.input_zp, self.weight_zp)

    def biased(self, channels: Extent) -> Extent:
        """The number of output channels. One bias may serve for all."""
        (biases,) = sizes_of(self.bias, 1)
        return channels if biases == 1 else self.agreed("the number of output channels", channels, biases)

    def channels(self) -> Extent:
        """The output's channels, for weights laid out as [output channels, ..., input channels]."""
        image, weight = (sizes_of(value, self.spatial_rank + 2) for value in (self.input, self.weight))
        self.agreed("the number of input channels", image[-1], weight[-1])
        return self.biased(weight[0])


class Convolution(Weighted, Sliding):
    dilation = Attr(I64_ARRAY)

    @property
    def dilations(self) -> tuple[int, ...]:
        return self.dilation

    @property
    def window(self) -> Shape:
        return sizes_of(self.weight, self.spatial_rank + 2)[1:-1]

    def verify_rules(self) -> None:
        super().verify_rules()
        self.check_numbers("dilation", self.dilation, 1, 1)
        self.verify_weights()

    def infer(self) -> Inferred:
        return [(sizes_of(self.input, 1)[0], *self.positions(), self.channels())]


class Conv2dOp(Convolution, name="tosa.conv2d"):
    """Convolves [N, H, W, IC] with weights [OC, KH, KW, IC], and adds a bias."""


class Conv3dOp(Convolution, name="tosa.conv3d"):
    """Convolves [N, D, H, W, IC] with weights [OC, KD, KH, KW, IC], and adds a bias."""

    spatial_rank = 3
    input = Operand(of_rank(5))
    weight = Operand(of_rank(5))
    output = Result(of_rank(5))


class DepthwiseConv2dOp(Convolution, name="tosa.depthwise_conv2d"):
    """Convolves each channel of [N, H, W, C] with its M filters of [KH, KW, C, M], and adds a bias."""

    @property
    def window(self) -> Shape:
        return sizes_of(self.weight, 4)[:2]

    def channels(self) -> Extent:
        *_, channels, filters = sizes_of(self.weight, 4)
        channels = self.agreed("the number of input channels", sizes_of(self.input, 4)[3], channels)
        return self.biased(None if channels is None or filters is None else channels * filters)


class TransposeConv2dOp(Weighted, name="tosa.transpose_conv2d"):
    """Adds weights [OC, KH, KW, IC], times each pixel of [N, H, W, IC], into a window of the output."""

    out_pad = Attr(I64_ARRAY)

    def verify_rules(self) -> None:
        self.check_numbers("stride", self.stride, 1, 1)
        self.check_numbers("out_pad", self.out_pad, 2, None)
        self.verify_weights()

    def infer(self) -> Inferred:
        image, weight = sizes_of(self.input, 4), sizes_of(self.weight, 4)
        sizes: list[Extent] = []
        for axis, (size, window) in enumerate(zip(image[1:3], weight[1:3], strict=True)):
            padding = self.out_pad[2 * axis : 2 * axis + 2]
            if window is not None and min(padding) <= -window:
                raise self.error(f"needs 'out_pad' {list(padding)} to crop less than the kernel's {window}")
            total = None if size is None or window is None else (size - 1) * self.stride[axis] + window + sum(padding)
            if total is not None and total < 0:
                raise self.error(f"crops more than it computes with 'out_pad' {list(padding)}")
            sizes.append(total)
        return [(image[0], *sizes, self.channels())]


class ResizeOp(TensorOp, name="tosa.resize"):
    """Scales an image by a fraction, with the nearest pixel or bilinear interpolation."""

    input = Operand(of_rank(4))
    scale = Operand(shape_of_rank(4))
    offset = Operand(shape_of_rank(2))
    border = Operand(shape_of_rank(2))
    mode = Attr(RESIZE_MODE)
    output = Result(of_rank(4))

    def verify_rules(self) -> None:
        if is_float(element_of(self.input)) != is_float(element_of(self.output)):
            raise self.error("needs either floats or integers, not both", hint="add a tosa.cast")
        if any(size is not None and size <= 0 for size in known_sizes(self.scale)):
            raise self.error(f"needs a positive scale, not {list(known_sizes(self.scale))}")

    def _travels(self) -> Iterator[tuple[int, int] | None]:
        """For each axis: the distance from the first output pixel to the last, and that between neighbours."""
        scale, offsets, borders = map(known_sizes, (self.scale, self.offset, self.border))
        for axis, size in enumerate(sizes_of(self.input, 4)[1:3]):
            up, down, offset, border = scale[2 * axis], scale[2 * axis + 1], offsets[axis], borders[axis]
            # Upstream lets a single pixel fill a result of any size.
            is_free = size == 1 and sizes_of(self.output, 4)[axis + 1] is not None
            if is_free or size is None or up is None or down is None or offset is None or border is None:
                yield None
            elif (travel := (size - 1) * up - offset + border) < 0:
                raise self.error(f"leaves no pixel between its offset {offset} and its border {border}")
            else:
                yield travel, down

    def infer(self) -> Inferred:
        batch, *_, channels = sizes_of(self.input, 4)
        return [(batch, *(None if each is None else each[0] // each[1] + 1 for each in self._travels()), channels)]

    def verify_strictly(self, symbols: SymbolTables) -> None:
        super().verify_strictly(symbols)
        for travel, step in filter(None, self._travels()):
            if travel % step:
                raise self.error(f"needs the denominator {step} to divide (size - 1) * numerator - offset + border")
