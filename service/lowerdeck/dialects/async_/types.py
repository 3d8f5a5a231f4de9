"""The async dialect's types."""

from __future__ import annotations

from lowerdeck.ir.constraints import Constraint, Derived
from lowerdeck.ir.interning import Type
from lowerdeck.syntax.registry import TYPE_PARSERS
from lowerdeck.syntax.type_parser import TypeParser


class Future(Type):
    """A counted reference to something that becomes available, or fails."""


class TokenType(Future):
    def spell(self) -> str:
        return "!async.token"


class GroupType(Future):
    def spell(self) -> str:
        return "!async.group"


class ValueType(Future):
    payload: Type

    def spell(self) -> str:
        return f"!async.value<{self.payload}>"


class CoroutineType(Type):
    kind: str

    def spell(self) -> str:
        return f"!async.coro.{self.kind}"


def parse_value_type(parser: TypeParser) -> Type:
    """What follows `!async.value`."""
    parser.expect("<")
    type = ValueType(parser.type())
    parser.expect(">")
    return type


TOKEN, GROUP = TokenType(), GroupType()
ID, HANDLE, STATE = map(CoroutineType, ("id", "handle", "state"))
TYPE_PARSERS.update(
    {
        "async.token": lambda parser: TOKEN,
        "async.group": lambda parser: GROUP,
        "async.value": parse_value_type,
        "async.coro.id": lambda parser: ID,
        "async.coro.handle": lambda parser: HANDLE,
        "async.coro.state": lambda parser: STATE,
    }
)

FUTURE = Constraint("an async token, value or group", lambda type: isinstance(type, Future))
VALUE = Constraint("an async value", lambda type: isinstance(type, ValueType))
TOKEN_OR_VALUE = Constraint("an async token or value", lambda type: isinstance(type, TokenType | ValueType))


def payload_of(source: str) -> Derived:
    return Derived(source, lambda type: getattr(type, "payload", None), f"the type that '{source}' holds")
