"""The pass, and the order of its stages."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from lowerdeck.codegen import launches
from lowerdeck.codegen.block_accesses import BlockAccesses
from lowerdeck.codegen.devices import CpuModule, DeviceModule
from lowerdeck.codegen.launches import Kernel
from lowerdeck.codegen.translate import is_translatable
from lowerdeck.dialects import gpu, llvm, nvvm
from lowerdeck.dialects.builtin import CastOp, ModuleOp
from lowerdeck.ir.attributes import DenseArrayAttr, StringAttr
from lowerdeck.ir.cloning import Cloner
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import I32
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.conversion.gpu_to_cpu import storage
from lowerdeck.passes.conversion.gpu_to_cpu.block_memory import take_block_memory, with_widths
from lowerdeck.passes.conversion.gpu_to_cpu.calls import SuspensionInliner, passed_by_value, reachable
from lowerdeck.passes.conversion.gpu_to_cpu.grid import Grid, Shape
from lowerdeck.passes.conversion.gpu_to_cpu.intrinsics import expand_intrinsics
from lowerdeck.passes.conversion.gpu_to_cpu.phases import make_step
from lowerdeck.passes.conversion.gpu_to_cpu.primitives import IDS, THREAD_IDS, CpuEmitter, ReadId
from lowerdeck.passes.conversion.gpu_to_cpu.shapes import block_shapes
from lowerdeck.passes.conversion.to_llvm.reconcile import reconcile
from lowerdeck.passes.gpu.binaries import targets_of
from lowerdeck.passes.gpu.data_layout import layout, sequence_layout
from lowerdeck.passes.loops.outlining import OutlineLoops

SOURCE = "gpu_to_cpu.source"  # on a generated module: the name of the gpu.module that it stands for


class ConvertGPUToCPU(Pass, name="convert-gpu-to-cpu"):
    """Adds, for each gpu.module that is lowered to nvvm, a module of host code that runs its kernels."""

    needs_symbol_table = True

    def run(self, root: Operation, context: Context) -> None:
        """The originals stay, since launches refer to them. A later run replaces the modules of an earlier one."""
        take_cpu_modules(context)
        sources = [*context.device_modules, *_uncompiled_modules(root, context)]
        sources = [source for source in sources if source.target.kind == "nvvm"]
        for number, (source, blocks) in enumerate(zip(sources, block_shapes(root, sources), strict=True)):
            body = Cloner().region(source.op.regions[0])
            module = ModuleOp(source.op.loc, attrs={SOURCE: StringAttr(source.name)}, regions=[body])
            accesses = {key[1]: each for key, each in context.block_accesses.items() if key[0] == source.name}
            kernels = _convert(module, number, blocks, launches.shared_limit(source.target.chip), accesses)
            root.regions[0].entry.insert(module)
            context.cpu_modules.append(CpuModule(source, module, kernels))


def take_cpu_modules(context: Context) -> list[CpuModule]:
    """Detach the modules that the pass has added. They are linked apart from the host's code, with their own names."""
    taken, context.cpu_modules = context.cpu_modules, []
    for module in taken:
        module.op.detach()
    return taken


def _uncompiled_modules(root: Operation, context: Context) -> Iterator[DeviceModule]:
    """The lowered modules that gpu-module-to-binary has not replaced yet."""
    for module in [op for op in root.walk()[1:] if isinstance(op, gpu.ModuleOp)]:
        reconcile([op for op in module.walk() if type(op) is CastOp])
        if all(map(is_translatable, module.walk()[1:])):
            yield from (DeviceModule(module.sym_name, module, target, "") for target in targets_of(module, context))
        else:
            message = f"{ConvertGPUToCPU.name} skips this module, because not all of it is lowered"
            context.warn("not_lowered", message, module.loc, "run convert-scf-to-cf and convert-gpu-to-nvvm first")


def _kernels_of(module: Operation) -> list[llvm.FuncOp]:
    functions = [op for op in module.regions[0].entry.ops if isinstance(op, llvm.FuncOp) and not op.is_declaration]
    marks = (nvvm.KERNEL, gpu.KERNEL)
    return [op for op in functions if any(mark in op.attrs for mark in marks) or op.convention == "ptx_kernelcc"]


