"""Steps that find payload ops and values, and that regroup handles and parameters."""

from __future__ import annotations

from typing import ClassVar

from lowerdeck.dialects.transform.base import SIGNATURE, Braced, InPlaceOp, QueryOp, TransformOp
from lowerdeck.dialects.transform.types import HANDLE_OR_PARAM, OP_HANDLE, PARAM, VALUE_HANDLE, ParamType
from lowerdeck.ir.attributes import UNIT, DenseArrayAttr, IntegerAttr
from lowerdeck.ir.constraints import same_as
from lowerdeck.ir.fields import Attr, Operand, Operands, OptionalAttr, OptionalOperand, Result, Results
from lowerdeck.ir.types import I32, I64
from lowerdeck.syntax.formats import Element, FormatSpec, OpState
from lowerdeck.syntax.kinds import (
    ANY_ATTR,
    BOOLEAN,
    DICTIONARY,
    FLAG,
    I64_ARRAY,
    I64_ATTR,
    STRING,
    TYPE,
    ArrayOf,
    Cases,
    Integer,
)
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer

_NAMES = ArrayOf(STRING)
_INTERFACE = Cases(("LinalgOp", "TilingInterface", "LoopLikeInterface"), I32)


class MatchOp(QueryOp, name="transform.structured.match"):
    """Finds the ops inside the target that meet all the given conditions, inner ops first."""

    target = Operand(OP_HANDLE)
    ops = OptionalAttr(_NAMES)
    interface = OptionalAttr(_INTERFACE)
    op_attrs = OptionalAttr(DICTIONARY)
    filter_result_type = OptionalAttr(TYPE)
    filter_operand_types = OptionalAttr(ArrayOf(TYPE))
    found = Result(OP_HANDLE)
    format = (
        Braced("ops", "ops", _NAMES),
        Braced("interface", "interface", _INTERFACE),
        "(? attributes $op_attrs ?)",
        "(? filter_result_type = $filter_result_type ?) (? filter_operand_types = $filter_operand_types ?)",
        f"in $target {SIGNATURE}",
    )


class _Navigation(QueryOp):
    target = Operand(OP_HANDLE)
    found = Result(OP_HANDLE)
    format = f"$target {SIGNATURE}"


class GetParentOp(_Navigation, name="transform.get_parent_op"):
    """The closest op around each target that meets the given conditions."""

    isolated_from_above = Attr(FLAG, default=False)
    allow_empty_results = Attr(FLAG, default=False)
    op_name = OptionalAttr(STRING)
    deduplicate = Attr(FLAG, default=False)
    nth_parent = Attr(Integer(I64, "a positive integer", lambda value: value > 0), default=1)


class GetConsumersOfResultOp(_Navigation, name="transform.get_consumers_of_result"):
    """The ops that use one result of the target."""

    result_number = Attr(I64_ATTR)
    format = f"$target [ $result_number ] {SIGNATURE}"


class GetProducerOfOperandOp(_Navigation, name="transform.get_producer_of_operand"):
    """The op that defines one operand of each target."""

    operand_number = Attr(I64_ATTR)
    format = f"$target [ $operand_number ] {SIGNATURE}"


class GetDefiningOp(_Navigation, name="transform.get_defining_op"):
    """The op that defines each value."""

    target = Operand(VALUE_HANDLE)


class SelectOp(_Navigation, name="transform.select"):
    """Those ops of the target that have a name."""

    op_name = Attr(STRING)
    format = f"$op_name in $target {SIGNATURE}"


class CastOp(_Navigation, name="transform.cast"):
    """The same ops, under another type of handle."""

    format = "$target attr-dict : type($target) to type($found)"


class Positions(Element):
    """`[all]`, `[0, -1]` or `[except(0)]`."""

    def __init__(self, key: str) -> None:
        self.key, self.keys = key, (key, "is_inverted", "is_all")

    def parse(self, parser: Parser, state: OpState) -> None:
        parser.expect("[")
        listed = []
        if parser.accept("all"):
            state.attrs["is_all"] = UNIT
        elif parser.accept("except"):
            state.attrs["is_inverted"], listed = UNIT, parser.delimited("(", parser.integer)
        else:
            listed = parser.separated(parser.integer)
        state.attrs[self.key] = DenseArrayAttr(I64, tuple(listed))
        parser.expect("]")

    def print(self, printer: Printer, op: PositionsOp) -> str:
        listed = ", ".join(map(str, op.listed))
        return "[all]" if op.is_all else f"[except({listed})]" if op.is_inverted else f"[{listed}]"


class PositionsOp(QueryOp):
    """A step that picks operands, results or dimensions by position. A negative one counts from the end."""

    target = Operand(OP_HANDLE)
    listed = Attr(I64_ARRAY, key="raw_position_list")
    is_inverted = Attr(FLAG, default=False)
    is_all = Attr(FLAG, default=False)
    format: ClassVar[FormatSpec] = ("$target", Positions("raw_position_list"), SIGNATURE)

    def verify(self) -> None:
        if self.is_all == bool(self.listed) or (self.is_all and self.is_inverted):
            raise self.error("takes either `all` or a list of positions")
        if len(set(self.listed)) != len(self.listed):
            raise self.error("lists a position twice")


