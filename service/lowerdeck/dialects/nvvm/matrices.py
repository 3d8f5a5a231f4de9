"""Tensor cores, and the loads and stores that feed them. Every lane of the warp must run each op."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from lowerdeck.dialects.llvm.types import PointerType
from lowerdeck.dialects.nvvm.fragments import ELEMENTS, FAMILIES, Fragment, Shape, as_result
from lowerdeck.dialects.target_intrinsics import TargetIntrinsic
from lowerdeck.ir.constraints import Constraint
from lowerdeck.ir.fields import Attr, Operand, Operands, OptionalAttr, Result
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Effect, Operation, Value, types_of
from lowerdeck.ir.types import F16, F32, F64, I32, VectorType, spell_types
from lowerdeck.syntax.attribute_parser import AttributeParser
from lowerdeck.syntax.kinds import Enum, Instance, Integer
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer
from lowerdeck.syntax.registry import ATTRIBUTE_PARSERS

PTX_TYPE = Enum("nvvm.mma_type", ELEMENTS)
LAYOUT = Enum("nvvm.mma_layout", ("row", "col"))
TILE_COUNT = Integer(I32, "1, 2 or 4", lambda value: value in (1, 2, 4))
_SIZE = Integer(I32)
_IMPLIED: dict[Type, str] = {VectorType((2,), F16): "f16", F32: "f32", F64: "f64"}  # by the type of a register


def pointer_in(*spaces: int) -> Constraint:
    types = [PointerType(space) for space in spaces]
    return Constraint(" or ".join(map(str, types)), types.__contains__)


class WarpOp(TargetIntrinsic):
    """An op that waits for all the lanes of the warp."""

    def expect(self, given: Sequence[Type], due: Sequence[Type], what: str) -> None:
        if tuple(given) != tuple(due):
            raise self.error(f"{what} ({spell_types(due)}), not ({spell_types(given)[:300]})")


class Product(WarpOp):
    """D = A * B + C. The operands are the registers of A, of B and of C."""

    result: Result

    @property
    @abstractmethod
    def fragments(self) -> tuple[Fragment, Fragment, Fragment, Fragment]:
        """Of A, B, C and D."""

    @property
    def saturates(self) -> bool:
        return False

    @property
    def first_chip(self) -> int:
        return self.fragments[0].first_chip or 0

    def registers_of(self, position: int) -> Sequence[Value]:
        counts = [len(fragment.registers) for fragment in self.fragments]
        return self.operands[sum(counts[:position]) :][: counts[position]]

    def verify(self) -> None:
        a, b, c, d = self.fragments
        family = FAMILIES.get(a.type)
        matches = family and family is FAMILIES.get(b.type) and {c.type, d.type} <= set(family.accumulators)
        if not matches or a.first_chip is None:
            message = f"is no supported product: {a.shape} of {a.type} by {b.type} into {d.type}"
            raise self.error(message, code="unsupported", hint="docs/tensor-cores.md lists them")
        self.expect(self.operand_types, (*a.registers, *b.registers, *c.registers), "takes")
        self.expect(self.result_types, [d.packed], "gives")


class _Wmma(WarpOp):
    m = Attr(_SIZE)
    n = Attr(_SIZE)
    k = Attr(_SIZE)

    @property
    def shape(self) -> Shape:
        return Shape(self.m, self.n, self.k)


class WmmaAccess(_Wmma):
    """The rows of the matrix, or with the layout `col` its columns, are `stride` elements apart."""

    layout = Attr(LAYOUT)
    element = Attr(PTX_TYPE, key="eltype")
    address: Operand
    stride: Operand

    @property
    def fragment(self) -> Fragment:
        return Fragment(self.shape, "c", self.element, is_wmma=True)

    @property
    def first_chip(self) -> int:
        return self.fragment.first_chip or 0

    @property
    def intrinsic(self) -> str:
        action = f"load.{self.fragment.role}" if self.results else "store.d"
        space = self.address.type_as(PointerType).space
        return f"llvm.nvvm.wmma.{self.shape}.{action}.{self.layout}.stride.{self.element}.p{space}"

    def verify(self) -> None:
        if self.fragment.first_chip is None:
            raise self.error(f"has no fragment '{self.fragment.role}' of {self.element} in the shape {self.shape}")


class WmmaLoadOp(WmmaAccess, name="nvvm.wmma.load"):
    """Loads each lane's fragment of a matrix."""

    address = Operand(pointer_in(0, 1, 3), Effect.READ)
    stride = Operand(I32)
    role = Attr(Enum("nvvm.mma_frag", ("a", "b", "c")), key="frag")
    result = Result()
    format = "$address , $stride attr-dict : functional-type($address,$result)"

    @property
    def fragment(self) -> Fragment:
        return super().fragment._replace(role=self.role)

    def verify(self) -> None:
        super().verify()
        self.expect(self.result_types, [self.fragment.packed], "gives")


