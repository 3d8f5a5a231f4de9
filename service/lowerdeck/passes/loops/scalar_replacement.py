"""Replaces affine loads by values that are already at hand, and removes the stores that nothing reads.

A load takes the value of a dominating load or store of the same element, if no write that may run between them
conflicts with it. A store is dead if a later one in its block overwrites it before anything may read it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lowerdeck.analysis.dependences import Access, Dependences, accesses_in
from lowerdeck.dialects import affine, memref
from lowerdeck.ir.affine import AffineExpr, LinearSum, Simplifier
from lowerdeck.ir.interfaces import LoopLike, RegionBranch
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Block, Operation, Value
from lowerdeck.ir.types import MemRefType
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.loops import counted
from lowerdeck.passes.loops.affine_terms import AffineTerms

_MAX_REMEMBERED = 64  # elements, so that a long block takes linear time

Load = affine.LoadOp | affine.VectorLoadOp
Store = affine.StoreOp | affine.VectorStoreOp


class _Element(NamedTuple):
    """Each subscript is split into its variable part and its constant."""

    buffer: Value
    type: Type
    variable: tuple[AffineExpr, ...]
    constant: tuple[int, ...]


Remembered = dict[_Element, Load | Store]


def replace_scalars(root: Operation, dependences: Dependences) -> None:
    forwarder = _Forwarder(dependences)
    forwarder.visit_regions(root, {})
    for buffer in forwarder.forwarded:
        _erase_if_never_read(buffer)


class _Forwarder:
    def __init__(self, dependences: Dependences) -> None:
        self._dependences = dependences
        self._terms = AffineTerms()
        self.forwarded: dict[Value, None] = {}  # the buffers that have lost a load

    def visit_regions(self, parent: Operation, known: Remembered) -> None:
        for region in parent.regions:
            for block in region.blocks:
                self._visit(block, dict(known) if block.prev is None else {})

    def _visit(self, block: Block, known: Remembered) -> None:
        """`known` holds an op that has each element's present value, and `unread` the stores not yet read."""
        unread: Remembered = {}
        for op in block.ops:
            if isinstance(op, Load | Store):
                self._load_or_store(op, known, unread)
                continue
            if known:
                before = dict(known) if op.regions and not isinstance(op, LoopLike) else known
                self._forget(known, op, [access for access in accesses_in(op) if access.writes])
            else:
                before = known
            self.visit_regions(op, before if isinstance(op, RegionBranch) else {})
            if unread:
                self._forget(unread, op, accesses_in(op))

    def _load_or_store(self, op: Load | Store, known: Remembered, unread: Remembered) -> None:
        element = self._element(op)
        if isinstance(op, Store):
            overwritten = unread.pop(element, None)
            self._forget(known, op, accesses_in(op), element)
            if overwritten is not None:
                overwritten.erase()
            _remember(unread, element, op)
        elif element in known:
            self.forwarded[element.buffer] = None
            op.replace([known[element].moved])
            return
        else:
            self._forget(unread, op, accesses_in(op), element)
        _remember(known, element, op)

    def _forget(self, table: Remembered, op: Operation, accesses: Sequence[Access], at: _Element | None = None) -> None:
        """Drops the elements that the op's accesses may touch."""
        for element, holder in list(table.items()) if accesses else ():
            if at is not None and self._are_apart(element, at):
                continue
            if element == at or self._dependences.find([Access(holder, element.buffer, True)], accesses, (op,)):
                del table[element]

    def _are_apart(self, one: _Element, other: _Element) -> bool:
        """A quick test for the usual case, which spares isl: two scalars whose subscripts differ by a constant."""
        if one.buffer is not other.buffer or not one.type is other.type is one.buffer.type_as(MemRefType).element:
            return False
        subscripts = zip(one.variable, other.variable, one.constant, other.constant, strict=True)
        differ = any(a is b and first != second for a, b, first, second in subscripts)
        return differ and self._dependences.buffers.is_injective(one.buffer)

    def _element(self, op: Load | Store) -> _Element:
        sums = [Simplifier().flatten(result) for result in self._terms.results(op.map, op.map_inputs)]
        variable = tuple(LinearSum(each.terms).to_expr() for each in sums)
        return _Element(op.memref, op.moved.type, variable, tuple(each.constant for each in sums))


def _remember(table: Remembered, element: _Element, op: Load | Store) -> None:
    table[element] = op
    if len(table) > _MAX_REMEMBERED:
        del table[next(iter(table))]


def _erase_if_never_read(buffer: Value) -> None:
    def only_writes(user: Operation) -> bool:
        return isinstance(user, memref.DeallocOp) or (isinstance(user, Store) and user.value is not buffer)

    if isinstance(buffer.op, memref.AllocOp | memref.AllocaOp) and all(map(only_writes, buffer.uses)):
        for op in (*buffer.uses, buffer.op):
            op.erase()


class ReplaceAffineScalars(Pass, name="affine-scalrep"):
    """Forwards affine stores to loads, and removes repeated loads, dead stores and buffers that are never read."""

    def run(self, root: Operation, context: Context) -> None:
        replace_scalars(root, Dependences(context.symbols))
        counted.restore_affine_rules(root, context.symbols)
