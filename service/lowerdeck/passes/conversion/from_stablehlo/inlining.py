"""Inlines the functions that JAX wraps around most of its library, such as `_where` and `clip`.

A function is inlined if it is small or has one caller, so the program grows by a bounded factor. Callers go first, so
each op is copied once however deep the calls are.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection

from lowerdeck.analysis.call_graph import bottom_up, call_graph
from lowerdeck.dialects import func
from lowerdeck.dialects.stablehlo.base import HloOp, ReturnOp
from lowerdeck.dialects.stablehlo.calls import CompositeOp
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.symbols import symbol_references, visibility
from lowerdeck.passes.base import Context
from lowerdeck.passes.transforms.symbol_dce import remove_dead_symbols
from lowerdeck.rewrite.inlining import inline_block, instantiate, is_straight_line

_SMALL = 40  # ops, with those of its callees
_MAX_DEPTH = 32  # of the regions around an inlined call
_MOVABLE_DIALECTS = ("func", "chlo", "sdy", "shape", "tensor", "arith")


def to_func_ops(root: Operation) -> None:
    """Each composite becomes a call, and each stablehlo.return that ends a function becomes func.return."""
    for op in root.walk():
        if isinstance(op, CompositeOp):
            fields = {"callee": op.decomposition, "arguments": op.inputs, "outputs": op.result_types}
            op.replace(Builder.ahead_of(op).build(func.CallOp, **fields).results)
        elif isinstance(op, ReturnOp) and isinstance(op.parent_op, func.FuncOp):
            Builder.ahead_of(op).build(func.ReturnOp, values=op.operands)
            op.erase()


def inline_calls(root: Operation, context: Context) -> None:
    graph = call_graph(root, context.symbols)

    def callees(caller: Operation) -> list[Operation | None]:
        return [context.symbols.lookup(caller, name) for op in caller.walk() for name in symbol_references(op)]

    uses = Counter(callee for function in graph for callee in callees(function))
    removable = {f for f in graph if uses[f] and visibility(f) == "private" and f.sym_name != context.entry}
    sizes: dict[Operation | None, float] = {}  # of the functions that can be inlined
    components = list(bottom_up(graph))
    for function, *others in components:
        if not others and function not in graph[function] and _can_move(function):
            sizes[function] = len(function.walk()) + sum(sizes.get(each, math.inf) for each in callees(function))
    chosen = {f for f in graph if f in sizes and (sizes[f] <= _SMALL or (uses[f] == 1 and f in removable))}
    needed: set[Operation | None] = set()
    for function in (function for component in reversed(components) for function in component):
        if function in needed or function not in removable:
            _inline_into(function, chosen, context)
            needed.update(callees(function))
    remove_dead_symbols(root, context.symbols, removable.__contains__)


def _can_move(function: Operation) -> bool:
    """Whether the body can be inlined here. Ops with stack allocations or affine scopes are left to `inline`."""
    if not isinstance(function, func.FuncOp) or function.no_inline or not is_straight_line(function.body):
        return False
    return all(isinstance(op, HloOp) or op.dialect in _MOVABLE_DIALECTS for op in function.walk())


def _inline_into(caller: Operation, chosen: Collection[Operation], context: Context) -> None:
    pending = [(op, 0) for op in caller.children()]
    while pending:
        op, depth = pending.pop()
        callee = context.symbols.lookup(caller, op.callee) if isinstance(op, func.CallOp) and not op.no_inline else None
        if callee is not None and callee in chosen and depth < _MAX_DEPTH:
            body = instantiate(callee.regions[0], op.operands)
            pending += [(inner, depth) for inner in body.entry.ops[:-1]]
            inline_block(op, body)
        elif not op.is_isolated:
            pending += [(inner, depth + 1) for inner in op.children()]
