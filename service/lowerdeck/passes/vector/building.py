"""Short ways to build vector ops. Each builds nothing where the op would be the identity."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import arith, ub, vector
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.dialects.tensor.building import as_index
from lowerdeck.dialects.vector.base import shape_of
from lowerdeck.ir.affine import AffineConstant, AffineDim, AffineMap
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.constraints import is_signless
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Block, Operation, Region, Value
from lowerdeck.ir.types import I1, INDEX, FloatType, TensorType, VectorType, scalar_of

Dims = Sequence[int]  # the loop that runs along each dimension of a vector


def has_constants(type: Type) -> bool:
    element = scalar_of(type)
    return element is INDEX or is_signless(element) or isinstance(element, FloatType)


def filler(builder: Builder, type: Type) -> Value:
    """A value for lanes that nothing will read."""
    return arith.constant(builder, 0, type) if has_constants(type) else builder.value(ub.PoisonOp, (), type)


def like(value: Value, shape: Sequence[int]) -> VectorType:
    return VectorType(tuple(shape), scalar_of(value.type))


def broadcast(builder: Builder, value: Value, shape: Sequence[int]) -> Value:
    type = like(value, shape)
    return value if value.type is type else builder.value(vector.BroadcastOp, (value,), type)


def reshape(builder: Builder, value: Value, shape: Sequence[int]) -> Value:
    type = like(value, shape)
    return value if value.type is type else builder.value(vector.ShapeCastOp, (value,), type)


def transpose(builder: Builder, value: Value, order: Sequence[int]) -> Value:
    if list(order) == sorted(order):
        return value
    type = like(value, [shape_of(value)[dim] for dim in order])
    return builder.build(vector.TransposeOp, source=value, permutation=tuple(order), result=type).result


def align(builder: Builder, value: Value, dims: Dims, wanted: Dims, shape: Sequence[int]) -> Value:
    """Broadcasts and transposes a value that runs along `dims`, so that it runs along `wanted` and has `shape`."""
    order = [*(dim for dim in wanted if dim not in dims), *dims] if dims else list(wanted)
    widened = broadcast(builder, value, [shape[wanted.index(dim)] for dim in order])
    return transpose(builder, widened, [order.index(dim) for dim in wanted])


def only_element(builder: Builder, value: Value) -> Value:
    """Of a vector that has one element, at any rank."""
    position = (0,) * len(shape_of(value))
    return builder.build(vector.ExtractOp, source=value, static_position=position, result=scalar_of(value.type)).result


def mask_below(builder: Builder, bounds: Sequence[Mixed], shape: Sequence[int]) -> Value | None:
    """None if it would select every lane."""
    if list(bounds) == list(shape):
        return None
    operands = [as_index(builder, bound) for bound in bounds]
    return builder.value(vector.CreateMaskOp, operands, VectorType(tuple(shape), I1))


def under_mask(builder: Builder, op: Operation, mask: Value | None) -> Value:
    """Inserts a maskable op, inside a vector.mask if there is a mask."""
    if mask is not None:
        body = Block()
        body.insert(op)
        body.insert(vector.YieldOp(op.loc, op.results))
        op = vector.MaskOp(op.loc, (mask,), op.result_types, regions=(Region(body),))
    return builder.insert(op).results[0]


def contract(
    builder: Builder, operands: Sequence[Value], dims: Sequence[Dims], mask: Value | None = None, kind: str = "add"
) -> Value:
    """The operands are two factors and the accumulator. A mask runs along all the loops, in increasing order."""
    loops = sorted({*dims[0], *dims[1]})
    op = vector.ContractOp.build(
        builder.loc,
        **dict(zip(("lhs", "rhs", "acc"), operands, strict=True)),
        indexing_maps=[AffineMap.projection(len(loops), map(loops.index, each)) for each in dims],
        iterator_types=["parallel" if loop in dims[2] else "reduction" for loop in loops],
        kind=kind,
        result=operands[2].type,
    )
    return under_mask(builder, op, mask)


def _transfer_fields(
    builder: Builder, base: Value, indices: Sequence[Mixed], along: Sequence[int | None], in_bounds: Sequence[bool]
) -> dict[str, object]:
    results = tuple(AffineConstant(0) if dim is None else AffineDim(dim) for dim in along)
    return {
        "base": base,
        "indices": [as_index(builder, index) for index in indices],
        "permutation_map": AffineMap(len(indices), 0, results),
        "in_bounds": list(in_bounds) or [True] * len(along),
    }


def read(
    builder: Builder,
    base: Value,
    indices: Sequence[Mixed],
    along: Sequence[int | None],
    type: VectorType,
    *,
    mask: Value | None = None,
    padding: Value | None = None,
    in_bounds: Sequence[bool] = (),
) -> Value:
    """`along` has the dimension of `base` for each of the vector's. All are in bounds, unless `in_bounds` is given."""
    fields = _transfer_fields(builder, base, indices, along, in_bounds)
    padding = padding or filler(builder, type.element)
    return builder.build(vector.TransferReadOp, padding=padding, mask=mask, result=type, **fields).result


def write(
    builder: Builder,
    value: Value,
    base: Value,
    indices: Sequence[Mixed],
    along: Sequence[int | None],
    *,
    mask: Value | None = None,
    in_bounds: Sequence[bool] = (),
) -> Sequence[Value]:
    """As `read`. Returns the updated tensor, or nothing for a buffer."""
    fields = _transfer_fields(builder, base, indices, along, in_bounds)
    updated = base.type if isinstance(base.type, TensorType) else None
    return builder.build(vector.TransferWriteOp, value=value, mask=mask, updated=updated, **fields).results
