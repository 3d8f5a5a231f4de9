"""The values that an op defines, and those that it needs from outside."""

from __future__ import annotations

from lowerdeck.ir.operation import Operation, Value


def captured_values(op: Operation) -> list[Value]:
    """The values from outside that the op's regions use, in the order of their first use."""
    inside = op.walk()[1:]
    defined = {result for inner in inside for result in inner.results}
    defined.update(arg for owner in (op, *inside) for region in owner.regions for b in region.blocks for arg in b.args)
    return list(dict.fromkeys(value for inner in inside for value in inner.operands if value not in defined))


def used_values(op: Operation) -> list[Value]:
    """The op's operands and then its captured values, each once."""
    return list(dict.fromkeys((*op.operands, *captured_values(op))))


def defined_by(op: Operation) -> list[Value]:
    """The op's results, and the arguments of its own blocks."""
    return [*op.results, *(arg for region in op.regions for block in region.blocks for arg in block.args)]
