"""Constant operands of products, rearranged at compile time into the order in which the tiles read them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise

import numpy as np
from numpy.lib.stride_tricks import as_strided

from lowerdeck.ir.packing import Array
from lowerdeck.passes.fusion.nests import Loop, likely_trips
from lowerdeck.passes.kernels.blocking import Blocking
from lowerdeck.passes.kernels.streams import Stream

Packer = Callable[[Array], Array]  # from the elements of a whole constant, flat, to the packed ones


def is_static(stream: Stream) -> bool:
    return all(isinstance(number, int) for number in (stream.offset, *stream.strides.values()))


def _matrix(elements: Array, stream: Stream, rows: Sequence[Loop], columns: Sequence[Loop]) -> Array:
    loops = [*rows, *columns]
    shape, strides = [likely_trips([loop]) for loop in loops], np.array([stream.stride(loop) for loop in loops])
    reach = strides * (np.array(shape) - 1)
    start = stream.offset
    assert isinstance(start, int)
    assert start + reach[reach < 0].sum() >= 0 and start + reach[reach > 0].sum() < elements.size
    view = as_strided(elements[start:], shape, tuple(strides * elements.itemsize), writeable=False)
    return view.reshape(likely_trips(rows), likely_trips(columns))


def in_rows(stream: Stream, rows: Sequence[Loop], depth: Sequence[Loop]) -> Packer:
    return lambda elements: np.ascontiguousarray(_matrix(elements, stream, rows, depth)).reshape(-1)


def _extents(blocking: Blocking) -> Iterator[tuple[int, int]]:
    full, rest = divmod(likely_trips([blocking.loops[blocking.cut]]), blocking.step)
    lengths = [blocking.size] * full + [rest * blocking.inner_size] * bool(rest)
    return pairwise(accumulate(lengths * likely_trips(blocking.loops[: blocking.cut]), initial=0))


def block_elements(depth: Blocking, columns: Blocking, panel: int) -> int:
    """The room of one block of columns, at all depths."""
    return likely_trips(depth.loops) * -(-columns.size // panel) * panel


def in_panels(stream: Stream, depth: Blocking, columns: Blocking, panel: int) -> Packer:
    """By block of columns, block of depth, panel, and row. Zeros fill the last panel of each block."""

    def pack(elements: Array) -> Array:
        matrix = _matrix(elements, stream, depth.loops, columns.loops)
        packed = np.zeros((columns.likely_count, block_elements(depth, columns, panel)), elements.dtype)
        for room, (left, right) in zip(packed, _extents(columns), strict=True):
            block = matrix[:, left:right]
            block = np.pad(block, ((0, 0), (0, (left - right) % panel))) if (right - left) % panel else block
            for top, bottom in _extents(depth):
                panels = block[top:bottom].reshape(bottom - top, -1, panel).swapaxes(0, 1)
                room[top * block.shape[1] : bottom * block.shape[1]].reshape(panels.shape)[:] = panels
        return packed.reshape(-1)

    return pack

    return pack
