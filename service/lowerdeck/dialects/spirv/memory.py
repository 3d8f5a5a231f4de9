"""SPIR-V's variables, pointers, loads, stores, atomics and barriers."""

from __future__ import annotations

from typing import Any

from lowerdeck.dialects.function_like import FunctionLike
from lowerdeck.dialects.spirv.attributes import MEMORY_ACCESS, MEMORY_SEMANTICS, SCOPE, STORAGE_CLASS
from lowerdeck.dialects.spirv.base import Pure, pointee_of, rows, verify_type, walk_members
from lowerdeck.dialects.spirv.types import FLOAT, INTEGER, POINTER, PointerType
from lowerdeck.ir.attributes import IntegerAttr
from lowerdeck.ir.fields import Attr, Operand, Operands, OptionalAttr, OptionalOperand, Result
from lowerdeck.ir.interfaces import AllocationLike, ViewLike
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Effect, Operation, Value
from lowerdeck.ir.types import I32
from lowerdeck.syntax.kinds import NO_FLAGS, Integer
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.parser import OperandRef, Parser
from lowerdeck.syntax.printer import Printer

_ALIGNMENT = Integer(I32, "a positive power of two", lambda value: value > 0 and value.bit_count() == 1)
_ACCESS_KEYS = ("memory_access", "alignment", "source_memory_access", "source_alignment")
_ORDERS = frozenset(("Acquire", "Release", "AcquireRelease", "SequentiallyConsistent"))


class VariableOp(Op, AllocationLike, name="spirv.Variable"):
    """Memory that is private to one call of a function."""

    initializer = OptionalOperand()
    storage_class = Attr(STORAGE_CLASS)
    result = Result(POINTER, Effect.ALLOCATE | Effect.WRITE)
    is_on_stack = True

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        refs = parser.delimited("(", parser.operand) if parser.accept("init") else []
        attrs = parser.attr_dict()
        type = parser.colon_type()
        if not isinstance(type, PointerType) or len(refs) > 1:
            raise parser.error("a variable has a !spirv.ptr type, and at most one initializer", loc.token)
        attrs["storage_class"] = STORAGE_CLASS.wrap(type.storage_class)
        return cls(loc, parser.resolve_all(refs, type.pointee, loc), [type], attrs)

    def print(self, printer: Printer) -> str:
        initializer = f" init({printer.names(self.operands)})" if self.operands else ""
        return f"{initializer}{printer.attr_dict(self, ('storage_class',))} : {self.result.type}"

    def verify(self) -> None:
        type = self.result.type_as(PointerType)
        if self.storage_class != "Function" or type.storage_class != "Function":
            raise self.error("must have the Function storage class", hint="use spirv.GlobalVariable for the others")
        if self.enclosing(FunctionLike) is None:
            raise self.error("must be inside a function", hint="use spirv.GlobalVariable")
        if self.initializer is not None:
            verify_type(self, "initializer", self.initializer.type, type.pointee)


def _parse_pointer(parser: Parser) -> tuple[str, OperandRef]:
    return parser.one_of(STORAGE_CLASS.cases), parser.operand()


def _print_pointer(printer: Printer, pointer: Value) -> str:
    return f'"{pointer.type_as(PointerType).storage_class}" {printer.name(pointer)}'


def _parse_access(parser: Parser, prefix: str = "") -> dict[str, Attribute]:
    """`["Aligned", 4]`, if it is there."""
    if not parser.accept("["):
        return {}
    attrs: dict[str, Attribute] = {f"{prefix}memory_access": MEMORY_ACCESS.parse_quoted(parser)}
    if parser.accept(","):
        attrs[f"{prefix}alignment"] = parser.attribute(I32)
    parser.expect("]")
    return attrs


class _Access(Op):
    memory_access = Attr(MEMORY_ACCESS, default=NO_FLAGS)
    alignment = OptionalAttr(_ALIGNMENT)

    def print_access(self, prefix: str = "") -> str:
        access: Any = self.attrs.get(f"{prefix}memory_access")
        alignment = self.attrs.get(f"{prefix}alignment")
        rest = f", {alignment.value}" if isinstance(alignment, IntegerAttr) else ""
        return "" if access is None else f' ["{access.cases[0]}"{rest}]'

    def verify_access(self, access: frozenset[str], alignment: int | None) -> None:
        if ("Aligned" in access) != (alignment is not None):
            raise self.error('has an alignment exactly when its access is "Aligned", as in ["Aligned", 4]')

    def verify(self) -> None:
        self.verify_access(self.memory_access, self.alignment)


