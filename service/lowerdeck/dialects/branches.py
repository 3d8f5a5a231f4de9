"""The three kinds of branch, which the cf and llvm dialects share."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import ClassVar, NamedTuple, Self

from lowerdeck.ir.attributes import wrap_integer
from lowerdeck.ir.constraints import ANY_INTEGER
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.diagnostics import count
from lowerdeck.ir.fields import Attr, Operand, Operands, OptionalAttr, Successor, Successors
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import NO_ATTRS, Attrs, Block, Effect, Operation, Value
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import I1, IntegerType, VectorType
from lowerdeck.syntax.kinds import I32_ARRAY, Instance
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer


class Edge(NamedTuple):
    block: Block
    values: Sequence[Value] = ()


class BranchLike(Op):
    effects = Effect.NONE
    is_terminator = True

    @property
    def edges(self) -> list[Edge]:
        return [Edge(*pair) for pair in zip(self.successors, self.successor_operands(), strict=True)]

    @property
    def first_passed(self) -> int:
        """The position of the first operand that goes to a successor. Those before it select the successor."""
        return len(self.operands) - sum(map(len, self.successor_operands()))

    def set_edges(self, edges: Sequence[Edge]) -> None:
        """Replaces the successors and their operands. The number of edges stays the same."""
        selectors = self.operands[:1] if self.segments else ()
        self.set_operands([*selectors, *(value for edge in edges for value in edge.values)])
        self.successors = tuple(edge.block for edge in edges)
        if selectors:
            first = len(edges[0].values)
            self.segments = (1, first, len(self.operands) - 1 - first)

    def _verify_weights(self, weights: Sequence[int] | None) -> None:
        if weights and len(weights) != len(self.successors):
            raise self.error(f"has {count(len(self.successors), 'successor')}, but {count(len(weights), 'weight')}")

    def _verify_some_weight(self, weights: Sequence[int] | None) -> None:
        if weights and not any(weights):
            raise self.error("needs a weight that is not zero", hint="remove the weights, or make them equal")


class Branch(BranchLike):
    values = Operands()
    destination = Successor()
    format = "$destination (? ( $values : type($values) ) ?) attr-dict"

    @classmethod
    def to(cls, loc: Location, block: Block, values: Sequence[Value] = (), attrs: Attrs = NO_ATTRS) -> Self:
        return cls(loc, values, (), attrs, (), (block,))

    def successor_operands(self) -> Sequence[Sequence[Value]]:
        return (self.operands,)


class CondBranch(BranchLike):
    condition = Operand(I1)
    true_values = Operands()
    false_values = Operands()
    branch_weights = OptionalAttr(I32_ARRAY)
    true_destination = Successor()
    false_destination = Successor()
    format = (
        "$condition (? weights ( $branch_weights ) ?) ,"
        " $true_destination (? ( $true_values : type($true_values) ) ?) ,"
        " $false_destination (? ( $false_values : type($false_values) ) ?) attr-dict"
    )

    @classmethod
    def on(cls, loc: Location, condition: Value, if_true: Edge, if_false: Edge, attrs: Attrs = NO_ATTRS) -> Self:
        operands = (condition, *if_true.values, *if_false.values)
        segments = (1, len(if_true.values), len(if_false.values))
        return cls(loc, operands, (), attrs, (), (if_true.block, if_false.block), segments)

    def successor_operands(self) -> Sequence[Sequence[Value]]:
        return self.true_values, self.false_values

    def verify(self) -> None:
        self._verify_weights(self.branch_weights)

    def verify_strictly(self, symbols: SymbolTables) -> None:
        self._verify_some_weight(self.branch_weights)


class Switch(BranchLike):
    """The first edge is the default."""

    flag = Operand(ANY_INTEGER)
    default_values = Operands()
    case_operands = Operands()
    case_values = OptionalAttr(Instance(DenseElementsAttr, "dense integers"))
    case_operand_segments = Attr(I32_ARRAY)
    default_destination = Successor()
    case_destinations = Successors()
    default_in_brackets: ClassVar[bool]

    @classmethod
    def on(
        cls, loc: Location, flag: Value, default: Edge, cases: Sequence[tuple[int, Edge]], attrs: Attrs = NO_ATTRS
    ) -> Self:
        type = flag.type_as(IntegerType)
        numbers = tuple(wrap_integer(number, type) for number, _ in cases)
        return cls.build(
            loc,
            {key: attr for key, attr in attrs.items() if key != "case_values"},
            flag=flag,
            default_values=list(default.values),
            case_operands=[value for _, edge in cases for value in edge.values],
            case_values=DenseElementsAttr(VectorType((len(cases),), type), numbers) if cases else None,
            case_operand_segments=[len(edge.values) for _, edge in cases],
            default_destination=default.block,
            case_destinations=[edge.block for _, edge in cases],
        )

    @property
    def cases(self) -> list[tuple[int, Edge]]:
        """The numbers are wrapped to the flag's type, as constants are."""
        values = self.case_values
        return [] if values is None else [(values.at(i).raw, edge) for i, edge in enumerate(self.edges[1:])]

    def successor_operands(self) -> Sequence[Sequence[Value]]:
        operands, bounds = self.case_operands, accumulate(self.case_operand_segments, initial=0)
        return [self.default_values, *(operands[start:stop] for start, stop in pairwise(bounds))]

    def set_edges(self, edges: Sequence[Edge]) -> None:
        super().set_edges(edges)
        self.set_attr("case_operand_segments", I32_ARRAY.wrap([len(edge.values) for edge in edges[1:]]))

    def verify(self) -> None:
        values, sizes, cases = self.case_values, self.case_operand_segments, len(self.case_destinations)
        if len(sizes) != cases or sum(sizes) != len(self.case_operands) or min(sizes, default=0) < 0:
            raise self.error("needs 'case_operand_segments' to share the case operands among the cases")
        if (0 if values is None else values.size) != cases:
            raise self.error(f"needs one value for each of its {count(cases, 'case')}")
        if values is not None and values.element is not self.flag.type:
            raise self.error(f"switches on {self.flag.type}, but its cases are {values.element}")

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        ref = parser.operand()
        type = parser.colon_type()
        if not isinstance(type, IntegerType):
            raise parser.error(f"a switch is on an integer, not {type}", loc.token)
        flag = parser.resolve(ref, type)
        parser.expect(",")

        def case() -> tuple[int, Edge]:
            at = parser.pos
            number = parser.integer("a case's number", bits=None)
            if not -(1 << type.width) <= 2 * number < 2 << type.width:
                raise parser.error(f"this case does not fit in {type}", at)
            parser.expect(":")
            return number, Edge(*parser.successor_and_operands(loc))

        if cls.default_in_brackets:
            for token in ("[", "default", ":"):
                parser.expect(token)
        default = Edge(*parser.successor_and_operands(loc))
        if cls.default_in_brackets:
            cases = parser.separated(case) if parser.accept(",") else []
            parser.expect("]")
        else:
            cases = parser.delimited("[", case)
        return cls.on(loc, flag, default, cases, parser.attr_dict())

    @property
    def has_custom_form(self) -> bool:
        # Upstream cannot read `%0#1` among a switch's block operands.
        return all(value.op is None or len(value.op.results) == 1 for value in self.operands[1:])

    def print(self, printer: Printer) -> str:
        default = printer.successor(*self.edges[0])
        rows = [f"{number}: {printer.successor(*edge)}" for number, edge in self.cases]
        head = "" if self.default_in_brackets else f"{default} "
        rows = [f"default: {default}"] * self.default_in_brackets + rows
        body = ",".join(f"\n{printer.indent}  {row}" for row in rows)
        attrs = printer.attr_dict(self, ("case_values", "case_operand_segments"))
        return f" {printer.typed([self.flag])}, {head}[{body}\n{printer.indent}]{attrs}"
