"""Moves an op with regions into a func.func of its own, and calls that."""

from __future__ import annotations

from lowerdeck.analysis.captures import used_values
from lowerdeck.dialects import func
from lowerdeck.dialects.function_like import ReturnLike
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.cloning import Cloner
from lowerdeck.ir.interfaces import RegionBranch
from lowerdeck.ir.operation import Block, Operation, Region, Value, replace_all_uses, types_of
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import FunctionType
from lowerdeck.passes.refusal import Refusal
from lowerdeck.passes.transforms.stack import owns_stack_allocation


def outline(op: Operation, name: str, symbols: SymbolTables) -> tuple[func.FuncOp, func.CallOp]:
    """The function takes the values that the op uses, except constants, which it makes itself."""
    home = next((each for each in op.ancestors() if not isinstance(each, RegionBranch)), None)
    if not isinstance(home, func.FuncOp) or not op.regions or op.is_terminator or op.is_symbol:
        raise Refusal("only an op with regions, in the control flow of a func.func, can be outlined")
    inside = op.walk()
    if any(isinstance(each, ReturnLike) for each in inside):
        raise Refusal("it returns from its function")
    if owns_stack_allocation(op) and (op.results or not op.is_allocation_scope):
        raise Refusal("its stack buffers may outlive it")
    captured = used_values(op)
    arguments = [value for value in captured if value.constant is None]
    table, body = symbols.around(home), Block(types_of(arguments))
    inner: dict[Value, Value] = dict(zip(arguments, body.args, strict=True))
    for value in captured:
        if value.op is not None and value not in inner:
            body.insert(Cloner(inner).op(value.op))
    type = FunctionType(body.arg_types, op.result_types)
    beside = Builder(op.loc, table.block, home)
    function = table.add(
        beside.build(func.FuncOp, sym_name=table.unused_name(name), function_type=type, body=Region(body))
    )
    call = Builder.ahead_of(op).build(func.CallOp, callee=function.sym_name, arguments=arguments, outputs=type.results)
    replace_all_uses(op.results, call.results)
    op.detach()
    body.insert(op)
    body.insert(func.ReturnOp(op.loc, op.results))
    for each in inside:
        each.set_operands([inner.get(value, value) for value in each.operands])
    return function, call
