"""The converter for a shader that is launched, which becomes a kernel in the llvm and nvvm dialects."""

from __future__ import annotations

from functools import cached_property

from lowerdeck.dialects import llvm, nvvm
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import F32, F64, I32
from lowerdeck.passes.conversion.from_spirv.converter import SpirvConverter
from lowerdeck.passes.conversion.to_llvm.libm import Library
from lowerdeck.passes.gpu.nvvm import NVVMConverter

MAX_INVOCATIONS = 1024  # of a workgroup

_LIBRARY = Library({F32: "__nv_{}f", F64: "__nv_{}"})
_EXACT = ("fabs", "copysign", "fma", "sqrt", "ceil", "floor", "round", "roundeven", "maxnum", "minnum")


class KernelConverter(SpirvConverter, NVVMConverter):
    def function(self, name: str, *operands: Value) -> Value:
        if name in _EXACT:
            return super().function(name, *operands)
        return _LIBRARY.call(self.op, self.emitter, name, *operands)

    def register(self, name: str, type: Type = I32) -> Value:
        return self.resize(self.value(nvvm.REGISTERS[name], (), I32), type, is_signed=False)

    def lanes_below(self, *, inclusive: bool) -> Value:
        """The mask of the lanes with a lower id than this one."""
        return self.arith(llvm.SubOp, self.arith(llvm.ShlOp, self.word(2 if inclusive else 1), self.lane()), 1)

    @cached_property
    def scratch(self) -> str:
        """The name of an array in shared memory, with a word for each invocation of the workgroup."""
        return self.shared_global("__exchanged", llvm.ArrayType(MAX_INVOCATIONS, I32), None)
