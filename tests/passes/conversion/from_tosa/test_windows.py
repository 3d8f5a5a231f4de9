"""Convolutions, pools, products and resize, against the specification's loops in NumPy."""

import numpy as np
import pytest

from support import fails, transform
from tosa_programs import Operand, check, const, program, random

BOTH = pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
# The elements' type, the accumulator's, and two zero points.
KINDS = pytest.mark.parametrize("kind", [(np.float32, np.float32, 0, 0), (np.int8, np.int32, -7, 3)], ids=["f32", "i8"])


def arrays(**lists):
    return ", ".join(f"{key} = array<i64: {', '.join(map(str, numbers))}>" for key, numbers in lists.items())


def windows(x, kernel, pad, stride, dilation=(1, 1), fill=0):
    """[N, positions..., C, window...]"""
    rank = len(kernel)
    x = np.pad(x, [(0, 0), *zip(pad[::2], pad[1::2], strict=True), (0, 0)], constant_values=fill)
    reach = [(size - 1) * step + 1 for size, step in zip(kernel, dilation, strict=True)]
    views = np.lib.stride_tricks.sliding_window_view(x, reach, range(1, rank + 1))
    return views[:, *(slice(None, None, s) for s in stride), :, *(slice(None, None, d) for d in dilation)]


def convolution(kind, image, weights, biases):
    dtype, wide, *zero_points = kind
    x, weight, bias = random(image, dtype), random(weights, dtype), random((biases,), wide)
    operands = [x, weight, bias, *(const(each, dtype) for each in zero_points)]
    acc_type = f"acc_type = {'f32' if wide is np.float32 else 'i32'}"
    return operands, x.astype(wide) - zero_points[0], weight.astype(wide) - zero_points[1], bias, acc_type


@BOTH
@KINDS
def test_conv2d(kind, dynamic):
    operands, x, weight, bias, acc_type = convolution(kind, (2, 6, 7, 3), (4, 3, 2, 3), 4)
    steps = {"pad": (1, 2, 0, 1), "stride": (2, 1), "dilation": (1, 3)}
    expected = np.einsum("nhwcyx,fyxc->nhwf", windows(x, (3, 2), **steps), weight) + bias
    check("conv2d", operands, expected, f"{acc_type}, {arrays(**steps)}", dynamic=dynamic)


@BOTH
@KINDS
def test_conv3d_with_one_bias(kind, dynamic):
    operands, x, weight, bias, acc_type = convolution(kind, (1, 4, 5, 3, 2), (3, 2, 2, 3, 2), 1)
    steps = {"pad": (0, 0, 1, 1, 2, 0), "stride": (2, 1, 1), "dilation": (1, 2, 1)}
    expected = np.einsum("ndhwczyx,fzyxc->ndhwf", windows(x, (2, 2, 3), **steps), weight) + bias
    check("conv3d", operands, expected, f"{acc_type}, {arrays(**steps)}", dynamic=dynamic)


@BOTH
@KINDS
def test_depthwise_conv2d(kind, dynamic):
    operands, x, weight, bias, acc_type = convolution(kind, (2, 5, 5, 3), (2, 3, 3, 2), 6)
    steps = {"pad": (1, 0, 1, 1), "stride": (1, 2), "dilation": (2, 1)}
    sums = np.einsum("nhwcyx,yxcm->nhwcm", windows(x, (2, 3), **steps), weight)
    check(
        "depthwise_conv2d",
        operands,
        sums.reshape(*sums.shape[:3], 6) + bias,
        f"{acc_type}, {arrays(**steps)}",
        dynamic=dynamic,
    )


@BOTH
@KINDS
@pytest.mark.parametrize(("stride", "out_pad"), [((1, 1), (0, 0, -1, 2)), ((2, 3), (-2, 1, 3, -1))])
def test_transpose_conv2d(kind, dynamic, stride, out_pad):
    operands, x, weight, bias, acc_type = convolution(kind, (2, 3, 4, 2), (3, 3, 2, 2), 3)
    height, width = 2 * stride[0] + 3 + sum(out_pad[:2]), 3 * stride[1] + 2 + sum(out_pad[2:])
    expected = np.zeros((2, height, width, 3), x.dtype) + bias
    for iy, ix, ky, kx in np.ndindex(3, 4, 3, 2):
        oy, ox = iy * stride[0] + out_pad[0] + ky, ix * stride[1] + out_pad[2] + kx
        if 0 <= oy < height and 0 <= ox < width:
            expected[:, oy, ox] += x[:, iy, ix] @ weight[:, ky, kx].T
    check(
        "transpose_conv2d", operands, expected, f"{acc_type}, {arrays(stride=stride, out_pad=out_pad)}", dynamic=dynamic
    )


def test_the_accumulators_type_counts():
    steps = arrays(pad=(0,) * 4, stride=(1, 1), dilation=(1, 1))
    x, ones, zero = (
        np.float16([2048, 1, 1]).reshape(1, 1, 1, 3),
        np.ones((1, 1, 1, 3), np.float16),
        const(0, np.float16),
    )
    for acc_type, total in (("f16", 2048), ("f32", 2050)):
        check("conv2d", [x, ones, zero, zero, zero], np.float16([[[[total]]]]), f"acc_type = {acc_type}, {steps}")
    x, weight = np.full((1, 1, 1, 600), -32768, np.int16), np.full((1, 1, 1, 600), -128, np.int8)
    operands = [x, weight, const(5, int, "i48"), const(0, np.int16), const(0, np.int8)]
    check("conv2d", operands, Operand(np.int64([[[[600 * 32768 * 128 + 5]]]]), "i48"), f"acc_type = i48, {steps}")


