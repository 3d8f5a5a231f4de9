"""Matrix products, convolutions and pools. Each becomes one of linalg's named ops, between elementwise ones."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects.linalg import building
from lowerdeck.dialects.linalg.named import Named
from lowerdeck.dialects.tosa import reductions
from lowerdeck.dialects.tosa import windows as ops
from lowerdeck.dialects.tosa.base import element_of
from lowerdeck.ir.affine import AffineDim
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import F32, I64, TensorType, bit_width
from lowerdeck.passes.conversion.arrays import Array, Lowerings, Scalar, Size, where
from lowerdeck.passes.conversion.arrays.loops import Subscripts
from lowerdeck.passes.conversion.arrays.scalar import Number, kind_of
from lowerdeck.passes.conversion.arrays.shapes import at_least, at_most, ceiling_divide
from lowerdeck.passes.conversion.from_tosa.casts import from_blocks
from lowerdeck.passes.conversion.from_tosa.elementwise import function_for
from lowerdeck.passes.conversion.from_tosa.fixed_point import divided, saturated
from lowerdeck.passes.conversion.from_tosa.front_end import Tosa, is_zero
from lowerdeck.passes.conversion.from_tosa.reductions import identity, working_type
from lowerdeck.syntax.registry import OPS

LOWERINGS, TRANSPOSED = Lowerings(), Lowerings()
_UNIT_STEPS = [ops.Axis(0, 0, 1, 1)] * 2


def _named(a: Tosa, name: str, ins: Sequence[Array], out: Array, axes: Sequence[ops.Axis] = ()) -> Array:
    definition, type = OPS[f"linalg.{name}"], TensorType((len(axes),), I64)
    assert issubclass(definition, Named)
    steps = {"strides": [axis.stride for axis in axes], "dilations": [axis.dilation for axis in axes]}
    attrs = {key: DenseElementsAttr(type, tuple(numbers)) for key, numbers in steps.items() if numbers}
    return out.holding(building.named(a.builder, definition, [x.value for x in ins], out.value, attrs))


def _factor(a: Tosa, x: Array, zero_point: Array, accumulator: Type) -> Array:
    """A named op widens its inputs by itself, as signed numbers."""
    widens = bit_width(x.dtype) < bit_width(accumulator) and kind_of(x.dtype) in ("signed", "float")
    return x if widens and is_zero(zero_point) else a.less_zero_point(x, zero_point, accumulator)


def _zeros(a: Tosa, shape: Sequence[Size], dtype: Type) -> Array:
    return a.full(shape, a.scalar(0, dtype))


def _padded(a: Tosa, x: Array, axes: Sequence[ops.Axis], padding: Number) -> Array:
    low, high = [0, *(axis.before for axis in axes), 0], [0, *(axis.after for axis in axes), 0]
    return a.pad(x, a.scalar(padding, x.dtype), low, high)


def _positions(op: ops.Sliding, a: Tosa, x: Array, window: Sequence[Size]) -> list[Size]:
    counts = []
    for size, extent, axis in zip(x.shape[1:-1], window, op.axes, strict=True):
        travel = size + (axis.before + axis.after - 1) - (extent - 1) * axis.dilation
        a.check(op, travel >= 0, "needs its window to fit in the padded input")
        counts.append(travel // axis.stride + 1)
    return counts


def _product(op: Operation, a: Tosa, x: Array, y: Array, dtype: Type) -> Array:
    batch = a.agreed(op, "the batch size", x.size(0), y.size(0))
    a.agreed(op, "the contracted size", x.size(2), y.size(1))
    return _named(a, "batch_matmul", [x, y], _zeros(a, [batch, x.size(1), y.size(2)], dtype))


@LOWERINGS.on(reductions.MatMulOp)
def _matmul(op: reductions.MatMulOp, a: Tosa, x: Array, y: Array, x_zp: Array, y_zp: Array) -> Array:
    dtype = element_of(op.output)
    return _product(op, a, _factor(a, x, x_zp, dtype), _factor(a, y, y_zp, dtype), dtype)


@LOWERINGS.on(reductions.MatMulBlockScaledOp)
def _matmul_block_scaled(op: reductions.MatMulBlockScaledOp, a: Tosa, *operands: Array) -> Array:
    x, y = from_blocks(op, a, operands[0], operands[1], F32), from_blocks(op, a, operands[2], operands[3], F32)
    batch, (given, width, depth) = x.size(0), y.shape
    is_shared = a.scalar(given).eq(1)
    a.check(op, is_shared | a.scalar(given).eq(batch), "needs its second operand's batch size to be 1, or the first's")
    transposed = a.generate([batch, depth, width], lambda n, c, w: y[where(is_shared, 0, n), w, c])
    return _product(op, a, x, transposed, F32).astype(element_of(op.output))


def _biased(op: ops.Weighted, a: Tosa, total: Array, bias: Array) -> Array:
    dtype, channels = element_of(op.output), total.size(total.rank - 1)
    if bias.static_shape != (1,) and None in (*bias.static_shape, total.static_shape[-1]):
        given, count = bias, a.scalar(bias.size(0))
        a.check(op, count.eq(1) | count.eq(channels), "needs one bias, or one for each output channel")
        bias = a.generate([channels], lambda channel: given[where(count.eq(1), 0, channel)])
    return a.map(lambda value, offset: value.astype(dtype) + offset.astype(dtype), total, bias)


def _factors(op: ops.Weighted, a: Tosa, operands: Sequence[Array], channel_axis: int = -1) -> tuple[Array, Array]:
    x, weight, _, input_zp, weight_zp = operands
    a.agreed(op, "the number of input channels", x.shape[-1], weight.shape[channel_axis])
    return _factor(a, x, input_zp, op.acc_type), _factor(a, weight, weight_zp, op.acc_type)


def _convolve(op: ops.Convolution, a: Tosa, operands: Sequence[Array], name: str, order: Sequence[int] = ()) -> Array:
    """`order` permutes the weights into the layout that the named op takes."""
    x, weight = _factors(op, a, operands)
    filters, *window, _ = weight.shape
    total = _zeros(a, [x.size(0), *_positions(op, a, x, window), filters], op.acc_type)
    ins = [_padded(a, x, op.axes, 0), a.transpose(weight, order) if order else weight]
    return _biased(op, a, _named(a, name, ins, total, op.axes), operands[2])


@LOWERINGS.on(ops.Conv2dOp)
def _conv2d(op: ops.Conv2dOp, a: Tosa, *operands: Array) -> Array:
    return _convolve(op, a, operands, "conv_2d_nhwc_fhwc")


def conv2d_as_hwcf(op: ops.Conv2dOp, a: Tosa, *operands: Array) -> Array:
    return _convolve(op, a, operands, "conv_2d_nhwc_hwcf", [1, 2, 3, 0])


@LOWERINGS.on(ops.Conv3dOp)
def _conv3d(op: ops.Conv3dOp, a: Tosa, *operands: Array) -> Array:
    return _convolve(op, a, operands, "conv_3d_ndhwc_dhwcf", [1, 2, 3, 4, 0])


@LOWERINGS.on(ops.DepthwiseConv2dOp)
def _depthwise_conv2d(op: ops.DepthwiseConv2dOp, a: Tosa, *operands: Array) -> Array:
    x, weight = _factors(op, a, operands, channel_axis=2)
    *window, channels, filters = weight.shape
    total = _zeros(a, [x.size(0), *_positions(op, a, x, window), channels, filters], op.acc_type)
    total = _named(a, "depthwise_conv_2d_nhwc_hwcm", [_padded(a, x, op.axes, 0), weight], total, op.axes)
    return _biased(op, a, a.collapse(total, [[0], [1], [2], [3, 4]]), operands[2])


@TRANSPOSED.on(ops.TransposeConv2dOp)
def _transpose_conv2d(op: ops.TransposeConv2dOp, a: Tosa, *operands: Array) -> Array:
    """out[i * stride + k] += x[i] * weight[k], without the zeros that spreading the input out would multiply.

    The outputs with one remainder by the stride see only the weights with that remainder. So each remainder is an
    ordinary convolution with those weights reversed, and the results are interleaved.
    """
    x, weight = _factors(op, a, operands)
    (batch, *sizes, _), (filters, *window, channels), (sy, sx) = x.shape, weight.shape, op.stride
    ty, tx = (ceiling_divide(size, stride) for size, stride in zip(window, op.stride, strict=True))
    weight = a.pad(weight, a.scalar(0, weight.dtype), [0] * 4, [0, ty * sy - window[0], tx * sx - window[1], 0])
    phases = a.generate(
        [sy, sx, filters, ty, tx, channels],
        lambda ry, rx, f, ky, kx, c: weight[f, (ty - 1 - ky) * sy + ry, (tx - 1 - kx) * sx + rx, c],
    )
    margins, height, width = [0, ty - 1, tx - 1, 0], sizes[0] + (ty - 1), sizes[1] + (tx - 1)
    ins = [a.pad(x, a.scalar(0, x.dtype), margins, margins), a.collapse(phases, [[0, 1, 2], [3], [4], [5]])]
    total = _zeros(a, [batch, height, width, filters * (sy * sx)], op.acc_type)
    total = _named(a, "conv_2d_nhwc_fhwc", ins, total, _UNIT_STEPS)
    total = a.expand(total, [[0], [1], [2], [3, 4, 5]], [batch, height, width, sy, sx, filters])
    total = a.collapse(a.transpose(total, [0, 1, 3, 2, 4, 5]), [[0], [1, 2], [3, 4], [5]])
    top, bottom, left, right = op.out_pad
    high = [0, window[0] - ty * sy + bottom, window[1] - tx * sx + right, 0]
    for size, before, after in zip(total.shape[1:3], (top, left), high[1:3], strict=True):
        a.check(op, size + before + after >= 0, "crops more than it computes")
    return _biased(op, a, a.pad(total, a.scalar(0, op.acc_type), [0, top, left, 0], high), operands[2])


def _pool(op: ops.Pool, a: Tosa, x: Array, function: str, name: str | None) -> Array:
    """With the named op, or with the same maps if there is none."""
    init, axes = identity(function, x.dtype), op.axes
    total = a.full([x.size(0), *_positions(op, a, x, op.kernel), x.size(3)], a.scalar(init, x.dtype))
    padded, window = _padded(a, x, axes, init), a.empty(op.kernel, x.dtype)
    if name is not None:
        return _named(a, f"pooling_nhwc_{name}", [padded, window], total, axes)
    y, z = (AffineDim(1 + i) * axis.stride + AffineDim(4 + i) for i, axis in enumerate(axes))
    ins: list[tuple[Array, Subscripts]] = [(padded, [0, y, z, 3]), (window, [4, 5])]
    return a.generic(lambda value, _, best: best.call(function, value), 6, ins, [(total, range(4))])[0]


@LOWERINGS.on(ops.MaxPool2dOp)
def _max_pool2d(op: ops.MaxPool2dOp, a: Tosa, x: Array) -> Array:
    kind, function = kind_of(x.dtype), function_for("maximum", x.dtype, op.nan_mode)
    name = "max_unsigned" if kind in ("unsigned", "boolean") else "max"
    ignores_nans = kind == "float" and op.nan_mode == "IGNORE"
    return _pool(op, a, x.astype(working_type(x.dtype)), function, None if ignores_nans else name).astype(x.dtype)


@LOWERINGS.on(ops.AvgPool2dOp)
def _avg_pool2d(op: ops.AvgPool2dOp, a: Tosa, x: Array, input_zp: Array, output_zp: Array) -> Array:
    sums, shape = _pool(op, a, a.less_zero_point(x, input_zp, op.acc_type), "add", "sum"), x.shape

    def covered(dimension: int, position: Scalar) -> Size:
        """How much of the window lies in the input, rather than in the padding."""
        axis, extent = op.axes[dimension - 1], op.kernel[dimension - 1]
        if axis.before == axis.after == 0:
            return extent
        start = position * axis.stride - axis.before
        return at_least(at_most(start + extent, shape[dimension]) - at_least(start, 0), 1)

    def mean(total: Scalar) -> Scalar:
        _, row, column, _ = a.indices(4)
        count = a.scalar(covered(1, row) * covered(2, column))
        if total.kind == "float":
            return (total.astype(F32) / count.astype(F32)).astype(x.dtype)
        return saturated(divided(total, count.astype(I64)) + output_zp.item().astype(I64), x.dtype)

    return a.compute(sums.shape, mean, [(sums, range(4))])[0]
