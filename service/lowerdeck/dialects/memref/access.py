"""The ops that read and write elements."""

from __future__ import annotations

from lowerdeck.dialects.atomics import ATOMIC_KINDS, FLOAT_KINDS, INTEGER_KINDS
from lowerdeck.dialects.memref import rules
from lowerdeck.ir.constraints import ANY_FLOAT, ANY_MEMREF, RANKED_MEMREF, SIGNLESS_INTEGER, Constraint, element_of
from lowerdeck.ir.fields import Attr, Body, Operand, Operands, OptionalAttr, Result
from lowerdeck.ir.interfaces import ElementAccess, IndexedAccess
from lowerdeck.ir.operation import Effect
from lowerdeck.ir.types import I32, INDEX, FloatType, MemRefType
from lowerdeck.syntax.formats import Element, OpState
from lowerdeck.syntax.kinds import ALIGNMENT, BOOLEAN, Integer
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer

_ATOMIC_ELEMENT = SIGNLESS_INTEGER | ANY_FLOAT
_ATOMIC_MEMREF = Constraint(
    "a ranked memref of signless integers or floats",
    lambda type: isinstance(type, MemRefType) and _ATOMIC_ELEMENT.test(type.element),
)


class _PlainAccess(Op, ElementAccess, IndexedAccess):
    nontemporal = Attr(BOOLEAN, default=False)
    alignment = OptionalAttr(ALIGNMENT)


class LoadOp(_PlainAccess, name="memref.load"):
    """Reads one element."""

    memref = Operand(RANKED_MEMREF, Effect.READ)
    indices = Operands(INDEX)
    result = Result(element_of("memref"))
    format = "$memref [ $indices ] attr-dict : type($memref)"

    def verify(self) -> None:
        rules.verify_indices(self, self.memref, self.indices)


class StoreOp(_PlainAccess, name="memref.store"):
    """Writes one element."""

    value = Operand(element_of("memref"))
    memref = Operand(RANKED_MEMREF, Effect.WRITE)
    indices = Operands(INDEX)
    format = "$value , $memref [ $indices ] attr-dict : type($memref)"

    def verify(self) -> None:
        rules.verify_indices(self, self.memref, self.indices)


class Choice(Element):
    """A boolean attribute that is written as one of two keywords."""

    def __init__(self, key: str, if_false: str, if_true: str) -> None:
        self.key, self.words = key, (if_false, if_true)
        self.keys = (key,)

    def parse(self, parser: Parser, state: OpState) -> None:
        state.attrs[self.key] = BOOLEAN.wrap(parser.one_of(self.words) == self.words[True])

    def print(self, printer: Printer, op: Op) -> str:
        return self.words[op.attrs[self.key] is BOOLEAN.wrap(True)]


class PrefetchOp(Op, name="memref.prefetch"):
    """Hints that an element will be needed soon."""

    memref = Operand(RANKED_MEMREF)
    indices = Operands(INDEX)
    is_write = Attr(BOOLEAN, key="isWrite")
    locality_hint = Attr(Integer(I32, "a number from 0 to 3", lambda value: 0 <= value <= 3), key="localityHint")
    is_data_cache = Attr(BOOLEAN, key="isDataCache")
    format = (
        "$memref [ $indices ] ,",
        Choice("isWrite", "read", "write"),
        ", locality < $locality_hint > ,",
        Choice("isDataCache", "instr", "data"),
        "attr-dict : type($memref)",
    )
    effects = Effect.WRITE  # so that it is not dropped as an unused read

    def verify(self) -> None:
        rules.verify_indices(self, self.memref, self.indices)


class CopyOp(Op, name="memref.copy"):
    """Copies every element to a memref of the same shape, whatever the layouts."""

    source = Operand(ANY_MEMREF, Effect.READ)
    target = Operand(ANY_MEMREF, Effect.WRITE)
    format = "$source , $target attr-dict : type($source) to type($target)"

    def verify(self) -> None:
        source, target = rules.any_memref(self.source), rules.any_memref(self.target)
        rules.verify_same_element(self, source, target)
        rules.verify_compatible_shapes(self, source, target)


class AtomicRMWOp(Op, IndexedAccess, name="memref.atomic_rmw"):
    """Atomically combines a value into an element, and returns the old element."""

    kind = Attr(ATOMIC_KINDS)
    value = Operand(element_of("memref"))
    memref = Operand(_ATOMIC_MEMREF, Effect.READ | Effect.WRITE)
    indices = Operands(INDEX)
    result = Result(element_of("memref"))
    format = "$kind $value , $memref [ $indices ] attr-dict : ( type($value) , type($memref) ) -> type($result)"

    def verify(self) -> None:
        rules.verify_indices(self, self.memref, self.indices)
        is_float = isinstance(self.value.type, FloatType)
        if self.kind in (INTEGER_KINDS if is_float else FLOAT_KINDS):
            raise self.error(f"{self.kind} works on {'integers' if is_float else 'floats'}, not on {self.value.type}")


class GenericAtomicRMWOp(Op, IndexedAccess, name="memref.generic_atomic_rmw"):
    """Atomically replaces an element with what its region computes from it."""

    memref = Operand(_ATOMIC_MEMREF, Effect.READ | Effect.WRITE)
    indices = Operands(INDEX)
    result = Result(element_of("memref"))
    atomic_body = Body()  # has several blocks once the structured control flow in it is lowered
    format = "$memref [ $indices ] : type($memref) $atomic_body attr-dict"

    def verify(self) -> None:
        rules.verify_indices(self, self.memref, self.indices)
        body = self.atomic_body
        if body.is_empty or body.entry.arg_types != self.result_types:
            raise self.error(f"needs a region that takes one {self.result.type}: the element's current value")
        for op in self.walk()[1:]:
            if op.effects & Effect.UNKNOWN and not op.successors:
                raise op.error(f"has side effects, so it cannot be in a {self.name}, whose region may run many times")

    def verify_regions(self) -> None:
        if not all(block.successors or isinstance(block.last, AtomicYieldOp) for block in self.atomic_body.blocks):
            raise self.error(f"has a region that must end with {AtomicYieldOp.name}")


class AtomicYieldOp(Op, name="memref.atomic_yield"):
    """Ends a generic_atomic_rmw with the element's new value."""

    value = Operand()
    format = "$value attr-dict : type($value)"
    effects = Effect.NONE
    parents = ("memref.generic_atomic_rmw",)
    is_terminator = True

    def verify(self) -> None:
        parent = self.parent_op
        if isinstance(parent, GenericAtomicRMWOp) and self.value.type is not parent.result.type:
            raise self.error(f"yields {self.value.type}, but the element is {parent.result.type}")
