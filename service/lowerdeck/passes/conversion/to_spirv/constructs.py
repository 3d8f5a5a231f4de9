"""SPIR-V's selections and loops, and the variables that carry values into and out of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from lowerdeck.dialects import arith, spirv
from lowerdeck.dialects.branches import Edge
from lowerdeck.dialects.memref.geometry import Geometry, static_geometry
from lowerdeck.ir.diagnostics import LimitExceeded
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Block, Region, Value, types_of
from lowerdeck.ir.types import I1, INDEX, MemRefType, scalar_of
from lowerdeck.passes.conversion.to_spirv.writer import Buffer, View, Writer

_MAX_DEPTH = 100
ONE_BUFFER = "a SPIR-V pointer cannot be chosen at run time: use views of one buffer, or access each in its own branch"

Step = Callable[[Sequence[Value]], Sequence[Value]]


class Slot:
    """Variables that hold one value. For a memref they hold its offset, sizes and strides; its buffer is fixed."""

    def __init__(self, w: Writer, type: Type) -> None:
        self._w, self._type = w, type
        self._buffer: Buffer | None = None
        self._extents: list[int | Value | None] = []
        if isinstance(type, MemRefType):
            self._variables = []
        elif w.is_split(type):
            self._variables = [w.variable(w.target.carrier(scalar_of(type))) for _ in range(w.lane_count(type))]
        else:
            self._variables = [w.variable(w.target.carrier(type))]

    def set(self, value: Value) -> None:
        held = self._w.held[value]
        if isinstance(held, View):
            self._set_view(held)
            return
        for variable, raw in zip(self._variables, held if isinstance(held, list) else [held], strict=True):
            self._w.store(variable, raw)

    def _set_view(self, view: View) -> None:
        w, extents = self._w, view.geometry.flat
        assert isinstance(self._type, MemRefType)
        if self._buffer is None:
            self._buffer = view.buffer
            for static, extent in zip(static_geometry(self._type).flat, extents, strict=True):
                self._extents.append(w.variable(w.target.index) if static is None and extent is not None else static)
        if view.buffer is not self._buffer:
            raise w.refuse("passes on a memref that may lie in either of two buffers", ONE_BUFFER)
        for variable, extent in zip(self._extents, extents, strict=True):
            if isinstance(variable, Value):
                w.store(variable, raw_extent(w, extent))

    def get(self) -> Value:
        w, type = self._w, self._type
        if isinstance(type, MemRefType):
            if self._buffer is None:
                raise w.refuse("gives a memref that no path defines", "remove the code that is never reached")
            offset, *rest = [w.load(extent) if isinstance(extent, Value) else extent for extent in self._extents]
            return w.wrap(View(self._buffer, Geometry(offset, rest[: type.rank], rest[type.rank :])), type)
        raws = [w.load(variable) for variable in self._variables]
        return w.wrap(raws if w.is_split(type) else raws[0], type)


class Slots:
    def __init__(self, w: Writer, types: Iterable[Type]) -> None:
        self._slots = [Slot(w, type) for type in types]

    def set(self, values: Sequence[Value]) -> None:
        for slot, value in zip(self._slots, values, strict=True):
            slot.set(value)

    def get(self) -> list[Value]:
        return [slot.get() for slot in self._slots]


def raw_extent(w: Writer, extent: int | Value | None) -> Value:
    """A size, a stride or an offset as a raw index."""
    if extent is None:
        hint = "give the kernel's memref a static shape, or pass the sizes and use memref.reinterpret_cast"
        raise w.refuse("needs a dynamic size, stride or offset of an argument, which SPIR-V does not pass", hint)
    return extent if isinstance(extent, Value) else w.raw(w.constant(extent, INDEX))


@contextmanager
def deeper(w: Writer) -> Iterator[None]:
    if w.depth >= _MAX_DEPTH:
        message = f"branches, loops and calls that pass memrefs nest past SPIR-V's limit here of {_MAX_DEPTH}"
        raise LimitExceeded(message, w.op.loc, hint="move inner parts to functions of scalars")
    w.depth += 1
    yield
    w.depth -= 1


def _jump(w: Writer, block: Block) -> None:
    w.builder.insert(spirv.BranchOp.to(w.builder.loc, block))


def _fork(w: Writer, condition: Value, if_true: Block, if_false: Block) -> None:
    w.builder.insert(spirv.BranchConditionalOp.on(w.builder.loc, w.raw(condition), Edge(if_true), Edge(if_false)))


def when(w: Writer, condition: Value, *branches: Callable[[], object]) -> None:
    """The first branch runs if the condition holds, and the second, if there is one, otherwise."""
    header, merge, blocks = Block(), Block(), [Block() for _ in branches]
    w.builder.build(spirv.SelectionOp, selection_control=frozenset(), outputs=(), body=Region(header, *blocks, merge))
    merge.insert(spirv.MergeOp(w.builder.loc))
    with deeper(w), w.builder.at(header):
        _fork(w, condition, *[*blocks, merge][:2])
        for block, branch in zip(blocks, branches, strict=True):
            w.builder.move_to(block)
            branch()
            _jump(w, merge)


def switch(w: Writer, cases: Sequence[tuple[Value, Callable[[], object]]], default: Callable[[], object]) -> None:
    """Builds a switch as a flat sequence of tests, so many cases do not nest. At most one condition may hold."""
    is_default = w.constant(1, I1)
    for condition, branch in cases:
        when(w, condition, branch)
        is_default = w.apply(arith.XOrIOp, is_default, condition)
    when(w, is_default, default)


def choose(w: Writer, condition: Value, then: Callable[[], Value], otherwise: Value) -> Value:
    """A select that evaluates `then` only if the condition holds."""
    slot = Slot(w, otherwise.type)
    slot.set(otherwise)
    when(w, condition, lambda: slot.set(then()))
    return slot.get()


def repeat(w: Writer, goes_on: Callable[[], Value], body: Callable[[], object]) -> None:
    entry, header, test, trip, latch, merge = blocks = [Block() for _ in range(6)]
    w.builder.build(spirv.LoopOp, loop_control=frozenset(), outputs=(), body=Region(*blocks))
    merge.insert(spirv.MergeOp(w.builder.loc))
    for block, following in ((entry, header), (header, test), (latch, header)):
        block.insert(spirv.BranchOp.to(w.builder.loc, following))
    with deeper(w), w.builder.at(test):
        _fork(w, goes_on(), trip, merge)
        w.builder.move_to(trip)
        body()
        _jump(w, latch)


def iterate(
    w: Writer, inits: Sequence[Value], goes_on: Callable[[Sequence[Value]], Value], step: Step
) -> Sequence[Value]:
    """A while loop over values. Returns their final values."""
    slots, state = Slots(w, types_of(inits)), list[Value]()
    slots.set(inits)

    def test() -> Value:
        state.extend(slots.get())
        return goes_on(state)

    repeat(w, test, lambda: slots.set(step(state)))
    return slots.get()


def count_up(
    w: Writer, bounds: Sequence[Value], inits: Sequence[Value], trip: Step, *, is_unsigned: bool = False
) -> Sequence[Value]:
    """`bounds` are the lower, the upper and the step. `trip` takes the counter and then the carried values."""
    lower, upper, stride = bounds

    def step(state: Sequence[Value]) -> Sequence[Value]:
        carried, following = trip(state), w.apply(arith.AddIOp, state[0], stride)
        if w.raw(stride).constant_int != 1:  # the last step might wrap around, and land below the bound again
            has_room = w.compare("ugt", w.apply(arith.SubIOp, upper, state[0]), stride)
            following = w.select(has_room, following, upper)
        return following, *carried

    predicate = "ult" if is_unsigned else "slt"
    return iterate(w, (lower, *inits), lambda state: w.compare(predicate, state[0], upper), step)[1:]
