"""scf's sequential loops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Self

from lowerdeck.dialects import loops
from lowerdeck.dialects.semantics.integers import portable_int, unsigned
from lowerdeck.ir.attributes import UNIT
from lowerdeck.ir.constraints import INTEGER_OR_INDEX, same_as
from lowerdeck.ir.fields import Attr, Body, Operand, Operands, Results
from lowerdeck.ir.interfaces import Carried, Channel, LoopRange, RegionExit
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import NO_ATTRS, Attrs, Block, Effect, Folded, Operation, Region, Use, Value, types_of
from lowerdeck.ir.types import I1, INDEX, FunctionType, bit_width, spell_types
from lowerdeck.syntax.kinds import FLAG
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.parser import Argument, Parser
from lowerdeck.syntax.printer import Printer


class YieldOp(Op, RegionExit, name="scf.yield"):
    """Terminates a region and yields values to the parent op."""

    values = Operands()
    format = "attr-dict (? $values : type($values) ?)"
    parents = ("scf.execute_region", "scf.for", "scf.if", "scf.index_switch", "scf.while")


class ForOp(loops.Loop, name="scf.for"):
    """Counts from a lower bound to an exclusive upper bound, with optional loop-carried values."""

    lower_bound = Operand(INTEGER_OR_INDEX)
    upper_bound = Operand(same_as("lower_bound"))
    step = Operand(same_as("lower_bound"))
    init_args = Operands()
    unsigned_cmp = Attr(FLAG, default=False, key="unsignedCmp")
    outputs = Results()
    body = Body("one", "scf.yield")
    is_allocation_scope = True

    @classmethod
    def over(
        cls,
        loc: Location,
        lower: Value,
        upper: Value,
        step: Value,
        inits: Sequence[Value] = (),
        attrs: Attrs = NO_ATTRS,
    ) -> Self:
        """Builds a loop whose body has arguments but no ops. The caller must end it with a yield."""
        body = Region(Block(types_of((lower, *inits))))
        return cls(loc, (lower, upper, step, *inits), types_of(inits), attrs, (body,))

    @property
    def induction_variable(self) -> Value:
        return self.body.entry.args[0]

    @property
    def iter_args(self) -> Sequence[Value]:
        return self.body.entry.args[1:]

    def ranges(self) -> Sequence[LoopRange]:
        return (LoopRange(self.induction_variable, self.lower_bound, self.upper_bound, self.step),)

    def constant_bounds(self) -> list[int | None]:
        """The lower bound, the upper bound and the step, as the loop's comparison reads them."""
        numbers, width = [portable_int(value) for value in self.operands[:3]], bit_width(self.step.type)
        return [number and unsigned(number, width) for number in numbers] if self.unsigned_cmp else numbers

    def constant_trip_count(self) -> int | None:
        return 0 if self.lower_bound is self.upper_bound else loops.trip_count(*self.constant_bounds())

    def is_speculatable_itself(self) -> bool:
        step = self.constant_bounds()[2]
        return step is not None and step > 0

    def fold(self, constants: Sequence[Attribute | None]) -> Folded:
        return self.init_args if self.results and self.constant_trip_count() == 0 else None

    def verify(self) -> None:
        loops.verify_carried(self, self.init_args)

    def verify_regions(self) -> None:
        loops.verify_body_arguments(self, (self.lower_bound.type, *self.result_types))
        end = self.body.entry.terminator
        loops.verify_yielded(self, end, end.operands, self.result_types)

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        is_unsigned = parser.accept("unsigned")
        variable = parser.argument_name()
        refs = []
        for word in ("=", "to", "step"):
            parser.expect(word)
            if parser.at_integer():
                hint = "define it first, as in %c0 = arith.constant 0 : index, or use affine.for"
                raise parser.error("the bounds and the step of scf.for are values, not numbers", hint=hint)
            refs.append(parser.operand())
        carried, inits = loops.parse_carried(parser, loc, "iter_args")
        type = parser.type() if parser.accept(":") else INDEX
        bounds = parser.resolve_all(refs, type, loc)
        body = loops.parse_body(parser, loc, "scf.yield", [Argument(variable, type), *carried])
        attrs = parser.attr_dict()
        if is_unsigned:
            attrs["unsignedCmp"] = UNIT
        return cls(loc, bounds + inits, types_of(inits), attrs, (body,))

    def print(self, printer: Printer) -> str:
        variable, lower, upper, step = map(printer.name, (self.induction_variable, *self.operands[:3]))
        head = f"{' unsigned' * self.unsigned_cmp} {variable} = {lower} to {upper} step {step}"
        carried = loops.print_carried(printer, "iter_args", self.iter_args, self.init_args)
        type = "" if self.step.type is INDEX else f" : {self.step.type}"
        body = printer.region(self.body, arguments=False, elide_terminator=True)
        return f"{head}{carried}{type} {body}{printer.attr_dict(self, ('unsignedCmp',))}"


class ConditionOp(Op, RegionExit, name="scf.condition"):
    """Decides whether an scf.while continues, and forwards values to its second region or its results."""

    condition = Operand(I1)
    args = Operands()
    format = "( $condition ) attr-dict (? $args : type($args) ?)"
    parents = ("scf.while",)


class WhileOp(loops.Loop, name="scf.while"):
    """Runs its two regions in turn until the first one's condition fails."""

    inits = Operands()
    outputs = Results()
    before = Body("one", "scf.condition")
    after = Body("one", "scf.yield")
    effects = Effect.UNKNOWN  # it may not terminate, which is observable even if it touches no memory

    @property
    def condition_op(self) -> ConditionOp:
        end = self.before.entry.terminator
        assert isinstance(end, ConditionOp)
        return end

    def ranges(self) -> Sequence[LoopRange]:
        return ()

    def carried(self) -> Sequence[Carried]:
        return ()

    def channels(self) -> Iterator[Channel]:
        before, after = self.before.entry, self.after.entry
        for position, arg in enumerate(before.args):
            yield Channel([arg], [Use(self, position), Use(after.terminator, position)])
        for position, result in enumerate(self.results):
            yield Channel([after.args[position], result], [Use(before.terminator, 1 + position)])

    def verify_regions(self) -> None:
        loops.verify_body_arguments(self, self.operand_types)
        condition, end = self.condition_op, self.after.entry.terminator
        loops.verify_yielded(self, condition, condition.args, self.result_types)
        if self.after.entry.arg_types != self.result_types:
            passed, taken = spell_types(self.result_types), spell_types(self.after.entry.arg_types)
            raise self.error(f"passes ({passed}) to its second region, which takes ({taken})")
        loops.verify_yielded(self, end, end.operands, self.operand_types)

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        names, refs = parser.assignments() if parser.token == "(" else ([], [])
        parser.expect(":", "and the loop's function type")
        type = parser.type()
        if not isinstance(type, FunctionType):
            raise parser.error(f"expected a function type such as (i32) -> f32, found {type}", parser.pos - 1)
        inits = parser.resolve_all(refs, type.inputs, loc)
        before = parser.region(list(map(Argument, names, type.inputs)))
        parser.expect("do")
        after = parser.region()
        return cls(loc, inits, type.results, parser.keyword_attr_dict(), (before, after))

    def print(self, printer: Printer) -> str:
        inits = f" {printer.assignments(self.before.entry.args, self.inits)}" if self.inits else ""
        type = FunctionType(self.operand_types, self.result_types)
        regions = f"{printer.region(self.before, arguments=False)} do {printer.region(self.after)}"
        return f"{inits} : {type} {regions}{printer.attr_dict(self, keyword=True)}"
