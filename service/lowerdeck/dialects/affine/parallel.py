"""affine.parallel."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeVar

from lowerdeck.dialects import loops
from lowerdeck.dialects.affine.arithmetic import cannot_trap
from lowerdeck.dialects.affine.control import BoundExprs, constant_trips, plain_bound
from lowerdeck.dialects.affine.inputs import InlineMapParser, can_print_inline, print_inline
from lowerdeck.dialects.affine.roles import AffineOp
from lowerdeck.dialects.atomics import ATOMIC_KINDS, FLOAT_KINDS, INTEGER_KINDS
from lowerdeck.ir.affine import AffineConstant, AffineMap
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.diagnostics import count
from lowerdeck.ir.fields import Attr, Body, Operands, Results
from lowerdeck.ir.interfaces import LoopRange
from lowerdeck.ir.interning import Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import I32, INDEX, FloatType, IntegerType, TensorType, spell_types
from lowerdeck.syntax.kinds import AFFINE_MAP, I64_ATTR, ArrayOf, Instance
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer

T = TypeVar("T")

_GROUPS = Instance(DenseElementsAttr, "dense i32 elements", lambda attr: attr.element is I32)
_WRONG_SIGNEDNESS = {"maxs": "unsigned", "mins": "unsigned", "maxu": "signed", "minu": "signed"}
_NOT_UPSTREAM = ("xori", "maxnumf", "minnumf")


class Bounds(NamedTuple):
    """The lower or the upper bounds of every dimension. `groups` divides the map's results among the dimensions."""

    map: AffineMap
    inputs: Sequence[Value]
    groups: DenseElementsAttr

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.groups.values * self.groups.size if self.groups.is_splat else self.groups.values

    def grouped(self, per_result: Sequence[T]) -> list[Sequence[T]]:
        return [per_result[start:stop] for start, stop in pairwise(accumulate(self.sizes, initial=0))]


