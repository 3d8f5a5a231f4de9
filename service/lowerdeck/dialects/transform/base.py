"""The base classes of the dialect's ops, and the pieces of syntax that they share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from lowerdeck.dialects.mixed import DYNAMIC, MixedList
from lowerdeck.dialects.transform.types import OP_HANDLE
from lowerdeck.ir.attributes import UNIT, DenseArrayAttr
from lowerdeck.ir.fields import Operand, Result, ValueField
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import I1, FunctionType
from lowerdeck.syntax.formats import Element, FormatSpec, OpState
from lowerdeck.syntax.kinds import I64_ARRAY, Instance, Kind
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.parser import OperandRef, Parser
from lowerdeck.syntax.printer import Printer

SIGNATURE = "attr-dict : functional-type(operands,results)"
BOOL_ARRAY = Instance(DenseArrayAttr, "an array<i1>", lambda attr: attr.element is I1)


class TransformOp(Op):
    """A step of a schedule. `consumes` names the operand fields whose ops it may erase: their handles die with it."""

    consumes: ClassVar[tuple[str, ...]] = ()
    allows_repeats: ClassVar[bool] = False  # a handle that it consumes may hold an op twice
    changes_payload: ClassVar[bool] = True  # by itself, not through the steps in its regions

    def consumed_handles(self) -> Sequence[Value]:
        fields = [self.signature.fields[name] for name in self.consumes]
        return [value for field in fields if isinstance(field, ValueField) for value in field.values(self)]


class QueryOp(TransformOp):
    """A step that only looks at the payload."""

    changes_payload = False


class PatternSetOp(Op):
    """Names a set of patterns, in the region of `transform.apply_patterns`."""

    format: ClassVar[FormatSpec | None] = "attr-dict"


class SemiFunctionType(Element):
    """`(a) -> b` for an op with one operand; `a` alone if it has no result."""

    def parse(self, parser: Parser, state: OpState) -> None:
        type = parser.type()
        inputs, results = (type.inputs, type.results) if isinstance(type, FunctionType) else ((type,), ())
        state.types["operands"], state.types["results"] = inputs, results

    def print(self, printer: Printer, op: Operation) -> str:
        return FunctionType(op.operand_types, op.result_types).text if op.results else op.operands[0].type.text


class RewriteOp(TransformOp):
    """A step that replaces each op of `target` by one other."""

    target = Operand(OP_HANDLE)
    transformed = Result(OP_HANDLE)
    format: ClassVar[FormatSpec] = f"$target {SIGNATURE}"
    consumes = ("target",)


class InPlaceOp(TransformOp):
    """A step that works inside each op of `target`, and keeps that op."""

    target = Operand(OP_HANDLE)
    format = "$target attr-dict : type($target)"


class SizeList(MixedList):
    """`label [4, %size, [8]]`: numbers, handles and parameters. It is optional if it has a label.

    With `scalable`, the key of an array<i1>, an item in brackets is a multiple of the vector length.
    With `packed`, the name of an optional operand, `label *(%sizes)` gives the whole list at once.
    """

    def __init__(self, operands_field: str, key: str, label: str = "", *, scalable: str = "", packed: str = "") -> None:
        super().__init__(operands_field, key, label=label)
        self.scalable, self.packed = scalable, packed
        self.keys = (key, scalable)

    def parse(self, parser: Parser, state: OpState) -> None:
        if self.label and not parser.accept(self.label):
            return
        if self.packed and parser.accept("*"):
            state.operands[self.packed] = parser.delimited("(", parser.operand)
            state.attrs[self.key] = I64_ARRAY.wrap(())
            return
        refs: list[OperandRef] = []

        def item() -> tuple[int, bool]:
            is_scalable = bool(self.scalable) and parser.accept("[")
            if is_dynamic := parser.at_operand():
                refs.append(parser.operand())
            size = DYNAMIC if is_dynamic else parser.integer("an integer or a value")
            if is_scalable:
                parser.expect("]")
            return size, is_scalable

        items = parser.delimited("[", item)
        state.operands[self.field], state.attrs[self.key] = refs, I64_ARRAY.wrap([size for size, _ in items])
        if self.scalable:
            state.attrs[self.scalable] = DenseArrayAttr(I1, tuple(int(flag) for _, flag in items))

    def print(self, printer: Printer, op: Operation) -> str:
        if self.packed and (packed := getattr(op, self.packed)) is not None:
            return f"{self.label} *({printer.name(packed)})"
        static, flags = op.attrs.get(self.key), op.attrs.get(self.scalable)
        if not isinstance(static, DenseArrayAttr) or not static.values:
            return "" if self.label else "[]"
        values = iter(getattr(op, self.field))
        items = [printer.name(next(values)) if size == DYNAMIC else str(size) for size in static.values]
        for position, flag in enumerate(flags.values[: len(items)] if isinstance(flags, DenseArrayAttr) else ()):
            items[position] = f"[{items[position]}]" if flag else items[position]
        return f"{self.label} [{', '.join(items)}]".lstrip()


class Keyword(Element):
    """An optional keyword that sets the unit attribute of the same name."""

    def __init__(self, key: str) -> None:
        self.key, self.keys = key, (key,)

    def parse(self, parser: Parser, state: OpState) -> None:
        if parser.accept(self.key):
            state.attrs[self.key] = UNIT

    def print(self, printer: Printer, op: Operation) -> str:
        return self.key if self.key in op.attrs else ""

    def is_next(self, parser: Parser) -> bool:
        return parser.token == self.key


class Braced(Element):
    """An optional attribute, written `label{value}`."""

    def __init__(self, label: str, key: str, kind: Kind[Any]) -> None:
        self.label, self.key, self.kind, self.keys = label, key, kind, (key,)

    def parse(self, parser: Parser, state: OpState) -> None:
        if parser.accept(self.label):
            parser.expect("{")
            state.attrs[self.key] = self.kind.parse(parser)
            parser.expect("}")

    def print(self, printer: Printer, op: Operation) -> str:
        return f"{self.label}{{{self.kind.print(printer, op.attrs[self.key])}}}" if self.key in op.attrs else ""


class AnyOrder(Element):
    """Optional clauses, each at most once, in any order."""

    def __init__(self, *clauses: Element) -> None:
        self.clauses = clauses
        self.keys = tuple(key for clause in clauses for key in clause.keys)

    def parse(self, parser: Parser, state: OpState) -> None:
        pending = list(self.clauses)
        while clause := next((each for each in pending if each.is_next(parser)), None):
            pending.remove(clause)
            clause.parse(parser, state)

    def print(self, printer: Printer, op: Operation) -> str:
        return " ".join(filter(None, (clause.print(printer, op) for clause in self.clauses)))
