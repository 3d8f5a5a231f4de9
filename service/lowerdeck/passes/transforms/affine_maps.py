"""Canonical maps and sets: constants and affine.apply are composed into their users, and the result is simplified."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lowerdeck.analysis.bounds import IndexBounds
from lowerdeck.dialects import affine
from lowerdeck.dialects.affine.arithmetic import cannot_trap
from lowerdeck.dialects.affine.memory import Access
from lowerdeck.dialects.semantics.integers import portable_int
from lowerdeck.ir.affine import AffineConstant, AffineDim, AffineExpr, AffineMap, AffineSymbol, Simplifier
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.rewrite.greedy import GreedyPatterns, GreedyRewriter

PATTERNS = GreedyPatterns()

# Composing stops at expressions of this size. Without a limit, a chain of ops grows quadratically or exponentially.
MAX_COMPOSED_SIZE = 32

Applied = tuple[AffineMap, list[Value]]


def canonical(
    map: AffineMap, inputs: Sequence[Value], simplify: Callable[[Simplifier, AffineMap], AffineMap] = Simplifier.map
) -> Applied:
    """The same map over distinct, used, non-constant inputs."""
    bounds = IndexBounds()

    def simplified(applied: Applied) -> Applied:
        map, inputs = applied
        compares = simplify is not Simplifier.map and len(map.results) > 1
        needs_ranges = compares or any(any(result.divisors()) for result in map.results)
        rules = bounds.simplifier(map.dims, inputs) if needs_ranges else Simplifier()
        return simplify(rules, map).drop_unused_inputs(inputs)

    producers = [_composable(value, is_symbol=position >= map.dims) for position, value in enumerate(inputs)]
    if any(producers) and _keeps_divisors_positive((composed := _substitute(map, inputs, producers))[0]):
        result = simplified(composed)
        if _largest(result[0]) <= MAX_COMPOSED_SIZE:
            return result
    plain = _substitute(map, inputs, [None] * len(inputs))
    return simplified(plain if _keeps_divisors_positive(plain[0]) else (map, list(inputs)))


def _largest(map: AffineMap) -> int:
    return max((result.size for result in map.results), default=0)


def _composable(value: Value, *, is_symbol: bool) -> affine.ApplyOp | None:
    op = value.op
    if not isinstance(op, affine.ApplyOp) or max(_largest(op.map), len(op.operands)) > MAX_COMPOSED_SIZE:
        return None
    # Its dimensions would become symbols, which any value at the top level of a function may be.
    if is_symbol and op.map.dims and not (op.parent_op is not None and op.parent_op.is_affine_scope):
        return None
    return op if cannot_trap(op.map.results) else None


def _substitute(map: AffineMap, inputs: Sequence[Value], producers: Sequence[affine.ApplyOp | None]) -> Applied:
    """Substitutes each producer's expression for its result. A value used as a symbol anywhere becomes a symbol."""
    is_symbol: dict[Value, bool] = {}
    for position, (value, producer) in enumerate(zip(inputs, producers, strict=True)):
        for inner, source in enumerate((value,) if producer is None else producer.operands):
            is_marked = position >= map.dims or (producer is not None and inner >= producer.map.dims)
            is_symbol[source] = is_marked or is_symbol.get(source, False)
    dims: list[Value] = []
    symbols: list[Value] = []
    exprs: dict[Value, AffineExpr] = {}
    for value, is_marked in is_symbol.items():
        if (number := portable_int(value)) is not None:
            exprs[value] = AffineConstant(number)
        else:
            exprs[value] = AffineSymbol(len(symbols)) if is_marked else AffineDim(len(dims))
            (symbols if is_marked else dims).append(value)

    def expression(value: Value, producer: affine.ApplyOp | None) -> AffineExpr:
        if producer is None:
            return exprs[value]
        return producer.map.substitute([exprs[each] for each in producer.operands], 0).results[0]

    actual = [expression(*pair) for pair in zip(inputs, producers, strict=True)]
    return map.substitute(actual, len(dims), len(symbols)), dims + symbols


def _keeps_divisors_positive(map: AffineMap) -> bool:
    """A literal divisor below 1 is refused when lowered, even in code that never runs."""
    divisors = (divisor for result in map.results for divisor in result.divisors())
    return not any(isinstance(divisor, AffineConstant) and divisor.value <= 0 for divisor in divisors)


def _extreme(map: AffineMap, inputs: Sequence[Value], *, is_max: bool) -> Applied:
    return canonical(map, inputs, lambda rules, map: map.with_results(rules.extreme(map.results, is_max=is_max)))


def _update(op: Operation, rewriter: GreedyRewriter, operands: Sequence[Value], **attrs: Attribute) -> None:
    if tuple(operands) != op.operands or any(op.attrs[key] is not attr for key, attr in attrs.items()):
        op.attrs = {**op.attrs, **attrs}
        rewriter.set_operands(op, operands)


@PATTERNS.on(affine.ApplyOp, affine.MinOp, affine.MaxOp)
def _map(op: affine.ApplyOp | affine.MinOp | affine.MaxOp, rewriter: GreedyRewriter) -> Value | None:
    map, inputs = _extreme(op.map, op.operands, is_max=isinstance(op, affine.MaxOp))
    if len(map.results) == 1 and not isinstance(op, affine.ApplyOp):
        return rewriter.build(affine.ApplyOp, map=map, inputs=inputs).result
    _update(op, rewriter, inputs, map=map)
    return None


@PATTERNS.on(affine.LoadOp, affine.StoreOp, affine.VectorLoadOp, affine.VectorStoreOp, affine.PrefetchOp)
def _access(op: Access, rewriter: GreedyRewriter) -> None:
    map, inputs = canonical(op.map, op.map_inputs)
    _update(op, rewriter, [*op.operands[: len(op.operands) - op.map.inputs], *inputs], map=map)


@PATTERNS.on(affine.ForOp)
def _for(op: affine.ForOp, rewriter: GreedyRewriter) -> None:
    lower, lower_inputs = _extreme(op.lower_bound_map, op.lower_bound_operands, is_max=True)
    upper, upper_inputs = _extreme(op.upper_bound_map, op.upper_bound_operands, is_max=False)
    inits = op.inits
    op.segments = (len(lower_inputs), len(upper_inputs), len(inits))
    _update(op, rewriter, [*lower_inputs, *upper_inputs, *inits], lowerBoundMap=lower, upperBoundMap=upper)


@PATTERNS.on(affine.ParallelOp)
def _parallel(op: affine.ParallelOp, rewriter: GreedyRewriter) -> None:
    (lower, lower_inputs), (upper, upper_inputs) = (canonical(*binding) for binding in op.bindings())
    _update(op, rewriter, lower_inputs + upper_inputs, lowerBoundsMap=lower, upperBoundsMap=upper)


@PATTERNS.on(affine.IfOp)
def _if(op: affine.IfOp, rewriter: GreedyRewriter) -> None:
    sides, inputs = canonical(op.condition.sides, op.operands)
    condition = IndexBounds().simplifier(sides.dims, inputs).set(op.condition.with_sides(sides))
    sides, inputs = condition.sides.drop_unused_inputs(inputs)
    _update(op, rewriter, inputs, condition=condition.with_sides(sides))
