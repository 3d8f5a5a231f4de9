"""The part of the shape dialect that dynamically shaped StableHLO uses.

A shape is a `tensor<?xindex>` or a `!shape.shape`, and a size is an `index` or a `!shape.size`. A witness shows that a
constraint has been checked.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from lowerdeck.dialects import loops
from lowerdeck.ir.constraints import ANY_TENSOR, Constraint
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.fields import Attr, Body, Operand, Operands, OptionalAttr, Result, Results
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Effect, Operation
from lowerdeck.ir.types import I1, INDEX, TensorType, spell_types
from lowerdeck.syntax.kinds import BOOLEAN, INDEX_ATTR, STRING, Kind
from lowerdeck.syntax.op import Op, define
from lowerdeck.syntax.registry import TYPE_PARSERS, UNSUPPORTED

if TYPE_CHECKING:
    from lowerdeck.syntax.attribute_parser import AttributeParser
    from lowerdeck.syntax.parser import Parser
    from lowerdeck.syntax.printer import Printer

UNSUPPORTED["shape"] = "only the ops that StableHLO's exports use are offered; /v1/dialects lists them"


class ShapeDialectType(Type):
    mnemonic: str

    def spell(self) -> str:
        return f"!shape.{self.mnemonic}"


def _type(mnemonic: str) -> Type:
    TYPE_PARSERS[f"shape.{mnemonic}"] = lambda parser: ShapeDialectType(mnemonic)
    return ShapeDialectType(mnemonic)


SHAPE, SIZE, WITNESS = map(_type, ("shape", "size", "witness"))
_EXTENTS = Constraint(
    "a 1-D tensor of indices", lambda t: isinstance(t, TensorType) and len(t.shape or ()) == 1 and t.element is INDEX
)
_SHAPE = _EXTENTS | Constraint(SHAPE.text, lambda type: type is SHAPE)
_SIZE = Constraint(f"index or {SIZE}", lambda type: type in (INDEX, SIZE))


class ShapeOp(Op):
    effects = Effect.NONE

    def is_speculatable(self) -> bool:
        return False


class _ExtentList(Kind[tuple[int, ...]]):
    """Dense indices, written `[2, 3]`."""

    description = "a 1-D tensor of indices"

    def accepts(self, attr: Attribute) -> bool:
        return isinstance(attr, DenseElementsAttr) and _EXTENTS.accepts(attr.type) and attr.size <= MAX_RANK

    def unwrap(self, attr: DenseElementsAttr) -> tuple[int, ...]:
        return tuple(attr.array.tolist())

    def parse(self, parser: AttributeParser) -> Attribute:
        sizes = parser.delimited("[", parser.integer)
        return DenseElementsAttr(TensorType((len(sizes),), INDEX), tuple(sizes))

    def print(self, printer: Printer, attr: DenseElementsAttr) -> str:
        return str(list(self.unwrap(attr)))


MAX_RANK = 1024


class ConstShapeOp(ShapeOp, name="shape.const_shape"):
    """A constant shape."""

    shape = Attr(_ExtentList())
    result = Result(_SHAPE)
    format = "attr-dict $shape : type($result)"

    def verify(self) -> None:
        if isinstance(self.result.type, TensorType) and self.result.type.shape not in ((None,), (len(self.shape),)):
            raise self.error(f"has {len(self.shape)} sizes, which is not a {self.result.type}")


class ConstSizeOp(ShapeOp, name="shape.const_size"):
    """A constant size."""

    value = Attr(INDEX_ATTR)
    result = Result(SIZE)
    format = "$value attr-dict"

    def result_names(self) -> tuple[str, ...]:
        return (f"c{self.value}",)


class ShapeOfOp(ShapeOp, name="shape.shape_of"):
    """The shape of a tensor."""

    arg = Operand(ANY_TENSOR)
    result = Result(_SHAPE)
    format = "$arg attr-dict : type($arg) -> type($result)"

    def verify(self) -> None:
        shape, result = self.arg.type_as(TensorType).shape, self.result.type
        if shape is not None and isinstance(result, TensorType) and result.shape not in ((None,), (len(shape),)):
            raise self.error(f"cannot give the shape of {self.arg.type} as a {result}")


class DimOp(ShapeOp, name="shape.dim"):
    """One size of a tensor."""

    value = Operand(ANY_TENSOR)
    index = Operand(_SIZE)
    extent = Result(_SIZE)
    format = "$value , $index attr-dict : type($value) , type($index) -> type($extent)"


class GetExtentOp(ShapeOp, name="shape.get_extent"):
    """One size of a shape."""

    shape = Operand(_SHAPE)
    dim = Operand(_SIZE)
    extent = Result(_SIZE)
    format = "$shape , $dim attr-dict : type($shape) , type($dim) -> type($extent)"


class _MeasureOp(ShapeOp):
    shape = Operand(_SHAPE)
    result = Result(_SIZE)
    format = "$shape attr-dict : type($shape) -> type($result)"


class RankOp(_MeasureOp, name="shape.rank"):
    """The number of sizes in a shape."""


class NumElementsOp(_MeasureOp, name="shape.num_elements"):
    """The product of a shape's sizes."""


