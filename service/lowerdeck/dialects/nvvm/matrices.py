"""Tensor cores, and the loads and stores that feed them. Every lane of the warp must run each op."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

from lowerdeck.dialects.llvm.types import PointerType
from lowerdeck.dialects.nvvm.fragments import ELEMENTS, FAMILIES, Fragment, Shape
from lowerdeck.dialects.target_intrinsics import TargetIntrinsic
from lowerdeck.ir.constraints import Constraint
from lowerdeck.ir.fields import Attr, Operand, Operands, Result
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Effect, Value, types_of
from lowerdeck.ir.types import I32, spell_types
from lowerdeck.syntax.kinds import Enum, Integer

PTX_TYPE = Enum("nvvm.mma_type", ELEMENTS)
LAYOUT = Enum("nvvm.mma_layout", ("row", "col"))
_SIZE = Integer(I32)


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