class GetOperandOp(PositionsOp, name="transform.get_operand"):
    """Some operands of each target."""

    found = Result(VALUE_HANDLE)


class GetResultOp(PositionsOp, name="transform.get_result"):
    """Some results of each target."""

    found = Result(VALUE_HANDLE)


class GetTypeOp(QueryOp, name="transform.get_type"):
    """The type of each value, or with `elemental` that of its elements."""

    value = Operand(VALUE_HANDLE)
    elemental = Attr(FLAG, default=False)
    found = Result(PARAM)
    format = f"(? elemental $elemental ?) $value {SIGNATURE}"


class SplitHandleOp(QueryOp, name="transform.split_handle"):
    """One handle for each item of a handle."""

    handle = Operand(HANDLE_OR_PARAM)
    pass_through_empty_handle = Attr(BOOLEAN, default=True)
    fail_on_payload_too_small = Attr(BOOLEAN, default=True)
    overflow_result = OptionalAttr(I64_ATTR)
    parts = Results(HANDLE_OR_PARAM)
    format = f"$handle {SIGNATURE}"

    def verify(self) -> None:
        if self.overflow_result is not None and not 0 <= self.overflow_result < len(self.results):
            raise self.error(f"has no result number {self.overflow_result} for overflow_result")
        if any(type(part.type) is not type(self.handle.type) for part in self.parts):
            raise self.error("must give handles of the same kind as its operand")


class MergeHandlesOp(QueryOp, name="transform.merge_handles"):
    """One handle for the items of several."""

    handles = Operands(same_as("merged"))
    deduplicate = Attr(FLAG, default=False)
    merged = Result(HANDLE_OR_PARAM)
    format = "(? deduplicate $deduplicate ?) $handles attr-dict : type($merged)"


class _ReplicatedTypes(Element):
    def parse(self, parser: Parser, state: OpState) -> None:
        types = parser.types()
        state.types["operands"], state.types["results"] = types, types[1:]

    def print(self, printer: Printer, op: ReplicateOp) -> str:
        return ", ".join(type.text for type in op.operand_types)


class ReplicateOp(QueryOp, name="transform.replicate"):
    """Repeats the items of handles, once for each op of `pattern`."""

    pattern = Operand(OP_HANDLE)
    handles = Operands(HANDLE_OR_PARAM)
    replicated = Results(HANDLE_OR_PARAM)
    format = ("num ( $pattern ) $handles attr-dict :", _ReplicatedTypes())

    def verify(self) -> None:
        if self.operand_types[1:] != self.result_types:
            raise self.error("must have one result of the same type for each handle")


class NumAssociationsOp(QueryOp, name="transform.num_associations"):
    """How many items a handle or a parameter has."""

    handle = Operand(HANDLE_OR_PARAM)
    num = Result(PARAM)
    format = f"$handle {SIGNATURE}"

    def verify(self) -> None:
        if not self.num.type_as(ParamType).admits(IntegerAttr(0, I64)):
            raise self.error(f"gives an i64, which a {self.num.type} cannot hold")


class ParamConstantOp(QueryOp, name="transform.param.constant"):
    """A parameter with one given attribute."""

    value = Attr(ANY_ATTR)
    param = Result(PARAM)
    format = "$value attr-dict -> type($param)"

    def verify(self) -> None:
        if not self.param.type_as(ParamType).admits(self.value):
            raise self.error(f"cannot give {self.value.text[:80]} as a {self.param.type}")


class AnnotateOp(TransformOp, name="transform.annotate"):
    """Sets an attribute on each target."""

    target = Operand(OP_HANDLE)
    key = Attr(STRING, key="name")
    param = OptionalOperand(PARAM)
    format = "$target $key attr-dict (? = $param ?) : type($target) (? , type($param) ?)"


class VerifyOp(InPlaceOp, name="transform.verify"):
    """Runs the verifier on each target."""

    changes_payload = False


class PrintOp(QueryOp, name="transform.print"):
    """Shows each target, or the whole payload, as a remark."""

    target = OptionalOperand(OP_HANDLE)
    title = OptionalAttr(STRING, key="name")
    assume_verified = Attr(FLAG, default=False)
    use_local_scope = Attr(FLAG, default=False)
    skip_regions = Attr(FLAG, default=False)
    format = "$target attr-dict (? : type($target) ?)"


class EmitRemarkAtOp(QueryOp, name="transform.debug.emit_remark_at"):
    """Gives a remark at each op or value of a handle."""

    at = Operand(OP_HANDLE | VALUE_HANDLE)
    message = Attr(STRING)
    format = "$at , $message attr-dict : type($at)"


class EmitParamAsRemarkOp(QueryOp, name="transform.debug.emit_param_as_remark"):
    """Gives a remark that shows a parameter."""

    param = Operand(PARAM)
    anchor = OptionalOperand(OP_HANDLE)
    message = OptionalAttr(STRING)
    format = "$param (? , $message ?) (? at $anchor ?) attr-dict : type($param) (? , type($anchor) ?)"
