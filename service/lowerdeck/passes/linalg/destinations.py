"""Ops that make a new tensor, rewritten to write into a tensor.empty. That is always legal."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lowerdeck.dialects import tensor
from lowerdeck.dialects.tensor import building as build
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.interfaces import DestinationStyle
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import ranked_shape
from lowerdeck.passes.linalg import from_tensor, shaped
from lowerdeck.passes.refusal import Refusal
from lowerdeck.passes.vector.limits import positions
from lowerdeck.rewrite.walk import Replacement, Rewriter


def _from_elements(op: tensor.FromElementsOp, builder: Builder) -> Replacement:
    shape = [size or 0 for size in ranked_shape(op.results[0].type)]
    result = build.empty(builder, shape, shaped.element_of(op.results[0]))
    for element, at in zip(op.operands, positions(shape), strict=True):
        indices = [build.as_index(builder, index) for index in at]
        result = builder.value(tensor.InsertOp, (element, result, *indices), result.type)
    return result


def expand(op: Operation, pattern: Callable[[Any, Rewriter], Replacement]) -> list[Operation]:
    """Replaces one op by a lowering's pattern for it. Returns the new ops of its block."""
    block, previous, end = op.parent, op.prev, op.next
    assert block is not None
    rewriter = Rewriter(op, SymbolTables())
    rewriter.move_to(block, op)
    if (values := pattern(op, rewriter)) is not None:
        op.replace([values] if isinstance(values, Value) else values)
    made, current = [], block.first if previous is None else previous.next
    while current is not None and current is not end:
        made.append(current)
        current = current.next
    return made


def to_destination_style(op: Operation) -> Operation:
    """Returns the op that now gives the result."""
    if isinstance(op, DestinationStyle):
        return op
    pattern = _from_elements if isinstance(op, tensor.FromElementsOp) else from_tensor.PATTERNS.get(type(op))
    if pattern is None:
        raise Refusal("it is not an op that computes a new tensor, as tensor.pad, generate and from_elements do")
    return expand(op, pattern)[-1]
