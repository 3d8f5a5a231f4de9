"""The two kinds of rule: a form parses old syntax, and a repair rewrites a parsed op into today's shape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from lowerdeck.ir.builder import Builder
from lowerdeck.ir.interning import Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Attrs, Block, Operation, OpT, Value
from lowerdeck.ir.symbols import symbol_name
from lowerdeck.legacy.parser import FORMS, Form, LegacyParser, Written
from lowerdeck.syntax.formats import Element, Format, FormatSpec, OpState
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer
from lowerdeck.syntax.registry import OPS

Read = Callable[[LegacyParser, Location], Operation]
Finish = Callable[[LegacyParser, OpState], None]
Repair = Callable[[Any, "Mender"], None]
RepairT = TypeVar("RepairT", bound=Repair)
TypeT = TypeVar("TypeT", bound=Type)

# No op starts with one of these, so a form that stops ahead of one has read only part of the op.
_CONTINUATIONS = frozenset((",", ":", "->", "from", "to", "into"))

REPAIRS: dict[str, list[Repair]] = {}
REPAIRS_OF_OLD_FILES: dict[str, list[Repair]] = {}


def form(names: str, old: str, today: str) -> Callable[[Read], Read]:
    """`names` are ops' names, old or new. `old` and `today` are what the warning says."""

    def register(read: Read) -> Read:
        for name in names.split():
            FORMS.setdefault(name, []).append(Form(old, today, read))
        return read

    return register


def require(parser: LegacyParser, holds: object) -> None:
    """Rejects the form unless the condition holds."""
    if not holds:
        raise parser.error("this is no old form of the op")


def required(parser: LegacyParser, type: Type | None, kind: type[TypeT]) -> TypeT:
    require(parser, isinstance(type, kind))
    assert isinstance(type, kind)
    return type


def finish_form(parser: LegacyParser) -> None:
    require(parser, parser.token not in _CONTINUATIONS)
    parser.commit()


class Reader(Element):
    """A piece of an old format, which is never printed."""

    def __init__(self, read: Finish) -> None:
        self.read = read

    def parse(self, parser: Parser, state: OpState) -> None:
        assert isinstance(parser, LegacyParser)
        self.read(parser, state)

    def print(self, printer: Printer, op: Any) -> str:
        raise TypeError("old forms are only read")


def old_format(name: str, old: str, today: str, spec: FormatSpec, *finish: Finish, written_as: str = "") -> None:
    """A form in the language of op formats. `finish` fills in what the old text left out."""
    pieces = (spec,) if isinstance(spec, str) else spec
    last = Reader(lambda parser, state: finish_form(parser))
    form(written_as or name, old, today)(Format(OPS[name], (*pieces, *map(Reader, finish), last)).parse)


def repairs(names: str, *, only_in_old_files: bool = False) -> Callable[[RepairT], RepairT]:
    """Registers a repair. It receives an unverified op, and must leave any shape that it does not know to the verifier.

    `only_in_old_files`: the shape could also be a mistake, so repair it only if another spelling shows that the file is
    old.
    """

    def register(repair: RepairT) -> RepairT:
        for name in names.split():
            (REPAIRS_OF_OLD_FILES if only_in_old_files else REPAIRS).setdefault(name, []).append(repair)
        return repair

    return register


class Mender(Builder):
    """A builder whose insertion point is just ahead of the op under repair."""

    def __init__(self, parser: LegacyParser) -> None:
        super().__init__(parser.loc(0), Block())
        self.parser = parser
        self.written = Written("")
        self._symbols: dict[Block | None, dict[str | None, Operation]] = {}

    def stand_at(self, op: Operation) -> None:
        self.loc = op.loc
        self.written = self.parser.written.get(op) or Written(op.name)
        self.move_to(op.parent or Block(), op if op.parent else None)

    def note(self, old: str, today: str) -> None:
        self.parser.findings.add(old, today, self.loc)

    def symbol(self, user: Operation, name: str) -> Operation | None:
        """A symbol lookup that works before verification, which SymbolTable does not."""
        block = next((op.parent for op in user.ancestors() if op.parent_op and op.parent_op.is_symbol_table), None)
        if block not in self._symbols:
            self._symbols[block] = {symbol_name(op): op for op in block.ops} if block else {}
        return self._symbols[block].get(name)

    def replace(self, op: Operation, values: Sequence[Value]) -> None:
        for old, new in zip(op.results, values, strict=True):
            new.name = old.name
        op.replace(values)


def recast(op: Operation, definition: type[OpT], attrs: Attrs) -> OpT:
    """Replaces an op by one of another class, with the same operands and regions."""
    regions = [region.take() for region in op.regions]
    made = Builder.ahead_of(op).insert(definition(op.loc, op.operands, op.result_types, attrs, regions, op.successors))
    for old, new in zip(op.results, made.results, strict=True):
        new.name = old.name
    op.replace(made.results)
    return made


def rename_attr(op: Operation, old: str, new: str, mender: Mender) -> None:
    if old in op.attrs and new not in op.attrs:
        mender.note(f"the attribute {old} of {op.name}", new)
        op.set_attr(new, op.attrs[old])
        op.set_attr(old, None)
