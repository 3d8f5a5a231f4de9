"""Teams of threads, the ops that share work among them, and those that order it."""

from __future__ import annotations

from lowerdeck.dialects import llvm
from lowerdeck.dialects.omp.clauses import (
    MODIFIER,
    PROC_BIND,
    SCHEDULE,
    Choice,
    Construct,
    Hint,
    NoWait,
    OneValue,
    Reducing,
    Reduction,
    Schedule,
    WithClauses,
)
from lowerdeck.ir.attributes import UNIT, IntegerAttr, StringAttr, SymbolRefAttr
from lowerdeck.ir.constraints import INTEGER_OR_INDEX
from lowerdeck.ir.fields import Attr, Body, Operands, OptionalAttr, OptionalOperand
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Effect, Operation, Value
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import I1, I64
from lowerdeck.syntax.kinds import FLAG, FLAT_SYMBOL, I64_ATTR, SYMBOL_NAME
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.parser import Argument, Parser
from lowerdeck.syntax.printer import Printer

_TERMINATED = ("atomic.capture", "critical", "masked", "master", "parallel", "section", "sections", "single")


class TerminatorOp(Op, name="omp.terminator"):
    """Ends the region of a construct."""

    format = "attr-dict"
    effects = Effect.NONE
    is_terminator = True
    parents = tuple(f"omp.{name}" for name in _TERMINATED)


class YieldOp(Op, name="omp.yield"):
    """Ends an iteration, an atomic update, or a region of a reduction."""

    values = Operands()
    format = "(? ( $values : type($values) ) ?) attr-dict"
    effects = Effect.NONE
    is_terminator = True
    parents = ("omp.atomic.update", "omp.declare_reduction", "omp.loop_nest")


class ParallelOp(Reducing, name="omp.parallel"):
    """Runs its region on each thread of a new team."""

    _allocate = Operands()
    _allocator = Operands()
    condition = OptionalOperand(I1)
    num_threads = OptionalOperand(INTEGER_OR_INDEX)
    _private = Operands()
    reduced = Operands()
    proc_bind_kind = OptionalAttr(PROC_BIND)
    body = Body()
    is_allocation_scope = has_own_frame = True
    clauses = (
        OneValue("if", "condition", I1),
        OneValue("num_threads", "num_threads"),
        Choice("proc_bind", "proc_bind_kind", PROC_BIND),
        Reduction(),
    )


class WsloopOp(Reducing, name="omp.wsloop"):
    """Shares the iterations of the omp.loop_nest in it among the team."""

    _allocate = Operands()
    _allocator = Operands()
    _linear = Operands()
    _linear_step = Operands()
    _private = Operands()
    reduced = Operands()
    chunk = OptionalOperand(INTEGER_OR_INDEX)
    nowait = Attr(FLAG, default=False)
    schedule_kind = OptionalAttr(SCHEDULE)
    schedule_mod = OptionalAttr(MODIFIER)
    schedule_simd = Attr(FLAG, default=False)
    body = Body("one")
    has_graph_regions = True  # so that it needs no terminator
    clauses = (NoWait(), Schedule(), Reduction())

    def verify(self) -> None:
        super().verify()
        if [type(op) for op in self.body.entry.ops] != [LoopNestOp]:
            raise self.error("must hold one omp.loop_nest, and nothing else")


class LoopNestOp(Op, name="omp.loop_nest"):
    """A rectangular nest of loops, of which the outermost `collapse` are shared out. A step may be negative."""

    bounds = Operands(INTEGER_OR_INDEX)  # the lower bounds, then the upper bounds, then the steps
    collapse = Attr(I64_ATTR, default=1, key="collapse_num_loops")
    is_inclusive = Attr(FLAG, default=False, key="loop_inclusive")
    body = Body()
    parents = ("omp.wsloop",)

    @property
    def groups(self) -> list[tuple[Value, ...]]:
        rank = len(self.operands) // 3
        return [self.operands[start : start + rank] for start in (0, rank, 2 * rank)]

    def verify(self) -> None:
        types = () if self.body.is_empty else self.body.entry.arg_types
        if len(set(types)) != 1 or self.operand_types != types * 3:
            raise self.error("needs two bounds and a step for each of its variables, all of one type")
        if not 1 <= self.collapse <= len(types):
            raise self.error(f"has {len(types)} loops, so it cannot collapse {self.collapse}")
        if "tile_sizes" in self.attrs:
            raise self.error("has tile sizes, which are not supported", code="unsupported")

    def verify_regions(self) -> None:
        for block in self.body.blocks:
            if isinstance(block.terminator, YieldOp) and block.terminator.operands:
                raise block.terminator.error("cannot give values from an omp.loop_nest")

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        names, type = parser.delimited("(", parser.argument_name), parser.colon_type()
        bounds: list[Value] = []
        attrs: dict[str, Attribute] = {}
        for word in ("=", "to", "step"):
            if word == "step" and parser.accept("inclusive"):
                attrs["loop_inclusive"] = UNIT
            parser.expect(word)
            bounds += parser.resolve_all(parser.delimited("(", parser.operand), [type] * len(names), loc)
        if parser.accept("collapse"):
            parser.expect("(")
            if (count := parser.integer()) != 1:
                attrs["collapse_num_loops"] = IntegerAttr(count, I64)
            parser.expect(")")
        body = parser.region([Argument(name, type) for name in names])
        return cls(loc, bounds, (), {**parser.attr_dict(), **attrs}, (body,))

    def print(self, printer: Printer) -> str:
        variables, lowers, uppers, steps = map(printer.names, (self.body.entry.args, *self.groups))
        space = f"({lowers}) to ({uppers}){' inclusive' * self.is_inclusive} step ({steps})"
        collapse = f" collapse({self.collapse})" * (self.collapse > 1)
        body, attrs = printer.region(self.body, arguments=False), printer.attr_dict(self, self.signature.attrs)
        return f" ({variables}) : {self.operands[0].type} = {space}{collapse} {body}{attrs}"


