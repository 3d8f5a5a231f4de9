"""How SPIR-V's versions, capabilities and extensions imply and need one another."""

from __future__ import annotations

from collections.abc import Iterable, Mapping


def _by_member(table: Mapping[str, str]) -> dict[str, tuple[str, ...]]:
    """For each word of the table's values, the keys that list it."""
    found: dict[str, tuple[str, ...]] = {}
    for key, members in table.items():
        for member in members.split():
            found[member] = (*found.get(member, ()), key)
    return found


# Each row is a capability, and those whose declaration implicitly declares it.
IMPLIES = _by_member(
    {
        "Addresses": "GenericPointer",
        "BFloat16TypeKHR": "BFloat16CooperativeMatrixKHR BFloat16DotProductKHR",
        "CooperativeMatrixKHR": "BFloat16CooperativeMatrixKHR",
        "DeviceEnqueue": "SubgroupDispatch",
        "Geometry": "GeometryPointSize GeometryShaderPassthroughNV GeometryStreams MultiViewport",
        "GroupNonUniform": (
            "GroupNonUniformArithmetic GroupNonUniformBallot GroupNonUniformClustered GroupNonUniformQuad"
            " GroupNonUniformRotateKHR GroupNonUniformShuffle GroupNonUniformShuffleRelative GroupNonUniformVote"
        ),
        "ImageBasic": "ImageMipmap ImageReadWrite",
        "ImageBuffer": "StorageTexelBufferArrayDynamicIndexing StorageTexelBufferArrayNonUniformIndexing",
        "InputAttachment": "InputAttachmentArrayDynamicIndexing InputAttachmentArrayNonUniformIndexing",
        "Int64": "Int64Atomics",
        "Int8": "DotProductInput4x8Bit TensorsARM",
        "Kernel": (
            "DeviceEnqueue FPFastMathModeINTEL Float16Buffer ImageBasic LiteralSampler NamedBarrier Pipes Vector16"
        ),
        "Matrix": "Shader",
        "MultiView": "PerViewAttributesNV",
        "MultiViewport": "ShaderViewportIndexLayerEXT",
        "Pipes": "PipeStorage",
        "RayQueryKHR": "RayTraversalPrimitiveCullingKHR",
        "RayTracingKHR": "RayTraversalPrimitiveCullingKHR",
        "SampleRateShading": "SampleMaskOverrideCoverageNV",
        "Sampled1D": "Image1D",
        "SampledBuffer": "ImageBuffer UniformTexelBufferArrayDynamicIndexing UniformTexelBufferArrayNonUniformIndexing",
        "SampledCubeArray": "ImageCubeArray",
        "SampledRect": "ImageRect",
        "Shader": (
            "AtomicStorage ClipDistance CullDistance DemoteToHelperInvocation DerivativeControl DrawParameters"
            " Float16ImageAMD FragmentDensityEXT FragmentFullyCoveredEXT FragmentMaskAMD"
            " FragmentShaderPixelInterlockEXT FragmentShaderSampleInterlockEXT FragmentShaderShadingRateInterlockEXT"
            " FragmentShadingRateKHR Geometry ImageGatherBiasLodAMD ImageGatherExtended ImageMSArray ImageQuery"
            " ImageReadWriteLodAMD InputAttachment Int64ImageEXT IntegerFunctions2INTEL InterpolationFunction"
            " MeshShadingEXT MinLod MultiView PhysicalStorageBufferAddresses RayQueryKHR RayQueryProvisionalKHR"
            " RayTracingKHR RayTracingMotionBlurNV RayTracingNV RayTracingProvisionalKHR RuntimeDescriptorArray"
            " SampleRateShading SampledCubeArray SampledImageArrayDynamicIndexing SampledRect ShaderClockKHR"
            " ShaderNonUniform ShaderSMBuiltinsNV SparseResidency StencilExportEXT StorageBufferArrayDynamicIndexing"
            " StorageImageArrayDynamicIndexing StorageImageExtendedFormats StorageImageMultisample"
            " StorageImageReadWithoutFormat StorageImageWriteWithoutFormat StorageTensorArrayDynamicIndexingEXT"
            " Tessellation TransformFeedback UniformBufferArrayDynamicIndexing VariablePointersStorageBuffer"
            " WorkgroupMemoryExplicitLayout16BitAccessKHR WorkgroupMemoryExplicitLayoutKHR"
        ),
        "ShaderNonUniform": (
            "InputAttachmentArrayNonUniformIndexing SampledImageArrayNonUniformIndexing"
            " StorageBufferArrayNonUniformIndexing StorageImageArrayNonUniformIndexing"
            " StorageTensorArrayNonUniformIndexingEXT StorageTexelBufferArrayNonUniformIndexing"
            " UniformBufferArrayNonUniformIndexing UniformTexelBufferArrayNonUniformIndexing"
        ),
        "ShaderViewportIndexLayerEXT": "ShaderViewportMaskNV",
        "ShaderViewportMaskNV": "ShaderStereoViewNV",
        "StorageBuffer16BitAccess": "StorageUniform16",
        "StorageBuffer8BitAccess": "UniformAndStorageBuffer8BitAccess",
        "TensorsARM": "GraphARM StorageTensorArrayDynamicIndexingEXT StorageTensorArrayNonUniformIndexingEXT",
        "Tessellation": "TessellationPointSize",
        "VariablePointersStorageBuffer": "VariablePointers",
        "VectorAnyINTEL": "VectorComputeINTEL",
        "WorkgroupMemoryExplicitLayoutKHR": "WorkgroupMemoryExplicitLayout8BitAccessKHR",
    }
)
# The extensions and versions that bring the capabilities which our ops and types can need. Any one is enough.
BROUGHT_BY = _by_member(
    {
        "SPV_KHR_8bit_storage": "StorageBuffer8BitAccess UniformAndStorageBuffer8BitAccess StoragePushConstant8",
        "SPV_KHR_16bit_storage": "StorageBuffer16BitAccess StorageUniform16 StoragePushConstant16",
        "SPV_KHR_bfloat16": "BFloat16TypeKHR",
        "SPV_KHR_bit_instructions": "BitInstructions",
        "SPV_KHR_expect_assume": "ExpectAssumeKHR",
        "SPV_KHR_float_controls": (
            "DenormPreserve DenormFlushToZero SignedZeroInfNanPreserve RoundingModeRTE RoundingModeRTZ"
        ),
        "SPV_KHR_integer_dot_product": "DotProduct",
        "SPV_KHR_physical_storage_buffer": "PhysicalStorageBufferAddresses",
        "SPV_KHR_shader_ballot": "SubgroupBallotKHR",
        "SPV_KHR_subgroup_rotate": "GroupNonUniformRotateKHR",
        "SPV_KHR_uniform_group_instructions": "GroupUniformArithmeticKHR",
        "SPV_KHR_variable_pointers": "VariablePointersStorageBuffer",
        "SPV_KHR_vulkan_memory_model": "VulkanMemoryModel",
        "SPV_EXT_physical_storage_buffer": "PhysicalStorageBufferAddresses",
        "SPV_EXT_replicated_composites": "ReplicatedCompositesEXT",
        "SPV_EXT_shader_atomic_float_add": "AtomicFloat32AddEXT AtomicFloat64AddEXT",
        "SPV_EXT_shader_atomic_float16_add": "AtomicFloat16AddEXT",
        "SPV_NV_shader_subgroup_partitioned": "GroupNonUniformPartitionedNV",
        "v1.1": "SubgroupDispatch",
        "v1.3": "GroupNonUniform",
    }
)
# Either of these gives the StorageBuffer storage class.
STORAGE_BUFFER_EXTENSIONS = ("SPV_KHR_storage_buffer_storage_class", "SPV_KHR_variable_pointers")

