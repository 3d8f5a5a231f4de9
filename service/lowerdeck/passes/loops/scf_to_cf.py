"""Lowers structured control flow to branches between blocks."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from lowerdeck.dialects import arith, cf, scf
from lowerdeck.dialects.branches import Edge
from lowerdeck.dialects.loops import Loop
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.dialects.tensor.base import has_tensors
from lowerdeck.ir.attributes import IntegerAttr
from lowerdeck.ir.diagnostics import Note
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import NO_ATTRS, Attrs, Block, Operation, Region, Value, types_of
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import I64, INDEX, bit_width
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.loops.scf_stack import plan_stack, restore_stack, save_stack
from lowerdeck.rewrite.inlining import splice
from lowerdeck.rewrite.walk import Patterns, Rewriter

_NARROWEST_INDEX = 32  # bits; the width is chosen by a later pass


class Flattener(Rewriter):
    """Parents go first and blocks are taken from their ends, so that each op moves a bounded number of times."""

    def __init__(self, root: Operation, symbols: SymbolTables) -> None:
        super().__init__(root, symbols)
        self.loops_that_free = plan_stack(root)

    def enters(self, op: Operation) -> bool:
        """An op that waits for bufferization keeps a body of one block."""
        stays = isinstance(op, scf.ForallOp) or op.dialect in ("linalg", "tensor")
        return not (stays and has_tensors(op))

    def split_after(self, op: Operation) -> Block:
        """Splits the block after `op` and returns the continuation. The builder moves to the end of `op`'s block."""
        _require_room_for_blocks(op)
        self.before = None
        return self.block.split(op.next)

    def new_block(self, before: Block, types: Sequence[Type] = ()) -> Block:
        assert before.parent is not None
        return before.parent.insert(Block(types), before)

    def jump(self, block: Block, values: Sequence[Value] = (), attrs: Attrs = NO_ATTRS) -> None:
        self.insert(cf.BranchOp.to(self.loc, block, values, attrs))

    def branch(self, condition: Value, if_true: Edge, if_false: Edge, attrs: Attrs = NO_ATTRS) -> None:
        self.insert(cf.CondBranchOp.on(self.loc, condition, if_true, if_false, attrs))


def _require_room_for_blocks(op: Operation) -> None:
    parent = op.parent_op
    assert parent is not None and op.parent is not None
    for field in parent.signature.regions:
        if field.blocks != "any" and op.parent.parent in field.regions(parent):
            hint = f"lower {parent.name} before convert-scf-to-cf"
            if parent.dialect == "affine":
                hint = "put lower-affine before convert-scf-to-cf"
            elif parent.is_symbol_table:
                hint = "put it in a function"
            message = f"cannot become branches inside {parent.name}, whose region must stay one block"
            raise op.error(message, code="not_lowered", hint=hint, notes=[Note("that op is here", parent.loc)])


PATTERNS = Patterns[Flattener]()


def _inline(region: Region, before: Block, target: Block, attrs: Attrs = NO_ATTRS) -> Block:
    """Move a region's blocks ahead of `before`, with each yield as a branch to `target`. Returns the first."""
    assert before.parent is not None
    entry = region.entry
    for block in region.blocks:
        end = block.terminator
        if isinstance(end, scf.YieldOp):
            end.erase()
            block.insert(cf.BranchOp.to(end.loc, target, end.operands, attrs))
    region.move_blocks(before.parent, before)
    return entry


def _join(op: Operation, flattener: Flattener) -> Block:
    """The block where the op's regions meet again, whose arguments are its results."""
    join = flattener.split_after(op)
    for type in op.result_types:
        join.add_argument(type)
    return join


@PATTERNS.on(scf.IfOp)
def _if(op: scf.IfOp, flattener: Flattener) -> Sequence[Value]:
    join = _join(op, flattener)
    edges = [Edge(join if region.is_empty else _inline(region, join, join)) for region in op.regions]
    flattener.branch(op.condition, edges[0], edges[1])
    return join.args


