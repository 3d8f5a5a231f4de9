"""Attribute kinds and pieces of format that several StableHLO ops use."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from lowerdeck.ir.attributes import DenseArrayAttr, OpaqueAttr
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import I64, FunctionType, spell_types
from lowerdeck.syntax.formats import Element, OpState
from lowerdeck.syntax.kinds import Instance, IntegerArray, Kind
from lowerdeck.syntax.registry import ATTRIBUTE_PARSERS

if TYPE_CHECKING:
    from lowerdeck.syntax.attribute_parser import AttributeParser
    from lowerdeck.syntax.parser import Parser
    from lowerdeck.syntax.printer import Printer

FUNCTIONAL = "attr-dict : functional-type(operands,results)"
_MAX_DENSE_LIST = 1024  # a splat may stand for any number of elements


class _Integers(IntegerArray):
    """Also takes `dense<[1, 2]> : tensor<2xi64>`, which exports from before 2024 have."""

    def accepts(self, attr: Attribute) -> bool:
        if isinstance(attr, DenseElementsAttr):
            return attr.element is I64 and len(attr.shape) <= 1 and attr.size <= _MAX_DENSE_LIST
        return super().accepts(attr)

    def unwrap(self, attr: DenseArrayAttr | DenseElementsAttr) -> tuple[int, ...]:
        return tuple(attr.array.ravel().tolist()) if isinstance(attr, DenseElementsAttr) else attr.values

    def print(self, printer: Printer, attr: DenseArrayAttr | DenseElementsAttr) -> str:
        return str(list(self.unwrap(attr)))


INTEGER_LIST = _Integers(I64)


def kept_as_written(mnemonic: str) -> Instance[OpaqueAttr]:
    """Registers an attribute whose contents do not affect results."""
    ATTRIBUTE_PARSERS[mnemonic] = lambda parser: OpaqueAttr(f"#{mnemonic}{parser.bracketed_text()}")
    return Instance(OpaqueAttr, f"a #{mnemonic}", lambda attr: attr.written.startswith(f"#{mnemonic}<"))


def function_type(parser: Parser) -> FunctionType:
    """`: (operand types) -> result types`"""
    parser.expect(":", "and the op's function type")
    return parser.function_type()


class StructAttr(Attribute):
    """`#stablehlo.gather<offset_dims = [1], index_vector_dim = 1>`"""

    mnemonic: str
    entries: tuple[tuple[str, int | tuple[int, ...]], ...]
    shows_empty: bool = False

    def spell(self) -> str:
        entries = [(key, value) for key, value in self.entries if value != () or self.shows_empty]
        shown = (f"{key} = {list(value) if isinstance(value, tuple) else value}" for key, value in entries)
        return f"#{self.mnemonic}<{', '.join(shown)}>"


class Struct(Kind[Any]):
    """Registers a `StructAttr` that reads as a NamedTuple, whose fields all default to `0` or `()`."""

    def __init__(self, mnemonic: str, record: Callable[..., Any], *, shows_empty: bool = False) -> None:
        self.mnemonic, self.record, self.description = mnemonic, record, f"a #{mnemonic}"
        self.shows_empty = shows_empty
        ATTRIBUTE_PARSERS[mnemonic] = self._parse_entries

    def accepts(self, attr: Attribute) -> bool:
        return isinstance(attr, StructAttr) and attr.mnemonic == self.mnemonic

    def unwrap(self, attr: StructAttr) -> Any:
        return self.record(**dict(attr.entries))

    def wrap(self, value: Any) -> StructAttr:
        return StructAttr(self.mnemonic, tuple(value._asdict().items()), self.shows_empty)

    def _parse_entries(self, parser: AttributeParser) -> StructAttr:
        defaults: Mapping[str, object] = self.record()._asdict()
        given: dict[str, object] = {}
        parser.expect("<")
        while parser.token != ">":
            key = parser.one_of(defaults)
            if key in given:
                raise parser.error(f"'{key}' is given twice", parser.pos - 1)
            parser.expect("=")
            given[key] = tuple(parser.delimited("[", parser.integer)) if defaults[key] == () else parser.integer()
            if not parser.accept(","):
                break
        parser.expect(">")
        return self.wrap(self.record(**given))


class ShortTypes(Element):
    """A function type, or the few types from which `expand` works out those of the operands and results.

    `expand` takes the types as written and the number of operands, and gives None if it cannot.
    """

    def __init__(
        self,
        expand: Callable[[Sequence[Type], int], FunctionType | None],
        shorten: Callable[[Operation], Sequence[Type]] = lambda op: op.result_types,
    ) -> None:
        self.expand, self.shorten = expand, shorten

    def parse(self, parser: Parser, state: OpState) -> None:
        at, written = parser.pos, parser.types()
        operands = sum(map(len, state.operands.values()))
        type = written[0] if isinstance(written[0], FunctionType) else self.expand(written, operands)
        if type is None or (type is written[0] and len(written) > 1):
            raise parser.error("expected a function type, as in (tensor<2xf32>) -> tensor<2xf32>", at)
        state.types["operands"], state.types["results"] = type.inputs, type.results

    def print(self, printer: Printer, op: Operation) -> str:
        short, type = self.shorten(op), FunctionType(op.operand_types, op.result_types)
        return spell_types(short) if self.expand(short, len(op.operands)) is type else type.text


SAME_TYPE = ShortTypes(lambda types, n: FunctionType((types[0],) * n, (types[0],)) if len(types) == 1 else None)
