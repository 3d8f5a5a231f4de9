"""SPIR-V's group ops, in which the invocations of a subgroup or a workgroup work together.

None is pure: its result depends on which invocations execute it, so it must not be moved or merged.
"""

from __future__ import annotations

from typing import ClassVar

from lowerdeck.dialects.spirv.attributes import GROUP_OPERATION, SCOPE
from lowerdeck.dialects.spirv.base import stated_environment
from lowerdeck.dialects.spirv.constants import ReferenceOfOp
from lowerdeck.dialects.spirv.types import (
    BOOLS,
    FLOATS,
    INTEGER,
    INTEGERS,
    SCALAR,
    VALUE,
    WORD,
    lanes,
    scalar_or_vector,
)
from lowerdeck.ir.constraints import Constraint, same_as
from lowerdeck.ir.fields import Attr, Operand, OptionalOperand, Result
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import I1, VectorType, scalar_of
from lowerdeck.syntax.op import Op, define

DYNAMIC_BROADCAST_SINCE = "v1.5"

_UNSIGNED = Constraint(
    "a signless or unsigned integer of 8, 16, 32 or 64 bits",
    lambda type: INTEGER.test(type) and getattr(type, "signedness", None) != "signed",
)
_NUMBERS = Constraint("a SPIR-V scalar or vector, other than bf16", (BOOLS | INTEGERS | FLOATS).test)


def _four(description: str, *tests: Constraint) -> Constraint:
    return Constraint(
        f"a vector of four {description}",
        lambda type: INTEGERS.test(type) and lanes(type) == 4 and all(each.test(scalar_of(type)) for each in tests),
    )


_BALLOT = _four("signless or unsigned integers", _UNSIGNED)


class GroupOp(Op):
    capability: ClassVar[str]
    execution_scope: str | Attr[str]


class Scoped(GroupOp):
    execution_scope = Attr(SCOPE)
    scopes: ClassVar[tuple[str, ...]] = ("Subgroup", "Workgroup")

    def verify(self) -> None:
        if self.execution_scope not in self.scopes:
            raise self.error(f"needs the scope {' or '.join(self.scopes)}, not {self.execution_scope}")


def _verify_cluster_size(op: Operation, size: Value | None) -> None:
    if size is not None and ((number := size.constant_int) is None or number <= 0 or number.bit_count() != 1):
        raise op.error("needs a constant power of two as its cluster size")


# Reductions and scans.


class Reduction(Scoped):
    """`kind` is the operation, by the name that gpu.subgroup_reduce gives it."""

    group_operation = Attr(GROUP_OPERATION)
    value = Operand()
    result = Result(same_as("value"))
    kind: ClassVar[str]
    operand_type: ClassVar[Constraint]


class UniformReduction(Reduction):
    format = "$execution_scope $group_operation $value attr-dict : type($value)"


class NonUniformReduction(Reduction):
    cluster_size = OptionalOperand(INTEGER)
    capability = "GroupNonUniformArithmetic"
    format = (
        "$execution_scope $group_operation $value (? cluster_size ( $cluster_size ) ?) attr-dict"
        " : type($value) (? , type($cluster_size) ?) -> type($result)"
    )

    def verify(self) -> None:
        super().verify()
        if self.group_operation == "ClusteredReduce" and self.cluster_size is None:
            raise self.error("needs a cluster size for ClusteredReduce", hint="add cluster_size(%size)")
        _verify_cluster_size(self, self.cluster_size)


_ARITHMETIC = {
    "IAdd": (INTEGERS, "add", "sum"),
    "FAdd": (FLOATS, "add", "sum"),
    "IMul": (INTEGERS, "mul", "product"),
    "FMul": (FLOATS, "mul", "product"),
    "SMin": (INTEGERS, "minsi", "signed minimum"),
    "UMin": (INTEGERS, "minui", "unsigned minimum"),
    "FMin": (FLOATS, "minnumf", "minimum"),
    "SMax": (INTEGERS, "maxsi", "signed maximum"),
    "UMax": (INTEGERS, "maxui", "unsigned maximum"),
    "FMax": (FLOATS, "maxnumf", "maximum"),
}
_LOGIC = {
    f"{family}{name}": (operand, name.lower(), f"{family.lower()} {name.lower()}")
    for family, operand in (("Bitwise", INTEGERS), ("Logical", BOOLS))
    for name in ("And", "Or", "Xor")
}
UNIFORM_REDUCTIONS = [
    define(
        UniformReduction,
        f"spirv.{'KHR.' * (kind == 'mul')}Group{name}",
        f"The {noun} over all the invocations of a group, or a scan of it.",
        value=Operand(operand),
        operand_type=operand,
        kind=kind,
        capability="GroupUniformArithmeticKHR" if kind == "mul" else "Groups",
    )
    for name, (operand, kind, noun) in _ARITHMETIC.items()
]
NON_UNIFORM_REDUCTIONS = [
    define(
        NonUniformReduction,
        f"spirv.GroupNonUniform{name}",
        f"The {noun} over the active invocations of a group or a cluster, or a scan of it.",
        value=Operand(operand),
        operand_type=operand,
        kind=kind,
    )
    for name, (operand, kind, noun) in (_ARITHMETIC | _LOGIC).items()
]


# Votes and ballots.


class ElectOp(Scoped, name="spirv.GroupNonUniformElect"):
    """True only in the active invocation with the lowest id."""

    result = Result(I1)
    capability = "GroupNonUniform"
    format = "$execution_scope attr-dict : type($result)"


class Vote(Scoped):
    value = Operand(I1)
    result = Result(I1)
    capability = "GroupNonUniformVote"
    scopes = ("Subgroup",)
    format = "$execution_scope $value attr-dict : type($result)"


