"""LLVM's half of compilation: verify, optimise, emit.

Only `verify` is safe in a long-lived process. The rest may abort and does leak, so it runs in a sandboxed child.
"""

from __future__ import annotations

import re
from functools import cache

import llvmlite.binding as llvm

from lowerdeck.codegen.targets import Machine, backend, layout_of

_PARSE_ERROR = re.compile(r"<string>:(\d+):\d+: error: (.*)")
_TARGET_LINE = re.compile(r"^target (?:datalayout|triple) = .*", re.MULTILINE)

# Otherwise the parser itself verifies a module that has debug info, and aborts if it is invalid.
llvm.set_option("lowerdeck", "--disable-auto-upgrade-debug-info")
# FastISel, the default at O0, miscompiles intrinsics on f16 and bf16.
llvm.set_option("lowerdeck", "--fast-isel=false")


class InvalidLLVMIR(Exception):
    """LLVM refused a module. `line` counts in the LLVM text, and is known only for parse errors."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.line = line


def verify(llvm_ir: str) -> None:
    with llvm.create_context() as context, _parse(llvm_ir, context) as module:
        try:
            module.verify()
        except RuntimeError as error:
            raise InvalidLLVMIR(str(error).strip()) from None


def parse_for(machine: Machine, llvm_ir: str) -> llvm.ModuleRef:
    """Parse with the machine's data layout in force, since the parser fills in default alignments from it."""
    header = f'target datalayout = "{layout_of(machine.triple).data_layout}" target triple = "{machine.triple}" '
    return _parse(header + _TARGET_LINE.sub("", llvm_ir), llvm.get_global_context())


def _parse(llvm_ir: str, context: llvm.ContextRef) -> llvm.ModuleRef:
    try:
        return llvm.parse_assembly(llvm_ir, context)
    except RuntimeError as error:
        if found := _PARSE_ERROR.search(str(error)):
            raise InvalidLLVMIR(found[2], int(found[1])) from None
        raise InvalidLLVMIR(str(error).strip()) from None


@cache
def target_machine(machine: Machine, *, jit: bool) -> llvm.TargetMachine:
    # JIT code traps at `unreachable` instead of falling through. A target machine reads this option when created.
    llvm.set_option("lowerdeck", f"--trap-unreachable={int(jit)}")
    return backend(machine.triple).create_target_machine(
        cpu=machine.cpu,
        features=machine.features,
        abiname=machine.abi,
        opt=machine.opt_level,
        codemodel="jitdefault" if jit else "default",
        reloc="default" if jit or machine.triple.startswith("wasm") else "pic",
        jit=jit,
    )


def optimize(module: llvm.ModuleRef, machine: Machine, *, jit: bool = False) -> None:
    tuning = llvm.create_pipeline_tuning_options(machine.opt_level)
    tuning.loop_vectorization = tuning.slp_vectorization = machine.opt_level >= 2
    # No back end selects the matrix intrinsics. The pass that expands them brings a second CSE, so it is off otherwise.
    has_matrices = any(function.name.startswith("llvm.matrix.") for function in module.functions)
    llvm.set_option("lowerdeck", f"--enable-matrix={int(has_matrices)}")
    builder = llvm.create_pass_builder(target_machine(machine, jit=jit), tuning)
    builder.getModulePassManager().run(module, builder)


def emit_assembly(module: llvm.ModuleRef, machine: Machine) -> str:
    assembly: str = target_machine(machine, jit=False).emit_assembly(module)
    return assembly


def emit_object(module: llvm.ModuleRef, machine: Machine) -> bytes:
    """An object file to load into this process."""
    image: bytes = target_machine(machine, jit=True).emit_object(module)
    return image


def emit_relocatable(module: llvm.ModuleRef, machine: Machine) -> bytes:
    """A position-independent object file for the target's own linker."""
    image: bytes = target_machine(machine, jit=False).emit_object(module)
    return image