class SectionsOp(Reducing, name="omp.sections"):
    """Shares the sections in it among the team."""

    _allocate = Operands()
    _allocator = Operands()
    _private = Operands()
    reduced = Operands()
    nowait = Attr(FLAG, default=False)
    body = Body("one", "omp.terminator")
    clauses = (NoWait(), Reduction())

    def verify(self) -> None:
        super().verify()
        if not all(isinstance(op, SectionOp | TerminatorOp) for op in self.body.entry.ops):
            raise self.error("may hold only omp.section ops")


class SectionOp(Construct, name="omp.section"):
    """Work for one thread. It takes the same private copies as its omp.sections."""

    body = Body()
    parents = ("omp.sections",)

    @property
    def argument_types(self) -> tuple[Type, ...]:
        assert self.parent is not None
        return self.parent.arg_types


class SingleOp(Construct, name="omp.single"):
    """Runs its region on one thread of the team."""

    _allocate = Operands()
    _allocator = Operands()
    _copyprivate = Operands()
    _private = Operands()
    nowait = Attr(FLAG, default=False)
    body = Body()
    clauses = (NoWait(),)


class MasterOp(Construct, name="omp.master"):
    """Runs its region on thread 0 of the team."""

    body = Body()


class MaskedOp(Construct, name="omp.masked"):
    """Runs its region on the thread with a given number, by default 0."""

    thread = OptionalOperand(INTEGER_OR_INDEX)
    body = Body()
    clauses = (OneValue("filter", "thread"),)


class CriticalDeclareOp(WithClauses, name="omp.critical.declare"):
    """Names a lock."""

    sym_name = Attr(SYMBOL_NAME)
    hint = OptionalAttr(I64_ATTR)
    is_symbol = True
    clauses = (Hint(),)

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        name, written = StringAttr(parser.symbol_name()), cls.parse_clauses(parser, loc)
        return cls(loc, attrs={**parser.attr_dict(), **written.attrs, "sym_name": name})

    def print(self, printer: Printer) -> str:
        return f" {SymbolRefAttr(self.sym_name)}{self.print_clauses(printer)}{self.print_attrs(printer, 'sym_name')}"


class CriticalOp(Construct, name="omp.critical"):
    """Runs its region while it holds a named lock, or else the one unnamed lock."""

    lock = OptionalAttr(FLAT_SYMBOL, key="name")
    body = Body()

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        named: dict[str, Attribute] = {}
        if parser.accept("("):
            named["name"] = SymbolRefAttr(parser.symbol_name())
            parser.expect(")")
        body = parser.region()
        return cls(loc, attrs={**parser.attr_dict(), **named}, regions=(body,))

    def print(self, printer: Printer) -> str:
        lock = "" if self.lock is None else f"({self.attrs['name']})"
        return f"{lock} {printer.region(self.body)}{self.print_attrs(printer, 'name')}"

    def verify_symbol_uses(self, symbols: SymbolTables) -> None:
        if self.lock is not None:
            symbols.require(self, self.lock, CriticalDeclareOp)


class BarrierOp(Op, name="omp.barrier"):
    """Waits for all the threads of the team."""

    format = "attr-dict"


class FlushOp(Op, name="omp.flush"):
    """A memory fence."""

    variables = Operands(llvm.PTR)
    format = "(? ( $variables : type($variables) ) ?) attr-dict"
