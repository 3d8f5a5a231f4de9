"""The steps that find payload ops, regroup handles, and report."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects.linalg.structured import Structured
from lowerdeck.dialects.transform import handles
from lowerdeck.ir.attributes import UNIT, IntegerAttr, TypeAttr
from lowerdeck.ir.diagnostics import count
from lowerdeck.ir.interfaces import LoopLike, Tileable
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import I64, ShapedType
from lowerdeck.ir.verifier import verify
from lowerdeck.passes.refusal import Refusal
from lowerdeck.passes.schedule.control import inner_first
from lowerdeck.passes.schedule.state import State, owner_of
from lowerdeck.passes.schedule.steps import Outcome, shown, step, step_on_each
from lowerdeck.syntax.printer import Printer, PrintOptions

_INTERFACES: dict[str, type[Operation]] = {
    "LinalgOp": Structured,
    "TilingInterface": Tileable,
    "LoopLikeInterface": LoopLike,
}


@step_on_each(handles.MatchOp)
def _match(op: handles.MatchOp, target: Operation, state: State) -> Outcome:
    names, attrs = op.ops, () if op.op_attrs is None else op.op_attrs.entries
    kind = Operation if op.interface is None else _INTERFACES[op.interface]
    result_type, operand_types = op.filter_result_type, op.filter_operand_types

    def has_operand_types(candidate: Operation) -> bool:
        if operand_types is None or len(operand_types) != 1:
            return operand_types in (None, candidate.operand_types)
        return all(type is operand_types[0] for type in candidate.operand_types)

    found = [
        each
        for each in inner_first(target)
        if (names is None or each.full_name in names)
        and isinstance(each, kind)
        and all(each.attrs.get(key) is attr for key, attr in attrs)
        and (result_type is None or each.result_types == (result_type,))
        and has_operand_types(each)
    ]
    return [found]


@step(handles.GetParentOp)
def _get_parent(op: handles.GetParentOp, state: State) -> Outcome:
    found = []
    for target in state.ops(op.target):
        around = [each for each in target.ancestors() if each.is_isolated or not op.isolated_from_above]
        around = [each for each in around if op.op_name in (None, each.full_name)]
        if len(around) >= op.nth_parent:
            found.append(around[op.nth_parent - 1])
        elif not op.allow_empty_results:
            raise Refusal("no op around the target meets its conditions", shown(target))
    return [list(dict.fromkeys(found)) if op.deduplicate else found]


@step_on_each(handles.GetConsumersOfResultOp)
def _get_consumers(op: handles.GetConsumersOfResultOp, target: Operation, state: State) -> Outcome:
    if not 0 <= op.result_number < len(target.results):
        raise state.error(f"asks for result {op.result_number} of {len(target.results)}", target)
    return [list(target.results[op.result_number].uses)]


@step_on_each(handles.GetProducerOfOperandOp)
def _get_producer(op: handles.GetProducerOfOperandOp, target: Operation, state: State) -> Outcome:
    number = op.operand_number
    if not 0 <= number < len(target.operands) or (producer := target.operands[number].op) is None:
        raise Refusal(f"no op defines the target's operand {number}")
    return [producer]


@step(handles.GetDefiningOp)
def _get_defining_op(op: handles.GetDefiningOp, state: State) -> Outcome:
    values = state.values(op.target)
    for value in values:
        if value.op is None:
            raise Refusal("the value is a block's argument, which no op defines", shown(owner_of(value)))
    return [[value.op for value in values if value.op is not None]]


def positions(op: handles.PositionsOp, size: int) -> Sequence[int]:
    """Those that the op picks among `size`."""
    for position in op.listed:
        if not -size <= position < size:
            raise Refusal(f"position {position} is out of range: there are {size}")
    listed = [position % size for position in op.listed]
    if len(set(listed)) != len(listed):
        raise Refusal("it names one position twice")
    return [each for each in range(size) if each not in listed] if op.is_all or op.is_inverted else listed


@step_on_each(handles.GetOperandOp, handles.GetResultOp)
def _get_values(op: handles.PositionsOp, target: Operation, state: State) -> Outcome:
    values = target.operands if isinstance(op, handles.GetOperandOp) else target.results
    return [[values[position] for position in positions(op, len(values))]]


@step(handles.GetTypeOp)
def _get_type(op: handles.GetTypeOp, state: State) -> Outcome:
    types = [value.type for value in state.values(op.value)]
    return [[TypeAttr(type.element if op.elemental and isinstance(type, ShapedType) else type) for type in types]]


@step(handles.SelectOp)
def _select(op: handles.SelectOp, state: State) -> Outcome:
    return [[each for each in state.ops(op.target) if each.full_name == op.op_name]]


@step(handles.CastOp)
def _cast(op: handles.CastOp, state: State) -> Outcome:
    return [state.ops(op.target)]


@step(handles.SplitHandleOp)
def _split_handle(op: handles.SplitHandleOp, state: State) -> Outcome:
    items, wanted = state.items(op.handle), len(op.results)
    may_lack = not op.fail_on_payload_too_small or (op.pass_through_empty_handle and not items)
    if (len(items) > wanted and op.overflow_result is None) or (len(items) < wanted and not may_lack):
        raise Refusal(f"it has {count(wanted, 'result')}, but the handle has {count(len(items), 'item')}")
    parts = [items[position : position + 1] for position in range(wanted)]
    if op.overflow_result is not None:
        parts[op.overflow_result] += items[wanted:]
    return parts


@step(handles.MergeHandlesOp)
def _merge_handles(op: handles.MergeHandlesOp, state: State) -> Outcome:
    items = [item for handle in op.handles for item in state.items(handle)]
    return [list(dict.fromkeys(items)) if op.deduplicate else items]


@step(handles.ReplicateOp)
def _replicate(op: handles.ReplicateOp, state: State) -> Outcome:
    return [state.items(handle) * len(state.items(op.pattern)) for handle in op.handles]


@step(handles.NumAssociationsOp)
def _num_associations(op: handles.NumAssociationsOp, state: State) -> Outcome:
    return [IntegerAttr(len(state.items(op.handle)), I64)]


@step(handles.ParamConstantOp)
def _param_constant(op: handles.ParamConstantOp, state: State) -> Outcome:
    return [op.value]


@step(handles.AnnotateOp)
def _annotate(op: handles.AnnotateOp, state: State) -> None:
    targets = state.ops(op.target)
    attrs = [UNIT] if op.param is None else state.params(op.param)
    if len(attrs) not in (1, len(targets)):
        raise Refusal(f"it has {count(len(attrs), 'attribute')} for {count(len(targets), 'op')}")
    if not op.key:
        raise state.error("needs a name for the attribute")
    for position, target in enumerate(targets):
        target.set_attr(op.key, attrs[position % len(attrs)])
        if op.key in target.signature.attrs:  # later steps rely on a valid op
            target.signature.verify(target)
            target.verify()


@step_on_each(handles.VerifyOp)
def _verify(op: handles.VerifyOp, target: Operation, state: State) -> None:
    verify(next((each for each in (target, *target.ancestors()) if each.is_symbol_table), target))


@step(handles.PrintOp)
def _print(op: handles.PrintOp, state: State) -> None:
    for target in [state.root] if op.target is None else state.ops(op.target):
        printer = Printer(state.root, PrintOptions())
        text = printer.operation(target)
        lines = [f"{op.title}:"] if op.title else []
        lines += [f"{alias} = {attr}" for attr, alias in printer.aliases.items()]
        lines.append(text.partition("\n")[0] + "...}" if op.skip_regions and "\n" in text else text)
        state.context.remark("schedule_print", "\n".join(lines), op.loc)


@step(handles.EmitRemarkAtOp)
def _emit_remark_at(op: handles.EmitRemarkAtOp, state: State) -> None:
    for owner in filter(None, map(owner_of, state.items(op.at))):
        state.context.remark("schedule_print", op.message, owner.loc)


@step(handles.EmitParamAsRemarkOp)
def _emit_param(op: handles.EmitParamAsRemarkOp, state: State) -> None:
    shown = ", ".join(attr.text for attr in state.params(op.param))
    for anchor in [op] if op.anchor is None else state.ops(op.anchor):
        state.context.remark("schedule_print", f"{op.message} {shown}" if op.message else shown, anchor.loc)
