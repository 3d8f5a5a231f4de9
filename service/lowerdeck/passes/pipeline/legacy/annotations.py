"""A compiled gpu.module used to keep its code in a string attribute."""

from __future__ import annotations

from lowerdeck.dialects import gpu, llvm
from lowerdeck.ir.attributes import StringAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Operation
from lowerdeck.passes.base import Context, Pass, option


class AnnotationToBinary(Pass, name="gpu-annotation-to-binary"):
    """Replaces each gpu.module by a gpu.binary, with the code that one of its attributes holds."""

    annotation: str = option(default="gpu.binary", help="the attribute, such as nvvm.cubin or rocdl.hsaco")

    needs_symbol_table = True

    def run(self, root: Operation, context: Context) -> None:
        for module in [op for op in root.walk()[1:] if isinstance(op, gpu.ModuleOp)]:
            code = module.attrs.get(self.annotation)
            if not isinstance(code, StringAttr):
                hint = "to compile the module here, leave out gpu-binary-annotation and add gpu-module-to-binary"
                raise module.error(f"has no string attribute '{self.annotation[:80]}' to embed", hint=hint)
            functions = [op for op in module.body.entry.ops if isinstance(op, llvm.FuncOp) and gpu.KERNEL in op.attrs]
            is_lowered = not any(isinstance(op, gpu.FuncOp) for op in module.body.entry.ops)
            kernels = sorted(functions if is_lowered else (), key=lambda op: op.sym_name)
            listed = tuple(gpu.KernelMetadata(kernel.sym_name, kernel.function_type) for kernel in kernels)
            target = gpu.TargetAttr("rocdl" if self.annotation.startswith("rocdl") else "nvvm")
            objects = [gpu.ObjectAttr(target, "bin", code.value, listed)]
            Builder.ahead_of(module).build(gpu.BinaryOp, sym_name=module.sym_name, objects=objects)
            module.erase()
