"""SPIR-V's constants, and the specialization constants whose value a pipeline may set."""

from __future__ import annotations

import math
from typing import Any

from lowerdeck.dialects.spirv.attributes import parse_word
from lowerdeck.dialects.spirv.base import Pure, verify_type
from lowerdeck.dialects.spirv.types import (
    COMPOSITE,
    SCALAR,
    VALUE,
    ArrayType,
    MatrixType,
    StructType,
    member_count,
    member_type,
)
from lowerdeck.ir.attributes import ArrayAttr, IntegerAttr, ScalarAttr, type_of
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.diagnostics import count
from lowerdeck.ir.fields import Attr, Body, Operand, Result
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Block, Effect, Operation, Region
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import I1, FloatType, TensorType, VectorType
from lowerdeck.syntax.formats import Element, OpState
from lowerdeck.syntax.kinds import ANY_ATTR, FLAT_SYMBOL, SYMBOL_NAME, TYPE, ArrayOf, Instance
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer


def fits(value: Attribute, type: Type) -> bool:
    """Whether an attribute is a constant of a type. Dense elements fill nested arrays in row-major order."""
    if isinstance(value, ArrayAttr):
        is_aggregate = isinstance(type, ArrayType | StructType | MatrixType) and len(value.items) == member_count(type)
        return is_aggregate and all(fits(item, member_type(type, i)) for i, item in enumerate(value.items))
    if isinstance(value, DenseElementsAttr) and isinstance(type, ArrayType | MatrixType):
        sizes = []
        while isinstance(type, ArrayType | MatrixType | VectorType):
            sizes.append(type.size)
            type = type.element
        return value.element is type and value.size == math.prod(sizes)
    return isinstance(value, ScalarAttr | DenseElementsAttr) and value.type is type


def _implies_type(value: Attribute) -> bool:
    return type_of(value) is not None and not isinstance(type_of(value), TensorType)


class ConstantOp(Pure, name="spirv.Constant"):
    """A constant scalar or composite."""

    value = Attr(ANY_ATTR)
    result = Result(VALUE)

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        value = parser.attribute()
        type = type_of(value) if _implies_type(value) and parser.token != ":" else parser.colon_type()
        assert type is not None
        return cls(loc, (), [type], {"value": value})

    def print(self, printer: Printer) -> str:
        return f" {self.value}" if type_of(self.value) is self.result.type else f" {self.value} : {self.result.type}"

    def verify(self) -> None:
        if not fits(self.value, self.result.type):
            raise self.error(f"has the type {self.result.type}, which {self.value.text[:200]} does not fit")

    def constant_value(self) -> Attribute | None:
        return self.value if type_of(self.value) is self.result.type else None

    def result_names(self) -> tuple[str, ...]:
        value, type = self.value, self.result.type
        if isinstance(value, IntegerAttr):
            return (value.text if type is I1 else f"cst{value.value}_{type}",)
        if isinstance(type, VectorType):
            return (f"cst_vec_{type.shape[0]}x{type.element}",)
        return (f"cst_{type}" if isinstance(type, FloatType) else "cst",)


class ConstantReplicateOp(Pure, name="spirv.EXT.ConstantCompositeReplicate"):
    """A composite whose members all hold one constant."""

    value = Attr(ANY_ATTR)
    result = Result(COMPOSITE)
    format = "[ $value ] : type($result) attr-dict"

    @property
    def member_type(self) -> Type:
        """The type of the member, at any depth, that the value is replicated into."""
        type = self.result.type
        while isinstance(type, ArrayType | MatrixType | VectorType):
            type = type.element
            if fits(self.value, type):
                return type
        raise self.error(f"cannot fill {self.result.type} with {self.value.text[:200]}")

    def verify(self) -> None:
        _ = self.member_type


class UndefOp(Pure, name="spirv.Undef"):
    """A value that may be anything."""

    result = Result(VALUE)
    format = "attr-dict : type($result)"


class SpecSymbol(Op):
    sym_name = Attr(SYMBOL_NAME)
    is_symbol = True

    @property
    def value_type(self) -> Type:
        raise NotImplementedError  # not abstract, since the class is passed as a type to check against


class _SpecId(Element):
    keys = ("spec_id",)

    def parse(self, parser: Parser, state: OpState) -> None:
        if parser.accept("spec_id"):
            parser.expect("(")
            state.attrs["spec_id"] = IntegerAttr(parse_word(parser))
            parser.expect(")")

    def print(self, printer: Printer, op: Any) -> str:
        number = op.attrs.get("spec_id")
        return f"spec_id({number.unsigned})" if isinstance(number, IntegerAttr) else ""


