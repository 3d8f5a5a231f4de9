"""The values bound to a map's dimensions and symbols, in their two spellings: `(%i)[%n]` and `%i + symbol(%n)`."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.ir.affine import AffineDim, AffineExpr, AffineMap, AffineSymbol, IntegerSet, spell_with
from lowerdeck.ir.diagnostics import count
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import INDEX
from lowerdeck.syntax.affine_parser import AffineExprParser
from lowerdeck.syntax.parser import OperandRef, Parser
from lowerdeck.syntax.printer import Printer

Space = AffineMap | IntegerSet


def parse_inputs(parser: Parser, space: Space, loc: Location) -> list[Value]:
    """`(%i, %j)[%n]`"""
    at = parser.pos
    dims = parser.delimited("(", parser.operand)
    symbols = parser.delimited("[", parser.operand) if parser.token == "[" else []
    if (len(dims), len(symbols)) != (space.dims, space.symbols):
        message = f"expected values for {_describe(space)}, found {len(dims)} and {len(symbols)}"
        raise parser.error(message, at, hint="dimensions go in ( ), and symbols after them in [ ]")
    return parser.resolve_all(dims + symbols, INDEX, loc)


def print_applied(printer: Printer, space: Space, inputs: Sequence[Value]) -> str:
    """`#map(%i, %j)[%n]`"""
    symbols = f"[{printer.names(inputs[space.dims :])}]" if space.symbols else ""
    return f"{printer.attribute(space)}({printer.names(inputs[: space.dims])}){symbols}"


def verify_input_count(op: Operation, space: Space, inputs: Sequence[Value]) -> None:
    if len(inputs) != space.inputs:
        raise op.error(f"needs values for {_describe(space)}, but has {len(inputs)}")


def _describe(space: Space) -> str:
    return f"{count(space.dims, 'dimension')} and {count(space.symbols, 'symbol')}"


class InlineMapParser:
    """Reads expressions over values, and gathers them into one map with its inputs."""

    def __init__(self, parser: Parser) -> None:
        self.parser = parser
        self._expressions = AffineExprParser(parser, self._identifier)
        self._results: list[AffineExpr] = []
        self._dims: list[OperandRef] = []
        self._symbols: list[OperandRef] = []
        self._inputs: dict[tuple[str, bool], AffineExpr] = {}
        self._is_symbol: dict[str, bool] = {}

    def expression(self) -> None:
        self._results.append(self._expressions.expression())

    def forget_roles(self) -> None:
        """Resets the roles. Until then, a value is a dimension or a symbol according to its first use."""
        self._is_symbol.clear()

    @property
    def map(self) -> AffineMap:
        return AffineMap(len(self._dims), len(self._symbols), tuple(self._results))

    @property
    def refs(self) -> list[OperandRef]:
        return self._dims + self._symbols

    def _identifier(self) -> AffineExpr:
        parser = self.parser
        is_marked = parser.accept("symbol")
        if is_marked:
            parser.expect("(")
        ref = parser.operand()
        if is_marked:
            parser.expect(")")
        name = parser.tokens[ref]
        is_symbol = self._is_symbol.setdefault(name, is_marked)
        if (name, is_symbol) not in self._inputs:
            refs = self._symbols if is_symbol else self._dims
            self._inputs[name, is_symbol] = AffineSymbol(len(refs)) if is_symbol else AffineDim(len(refs))
            refs.append(ref)
        return self._inputs[name, is_symbol]


def print_inline(printer: Printer, map: AffineMap, inputs: Sequence[Value]) -> list[str]:
    def name(input: AffineExpr) -> str:
        if isinstance(input, AffineDim):
            return printer.name(inputs[input.position])
        assert isinstance(input, AffineSymbol)
        return f"symbol({printer.name(inputs[map.dims + input.position])})"

    return [spell_with(expr, name) for expr in map.results]


def can_print_inline(map: AffineMap, inputs: Sequence[Value]) -> bool:
    """The inline spelling has no way to say that one value is both a dimension and a symbol."""
    return set(inputs[: map.dims]).isdisjoint(inputs[map.dims :])
