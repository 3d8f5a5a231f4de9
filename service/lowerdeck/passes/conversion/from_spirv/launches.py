"""Launches of SPIR-V shaders become launches of kernels, which the GPU passes and the cpu device take from there."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from lowerdeck.analysis.survey import Survey
from lowerdeck.dialects import arith, gpu, spirv
from lowerdeck.dialects.function_like import FunctionLike
from lowerdeck.dialects.gpu.modules import CONTAINER_MODULE
from lowerdeck.dialects.nvvm import WARP_SIZE
from lowerdeck.dialects.spirv.structure import DispatchOp
from lowerdeck.ir.attributes import UNIT, SymbolRefAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.marks import Mark, marked
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.symbols import SymbolTables, nearest_table
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.conversion.from_spirv.arguments import kernel_arguments
from lowerdeck.passes.conversion.from_spirv.converter import SpirvConverter, unsupported
from lowerdeck.passes.conversion.from_spirv.kernels import make_kernels
from lowerdeck.passes.conversion.from_spirv.shaders import Shader, Shaders, reachable
from lowerdeck.passes.conversion.to_spirv.target import Target
from lowerdeck.rewrite.conversion import UnconvertibleType

_PREFIX = "__spv__"  # what convert-gpu-to-spirv puts before the name of a gpu.module

Launch = gpu.LaunchFuncOp | DispatchOp


def converted_form(module: gpu.ModuleOp, symbols: SymbolTables) -> spirv.ModuleOp | None:
    """The spirv.module converted from a gpu.module: its sibling, or nested in it."""
    candidates = (symbols.lookup(module, _PREFIX + module.sym_name), *module.body.entry.ops)
    return next((op for op in candidates if isinstance(op, spirv.ModuleOp)), None)


class ConvertSpirvLaunches(Pass, name="convert-spirv-launches"):
    """Turns each spirv.module that is launched into a lowered gpu.module, and binds each launch's arguments."""

    needs_symbol_table = True

    def run(self, root: Operation, context: Context) -> None:
        ops, symbols = root.walk()[1:], context.symbols
        launches: dict[Operation | None, list[Launch]] = {}
        for op in ops:
            if isinstance(op, Launch):
                launches.setdefault(symbols.lookup(op, op.kernel.root), []).append(op)
        host = SpirvConverter(root, context, {})
        for op in ops:
            if isinstance(op, gpu.ModuleOp) and (converted := converted_form(op, symbols)):
                _replace(op, converted, launches.pop(op, []) + launches.pop(converted, []), host)
                converted.erase()
        for module, users in launches.items():
            if isinstance(module, spirv.ModuleOp):
                _replace(module, module, users, host)

    def lowers(self) -> Collection[type[Operation]]:
        return (DispatchOp,)

    def planned_for(self, survey: Survey, context: Context) -> Pass | None:
        return self if survey.has(DispatchOp) or (survey.has(gpu.ModuleOp) and survey.has(spirv.ModuleOp)) else None


def _replace(
    old: gpu.ModuleOp | spirv.ModuleOp, source: spirv.ModuleOp, users: Sequence[Launch], cv: SpirvConverter
) -> None:
    """`old` is the module that the launches name."""
    available = Shaders(source)
    shaders = {name: available.describe(name) for name in dict.fromkeys(launch.kernel.nested[0] for launch in users)}
    if users:
        _check_subgroup_size(old, source, shaders, cv.context)
        module = Builder.ahead_of(old).build(gpu.ModuleOp, sym_name=old.sym_name, body=source.body.take())
        nearest_table(module).set_attr(CONTAINER_MODULE, UNIT)
        kernels = dict(zip(shaders, make_kernels(module, list(shaders.values()), cv.context), strict=True))
        for launch in users:
            name = launch.kernel.nested[0]
            try:
                _relaunch(cv, launch, shaders[name], SymbolRefAttr(module.sym_name, (kernels[name],)))
            except UnconvertibleType as problem:
                raise CompileError("unsupported_type", str(problem), launch.loc, hint=problem.hint) from None
    old.erase()


def _check_subgroup_size(old: Operation, source: spirv.ModuleOp, launched: Collection[str], context: Context) -> None:
    """A shader with group ops gives other results on subgroups of another size than it was written for."""
    table = context.symbols.of(source)
    functions = [function for name in launched if (function := table.get(name)) is not None]
    if not any(isinstance(op, spirv.GroupOp) for symbol in reachable(functions, table) for op in symbol.walk()):
        return
    hint = f"the cpu device's subgroups have {WARP_SIZE} invocations"
    for op in (*old.regions[0].entry.ops, *source.body.entry.ops):
        sizes: Sequence[int | None] = ()
        if isinstance(op, spirv.ExecutionModeOp) and op.execution_mode == "SubgroupSize" and op.fn in launched:
            sizes = op.values
        elif isinstance(op, FunctionLike) and op.sym_name in launched:
            abi = op.attrs.get(spirv.ENTRY_POINT_ABI_KEY)
            sizes = [abi.subgroup_size] if isinstance(abi, spirv.EntryPointAbiAttr) else []
        if sizes and sizes[0] not in (None, WARP_SIZE):
            raise unsupported(op, f"requires subgroups of {sizes[0]}", hint)
    if (size := Target(source).subgroup_size) != WARP_SIZE:
        message = f"the target's subgroups have {size} invocations, so the results here may differ from the target's"
        context.warn("subgroup_size", message, source.loc, hint)


def _relaunch(cv: SpirvConverter, launch: Launch, shader: Shader, kernel: SymbolRefAttr) -> None:
    assert launch.parent is not None
    if nearest_table(launch) is launch.parent_op:
        raise launch.error("is outside any function", hint="put it in one")
    cv.move_to(launch.parent, launch)
    cv.op, cv.loc = launch, launch.loc
    fields: dict[str, object] = {"kernel": kernel, "arguments": kernel_arguments(cv, shader, launch.arguments)}
    if isinstance(launch, gpu.LaunchFuncOp):
        if launch.shared_bytes is not None and launch.shared_bytes.constant_int != 0:
            raise unsupported(launch, "gives a shader dynamic shared memory", "use Workgroup memory of a fixed size")
        fields |= {"dependencies": launch.dependencies, "async_token": launch.result_types, "stream": launch.stream}
    sizes = [*launch.sizes[:3], *_workgroup_size(cv, launch, shader)]
    launch.replace(cv.insert(gpu.LaunchFuncOp.over(marked(cv.loc, Mark.SHADER_LAUNCH), sizes, **fields)).results)


def _workgroup_size(cv: SpirvConverter, launch: Launch, shader: Shader) -> Sequence[Value]:
    """The shader's LocalSize, as in Vulkan. Without one, the launch's block size."""
    asked, size = launch.sizes[3:], shader.local_size
    if size is None and asked:
        return asked
    if size is None:
        hint = f'add spirv.ExecutionMode {SymbolRefAttr(shader.function.sym_name)} "LocalSize", 64, 1, 1'
        raise shader.function.error("is launched, but has no workgroup size", hint=hint)
    if any(value.constant_int not in (None, due) for value, due in zip(asked, size, strict=False)):
        message = f"the shader's workgroup size is {list(size)}, so the launch's threads are not used"
        cv.context.warn("workgroup_size", message, launch.loc, "give both the same sizes")
    return [arith.constant(cv, extent, launch.sizes[0].type) for extent in size]
