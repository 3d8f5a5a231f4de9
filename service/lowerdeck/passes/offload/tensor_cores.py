"""Tiles of f16 and bf16 on NVIDIA's tensor cores, by mma.sync of 16 x 8 x 16. The order of a sum is the hardware's."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from lowerdeck.dialects import arith, nvgpu, vector
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.dialects.vector.elements import extract
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import BF16, F16, F32, VectorType
from lowerdeck.passes.kernels.emitter import Values
from lowerdeck.passes.offload.launching import BLOCK, WARP, DeviceEmitter
from lowerdeck.passes.offload.tiles import COLUMNS, ROWS, Tile

_FIRST_CHIP = 80
_SHAPE = _HEIGHT, _WIDTH, _DEPTH = 16, 8, 16
_WARPS = 2, 4  # along a tile's rows, and along its columns
_LINE = 8  # the elements in a row of the squares that ldmatrix loads


def has_tensor_cores(chip: str) -> bool:
    found = re.match(r"sm_([0-9]+)", chip)
    return found is not None and int(found[1]) >= _FIRST_CHIP


def narrow_factors(factors: Sequence[Value]) -> Sequence[Value] | None:
    """The factors as tensor cores take them, if they can."""
    if factors[0].type is F16:
        return factors
    narrow = [each.op.input for each in factors if isinstance(each.op, arith.ExtFOp) and each.type is F32]
    is_usable = len(narrow) == len(factors) and {each.type for each in narrow} in ({F16}, {BF16})
    return narrow if is_usable else None


@dataclass(frozen=True)
class TensorCoreTile(Tile):
    """Both factors have the depth innermost in shared memory. Both counts are even: one mma.sync gives a lane 2 x 2."""

    @property
    def depth(self) -> int:
        return _DEPTH if max(self.counts) > 4 else 2 * _DEPTH

    @property
    def _stride(self) -> int:
        return self.depth + _LINE  # so that the rows of a square are in different banks

    def size(self, side: int) -> int:
        return self.extent(side) * self._stride

    def slot(self, builder: DeviceEmitter, side: int, position: Mixed, depth: Mixed) -> Mixed:
        return builder.add(builder.multiply(position, self._stride), depth)

    def _first_of_warp(self, builder: DeviceEmitter, side: int, thread: Value) -> Mixed:
        return builder.multiply(builder.digits(thread, [*_WARPS, WARP])[side], self.extent(side) // _WARPS[side])

    def position(self, builder: DeviceEmitter, side: int, thread: Value, number: Mixed) -> Mixed:
        _, group, member = builder.digits(thread, [_WARPS[ROWS] * _WARPS[COLUMNS], 8, 4])
        if side == ROWS:
            within = builder.add(builder.multiply(number, _LINE), group)
        else:
            pair, half = builder.digits(number, [self.counts[side] // 2, 2])
            within = builder.add(builder.multiply(pair, _WIDTH), builder.add(builder.multiply(member, 2), half))
        return builder.add(self._first_of_warp(builder, side, thread), within)

    def _fragments(self, builder: DeviceEmitter, side: int, thread: Value, memory: Value, depth: int) -> Values:
        extent = _SHAPE[side]
        _, half, line = builder.digits(thread, [BLOCK // (2 * extent), 2, extent])
        first = builder.add(self._first_of_warp(builder, side, thread), line)
        start = self.slot(builder, side, first, builder.add(builder.multiply(half, _LINE), depth))
        squares = extent * _DEPTH // _LINE**2
        fields = {"memref": memory, "transpose": False, "tiles": squares}
        places = (builder.add(start, number * extent * self._stride) for number in range(self.counts[side] // 2))
        type = VectorType((squares, 2), self.element)
        return [
            builder.build(nvgpu.LdMatrixOp, indices=[builder.index(each)], result=type, **fields).result
            for each in places
        ]

    def multiply(self, builder: DeviceEmitter, thread: Value, factors: Values, sums: Values) -> Values:
        added, type, within = list(sums), VectorType((2, 2), sums[0].type), list(product(range(2), repeat=2))
        for depth in range(0, self.depth, _DEPTH):
            lhs, rhs = (self._fragments(builder, side, thread, factors[side], depth) for side in (ROWS, COLUMNS))
            for (row, a), (column, b) in product(enumerate(lhs), enumerate(rhs)):
                numbers = [(2 * row + i) * self.counts[COLUMNS] + 2 * column + j for i, j in within]
                c = builder.value(vector.FromElementsOp, [added[number] for number in numbers], type)
                d = builder.build(nvgpu.MmaSyncOp, a=a, b=b, c=c, shape=_SHAPE, result=type).result
                for number, place in zip(numbers, within, strict=True):
                    added[number] = extract(builder, d, place)
        return added
