"""Structured descriptions of common mistakes, from which the front end derives hints for any op."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from lowerdeck.ir.constraints import Constraint
    from lowerdeck.ir.interning import Type
    from lowerdeck.ir.operation import Operation, Region, Value


class WrongTypes(NamedTuple):
    """Values of the `due` types were needed."""

    given: Sequence[Value]
    due: Sequence[Type]


class WrongYield(NamedTuple):
    """A terminator's operand types differ from those that its parent op expects."""

    terminator: Operation
    given: Sequence[Value]
    due: Sequence[Type]


class RejectedType(NamedTuple):
    """An operand or a result is outside the set of types that the op takes there."""

    op: Operation
    value: Value
    rule: Constraint


class WrongSubscripts(NamedTuple):
    memref: Value
    given: int


class NoTerminator(NamedTuple):
    owner: Operation
    region: Region


class Misplaced(NamedTuple):
    """The op is not allowed directly inside its parent."""

    op: Operation


Slip = WrongTypes | WrongYield | RejectedType | WrongSubscripts | NoTerminator | Misplaced
