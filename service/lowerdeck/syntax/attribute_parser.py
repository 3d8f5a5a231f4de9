"""Parses attributes, locations and alias definitions."""

from __future__ import annotations

from functools import cached_property

from lowerdeck.ir.attributes import (
    FALSE,
    TRUE,
    UNIT,
    ArrayAttr,
    DenseArrayAttr,
    DictionaryAttr,
    DistinctAttr,
    LocationAttr,
    OpaqueAttr,
    StringAttr,
    SymbolRefAttr,
    TypeAttr,
    quote,
    scalar_attr,
)
from lowerdeck.ir.interning import Attribute, Interned, Type
from lowerdeck.ir.layouts import Extent, StridedLayout
from lowerdeck.ir.types import F64, I64, FloatType, IntegerType, ScalarType
from lowerdeck.syntax.affine_parser import parse_affine_map, parse_integer_set
from lowerdeck.syntax.cursor import is_keyword, is_number
from lowerdeck.syntax.lexer import token_length
from lowerdeck.syntax.literals import (
    dense_attr,
    parse_elements,
    read_number,
    skip_number,
    sparse_attr,
)
from lowerdeck.syntax.registry import ATTRIBUTE_PARSERS
from lowerdeck.syntax.resources import Resources, resource_name
from lowerdeck.syntax.type_parser import Alias, TypeParser

_WORDS: dict[str, Attribute] = {"true": TRUE, "false": FALSE, "unit": UNIT}
_SPARSE_ELEMENT_SIZE = 4  # what a zero counts for against the limit on expansion


