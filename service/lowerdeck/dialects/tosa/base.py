"""What TOSA's ops share: their types, their syntax, and the check of result types against inferred shapes."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence

from lowerdeck.ir.attributes import UNIT, spell_name
from lowerdeck.ir.constraints import Constraint
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.diagnostics import count
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.layouts import Extent
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Effect, Operation, Value
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import I1, I8, I32, I64, FloatType, FunctionType, IntegerType, Shape, TensorType
from lowerdeck.syntax.kinds import Enum, EnumAttr
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer
from lowerdeck.syntax.registry import TYPE_PARSERS
from lowerdeck.syntax.type_parser import TypeParser

Inferred = Sequence[Shape | None]  # one for each result; None where even the rank is unknown


class ShapeType(Type):
    """A list of `rank` sizes."""

    rank: int

    def spell(self) -> str:
        return f"!tosa.shape<{self.rank}>"


def _parse_shape_type(parser: TypeParser) -> Type:
    at = parser.pos
    parser.expect("<")
    rank = parser.unsigned_integer("the number of sizes")
    parser.expect(">")
    if rank > 2 * parser.options.max_nesting:  # a padding has two sizes for each dimension
        raise parser.error(f"a shape of {rank} sizes fits no tensor type", at)
    return ShapeType(rank)


TYPE_PARSERS["tosa.shape"] = _parse_shape_type

NAN_MODE = Enum("tosa.nan_mode", ("PROPAGATE", "IGNORE"))
ROUNDING_MODE = Enum("tosa.rounding_mode", ("SINGLE_ROUND", "INEXACT_ROUND", "DOUBLE_ROUND"))
RESIZE_MODE = Enum("tosa.resize_mode", ("NEAREST_NEIGHBOR", "BILINEAR"))
BLOCK_SIZE = Enum("tosa.block_size", ("BLOCK_SIZE_32",))


def is_integer(type: Type) -> bool:
    return isinstance(type, IntegerType) and type.signedness != "signed"


def is_float(type: Type) -> bool:
    return isinstance(type, FloatType)


def is_number(type: Type) -> bool:
    return is_integer(type) or is_float(type)


def tensor_of(
    description: str, element: Callable[[Type], bool] = is_number, shape: Callable[[Shape], bool] = lambda _: True
) -> Constraint:
    """An unranked tensor passes any test of its shape."""
    return Constraint(
        description, lambda t: isinstance(t, TensorType) and element(t.element) and (t.shape is None or shape(t.shape))
    )


def of_rank(rank: int) -> Constraint:
    return tensor_of(f"a tensor of numbers of rank {rank}", shape=lambda shape: len(shape) == rank)


def shape_of_rank(rank: int) -> Constraint:
    return Constraint(f"a !tosa.shape<{rank}>", lambda type: type is ShapeType(rank))


TENSOR = tensor_of("a tensor of floats, or of signless or unsigned integers")
NOT_RANK_0 = tensor_of("a tensor of numbers of rank 1 or more", shape=bool)
BOOLEANS = tensor_of("a tensor of i1", lambda type: type is I1)
FLOATS = tensor_of("a tensor of floats", is_float)
WIDE_INTEGERS = tensor_of("a tensor of i32 or i64", lambda type: type in (I32, I64))
ONE_NUMBER = tensor_of("a tensor of shape [1]", shape=lambda shape: shape == (1,))
ONE_I8 = tensor_of("a tensor<1xi8>", lambda type: type is I8, lambda shape: shape == (1,))
ONE_I32 = tensor_of("a tensor<1xi32>", lambda type: type is I32, lambda shape: shape == (1,))
SHAPE = Constraint("a !tosa.shape", lambda type: isinstance(type, ShapeType))


def shape_of(value: Value) -> Shape | None:
    return value.type_as(TensorType).shape


def sizes_of(value: Value, rank: int) -> Shape:
    """The sizes of a tensor, which must be unranked or have this rank."""
    shape = shape_of(value)
    return (None,) * rank if shape is None else shape


def element_of(value: Value) -> Type:
    return value.type_as(TensorType).element


def only_number(value: Value) -> int | float | None:
    """The value of a splat constant."""
    constant = value.constant
    return constant.at(0).value if isinstance(constant, DenseElementsAttr) and constant.is_splat else None


def are_compatible(a: Shape | None, b: Shape | None) -> bool:
    if a is None or b is None:
        return True
    return len(a) == len(b) and all(None in pair or pair[0] == pair[1] for pair in zip(a, b, strict=True))


def refined(a: Shape | None, b: Shape | None) -> Shape | None:
    """The most static shape that two compatible shapes imply."""
    if a is None or b is None:
        return b if a is None else a
    return tuple(y if x is None else x for x, y in zip(a, b, strict=True))


def joined(a: Shape | None, b: Shape | None) -> Shape | None:
    """What holds for both."""
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(x if x == y else None for x, y in zip(a, b, strict=True))


def spell_shape(shape: Shape | None) -> str:
    return "[*]" if shape is None else f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


class FunctionalOp(Op):
    """Written `%a, %b {attributes} : (A, B) -> C`, where an enum attribute may be its bare case."""

    effects = Effect.NONE

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        refs = parser.operands()
        attrs: dict[str, Attribute] = {}
        if parser.token == "{":
            parser.delimited("{", lambda: cls._parse_attribute(parser, attrs))
        parser.expect(":", "and the op's function type")
        type = parser.type()
        if not isinstance(type, FunctionType):
            raise parser.error(f"expected a function type such as (i32) -> f32, found {type}", parser.pos - 1)
        return cls(loc, parser.resolve_all(refs, type.inputs, loc), type.results, attrs)

    @classmethod
    def _parse_attribute(cls, parser: Parser, attrs: dict[str, Attribute]) -> None:
        at = parser.pos
        key = parser.string() if parser.token.startswith('"') else parser.keyword("an attribute name")
        if not key or key in attrs:
            raise parser.error(f"the attribute '{key[:80]}' is given twice" if key else "a name cannot be empty", at)
        field = cls.signature.attrs.get(key)
        if not parser.accept("="):
            attrs[key] = UNIT
        elif field is not None and isinstance(field.kind, Enum) and parser.token[:1].isalpha():
            attrs[key] = field.kind.parse_cases(parser)
        else:
            attrs[key] = parser.attribute()

    @property
    def has_custom_form(self) -> bool:
        """Where an op has an enum, upstream reads only entries of the form `name = value`."""
        has_enum = any(isinstance(field.kind, Enum) for field in self.signature.attrs.values())
        return not has_enum or all(attr is not UNIT and spell_name(key) == key for key, attr in self.attrs.items())

    def print(self, printer: Printer) -> str:
        entries = []
        for key, attr in sorted(self.attrs.items()):
            is_case = key in self.signature.attrs and isinstance(attr, EnumAttr)
            value = attr.cases[0] if is_case and isinstance(attr, EnumAttr) else printer.attribute(attr)
            entries.append(spell_name(key) if attr is UNIT else f"{spell_name(key)} = {value}")
        operands = f" {printer.names(self.operands)}" if self.operands else ""
        attrs = f" {{{', '.join(entries)}}}" if entries else ""
        return f"{operands}{attrs} : {FunctionType(self.operand_types, self.result_types)}"

    def verify(self) -> None:
        for operand in self.operands:
            if isinstance(operand.type, ShapeType) and not isinstance(operand.op, ShapeOp):
                hint = "compute it with tosa.const_shape, tosa.dim and the other shape ops"
                raise self.error("takes a shape that no shape op defines", hint=hint)

    def verify_strictly(self, symbols: SymbolTables) -> None:
        for type in (*self.operand_types, *self.result_types):
            if isinstance(type, TensorType) and 0 in (type.shape or ()):
                raise self.error(f"takes and gives no empty tensors, such as {type}")

    def check_axis(self, axis: int, value: Value) -> None:
        shape = shape_of(value)
        if axis < 0 or (shape is not None and axis >= len(shape)):
            raise self.error(f"has the axis {axis}, which {value.type} lacks")


class ShapeOp(FunctionalOp):
    """Gives a !tosa.shape."""

    @abstractmethod
    def evaluate(self, operands: Sequence[Shape]) -> Shape:
        """The sizes as far as they are known, given those of the operands that are shapes."""


class TensorOp(FunctionalOp):
    """Gives tensors whose shapes follow from its operands."""

    @abstractmethod
    def infer(self) -> Inferred:
        """Raises an error if the operands' shapes do not fit together."""

    def verify(self) -> None:
        super().verify()
        self.verify_rules()
        for result, shape in zip(self.results, self.infer(), strict=True):
            if not are_compatible(shape_of(result), shape):
                due = TensorType(shape, element_of(result))
                raise self.error(f"gives a {due}, but its result type is {result.type}")

    def verify_rules(self) -> None:
        """What must hold before shapes can be inferred."""

    def check_same_elements(self, *values: Value) -> None:
        first = element_of(values[0])
        for other in map(element_of, values[1:]):
            if other is not first:
                raise self.error(f"needs one element type, but has both {first} and {other}", hint="add a tosa.cast")

    def check_length(self, what: str, items: Sequence[object], due: int) -> None:
        if len(items) != due:
            raise self.error(f"needs {count(due, 'number')} in '{what}', but has {len(items)}")

    def check_zero_point(self, zero_point: Value, of: Value) -> None:
        if element_of(zero_point) is not element_of(of):
            raise self.error(f"needs a zero point of {element_of(of)} for {of.type}, not {zero_point.type}")

    def check_zero_points_strictly(self, *zero_points: Value) -> None:
        for zero_point in zero_points:
            element = element_of(zero_point)
            if only_number(zero_point) and not (isinstance(element, IntegerType) and element.width == 8):
                raise self.error(f"takes a zero point other than 0 only for 8-bit integers, not for {element}")

    def agreed(self, what: str, *sizes: Extent) -> Extent:
        """The common size of several operands."""
        known = list(dict.fromkeys(size for size in sizes if size is not None))
        if len(known) > 1:
            raise self.error(f"needs its operands to agree on {what}, but has both {known[0]} and {known[1]}")
        return known[0] if known else None
