"""The converter that the SPIR-V patterns build with, and the LLVM type of each SPIR-V type."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple, TypeVar

from lowerdeck.dialects import llvm, spirv
from lowerdeck.ir.attributes import SymbolRefAttr
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.symbols import SymbolTable
from lowerdeck.ir.types import I8, I32, VectorType, bit_width, scalar_of, with_scalar
from lowerdeck.passes.base import Context
from lowerdeck.passes.conversion.from_spirv.layout import Layout
from lowerdeck.passes.conversion.to_llvm.converter import Converter, LoweringOptions
from lowerdeck.passes.conversion.to_llvm.elementwise import LLVMEmitter
from lowerdeck.passes.conversion.to_llvm.libm import LIBM
from lowerdeck.passes.conversion.to_llvm.type_converter import TypeConverter
from lowerdeck.passes.transforms.expand.formulas import Term
from lowerdeck.rewrite.walk import Patterns
from lowerdeck.syntax.kinds import I32_ARRAY
from lowerdeck.syntax.registry import OPS

FormulaT = TypeVar("FormulaT", bound=Callable[..., Value])


class SpirvTypeConverter(TypeConverter):
    """`spaces` has the address space of each storage class that is not in the default one."""

    def __init__(self, spaces: Mapping[str, int]) -> None:
        super().__init__(64)
        self.spaces = spaces

    def convert(self, type: Type) -> Type:
        converted = self._converted.get(type)
        if converted is None:
            converted = self._converted[type] = self._convert_spirv(type) or super().convert(type)
        return converted

    def _convert_spirv(self, type: Type) -> Type | None:
        if isinstance(type, spirv.PointerType):
            return llvm.PointerType(self.spaces.get(type.storage_class, 0))
        if isinstance(type, spirv.ArrayType | spirv.MatrixType):
            return llvm.ArrayType(type.size, self.convert(type.element))
        if isinstance(type, spirv.RuntimeArrayType):
            return llvm.ArrayType(0, self.convert(type.element))
        if isinstance(type, spirv.StructType):
            return llvm.StructType(tuple(map(self.convert, type.members)), packed=not type.offsets)
        return None

    def storage(self, layout: Layout) -> Type:
        """The LLVM type to allocate for a layout."""
        return self.convert(layout.type) if layout.is_plain else llvm.ArrayType(layout.size, I8)


class Place(NamedTuple):
    """What a pointer points to. With a `lane`, that is one lane of the vector of booleans at the address."""

    address: Value
    layout: Layout
    lane: Value | None = None


class SpirvConverter(Converter):
    types: SpirvTypeConverter

    def __init__(self, root: Operation, context: Context, spaces: Mapping[str, int]) -> None:
        super().__init__(root, context, LoweringOptions())
        self.types = SpirvTypeConverter(spaces)
        self.emitter = LLVMEmitter(self)
        self.op = root  # the one being lowered
        self.places: dict[Value, Place] = {}  # for pointers whose type does not determine the layout
        self.copies: dict[Value, Value] = {}  # the address of each large value that is only ever stored
        self.constant_names: dict[tuple[SymbolTable, Attribute, Type], str] = {}
        self.symbol_of: dict[tuple[Operation, str], Operation] = {}  # the unconverted symbol behind each reference

    def result_type(self) -> Type:
        return self.types.convert(self.op.results[0].type)

    def address_of(self, name: str, type: Type = llvm.PTR) -> Value:
        return self.value(llvm.AddressOfOp, (), type, {"global_name": SymbolRefAttr(name)})

    def arith(self, definition: type[Operation], first: Value, *others: Term) -> Value:
        """An llvm op on values of one type. A number stands for a constant."""
        return self.value(definition, (first, *[self.emitter.beside(first, other) for other in others]), first.type)

    def test(self, predicate: str, lhs: Value, rhs: Term) -> Value:
        return self.emitter.compare(predicate, lhs, rhs)

    def select(self, condition: Value, if_true: Value, if_false: Term) -> Value:
        return self.emitter.select(condition, if_true, if_false)

    def cast(self, definition: type[Operation], value: Value, scalar: Type) -> Value:
        return self.value(definition, (value,), with_scalar(value.type, scalar))

    def resize(self, value: Value, like: Type, *, is_signed: bool) -> Value:
        """Extend or truncate an integer to the element width of `like`."""
        if bit_width(value.type) == bit_width(like):
            return value
        return self.emitter.resize(value, scalar_of(like), is_signed=is_signed)

    def function(self, name: str, *operands: Value) -> Value:
        """A float function by its name in C: an intrinsic if LLVM has one, or else a call."""
        if name in llvm.INTRINSICS:
            return self.like(llvm.INTRINSICS[name], *operands)
        return LIBM.call(self.op, self.emitter, name, *operands)

    def component(self, vector: Value, index: int | Value) -> Value:
        position = self.constant(index, I32) if isinstance(index, int) else index
        return self.value(llvm.ExtractElementOp, (vector, position), scalar_of(vector.type))

    def lanes(self, value: Value) -> list[Value]:
        """A vector's elements, or just the scalar."""
        return (
            [self.component(value, i) for i in range(value.type.size)]
            if isinstance(value.type, VectorType)
            else [value]
        )

    def with_lane(self, vector: Value, lane: Value, index: int | Value) -> Value:
        position = self.constant(index, I32) if isinstance(index, int) else index
        return self.value(llvm.InsertElementOp, (vector, lane, position), vector.type)

    def composite(self, type: Type, members: Sequence[Value]) -> Value:
        """A vector, array or struct of a converted type."""
        if not isinstance(type, VectorType):
            return self.pack(type, {(index,): member for index, member in enumerate(members)})
        vector = self.poison(type)
        for index, member in enumerate(members):
            vector = self.with_lane(vector, member, index)
        return vector

    def shuffle(self, first: Value, second: Value, mask: Sequence[int]) -> Value:
        type = VectorType((len(mask),), scalar_of(first.type))
        return self.value(llvm.ShuffleVectorOp, (first, second), type, {"mask": I32_ARRAY.wrap(mask)})

    def splat(self, scalar: Value, like: Type) -> Value:
        """Broadcast a scalar to the shape of `like`, which may be a scalar type."""
        if not isinstance(like, VectorType):
            return scalar
        vector = self.with_lane(self.poison(with_scalar(like, scalar.type)), scalar, 0)
        return self.shuffle(vector, vector, [0] * like.size)

    def total(self, definition: type[Operation], terms: Sequence[Value]) -> Value:
        return reduce(lambda lhs, rhs: self.like(definition, lhs, rhs), terms)

    def dot(self, lhs: Value, rhs: Value) -> Value:
        return self.total(llvm.FAddOp, self.lanes(self.like(llvm.FMulOp, lhs, rhs)))


class Table(Patterns[SpirvConverter]):
    def formula(self, *names: str) -> Callable[[FormulaT], FormulaT]:
        """Register `compute(cv, *converted_operands)` for ops, each by its name after `spirv.`."""

        def register(compute: FormulaT) -> FormulaT:
            self.on(*named(*names))(lambda op, cv: compute(cv, *cv.get_all(op.operands)))
            return compute

        return register


def named(*names: str) -> list[type[Operation]]:
    return [OPS[f"spirv.{name}"] for name in names]


def unsupported(op: Operation, what: str, hint: str) -> Exception:
    return op.error(f"{what}, which is not supported", code="unsupported", hint=hint)
