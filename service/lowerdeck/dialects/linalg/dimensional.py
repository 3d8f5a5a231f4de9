"""The ops whose loops follow from their operands' dimensions: map, reduce, transpose and broadcast."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from lowerdeck.dialects.linalg.generic import YieldOp
from lowerdeck.dialects.linalg.shapes import shape_rules
from lowerdeck.dialects.linalg.structured import (
    MEMOIZED_MAPS,
    Structured,
    elements_of,
    implied_results,
    parse_operands,
    print_operands,
    rank_of,
)
from lowerdeck.ir.affine import AffineMap
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.constraints import RANKED_MEMREF, RANKED_TENSOR
from lowerdeck.ir.fields import Attr, Operands
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Block, Operation, Region, Value
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.syntax.kinds import I64_ARRAY
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer
from lowerdeck.syntax.registry import OPS


class _Dimensional(Structured):
    """Written `ins(...) outs(...) key = [...]`. No operand is a scalar, and the results are implied."""

    buffers = Operands()
    key: ClassVar[str] = ""

    def verify_definition(self) -> None:
        for value in self.operands:
            if not (RANKED_MEMREF.accepts(value.type) or RANKED_TENSOR.accepts(value.type)):
                raise self.error(f"needs memrefs or tensors, not {value.type}")

    def verify_strictly(self, symbols: SymbolTables) -> None:
        for first, other in shape_rules(self).equal:
            if first.size != other.size:
                hint = "cast one operand, so that both sizes are static or both are dynamic"
                raise self.error(f"needs {first} and {other} to be written alike", hint=hint)

    def others(self, dimensions: Sequence[int], rank: int) -> list[int]:
        """The dimensions below `rank` that are not listed."""
        listed = set(dimensions)
        if len(listed) != len(dimensions) or not all(0 <= dimension < rank for dimension in listed):
            raise self.error(f"needs '{self.key}' to list different dimensions below {rank}, not {list(dimensions)}")
        return [dimension for dimension in range(rank) if dimension not in listed]

    @classmethod
    def parse_head(cls, parser: Parser, loc: Location) -> tuple[list[Value], list[Type], dict[str, Attribute]]:
        attrs = parser.attr_dict()
        ins, outs = parse_operands(parser, loc)
        if len(outs) != (len(ins) if cls is ReduceOp else 1) or not outs:
            due = "one operand in 'outs'" + " for each in 'ins'" * (cls is ReduceOp)
            raise parser.error(f"'{cls.name}' takes {due}, but has {len(outs)}", loc.token)
        if cls.key:
            parser.expect(cls.key)
            parser.expect("=")
            attrs[cls.key] = I64_ARRAY.parse(parser)
        return ins + outs, implied_results(outs), attrs | parser.attr_dict()

    def print(self, printer: Printer) -> str:
        listed = f" {self.key} = {list(getattr(self, self.key))}" if self.key else ""
        return f"{print_operands(printer, self)}{listed}{printer.attr_dict(self, (self.key, MEMOIZED_MAPS))}"


class _WithBody(_Dimensional):
    """The body follows the operands, or is one op that is named ahead of them, as in `{ arith.addf }`."""

    @staticmethod
    @abstractmethod
    def short_form_operands(elements: Sequence[Value]) -> Sequence[Value]: ...

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        if not parser.accept("{"):
            operands, types, attrs = cls.parse_head(parser, loc)
            return cls(loc, operands, types, attrs, (parser.region(parser.delimited("(", parser.argument)),))
        at = parser.pos
        name = parser.string() if parser.token.startswith('"') else parser.keyword("an op such as arith.addf")
        if name not in OPS:
            raise parser.unknown("op", name, OPS, at)
        payload_attrs = parser.attr_dict()
        parser.expect("}")
        operands, types, attrs = cls.parse_head(parser, loc)
        builder = Builder(loc, Block(elements_of(operands)))
        elements = builder.block.args
        result = builder.value(OPS[name], cls.short_form_operands(elements), elements[-1].type, payload_attrs)
        builder.insert(YieldOp(loc, (result,)))
        return cls(loc, operands, types, attrs, (Region(builder.block),))

    def print(self, printer: Printer) -> str:
        arguments = printer.arguments(self.body.entry.args)
        return f"{super().print(printer)} ({arguments}) {printer.region(self.body, arguments=False)}"

    def argument_names(self) -> tuple[str, ...]:
        return ("in",) * len(self.ins) + ("init",) * len(self.outs)


class MapOp(_WithBody, name="linalg.map"):
    """Runs a body on the elements at each position of operands that have one shape."""

    printed_as = ("mapped",)

    def maps(self) -> Sequence[AffineMap]:
        return [AffineMap.identity(rank_of(self.operands[-1]))] * len(self.operands)

    @staticmethod
    def short_form_operands(elements: Sequence[Value]) -> Sequence[Value]:
        return elements[:-1]

    def verify_definition(self) -> None:
        super().verify_definition()
        if len(self.body.entry.args) == len(self.ins):
            hint = f"add a last argument, as in %init: {elements_of(self.outs)[0]}"
            raise self.error("needs a body that takes the output's element too", hint=hint)


class ReduceOp(_WithBody, name="linalg.reduce"):
    """Combines the elements along some dimensions of each input into its output."""

    dimensions = Attr(I64_ARRAY)
    key = "dimensions"
    printed_as = ("reduced",)

    @property
    def input_count(self) -> int:
        return len(self.operands) // 2

    def maps(self) -> Sequence[AffineMap]:
        rank = rank_of(self.operands[0])
        kept = AffineMap.projection(rank, self.others(self.dimensions, rank))
        return [AffineMap.identity(rank)] * self.input_count + [kept] * self.input_count

    @staticmethod
    def short_form_operands(elements: Sequence[Value]) -> Sequence[Value]:
        return [elements[-1], *elements[:-1]]

    def verify_definition(self) -> None:
        super().verify_definition()
        if len(self.operands) % 2:
            raise self.error("needs an output for each input")
        if list(self.dimensions) != sorted(self.dimensions):
            raise self.error(f"needs its dimensions in increasing order, not {list(self.dimensions)}")


class _Rearranging(_Dimensional):
    """Copies one input to the output."""

    def verify_definition(self) -> None:
        super().verify_definition()
        if len(self.operands) != 2:
            raise self.error(f"takes one operand in 'ins', but has {len(self.ins)}")
        source, target = elements_of(self.operands)
        if source is not target:
            raise self.error(f"needs one element type, not {source} and {target}")

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        operands, types, attrs = cls.parse_head(parser, loc)
        body = Block(elements_of(operands))
        body.insert(YieldOp(loc, body.args[:1]))
        return cls(loc, operands, types, attrs, (Region(body),))


class TransposeOp(_Rearranging, name="linalg.transpose"):
    """Copies with the dimensions reordered: the output's dimension i is the input's permutation[i]."""

    permutation = Attr(I64_ARRAY)
    key = "permutation"
    printed_as = ("transposed",)

    def maps(self) -> Sequence[AffineMap]:
        permutation, rank = self.permutation, rank_of(self.operands[0])
        if self.others(permutation, rank):
            raise self.error(f"needs a permutation of all {rank} dimensions, not {list(permutation)}")
        return [AffineMap.projection(rank, sorted(range(rank), key=permutation.__getitem__)), AffineMap.identity(rank)]


class BroadcastOp(_Rearranging, name="linalg.broadcast"):
    """Copies the input along the listed dimensions, which only the output has."""

    dimensions = Attr(I64_ARRAY)
    key = "dimensions"
    printed_as = ("broadcasted",)

    def maps(self) -> Sequence[AffineMap]:
        rank = rank_of(self.operands[1])
        return [AffineMap.projection(rank, self.others(self.dimensions, rank)), AffineMap.identity(rank)]
