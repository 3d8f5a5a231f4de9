"""The llvm and nvvm dialects. What a typed pointer pointed to moves to the op that uses it."""

from __future__ import annotations

from lowerdeck.dialects import llvm
from lowerdeck.dialects.llvm.attributes import FASTMATH, ZERO
from lowerdeck.dialects.llvm.memory import DYNAMIC_INDEX, MAX_CONSTANT_INDEX
from lowerdeck.dialects.mixed import DYNAMIC, parse_mixed
from lowerdeck.ir.attributes import FALSE, TRUE, ArrayAttr, IntegerAttr, StringAttr, SymbolRefAttr, TypeAttr
from lowerdeck.ir.interning import Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import I1, I32, IntegerType, VectorType
from lowerdeck.legacy.attribute_parser import integers
from lowerdeck.legacy.findings import conflict
from lowerdeck.legacy.parser import LegacyParser
from lowerdeck.legacy.rules import Mender, Reader, finish_form, form, old_format, repairs, require, required
from lowerdeck.syntax.formats import OpState
from lowerdeck.syntax.kinds import I32_ARRAY
from lowerdeck.syntax.registry import OPS

# Intrinsics whose last operands are attributes today: how many operands stay, and the attributes.
_IMMEDIATES = {
    **dict.fromkeys(("llvm.intr.memcpy", "llvm.intr.memmove", "llvm.intr.memset"), (3, ("isVolatile",))),
    **dict.fromkeys(("llvm.intr.ctlz", "llvm.intr.cttz"), (1, ("is_zero_poison",))),
    "llvm.intr.memcpy.inline": (2, ("len", "isVolatile")),
    "llvm.intr.abs": (1, ("is_int_min_poison",)),
    "llvm.intr.prefetch": (1, ("rw", "hint", "cache")),
}


def _pointee(parser: LegacyParser) -> Type:
    require(parser, parser.pointees)
    return parser.pointees[0]


old_format(
    "llvm.load",
    "llvm.load %p : !llvm.ptr<T>",
    "llvm.load %p : !llvm.ptr -> T",
    "(? volatile $volatile ?) $address attr-dict : type($address)",
    lambda parser, state: state.types.update(result=(_pointee(parser),)),
)
old_format(
    "llvm.store",
    "llvm.store %v, %p : !llvm.ptr<T>",
    "llvm.store %v, %p : T, !llvm.ptr",
    "(? volatile $volatile ?) $value , $address attr-dict : type($address)",
    lambda parser, state: state.types.update(value=(_pointee(parser),)),
)


def _indices(parser: LegacyParser, state: OpState) -> None:
    numbers, state.operands["dynamic_indices"] = parse_mixed(parser)
    require(parser, all(number == DYNAMIC or abs(number) <= MAX_CONSTANT_INDEX for number in numbers))
    state.attrs["rawConstantIndices"] = I32_ARRAY.wrap([DYNAMIC_INDEX if n == DYNAMIC else n for n in numbers])


old_format(
    "llvm.getelementptr",
    "llvm.getelementptr of a typed pointer",
    "llvm.getelementptr ... -> !llvm.ptr, T",
    ("(? $flags ?) $base", Reader(_indices), "attr-dict : functional-type(operands,results)"),
    lambda parser, state: state.attrs.update(elem_type=TypeAttr(_pointee(parser))),
)


@repairs("llvm.getelementptr llvm.alloca")
def _element_type(op: Operation, mender: Mender) -> None:
    if "elem_type" not in op.attrs and mender.written.pointee is not None:
        op.set_attr("elem_type", TypeAttr(mender.written.pointee))


def _constant(op: Operation, position: int) -> IntegerAttr | None:
    source = op.operands[position].op
    value = source.attrs.get("value") if source and source.name in ("llvm.mlir.constant", "arith.constant") else None
    return value if isinstance(value, IntegerAttr) else None


