"""Gives an op more static operands and results, if it still verifies with them.

A constant may be out of range, and two casts may contradict each other, in code that never runs.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from lowerdeck.dialects import tensor
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.dialects.semantics.integers import portable_int
from lowerdeck.dialects.tensor import tensor_type
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import Shape, TensorType, ranked_shape
from lowerdeck.rewrite.greedy import GreedyRewriter

_MAX_ELEMENTS = 1 << 31  # a larger static type could be refused where the dynamic one is not


def is_refinement(precise: Type, loose: Type) -> bool:
    """Whether every value of the first type is also a value of the second."""
    if (
        not (isinstance(precise, TensorType) and isinstance(loose, TensorType))
        or precise.encoding is not loose.encoding
    ):
        return False
    if precise.shape is None or loose.shape is None:
        return loose.shape is None
    return precise.rank == loose.rank and all(b in (None, a) for a, b in zip(precise.shape, loose.shape, strict=True))


def uncast(value: Value) -> Value:
    """The value before a cast that only forgets sizes."""
    cast = value.op
    return cast.source if isinstance(cast, tensor.CastOp) and is_refinement(cast.source.type, value.type) else value


def with_sizes(type: Type, sizes: Sequence[Mixed | None]) -> TensorType:
    """The type with each '?' replaced by its entry in `sizes`, where that is a number."""
    assert isinstance(type, TensorType)
    pairs = zip(ranked_shape(type), sizes, strict=True)
    shape: Shape = tuple(new if old is None and isinstance(new, int) else old for old, new in pairs)
    return TensorType(shape, type.element, type.encoding)


def as_numbers(items: Sequence[Mixed], least: int = 0) -> list[Mixed]:
    """Replaces each constant that is at least `least` by its number."""
    numbers = [portable_int(item) if isinstance(item, Value) else item for item in items]
    return [item if number is None or number < least else number for item, number in zip(items, numbers, strict=True)]


def pending_cast(user: Operation, value: Value, type: Type) -> Value:
    """An operand for `refine`, which inserts the cast or discards it."""
    return value if value.type is type else tensor.CastOp(user.loc, (value,), (type,)).dest


def _is_valid(op: Operation, casts: Sequence[Operation]) -> bool:
    try:
        for each in (*casts, op):
            each.signature.verify(each)
            each.verify()
            each.verify_strictly(SymbolTables())
    except CompileError:
        return False
    return True


def _is_modest(type: Type) -> bool:
    return math.prod(size or 1 for size in ranked_shape(type)) <= _MAX_ELEMENTS


def refine(op: Operation, rewriter: GreedyRewriter, types: Sequence[Type], fields: Mapping[str, Any]) -> None:
    """Sets the result types and some operand and attribute fields in place. Users keep their types through casts."""
    groups: list[Sequence[Value]] = []
    attrs = dict(op.attrs)
    for field in op.signature.operands:
        given = fields.get(field.name, field.values(op))
        groups.append([given] if isinstance(given, Value) else given)
    for key, attr_field in op.signature.attrs.items():
        if attr_field.name in fields and (attr := attr_field.kind.wrap(fields[attr_field.name])) is not None:
            attrs[key] = attr
    operands = tuple(value for group in groups for value in group)
    old_operands, old_types, old_attrs, old_segments = op.operands, op.result_types, op.attrs, op.segments
    if (operands, tuple(types), attrs) == (old_operands, old_types, dict(old_attrs)):
        return
    casts = [value.op for value in operands if value.op is not None and value.op.parent is None]

    def assume(operands: Sequence[Value], types: Sequence[Type]) -> None:
        op.set_operands(operands)
        for result, type in zip(op.results, types, strict=True):
            result.type = type

    op.attrs, op.segments = attrs, tuple(map(len, groups)) if op.signature.is_segmented else ()
    assume(operands, types)
    changed = [(result, old) for result, old in zip(op.results, old_types, strict=True) if result.type is not old]
    fits = all(is_refinement(result.type, old) and _is_modest(result.type) for result, old in changed)
    if not (fits and _is_valid(op, casts)):
        op.attrs, op.segments = old_attrs, old_segments
        assume(old_operands, old_types)
        for cast in casts:
            cast.erase()
        return
    anchor = op.parent_op if isinstance(op, tensor.ParallelInsertSliceOp) else op
    assert anchor is not None and anchor.parent is not None
    with rewriter.at(anchor.parent, anchor):
        for cast in casts:
            rewriter.insert(cast)
    with rewriter.at(anchor.parent, anchor.next):
        for result, old in changed:
            cast = rewriter.insert(tensor.CastOp(op.loc, (), (old,)))
            rewriter.replace_uses(result, cast.results[0])
            cast.set_operands([result])
    rewriter.modified(op)


def is_static(value: Value) -> bool:
    return tensor_type(value).has_static_shape
