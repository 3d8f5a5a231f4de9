"""The two ways to fuse a producer into a kernel that reads its result.

Inlining computes an element where it is read. Joining makes the producer a stage of the kernel, so that one row of its
result exists at a time. Both are always legal on tensors; they fail where the subscripts cannot be matched.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lowerdeck.ir.cloning import Cloner
from lowerdeck.ir.operation import Value
from lowerdeck.passes.fusion.nests import Access, Kernel, Linear, Loop, Nest

Trip = dict[Loop, Linear]  # the producer's parallel loops, in terms of the reader's loops


class Read(NamedTuple):
    kernel: Kernel
    stage: Nest
    argument: Value

    @property
    def access(self) -> Access:
        return self.stage.reads[self.argument]


class _Straddles(Exception):
    """A loop of the reader runs across two of the producer's, as after a reshape."""

    def __init__(self, loop: Loop, inner_size: int) -> None:
        self.loop, self.inner_size = loop, inner_size


def producing_trip(read: Read, producer: Nest) -> Trip | None:
    """Which trip writes the element that is read. It may split loops of the reader's kernel."""
    written = next(write for write in producer.writes.values() if write.array is read.access.array)
    while True:
        try:
            pairs = zip(read.access.subscripts, written.subscripts, strict=True)
            parts = [_delinearized(subscript, place.digits or []) for subscript, place in pairs]
        except _Straddles as straddles:
            read.kernel.split(straddles.loop, straddles.inner_size)
        else:
            found = [part for part in parts if part is not None]
            return {loop: value for part in found for loop, value in part.items()} if found == parts else None


def _delinearized(number: Linear, digits: Sequence[Loop]) -> Trip | None:
    """The value of each digit, innermost first. None unless it is linear: no digit may carry into the next."""
    trip = {}
    for digit in digits[:-1]:
        base = digit.size
        assert isinstance(base, int)
        low = Linear({loop: factor for loop, factor in number.terms.items() if factor % base}, number.constant % base)
        highest = low.constant
        for loop, factor in low.terms.items():
            if factor < 0 or not isinstance(loop.size, int):
                return None
            if factor * loop.size > base and base % factor == 0 and loop.size % (base // factor) == 0:
                raise _Straddles(loop, base // factor)
            highest += factor * (loop.size - 1)
        if highest >= base:
            return None
        high = {loop: factor // base for loop, factor in number.terms.items() if loop not in low.terms}
        trip[digit], number = low, Linear(high, number.constant // base)
    return trip | dict.fromkeys(digits[-1:], number)


def inline(read: Read, producer: Nest) -> bool:
    """Replaces a read by the ops that compute the element. The producer has no reductions, and stays as it is."""
    if (trip := producing_trip(read, producer)) is None:
        return False
    for loop, value in trip.items():
        if (same := value.loop) is not None and same.has_size_of(loop):
            same.axes |= loop.axes
    stage, arrays = read.stage, [write.array for write in producer.writes.values()]
    element = producer.yielded[arrays.index(read.access.array)]
    ops, needed = producer.needed_for([element])
    del stage.reads[read.argument]
    cloner, first = Cloner(), stage.body.first
    for argument, access in producer.reads.items():
        if argument in needed:
            cloner.values[argument] = stage.element(access.substitute(trip), argument)
    for op in ops:
        stage.body.insert(cloner.op(op), first)
    read.argument.replace_uses(cloner.values.get(element, element))
    return True


class Junction(NamedTuple):
    shared: Trip  # the producer's loops that become the kernel's
    rows: list[Loop]  # the kernel's rows afterwards


def junction(reads: Sequence[Read], producer: Nest) -> Junction | None:
    """How the producer would join the one kernel that has all these reads: each row must read only its own part."""
    kernel = reads[0].kernel
    if any(producing_trip(read, producer) is None for read in reads):  # so that no loop is split between those below
        return None
    trips = [trip for read in reads if (trip := producing_trip(read, producer)) is not None]
    if len(trips) != len(reads):
        return None
    shared: Trip = {}
    taken: set[Loop] = set()
    crossing: set[Loop] = set()
    for loop in producer.parallel:
        value, *others = (trip[loop] for trip in trips)
        is_along_rows = value.terms.keys() <= set(kernel.rows) - taken and all(other == value for other in others)
        if is_along_rows and _spans(value, loop):
            shared[loop] = value
            taken.update(value.terms)
        else:
            crossing.update(each for trip in trips for each in trip[loop].terms)
    return Junction(shared, [loop for loop in kernel.rows if loop in taken - crossing])


def _spans(value: Linear, loop: Loop) -> bool:
    """Whether it takes each of the loop's values exactly once."""
    digits = value.digits
    if not digits or len(digits) == 1:
        return bool(digits and digits[0].has_size_of(loop))
    outermost = digits[-1]
    return isinstance(outermost.size, int) and outermost.size * value.terms[outermost] == loop.size


def join(kernel: Kernel, producer: Kernel, how: Junction) -> None:
    """The producer's stages go ahead of the kernel's own."""
    for loop, value in how.shared.items():
        if (same := value.loop) is not None:
            same.axes |= loop.axes
    producer.substitute(how.shared)
    kernel.rows, kernel.stages = how.rows, producer.stages + kernel.stages
