"""From a spirv.module to a gpu.module in the llvm and nvvm dialects, which is what a device runs.

A kernel takes a pointer for each buffer, and keeps each invocation's Private variables on its stack. Those addresses
reach the functions that use them as further parameters.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from lowerdeck.dialects import gpu, llvm, nvvm, spirv
from lowerdeck.dialects.builtin import CastOp
from lowerdeck.dialects.gpu.modules import KERNEL
from lowerdeck.dialects.llvm.attributes import LINKAGE
from lowerdeck.ir.attributes import UNIT, TypeAttr
from lowerdeck.ir.diagnostics import LimitExceeded
from lowerdeck.ir.operation import Block, Operation, Region, Value, types_of
from lowerdeck.ir.symbols import SymbolTable
from lowerdeck.ir.types import I32, FunctionType
from lowerdeck.passes.base import Context
from lowerdeck.passes.conversion.from_spirv import conversion, groups, interface, memory
from lowerdeck.passes.conversion.from_spirv.built_ins import built_in
from lowerdeck.passes.conversion.from_spirv.converter import SpirvConverter, Table, unsupported
from lowerdeck.passes.conversion.from_spirv.device import KernelConverter
from lowerdeck.passes.conversion.from_spirv.layout import layout_of
from lowerdeck.passes.conversion.from_spirv.ordering import sort_blocks
from lowerdeck.passes.conversion.from_spirv.shaders import Shader, reachable
from lowerdeck.passes.conversion.to_llvm.descriptors import cast_pointer
from lowerdeck.passes.conversion.to_llvm.reconcile import reconcile
from lowerdeck.rewrite.walk import Replacement

PATTERNS = Table()

_SHARED = llvm.PointerType(3)
_PROGRAM_SCOPE = ("UniformConstant", "CrossWorkgroup")
_PLAIN_NAME = re.compile(r"[A-Za-z]\w*", re.ASCII)
_MAX_ADDED_OPERANDS = 1 << 20

Uses = dict[spirv.FuncOp, dict[spirv.GlobalVariableOp, Value]]


def make_kernels(module: gpu.ModuleOp, shaders: Sequence[Shader], context: Context) -> list[str]:
    """Lower `module`, which has taken the spirv.module's body. Returns the name of each shader's kernel."""
    table, entries = context.symbols.of(module), {shader.function.sym_name for shader in shaders}
    kept = reachable([shader.function for shader in shaders], table)
    for op in module.body.entry.ops:
        if isinstance(op, spirv.ExecutionModeOp) and op.fn in entries:
            interface.check_mode(op)
        if op not in kept:
            op.erase()
    if any(isinstance(op, spirv.GroupOp | spirv.ControlBarrierOp) for op in module.walk()):
        sort_blocks(module)
    uses = _pass_variables_as_parameters([op for op in kept if isinstance(op, spirv.FuncOp)], table)
    cv = KernelConverter(module, context, {})
    conversion.convert(cv, {**conversion.PATTERNS, **PATTERNS, **groups.PATTERNS})
    for op in module.body.entry.ops:
        if isinstance(op, llvm.FuncOp) and not op.is_declaration:
            op.set_attr("linkage", LINKAGE.wrap("internal"))
    names = [_write_kernel(cv, module, shader, list(uses[shader.function])) for shader in shaders]
    reconcile([op for op in module.walk() if isinstance(op, CastOp)])
    return names


def _is_passed(variable: Operation | None) -> bool:
    """Whether a variable's address varies by launch or by invocation, and so is passed as a parameter."""
    if not isinstance(variable, spirv.GlobalVariableOp) or variable.built_in is not None:
        return False
    storage = variable.type.storage_class
    return storage != "Workgroup" and (storage not in _PROGRAM_SCOPE or variable.binding is not None)


def _pass_variables_as_parameters(functions: Sequence[spirv.FuncOp], table: SymbolTable) -> Uses:
    uses: Uses = {function: {} for function in functions}
    calls: dict[Operation | None, list[tuple[spirv.FuncOp, spirv.FunctionCallOp]]] = {op: [] for op in functions}
    addresses: list[tuple[spirv.FuncOp, spirv.GlobalVariableOp, Operation]] = []
    for function, op in ((each, op) for each in functions for op in each.walk()):
        if isinstance(op, spirv.FunctionCallOp):
            calls[table.get(op.callee)].append((function, op))
        elif isinstance(op, spirv.AddressOfOp) and _is_passed(variable := table.get(op.variable)):
            assert isinstance(variable, spirv.GlobalVariableOp)
            addresses.append((function, variable, op))
    pending, added = [(function, variable) for function, variable, _ in reversed(addresses)], 0
    while pending:
        function, variable = pending.pop()
        if variable not in uses[function]:
            uses[function][variable] = function.body.entry.add_argument(variable.type)
            pending += [(caller, variable) for caller, _ in calls[function]]
            if (added := added + 1 + len(calls[function])) > _MAX_ADDED_OPERANDS:
                message = f"the calls would pass more than the limit of {_MAX_ADDED_OPERANDS:,} addresses of variables"
                raise LimitExceeded(message, function.loc, hint="gather the variables in a struct")
    for function, variable, op in addresses:
        op.replace([uses[function][variable]])
    for function in (function for function in functions if uses[function]):
        type = FunctionType(function.body.entry.arg_types, function.type.results)
        function.set_attr("function_type", TypeAttr(type))
        for caller, call in calls[function]:
            call.set_operands([*call.operands, *(uses[caller][variable] for variable in uses[function])])
    return uses


