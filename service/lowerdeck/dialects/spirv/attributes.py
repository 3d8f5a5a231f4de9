"""The spirv dialect's enumerations, and the attributes that describe a target and a shader's interface."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from lowerdeck.ir.attributes import ArrayAttr, IntegerAttr, quote
from lowerdeck.ir.diagnostics import did_you_mean
from lowerdeck.ir.interning import Attribute
from lowerdeck.syntax.attribute_parser import AttributeParser
from lowerdeck.syntax.cursor import Cursor
from lowerdeck.syntax.kinds import Enum, EnumAttr, Flags, Instance, Kind
from lowerdeck.syntax.printer import Printer
from lowerdeck.syntax.registry import ATTRIBUTE_PARSERS

TARGET_ENV_KEY = "spirv.target_env"
ENTRY_POINT_ABI_KEY = "spirv.entry_point_abi"
INTERFACE_VAR_ABI_KEY = "spirv.interface_var_abi"


class Mask(Flags):
    """A set of cases, written with bars between them; `None` is the empty set."""

    def unwrap(self, attr: EnumAttr) -> frozenset[str]:
        return frozenset(attr.cases[0].split("|")) - {"None"}

    def wrap(self, value: frozenset[str]) -> EnumAttr:
        return EnumAttr(self.mnemonic, ("|".join(case for case in self.cases if case in value) or "None",))

    def parse_cases(self, parser: AttributeParser) -> EnumAttr:
        words = {parser.one_of(("None", *self.cases))}
        while parser.accept("|"):
            words.add(parser.one_of(self.cases))
        return self.wrap(frozenset(words))

    def parse_quoted(self, parser: AttributeParser) -> EnumAttr:
        at = parser.pos
        words = frozenset(word.strip() for word in parser.string().split("|"))
        for word in sorted(words - {"None", *self.cases}):
            message = f"expected None or some of {', '.join(self.cases)}, found '{word[:40]}'"
            raise parser.error(message, at, hint=did_you_mean(word, self.cases))
        return self.wrap(words)


class Bare(Kind[str]):
    """An enumeration whose custom form has no angle brackets."""

    def __init__(self, enum: Enum) -> None:
        self.enum, self.description = enum, enum.description

    def accepts(self, attr: Attribute) -> bool:
        return self.enum.accepts(attr)

    def unwrap(self, attr: EnumAttr) -> str:
        return self.enum.unwrap(attr)

    def wrap(self, value: str) -> EnumAttr:
        return self.enum.wrap(value)

    def parse(self, parser: AttributeParser) -> Attribute:
        return self.enum.parse_cases(parser)

    def print(self, printer: Printer, attr: EnumAttr) -> str:
        return attr.cases[0]


def _enum(mnemonic: str, cases: str) -> Enum:
    return Enum(f"spirv.{mnemonic}", cases.split())


def _mask(mnemonic: str, cases: str) -> Mask:
    return Mask(f"spirv.{mnemonic}", cases.split())


STORAGE_CLASS = _enum(
    "storage_class",
    "UniformConstant Input Uniform Output Workgroup CrossWorkgroup Private Function Generic PushConstant AtomicCounter"
    " Image StorageBuffer PhysicalStorageBuffer CodeSectionINTEL DeviceOnlyINTEL HostOnlyINTEL",
)
ADDRESSING_MODEL = _enum("addressing_model", "Logical Physical32 Physical64 PhysicalStorageBuffer64")
MEMORY_MODEL = _enum("memory_model", "Simple GLSL450 OpenCL Vulkan")
EXECUTION_MODEL = _enum(
    "execution_model", "GLCompute Kernel Vertex TessellationControl TessellationEvaluation Geometry Fragment"
)
EXECUTION_MODE = _enum(
    "execution_mode",
    "LocalSize LocalSizeHint LocalSizeId LocalSizeHintId VecTypeHint ContractionOff Initializer Finalizer SubgroupSize"
    " SubgroupsPerWorkgroup SubgroupsPerWorkgroupId SubgroupUniformControlFlowKHR DenormPreserve DenormFlushToZero"
    " SignedZeroInfNanPreserve RoundingModeRTE RoundingModeRTZ Invocations SpacingEqual SpacingFractionalEven"
    " SpacingFractionalOdd VertexOrderCw VertexOrderCcw PixelCenterInteger OriginUpperLeft OriginLowerLeft"
    " EarlyFragmentTests PointMode Xfb DepthReplacing DepthGreater DepthLess DepthUnchanged InputPoints InputLines"
    " InputLinesAdjacency Triangles InputTrianglesAdjacency Quads Isolines OutputVertices OutputPoints OutputLineStrip"
    " OutputTriangleStrip PostDepthCoverage",
)
SCOPE = _enum("scope", "CrossDevice Device Workgroup Subgroup Invocation QueueFamily ShaderCallKHR")
LINKAGE_TYPE = _enum("linkage_type", "Export Import LinkOnceODR")
ROUNDING_MODE = _enum("fp_rounding_mode", "RTE RTZ RTP RTN")
PACKED_FORMAT = _enum("packed_vector_format", "PackedVectorFormat4x8Bit")
GROUP_OPERATION = _enum(
    "group_operation",
    "Reduce InclusiveScan ExclusiveScan ClusteredReduce PartitionedReduceNV PartitionedInclusiveScanNV"
    " PartitionedExclusiveScanNV",
)
FUNCTION_CONTROL = _mask("function_control", "Inline DontInline Pure Const OptNoneINTEL")
SELECTION_CONTROL = _mask("selection_control", "Flatten DontFlatten")
LOOP_CONTROL = _mask(
    "loop_control",
    "Unroll DontUnroll DependencyInfinite DependencyLength MinIterations MaxIterations IterationMultiple PeelCount"
    " PartialCount",
)
MEMORY_ACCESS = _mask(
    "memory_access", "Volatile Aligned Nontemporal MakePointerAvailable MakePointerVisible NonPrivatePointer"
)
MEMORY_SEMANTICS = _mask(
    "memory_semantics",
    "Acquire Release AcquireRelease SequentiallyConsistent UniformMemory SubgroupMemory WorkgroupMemory"
    " CrossWorkgroupMemory AtomicCounterMemory ImageMemory OutputMemory MakeAvailable MakeVisible Volatile",
)
# No op has a field of these kinds. They are registered so that they parse as discardable attributes.
_enum("decoration", "Aliased Restrict AliasedPointer RestrictPointer RelaxedPrecision")
_mask("fastmath_mode", "NotNaN NotInf NSZ AllowRecip Fast AllowContractFastINTEL AllowReassocINTEL")

VERSIONS = tuple(f"v1.{minor}" for minor in range(7))
CLIENT_APIS = ("Metal", "OpenCL", "Vulkan", "WebGPU", "Unknown")
_VENDORS = ("AMD", "Apple", "ARM", "Broadcom", "Imagination", "Intel", "NVIDIA", "Qualcomm", "SwiftShader", "Unknown")
_DEVICE_TYPES = ("Other", "IntegratedGPU", "DiscreteGPU", "CPU", "Unknown")


def _spell_fields(mnemonic: str, fields: Mapping[str, object]) -> str:
    shown = (f"{key} = {list(value) if isinstance(value, tuple) else value}" for key, value in fields.items())
    return f"#spirv.{mnemonic}<{', '.join(shown)}>"


class VceAttr(Attribute):
    """A version such as "v1.3", with capabilities and extensions."""

    version: str
    capabilities: tuple[str, ...] = ()
    extensions: tuple[str, ...] = ()

    def spell(self) -> str:
        return f"#spirv.vce<{self.version}, [{', '.join(self.capabilities)}], [{', '.join(self.extensions)}]>"


class ResourceLimitsAttr(Attribute):
    max_compute_shared_memory_size: int = 16384
    max_compute_workgroup_invocations: int = 128
    max_compute_workgroup_size: tuple[int, ...] | None = None
    subgroup_size: int = 32
    min_subgroup_size: int | None = None
    max_subgroup_size: int | None = None

    def spell(self) -> str:
        values = {key: getattr(self, key) for key in _LIMITS}
        return _spell_fields("resource_limits", {k: v for k, v in values.items() if v != getattr(type(self), k)})


class TargetEnvAttr(Attribute):
    """`device` is `vendor:type:id` or the start of that, as written."""

    vce: VceAttr
    limits: ResourceLimitsAttr
    api: str | None = None
    device: str | None = None

    def spell(self) -> str:
        parts = (self.vce, self.api and f"api={self.api}", self.device, self.limits)
        return f"#spirv.target_env<{', '.join(str(part) for part in parts if part)}>"


class EntryPointAbiAttr(Attribute):
    workgroup_size: tuple[int, ...] | None = None
    subgroup_size: int | None = None
    target_width: int | None = None

    def spell(self) -> str:
        values = {key: getattr(self, key) for key in _ENTRY_POINT}
        return _spell_fields("entry_point_abi", {key: value for key, value in values.items() if value is not None})


class InterfaceVarAbiAttr(Attribute):
    descriptor_set: int
    binding: int
    storage_class: str | None = None

    def spell(self) -> str:
        storage = "" if self.storage_class is None else f", {self.storage_class}"
        return f"#spirv.interface_var_abi<({self.descriptor_set}, {self.binding}){storage}>"


class LinkageAttr(Attribute):
    linkage_name: str
    linkage_type: str

    def spell(self) -> str:
        fields = {"linkage_name": quote(self.linkage_name), "linkage_type": f"<{self.linkage_type}>"}
        return _spell_fields("linkage_attributes", fields)


VCE = Instance(VceAttr, "a #spirv.vce")
LINKAGE = Instance(LinkageAttr, "a #spirv.linkage_attributes")

_Readers = Mapping[str, Callable[[AttributeParser], object]]


def parse_word(parser: Cursor) -> int:
    """A count or an index that fits one SPIR-V word."""
    number = parser.unsigned_integer()
    if number >= 1 << 32:
        raise parser.error("this number does not fit in 32 bits", parser.pos - 1)
    return number


def _sizes(parser: AttributeParser) -> tuple[int, ...]:
    at, written = parser.pos, parser.attribute()
    if not isinstance(written, ArrayAttr) or not all(isinstance(item, IntegerAttr) for item in written.items):
        raise parser.error("expected a list of integers", at)
    return tuple(item.value for item in written.items if isinstance(item, IntegerAttr))


_LIMITS: _Readers = {
    "max_compute_shared_memory_size": parse_word,
    "max_compute_workgroup_invocations": parse_word,
    "max_compute_workgroup_size": _sizes,
    **dict.fromkeys(("subgroup_size", "min_subgroup_size", "max_subgroup_size"), parse_word),
}
_ENTRY_POINT: _Readers = {"workgroup_size": _sizes, "subgroup_size": parse_word, "target_width": parse_word}


def _fields(parser: AttributeParser, readers: _Readers) -> dict[str, Any]:
    """`<key = value, ...>`"""
    found: dict[str, Any] = {}

    def field() -> None:
        key = parser.one_of(readers)
        if key in found:
            raise parser.error(f"'{key}' is given twice", parser.pos - 1)
        parser.expect("=")
        found[key] = readers[key](parser)

    parser.delimited("<", field)
    return found


def _vce(parser: AttributeParser) -> Attribute:
    parser.expect("<")
    version = parser.one_of(VERSIONS)
    parser.expect(",")
    capabilities = parser.delimited("[", lambda: parser.keyword("a capability"))
    parser.expect(",")
    extensions = parser.delimited("[", lambda: parser.keyword("an extension"))
    parser.expect(">")
    return VceAttr(version, tuple(capabilities), tuple(extensions))


def _target_env(parser: AttributeParser) -> Attribute:
    parser.expect("<")
    at, vce = parser.pos, parser.attribute()
    if not isinstance(vce, VceAttr):
        raise parser.error("a target environment starts with a #spirv.vce", at)
    parser.expect(",")
    api = None
    if parser.accept("api"):
        parser.expect("=")
        api = parser.one_of(CLIENT_APIS)
        parser.expect(",")
    device = parser.accept_one_of(_VENDORS)
    if device is not None:
        if parser.accept(":"):
            device += f":{parser.one_of(_DEVICE_TYPES)}"
            if parser.accept(":"):
                device += f":{parse_word(parser)}"
        parser.expect(",")
    at, limits = parser.pos, parser.attribute()
    if not isinstance(limits, ResourceLimitsAttr):
        raise parser.error("a target environment ends with a #spirv.resource_limits", at)
    parser.expect(">")
    return TargetEnvAttr(vce, limits, api, device)


def _interface_var_abi(parser: AttributeParser) -> Attribute:
    parser.expect("<")
    descriptor_set, binding = parse_binding(parser)
    storage_class = parser.one_of(STORAGE_CLASS.cases) if parser.accept(",") else None
    parser.expect(">")
    return InterfaceVarAbiAttr(descriptor_set, binding, storage_class)


def parse_binding(parser: Cursor) -> tuple[int, int]:
    """`(set, binding)`"""
    parser.expect("(")
    descriptor_set = parse_word(parser)
    parser.expect(",", "and the binding")
    binding = parse_word(parser)
    parser.expect(")")
    return descriptor_set, binding


def _linkage_type(parser: AttributeParser) -> str:
    at, written = parser.pos, LINKAGE_TYPE.parse(parser)
    if not isinstance(written, EnumAttr) or not LINKAGE_TYPE.accepts(written):
        raise parser.error("expected a linkage type, such as <Import>", at)
    return written.cases[0]


def _linkage(parser: AttributeParser) -> Attribute:
    at, fields = parser.pos, _fields(parser, {"linkage_name": AttributeParser.string, "linkage_type": _linkage_type})
    if len(fields) != 2:
        raise parser.error("linkage attributes are a linkage_name and a linkage_type", at)
    return LinkageAttr(**fields)


ATTRIBUTE_PARSERS.update(
    {
        "spirv.vce": _vce,
        "spirv.target_env": _target_env,
        "spirv.resource_limits": lambda parser: ResourceLimitsAttr(**_fields(parser, _LIMITS)),
        "spirv.entry_point_abi": lambda parser: EntryPointAbiAttr(**_fields(parser, _ENTRY_POINT)),
        "spirv.interface_var_abi": _interface_var_abi,
        "spirv.linkage_attributes": _linkage,
    }
)
