"""Named ops to linalg.generic."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import affine, linalg
from lowerdeck.dialects.linalg.structured import MEMOIZED_MAPS, implied_results
from lowerdeck.ir.affine import AffineExpr, AffineMap
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import INDEX
from lowerdeck.passes.base import PatternPass
from lowerdeck.rewrite.walk import Patterns, Replacement, Rewriter
from lowerdeck.syntax.registry import OPS

STRUCTURED_OPS = [definition for definition in OPS.values() if issubclass(definition, linalg.Structured)]
PATTERNS: Patterns[Rewriter] = Patterns()


def as_generic(
    builder: Builder,
    op: linalg.Structured,
    ins: Sequence[Value] | None = None,
    outs: Sequence[Value] | None = None,
    maps: Sequence[AffineMap] | None = None,
    iterators: Sequence[str] | None = None,
) -> linalg.GenericOp:
    """A linalg.generic that takes the body of `op`, and is like it in all that is not given."""
    taken = {*op.signature.attrs, *linalg.GenericOp.signature.attrs, MEMOIZED_MAPS}
    outs = op.outs if outs is None else outs
    return builder.build(
        linalg.GenericOp,
        {key: attr for key, attr in op.attrs.items() if key not in taken},
        inputs=op.ins if ins is None else ins,
        outputs=outs,
        indexing_maps=maps or op.maps(),
        iterator_types=op.iterators() if iterators is None else iterators,
        tensors=implied_results(outs),
        body=op.body.take(),
    )


def reindex(op: linalg.Structured, old_loops: Sequence[AffineExpr]) -> None:
    """Corrects the linalg.index ops of a body that has moved: `old_loops` gives each old loop from the new ones."""
    for index in op.body.entry.ops:
        if not isinstance(index, linalg.IndexOp):
            continue
        builder, loops = Builder.ahead_of(index), len(op.iterators())
        map, used = AffineMap(loops, 0, (old_loops[index.dim],)).drop_unused_inputs(range(loops))
        new = [builder.build(linalg.IndexOp, dim=loop).result for loop in used]
        index.replace(new if map.is_identity else [builder.value(affine.ApplyOp, new, INDEX, {"map": map})])


def generalize(op: linalg.Structured) -> linalg.GenericOp:
    if isinstance(op, linalg.GenericOp):
        return op
    generic = as_generic(Builder.ahead_of(op), op)
    op.replace(generic.results)
    return generic


@PATTERNS.on(*(definition for definition in STRUCTURED_OPS if definition is not linalg.GenericOp))
def _generalize(op: linalg.Structured, rewriter: Rewriter) -> Replacement:
    return as_generic(rewriter, op).results


class GeneralizeNamedOps(PatternPass, name="linalg-generalize-named-ops"):
    """Rewrites every named linalg op as the linalg.generic that it stands for."""

    patterns = PATTERNS
