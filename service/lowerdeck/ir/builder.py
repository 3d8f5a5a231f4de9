"""Creates ops at an insertion point."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from lowerdeck.ir.interning import Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import NO_ATTRS, Attrs, Block, Operation, OpT, Value


class Builder:
    """New ops go into `block` ahead of `before` (None: at its end) and take `loc`, the user's line."""

    def __init__(self, loc: Location, block: Block, before: Operation | None = None) -> None:
        self.loc = loc
        self.block = block
        self.before = before

    @staticmethod
    def ahead_of(op: Operation) -> Builder:
        assert op.parent is not None
        return Builder(op.loc, op.parent, op)

    def move_to(self, block: Block, before: Operation | None = None) -> None:
        self.block = block
        self.before = before

    def move_ahead_of(self, op: Operation) -> None:
        """New ops go just before `op`, and take its location."""
        assert op.parent is not None
        self.block, self.before, self.loc = op.parent, op, op.loc

    @contextmanager
    def at(self, block: Block, before: Operation | None = None) -> Iterator[None]:
        """Temporarily moves the insertion point."""
        saved = self.block, self.before
        self.move_to(block, before)
        yield
        self.move_to(*saved)

    def insert(self, op: OpT) -> OpT:
        self.block.insert(op, self.before)
        return op

    def build(self, definition: type[OpT], attrs: Attrs = NO_ATTRS, /, **fields: object) -> OpT:
        """Any op, from named fields. A result type that the definition implies may be left out."""
        return self.insert(definition.build(self.loc, attrs, **fields))

    def value(
        self, definition: type[Operation], operands: Sequence[Value], type: Type, attrs: Attrs = NO_ATTRS
    ) -> Value:
        """The quick way to make an op with one result and no operand segments."""
        return self.insert(definition(self.loc, operands, (type,), attrs)).results[0]

    def like(self, definition: type[Operation], *operands: Value) -> Value:
        """Builds an op whose result has the type of its last operand."""
        return self.value(definition, operands, operands[-1].type)
