"""What the transforms of affine.for and scf.for share: trip counts, copies of a body, and a loop cut in two.

A loop's variable never wraps, whatever its bounds, and a loop whose bounds are the wrong way round does not run.
The arithmetic here keeps both true. The bounds that the program itself gives by a map are taken not to overflow.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from lowerdeck.dialects import affine, arith, scf
from lowerdeck.dialects.loops import trip_count as trips_between
from lowerdeck.dialects.semantics.integers import NARROW_INDEX_WIDTH
from lowerdeck.ir.affine import AffineConstant
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.cloning import Cloner
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Use, Value, replace_all_uses
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import INDEX, bit_width
from lowerdeck.passes.loops.affine_terms import AffineTerms
from lowerdeck.passes.loops.lower_affine import lower_misplaced_affine_ops
from lowerdeck.passes.refusal import Refusal
from lowerdeck.passes.transforms.affine_rules import hide_forbidden_operands

Counted = affine.ForOp | scf.ForOp
CountedT = TypeVar("CountedT", bound=Counted)

MAX_COPIED_OPS = 1 << 16


class Growth:
    """How many more ops may be copied. One pass shares one, so that nested copies cannot multiply without bound."""

    def __init__(self, allowance: int = MAX_COPIED_OPS) -> None:
        self._allowance = self._left = allowance

    @staticmethod
    def of(root: Operation) -> Growth:
        """The allowance of a pass, which grows with its input."""
        return Growth(MAX_COPIED_OPS + 8 * len(root.walk()))

    def spend(self, loop: Operation, copies: int) -> None:
        needed = copies * len(loop.walk())
        if needed > self._left:
            raise Refusal(f"its {needed:,} new ops would pass the fixed limit of {self._allowance:,} copied ops")
        self._left -= needed


def restore_affine_rules(root: Operation, symbols: SymbolTables) -> None:
    """Call this after loop transforms, which may give an affine op a value that is no valid dimension or symbol."""
    hide_forbidden_operands(root)
    lower_misplaced_affine_ops(root, symbols)


def variable_of(loop: Counted) -> Value:
    return loop.body.entry.args[0]


def inits_of(loop: Counted) -> Sequence[Value]:
    return [each.init.value for each in loop.carried()]


def constant_step(loop: Counted) -> int | None:
    """None for a step that is not positive, too: that loop is valid only where it does not run."""
    step = loop.step if isinstance(loop, affine.ForOp) else loop.constant_bounds()[2]
    return step if step is not None and step > 0 else None


def largest_step(type: Type) -> int:
    return (1 << (NARROW_INDEX_WIDTH if type is INDEX else bit_width(type)) - 1) - 1


def known_trips(loop: Counted) -> int | None:
    """The trip count, which may be constant though the bounds are not, as from `%i` to `%i + 4`."""
    if (trips := loop.constant_trip_count()) is not None:
        return trips
    terms = AffineTerms()
    if isinstance(loop, affine.ForOp):
        lowers, uppers = terms.bounds(loop)
        spans = [upper - lower for upper in uppers for lower in lowers] if len(lowers) * len(uppers) <= 64 else []
    else:
        is_affine = loop.step.type is INDEX and not loop.unsigned_cmp
        spans = [terms.composed(loop.upper_bound) - terms.composed(loop.lower_bound)] if is_affine else []
    numbers = [number for span in spans if (number := terms.constant(span)) is not None]
    return trips_between(0, min(numbers), constant_step(loop)) if spans and len(numbers) == len(spans) else None


def first_value(builder: Builder, loop: Counted) -> Value:
    if isinstance(loop, scf.ForOp):
        return loop.lower_bound
    terms = AffineTerms()
    return terms.value(builder, *terms.bounds(loop)[0], is_max=True)


def advanced(builder: Builder, loop: Counted, start: Value, step: int | Value, trips: int) -> Value:
    """The loop's variable, `trips` steps after it was `start`."""
    if not trips:
        return start
    if isinstance(step, Value):
        offset = builder.like(arith.MulIOp, step, arith.constant(builder, trips, start.type)) if trips > 1 else step
    elif isinstance(loop, affine.ForOp):
        terms = AffineTerms()
        return terms.value(builder, terms.dim(start) + step * trips)
    elif (number := start.constant_int) is not None:
        return arith.constant(builder, number + step * trips, start.type)
    else:
        offset = arith.constant(builder, step * trips, start.type)
    return builder.like(arith.AddIOp, start, offset)