@PATTERNS.on(scf.ExecuteRegionOp)
def _execute_region(op: scf.ExecuteRegionOp, flattener: Flattener) -> Sequence[Value]:
    join = _join(op, flattener)
    flattener.jump(_inline(op.body, join, join))
    return join.args


@PATTERNS.on(scf.IndexSwitchOp)
def _index_switch(op: scf.IndexSwitchOp, flattener: Flattener) -> Sequence[Value]:
    join = _join(op, flattener)
    cases = [(case, Edge(_inline(region, join, join))) for case, region in zip(op.cases, op.case_regions, strict=True)]
    default = Edge(_inline(op.default_region, join, join))
    # Every case fits in 64 bits. A narrower index is extended, so it cannot equal a case beyond its range.
    selector = flattener.value(arith.IndexCastOp, (op.arg,), I64)
    flattener.insert(cf.SwitchOp.on(op.loc, selector, default, cases))
    return join.args


@PATTERNS.on(scf.WhileOp)
def _while(op: scf.WhileOp, flattener: Flattener) -> Sequence[Value]:
    exit = flattener.split_after(op)
    condition = op.condition_op
    before = _inline(op.before, exit, exit)
    after = _inline(op.after, exit, before, op.llvm_hints)
    flattener.jump(before, op.inits)
    condition.erase()
    before.insert(cf.CondBranchOp.on(condition.loc, condition.condition, Edge(after, condition.args), Edge(exit)))
    return condition.args


@dataclass
class _Counter:
    """One dimension of a loop. `open` leaves the builder in its body, and `close` leaves it just after the loop."""

    flattener: Flattener
    lower: Value
    upper: Value
    step: Value
    exit: Block
    is_unsigned: bool

    def open(self, inits: Sequence[Value]) -> tuple[Value, Sequence[Value]]:
        """Returns the induction variable and the carried values."""
        flattener, exit = self.flattener, self.exit
        predicate = "ult" if self.is_unsigned else "slt"
        self.tests_at_latch = self._may_wrap()
        self.header = header = flattener.new_block(exit, types_of((self.lower, *inits)))
        if self.tests_at_latch:
            for value in inits:
                exit.add_argument(value.type)
            is_entered = arith.compare(flattener, predicate, self.lower, self.upper)
            flattener.branch(is_entered, Edge(header, (self.lower, *inits)), Edge(exit, inits))
            flattener.move_to(header)
        else:
            flattener.jump(header, (self.lower, *inits))
            flattener.move_to(header)
            body = flattener.new_block(exit)
            flattener.branch(arith.compare(flattener, predicate, header.args[0], self.upper), Edge(body), Edge(exit))
            flattener.move_to(body)
        return header.args[0], header.args[1:]

    def close(self, values: Sequence[Value], hints: Attrs) -> Sequence[Value]:
        """`values` go to the next trip. Returns the loop's results."""
        flattener, variable = self.flattener, self.header.args[0]
        again = Edge(self.header, (flattener.like(arith.AddIOp, variable, self.step), *values))
        if self.tests_at_latch:
            # The variable is below the bound, so the distance is exact as an unsigned number.
            distance = flattener.like(arith.SubIOp, self.upper, variable)
            flattener.branch(
                arith.compare(flattener, "ugt", distance, self.step), again, Edge(self.exit, values), hints
            )
        else:
            flattener.jump(again.block, again.values, hints)
        flattener.move_to(self.exit)
        return self.exit.args if self.tests_at_latch else self.header.args[1:]

    def _may_wrap(self) -> bool:
        """Whether the last step could pass the top of the type, and so land below the bound again."""
        step, upper = self._number(self.step), self._number(self.upper)
        if step is None or upper is None:
            return step != 1
        width = _NARROWEST_INDEX if self.step.type is INDEX else bit_width(self.step.type)
        limit = 1 << width if self.is_unsigned else (1 << width) >> 1
        return step != 1 and not (-limit <= upper and upper + step <= limit)

    def _number(self, value: Value) -> int | None:
        constant = value.constant
        if not isinstance(constant, IntegerAttr):
            return None
        return constant.unsigned if self.is_unsigned else constant.value