@repairs("llvm.getelementptr", only_in_old_files=True)
def _field_numbers(op: Operation, mender: Mender) -> None:
    """A struct field's number used to be an operand, like any other index."""
    indices = list(integers(op.attrs.get("rawConstantIndices")) or [DYNAMIC_INDEX] * (len(op.operands) - 1))
    element = op.attrs.get("elem_type")
    if not isinstance(element, TypeAttr) or indices.count(DYNAMIC_INDEX) != len(op.operands) - 1:
        return
    type: Type | None = llvm.ArrayType(1, element.value)
    kept, positions = [op.operands[0]], iter(range(1, len(op.operands)))
    for number, index in enumerate(indices):
        if index == DYNAMIC_INDEX:
            field = _constant(op, position := next(positions))
            if isinstance(type, llvm.StructType) and field is not None and 0 <= field.value < len(type.fields):
                mender.note("a value as a struct's index", "the number itself")
                index = indices[number] = field.value
            else:
                kept.append(op.operands[position])
        if isinstance(type, llvm.StructType):
            type = type.fields[index] if 0 <= index < len(type.fields) else None
        else:
            type = type.element if isinstance(type, llvm.ArrayType | VectorType) else None
    op.set_operands(kept)
    op.set_attr("rawConstantIndices", I32_ARRAY.wrap(indices))


def _address_as_defined(parser: LegacyParser, state: OpState) -> None:
    state.types["address"] = (parser.known_type(state.operands["address"][0]) or llvm.PTR,)
    require(parser, not isinstance(state.types["value"][0], llvm.PointerType) or parser.pointees)


old_format(
    "llvm.atomicrmw",
    "llvm.atomicrmw ... : T",
    "llvm.atomicrmw ... : !llvm.ptr, T",
    "$operation $address , $value $ordering attr-dict : type($value)",
    _address_as_defined,
)
old_format(
    "llvm.cmpxchg",
    "llvm.cmpxchg ... : T",
    "llvm.cmpxchg ... : !llvm.ptr, T",
    "$address , $expected , $value $success_ordering $failure_ordering attr-dict : type($value)",
    _address_as_defined,
)


def _shuffled(parser: LegacyParser, state: OpState) -> None:
    source, mask = required(parser, state.types["first"][0], VectorType), integers(state.attrs["mask"])
    require(parser, mask)
    state.types["result"] = (VectorType((len(mask or ()),), source.element, source.scalable),)


old_format(
    "llvm.shufflevector",
    "llvm.shufflevector ... : T, T",
    "llvm.shufflevector ... : T",
    "$first , $second $mask attr-dict : type($first) , type($second)",
    _shuffled,
)
for _name, _operands in (("extractelement", "$vector"), ("insertelement", "$vector , $value")):
    old_format(
        f"llvm.{_name}",
        f"llvm.{_name} ..., %i",
        f"llvm.{_name} ...[%i : i32]",
        f"{_operands} , $position attr-dict : type($vector)",
        lambda parser, state: state.types.update(position=(I32,)),
    )
for _name in ("llvm.intr.lifetime.start", "llvm.intr.lifetime.end"):
    old_format(
        _name,
        "llvm.intr.lifetime.* 16, %p",
        "llvm.intr.lifetime.* %p",
        (
            Reader(lambda parser, state: require(parser, parser.integer() >= -1)),
            ", $address attr-dict : type($address)",
        ),
    )


@form("llvm.call", "llvm.call %f(...) : (T) -> R", "llvm.call %f(...) : !llvm.ptr, (T) -> R")
def _indirect_call(parser: LegacyParser, loc: Location) -> Operation:
    callee, arguments, attrs = parser.operand(), parser.delimited("(", parser.operand), parser.attr_dict()
    parser.expect(":")
    type = parser.function_type()
    finish_form(parser)
    operands = parser.resolve_all([callee, *arguments], [parser.known_type(callee) or llvm.PTR, *type.inputs], loc)
    return llvm.CallOp.of(loc, operands, [result for result in type.results if result is not llvm.VOID], attrs)


@repairs("llvm.call", only_in_old_files=True)
def _unsegmented_call(op: Operation, mender: Mender) -> None:
    if not op.segments:
        op.segments = (len(op.operands), 0)
        op.set_attr("op_bundle_sizes", I32_ARRAY.wrap(()))


