"""Loop unrolling, for affine.for and scf.for.

The trips keep their order, so it is always legal. It is refused where the code or the stack would grow too much, and
where the new step would not fit its type.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from lowerdeck.dialects import affine, arith
from lowerdeck.ir.attributes import IntegerAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.diagnostics import CompileError, count
from lowerdeck.ir.operation import Operation, OpT, Use, Value
from lowerdeck.ir.types import INDEX
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.loops import counted
from lowerdeck.passes.loops.counted import Counted, Growth, known_trips
from lowerdeck.passes.refusal import Refusal, remarking
from lowerdeck.passes.transforms.stack import stack_allocations, stack_elements

_FULLY = -1
_MAX_STACK_ELEMENTS = 1 << 12


class Unrolled(NamedTuple):
    """Either loop is None if it is not needed, or ran just once and was replaced by its body."""

    main: Counted | None
    remainder: Counted | None


def unroll(loop: Counted, factor: int, growth: Growth | None = None) -> Unrolled:
    """Makes each trip do the work of `factor` trips."""
    trips, step = known_trips(loop), _step(loop)
    if trips == factor:
        unroll_fully(loop, growth)
        return Unrolled(None, None)
    if factor == 1:
        return Unrolled(loop, None)
    if trips is not None and trips < factor:
        raise Refusal(f"it has {count(trips, 'trip')}, fewer than the factor of {factor}")
    _check_stack(loop, factor)
    (growth or Growth()).spend(loop, factor)
    remainder = lengthen_step(loop, factor)
    body = loop.body.entry
    ops, end = body.ops, body.terminator
    builder, carried = Builder(loop.loc, body, end), list(end.operands)
    for trip in range(1, factor):
        carried = _copy_trip(builder, loop, ops, (body.args[0], step, trip), carried)
    end.set_operands(carried)
    return Unrolled(*(None if each is None or promote_single_trip(each) else each for each in (loop, remainder)))


def lengthen_step(loop: Counted, factor: int) -> Counted | None:
    """Multiplies the step, and returns the loop over the trips that are left over, if there may be any.

    The caller must then make the body do the work of `factor` trips.
    """
    type, step = counted.variable_of(loop).type, counted.constant_step(loop)
    if (step or 1) * factor > counted.largest_step(type):
        raise Refusal(f"its step times {factor} would not fit in {'32 bits' if type is INDEX else type}")
    if isinstance(loop, affine.ForOp):
        rest = counted.split_affine(loop, loop.step * factor)
        loop.set_attr("step", IntegerAttr(loop.step * factor, INDEX))
        return rest
    builder, trips = Builder.ahead_of(loop), known_trips(loop)
    point = None
    if step is None:  # if the product overflows, the remainder takes all the trips
        fits, block = counted.scaled_step(builder, loop.step, factor)
        end = counted.from_lower_bound(builder, loop, counted.whole_blocks(builder, loop, block))
        point = builder.like(arith.SelectOp, fits, end, loop.lower_bound)
    else:
        block = arith.constant(builder, step * factor, type)
        if trips is None:
            point = counted.from_lower_bound(builder, loop, counted.whole_blocks(builder, loop, block))
        elif trips % factor:
            point = counted.advanced(builder, loop, loop.lower_bound, step, trips - trips % factor)
    remainder = None if point is None else counted.split_at(loop, point)
    Use(loop, 2).set(block)
    return remainder


def unroll_fully(loop: Counted, growth: Growth | None = None) -> None:
    """Replaces the loop by a copy of its body for each trip."""
    trips = known_trips(loop)
    if trips is None:
        raise Refusal("its trip count is not constant")
    if trips:
        _check_stack(loop, trips, leaves_loop=True)
        (growth or Growth()).spend(loop, trips - 1)
    builder, body, step = Builder.ahead_of(loop), loop.body.entry, _step(loop)
    ops, carried = body.ops, list(counted.inits_of(loop))
    if trips:
        first = counted.first_value(builder, loop)
        for trip in range(trips - 1):
            carried = _copy_trip(builder, loop, ops, (first, step, trip), carried)
        # The last trip takes the ops themselves, so that handles to them stay valid.
        last = counted.advanced(builder, loop, first, step, trips - 1) if body.args[0].uses else first
        for argument, value in zip(body.args, (last, *carried), strict=True):
            argument.replace_uses(value)
        carried = list(ops[-1].operands)
        ops[-1].erase()
        body.move_ops(builder.block, loop)
    loop.replace(carried)


def promote_single_trip(loop: Counted) -> bool:
    """Replaces the loop by its body, if it runs just once. Returns whether it did."""
    if known_trips(loop) != 1:
        return False
    try:
        unroll_fully(loop)
    except Refusal:
        return False
    return True


def _step(loop: Counted) -> int | Value:
    return counted.constant_step(loop) or loop.step


def _copy_trip(
    builder: Builder, loop: Counted, ops: list[Operation], trip: tuple[Value, int | Value, int], carried: list[Value]
) -> list[Value]:
    variable, *arguments = loop.body.entry.args
    values = dict(zip(arguments, carried, strict=True))
    if variable.uses:
        values[variable] = counted.advanced(builder, loop, *trip)
    return counted.copy_trip(builder, ops, values)


def _check_stack(loop: Counted, copies: int, *, leaves_loop: bool = False) -> None:
    """The stack buffers of a trip end with it. Those of its copies last until the scope around them ends."""
    elements = sum(map(stack_elements, stack_allocations(loop)))
    if not elements:
        return
    block, owner = loop.parent, loop.parent_op
    assert block is not None and owner is not None
    piles_up = leaves_loop and not (owner.is_allocation_scope and block.prev is None)
    if piles_up or (copies > 1 and elements * copies > _MAX_STACK_ELEMENTS):
        raise Refusal("the stack buffers of its trips would pile up")


def innermost(root: Operation, kind: type[OpT]) -> Iterator[OpT]:
    """The ops of a kind that hold no other, in order."""
    loops = [op for op in root.walk() if isinstance(op, kind)]
    outer = {loop.enclosing(kind) for loop in loops}
    return (loop for loop in loops if loop not in outer)


class UnrollAffineLoops(Pass, name="affine-loop-unroll"):
    """Unrolls the innermost affine loops."""

    unroll_factor: int = option(default=4, help="The trips that each new trip does; -1 unrolls fully.")
    unroll_full: bool = option(default=False, help="The older spelling of unroll-factor=-1.")
    unroll_full_threshold: int = option(default=-1, help="Unroll fully just the loops of at most this many trips.")
    unroll_up_to_factor: bool = option(default=False, help="Unroll fully a loop with fewer trips than the factor.")
    unroll_num_reps: int = option(default=1, help="How often to unroll the loops that are then innermost.")
    cleanup_unroll: bool = option(default=False, help="Unroll fully the loop over the trips that are left over.")

    @property
    def _is_full(self) -> bool:
        return self.unroll_full or self.unroll_factor == _FULLY

    def run(self, root: Operation, context: Context) -> None:
        if self.unroll_factor < 1 and not self._is_full:
            message = f"option 'unroll-factor' of {self.name} must be positive or -1, not {self.unroll_factor}"
            raise CompileError("invalid_option", message)
        growth = Growth.of(root)
        if self._is_full and self.unroll_full_threshold >= 0:
            for loop in [op for op in reversed(root.walk()) if isinstance(op, affine.ForOp)]:
                if (trips := known_trips(loop)) is not None and trips <= self.unroll_full_threshold:
                    self._unroll(loop, growth, context)
        else:
            for _ in range(self.unroll_num_reps):
                if not sum(self._unroll(loop, growth, context) for loop in innermost(root, affine.ForOp)):
                    break
        counted.restore_affine_rules(root, context.symbols)

    def _unroll(self, loop: affine.ForOp, growth: Growth, context: Context) -> bool:
        """Returns whether the loop changed."""
        trips, step = known_trips(loop), loop.step
        is_short = trips is not None and trips < self.unroll_factor
        with remarking(context, "unrolled", loop):
            if self._is_full or (is_short and (self.unroll_up_to_factor or self.cleanup_unroll)):
                unroll_fully(loop, growth)
            else:
                rest = unroll(loop, self.unroll_factor, growth).remainder
                if self.cleanup_unroll and isinstance(rest, affine.ForOp) and trips is not None:
                    self._unroll(rest, growth, context)
        return loop.parent is None or loop.step != step
