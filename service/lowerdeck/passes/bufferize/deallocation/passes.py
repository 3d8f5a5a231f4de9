"""The passes that insert frees."""

from __future__ import annotations

from lowerdeck.analysis.survey import Survey
from lowerdeck.ir.operation import Operation
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.bufferize.deallocation.dealloc_op import free_later, free_now
from lowerdeck.passes.bufferize.deallocation.functions import Deallocation
from lowerdeck.passes.bufferize.module_pass import WholeModulePass
from lowerdeck.passes.bufferize.one_shot import OneShotBufferize

_DYNAMIC = "Let a private function return an i1 for each memref, which says whether the caller must free it."


class OwnershipBasedDeallocation(WholeModulePass, name="ownership-based-buffer-deallocation"):
    """Frees each heap buffer after its last use, with bufferization.dealloc. A function's caller owns its results."""

    private_function_dynamic_ownership: bool = option(default=False, help=_DYNAMIC)

    def run_on_module(self, module: Operation, context: Context) -> None:
        returns_flags = self.private_function_dynamic_ownership
        Deallocation(module, context.symbols, free_later, tensors_only=False, returns_flags=returns_flags).run()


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
    """Whether no pass has inserted frees since the last bufferization."""
    kinds = (OneShotBufferize, OwnershipBasedDeallocation, FreeTensorBuffers)
    return next((type(action) for action in reversed(context.ran) if type(action) in kinds), None) is OneShotBufferize


class FreeTensorBuffers(Pass, name="free-tensor-buffers"):
    """Frees the buffers that one-shot-bufferize has allocated earlier in the pipeline, and no others."""

    needs_symbol_table = True

    def planned_for(self, survey: Survey, context: Context) -> Pass | None:
        return self if has_unfreed_tensors(context) else None

    def run(self, root: Operation, context: Context) -> None:
        Deallocation(root, context.symbols, free_now, tensors_only=True).run()
