"""Reads old types as today's."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar

from lowerdeck.dialects.llvm import types as llvm
from lowerdeck.dialects.spirv import types as spirv
from lowerdeck.dialects.spirv.attributes import parse_word
from lowerdeck.ir.affine import AffineConstant, AffineDim, AffineMap
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.layouts import StridedLayout, strides_of_map
from lowerdeck.ir.types import ScalarType, Shape, VectorType
from lowerdeck.legacy.findings import Findings
from lowerdeck.legacy.quoted_types import QuotedType, scalar_named
from lowerdeck.syntax.cursor import ParseOptions
from lowerdeck.syntax.lexer import Source
from lowerdeck.syntax.parser import Parser

_FUNCTIONS_OF_2021 = frozenset(("func", "builtin.func", '"func"', '"builtin.func"'))
_NESTED_LLVM_TYPES = frozenset(("ptr", "struct", "vec"))


class LegacyTypeParser(Parser):
    """A typed pointer is opaque from the start. `pointees` has those of the current op, for the ops that need one.

    `is_before_2022`: the text shows that it is older than the func dialect, or than `strided<...>`.
    """

    def __init__(self, source: Source, options: ParseOptions, findings: Findings) -> None:
        super().__init__(source, options)
        self.findings = findings
        self.pointees: list[Type] = []
        self.is_before_2022 = False
        self._alias_pointees: dict[str, list[Type]] = {}
        self._llvm_depth = 0
        tokens = self.tokens
        for at, token in enumerate(tokens):
            if token in _NESTED_LLVM_TYPES and tokens[at + 1][:1] == "<":
                tokens[at] = f"!llvm.{token}"  # so that it is parsed as a dialect type
            elif token in _FUNCTIONS_OF_2021:
                self.is_before_2022 |= tokens[at + 1][:1] == "@" or tokens[at + 1] in ("private", "(")
            elif token == "strides" and tokens[at + 1] == ":" and tokens[at - 2] != "]":
                self.is_before_2022 = True

    def note(self, old: str, today: str, at: int | None = None) -> None:
        self.findings.add(old, today, self.loc(at))

    def rename_spv(self) -> None:
        if self.token[1:5] == "spv." and self.token[0] in "!#":
            self.note("spv.*", "spirv.*")
            self.tokens[self.pos] = f"{self.token[0]}spirv.{self.token[5:]}"

    def alias_definition(self) -> None:
        name = self.token
        if name[0] == "!" and self.peek() == "=" and self.peek(2) == "type":
            self.note("!name = type T", "!name = T")
            self.tokens[self.pos + 1 : self.pos + 3] = name, "="
            self.pos += 1
        self.pointees = []
        super().alias_definition()
        self._alias_pointees[name] = self.pointees[:1]

    def type(self) -> Type:
        self.rename_spv()
        token = self.token
        if token.startswith("!llvm.") or self._llvm_depth:
            scalar = scalar_named(token.removeprefix("!llvm."))
            if scalar is not None and token != scalar.text:
                old = "!llvm.iN" if scalar.text[0] == "i" else f"!llvm.{token.removeprefix('!llvm.')}"
                self.note(old, "iN" if scalar.text[0] == "i" else scalar.text)
                self.pos += 1
                return scalar
        self.pointees += self._alias_pointees.get(token, ())
        is_llvm = token.startswith("!llvm")
        self._llvm_depth += is_llvm
        try:
            return self._old_type(token) or super().type()
        finally:
            self._llvm_depth -= is_llvm

    def _old_type(self, token: str) -> Type | None:
        read = self._READERS.get(token)
        if read is None or self.peek()[:1] != "<":
            return None
        start = self.pos
        self.pos += 1
        self.enter()
        type = read(self)
        self.leave()
        if type is None:
            self.pos = start
        return type

    def _quoted(self) -> Type | None:
        if self.peek()[:1] != '"':
            return None
        self.note('!llvm<"...">', "!llvm.ptr, !llvm.struct<...>, vector<...> and the like", self.pos - 1)
        self.expect("<")
        quoted = QuotedType(self)
        self.expect(">")
        self.pointees += [quoted.pointee] if quoted.pointee else []
        return quoted.type

    def _llvm_member(self) -> Type:
        if self.token in ("ptr", "array", "func", "void"):
            self.tokens[self.pos] = f"!llvm.{self.token}"
        return self.type()

    def _typed_pointer(self) -> Type | None:
        start, known = self.pos - 1, len(self.pointees)
        self.expect("<")
        if self.at_integer():
            return None
        pointee = self._llvm_member()
        self.note("!llvm.ptr<T>", "!llvm.ptr", start)
        space = self.unsigned_integer("an address space") if self.accept(",") else 0
        if space > llvm.MAX_ADDRESS_SPACE:
            raise self.error(f"an address space is at most {llvm.MAX_ADDRESS_SPACE}", self.pos - 1)
        self.expect(">")
        self.pointees[known:] = [pointee]
        return llvm.PointerType(space)

    def _struct_reference(self) -> Type | None:
        """`struct<"name">`, behind a pointer in the struct of that name."""
        if self.peek()[:1] != '"' or self.peek(2) != ">" or self.tokens[self.pos - 3] != "!llvm.ptr":
            return None
        self.expect("<")
        name = self.string()
        self.expect(">")
        return llvm.StructType((), name=name, opaque=True)

    def _llvm_vector(self) -> Type:
        start = self.pos - 1
        self.note("!llvm.vec<4 x T>", "vector<4xT>", start)
        shape = self.dimensions().shape or ()
        element = self._llvm_member()
        self.expect(">")
        size = shape[-1] if shape[:-1] in ((), (None,)) and shape else None
        if not size or not isinstance(element, ScalarType | llvm.PointerType):
            raise self.error("an !llvm.vec has one positive size, and holds numbers or pointers", start)
        return VectorType((size,), element, (0,) * (len(shape) - 1))

    def _spirv_member(self) -> Type:
        at, type = self.pos, self.type()
        if not spirv.VALUE.accepts(type):
            raise self.error(f"a SPIR-V type cannot hold {type}", at)
        return type

    def _spirv_array(self) -> Type:
        start, shape = self.pos - 1, self.dimensions().shape
        element, stride = self._spirv_member(), 0
        if self.accept("["):
            self.note("!spv.array<4 x T [4]>", "!spirv.array<4 x T, stride=4>", start)
            stride = parse_word(self)
            self.expect("]")
        elif self.accept(","):
            self.expect("stride")
            self.expect("=")
            stride = parse_word(self)
            if not stride:
                raise self.error("a stride must be positive", self.pos - 1)
        self.expect(">")
        if self.tokens[start] == "!spirv.rtarray" and shape == ():
            return spirv.RuntimeArrayType(element, stride)
        if self.tokens[start] == "!spirv.rtarray" or not shape or len(shape) > 1 or not shape[0] or shape[0] >> 32:
            raise self.error("an array has one positive 32-bit size, and a runtime array has none", start)
        return spirv.ArrayType(shape[0], element, stride)

    def _spirv_struct(self) -> Type | None:
        start = self.pos - 1
        self.expect("<")
        if self.token == "(" or not (self.at_type() or self.token == ">"):
            return None
        self.note("!spv.struct<T, U>", "!spirv.struct<(T, U)>", start)
        offsets: list[int] = []
        decorations: list[spirv.Decorations] = []

        def member() -> Type:
            type = self._spirv_member()
            notes = self.delimited("[", self._word_or_keyword) if self.token == "[" else []
            offsets.extend(note for note in notes[:1] if isinstance(note, int))
            decorations.append(tuple((note, None) for note in notes if isinstance(note, str)))
            return type

        self.pos -= 1
        members = tuple(self.delimited("<", member))
        if len(offsets) not in (0, len(members)):
            raise self.error("give every member of a struct an offset, or none", start)
        return spirv.StructType(members, tuple(offsets), tuple(decorations) if any(decorations) else ())

    def _word_or_keyword(self) -> int | str:
        return parse_word(self) if self.at_integer() else self.keyword("a decoration")

    _READERS: ClassVar[dict[str, Callable[[LegacyTypeParser], Type | None]]] = {
        "!llvm": _quoted,
        "!llvm.ptr": _typed_pointer,
        "!llvm.struct": _struct_reference,
        "!llvm.vec": _llvm_vector,
        "!spirv.array": _spirv_array,
        "!spirv.rtarray": _spirv_array,
        "!spirv.struct": _spirv_struct,
    }

    def memref_type(self, shape: Shape | None, element: Type, extras: list[Attribute], start: int) -> Type:
        """Strides were sugar for a map, so the two spellings were one type, and must stay one."""
        layout = extras[0] if extras and self.is_before_2022 else None
        if isinstance(layout, AffineMap) and not layout.is_identity and (strided := _as_strided(layout)):
            self.note("a strided affine_map layout", "strided<[...], offset: N>", start)
            layout = strided
        if layout is StridedLayout((1,)):
            layout = AffineMap.identity(1)
        return super().memref_type(shape, element, extras if layout is None else [layout, *extras[1:]], start)


def _as_strided(map: AffineMap) -> StridedLayout | None:
    """The map as a strided layout, if its symbols are the offset and then the strides: an alloc's operand order."""
    strided = strides_of_map(map)
    if strided is None:
        return None
    extents = (strided.offset, *strided.strides)
    if extents.count(None) != map.symbols:
        return None
    dims = [AffineDim(position) for position in range(map.dims)]
    for scale in (1, 1009):  # two samples tell a symbol from a multiple, a product or a sum with a constant
        samples = [scale * (101 + 2 * position**2) for position in range(map.symbols)]
        sampled = map.results[0].substitute(dims, [AffineConstant(sample) for sample in samples])
        offset, *strides = (samples.pop(0) if extent is None else extent for extent in extents)
        if strides_of_map(AffineMap(map.dims, 0, (sampled,))) is not StridedLayout(tuple(strides), offset):
            return None
    return strided
