"""Whether the ranked descriptor behind an unranked memref must outlive one pass of a loop."""

from __future__ import annotations

from weakref import WeakKeyDictionary

from lowerdeck.dialects import llvm, memref
from lowerdeck.dialects.builtin import CastOp
from lowerdeck.dialects.function_like import ReturnLike
from lowerdeck.ir.cfg import reverse_postorder
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Block, Operation, Region, Value
from lowerdeck.ir.types import UnrankedMemRefType
from lowerdeck.passes.to_llvm.converter import Converter

_CARRIERS: WeakKeyDictionary[Converter, dict[Operation, bool]] = WeakKeyDictionary()


def is_carried(cv: Converter, unranked: Value) -> bool:
    """Whether an unranked memref may still be in use when the op that made it runs again.

    If not, every pass of a loop can keep the ranked descriptor in the same stack slot.
    """
    if not _escapes(unranked):
        return False
    assert unranked.op is not None
    function = next(op for op in unranked.op.ancestors() if op.is_isolated)
    carriers = _CARRIERS.setdefault(cv, {})
    if function not in carriers:
        carriers[function] = _can_carry(function, cv.types.convert(unranked.type))
    return carriers[function]


def _escapes(unranked: Value) -> bool:
    """Whether it is passed on, rather than only read."""
    pending = [unranked]
    while pending:
        value = pending.pop()
        for user in value.uses:
            is_stored = isinstance(user, memref.StoreOp) and user.value is value
            is_reader = user.dialect == "memref" and not is_stored and not user.is_terminator
            if isinstance(user, CastOp):
                pending += user.results
            elif not (is_reader or isinstance(user, ReturnLike | llvm.ExtractValueOp) or ".call" in user.name):
                return True
    return False


def _can_carry(function: Operation, lowered: Type) -> bool:
    """A value reaches a later pass of a loop only as an argument of the loop's first block, or through memory."""

    def is_unranked(type: Type) -> bool:
        return type is lowered or isinstance(type, UnrankedMemRefType)

    for op in function.walk():
        if isinstance(op, memref.StoreOp | llvm.StoreOp | llvm.InsertValueOp) and is_unranked(op.value.type):
            return True
        for region in op.regions:
            if not region.is_empty and any(map(is_unranked, _loop_arguments(region, op is not function))):
                return True
    return False


def _loop_arguments(region: Region, may_repeat: bool) -> list[Type]:
    types = list(region.entry.arg_types) if may_repeat else []
    seen: set[Block] = set()
    headers: set[Block] = set()
    for block in reverse_postorder(region):
        seen.add(block)
        headers.update(successor for successor in block.successors if successor in seen)
    return types + [type for header in headers for type in header.arg_types]
