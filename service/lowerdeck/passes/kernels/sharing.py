"""Which kernels are equal, and the function that serves all of them."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import func, linalg
from lowerdeck.dialects.llvm.attributes import LINKAGE
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.cloning import Cloner
from lowerdeck.ir.location import Location
from lowerdeck.ir.marks import Mark, marked
from lowerdeck.ir.operation import Block, Operation, OpT, Region, Value, types_of
from lowerdeck.ir.symbols import SymbolTable
from lowerdeck.ir.types import FunctionType


def can_fault(op: Operation) -> bool:
    """For an op in the body of a kernel or of a linalg op."""
    return not (op.is_speculatable() or op.is_terminator or isinstance(op, linalg.IndexOp))


def structure(op: Operation, captured: Sequence[Value]) -> object:
    """Equal for ops that differ only in their operands and captured values. An op that can fault keeps its line."""
    names: dict[Value, object] = {
        value: value.constant or (number, value.type) for number, value in enumerate(captured)
    }
    parts: list[object] = [type(op), tuple(op.attrs.items()), op.operand_types, op.segments]

    def describe(block: Block) -> None:
        names.update({argument: len(names) + number for number, argument in enumerate(block.args)})
        parts.append(block.arg_types)
        for inner in block.ops:
            line = inner.loc if can_fault(inner) else None
            operands = tuple(map(names.get, inner.operands))
            parts.append((type(inner), tuple(inner.attrs.items()), operands, inner.result_types, line))
            for region in inner.regions:
                describe_all(region)
            names.update({result: len(names) + number for number, result in enumerate(inner.results)})

    def describe_all(region: Region) -> None:
        for block in region.blocks:
            describe(block)
        parts.append(None)

    for region in op.regions:
        describe_all(region)
    return tuple(parts)


def define_function(table: SymbolTable, stem: str, loc: Location, like: Sequence[Value]) -> func.FuncOp:
    """One that takes values of these types, and so far only returns."""
    entry = Block(types_of(like))
    made = func.FuncOp.build(
        marked(loc, Mark.SHARED),
        {"llvm.linkage": LINKAGE.wrap("internal")},
        sym_name=table.unused_name(stem),
        sym_visibility="private",
        function_type=FunctionType(entry.arg_types, ()),
        no_inline=True,
        body=Region(entry),
    )
    table.block.insert(made)
    entry.insert(func.ReturnOp(loc))
    return table.add(made)


def copy_into(builder: Builder, op: OpT, captured: Sequence[Value], parameters: Sequence[Value]) -> OpT:
    """A detached copy of the op, whose regions use `parameters` for `captured`. Constants are made anew."""
    cloner = Cloner(dict(zip(captured, parameters, strict=True)))
    for value in captured:
        if value.op is not None and value.constant is not None:
            builder.insert(cloner.op(value.op))
    return cloner.op(op)
