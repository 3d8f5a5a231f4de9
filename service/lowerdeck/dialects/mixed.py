"""Lists that mix numbers and values, such as `[%a, 4, %b]`: an array with holes, and operands to fill them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from lowerdeck.ir.diagnostics import count
from lowerdeck.ir.fields import ValueField
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.syntax.formats import Element, OpState
from lowerdeck.syntax.kinds import I64_ARRAY
from lowerdeck.syntax.parser import OperandRef, Parser
from lowerdeck.syntax.printer import Printer

DYNAMIC = -(2**63)  # in the attribute, marks the place of the next operand

Mixed = int | Value


def mixed(static: Iterable[int], dynamic: Iterable[Value]) -> list[Mixed]:
    values = iter(dynamic)
    return [next(values) if number == DYNAMIC else number for number in static]


def split_mixed(items: Sequence[Mixed]) -> tuple[tuple[int, ...], tuple[Value, ...]]:
    static = tuple(DYNAMIC if isinstance(item, Value) else item for item in items)
    return static, tuple(item for item in items if isinstance(item, Value))


def verify_mixed(op: Operation, noun: str, static: Sequence[int], dynamic: Sequence[Value]) -> None:
    """Verifies a mixed list. `mixed` may be called only after this has passed."""
    if (holes := static.count(DYNAMIC)) != len(dynamic):
        raise op.error(f"marks {count(holes, noun)} as dynamic, but has {count(len(dynamic), 'operand')} for them")


def parse_mixed(parser: Parser, brackets: str = "[]") -> tuple[tuple[int, ...], list[OperandRef]]:
    refs: list[OperandRef] = []

    def item() -> int:
        if not parser.at_operand():
            return parser.integer("an integer or a value")
        refs.append(parser.operand())
        return DYNAMIC

    return tuple(parser.delimited(brackets[0], item)), refs


def print_mixed(printer: Printer, items: Iterable[Mixed], brackets: str = "[]") -> str:
    spelled = (printer.name(item) if isinstance(item, Value) else str(item) for item in items)
    return brackets[0] + ", ".join(spelled) + brackets[1]


class MixedList(Element):
    """The format element. `label` is a keyword that goes ahead of the list."""

    def __init__(self, operands_field: str, static_attr_key: str, brackets: str = "[]", label: str = "") -> None:
        self.field, self.key, self.brackets, self.label = operands_field, static_attr_key, brackets, label
        self.keys = (static_attr_key,)

    def parse(self, parser: Parser, state: OpState) -> None:
        if self.label:
            parser.expect(self.label)
        static, state.operands[self.field] = parse_mixed(parser, self.brackets)
        state.attrs[self.key] = I64_ARRAY.wrap(static)

    def print(self, printer: Printer, op: Operation) -> str:
        field = op.signature.fields[self.field]
        assert isinstance(field, ValueField)
        items = mixed(getattr(op, op.signature.attrs[self.key].name), field.values(op))
        return f"{self.label} {print_mixed(printer, items, self.brackets)}".lstrip()

    def is_next(self, parser: Parser) -> bool:
        return parser.token == (self.label or self.brackets[0])
