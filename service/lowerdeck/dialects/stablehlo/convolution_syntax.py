"""A convolution's dimension numbers and window, as they are written."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from lowerdeck.dialects.stablehlo.syntax import INTEGER_LIST
from lowerdeck.ir.attributes import DenseArrayAttr
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import I1, I64, TensorType
from lowerdeck.syntax.formats import Element, OpState
from lowerdeck.syntax.kinds import Instance, IntegerArray, Kind
from lowerdeck.syntax.registry import ATTRIBUTE_PARSERS

if TYPE_CHECKING:
    from lowerdeck.syntax.attribute_parser import AttributeParser
    from lowerdeck.syntax.parser import Parser
    from lowerdeck.syntax.printer import Printer


class Layout(NamedTuple):
    """Where a tensor has each dimension. For a kernel, `batch` is the output feature and `feature` the input one."""

    batch: int
    feature: int
    spatial: tuple[int, ...]

    @property
    def dimensions(self) -> list[int]:
        return [self.batch, self.feature, *self.spatial]

    def arrange(self, batch: Any, feature: Any, spatial: Sequence[Any]) -> list[Any]:
        """One item for each dimension, in the tensor's order."""
        items = dict(zip(self.dimensions, [batch, feature, *spatial], strict=True))
        return [items[dimension] for dimension in range(len(items))]


_LETTERS = ("bf", "oi", "bf")
_RAW_KEYS = (
    ("input_batch_dimension", "input_feature_dimension", "input_spatial_dimensions"),
    ("kernel_output_feature_dimension", "kernel_input_feature_dimension", "kernel_spatial_dimensions"),
    ("output_batch_dimension", "output_feature_dimension", "output_spatial_dimensions"),
)


class ConvDimensions(Attribute):
    """`#stablehlo.conv<[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]>`."""

    input: Layout
    kernel: Layout
    output: Layout

    @property
    def layouts(self) -> tuple[Layout, Layout, Layout]:
        return self.input, self.kernel, self.output

    @property
    def body(self) -> str:
        if any(sorted(each.dimensions) != list(range(len(each.dimensions))) for each in self.layouts):
            values = [value for each in self.layouts for value in (each.batch, each.feature, list(each.spatial))]
            return "raw " + ", ".join(map("{} = {}".format, sum(_RAW_KEYS, ()), values))
        lists = (
            ", ".join(map(str, each.arrange(letters[0], letters[1], range(len(each.spatial)))))
            for each, letters in zip(self.layouts, _LETTERS, strict=True)
        )
        return "[{}]x[{}]->[{}]".format(*lists)

    def spell(self) -> str:
        return f"#stablehlo.conv<{self.body}>"


def _parse_layout(parser: AttributeParser, letters: str) -> Layout:
    start = parser.pos
    labels = parser.delimited("[", lambda: parser.integer() if parser.at_integer() else parser.one_of(list(letters)))
    places = {label: dimension for dimension, label in enumerate(labels)}
    numbers = range(len(labels) - 2)
    if places.keys() != {*letters, *numbers}:
        message = f"expected '{letters[0]}', '{letters[1]}' and spatial dimensions numbered from 0, each once"
        raise parser.error(message, start)
    return Layout(places[letters[0]], places[letters[1]], tuple(places[number] for number in numbers))


def _parse_raw(parser: AttributeParser) -> ConvDimensions:
    keys, given = sum(_RAW_KEYS, ()), dict[str, Any]()
    while parser.token != ">":
        key = parser.one_of([key for key in keys if key not in given])
        parser.expect("=")
        given[key] = tuple(parser.delimited("[", parser.integer)) if "spatial" in key else parser.integer()
        if not parser.accept(","):
            break
    return ConvDimensions(*(Layout(given.get(b, 0), given.get(f, 0), given.get(s, ())) for b, f, s in _RAW_KEYS))