class LoadOp(_Access, name="spirv.Load"):
    """Reads through a pointer."""

    pointer = Operand(POINTER, Effect.READ)
    result = Result(pointee_of("pointer"))
    effects = Effect.READ | Effect.WRITE  # it may be volatile

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        storage_class, ref = _parse_pointer(parser)
        attrs = _parse_access(parser) | parser.attr_dict()
        type = parser.colon_type()
        return cls(loc, [parser.resolve(ref, PointerType(type, storage_class))], [type], attrs)

    def print(self, printer: Printer) -> str:
        attrs = printer.attr_dict(self, _ACCESS_KEYS)
        return f" {_print_pointer(printer, self.pointer)}{self.print_access()}{attrs} : {self.result.type}"


class StoreOp(_Access, name="spirv.Store"):
    """Writes through a pointer."""

    pointer = Operand(POINTER, Effect.WRITE)
    value = Operand(pointee_of("pointer"))

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        storage_class, pointer = _parse_pointer(parser)
        parser.expect(",", "and the value")
        value, attrs, type = parser.operand(), _parse_access(parser), parser.colon_type()
        operands = parser.resolve_all([pointer, value], [PointerType(type, storage_class), type], loc)
        return cls(loc, operands, (), attrs | parser.attr_dict())

    def print(self, printer: Printer) -> str:
        operands = f"{_print_pointer(printer, self.pointer)}, {printer.name(self.value)}"
        return f" {operands}{self.print_access()} : {self.value.type}{printer.attr_dict(self, _ACCESS_KEYS)}"


class CopyMemoryOp(_Access, name="spirv.CopyMemory"):
    """Copies memory from one pointer to another."""

    target = Operand(POINTER, Effect.WRITE)
    source = Operand(POINTER, Effect.READ)
    source_memory_access = Attr(MEMORY_ACCESS, default=NO_FLAGS)
    source_alignment = OptionalAttr(_ALIGNMENT)

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        target = _parse_pointer(parser)
        parser.expect(",", "and the source")
        source, attrs = _parse_pointer(parser), _parse_access(parser)
        if parser.accept(","):
            attrs |= _parse_access(parser, "source_")
        type = parser.colon_type()
        operands = [parser.resolve(ref, PointerType(type, storage_class)) for storage_class, ref in (target, source)]
        return cls(loc, operands, (), attrs | parser.attr_dict())

    def print(self, printer: Printer) -> str:
        pointers = ", ".join(_print_pointer(printer, pointer) for pointer in self.operands)
        accesses = self.print_access() + "," * ("source_memory_access" in self.attrs) + self.print_access("source_")
        return (
            f" {pointers}{accesses} : {self.target.type_as(PointerType).pointee}{printer.attr_dict(self, _ACCESS_KEYS)}"
        )

    def verify(self) -> None:
        super().verify()
        self.verify_access(self.source_memory_access, self.source_alignment)
        verify_type(self, "source", self.source.type_as(PointerType).pointee, self.target.type_as(PointerType).pointee)


def chain_type(base: PointerType, indices: tuple[Value, ...] | list[Value]) -> Type | str:
    """The type of an access chain's result, or an error message."""
    found = walk_members(base.pointee, [index.constant_int for index in indices], check_bounds=False)
    return found if isinstance(found, str) else PointerType(found, base.storage_class)


class AccessChainOp(Pure, ViewLike, name="spirv.AccessChain"):
    """A pointer to a member of the composite that another points to."""

    base = Operand(POINTER)
    indices = Operands(INTEGER)
    result = Result(POINTER)
    format = "$base [ $indices ] attr-dict : type($base) , type($indices) -> type($result)"

    def verify(self) -> None:
        verify_type(self, "result", self.result.type, chain_type(self.base.type_as(PointerType), self.indices))


