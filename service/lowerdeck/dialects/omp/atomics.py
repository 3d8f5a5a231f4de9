"""OpenMP's atomic accesses."""

from __future__ import annotations

from lowerdeck.dialects import llvm
from lowerdeck.dialects.omp.clauses import MEMORY_ORDER, Choice, Construct, Hint, WithClauses
from lowerdeck.ir.attributes import TypeAttr
from lowerdeck.ir.constraints import Constraint
from lowerdeck.ir.fields import Attr, Body, Operand, OptionalAttr
from lowerdeck.ir.interning import Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import MemRefType, spell_types
from lowerdeck.syntax.kinds import I64_ATTR, TYPE
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer

_ADDRESS = Constraint("a pointer or a memref", lambda type: isinstance(type, llvm.PointerType | MemRefType))


class Atomic(WithClauses):
    hint = OptionalAttr(I64_ATTR)
    memory_order = OptionalAttr(MEMORY_ORDER)
    clauses = (Hint(), Choice("memory_order", "memory_order", MEMORY_ORDER))

    def verify_element(self, type: Type) -> None:
        for address in self.operand_types:
            if isinstance(address, MemRefType) and address is not type and address.element is not type:
                raise self.error(f"accesses {address} as {type}")

    def verify_order(self, *forbidden: str) -> None:
        if self.memory_order in forbidden:
            raise self.error(f"cannot have the memory order {self.memory_order}")


class _Assignment(Atomic):
    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        target = parser.operand()
        parser.expect("=")
        refs, attrs = [target, parser.operand()], cls.parse_clauses(parser, loc).attrs
        parser.expect(":")
        types = parser.types()
        operands = parser.resolve_all(refs, types[:2], loc)
        if len(types) != 2 + (cls is AtomicReadOp):
            raise parser.error("expected the types of both operands, and for a read that of the element", target)
        if cls is AtomicReadOp:
            operands.reverse()
            attrs["element_type"] = TypeAttr(types[2])
        return cls(loc, operands, (), {**parser.attr_dict(), **attrs})

    def print(self, printer: Printer) -> str:
        target, source = self.operands[:: -1 if isinstance(self, AtomicReadOp) else 1]
        types = spell_types(
            [target.type, source.type, *([self.element_type] if isinstance(self, AtomicReadOp) else [])]
        )
        head = f" {printer.name(target)} = {printer.name(source)}{self.print_clauses(printer)}"
        return f"{head} : {types}{self.print_attrs(printer, 'element_type')}"


class AtomicReadOp(_Assignment, name="omp.atomic.read"):
    """Reads a variable atomically, and stores its value in another."""

    address = Operand(_ADDRESS)
    target = Operand(_ADDRESS)
    element_type = Attr(TYPE)

    def verify(self) -> None:
        self.verify_element(self.element_type)
        self.verify_order("acq_rel", "release")
        if self.address is self.target:
            raise self.error("cannot read a variable into itself")


class AtomicWriteOp(_Assignment, name="omp.atomic.write"):
    """Writes a variable atomically."""

    address = Operand(_ADDRESS)
    value = Operand()

    def verify(self) -> None:
        self.verify_element(self.value.type)
        self.verify_order("acq_rel", "acquire")


class AtomicUpdateOp(Atomic, name="omp.atomic.update"):
    """Replaces a variable, atomically, with what its region makes of it."""

    address = Operand(_ADDRESS)
    body = Body("one", "omp.yield")

    def verify_regions(self) -> None:
        block = self.body.entry
        if len(block.args) != 1 or block.terminator.operand_types != block.arg_types:
            raise self.error("needs a region that takes one value and gives one of the same type")
        self.verify_element(block.args[0].type)
        self.verify_order("acq_rel", "acquire")

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        attrs, ref = cls.parse_clauses(parser, loc).attrs, parser.operand()
        address, body = parser.resolve(ref, parser.colon_type()), parser.region()
        return cls(loc, (address,), (), {**parser.attr_dict(), **attrs}, (body,))

    def print(self, printer: Printer) -> str:
        head = f"{self.print_clauses(printer)} {printer.typed(self.operands)}"
        return f"{head} {printer.region(self.body)}{self.print_attrs(printer)}"


class AtomicCaptureOp(Atomic, Construct, name="omp.atomic.capture"):
    """Reads a variable and changes it, in one atomic step."""

    body = Body("one", "omp.terminator")

    def verify_regions(self) -> None:
        steps = self.body.entry.ops[:-1]
        forms = ([AtomicUpdateOp, AtomicReadOp], [AtomicReadOp, AtomicUpdateOp], [AtomicReadOp, AtomicWriteOp])
        if list(map(type, steps)) not in forms or steps[0].operands[0] is not steps[1].operands[0]:
            raise self.error("must hold a read and an update of one variable, or a read and then a write")