AllOp = define(Vote, "spirv.GroupNonUniformAll", "Whether a condition holds in every active invocation.")
AnyOp = define(Vote, "spirv.GroupNonUniformAny", "Whether a condition holds in some active invocation.")


class AllEqualOp(Vote, name="spirv.GroupNonUniformAllEqual"):
    """Whether all the active invocations have the same value. A NaN equals nothing."""

    value = Operand(_NUMBERS)
    format = "$execution_scope $value attr-dict : type($value) , type($result)"


class BallotOp(Scoped, name="spirv.GroupNonUniformBallot"):
    """A bit for each active invocation in which a condition holds."""

    value = Operand(I1)
    result = Result(_BALLOT)
    capability = "GroupNonUniformBallot"
    format = "$execution_scope $value attr-dict : type($result)"


class SubgroupBallotOp(GroupOp, name="spirv.KHR.SubgroupBallot"):
    """A bit for each active invocation of the subgroup in which a condition holds."""

    value = Operand(I1)
    result = Result(_four("32-bit integers", WORD))
    capability = "SubgroupBallotKHR"
    execution_scope = "Subgroup"
    format = "$value attr-dict : type($result)"


class BallotQuery(Scoped):
    value = Operand(_BALLOT)
    result = Result(_UNSIGNED)
    capability = "GroupNonUniformBallot"
    format = "$execution_scope $value attr-dict : type($value) , type($result)"


FindLSBOp = define(BallotQuery, "spirv.GroupNonUniformBallotFindLSB", "The lowest bit that is set in a ballot.")
FindMSBOp = define(BallotQuery, "spirv.GroupNonUniformBallotFindMSB", "The highest bit that is set in a ballot.")


class BitCountOp(BallotQuery, name="spirv.GroupNonUniformBallotBitCount"):
    """How many bits are set in a ballot; as a scan, how many up to this invocation's."""

    group_operation = Attr(GROUP_OPERATION)
    value = Operand(_four("signless or unsigned 32-bit integers", _UNSIGNED, WORD))
    scopes = ("Subgroup",)
    format = "$execution_scope $group_operation $value attr-dict : type($value) -> type($result)"


# Reading another invocation's value.


class Exchange(Scoped):
    """`selector` says whose value to read: it is an id, a distance, a mask or a direction."""

    value = Operand(VALUE)
    selector = Operand(INTEGER)
    result = Result(same_as("value"))
    format = "$execution_scope $value , $selector attr-dict : type($value) , type($selector)"


class GroupBroadcastOp(Exchange, name="spirv.GroupBroadcast"):
    """Gives all the invocations of a group the value of the one with a local id."""

    selector = Operand(INTEGERS)
    capability = "Groups"

    def verify(self) -> None:
        super().verify()
        if isinstance(self.selector.type, VectorType) and self.selector.type.size > 3:
            raise self.error("needs a local id of one, two or three integers")


class BroadcastOp(Exchange, name="spirv.GroupNonUniformBroadcast"):
    """Gives the active invocations the value of the one with an id."""

    capability = "GroupNonUniformBallot"

    @property
    def has_constant_id(self) -> bool:
        return self.selector.constant is not None or isinstance(self.selector.op, ReferenceOfOp)

    def verify(self) -> None:
        super().verify()
        target = None if self.has_constant_id else stated_environment(self)
        if not self.has_constant_id and (target is None or target.vce.version < DYNAMIC_BROADCAST_SINCE):
            hint = f"use spirv.GroupNonUniformShuffle, or a spirv.target_env of {DYNAMIC_BROADCAST_SINCE} or later"
            raise self.error("needs a constant as its id", hint=hint)


class Shuffle(Exchange):
    value = Operand(scalar_or_vector(SCALAR))
    selector = Operand(_UNSIGNED)


def _shuffle(name: str, source: str, capability: str) -> type[Shuffle]:
    summary = f"The value of the invocation {source}."
    return define(Shuffle, f"spirv.GroupNonUniform{name}", summary, capability=f"GroupNonUniform{capability}")


ShuffleOp = _shuffle("Shuffle", "with an id", "Shuffle")
ShuffleXorOp = _shuffle("ShuffleXor", "whose id is this one's xor a mask", "Shuffle")
ShuffleUpOp = _shuffle("ShuffleUp", "whose id is lower by a distance", "ShuffleRelative")
ShuffleDownOp = _shuffle("ShuffleDown", "whose id is higher by a distance", "ShuffleRelative")


class RotateOp(Shuffle, name="spirv.GroupNonUniformRotateKHR"):
    """The value of the invocation whose id is higher by a distance, wrapping around the subgroup or the cluster."""

    value = Operand(_NUMBERS)
    cluster_size = OptionalOperand(_UNSIGNED)
    capability = "GroupNonUniformRotateKHR"
    format = (
        "$execution_scope $value , $selector (? , cluster_size ( $cluster_size ) ?) attr-dict"
        " : type($value) , type($selector) (? , type($cluster_size) ?) -> type($result)"
    )

    def verify(self) -> None:
        super().verify()
        _verify_cluster_size(self, self.cluster_size)


class QuadSwapOp(Shuffle, name="spirv.GroupNonUniformQuadSwap"):
    """Swaps values within each four invocations: horizontally (0), vertically (1) or diagonally (2)."""

    value = Operand(_NUMBERS)
    capability = "GroupNonUniformQuad"
    scopes = ("Subgroup",)
    format = "$execution_scope $value $selector attr-dict : type($value) , type($selector)"

    def verify(self) -> None:
        super().verify()
        if self.selector.constant_int not in (None, 0, 1, 2):
            raise self.error("needs the direction 0, 1 or 2")
