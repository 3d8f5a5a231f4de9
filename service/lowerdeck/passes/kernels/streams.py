"""A kernel on flat memory: each access is a start, and a stride for each loop.

Shapes, transposes and broadcasts are gone at this level, so loops that follow each other in memory can be merged.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from lowerdeck.dialects import memref
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import MemRefType
from lowerdeck.passes.fusion.nests import Access, Kernel, Loop, Nest
from lowerdeck.passes.kernels.emitter import Emitter
from lowerdeck.passes.linalg.interchange import geometry


@dataclass(eq=False)
class Stream:
    array: Value | None  # None for a position, whose value is the address itself
    memory: Value | None  # a memref of rank 1; None for a position, and for a temporary until a task allocates it
    offset: Mixed
    strides: dict[Loop, Mixed]

    def stride(self, loop: Loop | None) -> Mixed:
        return 0 if loop is None else self.strides.get(loop, 0)

    def address(self, builder: Emitter, positions: Mapping[Loop, Mixed]) -> Mixed:
        """A loop that has no position counts as 0."""
        total = self.offset
        for loop, position in positions.items():
            total = builder.add(total, builder.multiply(position, self.stride(loop)))
        return total

    def restarted(self, builder: Emitter, old: Loop, start: Mixed, steps: Mapping[Loop, Mixed]) -> Stream:
        """With `old` replaced by `start` plus a multiple of each new loop."""
        strides = {loop: stride for loop, stride in self.strides.items() if loop is not old}
        strides.update({loop: builder.multiply(self.stride(old), step) for loop, step in steps.items()})
        return Stream(self.array, self.memory, self.address(builder, {old: start}), strides)

    def is_run(self, loops: Sequence[Loop]) -> bool:
        """Whether these loops, outermost first, step through memory as one would."""
        pairs = ((self.stride(outer), self.stride(inner), inner.size) for outer, inner in pairwise(loops))
        return all(
            isinstance(step, int) and isinstance(size, int) and wide == step * size for wide, step, size in pairs
        )


@dataclass(eq=False)
class Stage:
    nest: Nest
    parallel: list[Loop]  # inside a row, outermost first
    reductions: list[Loop]
    streams: dict[Value, Stream]  # for each argument of the body

    @property
    def loops(self) -> list[Loop]:
        return self.parallel + self.reductions

    def streams_behind(self, value: Value) -> list[Stream]:
        _, needed = self.nest.needed_for([value])
        return [stream for argument, stream in self.streams.items() if argument in needed]


class _Layout(NamedTuple):
    memory: Value | None
    offset: Mixed
    strides: Sequence[Mixed]


@dataclass(eq=False)
class FlatKernel:
    rows: list[Loop]
    stages: list[Stage]
    is_relaxed: bool
    temporaries: dict[Value, Mixed] = field(default_factory=dict)  # the elements of each, in one row

    @property
    def streams(self) -> list[Stream]:
        return [stream for stage in self.stages for stream in stage.streams.values()]


def flatten(builder: Emitter, kernel: Kernel) -> FlatKernel:
    layouts: dict[Value | None, _Layout] = {None: _Layout(None, 0, [1])}
    layouts.update({array: _layout_of_buffer(builder, array) for array in (*kernel.inputs, *kernel.outputs)})
    flat = FlatKernel(_as_written(kernel.rows, kernel.stages[-1]), [], kernel.is_relaxed)
    for nest in kernel.stages:
        for array, subscripts in nest.writes.values():
            if array is not None and array not in layouts:
                sizes = [_extent(builder, each.terms) for each in subscripts]
                layouts[array] = _Layout(None, 0, _row_major(builder, sizes))
                flat.temporaries[array] = builder.product(sizes)
        accesses = (nest.reads | nest.writes).items()
        streams = {argument: _stream(builder, access, layouts[access.array]) for argument, access in accesses}
        parallel = _as_written([loop for loop in nest.parallel if loop not in kernel.rows], nest)
        own = list(streams.values())
        flat.stages.append(
            Stage(nest, _merged(builder, parallel, own), _merged(builder, nest.reductions, own), streams)
        )
    flat.rows = _merged(builder, flat.rows, flat.streams)
    return flat


def flat_view(builder: Emitter, buffer: Value, length: Mixed) -> Value:
    """From the start of the buffer's allocation, in the default memory space."""
    whole = buffer.type_as(MemRefType)
    if whole.space is not None:
        buffer = builder.value(
            memref.MemorySpaceCastOp, (buffer,), MemRefType(whole.shape, whole.element, whole.layout)
        )
    type = MemRefType((None,), whole.element)
    return memref.ReinterpretCastOp.create(builder, buffer, [0], [builder.index(length)], [1], type)


def _layout_of_buffer(builder: Emitter, buffer: Value) -> _Layout:
    offset, sizes, strides = geometry(buffer, builder)
    length = builder.add(offset, 1)
    for size, stride in zip(sizes, strides, strict=True):
        length = builder.add(length, builder.greatest(builder.multiply(builder.subtract(size, 1), stride), 0))
    return _Layout(flat_view(builder, buffer, length), offset, strides)


def _row_major(builder: Emitter, sizes: Sequence[Mixed]) -> list[Mixed]:
    return [builder.product(sizes[dimension + 1 :]) for dimension in range(len(sizes))]


def _extent(builder: Emitter, terms: Mapping[Loop, int]) -> Mixed:
    total: Mixed = 1
    for loop, factor in terms.items():
        total = builder.add(total, builder.multiply(builder.subtract(loop.size, 1), factor))
    return builder.greatest(total, 1)


def _stream(builder: Emitter, access: Access, layout: _Layout) -> Stream:
    stream = Stream(access.array, layout.memory, layout.offset, {})
    for subscript, stride in zip(access.subscripts, layout.strides, strict=True):
        stream.offset = builder.add(stream.offset, builder.multiply(stride, subscript.constant))
        for loop, factor in subscript.terms.items():
            stream.strides[loop] = builder.add(stream.stride(loop), builder.multiply(stride, factor))
    return stream


def _as_written(loops: Iterable[Loop], nest: Nest) -> list[Loop]:
    """In the order of the first output's dimensions."""
    subscripts = next(iter(nest.writes.values())).subscripts
    places = {loop: (number, -factor) for number, each in enumerate(subscripts) for loop, factor in each.terms.items()}
    return sorted(loops, key=lambda loop: places.get(loop, (0, 0)))


def _merged(builder: Emitter, loops: Sequence[Loop], streams: Sequence[Stream]) -> list[Loop]:
    """Neighbours that every stream steps through as one become one loop. The order of the trips stays."""
    found = list(loops[:1])
    for inner in loops[1:]:
        outer = found[-1]
        if not all(stream.is_run([outer, inner]) for stream in streams):
            found.append(inner)
            continue
        found[-1] = Loop(builder.multiply(outer.size, inner.size), inner.is_reduction)
        for stream in streams:
            stream.strides.pop(outer, None)
            if stride := stream.strides.pop(inner, 0):
                stream.strides[found[-1]] = stride
    return found
