"""A running schedule: what each of its values stands for, and which handles are consumed."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from lowerdeck.dialects.mixed import Mixed, mixed
from lowerdeck.dialects.transform.base import TransformOp
from lowerdeck.dialects.transform.types import PARAM, Payload, ScheduleType
from lowerdeck.ir.attributes import IntegerAttr
from lowerdeck.ir.diagnostics import CompileError, Note, count
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.operation import Block, Operation, OpT, Value
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import INDEX
from lowerdeck.passes.base import Context
from lowerdeck.passes.linalg.tiling.fusion import Cover
from lowerdeck.passes.refusal import Refusal
from lowerdeck.passes.schedule.steps import STEPS, as_lists, shown


class Failure(Exception):
    """A silenceable failure on its way out of the sequences around its step. It is an error if none suppresses it."""

    def __init__(self, step: Operation, refusal: Refusal) -> None:
        self.error = step.error(f"failed: {refusal.reason}", code="transform_failed", notes=refusal.notes)


class _Consumption(NamedTuple):
    consumer: Operation
    through: Operation | None  # the payload op that this handle shares with the consumed one, if it is another handle


class State:
    def __init__(self, root: Operation, context: Context) -> None:
        self.root = root
        self.context = context
        self.sequences = SymbolTables()  # unlike the payload's symbols, these never change
        self.running: list[Block] = []
        self.covers: list[Cover] = []  # what tiling knows of the loops that it has made, for fusion
        self._step = root
        self._items: dict[Value, list[Payload]] = {}
        self._consumed: dict[Value, _Consumption] = {}
        self._held: list[list[list[Payload]]] = []
        self._replacements: dict[Payload, Payload] = {}

    # What steps ask.

    def items(self, handle: Value) -> list[Payload]:
        return list(self._items[handle])

    def ops(self, handle: Value) -> list[Operation]:
        return [item for item in self._items[handle] if isinstance(item, Operation)]

    def values(self, handle: Value) -> list[Value]:
        return [item for item in self._items[handle] if isinstance(item, Value)]

    def params(self, param: Value) -> list[Attribute]:
        return [item for item in self._items[param] if isinstance(item, Attribute)]

    def only(self, handle: Value) -> Operation:
        """The one op of a handle."""
        ops = self.ops(handle)
        if len(ops) != 1:
            raise self.error(f"needs a handle to exactly one op, but this one has {len(ops)}")
        return ops[0]

    def sizes(self, static: Sequence[int], dynamic: Sequence[Value], target: Operation | None = None) -> list[Mixed]:
        """A list such as `[4, %param, %handle]`, as numbers and payload values of type index.

        Each of `dynamic` has one item; or, with `target`, one for each op of the step's first operand.
        """
        return [size if isinstance(size, int) else self._size(size, target) for size in mixed(static, dynamic)]

    def _size(self, handle: Value, target: Operation | None) -> Mixed:
        items = self._items[handle]
        targets = self.ops(self._step.operands[0]) if target is not None else []
        if len(items) != 1 and (target is None or len(items) != len(targets)):
            raise Refusal(f"a size stands for {count(len(items), 'item')}, but one for each target is due")
        return as_size(items[0] if target is None or len(items) == 1 else items[targets.index(target)])

    def is_alive(self, op: Operation) -> bool:
        return op.parent is not None or op is self.root

    def error(self, message: str, payload: Operation | None = None, hint: str | None = None) -> CompileError:
        """A definite failure of the running step. For a silenceable one, raise a Refusal."""
        notes = shown(payload)
        return self._step.error(message, code="transform_failed", notes=notes, hint=hint)

    def decline(self, target: Operation, refusal: Refusal) -> None:
        """For a step that leaves its target alone because it could change a result. The schedule goes on."""
        message = f"'{self._step.name}' left '{target.full_name}' as it is: {refusal.reason}"
        self.context.warn("transform_declined", message, self._step.loc)
        self.context.remark("transform_declined", message, target.loc, refusal.notes)

    def replaced(self, old: Operation, new: Operation) -> None:
        """Makes the handles to `old` follow. `Operation.replace` does so by itself if `new` has the same name."""
        self._replacements[old] = new

    # Running.

    @contextmanager
    def holding(self, lists: list[list[Payload]]) -> Iterator[list[list[Payload]]]:
        """Keeps lists that no handle stands for up to date, as ops are replaced and erased."""
        self._held.append(lists)
        try:
            yield lists
        finally:
            self._held.pop()

    def run_block(
        self, block: Block, arguments: Sequence[Sequence[Payload]], *, suppress: bool = False
    ) -> list[list[Payload]]:
        """Runs the steps of a block, and returns what it yields."""
        if block in self.running:
            raise self.error("runs a sequence that is already running", hint="a schedule cannot be recursive")
        step, steps = self._step, block.ops
        self.running.append(block)
        try:
            self._bind(block.args, arguments)
            for op in steps[:-1]:
                try:
                    self._run_step(op)
                except Failure:
                    if not suppress:
                        raise
                    self._bind(op.results, [[] for _ in op.results])
            self._check_operands(steps[-1])
            return [self.items(value) for value in steps[-1].operands]
        finally:
            self._step = step
            self.running.pop()
            for value in (*block.args, *(result for op in steps for result in op.results)):
                self._items.pop(value, None)
                self._consumed.pop(value, None)

    def _run_step(self, op: Operation) -> None:
        assert isinstance(op, TransformOp)
        self._step = op
        self._check_operands(op)
        doomed = self._aliases_of_consumed(op)
        if op.changes_payload:
            self.context.symbols = SymbolTables()
        try:
            outcome = as_lists(STEPS[type(op)](op, self))
            self._bind(op.results, outcome)
        except Refusal as refusal:
            raise Failure(op, refusal) from None
        finally:
            self._consumed.update(doomed)
            if op.changes_payload:
                self._follow_replacements()
        if op.changes_payload and self.context.trace_step is not None:
            self.context.trace_step(op.name)

    def _bind(self, handles: Sequence[Value], lists: Sequence[Sequence[Payload]]) -> None:
        for handle, items in zip(handles, lists, strict=True):
            type = handle.type
            assert isinstance(type, ScheduleType)
            for item in items:
                if not type.admits(item):
                    if isinstance(item, Operation):
                        raise Refusal(f"a {type} cannot stand for '{item.full_name}'", shown(item))
                    raise Refusal(f"a {type} cannot stand for {item if isinstance(item, Attribute) else 'a value'}")
            self._items[handle] = list(items)

    # Consumed handles.

    def _check_operands(self, op: Operation) -> None:
        for handle in op.operands:
            if (consumption := self._consumed.get(handle)) is None:
                continue
            consumer, through = consumption
            name = handle.name or "a handle"
            notes = [Note(f"'{consumer.name}' consumed it here", consumer.loc)]
            if through is not None:
                notes = [
                    Note(f"'{consumer.name}' consumed its payload, or an op around that, here", consumer.loc),
                    *shown(through),
                ]
            hint = "use a handle that the consuming op returns, or match the op again"
            raise op.error(f"uses {name}, which is consumed", code="consumed_handle", notes=notes, hint=hint)

    def _aliases_of_consumed(self, op: TransformOp) -> dict[Value, _Consumption]:
        handles = op.consumed_handles()
        for handle in () if op.allows_repeats else handles:
            if len(set(ops := self.ops(handle))) != len(ops):
                hint = "pass it through transform.merge_handles deduplicate"
                raise self.error("consumes a handle that holds the same op twice", hint=hint)
        return self._aliases(handles, op)

    def consume(self, handles: Iterable[Value], consumer: Operation) -> None:
        """For a step whose consumed operands depend on the sequences that it runs."""
        self._consumed.update(self._aliases(handles, consumer))

    def _aliases(self, handles: Iterable[Value], consumer: Operation) -> dict[Value, _Consumption]:
        """The handles, and all others to their ops or to what is inside those."""
        found = {handle: _Consumption(consumer, None) for handle in handles if not PARAM.accepts(handle.type)}
        consumed = {op for handle in found for op in self.ops(handle)}
        for handle, items in self._items.items() if consumed else ():
            if handle not in found and handle not in self._consumed:
                for owner in filter(None, map(owner_of, items)):
                    if owner in consumed or not consumed.isdisjoint(owner.ancestors()):
                        found[handle] = _Consumption(consumer, owner)
                        break
        return {handle: why for handle, why in found.items() if handle not in self._consumed}

    # Replaced ops.

    def note_replacement(self, old: Operation, values: Sequence[Value]) -> None:
        self._replacements.update(zip(old.results, values, strict=True))
        for value in values:
            new = value.op
            while new is not None and new.name != old.name and new.name.endswith(".cast"):
                new = new.operands[0].op
            if new is not None and new.name == old.name:
                self._replacements.setdefault(old, new)
                return

    def current(self, item: Payload) -> Payload | None:
        """What has taken the place of an op or a value during this step. None if it was erased."""
        while (owner := owner_of(item)) is not None and not self.is_alive(owner):
            if item not in self._replacements:
                return None
            item = self._replacements[item]
        return item

    def _follow_replacements(self) -> None:
        live = [items for handle, items in self._items.items() if handle not in self._consumed]
        for items in itertools.chain(live, *self._held):
            items[:] = [now for now in map(self.current, items) if now is not None]
        self._replacements.clear()


def owner_of(item: Payload) -> Operation | None:
    """The op itself, or the op that defines a value or holds its block."""
    if isinstance(item, Value):
        return item.op or (item.block.parent_op if item.block is not None else None)
    return item if isinstance(item, Operation) else None


def as_size(item: Payload) -> Mixed:
    if isinstance(item, IntegerAttr):
        return item.value
    if isinstance(item, Operation) and item.result_types == (INDEX,):
        return item.results[0]
    if isinstance(item, Value) and item.type is INDEX:
        return item
    raise Refusal("a size must be an integer parameter, or an op with one result of type index", shown(owner_of(item)))


def expect(target: Operation, kind: type[OpT], noun: str = "") -> OpT:
    """`target`, or a silenceable failure if it is not a `kind`."""
    if not isinstance(target, kind):
        raise Refusal(f"it applies to {noun or kind.name}, not to '{target.full_name}'")
    return target
