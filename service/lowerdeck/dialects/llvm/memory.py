"""The llvm dialect's memory ops."""

from __future__ import annotations

from lowerdeck.dialects.llvm.arithmetic import Pure
from lowerdeck.dialects.llvm.attributes import ATOMIC_OPERATION, GEP_FLAGS, ORDERING
from lowerdeck.dialects.llvm.types import INTEGERS, POINTER, POINTERS, VALUE, ArrayType, PointerType, StructType
from lowerdeck.ir.attributes import IntegerAttr, TypeAttr
from lowerdeck.ir.constraints import SIGNLESS_INTEGER, Derived, same_as
from lowerdeck.ir.fields import Attr, Operand, Operands, OptionalAttr, Result
from lowerdeck.ir.interfaces import AllocationLike, ElementAccess, ViewLike
from lowerdeck.ir.interning import Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Effect, Operation, Value
from lowerdeck.ir.types import I1, FloatType, IntegerType, VectorType, scalar_of
from lowerdeck.syntax.formats import Element, OpState
from lowerdeck.syntax.kinds import ALIGNMENT, FLAG, I32_ARRAY, NO_FLAGS, STRING, TYPE
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer

DYNAMIC_INDEX = -(2**31)
MAX_CONSTANT_INDEX = 2**28 - 1  # upstream keeps a constant index in 29 bits
MAX_ALIGNMENT = 2**32


class _Aligned(Op):
    alignment = OptionalAttr(ALIGNMENT)

    def verify(self) -> None:
        if "alignment" in self.attrs and (self.alignment or 0) > MAX_ALIGNMENT:
            raise self.error(f"takes an alignment of at most {MAX_ALIGNMENT}")


class AllocaOp(_Aligned, AllocationLike, name="llvm.alloca"):
    """Allocates stack memory that lives until the function returns."""

    size = Operand(SIGNLESS_INTEGER)
    element_type = Attr(TYPE, key="elem_type")
    inalloca = Attr(FLAG, default=False)
    result = Result(POINTER, Effect.ALLOCATE)
    is_on_stack = True

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        inalloca = {"inalloca": FLAG.parse(parser)} if parser.accept("inalloca") else {}
        size = parser.operand()
        parser.expect("x")
        attrs = {"elem_type": TypeAttr(parser.type()), **inalloca, **parser.attr_dict()}
        if attrs.get("alignment") is IntegerAttr(0):
            del attrs["alignment"]
        parser.expect(":")
        type = parser.function_type()
        return cls(loc, parser.resolve_all([size], type.inputs, loc), type.results, attrs)

    def print(self, printer: Printer) -> str:
        attrs = printer.attr_dict(self, ("elem_type", "inalloca"))
        count = f"{' inalloca' * self.inalloca} {printer.name(self.size)} x {self.element_type}"
        return f"{count}{attrs} : ({self.size.type}) -> {self.result.type}"

    def verify(self) -> None:
        super().verify()
        if not VALUE.accepts(self.element_type):
            raise self.error(f"cannot hold {self.element_type}, which has no size in LLVM")


class _Indices(Element):
    keys = ("rawConstantIndices",)

    def parse(self, parser: Parser, state: OpState) -> None:
        refs = []

        def index() -> int:
            if not parser.at_operand():
                return parser.integer("an index", bits=29)
            refs.append(parser.operand())
            return DYNAMIC_INDEX

        state.attrs["rawConstantIndices"] = I32_ARRAY.wrap(parser.delimited("[", index))
        state.operands["dynamic_indices"] = refs

    def print(self, printer: Printer, op: GEPOp) -> str:
        return f"[{', '.join(str(i) if isinstance(i, int) else printer.name(i) for i in op.indices)}]"


class GEPOp(Pure, ViewLike, name="llvm.getelementptr"):
    """The address of an element or a field."""

    base = Operand(POINTERS)
    dynamic_indices = Operands(INTEGERS)
    constant_indices = Attr(I32_ARRAY, key="rawConstantIndices")
    element_type = Attr(TYPE, key="elem_type")
    flags = Attr(GEP_FLAGS, default=NO_FLAGS, key="noWrapFlags")
    result = Result(POINTERS)
    format = ("(? $flags ?) $base", _Indices(), "attr-dict : functional-type(operands,results) , $element_type")

    @property
    def indices(self) -> list[int | Value]:
        dynamic = iter(self.operands[1:])
        return [next(dynamic) if index == DYNAMIC_INDEX else index for index in self.constant_indices]

    def verify(self) -> None:
        constants, type = self.constant_indices, self.element_type
        if constants.count(DYNAMIC_INDEX) != len(self.operands) - 1:
            raise self.error(
                f"needs {constants.count(DYNAMIC_INDEX)} dynamic indices, but has {len(self.operands) - 1}"
            )
        if not VALUE.accepts(type):
            raise self.error(f"cannot step over {type}, which has no size in LLVM")
        for number, index in enumerate(constants[1:], 1):
            if isinstance(type, StructType) and 0 <= index < len(type.fields):
                type = type.fields[index]
            elif isinstance(type, ArrayType | VectorType):
                type = type.element
            elif isinstance(type, StructType):
                raise self.error(f"index {number} must be a constant that names a field of {type}")
            else:
                raise self.error(f"index {number} goes into {type}, which has no parts")
        expected = self.operands[0].type
        for operand in self.operands:
            if isinstance(operand.type, VectorType):
                expected = VectorType(operand.type.shape, scalar_of(expected), operand.type.scalable)
        if self.results[0].type is not expected:
            raise self.error(f"gives {expected}, not {self.result.type}")


