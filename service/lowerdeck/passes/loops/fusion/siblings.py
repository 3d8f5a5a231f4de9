"""Fuses two loops of one block that have the same trips: affine.for, scf.for, scf.parallel or scf.forall.

Sequential loops may be fused unless a trip of the later loop conflicts with a later trip of the earlier one. Parallel
loops may be fused only if each conflict is within one iteration.
"""

from __future__ import annotations

from lowerdeck.analysis.dependences import Dependences, Instance, accesses_in, differ, precedes
from lowerdeck.dialects import affine, scf
from lowerdeck.dialects.affine.arithmetic import known
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.affine import AffineExpr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.interfaces import LoopLike
from lowerdeck.ir.operation import Effect, Operation, replace_all_uses
from lowerdeck.passes.loops import counted
from lowerdeck.passes.loops.affine_terms import AffineTerms
from lowerdeck.passes.loops.fusion.adjacency import followers, move_after
from lowerdeck.passes.loops.nests import LoopT, branch_on, refuse_if, with_inits
from lowerdeck.passes.refusal import Refusal

_MAX_COMPARED = 4  # levels of the ops that compute two bounds
_MUST_AGREE = ("mapping", "unsignedCmp")


def fuse_siblings(target: LoopT, source: LoopT, dependences: Dependences) -> LoopT:
    """Returns the fused loop, in which the results of `target` come first. The bodies keep the order of the loops."""
    kinds = affine.ForOp | scf.ForOp | scf.ParallelOp | scf.ForallOp
    if type(target) is not type(source) or not isinstance(target, kinds):
        raise Refusal(f"'{target.name}' cannot be fused with '{source.name}'")
    if target is source or target.parent is not source.parent:
        raise Refusal("they are not two loops of one block")
    first, second = (target, source) if target.is_before(source) else (source, target)
    terms, aligned = AffineTerms(), None
    if isinstance(first, affine.ForOp) and isinstance(second, affine.ForOp):
        aligned = _aligned_variable(first, second, terms)
    elif not have_same_trips(first, second):
        raise Refusal("their bounds, steps or mappings differ")
    mapping = None if aligned is None else terms.bind([aligned])

    def is_reordered(earlier: Instance, later: Instance) -> str:
        trip = later.iteration(second) if mapping is None else later.apply(*mapping)
        return (differ if first.is_parallel else precedes)(trip, earlier.iteration(first))

    moved = followers(first, second, dependences)
    refuse_if(dependences.find(accesses_in(first), accesses_in(second), (first, second), is_reordered))
    if accesses_in(first.regions[0].entry.terminator):
        raise Refusal("a reduction of the earlier loop touches memory")

    move_after(moved, second)
    old, body, rank = first.regions[0].entry, second.regions[0].entry, len(first.ranges())
    start, variables = body.first, body.args[:rank]
    if aligned is not None and old.args[0].uses:
        variables = [terms.value(Builder(first.loc, body, start), aligned)]
    replace_all_uses(old.args[:rank], variables)
    own = body.args[rank:]
    added = [body.add_argument(argument.type) for argument in old.args[rank:]]
    replace_all_uses(old.args[rank:], added)
    body.args[rank:] = [*added, *own] if first is target else [*own, *added]
    ends = [loop.regions[0].entry.terminator for loop in (target, source)]
    for end in ends:
        end.detach()
    old.move_ops(body, start if start is not None and start.parent is body else None)
    body.insert(_merged_terminator(*ends))
    inits = [value for loop in (target, source) for value in loop.operands[len(loop.operands) - len(loop.results) :]]
    fused = with_inits(second, inits)
    target.replace(fused.results[: len(target.results)])
    source.replace(fused.results[len(target.results) :])
    return fused


