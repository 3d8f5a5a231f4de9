"""Reuses stack slots for the ranked descriptors behind unranked memrefs, so that loops do not grow the stack.

An op may overwrite the descriptor that it made earlier, unless that one is still live. A value reaches a later
iteration only as an argument of the loop header (a *carrier*), or through memory. So an op with one more slot than
there are carriers around it always finds a slot that no carrier points to.
"""

from __future__ import annotations

from lowerdeck.dialects import llvm
from lowerdeck.dialects.builtin import CastOp
from lowerdeck.dialects.function_like import ReturnLike
from lowerdeck.ir.cfg import dominator_tree, reverse_postorder
from lowerdeck.ir.interfaces import CallLike, ElementAccess, ViewLike
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Block, Effect, Operation, Region, Use, Value
from lowerdeck.ir.types import ScalarType, UnrankedMemRefType

_MAX_CARRIERS = 16  # the search for a free slot takes the square of this many ops

# The unranked loop arguments that a block can see. None: there may be others, or too many.
Carriers = tuple[Value, ...] | None


class UnrankedLifetimes:
    """Owned by one conversion, and analyses each function once."""

    def __init__(self, index_type: Type) -> None:
        self._converted_type = llvm.StructType((index_type, llvm.PTR))
        self._carriers: dict[Block, Carriers] = {}

    def still_in_use(self, unranked: Value) -> Carriers:
        """The values that may hold the same op's result from an earlier iteration."""
        assert unranked.op is not None
        return self.survey(unranked.op) if _escapes(unranked) else ()

    def survey(self, op: Operation) -> Carriers:
        """The carriers around an op. Call this before taking blocks out of its function."""
        assert op.parent is not None
        if op.parent not in self._carriers:
            function = next(parent for parent in op.ancestors() if parent.is_isolated)
            is_stored = any(map(self._stores_unranked, function.walk()))
            for region in function.regions:
                self._survey_region(region, None if is_stored else ())
        return self._carriers.get(op.parent)

    def _is_unranked(self, value: Value) -> bool:
        return isinstance(value.type, UnrankedMemRefType) or value.type is self._converted_type

    def _stores_unranked(self, op: Operation) -> bool:
        return isinstance(op, ElementAccess) and not op.results and self._is_unranked(op.operands[0])

    def _survey_region(self, region: Region, outer: Carriers) -> None:
        if region.is_empty:
            return
        known, order = self._carriers, reverse_postorder(region)
        position = {block: index for index, block in enumerate(order)}
        back_edges = [(block, to) for block in order for to in block.successors if position[to] <= position[block]]
        headers = {to for _, to in back_edges}
        if region.parent is not None and not region.parent.is_isolated:
            headers.add(region.entry)  # the op may run its region many times
        carried = {header: tuple(arg for arg in header.args if self._is_unranked(arg)) for header in headers}
        children, pending = dominator_tree(region), [(region.entry, outer)]
        while pending:
            block, carriers = pending.pop()
            if carriers is not None:
                carriers += carried.get(block, ())
            known[block] = carriers = None if carriers is None or len(carriers) > _MAX_CARRIERS else carriers
            pending += [(child, carriers) for child in children.get(block, ())]
        # A loop with a second entry has arguments that do not dominate its blocks.
        if not all(set(carried[header]) <= set(known[block] or ()) for block, header in back_edges):
            known.update(dict.fromkeys(order))
        for block in order:
            for inner in (inner for op in block.ops if not op.is_isolated for inner in op.regions):
                self._survey_region(inner, known[block])


def _escapes(unranked: Value) -> bool:
    """Whether the descriptor may be used after the op that takes it."""
    pending = [unranked]
    while pending:
        for use in pending.pop().operand_uses():
            if isinstance(use.op, CastOp):
                pending += use.op.results
            elif not _only_reads_descriptor(use):
                return True
    return False


def _only_reads_descriptor(use: Use) -> bool:
    """A view builds a descriptor of its own, and the calling convention copies one that is returned."""
    op = use.op
    if isinstance(op, CallLike | ReturnLike | ViewLike | llvm.ExtractValueOp):
        return True
    if op.signature.effects:
        return bool(use.effect)  # it is the buffer, and not a value that is stored
    is_query = bool(op.results) and all(isinstance(type, ScalarType) for type in op.result_types)
    return is_query and op.effects is Effect.NONE
