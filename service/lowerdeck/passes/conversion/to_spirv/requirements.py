"""spirv-update-vce: the least version, capabilities and extensions that a module needs."""

from __future__ import annotations

from collections.abc import Iterator

from lowerdeck.dialects import spirv
from lowerdeck.dialects.spirv import groups
from lowerdeck.dialects.spirv.arithmetic import IntegerDot
from lowerdeck.dialects.spirv.attributes import VERSIONS
from lowerdeck.dialects.spirv.capabilities import BROUGHT_BY, CORE_SINCE, STORAGE_BUFFER_EXTENSIONS, with_implied
from lowerdeck.dialects.spirv.memory import Atomic, AtomicFAddOp
from lowerdeck.dialects.spirv.types import SCALAR, CompositeType
from lowerdeck.ir.attributes import ArrayAttr, SymbolRefAttr
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import BF16, I64, FloatType, VectorType, bit_width
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.conversion.to_spirv.abi import interface_of
from lowerdeck.passes.conversion.to_spirv.target import (
    CAPABILITY_OF_FLOAT,
    GROUP_OPERATIONS,
    NARROW_STORAGE,
    Target,
    how_to_add,
)

Need = str | tuple[str, ...]  # a capability, an extension or a version, or several of which any one is enough


def _each(names: str, need: Need) -> dict[str, Need]:
    return dict.fromkeys(names.split(), need)


