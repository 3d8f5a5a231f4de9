"""Steps that reshape one loop or one nest, and the sets of patterns for scf and memref."""

from __future__ import annotations

from lowerdeck.dialects.transform.base import SIGNATURE, InPlaceOp, PatternSetOp, RewriteOp, TransformOp
from lowerdeck.dialects.transform.types import OP_HANDLE
from lowerdeck.ir.fields import Attr, Operand, Result, Results
from lowerdeck.ir.types import I64
from lowerdeck.syntax.kinds import BOOLEAN, STRING, Integer


class UnrollOp(InPlaceOp, name="transform.loop.unroll"):
    """Unrolls an scf.for or an affine.for."""

    factor = Attr(Integer(I64, "a positive number", lambda factor: factor > 0))
    consumes = ("target",)


class _Consuming(TransformOp):
    target = Operand(OP_HANDLE)
    format = f"$target {SIGNATURE}"
    consumes = ("target",)


class PeelOp(_Consuming, name="transform.loop.peel"):
    """Moves the last, partial step of an scf.for, or its first trip, to a loop of its own."""

    peel_front = Attr(BOOLEAN, default=False)
    fail_if_already_divisible = Attr(BOOLEAN, default=False)
    peeled_loop = Result(OP_HANDLE)
    remainder_loop = Result(OP_HANDLE)


class CoalesceOp(RewriteOp, name="transform.loop.coalesce"):
    """Makes one loop of the perfect nest that starts at a loop."""


class OutlineOp(_Consuming, name="transform.loop.outline"):
    """Moves a loop into a new function, and calls that."""

    func_name = Attr(STRING)
    function = Result(OP_HANDLE)
    call = Result(OP_HANDLE)


class ForallToForOp(_Consuming, name="transform.loop.forall_to_for"):
    """Rewrites an scf.forall as a nest of scf.for, with one result for each loop."""

    transformed = Results(OP_HANDLE)


class ForallToParallelOp(_Consuming, name="transform.loop.forall_to_parallel"):
    """Rewrites an scf.forall on buffers as an scf.parallel."""

    transformed = Results(OP_HANDLE)


class PromoteIfOneIterationOp(InPlaceOp, name="transform.loop.promote_if_one_iteration"):
    """Replaces a loop that runs once by its body."""

    consumes = ("target",)


class HoistSubsetsOp(InPlaceOp, name="transform.loop.hoist_loop_invariant_subsets"):
    """Makes a loop carry the fixed parts of a tensor that it reads and writes."""


class LoopCanonicalizationPatternsOp(PatternSetOp, name="transform.apply_patterns.scf.for_loop_canonicalization"):
    """Decides affine.min and affine.max by the bounds of the loops around them."""


class FoldViewsPatternsOp(PatternSetOp, name="transform.apply_patterns.memref.fold_memref_alias_ops"):
    """The patterns of `fold-memref-alias-ops`."""


class ExpandMemRefPatternsOp(PatternSetOp, name="transform.apply_patterns.memref.expand_ops"):
    """The patterns of `memref-expand`."""


class ExpandMetadataPatternsOp(PatternSetOp, name="transform.apply_patterns.memref.expand_strided_metadata"):
    """The patterns of `expand-strided-metadata`."""
