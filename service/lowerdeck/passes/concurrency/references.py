"""Counts the references to async tokens, values and groups.

Each SSA value owns one reference, which it drops after its last use. An op that passes the value on (a call, a
branch, a loop) takes a reference of its own. The async dialect's ops only borrow.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import cmp_to_key

from lowerdeck.analysis.survey import Survey
from lowerdeck.dialects import async_, cf
from lowerdeck.dialects.async_ import coro, runtime
from lowerdeck.dialects.branches import BranchLike, Edge
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.cfg import predecessors
from lowerdeck.ir.interfaces import CallLike, RegionBranch
from lowerdeck.ir.operation import Block, Operation, Region, Use, Value
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.concurrency.coroutines import AsyncFuncToAsyncRuntime, AsyncToAsyncRuntime

_TO_RUNTIME = (AsyncFuncToAsyncRuntime(), AsyncToAsyncRuntime())


class RefCounting(Pass, name="async-runtime-ref-counting"):
    """Adds and drops references, so that each async token, value and group is freed after its last use."""

    def run(self, root: Operation, context: Context) -> None:
        for region, futures in _futures_by_region(root):
            sources = predecessors(region)
            changes: dict[tuple[Operation, int], list[tuple[Value, int]]] = {}
            for future in futures:
                for edge, change in _count(future, region, sources):
                    changes.setdefault(edge, []).append((future, change))
            for future in futures:  # last, so that it precedes the drop of what the future was chosen from
                if future.op is not None and not _is_owned_at_birth(future):
                    _adjust(_behind(future.op), future, 1)
            for (branch, number), each in changes.items():
                builder = _on_edge(branch, number, sources)
                for future, change in sorted(each, key=lambda pair: -pair[1]):
                    _adjust(builder, future, change)

    def planned_for(self, survey: Survey, context: Context) -> Pass | None:
        """Not for a program that counts its own."""
        makes_futures = survey.has(runtime.CreateOp, runtime.CreateGroupOp)
        return self if makes_futures and not survey.has(runtime.AddRefOp, runtime.DropRefOp) else None


class RefCountingOpt(Pass, name="async-runtime-ref-counting-opt"):
    """Cancels an add_ref against a later drop_ref in its block, where the value's own reference will do."""

    def run(self, root: Operation, context: Context) -> None:
        for value in {op.operand: None for op in root.walk() if isinstance(op, runtime.AddRefOp)}:
            if _is_owned_at_birth(value):
                for block in {user.parent: None for user in value.uses if isinstance(user, runtime.DropRefOp)}:
                    assert block is not None
                    _cancel_pairs(value, block)

    def planned_for(self, survey: Survey, context: Context) -> Pass | None:
        return self if context.has_run(RefCounting) and survey.has(runtime.AddRefOp) else None


class PolicyBasedRefCounting(Pass, name="async-runtime-policy-based-ref-counting"):
    """Drops a reference where a future is awaited or added to a group. That must be its only use."""

    def run(self, root: Operation, context: Context) -> None:
        for future in (future for _, futures in _futures_by_region(root) for future in futures):
            if isinstance(future.type, async_.ValueType):
                last: tuple[type[Operation], ...] = (runtime.LoadOp,)
            else:
                last = (runtime.IsErrorOp, runtime.AddToGroupOp)
            for user in [user for user in future.uses if isinstance(user, last) and user.operands[0] is future]:
                _adjust(_behind(user), future, -1)


def _futures_by_region(root: Operation) -> Iterator[tuple[Region, list[Value]]]:
    ops = root.walk()
    for action in _TO_RUNTIME:
        lowered = set(action.lowers())
        for op in (op for op in ops if type(op) in lowered):
            message = "must be lowered before references are counted"
            raise op.error(message, code="pass_order", hint=f"run {action.name} first")
    for region in (region for op in ops for region in op.regions):
        values = (value for b in region.blocks for group in (b.args, *(op.results for op in b.ops)) for value in group)
        if futures := [value for value in values if isinstance(value.type, async_.Future)]:
            yield region, futures


def _is_owned_at_birth(value: Value) -> bool:
    """The result of a select, a cast or a load has yet to take its reference."""
    return value.op is None or isinstance(value.op, CallLike | RegionBranch | runtime.CreateOp | runtime.CreateGroupOp)


