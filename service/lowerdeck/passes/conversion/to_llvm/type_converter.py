"""The LLVM type of each MLIR type, by upstream's ABI."""

from __future__ import annotations

from collections.abc import Sequence
from functools import singledispatchmethod

from lowerdeck.codegen import abi
from lowerdeck.dialects import async_, gpu
from lowerdeck.dialects.llvm.types import (
    FLOAT_NAMES,
    MAX_ADDRESS_SPACE,
    MAX_INTEGER_WIDTH,
    PTR,
    VOID,
    ArrayType,
    FuncType,
    PointerType,
    StructType,
    TokenType,
    VoidType,
)
from lowerdeck.dialects.spirv.attributes import STORAGE_CLASS
from lowerdeck.ir.attributes import IntegerAttr
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.types import (
    AnyMemRefType,
    ComplexType,
    FloatType,
    FunctionType,
    IndexType,
    IntegerType,
    MemRefType,
    TensorType,
    UnrankedMemRefType,
    VectorType,
)
from lowerdeck.rewrite.conversion import TypeMap, UnconvertibleType

GLOBAL_SPACE, SHARED_SPACE = 1, 3  # on every GPU


class TypeConverter(TypeMap):
    """`private_space` is the address space of a thread's own memory."""

    def __init__(self, index_width: int, private_space: int = 0) -> None:
        super().__init__()
        self.index = IntegerType(index_width)
        self._named_spaces: dict[Attribute, int] = {
            gpu.GLOBAL: GLOBAL_SPACE,
            gpu.WORKGROUP: SHARED_SPACE,
            gpu.PRIVATE: private_space,
            **{STORAGE_CLASS.wrap(name): 0 for name in ("StorageBuffer", "CrossWorkgroup")},
        }

    def pointer(self, type: AnyMemRefType) -> PointerType:
        """The type of the pointers in a memref's descriptor."""
        if type.space is None:
            return PTR
        space = type.space.value if isinstance(type.space, IntegerAttr) else self._named_spaces.get(type.space)
        if space is None or not 0 <= space <= MAX_ADDRESS_SPACE:
            raise UnconvertibleType(type, "is in a memory space that is no LLVM address space", "use a small number")
        return PointerType(space)

    def descriptor(self, pointer: Type, rank: int) -> StructType:
        return StructType(abi.ranked_members(pointer, self.index, ArrayType, rank))

    def parameters(self, type: Type, *, bare: bool) -> Sequence[Type]:
        """What a function takes in place of one argument."""
        converted = self.convert(type)
        if isinstance(type, AnyMemRefType) and bare:
            return (self._bare_pointer(type),)
        if isinstance(type, MemRefType):
            return abi.ranked_scalars(self.pointer(type), self.index, type.rank)
        return abi.unranked_members(PTR, self.index) if isinstance(type, UnrankedMemRefType) else (converted,)

    def result(self, types: Sequence[Type], *, bare: bool) -> Type:
        """What a function returns: void, one value, or a struct of several."""
        converted = [self._bare_pointer(t) if bare and isinstance(t, AnyMemRefType) else self.convert(t) for t in types]
        return StructType(tuple(converted)) if len(converted) > 1 else converted[0] if converted else VOID

    def signature(self, type: FunctionType, *, bare: bool, variadic: bool = False) -> FuncType:
        inputs = tuple(parameter for input in type.inputs for parameter in self.parameters(input, bare=bare))
        return FuncType(self.result(type.results, bare=bare), inputs, variadic)

    def _bare_pointer(self, type: AnyMemRefType) -> PointerType:
        layout = type.strided if isinstance(type, MemRefType) and type.has_static_shape else None
        is_implied = isinstance(type, MemRefType) and type.layout is None
        if layout is None or (not is_implied and None in (*layout.strides, layout.offset)):
            hint = "give it a static shape, strides and offset, or drop the bare-pointer convention"
            raise UnconvertibleType(type, "cannot be passed as a bare pointer", hint)
        return self.pointer(type)

    @singledispatchmethod
    def _convert(self, type: Type) -> Type:
        raise UnconvertibleType(type, "has no counterpart in LLVM")

    @_convert.register
    def _(self, type: PointerType | VoidType | TokenType) -> Type:
        return type

    @_convert.register
    def _(self, type: IndexType) -> Type:
        return self.index

    @_convert.register
    def _(self, type: IntegerType) -> Type:
        if not 0 < type.width <= MAX_INTEGER_WIDTH:
            raise UnconvertibleType(
                type, f"has no counterpart in LLVM, whose integers have 1 to {MAX_INTEGER_WIDTH} bits"
            )
        return IntegerType(type.width)

    @_convert.register
    def _(self, type: FloatType) -> Type:
        # LLVM has no arithmetic on the small formats; they are stored and passed as their bits.
        return type if type.name in FLOAT_NAMES else IntegerType(type.width)

    @_convert.register
    def _(self, type: ComplexType) -> Type:
        return StructType((self.convert(type.element),) * 2)

    @_convert.register
    def _(self, type: FunctionType | gpu.TokenType | async_.Future) -> Type:
        return PTR

    @_convert.register
    def _(self, type: async_.CoroutineType) -> Type:
        return PTR if type.kind == "handle" else TokenType()

    @_convert.register
    def _(self, type: ArrayType) -> Type:
        return ArrayType(type.size, self.convert(type.element))

    @_convert.register
    def _(self, type: StructType) -> Type:
        return StructType(tuple(map(self.convert, type.fields)), type.packed, type.name, type.opaque)

    @_convert.register
    def _(self, type: VectorType) -> Type:
        if type.scalable:
            raise UnconvertibleType(type, "is scalable, which is not supported", "use a vector of fixed size")
        converted: Type = VectorType(type.shape[-1:] or (1,), self.convert(type.element))
        for size in reversed(type.shape[:-1]):
            converted = ArrayType(size, converted)
        return converted

    @_convert.register
    def _(self, type: MemRefType) -> Type:
        if type.strided is None:
            hint = "run normalize-memrefs first, which applies the map to the subscripts"
            raise UnconvertibleType(type, "has a layout that is not strided", hint)
        self.convert(type.element)
        return self.descriptor(self.pointer(type), type.rank)

    @_convert.register
    def _(self, type: UnrankedMemRefType) -> Type:
        self.convert(type.element)
        return StructType(abi.unranked_members(PTR, self.index))

    @_convert.register
    def _(self, type: TensorType) -> Type:
        raise UnconvertibleType(
            type,
            "has no counterpart in LLVM",
            "add one-shot-bufferize{bufferize-function-boundaries} ahead of this pass",
        )
