"""Device code for NVIDIA GPUs."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lowerdeck.dialects import gpu, llvm, nvvm
from lowerdeck.dialects.function_like import FunctionLike
from lowerdeck.dialects.gpu.matrices import MatrixAccess
from lowerdeck.ir.attributes import UNIT
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.operation import Operation, Value, types_of
from lowerdeck.ir.types import F32, F64, I32, I64
from lowerdeck.passes.base import Context
from lowerdeck.passes.conversion.to_llvm.converter import LoweringOptions
from lowerdeck.passes.conversion.to_llvm.libm import Library
from lowerdeck.passes.gpu import wmma
from lowerdeck.passes.gpu.conversion import DeviceConversion, device_patterns
from lowerdeck.passes.gpu.device import DeviceConverter, Route

_REGISTERS: dict[type[Operation], str] = {
    gpu.ThreadIdOp: "tid",
    gpu.BlockIdOp: "ctaid",
    gpu.BlockDimOp: "ntid",
    gpu.GridDimOp: "nctaid",
}
_MAX_THREADS = 1024
_MATRIX_ALIGNMENT = 32


class NVVMConverter(DeviceConverter):
    kind = "nvvm"
    lane_mask = I32
    private_space = 0

    def __init__(self, root: Operation, context: Context, options: LoweringOptions) -> None:
        super().__init__(root, context, options)
        self.types = wmma.WithMatrices(options.index_width, options.private_space)
        self._has_tensor_cores = any(isinstance(op, MatrixAccess) for op in root.walk())

    def shared_global(self, stem: str, type: Type, alignment: int | None, linkage: str = "internal") -> str:
        """Tensor cores need aligned matrices, which a program cannot always ask for."""
        aligned = max(alignment or 1, _MATRIX_ALIGNMENT) if self._has_tensor_cores else alignment
        return super().shared_global(stem, type, aligned, linkage)

    def query(self, definition: type[Operation], axis: str) -> Value:
        return self.value(nvvm.REGISTERS[f"{_REGISTERS[definition]}.{axis}"], (), I32)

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
    table = device_patterns(Library({F32: "__nv_{}f", F64: "__nv_{}"}), wmma.PATTERNS)
    ignored_options = ("allow-pattern-rollback", "has-redux")