class ParallelOp(AffineOp, loops.Loop, name="affine.parallel"):
    """A loop nest with affine bounds and independent iterations, with optional reductions."""

    map_operands = Operands(INDEX)
    reductions = Attr(ArrayOf(ATOMIC_KINDS))
    lower_bounds_map = Attr(AFFINE_MAP, key="lowerBoundsMap")
    lower_bounds_groups = Attr(_GROUPS, key="lowerBoundsGroups")
    upper_bounds_map = Attr(AFFINE_MAP, key="upperBoundsMap")
    upper_bounds_groups = Attr(_GROUPS, key="upperBoundsGroups")
    steps = Attr(ArrayOf(I64_ATTR))
    outputs = Results()
    body = Body("one", "affine.yield")
    is_allocation_scope = is_parallel = True

    @property
    def lower(self) -> Bounds:
        return Bounds(self.lower_bounds_map, self.operands[: self.lower_bounds_map.inputs], self.lower_bounds_groups)

    @property
    def upper(self) -> Bounds:
        return Bounds(self.upper_bounds_map, self.operands[self.lower_bounds_map.inputs :], self.upper_bounds_groups)

    def bindings(self) -> Sequence[tuple[AffineMap, Sequence[Value]]]:
        return [(bounds.map, bounds.inputs) for bounds in (self.lower, self.upper)]

    def bound_exprs(self, dimension: int) -> Sequence[BoundExprs]:
        sides = (self.lower, self.upper)
        return [BoundExprs(side.map, side.grouped(side.map.results)[dimension], side.inputs) for side in sides]

    def ranges(self) -> Sequence[LoopRange]:
        lowers, uppers = (
            [plain_bound(pick, exprs, side.map.dims, side.inputs) for exprs in side.grouped(side.map.results)]
            for pick, side in ((max, self.lower), (min, self.upper))
        )
        return list(map(LoopRange, self.body.entry.args, lowers, uppers, self.steps))

    def constant_trip_count(self) -> int | None:
        return constant_trips(self.ranges())

    def is_speculatable_itself(self) -> bool:
        bounds = self.lower_bounds_map.results + self.upper_bounds_map.results
        return cannot_trap(bounds)

    def verify(self) -> None:
        rank, steps = len(self.body.entry.args), self.steps
        lower, upper = self.lower, self.upper
        if not rank == lower.groups.size == upper.groups.size == len(steps):
            raise self.error(
                f"has {count(rank, 'variable')}, but {count(lower.groups.size, 'lower bound')},"
                f" {count(upper.groups.size, 'upper bound')} and {count(len(steps), 'step')}"
            )
        loops.verify_body_arguments(self, [INDEX] * rank)
        if min(steps, default=1) <= 0:
            raise self.error(f"needs positive steps, not {min(steps)}")
        for noun, bounds in (("lower", lower), ("upper", upper)):
            if min(bounds.sizes, default=1) <= 0:
                raise self.error(f"needs at least one expression in each {noun} bound")
            if sum(bounds.sizes) != len(bounds.map.results):
                raise self.error(f"needs '{noun}BoundsGroups' to share the map's results among the dimensions")
        if (needed := lower.map.inputs + upper.map.inputs) != len(self.operands):
            raise self.error(f"needs {count(needed, 'value')} for its two maps, but has {len(self.operands)}")
        if len(self.reductions) != len(self.results):
            message = f"has {count(len(self.results), 'result')}, but {count(len(self.reductions), 'reduction')}"
            raise self.error(message, hint='name one for each result, as in reduce ("addf")')
        for kind, type in zip(self.reductions, self.result_types, strict=True):
            if not _can_reduce(kind, type):
                raise self.error(f'cannot reduce {type} with "{kind}"')

    def verify_strictly(self, symbols: SymbolTables) -> None:
        for kind, type in zip(self.reductions, self.result_types, strict=True):
            is_signless = isinstance(type, IntegerType) and type is IntegerType(type.width)
            if kind in _NOT_UPSTREAM or (kind in _WRONG_SIGNEDNESS and is_signless):
                hint = "reduce with scf.parallel and scf.reduce, or with affine.for and iter_args"
                raise self.error(f'cannot reduce {type} with "{kind}"', hint=hint)

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        variables = parser.delimited("(", parser.argument_name)
        parser.expect("=")
        lower = _parse_bounds(parser, "max", loc)
        parser.expect("to")
        upper = _parse_bounds(parser, "min", loc)
        steps = _parse_steps(parser) if parser.accept("step") else [1] * len(variables)
        kinds = parser.delimited("(", lambda: parser.one_of(ATOMIC_KINDS.numbers)) if parser.accept("reduce") else []
        types = parser.optional_arrow_types()
        body = loops.parse_body(parser, loc, "affine.yield", loops.index_arguments(variables))
        return cls.build(
            loc,
            parser.attr_dict(),
            map_operands=[*lower.inputs, *upper.inputs],
            reductions=kinds,
            lower_bounds_map=lower.map,
            lower_bounds_groups=lower.groups,
            upper_bounds_map=upper.map,
            upper_bounds_groups=upper.groups,
            steps=steps,
            outputs=types,
            body=body,
        )

    @property
    def has_custom_form(self) -> bool:
        return all(can_print_inline(map, inputs) for map, inputs in self.bindings())

    def print(self, printer: Printer) -> str:
        lower, upper = _print_bounds(printer, "max", self.lower), _print_bounds(printer, "min", self.upper)
        head = f" ({printer.names(self.body.entry.args)}) = ({lower}) to ({upper})"
        if set(self.steps) - {1}:
            head += f" step ({', '.join(map(str, self.steps))})"
        if self.results:
            kinds = ", ".join(f'"{kind}"' for kind in self.reductions)
            head += f" reduce ({kinds}) -> ({spell_types(self.result_types)})"
        body = printer.region(self.body, arguments=False, elide_terminator=True)
        return f"{head} {body}{printer.attr_dict(self, self.signature.attrs)}"


def _can_reduce(kind: str, type: Type) -> bool:
    if kind in INTEGER_KINDS:
        return isinstance(type, IntegerType) and type.signedness != _WRONG_SIGNEDNESS.get(kind)
    return kind not in FLOAT_KINDS or isinstance(type, FloatType)


def _parse_bounds(parser: Parser, keyword: str, loc: Location) -> Bounds:
    """`(0, max(%i, 4))`"""
    inline = InlineMapParser(parser)

    def group() -> int:
        inline.forget_roles()
        if parser.accept(keyword):
            return len(parser.delimited("(", inline.expression))
        inline.expression()
        return 1

    sizes = tuple(parser.delimited("(", group))
    groups = DenseElementsAttr(TensorType((len(sizes),), I32), sizes)
    return Bounds(inline.map, parser.resolve_all(inline.refs, INDEX, loc), groups)


def _parse_steps(parser: Parser) -> list[int]:
    at = parser.pos
    inline = InlineMapParser(parser)
    parser.delimited("(", inline.expression)
    steps = [expr.value for expr in inline.map.results if isinstance(expr, AffineConstant)]
    if len(steps) != len(inline.map.results):
        raise parser.error("the steps of affine.parallel are numbers", at, hint="scf.parallel takes values as steps")
    return steps


def _print_bounds(printer: Printer, keyword: str, bounds: Bounds) -> str:
    groups = bounds.grouped(print_inline(printer, bounds.map, bounds.inputs))
    return ", ".join(group[0] if len(group) == 1 else f"{keyword}({', '.join(group)})" for group in groups)
