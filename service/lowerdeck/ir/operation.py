"""Values, operations, blocks and regions. Ops and blocks are linked lists, so edits take constant time."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self, TypeVar

from lowerdeck.ir.attributes import IntegerAttr
from lowerdeck.ir.diagnostics import CompileError, Note
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.ordering import number_around
from lowerdeck.ir.slips import Slip

if TYPE_CHECKING:
    from lowerdeck.ir.fields import Signature
    from lowerdeck.ir.symbols import SymbolTables

Attrs = Mapping[str, Attribute]
NO_ATTRS: Attrs = MappingProxyType({})
TypeT = TypeVar("TypeT", bound=Type)
OpT = TypeVar("OpT", bound="Operation")


class Value:
    """An op's result, or a block's argument. `uses` maps each op that takes it to the operand positions."""

    __slots__ = ("name", "op", "type", "uses")

    def __init__(self, type: Type, op: Operation | None = None) -> None:
        self.type = type
        self.op = op
        self.uses: dict[Operation, list[int]] = {}
        self.name: str | None = None

    @property
    def block(self) -> Block | None:
        """Where it is defined."""
        return None if self.op is None else self.op.parent

    @property
    def constant(self) -> Attribute | None:
        return None if self.op is None else self.op.constant_value()

    @property
    def constant_int(self) -> int | None:
        constant = self.constant
        return constant.value if isinstance(constant, IntegerAttr) else None

    def type_as(self, kind: type[TypeT]) -> TypeT:
        """The value's type, narrowed to a class that the verifier has already checked."""
        assert isinstance(self.type, kind)
        return self.type

    def replace_uses(self, new: Value) -> None:
        if new is self:
            return
        for user, positions in self.uses.items():
            operands = list(user.operands)
            for position in positions:
                operands[position] = new
            user.operands = tuple(operands)
            new.uses.setdefault(user, []).extend(positions)
        self.uses = {}

    def operand_uses(self) -> list[Use]:
        """A snapshot of the uses, with one entry per operand position."""
        return [Use(user, position) for user, positions in self.uses.items() for position in positions]


class Use(NamedTuple):
    """One operand of one op."""

    op: Operation
    position: int

    @property
    def value(self) -> Value:
        return self.op.operands[self.position]

    @property
    def effect(self) -> Effect:
        return self.op.effect_on(self.position)

    def set(self, value: Value) -> None:
        operands = self.op.operands
        self.op.set_operands((*operands[: self.position], value, *operands[self.position + 1 :]))


class BlockArgument(Value):
    __slots__ = ("owner",)

    def __init__(self, type: Type, owner: Block) -> None:
        super().__init__(type)
        self.owner = owner

    @property
    def block(self) -> Block:
        return self.owner


class Effect(enum.Flag):
    """What an op may do beyond computing its results. NESTED: whatever the ops in its regions do."""

    NONE = 0
    READ = enum.auto()
    WRITE = enum.auto()
    ALLOCATE = enum.auto()
    FREE = enum.auto()
    NESTED = enum.auto()
    UNKNOWN = READ | WRITE | ALLOCATE | FREE


Folded = Value | Attribute | Sequence[Value | Attribute] | None


