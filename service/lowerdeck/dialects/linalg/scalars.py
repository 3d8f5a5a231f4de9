"""The scalar functions from which the bodies of named ops are made."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lowerdeck.dialects import arith, complex, math
from lowerdeck.dialects.linalg.generic import YieldOp
from lowerdeck.dialects.linalg.structured import Structured
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.constraints import is_signless
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import I1, INDEX, FloatType, bit_width
from lowerdeck.syntax.kinds import Enum

CAST = Enum("linalg.type_fn", ("cast_signed", "cast_unsigned"))

Definition = type[Operation]
_ON_FLOATS: dict[str, Definition] = {
    "exp": math.ExpOp,
    "log": math.LogOp,
    "abs": math.AbsFOp,
    "ceil": math.CeilOp,
    "floor": math.FloorOp,
    "negf": arith.NegFOp,
    "round": math.RoundOp,
    "sqrt": math.SqrtOp,
    "rsqrt": math.RsqrtOp,
    "tanh": math.TanhOp,
    "erf": math.ErfOp,
}
UNARY = (*_ON_FLOATS, "reciprocal", "square")

# On floats, on integers, and on i1.
BINARY: dict[str, tuple[Definition | None, Definition | None, Definition | None]] = {
    "add": (arith.AddFOp, arith.AddIOp, arith.OrIOp),
    "sub": (arith.SubFOp, arith.SubIOp, None),
    "mul": (arith.MulFOp, arith.MulIOp, arith.AndIOp),
    "div": (arith.DivFOp, arith.DivSIOp, None),
    "div_unsigned": (None, arith.DivUIOp, None),
    "max_signed": (arith.MaximumFOp, arith.MaxSIOp, arith.MaxSIOp),
    "min_signed": (arith.MinimumFOp, arith.MinSIOp, arith.MinSIOp),
    "max_unsigned": (None, arith.MaxUIOp, None),
    "min_unsigned": (None, arith.MinUIOp, None),
    "powf": (math.PowFOp, None, None),
}
_ON_COMPLEX: dict[str, Definition] = {
    "add": complex.AddOp,
    "sub": complex.SubOp,
    "mul": complex.MulOp,
    "div": complex.DivOp,
}
ARITY = {**dict.fromkeys(UNARY, 1), **dict.fromkeys(BINARY, 2), "select": 3}

_GENERIC_HINT = "convert the operands first, or write the body yourself with linalg.generic"


class Scalars(Builder):
    """Builds the body of `op`. An element type that a function does not support is reported at `op`."""

    def __init__(self, op: Structured) -> None:
        super().__init__(op.loc, op.body.entry)
        self.op = op

    def apply(self, function: str, *values: Value) -> Value:
        type = values[-1].type
        if function == "select":
            return self.like(arith.SelectOp, *values)
        if values[0].type is not type:
            raise self.op.error(f"cannot apply '{function}' to {values[0].type} and {type}", hint=_GENERIC_HINT)
        definition = None
        if complex.FLOAT_COMPLEX.accepts(type):
            definition = _ON_COMPLEX.get(function)
        elif function in BINARY:
            on_floats, on_integers, on_bits = BINARY[function]
            if isinstance(type, FloatType):
                definition = on_floats
            elif is_signless(type):
                definition = on_bits if type is I1 else on_integers
        elif isinstance(type, FloatType):
            if function == "reciprocal":
                return self.apply("div", arith.constant(self, 1.0, type), *values)
            if function == "square":
                return self.apply("mul", *values, *values)
            definition = _ON_FLOATS[function]
        if definition is None:
            raise self.op.error(f"cannot apply '{function}' to {type}", hint=_GENERIC_HINT)
        return self.like(definition, *values)

    def cast(self, value: Value, to: Type, how: str = "cast_signed") -> Value:
        if value.type is to:
            return value
        definition = _conversion(value.type, to, how == "cast_unsigned")
        if definition is None:
            raise self.op.error(f"cannot convert {value.type} to {to}", hint=_GENERIC_HINT)
        return self.value(definition, (value,), to)


def _conversion(source: Type, to: Type, is_unsigned: bool) -> Definition | None:
    if is_signless(to):
        if isinstance(source, FloatType):
            return arith.FPToUIOp if is_unsigned else arith.FPToSIOp
        if source is INDEX:
            return arith.IndexCastOp
        if is_signless(source):
            widen = arith.ExtUIOp if is_unsigned else arith.ExtSIOp
            return widen if bit_width(source) < bit_width(to) else arith.TruncIOp
    elif isinstance(to, FloatType):
        if is_signless(source):
            return arith.UIToFPOp if is_unsigned else arith.SIToFPOp
        if isinstance(source, FloatType) and source.width != to.width:
            return arith.ExtFOp if source.width < to.width else arith.TruncFOp
    return None


def build_body(op: Structured, compute: Callable[[Scalars, Sequence[Value]], Value]) -> None:
    """Fill the op's empty block. `compute` takes an element of each operand and gives the output's new one."""
    scalars = Scalars(op)
    scalars.insert(YieldOp(op.loc, (compute(scalars, scalars.block.args),)))