def _write_kernel(
    cv: KernelConverter, module: gpu.ModuleOp, shader: Shader, variables: Sequence[spirv.GlobalVariableOp]
) -> str:
    """The kernel takes the function's own parameters, and then a pointer for each of the shader's blocks."""
    cv.move_to(module.body.entry)
    cv.loc, table = shader.function.loc, cv.table
    function = table.get(shader.function.sym_name)
    assert isinstance(function, llvm.FuncOp)
    own = function.type.inputs[: len(function.type.inputs) - len(variables)]
    entry = Block([*own, *[llvm.PTR] * len(shader.blocks)])
    name = table.unused_name(f"{function.sym_name}_kernel" if _PLAIN_NAME.fullmatch(function.sym_name) else "kernel")
    type, marks = llvm.FuncType(llvm.VOID, entry.arg_types), {KERNEL: UNIT, nvvm.KERNEL: UNIT}
    table.add(cv.build(llvm.FuncOp, marks, sym_name=name, function_type=type, body=Region(entry)))
    cv.move_to(entry)
    given = zip(shader.blocks, entry.args[len(own) :], strict=True)
    pointers = {variable: pointer for block, pointer in given for variable in block}
    arguments = [*entry.args[: len(own)], *(pointers.get(each) or _own_copy(cv, each) for each in variables)]
    cv.loc = function.loc
    cv.insert(llvm.CallOp.to(cv.loc, function.sym_name, function.function_type, arguments))
    cv.insert(llvm.ReturnOp(cv.loc))
    return name


def _own_copy(cv: KernelConverter, variable: spirv.GlobalVariableOp) -> Value:
    cv.op, cv.loc = variable, variable.loc
    if variable.type.storage_class != "Private":
        hint = "a compute shader has built-ins, push constants, and buffers with a binding such as bind(0, 1)"
        raise variable.error("gets no value from a launch", code="unsupported", hint=hint)
    layout = layout_of(variable.type.pointee)
    address = memory.allocate(cv, layout).address
    if variable.initializer is not None:
        cv.copy_bytes(address, cv.address_of(variable.sym_name), cv.index(layout.size))
    return address


@PATTERNS.on(spirv.GlobalVariableOp)
def _variable(op: spirv.GlobalVariableOp, cv: SpirvConverter) -> Replacement:
    storage, layout = op.type.storage_class, layout_of(op.type.pointee)
    if op.linkage_attributes is not None and op.linkage_attributes.linkage_type == "Import" and op.built_in is None:
        raise unsupported(op, "is imported into a kernel", "define it in this module")
    if op.initializer is not None and isinstance(cv.symbol_of[op, op.initializer], spirv.GlobalVariableOp):
        raise unsupported(op, "starts from another variable in a kernel", "set it in the entry point")
    if storage == "Workgroup" and (op.initializer is not None or layout.is_unsized):
        raise unsupported(op, "is Workgroup memory with an initializer or no size", "give it a size, and store to it")
    if op.built_in is None and (op.initializer is not None or not _is_passed(op)):
        lowered = interface.define_variable(cv, op, "internal", _SHARED.space if storage == "Workgroup" else 0)
        if storage != "Workgroup":
            interface.fill_with_zeros(cv, lowered)
    return ()


@PATTERNS.on(spirv.AddressOfOp)
def _address(op: spirv.AddressOfOp, cv: KernelConverter) -> Replacement:
    variable = cv.symbol_of[op, op.variable]
    assert isinstance(variable, spirv.GlobalVariableOp)
    if variable.built_in is not None:
        value, place = built_in(cv, variable, variable.built_in), memory.allocate(cv, memory.pointee_layout(op.result))
        memory.store(cv, value, place)
        return place.address
    type = _SHARED if variable.type.storage_class == "Workgroup" else llvm.PTR
    return cast_pointer(cv, cv.address_of(op.variable, type), llvm.PTR)


@PATTERNS.on(spirv.ControlBarrierOp)
def _barrier(op: spirv.ControlBarrierOp, cv: KernelConverter) -> Replacement:
    if op.execution_scope == "Workgroup":
        cv.barrier()
    elif op.execution_scope == "Subgroup":
        cv.build(nvvm.SyncWarpOp, mask=cv.active_lanes())
    elif op.execution_scope != "Invocation":
        raise unsupported(op, f"waits for a whole {op.execution_scope}", "split the work into two launches")
    return ()


@PATTERNS.on(spirv.PrintfOp)
def _printf(op: spirv.PrintfOp, cv: SpirvConverter) -> Replacement:
    template, *arguments = interface.printf_arguments(cv, op)
    record = llvm.StructType(types_of(arguments))
    buffer = cv.stack_slot(record)
    for position, argument in enumerate(arguments):
        cv.store(argument, cv.gep(buffer, record, 0, position))
    return interface.printf_status(cv, cv.call("vprintf", [template, buffer], I32)[0])
