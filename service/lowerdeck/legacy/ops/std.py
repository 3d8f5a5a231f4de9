"""Functions, and the ops of the std dialect that changed more than their name."""

from __future__ import annotations

from lowerdeck.dialects import arith, memref
from lowerdeck.dialects.atomics import ATOMIC_KINDS
from lowerdeck.ir.attributes import ArrayAttr, DictionaryAttr, IntegerAttr, StringAttr, TypeAttr
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import I1, INDEX, FunctionType, MemRefType, TensorType, VectorType, with_scalar
from lowerdeck.legacy.findings import conflict
from lowerdeck.legacy.parser import LegacyParser
from lowerdeck.legacy.rules import Mender, finish_form, form, old_format, repairs, require
from lowerdeck.syntax.formats import OpState

# As they were numbered until they were sorted by name.
_OLD_ATOMIC_KINDS = (
    *("addf", "addi", "assign", "maximumf", "maxs", "maxu", "minimumf", "mins", "minu"),
    *("mulf", "muli", "ori", "andi", "maxnumf", "minnumf"),
)


@repairs("func.func", only_in_old_files=True)
def _public_declaration(op: Operation, mender: Mender) -> None:
    if [region.is_empty for region in op.regions] == [True] and "sym_visibility" not in op.attrs:
        mender.note("func @f() with no body", "func.func private @f()")
        op.set_attr("sym_visibility", StringAttr("private"))


@repairs("func.func llvm.func gpu.func")
def _numbered_dictionaries(op: Operation, mender: Mender) -> None:
    """In the generic form, the attributes of argument 0 were the dictionary `arg0`."""
    type = op.attrs.get("function_type")
    if not (mender.written.is_generic and isinstance(type, TypeAttr) and isinstance(type.value, FunctionType)):
        return
    for prefix, key, types in (("arg", "arg_attrs", type.value.inputs), ("result", "res_attrs", type.value.results)):
        found = [op.attrs.get(f"{prefix}{number}", DictionaryAttr()) for number in range(len(types))]
        if any(dictionary is not DictionaryAttr() for dictionary in found):
            mender.note(f"{prefix}0 = {{...}}", f"{key} = [{{...}}]")
            old = {f"{prefix}{number}" for number in range(len(types))}
            op.attrs = {name: attr for name, attr in op.attrs.items() if name not in old} | {
                key: ArrayAttr(tuple(found))
            }


@form("memref.dim", "dim %m, 0", "memref.dim %m, %c0")
def _dim(parser: LegacyParser, loc: Location) -> Operation:
    source = parser.operand()
    parser.expect(",")
    attrs = {"index": IntegerAttr(parser.integer()), **parser.attr_dict()}
    type = parser.colon_type()
    finish_form(parser)
    return memref.DimOp(loc, [parser.resolve(source, type)], [INDEX], attrs)


@repairs("memref.dim")
def _dim_by_attribute(op: Operation, mender: Mender) -> None:
    if len(op.operands) == 1 and isinstance(index := op.attrs.get("index"), IntegerAttr):
        mender.note("dim %m, 0", "memref.dim %m, %c0")
        op.set_operands([*op.operands, arith.constant(mender, index.value, INDEX)])
        op.set_attr("index", None)


def _shaped_condition(parser: LegacyParser, state: OpState) -> None:
    (type,) = state.types["true_value"]
    condition = with_scalar(type, I1)
    require(parser, isinstance(type, VectorType | TensorType))
    require(parser, parser.known_type(state.operands["condition"][0]) is condition)
    state.types.update(dict.fromkeys(("false_value", "result"), (type,)), condition=(condition,))


old_format(
    "arith.select",
    "select %mask, %a, %b : vector<4xT>",
    "arith.select %mask, %a, %b : vector<4xi1>, vector<4xT>",
    "$condition , $true_value , $false_value attr-dict : type($true_value)",
    _shaped_condition,
    written_as="select",
)


@repairs("memref.alloc memref.alloca", only_in_old_files=True)
def _unsegmented_alloc(op: Operation, mender: Mender) -> None:
    if not op.segments and len(op.results) == 1 and isinstance(type := op.results[0].type, MemRefType):
        sizes = min(type.shape.count(None), len(op.operands))
        op.segments = (sizes, len(op.operands) - sizes)


@repairs("cf.cond_br llvm.cond_br", only_in_old_files=True)
def _unsegmented_branch(op: Operation, mender: Mender) -> None:
    if not op.segments and len(op.successors) == 2:
        op.segments = (1, *(len(block.args) for block in op.successors))


@repairs("memref.assume_alignment", only_in_old_files=True)
def _alignment_of_the_buffer(op: Operation, mender: Mender) -> None:
    """The alignment was that of the buffer, and is now that of the first element. They differ if there is an offset."""
    if len(op.operands) != 1 or not isinstance(type := op.operands[0].type, MemRefType):
        return
    if not op.results:
        op.results = (Value(type, op),)
    if op.results[0].name is None and (type.strided is None or type.strided.offset != 0):
        mender.note("assume_alignment of a memref with an offset", "nothing: today's op promises something else")
        op.erase()


def _renumbered(attr: Attribute) -> Attribute:
    if isinstance(attr, ArrayAttr):
        return ArrayAttr(tuple(map(_renumbered, attr.items)))
    is_known = isinstance(attr, IntegerAttr) and 0 <= attr.value < len(_OLD_ATOMIC_KINDS)
    return ATOMIC_KINDS.wrap(_OLD_ATOMIC_KINDS[attr.value]) if is_known and isinstance(attr, IntegerAttr) else attr


@repairs("memref.atomic_rmw affine.parallel", only_in_old_files=True)
def _atomic_kind_numbers(op: Operation, mender: Mender) -> None:
    for key in op.attrs.keys() & {"kind", "reductions"}:
        if (today := _renumbered(op.attrs[key])) is op.attrs[key]:
            continue
        if mender.written.has_properties:
            message = f"gives '{key}' by a number whose meaning changed in MLIR 22, in a file with older spellings"
            raise conflict(op, message, "use the custom form, which names the kind")
        if mender.written.is_generic:
            mender.note(f"{key} = {op.attrs[key].text[:80]}", f"{key} = {today.text[:80]}")
            op.set_attr(key, today)
