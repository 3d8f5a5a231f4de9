"""The ops that a reduction may combine with, and their identities. A kind is named as in vector.reduction."""

from __future__ import annotations

import math

from lowerdeck.dialects import arith
from lowerdeck.ir.floats import FloatFormat
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import FloatType, bit_width, scalar_of

_FLOATS: dict[str, tuple[type[Operation], float]] = {
    "add": (arith.AddFOp, -0.0),
    "mul": (arith.MulFOp, 1.0),
    "minnumf": (arith.MinNumFOp, math.nan),
    "maxnumf": (arith.MaxNumFOp, math.nan),
    "minimumf": (arith.MinimumFOp, math.inf),
    "maximumf": (arith.MaximumFOp, -math.inf),
}
_INTEGERS: dict[str, type[Operation]] = {
    "add": arith.AddIOp,
    "mul": arith.MulIOp,
    "minui": arith.MinUIOp,
    "minsi": arith.MinSIOp,
    "maxui": arith.MaxUIOp,
    "maxsi": arith.MaxSIOp,
    "and": arith.AndIOp,
    "or": arith.OrIOp,
    "xor": arith.XOrIOp,
}
KINDS = {op: kind for kind, op in _INTEGERS.items()} | {op: kind for kind, (op, _) in _FLOATS.items()}
# The same ops, as affine.parallel and memref.atomic_rmw name them.
ATOMIC_COMBINERS: dict[str, type[Operation]] = {
    "addf": arith.AddFOp,
    "addi": arith.AddIOp,
    "andi": arith.AndIOp,
    "maximumf": arith.MaximumFOp,
    "maxnumf": arith.MaxNumFOp,
    "maxs": arith.MaxSIOp,
    "maxu": arith.MaxUIOp,
    "minimumf": arith.MinimumFOp,
    "minnumf": arith.MinNumFOp,
    "mins": arith.MinSIOp,
    "minu": arith.MinUIOp,
    "mulf": arith.MulFOp,
    "muli": arith.MulIOp,
    "ori": arith.OrIOp,
    "xori": arith.XOrIOp,
}


def combiner(kind: str, type: Type) -> type[Operation]:
    return _FLOATS[kind][0] if isinstance(scalar_of(type), FloatType) else _INTEGERS[kind]


def neutral(kind: str, type: Type) -> int | float:
    """The identity element of the kind. That of minsi and maxsi depends on the width, which index does not fix."""
    if isinstance(element := scalar_of(type), FloatType):
        return _float_neutral(kind, element.format)
    lowest = -((1 << bit_width(type)) >> 1)
    return {"mul": 1, "minui": -1, "and": -1, "minsi": ~lowest, "maxsi": lowest}.get(kind, 0)


def _float_neutral(kind: str, format: FloatFormat) -> float:
    """A format that lacks NaN or the infinities has its own least and greatest numbers instead."""
    number = _FLOATS[kind][1]
    if math.isfinite(number) or format.specials == "ieee" or (math.isnan(number) and format.specials != "none"):
        return number
    greatest = format.decode(format.largest)
    return greatest if kind.startswith("min") else -greatest if format.is_signed else format.decode(0)


def allow_regrouping(op: Operation) -> None:
    """Drops the flags of a combiner that speak of the original order, or that its identity would break."""
    op.set_attr("overflowFlags", None)
    if kind_of(op) not in ("add", "mul"):
        op.set_attr("fastmath", None)


def kind_of(op: Operation) -> str | None:
    """The kind that combines as this op does, if there is one."""
    return KINDS.get(type(op))
