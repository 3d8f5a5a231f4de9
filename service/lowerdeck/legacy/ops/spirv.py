"""The spirv dialect, which was spv."""

from __future__ import annotations

from lowerdeck.dialects import spirv
from lowerdeck.dialects.spirv import groups
from lowerdeck.dialects.spirv.attributes import (
    ADDRESSING_MODEL,
    FUNCTION_CONTROL,
    GROUP_OPERATION,
    MEMORY_MODEL,
    MEMORY_SEMANTICS,
    SCOPE,
    VceAttr,
)
from lowerdeck.dialects.spirv.base import walk_members
from lowerdeck.dialects.spirv.memory import Atomic, PtrAccessChain
from lowerdeck.dialects.spirv.types import PointerType, member_count, member_type
from lowerdeck.ir.attributes import ArrayAttr, IntegerAttr, StringAttr
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import I32
from lowerdeck.legacy.parser import LegacyParser
from lowerdeck.legacy.rules import Mender, Reader, finish_form, form, old_format, recast, repairs, require, required
from lowerdeck.syntax.cursor import is_keyword
from lowerdeck.syntax.formats import OpState, ensure_terminator
from lowerdeck.syntax.kinds import NO_FLAGS
from lowerdeck.syntax.registry import OPS


def _words(attr: Attribute | None) -> tuple[str, ...]:
    items = attr.items if isinstance(attr, ArrayAttr) else ()
    return tuple(item.value for item in items if isinstance(item, StringAttr) and item.value.isidentifier())


@form(
    "spv.module", 'spv.module "Logical" "GLSL450" {...} attributes {...}', "spirv.module Logical GLSL450 requires ..."
)
def _quoted_module(parser: LegacyParser, loc: Location) -> Operation:
    require(parser, parser.token[:1] == '"')
    parser.commit()
    models = {
        "addressing_model": ADDRESSING_MODEL.parse_cases(parser),
        "memory_model": MEMORY_MODEL.parse_cases(parser),
    }
    body = parser.region()
    ensure_terminator(body, None, loc)
    attrs = parser.keyword_attr_dict() | models
    capabilities, extensions = _words(attrs.pop("capabilities", None)), _words(attrs.pop("extensions", None))
    if capabilities or extensions:
        attrs["vce_triple"] = VceAttr("v1.0", capabilities, extensions)
    return spirv.ModuleOp(loc, attrs=attrs, regions=[body])


@repairs("func.func", only_in_old_files=True)
def _function_in_module(op: Operation, mender: Mender) -> None:
    if isinstance(op.parent_op, spirv.ModuleOp):
        mender.note("func in spv.module", 'spirv.func ... "None"')
        recast(op, spirv.FuncOp, {**op.attrs, "function_control": FUNCTION_CONTROL.wrap(NO_FLAGS)})


def _index(value: Value) -> int | None:
    attr = value.op.attrs.get("value") if isinstance(value.op, spirv.ConstantOp) else None
    return attr.value if isinstance(attr, IntegerAttr) else None


@form(
    "spirv.AccessChain spirv.PtrAccessChain spirv.InBoundsPtrAccessChain",
    "spirv.AccessChain with no result type",
    "spirv.AccessChain %p[%i] : !spirv.ptr<...>, i32 -> !spirv.ptr<...>",
)
def _access_chain(parser: LegacyParser, loc: Location) -> Operation:
    definition = OPS[parser.tokens[loc.token]]
    base, refs, attrs = parser.operand(), parser.delimited("[", parser.operand), parser.attr_dict()
    pointer = required(parser, parser.colon_type(), PointerType)
    types = parser.types() if parser.accept(",") else [I32] * len(refs)
    require(parser, refs and len(types) == len(refs))
    finish_form(parser)
    operands = parser.resolve_all([base, *refs], [pointer, *types], loc)
    indices = operands[2 if issubclass(definition, PtrAccessChain) else 1 :]
    member = walk_members(pointer.pointee, [_index(index) for index in indices], check_bounds=False)
    if isinstance(member, str):
        raise parser.error(f"'{definition.name}' {member}", loc.token, code="invalid_op")
    return definition(loc, operands, [PointerType(member, pointer.storage_class)], attrs)


