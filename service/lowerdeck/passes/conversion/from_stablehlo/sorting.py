"""The sort op. It is always stable, which `is_stable = false` also allows."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from lowerdeck.dialects.stablehlo.sorting import SortOp
from lowerdeck.passes.conversion.arrays import Array, FrontEnd, Scalar
from lowerdeck.passes.conversion.arrays.sorting import sort
from lowerdeck.passes.conversion.from_stablehlo.constraints import require_one_shape
from lowerdeck.passes.conversion.from_stablehlo.table import LOWERINGS


@LOWERINGS.on(SortOp)
def _sort(op: SortOp, a: FrontEnd, *inputs: Array) -> list[Array]:
    def precedes(firsts: Sequence[Scalar], seconds: Sequence[Scalar]) -> Scalar:
        """The comparator takes its arguments in pairs: both elements of one input, then both of the next."""
        return a.on_elements(op.comparator)(*itertools.chain(*zip(firsts, seconds, strict=True)))[0]

    return sort(a, require_one_shape(op, a, inputs, "C3"), op.dimension, precedes)