class FromExtentsOp(ShapeOp, name="shape.from_extents"):
    """A shape from its sizes."""

    extents = Operands(_SIZE)
    shape = Result(SHAPE)
    format = "$extents attr-dict : type($extents)"


class FromExtentTensorOp(ShapeOp, name="shape.from_extent_tensor"):
    """A tensor of sizes as a !shape.shape."""

    input = Operand(_EXTENTS)
    result = Result(SHAPE)
    format = "$input attr-dict : type($input)"


class ToExtentTensorOp(ShapeOp, name="shape.to_extent_tensor"):
    """A shape as a tensor of sizes."""

    input = Operand(_SHAPE)
    result = Result(_EXTENTS)
    format = "$input attr-dict : type($input) -> type($result)"


class IndexToSizeOp(ShapeOp, name="shape.index_to_size"):
    """An index as a !shape.size."""

    arg = Operand(INDEX)
    result = Result(SIZE)
    format = "$arg attr-dict"


class SizeToIndexOp(ShapeOp, name="shape.size_to_index"):
    """A size as an index."""

    arg = Operand(_SIZE)
    result = Result(INDEX)
    format = "$arg attr-dict : type($arg)"


class ArithmeticOp(ShapeOp):
    """`function` names its row in the table of elementwise functions."""

    function: ClassVar[str]
    lhs = Operand(_SIZE)
    rhs = Operand(_SIZE)
    result = Result(_SIZE)
    format = "$lhs , $rhs attr-dict : type($lhs) , type($rhs) -> type($result)"


ARITHMETIC_OPS = [
    define(ArithmeticOp, f"shape.{name}", f"The {noun} of two sizes.", function=function)
    for name, function, noun in (
        ("add", "add", "sum"),
        ("mul", "multiply", "product"),
        ("div", "divide", "quotient"),
        ("max", "maximum", "greater"),
        ("min", "minimum", "lesser"),
    )
]


class _OfShapes(ShapeOp):
    shapes = Operands(_SHAPE)
    format = "$shapes attr-dict : type($shapes)"

    def verify(self) -> None:
        if not self.shapes:
            raise self.error("needs at least one shape")


class BroadcastOp(_OfShapes, name="shape.broadcast"):
    """The shape that shapes broadcast to, as in NumPy."""

    message = OptionalAttr(STRING, key="error")
    result = Result(_SHAPE)
    format = "$shapes attr-dict : type($shapes) -> type($result)"


class AnyOp(_OfShapes, name="shape.any"):
    """One of several shapes that are known to be equal."""

    result = Result(_SHAPE)
    format = "$shapes attr-dict : type($shapes) -> type($result)"


class IsBroadcastableOp(_OfShapes, name="shape.is_broadcastable"):
    """Whether shapes broadcast together."""

    result = Result(I1)


class ShapeEqOp(_OfShapes, name="shape.shape_eq"):
    """Whether shapes are equal."""

    result = Result(I1)


class CstrBroadcastableOp(_OfShapes, name="shape.cstr_broadcastable"):
    """Ends the program unless shapes broadcast together."""

    result = Result(WITNESS)
    effects = Effect.UNKNOWN


class CstrEqOp(_OfShapes, name="shape.cstr_eq"):
    """Ends the program unless shapes are equal."""

    result = Result(WITNESS)
    effects = Effect.UNKNOWN


class CstrRequireOp(ShapeOp, name="shape.cstr_require"):
    """Ends the program with a message unless a condition holds."""

    pred = Operand(I1)
    msg = Attr(STRING)
    result = Result(WITNESS)
    format = "$pred , $msg attr-dict"
    effects = Effect.UNKNOWN


class ConstWitnessOp(ShapeOp, name="shape.const_witness"):
    """A constraint whose outcome is known."""

    passing = Attr(BOOLEAN)
    result = Result(WITNESS)
    format = "$passing attr-dict"


class AssumingAllOp(ShapeOp, name="shape.assuming_all"):
    """A witness of several constraints."""

    inputs = Operands(WITNESS)
    result = Result(WITNESS)
    format = "$inputs attr-dict"


class AssumingYieldOp(ShapeOp, name="shape.assuming_yield"):
    """Gives the results of a shape.assuming."""

    values = Operands()
    format = "attr-dict (? $values : type($values) ?)"
    is_terminator = True
    parents = ("shape.assuming",)


class AssumingOp(ShapeOp, name="shape.assuming"):
    """Runs a region that relies on a constraint."""

    witness = Operand(WITNESS)
    outputs = Results()
    body = Body("one", AssumingYieldOp.name)
    effects = Effect.NESTED

    def verify_regions(self) -> None:
        end = self.body.entry.terminator
        loops.verify_body_arguments(self, ())
        loops.verify_yielded(self, end, end.operands, self.result_types)

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        witness, types = parser.resolve(parser.operand(), WITNESS), parser.optional_arrow_types()
        body = loops.parse_body(parser, loc, AssumingYieldOp.name)
        return cls(loc, (witness,), types, parser.attr_dict(), (body,))

    def print(self, printer: Printer) -> str:
        arrow = f" -> ({spell_types(self.result_types)})" if self.results else ""
        body = printer.region(self.body, elide_terminator=True)
        return f" {printer.name(self.witness)}{arrow} {body}{printer.attr_dict(self)}"