@BOTH
def test_matmul_with_zero_points_given_at_run_time(dynamic):
    a, b = random((2, 3, 4), np.int8, -128, 128), random((2, 4, 5), np.int8, -128, 128)
    expected = (a.astype(np.int32) + 128) @ (b.astype(np.int32) - 127)
    check("matmul", [a, b, np.int8([-128]), np.int8([127])], expected, dynamic=dynamic)


POOL = {"kernel": (3, 2), "pad": (2, 1, 0, 1), "stride": (2, 1)}


@BOTH
def test_max_pool2d(dynamic):
    x = random((2, 4, 3, 2), np.int8, -128, 0)
    check("max_pool2d", [x], windows(x, **POOL, fill=-128).max((-1, -2)), arrays(**POOL), dynamic=dynamic)
    x = x.view(np.uint8) - np.uint8(60)
    check("max_pool2d", [x], windows(x, **POOL).max((-1, -2)), arrays(**POOL), dynamic=dynamic)


def test_max_pool2d_with_nans_and_infinities():
    x = random((1, 4, 3, 2))
    x[0, 0, 0], x[0, 0, 2], x[0, 2, 1, 0] = np.nan, [np.nan, -np.inf], np.nan
    check("max_pool2d", [x], windows(x, **POOL, fill=-np.inf).max((-1, -2)), arrays(**POOL))
    expected = np.fmax.reduce(windows(x, **POOL, fill=np.nan), (-1, -2))
    check("max_pool2d", [x], expected, f"{arrays(**POOL)}, nan_mode = IGNORE")


@BOTH
def test_avg_pool2d(dynamic):
    x, zero = random((2, 4, 3, 2)), const(0, np.float32)
    counts = windows(np.ones(x.shape, int), **POOL).sum((-1, -2))
    expected = (windows(x, **POOL).sum((-1, -2)) / counts).astype(np.float32)
    check("avg_pool2d", [x, zero, zero], expected, f"{arrays(**POOL)}, acc_type = f32", dynamic=dynamic)
    x = random(x.shape, np.int8, -128, 128)
    bits = np.ceil(np.log2(counts)).astype(int)
    products = windows(x.astype(int) + 5, **POOL).sum((-1, -2)) * ((((1 << 30) + 1) << bits) // counts)
    expected = (((products + (1 << bits + 29)) >> bits + 30) + 60).clip(-128, 127).astype(np.int8)
    operands = [x, const(-5, np.int8), const(60, np.int8)]
    check("avg_pool2d", operands, expected, f"{arrays(**POOL)}, acc_type = i32", dynamic=dynamic)


def resize_weights(size, up, down, offset, border, mode):
    """[output, input], scaled by `up` if bilinear."""
    weights = np.zeros((((size - 1) * up - offset + border) // down + 1, size), int)
    for position, row in enumerate(weights):
        index, past = divmod(position * down + offset, up)
        for step, weight in enumerate((up - past, past) if mode == "BILINEAR" else (2 * past < up, 2 * past >= up)):
            row[min(max(index + step, 0), size - 1)] += weight
    return weights


@BOTH
@pytest.mark.parametrize("mode", ["NEAREST_NEIGHBOR", "BILINEAR"])
def test_resize(mode, dynamic):
    x, shapes = random((2, 3, 5, 2), np.int8, -128, 128), [[4, 2, 3, 4], [-1, 1], [1, 1]]
    expected = np.einsum(
        "nhwc,yh,xw->nyxc", x, resize_weights(3, 4, 2, -1, 1, mode), resize_weights(5, 3, 4, 1, 1, mode)
    )
    dtype, unit = (np.int32, 12) if mode == "BILINEAR" else (np.int8, 1)
    check("resize", [x, *shapes], expected.astype(dtype), f"mode = {mode}", dynamic=dynamic)
    check(
        "resize",
        [np.float32(x), *shapes],
        np.float32(expected / unit),
        f"mode = {mode}",
        dynamic=dynamic,
        tolerance=1e-5,
    )


def test_convolutions_come_out_as_named_ops():
    operands, *_, acc_type = convolution((np.int8, np.int32, 1, 2), (1, 3, 3, 2), (4, 3, 3, 2), 4)
    attrs = f"{acc_type}, {arrays(pad=(0,) * 4, stride=(1, 1), dilation=(1, 1))}"
    ir, _ = program("conv2d", operands, [np.zeros((1, 1, 1, 4), np.int32)], attrs)
    assert "linalg.conv_2d_nhwc_fhwc" in transform(ir, "tosa-to-linalg-named")
    assert "linalg.conv_2d_nhwc_hwcf" in transform(ir, "tosa-to-linalg-named{prefer-conv2d-kernel-layout-hwcf}")


def test_dynamic_sizes_that_disagree_are_an_error():
    zero = const(0, np.float32)
    ir, args = program("matmul", [random((1, 2, 3)), random((1, 4, 2)), zero, zero], [random((1, 2, 2))], dynamic=True)
    assert "agree on the contracted size" in fails(ir, execute={"args": args}).message
