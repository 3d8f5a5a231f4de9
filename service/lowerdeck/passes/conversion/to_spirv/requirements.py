"""spirv-update-vce: the least version, capabilities and extensions that a module needs."""

from __future__ import annotations

from collections.abc import Iterator

from lowerdeck.dialects import spirv
from lowerdeck.dialects.spirv.memory import Atomic
from lowerdeck.dialects.spirv.types import SCALAR, CompositeType
from lowerdeck.ir.attributes import ArrayAttr, SymbolRefAttr
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import BF16, I64, FloatType, VectorType, bit_width
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.conversion.to_spirv.abi import interface_of
from lowerdeck.passes.conversion.to_spirv.kernels import SUBGROUP_BUILT_INS
from lowerdeck.passes.conversion.to_spirv.target import (
    CAPABILITY_OF_FLOAT,
    NARROW_STORAGE,
    Target,
    how_to_add,
    with_implied,
)


def _each(names: str, need: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), need)


_BUFFERS = "SPV_KHR_storage_buffer_storage_class"
# A need is a capability, an extension or a version. Ops, storage classes, models and modes go by their names.
_NEEDS = {
    **_each("Simple GLSL450 GLCompute Vertex Fragment Uniform Output Private PushConstant StorageBuffer", "Shader"),
    **_each("OpenCL Kernel LocalSizeHint VecTypeHint ContractionOff spirv.Ordered spirv.Unordered", "Kernel"),
    **_each("spirv.IsFinite spirv.AtomicCompareExchangeWeak", "Kernel"),
    **_each("Physical32 Physical64 spirv.InBoundsPtrAccessChain", "Addresses"),
    **_each("PhysicalStorageBuffer PhysicalStorageBuffer64", "PhysicalStorageBufferAddresses"),
    **_each("spirv.BitFieldInsert spirv.BitFieldSExtract spirv.BitFieldUExtract spirv.BitReverse", "Shader"),
    **_each("spirv.SDot spirv.UDot spirv.SUDot spirv.SDotAccSat spirv.UDotAccSat spirv.SUDotAccSat", "DotProduct"),
    **_each("TessellationControl TessellationEvaluation", "Tessellation"),
    **_each("SubgroupSize SubgroupsPerWorkgroup", "SubgroupDispatch"),
    **{name: name for name in ("Geometry", "DenormPreserve", "DenormFlushToZero", "SignedZeroInfNanPreserve")},
    **{name: name for name in ("RoundingModeRTE", "RoundingModeRTZ")},
    "Generic": "GenericPointer",
    "Vulkan": "VulkanMemoryModel",
    "spirv.KHR.AssumeTrue": "ExpectAssumeKHR",
    "spirv.EXT.ConstantCompositeReplicate": "ReplicatedCompositesEXT",
    "spirv.EXT.SpecConstantCompositeReplicate": "ReplicatedCompositesEXT",
}
# What a capability needs in turn.
_BRINGS = {
    **_each("StorageBuffer8BitAccess UniformAndStorageBuffer8BitAccess StoragePushConstant8", "SPV_KHR_8bit_storage"),
    **_each("StorageBuffer16BitAccess StorageUniform16 StoragePushConstant16", "SPV_KHR_16bit_storage"),
    **_each("AtomicFloat32AddEXT AtomicFloat64AddEXT", "SPV_EXT_shader_atomic_float_add"),
    **_each("DenormPreserve DenormFlushToZero SignedZeroInfNanPreserve", "SPV_KHR_float_controls"),
    **_each("RoundingModeRTE RoundingModeRTZ", "SPV_KHR_float_controls"),
    "AtomicFloat16AddEXT": "SPV_EXT_shader_atomic_float16_add",
    "BFloat16TypeKHR": "SPV_KHR_bfloat16",
    "DotProduct": "SPV_KHR_integer_dot_product",
    "ExpectAssumeKHR": "SPV_KHR_expect_assume",
    "GroupNonUniform": "v1.3",
    "PhysicalStorageBufferAddresses": "SPV_KHR_physical_storage_buffer",
    "ReplicatedCompositesEXT": "SPV_EXT_replicated_composites",
    "SubgroupDispatch": "v1.1",
    "VariablePointersStorageBuffer": "SPV_KHR_variable_pointers",
    "VulkanMemoryModel": "SPV_KHR_vulkan_memory_model",
}
_CORE_SINCE = {
    **_each(f"{_BUFFERS} SPV_KHR_16bit_storage SPV_KHR_variable_pointers", "v1.3"),
    **_each("SPV_KHR_8bit_storage SPV_KHR_physical_storage_buffer SPV_KHR_vulkan_memory_model", "v1.5"),
    "SPV_KHR_float_controls": "v1.4",
    "SPV_KHR_integer_dot_product": "v1.6",
}
# A storage capability lets these carry a narrow scalar that the target cannot compute with.
_CARRIERS = ("spirv.Load", "spirv.Store", "spirv.SConvert", "spirv.UConvert", "spirv.FConvert")


class UpdateVce(Pass, name="spirv-update-vce"):
    """Records the version, capabilities and extensions that each spirv.module needs, if its target has them."""

    anchor = "spirv.module"

    def run(self, root: Operation, context: Context) -> None:
        assert isinstance(root, spirv.ModuleOp)
        survey, table = _Survey(root), context.symbols.of(root)
        for op in root.walk():
            survey.visit(op)
        vce = spirv.VceAttr(survey.version, tuple(with_implied(tuple(survey.capabilities))), tuple(survey.extensions))
        root.set_attr("vce_triple", vce)
        for op in root.body.entry.ops:
            if isinstance(op, spirv.EntryPointOp) and (function := table.get(op.fn)) is not None:
                names = dict.fromkeys((*op.interface, *interface_of(function, table, vce.version)))
                op.set_attr("interface", ArrayAttr(tuple(map(SymbolRefAttr, names))))


