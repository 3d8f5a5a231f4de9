"""Stack room for the ranked descriptor behind an unranked memref, which a loop must not take anew on each pass.

An op may overwrite the descriptor that it made earlier, unless that one is still in use. A value reaches a later
pass of a loop only as an argument of the loop's first block, or through memory. So an op with one slot more than
there are such arguments around it always finds a slot that none of them points to.
"""

from __future__ import annotations

from functools import reduce
from weakref import WeakKeyDictionary

from lowerdeck.dialects import llvm
from lowerdeck.dialects.builtin import CastOp
from lowerdeck.dialects.function_like import ReturnLike
from lowerdeck.ir.cfg import dominator_tree, reverse_postorder
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Block, Operation, Region, Value
from lowerdeck.ir.types import UnrankedMemRefType
from lowerdeck.passes.conversion.to_llvm.converter import Converter

_MAX_CARRIERS = 16  # the search for a free slot takes the square of this many ops

# The unranked loop arguments that a block can see. None: there may be others, or too many.
Carriers = tuple[Value, ...] | None
_SURVEYS: WeakKeyDictionary[Converter, dict[Block, Carriers]] = WeakKeyDictionary()


def reusable_slot(cv: Converter, unranked: Value, type: Type) -> Value | None:
    """Room in the frame for the descriptor of the result `unranked`. None if it needs new room each time."""
    assert unranked.op is not None
    carriers = survey(cv, unranked.op) if _escapes(unranked) else ()
    if carriers is None:
        return None
    # A loop may start with poison as its argument.
    taken = [cv.like(llvm.FreezeOp, cv.extract(cv.get(carrier), 1)) for carrier in carriers]
    slot = cv.stack_slot(type)
    for _ in taken:
        is_taken = reduce(lambda a, b: cv.like(llvm.OrOp, a, b), [cv.compare("eq", slot, other) for other in taken])
        slot = cv.like(llvm.SelectOp, is_taken, cv.stack_slot(type), slot)
    return slot


def survey(cv: Converter, op: Operation) -> Carriers:
    """The carriers around an op. A function is surveyed once: call this before taking blocks out of it."""
    known = _SURVEYS.setdefault(cv, {})
    assert op.parent is not None
    if op.parent not in known:
        function = next(parent for parent in op.ancestors() if parent.is_isolated)
        is_stored = any(_stores_unranked(cv, inner) for inner in function.walk())
        for region in function.regions:
            _survey_region(cv, region, None if is_stored else (), known)
    return known.get(op.parent)


def _is_unranked(cv: Converter, value: Value) -> bool:
    return isinstance(value.type, UnrankedMemRefType) or value.type is llvm.StructType((cv.index_type, llvm.PTR))


def _stores_unranked(cv: Converter, op: Operation) -> bool:
    return op.name.endswith(".store") and _is_unranked(cv, op.operands[0])


def _escapes(unranked: Value) -> bool:
    """Whether it is passed on, rather than only read."""
    pending = [unranked]
    while pending:
        value = pending.pop()
        for user in value.uses:
            is_reader = user.dialect == "memref" and not (user.is_terminator or user.name.endswith(".store"))
            if isinstance(user, CastOp):
                pending += user.results
            elif not (is_reader or isinstance(user, ReturnLike | llvm.ExtractValueOp) or ".call" in user.name):
                return True
    return False


def _survey_region(cv: Converter, region: Region, outer: Carriers, known: dict[Block, Carriers]) -> None:
    if region.is_empty:
        return
    order = reverse_postorder(region)
    position = {block: index for index, block in enumerate(order)}
    back_edges = [(block, to) for block in order for to in block.successors if position[to] <= position[block]]
    headers = {to for _, to in back_edges}
    if region.parent is not None and not region.parent.is_isolated:
        headers.add(region.entry)  # the op may run its region many times
    carried = {header: tuple(arg for arg in header.args if _is_unranked(cv, arg)) for header in headers}
    children, pending = dominator_tree(region), [(region.entry, outer)]
    while pending:
        block, carriers = pending.pop()
        if carriers is not None:
            carriers += carried.get(block, ())
        known[block] = carriers = None if carriers is None or len(carriers) > _MAX_CARRIERS else carriers
        pending += [(child, carriers) for child in children.get(block, ())]
    # A loop with a second way in has arguments that its blocks cannot see.
    if not all(set(carried[header]) <= set(known[block] or ()) for block, header in back_edges):
        known.update(dict.fromkeys(order))
    for block in order:
        for inner in (inner for op in block.ops if not op.is_isolated for inner in op.regions):
            _survey_region(cv, inner, known[block], known)