def _convert(
    module: ModuleOp, number: int, blocks: Mapping[str, Shape], shared_limit: int, accesses: Mapping[str, BlockAccesses]
) -> list[Kernel]:
    """Rewrite a copy of a gpu.module in place. `number` keeps its exported names apart from those of other modules.

    `blocks` has the block shape of each kernel that is always launched with the same one, and `accesses` describes
    those whose blocks may be able to run on threads.
    """
    e = CpuEmitter(module)
    kernels = _kernels_of(module)
    _keep_only(reachable(kernels, e), e)
    described = [_describe(kernel, blocks.get(kernel.sym_name), shared_limit, e) for kernel in kernels]

    storage.place_dynamic_shared_memory(e, shared_limit)
    functions = [op for op in module.body.entry.ops if isinstance(op, llvm.FuncOp)]
    for function in functions:
        expand_intrinsics(function, e)
    inliner, steps = SuspensionInliner(e), []
    for kernel, description in zip(kernels, described, strict=True):
        e.loc = kernel.loc
        body = e.function("step", kernel.type.inputs, linkage="internal", always_inline=True)
        call = e.insert(llvm.CallOp.to(e.loc, kernel.sym_name, kernel.function_type, body.body.entry.args))
        e.finish()
        inliner.inline(call)
        threads = min(math.prod(description.compiled_for or [launches.MAX_THREADS]), launches.MAX_THREADS)
        steps.append(make_step(body, threads, e))
    _keep_only(reachable([step.function for step in steps], e), e)

    known = [with_widths(accesses.get(kernel.sym_name), kernel) for kernel in kernels]
    states = [None if each is None else take_block_memory(step, e) for each, step in zip(known, steps, strict=True)]
    variables = _read_ids_from_variables(e)
    for index, (kernel, step) in enumerate(zip(kernels, steps, strict=True)):
        block, name, state = blocks.get(kernel.sym_name), f"launch.{number}.{index}", states[index]
        if state is None:
            launch = Grid(kernel, step, block, variables, e).write_launch(name)
        else:
            launch = Grid(kernel, step, block, {}, e).write_task(name, state)
            described[index] = described[index]._replace(accesses=known[index])
        described[index] = described[index]._replace(symbol=launch.sym_name, points=step.points)
    # Each phase is a loop nest, and LLVM takes quadratic time over a function that has many.
    OutlineLoops().run(module, Context())
    return described


def _keep_only(symbols: list[Operation], e: CpuEmitter) -> None:
    kept = set(symbols)
    e.definitions.symbols = {name: op for name, op in e.definitions.symbols.items() if op in kept}
    for op in e.definitions.block.ops:
        if op not in kept:
            op.detach()


def _describe(kernel: llvm.FuncOp, block: Shape | None, shared_limit: int, e: CpuEmitter) -> Kernel:
    used = reachable([kernel], e)
    types = [copied or type for type, copied in zip(kernel.type.inputs, passed_by_value(kernel), strict=True)]
    shared = storage.shared_bytes(used)
    needs = (
        ("parameters", sequence_layout(map(layout, types))[0], launches.MAX_PARAMETER_BYTES),
        ("workgroup memory of a fixed size", shared, launches.MAX_STATIC_SHARED_BYTES),
        ("private memory", max(map(storage.frame_bytes, used)), launches.MAX_PRIVATE_BYTES),
    )
    for what, size, most in needs:
        if size > most:
            hint = "gpu.dynamic_shared_memory may be larger" if what.startswith("workgroup") else None
            message = f"the kernel '{kernel.sym_name}' has {size:,} bytes of {what}, and a GPU allows {most:,}"
            raise CompileError("invalid_launch", message, kernel.loc, hint=hint)
    bound, required = (_shape(kernel, f"nvvm.{key}") for key in ("maxntid", "reqntid"))
    return Kernel(
        name=kernel.sym_name,
        parameters=len(types),
        max_threads=min(math.prod(bound or [launches.MAX_THREADS]), launches.MAX_THREADS),
        max_dynamic_shared=shared_limit - shared,
        required_block=required,
        compiled_for=block,
    )


def _shape(kernel: llvm.FuncOp, key: str) -> list[int] | None:
    sizes = kernel.attrs.get(key)
    return [*sizes.values, 1, 1, 1][:3] if isinstance(sizes, DenseArrayAttr) else None


def _read_ids_from_variables(e: CpuEmitter) -> dict[str, str]:
    """Make the functions that were not inlined load ids from globals. Returns those that the launch must store."""
    reads = [op for op in e.root.walk() if isinstance(op, ReadId)]
    wanted = {op.id for op in reads}
    variables = {id: e.variable(id, I32) for id in IDS if id in wanted or id not in THREAD_IDS}
    for op in reads:
        e.move_ahead_of(op)
        op.replace([e.load(e.address_of(variables[op.id]), I32)])
    return variables
