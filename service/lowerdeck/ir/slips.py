"""What kind of mistake an error is, as data. The front end makes hints from these, whichever op made the mistake."""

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
    """A terminator passes on other values than the op around it takes."""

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
    """The op may not stand directly inside its parent."""

    op: Operation


Slip = WrongTypes | WrongYield | RejectedType | WrongSubscripts | NoTerminator | Misplaced
