"""Converts single ops where they stand, with casts to and from the code around them.

An op is first written aside. If SPIR-V cannot express it, it stays as it is, with a remark.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from lowerdeck.dialects.builtin import CastOp
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.cloning import Cloner
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.interfaces import ViewLike
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Block, Effect, Operation, Value
from lowerdeck.ir.symbols import nearest_table
from lowerdeck.ir.types import IntegerType, MemRefType, scalar_of
from lowerdeck.passes.base import Context
from lowerdeck.passes.conversion.to_llvm.reconcile import reconcile
from lowerdeck.passes.conversion.to_spirv.bridging import pack, spirv_type, unpack
from lowerdeck.passes.conversion.to_spirv.regions import write_op
from lowerdeck.passes.conversion.to_spirv.target import Target
from lowerdeck.passes.conversion.to_spirv.writer import PATTERNS, Held, Unit, Writer
from lowerdeck.rewrite.conversion import UnconvertibleType

T = TypeVar("T")


class _Bridged(dict[Value, Held]):
    """A value that the writer has not met is cast where it is needed."""

    def __init__(self, w: InPlaceWriter) -> None:
        self._w = w

    def __missing__(self, value: Value) -> Held:
        w = self._w
        value = w.copies.get(value, value)
        maker = value.op
        if isinstance(maker, ViewLike) and isinstance(value.type, MemRefType) and type(maker) in PATTERNS:
            return self[write_op(w, maker)[maker.results.index(value)]]
        raw_type = w.converted(value.type)
        if isinstance(maker, CastOp) and maker.operand_types == (raw_type,) and len(maker.results) == 1:
            return unpack(w, maker.operands[0], value.type)
        return unpack(w, cast(w.builder, value, raw_type), value.type)


def cast(builder: Builder, value: Value, type: Type) -> Value:
    return value if value.type is type else builder.value(CastOp, (value,), type)


class InPlaceWriter(Writer):
    def __init__(self, unit: Unit, op: Operation, widens: bool) -> None:
        super().__init__(unit, op, Block())
        self.held = _Bridged(self)
        self.copies: dict[Value, Value] = {}
        self._widens = widens

    def converted(self, type: Type) -> Type:
        scalar = scalar_of(type)
        if not self._widens and isinstance(scalar, IntegerType) and self.target.carrier(scalar) is not scalar:
            raise UnconvertibleType(scalar, "is not a type of the target, and emulate-lt-32-bit-scalar-types is off")
        return spirv_type(self, type)

    def restored(self, value: Value) -> Value:
        """A placeholder as a value of its own type again."""
        self.converted(value.type)
        return cast(self.builder, pack(self, value), value.type)

    def takes_over(self, op: Operation) -> bool:
        """The ops in a converted op's regions are copied as they are. Each has its own turn afterwards."""
        used = dict.fromkeys(value for inner in op.walk() for value in inner.operands)
        known = {value: self.copies[value] for value in used if value in self.copies}
        known |= {value: self.restored(value) for value in used if value in self.held}
        self.copies.update(zip(op.results, self.builder.insert(Cloner(known).op(op)).results, strict=True))
        return True


class InPlace:
    """One run of a pass."""

    def __init__(self, root: Operation, context: Context, *, index_width: int, widens: bool) -> None:
        self.root, self.context = root, context
        self._index_width, self._widens = index_width, widens
        self._units: dict[Operation, Unit] = {}
        self._made: list[Operation] = []

    def attempt(self, op: Operation, write: Callable[[InPlaceWriter], T]) -> T | None:
        """Puts what `write` makes ahead of the op. None if it refuses."""
        scope = nearest_table(op.parent_op or op)
        if scope not in self._units:
            table = self.context.symbols.of(scope)
            self._units[scope] = Unit(Target(scope, self._index_width), table, table, set(), 1)
        unit = self._units[scope]
        unit.target, unit.size = Target(op, self._index_width), 0
        w = InPlaceWriter(unit, op, self._widens)
        try:
            written = write(w)
        except (UnconvertibleType, CompileError) as refusal:
            if isinstance(refusal, CompileError) and refusal.diagnostic.code not in ("unsupported", "unsupported_type"):
                raise
            for made in reversed(w.entry.ops):
                made.erase()
            why = refusal.diagnostic.message if isinstance(refusal, CompileError) else refusal
            self.decline(op, str(why))
            return None
        assert op.parent is not None
        self._made += [inner for made in w.entry.ops for inner in made.walk() if inner.dialect == "spirv"]
        w.entry.move_ops(op.parent, op)
        return written

    def decline(self, op: Operation, why: str) -> None:
        self.context.remark("not_converted", f"'{op.name}' is not converted to SPIR-V: {why}", op.loc)

    def convert(self, op: Operation, write: Callable[[InPlaceWriter, Operation], Sequence[Value]] = write_op) -> bool:
        results = self.attempt(op, lambda w: [w.restored(result) for result in write(w, op)])
        if results is not None:
            op.replace(results)
        return results is not None

    def retype_arguments(self, block: Block, types: Sequence[Type], like: Operation) -> None:
        builder = Builder(like.loc, block, block.first)
        for argument, type in zip(block.args, types, strict=True):
            if type is not argument.type:
                uses = argument.operand_uses()
                restored = builder.value(CastOp, (argument,), argument.type)
                argument.type = type
                for use in uses:
                    use.set(restored)

    def finish(self) -> None:
        """Removes the casts that cancel, and the parts of results that nothing uses."""
        reconcile([op for op in self.root.walk() if type(op) is CastOp])
        for op in reversed(self._made):
            is_dead = op.effects is Effect.NONE and op.results and not any(result.uses for result in op.results)
            if is_dead and op.parent is not None:
                op.erase()
