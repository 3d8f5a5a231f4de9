"""Making vectors from elements, and taking them apart."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from lowerdeck.dialects import llvm, vector
from lowerdeck.dialects.affine.arithmetic import known
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.dialects.vector.base import shape_of
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import VectorType
from lowerdeck.passes.conversion.to_llvm.converter import Converter, Position
from lowerdeck.passes.conversion.to_llvm.vector.lanes import from_scalars, get_lane, numbers, set_lane, splat
from lowerdeck.passes.conversion.to_llvm.vector.rows import Rows, build_rows
from lowerdeck.passes.vector.limits import limit_shape, positions
from lowerdeck.rewrite.walk import Patterns, Replacement

PATTERNS = Patterns[Converter]()


@PATTERNS.on(vector.BroadcastOp)
def _broadcast(op: vector.BroadcastOp, cv: Converter) -> Replacement:
    shape = shape_of(op.result)
    if not isinstance(op.source.type, VectorType):
        limit_shape(shape, op.loc)
        row = splat(cv, cv.get(op.source), shape[-1] if shape else 1)
        return build_rows(cv, op.result, lambda _: row)
    dims = range(len(shape) - op.source.type.rank, len(shape))
    return Rows.of(cv, op.source).spread(dims, shape).pack(op.result.type)


def _position(op: vector.ExtractOp | vector.InsertOp, cv: Converter, whole: Value) -> list[Mixed] | None:
    """The converted position, with constants as ints. None if it is statically out of bounds."""
    items = [known(item) for item in op.position]
    if any(isinstance(item, int) and not 0 <= item < size for item, size in zip(items, shape_of(whole), strict=False)):
        return None
    return [item if isinstance(item, int) else cv.get(item) for item in items]


def _candidates(cv: Converter, position: Sequence[Mixed], whole: Value) -> Iterator[tuple[Position, Value | None]]:
    """The members of the array of rows that a dynamic position may select, each with its condition.

    LLVM indexes an array value only by constants. Choosing with selects touches no memory, whatever the index.
    """
    shape = shape_of(whole)
    dynamic = [(dim, item) for dim, item in enumerate(position) if isinstance(item, Value)]
    if dynamic:
        limit_shape(shape, cv.loc)
    equals = functools.cache(lambda value, number: cv.compare("eq", value, cv.index(number)))
    for choice in positions([shape[dim] for dim, _ in dynamic]):
        chosen = iter(choice)
        at = tuple(item if isinstance(item, int) else next(chosen) for item in position)
        tests = [equals(value, at[dim]) for dim, value in dynamic]
        yield at, functools.reduce(lambda a, b: cv.like(llvm.AndOp, a, b), tests) if tests else None


def _member(cv: Converter, value: Value, at: Position) -> Value:
    return cv.extract(value, *at) if at else value


def _split(position: list[Mixed], whole: Value) -> tuple[list[Mixed], Mixed | None]:
    """Splits a position into its row indices and its lane, if it has one."""
    if len(position) < len(shape_of(whole)):
        return position, None
    return position[:-1], position[-1] if position else 0


@PATTERNS.on(vector.ExtractOp)
def _extract(op: vector.ExtractOp, cv: Converter) -> Replacement:
    source, position = cv.get(op.source), _position(op, cv, op.source)
    if position is None:
        return cv.poison(cv.types.convert(op.result.type))
    outer, lane = _split(position, op.source)
    (first, _), *others = _candidates(cv, outer, op.source)
    part = _member(cv, source, first)
    for at, condition in others:
        assert condition is not None
        part = cv.like(llvm.SelectOp, condition, _member(cv, source, at), part)
    if lane is None:
        return part
    scalar = get_lane(cv, part, lane)
    return from_scalars(cv, [scalar]) if isinstance(op.result.type, VectorType) else scalar


@PATTERNS.on(vector.InsertOp)
def _insert(op: vector.InsertOp, cv: Converter) -> Replacement:
    value, dest, position = cv.get(op.value), cv.get(op.dest), _position(op, cv, op.dest)
    if position is None:
        return cv.poison(dest.type)
    outer, lane = _split(position, op.dest)
    if lane is not None and isinstance(op.value.type, VectorType):
        value = get_lane(cv, value, 0)
    result = dest
    for at, condition in _candidates(cv, outer, op.dest):
        part = value
        if lane is not None or condition is not None:
            old = _member(cv, dest, at)
            part = value if lane is None else set_lane(cv, old, lane, value)
            part = part if condition is None else cv.like(llvm.SelectOp, condition, part, old)
        result = cv.with_member(result, part, *at) if at else part
    return result


@PATTERNS.on(vector.FromElementsOp)
def _from_elements(op: vector.FromElementsOp, cv: Converter) -> Replacement:
    shape = shape_of(op.result) or (1,)
    scalars, width = cv.get_all(op.elements), shape[-1]
    starts = {at: number * width for number, at in enumerate(positions(shape[:-1]))}
    return build_rows(cv, op.result, lambda at: from_scalars(cv, scalars[starts[at] : starts[at] + width]))


@PATTERNS.on(vector.ToElementsOp)
def _to_elements(op: vector.ToElementsOp, cv: Converter) -> Replacement:
    source = Rows.of(cv, op.source)
    return [source.element(index) for index in positions(source.shape)]


@PATTERNS.on(vector.StepOp)
def _step(op: vector.StepOp, cv: Converter) -> Replacement:
    return build_rows(cv, op.result, lambda _: numbers(cv, range(shape_of(op.result)[0]), cv.index_type))
