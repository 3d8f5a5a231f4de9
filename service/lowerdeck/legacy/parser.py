"""Reads old ops: by today's names, and in old forms where today's do not fit."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from lowerdeck.ir.attributes import StringAttr, quote
from lowerdeck.ir.diagnostics import CompileError, LimitExceeded
from lowerdeck.ir.interning import Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Block, Operation, Value
from lowerdeck.legacy.attribute_parser import LegacyAttributeParser
from lowerdeck.legacy.findings import Findings
from lowerdeck.legacy.names import END_MARKER, rename
from lowerdeck.syntax.cursor import ParseOptions
from lowerdeck.syntax.lexer import Source
from lowerdeck.syntax.op import UnregisteredOp
from lowerdeck.syntax.registry import OPS


class Form(NamedTuple):
    """An old way to write what follows an op's name. Until `read` commits, an error means that it does not fit."""

    old: str
    today: str
    read: Callable[[LegacyParser, Location], Operation]


class Written(NamedTuple):
    """Details of an op's old text that today's op cannot store."""

    name: str
    is_generic: bool = False  # with its attributes in the dictionary, as before there were properties
    has_properties: bool = False
    pointee: Type | None = None  # of the first typed pointer


# By an op's old name, or by today's.
FORMS: dict[str, list[Form]] = {}


class LegacyParser(LegacyAttributeParser):
    """Gives ops of today's classes, which may still have old operands and attributes: repairs fix those."""

    def __init__(self, source: Source, options: ParseOptions, findings: Findings) -> None:
        super().__init__(source, options, findings)
        self.written: dict[Operation, Written] = {}
        self.end_markers: list[Operation] = []
        self.op_name = ""  # as written, of the op whose forms are being tried
        self._has_std_generator = False  # without one, a bare `yield` is a mistake and not an old op
        self._trying: tuple[Form, Location] | None = None
        self._successor_operands: list[list[Value]] | None = None

    def commit(self) -> None:
        """Ends backtracking over forms. Call it before a value is resolved or a region is read."""
        if self._trying is not None:
            form, loc = self._trying
            self.findings.add(form.old, form.today, loc)
            self._trying = None

    def _todays_name(self, name: str) -> str:
        renaming = rename(name)
        if renaming is None or (renaming.name == "tensor.yield" and not self._has_std_generator):
            return name
        self._has_std_generator |= renaming.name == "tensor.generate"
        if renaming.name == "arith.constant" and self._is_function_constant():
            self.note(f"{name} @f", "func.constant @f")
            return "func.constant"
        self.note(renaming.old, renaming.today)
        return renaming.name

    def _is_function_constant(self) -> bool:
        return self.peek()[:1] == "@" or (
            self.tokens[self.pos + 1 : self.pos + 6] == ["(", ")", "{", "value", "="] and (self.peek(6)[:1] == "@")
        )

    def _end_marker(self, loc: Location) -> Operation:
        self.end_markers.append(UnregisteredOp(loc, attrs={UnregisteredOp.NAME_KEY: StringAttr(self.token)}))
        return self.end_markers[-1]

    def custom_operation(self) -> Operation:
        loc, written = self.loc(), self.token
        implied = f"{self.default_dialect}.{written}"
        is_current = implied in OPS and written != "func" and (written != "constant" or self.peek()[:1] == "@")
        name = implied if is_current else self._todays_name(written)
        if name is END_MARKER:
            marker = self._end_marker(loc)
            self.pos += 1
            return marker
        self.tokens[self.pos] = name
        self.pointees, self._successor_operands = [], None
        written = self.op_name = written.removeprefix("std.")
        op = self._old_form(loc, FORMS.get(written) or FORMS.get(name, [])) or super().custom_operation()
        self.written[op] = Written(written)
        return op

    def _old_form(self, loc: Location, forms: list[Form]) -> Operation | None:
        depth, outer = self.depth, self.default_dialect
        for form in forms:
            self.pos, self._trying, self.default_dialect = loc.token + 1, (form, loc), ""
            try:
                op = form.read(self, loc)
            except CompileError as error:
                if self._trying is None or isinstance(error, LimitExceeded):
                    raise
                self.pos, self.depth, self._trying, self.pointees = loc.token, depth, None, []
            else:
                self.commit()
                return op
            finally:
                self.default_dialect = outer
        return None

    def generic_operation(self) -> Operation:
        loc, written = self.loc(), self.string()
        self.pos = loc.token
        name = self._todays_name(written)
        if name is END_MARKER:
            marker = self._end_marker(loc)
            self.pos += 1
            for token in ("(", ")", ":", "(", ")", "->", "(", ")"):
                self.expect(token)
            return marker
        self.tokens[self.pos] = quote(name)
        passed: list[list[Value]] = []
        self.pointees, self._successor_operands = [], passed
        has_properties = self._has_properties()
        op = super().generic_operation()
        self._successor_operands = None
        if any(passed):
            self.note('"op"()[^next(%a : T)]', '"op"(%a)[^next]', loc.token)
            op.segments = (len(op.operands), *map(len, passed)) if op.signature.is_segmented else ()
            op.set_operands([*op.operands, *(value for values in passed for value in values)])
        pointee = next(iter(self.pointees), None)
        self.written[op] = Written(written.removeprefix("std."), not has_properties, has_properties, pointee)
        return op

    def _has_properties(self) -> bool:
        at = self.pos + 1
        while self.tokens[at] in ("(", ",", ")", "[", "]") or self.tokens[at][:1] in ("%", "^"):
            at += 1
        return self.tokens[at] == "<"

    def successor(self) -> Block:
        """In a generic op of 2019, each successor came with its operands."""
        block, passed = super().successor(), self._successor_operands
        if passed is not None and self.tokens[self.pos - 2] in ("[", ","):
            passed.append(self.typed_operands(self.loc()) if self.accept("(") else [])
            if passed[-1]:
                self.expect(")")
        return block