def copy_trip(builder: Builder, ops: Sequence[Operation], values: dict[Value, Value]) -> list[Value]:
    """Copies a body's ops, given the values of its arguments. Returns what its terminator, the last op, yields."""
    cloner = Cloner(values)
    for op in ops[:-1]:
        builder.insert(cloner.op(op))
    return [values.get(value, value) for value in ops[-1].operands]


def continuation(loop: CountedT) -> CountedT:
    """A copy just after the loop, which starts from its results and takes over their uses. The caller sets bounds."""
    assert loop.parent is not None
    copy = Cloner().op(loop)
    loop.parent.insert(copy, loop.next)
    replace_all_uses(loop.results, copy.results)
    copy.set_operands([*copy.operands[: len(copy.operands) - len(copy.results)], *loop.results])
    return copy


def split_at(loop: scf.ForOp, point: Value) -> scf.ForOp:
    """Returns the loop over the trips from `point` on, which must be one of the variable's values or past them all."""
    rest = continuation(loop)
    Use(loop, 1).set(point)
    Use(rest, 0).set(point)
    return rest


def distance(builder: Builder, lower: Value, upper: Value, *, is_unsigned: bool = False) -> Value:
    """From one bound to the other, as an unsigned number; 0 for a loop that does not run."""
    end = builder.like(arith.MaxUIOp if is_unsigned else arith.MaxSIOp, upper, lower)
    return end if lower.constant_int == 0 else builder.like(arith.SubIOp, end, lower)


def safe_divisor(builder: Builder, step: Value) -> Value:
    """A loop that does not run may have a step of 0."""
    if step.constant_int:
        return step
    return builder.like(arith.MaxUIOp, step, arith.constant(builder, 1, step.type))


def whole_blocks(builder: Builder, loop: scf.ForOp, block: Value) -> Value:
    """The length of the longest start of the loop's range that is a multiple of `block`."""
    span = distance(builder, loop.lower_bound, loop.upper_bound, is_unsigned=loop.unsigned_cmp)
    return builder.like(arith.SubIOp, span, builder.like(arith.RemUIOp, span, safe_divisor(builder, block)))


def from_lower_bound(builder: Builder, loop: scf.ForOp, offset: Value) -> Value:
    return offset if loop.lower_bound.constant_int == 0 else builder.like(arith.AddIOp, loop.lower_bound, offset)


def scaled_step(builder: Builder, step: Value, factor: int) -> tuple[Value, Value]:
    """Whether `step * factor` is a valid step; and that product if it is, or else `step`."""
    fits = arith.compare(builder, "ule", step, arith.constant(builder, largest_step(step.type) // factor, step.type))
    product = builder.like(arith.MulIOp, step, arith.constant(builder, factor, step.type))
    return fits, builder.like(arith.SelectOp, fits, product, step)


def split_affine(loop: affine.ForOp, block: int) -> affine.ForOp | None:
    """Ends the loop after a whole number of blocks of its range. Returns the loop over the rest, if there may be any.

    A block is a multiple of the step.
    """
    terms = AffineTerms()
    lowers, uppers = terms.bounds(loop)
    trips = known_trips(loop)
    if trips is not None and trips * loop.step % block == 0:
        return None
    if len(lowers) == 1 and all(terms.constant((upper - lowers[0]) % block) == 0 for upper in uppers):
        return None
    if len(lowers) > 1 or (len(uppers) > 1 and trips is None):
        if not all(bound.is_symbolic for side in (lowers, uppers) if len(side) > 1 for bound in side):
            raise Refusal("where its last trips start is not affine, as a bound is a min or a max of other variables")
        builder = Builder.ahead_of(loop)
        if len(lowers) > 1:
            lowers = [terms.symbol(terms.value(builder, *lowers, is_max=True))]
        if len(uppers) > 1:
            uppers = [terms.symbol(terms.value(builder, *uppers))]
    (lower,), upper = lowers, uppers[0]
    rest = continuation(loop)
    if trips is not None:
        point = lower + trips * loop.step // block * block
        terms.set_bounds(loop, lowers, [point])
        terms.set_bounds(rest, [point], uppers)
    else:
        is_exact = block.bit_count() == 1 or terms.cannot_wrap(upper - lower)
        point = upper - (upper - lower if is_exact else upper % block - lower % block) % block
        # Where the loop does not run, the point is below both bounds, or has even wrapped.
        is_below = (block.bit_count() == 1 and terms.constant(lower % block) == 0) or terms.cannot_wrap(point)
        if lower is AffineConstant(0) and is_below:
            point = upper // block * block
        terms.set_bounds(loop, lowers, [point] if is_below else [point, upper])
        terms.set_bounds(rest, [lower, point], uppers)
    return rest