@repairs("llvm.call")
def _variadic_call(op: Operation, mender: Mender) -> None:
    name = op.attrs.get("callee")
    callee = mender.symbol(op, name.root) if isinstance(name, SymbolRefAttr) else None
    type = callee.attrs.get("function_type") if isinstance(callee, llvm.FuncOp) else None
    is_variadic = isinstance(type, TypeAttr) and isinstance(type.value, llvm.FuncType) and type.value.variadic
    if is_variadic and "var_callee_type" not in op.attrs:
        mender.note("llvm.call of a variadic function", "llvm.call ... vararg(!llvm.func<...>)")
        op.set_attr("var_callee_type", type)


@repairs(" ".join(_IMMEDIATES))
def _immediates(op: Operation, mender: Mender) -> None:
    kept, keys = _IMMEDIATES[op.name]
    if len(op.operands) != kept + len(keys) or not op.attrs.keys().isdisjoint(keys):
        return
    mender.note(f"{op.name} with constants as operands", f"{op.name} <{{{' = ..., '.join(keys)} = ...}}>")
    for position, key in enumerate(keys, kept):
        value, type = _constant(op, position), op.operands[position].type
        if value is None or not isinstance(type, IntegerType):
            raise conflict(op, f"needs a constant as operand {position}", f"give it as the attribute '{key}'")
        op.set_attr(key, IntegerAttr(value.value, type))
    op.set_operands(op.operands[:kept])


@repairs("llvm.intr.vector.reduce.fadd llvm.intr.vector.reduce.fmul", only_in_old_files=True)
def _reassociation(op: Operation, mender: Mender) -> None:
    if (reassoc := op.attrs.get("reassoc")) in (TRUE, FALSE):
        mender.note("reassoc = true", "fastmathFlags = #llvm.fastmath<reassoc>")
        op.set_attr("reassoc", None)
        op.set_attr("fastmathFlags", FASTMATH.wrap(frozenset(["reassoc"] * (reassoc is TRUE))))


@repairs("llvm.mlir.constant", only_in_old_files=True)
def _function_address(op: Operation, mender: Mender) -> None:
    name = op.attrs.get("value")
    if isinstance(name, SymbolRefAttr) and len(op.results) == 1:
        mender.note("llvm.mlir.constant(@f)", "llvm.mlir.addressof @f")
        mender.replace(op, [mender.value(llvm.AddressOfOp, (), op.results[0].type, {"global_name": name})])


def _no_data(parser: LegacyParser, state: OpState) -> None:
    priorities = integers(state.attrs.get("priorities"))
    require(parser, priorities is not None and "data" not in state.attrs)
    state.attrs["data"] = ArrayAttr((ZERO,) * len(priorities or ()))


for _name in ("llvm.mlir.global_ctors", "llvm.mlir.global_dtors"):
    old_format(_name, f"{_name} {{...}}", f"{_name} ..., data = [...]", "attr-dict", _no_data)

old_format(
    "builtin.unrealized_conversion_cast",
    "llvm.mlir.cast",
    "builtin.unrealized_conversion_cast",
    "$inputs attr-dict : type($inputs) to type($outputs)",
    written_as="llvm.mlir.cast",
)


@form("nvvm.shfl.sync.bfly", "nvvm.shfl.sync.bfly", "nvvm.shfl.sync bfly")
def _butterfly(parser: LegacyParser, loc: Location) -> Operation:
    refs, attrs, result = parser.operands(), parser.attr_dict(), parser.colon_type()
    value = result.fields[0] if isinstance(result, llvm.StructType) and result.fields[1:] == (I1,) else result
    finish_form(parser)
    operands = parser.resolve_all(refs, [I32, value, I32, I32], loc)
    return OPS["nvvm.shfl.sync"](loc, operands, [result], {**attrs, "kind": StringAttr("bfly")})


old_format(
    "nvvm.vote.sync",
    "nvvm.vote.ballot.sync",
    "nvvm.vote.sync ballot",
    "$mask , $predicate attr-dict : type($result)",
    lambda parser, state: state.attrs.update(kind=StringAttr("ballot")),
    written_as="nvvm.vote.ballot.sync",
)
