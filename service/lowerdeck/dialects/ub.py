"""The ub dialect: poison values and unreachable code."""

from __future__ import annotations

from lowerdeck.ir.fields import Attr, Result
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.operation import Effect
from lowerdeck.syntax.kinds import Instance
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.registry import ATTRIBUTE_PARSERS


class PoisonAttr(Attribute):
    def spell(self) -> str:
        return "#ub.poison"


POISON = PoisonAttr()
ATTRIBUTE_PARSERS["ub.poison"] = lambda parser: POISON


class PoisonOp(Op, name="ub.poison"):
    """A poison value, which propagates to whatever is computed from it."""

    value = Attr(Instance(PoisonAttr, "#ub.poison"), default=POISON)
    result = Result()
    effects = Effect.NONE
    format = "attr-dict (? < $value > ?) : type($result)"

    def constant_value(self) -> Attribute:
        return POISON


class UnreachableOp(Op, name="ub.unreachable"):
    """Terminates a block that must never be executed."""

    is_terminator = True
    format = "attr-dict"
