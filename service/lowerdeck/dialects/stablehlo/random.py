"""Random numbers."""

from __future__ import annotations

from lowerdeck.dialects.stablehlo.base import HloOp
from lowerdeck.dialects.stablehlo.creation import ConstantOp
from lowerdeck.dialects.stablehlo.syntax import FUNCTIONAL
from lowerdeck.dialects.stablehlo.types import INTEGERS, SHAPE_TENSOR, element_of, rank_of, shape_of, tensor_of
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.fields import Attr, Operand, Result
from lowerdeck.ir.operation import Effect
from lowerdeck.ir.types import FloatType, IntegerType, TensorType
from lowerdeck.syntax.kinds import Enum

ALGORITHM = Enum("stablehlo.rng_algorithm", ("DEFAULT", "THREE_FRY", "PHILOX"), False)
_STATE = tensor_of(*INTEGERS, "float")
_BOUND = tensor_of("boolean", *INTEGERS, "float", rank=0)


def state_types(algorithm: str) -> list[TensorType]:
    """A key and a counter. Philox may have a second word of counter."""
    return [TensorType((size,), IntegerType(64, "unsigned")) for size in ((2,) if algorithm == "THREE_FRY" else (2, 3))]


class RngBitGeneratorOp(HloOp, name="stablehlo.rng_bit_generator"):
    """Random bits from a counter-based generator, and its next state."""

    initial_state = Operand(_STATE)
    rng_algorithm = Attr(ALGORITHM)
    output_state = Result(_STATE)
    output = Result(_STATE)
    format = f"$initial_state , algorithm = $rng_algorithm {FUNCTIONAL}"

    def verify(self) -> None:
        self.require_same_type("C1", self.initial_state, self.output_state)
        allowed, state = state_types(self.rng_algorithm), self.initial_state.type
        if state not in allowed:
            raise self.broken("C2", f"needs a state of {' or '.join(map(str, allowed))}, not {state}")
        if None in shape_of(self.output):
            raise self.error(f"needs a static shape for its output, not {self.output.type}")


class RngOp(HloOp, name="stablehlo.rng"):
    """Uniform numbers in [a, b), or normal ones with mean a and standard deviation b. Each execution draws anew."""

    a = Operand(_BOUND)
    b = Operand(_BOUND)
    shape = Operand(SHAPE_TENSOR)
    rng_distribution = Attr(Enum("stablehlo.rng_distribution", ("UNIFORM", "NORMAL"), False))
    result = Result(tensor_of("boolean", *INTEGERS, "float"))
    format = f"$a , $b , $shape , distribution = $rng_distribution {FUNCTIONAL}"
    effects = Effect.UNKNOWN

    def verify(self) -> None:
        self.require_same_element("C1", self.a, self.b, self.result)
        if self.rng_distribution == "NORMAL":
            self.require(isinstance(element_of(self.a), FloatType), "C2", "needs floats for a normal distribution")
        self.require_shape("C3", self.shape, (rank_of(self.result),), "'shape'")
        if isinstance(maker := self.shape.op, ConstantOp) and isinstance(maker.value, DenseElementsAttr):
            self.require_shape("C3", self.result, maker.value.array.tolist())
