"""The nvgpu dialect: NVIDIA's tensor cores and asynchronous copies, on vectors and memrefs."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import gpu
from lowerdeck.dialects.memref.rules import verify_indices
from lowerdeck.dialects.nvvm.copies import COPY_SIZES, GROUP_COUNT
from lowerdeck.dialects.nvvm.fragments import ELEMENTS, FAMILIES, Fragment, Shape
from lowerdeck.dialects.nvvm.matrices import TILE_COUNT
from lowerdeck.ir.attributes import IntegerAttr
from lowerdeck.ir.constraints import ANY_VECTOR, RANKED_MEMREF
from lowerdeck.ir.fields import Attr, Operand, Operands, OptionalAttr, OptionalOperand, Result
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Effect, Operation, Value
from lowerdeck.ir.types import F32, I64, INDEX, FloatType, IntegerType, MemRefType, VectorType, scalar_of
from lowerdeck.syntax.kinds import BOOLEAN, FLAG, INDEX_ATTR, ArrayOf, Integer
from lowerdeck.syntax.registry import TYPE_PARSERS, UNSUPPORTED

_SHARED_SPACE = 3
_PTX_NAMES: dict[Type, str] = {type: name for name, type in ELEMENTS.items() if name[0] not in "ut"}


class TokenType(Type):
    def spell(self) -> str:
        return "!nvgpu.device.async.token"


TOKEN = TokenType()
TYPE_PARSERS["nvgpu.device.async.token"] = lambda parser: TOKEN


def is_shared(type: MemRefType) -> bool:
    return type.space is gpu.WORKGROUP or (isinstance(type.space, IntegerAttr) and type.space.value == _SHARED_SPACE)


def fragment_of(shape: Shape, role: str, element: Type) -> Fragment:
    """Integers are signed, and a multiplicand of f32 is read as TF32."""
    return Fragment(shape, role, "tf32" if element is F32 and role != "c" else _PTX_NAMES.get(element, element.text))


def vector_of(fragment: Fragment) -> VectorType:
    """The type of a lane's share: a row for each run of adjacent elements."""
    return VectorType((fragment.share // fragment.run, fragment.run), fragment.element)


def _element_bits(op: Operation, memref: Value, indices: Sequence[Value], *, shared: bool) -> int:
    """Checks an access to adjacent elements."""
    type = memref.type_as(MemRefType)
    verify_indices(op, memref, indices)
    if is_shared(type) != shared:
        raise op.error(f"needs a memref in {'workgroup' if shared else 'global'} memory, not {type}")
    if type.strided is None or type.strided.strides[-1:] not in ((), (1,)):
        raise op.error(f"needs a memref whose last stride is 1, not {type}")
    scalar = scalar_of(type.element)
    if not isinstance(scalar, IntegerType | FloatType):
        raise op.error(f"needs a memref of integers or floats, not {type}")
    bits = scalar.width * (type.element.size if isinstance(type.element, VectorType) else 1)
    if bits < 8 or bits.bit_count() != 1:
        raise op.error(f"cannot access elements of {bits} bits, which are padded in a memref", code="unsupported")
    return bits


class MmaSyncOp(gpu.DeviceOp, name="nvgpu.mma.sync"):
    """Gives `a * b + c` on the tensor cores. Each vector is this lane's fragment, as the PTX manual lays it out."""

    a = Operand(ANY_VECTOR)
    b = Operand(ANY_VECTOR)
    c = Operand(ANY_VECTOR)
    shape = Attr(ArrayOf(Integer(I64)), key="mmaShape")
    tf32 = Attr(FLAG, default=False, key="tf32Enabled")
    result = Result(ANY_VECTOR)
    format = "( $a , $b , $c ) attr-dict : ( type($a) , type($b) , type($c) ) -> type($result)"

    @property
    def fragments(self) -> list[Fragment]:
        pairs = zip("abc", self.operand_types, strict=True)
        return [fragment_of(Shape(*self.shape), role, scalar_of(type)) for role, type in pairs]

    def verify(self) -> None:
        if len(self.shape) != len(Shape._fields):
            raise self.error("needs an mmaShape of three sizes: m, n and k")
        a, b, c = self.fragments
        if a.first_chip is None or a.type != b.type or c.type not in FAMILIES[a.type].accumulators:
            message = f"is no supported product: {a.shape} of {a.type} by {b.type} into {c.type}"
            raise self.error(message, code="unsupported", hint="docs/tensor-cores.md lists them")
        if self.tf32 != (a.type == "tf32"):
            raise self.error("needs tf32Enabled to multiply f32, and only then")
        for fragment, value in zip((a, b, c, c), (*self.operands, self.result), strict=True):
            if value.type is not vector_of(fragment):
                raise self.error(f"needs {vector_of(fragment)} for matrix {fragment.role.upper()}, not {value.type}")


class LdMatrixOp(gpu.DeviceOp, name="nvgpu.ldmatrix"):
    """Loads tiles of 8 rows of 16 bytes as fragments. Lane `8 * t + r` gives the indices of row `r` of tile `t`."""

    memref = Operand(RANKED_MEMREF, Effect.READ)
    indices = Operands(INDEX)
    transpose = Attr(BOOLEAN)
    tiles = Attr(TILE_COUNT, key="numTiles")
    result = Result(ANY_VECTOR)
    format = "$memref [ $indices ] attr-dict : type($memref) -> type($result)"

    def verify(self) -> None:
        bits = _element_bits(self, self.memref, self.indices, shared=True)
        element = self.memref.type_as(MemRefType).element
        if bits > 32 or isinstance(element, VectorType) or (self.transpose and bits != 16):
            raise self.error("loads scalars of at most 32 bits, and transposes only those of 16")
        if self.result.type is not (due := VectorType((self.tiles, 32 // bits), element)):
            raise self.error(f"gives {due}, not {self.result.type}")


class DeviceAsyncCopyOp(gpu.DeviceOp, name="nvgpu.device_async_copy"):
    """Starts a copy from global to workgroup memory. With `read`, the elements past that many are zeros."""

    target = Operand(RANKED_MEMREF, Effect.WRITE)
    target_indices = Operands(INDEX)
    source = Operand(RANKED_MEMREF, Effect.READ)
    source_indices = Operands(INDEX)
    read = OptionalOperand(INDEX)
    elements = Attr(INDEX_ATTR, key="dstElements")
    bypass_l1 = Attr(FLAG, default=False, key="bypassL1")
    token = Result(TOKEN)
    format = (
        "$source [ $source_indices ] , $target [ $target_indices ] , $elements (? , $read ?) attr-dict"
        " : type($source) to type($target)"
    )

    @property
    def element_bytes(self) -> int:
        return _element_bits(self, self.target, self.target_indices, shared=True) // 8

    def verify(self) -> None:
        _element_bits(self, self.source, self.source_indices, shared=False)
        if self.source.type_as(MemRefType).element is not self.target.type_as(MemRefType).element:
            raise self.error("needs a source and a target of the same element type")
        size = self.elements * self.element_bytes
        if size not in COPY_SIZES or (self.bypass_l1 and size != max(COPY_SIZES)):
            raise self.error(f"copies {size} bytes, and must copy {'16' if self.bypass_l1 else '4, 8 or 16'}")


class DeviceAsyncCreateGroupOp(gpu.DeviceOp, name="nvgpu.device_async_create_group"):
    """Makes a group of the copies that this thread has started since the last group."""

    copies = Operands(TOKEN)
    token = Result(TOKEN)
    format = "$copies attr-dict"


class DeviceAsyncWaitOp(gpu.DeviceOp, name="nvgpu.device_async_wait"):
    """Waits for this thread's groups of copies, except for the last `numGroups`."""

    group = Operand(TOKEN)
    pending = OptionalAttr(GROUP_COUNT, key="numGroups")
    format = "$group attr-dict"


UNSUPPORTED["nvgpu"] = "only mma.sync, ldmatrix and the device_async ops are offered"
