"""The ops that move elements. Where sizes are computed, a constraint on them is checked at run time."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects.stablehlo import dynamism, movement
from lowerdeck.dialects.stablehlo.types import element_of, shape_of
from lowerdeck.ir.attributes import TRUE
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import I32, INDEX
from lowerdeck.passes.conversion.arrays import Array, FrontEnd, Scalar, Size, where
from lowerdeck.passes.conversion.arrays.shapes import at_least, ceiling_divide, equal, product
from lowerdeck.passes.conversion.from_stablehlo.constraints import clamped, require, result_shape
from lowerdeck.passes.conversion.from_stablehlo.table import LOWERINGS


def _static_shape(op: Operation) -> list[Size]:
    return [size or 0 for size in shape_of(op.results[0])]


def _indices(vector: Array) -> list[Scalar]:
    elements = vector.elements or [vector[i] for i in range(vector.static_shape[0] or 0)]
    return [element.astype(INDEX) for element in elements]


@LOWERINGS.on(movement.BroadcastInDimOp)
def _broadcast_in_dim(op: movement.BroadcastInDimOp, a: FrontEnd, x: Array) -> Array:
    return _broadcast(op, a, x, _static_shape(op))


@LOWERINGS.on(dynamism.DynamicBroadcastInDimOp)
def _dynamic_broadcast_in_dim(op: dynamism.DynamicBroadcastInDimOp, a: FrontEnd, x: Array, sizes: Array) -> Array:
    # JAX never stretches a symbolic size. Requiring that keeps the broadcast a map, which fusion looks through.
    is_from_jax = any(parent.attrs.get("jax.uses_shape_polymorphism") is TRUE for parent in op.ancestors())
    unstretched = range(x.rank) if is_from_jax else op.known_nonexpanding_dimensions
    return _broadcast(op, a, x, result_shape(op, a, _indices(sizes)), unstretched)


def _broadcast(
    op: movement.BroadcastingOp, a: FrontEnd, x: Array, shape: Sequence[Size], unstretched: Sequence[int] = ()
) -> Array:
    """A dynamic size may turn out to be 1, and then it stretches."""
    dimensions, steps = op.broadcast_dimensions, dict[int, Scalar]()
    for i, size in enumerate(x.shape):
        holds = equal(size, shape[dimensions[i]])
        if isinstance(size, Scalar) and i not in unstretched and holds is not True:
            steps[i] = where(size.eq(1), 0, size.like(1))
            holds = size.eq(1) | holds
        require(op, a, size == 1 or holds, f"cannot stretch dimension {i}, whose size is not 1 (constraint C5)")
    if not steps or x.splat is not None:
        return a.broadcast(x, shape, dimensions)

    def element(*position: Scalar) -> Scalar:
        return x[[0 if x.static_shape[i] == 1 else position[d] * steps.get(i, 1) for i, d in enumerate(dimensions)]]

    return a.generate(shape, element)


@LOWERINGS.on(movement.BroadcastOp)
def _broadcast_leading(op: movement.BroadcastOp, a: FrontEnd, x: Array) -> Array:
    shape = [*op.broadcast_sizes, *x.shape]
    return a.broadcast(x, shape, range(len(op.broadcast_sizes), len(shape)))


@LOWERINGS.on(movement.ReshapeOp, dynamism.DynamicReshapeOp)
def _reshape(op: movement.ReshapingOp, a: FrontEnd, x: Array, sizes: Array | None = None) -> Array:
    shape = _static_shape(op) if sizes is None else result_shape(op, a, _indices(sizes))
    require(op, a, equal(product(x.shape), product(shape)), "changes the number of elements (constraint C2)")
    return a.reshape(x, shape)


@LOWERINGS.on(movement.TransposeOp)
def _transpose(op: movement.TransposeOp, a: FrontEnd, x: Array) -> Array:
    return a.transpose(x, op.permutation)


@LOWERINGS.on(movement.ReverseOp)
def _reverse(op: movement.ReverseOp, a: FrontEnd, x: Array) -> Array:
    return a.reverse(x, op.dimensions) if op.dimensions else x


@LOWERINGS.on(movement.SliceOp)
def _slice(op: movement.SliceOp, a: FrontEnd, x: Array) -> Array:
    for limit, size in zip(op.limit_indices, x.shape, strict=True):
        require(op, a, size >= limit, "has a limit past the end of its operand (constraint C3)")
    return a.slice(x, op.start_indices, op.sizes, op.strides)


@LOWERINGS.on(dynamism.RealDynamicSliceOp)
def _real_dynamic_slice(op: dynamism.RealDynamicSliceOp, a: FrontEnd, x: Array, *bounds: Array) -> Array:
    """XLA runs it as a dynamic_slice, so the starts are clamped."""
    starts, limits, strides = map(_indices, bounds)
    offsets, sizes = [], []
    for start, limit, stride, size in zip(starts, limits, strides, x.shape, strict=True):
        span = limit - start
        fits = (span >= 0) & (span <= size) & (stride > 0)
        require(op, a, fits, "needs a window that fits in its operand, and positive strides")
        offsets.append(clamped(start, 0, size - span))
        sizes.append(ceiling_divide(span, stride))
    steps = [stride if each is None else each for stride, each in zip(strides, _numbers(bounds[2]), strict=True)]
    return a.slice(x, offsets, result_shape(op, a, sizes), steps)


def _numbers(vector: Array) -> list[int | None]:
    """The positive constants among the elements."""
    known = [element.value.constant_int for element in vector.elements or _indices(vector)]
    return [number if number is not None and number > 0 else None for number in known]


def _window(op: Operation, a: FrontEnd, x: Array, starts: Sequence[Array], sizes: Sequence[Size]) -> list[Size]:
    offsets: list[Size] = []
    for start, size, whole in zip(starts, sizes, x.shape, strict=True):
        room = whole - size
        require(op, a, room >= 0, "has a window that is larger than its operand")
        offsets.append(0 if room == 0 else clamped(start.item(), 0, room))
    return offsets


@LOWERINGS.on(movement.DynamicSliceOp)
def _dynamic_slice(op: movement.DynamicSliceOp, a: FrontEnd, x: Array, *starts: Array) -> Array:
    return a.slice(x, _window(op, a, x, starts, op.slice_sizes), op.slice_sizes)


@LOWERINGS.on(movement.DynamicUpdateSliceOp)
def _dynamic_update_slice(op: Operation, a: FrontEnd, x: Array, update: Array, *starts: Array) -> Array:
    return a.update_slice(x, update, _window(op, a, x, starts, update.shape))


@LOWERINGS.on(movement.PadOp)
def _pad(op: movement.PadOp, a: FrontEnd, x: Array, value: Array) -> Array:
    return _padded(op, a, x, value, op.edge_padding_low, op.edge_padding_high, op.interior_padding)


@LOWERINGS.on(dynamism.DynamicPadOp)
def _dynamic_pad(op: dynamism.DynamicPadOp, a: FrontEnd, x: Array, value: Array, *amounts: Array) -> Array:
    return _padded(op, a, x, value, *map(_indices, amounts))


def _padded(op: Operation, a: FrontEnd, x: Array, value: Array, *amounts: Sequence[Size]) -> Array:
    sizes = []
    for size, low, high, gap in zip(x.shape, *amounts, strict=True):
        require(op, a, gap >= 0, "has negative interior padding (constraint C3)")
        sizes.append(low + size + at_least(size - 1, 0) * gap + high)
    result_shape(op, a, sizes)
    return a.pad(x, value.item(), *amounts)


@LOWERINGS.on(movement.ConcatenateOp)
def _concatenate(op: movement.ConcatenateOp, a: FrontEnd, *xs: Array) -> Array:
    filled = [x for x in xs if x.static_shape[op.dimension] != 0] or [xs[0]]
    return a.concatenate(filled, op.dimension) if len(filled) > 1 else filled[0]


@LOWERINGS.on(dynamism.DynamicIotaOp)
def _dynamic_iota(op: dynamism.DynamicIotaOp, a: FrontEnd, sizes: Array) -> Array:
    return a.iota(result_shape(op, a, _indices(sizes)), op.iota_dimension, element_of(op.result))


@LOWERINGS.on(dynamism.GetDimensionSizeOp)
def _get_dimension_size(op: dynamism.GetDimensionSizeOp, a: FrontEnd, x: Array) -> Scalar:
    return a.scalar(x.size(op.dimension), I32)


@LOWERINGS.on(dynamism.SetDimensionSizeOp)
def _set_dimension_size(op: dynamism.SetDimensionSizeOp, a: FrontEnd, x: Array, size: Array) -> Array:
    """Elements past the operand's end are unspecified. They are zero here."""
    extra = size.item().astype(INDEX) - x.size(op.dimension)
    none, high = [0] * x.rank, [extra if i == op.dimension else 0 for i in range(x.rank)]
    return _padded(op, a, x, a.full((), a.scalar(0, x.dtype)), none, high, none)
