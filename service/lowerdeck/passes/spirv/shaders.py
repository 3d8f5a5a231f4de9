"""What a launch must know of an entry point: its workgroup size, and what each of its arguments fills."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from lowerdeck.dialects import spirv
from lowerdeck.dialects.spirv.types import CompositeType
from lowerdeck.ir.attributes import SymbolRefAttr
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.symbols import SymbolTable, symbol_references
from lowerdeck.passes.spirv.converter import unsupported
from lowerdeck.passes.spirv.layout import Layout, layout_of
from lowerdeck.passes.to_llvm.type_converter import UnconvertibleType

_COMPUTE = ("GLCompute", "Kernel")


class Parameter(NamedTuple):
    """A buffer, a push constant, or a parameter of the function itself, which has no `variables`."""

    title: str
    layout: Layout
    variables: tuple[spirv.GlobalVariableOp, ...] = ()
    offset: int | None = None  # of a push constant in its block
    is_value: bool = False  # the function takes it as it is, and not through a pointer


@dataclass(frozen=True)
class Shader:
    function: spirv.FuncOp
    parameters: list[Parameter]
    local_size: tuple[int, ...] | None

    @property
    def blocks(self) -> list[tuple[spirv.GlobalVariableOp, ...]]:
        """The variables that each get one pointer from the host, in the order in which the kernel takes those."""
        return list(dict.fromkeys(parameter.variables for parameter in self.parameters if parameter.variables))


def entry_points(module: spirv.ModuleOp) -> list[str]:
    """Those that spirv-lower-abi-attrs has yet to declare count too."""
    ops = module.body.entry.ops
    declared = [op.fn for op in ops if isinstance(op, spirv.EntryPointOp)]
    marked = [op.sym_name for op in ops if isinstance(op, spirv.FuncOp) and spirv.ENTRY_POINT_ABI_KEY in op.attrs]
    return list(dict.fromkeys(declared + marked))


def reachable(roots: Iterable[Operation], table: SymbolTable) -> dict[Operation, None]:
    """These ops, and every symbol that they use."""
    pending = list(roots)
    found = dict.fromkeys(pending)
    while pending:
        for reference in (reference for op in pending.pop().walk() for reference in symbol_references(op)):
            symbol = table.get(reference.root)
            if symbol is not None and symbol not in found:
                found[symbol] = None
                pending.append(symbol)
    return found


def scalars_in(type: Type) -> set[Type]:
    found, pending, seen = set[Type](), [type], {type}
    while pending:
        part = pending.pop()
        if isinstance(part, CompositeType):
            members = set(part.members if isinstance(part, spirv.StructType) else (part.element,)) - seen
            seen |= members
            pending += members
        else:
            found.add(part)
    return found


def describe(module: spirv.ModuleOp, function: spirv.FuncOp, table: SymbolTable) -> Shader:
    ops, name = module.body.entry.ops, function.sym_name
    declarations = [op for op in ops if isinstance(op, spirv.EntryPointOp) and op.fn == name]
    if declarations and not any(op.execution_model in _COMPUTE for op in declarations):
        raise unsupported(declarations[0], f"makes a {declarations[0].execution_model} shader", "run a compute shader")
    if function.is_declaration or function.type.results:
        raise function.error("is an entry point, so it needs a body and gives no result")
    # Entry points that share a module each have the variables that they use.
    owned = reachable([function, *declarations], table) if len(entry_points(module)) > 1 else ops
    variables = [op for op in owned if isinstance(op, spirv.GlobalVariableOp)]
    buffers = list(_lowered_arguments(name, table)) or _bound_buffers(variables)
    constants = [each for op in variables if op.type.storage_class == "PushConstant" for each in _push_constants(op)]
    own = [_own_parameter(function, number, type) for number, type in enumerate(function.type.inputs)]
    return Shader(function, [*own, *buffers, *constants], _local_size(function, ops))


def _layout(owner: Operation, type: Type) -> Layout:
    try:
        return layout_of(type)
    except UnconvertibleType as problem:
        raise CompileError("unsupported_type", str(problem), owner.loc, hint=problem.hint) from None


def _buffer(variables: list[spirv.GlobalVariableOp]) -> Parameter:
    """Variables with one binding are views of one buffer."""
    first = variables[0]
    for op in variables:
        is_block = op.type.storage_class in ("StorageBuffer", "Uniform")
        if is_block and isinstance(op.type.pointee, spirv.ArrayType | spirv.RuntimeArrayType):
            raise unsupported(op, "is an array of buffers", "give each buffer its own binding")
    layout = max((_layout(op, op.type.pointee) for op in variables), key=lambda layout: layout.extent)
    return Parameter(f"the buffer at ({first.descriptor_set or 0}, {first.binding})", layout, tuple(variables))


def _lowered_arguments(kernel: str, table: SymbolTable) -> Iterator[Parameter]:
    """spirv-lower-abi-attrs names each variable after the argument that it was, whatever its binding."""
    number = 0
    while isinstance(variable := table.get(f"{kernel}_arg_{number}"), spirv.GlobalVariableOp):
        yield _buffer([variable])
        number += 1


def _bound_buffers(variables: Iterable[spirv.GlobalVariableOp]) -> list[Parameter]:
    bound: dict[tuple[int, int], list[spirv.GlobalVariableOp]] = {}
    for op in variables:
        if op.binding is not None and op.type.storage_class != "PushConstant":
            bound.setdefault((op.descriptor_set or 0, op.binding), []).append(op)
    return [_buffer(bound[place]) for place in sorted(bound)]


def _push_constants(block: spirv.GlobalVariableOp) -> list[Parameter]:
    layout = _layout(block, block.type.pointee)
    if layout.is_unsized:
        raise block.error("holds push constants, so it cannot have a runtime array")
    members = list(layout.parts()) if isinstance(layout.type, spirv.StructType) else [(0, layout)]
    return [Parameter(f"push constant {i}", member, (block,), offset) for i, (offset, member) in enumerate(members)]


def _own_parameter(function: spirv.FuncOp, number: int, type: Type) -> Parameter:
    title = f"parameter {number} of {SymbolRefAttr(function.sym_name)}"
    if not isinstance(type, spirv.PointerType):
        return Parameter(title, _layout(function, type), is_value=True)
    if type.storage_class == "Workgroup":
        raise unsupported(function, "takes a pointer to Workgroup memory", "use a spirv.GlobalVariable")
    return Parameter(title, _layout(function, type.pointee))


def _local_size(function: spirv.FuncOp, ops: Iterable[Operation]) -> tuple[int, ...] | None:
    for op in ops:
        if isinstance(op, spirv.ExecutionModeOp) and (op.fn, op.execution_mode) == (function.sym_name, "LocalSize"):
            return op.values
    abi = function.attrs.get(spirv.ENTRY_POINT_ABI_KEY)
    size = abi.workgroup_size if isinstance(abi, spirv.EntryPointAbiAttr) else None
    if size and (len(size) != 3 or not 0 < min(size) <= max(size) < 2**31):
        raise function.error("needs three positive sizes as its workgroup_size")
    return size or None
