"""The passes that insert frees."""

from __future__ import annotations

from lowerdeck.analysis.survey import Survey
from lowerdeck.dialects import func
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.symbols import nearest_table
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.bufferize.deallocation.dealloc_op import free_later, free_now
from lowerdeck.passes.bufferize.deallocation.functions import Deallocation
from lowerdeck.passes.bufferize.one_shot import OneShotBufferize

_DYNAMIC = "Let a private function return an i1 for each memref, which says whether the caller must free it."


class OwnershipBasedDeallocation(Pass, name="ownership-based-buffer-deallocation"):
    """Frees each heap buffer after its last use, with bufferization.dealloc. A function's caller owns its results."""

    private_function_dynamic_ownership: bool = option(default=False, help=_DYNAMIC)

    def run(self, root: Operation, context: Context) -> None:
        if isinstance(root, func.FuncOp):
            # Callers and callees must agree, so the turn of the first function serves for all.
            earlier = root.prev
            while earlier is not None and not isinstance(earlier, func.FuncOp):
                earlier = earlier.prev
            if earlier is not None:
                return
            root = nearest_table(root)
        returns_flags = self.private_function_dynamic_ownership
        deallocation = Deallocation(root, context.symbols, free_later, tensors_only=False, returns_flags=returns_flags)
        deallocation.run()


class DeallocationPipeline(Pass, name="buffer-deallocation-pipeline"):
    """Frees each heap buffer after its last use, with memref.dealloc. A function's caller owns its results."""

    private_function_dynamic_ownership: bool = option(default=False, help=_DYNAMIC)

    def expansion(self) -> str:
        dynamic = f"private-function-dynamic-ownership={self.private_function_dynamic_ownership}"
        return (
            f"expand-realloc{{emit-deallocs=false}},ownership-based-buffer-deallocation{{{dynamic}}},"
            "bufferization-lower-deallocations"
        )


def has_unfreed_tensors(context: Context) -> bool:
    frees = (OwnershipBasedDeallocation, FreeTensorBuffers)
    return context.has_run(OneShotBufferize) and not any(map(context.has_run, frees))


class FreeTensorBuffers(Pass, name="free-tensor-buffers"):
    """Frees the buffers that one-shot-bufferize has allocated earlier in the pipeline, and no others."""

    needs_symbol_table = True

    def planned_for(self, survey: Survey, context: Context) -> Pass | None:
        return self if has_unfreed_tensors(context) else None

    def run(self, root: Operation, context: Context) -> None:
        Deallocation(root, context.symbols, free_now, tensors_only=True).run()
