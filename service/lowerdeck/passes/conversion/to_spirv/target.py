"""What a spirv.target_env allows, and the SPIR-V type that carries each scalar and vector there."""

from __future__ import annotations

from lowerdeck.dialects import spirv
from lowerdeck.dialects.spirv.base import stated_environment
from lowerdeck.dialects.spirv.capabilities import with_implied
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import F16, F32, F64, I1, I32, I64, INDEX, IntegerType, VectorType, bit_width, scalar_of
from lowerdeck.rewrite.conversion import UnconvertibleType

CAPABILITY_OF_FLOAT: dict[Type, str] = {F16: "Float16", F64: "Float64"}

# For a module that names no target. spirv-update-vce then records what it really needs.
_ANY_SHADER = spirv.VceAttr(
    "v1.6",
    (
        *("Shader", "Int8", "Int16", "Int64", "Int64Atomics", "Float16", "Float64"),
        *(f"GroupNonUniform{kind}" for kind in ("Arithmetic", "Ballot", "Clustered", "Shuffle", "ShuffleRelative")),
        *("StorageBuffer8BitAccess", "StorageBuffer16BitAccess"),
    ),
    ("SPV_KHR_storage_buffer_storage_class", "SPV_KHR_8bit_storage", "SPV_KHR_16bit_storage"),
)
# Any one of these allows the group operations Reduce, InclusiveScan and ExclusiveScan.
GROUP_OPERATIONS = ("GroupNonUniformArithmetic", "GroupNonUniformBallot", "Kernel")
# The capability for 8- or 16-bit elements in each storage class that the host can see.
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


def how_to_add(capability: str) -> str:
    return f"add {capability} to the capabilities of the spirv.target_env"


class Target:
    def __init__(self, op: Operation, index_width: int = 32) -> None:
        environment = stated_environment(op)
        self.is_stated = environment is not None
        self.vce = _ANY_SHADER if environment is None else environment.vce
        self.capabilities = with_implied(self.vce.capabilities)
        self.is_kernel = next((c for c in self.capabilities if c in ("Shader", "Kernel")), None) == "Kernel"
        self.subgroup_size = (spirv.ResourceLimitsAttr() if environment is None else environment.limits).subgroup_size
        self.index = IntegerType(index_width)

    @property
    def id_type(self) -> Type:
        """The integer type of the built-in ids and sizes of invocations and workgroups."""
        return self.carrier(INDEX) if self.is_kernel else I32

    def has(self, capability: str) -> bool:
        return capability in self.capabilities

    def width(self, type: Type) -> int:
        return self.index.width if scalar_of(type) is INDEX else bit_width(type)

    def is_native(self, type: VectorType) -> bool:
        """Whether SPIR-V has vectors of this shape. Any other is scalarized."""
        if type.scalable:
            raise UnconvertibleType(type, "is scalable, which no SPIR-V vector is", "give it a fixed size")
        return type.rank == 1 and (2 <= type.size <= 4 or (type.size in (8, 16) and self.has("Vector16")))

    def carrier(self, type: Type) -> Type:
        """The SPIR-V type of a scalar or a native vector. An integer of an unsupported width is sign-extended."""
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
