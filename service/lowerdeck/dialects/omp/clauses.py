"""Clauses, such as `num_threads(%n : i32)`, which an op takes in any order."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

from lowerdeck.dialects import llvm
from lowerdeck.dialects.omp.reductions import DeclareReductionOp
from lowerdeck.ir.attributes import UNIT, ArrayAttr, IntegerAttr, SymbolRefAttr
from lowerdeck.ir.fields import OptionalAttr, ValueField
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import I1, I64, spell_types
from lowerdeck.syntax.formats import ensure_terminator
from lowerdeck.syntax.kinds import FLAT_SYMBOL, ArrayOf, Enum, IntegerArray
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.parser import Argument, OperandRef, Parser
from lowerdeck.syntax.printer import Printer

PROC_BIND = Enum("omp.procbindkind", ("primary", "master", "close", "spread"), bracketed=False)
MEMORY_ORDER = Enum("omp.memoryorderkind", ("seq_cst", "acq_rel", "acquire", "release", "relaxed"), bracketed=False)
SCHEDULE = Enum("omp.schedulekind", ("static", "dynamic", "guided", "auto", "runtime"), bracketed=False)
MODIFIER = Enum("omp.sched_mod", ("none", "monotonic", "nonmonotonic", "simd"), bracketed=False)
BY_REFERENCE = IntegerArray(I1)
_HINTS = {"uncontended": 1, "contended": 2, "nonspeculative": 4, "speculative": 8}
_REFUSED = ("allocate", "copyprivate", "linear", "order", "ordered", "private")


@dataclass
class Written:
    """What the clauses have given so far."""

    loc: Location
    operands: dict[str, list[Value]] = field(default_factory=dict)
    attrs: dict[str, Attribute] = field(default_factory=dict)
    arguments: list[Argument] = field(default_factory=list)


class Clause(ABC):
    keyword: str
    keys: tuple[str, ...] = ()  # the attributes that it shows
    has_parentheses = True

    @abstractmethod
    def parse(self, parser: Parser, written: Written) -> None:
        """Reads what stands in the parentheses."""

    @abstractmethod
    def print(self, printer: Printer, op: Operation) -> str | None:
        """What stands in the parentheses, or None if the op does not have the clause."""


class NoWait(Clause):
    keyword, keys, has_parentheses = "nowait", ("nowait",), False

    def parse(self, parser: Parser, written: Written) -> None:
        written.attrs["nowait"] = UNIT

    def print(self, printer: Printer, op: Operation) -> str | None:
        return "" if "nowait" in op.attrs else None


class OneValue(Clause):
    """The value's type is written unless it is `implied`."""

    def __init__(self, keyword: str, field: str, implied: Type | None = None) -> None:
        self.keyword, self.field, self.implied = keyword, field, implied

    def parse(self, parser: Parser, written: Written) -> None:
        ref = parser.operand()
        written.operands[self.field] = [parser.resolve(ref, self.implied or parser.colon_type())]

    def print(self, printer: Printer, op: Operation) -> str | None:
        value = getattr(op, self.field)
        return None if value is None else printer.name(value) if self.implied else printer.typed([value])


class Choice(Clause):
    def __init__(self, keyword: str, key: str, kind: Enum) -> None:
        self.keyword, self.keys, self.kind = keyword, (key,), kind

    def parse(self, parser: Parser, written: Written) -> None:
        written.attrs[self.keys[0]] = self.kind.parse_cases(parser)

    def print(self, printer: Printer, op: Operation) -> str | None:
        case: str | None = getattr(op, self.keys[0])
        return case


class Hint(Clause):
    keyword, keys = "hint", ("hint",)

    def parse(self, parser: Parser, written: Written) -> None:
        words = [] if parser.accept("none") else parser.separated(lambda: parser.one_of(_HINTS))
        written.attrs["hint"] = IntegerAttr(sum(_HINTS[word] for word in set(words)), I64)

    def print(self, printer: Printer, op: Operation) -> str | None:
        if not isinstance(hint := op.attrs.get("hint"), IntegerAttr):
            return None
        return ", ".join(word for word, bit in _HINTS.items() if hint.value & bit) or "none"


class Schedule(Clause):
    keyword, keys = "schedule", ("schedule_kind", "schedule_mod", "schedule_simd")

    def parse(self, parser: Parser, written: Written) -> None:
        written.attrs["schedule_kind"] = SCHEDULE.parse_cases(parser)
        if parser.accept("="):
            ref = parser.operand()
            written.operands["chunk"] = [parser.resolve(ref, parser.colon_type())]
        while parser.accept(","):
            if parser.accept("simd"):
                written.attrs = {"schedule_mod": MODIFIER.wrap("none"), **written.attrs, "schedule_simd": UNIT}
            else:
                written.attrs["schedule_mod"] = MODIFIER.parse_cases(parser)

    def print(self, printer: Printer, op: Operation) -> str | None:
        kind, chunk, modifier = (getattr(op, name) for name in ("schedule_kind", "chunk", "schedule_mod"))
        if kind is None:
            return None
        head = kind if chunk is None else f"{kind} = {printer.typed([chunk])}"
        return ", ".join(filter(None, (head, modifier, "simd" * ("schedule_simd" in op.attrs))))


