"""Named ops to linalg.generic."""

from __future__ import annotations

from lowerdeck.dialects import linalg
from lowerdeck.dialects.linalg.structured import MEMOIZED_MAPS
from lowerdeck.passes.base import PatternPass
from lowerdeck.rewrite.walk import Patterns, Replacement, Rewriter
from lowerdeck.syntax.registry import OPS

STRUCTURED_OPS = [definition for definition in OPS.values() if issubclass(definition, linalg.Structured)]
PATTERNS: Patterns[Rewriter] = Patterns()


@PATTERNS.on(*(definition for definition in STRUCTURED_OPS if definition is not linalg.GenericOp))
def _generalize(op: linalg.Structured, rewriter: Rewriter) -> Replacement:
    taken = {*op.signature.attrs, *linalg.GenericOp.signature.attrs, MEMOIZED_MAPS}
    return rewriter.build(
        linalg.GenericOp,
        {key: attr for key, attr in op.attrs.items() if key not in taken},
        inputs=op.ins,
        outputs=op.outs,
        indexing_maps=op.maps(),
        iterator_types=op.iterators(),
        tensors=op.result_types,
        body=op.body.take(),
    ).results


class GeneralizeNamedOps(PatternPass, name="linalg-generalize-named-ops"):
    """Rewrites every named linalg op as the linalg.generic that it stands for."""

    patterns = PATTERNS
