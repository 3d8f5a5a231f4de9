"""The attributes of the arith dialect, and the shape rules that its ops share with those of math."""

from __future__ import annotations

from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Effect
from lowerdeck.ir.types import I32, ShapedType, TensorType, VectorType
from lowerdeck.syntax.kinds import Cases, Flags
from lowerdeck.syntax.op import Op

FASTMATH = Flags("arith.fastmath", ("reassoc", "nnan", "ninf", "nsz", "arcp", "contract", "afn"), every="fast")
OVERFLOW = Flags("arith.overflow", ("nsw", "nuw"))
ROUNDING_MODE = Cases(("to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away"), I32)

FASTMATH_FORMAT = "(? fastmath $fastmath ?)"
OVERFLOW_FORMAT = "(? overflow $overflow_flags ?)"


class Elementwise(Op):
    """An op with no effects that treats each element of a vector or tensor alike."""

    effects = Effect.NONE

    def verify_same_shape(self, first: Type, second: Type) -> None:
        if _shape(first) != _shape(second):
            raise self.error(f"works element by element, so {first} and {second} must have the same shape")


def _shape(type: Type) -> tuple[object, ...]:
    if isinstance(type, VectorType):
        return VectorType, type.shape, type.scalable
    if isinstance(type, TensorType):
        return TensorType, type.shape
    return (type.__class__, getattr(type, "shape", None)) if isinstance(type, ShapedType) else ()
