"""Threefry and Philox, the counter-based generators of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".

Counters are given to elements as XLA gives them, so the bits are the same. A key or a counter's word is a ui64.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lowerdeck.ir.types import IntegerType
from lowerdeck.passes.conversion.arrays.array import Array, Size
from lowerdeck.passes.conversion.arrays.builder import Arrays
from lowerdeck.passes.conversion.arrays.scalar import Scalar, where
from lowerdeck.passes.conversion.arrays.shapes import ceiling_divide, product

U32, U64 = IntegerType(32, "unsigned"), IntegerType(64, "unsigned")


def _halves(x: Scalar) -> list[Scalar]:
    return [x.astype(U32), (x >> 32).astype(U32)]


def _joined(low: Scalar, high: Scalar) -> Scalar:
    return low.astype(U64) | high.astype(U64) << 32


def _threefry_block(key: Scalar, counter: Scalar) -> list[Scalar]:
    """Threefry-2x32 with 20 rounds."""
    keys, (x, y) = _halves(key), _halves(counter)
    keys.append(keys[0] ^ keys[1] ^ 0x1BD11BDA)
    x, y = x + keys[0], y + keys[1]
    for group in range(1, 6):
        for distance in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            x = x + y
            y = x ^ (y << distance | y >> 32 - distance)
        x, y = x + keys[group % 3], y + keys[(group + 1) % 3] + group
    return [x, y]


def _philox_block(key: Scalar, low: Scalar, high: Scalar) -> list[Scalar]:
    """Philox-4x32 with 10 rounds."""
    keys, x = _halves(key), [*_halves(low), *_halves(high)]
    for _ in range(10):
        first, second = _halves(x[0].astype(U64) * 0xD2511F53), _halves(x[2].astype(U64) * 0xCD9E8D57)
        x = [second[1] ^ x[1] ^ keys[0], second[0], first[1] ^ x[3] ^ keys[1], first[0]]
        keys = [keys[0] + 0x9E3779B9, keys[1] + 0xBB67AE85]
    return x


def _flat_index(position: Sequence[Scalar], shape: Sequence[Size]) -> Any:
    index: Size = 0
    for at, size in zip(position, shape, strict=True):
        index = at + index * size
    return index


def _word(words: Sequence[Array], block: Size, which: Size) -> Scalar:
    if isinstance(which, int):
        return words[which][block]
    chosen = words[0][block]
    for i, each in enumerate(words[1:], 1):
        chosen = where(which.eq(i), each[block], chosen)
    return chosen


def _choose(a: Arrays, condition: bool | Scalar, if_true: Size, if_false: Size) -> Size:
    if isinstance(condition, bool):
        return if_true if condition else if_false
    return where(condition, a.scalar(if_true), if_false)


def _paired_dimension(a: Arrays, shape: Sequence[Size]) -> tuple[Size, Size, Size]:
    """The first even dimension, or else the first longest: the product of the sizes before it, its size, and after."""
    best: tuple[Any, ...] = (1, 1, product(shape))
    for i, size in enumerate(shape):
        is_better = (best[1] % 2 > 0) & ((size % 2 < 1) | (size > best[1]))
        new = product(shape[:i]), size, product(shape[i + 1 :])
        best = tuple(_choose(a, is_better, *pair) for pair in zip(new, best, strict=True))
    return best


def threefry(a: Arrays, key: Scalar, counter: Scalar, shape: Sequence[Size], width: int) -> tuple[Array, Scalar]:
    """Words of 32 or 64 bits, and the next counter. A block fills two neighbours along one dimension, or one word."""

    def block(i: Size) -> list[Scalar]:
        return _threefry_block(key, counter + a.scalar(i, U64))

    if width == 64:
        bits = a.generate(shape, lambda *at: _joined(*block(_flat_index(at, shape))))
        return bits, counter + a.scalar(product(shape), U64)
    outer, size, inner = _paired_dimension(a, shape)
    pairs = ceiling_divide(size, 2)
    count = product([outer, pairs, inner])
    words = a.compute([count], lambda: block(*a.indices(1)))

    def element(*at: Scalar) -> Scalar:
        flat = _flat_index(at, shape)
        row, i = flat // inner // size, flat // inner % size
        return _word(words, (row * pairs + i // 2) * inner + flat % inner, i % 2)

    return a.generate(shape, element), counter + a.scalar(count, U64)


def philox(
    a: Arrays, key: Scalar, counter: Sequence[Scalar], shape: Sequence[Size], width: int
) -> tuple[Array, list[Scalar]]:
    """Words of 32 or 64 bits, and the next counter, whose low word comes first. A block fills consecutive words."""
    per_block = 128 // width
    count = ceiling_divide(product(shape), per_block)

    def advanced(steps: Size) -> list[Scalar]:
        low = counter[0] + a.scalar(steps, U64)
        return [low, counter[1] + (low < counter[0]).astype(U64)]

    def block() -> list[Scalar]:
        x = _philox_block(key, *advanced(*a.indices(1)))
        return x if width == 32 else [_joined(*x[:2]), _joined(*x[2:])]

    def element(*at: Scalar) -> Scalar:
        flat = _flat_index(at, shape)
        return _word(words, flat // per_block, flat % per_block)

    words = a.compute([count], block)
    return a.generate(shape, element), advanced(count)
