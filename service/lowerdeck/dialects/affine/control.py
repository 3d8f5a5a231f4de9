"""affine.for and affine.if."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from lowerdeck.dialects import loops
from lowerdeck.dialects.affine.arithmetic import cannot_trap, simplify
from lowerdeck.dialects.affine.inputs import Space, parse_inputs, print_applied, verify_input_count
from lowerdeck.dialects.affine.roles import AffineOp
from lowerdeck.ir.affine import AffineConstant, AffineExpr, AffineMap, AffineSymbol, IntegerSet
from lowerdeck.ir.attributes import IntegerAttr
from lowerdeck.ir.fields import Attr, Body, Operands, Results
from lowerdeck.ir.interfaces import LoopRange, RegionExit
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Folded, Operation, Value, types_of
from lowerdeck.ir.slips import WrongYield
from lowerdeck.ir.types import INDEX, spell_types
from lowerdeck.syntax.kinds import AFFINE_MAP, INTEGER_SET, Integer
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.parser import Argument, Parser
from lowerdeck.syntax.printer import Printer

_ONE_SYMBOL = AffineMap(0, 1, (AffineSymbol(0),))


class YieldOp(Op, RegionExit, name="affine.yield"):
    """Terminates a region and yields values to the parent affine op."""

    values = Operands()
    format = "attr-dict (? $values : type($values) ?)"
    parents = ("affine.for", "affine.if", "affine.parallel")

    def verify(self) -> None:
        parent = self.parent_op
        assert parent is not None
        if self.operand_types != parent.result_types:
            given, needed = spell_types(self.operand_types), spell_types(parent.result_types)
            message = f"yields ({given}), but the results of {parent.name} are ({needed})"
            raise self.error(message, slip=WrongYield(self, self.operands, parent.result_types))


class BoundExprs(NamedTuple):
    """The results of a map whose max is one loop's lower bound, or whose min is its upper bound."""

    map: AffineMap
    exprs: Sequence[AffineExpr]
    inputs: Sequence[Value]


def plain_bound(
    pick: Callable[[Sequence[int]], int], exprs: Sequence[AffineExpr], dims: int, inputs: Sequence[Value]
) -> int | Value | None:
    """The largest or smallest of the expressions, if that is a number or one of the inputs."""
    results = simplify(exprs, dims, inputs)
    numbers = [result for result in results if isinstance(result, int)]
    if len(numbers) == len(results):
        return pick(numbers)
    return results[0] if len(results) == 1 else None


def constant_trips(ranges: Sequence[LoopRange]) -> int | None:
    numbers = [[bound if isinstance(bound, int) else None for bound in each[1:]] for each in ranges]
    return loops.total_trip_count(loops.trip_count(*bounds) for bounds in numbers)