class _Survey:
    def __init__(self, module: spirv.ModuleOp) -> None:
        self._target, self._is_kernel = Target(module), module.memory_model == "OpenCL"
        self._is_physical = module.addressing_model != "Logical"
        self._seen: set[tuple[Type, bool]] = set()
        self.version = "v1.0"
        self.capabilities: list[str] = []
        self.extensions: list[str] = []

    def visit(self, op: Operation) -> None:
        for need in self._of_op(op):
            self._add(op, need)
        types = [*op.result_types, *(type for each in op.regions for block in each.blocks for type in block.arg_types)]
        types += [op.type] if isinstance(op, spirv.GlobalVariableOp) else []
        types += [*op.type.inputs, *op.type.results] if isinstance(op, spirv.FuncOp) else []
        types += [op.value_type] if isinstance(op, spirv.constants.SpecSymbol) else []
        for type in (*types, *op.operand_types):
            if (key := (type, op.name in _CARRIERS)) not in self._seen:
                self._seen.add(key)
                for need in self._of_type(*key):
                    self._add(op, need)

    def _add(self, op: Operation, need: str) -> None:
        target = self._target
        if need.startswith("v1."):
            if target.is_stated and need > target.vce.version:
                raise op.error(f"needs SPIR-V {need}", code="unsupported", hint="raise the spirv.target_env's version")
            self.version = max(self.version, need)
        elif need.startswith("SPV_"):
            if need in target.vce.extensions or not target.is_stated:
                self.extensions += [need] * (need not in self.extensions)
            elif need in _CORE_SINCE and _CORE_SINCE[need] <= target.vce.version:
                self._add(op, _CORE_SINCE[need])
            else:
                hint = f"add {need} to the extensions of the spirv.target_env"
                raise op.error(f"needs the SPIR-V extension {need}", code="unsupported", hint=hint)
        elif need not in self.capabilities:
            if target.is_stated and not target.has(need):
                raise op.error(f"needs the SPIR-V capability {need}", code="unsupported", hint=how_to_add(need))
            self.capabilities.append(need)
            if need in _BRINGS:
                self._add(op, _BRINGS[need])

    def _of_op(self, op: Operation) -> Iterator[str]:
        keys = ("addressing_model", "memory_model", "execution_model", "execution_mode")
        names = (op.name, *(getattr(op, key) for key in keys if key in op.signature.attrs))
        yield from (_NEEDS[name] for name in names if name in _NEEDS)
        if "linkage_attributes" in op.attrs:
            yield "Linkage"
        if op.name.startswith("spirv.CL."):
            yield "Kernel"
        elif _NEEDS.get(op.name) == "DotProduct":
            yield "DotProductInputAll" if isinstance(op.operands[0].type, VectorType) else "DotProductInput4x8BitPacked"
        elif op.name == "spirv.PtrAccessChain" and not self._is_physical:
            yield "VariablePointersStorageBuffer"
        elif op.name == "spirv.EXT.AtomicFAdd":
            yield f"AtomicFloat{bit_width(op.results[0].type)}AddEXT"
        elif isinstance(op, Atomic) and op.result.type is I64:
            yield "Int64Atomics"
        elif isinstance(op, spirv.SelectOp):
            if isinstance(op.result.type, CompositeType) and not isinstance(op.condition.type, VectorType):
                yield "v1.4"
        elif isinstance(op, spirv.GlobalVariableOp) and op.built_in in SUBGROUP_BUILT_INS.values():
            yield "Kernel" if self._is_kernel else "GroupNonUniform"

    def _of_type(self, type: Type, is_carried: bool) -> Iterator[str]:
        pending: list[tuple[Type, str]] = [(type, "")]
        seen = set(pending)
        for part, storage in pending:
            members: tuple[Type, ...] = ()
            if isinstance(part, spirv.PointerType):
                members, storage = (part.pointee,), part.storage_class
                yield from [_NEEDS[storage]] if storage in _NEEDS else ()
                yield from [_BUFFERS] if storage == "StorageBuffer" else ()
            elif isinstance(part, CompositeType):
                members = part.members if isinstance(part, spirv.StructType) else (part.element,)
                yield from ["Matrix"] if isinstance(part, spirv.MatrixType) else ()
                yield from ["Vector16"] if isinstance(part, VectorType) and part.size > 4 else ()
            elif SCALAR.accepts(part):
                yield from self._of_scalar(part, storage, is_carried)
            fresh = [entry for member in dict.fromkeys(members) if (entry := (member, storage)) not in seen]
            seen.update(fresh)
            pending += fresh

    def _of_scalar(self, type: Type, storage: str, is_carried: bool) -> Iterator[str]:
        width = bit_width(type)
        if type is BF16:
            yield "BFloat16TypeKHR"
        elif (storage, width) in NARROW_STORAGE:
            yield NARROW_STORAGE[storage, width]
        elif width not in (1, 32):
            capability = CAPABILITY_OF_FLOAT[type] if isinstance(type, FloatType) else f"Int{width}"
            may_be_stored = any(self._target.has(need) for (_, bits), need in NARROW_STORAGE.items() if bits == width)
            if self._target.has(capability) or not (is_carried and may_be_stored):
                yield capability
