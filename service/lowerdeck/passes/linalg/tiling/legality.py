"""Which reorderings of a structured op's iterations keep its result.

Two iterations depend on each other if they write one element of an output: they then differ only in the loops that the
output's map does not pin down, which carry it. The order of those must stay, unless the body only accumulates there,
where cutting a reduction loop is taken as a request to reorder the sum. If the buffers overlap, or the body has
effects, every loop carries a dependence. The maps decide, whatever the iterator types claim.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from lowerdeck.analysis.dependences import Dependences
from lowerdeck.analysis.effects import is_observable
from lowerdeck.analysis.reductions import reduction_of
from lowerdeck.dialects import linalg
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.diagnostics import Note
from lowerdeck.ir.operation import Effect
from lowerdeck.ir.types import MemRefType
from lowerdeck.passes.linalg.overlaps import check_overlaps, may_overlap
from lowerdeck.passes.refusal import Refusal, Unwise


class Carrier(NamedTuple):
    """Loops that carry a dependence, outermost first. `accumulates`: any order will do, one iteration at a time."""

    loops: Sequence[int]
    why: Unwise
    accumulates: bool = False


def carrying_loops(op: linalg.Structured, output: int) -> list[int]:
    map = op.maps()[op.input_count + output]
    return [loop for loop in range(map.dims) if loop not in map.result_dims]


def carriers(op: linalg.Structured, dependences: Dependences) -> Iterator[Carrier]:
    if (why := _through_memory(op, dependences)) is not None:
        yield Carrier(range(len(op.iterators())), why)
    for output in range(len(op.outs)):
        reduction = reduction_of(op, output)
        flags = reduction and reduction.combiner.attrs.get("overflowFlags")
        accumulates = reduction is not None and (flags is None or "none" in flags.text)
        why = Unwise(f"several iterations write one element of output {output}, and their order matters")
        yield Carrier(carrying_loops(op, output), why, accumulates)


def _through_memory(op: linalg.Structured, dependences: Dependences) -> Unwise | None:
    try:
        check_overlaps(op, dependences)
    except Refusal as refusal:
        return Unwise(refusal.reason, refusal.notes)
    for inner in op.walk()[1:]:
        if is_observable(inner):
            return Unwise("its body has an effect", [Note(f"'{inner.full_name}' has it", inner.loc)])
        buffers = [value for value in inner.operands if isinstance(value.type, MemRefType)]
        if op.results or isinstance(inner, linalg.IndexOp) or not inner.effects & Effect.READ:
            continue
        if not buffers or any(may_overlap(read, output, dependences) for read in buffers for output in op.outs):
            return Unwise("its body may read a buffer that it writes", [Note("the read is here", inner.loc)])
    return None


def check_cuts(found: Sequence[Carrier], cuts: Mapping[int, Mixed], is_single: Sequence[bool]) -> None:
    """`cuts` has the tile size of each loop that gets a sequential loop over its tiles, outermost first.

    The order stays if the cut loops are the first that carry, in their order, and all but the last go one by one.
    """
    for carrier in found:
        carrying = [loop for loop in carrier.loops if not is_single[loop]]
        cut = [loop for loop in cuts if loop in carrying]
        if not carrier.accumulates and (cut != carrying[: len(cut)] or any(cuts[loop] != 1 for loop in cut[:-1])):
            raise carrier.why