class WmmaStoreOp(WmmaAccess, name="nvvm.wmma.store"):
    """Stores each lane's fragment of an accumulator."""

    address = Operand(pointer_in(0, 1, 3), Effect.WRITE)
    registers = Operands()
    stride = Operand(I32)
    format = "$address , $stride , $registers attr-dict : type($address) , type($registers)"

    def verify(self) -> None:
        super().verify()
        self.expect(types_of(self.registers), self.fragment.registers, "stores")


class WmmaMmaOp(_Wmma, Product, name="nvvm.wmma.mma"):
    """Multiplies and accumulates the fragments that nvvm.wmma.load gives."""

    registers = Operands()
    layout_a = Attr(LAYOUT, key="layoutA")
    layout_b = Attr(LAYOUT, key="layoutB")
    multiplicand = Attr(PTX_TYPE, key="eltypeA")
    accumulator = Attr(PTX_TYPE, key="eltypeB")
    result = Result()
    format = "$registers attr-dict : functional-type($registers,$result)"

    @property
    def fragments(self) -> tuple[Fragment, Fragment, Fragment, Fragment]:
        """C may be of f16 where D is of f32."""
        a = Fragment(self.shape, "a", self.multiplicand, is_wmma=True)
        d = a._replace(role="c", type=self.accumulator)
        halves = d._replace(type="f16")
        is_extended = a.type == "f16" and a.first_chip and self.operand_types[-1:] == halves.registers[-1:]
        return a, a._replace(role="b"), halves if is_extended else d, d

    @property
    def intrinsic(self) -> str:
        a, _, c, d = self.fragments
        types = f"{d.type}.{c.type}" if a.type == "f16" else a.type
        return f"llvm.nvvm.wmma.{self.shape}.mma.{self.layout_a}.{self.layout_b}.{types}"


class ShapeAttr(Attribute):
    """`#nvvm.shape<m = 16, n = 8, k = 16>`, or another such list of sizes."""

    mnemonic: str
    sizes: tuple[int, ...]

    def spell(self) -> str:
        return f"#{self.mnemonic}<{', '.join(f'{key} = {size}' for key, size in zip('mnk', self.sizes, strict=False))}>"


def _shape_kind(mnemonic: str, keys: str) -> Instance[ShapeAttr]:
    def parse(parser: AttributeParser) -> Attribute:
        def entry() -> tuple[str, int]:
            key = parser.one_of(tuple(keys))
            parser.expect("=")
            return key, parser.integer()

        at, entries = parser.pos, parser.delimited("<", entry)
        if sorted(key for key, _ in entries) != sorted(keys):
            raise parser.error(f"a #{mnemonic} gives each of {', '.join(keys)} once", at)
        return ShapeAttr(mnemonic, tuple(dict(entries)[key] for key in keys))

    ATTRIBUTE_PARSERS[mnemonic] = parse
    return Instance(ShapeAttr, f"a #{mnemonic}", lambda attr: attr.mnemonic == mnemonic)