def _nest(
    op: Loop,
    flattener: Flattener,
    dimensions: Sequence[Sequence[Value]],
    inits: Sequence[Value],
    *,
    is_unsigned: bool = False,
) -> Sequence[Value]:
    """Each dimension is a lower bound, an upper bound and a step; the last one is the innermost loop."""
    after = flattener.split_after(op)
    if not dimensions:
        only = flattener.new_block(after)
        flattener.jump(only)
        flattener.move_to(only)
    counters: list[_Counter] = []
    variables = []
    values = inits
    for lower, upper, step in dimensions:
        exit = flattener.new_block(counters[-1].exit) if counters else after
        counters.append(_Counter(flattener, lower, upper, step, exit, is_unsigned))
        variable, values = counters[-1].open(values)
        variables.append(variable)
    stack = save_stack(flattener) if op in flattener.loops_that_free else None
    values = _inline_trip(op, flattener, variables, values)
    if stack is not None:
        restore_stack(flattener, stack)
    for counter in reversed(counters):
        values = counter.close(values, op.llvm_hints if counter is counters[-1] else NO_ATTRS)
    if not dimensions:
        flattener.jump(after)
    return values


def _inline_trip(
    op: Operation, flattener: Flattener, variables: Sequence[Value], carried: Sequence[Value]
) -> Sequence[Value]:
    """Moves the body to the builder's block. Returns the values for the next iteration."""
    if isinstance(op, scf.ForOp):
        return splice(op.body.entry, (*variables, *carried), flattener.block).operands
    end = op.regions[0].entry.terminator
    if not isinstance(end, scf.ReduceOp):
        return splice(op.regions[0].entry, variables, flattener.block).operands
    reductions = [region.take() for region in end.regions]
    contributions = splice(op.regions[0].entry, variables, flattener.block).operands
    return [
        splice(region.entry, pair, flattener.block).operands[0]
        for region, pair in zip(reductions, zip(carried, contributions, strict=True), strict=True)
    ]


@PATTERNS.on(scf.ForOp)
def _for(op: scf.ForOp, flattener: Flattener) -> Sequence[Value]:
    return _nest(op, flattener, [op.operands[:3]], op.init_args, is_unsigned=op.unsigned_cmp)


@PATTERNS.on(scf.ParallelOp)
def _parallel(op: scf.ParallelOp, flattener: Flattener) -> Sequence[Value]:
    return _nest(op, flattener, list(zip(*op.bounds, strict=True)), op.init_vals)


@PATTERNS.on(scf.ForallOp)
def _forall(op: scf.ForallOp, flattener: Flattener) -> Sequence[Value] | None:
    if op.shared_outputs:
        return None  # it waits for bufferization

    def index(item: Mixed) -> Value:
        return arith.constant(flattener, item, INDEX) if isinstance(item, int) else item

    return _nest(op, flattener, [list(map(index, dimension)) for dimension in zip(*op.bounds, strict=True)], ())


class ConvertScfToCf(Pass, name="convert-scf-to-cf"):
    """Rewrites scf's loops and conditionals as blocks and branches. Parallel loops run in order."""

    ignored_options = ("allow-pattern-rollback",)

    def run(self, root: Operation, context: Context) -> None:
        Flattener(root, context.symbols).apply(PATTERNS, backwards=True)

    def lowers(self) -> Collection[type[Operation]]:
        return (*PATTERNS, scf.YieldOp, scf.ConditionOp, scf.ReduceOp, scf.ReduceReturnOp, scf.InParallelOp)
