"""The passes that take memrefs out of a function's results."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from lowerdeck.analysis.buffer_flow import BufferFlow, is_buffer, returns_of
from lowerdeck.analysis.call_graph import bottom_up, call_graph
from lowerdeck.dialects import func, memref
from lowerdeck.dialects.function_like import DICTIONARIES
from lowerdeck.dialects.memref.rules import may_be_equal
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.attributes import UNIT, DictionaryAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.diagnostics import Note
from lowerdeck.ir.interfaces import AllocationLike
from lowerdeck.ir.marks import Mark, marked
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.symbols import visibility
from lowerdeck.ir.types import MemRefType, UnrankedMemRefType
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.bufferize.deallocation.functions import is_bufferized
from lowerdeck.passes.bufferize.layouts import any_layout, can_cast
from lowerdeck.passes.bufferize.signatures import NO_ENTRIES, set_signature
from lowerdeck.passes.bufferize.to_memref import allocate

Calls = dict[func.FuncOp, list[func.CallOp]]


def _changeable(root: Operation, context: Context, flow: BufferFlow, *, public: bool) -> Calls:
    """The functions whose signature may change, callees first, each with its calls."""
    calls: defaultdict[func.FuncOp, list[func.CallOp]] = defaultdict(list)
    for op in flow.ops:
        if isinstance(op, func.CallOp):
            calls[flow.callees(op)[0]].append(op)
    functions = [function for group in bottom_up(call_graph(root, context.symbols)) for function in group]
    return {
        function: calls[function]
        for function in functions
        if isinstance(function, func.FuncOp) and not flow.is_address_taken(function)
        if public or visibility(function) != "public"
    }


def _drop_results(function: func.FuncOp, calls: Sequence[func.CallOp], positions: Collection[int]) -> None:
    """Removes results from the returns and the calls. Those results must be unused."""
    for end in returns_of(function):
        end.set_operands([value for position, value in enumerate(end.operands) if position not in positions])
    for call in calls:
        call.results = tuple(value for position, value in enumerate(call.results) if position not in positions)
        if call.res_attrs is not None:
            kept = [attrs for position, attrs in enumerate(call.res_attrs) if position not in positions]
            call.set_attr("res_attrs", DICTIONARIES.wrap(kept) if kept else None)


class DropEquivalentBufferResults(Pass, name="drop-equivalent-buffer-results"):
    """Removes the memref results of private functions that are always one of the arguments."""

    needs_symbol_table = True

    def run(self, root: Operation, context: Context) -> None:
        for function, calls in _changeable(root, context, BufferFlow(root, context.symbols), public=False).items():
            parameters = {value: number for number, value in enumerate(function.body.entry.args) if is_buffer(value)}
            dropped = {}
            for position, values in enumerate(zip(*(end.operands for end in returns_of(function)), strict=True)):
                source, *others = set(map(_uncast, values))
                if not others and source in parameters:
                    dropped[position] = parameters[source]
            for call in calls:
                for position, number in dropped.items():
                    call.results[position].replace_uses(_cast(call, call.operands[number], call.results[position]))
            if dropped:
                _drop_results(function, calls, dropped)
                set_signature(function, dropped_results=dropped)


def _uncast(value: Value) -> Value:
    while isinstance(value.op, memref.CastOp):
        value = value.op.source
    return value


def _are_compatible(one: MemRefType, other: MemRefType) -> bool:
    return may_be_equal(one.shape, other.shape) and (can_cast(one, other) or can_cast(other, one))


def _cast(call: Operation, buffer: Value, like: Value) -> Value:
    """Casts in several steps if need be: a chain of casts may join two types that no single cast does."""
    builder, type = Builder.ahead_of(call), like.type
    if buffer.type is type:
        return buffer
    if isinstance(buffer.type, MemRefType) and isinstance(type, MemRefType) and not _are_compatible(buffer.type, type):
        buffer = builder.value(memref.CastOp, (buffer,), UnrankedMemRefType(type.element, type.space))
    return builder.value(memref.CastOp, (buffer,), type)


class BufferResultsToOutParams(Pass, name="buffer-results-to-out-params"):
    """Turns a function's memref results into arguments that its caller allocates."""

    add_result_attr: bool = option(default=False, help="Mark each new argument with bufferize.result.")
    hoist_static_allocs: bool = option(default=False, help="Use the argument for a returned allocation of static size.")
    hoist_dynamic_allocs: bool = option(default=False, help="Likewise where the sizes are arguments of the function.")
    modify_public_functions: bool = option(default=False, help="Change public functions too.")

    needs_symbol_table = True

    def run(self, root: Operation, context: Context) -> None:
        flow = BufferFlow(root, context.symbols)
        changeable = _changeable(root, context, flow, public=self.modify_public_functions)
        sharing = _Sharing(flow)
        plans = {function: sharing.copyable(function, calls) for function, calls in changeable.items()}
        for function, calls in changeable.items():
            if plans[function]:
                self._convert(function, calls, plans[function])

    def _convert(self, function: func.FuncOp, calls: Sequence[func.CallOp], positions: list[int]) -> None:
        ends, entry = returns_of(function), function.body.entry
        parameters = {value: number for number, value in enumerate(entry.args)}
        attrs = DictionaryAttr.of({"bufferize.result": UNIT}) if self.add_result_attr else NO_ENTRIES
        added = []
        for position in positions:
            type = function.type.results[position]
            assert isinstance(type, MemRefType)
            if type.layout is not None and type is not any_layout(type):
                hint = "give it the identity layout, as with function-boundary-type-conversion=identity-layout-map"
                raise function.error(
                    f"returns a {type}, which its callers cannot allocate", code="unsupported", hint=hint
                )
            made = {end.operands[position].op for end in ends}
            maker = made.pop() if len(made) == 1 else None
            hoisted = maker if isinstance(maker, memref.AllocOp) and self._hoists(maker, function) else None
            for call in calls:
                sizes = [call.operands[parameters[size]] for size in hoisted.dynamic_sizes] if hoisted else []
                _pass_buffer(call, function, position, sizes)
            out = entry.add_argument(type)
            if hoisted is not None:
                hoisted.replace([out])
            for end in ends:
                if end.operands[position] is not out:
                    Builder.ahead_of(end).insert(memref.CopyOp(end.loc, (end.operands[position], out)))
            added.append((type, attrs))
        _drop_results(function, calls, positions)
        set_signature(function, more_inputs=added, dropped_results=positions)

    def _hoists(self, op: memref.AllocOp, function: func.FuncOp) -> bool:
        """Whether the allocation can move to the caller. It must run at most once per call."""
        entry = function.body.entry
        if op.symbol_operands or (op.parent is not entry and op.parent and op.parent.successors):
            return False
        if not op.operands:
            return self.hoist_static_allocs
        return self.hoist_dynamic_allocs and all(size.op is None and size.block is entry for size in op.operands)


