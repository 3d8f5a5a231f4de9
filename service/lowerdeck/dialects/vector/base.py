"""What the vector ops share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Sequence

from lowerdeck.ir.constraints import Constraint
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.interning import Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Effect, Operation, Value
from lowerdeck.ir.types import I1, FloatType, IndexType, IntegerType, TensorType, VectorType, scalar_of
from lowerdeck.syntax.kinds import Enum
from lowerdeck.syntax.op import Op

Shape = tuple[int, ...]

FIXED_SIZE_ADVICE = "give the vector a fixed size, such as vector<4xf32> for vector<[4]xf32>, and use 1 for vscale"

INTEGER_KINDS = ("minui", "minsi", "maxui", "maxsi", "and", "or", "xor")
FLOAT_KINDS = ("minnumf", "maxnumf", "minimumf", "maximumf")
KIND = Enum("vector.kind", ("add", "mul", *INTEGER_KINDS, *FLOAT_KINDS))

LANES = Constraint("a vector of at least one dimension", lambda type: isinstance(type, VectorType) and type.rank > 0)
ANY_MASK = Constraint("a vector of i1", lambda type: isinstance(type, VectorType) and type.element is I1)
MASK = Constraint("a vector of i1 with at least one dimension", lambda type: ANY_MASK.test(type) and LANES.test(type))


class VectorOp(Op):
    """An op on vectors of fixed size. `verify_shapes` holds its own rules."""

    def verify(self) -> None:
        reject_unsupported(self.name, self.loc, (*self.operand_types, *self.result_types))
        self.verify_shapes()

    def verify_shapes(self) -> None:
        pass


class Pure(VectorOp):
    effects = Effect.NONE


class Maskable(VectorOp):
    """An op that may appear inside a vector.mask."""

    @property
    def is_masked(self) -> bool:
        return self.parent_op is not None and self.parent_op.name == "vector.mask"

    @property
    def effects(self) -> Effect:  # type: ignore[override]
        """A mask changes the op's meaning, so a masked op must not be moved or merged with an unmasked one."""
        if self.is_masked:
            return Effect.UNKNOWN
        return Effect.NONE if self.is_on_tensor else self.signature.effects

    @property
    def is_on_tensor(self) -> bool:
        return any(isinstance(operand.type, TensorType) for operand in self.operands)

    def is_speculatable(self) -> bool:
        return not self.is_masked and not self.signature.effects

    @abstractmethod
    def mask_shape(self) -> Shape: ...


def reject_unsupported(name: str, loc: Location, types: Iterable[Type]) -> None:
    for type in types:
        if isinstance(type, VectorType) and type.scalable:
            message = f"'{name}' on {type}: scalable vectors are not supported"
            raise CompileError("unsupported_type", message, loc, hint=FIXED_SIZE_ADVICE)


def shape_of(value: Value) -> Shape:
    """Empty for a scalar."""
    return value.type.shape if isinstance(value.type, VectorType) else ()


def shaped(shape: Sequence[int], element: Type) -> Type:
    """A vector of this shape, or the element type itself for an empty shape."""
    return VectorType(tuple(shape), element) if shape else element


def verify_type(op: Operation, noun: str, actual: Type, *allowed: Type) -> None:
    if actual not in allowed:
        raise op.error(f"needs {noun} of type {allowed[0]}, not {actual}")


def verify_same_element(op: Operation, first: Value, second: Value) -> None:
    if scalar_of(first.type) is not scalar_of(second.type):
        raise op.error(f"needs one element type, but has {first.type} and {second.type}")


def verify_kind(op: Operation, kind: str, type: Type) -> None:
    element = scalar_of(type)
    refused = INTEGER_KINDS if isinstance(element, FloatType) else FLOAT_KINDS
    if kind in refused or not isinstance(element, FloatType | IntegerType | IndexType):
        hint = f"the kinds for {element} are {', '.join(case for case in KIND.cases if case not in refused)}"
        raise op.error(f"cannot combine {element} with <{kind}>", hint=hint)