class ForOp(AffineOp, loops.Loop, name="affine.for"):
    """A loop with affine bounds, a constant step and optional loop-carried values."""

    lower_bound_operands = Operands(INDEX)
    upper_bound_operands = Operands(INDEX)
    inits = Operands()
    lower_bound_map = Attr(AFFINE_MAP, key="lowerBoundMap")
    upper_bound_map = Attr(AFFINE_MAP, key="upperBoundMap")
    step = Attr(Integer(INDEX, "a positive number", lambda step: step > 0))
    outputs = Results()
    body = Body("one", "affine.yield")
    is_allocation_scope = True

    def bindings(self) -> Sequence[tuple[AffineMap, Sequence[Value]]]:
        return (self.lower_bound_map, self.lower_bound_operands), (self.upper_bound_map, self.upper_bound_operands)

    def bound_exprs(self, dimension: int) -> Sequence[BoundExprs]:
        return [BoundExprs(map, map.results, inputs) for map, inputs in self.bindings()]

    def ranges(self) -> Sequence[LoopRange]:
        lower, upper = (
            plain_bound(pick, map.results, map.dims, inputs)
            for pick, (map, inputs) in zip((max, min), self.bindings(), strict=True)
        )
        return (LoopRange(self.body.entry.args[0], lower, upper, self.step),)

    def constant_trip_count(self) -> int | None:
        return constant_trips(self.ranges())

    def is_speculatable_itself(self) -> bool:
        bounds = self.lower_bound_map.results + self.upper_bound_map.results
        return cannot_trap(bounds)

    def fold(self, constants: Sequence[Attribute | None]) -> Folded:
        return self.inits if self.results and self.constant_trip_count() == 0 else None

    def verify(self) -> None:
        for map, inputs in self.bindings():
            verify_input_count(self, map, inputs)
            if not map.results:
                raise self.error("needs at least one result in the map of each bound")
        loops.verify_carried(self, self.inits)
        loops.verify_body_arguments(self, (INDEX, *self.result_types))

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        variable = parser.argument_name()
        parser.expect("=")
        lower, lower_inputs = _parse_bound(parser, "max", loc)
        parser.expect("to")
        upper, upper_inputs = _parse_bound(parser, "min", loc)
        step = 1
        if parser.accept("step"):
            if parser.at_operand():
                raise parser.error("the step of affine.for is a number", hint="scf.for takes a value as its step")
            step = parser.integer("a step")
            if step <= 0:
                raise parser.error(f"the step must be positive, not {step}", parser.pos - 1)
        carried, inits = loops.parse_carried(parser, loc, "iter_args")
        body = loops.parse_body(parser, loc, "affine.yield", [Argument(variable, INDEX), *carried])
        attrs = parser.attr_dict()
        attrs.update(lowerBoundMap=lower, upperBoundMap=upper, step=IntegerAttr(step, INDEX))
        segments = (len(lower_inputs), len(upper_inputs), len(inits))
        return cls(loc, lower_inputs + upper_inputs + inits, types_of(inits), attrs, (body,), (), segments)

    def print(self, printer: Printer) -> str:
        variable, *carried = self.body.entry.args
        lower = _print_bound(printer, "max", self.lower_bound_map, self.lower_bound_operands)
        upper = _print_bound(printer, "min", self.upper_bound_map, self.upper_bound_operands)
        head = f" {printer.name(variable)} = {lower} to {upper}{f' step {self.step}' * (self.step != 1)}"
        head += loops.print_carried(printer, "iter_args", carried, self.inits)
        body = printer.region(self.body, arguments=False, elide_terminator=True)
        return f"{head} {body}{printer.attr_dict(self, self.signature.attrs)}"


def _parse_bound(parser: Parser, keyword: str, loc: Location) -> tuple[AffineMap, list[Value]]:
    has_keyword = parser.accept(keyword)
    if parser.at_operand():
        return _ONE_SYMBOL, [parser.resolve(parser.operand(), INDEX)]
    at = parser.pos
    bound = parser.attribute(INDEX)
    if isinstance(bound, IntegerAttr):
        return AffineMap(0, 0, (AffineConstant(bound.value),)), []
    if not isinstance(bound, AffineMap):
        raise parser.error("a bound is a number, a value or an affine map", at)
    inputs = parse_inputs(parser, bound, loc)
    if len(bound.results) > 1 and not has_keyword:
        raise parser.error(f"a bound with several results needs '{keyword}' ahead of it", at)
    return bound, inputs


def _print_bound(printer: Printer, keyword: str, map: AffineMap, inputs: Sequence[Value]) -> str:
    if len(map.results) > 1:
        return f"{keyword} {print_applied(printer, map, inputs)}"
    if map is _ONE_SYMBOL:
        return printer.name(inputs[0])
    if not inputs and isinstance(only := map.results[0], AffineConstant):
        return str(only.value)
    return print_applied(printer, map, inputs)


class IfOp(AffineOp, loops.IfLike, name="affine.if"):
    """Runs its first region if a point lies in an affine set, and else its second."""

    inputs = Operands(INDEX)
    condition = Attr(INTEGER_SET)
    outputs = Results()
    then_region = Body("one", "affine.yield")
    else_region = Body("at most one", "affine.yield")

    def bindings(self) -> Sequence[tuple[Space, Sequence[Value]]]:
        return ((self.condition, self.operands),)

    def is_speculatable_itself(self) -> bool:
        exprs = [constraint.expr for constraint in self.condition.constraints]
        return cannot_trap(exprs)

    def verify(self) -> None:
        super().verify()
        verify_input_count(self, self.condition, self.operands)

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        condition = parser.attribute()
        if not isinstance(condition, IntegerSet):
            raise parser.error(f"expected an affine set, found {condition.text[:80]}", parser.pos - 1)
        inputs = parse_inputs(parser, condition, loc)
        types = parser.optional_arrow_types()
        regions = loops.parse_branches(parser, loc, "affine.yield")
        return cls(loc, inputs, types, {**parser.attr_dict(), "condition": condition}, regions)

    def print(self, printer: Printer) -> str:
        condition = print_applied(printer, self.condition, self.operands)
        return f" {condition}{self.print_branches(printer)}{printer.attr_dict(self, ('condition',))}"