class Operation:
    """One op. Its class is its definition: the traits and hooks below, and the fields of its signature.

    `attrs` is never changed in place, so ops may share it. `segments` holds the size of each
    operand group, for ops that have more than one group of variable size.
    """

    __slots__ = (
        *("attrs", "loc", "operands", "regions", "results", "segments", "successors"),
        *("block_order", "next", "parent", "prev"),
    )

    name: ClassVar[str]
    signature: ClassVar[Signature]
    effects: ClassVar[Effect] = Effect.UNKNOWN  # on memory as a whole; by default, the union of its fields' effects
    parents: ClassVar[tuple[str, ...]] = ()
    is_registered: ClassVar[bool] = True
    is_terminator: ClassVar[bool] = False
    is_commutative: ClassVar[bool] = False
    is_isolated: ClassVar[bool] = False
    is_symbol: ClassVar[bool] = False
    is_symbol_table: ClassVar[bool] = False
    is_affine_scope: ClassVar[bool] = False
    is_allocation_scope: ClassVar[bool] = False
    has_own_frame: ClassVar[bool] = False  # its region becomes a function, which other threads may run
    has_graph_regions: ClassVar[bool] = False
    keeps_blocks: ClassVar[bool] = False  # its block order is significant, so transforms must keep its blocks
    keeps_constants: ClassVar[bool] = False  # canonicalize leaves the constants of its regions inside them

    def __init__(
        self,
        loc: Location,
        operands: Sequence[Value] = (),
        result_types: Sequence[Type] = (),
        attrs: Attrs = NO_ATTRS,
        regions: Sequence[Region] = (),
        successors: Sequence[Block] = (),
        segments: tuple[int, ...] = (),
    ) -> None:
        self.loc = loc
        self.operands = tuple(operands)
        for position, operand in enumerate(operands):
            uses = operand.uses
            if self in uses:
                uses[self].append(position)
            else:
                uses[self] = [position]
        if len(result_types) == 1:
            self.results: tuple[Value, ...] = (Value(result_types[0], self),)
        else:
            self.results = tuple([Value(type, self) for type in result_types])
        self.attrs = attrs
        self.regions = tuple(regions) if regions else ()
        for region in regions:
            region.parent = self
        self.successors = tuple(successors) if successors else ()
        self.segments = segments
        self.parent: Block | None = None
        self.prev: Operation | None = None
        self.next: Operation | None = None
        self.block_order: int | None = None  # rises along the block; `is_before` assigns it on demand

    @classmethod
    def build(cls, loc: Location, attrs: Attrs = NO_ATTRS, /, **fields: object) -> Self:
        """Make an op from named fields: values for operands, types for results, plain values for attributes."""
        return cls.signature.build(cls, loc, attrs, fields)

    # Hooks that definitions override.

    def verify(self) -> None:
        """The op's own rules. Its signature holds; the ops inside its regions are not checked yet."""

    def verify_regions(self) -> None:
        """Rules that look inside the regions, which are valid by now."""

    def verify_symbol_uses(self, symbols: SymbolTables) -> None:
        """Rules about the symbols that the op names. Every op has passed its other rules."""

    def verify_strictly(self, symbols: SymbolTables) -> None:
        """Rules that upstream MLIR enforces, though an op that breaks them has a meaning here. The module is valid."""

    def fold(self, constants: Sequence[Attribute | None]) -> Folded:
        """Existing values or constants to stand for the results, given the constant operands. Changes nothing."""
        return None

    def constant_value(self) -> Attribute | None:
        return None

    def is_speculatable(self) -> bool:
        """Whether the op may be executed where the program would not have executed it. False if it can trap."""
        return self.effects is Effect.NONE

    def effect_on(self, position: int) -> Effect:
        """The op's effect on the memory behind one operand. For a tensor, the effect on its future buffer."""
        return self.signature.effect_on(self, position)

    def successor_operands(self) -> Sequence[Sequence[Value]]:
        """The values passed to each successor."""
        return [()] * len(self.successors)

    # Queries.

    @property
    def full_name(self) -> str:
        """As `name`, but right for unregistered ops too."""
        return self.name

    @property
    def dialect(self) -> str:
        return self.full_name.partition(".")[0]

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return types_of(self.operands)

    @property
    def result_types(self) -> tuple[Type, ...]:
        return types_of(self.results)

    @property
    def parent_op(self) -> Operation | None:
        return None if self.parent is None else self.parent.parent_op

    def is_before(self, other: Operation) -> bool:
        """Whether this op precedes another in the same block. Amortized O(log n), even between edits."""
        assert self.parent is other.parent
        for op in (self, other):
            if op.block_order is None:
                number_around(op)
        assert self.block_order is not None and other.block_order is not None
        return self.block_order < other.block_order

    def children(self) -> list[Operation]:
        """The ops directly inside its regions."""
        return [op for region in self.regions for block in region.blocks for op in block.ops]

    def ancestors(self) -> Iterator[Operation]:
        op = self.parent_op
        while op is not None:
            yield op
            op = op.parent_op

    def enclosing(self, kind: type[OpT]) -> OpT | None:
        return next((op for op in self.ancestors() if isinstance(op, kind)), None)

    def walk(self) -> list[Operation]:
        """This op and all inside it, parents first. The list is a snapshot: an erased op has no parent."""
        found = [self]
        for region in self.regions:
            region.collect(found)
        return found

    def error(
        self,
        message: str,
        *,
        code: str = "invalid_op",
        hint: str | None = None,
        notes: Sequence[Note] = (),
        slip: Slip | None = None,
    ) -> CompileError:
        return CompileError(code, f"'{self.full_name}' {message}", self.loc, hint=hint, notes=notes, slip=slip)

    def __repr__(self) -> str:
        return f"<{self.full_name} at line {self.loc.position.line}>"

    # Edits.

    def set_operands(self, operands: Sequence[Value]) -> None:
        for old in self.operands:
            old.uses.pop(self, None)
        self.operands = tuple(operands)
        for position, new in enumerate(operands):
            new.uses.setdefault(self, []).append(position)

    def set_attr(self, key: str, value: Attribute | None) -> None:
        """None removes it."""
        others = {name: attr for name, attr in self.attrs.items() if name != key}
        self.attrs = others if value is None else {**others, key: value}

    def detach(self) -> None:
        """Take the op out of its block, so that it can go in elsewhere."""
        block = self.parent
        if block is None:
            return
        if self.prev is None:
            block.first = self.next
        else:
            self.prev.next = self.next
        if self.next is None:
            block.last = self.prev
        else:
            self.next.prev = self.prev
        self.parent = self.prev = self.next = None

    def erase(self) -> None:
        """Remove the op and all inside it. Its operands and attributes can still be read."""
        self.detach()
        for op in self.walk() if self.regions else (self,):
            op.parent = None
            for operand in op.operands:
                operand.uses.pop(op, None)

    def replace(self, values: Sequence[Value]) -> None:
        if (observer := _OBSERVER.get()) is not None:
            observer(self, values)
        replace_all_uses(self.results, values)
        self.erase()


