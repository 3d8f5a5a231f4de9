"""The in-place analysis: one sweep along the timeline assigns each tensor a place, and decides which writes copy.

A view is always in place. A write is in place unless the buffer is read-only, or holds data that is read later.
"""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.analysis.captures import captured_values
from lowerdeck.dialects import arith, bufferization, tensor
from lowerdeck.dialects.function_like import FunctionLike, ReturnLike
from lowerdeck.dialects.memref.rules import any_memref
from lowerdeck.dialects.tensor import tensor_type
from lowerdeck.ir.diagnostics import Note
from lowerdeck.ir.interfaces import CallLike, DestinationStyle, LoopLike, RegionBranch, ViewLike
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Region, Use, Value
from lowerdeck.ir.types import AnyMemRefType, FunctionType, MemRefType
from lowerdeck.passes.bufferize.contracts import Setting, tensor_positions
from lowerdeck.passes.bufferize.control_flow import ControlFlow
from lowerdeck.passes.bufferize.layouts import INFER, common_type, dense_type, view_type
from lowerdeck.passes.bufferize.liveness import Liveness, is_tensor
from lowerdeck.passes.bufferize.places import Place, Storage
from lowerdeck.passes.bufferize.plan import Contract, Copy, Plan, Returned
from lowerdeck.passes.bufferize.writes import Buffers

_MAX_SWEEPS = 3


def decide(function: FunctionLike, setting: Setting, *, copies_everything: bool = False) -> Plan:
    """Plans one function. `setting` has the callees' contracts. If it has the function's own, the plan honours it."""
    liveness = Liveness(function, setting.effect_of, setting.is_known)
    copied_views: dict[Value, Copy] = {}
    for sweeps in range(1, _MAX_SWEEPS + 1):
        buffers = Buffers(
            function,
            setting,
            liveness,
            copied_views,
            copies_everything=copies_everything,
            may_copy_views=sweeps < _MAX_SWEEPS,
        )
        _Sweep(buffers).run()
        if not buffers.wishes:
            break
        copied_views = copied_views | buffers.wishes
    return buffers.plan


def _buffer_type(type: Type) -> AnyMemRefType:
    assert isinstance(type, AnyMemRefType)
    return type