def _parse_layouts(parser: AttributeParser) -> ConvDimensions:
    input = _parse_layout(parser, _LETTERS[0])
    parser.expect("x")
    kernel = _parse_layout(parser, _LETTERS[1])
    parser.expect("->")
    return ConvDimensions(input, kernel, _parse_layout(parser, _LETTERS[2]))


def _parse_attribute(parser: AttributeParser) -> ConvDimensions:
    parser.expect("<")
    attr = _parse_raw(parser) if parser.accept("raw") else _parse_layouts(parser)
    parser.expect(">")
    return attr


ATTRIBUTE_PARSERS["stablehlo.conv"] = _parse_attribute


class _DimensionNumbers(Instance[ConvDimensions]):
    def parse(self, parser: AttributeParser) -> Attribute:
        return _parse_layouts(parser)

    def print(self, printer: Printer, attr: ConvDimensions) -> str:
        return attr.body


class _Reversals(IntegerArray):
    """Also takes `dense<false> : tensor<2xi1>`, which exports from before 2024 have."""

    def accepts(self, attr: Attribute) -> bool:
        if isinstance(attr, DenseElementsAttr):
            return attr.element is I1 and len(attr.shape) == 1 and attr.size <= _MAX_REVERSALS
        return super().accepts(attr)

    def unwrap(self, attr: DenseArrayAttr | DenseElementsAttr) -> tuple[int, ...]:
        return tuple(attr.array.tolist()) if isinstance(attr, DenseElementsAttr) else attr.values

    def parse(self, parser: AttributeParser) -> Attribute:
        words = parser.delimited("[", lambda: parser.one_of(("false", "true", "0", "1")))
        return self.wrap([int(word in ("true", "1")) for word in words])

    def print(self, printer: Printer, attr: DenseArrayAttr | DenseElementsAttr) -> str:
        return f"[{', '.join('true' if each else 'false' for each in self.unwrap(attr))}]"


class _Padding(Instance[DenseElementsAttr]):
    def parse(self, parser: AttributeParser) -> Attribute:
        start, pairs = parser.pos, parser.delimited("[", lambda: parser.delimited("[", parser.integer))
        if any(len(pair) != 2 for pair in pairs):
            raise parser.error("expected a low and a high padding for each dimension, as in [[1, 1], [0, 2]]", start)
        return DenseElementsAttr(TensorType((len(pairs), 2), I64), tuple(amount for pair in pairs for amount in pair))

    def print(self, printer: Printer, attr: DenseElementsAttr) -> str:
        return str(attr.array.tolist())


_MAX_REVERSALS = 1024  # a splat may stand for any number of elements
DIMENSION_NUMBERS = _DimensionNumbers(ConvDimensions, "a #stablehlo.conv")
REVERSALS = _Reversals(I1)
_ENTRIES: dict[str, tuple[str, Kind[Any]]] = {
    "stride": ("window_strides", INTEGER_LIST),
    "pad": ("padding", _Padding(DenseElementsAttr, "pairs of integers")),
    "lhs_dilate": ("lhs_dilation", INTEGER_LIST),
    "rhs_dilate": ("rhs_dilation", INTEGER_LIST),
    "reverse": ("window_reversal", REVERSALS),
}


class Window(Element):
    """`{stride = [2], pad = [[1, 1]], lhs_dilate = [1], rhs_dilate = [1], reverse = [false]}`, each optional."""

    keys = tuple(key for key, _ in _ENTRIES.values())

    def parse(self, parser: Parser, state: OpState) -> None:
        def entry() -> None:
            word = parser.one_of(_ENTRIES)
            key, kind = _ENTRIES[word]
            if key in state.attrs:
                raise parser.error(f"'{word}' is given twice", parser.pos - 1)
            parser.expect("=")
            state.attrs[key] = kind.parse(parser)

        parser.delimited("{", entry)

    def print(self, printer: Printer, op: Operation) -> str:
        given = [(word, kind, op.attrs[key]) for word, (key, kind) in _ENTRIES.items() if key in op.attrs]
        return f"{{{', '.join(f'{word} = {kind.print(printer, attr)}' for word, kind, attr in given)}}}"
