"""Whether two buffers are separate, going by the whole module.

A function's parameters overlap if a call in the module may make them, or if its address is taken. A caller outside
the module is taken to pass separate buffers, as every run does, unless `trusts_callers` is off.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from weakref import WeakKeyDictionary

from lowerdeck.analysis.aliasing import Aliasing
from lowerdeck.dialects import func, memref
from lowerdeck.dialects.affine.arithmetic import known
from lowerdeck.dialects.function_like import FunctionLike
from lowerdeck.ir.interfaces import AllocationLike, ViewLike, viewed
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.symbols import SymbolTables, symbol_references, visibility
from lowerdeck.ir.types import MemRefType

_MAX_STEPS = 2000  # calls followed for one answer

_USERS: WeakKeyDictionary[SymbolTables, dict[Operation, list[Operation]]] = WeakKeyDictionary()

Group = tuple[Value, ...]


class Buffers:
    def __init__(self, symbols: SymbolTables, *, trusts_callers: bool) -> None:
        self._symbols = symbols
        self._trusts_callers = trusts_callers
        self._aliasing = Aliasing()
        self._known: dict[Group, bool] = {}

    def base(self, buffer: Value) -> Value:
        return self._aliasing.base(buffer)

    def are_separate(self, first: Value, second: Value) -> bool:
        """Whether no two values that the buffers ever have during one call overlap."""
        return self._holds((first, second), self._separate_here)

    def is_injective(self, buffer: Value) -> bool:
        """Whether different subscripts always mean different addresses."""
        return self._holds((buffer,), _injective_here)

    def _holds(self, start: Group, settle: Callable[[Group], bool | Group]) -> bool:
        """`settle` gives an answer, or the values of one function on whose callers the answer depends."""
        if start not in self._known:
            seen, pending, holds = {start}, [start], True
            while pending and holds:
                outcome = settle(pending.pop())
                if isinstance(outcome, bool):
                    holds = outcome
                elif (passed := self._passed_for(outcome)) is None or len(seen) > _MAX_STEPS:
                    holds = False
                else:
                    pending += [group for group in passed if group not in seen]
                    seen.update(passed)
            self._known[start] = holds
        return self._known[start]

    def _separate_here(self, pair: Group) -> bool | Group:
        if _are_declared_distinct(*pair):
            return True
        one, other = bases = tuple(map(self.base, pair))
        if not self._aliasing.may_alias(one, other):
            return True
        globals = [base.op.global_name for base in bases if isinstance(base.op, memref.GetGlobalOp)]
        if len(globals) == 2:
            return globals[0] != globals[1]
        if globals and any(isinstance(base.op, AllocationLike) for base in bases):
            return True
        parameters = [base for base in bases if _function_of(base) is not None]
        return bases if one is not other and len(parameters) + len(globals) == 2 else False

    def _passed_for(self, group: Group) -> list[Group] | None:
        """The group as each call sees it: with arguments for parameters. None if not all calls are known."""
        function = next(filter(None, map(_function_of, group)))
        if not self._trusts_callers and visibility(function) != "private":
            return None
        calls = self._users(function)
        if not all(isinstance(call, func.CallOp) for call in calls):
            return None
        parameters = function.regions[0].entry.args
        return [
            tuple(call.operands[parameters.index(value)] if value.op is None else value for value in group)
            for call in calls
        ]

    def _users(self, function: Operation) -> Sequence[Operation]:
        if self._symbols not in _USERS:
            users = _USERS[self._symbols] = {}
            for op in [function, *function.ancestors()][-1].walk():
                for reference in symbol_references(op):
                    if (target := self._symbols.lookup(op, reference)) is not None:
                        users.setdefault(target, []).append(op)
        return _USERS[self._symbols].get(function, ())


def _function_of(value: Value) -> FunctionLike | None:
    """The function whose parameter the value is."""
    block = value.block
    owner = None if block is None or value.op is not None or block.prev is not None else block.parent_op
    return owner if isinstance(owner, FunctionLike) and isinstance(value.type, MemRefType) else None


def _are_declared_distinct(first: Value, second: Value) -> bool:
    def promises(buffer: Value | None) -> dict[Operation, Value]:
        found: dict[Operation, Value] = {}
        for _ in range(_MAX_STEPS):
            if buffer is None:
                break
            op = buffer.op
            # In a loop, the promise is only about the values of one iteration.
            if isinstance(op, memref.DistinctObjectsOp) and isinstance(op.parent_op, FunctionLike):
                found[op] = buffer
            buffer = viewed(buffer)
        return found

    others = promises(second)
    return any(others.get(op, result) is not result for op, result in promises(first).items())


def _injective_here(group: Group) -> bool | Group:
    (buffer,) = group
    while not (isinstance(buffer.type, MemRefType) and _steps_over_itself(buffer.type)):
        op, source = buffer.op, viewed(buffer)
        if source is None:
            layout = buffer.type.strided if isinstance(buffer.type, MemRefType) else None
            is_open = layout is not None and None in layout.strides and 0 not in layout.strides
            return (buffer,) if is_open and _function_of(buffer) is not None else False
        if isinstance(op, memref.SubViewOp):
            if not all(isinstance(step, int) and step for step in map(known, op.mixed_strides)):
                return False
        elif not (isinstance(op, ViewLike) and op.keeps_shape):
            return False
        buffer = source
    return True


def _steps_over_itself(type: MemRefType) -> bool:
    """Whether each stride is greater than the span of all the dimensions with smaller ones."""
    if type.layout is None:
        return True
    if type.strided is None:
        return False
    dimensions = [(stride, size) for stride, size in zip(type.strided.strides, type.shape, strict=True) if size != 1]
    static = [(abs(stride), size) for stride, size in dimensions if stride is not None]
    span: int | None = 1
    for stride, size in sorted(static, key=lambda dimension: dimension[0]):
        if span is None or stride < span:
            return False
        span = None if size is None else span + (size - 1) * stride
    return len(static) == len(dimensions)
