"""The cf dialect: branches between blocks."""

from __future__ import annotations

from lowerdeck.dialects.branches import Branch, CondBranch, Switch
from lowerdeck.ir.fields import Attr, Operand
from lowerdeck.ir.types import I1
from lowerdeck.syntax.kinds import STRING
from lowerdeck.syntax.op import Op


class AssertOp(Op, name="cf.assert"):
    """Ends the program with a message unless a condition holds."""

    condition = Operand(I1)
    message = Attr(STRING, key="msg")
    format = "$condition , $message attr-dict"


class BranchOp(Branch, name="cf.br"):
    """Goes to a block."""


class CondBranchOp(CondBranch, name="cf.cond_br"):
    """Branches to one of two blocks."""


class SwitchOp(Switch, name="cf.switch"):
    """Branches to the block whose case equals an integer, or else to the default."""

    default_in_brackets = True
