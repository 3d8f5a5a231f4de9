"""Device code for AMD GPUs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn

from lowerdeck.dialects import gpu, llvm, rocdl
from lowerdeck.ir.attributes import UNIT, StringAttr, string_bytes
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import F32, F64, I1, I8, I32, I64
from lowerdeck.passes.base import Context, option
from lowerdeck.passes.conversion.to_llvm.descriptors import resize
from lowerdeck.passes.conversion.to_llvm.libm import Library
from lowerdeck.passes.gpu import nvvm
from lowerdeck.passes.gpu.conversion import DeviceConversion, device_patterns
from lowerdeck.passes.gpu.device import DeviceConverter, Route

_REGISTERS: dict[type[Operation], str] = {
    gpu.ThreadIdOp: "workitem.id",
    gpu.BlockIdOp: "workgroup.id",
    gpu.BlockDimOp: "workgroup.dim",
    gpu.GridDimOp: "grid.dim",
}
_PRINTED_AT_ONCE = 7
_CONSTANT_SPACE = 4
_DYNAMIC_SIZE_OFFSET = 120  # of hidden_dynamic_lds_size, among the arguments that every kernel gets


class ROCDLConverter(DeviceConverter):
    kind = "rocdl"
    lane_mask = I64
    private_space = 5

    def query(self, definition: type[Operation], axis: str) -> Value:
        return self.value(rocdl.REGISTERS[f"{_REGISTERS[definition]}.{axis}"], (), I32)

    def lane(self) -> Value:
        every = self.word(-1)
        return self.like(rocdl.MbcntHiOp, every, self.like(rocdl.MbcntLoOp, every, self.word(0)))

    def warp_size(self) -> Value:
        return self.value(rocdl.REGISTERS["wavefrontsize"], (), I32)

    def active_lanes(self) -> Value:
        return self.value(rocdl.BallotOp, (self.constant(1, I1),), I64)

    def dynamic_shared_bytes(self) -> Value:
        arguments = self.target_intrinsic(rocdl.LaunchSize.stem, llvm.PointerType(_CONSTANT_SPACE))
        return self.load(self.gep(arguments, I8, _DYNAMIC_SIZE_OFFSET), I32)

    def exchange(self, word: Value, route: Route) -> Value:
        return self.like(rocdl.PermuteOp, self.like(llvm.ShlOp, route.source, self.word(2)), word)

    def barrier(self) -> None:
        self.build(rocdl.BarrierOp)

    def print(self, op: gpu.PrintfOp, arguments: Sequence[Value]) -> None:
        """Emit the same calls as HIP's printf."""
        zero, length = self.constant(0, I64), self.constant(len(string_bytes(op.text)) + 1, I64)
        (message,) = self.call("__ockl_printf_begin", [zero], I64)
        text = [self.string("printf_format", op.text), length, self.word(not arguments)]
        (message,) = self.call("__ockl_printf_append_string_n", [message, *text], I64)
        for start in range(0, len(arguments), _PRINTED_AT_ONCE):
            group = [self._as_bits(value) for value in arguments[start : start + _PRINTED_AT_ONCE]]
            is_last = self.word(start + len(group) == len(arguments))
            values = [self.word(len(group)), *group, *[zero] * (_PRINTED_AT_ONCE - len(group)), is_last]
            (message,) = self.call("__ockl_printf_append_args", [message, *values], I64)

    def _as_bits(self, value: Value) -> Value:
        return (
            self.value(llvm.BitcastOp, (value,), I64) if value.type is F64 else resize(self, value, I64, signed=False)
        )

    def fail(self, op: Operation, message: str) -> None:
        self.build(llvm.INTRINSICS["trap"])

    def kernel_attrs(self, kernel: gpu.FuncOp) -> dict[str, Attribute]:
        return {rocdl.KERNEL: UNIT}


def _refuse(op: Operation, cv: DeviceConverter) -> NoReturn:
    raise op.error(
        "is lowered only for NVIDIA's GPUs", code="unsupported", hint="set target.gpu_arch to sm_80 or newer"
    )


class ConvertGPUToROCDL(DeviceConversion, name="convert-gpu-to-rocdl"):
    """Lowers a gpu.module, with all that is in its functions, to the llvm and rocdl dialects."""

    chipset: str = option(default="", help="the chip to compile for, if the module gets no target that names one")
    runtime: str = option(default="HIP", help="whose printf to call", choices=("HIP", "unknown", "OpenCL"))

    converter = ROCDLConverter
    table = device_patterns(
        Library({F32: "__ocml_{}_f32", F64: "__ocml_{}_f64"}), dict.fromkeys(nvvm.OWN_PATTERNS, _refuse)
    )

    def run(self, root: Operation, context: Context) -> None:
        for op in root.walk() if self.runtime == "OpenCL" else ():
            if isinstance(op, gpu.PrintfOp):
                raise op.error("is not lowered for OpenCL", code="unsupported", hint="use runtime=HIP")
        if self.accepts(root):
            root.set_attr(rocdl.CHIPSET, StringAttr(self.chipset))
        super().run(root, context)
