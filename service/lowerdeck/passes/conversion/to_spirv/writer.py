"""Builds the SPIR-V for a kernel, without changing the kernel.

Patterns and formulas compute with placeholder values of the kernel's own types. `held` maps each placeholder to the
SPIR-V values that represent it, which are called *raw* values.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from lowerdeck.dialects import spirv
from lowerdeck.dialects.function_like import FunctionLike
from lowerdeck.dialects.memref.geometry import Geometry
from lowerdeck.dialects.spirv.composites import INDICES
from lowerdeck.ir.attributes import FloatAttr, ScalarAttr, SymbolRefAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.dense import DenseElementsAttr, constant_attr
from lowerdeck.ir.diagnostics import CompileError, LimitExceeded
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import NO_ATTRS, Attrs, Block, Operation, OpT, Value
from lowerdeck.ir.symbols import SymbolTable
from lowerdeck.ir.types import I1, I32, INDEX, FloatType, VectorType, bit_width, scalar_of, with_scalar
from lowerdeck.passes.conversion.to_spirv.target import Target, how_to_add
from lowerdeck.passes.transforms.expand.formulas import FormulaEmitter, Term
from lowerdeck.rewrite.walk import Replacement
from lowerdeck.syntax.registry import OPS

MAX_LANES = 1 << 12
_MAX_OPS = 1 << 18

_RELATIONS = {"eq": "Equal", "ne": "NotEqual", "lt": "LessThan", "le": "LessThanEqual"}
_RELATIONS |= {"gt": "GreaterThan", "ge": "GreaterThanEqual"}


@dataclass(frozen=True, eq=False)
class Buffer:
    """A variable or a parameter that holds a memref's scalars as an array of `cell`."""

    pointer: Value
    scalar: Type
    cell: Type
    packed_width: int = 0  # the width of each scalar, if several share a cell


@dataclass(frozen=True)
class View:
    """A memref. Its offset, sizes and strides are numbers, raw values, or None where the host passes none."""

    buffer: Buffer
    geometry: Geometry[Value | None]


Held = Value | list[Value] | View  # a list has the lanes of a vector that is not native, in row-major order
Rule = Callable[..., Value]  # takes the writer, the result's type and the operands, all scalars or native vectors
Pattern = Callable[[Any, "Writer"], Replacement]
F = TypeVar("F", bound=Callable[..., Any])

RULES: dict[type[Operation], Rule] = {}
PATTERNS: dict[type[Operation], Pattern] = {}


def _enter_in(table: dict[type[Operation], Any], definitions: Sequence[type[Operation]]) -> Callable[[F], F]:
    def register(function: F) -> F:
        table.update(dict.fromkeys(definitions, function))
        return function

    return register


def rule(*definitions: type[Operation]) -> Callable[[F], F]:
    """Registers a rule for a lane-wise op with no relevant attribute. Formulas may use these ops."""
    return _enter_in(RULES, definitions)


def pattern(*definitions: type[Operation]) -> Callable[[F], F]:
    return _enter_in(PATTERNS, definitions)


@dataclass
class Unit:
    """What the functions of one spirv.module share."""

    target: Target
    table: SymbolTable  # of the spirv.module
    source: SymbolTable  # of the gpu.module
    updated_in_words: set[Type]  # scalars whose buffers hold integer words, for the sake of compare-and-swap
    max_invocations: int  # in a workgroup of any of its kernels
    called: set[FunctionLike] = field(default_factory=set)
    pending: list[FunctionLike] = field(default_factory=list)
    symbols: dict[object, Operation] = field(default_factory=dict)
    size: int = 0

    def symbol(self, key: object, user: Operation, kind: type[OpT], stem: str, **fields: object) -> OpT:
        """The symbol for `key`, defined on first use. Symbols are placed in that order, before the functions."""
        if key not in self.symbols:
            name = self.source.unused_name(self.table.unused_name(stem))
            block, last = self.table.block, next(reversed(self.symbols.values()), None)
            self.symbols[key] = kind.build(user.loc, sym_name=name, **fields)
            block.insert(self.symbols[key], block.first if last is None else last.next)
            self.table.add(self.symbols[key])
        symbol = self.symbols[key]
        assert isinstance(symbol, kind)
        return symbol

    def variable(self, key: object, user: Operation, stem: str, **fields: object) -> spirv.GlobalVariableOp:
        return self.symbol(key, user, spirv.GlobalVariableOp, stem, **fields)