def _takes_reference(use: Use) -> bool:
    if isinstance(use.op, runtime.StoreOp):
        return use.position == 0
    return use.op.dialect not in ("async", "arith")


def _behind(op: Operation) -> Builder:
    assert op.parent is not None
    return Builder(op.loc, op.parent, op.next)


def _adjust(builder: Builder, future: Value, change: int) -> None:
    if change:
        builder.build(runtime.AddRefOp if change > 0 else runtime.DropRefOp, operand=future, count=abs(change))


def _last_users(future: Value, region: Region) -> dict[Block, Operation]:
    """In each block of the region. An op counts as a user if an op inside it is one."""
    last: dict[Block, Operation] = {}
    for user in future.uses:
        op = next(op for op in (user, *user.ancestors()) if op.parent is not None and op.parent.parent is region)
        assert op.parent is not None
        if op.parent not in last or last[op.parent].is_before(op):
            last[op.parent] = op
    return last


def _count(
    future: Value, region: Region, sources: dict[Block, list[Block]]
) -> Iterator[tuple[tuple[Operation, int], int]]:
    """Adjusts the count inside blocks, and yields the change that each edge between them needs."""
    home, last = future.block, _last_users(future, region)
    assert home is not None
    live_in: dict[Block, None] = {}
    pending = list(last)
    while pending:
        if (block := pending.pop()) is not home and block not in live_in:
            live_in[block] = None
            pending += sources.get(block, ())
    taken = Counter(use.op for use in future.operand_uses() if _takes_reference(use))
    for block in (home, *live_in):
        end, user = block.terminator, last.get(block)
        passed = taken.pop(end, 0)
        if end.successors and (passed or not live_in.keys().isdisjoint(end.successors)):
            # A suspension is no exit, and the runtime never destroys a coroutine that is suspended.
            for number in (1,) if isinstance(end, coro.SuspendOp) else range(len(end.successors)):
                kept = (end.successors[number] in live_in) + list(end.successor_operands()[number]).count(future)
                if kept != 1:
                    yield (end, number), kept - 1
        elif user is end:
            _adjust(Builder.ahead_of(end), future, passed - 1)
        else:
            user = user or (future.op if block is home else None)
            _adjust(_behind(user) if user else Builder(end.loc, block, block.first), future, -1)
    for op, count in taken.items():
        _adjust(Builder.ahead_of(op), future, count)


def _on_edge(branch: Operation, number: int, sources: dict[Block, list[Block]]) -> Builder:
    """A builder for code that runs only when the branch takes this edge."""
    target, home = branch.successors[number], branch.parent
    assert home is not None and home.parent is not None
    if len(branch.successors) == 1:
        return Builder.ahead_of(branch)
    passed = branch.successor_operands()[number]
    if len(sources[target]) == 1 and branch.successors.count(target) == 1 and not passed:
        return Builder(branch.loc, target, target.first)
    detour = home.parent.insert(Block(), home.next)
    detour.insert(cf.BranchOp.to(branch.loc, target, passed))
    if isinstance(branch, BranchLike):
        branch.set_edges([Edge(detour) if at == number else edge for at, edge in enumerate(branch.edges)])
    else:
        branch.successors = (*branch.successors[:number], detour, *branch.successors[number + 1 :])
    return Builder(branch.loc, detour, detour.first)


def _order(first: Operation, second: Operation) -> int:
    return -1 if first.is_before(second) else 1


def _cancel_pairs(future: Value, block: Block) -> None:
    """A pair must stay if the value is used after an op between them has taken a reference, and may have dropped it."""
    around = (next((op for op in (user, *user.ancestors()) if op.parent is block), None) for user in future.uses)
    users = sorted({op for op in around if op is not None}, key=cmp_to_key(_order))
    added: runtime.AddRefOp | None = None
    is_given_away = False
    for op in users:
        if isinstance(op, runtime.AddRefOp):
            added, is_given_away = op, False
        elif isinstance(op, runtime.DropRefOp) and added is not None:
            _adjust(Builder.ahead_of(added if added.count > op.count else op), future, added.count - op.count)
            added.erase()
            op.erase()
            added = None
        elif is_given_away or op.regions:
            added = None
        else:
            is_given_away = any(_takes_reference(Use(op, position)) for position in future.uses.get(op, ()))