class Reduction(Clause):
    keyword, keys = "reduction", ("reduction_syms", "reduction_byref")

    def parse(self, parser: Parser, written: Written) -> None:
        def item() -> tuple[str, OperandRef, OperandRef]:
            if parser.token in ("byref", "mod"):
                raise parser.error(f"a reduction with '{parser.token}' is not supported", code="unsupported")
            symbol, variable = parser.symbol_name(), parser.operand()
            parser.expect("->")
            return symbol, variable, parser.argument_name()

        symbols, variables, names = zip(*parser.separated(item), strict=True)
        parser.expect(":")
        types = parser.types()
        written.operands["reduced"] = parser.resolve_all(variables, types, written.loc)
        written.arguments += map(Argument, names, types)
        written.attrs["reduction_syms"] = ArrayAttr(tuple(map(SymbolRefAttr, symbols)))
        written.attrs["reduction_byref"] = BY_REFERENCE.wrap((0,) * len(symbols))

    def print(self, printer: Printer, op: Operation) -> str | None:
        assert isinstance(op, Reducing)
        rows = zip(op.reduction_syms or (), op.variables, op.regions[0].entry.args, strict=True)
        items = [f"{SymbolRefAttr(name)} {printer.name(outer)} -> {printer.name(own)}" for name, outer, own in rows]
        return f"{', '.join(items)} : {spell_types(op.regions[0].entry.arg_types)}" if items else None


class WithClauses(Op):
    """Operand groups whose names start with `_` are upstream's for clauses that are not supported."""

    clauses: ClassVar[tuple[Clause, ...]] = ()  # in the order in which they are printed

    @classmethod
    def parse_clauses(cls, parser: Parser, loc: Location) -> Written:
        written, left = Written(loc), {clause.keyword: clause for clause in cls.clauses}
        while parser.token in left or (parser.token in _REFUSED and parser.peek() == "("):
            if parser.token not in left:
                raise parser.error(f"the clause '{parser.token}' is not supported", code="unsupported")
            clause = left.pop(parser.advance())
            if clause.has_parentheses:
                parser.expect("(")
            clause.parse(parser, written)
            if clause.has_parentheses:
                parser.expect(")")
        return written

    def print_clauses(self, printer: Printer) -> str:
        texts = [(clause, clause.print(printer, self)) for clause in self.clauses]
        return "".join(f" {c.keyword}{f'({text})' * c.has_parentheses}" for c, text in texts if text is not None)

    def print_attrs(self, printer: Printer, *shown: str) -> str:
        return printer.attr_dict(self, (*shown, *(key for clause in self.clauses for key in clause.keys)))

    def verify(self) -> None:
        given = [each.name[1:] for each in self.signature.operands if each.name[0] == "_" and each.values(self)]
        for name in (*given, *(key for key in ("order", "ordered", "reduction_mod") if key in self.attrs)):
            raise self.error(f"has the clause '{name}', which is not supported", code="unsupported")


class Construct(WithClauses):
    """Clauses and then a region."""

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        written = cls.parse_clauses(parser, loc)
        body = parser.region(written.arguments)
        ensure_terminator(body, cls.signature.regions[0].terminator, loc)
        return cls.build(loc, {**parser.attr_dict(), **written.attrs}, body=body, **written.operands)

    def print(self, printer: Printer) -> str:
        shows_arguments = not isinstance(self, Reducing) or not self.variables
        body = printer.region(self.regions[0], arguments=shows_arguments)
        return f"{self.print_clauses(printer)} {body}{self.print_attrs(printer)}"

    def verify(self) -> None:
        super().verify()
        if self.regions[0].is_empty:
            raise self.error("needs a block in its region", hint="end it with omp.terminator")
        if self.regions[0].entry.arg_types != self.argument_types:
            raise self.error(f"needs a region that takes ({spell_types(self.argument_types)})")

    @property
    def argument_types(self) -> tuple[Type, ...]:
        return ()


class Reducing(Construct):
    """Its operand group `reduced` points to variables, and its region takes a pointer to a private copy of each."""

    reduction_syms = OptionalAttr(ArrayOf(FLAT_SYMBOL))
    reduction_byref = OptionalAttr(BY_REFERENCE)

    @property
    def variables(self) -> tuple[Value, ...]:
        group = self.signature.fields["reduced"]
        assert isinstance(group, ValueField)
        return group.values(self)

    @property
    def argument_types(self) -> tuple[Type, ...]:
        return (llvm.PTR,) * len(self.variables)

    def declarations(self, symbols: SymbolTables) -> list[DeclareReductionOp]:
        return [symbols.require(self, name, DeclareReductionOp) for name in self.reduction_syms or ()]

    def verify(self) -> None:
        if any(self.reduction_byref or ()) or any(variable.type is not llvm.PTR for variable in self.variables):
            raise self.error("can reduce only by value, into an !llvm.ptr", code="unsupported")
        if len(self.reduction_syms or ()) != len(self.variables):
            raise self.error("needs one symbol in 'reduction_syms' for each reduced variable")
        if len(set(self.variables)) != len(self.variables):
            raise self.error("reduces into one variable twice")
        super().verify()

    def verify_symbol_uses(self, symbols: SymbolTables) -> None:
        self.declarations(symbols)