class AttributeParser(TypeParser):
    def attribute(self, type: Type | None = None) -> Attribute:
        """With `type` given, a literal takes it and has no `: type` of its own."""
        token = self.token
        if token == "-" or is_number(token):
            return self._number(type)
        if token in _WORDS:
            return _WORDS[self.advance()]
        if token.startswith('"'):
            return StringAttr(self.string(), self.type() if type is None and self.accept(":") else None)
        if self.at_symbol():
            return self.symbol_ref()
        self.enter()
        attr = self._nested_attribute(token, type)
        self.leave()
        return attr

    def _nested_attribute(self, token: str, type: Type | None) -> Attribute:
        if token == "[":
            return ArrayAttr(tuple(self.delimited("[", self.attribute)))
        if token == "{":
            return DictionaryAttr.of(self.attr_dict())
        if token.startswith("#"):
            return self._alias_or_dialect_attribute(type)
        if token in ("sparse", "dense_resource") or (token.startswith("dense") and token.endswith("<")):
            return self._elements(type)
        if token in ("affine_map", "affine_set", "strided", "array"):
            self.pos += 1
            self.expect("<", f"after '{token}'")
            attr = self._bracketed(token)
            self.expect(">", f"to close '{token}'")
            return attr
        if token == "loc":
            return self.location()
        if token == "distinct":
            return self._distinct()
        if self.at_type():
            return TypeAttr(self.type())
        raise self.expected("an attribute")

    def _bracketed(self, keyword: str) -> Attribute:
        if keyword == "affine_map":
            return parse_affine_map(self)
        if keyword == "affine_set":
            return parse_integer_set(self)
        return self._strided() if keyword == "strided" else self._dense_array()

    def _number(self, type: Type | None) -> Attribute:
        start = skip_number(self)
        if type is None:
            default = F64 if "." in self.tokens[self.pos - 1] else I64
            type = self.type() if self.accept(":") else default
        raw = read_number(self, start, type)
        assert isinstance(type, ScalarType)
        return scalar_attr(raw, type)

    def _alias_or_dialect_attribute(self, type: Type | None) -> Attribute:
        if self.at_alias():
            aliased = self.use_alias()
            assert isinstance(aliased, Attribute)
            return aliased
        attr: Attribute = self.dialect_symbol(ATTRIBUTE_PARSERS, OpaqueAttr)
        if isinstance(attr, OpaqueAttr) and type is None and self.accept(":"):
            return OpaqueAttr(attr.written, self.type())
        return attr

    def symbol_ref(self) -> SymbolRefAttr:
        names = [self.symbol_name()]
        while self.token == ":" and self.peek() == ":":
            self.pos += 2
            names.append(self.symbol_name())
        return SymbolRefAttr(names[0], tuple(names[1:]))

    def attr_dict(self) -> dict[str, Attribute]:
        """The `{...}` here; empty if there is none."""
        attrs: dict[str, Attribute] = {}
        if self.tokens[self.pos] != "{":
            return attrs

        def entry() -> None:
            at = self.pos
            key = self.string() if self.token.startswith('"') else self.keyword("an attribute name")
            if not key or key in attrs:
                raise self.error(f"the attribute {quote(key)} is given twice" if key else "a name cannot be empty", at)
            attrs[key] = self.attribute() if self.accept("=") else UNIT

        self.delimited("{", entry)
        return attrs

    def keyword_attr_dict(self) -> dict[str, Attribute]:
        """`attributes {...}`, where a bare brace would start a region."""
        if not self.accept("attributes"):
            return {}
        if self.token != "{":
            raise self.expected("'{'")
        return self.attr_dict()

    def _strided(self) -> StridedLayout:
        def extent() -> Extent:
            return None if self.accept("?") else self.integer("an integer or '?'")

        strides = tuple(self.delimited("[", extent))
        if not self.accept(","):
            return StridedLayout(strides)
        self.expect("offset")
        self.expect(":")
        return StridedLayout(strides, extent())

    def _dense_array(self) -> DenseArrayAttr:
        at = self.pos
        element = self.type()
        if not isinstance(element, IntegerType | FloatType) or (element.width % 8 and element.width != 1):
            raise self.error(f"an array holds i1, or integers or floats of whole bytes, not {element}", at)
        starts = self.separated(lambda: skip_number(self)) if self.accept(":") else []
        return DenseArrayAttr(element, tuple(read_number(self, start, element) for start in starts))

    def _distinct(self) -> DistinctAttr:
        self.pos += 1
        self.expect("[")
        identifier = self.unsigned_integer()
        self.expect("]")
        self.expect("<")
        value = UNIT if self.token == ">" else self.attribute()
        self.expect(">")
        return DistinctAttr(identifier, value)

    def _elements(self, type: Type | None) -> Attribute:
        at = self.pos
        keyword = self.advance()
        if keyword == "dense_resource":
            self.expect("<")
            name = resource_name(self)
            self.expect(">")
            return self._resources.attribute(name, type or self.colon_type(), at)
        indices = None
        if keyword == "sparse":
            self.expect("<")
            indices = parse_elements(self)
            if self.token != ">":
                self.expect(",")
        values = parse_elements(self)
        self.expect(">")
        type = type or self.colon_type()
        if indices is None:
            return dense_attr(self, values, type, at)
        room = (self.options.max_expanded_size - self.expanded_size) // _SPARSE_ELEMENT_SIZE
        attr = sparse_attr(self, indices, values, type, at, room)
        self.expanded_size += attr.size * _SPARSE_ELEMENT_SIZE
        return attr

    @cached_property
    def _resources(self) -> Resources:
        return Resources(self)

    def location(self) -> LocationAttr:
        self.expect("loc")
        self.expect("(")
        location = self._location_body()
        self.expect(")", "to close the location")
        return location

    def _location_body(self) -> LocationAttr:
        at = self.pos
        self.enter()
        if self.token.startswith("#"):
            location = self.attribute()
            if not isinstance(location, LocationAttr):
                raise self.error(f"expected a location, found {location.text[:80]}", at)
        elif self.token.startswith('"'):
            location = self._named_location()
        elif self.accept("unknown"):
            location = LocationAttr("unknown")
        elif self.accept("callsite"):
            self.expect("(")
            callee = self._location_body()
            self.expect("at")
            caller = self._location_body()
            self.expect(")", "to close 'callsite'")
            location = LocationAttr(f"callsite({callee.body} at {caller.body})", callee.origin or caller.origin)
        elif self.accept("fused"):
            location = self._fused_location()
        else:
            raise self.expected("a location")
        self.leave()
        return location

    def _named_location(self) -> LocationAttr:
        name = self.string()
        if self.accept("("):
            child = self._location_body()
            self.expect(")")
            return LocationAttr(f"{quote(name)}({child.body})", child.origin)
        if self.token != ":":
            return LocationAttr(quote(name))

        def numbers() -> str:
            text = "" if self.token == ":" else str(self.unsigned_integer("a line number"))
            return f"{text}:{self.unsigned_integer('a column number')}" if self.accept(":") else text

        self.pos += 1
        start = numbers()
        end = f" to {numbers()}" if self.accept("to") else ""
        return LocationAttr(f"{quote(name)}:{start}{end}", f"{name}:{start}")

    def _fused_location(self) -> LocationAttr:
        metadata = ""
        if self.accept("<"):
            metadata = f"<{self.attribute()}>"
            self.expect(">")
        parts = self.delimited("[", self._location_body)
        origin = next((part.origin for part in parts if part.origin), None)
        return LocationAttr(f"fused{metadata}[{', '.join(part.body for part in parts)}]", origin)

    def alias_definition(self) -> None:
        name, start = self.token, self.pos
        if "." in name or not is_keyword(name[1:] or "."):
            raise self.error(f"'{name[:80]}' cannot name an alias: names with a dot belong to dialects")
        if name in self.aliases:
            raise self.error(f"the alias '{name[:80]}' is defined twice", code="redefinition")
        self.pos += 1
        self.expect("=", "to define the alias")
        size_before, self.deepest = self.expanded_size, 0
        value: Interned = self.type() if name[0] == "!" else self.attribute()
        size = sum(map(token_length, self.tokens[start : self.pos])) + self.expanded_size - size_before
        self.aliases[name] = Alias(value, size, self.deepest)