class _Sweep:
    def __init__(self, buffers: Buffers) -> None:
        self.buffers, self.setting, self.liveness = buffers, buffers.setting, buffers.liveness
        self.flow = ControlFlow(buffers)
        self.returns: list[Operation] = []

    def run(self) -> None:
        function, setting = self.buffers.function, self.setting
        fixed = setting.contracts.get(function)
        if not setting.converts(function):
            self._region(function.body)
            return
        types = setting.parameter_types(function) if fixed is None else fixed.type.inputs
        for position in tensor_positions(function.type.inputs):
            read_only = setting.why_read_only(function, position)
            if fixed is not None:
                read_only = "is an argument of a function that is recursive or called indirectly"
            place = Place.within(Storage(0, read_only, frozenset({position})))
            self.buffers.define(function.body.entry.args[position], place, _buffer_type(types[position]))
        self._region(function.body)
        self.buffers.plan.contract = self._infer_contract(types) if fixed is None else self._keep_contract(fixed)

    def _region(self, region: Region) -> None:
        for block in self.liveness.blocks[region]:
            self._define_rest(block.args, self.liveness.start[block])
            for op in block.ops:
                self._op(op)

    def _define_rest(self, values: Sequence[Value], position: int) -> None:
        buffers = self.buffers
        for value in values:
            if (channel := self.liveness.channel_of.get(value)) is not None:
                self.flow.define(value, channel)
            elif is_tensor(value) and value not in buffers.places:
                buffers.plan.foreign.add(value)
                place = Place.within(Storage(position, "comes from an op or a function that stays on tensors"))
                buffers.define(value, place, self.setting.layouts.of_unknown(tensor_type(value)))

    def _op(self, op: Operation) -> None:
        has_tensors = any(map(is_tensor, op.operands + op.results))
        if has_tensors and self.setting.is_known(op):
            self._decide(op)
        if op.has_own_frame and any(is_tensor(value) and value.constant is None for value in captured_values(op)):
            hint = "share memrefs between threads: a tensor's buffer could be reused or freed while another reads it"
            raise op.error("uses a tensor from outside its region", code="unsupported", hint=hint)
        if op.regions and not op.is_isolated:
            self._regions(op)
        if has_tensors:
            self._define_rest(op.results, self.liveness.start[op])

    def _regions(self, op: Operation) -> None:
        buffers, liveness = self.buffers, self.liveness
        shared = op.shared() if isinstance(op, LoopLike) and self.setting.is_known(op) else ()
        for each in shared:
            buffers.define(each.argument, Place.within(Storage(liveness.start[op] + 1)), buffers.type(each.init))
        is_choice = isinstance(op, RegionBranch) and not isinstance(op, LoopLike)
        for region in op.regions:
            buffers.conflicts.alternatives.append(range(liveness.end[region], liveness.end[op] if is_choice else 0))
            self._region(region)
            buffers.conflicts.alternatives.pop()
        if isinstance(op, LoopLike):
            self.flow.leave_loop(op)
        for each in shared:
            buffers.define(each.result, buffers.place(each.init), buffers.type(each.init))

    def _decide(self, op: Operation) -> None:
        """Ops that only read, such as tensor.extract, need nothing."""
        if isinstance(op, tensor.SliceInsertion):
            self._insertion(op)
        elif isinstance(op, DestinationStyle):
            self._destinations(op)
        elif isinstance(op, ViewLike):
            self._view(op)
        elif isinstance(op, CallLike):
            self._call(op)
        elif isinstance(op, ReturnLike):
            self.returns.append(op)
        elif isinstance(op, RegionBranch) or op.is_terminator:
            self.flow.pass_on(op)
        elif isinstance(op, arith.SelectOp):
            self.flow.join(op.result, [Use(op, 1), Use(op, 2)])
        elif isinstance(op, bufferization.ToTensorOp):
            self._to_tensor(op)
        elif isinstance(op, bufferization.ToBufferOp):
            self._to_buffer(op)
        elif op.results and is_tensor(op.results[0]):
            self._new_tensor(op)

    def _new_tensor(self, op: Operation) -> None:
        buffers, result = self.buffers, op.results[0]
        type = self.setting.layouts.allocated(tensor_type(result))
        if isinstance(op, bufferization.AllocTensorOp):
            inherited = type.space if op.copy is None else buffers.plan.types[op.copy].space
            type = dense_type(type, op.memory_space or inherited)
        place = Place.within(Storage(0, "is a constant")) if isinstance(op, arith.ConstantOp) else buffers.new_place(op)
        buffers.define(result, place, type)

    def _destinations(self, op: DestinationStyle) -> None:
        buffers, destinations = self.buffers, op.destinations()
        if isinstance(op, bufferization.MaterializeInDestinationOp):
            self._materialize(op)
        else:
            buffers.write(destinations)
        for result, use in zip(op.results, destinations, strict=True):
            buffers.define(result, buffers.place(use), buffers.type(use))

    def _materialize(self, op: bufferization.MaterializeInDestinationOp) -> None:
        buffers, source, dest = self.buffers, Use(op, 0), Use(op, 1)
        if not op.results:
            if buffers.place(source).storage.is_exposed and not op.restrict:
                buffers.copy(source, Copy("it may overlap the memref that it is copied to"))
            return
        is_promised = buffers.place(dest).storage.is_exposed
        if self._is_in_place(source, buffers.place(dest)):
            return
        buffers.write_part(dest, None, (source, dest))
        if is_promised and (copy := buffers.plan.copies.get(dest)):
            notes = [] if copy.read is None else [Note("the later read is here", copy.read.op.loc)]
            raise op.error(
                f"cannot write its destination in place, because {copy.reason}", code="unsupported", notes=notes
            )
        self._separate(source, buffers.place(dest))

    def _insertion(self, op: tensor.SliceInsertion) -> None:
        buffers, source, dest = self.buffers, Use(op, 0), Use(op, 1)
        window = buffers.conflicts.window(op)
        if not self._is_in_place(source, buffers.place(dest).part(window)):
            if op.results:
                buffers.write_part(dest, window, (source, dest))
                self._separate(source, buffers.place(dest).part(window))
            elif self._is_shared_output(buffers.place(source), op):
                buffers.copy(source, Copy("it is part of a shared output that is written too"))
        for result in op.results:
            buffers.define(result, buffers.place(dest), buffers.type(dest))

    def _is_shared_output(self, place: Place, insertion: Operation) -> bool:
        loop = insertion.enclosing(LoopLike)  # type: ignore[type-abstract]
        assert loop is not None
        return any(place.storage is self.buffers.places[each.argument].storage for each in loop.shared())

    def _is_in_place(self, source: Use, target: Place) -> bool:
        if self.buffers.place(source) != target or self.buffers.copies_everything:
            return False
        self.buffers.plan.in_place_insertions.add(source)
        return True

    def _separate(self, source: Use, target: Place) -> None:
        if self.buffers.place(source).may_overlap(target):
            self.buffers.copy(source, Copy("it may overlap the part that it is inserted into"))

    def _view(self, op: ViewLike) -> None:
        buffers, ((result, source),) = self.buffers, op.views()
        type = view_type(op, buffers.type(source))
        if type is None:
            buffers.copy(source, Copy(f"its elements may not be contiguous in a {buffers.type(source)}"))
            type = view_type(op, buffers.type(source)) or dense_type(tensor_type(result), buffers.type(source).space)
        place = buffers.place(source)
        if result in buffers.plan.copied_views:
            place, type = buffers.new_place(op), dense_type(type, type.space)
        elif isinstance(op, tensor.ExtractSliceOp):
            place = place.part(buffers.conflicts.window(op))
        buffers.define(result, place, type)

    def _to_tensor(self, op: bufferization.ToTensorOp) -> None:
        type, place = any_memref(op.buffer), self.buffers.new_place(op)
        if op.restrict and (not isinstance(type, MemRefType) or type.strided is not None):
            read_only = None if op.writable else "comes from a to_tensor that is not writable"
            place = Place.within(Storage(0, read_only, is_exposed=True))
        else:
            why = Copy("the memref may change while the tensor is in use: nothing says 'restrict'")
            self.buffers.plan.copied_views[op.result] = why
            type = dense_type(type, type.space)
        self.buffers.define(op.result, place, type)

    def _to_buffer(self, op: bufferization.ToBufferOp) -> None:
        buffers, use = self.buffers, Use(op, 0)
        buffers.require_type(use, any_memref(op.buffer))
        if not op.read_only:
            buffers.write([use])
        buffers.keep(use, self.liveness.end[buffers.function.body])
        buffers.place(use).storage.is_exposed = True

    # Functions.

    def _call(self, op: Operation) -> None:
        buffers = self.buffers
        contract, first = self.setting.callee(op)
        arguments = {position: Use(op, first + position) for position in tensor_positions(op.operand_types[first:])}
        for position, use in arguments.items():
            buffers.require_type(use, _buffer_type(contract.type.inputs[position]))
        buffers.write([arguments[position] for position in sorted(contract.writes)])
        groups: dict[object, Storage] = {}
        for position, returned in contract.results.items():
            result = op.results[position]
            if returned.same_as is not None:
                use = buffers.plan.returned_arguments[result] = arguments[returned.same_as]
                buffers.define(result, buffers.place(use), buffers.type(use))
                continue
            storage = groups.setdefault(returned.group, Storage(self.liveness.start[op], returned.read_only))
            for parameter in returned.aliases:
                storage.merge(buffers.place(arguments[parameter]).storage)
            buffers.define(result, Place.within(storage), _buffer_type(contract.type.results[position]))

    def _returned(self, position: int) -> list[Use]:
        return [Use(end, position) for end in self.returns]

    def _keep_contract(self, contract: Contract) -> Contract:
        buffers = self.buffers
        for end in self.returns:
            seen: set[Storage] = set()
            for position in contract.results:
                use, type = Use(end, position), _buffer_type(contract.type.results[position])
                buffers.require_type(use, type)
                storage = buffers.place(use).storage
                if storage.read_only or storage.is_exposed or storage in seen:
                    reason = "a function that is recursive or called indirectly returns only buffers of its own"
                    buffers.copy(use, Copy(reason, space_of=type))
                seen.add(storage)
        return contract

    def _infer_contract(self, parameter_types: tuple[Type, ...]) -> Contract:
        buffers, function = self.buffers, self.buffers.function
        parameters, positions = function.body.entry.args, tensor_positions(function.type.results)
        types = list(map(self.setting.layouts.at_boundary, function.type.results))
        for position in positions:
            uses = self._returned(position)
            given = list(map(buffers.type, uses))
            if self.setting.layouts.boundary == INFER and len({type.space for type in given}) == 1:
                types[position] = common_type(given)
            for use in uses:
                buffers.require_type(use, _buffer_type(types[position]))
        same_as = {position: self._returned_parameter(position) for position in positions}
        storages = {position: Storage(self.liveness.end[function.body]) for position in positions}
        for position, storage in storages.items():
            for use in self._returned(position):
                storage.merge(buffers.place(use).storage)
        contract = Contract(FunctionType(parameter_types, tuple(types)), writes=buffers.written_parameters)
        contract.reads = {i for i in tensor_positions(function.type.inputs) if self.liveness.reads(parameters[i])}
        for position, member in storages.items():
            storage = member.root()
            read_only = "may be a memref's contents" if storage.is_exposed else storage.read_only
            aliases = storage.parameters | self.flow.lost_parameters
            contract.results[position] = Returned(same_as[position], frozenset(aliases), storage, read_only)
        return contract

    def _returned_parameter(self, position: int) -> int | None:
        """The parameter whose buffer is always the result's buffer, if any."""
        uses, parameters = self._returned(position), self.buffers.function.body.entry.args
        sources = {self.liveness.shape_source(use.value) for use in uses}
        source = sources.pop() if len(sources) == 1 else None
        if source not in parameters or any(self.buffers.place(use) != self.buffers.places[source] for use in uses):
            return None
        return parameters.index(source) if source.type is uses[0].value.type else None
