"""Control flow, tuples and tokens."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lowerdeck.dialects.stablehlo.base import HloOp, RegionOp, ReturnOp, body
from lowerdeck.dialects.stablehlo.syntax import FUNCTIONAL, SAME_TYPE, ShortTypes
from lowerdeck.dialects.stablehlo.types import TOKEN, VALUE, scalar_tensor
from lowerdeck.ir.constraints import Constraint
from lowerdeck.ir.fields import Attr, Bodies, Operand, Operands, Result, Results
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import I1, I32, FunctionType, TupleType, spell_types
from lowerdeck.syntax.kinds import I32_ATTR
from lowerdeck.syntax.parser import Argument

if TYPE_CHECKING:
    from lowerdeck.syntax.parser import Parser
    from lowerdeck.syntax.printer import Printer

_TUPLE = Constraint("a tuple of tensors, tokens and tuples", lambda t: isinstance(t, TupleType) and VALUE.test(t))


class WhileOp(RegionOp, name="stablehlo.while"):
    """Runs its body on the loop-carried values for as long as the condition holds."""

    inits = Operands(VALUE)
    outputs = Results(VALUE)
    cond = body()
    body = body()

    def verify_regions(self) -> None:
        self.require_region("C1", "cond", self.cond, self.operand_types, [scalar_tensor(I1)])
        self.require_region("C2", "body", self.body, self.operand_types, self.operand_types)
        self.require_types("C3", "its results", self.result_types, self.operand_types)

    @property
    def has_custom_form(self) -> bool:
        return self.operand_types == self.result_types == self.cond.entry.arg_types == self.body.entry.arg_types

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        names, refs = parser.assignments()
        types = parser.types() if refs and parser.accept(":") else []
        inits, arguments = parser.resolve_all(refs, types, loc), list(map(Argument, names, types))
        attrs, regions = parser.keyword_attr_dict(), []
        for keyword in ("cond", "do"):
            parser.expect(keyword)
            regions.append(parser.region(arguments))
        return cls(loc, inits, types, attrs, regions)

    def print(self, printer: Printer) -> str:
        head = printer.assignments(self.cond.entry.args, self.inits)
        printer.share_names(self.body.entry.args, self.cond.entry.args)
        types = f" : {spell_types(self.operand_types)}" if self.inits else ""
        cond, body = (printer.region(region, arguments=False) for region in self.regions)
        return f"{head}{types}{printer.attr_dict(self, keyword=True)}\n{printer.indent}cond {cond} do {body}"


class IfOp(RegionOp, name="stablehlo.if"):
    """Runs one of two regions."""

    pred = Operand(scalar_tensor(I1))
    outputs = Results(VALUE)
    true_branch = body()
    false_branch = body()

    def verify_regions(self) -> None:
        _verify_branches(self, "C1", "C2", "C3")


class CaseOp(RegionOp, name="stablehlo.case"):
    """Runs the region at an index, or the last one if the index is out of range."""

    index = Operand(scalar_tensor(I32))
    outputs = Results(VALUE)
    branches = Bodies("one", ReturnOp.name)

    def verify(self) -> None:
        self.require(self.branches, "C1", "needs at least one branch")

    def verify_regions(self) -> None:
        _verify_branches(self, "C2", "C3", "C4")


def _verify_branches(op: HloOp, no_arguments: str, same_types: str, result_types: str) -> None:
    first = op.regions[0].entry.terminator.operand_types
    for number, region in enumerate(op.regions):
        returned = region.entry.terminator.operand_types
        op.require(not region.entry.args, no_arguments, "takes no arguments in its branches")
        op.require_types(same_types, f"what branch {number} returns", returned, first)
        op.require_types(result_types, "its results", op.result_types, returned)


class OptimizationBarrierOp(HloOp, name="stablehlo.optimization_barrier"):
    """Gives its operands unchanged."""

    values = Operands(VALUE)
    outputs = Results(VALUE)

    def verify(self) -> None:
        self.require_types("C1", "its results", self.result_types, self.operand_types)

    @property
    def has_custom_form(self) -> bool:
        return self.operand_types == self.result_types

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        attrs = parser.attr_dict()
        if parser.accept("("):
            parser.expect(")")
            return cls(loc, attrs=attrs)
        values = parser.typed_operands(loc)
        return cls(loc, values, [value.type for value in values], attrs)

    def print(self, printer: Printer) -> str:
        return printer.attr_dict(self) + (f" {printer.typed(self.values)}" if self.values else "()")


class TupleOp(HloOp, name="stablehlo.tuple"):
    """Makes a tuple."""

    values = Operands(VALUE)
    result = Result(_TUPLE)
    format = (
        "$values attr-dict :",
        ShortTypes(lambda ts, n: FunctionType(ts[0].elements, tuple(ts)) if isinstance(ts[0], TupleType) else None),
    )

    def verify(self) -> None:
        self.require_types("C1", "its result", self.result_types, [TupleType(self.operand_types)])


class GetTupleElementOp(HloOp, name="stablehlo.get_tuple_element"):
    """One element of a tuple."""

    operand = Operand(_TUPLE)
    index = Attr(I32_ATTR)
    result = Result(VALUE)
    format = f"$operand [ $index ] {FUNCTIONAL}"

    def verify(self) -> None:
        elements = self.operand.type_as(TupleType).elements
        self.require(0 <= self.index < len(elements), "C1", f"takes element {self.index} of a tuple of {len(elements)}")
        self.require_types("C2", "its result", self.result_types, [elements[self.index]])


class AfterAllOp(HloOp, name="stablehlo.after_all"):
    """A token that is ready when all of its operands are."""

    inputs = Operands(TOKEN)
    result = Result(TOKEN)
    format = ("$inputs attr-dict :", SAME_TYPE)


class CreateTokenOp(HloOp, name="stablehlo.create_token"):
    """A token that waits for nothing."""

    output = Result(TOKEN)
    format = "attr-dict : type($output)"
