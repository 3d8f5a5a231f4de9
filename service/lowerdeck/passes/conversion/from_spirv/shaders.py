"""What a launch must know of an entry point: its workgroup size, and what each of its arguments fills."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from lowerdeck.dialects import spirv
from lowerdeck.dialects.spirv.types import VALUE, CompositeType
from lowerdeck.ir.attributes import SymbolRefAttr
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.symbols import SymbolTable, symbol_references
from lowerdeck.passes.conversion.from_spirv.converter import unsupported
from lowerdeck.passes.conversion.from_spirv.layout import Layout, layout_of
from lowerdeck.rewrite.conversion import UnconvertibleType

_COMPUTE = ("GLCompute", "Kernel")


class Parameter(NamedTuple):
    """A buffer, a push constant, or a parameter of the function itself, which has no `variables`."""

    title: str
    name: str | None
    type: Type
    layout: Layout
    variables: tuple[spirv.GlobalVariableOp, ...] = ()
    offset: int | None = None  # of a push constant in its block
    is_value: bool = False  # passed by value, not through a pointer


@dataclass(frozen=True)
class Shader:
    function: spirv.FuncOp
    parameters: list[Parameter]
    local_size: tuple[int, ...] | None

    @property
    def blocks(self) -> list[tuple[spirv.GlobalVariableOp, ...]]:
        """For each pointer that the kernel takes, in order, the variables that are bound to it."""
        return list(dict.fromkeys(parameter.variables for parameter in self.parameters if parameter.variables))


class Shaders:
    """The entry points of one module. Those that spirv-lower-abi-attrs has yet to declare count too."""

    def __init__(self, module: spirv.ModuleOp) -> None:
        self.module, self.table = module, SymbolTable(module)
        self.entry_points: dict[str, list[spirv.EntryPointOp]] = {}
        self._local_sizes: dict[str, tuple[int, ...]] = {}
        for op in module.body.entry.ops:
            if isinstance(op, spirv.EntryPointOp):
                self.entry_points.setdefault(op.fn, []).append(op)
            elif isinstance(op, spirv.FuncOp) and spirv.ENTRY_POINT_ABI_KEY in op.attrs:
                self.entry_points.setdefault(op.sym_name, [])
            elif isinstance(op, spirv.ExecutionModeOp) and op.execution_mode == "LocalSize":
                self._local_sizes[op.fn] = op.values

    def describe(self, name: str) -> Shader:
        function, declared = self.table.get(name), self.entry_points.get(name, [])
        if not isinstance(function, spirv.FuncOp):
            raise self.module.error(f"has no function {SymbolRefAttr(name)} to launch", code="undefined_symbol")
        if declared and not any(op.execution_model in _COMPUTE for op in declared):
            raise unsupported(declared[0], f"makes a {declared[0].execution_model} shader", "run a compute shader")
        if function.is_declaration or function.type.results:
            raise function.error("is an entry point, so it needs a body and gives no result")
        # Entry points that share a module each have the variables that they use.
        is_alone = len(self.entry_points) <= 1
        owned = self.table.symbols.values() if is_alone else reachable([function, *declared], self.table)
        variables = [op for op in owned if isinstance(op, spirv.GlobalVariableOp)]
        parameters = [_own_parameter(function, number, value) for number, value in enumerate(function.body.entry.args)]
        parameters += list(_lowered_arguments(name, self.table)) or _bound_buffers(variables)
        for block in (op for op in variables if op.type.storage_class == "PushConstant"):
            parameters += _push_constants(block)
        return Shader(function, parameters, self._local_sizes.get(name) or _abi_size(function))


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
    title = f"the buffer at ({first.descriptor_set or 0}, {first.binding})"
    return Parameter(title, first.sym_name, first.type, layout, tuple(variables))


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
    return [
        Parameter(f"push constant {i}", f"{block.sym_name}.{i}", member.type, member, (block,), offset)
        for i, (offset, member) in enumerate(members)
    ]


def _own_parameter(function: spirv.FuncOp, number: int, value: Value) -> Parameter:
    title, type = f"parameter {number} of {SymbolRefAttr(function.sym_name)}", value.type
    if not VALUE.accepts(type):
        raise function.error(f"is an entry point, so it cannot take {type}, which SPIR-V does not have")
    if not isinstance(type, spirv.PointerType):
        return Parameter(title, value.name, type, _layout(function, type), is_value=True)
    if type.storage_class == "Workgroup":
        raise unsupported(function, "takes a pointer to Workgroup memory", "use a spirv.GlobalVariable")
    return Parameter(title, value.name, type, _layout(function, type.pointee))


def _abi_size(function: spirv.FuncOp) -> tuple[int, ...] | None:
    abi = function.attrs.get(spirv.ENTRY_POINT_ABI_KEY)
    size = abi.workgroup_size if isinstance(abi, spirv.EntryPointAbiAttr) else None
    if size and (len(size) != 3 or not 0 < min(size) <= max(size) < 2**31):
        raise function.error("needs three positive sizes as its workgroup_size")
    return size or None