class Block:
    __slots__ = ("args", "first", "last", "next", "parent", "prev")

    def __init__(self, arg_types: Iterable[Type] = ()) -> None:
        self.args: list[Value] = [BlockArgument(type, self) for type in arg_types]
        self.first: Operation | None = None
        self.last: Operation | None = None
        self.parent: Region | None = None
        self.prev: Block | None = None
        self.next: Block | None = None

    @property
    def ops(self) -> list[Operation]:
        """A snapshot, so the block may be edited while it is read."""
        found = []
        op = self.first
        while op is not None:
            found.append(op)
            op = op.next
        return found

    @property
    def terminator(self) -> Operation:
        assert self.last is not None
        return self.last

    @property
    def successors(self) -> Sequence[Block]:
        return () if self.last is None else self.last.successors

    @property
    def arg_types(self) -> tuple[Type, ...]:
        return types_of(self.args)

    @property
    def parent_op(self) -> Operation | None:
        return None if self.parent is None else self.parent.parent

    def add_argument(self, type: Type) -> Value:
        self.args.append(BlockArgument(type, self))
        return self.args[-1]

    def insert(self, op: Operation, before: Operation | None = None) -> None:
        """Put a detached op before another, or at the end."""
        op.parent = self
        op.block_order = None
        op.next = before
        if before is None:
            previous, self.last = self.last, op
        else:
            previous, before.prev = before.prev, op
        op.prev = previous
        if previous is None:
            self.first = op
        else:
            previous.next = op

    def move_ops(self, to: Block, before: Operation | None = None, *, start: Operation | None = None) -> None:
        """Move the ops, or those from `start` on, into another block."""
        op = start or self.first
        while op is not None:
            following = op.next
            op.detach()
            to.insert(op, before)
            op = following

    def split(self, at: Operation | None) -> Block:
        """Move the ops from `at` on to a new block after this one. The cost is the number moved."""
        assert self.parent is not None
        tail = self.parent.insert(Block(), self.next)
        if at is not None:
            self.move_ops(tail, start=at)
        return tail

    def detach(self) -> None:
        region = self.parent
        if region is None:
            return
        if self.prev is None:
            region.first = self.next
        else:
            self.prev.next = self.next
        if self.next is None:
            region.last = self.prev
        else:
            self.next.prev = self.prev
        self.parent = self.prev = self.next = None

    def erase(self) -> None:
        for op in self.ops:
            op.erase()
        self.detach()