@form("spirv.CompositeConstruct", "spirv.CompositeConstruct ... : T", "spirv.CompositeConstruct ... : (...) -> T")
def _construct(parser: LegacyParser, loc: Location) -> Operation:
    refs, attrs, type = parser.operands(), parser.attr_dict(), parser.colon_type()
    require(parser, member_count(type) == len(refs) > 0)
    finish_form(parser)
    members = [member_type(type, index) for index in range(len(refs))]
    return spirv.CompositeConstructOp(loc, parser.resolve_all(refs, members, loc), [type], attrs)


old_format(
    "spirv.VectorShuffle",
    "spirv.VectorShuffle [...] %a : T, %b : U",
    "spirv.VectorShuffle [...] %a, %b : T, U",
    "attr-dict $components $lhs : type($lhs) , $rhs : type($rhs) -> type($result)",
)
old_format(
    "spirv.Bitcast",
    "spv.Bitcast %v from T to U",
    "spirv.Bitcast %v : T to U",
    "$operand from type($operand) to type($result)",
)
old_format(
    "spirv.MatrixTimesScalar",
    "spirv.MatrixTimesScalar ... : M, T -> M",
    "spirv.MatrixTimesScalar ... : M, T",
    "$lhs , $rhs attr-dict : type($lhs) , type($rhs) -> type($result)",
)


def _scope(key: str) -> Reader:
    return Reader(lambda parser, state: state.attrs.update({key: SCOPE.parse_cases(parser)}))


def _semantics(key: str) -> Reader:
    def read(parser: LegacyParser, state: OpState) -> None:
        parse = MEMORY_SEMANTICS.parse_cases if is_keyword(parser.token) else MEMORY_SEMANTICS.parse_quoted
        state.attrs[key] = parse(parser)

    return Reader(read)


_UNBRACKETED = ('a scope and semantics as "Device" "None"', "<Device> <None>")
_BARRIER = (_scope("memory_scope"), ",", _semantics("memory_semantics"), "attr-dict")
old_format("spirv.MemoryBarrier", *_UNBRACKETED, _BARRIER)
old_format("spirv.ControlBarrier", *_UNBRACKETED, (_scope("execution_scope"), ",", *_BARRIER))
for _name, _definition in OPS.items():
    if issubclass(_definition, Atomic):
        _signature = _definition.signature
        _orders = [_semantics(key) for key in _signature.attrs if key.endswith("semantics")]
        _operands = " , ".join(f"${field.name}" for field in _signature.operands)
        old_format(_name, *_UNBRACKETED, (_scope("memory_scope"), *_orders, f"{_operands} attr-dict : type($pointer)"))


def _cluster_size_is_i32(parser: LegacyParser, state: OpState) -> None:
    state.types["cluster_size"] = [I32] * len(state.operands.get("cluster_size", ()))


_GROUP_OPERATION = Reader(lambda parser, state: state.attrs.update(group_operation=GROUP_OPERATION.parse_cases(parser)))
for _reduction in groups.NON_UNIFORM_REDUCTIONS:
    _rest = "$value (? cluster_size ( $cluster_size ) ?) attr-dict : type($value)"
    _forms = ('"Subgroup" "Reduce" %x : T', "<Subgroup> <Reduce> %x : T -> T")
    old_format(_reduction.name, *_forms, (_scope("execution_scope"), _GROUP_OPERATION, _rest), _cluster_size_is_i32)
for _group_op in (groups.BallotOp, groups.BroadcastOp, groups.ElectOp, groups.GroupBroadcastOp):
    _rest = str(_group_op.format).removeprefix("$execution_scope ")
    old_format(_group_op.name, 'a scope as "Subgroup"', "<Subgroup>", (_scope("execution_scope"), _rest))