class MmaSyncOp(Product, name="nvvm.mma.sync"):
    """Multiplies and accumulates fragments that are laid out as the PTX manual says."""

    a = Operands()
    b = Operands()
    c = Operands()
    shape = Attr(_shape_kind("nvvm.shape", "mnk"))
    layout_a = Attr(LAYOUT, key="layoutA")
    layout_b = Attr(LAYOUT, key="layoutB")
    type_a = OptionalAttr(PTX_TYPE, key="multiplicandAPtxType")
    type_b = OptionalAttr(PTX_TYPE, key="multiplicandBPtxType")
    overflow = OptionalAttr(Enum("nvvm.mma_int_overflow", ("satfinite", "wrapped")), key="intOverflowBehavior")
    result = Result()

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        groups = []
        for name in "ABC":
            parser.expect(name)
            groups.append(parser.delimited("[", parser.operand))
        attrs = parser.attr_dict()
        parser.expect(":")
        at, types = parser.pos, parser.delimited("(", parser.type)
        if len(types) != len(groups) or not all(groups):
            raise parser.error("expected registers of A, of B and of C, and one type for each of the three", at)
        parser.expect("->")
        a, b, c = (parser.resolve_all(group, type, loc) for group, type in zip(groups, types, strict=True))
        return cls.build(loc, attrs, a=a, b=b, c=c, result=parser.type())

    def print(self, printer: Printer) -> str:
        groups = (self.a, self.b, self.c)
        text = "".join(f" {name}[{printer.names(group)}]" for name, group in zip("ABC", groups, strict=True))
        types = spell_types([group[0].type for group in groups])
        return f"{text}{printer.attr_dict(self)} : ({types}) -> {self.result.type}"

    @property
    def fragments(self) -> tuple[Fragment, Fragment, Fragment, Fragment]:
        shape = Shape(*self.shape.sizes)
        a, b, c = (_IMPLIED.get(group[0].type, "s32") if group else "s32" for group in (self.a, self.b, self.c))
        accumulator = Fragment(shape, "c", c)
        return Fragment(shape, "a", self.type_a or a), Fragment(shape, "b", self.type_b or b), accumulator, accumulator

    @property
    def saturates(self) -> bool:
        return self.overflow == "satfinite" and self.fragments[2].type == "s32"

    @property
    def intrinsic(self) -> str:
        a, b, c, _ = (fragment.type for fragment in self.fragments)
        types = f"{c}.{c}" if a == "f16" else a if a == b else f"{a}.{b}"
        return f"llvm.nvvm.mma.{Shape(*self.shape.sizes)}.row.col{'.satfinite' * self.saturates}.{types}"

    def verify(self) -> None:
        super().verify()
        self.expect(types_of(self.a), self.fragments[0].registers, "takes, for A,")
        self.expect(types_of(self.b), self.fragments[1].registers, "takes, for B,")
        if (self.layout_a, self.layout_b) != ("row", "col"):
            raise self.error("needs the layout 'row' for A, and 'col' for B")


class LdMatrixOp(WarpOp, name="nvvm.ldmatrix"):
    """Loads `num` tiles of 8 by 8 elements of 16 bits. Lane `8 * t + r` gives the address of row `r` of tile `t`."""

    ROW_BYTES: ClassVar[int] = 16
    TILE: ClassVar[ShapeAttr] = ShapeAttr("nvvm.ld_st_matrix_shape", (8, 8))

    address = Operand(pointer_in(3), Effect.READ)
    num = Attr(TILE_COUNT)
    layout = Attr(LAYOUT)
    shape = OptionalAttr(_shape_kind(TILE.mnemonic, "mn"))
    element = OptionalAttr(Enum("nvvm.ld_st_matrix_elt_type", ("b16",)), key="eltType")
    result = Result()
    format = "$address attr-dict : functional-type($address,$result)"

    @property
    def first_chip(self) -> int:
        return 75

    @property
    def intrinsic(self) -> str:
        return f"llvm.nvvm.ldmatrix.sync.aligned.m8n8.x{self.num}{'.trans' * (self.layout == 'col')}.b16.p3"

    def verify(self) -> None:
        if self.shape not in (None, self.TILE):
            raise self.error("can load only tiles of 8 by 8", code="unsupported")
        self.expect(self.result_types, [as_result((I32,) * self.num)], "gives")
