"""Common subexpression elimination."""

from __future__ import annotations

from lowerdeck.analysis.effects import is_observable, is_pure, may_be_isolated
from lowerdeck.ir.cfg import dominance_scopes
from lowerdeck.ir.interfaces import RegionBranch
from lowerdeck.ir.operation import Block, Effect, Operation
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.transforms.affine_rules import hide_forbidden_operands

Known = dict[object, Operation]


class EliminateCommonSubexpressions(Pass, name="cse"):
    """Replaces an op by an equal one that dominates it, and erases unused ops that have no effect."""

    def run(self, root: Operation, context: Context) -> None:
        _simplify_regions(root, {})
        hide_forbidden_operands(root)


def _simplify_regions(parent: Operation, known: Known) -> bool:
    """Returns whether any op inside is observable."""
    observable = False
    for region in parent.regions:
        added: list[list[object]] = []
        for block, entering in dominance_scopes(region):
            if entering:
                added.append([])
                observable |= _simplify_block(block, known, added[-1])
            else:
                for key in added.pop():
                    del known[key]
    return observable


def _simplify_block(block: Block, known: Known, added: list[object]) -> bool:
    observable = False
    reads: Known = {}  # the reads since the last op that may have written
    for op in block.ops:
        # A kernel keeps its own ops: there, the address of a global is the device's and not the host's.
        inside = bool(op.regions) and _simplify_regions(op, {} if op.keeps_constants or may_be_isolated(op) else known)
        if inside or is_observable(op):
            observable = True
            reads.clear()
        elif op.is_terminator:
            pass
        elif not any(result.uses for result in op.results):
            op.erase()
        elif _has_comparable_body(op) if op.regions else op.effects in (Effect.NONE, Effect.READ):
            key = _identity(op)
            table = reads if op.effects is Effect.READ else known
            earlier = table.setdefault(key, op)
            if earlier is not op:
                op.replace(earlier.results)
            elif table is known:
                added.append(key)
    return observable


def _has_comparable_body(op: Operation) -> bool:
    """Whether the op is pure and has one flat block, as linalg on tensors does. Comparing nests is quadratic."""
    region = op.regions[0]
    if isinstance(op, RegionBranch) or op.effects is not Effect.NESTED or len(op.regions) > 1:
        return False
    return len(region.blocks) == 1 and not any(inner.regions for inner in region.entry.ops) and is_pure(op)


def _body_identity(block: Block) -> object:
    """A key that is equal for two copies of a block: the block's own values are replaced by numbers."""
    numbers = {
        value: number for number, value in enumerate([*block.args, *(r for op in block.ops for r in op.results)])
    }
    return tuple(_description(op, tuple(numbers.get(value, value) for value in op.operands)) for op in block.ops)


def _description(op: Operation, operands: object) -> object:
    return type(op), operands, op.segments, op.result_types, frozenset(op.attrs.items())


def _identity(op: Operation) -> object:
    operands = tuple(sorted(op.operands, key=id)) if op.is_commutative else op.operands
    return _description(op, (operands, _body_identity(op.regions[0].entry)) if op.regions else operands)
