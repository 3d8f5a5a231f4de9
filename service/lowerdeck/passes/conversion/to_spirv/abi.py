"""spirv-lower-abi-attrs."""

from __future__ import annotations

from lowerdeck.analysis.survey import Survey
from lowerdeck.dialects import spirv
from lowerdeck.ir.attributes import SymbolRefAttr, TypeAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.dense import constant_attr
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.symbols import SymbolTable
from lowerdeck.ir.types import I32, FunctionType
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.conversion.from_spirv.shaders import reachable
from lowerdeck.passes.conversion.to_spirv.target import Target

_LISTS_EVERY_VARIABLE = "v1.4"


class LowerAbiAttributes(Pass, name="spirv-lower-abi-attrs"):
    """Declares each entry point, and turns a shader's arguments into variables with bindings."""

    anchor = "spirv.module"

    def run(self, root: Operation, context: Context) -> None:
        assert isinstance(root, spirv.ModuleOp)
        table, ops = context.symbols.of(root), root.body.entry.ops
        declared = {op.fn for op in ops if isinstance(op, spirv.EntryPointOp)}
        called = {op.callee: op for op in root.walk() if isinstance(op, spirv.FunctionCallOp)}
        for op in ops:
            if isinstance(op, spirv.FuncOp) and spirv.ENTRY_POINT_ABI_KEY in op.attrs:
                if op.sym_name in called:
                    raise called[op.sym_name].error("calls an entry point, which SPIR-V forbids")
                _lower(root, op, table, is_declared=op.sym_name in declared)

    def planned_for(self, survey: Survey, context: Context) -> Pass | None:
        if not survey.has(spirv.ModuleOp):
            return None
        keys = (spirv.TARGET_ENV_KEY, spirv.ENTRY_POINT_ABI_KEY)
        return self if any(key in op.attrs for op in survey.ops for key in keys) else None


def check_workgroup_size(function: Operation, size: tuple[int, ...]) -> None:
    if len(size) != 3 or not 0 < min(size) <= max(size) < 1 << 31:
        raise function.error("needs three positive sizes as its workgroup_size")


def interface_of(function: Operation, table: SymbolTable, version: str) -> list[str]:
    """The variables that an entry point must list."""
    variables = [op for op in reachable([function], table) if isinstance(op, spirv.GlobalVariableOp)]
    lists_all = version >= _LISTS_EVERY_VARIABLE
    return [op.sym_name for op in variables if lists_all or op.type.storage_class in ("Input", "Output")]


def _lower(module: spirv.ModuleOp, function: spirv.FuncOp, table: SymbolTable, *, is_declared: bool) -> None:
    abi, name, is_kernel = function.attrs[spirv.ENTRY_POINT_ABI_KEY], function.sym_name, module.memory_model == "OpenCL"
    if not isinstance(abi, spirv.EntryPointAbiAttr):
        raise function.error(f"attribute '{spirv.ENTRY_POINT_ABI_KEY}' must be a #spirv.entry_point_abi")
    if function.is_declaration or function.type.results:
        raise function.error("is an entry point, so it needs a body and gives no result")
    if not is_kernel or any(spirv.INTERFACE_VAR_ABI_KEY in each.mapping for each in function.arg_attrs or ()):
        _bind_arguments(function, table)
    function.set_attr(spirv.ENTRY_POINT_ABI_KEY, None)
    builder, target = Builder(function.loc, module.body.entry), Target(module)
    if not is_declared:
        interface = interface_of(function, table, module.vce_triple.version if module.vce_triple else "v1.0")
        model = "Kernel" if is_kernel else "GLCompute"
        builder.build(spirv.EntryPointOp, execution_model=model, fn=name, interface=interface)
    modes: dict[str, tuple[int, ...]] = {}
    if abi.workgroup_size:
        check_workgroup_size(function, abi.workgroup_size)
        modes["LocalSize"] = abi.workgroup_size
    if abi.subgroup_size is not None and target.has("SubgroupDispatch"):
        modes["SubgroupSize"] = (abi.subgroup_size,)
    if abi.target_width is not None and target.has("SignedZeroInfNanPreserve"):
        modes["SignedZeroInfNanPreserve"] = (abi.target_width,)
    for mode, values in modes.items():
        builder.build(spirv.ExecutionModeOp, fn=name, execution_mode=mode, values=values)


def _bind_arguments(function: spirv.FuncOp, table: SymbolTable) -> None:
    entry = function.body.entry
    body, outside = Builder(function.loc, entry, entry.first), Builder.ahead_of(function)
    for position, argument in enumerate(entry.args):
        abi = function.arg_attrs[position].mapping.get(spirv.INTERFACE_VAR_ABI_KEY) if function.arg_attrs else None
        if not isinstance(abi, spirv.InterfaceVarAbiAttr):
            hint = f"add {{{spirv.INTERFACE_VAR_ABI_KEY} = #spirv.interface_var_abi<(0, {position})>}} after its type"
            raise function.error(f"is a shader, so its argument {position} needs a binding", hint=hint)
        name = f"{function.sym_name}_arg_{position}"
        if (taken := table.get(name)) is not None:
            why = f"has the name that argument {position} of {SymbolRefAttr(function.sym_name)} needs"
            raise taken.error(why, code="symbol_conflict", hint="rename it")
        type = argument.type
        if not isinstance(type, spirv.PointerType):
            type = spirv.PointerType(spirv.StructType((type,), (0,)), abi.storage_class or "StorageBuffer")
        binding = {"descriptor_set": abi.descriptor_set, "binding": abi.binding}
        table.add(outside.build(spirv.GlobalVariableOp, sym_name=name, type=type, **binding))
        address = body.value(spirv.AddressOfOp, (), type, {"variable": SymbolRefAttr(name)})
        argument.replace_uses(address if type is argument.type else _only_member(body, address, argument))
    entry.args.clear()
    function.set_attr("function_type", TypeAttr(FunctionType((), ())))
    function.set_attr("arg_attrs", None)


def _only_member(builder: Builder, block: Value, argument: Value) -> Value:
    zero = builder.value(spirv.ConstantOp, (), I32, {"value": constant_attr(0, I32)})
    pointer = spirv.PointerType(argument.type, block.type_as(spirv.PointerType).storage_class)
    return builder.value(spirv.LoadOp, [builder.value(spirv.AccessChainOp, (block, zero), pointer)], argument.type)