class SpecConstantOp(SpecSymbol, name="spirv.SpecConstant"):
    """A scalar specialization constant, with its default."""

    default_value = Attr(
        Instance(Attribute, "a SPIR-V scalar", lambda attr: isinstance(attr, ScalarAttr) and SCALAR.test(attr.type))
    )
    format = ("$sym_name", _SpecId(), "= $default_value")

    @property
    def value_type(self) -> Type:
        assert isinstance(self.default_value, ScalarAttr)
        return self.default_value.type


class _Constituents(ArrayOf[str]):
    def parse(self, parser: Any) -> Attribute:
        return self.wrap(parser.delimited("(", parser.symbol_name))

    def print(self, printer: Printer, attr: ArrayAttr) -> str:
        return f"({', '.join(item.text for item in attr.items)})"


class _SpecComposite(SpecSymbol):
    composite_type = Attr(TYPE, key="type")

    @property
    def value_type(self) -> Type:
        return self.composite_type

    def verify(self) -> None:
        if not COMPOSITE.accepts(self.composite_type) or member_count(self.composite_type) is None:
            raise self.error(f"must be a composite of a fixed size, not {self.composite_type}")

    def verify_member(self, symbols: SymbolTables, index: int, name: str) -> None:
        member = symbols.require(self, name, SpecSymbol, "a specialization constant")
        verify_type(self, f"member {index}", member.value_type, member_type(self.composite_type, index))


class SpecConstantCompositeOp(_SpecComposite, name="spirv.SpecConstantComposite"):
    """A composite of specialization constants."""

    constituents = Attr(_Constituents(FLAT_SYMBOL))
    format = "$sym_name $constituents : $composite_type"

    def verify_symbol_uses(self, symbols: SymbolTables) -> None:
        if len(self.constituents) != member_count(self.composite_type):
            raise self.error(f"cannot make {self.composite_type} of {count(len(self.constituents), 'member')}")
        for index, name in enumerate(self.constituents):
            self.verify_member(symbols, index, name)


class SpecConstantReplicateOp(_SpecComposite, name="spirv.EXT.SpecConstantCompositeReplicate"):
    """A composite whose members all hold one specialization constant."""

    constituent = Attr(FLAT_SYMBOL)
    format = "$sym_name ( $constituent ) : $composite_type"

    def verify_symbol_uses(self, symbols: SymbolTables) -> None:
        type = self.composite_type
        for index in range(len(type.members) if isinstance(type, StructType) else 1):
            self.verify_member(symbols, index, self.constituent)


class ReferenceOfOp(Pure, name="spirv.mlir.referenceof"):
    """The value of a specialization constant."""

    spec_const = Attr(FLAT_SYMBOL)
    result = Result(VALUE)
    format = "$spec_const attr-dict : type($result)"

    def verify_symbol_uses(self, symbols: SymbolTables) -> None:
        constant = symbols.require(self, self.spec_const, SpecSymbol, "a specialization constant")
        verify_type(self, "result", self.result.type, constant.value_type)


class YieldOp(Pure, name="spirv.mlir.yield"):
    """Gives the result of a spirv.SpecConstantOperation."""

    value = Operand()
    format = "attr-dict $value : type($value)"
    parents = ("spirv.SpecConstantOperation",)
    is_terminator = True


class SpecConstantOperationOp(Op, name="spirv.SpecConstantOperation"):
    """One op on constants, which is itself a specialization constant."""

    result = Result()
    body = Body("one", YieldOp.name)
    effects = Effect.NESTED

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        parser.expect("wraps")
        parser.enter()
        inner = parser.generic_operation()
        parser.leave()
        if len(inner.results) != 1:
            raise parser.error("the wrapped op must have one result", inner.loc.token)
        block = Block()
        block.insert(inner)
        block.insert(YieldOp(loc, inner.results))
        return cls(loc, (), inner.result_types, parser.attr_dict(), [Region(block)])

    @property
    def has_custom_form(self) -> bool:
        ops = self.body.entry.ops
        return len(ops) == 2 and ops[0].results == ops[1].operands

    def print(self, printer: Printer) -> str:
        return f" wraps {printer.generic(self.body.entry.ops[0])}"

    def verify_regions(self) -> None:
        verify_type(self, "result", self.result.type, self.body.entry.terminator.operands[0].type)
