"""Vectorises all that can be inside an op, and tidies up."""

from __future__ import annotations

from lowerdeck.analysis.dependences import Dependences
from lowerdeck.dialects import linalg, memref, tensor
from lowerdeck.dialects.linalg.building import named
from lowerdeck.dialects.linalg.elementwise import CopyOp
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.interfaces import DestinationStyle, RegionBranch
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import MemRefType
from lowerdeck.passes.linalg import from_tensor
from lowerdeck.passes.linalg.destinations import expand
from lowerdeck.passes.linalg.vectorize import vectorize
from lowerdeck.passes.refusal import Refusal
from lowerdeck.passes.transforms.dead_code import remove_dead_code
from lowerdeck.passes.vector.patterns import subsets
from lowerdeck.rewrite.greedy import GreedyPatterns, GreedyRewriter

Refused = list[tuple[Operation, Refusal]]


def vectorize_children(
    root: Operation, patterns: GreedyPatterns, dependences: Dependences, *, pads: bool = False, contracts: bool = False
) -> Refused:
    """Then applies `patterns`, and folds transfers with the slices around them. Returns the ops that were left."""
    refused: Refused = []
    pending = root.walk()[:0:-1]
    while pending:
        op = pending.pop()
        try:
            if isinstance(op, memref.CopyOp):
                _vectorize_copy(op, dependences=dependences)
            elif op.parent is not None and _is_candidate(op, pads=pads):
                vectorize(op, contracts=contracts, dependences=dependences)
        except Refusal as refusal:
            if isinstance(op, tensor.PadOp) and op.parent is not None:  # its parts may still be static
                pending += expand(op, from_tensor.PATTERNS[tensor.PadOp])
            elif not isinstance(op, tensor.InsertSliceOp):
                refused.append((op, refusal))
    GreedyRewriter(root, GreedyPatterns.joined(patterns, subsets.FOLD_SLICES, subsets.FORWARD_WRITES)).run()
    remove_dead_code(root)
    return refused


def _is_candidate(op: Operation, *, pads: bool) -> bool:
    if isinstance(op, tensor.InsertSliceOp):  # what another op updates can be written in place, with no copy at all
        return not isinstance(op.source.op, DestinationStyle | RegionBranch)
    return isinstance(op, linalg.Structured | linalg.Relayout) or (pads and isinstance(op, tensor.PadOp))


def _vectorize_copy(op: Operation, *, dependences: Dependences) -> None:
    if not all(isinstance(type, MemRefType) for type in op.operand_types):
        raise Refusal("its buffers have no rank")
    named(Builder.ahead_of(op), CopyOp, op.operands[:1], op.operands[1])
    copy = op.prev
    assert copy is not None
    try:
        vectorize(copy, dependences=dependences)
    except Refusal:
        copy.erase()
        raise
    op.erase()
