"""Which memrefs may give access to the same allocation, across branches, loops and calls, and which of them escape."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from lowerdeck.analysis.captures import captured_values
from lowerdeck.analysis.channels import block_channels, op_channels
from lowerdeck.dialects import arith, async_, func, gpu, memref
from lowerdeck.dialects.function_like import ReturnLike
from lowerdeck.ir.interfaces import AllocationLike, CallLike, ViewLike
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Effect, Operation, Use, Value
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import AnyMemRefType, ScalarType, VectorType


def is_buffer(value: Value) -> bool:
    return isinstance(value.type, AnyMemRefType)


def call_arguments(call: Operation) -> Sequence[Value]:
    return call.operands[1:] if isinstance(call, func.CallIndirectOp) else call.operands


def returns_of(function: func.FuncOp) -> list[Operation]:
    return [block.terminator for block in function.body.blocks if isinstance(block.last, ReturnLike)]


def local_flows(op: Operation) -> Iterator[tuple[Use, Value]]:
    """The operands that `op` or a branch directly inside it forwards, each with a value that receives it."""
    if isinstance(op, ViewLike):
        yield from ((source, view) for view, source in op.views())
    elif isinstance(op, arith.SelectOp):
        yield from ((Use(op, position), op.result) for position in (1, 2))
    elif op.regions:
        for channel in (*op_channels(op), *(each for region in op.regions for each in block_channels(region))):
            yield from ((source, target) for source in channel.sources for target in channel.targets)


class BufferFlow:
    """A snapshot of `root`. It ignores the order of ops. A function with no body is taken to keep no argument."""

    def __init__(self, root: Operation, symbols: SymbolTables) -> None:
        self._symbols = symbols
        self._sources: defaultdict[Value, list[Value]] = defaultdict(list)
        self._targets: defaultdict[Value, list[Value]] = defaultdict(list)
        self.ops = root.walk()
        self.address_taken: defaultdict[Type, dict[func.FuncOp, None]] = defaultdict(dict)
        self.frees: list[Use] = []
        self.addresses: list[Value] = []  # buffers whose address is taken as a number
        self.escaping: list[Value] = []  # buffers that go where this analysis cannot follow
        for op in self.ops:
            if isinstance(op, func.ConstantOp):
                self.address_taken[op.result.type][symbols.require(op, op.value, func.FuncOp)] = None
        self._returns = {op: returns_of(op) for op in self.ops if isinstance(op, func.FuncOp)}
        followed: set[Use] = set()
        for op in self.ops:
            for use, target in local_flows(op):
                if is_buffer(target):
                    followed.add(use)
                    self._link(use.value, target)
            if any(isinstance(result.type, async_.Future) for result in op.results):  # It may start a task.
                self.escaping += filter(is_buffer, (*op.operands, *captured_values(op)))
            if isinstance(op, CallLike):
                self._link_call(op)
            elif not isinstance(op, ReturnLike):
                self._classify(op, followed)

    def callees(self, call: Operation) -> list[func.FuncOp]:
        if isinstance(call, func.CallOp):
            return [self._symbols.require(call, call.callee, func.FuncOp)]
        return list(self.address_taken.get(call.operands[0].type, ())) if isinstance(call, func.CallIndirectOp) else []

    def is_address_taken(self, function: func.FuncOp) -> bool:
        return function in self.address_taken.get(function.type, ())

    def origins(self, values: Iterable[Value], stops_at: Callable[[Value], bool] | None = None) -> set[Value]:
        """`values`, and every value that may flow into them."""
        return closure(values, self._sources, stops_at)

    def reached(self, values: Iterable[Value]) -> set[Value]:
        """`values`, and every value that they may flow into."""
        return closure(values, self._targets)

    def has_sources(self, value: Value) -> bool:
        return value in self._sources

    def _link(self, source: Value, target: Value) -> None:
        if is_buffer(source) and is_buffer(target):
            self._sources[target].append(source)
            self._targets[source].append(target)

    def _link_call(self, call: Operation) -> None:
        arguments, callees = call_arguments(call), self.callees(call)
        bodies = [callee for callee in callees if not callee.is_declaration and callee in self._returns]
        for callee in bodies:
            for pair in zip(arguments, callee.body.entry.args, strict=True):
                self._link(*pair)
            for end in self._returns[callee]:
                for pair in zip(end.operands, call.results, strict=True):
                    self._link(*pair)
        if not bodies or len(bodies) < len(callees):
            for result in filter(is_buffer, call.results):
                for argument in arguments:
                    self._link(argument, result)

    def _classify(self, op: Operation, followed: set[Use]) -> None:
        # An asynchronous op outlasts its place in the block, and nothing can come after a terminator's regions.
        is_asynchronous = isinstance(op, gpu.AsyncOp | gpu.LaunchOp) and op.results and not is_buffer(op.results[-1])
        if is_asynchronous or (op.next is None and op.regions and not op.is_isolated):
            self.escaping += [value for inner in op.walk() for value in inner.operands if is_buffer(value)]
        for position, value in enumerate(op.operands):
            if is_buffer(value) and (use := Use(op, position)) not in followed:
                if use.effect & Effect.FREE and use.effect is not Effect.UNKNOWN:
                    self.frees.append(use)
                elif isinstance(op, memref.ExtractAlignedPointerAsIndexOp):
                    self.addresses.append(value)
                elif _may_keep(op, value):
                    self.escaping.append(value)


def _may_keep(op: Operation, buffer: Value) -> bool:
    """Whether the op may store the memref itself, or forward it to a result or a block argument."""
    buffers = [each for each in op.operand_types if isinstance(each, AnyMemRefType)]
    if op.next is None or any(each.element is buffer.type for each in buffers):
        return True
    if isinstance(op, AllocationLike | ViewLike):
        return False
    elements = {each.element for each in buffers}
    made = [*op.results, *(arg for region in op.regions for block in region.blocks for arg in block.args)]
    return not all(value.type in elements or _is_plain_data(value.type) for value in made)


def _is_plain_data(type: Type) -> bool:
    return isinstance(type.element if isinstance(type, VectorType) else type, ScalarType)


def closure(
    start: Iterable[Value], edges: Mapping[Value, list[Value]], stops_at: Callable[[Value], bool] | None = None
) -> set[Value]:
    """The values reachable from `start` along `edges`. One that matches `stops_at` is included but not followed."""
    found = set(start)
    pending = list(found)
    while pending:
        value = pending.pop()
        if stops_at is None or not stops_at(value):
            new = [other for other in edges.get(value, ()) if other not in found]
            found.update(new)
            pending += new
    return found
