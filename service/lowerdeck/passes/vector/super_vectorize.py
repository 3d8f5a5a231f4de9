"""Chooses the affine loops that become the dimensions of vectors.

A loop can be one if no trip touches memory that another writes. `wide_loops.py` does the rewriting.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from lowerdeck.analysis.dependences import Conflict, Dependences
from lowerdeck.analysis.reductions import reductions
from lowerdeck.dialects import affine
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.interfaces import IndexedAccess
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import INDEX
from lowerdeck.passes.base import Context, Pass, integers, option
from lowerdeck.passes.loops.affine_terms import AffineTerms
from lowerdeck.passes.loops.counted import largest_step, restore_affine_rules, variable_of
from lowerdeck.passes.refusal import Refusal, remarking
from lowerdeck.passes.vector.limits import limit_shape
from lowerdeck.passes.vector.wide_loops import subscripts_of, widen_loops

_ANY_DIMENSION = -1


class LoopVectorizer:
    """`fastest_varying` may name the one memref dimension, counted from the last, along which each loop must run."""

    def __init__(
        self,
        dependences: Dependences,
        shape: Sequence[int],
        fastest_varying: Sequence[int] = (),
        *,
        with_reductions: bool = False,
    ) -> None:
        self._dependences, self._shape, self._with_reductions = dependences, shape, with_reductions
        self._fastest_varying = fastest_varying or [_ANY_DIMENSION] * len(shape)
        self._conflicts: dict[Operation, Conflict | None] = {}

    def vectorize(self, loop: affine.ForOp) -> None:
        """Makes the loop the vectors' first dimension, and loops inside it the others."""
        widen_loops(loop, self._choose(loop, 0), reductions(loop) or ())

    def _choose(self, loop: affine.ForOp, axis: int) -> dict[Operation, int]:
        self._check(loop, axis)
        sizes: dict[Operation, int] = {loop: self._shape[axis]}
        if axis + 1 < len(self._shape):
            pending = loop.children()
            while pending:
                op = pending.pop()
                if isinstance(op, affine.ForOp):
                    with suppress(Refusal):
                        sizes |= self._choose(op, axis + 1)
                if op not in sizes:
                    pending += op.children()
            if len(sizes) == 1:
                raise Refusal("no loop inside it can be the next dimension of the vectors")
        return sizes

    def _check(self, loop: affine.ForOp, axis: int) -> None:
        if loop.step * self._shape[axis] > largest_step(INDEX):
            raise Refusal(f"its step times {self._shape[axis]} would not fit in 32 bits")
        if loop.results and not self._with_reductions:
            raise Refusal("it carries values, and vectorize-reductions is off")
        if loop.results and (len(self._shape) > 1 or reductions(loop) is None):
            raise Refusal("it carries a value that is not a reduction")
        if (wanted := self._fastest_varying[axis]) != _ANY_DIMENSION and _dimensions_along(loop) - {wanted}:
            raise Refusal("it runs along another dimension than test-fastest-varying names")
        if loop not in self._conflicts:
            self._conflicts[loop] = self._dependences.carried_by(loop)
        if (conflict := self._conflicts[loop]) is not None:
            raise Refusal(str(conflict), conflict.notes)


def _dimensions_along(loop: affine.ForOp) -> set[int]:
    terms = AffineTerms()
    return {
        dimension
        for op in loop.walk()
        if isinstance(op, IndexedAccess)
        for dimension, subscript in enumerate(reversed(subscripts_of(op, terms)))
        if variable_of(loop) in terms.inputs(subscript)
    }


class SuperVectorize(Pass, name="affine-super-vectorize"):
    """Vectorizes the innermost affine loops whose trips are independent."""

    virtual_vector_size: tuple[str, ...] = option(default=(), help="The shape of the vectors: one size for each loop.")
    test_fastest_varying: tuple[str, ...] = option(
        default=(), help="For each loop, the memref dimension that it must run along, counted from the last."
    )
    vectorize_reductions: bool = option(default=False, help="Also vectorize loops that reduce into iter_args.")

    def run(self, root: Operation, context: Context) -> None:
        shape = integers(self, "virtual-vector-size", self.virtual_vector_size, least=1)
        varying = integers(self, "test-fastest-varying", self.test_fastest_varying, least=_ANY_DIMENSION)
        if varying and len(varying) != len(shape):
            raise CompileError("invalid_option", f"{self.name} needs a test-fastest-varying for each vector size")
        if self.vectorize_reductions and len(shape) > 1:
            raise CompileError("invalid_option", f"{self.name} vectorizes reductions only with one vector size")
        if not shape:
            message, hint = f"{self.name} changes nothing without a vector size", "give it virtual-vector-size=8"
            context.warn("ignored_option", message, hint=hint)
            return
        limit_shape(shape, root.loc)
        vectorizer = LoopVectorizer(
            Dependences(context.symbols), shape, varying, with_reductions=self.vectorize_reductions
        )
        done: set[Operation] = set()  # the ops around vectorized loops
        for loop in reversed(root.walk()):
            if isinstance(loop, affine.ForOp) and loop not in done:
                with remarking(context, "vectorized", loop):
                    around = list(loop.ancestors())
                    vectorizer.vectorize(loop)
                    done.update(around)
        restore_affine_rules(root, context.symbols)
