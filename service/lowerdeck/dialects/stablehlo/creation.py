"""The ops that create a tensor with no operands."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lowerdeck.dialects.stablehlo.base import HloOp
from lowerdeck.dialects.stablehlo.syntax import function_type
from lowerdeck.dialects.stablehlo.types import ELEMENTS, INEXACT, INTEGERS, rank_of, shape_of, tensor_of
from lowerdeck.ir.attributes import ElementsAttr
from lowerdeck.ir.fields import Attr, Result
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Operation
from lowerdeck.syntax.kinds import I64_ATTR, Instance

if TYPE_CHECKING:
    from lowerdeck.syntax.parser import Parser
    from lowerdeck.syntax.printer import Printer

NUMBER_TENSOR = tensor_of(*INTEGERS, *INEXACT)


class ConstantOp(HloOp, name="stablehlo.constant"):
    """A constant tensor."""

    value = Attr(Instance(ElementsAttr, "dense elements"))
    output = Result(tensor_of(*ELEMENTS, "index"))

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        if parser.accept("("):  # the generic form, with the name unquoted
            parser.expect(")")
            attrs = {}
            if parser.accept("<"):
                attrs = parser.attr_dict()
                parser.expect(">")
            attrs.update(parser.attr_dict())
            return cls(loc, (), function_type(parser).results, attrs)
        attrs, at = parser.attr_dict(), parser.pos
        value = parser.attribute()
        if not isinstance(value, ElementsAttr):
            raise parser.error("expected dense elements, as in dense<1.0> : tensor<f32>", at)
        return cls(loc, (), (value.type,), {**attrs, "value": value})

    def print(self, printer: Printer) -> str:
        return f"{printer.attr_dict(self, ('value',))} {printer.attribute(self.value)}"

    def verify(self) -> None:
        if self.value.type is not self.output.type:
            raise self.broken("C1", f"has a value of type {self.value.type} for a result of type {self.output.type}")

    def constant_value(self) -> Attribute:
        return self.value


class IotaOp(HloOp, name="stablehlo.iota"):
    """Each element is its position along one dimension."""

    iota_dimension = Attr(I64_ATTR)
    output = Result(NUMBER_TENSOR)
    format = "dim = $iota_dimension attr-dict : type($output)"

    def verify(self) -> None:
        if None in shape_of(self.output):
            raise self.error("needs a static shape", hint="use stablehlo.dynamic_iota")
        self.require_in_range("C1", "iota_dimension", [self.iota_dimension], rank_of(self.output))
