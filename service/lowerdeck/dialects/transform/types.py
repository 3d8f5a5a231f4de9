"""A value of a schedule stands for a list: of payload ops or values (a handle), or of attributes (a parameter)."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable

from lowerdeck.ir.affine import AffineMap
from lowerdeck.ir.attributes import IntegerAttr, TypeAttr, quote
from lowerdeck.ir.constraints import Constraint
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import IntegerType
from lowerdeck.syntax.registry import TYPE_PARSERS
from lowerdeck.syntax.type_parser import TypeParser

Payload = Operation | Value | Attribute


class ScheduleType(Type):
    @abstractmethod
    def admits(self, item: Payload) -> bool:
        """Whether a value of this type may stand for `item`."""


class OpHandleType(ScheduleType):
    """With an `op_name`, it holds only ops of that name."""

    op_name: str | None = None

    def admits(self, item: Payload) -> bool:
        return isinstance(item, Operation) and self.op_name in (None, item.full_name)

    def spell(self) -> str:
        return "!transform.any_op" if self.op_name is None else f"!transform.op<{quote(self.op_name)}>"


class ValueHandleType(ScheduleType):
    def admits(self, item: Payload) -> bool:
        return isinstance(item, Value)

    def spell(self) -> str:
        return "!transform.any_value"


_PARAM_KINDS: dict[str, type[Attribute]] = {"any_param": Attribute, "affine_map": AffineMap, "type": TypeAttr}


class ParamType(ScheduleType):
    """`holds` is an integer type, or the mnemonic of one of the other parameter types."""

    holds: IntegerType | str

    def admits(self, item: Payload) -> bool:
        if isinstance(self.holds, str):
            return isinstance(item, _PARAM_KINDS[self.holds])
        return isinstance(item, IntegerAttr) and item.type is self.holds

    def spell(self) -> str:
        return f"!transform.{self.holds}" if isinstance(self.holds, str) else f"!transform.param<{self.holds}>"


ANY_OP, ANY_VALUE = OpHandleType(), ValueHandleType()

OP_HANDLE = Constraint("a handle to ops", lambda type: isinstance(type, OpHandleType))
VALUE_HANDLE = Constraint("a handle to values", lambda type: isinstance(type, ValueHandleType))
PARAM = Constraint("a parameter", lambda type: isinstance(type, ParamType))
OP_HANDLE_OR_PARAM = OP_HANDLE | PARAM
HANDLE_OR_PARAM = Constraint("a handle or a parameter", lambda type: isinstance(type, ScheduleType))


def _parse_op_handle(parser: TypeParser) -> Type:
    parser.expect("<")
    name = parser.string()
    parser.expect(">")
    return OpHandleType(name)


def _parse_param(parser: TypeParser) -> Type:
    parser.expect("<")
    held = parser.type()
    if not isinstance(held, IntegerType):
        raise parser.error(f"!transform.param holds integers, not {held}", parser.pos - 1)
    parser.expect(">")
    return ParamType(held)


def _always(type: Type) -> Callable[[TypeParser], Type]:
    return lambda _: type


TYPE_PARSERS.update({"transform.op": _parse_op_handle, "transform.param": _parse_param})
TYPE_PARSERS.update({type.text[1:]: _always(type) for type in (ANY_OP, ANY_VALUE, *map(ParamType, _PARAM_KINDS))})
