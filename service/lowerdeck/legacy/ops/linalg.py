"""The linalg dialect, before `ins` and `outs`."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects.linalg.generic import GenericOp, IndexOp
from lowerdeck.dialects.linalg.named import Named, Remappable
from lowerdeck.dialects.linalg.scalars import build_body
from lowerdeck.dialects.linalg.structured import MAPS, MEMOIZED_MAPS, elements_of, parse_operands
from lowerdeck.ir.affine import AffineDim, AffineMap
from lowerdeck.ir.attributes import DictionaryAttr, IntegerAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Attrs, Block, Operation, Region, Value
from lowerdeck.ir.types import INDEX, MemRefType, TensorType
from lowerdeck.legacy.findings import conflict
from lowerdeck.legacy.parser import LegacyParser
from lowerdeck.legacy.rules import Mender, finish_form, form, repairs, require
from lowerdeck.syntax.registry import OPS

_COUNTS = ("args_in", "args_out")


@form(
    "linalg.fill linalg.copy linalg.dot linalg.matvec linalg.vecmat linalg.matmul linalg.batch_matmul",
    "linalg.op(%a, %b) : T, U",
    "linalg.op ins(%a : T) outs(%b : U)",
)
def _listed_operands(parser: LegacyParser, loc: Location) -> Operation:
    definition = OPS[parser.tokens[loc.token]]
    assert issubclass(definition, Named)
    refs = parser.delimited("(", parser.operand) if parser.token == "(" else parser.operands()
    require(parser, refs)
    attrs = parser.attr_dict()
    parser.expect(":")
    types = parser.delimited("(", parser.type) if parser.token == "(" else parser.types()
    results = parser.optional_arrow_types()
    finish_form(parser)
    operands = parser.resolve_all(refs, types, loc)
    if definition.name == "linalg.fill" and isinstance(types[0], MemRefType | TensorType):
        operands.reverse()  # the buffer came first until 2021
    return _named(definition, loc, operands, results, attrs)


@form(
    " ".join(f"linalg.{op}_transpose_{side}" for op in ("matmul", "batch_matmul") for side in "ab"),
    "a linalg op that transposes by name",
    "indexing_maps = [...]",
)
def _transposing(parser: LegacyParser, loc: Location) -> Operation:
    parser.commit()
    definition, written = OPS[parser.tokens[loc.token]], parser.op_name
    assert issubclass(definition, Named)
    attrs = {**parser.attr_dict(), "indexing_maps": _transposing_maps(written)}
    ins, outs = parse_operands(parser, loc)
    if len(outs) != 1:
        raise parser.error(f"'{written}' takes one operand in 'outs'", loc.token, code="invalid_op")
    return _named(definition, loc, ins + outs, parser.optional_arrow_types(), attrs)


def _transposing_maps(name: str) -> Attribute:
    *batch, m, n, k = dims = [AffineDim(position) for position in range(4 if "batch" in name else 3)]
    matrices = ((k, m), (k, n), (m, n)) if name.endswith("_a") else ((m, k), (n, k), (m, n))
    return MAPS.wrap([AffineMap(len(dims), 0, (*batch, *matrix)) for matrix in matrices])


def _named(
    definition: type[Named], loc: Location, operands: Sequence[Value], results: Sequence[Type], attrs: Attrs
) -> Operation:
    body = Region(Block(elements_of(operands)))
    op = definition(loc, operands, results, attrs, [body], (), (len(operands) - 1, 1))
    op.signature.verify(op)
    op.verify()
    build_body(op, op.compute)
    if isinstance(op, Remappable):
        op.set_attr("indexing_maps", MAPS.wrap(op.maps()))
    return op


@form("linalg.generic", "linalg.generic {args_in = N, ...} %a, %b", "linalg.generic {...} ins(%a : T) outs(%b : U)")
def _counted_operands(parser: LegacyParser, loc: Location) -> Operation:
    traits = parser.attribute()
    attrs = dict(traits.entries) if isinstance(traits, DictionaryAttr) else {}
    counts = tuple(number.value for key in _COUNTS if isinstance(number := attrs.pop(key, None), IntegerAttr))
    require(parser, len(counts) == 2 and parser.at_operand())
    parser.commit()
    refs, body = parser.operands(), parser.region()
    attrs.update(parser.attr_dict())
    parser.expect(":", "and the types")
    return GenericOp(loc, parser.resolve_all(refs, parser.types(), loc), (), attrs, [body], (), counts)


@repairs("linalg.copy", only_in_old_files=True)
def _permuting_copy(op: Operation, mender: Mender) -> None:
    for key in sorted(op.attrs.keys() & {"inputPermutation", "outputPermutation"}):
        raise conflict(op, f"has an {key}, which today's op would ignore", "use linalg.transpose")


@repairs("linalg.matmul linalg.batch_matmul")
def _generic_transposing(op: Operation, mender: Mender) -> None:
    if "_transpose_" in mender.written.name and "indexing_maps" not in op.attrs:
        op.set_attr("indexing_maps", _transposing_maps(mender.written.name))
        op.set_attr(MEMOIZED_MAPS, None)


@repairs("linalg.generic", only_in_old_files=True)
def _body_arguments(op: Operation, mender: Mender) -> None:
    """The first block arguments of an indexed_generic were the loop indices."""
    if mender.written.name != "linalg.indexed_generic" or len(op.regions) != 1 or op.regions[0].is_empty:
        return
    entry = op.regions[0].entry
    positions = entry.args[: max(len(entry.args) - len(op.operands), 0)]
    if all(position.type is INDEX for position in positions):
        builder = Builder(op.loc, entry, entry.first)
        for loop, position in enumerate(positions):
            index = builder.build(IndexOp, dim=loop).result
            index.name = position.name
            position.replace_uses(index)
        del entry.args[: len(positions)]
