"""Random numbers."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence

from lowerdeck.dialects import memref
from lowerdeck.dialects.stablehlo import random
from lowerdeck.dialects.stablehlo.calls import CustomCallOp
from lowerdeck.dialects.stablehlo.types import SHAPE_TENSOR, element_kind, element_of, rank_of, shape_of
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import F64, I64, FloatType, IntegerType, MemRefType, TensorType, bit_width
from lowerdeck.passes.conversion.arrays import Array, FrontEnd, Scalar, Size, where
from lowerdeck.passes.conversion.arrays.random_bits import U64, philox, threefry
from lowerdeck.passes.conversion.arrays.shapes import at_least
from lowerdeck.passes.conversion.from_stablehlo.known_sizes import refined, size_at
from lowerdeck.passes.conversion.from_stablehlo.signatures import require_counts
from lowerdeck.passes.conversion.from_stablehlo.table import LOWERINGS, custom_call


def _sizes(result: Value, sizes: Array) -> list[Size]:
    return refined([at_least(size_at(sizes, i), 0) for i in range(rank_of(result))], result)


def _random_bits(op: Operation, a: FrontEnd, algorithm: str, state: Array, shape: Sequence[Size]) -> list[Array]:
    """DEFAULT is Philox. With a state of two words, the key is also the high word of its counter."""
    dtype, (words,) = element_of(op.results[1]), state.static_shape
    width = bit_width(dtype)
    if algorithm == "THREE_FRY":
        bits, *counter = threefry(a, state[0], state[1], shape, max(width, 32))
        state = state.with_element([1], *counter)
    else:
        bits, (low, high) = philox(a, state[0], [state[1], state[2 if words == 3 else 0]], shape, max(width, 32))
        state = state.with_element([1], low)
        state = state.with_element([2], high) if words == 3 else state
    if bits.dtype is not dtype:
        bits = a.map(lambda x: x.astype(IntegerType(width, "unsigned")).view(dtype), bits)
    return [state, bits]


@LOWERINGS.on(random.RngBitGeneratorOp)
def _rng_bit_generator(op: random.RngBitGeneratorOp, a: FrontEnd, state: Array) -> list[Array]:
    return _random_bits(op, a, op.rng_algorithm, state, [size or 0 for size in shape_of(op.output)])


@custom_call("stablehlo.dynamic_rng_bit_generator")
def _dynamic_rng_bit_generator(op: CustomCallOp, a: FrontEnd, *operands: Array) -> list[Array]:
    require_counts(op, 2, 2)
    attr, (state, sizes), (next_state, output) = op.attrs.get("rng_algorithm"), op.operands[:2], op.results
    if attr is None or not random.ALGORITHM.accepts(attr):
        raise op.error("needs the attribute 'rng_algorithm'")
    algorithm = random.ALGORITHM.unwrap(attr)  # type: ignore[arg-type]
    if state.type not in random.state_types(algorithm) or next_state.type is not state.type:
        raise op.error(f"needs a state of {' or '.join(map(str, random.state_types(algorithm)))}")
    if not SHAPE_TENSOR.accepts(sizes.type) or shape_of(sizes) != (rank_of(output),):
        raise op.error(f"needs the {rank_of(output)} sizes of its output, not {sizes.type}")
    if element_kind(element_of(output)) not in ("signed", "unsigned", "float"):
        raise op.error(f"gives integers or floats, not {output.type}")
    return _random_bits(op, a, algorithm, operands[0], _sizes(output, operands[1]))


@LOWERINGS.on(random.RngOp)
def _rng(op: random.RngOp, a: FrontEnd, first: Array, second: Array, sizes: Array) -> Array:
    """Each op has a stream of its own, whose counter is a global, so that every execution draws new numbers."""
    table, type = a.walk.symbols.around(op), MemRefType((), I64)
    name, zero = table.unused_name("rng_counter"), DenseElementsAttr.from_bits(TensorType((), I64), 0)
    table.add(memref.GlobalOp.build(op.loc, sym_name=name, sym_visibility="private", type=type, initial_value=zero))
    cell = a.builder.build(memref.GetGlobalOp, global_name=name, result=type).result
    counter = Scalar(a.builder, a.builder.value(memref.LoadOp, (cell,), I64), U64)
    key, shape = a.scalar(zlib.crc32(name.encode()), U64), _sizes(op.result, sizes)
    bits, counter = threefry(a, key, counter, shape, 64)
    if op.rng_distribution == "NORMAL":
        more_bits, counter = threefry(a, key, counter, shape, 64)
        result = a.map(_normal, first, second, bits, more_bits)
    else:
        result = a.map(_uniform, first, second, bits)
    a.builder.insert(memref.StoreOp(op.loc, (counter.value, cell)))
    return result


def _fraction(bits: Scalar) -> Scalar:
    """In [0, 1)."""
    return (bits >> 11).astype(F64) * 2.0**-53


def _uniform(low: Scalar, high: Scalar, bits: Scalar) -> Scalar:
    if isinstance(low.dtype, FloatType):
        t = _fraction(bits)
        drawn = (low.astype(F64) * (1 - t) + high.astype(F64) * t).astype(low.dtype)
        return where((drawn >= low) & (drawn < high), drawn, low)  # rounding may have reached `high`
    return (low.astype(U64) + bits.call("multiply_high", high.astype(U64) - low.astype(U64))).astype(low.dtype)


def _normal(mean: Scalar, deviation: Scalar, bits: Scalar, more_bits: Scalar) -> Scalar:
    """Box and Muller's transform."""
    standard = (-2 * (1 - _fraction(bits)).call("log")).call("sqrt") * (2 * math.pi * _fraction(more_bits)).call("cos")
    return (mean.astype(F64) + deviation.astype(F64) * standard).astype(mean.dtype)