class _Access(_Aligned):
    effects = Effect.UNKNOWN  # a volatile or atomic one may be neither dropped nor merged

    volatile = Attr(FLAG, default=False, key="volatile_")
    syncscope = OptionalAttr(STRING)

    def verify_atomic_type(self, type: Type) -> None:
        sized = isinstance(type, IntegerType | FloatType) and type.width >= 8 and type.width.bit_count() == 1
        if not (sized or isinstance(type, PointerType)):
            raise self.error(f"cannot be atomic on {type}", hint="use a pointer, or a number of 8, 16, 32 or 64 bits")


class _PlainAccess(_Access, ElementAccess):
    nontemporal = Attr(FLAG, default=False)
    invariant_group = Attr(FLAG, default=False, key="invariantGroup")
    ordering = Attr(ORDERING, default="not_atomic")

    def verify_ordering(self, type: Type, forbidden: str) -> None:
        super().verify()
        if self.ordering == "not_atomic":
            if self.syncscope is not None:
                raise self.error("has a syncscope, but is not atomic")
            return
        self.verify_atomic_type(type)
        if self.ordering in (forbidden, "acq_rel"):
            raise self.error(f"cannot have the ordering {self.ordering}")
        if self.alignment is None:
            raise self.error("is atomic, so it needs an alignment")


class _Atomicity(Element):
    """`atomic syncscope("name") ordering`, on a load or a store."""

    keys = ("ordering", "syncscope")

    def parse(self, parser: Parser, state: OpState) -> None:
        if parser.accept("atomic"):
            if parser.accept("syncscope"):
                parser.expect("(")
                state.attrs["syncscope"] = STRING.parse(parser)
                parser.expect(")")
            state.attrs["ordering"] = ORDERING.parse(parser)

    def print(self, printer: Printer, op: _PlainAccess) -> str:
        scope = "" if op.syncscope is None else f"syncscope({op.attrs['syncscope']}) "
        return "" if op.ordering == "not_atomic" else f"atomic {scope}{op.ordering}"


class LoadOp(_PlainAccess, name="llvm.load"):
    """Reads memory."""

    address = Operand(POINTER, Effect.READ)
    invariant = Attr(FLAG, default=False)
    result = Result(VALUE)
    format = (
        "(? volatile $volatile ?) $address",
        _Atomicity(),
        "(? invariant $invariant ?) (? invariant_group $invariant_group ?) attr-dict : type($address) -> type($result)",
    )

    def verify(self) -> None:
        if self.attrs:
            self.verify_ordering(self.result.type, "release")


class StoreOp(_PlainAccess, name="llvm.store"):
    """Writes memory."""

    value = Operand(VALUE)
    address = Operand(POINTER, Effect.WRITE)
    format = (
        "(? volatile $volatile ?) $value , $address",
        _Atomicity(),
        "(? invariant_group $invariant_group ?) attr-dict : type($value) , type($address)",
    )

    def verify(self) -> None:
        if self.attrs:
            self.verify_ordering(self.value.type, "acquire")


_SCOPE = "(? syncscope ( $syncscope ) ?)"
_TOO_WEAK = ("not_atomic", "unordered")


class AtomicRMWOp(_Access, name="llvm.atomicrmw"):
    """An atomic read-modify-write, which returns the old value."""

    operation = Attr(ATOMIC_OPERATION, key="bin_op")
    address = Operand(POINTER, Effect.READ | Effect.WRITE)
    value = Operand(VALUE)
    ordering = Attr(ORDERING)
    result = Result(same_as("value"))
    format = (
        f"(? volatile $volatile ?) $operation $address , $value {_SCOPE} $ordering attr-dict"
        " : type($address) , type($value)"
    )

    def verify(self) -> None:
        super().verify()
        type, on_floats = self.value.type, self.operation.startswith("f")
        scalar = scalar_of(type) if on_floats else type
        self.verify_atomic_type(scalar)
        if self.operation != "xchg" and not isinstance(scalar, FloatType if on_floats else IntegerType):
            raise self.error(f"cannot {self.operation} {type}")
        if self.ordering in _TOO_WEAK:
            raise self.error("needs an ordering of at least monotonic")


class CmpXchgOp(_Access, name="llvm.cmpxchg"):
    """Compare-and-swap: returns the old value, and whether the new one was stored."""

    address = Operand(POINTER, Effect.READ | Effect.WRITE)
    expected = Operand(same_as("value"))
    value = Operand(SIGNLESS_INTEGER | POINTER)
    success_ordering = Attr(ORDERING)
    failure_ordering = Attr(ORDERING)
    weak = Attr(FLAG, default=False)
    result = Result(Derived("value", lambda type: StructType((type, I1)), "a struct of the value and an i1"))
    format = (
        f"(? weak $weak ?) (? volatile $volatile ?) $address , $expected , $value {_SCOPE}"
        " $success_ordering $failure_ordering attr-dict : type($address) , type($value)"
    )

    def verify(self) -> None:
        super().verify()
        self.verify_atomic_type(self.value.type)
        if self.success_ordering in _TOO_WEAK or self.failure_ordering in (*_TOO_WEAK, "release", "acq_rel"):
            raise self.error("needs orderings of at least monotonic, and no release on failure")


class FenceOp(Op, name="llvm.fence"):
    """Orders the memory accesses around it."""

    ordering = Attr(ORDERING)
    syncscope = OptionalAttr(STRING)
    format = f"{_SCOPE} $ordering attr-dict"

    def verify(self) -> None:
        if self.ordering in (*_TOO_WEAK, "monotonic"):
            raise self.error("needs the ordering acquire, release, acq_rel or seq_cst")