def fuse_under_guard(first: affine.ForOp, second: affine.ForOp, dependences: Dependences) -> affine.ForOp | None:
    """For a later loop over a part of the earlier one's range: its body runs under an affine.if. Else None."""
    terms = AffineTerms()
    (lowers, uppers), (inner_lowers, inner_uppers) = terms.bounds(first), terms.bounds(second)
    if first.results or second.results or first.step != 1 or second.step != 1:
        return None
    margins = [inner - outer for inner in inner_lowers for outer in lowers]
    margins += [outer - inner for inner in inner_uppers for outer in uppers]
    numbers = [terms.constant(margin) for margin in margins]
    if not any(numbers) or any(number is None or number < 0 for number in numbers):
        return None
    moved = followers(first, second, dependences)

    def is_reordered(earlier: Instance, later: Instance) -> str:
        return precedes(later.iteration(second), earlier.iteration(first))

    refuse_if(dependences.find(accesses_in(first), accesses_in(second), (first, second), is_reordered))
    move_after(moved, second)
    body, old = second.body.entry, first.body.entry
    variable, ops = terms.dim(body.args[0]), body.ops[:-1]
    inside = [variable - lower for lower in inner_lowers if [lower] != lowers]
    inside += [upper - variable - 1 for upper in inner_uppers if [upper] != uppers]
    guarded = branch_on(Builder.ahead_of(body.terminator), terms, inside, has_else=False).then_region.entry
    for op in ops:
        op.detach()
        guarded.insert(op, guarded.terminator)
    terms.set_bounds(second, lowers, uppers)
    old.args[0].replace_uses(body.args[0])
    old.terminator.erase()
    old.move_ops(body, body.first)
    first.erase()
    return second


def _merged_terminator(one: Operation, other: Operation) -> Operation:
    if isinstance(one, scf.InParallelOp):
        other.regions[0].entry.move_ops(one.body.entry)
        other.erase()
        return one
    regions = [region.take() for end in (one, other) for region in end.regions]
    merged = type(one)(one.loc, (*one.operands, *other.operands), (), one.attrs, regions)
    one.erase()
    other.erase()
    return merged


def have_same_trips(first: LoopLike, second: LoopLike) -> bool:
    """For two scf loops of one kind."""
    ones, others = first.ranges(), second.ranges()
    if len(ones) != len(others) or any(first.attrs.get(key) is not second.attrs.get(key) for key in _MUST_AGREE):
        return False
    return all(
        one.variable.type is other.variable.type and all(map(_are_equal, one[1:], other[1:]))
        for one, other in zip(ones, others, strict=True)
    )


def _are_equal(one: Mixed | None, other: Mixed | None, depth: int = _MAX_COMPARED) -> bool:
    if one is None or other is None:
        return False
    one, other = known(one), known(other)
    if isinstance(one, int) or isinstance(other, int) or one is other:
        return one == other
    a, b = one.op, other.op
    if a is None or b is None or type(a) is not type(b) or not depth or one.type is not other.type:
        return False
    if a.effects is not Effect.NONE or a.regions or len(a.results) > 1 or a.attrs != b.attrs:
        return False
    pairs = zip(a.operands, b.operands, strict=False)
    return len(a.operands) == len(b.operands) and all(_are_equal(x, y, depth - 1) for x, y in pairs)


def _aligned_variable(first: affine.ForOp, second: affine.ForOp, terms: AffineTerms) -> AffineExpr:
    """The variable of `first` in the trip that has the same number as the present one of `second`."""
    (lowers, uppers), (other_lowers, other_uppers) = terms.bounds(first), terms.bounds(second)
    variable = terms.dim(counted.variable_of(second))
    if first.step == second.step and (set(lowers), set(uppers)) == (set(other_lowers), set(other_uppers)):
        return variable
    trips = counted.known_trips(first)
    if len(lowers) == len(other_lowers) == 1:
        is_shifted = first.step == second.step and len(uppers) == len(other_uppers) == 1
        is_shifted = is_shifted and terms.constant(uppers[0] - lowers[0] - (other_uppers[0] - other_lowers[0])) == 0
        if is_shifted:
            return variable - other_lowers[0] + lowers[0]
        if trips is not None and trips == counted.known_trips(second):
            return (variable - other_lowers[0]) // second.step * first.step + lowers[0]
    raise Refusal("their trip counts may differ")