_INCORPORATED = {
    "v1.3": (
        "SPV_KHR_16bit_storage SPV_KHR_device_group SPV_KHR_multiview SPV_KHR_shader_draw_parameters"
        " SPV_KHR_storage_buffer_storage_class SPV_KHR_variable_pointers"
    ),
    "v1.4": (
        "SPV_GOOGLE_decorate_string SPV_GOOGLE_hlsl_functionality1 SPV_KHR_float_controls"
        " SPV_KHR_no_integer_wrap_decoration"
    ),
    "v1.5": (
        "SPV_EXT_descriptor_indexing SPV_EXT_physical_storage_buffer SPV_EXT_shader_viewport_index_layer"
        " SPV_KHR_8bit_storage SPV_KHR_physical_storage_buffer SPV_KHR_vulkan_memory_model"
    ),
    "v1.6": (
        "SPV_EXT_demote_to_helper_invocation SPV_KHR_integer_dot_product SPV_KHR_non_semantic_info"
        " SPV_KHR_terminate_invocation"
    ),
}
CORE_SINCE = {extension: version for extension, (version,) in _by_member(_INCORPORATED).items()}


def with_implied(capabilities: Iterable[str]) -> list[str]:
    """The transitive closure, with the given capabilities first."""
    found = list(dict.fromkeys(capabilities))
    for capability in found:
        found += [implied for implied in IMPLIES.get(capability, ()) if implied not in found]
    return found
