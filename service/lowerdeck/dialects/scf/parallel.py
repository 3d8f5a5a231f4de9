"""scf's parallel loops, and their terminators."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

from lowerdeck.dialects import loops
from lowerdeck.dialects.mixed import Mixed, mixed, parse_mixed, print_mixed, verify_mixed
from lowerdeck.dialects.semantics.integers import portable_int
from lowerdeck.dialects.tensor import ParallelInsertSliceOp
from lowerdeck.ir.constraints import RANKED_TENSOR
from lowerdeck.ir.diagnostics import Note, count
from lowerdeck.ir.fields import Attr, Bodies, Body, Operand, Operands, OptionalAttr, Results
from lowerdeck.ir.interfaces import LoopRange, Shared
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Block, Effect, Operation, Region, Use, Value, types_of
from lowerdeck.ir.types import INDEX, spell_results
from lowerdeck.syntax.kinds import ARRAY, I64_ARRAY
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.parser import OperandRef, Parser
from lowerdeck.syntax.printer import Printer

_STATIC_KEYS = ("staticLowerBound", "staticUpperBound", "staticStep")


class LoopNest(loops.Loop):
    """A loop over several dimensions at once."""

    is_allocation_scope = is_parallel = True

    @property
    @abstractmethod
    def bounds(self) -> Sequence[Sequence[Mixed]]:
        """The lower bounds, the upper bounds and the steps."""

    def ranges(self) -> Sequence[LoopRange]:
        return list(map(LoopRange, self.regions[0].entry.args, *self.bounds))

    def constant_trip_count(self) -> int | None:
        known = [[item if isinstance(item, int) else portable_int(item) for item in group] for group in self.bounds]
        return loops.total_trip_count(map(loops.trip_count, *known))


class ParallelOp(LoopNest, name="scf.parallel"):
    """A loop nest with independent iterations, and optional reductions."""

    lower_bound = Operands(INDEX)
    upper_bound = Operands(INDEX)
    step = Operands(INDEX)
    init_vals = Operands()
    outputs = Results()
    body = Body("one", "scf.reduce")

    @property
    def bounds(self) -> Sequence[Sequence[Value]]:
        return self.lower_bound, self.upper_bound, self.step

    def verify(self) -> None:
        lowers, uppers, steps = map(len, self.bounds)
        if not lowers == uppers == steps or not steps:
            raise self.error(
                "needs a lower bound, an upper bound and a step for each of one or more dimensions,"
                f" but has {lowers}, {uppers} and {steps}"
            )
        for step in self.step:
            if (number := step.constant_int) is not None and number <= 0:
                raise self.error(f"needs positive steps, not {number}")
        loops.verify_body_arguments(self, [INDEX] * steps)
        loops.verify_carried(self, self.init_vals)
        end = self.body.entry.last
        if isinstance(end, ReduceOp) and end.operand_types != self.result_types:
            loops.verify_yielded(self, end, end.operands, self.result_types)

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        variables = parser.delimited("(", parser.argument_name)
        bounds: list[Value] = []
        for word in ("=", "to", "step"):
            parser.expect(word)
            at = parser.pos
            refs = parser.delimited("(", parser.operand)
            _check_rank(parser, len(refs), len(variables), at)
            bounds += parser.resolve_all(refs, INDEX, loc)
        refs = parser.delimited("(", parser.operand) if parser.accept("init") else []
        types = parser.optional_arrow_types()
        body = loops.parse_body(parser, loc, "scf.reduce", loops.index_arguments(variables))
        inits = parser.resolve_all(refs, types, loc)
        return cls(loc, bounds + inits, types, parser.attr_dict(), (body,), (), (*[len(variables)] * 3, len(inits)))

    def print(self, printer: Printer) -> str:
        variables, lowers, uppers, steps = map(printer.names, (self.body.entry.args, *self.bounds))
        head = f" ({variables}) = ({lowers}) to ({uppers}) step ({steps})"
        if self.results:
            head += f" init ({printer.names(self.init_vals)}) -> {spell_results(self.result_types)}"
        return f"{head} {printer.region(self.body, arguments=False)}{printer.attr_dict(self)}"


def _check_rank(parser: Parser, given: int, rank: int, at: int) -> None:
    if given != rank:
        raise parser.error(f"the loop has {count(rank, 'variable')}, but this list has {count(given, 'item')}", at)


class ReduceOp(Op, name="scf.reduce"):
    """Terminates the body of scf.parallel. Each region combines one value with its partial result."""

    values = Operands()
    reductions = Bodies("one", "scf.reduce.return")
    effects = Effect.NESTED
    is_terminator = True
    parents = ("scf.parallel",)

    def verify(self) -> None:
        if len(self.regions) != len(self.operands):
            raise self.error(f"reduces {count(len(self.operands), 'value')}, but has regions for {len(self.regions)}")
        for value, region in zip(self.operands, self.regions, strict=True):
            if region.entry.arg_types != (value.type, value.type):
                raise self.error(f"reduces a {value.type}, so its region must take two arguments of that type")

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        values = []
        if parser.accept("("):
            values = parser.typed_operands(loc)
            parser.expect(")")
        regions = parser.separated(parser.region) if parser.token == "{" else []
        return cls(loc, values, (), parser.attr_dict(), regions)

    @property
    def has_custom_form(self) -> bool:
        # With no region before it, an attribute dictionary would be parsed as a region.
        return bool(self.regions) or not self.attrs

    def print(self, printer: Printer) -> str:
        if not self.operands:
            return ""
        regions = ", ".join(printer.region(region) for region in self.regions)
        return f"({printer.typed(self.operands)}) {regions}{printer.attr_dict(self)}"


class ReduceReturnOp(Op, name="scf.reduce.return"):
    """Terminates a region of scf.reduce with the combined value."""

    result = Operand()
    format = "$result attr-dict : type($result)"
    effects = Effect.NONE
    is_terminator = True
    parents = ("scf.reduce",)

    def verify(self) -> None:
        assert self.parent is not None
        reduced = self.parent.args[0].type
        if self.result.type is not reduced:
            raise self.error(f"returns {self.result.type}, but its region reduces {reduced}")


class ForallOp(LoopNest, name="scf.forall"):
    """Runs its body once for each point of a grid, as if on a thread each."""

    dynamic_lower_bound = Operands(INDEX)
    dynamic_upper_bound = Operands(INDEX)
    dynamic_step = Operands(INDEX)
    shared_outputs = Operands(RANKED_TENSOR)
    static_lower_bound = Attr(I64_ARRAY, key="staticLowerBound")
    static_upper_bound = Attr(I64_ARRAY, key="staticUpperBound")
    static_step = Attr(I64_ARRAY, key="staticStep")
    mapping = OptionalAttr(ARRAY)
    outputs = Results()
    body = Body("one", "scf.forall.in_parallel")

    def _split_bounds(self) -> Sequence[tuple[Sequence[int], Sequence[Value]]]:
        return (
            (self.static_lower_bound, self.dynamic_lower_bound),
            (self.static_upper_bound, self.dynamic_upper_bound),
            (self.static_step, self.dynamic_step),
        )

    @property
    def bounds(self) -> Sequence[Sequence[Mixed]]:
        return [mixed(static, dynamic) for static, dynamic in self._split_bounds()]

    @property
    def rank(self) -> int:
        return len(self.static_lower_bound)

    def shared(self) -> Sequence[Shared]:
        first, arguments = len(self.operands) - len(self.results), self.body.entry.args[self.rank :]
        return [Shared(Use(self, first + i), arguments[i], result) for i, result in enumerate(self.results)]

    def verify(self) -> None:
        for noun, (static, dynamic) in zip(("lower bound", "upper bound", "step"), self._split_bounds(), strict=True):
            if len(static) != self.rank:
                raise self.error(f"has {count(self.rank, 'dimension')}, but {count(len(static), noun)}")
            verify_mixed(self, noun, static, dynamic)
        loops.verify_carried(self, self.shared_outputs)
        loops.verify_body_arguments(self, (*[INDEX] * self.rank, *self.result_types))
        if self.mapping is not None:
            self._verify_mapping([item.text for item in self.mapping.items])

    def _verify_mapping(self, items: Sequence[str]) -> None:
        if not all(item.startswith("#") for item in items):
            raise self.error("needs a mapping that lists processors, such as #gpu.thread<x>")
        mapped = sum(not item.startswith("#gpu.mask") for item in items)
        if items and mapped != self.rank:
            raise self.error(f"has {count(self.rank, 'dimension')}, but its mapping is for {mapped}")

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        variables = parser.delimited("(", parser.argument_name)
        rank = len(variables)

        def bound(word: str) -> tuple[tuple[int, ...], list[OperandRef]]:
            parser.expect(word)
            at = parser.pos
            static, refs = parse_mixed(parser, "()")
            _check_rank(parser, len(static), rank, at)
            return static, refs

        if parser.token == "in":
            bounds = [((0,) * rank, []), bound("in"), ((1,) * rank, [])]
        else:
            bounds = [bound("="), bound("to"), bound("step")]
        dynamic = parser.resolve_all([ref for _, refs in bounds for ref in refs], INDEX, loc)
        shared, tensors = loops.parse_carried(parser, loc, "shared_outs")
        body = parser.region(loops.index_arguments(variables) + shared)
        block = body.last or body.insert(Block())
        if block.last is None or not block.last.is_terminator:
            block.insert(InParallelOp(loc, regions=(Region(Block()),)))
        attrs = parser.attr_dict()
        attrs.update((key, I64_ARRAY.wrap(static)) for key, (static, _) in zip(_STATIC_KEYS, bounds, strict=True))
        segments = (*(len(refs) for _, refs in bounds), len(tensors))
        return cls(loc, dynamic + tensors, types_of(tensors), attrs, (body,), (), segments)

    def print(self, printer: Printer) -> str:
        arguments = self.body.entry.args
        lowers, uppers, steps = (print_mixed(printer, items, "()") for items in self.bounds)
        is_normalized = set(self.static_lower_bound) <= {0} and set(self.static_step) <= {1}
        space = f"in {uppers}" if is_normalized else f"= {lowers} to {uppers} step {steps}"
        variables = printer.names(arguments[: self.rank])
        shared = loops.print_carried(printer, "shared_outs", arguments[self.rank :], self.shared_outputs)
        body = printer.region(self.body, arguments=False, elide_terminator=not self.results)
        return f" ({variables}) {space}{shared} {body}{printer.attr_dict(self, _STATIC_KEYS)}"


class InParallelOp(Op, name="scf.forall.in_parallel"):
    """Terminates the body of scf.forall. Its region writes this iteration's slices of the shared outputs."""

    body = Body("one")
    format = "$body attr-dict"
    effects = Effect.NONE
    is_terminator = has_graph_regions = True
    parents = ("scf.forall",)

    def verify_regions(self) -> None:
        assert self.parent is not None
        for inner in self.body.entry.ops:
            if not isinstance(inner, ParallelInsertSliceOp):
                hint = "on buffers, store in the body of scf.forall and leave this region empty"
                notes = [Note(f"it holds {inner.full_name}", inner.loc)]
                raise self.error("may hold only ops that write a slice of a shared tensor", hint=hint, notes=notes)
            if inner.dest.op is not None or inner.dest.block is not self.parent:
                raise inner.error("can write only to one of the shared_outs of its scf.forall")
