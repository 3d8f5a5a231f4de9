"""Parses types, and the aliases and dialect names that types and attributes share."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import NamedTuple, Self, TypeVar

from lowerdeck.ir.affine import AffineMap
from lowerdeck.ir.attributes import DictionaryAttr, IntegerAttr, OpaqueAttr, StringAttr
from lowerdeck.ir.diagnostics import CompileError, LimitExceeded, count, did_you_mean
from lowerdeck.ir.floats import FORMATS
from lowerdeck.ir.interning import Attribute, Interned, Type
from lowerdeck.ir.layouts import StridedLayout
from lowerdeck.ir.types import (
    INDEX,
    INTEGER_PREFIXES,
    ComplexType,
    FloatType,
    FunctionType,
    IntegerType,
    MemRefType,
    NoneType,
    OpaqueType,
    ScalarType,
    Shape,
    TensorType,
    TupleType,
    UnrankedMemRefType,
    VectorType,
)
from lowerdeck.syntax.cursor import CLOSERS, Cursor, ParseOptions
from lowerdeck.syntax.lexer import Source
from lowerdeck.syntax.registry import DIALECTS, OPAQUE_ATTRIBUTE_DIALECTS, TYPE_PARSERS, unsupported_advice

InternedT = TypeVar("InternedT", bound=Interned)

MAX_INTEGER_WIDTH = (1 << 24) - 1
_INTEGER_TYPE = re.compile(r"([su]?i)(\d+)", re.ASCII)
_SIGNEDNESS = {prefix: signedness for signedness, prefix in INTEGER_PREFIXES.items()}
_DIMENSION = re.compile(r"(\[?)\s*(\d+|[?*])", re.ASCII)
_NAMED_TYPES: dict[str, Type] = {"index": INDEX, "none": NoneType(), **{name: FloatType(name) for name in FORMATS}}
_COMPOSITES = ("memref", "vector", "tensor", "complex", "tuple")


class Alias(NamedTuple):
    """`size` and `depth` are those of the text with every alias inside it written out."""

    value: Interned
    size: int
    depth: int


class _Dimensions(NamedTuple):
    shape: Shape | None
    scalable: tuple[int, ...]


class TypeParser(Cursor, ABC):
    def __init__(self, source: Source, options: ParseOptions) -> None:
        super().__init__(source, options)
        self.aliases: dict[str, Alias] = {}
        self.expanded_size = 0
        self._simple_types = dict(_NAMED_TYPES)
        self._short_types: dict[tuple[str, ...], Type] = {}
        self._dimensions: dict[str, _Dimensions] = {}

    @abstractmethod
    def attribute(self, type: Type | None = None) -> Attribute: ...

    def at_type(self) -> bool:
        token = self.token
        starts_type = token in self._simple_types or token in _COMPOSITES or token[:1] in ("!", "(")
        return starts_type or bool(_INTEGER_TYPE.fullmatch(token))

    def type(self) -> Type:
        token = self.tokens[self.pos]
        simple = self._simple_types.get(token)
        if simple is not None:
            self.pos += 1
            return simple
        if token in _COMPOSITES or token[:1] in ("!", "("):
            start = self.pos
            self.enter()
            # Most shaped types are four tokens, such as `memref`, `<4x?x`, `f32` and `>`, and come up again.
            spelling = tuple(self.tokens[start : start + 4])
            nested = self._short_types.get(spelling)
            if nested is not None:
                self.pos += 4
            else:
                nested = self._nested_type(token)
                if self.pos == start + 4 and token in _COMPOSITES and spelling[2] in self._simple_types:
                    self._short_types[spelling] = nested
            self.leave()
            return nested
        match = _INTEGER_TYPE.fullmatch(token)
        if match is None:
            raise self.expected("a type", hint=did_you_mean(token, [*_NAMED_TYPES, *_COMPOSITES, "i32", "i64"]))
        if len(match[2]) > 8 or int(match[2]) > MAX_INTEGER_WIDTH:
            raise self.error(f"an integer type has at most {MAX_INTEGER_WIDTH} bits")
        self._simple_types[token] = IntegerType(int(match[2]), _SIGNEDNESS[match[1]])
        return self.type()

    def types(self) -> list[Type]:
        return self.separated(self.type)

    def colon_type(self) -> Type:
        self.expect(":", "and a type")
        return self.type()

    def result_types(self) -> list[Type]:
        """What follows an arrow: one type, or a list in parentheses."""
        return self.delimited("(", self.type) if self.token == "(" else [self.type()]

    def optional_arrow_types(self) -> list[Type]:
        return self.result_types() if self.accept("->") else []

    def function_type(self) -> FunctionType:
        inputs = self.delimited("(", self.type)
        self.expect("->", "in a function type")
        return FunctionType(tuple(inputs), tuple(self.result_types()))

    def _nested_type(self, token: str) -> Type:
        if token == "(":
            return self.function_type()
        if token[0] == "!":
            if self.at_alias():
                aliased = self.use_alias()
                assert isinstance(aliased, Type)
                return aliased
            return self.dialect_symbol(TYPE_PARSERS, OpaqueType)
        start = self.pos
        self.pos += 1
        if token == "tuple":
            return TupleType(tuple(self.delimited("<", self.type)))
        dimensions = self.dimensions()
        element = self.type()
        extras = self.separated(self.attribute) if self.accept(",") else []
        self.expect(">", f"to close the {token} type")
        if dimensions.scalable and token != "vector":
            raise self.error("only a vector has scalable dimensions", start)
        if token == "memref":
            return self.memref_type(dimensions.shape, element, extras, start)
        if len(extras) > (token == "tensor" and dimensions.shape is not None):
            raise self.error(f"this {token} type takes nothing more after its element type", start)
        if token == "tensor":
            if isinstance(element, FunctionType | TupleType | TensorType | NoneType | MemRefType | UnrankedMemRefType):
                raise self.error(f"a tensor cannot hold {element}", start)
            if extras and isinstance(extras[0], StridedLayout):
                self.tolerate("a tensor cannot have a strided layout", start)
            return TensorType(dimensions.shape, element, *extras)
        if token == "vector":
            return self._vector(dimensions, element, start)
        if dimensions.shape != () or not isinstance(element, IntegerType | FloatType):
            raise self.error("a complex type holds one integer or float type", start)
        return ComplexType(element)

    def dimensions(self) -> _Dimensions:
        """Consume a `<` and the sizes after it, as in `<4x?x`."""
        token = self.token
        if token not in self._dimensions:
            if token[:1] != "<":
                raise self.expected("'<'")
            found = _DIMENSION.findall(token)
            sizes = [size for _, size in found]
            if "*" in sizes and len(sizes) > 1:
                raise self.error("'*' stands for all the dimensions, so it comes alone")
            if any(len(size) > 19 or (size.isdigit() and int(size) >= 2**63) for size in sizes):
                raise self.error("a dimension does not fit in 64 signed bits")
            if len(sizes) > self.options.max_nesting:
                raise self.too_deep()
            shape = None if "*" in sizes else tuple(None if size == "?" else int(size) for size in sizes)
            self._dimensions[token] = _Dimensions(shape, tuple(i for i, (mark, _) in enumerate(found) if mark))
        self.pos += 1
        return self._dimensions[token]

    def _vector(self, dimensions: _Dimensions, element: Type, start: int) -> VectorType:
        if dimensions.shape is None or not all(dimensions.shape):
            raise self.error("a vector's sizes must be positive constants", start)
        if not isinstance(element, ScalarType) and not element.text.startswith("!llvm.ptr"):
            raise self.error(f"a vector holds integers, indices, floats or pointers, not {element}", start)
        return VectorType(tuple(size or 0 for size in dimensions.shape), element, dimensions.scalable)

    def memref_type(self, shape: Shape | None, element: Type, extras: list[Attribute], start: int) -> Type:
        if not isinstance(
            element, ScalarType | VectorType | ComplexType | MemRefType | UnrankedMemRefType | OpaqueType
        ):
            raise self.error(f"a memref cannot hold {element}", start)
        layout = extras[0] if extras and isinstance(extras[0], StridedLayout | AffineMap) else None
        spaces = extras[layout is not None :]
        if len(spaces) > 1:
            raise self.error("a memref has at most one layout, and after it at most one memory space", start)
        space = spaces[0] if spaces else None
        if isinstance(space, IntegerAttr) and space.value == 0:
            space = None
        if not (
            space is None
            or isinstance(space, IntegerAttr | StringAttr | DictionaryAttr | OpaqueAttr)
            or space.text[0] == "#"
        ):
            raise self.error(f"{space} is not a memory space", start)
        if shape is None:
            if layout is not None:
                raise self.error("an unranked memref has no layout", start)
            return UnrankedMemRefType(element, space)
        if layout is not None:
            rank = layout.dims if isinstance(layout, AffineMap) else len(layout.strides)
            if rank != len(shape):
                raise self.error(
                    f"the layout is for {count(rank, 'dimension')}, but the memref has {len(shape)}", start
                )
        return MemRefType(shape, element, layout, space)

    def at_alias(self) -> bool:
        return "." not in self.token and (self.token in self.aliases or self.peek()[:1] != "<")

    def use_alias(self) -> Interned:
        alias = self.aliases.get(self.token)
        if alias is None:
            hint = did_you_mean(self.token, self.aliases) or "define it above its first use"
            raise self.error(f"the alias '{self.token[:80]}' is not defined", code="undefined_alias", hint=hint)
        self.expanded_size += alias.size
        if self.expanded_size > self.options.max_expanded_size:
            limit = self.options.max_expanded_size
            raise LimitExceeded(f"written out, the aliases pass the fixed limit of {limit} characters", self.loc())
        self.enter(alias.depth)
        self.leave(alias.depth)
        self.pos += 1
        return alias.value

    def dialect_symbol(
        self, parsers: Mapping[str, Callable[[Self], InternedT]], opaque: Callable[[str], InternedT]
    ) -> InternedT:
        """`!dialect.name<...>` or `!dialect<name ...>`, and the same with `#`."""
        start, sigil, name = self.pos, self.token[0], self.token[1:]
        if name in parsers:
            self.pos += 1
            return parsers[name](self)
        if self.peek() == "<" and (wrapped := f"{name}.{self.peek(2)}") in parsers:
            self.pos += 3
            parsed = parsers[wrapped](self)
            self.expect(">")
            return parsed
        dialect = name.partition(".")[0]
        kept = sigil == "#" and dialect in OPAQUE_ATTRIBUTE_DIALECTS
        if not kept and (dialect in DIALECTS or not self.options.allow_unregistered):
            raise self.unknown("type" if sigil == "!" else "attribute", name, parsers, start)
        self.pos += 1
        return opaque(sigil + name + self.bracketed_text())

    def unknown(self, noun: str, name: str, known: Mapping[str, object], at: int) -> CompileError:
        advice = unsupported_advice(name)
        if advice is not None:
            return self.error(f"the {noun} '{name[:80]}' is not supported", at, code="unsupported", hint=advice)
        dialect, dot, _ = name.partition(".")
        hint = (
            did_you_mean(name, known) if dot else did_you_mean(f".{name}", [n for n in known if n.endswith(f".{name}")])
        )
        if hint is None and dot and dialect not in DIALECTS:
            hint = f"'{dialect[:80]}' is no known dialect; allow_unregistered_dialects carries its generic form along"
        return self.error(f"unknown {noun} '{name[:80]}'", at, code=f"unknown_{noun}", hint=hint)

    def bracketed_text(self) -> str:
        """The `<...>` here as written, with aliases written out; empty if there is none."""
        if self.token[:1] != "<":
            return ""
        between, start = self.source.between, self.pos
        pieces, copied = [], self.source.offset(start)
        closers: list[str] = []
        while closers or self.pos == start:
            token = self.token
            opener = "<" if token[:1] == "<" or (token[:5] == "dense" and token[-1] == "<") else token
            if opener in CLOSERS:
                closers.append(CLOSERS[opener])
            elif token in ("", ")", "]", "}", ">") and not (token == ">" and self.peek() == "=" and closers[-1] != ">"):
                if token != (closer := closers.pop()):
                    raise self.expected(f"'{closer}'", follows=False)
            elif token in self.aliases:
                pieces += [between(copied, self.source.offset(self.pos)), self.use_alias().text]
                copied = self.source.offset(self.pos - 1) + len(token)
                continue
            self.pos += 1
        return "".join(pieces) + between(copied, self.source.offset(self.pos - 1) + 1)
