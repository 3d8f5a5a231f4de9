"""Frees the buffers of a module, function by function, and settles who owns what a function returns."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

from lowerdeck.analysis.buffer_flow import BufferFlow, is_buffer, returns_of
from lowerdeck.analysis.call_graph import bottom_up, call_graph
from lowerdeck.dialects import bufferization, func, memref, scf
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.interfaces import AllocationLike, CallLike
from lowerdeck.ir.interning import Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.marks import Mark, has_mark
from lowerdeck.ir.operation import Operation, Use, Value
from lowerdeck.ir.symbols import SymbolTables, visibility
from lowerdeck.ir.types import I1, AnyMemRefType
from lowerdeck.passes.bufferize.deallocation.edges import split_edges
from lowerdeck.passes.bufferize.deallocation.emission import FlagValues
from lowerdeck.passes.bufferize.deallocation.flags import Flag
from lowerdeck.passes.bufferize.deallocation.holders import lenders_outside
from lowerdeck.passes.bufferize.deallocation.ownership import Handover, Ownership, Plan, Results
from lowerdeck.passes.bufferize.signatures import set_signature
from lowerdeck.rewrite.channels import append_operands

MANUAL = "bufferization.manual_deallocation"
Free = Callable[[Builder, Value, Value | None], None]  # takes the buffer, and the condition if there is one


def is_bufferized(op: Operation) -> bool:
    return has_mark(op.loc, Mark.BUFFERIZED)


def _positions(types: Sequence[Type]) -> set[int]:
    return {position for position, type in enumerate(types) if isinstance(type, AnyMemRefType)}


class Deallocation:
    """With `tensors_only`, frees only what bufferization allocated, and only public functions follow the ABI."""

    def __init__(
        self, module: Operation, symbols: SymbolTables, free: Free, *, tensors_only: bool, returns_flags: bool = False
    ) -> None:
        self._module, self._symbols, self._free, self._tensors_only = module, symbols, free, tensors_only
        self._flow = flow = BufferFlow(module, symbols)
        self._results: dict[Operation, Results] = {}
        self._results_at: dict[Operation, Results] = {}
        self.with_flags = dict.fromkeys(filter(self._may_return_flags, flow.ops) if returns_flags else ())
        self._shifted = flow.reached(op.results[0] for op in flow.ops if isinstance(op, memref.ViewOp))
        made = [value for op in flow.ops if self._allocates(op) for value in op.results if is_buffer(value)]
        self._unmanaged = {value for value in made if self._is_foreign(value)}
        freed = self._drop_tensor_frees()
        kept = (*freed, *flow.escaping, *(flow.addresses if tensors_only else ()))
        self._unmanaged |= flow.origins(kept, self._is_owned_by_abi)
        self._reached_by_unmanaged = flow.reached(self._unmanaged.intersection(made))

    def run(self) -> None:
        for op in self._flow.ops:
            if isinstance(op, func.FuncOp) and (op.is_declaration or op in self.with_flags):
                self._results[op] = self._fixed_results(op)
        self._add_flag_results()
        graph = call_graph(self._module, self._symbols)
        for taken in self._flow.address_taken.values():
            self._results.update((function, self._fixed_results(function)) for function in taken)
        for component in bottom_up(graph):
            functions = [function for function in component if isinstance(function, func.FuncOp)]
            if len(component) > 1 or component[0] in graph[component[0]]:
                self._results.update((f, self._fixed_results(f)) for f in functions if f not in self._results)
            for function in functions:
                with split_edges(function):
                    self._function(function)

    # What is managed.

    def _allocates(self, op: Operation) -> bool:
        """Whether the op returns heap memory that no other op of the module allocated."""
        if isinstance(op, CallLike):
            return all(callee.is_declaration for callee in self._flow.callees(op))
        return (isinstance(op, AllocationLike) and not op.is_on_stack) or isinstance(op, memref.ReallocOp)

    def _is_foreign(self, value: Value) -> bool:
        op = value.op
        assert op is not None
        if isinstance(op, memref.AllocOp | bufferization.CloneOp):
            return MANUAL in op.attrs or (self._tensors_only and not is_bufferized(op))
        return self._tensors_only or not isinstance(op, CallLike)

    def _is_owned_by_abi(self, value: Value) -> bool:
        if self._tensors_only or not isinstance(value.op, CallLike):
            return False
        return not any(callee in self.with_flags for callee in self._flow.callees(value.op))

    def _drop_tensor_frees(self) -> list[Value]:
        """Erases each dealloc_tensor, which our own free replaces. Returns the memrefs that the program still frees."""
        foreign, freed = self._flow.reached(self._unmanaged), []
        for use in self._flow.frees:
            if isinstance(use.op, memref.DeallocOp) and is_bufferized(use.op) and use.value not in foreign:
                use.op.erase()
            else:
                freed.append(use.value)
        return freed

    def _is_managed(self, value: Value) -> bool:
        return isinstance(value.op, memref.AllocOp | bufferization.CloneOp | CallLike) and value not in self._unmanaged

    # What callers assume.

    def _may_return_flags(self, op: Operation) -> bool:
        if not isinstance(op, func.FuncOp) or op.is_declaration or self._flow.is_address_taken(op):
            return False
        return visibility(op) == "private" and bool(_positions(op.type.results))

    def _clonable(self, function: func.FuncOp) -> set[int]:
        """The results that may be replaced by a copy, so that the caller owns them."""
        positions = _positions(function.type.results)
        if not self._tensors_only:
            return positions
        if function.is_declaration or not is_bufferized(function):
            return set()
        ends = returns_of(function)
        return {i for i in positions if not any(end.operands[i] in self._reached_by_unmanaged for end in ends)}

    def _fixed_results(self, function: func.FuncOp) -> Results:
        """The ownership contract of a function that may be called before it is analysed."""
        type = function.type
        positions, owned = _positions(type.results), set() if function in self.with_flags else self._clonable(function)
        results = self._assumed(type.inputs, type.results, owned)
        if function in self.with_flags:
            results.flags = {position: len(type.results) + i for i, position in enumerate(sorted(positions))}
        return results

    def _assumed(self, inputs: Sequence[Type], outputs: Sequence[Type], owned: set[int]) -> Results:
        positions = _positions(outputs)
        borrowed = dict.fromkeys(positions - owned, _positions(inputs))
        are_distinct = self._tensors_only and owned == positions
        return Results(owned, borrowed=borrowed, tied=set() if are_distinct else positions, may_repeat=True)

    def _results_of(self, call: Operation) -> Results:
        if isinstance(call, func.CallOp):
            return self._results[self._flow.callees(call)[0]]
        if call not in self._results_at:
            callees = [self._results[callee].owned for callee in self._flow.callees(call)]
            unknown = set() if self._tensors_only else _positions(call.result_types)
            owned = set.intersection(*callees) if callees else unknown
            self._results_at[call] = self._assumed(call.operand_types[1:], call.result_types, owned)
        return self._results_at[call]

    def _add_flag_results(self) -> None:
        for op in self._flow.ops:
            callee = self._flow.callees(op)[0] if isinstance(op, func.CallOp) else op
            if callee in self.with_flags:
                added = len(self._results[callee].flags)
                if isinstance(op, func.FuncOp):
                    set_signature(op, more_results=[I1] * added)
                else:
                    op.results += tuple(Value(I1, op) for _ in range(added))
                    op.set_attr("res_attrs", None)

    # One function.

    def _function(self, function: func.FuncOp) -> None:
        pinned = [op.source for op in function.walk() if isinstance(op, memref.ExtractAlignedPointerAsIndexOp)]
        ownership = Ownership(function, self._is_managed, self._results_of, pinned)
        plan, fixed = ownership.decide(), self._results.get(function)
        is_distinct = fixed is not None and not fixed.tied
        covered = {
            end: handover.flags if is_distinct else _owned_by_some_result(plan, end, handover, ownership.base)
            for end, handover in plan.returns.items()
        }
        plan.flags.solve()
        cloned = self._infer_results(function, plan, covered, ownership.base) if fixed is None else fixed.owned
        told = sorted(fixed.flags) if fixed is not None else []
        wanted = [flag for _, _, flag in plan.frees]
        for end, handover in plan.returns.items():
            wanted += [*(covered[end][i] for i in cloned), *(handover.flags[i] for i in told)]
        values = FlagValues(plan, wanted, self._shifted)
        for before, buffer, flag in plan.frees:
            if (known := plan.flags.constant(flag)) is not False:
                builder = Builder.ahead_of(before)
                loc = (buffer.op or before).loc
                builder.loc = Location(loc.source, loc.token, loc.annotation)  # a mark would make it a dealloc_tensor
                self._free(builder, buffer, None if known else values.get(flag, builder))
        for end, handover in plan.returns.items():
            builder = Builder.ahead_of(end)
            for position in sorted(cloned):
                if (known := plan.flags.constant(flag := covered[end][position])) is not True:
                    _clone_unless(builder, Use(end, position), None if known is False else values.get(flag, builder))
            append_operands(end, [values.get(handover.flags[position], builder) for position in told])

    def _infer_results(
        self, function: func.FuncOp, plan: Plan, covered: dict[Operation, list[Flag]], base: Callable[[Value], Value]
    ) -> set[int]:
        """Returns the results that are cloned wherever the function does not own them."""
        results = self._results[function] = Results()
        constant, parameters, clonable = plan.flags.constant, function.body.entry.args, self._clonable(function)
        keeps_abi = not self._tensors_only or visibility(function) == "public"
        results.tied = {position for handover in plan.returns.values() for position in handover.tied}
        states: defaultdict[int, set[bool | None]] = defaultdict(set)
        for handover in plan.returns.values():
            for position in _positions(function.type.results):
                states[position].add(constant(handover.flags[position]))
        is_static = all(each in ({True}, {False}) for position, each in states.items() if position in results.tied)
        cloned = set()
        for position, state in states.items():
            is_tied = position in results.tied
            is_covered = all(constant(flags[position]) for flags in covered.values())
            is_settled = (is_static or not is_tied) and state == {False} and (is_covered or not keeps_abi)
            if state == {True}:
                results.owned.add(position)
            elif position in clonable and not is_settled:
                cloned.add(position)
                results.owned.add(position)
                results.may_repeat |= is_tied
            else:
                lenders = [each for handover in plan.returns.values() for each in handover.lenders[position]]
                results.borrowed[position] = {plan.parameters[each] for each in lenders_outside(function, lenders)}
                bases = {base(end.operands[position]) for end in plan.returns}
                if len(bases) == 1 and (only := bases.pop()) in parameters:
                    results.views[position] = parameters.index(only)
        return cloned


def _owned_by_some_result(plan: Plan, end: Operation, handover: Handover, base: Callable[[Value], Value]) -> list[Flag]:
    flags, covered = plan.flags, list(handover.flags)
    for position in sorted(handover.tied):
        for other in sorted(handover.tied - {position}):
            if covered[position] is not True and handover.flags[other] is not False:
                same = flags.same(end, base(end.operands[position]), base(end.operands[other]))
                is_shared = flags.select(end, handover.flags[other], same, False)
                covered[position] = flags.select(end, covered[position], True, is_shared)
    return covered


def _clone_unless(builder: Builder, use: Use, is_owned: Value | None) -> None:
    buffer = use.value
    if is_owned is None:
        use.set(builder.like(bufferization.CloneOp, buffer))
        return
    choice = builder.insert(scf.IfOp.on(builder.loc, is_owned, [buffer.type]))
    with builder.at(choice.then_region.entry):
        builder.build(scf.YieldOp, values=[buffer])
    with builder.at(choice.else_region.entry):
        builder.build(scf.YieldOp, values=[builder.like(bufferization.CloneOp, buffer)])
    use.set(choice.results[0])
