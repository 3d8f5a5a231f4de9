"""Lowers the affine dialect to scf, memref and arith."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial, reduce

from lowerdeck.analysis.combiners import ATOMIC_COMBINERS, KINDS, neutral
from lowerdeck.dialects import affine, arith, builtin, memref, scf, vector
from lowerdeck.dialects.affine.arithmetic import known
from lowerdeck.dialects.affine.memory import Access
from lowerdeck.dialects.affine.parallel import Bounds
from lowerdeck.dialects.affine.roles import Roles
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.affine import AffineMap
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Block, Operation, Region, Value
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import I1, IntegerType
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.loops.affine_arithmetic import IndexRewriter
from lowerdeck.passes.transforms.affine_rules import hide_forbidden_operands, roles_hold
from lowerdeck.rewrite.walk import Patterns, Replacement

INDEX_PATTERNS = Patterns[IndexRewriter]()
PATTERNS = Patterns[IndexRewriter]()


@INDEX_PATTERNS.on(affine.DelinearizeIndexOp)
def _delinearize(op: affine.DelinearizeIndexOp, rewriter: IndexRewriter) -> Sequence[Value]:
    if not op.results:
        return ()
    rest = known(op.linear_index)
    coordinates = []
    for size in map(known, reversed(op.inner_basis)):
        coordinates.append(rewriter.mod(rest, size))
        rest = rewriter.floordiv(rest, size)
    return [rewriter.index(coordinate) for coordinate in (rest, *reversed(coordinates))]


@INDEX_PATTERNS.on(affine.LinearizeIndexOp)
def _linearize(op: affine.LinearizeIndexOp, rewriter: IndexRewriter) -> Value:
    position: Mixed = 0
    for size, coordinate in zip([0, *op.inner_basis], op.multi_index, strict=False):
        position = rewriter.add(rewriter.multiply(position, known(size)), known(coordinate))
    return rewriter.index(position)


PATTERNS.update(INDEX_PATTERNS)


def _extreme(op: Operation, rewriter: IndexRewriter, map: AffineMap, inputs: Sequence[Value], *, is_max: bool) -> Value:
    return rewriter.extreme(rewriter.evaluate(op, map.results, map.dims, inputs), is_max=is_max)


@PATTERNS.on(affine.ApplyOp, affine.MinOp, affine.MaxOp)
def _map(op: affine.ApplyOp | affine.MinOp | affine.MaxOp, rewriter: IndexRewriter) -> Value:
    return _extreme(op, rewriter, op.map, op.operands, is_max=isinstance(op, affine.MaxOp))


def _subscripts(op: Access, rewriter: IndexRewriter) -> list[Value]:
    map = op.map
    return [rewriter.index(item) for item in rewriter.evaluate(op, map.results, map.dims, op.map_inputs)]


@PATTERNS.on(affine.LoadOp)
def _load(op: affine.LoadOp, rewriter: IndexRewriter) -> Value:
    return rewriter.value(memref.LoadOp, (op.memref, *_subscripts(op, rewriter)), op.result.type)


@PATTERNS.on(affine.StoreOp)
def _store(op: affine.StoreOp, rewriter: IndexRewriter) -> Sequence[Value]:
    return rewriter.insert(memref.StoreOp(op.loc, (op.value, op.memref, *_subscripts(op, rewriter)))).results


@PATTERNS.on(affine.VectorLoadOp)
def _vector_load(op: affine.VectorLoadOp, rewriter: IndexRewriter) -> Value:
    return rewriter.value(vector.LoadOp, (op.memref, *_subscripts(op, rewriter)), op.result.type)


@PATTERNS.on(affine.VectorStoreOp)
def _vector_store(op: affine.VectorStoreOp, rewriter: IndexRewriter) -> Sequence[Value]:
    return rewriter.insert(vector.StoreOp(op.loc, (op.value, op.memref, *_subscripts(op, rewriter)))).results


@PATTERNS.on(affine.PrefetchOp)
def _prefetch(op: affine.PrefetchOp, rewriter: IndexRewriter) -> Sequence[Value]:
    hints = {key: op.attrs[key] for key in memref.PrefetchOp.signature.attrs}
    return rewriter.build(memref.PrefetchOp, hints, memref=op.memref, indices=_subscripts(op, rewriter)).results


def _take_for_scf(region: Region) -> Region:
    for block in region.blocks:
        end = block.terminator
        end.erase()
        block.insert(scf.YieldOp(end.loc, end.operands))
    return region.take()


@PATTERNS.on(affine.ForOp)
def _for(op: affine.ForOp, rewriter: IndexRewriter) -> Sequence[Value]:
    lower = _extreme(op, rewriter, op.lower_bound_map, op.lower_bound_operands, is_max=True)
    upper = _extreme(op, rewriter, op.upper_bound_map, op.upper_bound_operands, is_max=False)
    operands = (lower, upper, rewriter.index(op.step), *op.inits)
    loop = scf.ForOp(op.loc, operands, op.result_types, op.llvm_hints, (_take_for_scf(op.body),))
    return rewriter.insert(loop).results


@PATTERNS.on(affine.IfOp)
def _if(op: affine.IfOp, rewriter: IndexRewriter) -> Sequence[Value]:
    regions = [_take_for_scf(region) for region in op.regions]
    return rewriter.insert(scf.IfOp(op.loc, (_contains(op, rewriter),), op.result_types, regions=regions)).results


def _contains(op: affine.IfOp, rewriter: IndexRewriter) -> Value:
    constraints = op.condition.constraints
    sides = rewriter.evaluate(op, [constraint.expr for constraint in constraints], op.condition.dims, op.operands)
    tests = []
    for constraint, side in zip(constraints, sides, strict=True):
        if isinstance(side, Value):
            tests.append(arith.compare(rewriter, "eq" if constraint.is_equality else "sge", side, rewriter.index(0)))
        elif side < 0 or (side > 0 and constraint.is_equality):
            return arith.constant(rewriter, 0, I1)
    return reduce(partial(rewriter.like, arith.AndIOp), tests) if tests else arith.constant(rewriter, 1, I1)


@PATTERNS.on(affine.ParallelOp)
def _parallel(op: affine.ParallelOp, rewriter: IndexRewriter) -> Sequence[Value]:
    kinds = op.reductions
    if "assign" in kinds:
        hint = "reduce with an operation, such as addi or maxs, or store the value in a memref"
        raise op.error('cannot be lowered with "assign", which combines no values', code="unsupported", hint=hint)
    lowers, uppers = _bounds(op, rewriter, op.lower, is_max=True), _bounds(op, rewriter, op.upper, is_max=False)
    steps = [rewriter.index(step) for step in op.steps]
    body = op.body.entry
    if not steps:  # a grid of no dimensions has one point
        lowers, uppers, steps = [rewriter.index(0)], [rewriter.index(1)], [rewriter.index(1)]
        body.add_argument(steps[0].type)
    types = [_signless(type) for type in op.result_types]
    inits = [arith.constant(rewriter, _identity(kind, type), type) for kind, type in zip(kinds, types, strict=True)]

    end = body.terminator
    end.erase()
    tail = Builder(end.loc, body)
    values = [_cast(tail, value, type) for value, type in zip(end.operands, types, strict=True)]
    regions = [_combiner(op, kind, type) for kind, type in zip(kinds, types, strict=True)]
    tail.build(scf.ReduceOp, values=values, reductions=regions)
    loop = rewriter.build(
        scf.ParallelOp,
        op.llvm_hints,
        lower_bound=lowers,
        upper_bound=uppers,
        step=steps,
        init_vals=inits,
        outputs=types,
        body=op.body.take(),
    )
    return [_cast(rewriter, value, type) for value, type in zip(loop.results, op.result_types, strict=True)]


def _bounds(op: Operation, rewriter: IndexRewriter, bounds: Bounds, *, is_max: bool) -> list[Value]:
    results = rewriter.evaluate(op, bounds.map.results, bounds.map.dims, bounds.inputs)
    return [rewriter.extreme(group, is_max=is_max) for group in bounds.grouped(results)]


def _signless(type: Type) -> Type:
    """arith has no signed or unsigned types."""
    return IntegerType(type.width) if isinstance(type, IntegerType) else type


def _cast(builder: Builder, value: Value, type: Type) -> Value:
    return value if value.type is type else builder.value(builtin.CastOp, (value,), type)


def _identity(kind: str, type: Type) -> int | float:
    """A float sum starts at +0.0, as it does upstream."""
    return 0 if kind == "addf" else neutral(KINDS[ATOMIC_COMBINERS[kind]], type)


def _combiner(op: Operation, kind: str, type: Type) -> Region:
    builder = Builder(op.loc, Block((type, type)))
    builder.build(scf.ReduceReturnOp, result=builder.like(ATOMIC_COMBINERS[kind], *builder.block.args))
    return Region(builder.block)


def lower_misplaced_affine_ops(root: Operation, symbols: SymbolTables) -> None:
    """Lowers just the affine ops whose operands a rewrite has turned into values that they may not have."""
    roles = Roles()  # Each value is queried only after all its dependencies have been rewritten.

    def lower(op: Operation, rewriter: IndexRewriter) -> Replacement:
        return None if roles_hold([op], roles) else PATTERNS[type(op)](op, rewriter)

    IndexRewriter(root, symbols).apply(dict.fromkeys(PATTERNS, lower))


class LowerAffine(Pass, name="lower-affine"):
    """Rewrites affine loops and conditions as scf, subscripts as memref accesses, and maps as arith."""

    def run(self, root: Operation, context: Context) -> None:
        IndexRewriter(root, context.symbols).apply(PATTERNS)
        hide_forbidden_operands(root)

    def lowers(self) -> Collection[type[Operation]]:
        return (*PATTERNS, affine.YieldOp)


class ExpandIndexOps(Pass, name="affine-expand-index-ops"):
    """Rewrites affine.delinearize_index and affine.linearize_index as arith."""

    def run(self, root: Operation, context: Context) -> None:
        IndexRewriter(root, context.symbols).apply(INDEX_PATTERNS)
        hide_forbidden_operands(root)

    def lowers(self) -> Collection[type[Operation]]:
        return INDEX_PATTERNS.keys()
