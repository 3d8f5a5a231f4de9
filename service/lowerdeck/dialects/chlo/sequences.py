"""The ops that work along a dimension: top_k, scan and ragged_dot."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from lowerdeck.dialects.chlo.base import ChloOp
from lowerdeck.dialects.stablehlo.base import RegionOp, body
from lowerdeck.dialects.stablehlo.syntax import Struct
from lowerdeck.dialects.stablehlo.types import INTEGER_TENSOR, TENSOR, element_of, rank_of, shape_of, sizes_agree
from lowerdeck.ir.fields import Attr, Operand, Operands, OptionalAttr, Result, Results
from lowerdeck.ir.layouts import Extent
from lowerdeck.ir.operation import Value, types_of
from lowerdeck.ir.types import I32, TensorType
from lowerdeck.syntax.formats import Element, OpState
from lowerdeck.syntax.kinds import BOOLEAN, I32_ARRAY, I64_ATTR, ArrayOf, Enum

if TYPE_CHECKING:
    from lowerdeck.syntax.parser import Parser
    from lowerdeck.syntax.printer import Printer


class TopKOp(ChloOp, name="chlo.top_k"):
    """The k largest elements along the last dimension, and their positions. Of equal ones, the earlier comes first."""

    operand = Operand(TENSOR)
    k = Attr(I64_ATTR)
    values = Result(TENSOR)
    indices = Result(TENSOR)
    format = "( $operand , k = $k ) attr-dict : type($operand) -> ( type($values) , type($indices) )"

    def verify(self) -> None:
        self.require(rank_of(self.operand), "", "needs an operand with at least one dimension")
        *batch, length = shape_of(self.operand)
        if self.k < 0 or (length is not None and self.k > length):
            raise self.error(f"cannot take {self.k} elements from each row of {self.operand.type}")
        for name, result, element in (
            ("values", self.values, element_of(self.operand)),
            ("indices", self.indices, I32),
        ):
            self.require_element("", result, element, f"the {name}")
            self.require_shape("", result, (*batch, self.k), f"the {name}")


class _ResultSegments(Element):
    """Not written: the last results are the carries, one for each init."""

    keys = ("resultSegmentSizes",)

    def parse(self, parser: Parser, state: OpState) -> None:
        carries = len(state.operands.get("inits", ()))
        state.attrs[self.keys[0]] = I32_ARRAY.wrap((len(state.types["results"]) - carries, carries))

    def print(self, printer: Printer, op: ScanOp) -> str:
        return ""


class ScanOp(ChloOp, RegionOp, name="chlo.scan"):
    """Runs the body on each slice of the inputs in turn. It gives a slice of each output, and the next carries."""

    inputs = Operands(TENSOR)
    inits = Operands(TENSOR)
    dimension = Attr(I64_ATTR)
    scan_dim_size = OptionalAttr(I64_ATTR)
    is_reverse = Attr(BOOLEAN, default=False)
    is_associative = OptionalAttr(BOOLEAN)
    result_segments = Attr(I32_ARRAY, key="resultSegmentSizes")
    outputs_and_carries = Results(TENSOR)
    body = body()
    format = (
        "( $inputs ) inits ( $inits ) dimension = $dimension attr-dict-with-keyword $body",
        ": functional-type(operands,results)",
        _ResultSegments(),
    )

    @property
    def outputs(self) -> Sequence[Value]:
        return self.results[: len(self.results) - len(self.inits)]

    @property
    def length(self) -> Extent:
        return next((size for size in self._lengths() if size is not None), None)

    def _lengths(self) -> list[Extent]:
        return [self.scan_dim_size, *(shape_of(value)[self.dimension] for value in (*self.inputs, *self.outputs))]

    def verify(self) -> None:
        if self.result_segments != (len(self.outputs), len(self.inits)) or len(self.results) < len(self.inits):
            raise self.error("needs a result for each init, after its outputs")
        self.require(self.inputs or self.outputs, "", "needs an input or an output")
        for value in (*self.inputs, *self.outputs):
            self.require_in_range("", "dimension", [self.dimension], rank_of(value))
        self.require(sizes_agree(*self._lengths()), "", "needs inputs and outputs of one size along 'dimension'")
        self.require(self.inputs or self.length is not None, "", "needs 'scan_dim_size' where it has no inputs")
        self.require_types("", "its carries", self.result_types[len(self.outputs) :], types_of(self.inits))

    def verify_regions(self) -> None:
        def sliced(value: Value) -> TensorType:
            shape = shape_of(value)
            return TensorType(shape[: self.dimension] + shape[self.dimension + 1 :], element_of(value))

        takes, gives = ([*map(sliced, values), *types_of(self.inits)] for values in (self.inputs, self.outputs))
        self.require_region("", "body", self.body, takes, gives)


class RaggedDimensions(NamedTuple):
    lhs_batching_dimensions: tuple[int, ...] = ()
    rhs_batching_dimensions: tuple[int, ...] = ()
    lhs_contracting_dimensions: tuple[int, ...] = ()
    rhs_contracting_dimensions: tuple[int, ...] = ()
    lhs_ragged_dimensions: tuple[int, ...] = ()
    rhs_group_dimensions: tuple[int, ...] = ()


class RaggedDotOp(ChloOp, name="chlo.ragged_dot"):
    """A dot_general in which one dimension of lhs is cut into consecutive groups of given sizes."""

    lhs = Operand(TENSOR)
    rhs = Operand(TENSOR)
    group_sizes = Operand(INTEGER_TENSOR)
    numbers = Attr(Struct("chlo.ragged_dot", RaggedDimensions), key="ragged_dot_dimension_numbers")
    precision_config = OptionalAttr(ArrayOf(Enum("chlo.precision", ("DEFAULT", "HIGH", "HIGHEST"), False)))
    result = Result(TENSOR)

    @property
    def lhs_dimensions(self) -> dict[Literal["batch", "free", "contracting"], Sequence[int]]:
        batch, contracting = self.numbers.lhs_batching_dimensions, self.numbers.lhs_contracting_dimensions
        free = [each for each in range(rank_of(self.lhs)) if each not in batch + contracting]
        return {"batch": batch, "free": free, "contracting": contracting}

    @property
    def rhs_free_dimensions(self) -> list[int]:
        return [each for each in range(rank_of(self.rhs)) if each not in self._rhs_named()]

    def _rhs_named(self) -> Sequence[int]:
        numbers: RaggedDimensions = self.numbers
        return numbers.rhs_batching_dimensions + numbers.rhs_contracting_dimensions + numbers.rhs_group_dimensions

    @property
    def mode(self) -> Literal["batch", "free", "contracting"]:
        """What kind of dimension the ragged one is."""
        return next(kind for kind, each in self.lhs_dimensions.items() if self.numbers.lhs_ragged_dimensions[0] in each)

    @property
    def prefix(self) -> list[int]:
        """The dimensions of lhs along which the sizes of the groups may vary."""
        kind = list(self.lhs_dimensions[self.mode])
        before = kind[: kind.index(self.numbers.lhs_ragged_dimensions[0])]
        return before if self.mode == "batch" else [*self.numbers.lhs_batching_dimensions, *before]

    def verify(self) -> None:
        self._verify_numbers()
        numbers, lhs, rhs, kinds = self.numbers, shape_of(self.lhs), shape_of(self.rhs), self.lhs_dimensions
        self.require(rank_of(self.group_sizes), "", "needs at least one dimension in 'group_sizes'")
        groups = shape_of(self.group_sizes)[-1]
        if rank_of(self.group_sizes) > 1:
            self.require_shape("", self.group_sizes, [*(lhs[each] for each in self.prefix), groups], "'group_sizes'")
        self.require_length("", "rhs_group_dimensions", numbers.rhs_group_dimensions, int(self.mode == "free"))
        for each in numbers.rhs_group_dimensions:
            self.require(sizes_agree(rhs[each], groups), "", f"has {groups} group sizes for {rhs[each]} groups in rhs")
        shape = [
            *(lhs[each] for each in (*kinds["batch"], *kinds["free"])),
            *(rhs[i] for i in self.rhs_free_dimensions),
        ]
        self.require_shape("", self.result, [groups] * (self.mode == "contracting") + shape)

    def _verify_numbers(self) -> None:
        numbers, lhs, rhs = self.numbers, shape_of(self.lhs), shape_of(self.rhs)
        lhs_named = numbers.lhs_batching_dimensions + numbers.lhs_contracting_dimensions
        for name, dimensions in numbers._asdict().items():
            self.require_in_range("", name, dimensions, len(lhs if name.startswith("lhs") else rhs))
        for dimensions in (lhs_named, self._rhs_named()):
            self.require_unique("", "ragged_dot_dimension_numbers", dimensions)
        self.require_length("", "lhs_ragged_dimensions", numbers.lhs_ragged_dimensions, 1)
        for kind in ("batching", "contracting"):
            left, right = getattr(numbers, f"lhs_{kind}_dimensions"), getattr(numbers, f"rhs_{kind}_dimensions")
            self.require_length("", f"rhs_{kind}_dimensions", right, len(left))
            agree = all(sizes_agree(lhs[i], rhs[j]) for i, j in zip(left, right, strict=True))
            self.require(agree, "", f"needs {kind} dimensions of equal sizes in {self.lhs.type} and {self.rhs.type}")
