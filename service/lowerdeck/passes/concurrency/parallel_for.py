"""async-parallel-for: cuts each scf.parallel that reduces nothing into blocks, and runs each block as a task."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from lowerdeck.analysis.placement import is_on_host
from lowerdeck.dialects import async_, func, scf
from lowerdeck.dialects.affine.arithmetic import known
from lowerdeck.dialects.async_ import runtime
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.operation import Block, Operation, Region, Value, replace_all_uses, types_of
from lowerdeck.ir.types import INDEX
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.concurrency.regions import Captures, LoopBuilder, private_function
from lowerdeck.passes.threads.tasks import Range

# As upstream: tenths of a block for each worker, up to a count of workers. Many workers need fewer spare blocks.
_BLOCKS_PER_WORKER, _BLOCKS_FOR_MANY = {64: 8, 32: 10, 16: 20, 8: 40, 4: 80}, 6


class AsyncParallelFor(Pass, name="async-parallel-for"):
    """Runs the iterations of each scf.parallel with no results in blocks, as async tasks."""

    async_dispatch: bool = option(default=True, help="start the tasks by recursive halving, and not in one loop")
    num_workers: int = option(default=8, help="the threads to make blocks for; -1 asks the runtime")
    min_task_size: int = option(default=1000, help="the fewest iterations in a block")

    needs_symbol_table = True

    def run(self, root: Operation, context: Context) -> None:
        if self.min_task_size < 0:
            raise CompileError("invalid_option", f"option 'min-task-size' of {self.name} cannot be negative")
        for loop in reversed([op for op in root.walk() if isinstance(op, scf.ParallelOp) and is_on_host(op)]):
            if loop.results:
                context.remark("not_threaded", "async-parallel-for leaves a loop that has reductions", loop.loc)
            else:
                self._dispatch(loop, LoopBuilder(root, context.symbols))

    def _most_blocks(self, b: LoopBuilder) -> Mixed:
        workers: Mixed = self.num_workers if self.num_workers >= 0 else b.build(runtime.NumWorkerThreadsOp).result
        tenths: Mixed = _BLOCKS_FOR_MANY
        for most, each in _BLOCKS_PER_WORKER.items():
            tenths = b.if_below(workers, most + 1, each, tenths)
        return b.at_least(b.quotient(b.multiply(workers, tenths), 10), 1)

    def _dispatch(self, loop: scf.ParallelOp, b: LoopBuilder) -> None:
        b.move_ahead_of(loop)
        ranges = [Range(*map(known, each)) for each in zip(*loop.bounds, strict=True)]
        trips = b.product([b.trips(each) for each in ranges])
        size = b.at_least(b.pieces(trips, self._most_blocks(b)), max(self.min_task_size, 1))
        blocks = b.pieces(trips, size)
        compute, shared = _outline(loop, ranges, b)
        shared = [b.index(size), *shared]
        with b.when("ne", blocks, 0):
            group = b.build(async_.CreateGroupOp, size=b.index(b.subtract(blocks, 1))).result
            if self.async_dispatch:
                _call(b, _halving(loop, compute, b), [group, b.index(0), b.index(blocks), *shared])
            else:
                with b.loop(1, blocks) as block, _task(b, group):
                    _call(b, compute, [block, *shared])
                _call(b, compute, [b.index(0), *shared])
            b.build(async_.AwaitAllOp, operand=group)
        loop.erase()


def _call(b: LoopBuilder, function: func.FuncOp, arguments: Sequence[Value]) -> None:
    b.build(func.CallOp, callee=function.sym_name, arguments=list(arguments), outputs=[])


@contextmanager
def _task(b: LoopBuilder, group: Value) -> Iterator[None]:
    task = b.build(async_.ExecuteOp, body=Region(Block()))
    b.build(async_.AddToGroupOp, operand=task.token, group=group)
    with b.at(task.body.entry):
        yield
        b.insert(async_.YieldOp(b.loc))


def _outline(loop: scf.ParallelOp, ranges: Sequence[Range], b: LoopBuilder) -> tuple[func.FuncOp, list[Value]]:
    """A function of a block's number, the size of a block, and the values that are returned with it."""
    captures, body = Captures(loop), loop.body.entry
    bounds = list(dict.fromkeys(item for each in ranges for item in each if isinstance(item, Value)))
    entry = Block([INDEX, INDEX, *types_of((*bounds, *captures.passed))])
    function = private_function(loop, b.symbols, "parallel_compute_fn", Region(entry))
    block, size, *received = entry.args
    inner: dict[Mixed, Mixed] = dict(zip(bounds, received, strict=False))
    ranges = [Range(*(inner.get(item, item) for item in each)) for each in ranges]
    with b.at(entry):
        captures.bind(b, received[len(bounds) :])
        counts, start = [b.trips(each) for each in ranges], b.multiply(block, size)
        with b.points(counts, start, b.at_most(b.add(start, size), b.product(counts))) as point:
            variables = [b.add(each.lower, b.multiply(at, each.step)) for at, each in zip(point, ranges, strict=True)]
            replace_all_uses(body.args, list(map(b.index, variables)))
            body.terminator.erase()
            body.move_ops(b.block, b.before)
        b.insert(func.ReturnOp(b.loc))
    return function, [*bounds, *captures.passed]


def _halving(loop: Operation, compute: func.FuncOp, b: LoopBuilder) -> func.FuncOp:
    """A function that gives the upper half of a range of blocks to a task, and goes on with the lower half."""
    entry = Block([async_.GROUP, INDEX, *compute.type.inputs])
    function = private_function(loop, b.symbols, "async_dispatch_fn", Region(entry))
    group, start, end, *shared = entry.args
    with b.at(entry):
        count = b.subtract(end, start)
        with b.when("eq", count, 1):
            _call(b, compute, [start, *shared])
        with b.when("ne", count, 1):
            middle = b.index(b.add(start, b.quotient(count, 2)))
            with _task(b, group):
                _call(b, function, [group, middle, end, *shared])
            _call(b, function, [group, start, middle, *shared])
        b.insert(func.ReturnOp(b.loc))
    return function
