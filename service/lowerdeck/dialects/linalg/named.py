"""What the named ops share: their syntax, and a body that follows from the name and the element types."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from lowerdeck.dialects.linalg.scalars import Scalars, build_body
from lowerdeck.dialects.linalg.structured import (
    MAPS,
    MEMOIZED_MAPS,
    Segmented,
    elements_of,
    parse_operands,
    print_operands,
    print_results,
)
from lowerdeck.ir.affine import AffineMap
from lowerdeck.ir.diagnostics import count
from lowerdeck.ir.fields import OptionalAttr
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Block, Operation, Region, Value
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer


class Named(Segmented):
    """An op with one output, whose custom form leaves the body out."""

    takes: ClassVar[int]  # inputs
    leading_keys: ClassVar[tuple[str, ...]] = ()  # the attributes that are written ahead of the dictionary

    @abstractmethod
    def compute(self, scalars: Scalars, elements: Sequence[Value]) -> Value:
        """Computes the new output element from one element of each operand."""

    def inputs_due(self) -> int:
        return self.takes

    def verify_definition(self) -> None:
        if self.segments != (self.inputs_due(), 1):
            due = f"{count(self.inputs_due(), 'operand')} in 'ins' and 1 in 'outs'"
            raise self.error(f"takes {due}, but has {len(self.ins)} and {len(self.outs)}")

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        attrs: dict[str, Attribute] = {}
        for key in cls.leading_keys:
            if parser.accept(key):
                parser.expect("=")
                attrs[key] = parser.attribute()
        attrs.update(parser.attr_dict())
        ins, outs = parse_operands(parser, loc)
        body = Region(Block(elements_of(ins + outs)))
        op = cls(loc, ins + outs, parser.optional_arrow_types(), attrs, (body,), (), (len(ins), len(outs)))
        op.signature.verify(op)  # the body can be built only for an op that is otherwise valid
        op.verify()
        build_body(op, op.compute)
        return op

    def shown_keys(self) -> Sequence[str]:
        return self.leading_keys

    def print(self, printer: Printer) -> str:
        leading = "".join(f" {key} = {self.attrs[key]}" for key in self.shown_keys())
        attrs = printer.attr_dict(self, (*self.leading_keys, MEMOIZED_MAPS))
        return f"{leading}{attrs}{print_operands(printer, self)}{print_results(self)}"


class Remappable(Named):
    """A named op whose indexing maps the user may replace."""

    indexing_maps = OptionalAttr(MAPS)
    leading_keys: ClassVar[tuple[str, ...]] = ("indexing_maps",)

    @abstractmethod
    def default_maps(self) -> Sequence[AffineMap]: ...

    def maps(self) -> Sequence[AffineMap]:
        return self.indexing_maps or self.default_maps()

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        op = super().parse(parser, loc)
        assert isinstance(op, Remappable)
        op.set_attr("indexing_maps", MAPS.wrap(op.maps()))  # the generic form always has them
        return op

    def shown_keys(self) -> Sequence[str]:
        is_default = tuple(self.maps()) == tuple(self.default_maps())
        return [key for key in self.leading_keys if key != "indexing_maps" or not is_default]