class Region:
    __slots__ = ("first", "last", "parent")

    def __init__(self, *blocks: Block) -> None:
        self.first: Block | None = None
        self.last: Block | None = None
        self.parent: Operation | None = None
        for block in blocks:
            self.insert(block)

    @property
    def blocks(self) -> list[Block]:
        """A snapshot, so the region may be edited while it is read."""
        found = []
        block = self.first
        while block is not None:
            found.append(block)
            block = block.next
        return found

    @property
    def entry(self) -> Block:
        assert self.first is not None
        return self.first

    @property
    def is_empty(self) -> bool:
        return self.first is None

    def insert(self, block: Block, before: Block | None = None) -> Block:
        """Put a detached block before another, or at the end."""
        block.parent = self
        block.next = before
        if before is None:
            previous, self.last = self.last, block
        else:
            previous, before.prev = before.prev, block
        block.prev = previous
        if previous is None:
            self.first = block
        else:
            previous.next = block
        return block

    def move_blocks(self, to: Region, before: Block | None = None) -> None:
        for block in self.blocks:
            block.detach()
            to.insert(block, before)

    def take(self) -> Region:
        """A new region with this one's blocks, for the op that replaces its parent."""
        taken = Region()
        self.move_blocks(taken)
        return taken

    def collect(self, found: list[Operation]) -> None:
        block = self.first
        while block is not None:
            op = block.first
            while op is not None:
                found.append(op)
                for region in op.regions:
                    region.collect(found)
                op = op.next
            block = block.next


ReplacementObserver = Callable[[Operation, Sequence[Value]], None]
_OBSERVER: ContextVar[ReplacementObserver | None] = ContextVar("replacement observer", default=None)


@contextmanager
def observing_replacements(observer: ReplacementObserver) -> Iterator[None]:
    """Calls `observer` ahead of each `Operation.replace`, whichever driver or pass makes it."""
    token = _OBSERVER.set(observer)
    try:
        yield
    finally:
        _OBSERVER.reset(token)


def replace_all_uses(old: Sequence[Value], new: Sequence[Value]) -> None:
    """Replaces many values at once, so that an op which uses several of them is rewritten only once."""
    if len(old) == len(new) == 1:
        old[0].replace_uses(new[0])
        return
    if not old and not new:
        return
    mapping = dict(zip(old, new, strict=True))
    for user in dict.fromkeys(user for value in old for user in value.uses):
        user.set_operands([mapping.get(operand, operand) for operand in user.operands])


def types_of(values: Iterable[Value]) -> tuple[Type, ...]:
    return tuple([value.type for value in values])


def frame_around(block: Block) -> Block:
    """The entry block of the function that will hold this block, where a stack slot is private to one thread."""
    owner = block.parent_op
    assert owner is not None
    return next(op for op in (owner, *owner.ancestors()) if op.is_isolated or op.has_own_frame).regions[0].entry
