"""Merges outlined loop nests that differ only in the data that they work on, as the layers of a model do.

Constants that shape the code, such as bounds, strides and divisors, must be equal. The others become parameters.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from lowerdeck.codegen.shared_lines import SharedLines
from lowerdeck.dialects import llvm
from lowerdeck.dialects.branches import BranchLike
from lowerdeck.ir.attributes import UNIT, ArrayAttr, DictionaryAttr, StringAttr, SymbolRefAttr, TypeAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.cfg import predecessors
from lowerdeck.ir.cloning import Cloner
from lowerdeck.ir.operation import Block, Operation, Value
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.passes.loops.extraction import CONSTANTS

_FLOAT_ARITHMETIC = (llvm.FAddOp, llvm.FSubOp, llvm.FMulOp, llvm.FCmpOp)
_MAX_DATA = 16  # More would not stay in registers.


class _Nest(NamedTuple):
    call: llvm.CallOp
    function: llvm.FuncOp
    ops: list[Operation]
    """Without the constants."""
    data: list[tuple[Operation, int]]
    """The operands that may differ from nest to nest."""


def share_nests(calls: Sequence[llvm.CallOp], symbols: SymbolTables) -> SharedLines:
    """Merges equal nests. Each call must be the only call of a function that `extract_loop` made."""
    incoming = cache(predecessors)
    groups: dict[Hashable, list[_Nest]] = {}
    lines: SharedLines = {}
    for call in calls:
        assert call.callee is not None and call.parent is not None
        nest = _describe(call, symbols.require(call, call.callee, llvm.FuncOp), symbols)
        starts = tuple(_starts(call.parent, incoming(call.parent.parent)[call.parent]))
        group = groups.setdefault((nest.function.parent, starts, _shape(nest)), [])
        if _record_lines(group[0] if group else nest, nest, lines):
            group.append(nest)
    for group in groups.values():
        if len(group) > 1:
            _merge(group, symbols)
    return lines


def _describe(call: llvm.CallOp, function: llvm.FuncOp, symbols: SymbolTables) -> _Nest:
    ops = [op for op in function.walk()[1:] if not isinstance(op, CONSTANTS)]
    data = [(op, at) for op in ops for at in range(len(op.operands)) if _is_data(op, at, symbols)]
    return _Nest(call, function, ops, data if len(data) <= _MAX_DATA else [])


def _is_data(user: Operation, at: int, symbols: SymbolTables) -> bool:
    """Whether the operand is a constant whose value LLVM could make little use of."""
    source = user.operands[at].op
    if isinstance(source, llvm.AddressOfOp):
        target = symbols.lookup(source, source.global_name)
        return isinstance(user, llvm.GEPOp | llvm.LoadOp) and isinstance(target, llvm.GlobalOp) and target.constant
    if not isinstance(source, llvm.ConstantOp):
        return False
    if isinstance(user, llvm.AddOp | llvm.SubOp | llvm.XOrOp):
        return isinstance(user.operands[1 - at].op, llvm.LoadOp)
    return isinstance(user, _FLOAT_ARITHMETIC)


def _identity(constant: Value) -> Hashable:
    op = constant.op
    return (type(op), constant.type, *op.attrs.items()) if isinstance(op, CONSTANTS) else None


def _starts(header: Block, sources: Sequence[Block]) -> Iterator[Hashable]:
    """The constants with which a loop is entered. LLVM propagates them only if all the callers agree."""
    for branch in (source.terminator for source in sources):
        if isinstance(branch, BranchLike):
            yield from (_identity(value) for edge in branch.edges if edge.block is header for value in edge.values)


def _shape(nest: _Nest) -> Hashable:
    """A key that is equal for two nests that differ only in their data operands."""
    blocks, data = nest.function.body.blocks, set(nest.data)
    defined = [*blocks, *(arg for block in blocks for arg in block.args), *(v for op in nest.ops for v in op.results)]
    numbers = {item: number for number, item in enumerate(defined)}

    def operand(op: Operation, at: int, value: Value) -> Hashable:
        if (op, at) in data:
            return isinstance(value.op, llvm.AddressOfOp), value.type
        return _identity(value) or numbers[value]

    code = tuple(
        (
            (type(op), op.result_types, op.segments, *op.attrs.items()),
            tuple(operand(op, at, value) for at, value in enumerate(op.operands)),
            tuple(numbers[block] for block in op.successors),
        )
        for op in nest.ops
    )
    return nest.function.attrs.get("arg_attrs"), tuple(block.arg_types for block in blocks), code


def _record_lines(first: _Nest, nest: _Nest, lines: SharedLines) -> bool:
    """False if a fault in `first` could not be traced back to one op of `nest`, which must then keep its own code."""
    known = dict(lines.get(nest.call.loc.position, {}))
    for shared, own in zip(first.ops, nest.ops, strict=True):
        if known.setdefault(shared.loc.position, own.loc.position) != own.loc.position:
            return False
    lines[nest.call.loc.position] = known
    return True


def _merge(group: Sequence[_Nest], symbols: SymbolTables) -> None:
    function, entry = group[0].function, group[0].function.body.entry
    attrs = list(function.arg_attrs or [DictionaryAttr.of({})] * len(entry.args))
    parameters: dict[Hashable, Value] = {}
    for number, (user, at) in enumerate(group[0].data):
        values = [op.operands[position] for op, position in (nest.data[number] for nest in group)]
        key = tuple(map(_identity, values))
        if len(set(key)) == 1:
            continue
        if key not in parameters:
            parameters[key] = entry.add_argument(values[0].type)
            # Nothing writes a constant global.
            attrs.append(
                DictionaryAttr.of({"llvm.noalias": UNIT} if isinstance(values[0].op, llvm.AddressOfOp) else {})
            )
            for nest, value in zip(group, values, strict=True):
                assert value.op is not None
                copy = Builder.ahead_of(nest.call).insert(Cloner().op(value.op))
                nest.call.set_operands([*nest.call.operands, *copy.results])
                nest.call.segments = (len(nest.call.operands), 0)
        user.set_operands([parameters[key] if i == at else value for i, value in enumerate(user.operands)])

    function.set_attr("function_type", TypeAttr(llvm.FuncType(function.function_type.result, entry.arg_types)))
    function.set_attr("arg_attrs", ArrayAttr(tuple(attrs)))
    # With unwind tables, a fault's handler finds the call that it came through.
    function.set_attr("passthrough", ArrayAttr((StringAttr("uwtable"),)))
    for nest in group[1:]:
        nest.call.set_attr("callee", SymbolRefAttr(function.sym_name))
        del symbols.around(nest.function).symbols[nest.function.sym_name]
        nest.function.erase()
