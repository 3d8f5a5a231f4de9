"""What a spirv.target_env allows, and the SPIR-V type that carries each scalar and vector there."""

from __future__ import annotations

from lowerdeck.dialects import spirv
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import F16, F32, F64, I1, I32, I64, INDEX, IntegerType, VectorType, bit_width, scalar_of
from lowerdeck.rewrite.conversion import UnconvertibleType

CAPABILITY_OF_FLOAT: dict[Type, str] = {F16: "Float16", F64: "Float64"}

# For a module that names no target. spirv-update-vce then records what it really needs.
_ANY_SHADER = spirv.VceAttr(
    "v1.6",
    (
        *("Shader", "Int8", "Int16", "Int64", "Int64Atomics", "Float16", "Float64", "GroupNonUniform"),
        *("StorageBuffer8BitAccess", "StorageBuffer16BitAccess"),
    ),
    ("SPV_KHR_storage_buffer_storage_class", "SPV_KHR_8bit_storage", "SPV_KHR_16bit_storage"),
)
_IMPLIES = {
    "Shader": "Matrix",
    "Int64Atomics": "Int64",
    "GenericPointer": "Addresses",
    "VariablePointers": "VariablePointersStorageBuffer",
    "UniformAndStorageBuffer8BitAccess": "StorageBuffer8BitAccess",
    "StorageUniform16": "StorageBuffer16BitAccess",
    "DotProductInput4x8Bit": "Int8",
    **dict.fromkeys(("Vector16", "Float16Buffer", "ImageBasic"), "Kernel"),
    **dict.fromkeys(
        ("Geometry", "Tessellation", "VariablePointersStorageBuffer", "PhysicalStorageBufferAddresses"), "Shader"
    ),
    **{
        f"GroupNonUniform{kind}": "GroupNonUniform"
        for kind in ("Vote", "Arithmetic", "Ballot", "Shuffle", "ShuffleRelative", "Clustered", "Quad")
    },
}
# What lets a buffer that the host fills hold elements of 8 or 16 bits.
NARROW_STORAGE = {
    ("StorageBuffer", 8): "StorageBuffer8BitAccess",
    ("StorageBuffer", 16): "StorageBuffer16BitAccess",
    ("PhysicalStorageBuffer", 8): "StorageBuffer8BitAccess",
    ("PhysicalStorageBuffer", 16): "StorageBuffer16BitAccess",
    ("Uniform", 8): "UniformAndStorageBuffer8BitAccess",
    ("Uniform", 16): "StorageUniform16",
    ("PushConstant", 8): "StoragePushConstant8",
    ("PushConstant", 16): "StoragePushConstant16",
}


def with_implied(capabilities: tuple[str, ...]) -> list[str]:
    found = list(dict.fromkeys(capabilities))
    for capability in found:
        if (implied := _IMPLIES.get(capability)) and implied not in found:
            found.append(implied)
    return found


def stated_environment(op: Operation) -> spirv.TargetEnvAttr | None:
    """The nearest, on the op or around it."""
    for holder in (op, *op.ancestors()):
        if (written := holder.attrs.get(spirv.TARGET_ENV_KEY)) is not None:
            if not isinstance(written, spirv.TargetEnvAttr):
                raise holder.error(f"attribute '{spirv.TARGET_ENV_KEY}' must be a #spirv.target_env")
            return written
    return None


def how_to_add(capability: str) -> str:
    return f"add {capability} to the capabilities of the spirv.target_env"


class Target:
    def __init__(self, op: Operation, index_width: int = 32) -> None:
        environment = stated_environment(op)
        self.is_stated = environment is not None
        self.vce = _ANY_SHADER if environment is None else environment.vce
        self.capabilities = with_implied(self.vce.capabilities)
        self.is_kernel = next((c for c in self.capabilities if c in ("Shader", "Kernel")), None) == "Kernel"
        self.index = IntegerType(index_width)

    def has(self, capability: str) -> bool:
        return capability in self.capabilities

    def width(self, type: Type) -> int:
        return self.index.width if scalar_of(type) is INDEX else bit_width(type)

    def is_native(self, type: VectorType) -> bool:
        """Whether SPIR-V has vectors of this shape. Any other is taken apart into its lanes."""
        if type.scalable:
            raise UnconvertibleType(type, "is scalable, which no SPIR-V vector is", "give it a fixed size")
        return type.rank == 1 and (2 <= type.size <= 4 or (type.size in (8, 16) and self.has("Vector16")))

    def carrier(self, type: Type) -> Type:
        """Of a scalar or a native vector. An integer whose width the target lacks is sign-extended into a wider one."""
        if isinstance(type, VectorType):
            return VectorType(type.shape, self.carrier(type.element))
        if type is I1 or type is F32 or isinstance(type, spirv.types.SpirvType):
            return type
        if type in CAPABILITY_OF_FLOAT:
            return self._requiring(CAPABILITY_OF_FLOAT[type], type, type)
        if (type is INDEX or isinstance(type, IntegerType)) and 0 < (width := self.width(type)) <= I64.width:
            if width > I32.width:
                return self._requiring("Int64", type, I64)
            return IntegerType(width) if width in (8, 16) and self.has(f"Int{width}") else I32
        raise UnconvertibleType(type, "has no SPIR-V counterpart", "use f16, f32, f64 or integers of up to 64 bits")

    def _requiring(self, capability: str, type: Type, carrier: Type) -> Type:
        if not self.has(capability):
            raise UnconvertibleType(type, f"needs the SPIR-V capability {capability}", how_to_add(capability))
        return carrier
