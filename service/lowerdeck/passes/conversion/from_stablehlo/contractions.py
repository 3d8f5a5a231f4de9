"""Dots and convolutions. Each becomes one linalg op with affine maps and a multiply-add body."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Hashable, Sequence

from lowerdeck.dialects.stablehlo import convolutions, dots
from lowerdeck.dialects.stablehlo.types import element_of, real_type
from lowerdeck.ir.affine import AffineDim, AffineExpr
from lowerdeck.ir.interning import Type
from lowerdeck.ir.types import F32, F64, ComplexType, FloatType, bit_width
from lowerdeck.passes.conversion.arrays import Array, FrontEnd, Scalar, Size
from lowerdeck.passes.conversion.arrays.loops import Subscripts
from lowerdeck.passes.conversion.arrays.scalar import kind_of
from lowerdeck.passes.conversion.arrays.shapes import equal
from lowerdeck.passes.conversion.from_stablehlo.constraints import all_of, require, result_shape
from lowerdeck.passes.conversion.from_stablehlo.known_sizes import size_at
from lowerdeck.passes.conversion.from_stablehlo.table import LOWERINGS
from lowerdeck.passes.conversion.from_stablehlo.windows import Axis, padded, window_counts


def _accumulator(*dtypes: Type) -> Type:
    """As in XLA: the widest of the types, the last if they tie, and no float narrower than f32."""
    floats = [part for part in map(real_type, dtypes) if isinstance(part, FloatType)]
    if not floats:
        return max(reversed(dtypes), key=bit_width)
    part = F64 if F64 in floats else F32
    return ComplexType(part) if "complex" in map(kind_of, dtypes) else part


def _sum_of_products(
    a: FrontEnd, factors: Sequence[tuple[Array, Subscripts]], loops: int, shape: Sequence[Size], dtype: Type
) -> Array:
    """The first loops run over `shape`, and the rest are summed."""

    def product(*elements: Scalar) -> Scalar:
        return functools.reduce(operator.mul, (element.astype(dtype) for element in elements))

    # The small floats convert in software, which is best done once for each element.
    factors = [(x.astype(dtype) if _is_small_float(x.dtype) else x, subscripts) for x, subscripts in factors]
    if 0 in shape or any(0 in x.static_shape for x, _ in factors):
        return a.full(shape, a.scalar(0, dtype))
    if loops == len(shape):
        return a.compute(shape, product, factors)[0]
    zeros = a.full(shape, a.scalar(0, dtype))
    return a.generic(lambda *each: each[-1] + product(*each[:-1]), loops, factors, [(zeros, range(len(shape)))])[0]


def _is_small_float(dtype: Type) -> bool:
    return isinstance(dtype, FloatType) and dtype.width <= 8


def _einsum(op: dots.SumOfProducts, a: FrontEnd, operands: Sequence[Array], *at_least: Type) -> Array:
    labels, dtype = op.labels(), element_of(op.results[0])
    named = list(zip(operands, labels.operands, strict=True))
    uses = [pair for x, names in named for pair in zip(names, x.shape, strict=True)]
    sizes = dict(uses) | {name: size for name, size in uses if isinstance(size, int)}
    require(op, a, all_of(equal(sizes[name], size) for name, size in uses), "pairs dimensions of different sizes")
    loops = {name: i for i, name in enumerate(dict.fromkeys([*labels.result, *sizes]))}
    shape = result_shape(op, a, [sizes[name] for name in labels.result])
    factors = [(x, [loops[name] for name in names]) for x, names in named]
    accumulator = _accumulator(*(x.dtype for x in operands), *at_least, dtype)
    return _sum_of_products(a, factors, len(loops), shape, accumulator).astype(dtype)


@LOWERINGS.on(dots.DotOp, dots.EinsumOp, dots.UnaryEinsumOp)
def _dot(op: dots.SumOfProducts, a: FrontEnd, *operands: Array) -> Array:
    return _einsum(op, a, operands)


@LOWERINGS.on(dots.DotGeneralOp)
def _dot_general(op: dots.DotGeneralOp, a: FrontEnd, lhs: Array, rhs: Array) -> Array:
    algorithm = op.algorithm
    if algorithm is None or not (kind_of(lhs.dtype) == kind_of(rhs.dtype) == "float"):
        return _einsum(op, a, [lhs, rhs])
    # Several narrow products stand for one in the operands' own precision, which is then computed directly.
    if algorithm.num_primitive_operations == algorithm.lhs_component_count == algorithm.rhs_component_count == 1:
        lhs, rhs = _rounded(a, lhs, algorithm.lhs_precision_type), _rounded(a, rhs, algorithm.rhs_precision_type)
    return _einsum(op, a, [lhs, rhs], algorithm.accumulation_type)


def _rounded(a: FrontEnd, x: Array, precision: Type) -> Array:
    if precision is x.dtype or bit_width(precision) >= max(bit_width(x.dtype), F32.width):
        return x
    return a.map(lambda element: element.astype(precision).astype(F32), x)


@LOWERINGS.on(convolutions.ConvolutionOp)
def _convolution(op: convolutions.ConvolutionOp, a: FrontEnd, lhs: Array, rhs: Array) -> Array:
    return _convolve(op, a, lhs, rhs, [Axis(*slide) for slide in op.slides(op.padding)])


@LOWERINGS.on(convolutions.DynamicConvOp)
def _dynamic_conv(op: convolutions.DynamicConvOp, a: FrontEnd, lhs: Array, rhs: Array, padding: Array) -> Array:
    axes = [Axis(*slide) for slide in op.slides(None)]
    axes = [axis._replace(low=size_at(padding, i, 0), high=size_at(padding, i, 1)) for i, axis in enumerate(axes)]
    return _convolve(op, a, lhs, rhs, axes)


def _convolved_shape(
    op: convolutions.Convolution, a: FrontEnd, lhs: Array, rhs: Array, axes: Sequence[Axis]
) -> list[Size]:
    input, kernel, output = op.dimension_numbers.layouts
    by_feature, by_batch, batch = op.feature_group_count, op.batch_group_count, lhs.size(input.batch)
    counts = window_counts(op, a, axes, list(map(lhs.size, input.spatial)), list(map(rhs.size, kernel.spatial)))
    shape = result_shape(op, a, output.arrange(batch // by_batch, rhs.size(kernel.batch), counts))
    inputs = lhs.size(input.feature)
    splits = [batch % by_batch, inputs % by_feature, shape[output.feature] % (by_feature * by_batch)]
    require(op, a, all_of(equal(rest, 0) for rest in splits), "cannot split its batch or its features into groups")
    matches = equal(inputs // by_feature, rhs.size(kernel.feature))
    require(op, a, matches, "needs a kernel for the features of its input (constraint C14)")
    return shape


def _convolve(op: convolutions.Convolution, a: FrontEnd, lhs: Array, rhs: Array, axes: Sequence[Axis]) -> Array:
    """result[n, x, g, o] = sum over k and c of padded[n, x * stride + k * dilation, g, c] * kernel[k, c, g, o].

    With batch groups, it is the input's batch that g splits: padded[g, n, ..., c].
    """
    input, kernel, output = op.dimension_numbers.layouts
    groups, dtype = op.feature_group_count * op.batch_group_count, element_of(op.result)
    shape = _convolved_shape(op, a, lhs, rhs, axes)
    if 0 in shape:
        return a.empty(shape, dtype)
    lhs = padded(a, lhs, a.scalar(0, lhs.dtype), input.arrange(Axis(), Axis(), axes))
    # The specification reverses each window of the input, which gives the same products.
    if flipped := [k for k, is_reversed in zip(kernel.spatial, op.window_reversal, strict=False) if is_reversed]:
        rhs = a.reverse(rhs, flipped)

    places, offsets = ([(name, i) for i in range(len(axes))] for name in "xk")
    features = _grouped(shape[output.feature], groups, "o")
    kept = [label for labels in output.arrange(["n"], features, [[x] for x in places]) for label in labels]
    summed = [label for label in kernel.arrange(None, "c", offsets) if label is not None]
    loop = {label: AffineDim(i) for i, label in enumerate(kept + summed)}

    def subscripts(labels: Sequence[Hashable]) -> list[AffineExpr]:
        return [loop[label] for label in labels]

    windows = [[axis.subscript(loop[x], loop[k])] for axis, x, k in zip(axes, places, offsets, strict=True)]
    of_batch = subscripts(_grouped(lhs.size(input.batch), op.batch_group_count, "n"))
    of_input = subscripts(_grouped(lhs.size(input.feature), op.feature_group_count, "c"))
    of_output = subscripts(features)
    factors = [
        _split(a, lhs, input.arrange(of_batch, of_input, windows), groups),
        _split(a, rhs, kernel.arrange(of_output, [loop["c"]], [[loop[k]] for k in offsets]), groups),
    ]
    parts = output.arrange(1, len(features), [1] * len(axes))
    sums = _sum_of_products(
        a, factors, len(loop), _split_shape(shape, parts, groups), _accumulator(lhs.dtype, rhs.dtype, dtype)
    )
    return a.collapse(sums.astype(dtype), _consecutive(parts))


def _grouped(size: Size, groups: int, member: str) -> list[str]:
    """The loops along a dimension. A group of one gets no loop, so that a depthwise convolution runs along rows."""
    return [member] if groups == 1 else ["g"] if size == groups else ["g", member]


def _split(a: FrontEnd, x: Array, subscripts: Sequence[Sequence[AffineExpr]], groups: int) -> tuple[Array, Subscripts]:
    """A dimension that has two subscripts becomes two: the group, and the member."""
    parts = list(map(len, subscripts))
    if max(parts) > 1:
        x = a.expand(x, _consecutive(parts), _split_shape(x.shape, parts, groups))
    return x, [subscript for each in subscripts for subscript in each]


def _split_shape(shape: Sequence[Size], parts: Sequence[int], groups: int) -> list[Size]:
    pieces = ([size] if count == 1 else [groups, size // groups] for size, count in zip(shape, parts, strict=True))
    return [size for piece in pieces for size in piece]


def _consecutive(lengths: Sequence[int]) -> list[list[int]]:
    return [list(range(*span)) for span in itertools.pairwise(itertools.accumulate(lengths, initial=0))]
