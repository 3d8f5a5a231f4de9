"""Sums of products: dot_general, and the older dot, einsum and unary_einsum."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from lowerdeck.dialects.stablehlo.base import HloOp
from lowerdeck.dialects.stablehlo.syntax import FUNCTIONAL, Struct
from lowerdeck.dialects.stablehlo.types import TENSOR, rank_of, shape_of, shapes_agree, sizes_agree, spell_shape
from lowerdeck.ir.attributes import ArrayAttr
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.fields import Attr, Operand, OptionalAttr, Result
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.layouts import Extent
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import FloatType
from lowerdeck.syntax.formats import Element, OpState
from lowerdeck.syntax.kinds import STRING, ArrayOf, Enum, Instance
from lowerdeck.syntax.registry import ATTRIBUTE_PARSERS

if TYPE_CHECKING:
    from lowerdeck.syntax.attribute_parser import AttributeParser
    from lowerdeck.syntax.parser import Parser
    from lowerdeck.syntax.printer import Printer

_PRECISION = Enum("stablehlo.precision", ("DEFAULT", "HIGH", "HIGHEST"), bracketed=False)
PRECISIONS = ArrayOf(_PRECISION)


class DotDimensions(NamedTuple):
    lhs_batching_dimensions: tuple[int, ...] = ()
    rhs_batching_dimensions: tuple[int, ...] = ()
    lhs_contracting_dimensions: tuple[int, ...] = ()
    rhs_contracting_dimensions: tuple[int, ...] = ()


_DOT_DIMENSIONS = Struct("stablehlo.dot", DotDimensions)


class DotAlgorithm(Attribute):
    """The types that operands are rounded to and sums are kept in, and how many products stand for each one."""

    lhs_precision_type: Type
    rhs_precision_type: Type
    accumulation_type: Type
    lhs_component_count: int
    rhs_component_count: int
    num_primitive_operations: int
    allow_imprecise_accumulation: int

    @staticmethod
    def parse(parser: AttributeParser) -> DotAlgorithm:
        values: list[object] = []
        for key in DotAlgorithm.__annotations__:
            parser.expect("," if values else "<")
            parser.expect(key)
            parser.expect("=")
            if key.startswith("allow"):
                values.append(int(parser.one_of(("false", "true")) == "true"))
            else:
                values.append(parser.type() if key.endswith("type") else parser.integer())
        parser.expect(">")
        return DotAlgorithm(*values)  # type: ignore[arg-type]

    @property
    def body(self) -> str:
        values = {key: getattr(self, key) for key in DotAlgorithm.__annotations__}
        values["allow_imprecise_accumulation"] = "true" if self.allow_imprecise_accumulation else "false"
        return f"<{', '.join(f'{key} = {value}' for key, value in values.items())}>"

    def spell(self) -> str:
        return f"#stablehlo.dot_algorithm{self.body}"


ATTRIBUTE_PARSERS["stablehlo.dot_algorithm"] = DotAlgorithm.parse


class _Dimensions(Element):
    """`batching_dims = [0] x [0], contracting_dims = [2] x [1]`. The first part may be left out."""

    keys = ("dot_dimension_numbers",)

    def parse(self, parser: Parser, state: OpState) -> None:
        def pair(keyword: str) -> list[tuple[int, ...]]:
            parser.expect(keyword)
            parser.expect("=")
            lhs = tuple(parser.delimited("[", parser.integer))
            parser.expect("x")
            return [lhs, tuple(parser.delimited("[", parser.integer))]

        batching: list[tuple[int, ...]] = [(), ()]
        if parser.token == "batching_dims":
            batching = pair("batching_dims")
            parser.expect(",")
        state.attrs[self.keys[0]] = _DOT_DIMENSIONS.wrap(DotDimensions(*batching, *pair("contracting_dims")))

    def print(self, printer: Printer, op: DotGeneralOp) -> str:
        lhs_batching, rhs_batching, lhs, rhs = map(list, op.dot_dimension_numbers)
        batching = f"batching_dims = {lhs_batching} x {rhs_batching}, " if lhs_batching or rhs_batching else ""
        return f"{batching}contracting_dims = {lhs} x {rhs}"


class _Accuracy(Element):
    """`, precision = [DEFAULT, HIGH], algorithm = <...>`. Either part may be left out."""

    def __init__(self, *keys: str) -> None:
        self.keys = keys

    def parse(self, parser: Parser, state: OpState) -> None:
        def starts(keyword: str) -> bool:
            if parser.token != "," or parser.peek() != keyword:
                return False
            parser.pos += 2
            parser.expect("=")
            return True

        if starts("precision"):
            state.attrs["precision_config"] = ArrayAttr(tuple(parser.delimited("[", lambda: _PRECISION.parse(parser))))
        if "algorithm" in self.keys and starts("algorithm"):
            state.attrs["algorithm"] = parser.attribute() if parser.token[:1] == "#" else DotAlgorithm.parse(parser)

    def print(self, printer: Printer, op: Operation) -> str:
        precisions, algorithm = op.attrs.get("precision_config"), op.attrs.get("algorithm")
        text = (
            f", precision = [{', '.join(PRECISIONS.unwrap(precisions))}]" if isinstance(precisions, ArrayAttr) else ""
        )
        if "algorithm" in self.keys and isinstance(algorithm, DotAlgorithm):
            text += f", algorithm = {algorithm.body}"
        return text


class Labels(NamedTuple):
    """A label for each dimension, as in an einsum. Those that the result lacks are summed over."""

    operands: list[list[Hashable]]
    result: list[Hashable]


class SumOfProducts(HloOp):
    """As in XLA, the operands and the result may each have an element type of their own."""

    @abstractmethod
    def labels(self) -> Labels: ...

    def result_shape(self) -> list[Extent]:
        labels, sizes = self.labels(), dict[Hashable, int]()
        for operand, names in zip(self.operands, labels.operands, strict=True):
            for name, size in zip(names, shape_of(operand), strict=True):
                if size is not None and sizes.setdefault(name, size) != size:
                    raise self.error(f"needs one size for the label '{name}', but has {sizes[name]} and {size}")
        return [sizes.get(name) for name in labels.result]

    def verify(self) -> None:
        shape, result = self.result_shape(), self.results[0]
        if not shapes_agree(shape, shape_of(result)):
            raise self.error(f"needs the shape {spell_shape(shape)} for the result, which is {result.type}")


class _Dot(SumOfProducts):
    lhs = Operand(TENSOR)
    rhs = Operand(TENSOR)
    precision_config = OptionalAttr(PRECISIONS)
    result = Result(TENSOR)

    @abstractmethod
    def dimensions(self) -> DotDimensions: ...

    def labels(self) -> Labels:
        lhs_batching, rhs_batching, lhs_contracting, rhs_contracting = self.dimensions()
        lhs: list[Hashable] = [("lhs", i) for i in range(rank_of(self.lhs))]
        paired = dict(zip(rhs_batching + rhs_contracting, lhs_batching + lhs_contracting, strict=True))
        rhs = [lhs[paired[i]] if i in paired else ("rhs", i) for i in range(rank_of(self.rhs))]
        shared = set(lhs) & set(rhs)
        return Labels([lhs, rhs], [lhs[i] for i in lhs_batching] + [name for name in lhs + rhs if name not in shared])

    def verify(self) -> None:
        lhs_batching, rhs_batching, lhs_contracting, rhs_contracting = dimensions = self.dimensions()
        self.require_length("C1", "rhs_batching_dimensions", rhs_batching, len(lhs_batching))
        self.require_length("C2", "rhs_contracting_dimensions", rhs_contracting, len(lhs_contracting))
        self.require_unique(
            "C3", "lhs_batching_dimensions + lhs_contracting_dimensions", lhs_batching + lhs_contracting
        )
        self.require_unique(
            "C4", "rhs_batching_dimensions + rhs_contracting_dimensions", rhs_batching + rhs_contracting
        )
        for constraint, (name, listed), operand in zip(
            ("C5", "C7", "C6", "C8"), dimensions._asdict().items(), self.operands * 2, strict=True
        ):
            self.require_in_range(constraint, name, listed, rank_of(operand))
        self._require_equal_sizes("C9", "batching", lhs_batching, rhs_batching)
        self._require_equal_sizes("C10", "contracting", lhs_contracting, rhs_contracting)
        self.require(len(self.precision_config or ()) <= 2, "C11", "takes one precision for each operand")
        self.require_shape("C12", self.result, self.result_shape())

    def _require_equal_sizes(self, constraint: str, role: str, lhs: Sequence[int], rhs: Sequence[int]) -> None:
        for i, j in zip(lhs, rhs, strict=True):
            if not sizes_agree(shape_of(self.lhs)[i], shape_of(self.rhs)[j]):
                pair = f"dimension {i} of {self.lhs.type} with dimension {j} of {self.rhs.type}"
                raise self.broken(constraint, f"needs {role} dimensions of equal sizes, but pairs {pair}")


class DotGeneralOp(_Dot, name="stablehlo.dot_general"):
    """Dot products over any dimensions, in batches."""

    dot_dimension_numbers = Attr(_DOT_DIMENSIONS)
    algorithm = OptionalAttr(Instance(DotAlgorithm, "a #stablehlo.dot_algorithm"))
    format = ("$lhs , $rhs ,", _Dimensions(), _Accuracy("precision_config", "algorithm"), FUNCTIONAL)

    def dimensions(self) -> DotDimensions:
        dimensions: DotDimensions = self.dot_dimension_numbers
        return dimensions

    def verify(self) -> None:
        super().verify()
        if (algorithm := self.algorithm) is None:
            return
        for type in (algorithm.lhs_precision_type, algorithm.rhs_precision_type, algorithm.accumulation_type):
            if not isinstance(type, FloatType):
                raise self.error(f"needs float types in its algorithm, not {type}")
        is_default = set(self.precision_config or ()) <= {"DEFAULT"}
        self.require(is_default, "C21", "needs the precision DEFAULT when it has an algorithm")
        self.require(algorithm.lhs_component_count > 0, "C22", "needs a positive 'lhs_component_count'")
        self.require(algorithm.rhs_component_count > 0, "C23", "needs a positive 'rhs_component_count'")
        self.require(algorithm.num_primitive_operations > 0, "C24", "needs a positive 'num_primitive_operations'")


class DotOp(_Dot, name="stablehlo.dot"):
    """The product of vectors or matrices."""

    format = ("$lhs , $rhs", _Accuracy("precision_config"), FUNCTIONAL)

    def dimensions(self) -> DotDimensions:
        return DotDimensions((), (), (rank_of(self.lhs) - 1,), (0,))

    def broken(self, constraint: str, message: str) -> CompileError:
        return super().broken(f"{constraint} of dot_general", message)

    def verify(self) -> None:
        for operand in self.operands:
            if rank_of(operand) not in (1, 2):
                raise self.error(f"needs vectors or matrices, not {operand.type}", hint="use stablehlo.dot_general")
        super().verify()


_TERM = re.compile(r"([A-Za-z]*)(?:(\.\.\.)([A-Za-z]*))?")


class _Einsum(SumOfProducts):
    einsum_config = Attr(STRING)
    result = Result(TENSOR)

    def labels(self) -> Labels:
        """As in NumPy. The dimensions that `...` stands for are numbered from their end."""
        inputs, arrow, output = self.einsum_config.replace(" ", "").partition("->")
        terms = inputs.split(",")
        if len(terms) != len(self.operands):
            raise self.error(f"needs a term in its config for each of its operands, but has {len(terms)}")
        operands = [self._term(term, rank_of(operand)) for term, operand in zip(terms, self.operands, strict=True)]
        if not arrow:
            once = sorted(letter for letter in set(inputs) if letter.isalpha() and inputs.count(letter) == 1)
            output = "..." * ("..." in inputs) + "".join(once)
        result = self._term(output, rank_of(self.result))
        if len(set(result)) < len(result) or not set(result) <= set[Hashable]().union(*operands):
            raise self.error(f"needs each label of the result '{output[:80]}' to be unique and to occur in an operand")
        return Labels(operands, result)

    def _term(self, term: str, rank: int) -> list[Hashable]:
        match = _TERM.fullmatch(term)
        if match is None:
            raise self.error(f"cannot read '{term[:80]}' in its config", hint='write letters, as in "ab,bc->ac"')
        before, dots, after = match.groups("")
        spare = rank - len(before) - len(after)
        if spare < 0 or (spare and not dots):
            raise self.error(f"has the term '{term[:80]}' for a tensor of rank {rank}")
        return [*before, *(f"...{i}" for i in range(-spare, 0)), *after]


class EinsumOp(_Einsum, name="stablehlo.einsum"):
    """A sum of products, in Einstein's notation."""

    lhs = Operand(TENSOR)
    rhs = Operand(TENSOR)
    format = f"$lhs , $rhs , config = $einsum_config {FUNCTIONAL}"


class UnaryEinsumOp(_Einsum, name="stablehlo.unary_einsum"):
    """Sums, diagonals and transposes of one tensor, in Einstein's notation."""

    operand = Operand(TENSOR)
    format = f"$operand , config = $einsum_config {FUNCTIONAL}"