# By the name of an op, a storage class, a model or a mode.
_NEEDS: dict[str, Need] = {
    **_each("Simple GLSL450 GLCompute Vertex Fragment Uniform Output Private PushConstant StorageBuffer", "Shader"),
    **_each("OpenCL Kernel LocalSizeHint VecTypeHint ContractionOff spirv.Ordered spirv.Unordered", "Kernel"),
    **_each("spirv.IsFinite spirv.AtomicCompareExchangeWeak", "Kernel"),
    **_each("Physical32 Physical64 spirv.InBoundsPtrAccessChain", "Addresses"),
    **_each("PhysicalStorageBuffer PhysicalStorageBuffer64", "PhysicalStorageBufferAddresses"),
    **_each("spirv.BitFieldInsert spirv.BitFieldSExtract spirv.BitFieldUExtract", ("Shader", "BitInstructions")),
    "spirv.BitReverse": ("Shader", "BitInstructions"),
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
_SUBGROUP_IDS = ("GroupNonUniform", "Kernel")
_BUILT_IN_NEEDS: dict[str, Need] = {
    **_each("SubgroupId NumSubgroups", _SUBGROUP_IDS),
    **_each("SubgroupSize SubgroupLocalInvocationId", (*_SUBGROUP_IDS, "SubgroupBallotKHR")),
    **{
        f"Subgroup{kind}Mask": ("GroupNonUniformBallot", "SubgroupBallotKHR") for kind in ("Eq", "Ge", "Gt", "Le", "Lt")
    },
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
        vce = spirv.VceAttr(survey.version, tuple(with_implied(survey.capabilities)), tuple(survey.extensions))
        root.set_attr("vce_triple", vce)
        for op in root.body.entry.ops:
            if isinstance(op, spirv.EntryPointOp) and (function := table.get(op.fn)) is not None:
                names = dict.fromkeys((*op.interface, *interface_of(function, table, vce.version)))
                op.set_attr("interface", ArrayAttr(tuple(map(SymbolRefAttr, names))))


def _lacking(op: Operation, need: str) -> CompileError:
    if need in VERSIONS:
        what, hint = f"SPIR-V {need}", "raise the spirv.target_env's version"
    elif need.startswith("SPV_"):
        what, hint = f"the SPIR-V extension {need}", f"add {need} to the extensions of the spirv.target_env"
    else:
        what, hint = f"the SPIR-V capability {need}", how_to_add(need)
    return op.error(f"needs {what}", code="unsupported", hint=hint)


def _of_group_op(op: spirv.GroupOp) -> Iterator[Need]:
    operation = op.group_operation if isinstance(op, groups.Reduction | groups.BitCountOp) else None
    if operation is None or not isinstance(op, groups.NonUniformReduction):
        yield op.capability
    if operation == "ClusteredReduce":
        yield "GroupNonUniformClustered"
    elif operation is not None and operation.startswith("Partitioned"):
        yield from ("GroupNonUniformPartitionedNV", "v1.3")
    elif operation is not None:
        yield op.capability if isinstance(op, groups.NonUniformReduction) else GROUP_OPERATIONS
    if isinstance(op, groups.BroadcastOp) and not op.has_constant_id:
        yield groups.DYNAMIC_BROADCAST_SINCE


class _Survey:
    def __init__(self, module: spirv.ModuleOp) -> None:
        self._target = Target(module)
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

    def _add(self, op: Operation, need: Need) -> None:
        """Record the first alternative that the target lists, or else a version in which one is core."""
        options = (need,) if isinstance(need, str) else need
        if any(option in self.capabilities or option in self.extensions for option in options):
            return
        candidates = (*options, *(CORE_SINCE[option] for option in options if option in CORE_SINCE))
        chosen = next(filter(self._is_offered, candidates), None)
        if chosen is None:
            raise _lacking(op, options[0])
        if chosen in VERSIONS:
            self.version = max(self.version, chosen)
        elif chosen.startswith("SPV_"):
            self.extensions.append(chosen)
        else:
            self.capabilities.append(chosen)
            for capability in with_implied([chosen]):
                if capability in BROUGHT_BY:
                    self._add(op, BROUGHT_BY[capability])

    def _is_offered(self, option: str) -> bool:
        target = self._target
        if not target.is_stated:
            return True
        return (
            option <= target.vce.version
            if option in VERSIONS
            else option in target.vce.extensions or target.has(option)
        )

    def _of_op(self, op: Operation) -> Iterator[Need]:
        keys = ("addressing_model", "memory_model", "execution_model", "execution_mode")
        names = (op.name, *(getattr(op, key) for key in keys if key in op.signature.attrs))
        yield from (_NEEDS[name] for name in names if name in _NEEDS)
        if "linkage_attributes" in op.attrs:
            yield "Linkage"
        if op.name.startswith("spirv.CL."):
            yield "Kernel"
        elif isinstance(op, IntegerDot):
            yield "DotProductInputAll" if isinstance(op.operands[0].type, VectorType) else "DotProductInput4x8BitPacked"
        elif op.name == "spirv.PtrAccessChain" and not self._is_physical:
            yield "VariablePointersStorageBuffer"
        elif isinstance(op, AtomicFAddOp):
            yield f"AtomicFloat{bit_width(op.results[0].type)}AddEXT"
        elif isinstance(op, Atomic) and op.result.type is I64:
            yield "Int64Atomics"
        elif isinstance(op, spirv.SelectOp):
            if isinstance(op.result.type, CompositeType) and not isinstance(op.condition.type, VectorType):
                yield "v1.4"
        elif isinstance(op, spirv.GlobalVariableOp) and op.built_in in _BUILT_IN_NEEDS:
            yield _BUILT_IN_NEEDS[op.built_in]
        elif isinstance(op, spirv.GroupOp):
            yield from _of_group_op(op)

    def _of_type(self, type: Type, is_carried: bool) -> Iterator[Need]:
        pending: list[tuple[Type, str]] = [(type, "")]
        seen = set(pending)
        for part, storage in pending:
            members: tuple[Type, ...] = ()
            if isinstance(part, spirv.PointerType):
                members, storage = (part.pointee,), part.storage_class
                yield from [_NEEDS[storage]] if storage in _NEEDS else ()
                yield from [STORAGE_BUFFER_EXTENSIONS] if storage == "StorageBuffer" else ()
            elif isinstance(part, CompositeType):
                members = part.members if isinstance(part, spirv.StructType) else (part.element,)
                yield from ["Matrix"] if isinstance(part, spirv.MatrixType) else ()
                yield from ["Vector16"] if isinstance(part, VectorType) and part.size > 4 else ()
            elif SCALAR.accepts(part):
                yield from self._of_scalar(part, storage, is_carried)
            fresh = [entry for member in dict.fromkeys(members) if (entry := (member, storage)) not in seen]
            seen.update(fresh)
            pending += fresh

    def _of_scalar(self, type: Type, storage: str, is_carried: bool) -> Iterator[Need]:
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
