"""Turns tasks and async functions into coroutines, and their awaits into suspensions.

Elsewhere an await blocks its thread. It also does so where a suspension would lose the stack: in a coroutine whose
stack is not of a fixed size, and in a region that cannot become branches.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import takewhile

from lowerdeck.dialects import arith, async_, cf, func, llvm, memref
from lowerdeck.dialects.async_ import coro, runtime
from lowerdeck.dialects.branches import Edge
from lowerdeck.dialects.llvm.coroutines import mark_as_coroutine
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Block, Operation, Region, Value, replace_all_uses, types_of
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import I1, UnrankedMemRefType
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.concurrency.regions import Captures, private_function
from lowerdeck.passes.loops import scf_to_cf

_AWAITS = (async_.AwaitOp, async_.AwaitAllOp)
_RENAMED: dict[type[Operation], type[Operation]] = {
    async_.CreateGroupOp: runtime.CreateGroupOp,
    async_.AddToGroupOp: runtime.AddToGroupOp,
}


class AsyncToAsyncRuntime(Pass, name="async-to-async-runtime"):
    """Outlines each async.execute as a coroutine, and lowers awaits and groups to the async.runtime ops."""

    needs_symbol_table = True

    def run(self, root: Operation, context: Context) -> None:
        for task in reversed([op for op in root.walk() if isinstance(op, async_.ExecuteOp)]):
            _outline(task, context.symbols)
        for op in root.walk():
            if isinstance(op, _AWAITS) and op.enclosing(async_.FuncOp) is None:
                _block_on(op)
            elif type(op) in _RENAMED:
                op.replace(
                    Builder.ahead_of(op).insert(_RENAMED[type(op)](op.loc, op.operands, op.result_types)).results
                )

    def lowers(self) -> Collection[type[Operation]]:
        return (async_.ExecuteOp, async_.YieldOp, *_AWAITS, *_RENAMED)


class AsyncFuncToAsyncRuntime(Pass, name="async-func-to-async-runtime"):
    """Turns each async.func into a func.func that is a coroutine."""

    needs_symbol_table = True

    def run(self, root: Operation, context: Context) -> None:
        for op in root.walk():
            if isinstance(op, async_.CallOp):
                op.replace(
                    Builder.ahead_of(op).insert(func.CallOp(op.loc, op.operands, op.result_types, op.attrs)).results
                )
            elif isinstance(op, async_.FuncOp):
                function = Builder.ahead_of(op).insert(func.FuncOp(op.loc, attrs=op.attrs, regions=[op.body.take()]))
                op.erase()
                context.symbols.around(function).add(function)
                if not function.is_declaration:
                    _Coroutine(function, context.symbols).lower_body()

    def lowers(self) -> Collection[type[Operation]]:
        return (async_.FuncOp, async_.CallOp, async_.ReturnOp)


def _outline(task: async_.ExecuteOp, symbols: SymbolTables) -> None:
    captures, body = Captures(task), task.body.entry
    arguments = [*task.operands, *captures.passed]
    entry = Block(types_of(arguments))
    function = private_function(task, symbols, "async_execute_fn", Region(entry), task.result_types)
    captures.bind(Builder(task.loc, entry), entry.args[len(task.operands) :])
    body.move_ops(entry)
    coroutine = _Coroutine(function, symbols)
    builder = Builder(task.loc, coroutine.start, coroutine.start.first)
    coroutine.suspend(builder, None)
    awaited = [coroutine.wait(builder, future, suspends=True) for future in entry.args[: len(task.operands)]]
    replace_all_uses(body.args, [payload for payloads in awaited for payload in payloads])
    coroutine.lower_body()
    fields = {"callee": function.sym_name, "arguments": arguments, "outputs": task.result_types}
    task.replace(Builder.ahead_of(task).build(func.CallOp, **fields).results)


def _payload(builder: Builder, future: Value) -> Sequence[Value]:
    return builder.build(runtime.LoadOp, storage=future).results if isinstance(future.type, async_.ValueType) else ()


def _block_on(op: Operation) -> None:
    builder, (future,) = Builder.ahead_of(op), op.operands
    builder.build(runtime.AwaitOp, operand=future)
    has_failed = builder.build(runtime.IsErrorOp, operand=future).result
    is_fine = builder.like(arith.XOrIOp, has_failed, arith.constant(builder, 1, I1))
    builder.build(cf.AssertOp, condition=is_fine, message="Awaited async operand is in error state")
    op.replace(_payload(builder, future))


def _own_ops(parent: Operation) -> Iterator[Operation]:
    """Not those of the tasks that it starts."""
    for op in parent.children():
        yield op
        if not isinstance(op, async_.ExecuteOp):
            yield from _own_ops(op)


def _grows_stack(op: Operation) -> bool:
    if isinstance(op, memref.AllocaOp):
        return bool(op.operands)
    if isinstance(op, llvm.AllocaOp):
        return op.size.constant is None
    has_unranked = any(isinstance(type, UnrankedMemRefType) for type in op.result_types)
    return has_unranked and not isinstance(op, memref.CastOp)


class _Flattener(scf_to_cf.Flattener):
    chosen: Collection[Operation] = ()

    def ops_to_rewrite(self, matched: list[Operation]) -> list[Operation]:
        return [op for op in matched if op in self.chosen]


def _make_room_for_exits(function: func.FuncOp, ops: Sequence[Operation], symbols: SymbolTables) -> bool:
    """Turns the scf ops around awaits and assertions into branches. Returns whether the function may suspend."""
    flattener = _Flattener(function, symbols)
    flattener.chosen = chosen = set[Operation]()
    for op in ops:
        if isinstance(op, (*_AWAITS, cf.AssertOp)):
            around = list(takewhile(lambda parent: parent is not function, op.ancestors()))
            chosen.update(around if all(type(parent) in scf_to_cf.PATTERNS for parent in around) else ())
    flattener.apply(scf_to_cf.PATTERNS, backwards=True)
    return flattener.loops_that_free.isdisjoint(chosen) and not any(map(_grows_stack, ops))


class _Coroutine:
    """Gives a function the blocks that create its futures, free its frame and return."""

    def __init__(self, function: func.FuncOp, symbols: SymbolTables) -> None:
        self._function, self._ops, entry = function, list(_own_ops(function)), function.body.entry
        self._suspends = _make_room_for_exits(function, self._ops, symbols)
        mark_as_coroutine(function)
        self.start = entry.split(entry.first)
        builder = Builder(function.loc, entry)
        self._futures = [builder.build(runtime.CreateOp, result=type).result for type in function.type.results]
        id = builder.build(coro.IdOp).id
        self._handle = builder.build(coro.BeginOp, id=id).handle
        builder.insert(cf.BranchOp.to(builder.loc, self.start))
        self._finish, self._destroy, self._leave = (function.body.insert(Block()) for _ in range(3))
        for block in (self._finish, self._destroy):
            builder.move_to(block)
            builder.build(coro.FreeOp, id=id, handle=self._handle)
            builder.insert(cf.BranchOp.to(builder.loc, self._leave))
        builder.move_to(self._leave)
        builder.build(coro.EndOp, handle=self._handle)
        builder.insert(func.ReturnOp(builder.loc, self._futures))

    def lower_body(self) -> None:
        function, suspends = self._function, self._suspends
        for op in reversed(self._ops):  # so that a split moves each op once
            if op.parent is None:
                continue
            builder = Builder.ahead_of(op)
            if isinstance(op, async_.YieldOp | async_.ReturnOp):
                self._complete(builder, op.operands)
                op.erase()
            elif isinstance(op, _AWAITS) and op.parent_op is not function:
                _block_on(op)
            elif isinstance(op, _AWAITS):
                op.replace(self.wait(builder, op.operands[0], suspends=suspends))
            elif isinstance(op, cf.AssertOp) and op.parent_op is function:
                self._continue_if(builder, op.condition, is_error=False)
                op.erase()

    def suspend(self, builder: Builder, future: Value | None) -> None:
        """Until the future is ready, or with none until a thread takes the coroutine."""
        state = builder.build(coro.SaveOp, handle=self._handle).state
        if future is None:
            builder.build(runtime.ResumeOp, handle=self._handle)
        else:
            builder.build(runtime.AwaitAndResumeOp, operand=future, handle=self._handle)
        rest = builder.block.split(builder.before)
        builder.block.insert(coro.SuspendOp(builder.loc, (state,), successors=(self._leave, rest, self._destroy)))
        builder.move_to(rest, rest.first)

    def wait(self, builder: Builder, future: Value, *, suspends: bool) -> Sequence[Value]:
        if suspends:
            self.suspend(builder, future)
        else:
            builder.build(runtime.AwaitOp, operand=future)
        self._continue_if(builder, builder.build(runtime.IsErrorOp, operand=future).result, is_error=True)
        return _payload(builder, future)

    def _continue_if(self, builder: Builder, condition: Value, *, is_error: bool) -> None:
        rest = builder.block.split(builder.before)
        edges = (Edge(self._fail), Edge(rest)) if is_error else (Edge(rest), Edge(self._fail))
        builder.block.insert(cf.CondBranchOp.on(builder.loc, condition, *edges))
        builder.move_to(rest, rest.first)

    @cached_property
    def _fail(self) -> Block:
        builder = Builder(self._function.loc, self._function.body.insert(Block(), self._finish))
        for future in self._futures:
            builder.build(runtime.SetErrorOp, operand=future)
        builder.insert(cf.BranchOp.to(builder.loc, self._finish))
        return builder.block

    def _complete(self, builder: Builder, payloads: Sequence[Value]) -> None:
        """The token comes last, so that whoever has it can load the values."""
        first_value = len(self._futures) - len(payloads)
        for future, payload in zip(self._futures[first_value:], payloads, strict=True):
            builder.build(runtime.StoreOp, value=payload, storage=future)
            builder.build(runtime.SetAvailableOp, operand=future)
        for token in self._futures[:first_value]:
            builder.build(runtime.SetAvailableOp, operand=token)
        builder.insert(cf.BranchOp.to(builder.loc, self._finish))
