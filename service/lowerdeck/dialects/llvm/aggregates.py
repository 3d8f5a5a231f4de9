"""Parts of structs, arrays and vectors."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects.llvm.arithmetic import Pure
from lowerdeck.dialects.llvm.types import AGGREGATE, VALUE, VECTOR, member_type
from lowerdeck.ir.attributes import DenseArrayAttr
from lowerdeck.ir.constraints import SIGNLESS_INTEGER, element_of, same_as
from lowerdeck.ir.fields import Attr, Operand, Result
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.operation import Folded, Operation
from lowerdeck.ir.types import VectorType
from lowerdeck.syntax.formats import Element, OpState
from lowerdeck.syntax.kinds import I32_ARRAY, I64_ARRAY
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer

_SEARCH_DEPTH = 32  # bounds the search of an insertvalue chain, so that folding stays linear


def _numbers(state: OpState, key: str) -> tuple[int, ...]:
    attr = state.attrs[key]
    assert isinstance(attr, DenseArrayAttr)
    return attr.values


class _MemberType(Element):
    """Has no syntax: it infers the type of `field` from `position` in `container`."""

    def __init__(self, field: str) -> None:
        self.field = field

    def parse(self, parser: Parser, state: OpState) -> None:
        container, position = state.types["container"][0], _numbers(state, "position")
        member = member_type(container, position)
        if member is None:
            raise parser.error(f"{container} has nothing at {list(position)}", state.loc.token)
        state.types[self.field] = (member,)

    def print(self, printer: Printer, op: Operation) -> str:
        return ""


def _verify_member(op: Operation, container: Type, position: Sequence[int], member: Type) -> None:
    if not position or member_type(container, position) is not member:
        raise op.error(f"finds no {member} at {list(position)} in {container}")


class ExtractValueOp(Pure, name="llvm.extractvalue"):
    """A member of a struct or an array."""

    container = Operand(AGGREGATE)
    position = Attr(I64_ARRAY)
    result = Result(VALUE)
    format = ("$container $position attr-dict : type($container)", _MemberType("result"))

    def verify(self) -> None:
        _verify_member(self, self.operands[0].type, self.position, self.results[0].type)

    def fold(self, constants: Sequence[Attribute | None]) -> Folded:
        source, wanted = self.container.op, self.position
        for _ in range(_SEARCH_DEPTH):
            if not isinstance(source, InsertValueOp):
                break
            if source.position == wanted:
                return source.value
            if all(a == b for a, b in zip(source.position, wanted, strict=False)):
                break
            source = source.container.op
        return None


class InsertValueOp(Pure, name="llvm.insertvalue"):
    """A struct or an array with one member replaced."""

    container = Operand(AGGREGATE)
    value = Operand(VALUE)
    position = Attr(I64_ARRAY)
    result = Result(same_as("container"))
    format = ("$value , $container $position attr-dict : type($container)", _MemberType("value"))

    def verify(self) -> None:
        _verify_member(self, self.operands[0].type, self.position, self.operands[1].type)


class ExtractElementOp(Pure, name="llvm.extractelement"):
    """One lane of a vector."""

    vector = Operand(VECTOR)
    position = Operand(SIGNLESS_INTEGER)
    result = Result(element_of("vector"))
    format = "$vector [ $position : type($position) ] attr-dict : type($vector)"


class InsertElementOp(Pure, name="llvm.insertelement"):
    """A vector with one lane replaced."""

    vector = Operand(VECTOR)
    value = Operand(element_of("vector"))
    position = Operand(SIGNLESS_INTEGER)
    result = Result(same_as("vector"))
    format = "$value , $vector [ $position : type($position) ] attr-dict : type($vector)"


class _ShuffledType(Element):
    def parse(self, parser: Parser, state: OpState) -> None:
        source, mask = state.types["first"][0], _numbers(state, "mask")
        if not isinstance(source, VectorType) or not mask:
            raise parser.error("a shuffle takes vectors and a mask that is not empty", state.loc.token)
        state.types["result"] = (VectorType((len(mask),), source.element, source.scalable),)

    def print(self, printer: Printer, op: Operation) -> str:
        return ""


class ShuffleVectorOp(Pure, name="llvm.shufflevector"):
    """Picks lanes from two vectors; -1 picks poison."""

    first = Operand(VECTOR)
    second = Operand(same_as("first"))
    mask = Attr(I32_ARRAY)
    result = Result(VECTOR)
    format = ("$first , $second $mask attr-dict : type($first)", _ShuffledType())

    def verify(self) -> None:
        source = self.first.type_as(VectorType)
        if self.result.type is not VectorType((len(self.mask),), source.element, source.scalable):
            raise self.error(f"has a mask of {len(self.mask)} lanes, so it cannot give {self.result.type}")
        if not all(-1 <= lane < 2 * source.size for lane in self.mask):
            raise self.error(f"has a mask that reaches outside the {2 * source.size} lanes of its operands")