class Writer(FormulaEmitter):
    """Writes one function."""

    def __init__(self, unit: Unit, function: Operation, entry: Block) -> None:
        super().__init__(Builder(function.loc, entry))
        self.unit, self.target, self.entry = unit, unit.target, entry
        self.op = function
        self.workgroup_size: tuple[int, ...] | None = None
        self.held: dict[Value, Held] = {}
        self.views: dict[object, View] = {}  # views of global memory, by their definition
        self.depth = 0

    def refuse(self, why: str, hint: str) -> CompileError:
        return self.op.error(why, code="unsupported", hint=hint)

    def require(self, capability: str) -> None:
        if not self.target.has(capability):
            raise self.refuse(f"needs the SPIR-V capability {capability}", how_to_add(capability))

    def takes_over(self, op: Operation) -> bool:
        """Whether the writer has itself dealt with an op of a region, so that no pattern is to convert it."""
        return False

    def spend(self) -> None:
        self.unit.size += 1
        if self.unit.size > _MAX_OPS:
            message = f"the SPIR-V module would pass the limit of {_MAX_OPS:,} ops"
            raise LimitExceeded(message, self.op.loc, hint="use shorter vectors, and fewer calls that pass memrefs")

    # Raw values.

    def make(self, name: str, *operands: Value, type: Type | None = None, attrs: Attrs = NO_ATTRS) -> Value:
        """The op `spirv.<name>`, whose result is by default like its first operand."""
        self.spend()
        return self.builder.value(OPS[f"spirv.{name}"], operands, type or operands[0].type, attrs)

    def test(self, name: str, *operands: Value) -> Value:
        return self.make(name, *operands, type=with_scalar(operands[0].type, I1))

    def number(self, number: int | float, type: Type = I32) -> Value:
        return self.make("Constant", type=type, attrs={"value": constant_attr(number, type)})

    def with_number(self, name: str, raw: Value, number: int) -> Value:
        return self.make(name, raw, self.number(number, raw.type))

    def member(self, composite: Value, index: int, type: Type) -> Value:
        if isinstance(composite.op, spirv.CompositeConstructOp) and composite.op.operands[0].type is type:
            parts = composite.op.operands
            if all(part.type is type for part in parts):
                return parts[index]
        return self.make("CompositeExtract", composite, type=type, attrs={"indices": INDICES.wrap((index,))})

    def resize(self, raw: Value, scalar: Type, *, is_signed: bool) -> Value:
        if scalar_of(raw.type) is scalar:
            return raw
        return self.make("SConvert" if is_signed else "UConvert", raw, type=with_scalar(raw.type, scalar))

    def load(self, pointer: Value) -> Value:
        return self.make("Load", pointer, type=pointer.type_as(spirv.PointerType).pointee)

    def store(self, pointer: Value, raw: Value) -> None:
        self.spend()
        self.builder.insert(spirv.StoreOp(self.builder.loc, (pointer, raw)))

    def variable(self, type: Type) -> Value:
        """A new spirv.Variable, placed at the start of the function as SPIR-V requires."""
        with self.builder.at(self.entry, self.entry.first):
            pointer = spirv.PointerType(type, "Function")
            return self.make("Variable", type=pointer, attrs={"storage_class": spirv.STORAGE_CLASS.wrap("Function")})

    def address_of(self, variable: spirv.GlobalVariableOp) -> Value:
        with self.builder.at(self.entry, self.entry.first):
            return self.make("mlir.addressof", type=variable.type, attrs={"variable": SymbolRefAttr(variable.sym_name)})

    # Conversion between raw values and placeholders.

    def wrap(self, held: Held, type: Type) -> Value:
        value = Value(type)
        self.held[value] = held
        return value

    def raw(self, value: Value) -> Value:
        held = self.held[value]
        if not isinstance(held, Value):
            raise self.refuse(f"cannot take a {value.type} in SPIR-V", "use scalars, or vectors of 2, 3 or 4 lanes")
        return held

    def bind(self, values: Sequence[Value], meanings: Sequence[Value]) -> None:
        self.held.update(list(zip(values, [self.held[meaning] for meaning in meanings], strict=True)))

    def signed(self, value: Value) -> Value:
        """The raw, sign-extended form of an integer. A boolean becomes an i32."""
        return self._from_boolean(value, -1) if scalar_of(value.type) is I1 else self.raw(value)

    def unsigned(self, value: Value) -> Value:
        if scalar_of(value.type) is I1:
            return self._from_boolean(value, 1)
        raw, width = self.raw(value), self.target.width(value.type)
        return raw if width == bit_width(raw.type) else self.with_number("BitwiseAnd", raw, (1 << width) - 1)

    def _from_boolean(self, value: Value, true: int) -> Value:
        type = with_scalar(value.type, I32)
        return self.make("Select", self.raw(value), self.number(true, type), self.number(0, type), type=type)

    def fit(self, raw: Value, type: Type, *, is_signed: bool = True) -> Value:
        """A raw integer of any width, extended or truncated to `type`."""
        if scalar_of(type) is I1:
            lowest = self.with_number("BitwiseAnd", raw, 1)
            return self.wrap(self.test("INotEqual", lowest, self.number(0, raw.type)), type)
        raw = self.resize(raw, self.target.carrier(scalar_of(type)), is_signed=is_signed)
        if spare := bit_width(raw.type) - self.target.width(type):
            raw = self.with_number("ShiftRightArithmetic", self.with_number("ShiftLeftLogical", raw, spare), spare)
        return self.wrap(raw, type)

    # Vectors.

    def is_split(self, type: Type) -> bool:
        if not isinstance(type, VectorType) or self.target.is_native(type):
            return False
        if type.size > MAX_LANES:
            message = f"{type} would be split into {type.size:,} scalars, past the limit of {MAX_LANES:,}"
            raise LimitExceeded(message, self.op.loc, hint="loop over shorter vectors")
        return True

    def lanes(self, value: Value) -> list[Value]:
        """A vector's elements, or just the scalar."""
        held, element = self.held[value], scalar_of(value.type)
        if isinstance(held, Value) and isinstance(held.type, VectorType):
            held = [self.member(held, index, held.type.element) for index in range(held.type.size)]
        return [self.wrap(lane, element) for lane in held] if isinstance(held, list) else [value]

    def from_lanes(self, type: Type, lanes: Sequence[Value]) -> Value:
        if not isinstance(type, VectorType):
            return lanes[0]
        raws = [self.raw(lane) for lane in lanes]
        if self.is_split(type):
            return self.wrap(raws, type)
        return self.wrap(self.make("CompositeConstruct", *raws, type=self.target.carrier(type)), type)

    def lane_count(self, type: Type) -> int:
        self.is_split(type)
        return type.size if isinstance(type, VectorType) else 1

    def each_lane(self, rule: Rule, type: Type, *operands: Value) -> Value:
        """Apply a rule to each lane. A scalar operand is broadcast."""
        count = self.lane_count(type)
        columns = [self.lanes(each) if isinstance(each.type, VectorType) else [each] * count for each in operands]
        return self.from_lanes(type, [rule(self, scalar_of(type), *row) for row in zip(*columns, strict=True)])

    def lanewise(self, rule: Rule, type: Type, *operands: Value) -> Value:
        return self.each_lane(rule, type, *operands) if self.is_split(type) else rule(self, type, *operands)

    # The FormulaEmitter interface, which formulas use.

    def emit(self, definition: type[Operation], operands: tuple[Value, ...], type: Type) -> Value:
        return self.lanewise(RULES[definition], type, *operands)

    def constant(self, number: int | float, type: Type) -> Value:
        return self.literal(constant_attr(number, type))

    def literal(self, attr: ScalarAttr | DenseElementsAttr) -> Value:
        type = attr.type
        if isinstance(attr, DenseElementsAttr) and self.is_split(type):
            return self.from_lanes(type, [self.literal(attr.at(index)) for index in range(attr.size)])
        carrier = self.target.carrier(type)
        if isinstance(attr, DenseElementsAttr):
            assert isinstance(carrier, VectorType)
            attr = DenseElementsAttr.of(carrier, [self.carried(attr.at(index)) for index in range(attr.size)])
        else:
            attr = self.carried(attr)
        return self.wrap(self.make("Constant", type=carrier, attrs={"value": attr}), type)

    def carried(self, attr: ScalarAttr) -> ScalarAttr:
        if isinstance(attr, FloatAttr):
            return attr
        half = 1 << (self.target.width(attr.type) - 1)
        if attr.type is INDEX and not -half <= attr.value < half:
            message = f"{attr.value} does not fit in an index of {self.target.index.width} bits"
            hint = "run convert-gpu-to-spirv{use-64bit-index=true}, for a target that has Int64"
            raise CompileError("index_overflow", message, self.op.loc, hint=hint)
        carried = constant_attr((attr.value + half) % (2 * half) - half, self.target.carrier(attr.type))
        assert isinstance(carried, ScalarAttr)
        return carried

    def compare(self, predicate: str, lhs: Value, rhs: Term) -> Value:
        compare = _compare_floats if isinstance(scalar_of(lhs.type), FloatType) else _compare_integers
        return self.lanewise(
            lambda w, type, x, y: w.wrap(compare(w, predicate, x, y), type),
            with_scalar(lhs.type, I1),
            lhs,
            self.beside(lhs, rhs),
        )


def _compare_integers(w: Writer, predicate: str, lhs: Value, rhs: Value) -> Value:
    """Sign extension keeps the unsigned order too."""
    family = "I" if predicate in ("eq", "ne") else predicate[0].upper()
    return w.test(family + _RELATIONS[predicate[-2:]], w.signed(lhs), w.signed(rhs))


def _compare_floats(w: Writer, predicate: str, lhs: Value, rhs: Value) -> Value:
    x, y = w.raw(lhs), w.raw(rhs)
    if predicate in ("true", "false"):
        return w.number(int(predicate == "true"), with_scalar(x.type, I1))
    if predicate in ("ord", "uno"):  # a shader has no spirv.Ordered
        has_nan = w.test("IsNan", x) if x is y else w.make("LogicalOr", w.test("IsNan", x), w.test("IsNan", y))
        return has_nan if predicate == "uno" else w.make("LogicalNot", has_nan)
    return w.test(("FOrd" if predicate[0] == "o" else "FUnord") + _RELATIONS[predicate[1:]], x, y)
