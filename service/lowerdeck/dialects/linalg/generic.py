"""linalg.generic, and the ops that belong in a body."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects.linalg.structured import (
    MAPS,
    MEMOIZED_MAPS,
    PARALLEL,
    REDUCTION,
    Segmented,
    Structured,
    elements_of,
    parse_operands,
    print_operands,
    print_results,
)
from lowerdeck.ir.affine import AffineMap
from lowerdeck.ir.attributes import ArrayAttr, DictionaryAttr, StringAttr, spell_dictionary
from lowerdeck.ir.diagnostics import count
from lowerdeck.ir.fields import Attr, Operands, OptionalAttr, Result
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Effect, Operation
from lowerdeck.ir.slips import WrongTypes
from lowerdeck.ir.types import INDEX, spell_types
from lowerdeck.syntax.kinds import I64_ATTR, STRING, ArrayOf, Enum
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer

_ITERATOR = Enum("linalg.iterator_type", (PARALLEL, REDUCTION))


class GenericOp(Segmented, name="linalg.generic"):
    """A nest of loops whose indexing maps and body are spelled out."""

    indexing_maps = Attr(MAPS)
    iterator_types = Attr(ArrayOf(_ITERATOR))
    doc = OptionalAttr(STRING)
    library_call = OptionalAttr(STRING)

    def maps(self) -> Sequence[AffineMap]:
        return self.indexing_maps

    def iterators(self) -> Sequence[str]:
        return self.iterator_types

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        traits = parser.attribute()
        if not isinstance(traits, DictionaryAttr):
            raise parser.error("linalg.generic starts with {indexing_maps = [...], iterator_types = [...]}", loc.token)

        def iterator(item: Attribute) -> Attribute:
            if isinstance(item, StringAttr) and item.value not in _ITERATOR.cases:
                raise parser.error(f'an iterator type is "parallel" or "reduction", not {item.text[:80]}', loc.token)
            return _ITERATOR.wrap(item.value) if isinstance(item, StringAttr) else item

        attrs = dict(traits.entries)
        if isinstance(written := attrs.get("iterator_types"), ArrayAttr):
            attrs["iterator_types"] = ArrayAttr(tuple(map(iterator, written.items)))
        ins, outs = parse_operands(parser, loc)
        if parser.accept("attrs"):
            parser.expect("=")
            attrs.update(parser.attr_dict())
        body = parser.region()
        return cls(loc, ins + outs, parser.optional_arrow_types(), attrs, (body,), (), (len(ins), len(outs)))

    def print(self, printer: Printer) -> str:
        traits = {key: attr for key, attr in self.attrs.items() if key in self.signature.attrs}
        traits["iterator_types"] = ArrayAttr(tuple(map(StringAttr, self.iterator_types)))
        others = printer.attr_dict(self, (*traits, MEMOIZED_MAPS))
        head = f" {spell_dictionary(sorted(traits.items()))}{print_operands(printer, self)}"
        return f"{head}{' attrs =' * bool(others)}{others} {printer.region(self.body)}{print_results(self)}"

    def argument_names(self) -> tuple[str, ...]:
        return ("in",) * len(self.inputs) + ("out",) * len(self.outputs)


class _InBody(Op):
    @property
    def owner(self) -> Structured:
        parent = self.parent_op
        if not isinstance(parent, Structured):
            raise self.error("must be directly inside the body of a linalg op")
        return parent


class YieldOp(_InBody, name="linalg.yield"):
    """Ends a body with one element for each output."""

    values = Operands()
    effects = Effect.NONE
    is_terminator = True

    def verify(self) -> None:
        needed = elements_of(self.owner.outs)
        if list(self.operand_types) != needed:
            given = spell_types(self.operand_types)
            message = f"yields ({given}), but the 'outs' of {self.owner.name} hold ({spell_types(needed)})"
            raise self.error(message, slip=WrongTypes(self.operands, needed))

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        refs, attrs = parser.operands(), parser.attr_dict()
        if refs:
            parser.expect(":", "and the types")
        return cls(loc, parser.resolve_all(refs, parser.types() if refs else (), loc), (), attrs)

    def print(self, printer: Printer) -> str:
        if not self.operands:
            return printer.attr_dict(self)
        return f" {printer.names(self.operands)}{printer.attr_dict(self)} : {spell_types(self.operand_types)}"


class IndexOp(_InBody, name="linalg.index"):
    """The current position of one of the loops."""

    dim = Attr(I64_ATTR)
    result = Result(INDEX)
    format = "$dim attr-dict : type($result)"
    effects = Effect.READ  # not NONE, or cse would merge it with the same op in an enclosing body

    def is_speculatable(self) -> bool:
        return True

    def verify(self) -> None:
        loops = len(self.owner.iterators())
        if not 0 <= self.dim < loops:
            raise self.error(f"asks for loop {self.dim}, but {self.owner.name} has {count(loops, 'loop')}")
