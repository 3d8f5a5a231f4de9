"""The spirv dialect. An op that is a row of a table is found by name: `OPS["spirv.IAdd"]`."""

from lowerdeck.dialects.spirv.arithmetic import SelectOp
from lowerdeck.dialects.spirv.attributes import (
    ENTRY_POINT_ABI_KEY,
    INTERFACE_VAR_ABI_KEY,
    STORAGE_CLASS,
    TARGET_ENV_KEY,
    EntryPointAbiAttr,
    InterfaceVarAbiAttr,
    ResourceLimitsAttr,
    TargetEnvAttr,
    VceAttr,
)
from lowerdeck.dialects.spirv.casts import BitcastOp
from lowerdeck.dialects.spirv.composites import (
    CompositeConstructOp,
    CompositeExtractOp,
    CompositeInsertOp,
    VectorExtractDynamicOp,
    VectorInsertDynamicOp,
    VectorShuffleOp,
)
from lowerdeck.dialects.spirv.constants import ConstantOp, UndefOp
from lowerdeck.dialects.spirv.control import (
    BranchConditionalOp,
    BranchOp,
    FuncOp,
    FunctionCallOp,
    LoopOp,
    MergeOp,
    ReturnOp,
    ReturnValueOp,
    SelectionOp,
    SwitchOp,
)
from lowerdeck.dialects.spirv.extended import PrintfOp
from lowerdeck.dialects.spirv.groups import GroupOp
from lowerdeck.dialects.spirv.memory import AccessChainOp, ControlBarrierOp, LoadOp, StoreOp, VariableOp
from lowerdeck.dialects.spirv.structure import AddressOfOp, EntryPointOp, ExecutionModeOp, GlobalVariableOp, ModuleOp
from lowerdeck.dialects.spirv.types import ArrayType, MatrixType, PointerType, RuntimeArrayType, StructType
from lowerdeck.syntax.registry import UNSUPPORTED

__all__ = [
    "ENTRY_POINT_ABI_KEY",
    "INTERFACE_VAR_ABI_KEY",
    "STORAGE_CLASS",
    "TARGET_ENV_KEY",
    "AccessChainOp",
    "AddressOfOp",
    "ArrayType",
    "BitcastOp",
    "BranchConditionalOp",
    "BranchOp",
    "CompositeConstructOp",
    "CompositeExtractOp",
    "CompositeInsertOp",
    "ConstantOp",
    "ControlBarrierOp",
    "EntryPointAbiAttr",
    "EntryPointOp",
    "ExecutionModeOp",
    "FuncOp",
    "FunctionCallOp",
    "GlobalVariableOp",
    "GroupOp",
    "InterfaceVarAbiAttr",
    "LoadOp",
    "LoopOp",
    "MatrixType",
    "MergeOp",
    "ModuleOp",
    "PointerType",
    "PrintfOp",
    "ResourceLimitsAttr",
    "ReturnOp",
    "ReturnValueOp",
    "RuntimeArrayType",
    "SelectOp",
    "SelectionOp",
    "StoreOp",
    "StructType",
    "SwitchOp",
    "TargetEnvAttr",
    "UndefOp",
    "VariableOp",
    "VceAttr",
    "VectorExtractDynamicOp",
    "VectorInsertDynamicOp",
    "VectorShuffleOp",
]


def _refuse(advice: str, names: str) -> None:
    UNSUPPORTED.update({f"spirv.{name}": advice for name in names.split()})


_refuse(
    "keep the data in a storage buffer",
    "image sampled_image sampler Image ImageDrefGather ImageFetch ImageQuerySize ImageRead ImageWrite"
    " ImageSampleExplicitLod ImageSampleImplicitLod ImageSampleProjDrefImplicitLod",
)
_refuse(
    "write the product with loops over vectors or scalars",
    "coopmatrix coop_matrix_props_khr coop_matrix_props_nv KHR.CooperativeMatrixLength KHR.CooperativeMatrixLoad"
    " KHR.CooperativeMatrixMulAdd KHR.CooperativeMatrixStore",
)
_refuse("vendor extensions are left out: use core SPIR-V", "INTEL NV AMD ARM arm Tosa")
_refuse("write a compute shader", "Kill EmitVertex EndPrimitive EXT.EmitMeshTasks EXT.SetMeshOutputs")
_refuse("use spirv.GenericCastToPtr", "GenericCastToPtrExplicit")
