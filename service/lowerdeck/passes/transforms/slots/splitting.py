"""sroa: a stack allocation becomes one slot for each part that is used.

It is legal if its address goes nowhere, and every access is a plain one to a part at constant indices.
"""

from __future__ import annotations

from lowerdeck.dialects import llvm, memref
from lowerdeck.dialects.llvm.types import member_type
from lowerdeck.ir.affine import AffineMap
from lowerdeck.ir.attributes import IntegerAttr, TypeAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.interfaces import IndexedAccess
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import I64, MemRefType
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.transforms.slots.accesses import Accesses, Path, accesses_of


def split_allocation(op: Operation) -> bool:
    """Returns whether it was split."""
    found = accesses_of(op)
    if found is None or not found.accesses or any(not access.path for access in found.accesses):
        return False
    if isinstance(op, memref.AllocaOp):
        _split_buffer(op, found)
    else:
        assert isinstance(op, llvm.AllocaOp)
        _split_aggregate(op, found)
    for dead in (*found.plumbing, op):
        dead.erase()
    return True


def _split_buffer(op: memref.AllocaOp, found: Accesses) -> None:
    builder, type = Builder.ahead_of(op), MemRefType((), found.type, None, op.type.space)
    paths = sorted({access.path for access in found.accesses})
    slots = {path: builder.build(memref.AllocaOp, memref=type).memref for path in paths}
    for access, path, _ in found.accesses:
        assert isinstance(access, IndexedAccess)
        access.set_operands([*access.operands[: access.accessed.position], slots[path]])
        access.set_attr("alignment", None)
        if access.subscript_map is not None:
            access.set_attr("map", AffineMap(0, 0, ()))


def _split_aggregate(op: llvm.AllocaOp, found: Accesses) -> None:
    """A part that is accessed whole stays together."""
    builder = Builder.ahead_of(op)
    slots: dict[Path, Value] = {}
    for access, path, _ in sorted(found.accesses, key=lambda access: access.path):
        outer = next((path[:length] for length in range(len(path)) if path[:length] in slots), path)
        type = member_type(found.type, outer)
        assert type is not None
        if outer not in slots:
            slots[outer] = builder.value(llvm.AllocaOp, op.operands, op.result.type, {"elem_type": TypeAttr(type)})
        address = slots[outer]
        if path != outer:
            address = builder.build(
                llvm.GEPOp,
                base=address,
                constant_indices=(0, *path[len(outer) :]),
                element_type=type,
                result=address.type,
            ).result
        access.accessed.set(address)
        # The part may lie in a packed struct, and is no longer aligned as it was in the whole.
        access.set_attr("alignment", None if path == outer else IntegerAttr(1, I64))


class SplitAggregates(Pass, name="sroa"):
    """Splits stack allocations into one for each element or field that is used."""

    def run(self, root: Operation, context: Context) -> None:
        for op in root.walk():
            split_allocation(op)
