"""Steps that bufferize, and the sets of patterns on tensors."""

from __future__ import annotations

from lowerdeck.dialects.transform.base import SIGNATURE, Braced, InPlaceOp, PatternSetOp, RewriteOp
from lowerdeck.dialects.transform.types import OpHandleType
from lowerdeck.ir.fields import Attr, Operand, OptionalAttr, Result
from lowerdeck.ir.types import I32
from lowerdeck.syntax.kinds import BOOLEAN, STRING, Cases

LAYOUTS = Cases(("InferLayoutMap", "IdentityLayoutMap", "FullyDynamicLayoutMap"), I32)
_SETS = "transform.apply_patterns"


class OneShotBufferizeOp(RewriteOp, name="transform.bufferization.one_shot_bufferize"):
    """Runs `one-shot-bufferize` on a module or a function."""

    function_boundary_type_conversion = OptionalAttr(LAYOUTS)
    allow_return_allocs_from_loops = Attr(BOOLEAN, default=False)
    allow_unknown_ops = Attr(BOOLEAN, default=False)
    bufferize_function_boundaries = Attr(BOOLEAN, default=False)
    dump_alias_sets = Attr(BOOLEAN, default=False)
    test_analysis_only = Attr(BOOLEAN, default=False)
    print_conflicts = Attr(BOOLEAN, default=False)
    check_parallel_regions = Attr(BOOLEAN, default=True)
    memcpy_op = Attr(STRING, default="memref.copy")
    format = (Braced("layout", "function_boundary_type_conversion", LAYOUTS), f"$target {SIGNATURE}")

    def verify(self) -> None:
        if self.memcpy_op not in ("memref.copy", "linalg.copy"):
            raise self.error(f"copies with memref.copy or linalg.copy, not with '{self.memcpy_op}'")


class EmptyToAllocTensorOp(RewriteOp, name="transform.bufferization.empty_tensor_to_alloc_tensor"):
    """Rewrites a tensor.empty as a bufferization.alloc_tensor."""

    target = Operand(OpHandleType("tensor.empty"))
    transformed = Result(OpHandleType("bufferization.alloc_tensor"))


class EliminateEmptyTensorsOp(InPlaceOp, name="transform.bufferization.eliminate_empty_tensors"):
    """Runs `eliminate-empty-tensors` inside the target."""


class BufferLoopHoistingOp(InPlaceOp, name="transform.bufferization.buffer_loop_hoisting"):
    """Runs `buffer-loop-hoisting` on the module of the target."""


class TilingCanonicalizationOp(PatternSetOp, name=f"{_SETS}.linalg.tiling_canonicalization"):
    """The patterns of `canonicalize`, which tidy what tiling makes."""


class ResolveDimsOp(PatternSetOp, name=f"{_SETS}.memref.resolve_ranked_shaped_type_result_dims"):
    """Takes the sizes of a tensor from the operands of the op that makes it."""
