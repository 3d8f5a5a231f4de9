"""Rewriting that changes types, whatever the types are converted to."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Self, TypeVar

from lowerdeck.dialects.builtin import CastOp
from lowerdeck.dialects.function_like import FunctionLike
from lowerdeck.ir.attributes import TypeAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.interning import Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Block, BlockArgument, Operation, Value, replace_all_uses
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import FunctionType
from lowerdeck.rewrite.walk import Replacement, Rewriter


class UnconvertibleType(Exception):
    """The conversion reports it at the op that it was converting."""

    def __init__(self, type: Type, reason: str, hint: str | None = None) -> None:
        super().__init__(f"{type.text[:200]} {reason}")
        self.hint = hint


class TypeMap(ABC):
    """What each type becomes."""

    def __init__(self) -> None:
        self._converted: dict[Type, Type] = {}

    def convert(self, type: Type) -> Type:
        converted = self._converted.get(type)
        if converted is None:
            converted = self._converted[type] = self._convert(type)
        return converted

    @abstractmethod
    def _convert(self, type: Type) -> Type:
        """Returns the converted type, or the same type if it is already legal."""


TypeMapT = TypeVar("TypeMapT", bound=TypeMap)


class Conversion(Rewriter, Generic[TypeMapT]):
    """A rewriter whose patterns may change types.

    A pattern sees its op as written, with the original operand types, and asks `get` for the converted
    operands. It returns converted results. Where converted and unconverted code meet, `bridge` joins them.
    """

    def __init__(self, root: Operation, symbols: SymbolTables, types: TypeMapT) -> None:
        super().__init__(root, symbols)
        self.types = types
        self._replacements: dict[Value, Value] = {}
        self._casts: dict[Value, Value] = {}
        self._converted_blocks: set[Block] = set()

    def apply(
        self, patterns: Mapping[type[Operation], Callable[[Any, Self], Replacement]], *, backwards: bool = False
    ) -> None:
        try:
            super().apply(patterns, backwards=backwards)
        except UnconvertibleType as problem:
            raise CompileError("unsupported_type", str(problem), self.loc, hint=problem.hint) from None
        self.finish_walk()
        self._cancel_casts()
        self._redirect_remaining_uses()

    def finish_walk(self) -> None:
        """Called once every pattern has run, while the uses that were not converted still have the old values."""

    def bridge(self, builder: Builder, value: Value, type: Type) -> Value:
        """Casts `value` to `type`. One of the two types must be the converted form of the other."""
        return builder.value(CastOp, (value,), type)

    def _bridge_after_definition(self, value: Value, type: Type, loc: Location) -> Value:
        block = value.block
        assert block is not None
        return self.bridge(Builder(loc, block, block.first if value.op is None else value.op.next), value, type)

    def get(self, value: Value) -> Value:
        """The converted form of an operand."""
        replacements = self._replacements
        while value in replacements:
            value = replacements[value]
        type = self.types.convert(value.type)
        if type is value.type:
            return value
        source = value.op
        if isinstance(source, CastOp) and len(source.results) == 1 and source.operand_types == (type,):
            return self.get(source.operands[0])
        if value not in self._casts:
            self._casts[value] = self._bridge_after_definition(value, type, self.loc)
        return self._casts[value]

    def get_all(self, values: Sequence[Value]) -> list[Value]:
        return [self.get(value) for value in values]

    def replace(self, op: Operation, values: Sequence[Value]) -> None:
        if op.results or values:
            self._replacements.update(zip(op.results, values, strict=True))
        op.erase()

    def substitute(self, old: Value, new: Value) -> None:
        """Let `new` stand for a value whose definition is going away, such as a block argument."""
        self._replacements[old] = new

    def convert_block(self, block: Block) -> None:
        """Give a branch target's arguments their converted types."""
        if block not in self._converted_blocks:
            self._converted_blocks.add(block)
            for index, old in enumerate(block.args):
                if (type := self.types.convert(old.type)) is not old.type:
                    self._replacements[old] = block.args[index] = BlockArgument(type, block)

    def _cancel_casts(self) -> None:
        """Remove the casts to the converted type that an earlier pass left."""
        retyped = [(old, new) for old, new in self._replacements.items() if old.uses and old.type is not new.type]
        for old, new in retyped:
            for cast in [user for user in old.uses if type(user) is CastOp and len(user.operands) == 1]:
                if cast.result_types == (new.type,) and cast is not new.op:
                    self.replace(cast, (new,))

    def _redirect_remaining_uses(self) -> None:
        replacements = self._replacements
        used = [old for old in replacements if old.uses]
        finals = []
        for old in used:
            new = replacements[old]
            while new in replacements:
                new = replacements[new]
            if new.type is not old.type:
                new = self._bridge_after_definition(new, old.type, (old.op or next(iter(old.uses))).loc)
            finals.append(new)
        replace_all_uses(used, finals)


def retype(op: Operation, cv: Conversion[Any]) -> Replacement:
    """The pattern for an op that only passes values on: a function, a call, a branch or structured control flow."""
    for block in (*op.successors, *(block for region in op.regions for block in region.blocks)):
        cv.convert_block(block)
    if isinstance(op, FunctionLike):
        inputs, results = (tuple(map(cv.types.convert, types)) for types in (op.type.inputs, op.type.results))
        op.set_attr("function_type", TypeAttr(FunctionType(inputs, results)))
    operands, types = tuple(cv.get_all(op.operands)), tuple(map(cv.types.convert, op.result_types))
    if types == op.result_types:
        op.set_operands(operands)
        return None
    regions = [region.take() for region in op.regions]
    return cv.insert(type(op)(op.loc, operands, types, op.attrs, regions, op.successors, op.segments)).results
