"""The declaration of a reduction."""

from __future__ import annotations

from lowerdeck.ir.attributes import StringAttr, SymbolRefAttr, TypeAttr
from lowerdeck.ir.fields import Attr, Body
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Operation, Region
from lowerdeck.syntax.kinds import SYMBOL_NAME, TYPE
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer

_KEYWORDS = ("alloc", "init", "combiner", "atomic", "cleanup", "data_ptr_ptr")


class DeclareReductionOp(Op, name="omp.declare_reduction"):
    """Names a reduction: how a private copy starts, and how two values combine."""

    sym_name = Attr(SYMBOL_NAME)
    type = Attr(TYPE)
    allocator = Body()
    initializer = Body()
    combiner = Body()
    atomic_combiner = Body()
    cleanup = Body()
    data_pointer = Body()
    is_symbol = is_isolated = True

    def verify_regions(self) -> None:
        if not all(region.is_empty for region in (self.allocator, self.cleanup, self.data_pointer)):
            raise self.error("is for a reduction by reference, which is not supported", code="unsupported")
        for keyword, region, count in (("init", self.initializer, 1), ("combiner", self.combiner, 2)):
            if region.is_empty or region.entry.arg_types != (self.type,) * count:
                raise self.error(f"needs a region '{keyword}' that takes ({', '.join([self.type.text] * count)})")
            for end in (block.terminator for block in region.blocks if not block.successors):
                if end.name == "omp.yield" and end.operand_types != (self.type,):
                    raise end.error(f"must give one {self.type}, the type of the reduction")

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        named = {"sym_name": StringAttr(parser.symbol_name()), "type": TypeAttr(parser.colon_type())}
        attrs = {**parser.keyword_attr_dict(), **named}
        regions = [parser.region() if parser.accept(keyword) else Region() for keyword in _KEYWORDS]
        return cls(loc, attrs=attrs, regions=regions)

    def print(self, printer: Printer) -> str:
        pairs = zip(_KEYWORDS, self.regions, strict=True)
        regions = "".join(f" {keyword} {printer.region(region)}" for keyword, region in pairs if not region.is_empty)
        attrs = printer.attr_dict(self, ("sym_name", "type"), keyword=True)
        return f" {SymbolRefAttr(self.sym_name)} : {self.type}{attrs}{regions}"
