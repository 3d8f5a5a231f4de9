"""What a module holds, by kind. One walk serves every pass that must decide whether it is needed."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TypeVar

from lowerdeck.ir.attributes import TypeAttr
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import FunctionType, MemRefType, TensorType, TupleType, UnrankedMemRefType, VectorType

OpT = TypeVar("OpT", bound=Operation)
TypeT = TypeVar("TypeT", bound=Type)


class Survey:
    """A snapshot: take a new one after a change. `ops` narrows it to some of the module's ops."""

    def __init__(self, module: Operation, ops: list[Operation] | None = None) -> None:
        self.module = module
        self.ops = module.walk() if ops is None else ops
        self.classes = set(map(type, self.ops))

    def has(self, *classes: type[Operation]) -> bool:
        """Whether there is an op of exactly one of these classes."""
        return not self.classes.isdisjoint(classes)

    def ops_of(self, kind: type[OpT]) -> list[OpT]:
        """The ops of exactly this class."""
        return [op for op in self.ops if type(op) is kind] if kind in self.classes else []

    def types_of(self, kind: type[TypeT]) -> list[TypeT]:
        return [each for each in self.types if isinstance(each, kind)]

    @cached_property
    def types(self) -> set[Type]:
        """The types of all values, functions and globals, and the types inside those. Found on first use."""
        found = {value.type for op in self.ops for value in op.results}
        for op in self.ops:
            for region in op.regions:
                found.update([value.type for block in region.blocks for value in block.args])
            if op.is_symbol:
                found.update([attr.value for attr in op.attrs.values() if isinstance(attr, TypeAttr)])
        pending = list(found)
        while pending:
            inner = set(_parts(pending.pop())) - found
            found |= inner
            pending += inner
        return found


def _parts(whole: Type) -> Iterator[Type]:
    if isinstance(whole, MemRefType | UnrankedMemRefType | TensorType | VectorType):
        yield whole.element
    elif isinstance(whole, FunctionType):
        yield from (*whole.inputs, *whole.results)
    elif isinstance(whole, TupleType):
        yield from whole.elements
