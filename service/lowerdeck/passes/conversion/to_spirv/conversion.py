"""convert-gpu-to-spirv."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lowerdeck.analysis.call_graph import bottom_up, call_graph
from lowerdeck.analysis.survey import Survey
from lowerdeck.dialects import gpu, spirv
from lowerdeck.dialects.spirv.base import stated_environment
from lowerdeck.ir.attributes import SymbolRefAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Block, Operation, Region
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.conversion.from_spirv.device import MAX_INVOCATIONS
from lowerdeck.passes.conversion.from_spirv.launches import converted_form
from lowerdeck.passes.conversion.to_spirv import arithmetic, bridging, control, functions, groups, memory, vectors
from lowerdeck.passes.conversion.to_spirv.abi import check_workgroup_size
from lowerdeck.passes.conversion.to_spirv.kernels import write_function
from lowerdeck.passes.conversion.to_spirv.target import Target, how_to_add
from lowerdeck.passes.conversion.to_spirv.writer import Unit

# Importing these modules fills the tables of patterns.
__all__ = ["ConvertGpuToSpirv", "arithmetic", "bridging", "control", "functions", "groups", "vectors"]

Sizes = tuple[int | None, ...]


class ConvertGpuToSpirv(Pass, name="convert-gpu-to-spirv"):
    """Writes a spirv.module for the kernels of each gpu.module, which stays for the launches that name it."""

    use_64bit_index: bool = option(default=False, help="give an index 64 bits, and not 32")

    needs_symbol_table = True

    def run(self, root: Operation, context: Context) -> None:
        ops, symbols = root.walk(), context.symbols
        modules = [op for op in ops if isinstance(op, gpu.ModuleOp) and op.parent is not None]
        launched: dict[Operation | None, set[Sizes]] = {}
        for op in ops:
            if isinstance(op, gpu.LaunchFuncOp):
                sizes = tuple(size.constant_int for size in op.sizes[3:])
                launched.setdefault(symbols.lookup(op, op.kernel), set()).add(sizes)
        for module in [module for module in modules if _is_meant_for_spirv(module)] or modules:
            if converted_form(module, symbols) is None:
                self._convert(module, symbols, launched)

    def planned_for(self, survey: Survey, context: Context) -> Pass | None:
        devices: list[gpu.ModuleOp | gpu.LaunchOp] = [*survey.ops_of(gpu.ModuleOp), *survey.ops_of(gpu.LaunchOp)]
        return self if any(map(_is_meant_for_spirv, devices)) else None

    def _convert(
        self, module: gpu.ModuleOp, symbols: SymbolTables, launched: dict[Operation | None, set[Sizes]]
    ) -> None:
        target = Target(module, 64 if self.use_64bit_index else 32)
        if not target.has("Shader") and not target.has("Kernel"):
            raise module.error("has a target that runs no kernels", hint=how_to_add("Shader or Kernel"))
        if self.use_64bit_index and not target.has("Int64"):
            why = "needs the SPIR-V capability Int64 for an index of 64 bits"
            raise module.error(why, code="unsupported_type", hint=how_to_add("Int64"))
        _reject_recursion(module, symbols)
        table, name = symbols.around(module), f"__spv__{module.sym_name}"
        if (taken := table.get(name)) is not None:
            why = f"has the name {SymbolRefAttr(name)}, which a spirv.module needs"
            raise taken.error(why, code="symbol_conflict", hint="rename it")
        converted = Builder.ahead_of(module).build(
            spirv.ModuleOp,
            {key: attr for key, attr in module.attrs.items() if key == spirv.TARGET_ENV_KEY},
            sym_name=name,
            addressing_model=f"Physical{target.index.width}" if target.is_kernel else "Logical",
            memory_model="OpenCL" if target.is_kernel else "GLSL450",
            body=Region(Block()),
        )
        words = memory.updated_in_words(module.walk(), target)
        kernels = [op for op in module.body.entry.ops if isinstance(op, gpu.FuncOp) and op.is_kernel]
        abis = {op: _entry_point_abi(op, list(launched.get(op, ()))) for op in kernels}
        invocations = max((math.prod(abi.workgroup_size or [MAX_INVOCATIONS]) for abi in abis.values()), default=1)
        unit = Unit(target, symbols.of(table.add(converted)), symbols.of(module), words, min(invocations, 1 << 31))
        for op in module.body.entry.ops:
            if isinstance(op, gpu.FuncOp) and op.is_kernel:
                write_function(unit, op, abis[op])
            elif "gpu.kernel" in op.attrs:
                raise op.error("is a kernel that SPIR-V cannot be made of", code="unsupported", hint="use gpu.func")
        while unit.pending:
            write_function(unit, unit.pending.pop())


def _is_meant_for_spirv(device: gpu.ModuleOp | gpu.LaunchOp) -> bool:
    if isinstance(device, gpu.ModuleOp) and device.targets:
        return False
    has_interface = any(spirv.ENTRY_POINT_ABI_KEY in op.attrs for op in device.body.entry.ops)
    return has_interface or stated_environment(device) is not None


def _reject_recursion(module: gpu.ModuleOp, symbols: SymbolTables) -> None:
    graph = call_graph(module, symbols)
    for first, *others in bottom_up(graph):
        if others or first in graph[first]:
            raise first.error("is recursive, which SPIR-V forbids", code="unsupported", hint="use a loop")


def _entry_point_abi(kernel: gpu.FuncOp, launches: Sequence[Sizes]) -> spirv.EntryPointAbiAttr:
    """The workgroup size defaults to known_block_size, or else to the constant size that all launches share."""
    abi = kernel.attrs.get(spirv.ENTRY_POINT_ABI_KEY, spirv.EntryPointAbiAttr())
    if not isinstance(abi, spirv.EntryPointAbiAttr):
        raise kernel.error(f"attribute '{spirv.ENTRY_POINT_ABI_KEY}' must be a #spirv.entry_point_abi")
    if abi.workgroup_size:
        check_workgroup_size(kernel, abi.workgroup_size)
        return abi
    known = kernel.known_block_size.values if kernel.known_block_size else launches[0] if len(launches) == 1 else ()
    size = tuple(extent for extent in known if extent is not None and 0 < extent < 1 << 31)
    return spirv.EntryPointAbiAttr(size if len(size) == 3 else None, abi.subgroup_size, abi.target_width)
