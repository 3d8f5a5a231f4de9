"""Unroll-and-jam, for affine.for and scf.for: unrolls an outer loop, and merges the copies of the loops inside it.

The trips of one group then go through the inner loops in step. That is legal unless a later trip would reach an access
before an earlier trip has made one that conflicts with it. Carried values pass from copy to copy, in their order.
"""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.analysis.dependences import Dependences, Instance, Term, accesses_in, precedes
from lowerdeck.analysis.reductions import reductions
from lowerdeck.dialects import affine, scf
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.cloning import Cloner
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.operation import Block, Effect, Operation, Value
from lowerdeck.ir.types import INDEX
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.loops import counted, unroll
from lowerdeck.passes.loops.counted import Counted, Growth
from lowerdeck.passes.loops.nests import outermost_affine_loops, refuse_if, with_inits
from lowerdeck.passes.refusal import Refusal, remarking
from lowerdeck.passes.transforms.stack import stack_elements

_MAX_STACK_ELEMENTS = 1 << 12

Copies = list[dict[Value, Value]]  # for each trip of a group but the first, its value for each of the body's


def unroll_and_jam(loop: Counted, factor: int, dependences: Dependences, growth: Growth | None = None) -> None:
    """A loop with fewer trips than the factor is unrolled by its trip count."""
    trips = counted.known_trips(loop)
    factor = factor if trips is None else min(factor, trips)
    if factor <= 1:
        return
    nest = _Nest(loop)
    late = nest.combiners_to_sink()
    accesses, step = accesses_in(loop), counted.constant_step(loop)
    counts_plainly = isinstance(loop, affine.ForOp) or (loop.step.type is INDEX and not loop.unsigned_cmp)

    def overtakes(earlier: Instance, later: Instance) -> str:
        (first,), (second,) = earlier.iteration(loop), later.iteration(loop)
        near = f" < {first} + {step * factor}" if step and counts_plainly else ""
        ahead, behind = nest.position(later), nest.position(earlier)
        depth = min(len(ahead), len(behind))
        return f"{first} < {second}{near} and ({precedes(ahead[:depth], behind[:depth])})"

    if nest.jammed:
        refuse_if(dependences.find(accesses, accesses, (loop,), overtakes, by_position=True))
    if factor * sum(map(stack_elements, loop.walk())) > _MAX_STACK_ELEMENTS:
        raise Refusal("the stack buffers of its trips would pile up")
    (growth or Growth()).spend(loop, factor)

    old_step = step or loop.step
    remainder = unroll.lengthen_step(loop, factor)
    body = loop.body.entry
    for combiner in late:
        combiner.detach()
        body.insert(combiner, body.terminator)
    variable, ops = counted.variable_of(loop), body.ops
    builder = Builder(loop.loc, body, body.first)
    copies = [
        {variable: counted.advanced(builder, loop, variable, old_step, trip)} if variable.uses else {}
        for trip in range(1, factor)
    ]
    tail = nest.copy_to_last_loop(ops, copies)
    builder, yielded = Builder(loop.loc, body, body.terminator), list(body.terminator.operands)
    for values in copies:
        values.update(zip(body.args[1:], yielded, strict=True))
        yielded = counted.copy_trip(builder, tail, values)
    body.terminator.set_operands(yielded)
    for each in (loop, remainder):
        if each is not None:
            unroll.promote_single_trip(each)


class _Nest:
    """The inner loops whose bounds are the same for all trips are jammed. Any other op is copied whole."""

    def __init__(self, loop: Counted) -> None:
        self._loop = loop
        self.jammed: dict[Counted, None] = {}
        self._stages: dict[Operation, int] = {}  # rises at each jammed loop of a block, and again after it
        self._varying: set[Value] = set(loop.body.entry.args)
        self._survey(loop.body.entry)

    def _survey(self, block: Block) -> None:
        stage = 0
        for op in block.ops:
            bounds = op.operands[: len(op.operands) - len(op.results)]
            if isinstance(op, affine.ForOp | scf.ForOp) and self._varying.isdisjoint(bounds):
                self.jammed[op] = None
                self._stages[op], stage = stage + 1, stage + 2
                self._varying.update(op.body.entry.args[1:], op.results)
                self._survey(op.body.entry)
            else:
                self._stages[op] = stage
                if op.effects is not Effect.NONE or op.regions or not self._varying.isdisjoint(op.operands):
                    self._varying.update(op.results)

    def _path(self, op: Operation) -> list[Operation]:
        """The jammed loops around an op, outermost first, and then the op that is copied whole with it."""
        return [each for each in (op, *op.ancestors()) if each in self._stages][::-1]

    def position(self, instance: Instance) -> list[Term]:
        """Where in a group's trip the execution is. The copies of one stage run in turn."""
        found: list[Term] = []
        for op in self._path(instance.op):
            found.append(self._stages[op])
            if isinstance(op, affine.ForOp | scf.ForOp) and op in self.jammed:
                found += instance.iteration(op)
        return found

    def combiners_to_sink(self) -> list[Operation]:
        """A trip has its carried values only in the last stage. A reduction can wait until then."""
        body = self._loop.body.entry
        last = self._stages[body.terminator]
        early = [user for value in body.args[1:] for user in value.uses if self._stages[self._path(user)[0]] != last]
        if not {each.combiner for each in reductions(self._loop) or ()}.issuperset(early):
            raise Refusal("a trip needs a carried value before the trip ahead of it has finished its inner loops")
        return early

    def copy_to_last_loop(self, ops: Sequence[Operation], copies: Copies) -> list[Operation]:
        """Copies the stages of a block but its last, whose ops it returns, with the terminator."""
        stage: list[Operation] = []
        for op in ops:
            if isinstance(op, affine.ForOp | scf.ForOp) and op in self.jammed:
                builder = Builder.ahead_of(op)
                for values in copies:
                    for each in stage:
                        builder.insert(Cloner(values).op(each))
                stage = []
                self._jam(op, copies)
            else:
                stage.append(op)
        return stage

    def _jam(self, inner: Counted, copies: Copies) -> None:
        body, inits, count = inner.body.entry, counted.inits_of(inner), len(inner.results)
        arguments = body.args[1:]
        if count:
            wider = with_inits(inner, [*inits, *(values.get(init, init) for values in copies for init in inits)])
            inner.replace(wider.results[:count])
            for trip, values in enumerate(copies, 1):
                values.update((argument, body.add_argument(argument.type)) for argument in arguments)
                values.update(zip(wider.results[:count], wider.results[trip * count :], strict=False))
        tail, end = self.copy_to_last_loop(body.ops, copies), body.terminator
        builder = Builder(inner.loc, body, end)
        end.set_operands(
            [*end.operands, *(value for values in copies for value in counted.copy_trip(builder, tail, values))]
        )


class UnrollAndJamAffineLoops(Pass, name="affine-loop-unroll-jam"):
    """Unrolls each outermost affine loop, and merges the copies of its inner loops."""

    unroll_jam_factor: int = option(default=4, help="The trips that each new trip does.")

    def run(self, root: Operation, context: Context) -> None:
        if self.unroll_jam_factor < 1:
            message = f"option 'unroll-jam-factor' of {self.name} must be positive, not {self.unroll_jam_factor}"
            raise CompileError("invalid_option", message)
        dependences, growth = Dependences(context.symbols), Growth.of(root)
        for loop in list(outermost_affine_loops(root)):
            with remarking(context, "jammed", loop):
                unroll_and_jam(loop, self.unroll_jam_factor, dependences, growth)
        counted.restore_affine_rules(root, context.symbols)
