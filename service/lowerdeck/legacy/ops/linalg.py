"""The linalg dialect, before `ins` and `outs`."""

from __future__ import annotations

from lowerdeck.dialects.linalg.generic import GenericOp, IndexOp
from lowerdeck.dialects.linalg.named import Named, Remappable
from lowerdeck.dialects.linalg.scalars import build_body
from lowerdeck.dialects.linalg.structured import MAPS, elements_of
from lowerdeck.ir.attributes import DictionaryAttr, IntegerAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Block, Operation, Region
from lowerdeck.ir.types import INDEX, MemRefType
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
    finish_form(parser)
    operands = parser.resolve_all(refs, types, loc)
    if definition.name == "linalg.fill" and isinstance(types[0], MemRefType):
        operands.reverse()  # the buffer came first until 2021
    op = definition(loc, operands, (), attrs, [Region(Block(elements_of(operands)))], (), (len(operands) - 1, 1))
    for key in attrs.keys() & {"inputPermutation", "outputPermutation"}:
        raise conflict(op, f"has an {key}, which today's op would ignore", "use linalg.transpose")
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


@repairs("linalg.generic", only_in_old_files=True)
def _body_arguments(op: Operation, mender: Mender) -> None:
    """An indexed_generic took the loops' positions first."""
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
