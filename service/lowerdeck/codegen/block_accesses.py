"""Decides at a launch whether a kernel's blocks may run on several threads, with the results that they give in order.

A pass describes the kernel's accesses, and the sandboxed child puts the launch's numbers in. So this module uses only
the standard library, and the description is plain JSON.

The grid may be cut across an axis if blocks that differ on that axis touch no element in common of a buffer that the
kernel writes. One subscript of the buffer must show that, and the buffer must overlap neither itself nor another.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple, TypeAlias

from lowerdeck.codegen import abi

Polynomial: TypeAlias = Sequence[tuple[int, Sequence[str]]]
"""Each term is a coefficient and some names. At most one name is a variable, and the launch fixes the rest."""

# The variables. A loop's variable counts its trips, and is named after this stem.
BLOCK, THREAD, LOOP = "block.", "thread.", "loop."
# The names that are fixed: the sizes of each axis, and the kernel's scalar parameters by their positions.
GRID_SIZE, BLOCK_SIZE, PARAMETER = "grid_size.", "block_size.", "parameter."
LEAST_WORK = 2**20  # Deciding takes some tens of microseconds.
_LARGEST_SUBSCRIPT = 2**31  # A kernel may compute one in 32 bits.


def is_variable(name: str) -> bool:
    return name.startswith((BLOCK, THREAD, LOOP))


class Buffer(NamedTuple):
    position: int
    """Of the first scalar of its descriptor, among the kernel's parameters."""
    rank: int
    element_bytes: int
    subscripts: Sequence[Sequence[Polynomial]] | None
    """None if it is only read. Else for each dimension that is understood, the subscript of every access."""


class BlockAccesses(NamedTuple):
    work: int
    """Of one thread, in operations."""
    buffers: Sequence[Buffer]
    loops: Mapping[str, tuple[Polynomial, Polynomial]]
    """The span and the step of the loops whose trips are fixed by the launch."""
    widths: Sequence[int]
    """The bytes of each parameter that is an integer or an address; 0 for the others."""


def independent_axes(
    accesses: BlockAccesses, parameters: Sequence[int], grid: Sequence[int], block: Sequence[int]
) -> list[int]:
    """The axes across which the grid may be cut."""
    buffers = [Buffer(*each) for each in accesses.buffers]
    extents = [_extent(each, parameters) for each in buffers]
    for (one, first), (other, second) in combinations(zip(buffers, extents, strict=True), 2):
        is_written = one.subscripts is not None or other.subscripts is not None
        if is_written and max(first.start, second.start) < min(first.stop, second.stop):
            return []
    written = [(each, each.subscripts) for each in buffers if each.subscripts is not None]
    if not all(_is_injective(each, parameters) for each, _ in written):
        return []
    launch = _Launch(accesses, parameters, grid, block)
    return [
        axis
        for axis, size in enumerate(grid)
        if size > 1 and all(any(launch.separates(each, axis) for each in dimensions) for _, dimensions in written)
    ]


def _dimensions(buffer: Buffer, parameters: Sequence[int]) -> list[tuple[int, int]]:
    """The size and the stride of each."""
    scalars = parameters[buffer.position : buffer.position + abi.SIZES + 2 * buffer.rank]
    return list(zip(*abi.split_extents(scalars, buffer.rank), strict=True))


def _extent(buffer: Buffer, parameters: Sequence[int]) -> range:
    """Its addresses, from the lowest to the highest."""
    aligned, offset = (parameters[buffer.position + field] for field in (abi.ALIGNED, abi.OFFSET))
    spans = [max(size - 1, 0) * stride for size, stride in _dimensions(buffer, parameters)]
    low, high = (offset + sum(bound(span, 0) for span in spans) for bound in (min, max))
    return range(aligned + low * buffer.element_bytes, aligned + (high + 1) * buffer.element_bytes)


def _is_injective(buffer: Buffer, parameters: Sequence[int]) -> bool:
    span = 1
    for stride, size in sorted((abs(stride), size) for size, stride in _dimensions(buffer, parameters) if size > 1):
        if stride < span:
            return False
        span += (size - 1) * stride
    return True


class _Launch:
    def __init__(self, accesses: BlockAccesses, parameters: Sequence[int], grid: Sequence[int], block: Sequence[int]):
        def named(stem: str, numbers: Sequence[int]) -> dict[str, int]:
            return {f"{stem}{at}": number for at, number in enumerate(numbers)}

        self._fixed = named(GRID_SIZE, grid) | named(BLOCK_SIZE, block) | named(PARAMETER, parameters)
        self._counts = named(BLOCK, grid) | named(THREAD, block)
        """Each variable is at least 0, and below its count if it has one."""
        for name, bounds in accesses.loops.items():
            span, step = (self._coefficients(each).get("", 0) for each in bounds)
            if step > 0:
                self._counts[name] = max(-(-span // step), 1)

    def _coefficients(self, polynomial: Polynomial) -> dict[str, int]:
        """Of each variable, and of "" for the constant."""
        found: dict[str, int] = {}
        for coefficient, names in polynomial:
            variable = next(filter(is_variable, names), "")
            factor = math.prod(self._fixed[name] for name in names if name != variable)
            found[variable] = found.get(variable, 0) + coefficient * factor
        return found

    def separates(self, subscripts: Sequence[Polynomial], axis: int) -> bool:
        """Whether the block's position on the axis follows from the value of any of these subscripts.

        Each must be `stride * position + small + large`, where the small terms span less than the stride, and the large
        ones are multiples of a number that is at least the stride times the grid's size.
        """
        own, forms = f"{BLOCK}{axis}", list(map(self._coefficients, subscripts))
        if len(strides := {form.pop(own, 0) for form in forms}) != 1:
            return False
        stride, period = abs(strides.pop()), 0
        ends = []
        for form in forms:
            low = high = form.pop("", 0)
            for name, coefficient in form.items():
                if coefficient == 0 or self._counts.get(name) == 1:
                    continue
                if abs(coefficient) >= stride or name not in self._counts:
                    period = math.gcd(period, coefficient)
                else:
                    reach = coefficient * (self._counts[name] - 1)
                    low, high = low + min(reach, 0), high + max(reach, 0)
            ends += [low, high]
        whole = stride * self._counts[own]
        return max(ends) - min(ends) < stride and (period == 0 or period >= whole) and whole <= _LARGEST_SUBSCRIPT