class PtrAccessChain(Pure, ViewLike):
    base = Operand(POINTER)
    element = Operand(INTEGER)
    indices = Operands(INTEGER)
    result = Result(POINTER)
    format = (
        "$base [ $element $indices ] attr-dict : type($base) , type($element) (? , type($indices) ?) -> type($result)"
    )

    def verify(self) -> None:
        verify_type(self, "result", self.result.type, chain_type(self.base.type_as(PointerType), self.indices))


rows(
    PtrAccessChain,
    {
        "PtrAccessChain": "Steps a pointer by whole elements, and then to a member.",
        "InBoundsPtrAccessChain": "As spirv.PtrAccessChain, staying inside one object.",
    },
)


def _verify_semantics(op: Operation, *semantics: frozenset[str]) -> None:
    if any(len(flags & _ORDERS) > 1 for flags in semantics):
        raise op.error(f"takes at most one of {', '.join(sorted(_ORDERS))}")


class Atomic(Op):
    pointer = Operand(POINTER, Effect.READ | Effect.WRITE)
    memory_scope = Attr(SCOPE)
    result = Result(pointee_of("pointer"))
    holds = INTEGER

    def verify(self) -> None:
        if not self.holds.accepts(self.result.type):
            raise self.error(f"works on {self.holds.description}, not {self.result.type}")


class AtomicStep(Atomic):
    semantics = Attr(MEMORY_SEMANTICS)
    format = "$memory_scope $semantics $pointer attr-dict : type($pointer)"

    def verify(self) -> None:
        super().verify()
        _verify_semantics(self, self.semantics)


class AtomicUpdate(AtomicStep):
    value = Operand(pointee_of("pointer"))
    format = "$memory_scope $semantics $pointer , $value attr-dict : type($pointer)"


class AtomicCompareExchange(Atomic):
    value = Operand(pointee_of("pointer"))
    comparator = Operand(pointee_of("pointer"))
    equal_semantics = Attr(MEMORY_SEMANTICS)
    unequal_semantics = Attr(MEMORY_SEMANTICS)
    format = (
        "$memory_scope $equal_semantics $unequal_semantics $pointer , $value , $comparator attr-dict : type($pointer)"
    )

    def verify(self) -> None:
        super().verify()
        _verify_semantics(self, self.equal_semantics, self.unequal_semantics)


class AtomicExchangeOp(AtomicUpdate, name="spirv.AtomicExchange"):
    """Atomically stores a value, and gives the old one."""

    holds = INTEGER | FLOAT


class AtomicFAddOp(AtomicUpdate, name="spirv.EXT.AtomicFAdd"):
    """Atomically adds a float, and gives the old value."""

    holds = FLOAT


for _family, _actions in (
    (AtomicStep, {"IIncrement": "adds one", "IDecrement": "subtracts one"}),
    (AtomicUpdate, {"IAdd": "adds", "ISub": "subtracts", "And": "clears bits", "Or": "sets bits", "Xor": "flips bits"}),
    (AtomicUpdate, {"SMax": "keeps the signed maximum", "SMin": "keeps the signed minimum"}),
    (AtomicUpdate, {"UMax": "keeps the unsigned maximum", "UMin": "keeps the unsigned minimum"}),
    (
        AtomicCompareExchange,
        dict.fromkeys(("CompareExchange", "CompareExchangeWeak"), "stores on a match"),
    ),
):
    rows(_family, {f"Atomic{name}": f"Atomically {does}, and gives the old value." for name, does in _actions.items()})


class MemoryBarrierOp(Op, name="spirv.MemoryBarrier"):
    """Orders memory accesses."""

    memory_scope = Attr(SCOPE)
    memory_semantics = Attr(MEMORY_SEMANTICS)
    format = "$memory_scope , $memory_semantics attr-dict"

    def verify(self) -> None:
        _verify_semantics(self, self.memory_semantics)


class ControlBarrierOp(Op, name="spirv.ControlBarrier"):
    """Waits for the other invocations of a scope, and orders memory accesses."""

    execution_scope = Attr(SCOPE)
    memory_scope = Attr(SCOPE)
    memory_semantics = Attr(MEMORY_SEMANTICS)
    format = "$execution_scope , $memory_scope , $memory_semantics attr-dict"

    def verify(self) -> None:
        _verify_semantics(self, self.memory_semantics)
