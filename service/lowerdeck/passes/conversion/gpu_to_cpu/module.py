"""The stages of emulation, for one module."""

from __future__ import annotations

import math
from collections.abc import Mapping

from lowerdeck.codegen import launches
from lowerdeck.codegen.devices import DeviceModule
from lowerdeck.codegen.launches import Kernel
from lowerdeck.codegen.translate import translate
from lowerdeck.dialects import llvm, nvvm
from lowerdeck.dialects.builtin import ModuleOp
from lowerdeck.ir.attributes import DenseArrayAttr
from lowerdeck.ir.cloning import Cloner
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import I32
from lowerdeck.passes.conversion.gpu_to_cpu import storage
from lowerdeck.passes.conversion.gpu_to_cpu.calls import Inliner, passed_by_value, reachable
from lowerdeck.passes.conversion.gpu_to_cpu.grid import Grid, Shape
from lowerdeck.passes.conversion.gpu_to_cpu.intrinsics import expand_intrinsics
from lowerdeck.passes.conversion.gpu_to_cpu.phases import make_step
from lowerdeck.passes.conversion.gpu_to_cpu.primitives import IDS, THREAD_IDS, Emitter, ReadId


def kernels_of(module: Operation) -> list[llvm.FuncOp]:
    functions = [op for op in module.regions[0].entry.ops if isinstance(op, llvm.FuncOp) and not op.is_declaration]
    return [op for op in functions if nvvm.KERNEL in op.attrs or op.convention == "ptx_kernelcc"]


def emulate(
    device: DeviceModule, number: int, blocks: Mapping[str, Shape], max_elements: int
) -> tuple[str, list[Kernel]]:
    """LLVM IR for the host, and the kernels in it. `number` keeps its names apart from those of other modules.

    `blocks` has the shape of the block for each kernel that is always launched with the same one.
    """
    module = ModuleOp(device.op.loc, regions=[Cloner().region(device.op.regions[0])])
    e = Emitter(module)
    kernels = kernels_of(module)
    _keep_only(reachable(kernels, e), e)
    shared_limit = launches.shared_limit(device.target.chip)
    described = [_describe(kernel, blocks.get(kernel.sym_name), shared_limit, e) for kernel in kernels]

    storage.place_dynamic_shared_memory(e, shared_limit)
    functions = [op for op in module.body.entry.ops if isinstance(op, llvm.FuncOp)]
    for function in functions:
        expand_intrinsics(function, e)
    inliner, steps = Inliner(e), []
    for kernel, description in zip(kernels, described, strict=True):
        e.loc = kernel.loc
        body = e.function("step", kernel.type.inputs, linkage="internal", always_inline=True)
        call = e.insert(llvm.CallOp.to(e.loc, kernel.sym_name, kernel.function_type, body.body.entry.args))
        e.finish()
        inliner.inline(call)
        threads = min(math.prod(description.compiled_for or [launches.MAX_THREADS]), launches.MAX_THREADS)
        steps.append(make_step(body, threads, e))
    _keep_only(reachable([step.function for step in steps], e), e)

    variables = _read_ids_from_variables(e)
    entries = []
    for index, (kernel, step) in enumerate(zip(kernels, steps, strict=True)):
        grid = Grid(kernel, step, blocks.get(kernel.sym_name), variables, e)
        entries.append(grid.write_launch(f"launch.{number}.{index}").sym_name)
        points = [(point, *loc.position) for point, loc in step.points.items()]
        described[index] = described[index]._replace(symbol=entries[-1], points=points)
    listing = translate(module, None, max_elements)
    listing.verify()
    return listing.with_line_table(), described


def _keep_only(symbols: list[Operation], e: Emitter) -> None:
    kept = set(symbols)
    e.definitions.symbols = {name: op for name, op in e.definitions.symbols.items() if op in kept}
    for op in e.definitions.block.ops:
        if op not in kept:
            op.detach()


def _describe(kernel: llvm.FuncOp, block: Shape | None, shared_limit: int, e: Emitter) -> Kernel:
    used = reachable([kernel], e)
    types = [copied or type for type, copied in zip(kernel.type.inputs, passed_by_value(kernel), strict=True)]
    shared = storage.shared_bytes(used)
    needs = (
        ("parameters", storage.sequence_layout(map(storage.layout, types))[0], launches.MAX_PARAMETER_BYTES),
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


def _read_ids_from_variables(e: Emitter) -> dict[str, str]:
    """In the functions that were not inlined. Gives the global for each id that the launch must store."""
    reads = [op for op in e.root.walk() if isinstance(op, ReadId)]
    wanted = {op.id for op in reads}
    variables = {id: e.variable(id, I32) for id in IDS if id in wanted or id not in THREAD_IDS}
    for op in reads:
        e.goto(op)
        op.replace([e.load(e.address_of(variables[op.id]), I32)])
    return variables
