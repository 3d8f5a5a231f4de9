"""scf's ops that run a region at most once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Self

from lowerdeck.dialects import loops
from lowerdeck.ir.attributes import UNIT
from lowerdeck.ir.diagnostics import count
from lowerdeck.ir.fields import Attr, Bodies, Body, Operand, Results
from lowerdeck.ir.interfaces import RegionBranch, RegionExit
from lowerdeck.ir.interning import Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Block, Operation, Region, Value
from lowerdeck.ir.types import I1, INDEX, spell_results, spell_types
from lowerdeck.syntax.kinds import FLAG, I64_ARRAY
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer


def _verify_yields(op: Operation) -> None:
    for region in op.regions:
        for block in region.blocks:
            end = block.terminator
            if isinstance(end, RegionExit):
                loops.verify_yielded(op, end, end.operands, op.result_types)


class IfOp(loops.IfLike, name="scf.if"):
    """Runs one of two regions, as a condition decides."""

    condition = Operand(I1)
    outputs = Results()
    then_region = Body("one", "scf.yield")
    else_region = Body("at most one", "scf.yield")

    @classmethod
    def on(cls, loc: Location, condition: Value, result_types: Sequence[Type] = (), *, has_else: bool = True) -> Self:
        """Builds an scf.if with empty blocks, which the caller must end with yields."""
        return cls(
            loc, (condition,), result_types, regions=(Region(Block()), Region(Block()) if has_else else Region())
        )

    def verify_regions(self) -> None:
        _verify_yields(self)

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        condition = parser.resolve(parser.operand(), I1)
        types = parser.optional_arrow_types()
        regions = loops.parse_branches(parser, loc, "scf.yield")
        return cls(loc, (condition,), types, parser.attr_dict(), regions)

    def print(self, printer: Printer) -> str:
        return f" {printer.name(self.condition)}{self.print_branches(printer)}{printer.attr_dict(self)}"


class ExecuteRegionOp(Op, RegionBranch, name="scf.execute_region"):
    """Runs its region once, which allows several blocks where the parent allows only one."""

    no_inline = Attr(FLAG, default=False)
    outputs = Results()
    body = Body()

    def verify(self) -> None:
        if self.body.is_empty:
            raise self.error("needs at least one block", hint="end its region with scf.yield")
        if self.body.entry.args:
            raise self.error("takes no arguments in its first block")

    def verify_regions(self) -> None:
        _verify_yields(self)

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        types = parser.optional_arrow_types()
        flags = {"no_inline": UNIT} if parser.accept("no_inline") else {}
        body = parser.region()
        return cls(loc, (), types, {**parser.attr_dict(), **flags}, (body,))

    def print(self, printer: Printer) -> str:
        arrow = f" -> {spell_results(self.result_types)}" if self.results else ""
        body = printer.region(self.body)
        return f"{arrow}{' no_inline' * self.no_inline} {body}{printer.attr_dict(self, ('no_inline',))}"


class IndexSwitchOp(Op, RegionBranch, name="scf.index_switch"):
    """Runs the region whose case equals an index, or else the default one."""

    arg = Operand(INDEX)
    cases = Attr(I64_ARRAY)
    outputs = Results()
    default_region = Body("one", "scf.yield")
    case_regions = Bodies("one", "scf.yield")

    def is_speculatable_itself(self) -> bool:
        return True

    def verify(self) -> None:
        if len(self.cases) != len(self.case_regions):
            raise self.error(f"has {count(len(self.cases), 'case')}, but regions for {len(self.case_regions)}")
        for case, times in Counter(self.cases).items():
            if times > 1:
                raise self.error(f"has the case {case} more than once")
        if any(region.entry.args for region in self.regions):
            raise self.error("takes no block arguments")

    def verify_regions(self) -> None:
        _verify_yields(self)

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        arg = parser.resolve(parser.operand(), INDEX)
        attrs = parser.attr_dict()
        types = parser.types() if parser.accept("->") else []
        cases, regions = [], []
        while parser.accept("case"):
            cases.append(parser.integer("a case's number"))
            regions.append(loops.parse_body(parser, loc, "scf.yield"))
        parser.expect("default")
        default = loops.parse_body(parser, loc, "scf.yield")
        return cls(loc, (arg,), types, {**attrs, "cases": I64_ARRAY.wrap(cases)}, (default, *regions))

    def print(self, printer: Printer) -> str:
        arrow = f" -> {spell_types(self.result_types)}" if self.results else ""
        lines = [f" {printer.name(self.arg)}{printer.attr_dict(self, ('cases',))}{arrow}"]
        lines += [
            f"case {case} {printer.region(region)}" for case, region in zip(self.cases, self.case_regions, strict=True)
        ]
        lines.append(f"default {printer.region(self.default_region)}")
        return f"\n{printer.indent}".join(lines)
