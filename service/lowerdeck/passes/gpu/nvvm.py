"""Device code for NVIDIA GPUs."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lowerdeck.dialects import gpu, llvm, nvgpu, nvvm
from lowerdeck.dialects.function_like import FunctionLike
from lowerdeck.dialects.gpu.matrices import MatrixAccess
from lowerdeck.ir.attributes import UNIT
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.operation import Operation, Value, types_of
from lowerdeck.ir.types import F32, F64, I32, I64
from lowerdeck.passes.base import Context
from lowerdeck.passes.conversion.to_llvm.conversion import ConversionPass
from lowerdeck.passes.conversion.to_llvm.converter import Converter, LoweringOptions
from lowerdeck.passes.conversion.to_llvm.libm import Library
from lowerdeck.passes.conversion.to_llvm.type_converter import TypeConverter
from lowerdeck.passes.gpu import kernels, wmma
from lowerdeck.passes.gpu.conversion import DeviceConversion, DevicePatterns, device_patterns
from lowerdeck.passes.gpu.device import DeviceConverter, Route
from lowerdeck.passes.gpu.nvgpu import PATTERNS as NVGPU_PATTERNS

_REGISTERS: dict[type[Operation], str] = {
    gpu.ThreadIdOp: "tid",
    gpu.BlockIdOp: "ctaid",
    gpu.BlockDimOp: "ntid",
    gpu.GridDimOp: "nctaid",
}
_MAX_THREADS = 1024
_MATRIX_ALIGNMENT = 32
_NEED_ALIGNMENT = (MatrixAccess, nvgpu.LdMatrixOp, nvgpu.DeviceAsyncCopyOp, nvvm.WarpOp, nvvm.CpAsyncOp)
_OF_CLUSTERS: dict[type[Operation], str] = {
    gpu.ClusterIdOp: "clusterid",
    gpu.ClusterDimOp: "nclusterid",
    gpu.ClusterBlockIdOp: "cluster.ctaid",
    gpu.ClusterDimBlocksOp: "cluster.nctaid",
}
OWN_PATTERNS: DevicePatterns = {**wmma.PATTERNS, **NVGPU_PATTERNS, **dict.fromkeys(_OF_CLUSTERS, kernels.axis_query)}
"""For the ops that only NVIDIA's GPUs have."""


class _Types(TypeConverter):
    def _convert(self, type: Type) -> Type:  # type: ignore[override]
        if isinstance(type, gpu.MMAMatrixType):
            return wmma.fragment_of(type).packed
        return I32 if type is nvgpu.TOKEN else super()._convert(type)


class NVVMConverter(DeviceConverter):
    kind = "nvvm"
    lane_mask = I32
    private_space = 0

    def __init__(self, root: Operation, context: Context, options: LoweringOptions) -> None:
        super().__init__(root, context, options)
        self.types = _Types(options.index_width, options.private_space)
        self._has_tensor_cores = any(isinstance(op, _NEED_ALIGNMENT) for op in root.walk())

    def shared_global(self, stem: str, type: Type, alignment: int | None, linkage: str = "internal") -> str:
        """Tensor cores and asynchronous copies need aligned memory, which a program cannot always ask for."""
        aligned = max(alignment or 1, _MATRIX_ALIGNMENT) if self._has_tensor_cores else alignment
        return super().shared_global(stem, type, aligned, linkage)

    def query(self, definition: type[Operation], axis: str) -> Value:
        return self.value(nvvm.REGISTERS[f"{(_REGISTERS | _OF_CLUSTERS)[definition]}.{axis}"], (), I32)

    def lane(self) -> Value:
        return self.value(nvvm.REGISTERS["laneid"], (), I32)

    def warp_size(self) -> Value:
        return self.word(nvvm.WARP_SIZE)

    def active_lanes(self) -> Value:
        return self.target_intrinsic("llvm.nvvm.activemask", I32)

    def dynamic_shared_bytes(self) -> Value:
        return self.target_intrinsic("llvm.nvvm.read.ptx.sreg.dynamic_smem_size", I32)

    def exchange(self, word: Value, route: Route) -> Value:
        kind = "bfly" if route.mode == "xor" else route.mode
        clamp = self.word(0 if kind == "up" else nvvm.WARP_SIZE - 1)
        fields = {"mask": route.members, "value": word, "offset": route.offset, "mask_and_clamp": clamp}
        return self.build(nvvm.ShflOp, kind=kind, result=I32, **fields).result

    def barrier(self) -> None:
        self.build(nvvm.Barrier0Op)

    def print(self, op: gpu.PrintfOp, arguments: Sequence[Value]) -> None:
        record = llvm.StructType(types_of(arguments))
        buffer = self.stack_slot(record) if arguments else self.value(llvm.ZeroOp, (), llvm.PTR)
        for position, argument in enumerate(arguments):
            self.store(argument, self.gep(buffer, record, 0, position))
        self.call("vprintf", [self.string("printf_format", op.text), buffer], I32)

    def fail(self, op: Operation, message: str) -> None:
        function = op.enclosing(FunctionLike)
        texts = (message, "input.mlir", "" if function is None else function.sym_name)
        text, file, name = (self.string("assert_text", text) for text in texts)
        self.call("__assertfail", [text, file, self.word(op.loc.position.line), name, self.constant(1, I64)])

    def kernel_attrs(self, kernel: gpu.FuncOp) -> dict[str, Attribute]:
        # Given the block size, ptxas limits register use so that such a block can launch.
        size = kernel.known_block_size
        is_possible = size is not None and 0 < math.prod(size.values) <= _MAX_THREADS
        return {nvvm.KERNEL: UNIT, nvvm.MAX_THREADS: size} if size and is_possible else {nvvm.KERNEL: UNIT}


class ConvertGPUToNVVM(DeviceConversion, name="convert-gpu-to-nvvm"):
    """Lowers a gpu.module, with all that is in its functions, to the llvm and nvvm dialects."""

    converter = NVVMConverter
    table = device_patterns(Library({F32: "__nv_{}f", F64: "__nv_{}"}), OWN_PATTERNS)
    ignored_options = ("allow-pattern-rollback", "has-redux")


class _AnywhereConverter(Converter):
    def enters(self, op: Operation) -> bool:
        return True


class ConvertNVGPUToNVVM(ConversionPass, name="convert-nvgpu-to-nvvm"):
    """Lowers the nvgpu ops alone. convert-gpu-to-nvvm lowers them too."""

    patterns = NVGPU_PATTERNS

    def run(self, root: Operation, context: Context) -> None:
        if any(type(op) in self.patterns for op in root.walk()):
            converter = _AnywhereConverter(root, context, self.options(self.index_width(root)))
            converter.types = _Types(converter.index_type.width)
            converter.apply(self.patterns)