def _pass_buffer(call: func.CallOp, function: func.FuncOp, position: int, dynamic: list[Value]) -> None:
    result, builder = call.results[position], Builder.ahead_of(call)
    type = result.type_as(MemRefType)
    if len(dynamic) != type.shape.count(None):
        hint = "use hoist-dynamic-allocs, and return a memref.alloc whose sizes are arguments of the function"
        notes = [Note("the function is declared here", function.loc)]
        raise call.error(f"cannot know the sizes of its result, a {type}", code="unsupported", hint=hint, notes=notes)
    given = iter(dynamic)
    sizes: list[Mixed] = [next(given) if size is None else size for size in type.shape]
    builder.loc = marked(call.loc, Mark.BUFFERIZED) if is_bufferized(function) else call.loc
    buffer = allocate(builder, type, sizes)
    result.replace_uses(buffer)
    call.set_operands((*call.operands, buffer))
    if call.arg_attrs is not None:
        call.set_attr("arg_attrs", DICTIONARIES.wrap([*call.arg_attrs, NO_ENTRIES]))


class _Sharing:
    """Finds the results that may alias another memref, so that a caller could observe a copy."""

    def __init__(self, flow: BufferFlow) -> None:
        self._flow = flow
        self._kept = flow.origins((*flow.escaping, *flow.addresses))

    def copyable(self, function: func.FuncOp, calls: Sequence[func.CallOp]) -> list[int]:
        positions = [i for i, type in enumerate(function.type.results) if isinstance(type, MemRefType)]
        if is_bufferized(function) or not calls:
            return positions
        ends, parameters = returns_of(function), set(function.body.entry.args)
        origins = {i: self._flow.origins((end.operands[i] for end in ends), parameters.__contains__) for i in positions}
        counts = Counter(value for group in origins.values() for value in group)

        def is_shared(value: Value) -> bool:
            return value in parameters or counts[value] > 1 or value in self._kept or self._is_outside(value)

        return [i for i in positions if not any(map(is_shared, origins[i]))]

    def _is_outside(self, value: Value) -> bool:
        return not self._flow.has_sources(value) and not isinstance(value.op, AllocationLike | func.CallOp)
