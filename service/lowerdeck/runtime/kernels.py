"""Checks a program's GPU modules against the device that will run them, and packages those of the cpu device."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.codegen import launches
from lowerdeck.codegen.checker_abi import PREFIX as CHECKER_PREFIX
from lowerdeck.codegen.devices import CpuModule, DeviceModule
from lowerdeck.codegen.translate import translate
from lowerdeck.dialects import llvm
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.operation import Operation
from lowerdeck.runtime import symbols
from lowerdeck.runtime.program import HostedModule


def check_runnable(modules: Sequence[DeviceModule], device: str) -> None:
    """Refuse modules that are for AMD's GPUs only, or that use a function which the device lacks."""
    runnable = [module for module in modules if module.target.kind == "nvvm"]
    names = {module.name for module in runnable}
    for module in modules:
        if module.name not in names:
            message = f"the module '{module.name}' is compiled for {module.target.chip}, and no device runs AMD's code"
            hint = "to run it, lower it with convert-gpu-to-nvvm and nvvm-attach-target, or with 'auto'"
            raise CompileError("foreign_target", message, module.op.loc, hint=hint)
    for module in runnable:
        _check_externals(module.op, device)


def host_module(module: CpuModule, max_elements: int) -> HostedModule:
    """What the cpu device loads. The cuda device needs nothing, since the host's code holds the PTX."""
    listing = translate(module.op, None, max_elements)
    listing.verify()
    return HostedModule(launches.fingerprint(module.source.code.encode()), listing.with_line_table(), module.kernels)


def _check_externals(module: Operation, device: str) -> None:
    functions = [op for op in module.regions[0].entry.ops if isinstance(op, llvm.FuncOp)]
    missing = {op.sym_name for op in functions if op.is_declaration} - symbols.IN_KERNELS
    provided = ("lowerdeck.", CHECKER_PREFIX) if device == "cpu" else ("__nv_",)
    missing = {name for name in missing if not name.startswith(("llvm.", *provided))}
    for op in module.walk() if missing else ():
        name = op.callee if isinstance(op, llvm.CallOp) else op.global_name if isinstance(op, llvm.AddressOfOp) else ""
        if name in missing:
            message = f"'{name}' is used in a kernel but not defined, and the {device} device does not have it"
            hint = "define it in the gpu.module. A kernel cannot call the host's functions; it prints with gpu.printf"
            raise CompileError("unresolved_symbol", message, op.loc, hint=hint)
