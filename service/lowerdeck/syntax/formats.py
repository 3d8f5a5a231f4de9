"""Declarative op formats: one description gives both the parser and the printer.

A format is a string of words with spaces between, or a tuple of such strings and `Element` objects:

    $field                     an operand group, attribute, region or successor
    type($field)               its types; `operands` and `results` stand for all of them
    functional-type($a,$b)     `(types of a) -> types of b`
    attr-dict                  the attributes shown nowhere else; also attr-dict-with-keyword
    (? ... ?)                  an optional group, printed when the first field in it is present
    anything else              a keyword or punctuation

A type that the format leaves out follows from the field's rule.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from lowerdeck.ir.attributes import type_of
from lowerdeck.ir.constraints import Derived
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.fields import AttrField, Body, Field, Successor, ValueField
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import NO_ATTRS, Block, Operation, Region, Value, types_of
from lowerdeck.ir.types import FunctionType, spell_types
from lowerdeck.syntax.kinds import Kind
from lowerdeck.syntax.registry import OPS

if TYPE_CHECKING:
    from lowerdeck.syntax.parser import OperandRef, Parser
    from lowerdeck.syntax.printer import Printer


class OpState:
    """What has been read of an op, by field name; attributes are by key."""

    __slots__ = ("attrs", "loc", "operands", "regions", "successors", "types")

    def __init__(self, loc: Location) -> None:
        self.loc = loc
        self.operands: dict[str, Sequence[OperandRef]] = {}
        self.types: dict[str, Sequence[Type]] = {}
        self.attrs: dict[str, Attribute] = {}
        self.regions: dict[str, Region] = {}
        self.successors: list[Block] = []


class Element(ABC):
    """A piece of a format. `keys` are the attributes that it shows, which attr-dict then leaves out."""

    keys: tuple[str, ...] = ()

    @abstractmethod
    def parse(self, parser: Parser, state: OpState) -> None: ...

    @abstractmethod
    def print(self, printer: Printer, op: Any) -> str: ...

    def is_next(self, parser: Parser) -> bool:
        """Whether the element starts at the cursor. Called on the first element of an optional group."""
        return True

    def is_present(self, op: Any) -> bool:
        """Whether the op has this element. Called on the first non-literal element of an optional group."""
        return True


FormatSpec = str | tuple[str | Element, ...]


class _Literal(Element):
    def __init__(self, text: str) -> None:
        self.text = text

    def parse(self, parser: Parser, state: OpState) -> None:
        parser.expect(self.text)

    def print(self, printer: Printer, op: Operation) -> str:
        return self.text

    def is_next(self, parser: Parser) -> bool:
        return parser.token == self.text


class _Operands(Element):
    def __init__(self, field: ValueField) -> None:
        self.field = field

    def parse(self, parser: Parser, state: OpState) -> None:
        field = self.field
        if field.arity == "many":
            state.operands[field.name] = parser.operands()
        elif field.arity == "one" or parser.at_operand():
            state.operands[field.name] = (parser.operand(),)

    def print(self, printer: Printer, op: Operation) -> str:
        return printer.names(self.field.values(op))

    def is_next(self, parser: Parser) -> bool:
        return parser.at_operand()

    def is_present(self, op: Operation) -> bool:
        return bool(self.field.values(op))


class _Types(Element):
    """The types of one field, or, with `field` None, of all the operands or all the results."""

    def __init__(self, name: str, field: ValueField | None) -> None:
        self.name, self.field = name, field

    def values(self, op: Operation) -> Sequence[Value]:
        if self.field is not None:
            return self.field.values(op)
        return op.operands if self.name == "operands" else op.results

    def parse(self, parser: Parser, state: OpState) -> None:
        arity = "many" if self.field is None else self.field.arity
        if arity == "one" or parser.at_type():
            state.types[self.name] = parser.types() if arity == "many" else (parser.type(),)
        else:
            state.types[self.name] = ()

    def print(self, printer: Printer, op: Operation) -> str:
        return spell_types(types_of(self.values(op)))

    def is_next(self, parser: Parser) -> bool:
        return parser.at_type()

    def is_present(self, op: Operation) -> bool:
        return bool(self.values(op))


class _FunctionalType(Element):
    def __init__(self, inputs: _Types, results: _Types) -> None:
        self.inputs, self.results = inputs, results

    def parse(self, parser: Parser, state: OpState) -> None:
        type = parser.type()
        if not isinstance(type, FunctionType):
            raise parser.error(f"expected a function type such as (i32) -> f32, found {type}", parser.pos - 1)
        state.types[self.inputs.name], state.types[self.results.name] = type.inputs, type.results

    def print(self, printer: Printer, op: Operation) -> str:
        return FunctionType(types_of(self.inputs.values(op)), types_of(self.results.values(op))).text


class _Attribute(Element):
    def __init__(self, field: AttrField[Any]) -> None:
        assert isinstance(field.kind, Kind)
        self.key, self.kind = field.key, field.kind
        self.default = None if field.default is None else field.kind.wrap(field.default)
        self.keys = (field.key,)

    def parse(self, parser: Parser, state: OpState) -> None:
        state.attrs[self.key] = self.kind.parse(parser)

    def print(self, printer: Printer, op: Operation) -> str:
        return self.kind.print(printer, op.attrs.get(self.key, self.default))

    def is_next(self, parser: Parser) -> bool:
        return self.kind.is_next(parser)

    def is_present(self, op: Operation) -> bool:
        return op.attrs.get(self.key, self.default) is not self.default


class _AttrDict(Element):
    def __init__(self, shown_elsewhere: set[str], keyword: bool) -> None:
        self.shown_elsewhere, self.keyword = shown_elsewhere, keyword

    def parse(self, parser: Parser, state: OpState) -> None:
        if parser.token == ("attributes" if self.keyword else "{"):
            at = parser.pos
            attrs = parser.keyword_attr_dict() if self.keyword else parser.attr_dict()
            for key in attrs.keys() & state.attrs.keys():
                raise parser.error(f"the attribute '{key}' is given twice", at)
            state.attrs.update(attrs)

    def print(self, printer: Printer, op: Operation) -> str:
        return printer.attr_dict(op, self.shown_elsewhere, keyword=self.keyword)[1:]


class _Region(Element):
    def __init__(self, field: Body) -> None:
        self.field = field

    def parse(self, parser: Parser, state: OpState) -> None:
        state.regions[self.field.name] = region = parser.region()
        if self.field.blocks != "any":
            ensure_terminator(region, self.field.terminator, state.loc)

    def print(self, printer: Printer, op: Operation) -> str:
        is_implicit = self.field.blocks != "any" and self.field.terminator is not None
        return printer.region(op.regions[self.field.position], elide_terminator=is_implicit)

    def is_next(self, parser: Parser) -> bool:
        return parser.token == "{"

    def is_present(self, op: Operation) -> bool:
        return not op.regions[self.field.position].is_empty


def ensure_terminator(region: Region, name: str | None, loc: Location) -> None:
    """Give a region the block, and that block the terminator, that its custom form may leave out."""
    block = region.last or region.insert(Block())
    if name is not None and (block.last is None or not block.last.is_terminator):
        block.insert(OPS[name].build(loc))


class _Successor(Element):
    def __init__(self, field: Successor) -> None:
        self.position = field.position

    def parse(self, parser: Parser, state: OpState) -> None:
        state.successors.append(parser.successor())

    def print(self, printer: Printer, op: Operation) -> str:
        return printer.successor(op.successors[self.position])


class _Optional(Element):
    def __init__(self, elements: list[Element]) -> None:
        self.elements = elements
        self.anchor = next(element for element in elements if not isinstance(element, _Literal))
        self.keys = tuple(key for element in elements for key in element.keys)

    def parse(self, parser: Parser, state: OpState) -> None:
        if self.elements[0].is_next(parser):
            for element in self.elements:
                element.parse(parser, state)

    def print(self, printer: Printer, op: Operation) -> str:
        return _join(self.elements, printer, op).lstrip() if self.anchor.is_present(op) else ""


def _join(elements: Sequence[Element], printer: Printer, op: Operation) -> str:
    """Joins words with spaces, except next to brackets and before commas. A second list, or a nested one, has one."""
    text = last = ""
    for element in elements:
        piece = element.print(printer, op)
        if piece:
            opens = piece[0] in "([<" and last not in (",", ":", "=", "->", "to", "into")
            opens = opens and not piece.startswith("[" if last.endswith("]") else "[[")
            hugs = opens or piece[0] in ",)]>" or last in ("(", "[", "<")
            text += piece if hugs and (text or isinstance(element, _Literal | _Optional)) else f" {piece}"
            last = piece
    return text


class Format:
    def __init__(self, definition: type[Operation], spec: FormatSpec) -> None:
        self.definition = definition
        self.signature = definition.signature
        self._shown: set[str] = set()
        pieces = (spec,) if isinstance(spec, str) else spec
        self.elements = self._compile(iter([w for p in pieces for w in (p.split() if isinstance(p, str) else [p])]))
        self._shown.update(key for element in self.elements for key in element.keys)

    def _compile(self, words: Iterator[str | Element]) -> list[Element]:
        elements: list[Element] = []
        for word in words:
            if word == "?)":
                break
            if word == "(?":
                elements.append(_Optional(self._compile(words)))
            else:
                elements.append(self._element(word) if isinstance(word, str) else word)
        return elements

    def _element(self, word: str) -> Element:
        if word.startswith("attr-dict"):
            return _AttrDict(self._shown, keyword=word != "attr-dict")
        if directive := re.fullmatch(r"(?:functional-)?type\((.+)\)", word):
            types = [self._types(name) for name in directive[1].split(",")]
            return _FunctionalType(*types) if word.startswith("functional") else types[0]
        if not word.startswith("$"):
            return _Literal(word)
        field = self.signature.fields[word[1:]]
        if isinstance(field, ValueField):
            return _Operands(field)
        if isinstance(field, AttrField):
            return _Attribute(field)
        assert isinstance(field, Body | Successor)
        return _Region(field) if isinstance(field, Body) else _Successor(field)

    def _types(self, name: str) -> _Types:
        field: Field | None = self.signature.fields[name[1:]] if name.startswith("$") else None
        assert field is None or isinstance(field, ValueField)
        return _Types(name.lstrip("$"), field)

    def print(self, printer: Printer, op: Operation) -> str:
        return _join(self.elements, printer, op)

    def parse(self, parser: Parser, loc: Location) -> Operation:
        state, signature = OpState(loc), self.signature
        for element in self.elements:
            element.parse(parser, state)
        groups = [state.operands.get(field.name, ()) for field in signature.operands]
        if "operands" in state.types:
            operands = parser.resolve_all([ref for refs in groups for ref in refs], state.types["operands"], loc)
        else:
            operands = []
            for field, refs in zip(signature.operands, groups, strict=True):
                types = state.types.get(field.name)
                if refs or types:
                    operands += parser.resolve_all(refs, self._implied(field, state) if types is None else types, loc)
        result_types = state.types.get("results")
        if result_types is None:
            result_types = []
            for field in signature.results:
                types = state.types.get(field.name)
                result_types += [self._implied(field, state)] if types is None and field.arity == "one" else types or ()
        return self.definition(
            loc,
            operands,
            result_types,
            state.attrs or NO_ATTRS,
            [state.regions.get(field.name) or Region() for field in signature.regions],
            state.successors,
            tuple(map(len, groups)) if signature.is_segmented else (),
        )

    def _implied(self, field: Field, state: OpState) -> Type:
        """The type of a field: as written, or else as derived from its rule."""
        implied: object
        if isinstance(field, AttrField):
            implied = type_of(state.attrs[field.key])
            problem = f"attribute '{field.key}' must be {field.kind.description}"
        elif written := state.types.get(field.name):
            return written[0]
        else:
            assert isinstance(field, ValueField)
            implied, problem = field.rule, f"needs the type of '{field.name}'"
            if isinstance(field.rule, Derived):
                source = self._implied(self.signature.fields[field.rule.source], state)
                implied = field.rule.rule(source)
                if implied is None:
                    problem = f"'{field.rule.source}' cannot have the type {source}"
        if not isinstance(implied, Type):
            raise CompileError("invalid_op", f"'{self.definition.name}' {problem}", state.loc)
        return implied
